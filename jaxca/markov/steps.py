"""A step as a product of block updates. Distributions and values are vectors over the states."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from jaxca.markov import updates
from jaxca.markov.updates import BlockUpdate

#: A part of a step, from 0 to 1.
Share = Fraction | int
#: A number for each state, or one for all.
Indicator = np.ndarray | float
# The most entries in the matrices for all sets of so many updates. Each takes 12 to 16 bytes.
_MAX_ASSEMBLED = 2**25


class Passage(NamedTuple):
    """A distribution after some time, and what added up on the way."""

    distribution: np.ndarray
    #: The expected totals of `BlockUpdate.moves`.
    moves: np.ndarray | float = 0.0
    #: The expected time spent in the states that were marked.
    waited: float = 0.0


class Step(ABC):
    """Update k takes effect the share `sizes[k]` of a step after the one before it."""

    def __init__(self, updates: list[BlockUpdate], sizes: list[Fraction], period: Fraction) -> None:
        self.updates, self.sizes, self.period = updates, sizes, period
        self.size = len(updates[0].moves)

    def copied(self, distribution: np.ndarray) -> np.ndarray:
        """A distribution over configurations at time 0, as one over the states."""
        copies = self.size // len(distribution)
        return np.tile(distribution, copies) * (1 / copies)

    @abstractmethod
    def forward(
        self, distribution: np.ndarray, share: Share = 1, marked: Indicator = 0.0
    ) -> Passage:
        """Through a share of one step."""

    @abstractmethod
    def backward(self, values: np.ndarray) -> np.ndarray:
        """From each state, the expected value one step later."""

    @cached_property
    def matrix(self) -> sparse.csr_array | None:
        """The whole step as a sparse matrix, or None if that would be too large."""
        return None

    @cached_property
    def assembled(self) -> "Step":
        """The fastest form for very many whole steps, in which moves and waits do not matter."""
        return self

    @cached_property
    def support(self) -> "Step":
        """A step that can go the same ways, with no probability so small that it could vanish."""
        return type(self)([update.support() for update in self.updates], self.sizes, self.period)

    def advance(self, distribution: np.ndarray, time: Fraction) -> Passage:
        steps, share = divmod(time / self.period, 1)
        moves: np.ndarray | float = 0.0
        for part in itertools.chain[Share](itertools.repeat(1, steps), [share]):
            distribution, more, _ = self.forward(distribution, part)
            moves += more
        return Passage(distribution, moves)


class Ordered(Step):
    def forward(
        self, distribution: np.ndarray, share: Share = 1, marked: Indicator = 0.0
    ) -> Passage:
        moves = waited = 0.0
        for update, size in zip(self.updates, self.sizes, strict=True):
            if (share := share - size) < 0:
                break
            waited += float(size * self.period) * np.sum(distribution * marked)
            distribution, moves = (
                update.matrix.T @ distribution,
                moves + distribution @ update.moves,
            )
        return Passage(distribution, moves, waited)

    def backward(self, values: np.ndarray) -> np.ndarray:
        for update in reversed(self.updates):
            values = update.matrix @ values
        return values

    @cached_property
    def matrix(self) -> sparse.csr_array | None:
        if not all(sparse.issparse(update.matrix) for update in self.updates):
            return None
        product = self.updates[0].matrix
        for update in self.updates[1:]:
            if np.diff(update.matrix.indptr)[product.indices].sum() > updates.MAX_ENTRIES:
                return None
            product = product @ update.matrix
        return product


class Shuffled(Step):
    """All orders of n updates at once: what follows depends only on which 2^n sets have acted."""

    def forward(
        self, distribution: np.ndarray, share: Share = 1, marked: Indicator = 0.0
    ) -> Passage:
        result, moves, waited = np.zeros_like(distribution), 0.0, 0.0
        distributions = {frozenset[int](): distribution}
        for left in range(len(self.updates), 0, -1):
            following: dict[frozenset[int], np.ndarray] = defaultdict(lambda: np.zeros(self.size))
            for done, distribution in distributions.items():
                distribution, rest = (
                    distribution / left,
                    share - sum(self.sizes[index] for index in done),
                )
                waiting = np.sum(distribution * marked) * float(self.period)
                for index, (matrix, expected) in enumerate(self._transposed):
                    if index in done:
                        continue
                    if self.sizes[index] > rest:
                        result += distribution
                        continue
                    following[done | {index}] += matrix @ distribution
                    moves, waited = (
                        moves + distribution @ expected,
                        waited + waiting * self._sizes[index],
                    )
            distributions = following
        return Passage(result + sum(distributions.values()), moves, waited)

    def backward(self, values: np.ndarray) -> np.ndarray:
        layer = {frozenset[int](): values}
        for count in range(1, len(self.updates) + 1):
            earlier: dict[frozenset[int], np.ndarray] = defaultdict(lambda: np.zeros(self.size))
            for later, values in layer.items():
                for index in set(range(len(self.updates))) - later:
                    earlier[later | {index}] += self.updates[index].matrix @ values / count
            layer = earlier
        return layer.popitem()[1]

    @cached_property
    def assembled(self) -> Step:
        """As one matrix, if each update is certain and the orders lead to few enough states."""
        each = [update.matrix for update in self.updates]
        if not all(sparse.issparse(matrix) and matrix.nnz == self.size for matrix in each):
            return self
        layer = {frozenset[int](): sparse.eye_array(self.size, format="csr")}
        for count in range(1, len(each) + 1):
            earlier, entries = {}, 0
            for rest in map(frozenset, itertools.combinations(range(len(each)), count)):
                # Any of the updates that are left may come first, and the others follow it.
                firsts = sparse.hstack([each[index] for index in rest], "csr")
                others = sparse.vstack([layer[rest - {index}] for index in rest], "csr")
                earlier[rest] = firsts @ others / count
                entries += earlier[rest].nnz
                if entries > _MAX_ASSEMBLED:
                    return self
            layer = earlier
        whole = BlockUpdate(layer.popitem()[1], np.zeros((self.size, 1)))
        return Ordered([whole], [Fraction(1)], self.period)

    @cached_property
    def _transposed(self) -> list[BlockUpdate]:
        return [update._replace(matrix=update.matrix.T) for update in self.updates]

    @cached_property
    def _sizes(self) -> list[float]:
        return list(map(float, self.sizes))


class Clocked(Ordered):
    """Continuous time, as steps at the firings of one Poisson clock. `period` is its mean wait."""

    def advance(self, distribution: np.ndarray, time: Fraction) -> Passage:
        mean = float(time / self.period)
        # The firings beyond these have a probability under 1e-20.
        firings = np.arange(math.ceil(mean + 10 * math.sqrt(mean) + 40))
        exactly = stats.poisson.pmf(firings, mean)
        result, moves = np.zeros_like(distribution), 0.0
        for last, passed in zip(
            exactly / exactly.sum(), stats.poisson.sf(firings, mean), strict=True
        ):
            result += last * distribution
            distribution, more, _ = self.forward(distribution)
            moves += passed * more
        return Passage(result, moves)
