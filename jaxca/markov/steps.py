"""A schedule's step, put together from turns. Laws and values are vectors over the states."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats

from jaxca.markov import turns
from jaxca.markov.turns import BlockUpdate

#: A part of a step, from 0 to 1.
Share = Fraction | int
#: A number for each state, or one for all.
Marks = np.ndarray | float


class Passage(NamedTuple):
    """A law after some time, and what added up on the way."""

    law: np.ndarray
    #: The expected totals of `BlockUpdate.moves`.
    moves: np.ndarray | float = 0.0
    #: The expected time spent in the states that were marked.
    waited: float = 0.0


class Step(ABC):
    """Turn k takes effect once the share `sizes[k]` of the step has passed since the one before."""

    def __init__(self, turns: list[BlockUpdate], sizes: list[Fraction], period: Fraction) -> None:
        self.turns, self.sizes, self.period = turns, sizes, period
        self.size = len(turns[0].moves)

    def copied(self, law: np.ndarray) -> np.ndarray:
        """A distribution over configurations at time 0, as one over the states."""
        copies = self.size // len(law)
        return np.tile(law, copies) * (1 / copies)

    @abstractmethod
    def forward(self, law: np.ndarray, share: Share = 1, marked: Marks = 0.0) -> Passage:
        """Through a share of one step."""

    @abstractmethod
    def backward(self, values: np.ndarray) -> np.ndarray:
        """From each state, the expected value one step later."""

    @cached_property
    def matrix(self) -> sparse.csr_array | None:
        """The whole step as a sparse matrix, or None if that would be too large."""
        return None

    @cached_property
    def support(self) -> "Step":
        """A step that can go the same ways, with no probability so small that it could vanish."""
        return type(self)([turn.support() for turn in self.turns], self.sizes, self.period)

    def advance(self, law: np.ndarray, time: Fraction) -> Passage:
        steps, share = divmod(time / self.period, 1)
        moves: np.ndarray | float = 0.0
        for part in itertools.chain[Share](itertools.repeat(1, steps), [share]):
            law, more, _ = self.forward(law, part)
            moves += more
        return Passage(law, moves)


class Ordered(Step):
    def forward(self, law: np.ndarray, share: Share = 1, marked: Marks = 0.0) -> Passage:
        moves = waited = 0.0
        for turn, size in zip(self.turns, self.sizes, strict=True):
            if (share := share - size) < 0:
                break
            waited += float(size * self.period) * np.sum(law * marked)
            law, moves = turn.matrix.T @ law, moves + law @ turn.moves
        return Passage(law, moves, waited)

    def backward(self, values: np.ndarray) -> np.ndarray:
        for turn in reversed(self.turns):
            values = turn.matrix @ values
        return values

    @cached_property
    def matrix(self) -> sparse.csr_array | None:
        if not all(sparse.issparse(turn.matrix) for turn in self.turns):
            return None
        product = self.turns[0].matrix
        for turn in self.turns[1:]:
            if np.diff(turn.matrix.indptr)[product.indices].sum() > turns.MAX_ENTRIES:
                return None
            product = product @ turn.matrix
        return product


class Shuffled(Step):
    """All orders of n turns at once: what follows depends only on which 2^n sets have acted."""

    def forward(self, law: np.ndarray, share: Share = 1, marked: Marks = 0.0) -> Passage:
        result, moves, waited = np.zeros_like(law), 0.0, 0.0
        laws = {frozenset[int](): law}
        for left in range(len(self.turns), 0, -1):
            following: dict[frozenset[int], np.ndarray] = defaultdict(lambda: np.zeros(self.size))
            for done, law in laws.items():
                law, rest = law / left, share - sum(self.sizes[index] for index in done)
                waiting = np.sum(law * marked) * float(self.period)
                for index, (matrix, expected) in enumerate(self._transposed):
                    if index in done:
                        continue
                    if self.sizes[index] > rest:
                        result += law
                        continue
                    following[done | {index}] += matrix @ law
                    moves, waited = moves + law @ expected, waited + waiting * self._sizes[index]
            laws = following
        return Passage(result + sum(laws.values()), moves, waited)

    def backward(self, values: np.ndarray) -> np.ndarray:
        layer = {frozenset[int](): values}
        for count in range(1, len(self.turns) + 1):
            earlier: dict[frozenset[int], np.ndarray] = defaultdict(lambda: np.zeros(self.size))
            for later, values in layer.items():
                for index in set(range(len(self.turns))) - later:
                    earlier[later | {index}] += self.turns[index].matrix @ values / count
            layer = earlier
        return layer.popitem()[1]

    @cached_property
    def _transposed(self) -> list[BlockUpdate]:
        return [turn._replace(matrix=turn.matrix.T) for turn in self.turns]

    @cached_property
    def _sizes(self) -> list[float]:
        return list(map(float, self.sizes))


class Clocked(Ordered):
    """Continuous time, as steps at the firings of one Poisson clock. `period` is its mean wait."""

    def advance(self, law: np.ndarray, time: Fraction) -> Passage:
        mean = float(time / self.period)
        # The firings beyond these have a probability under 1e-20.
        firings = np.arange(math.ceil(mean + 10 * math.sqrt(mean) + 40))
        exactly = stats.poisson.pmf(firings, mean)
        result, moves = np.zeros_like(law), 0.0
        for last, passed in zip(
            exactly / exactly.sum(), stats.poisson.sf(firings, mean), strict=True
        ):
            result += last * law
            law, more, _ = self.forward(law)
            moves += passed * more
        return Passage(result, moves)
