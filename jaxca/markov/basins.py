"""Which closed classes each state of a chain can reach, and how likely it is to end in each."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from jaxca.markov.classes import reach
from jaxca.markov.exits import exit_distribution
from jaxca.markov.steps import Step

#: As the attractor of a state: none, or more than one.
UNDECIDED = -1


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
        settled = exit_distribution(self._step, undecided, start)
        return np.bincount(self.destinies[~undecided], settled[~undecided], self._count)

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
