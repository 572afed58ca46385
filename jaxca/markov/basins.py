"""Which closed classes each state of a chain can reach, and how likely it is to end in each."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from jaxca.errors import NotSupportedError
from jaxca.markov.classes import reach
from jaxca.markov.steps import Step
from jaxca.markov.visits import ACCURACY, expected_visits

#: As the attractor of a state: none, or more than one.
UNDECIDED = -1
# The iterations in each of a few attempts, and the most states for the slower solver after them.
_ITERATIONS, _ATTEMPTS, _MOST_FOR_SLOWER = 500, 3, 2**14


class Basins:
    """`owners` gives for each state the number of the attractor that it is in, or `UNDECIDED`."""

    def __init__(self, step: Step, owners: np.ndarray) -> None:
        self._step, self._owners = step, owners
        self._count = int(owners.max()) + 1

    @cached_property
    def destinies(self) -> np.ndarray:
        """For each state, the only attractor that it can reach, or `UNDECIDED`."""
        # Two attractors differ in some bit of their numbers, so two searches a bit serve for all.
        destinies = np.zeros(len(self._owners), int)
        undecided = np.zeros(len(self._owners), bool)
        inside = self._owners != UNDECIDED
        for bit in range((self._count - 1).bit_length()):
            has_bit = (self._owners >> bit) & 1 == 1
            reaches_one = self._leading_to(inside & has_bit)
            undecided |= reaches_one & self._leading_to(inside & ~has_bit)
            destinies[reaches_one] += 1 << bit
        return np.where(undecided, UNDECIDED, destinies)

    def can_reach(self, attractor: int) -> np.ndarray:
        """Which states have a path to the attractor."""
        if not np.any(self.destinies == UNDECIDED):
            return self.destinies == attractor
        return self._leading_to(self._owners == attractor)

    def probabilities(self, start: np.ndarray) -> np.ndarray:
        """The probability of ending in each attractor, from a distribution over the states."""
        # A run's end is settled once it is in a strong basin, which is often long before.
        undecided = self.destinies == UNDECIDED
        settled, moving = start * ~undecided, start * undecided
        if moving.any():
            visits = self._visits(undecided, moving)
            settled += self._step.forward(visits).distribution * ~undecided
        return np.bincount(self.destinies[~undecided], settled[~undecided], self._count)

    def _visits(self, inside: np.ndarray, source: np.ndarray) -> np.ndarray:
        """`expected_visits`, but only as accurate as the probabilities of the exits need.

        Those are out by no more than the sum of the residuals, however long a run stays inside.
        """

        def net(visits: np.ndarray) -> np.ndarray:
            return visits - self._step.forward(visits).distribution * inside

        size = len(source)
        operator = linalg.LinearOperator((size, size), net, dtype=float)
        visits, residual = np.zeros(size), source
        for _ in range(_ATTEMPTS):
            # SciPy's test for a breakdown takes the right side to have a length of about 1.
            scale = np.linalg.norm(residual)
            goal = 1e-3 * ACCURACY / np.abs(residual).sum()
            with np.errstate(all="ignore"):
                change, _ = linalg.bicgstab(
                    operator, residual / scale, rtol=goal, maxiter=_ITERATIONS
                )
                left = source - net(visits + scale * change)
            if not np.abs(left).sum() < np.abs(residual).sum() / 10:
                break
            visits, residual = visits + scale * change, left
            if np.abs(residual).sum() + np.finfo(float).eps * np.abs(visits).sum() <= ACCURACY:
                return np.maximum(visits, 0)
        if inside.sum() > _MOST_FOR_SLOWER:
            raise NotSupportedError(
                f"Some of {inside.sum():,} configurations are left too rarely for the probability "
                "of each attractor to be found in double precision."
            )
        support = self._step.support
        reached = reach(lambda marked: support.forward(marked).distribution, source > 0)
        return expected_visits(self._step, inside & reached, source)

    def _leading_to(self, marked: np.ndarray) -> np.ndarray:
        """The marked states, and all that have a path to one."""
        if self._reversed is None:
            return reach(self._step.support.backward, marked)
        # SciPy searches from one state, so one more is added that leads to all the marked ones.
        size, matrix = len(marked), self._reversed
        columns = np.append(matrix.indices, np.flatnonzero(marked).astype(matrix.indices.dtype))
        starts = np.append(matrix.indptr, len(columns)).astype(columns.dtype)
        graph = sparse.csr_array((np.ones(len(columns)), columns, starts), (size + 1, size + 1))
        found = np.zeros(size + 1, bool)
        found[csgraph.breadth_first_order(graph, size, return_predecessors=False)] = True
        return found[:size]

    @cached_property
    def _reversed(self) -> sparse.csr_array | None:
        matrix = self._step.support.matrix
        return None if matrix is None else sparse.csr_array(matrix.T)
