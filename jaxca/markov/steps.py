"""A schedule's step, put together from turns. Laws and values are vectors over the states."""

import itertools
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse, stats

from jaxca.errors import NotSupportedError, RunError
from jaxca.markov import turns
from jaxca.markov.rota import Rota
from jaxca.markov.table import MAX_CONFIGURATIONS, OutcomeTable
from jaxca.markov.turns import BlockUpdate

#: A shuffled step follows every pair of a configuration and a set of blocks that have acted.
_MAX_PAIRS = 2**26


class Passage(NamedTuple):
    """A law after some time, and what added up on the way."""

    law: np.ndarray
    #: The expected totals of `BlockUpdate.moves`.
    moves: Any = 0.0
    #: The expected time spent in the states that were marked.
    waited: float = 0.0


class Step(ABC):
    """Turn k takes effect once the share `sizes[k]` of the step has passed since the one before."""

    def __init__(self, turns: list[BlockUpdate], sizes: list[Fraction], period: Fraction) -> None:
        self.turns, self.sizes, self.period = turns, sizes, period
        self.size = len(turns[0].moves)

    @abstractmethod
    def forward(self, law: np.ndarray, share: Any = 1, marked: Any = 0.0) -> Passage:
        """Through a share of one step."""

    @abstractmethod
    def backward(self, values: np.ndarray) -> np.ndarray:
        """From each state, the expected value one step later."""

    @cached_property
    def matrix(self) -> Any:
        """The whole step as a sparse matrix, or None if that would be too large."""
        return None

    @cached_property
    def support(self) -> "Step":
        """A step that can go the same ways, with no probability so small that it could vanish."""
        return type(self)([turn.support() for turn in self.turns], self.sizes, self.period)

    def advance(self, law: np.ndarray, time: Fraction) -> Passage:
        steps, share = divmod(time / self.period, 1)
        moves = 0.0
        for part in itertools.chain(itertools.repeat(1, steps), [share]):
            law, more, _ = self.forward(law, part)
            moves += more
        return Passage(law, moves)


class Ordered(Step):
    def forward(self, law: np.ndarray, share: Any = 1, marked: Any = 0.0) -> Passage:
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
    def matrix(self) -> Any:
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

    def forward(self, law: np.ndarray, share: Any = 1, marked: Any = 0.0) -> Passage:
        result, moves, waited = np.zeros_like(law), 0.0, 0.0
        laws = {frozenset[int](): law}
        for left in range(len(self.turns), 0, -1):
            following: dict[frozenset[int], Any] = defaultdict(float)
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
            earlier: dict[frozenset[int], Any] = defaultdict(float)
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
    """Continuous time, as steps at the rings of one Poisson clock. `period` is its mean wait."""

    def advance(self, law: np.ndarray, time: Fraction) -> Passage:
        mean = float(time / self.period)
        # The rings beyond these have a probability under 1e-20.
        rings = np.arange(math.ceil(mean + 10 * math.sqrt(mean) + 40))
        exactly = stats.poisson.pmf(rings, mean)
        result, moves = np.zeros_like(law), 0.0
        for last, passed in zip(
            exactly / exactly.sum(), stats.poisson.sf(rings, mean), strict=True
        ):
            result += last * law
            law, more, _ = self.forward(law)
            moves += passed * more
        return Passage(result, moves)


def check_size(table: OutcomeTable, rota: Rota) -> None:
    blocks = int(rota.blocks.max()) + 1
    if rota.kind == "shuffled" and table.size << blocks > _MAX_PAIRS:
        raise NotSupportedError(
            f"The random orders of {blocks} turns and {table.size:,} configurations make "
            f"{table.size << blocks:,} cases, and exact takes {_MAX_PAIRS:,}: 13 sites of 2 states."
        )
    if rota.kind == "shuffled once" and table.size * math.factorial(blocks) > MAX_CONFIGURATIONS:
        raise NotSupportedError(
            f"{math.factorial(blocks):,} fixed orders of {table.size:,} configurations are too "
            f"many: exact takes {MAX_CONFIGURATIONS:,} in all, which is 7 sites of 2 states."
        )


def activity(table: OutcomeTable, rota: Rota) -> np.ndarray:
    """Each site's weight in each configuration, along (site, configuration)."""
    factors = np.ones(table.states)
    if rota.acceptance is not None:
        factors = np.asarray(jax.vmap(rota.acceptance.of)(np.arange(table.states)), float)
        if not np.all(factors >= 0):
            raise RunError(f"The factor {rota.acceptance.describe()} on a rate is negative or NaN.")
    return rota.weights[:, None] * factors[table.configurations.T]


def build(table: OutcomeTable, rota: Rota) -> Step:
    if rota.kind in ("drawn", "clocks"):
        return _one_site_a_step(table, rota)
    members = rota.members
    each = [turns.of_block(table, rota, sites) for sites in members]
    sizes = [Fraction(len(sites), table.sites) for sites in members]
    if rota.kind == "shuffled once":
        # The order is part of the state: there is a copy of every configuration for each one.
        orders = np.array(list(itertools.permutations(range(len(each)))))
        each = [_side_by_side(each, picks) for picks in orders.T]
    return (Shuffled if rota.kind == "shuffled" else Ordered)(each, sizes, rota.period)


def _side_by_side(each: list[BlockUpdate], picks: np.ndarray) -> BlockUpdate:
    matrix = sum(
        sparse.kron(sparse.diags_array((picks == index) * 1.0).tocsr(), turn.matrix, "csr")
        for index, turn in enumerate(each)
    )
    return BlockUpdate(matrix, np.concatenate([each[index].moves for index in picks]))


def _one_site_a_step(table: OutcomeTable, rota: Rota) -> Step:
    matrix, moves = sparse.csr_array((table.size, table.size)), np.zeros((table.size, 1))
    for site, (found, weights) in enumerate(
        zip(table.outcomes, activity(table, rota), strict=True)
    ):
        own = found.rate if rota.kind == "clocks" else found.chance / rota.weights.sum()
        turn = turns.of_site(table, site, own * weights[:, None])
        matrix, moves = matrix + turn.matrix, moves + turn.moves
    if rota.kind == "drawn":
        return Ordered([BlockUpdate(matrix, moves)], [Fraction(1)], rota.period)
    leaving = matrix.sum(1)
    # Faster than any state is left, so that the chain of rings has no period.
    rate = 1.0625 * leaving.max() or 1.0
    matrix = (matrix + sparse.diags_array(rate - leaving)).tocsr() / rate
    return Clocked([BlockUpdate(matrix, moves / rate)], [Fraction(1)], 1 / Fraction(rate))
