"""One update of some sites, as a matrix. Entry (x, y) is the probability of going from x to y."""

from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from jaxca.errors import NotSupportedError
from jaxca.markov.table import OutcomeTable
from jaxca.schedules.distributions import ConflictOrder
from jaxca.spaces import grid_of
from jaxca.transitions import displacement

#: The most entries in a sparse matrix, and the most branches of an update in which agents move.
MAX_ENTRIES, _MAX_BRANCHES = 2**23, 2**22
#: Sites that change together at random cost the square of this in each step.
_MAX_DENSE = 2**17


class BlockUpdate(NamedTuple):
    matrix: "sparse.csr_array | Together"
    #: For each configuration, the expected number of moves, and then on a grid the agents'
    #: expected displacement along each axis.
    moves: np.ndarray

    def support(self) -> "BlockUpdate":
        """With a positive entry wherever this has one, however small it is here."""
        matrix = self.matrix
        indicator = matrix.support() if isinstance(matrix, Together) else (matrix > 0).astype(float)
        return BlockUpdate(indicator, self.moves)


def of_site(table: OutcomeTable, site: int, weights: np.ndarray) -> BlockUpdate:
    """A site acting alone, with a probability or a rate for each (configuration, outcome)."""
    found, states = table.outcomes[site], table.configurations
    rows, columns = np.nonzero(weights)
    own, partner = found.cell[rows, columns].astype(int), found.partner[rows, columns]
    moved = (partner >= 0) & (partner != site)
    other = states[rows, partner * moved]
    exchanged, here, there = found.both_ends((rows, columns), own, other.astype(int))
    targets = rows + (np.where(moved, here, own) - states[rows, site]) * table.places[site]
    targets += moved * (there - other) * table.places[partner * moved]
    moves = (moved & exchanged)[:, None] * _exchanges(table, site, partner, own, other)
    return _collect(table.size, rows, targets, weights[rows, columns], moves)


def of_block(
    table: OutcomeTable, sites: np.ndarray, conflicts: ConflictOrder, acting: float = 1.0
) -> BlockUpdate:
    """Sites that read the same configuration, each acting with the probability `acting`."""
    chances = []
    for site in sites:
        chance = table.outcomes[site].chance * acting
        chance[:, -1] += 1 - acting
        chances.append(chance)
    if len(sites) == 1:
        return of_site(table, sites[0], chances[0])
    branches = np.prod([np.count_nonzero(chance, axis=1) for chance in chances], 0, float).sum()
    if table.lister.rule_info.moves:
        if branches > _MAX_BRANCHES:
            raise _too_many(len(sites), branches)
        return _with_moves(table, conflicts, sites, chances)
    distributions = np.zeros((len(sites), table.size, table.states))
    for distribution, site, chance in zip(distributions, sites, chances, strict=True):
        np.add.at(distribution, (np.arange(table.size)[:, None], table.outcomes[site].cell), chance)
    if branches > MAX_ENTRIES:
        if table.size * table.states ** len(sites) > _MAX_DENSE**2:
            raise NotSupportedError(
                f"When {len(sites)} sites change together at random, {table.size:,} configurations "
                f"have {branches:.3g} transitions, which is past the limit of exact. It takes "
                f"{_MAX_DENSE:,} configurations under synchronous updating."
            )
        return BlockUpdate(Together(table, sites, distributions), np.zeros((table.size, 1)))
    rows = targets = np.arange(table.size)
    weights = np.ones(table.size)
    for distribution, site in zip(distributions, sites, strict=True):
        kept, new = np.nonzero(distribution[rows])
        rows = rows[kept]
        targets = targets[kept] + (new - table.configurations[rows, site]) * table.places[site]
        weights = weights[kept] * distribution[rows, new]
    return _collect(table.size, rows, targets, weights, np.zeros((len(rows), 1)))


class Together(LinearOperator):
    """An update too dense to store, as independent outcomes for the two halves of a block.

    Summing over the old configurations is then one product of two narrow matrices.
    """

    def __init__(self, table: OutcomeTable, sites: np.ndarray, distributions: np.ndarray) -> None:
        super().__init__(float, (table.size, table.size))
        self._parts = table, sites, distributions
        # Numbers of configurations, along the axes (sites outside the block, sites in it).
        axes = np.concatenate([np.setdiff1d(np.arange(table.sites), sites), sites])
        numbers = np.arange(table.size).reshape((table.states,) * table.sites).transpose(axes)
        self._numbers = numbers.reshape(-1, table.states ** len(sites))
        self._first, self._second = (self._joint(half) for half in np.array_split(distributions, 2))

    def support(self) -> "Together":
        table, sites, distributions = self._parts
        return Together(table, sites, (distributions > 0).astype(float))

    def _joint(self, distributions: np.ndarray) -> np.ndarray:
        joint = np.ones((*self._numbers.shape, 1))
        for distribution in distributions:
            joint = joint[..., None] * distribution[self._numbers][..., None, :]
            joint = joint.reshape(*self._numbers.shape, -1)
        return joint

    def _matvec(self, values: np.ndarray) -> np.ndarray:
        targets = values.ravel()[self._numbers]
        targets = targets.reshape(len(targets), self._first.shape[-1], -1)
        return self._placed(np.einsum("oxb,oxb->ox", self._first @ targets, self._second))

    def _rmatvec(self, distribution: np.ndarray) -> np.ndarray:
        weighted = self._second * distribution.ravel()[self._numbers][..., None]
        return self._placed(self._first.swapaxes(1, 2) @ weighted)

    def _placed(self, values: np.ndarray) -> np.ndarray:
        result = np.empty(self.shape[0])
        result[self._numbers] = values.reshape(self._numbers.shape)
        return result


def _with_moves(
    table: OutcomeTable, conflicts: ConflictOrder, sites: np.ndarray, chances: list[np.ndarray]
) -> BlockUpdate:
    rows, weights = np.arange(table.size), np.ones(table.size)
    picks = np.zeros((table.size, 0), np.int16)
    for chance in chances:
        kept, taken = np.nonzero(chance[rows])
        rows, picks = rows[kept], np.column_stack([picks[kept], taken.astype(np.int16)])
        weights = weights[kept] * chance[rows, taken]
    states = table.configurations[rows]
    partners, needs_vacancy = np.full(states.shape, -1, np.int8), np.zeros(states.shape, bool)
    for site, pick in zip(sites, picks.T, strict=True):
        found = table.outcomes[site]
        states[:, site], partners[:, site] = found.cell[rows, pick], found.partner[rows, pick]
        needs_vacancy[:, site] = found.needs_vacancy[rows, pick]

    mirrored = _mirrored(table, sites, rows, picks, partners)
    kept, granted, shares = _resolve(partners, mirrored, conflicts, _ranks(table, conflicts, rows))
    states, partners, rows = states[kept], partners[kept], rows[kept]
    moves = np.zeros((len(kept), _columns(table)), np.int16)
    for site, pick in zip(sites, picks.T, strict=True):
        (at,) = np.nonzero(granted[:, site])
        partner = partners[at, site]
        own, other = states[at, site], states[at, partner]
        exchanged, here, there = table.outcomes[site].both_ends(
            (rows[at], pick[kept[at]]), own, other
        )
        moving = exchanged & (own != other) & ((other == 0) | ~needs_vacancy[kept[at], site])
        # A pair event fails if the partner has just changed its own cell.
        goes = moving | (~exchanged & (other == table.configurations[rows[at], partner]))
        states[at[goes], site], states[at[goes], partner[goes]] = here[goes], there[goes]
        moves[at] += moving[:, None] * _exchanges(table, site, partner, own, other)
    return _collect(table.size, rows, states @ table.places, weights[kept] * shares, moves)


def _mirrored(
    table: OutcomeTable,
    sites: np.ndarray,
    rows: np.ndarray,
    picks: np.ndarray,
    partners: np.ndarray,
) -> np.ndarray:
    """Along (branch, site): whether the site's partner proposes the same event in return."""

    def of_partner(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, np.maximum(partners, 0), 1)

    mirrored = of_partner(partners) == np.arange(table.sites)
    if not table.lister.rule_info.pairs:
        return mirrored
    # All exchanges are alike, and get a state that no pair event writes.
    here, there = np.full((2, *partners.shape), -1, table.configurations.dtype)
    for site, pick in zip(sites, picks.T, strict=True):
        ends = table.outcomes[site].both_ends((rows, pick), here[:, site], there[:, site])
        _, here[:, site], there[:, site] = ends
    return mirrored & (here == of_partner(there)) & (there == of_partner(here))


def _columns(table: OutcomeTable) -> int:
    """How many totals `BlockUpdate.moves` has."""
    grid = grid_of(table.model.space)
    return 1 + len(grid.shape) if table.lister.rule_info.exchanges and grid is not None else 1


def _exchanges(
    table: OutcomeTable, site: int, partners: np.ndarray, own: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """What an exchange with each partner adds to the totals, given the states at its two ends."""
    totals = np.ones((len(partners), _columns(table)), np.int16)
    if totals.shape[1] > 1:
        origins = np.full(len(partners), site)
        steps = displacement.between(table.model.space, origins, partners.astype(int))
        # Two agents that swap cancel out.
        totals[:, 1:] = np.transpose(steps) * ((own != 0).astype(int) - (other != 0))[:, None]
    return totals


def _ranks(table: OutcomeTable, conflicts: ConflictOrder, rows: np.ndarray) -> np.ndarray | None:
    """Under priority, the rank of each site's move. The lowest wins."""
    if conflicts.precedence is None:
        return None
    by_state = np.zeros(table.states, np.int32)
    if conflicts.priority is not None:
        words = conflicts.priority.ranks(jax.numpy.arange(table.states))
        by_state = np.unique(np.asarray(words), return_inverse=True)[1].astype(np.int32)
    return by_state[table.configurations[rows]] * table.sites + conflicts.precedence.astype(
        np.int32
    )


def _resolve(
    partners: np.ndarray, mirrored: np.ndarray, conflicts: ConflictOrder, ranks: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """The ways that conflicts can end: a row of `partners`, its granted moves, a probability."""
    sites = np.arange(partners.shape[1], dtype=np.int32)
    # The two sites of each move, as bits.
    ends = np.where(partners >= 0, (1 << sites) | (1 << np.maximum(partners, 0).astype("i4")), 0)
    if conflicts.policy == "all-lose":
        ends[mirrored & (sites >= partners)] = 0
    rows, shares, granted = np.arange(len(ends)), np.ones(len(ends)), np.zeros(ends.shape, bool)
    finished = []
    while len(rows):
        once = twice = np.zeros(len(rows), np.int32)
        for column in ends.T:
            once, twice = once | column, twice | (once & column)
        contested = ends & twice[:, None] != 0
        granted |= (ends != 0) & ~contested
        contested &= conflicts.policy != "all-lose"
        done = ~contested.any(1)
        finished.append((rows[done], granted[done], shares[done]))
        if ranks is not None:
            live = np.where(contested, ranks[rows], np.iinfo(np.int32).max)
            contested_next = contested & (live == live.min(1, keepdims=True))
        else:
            contested_next = contested & (ends & _first_conflict(ends, contested)[:, None] != 0)
        # In a uniformly random order, each move that is still possible is as likely to be next.
        kept, winner = np.nonzero(contested_next)
        if len(kept) > 2 * _MAX_BRANCHES:
            raise _too_many(len(sites), len(kept))
        rows, granted = rows[kept], granted[kept]
        shares = shares[kept] / contested_next.sum(1)[kept]
        granted[np.arange(len(kept)), winner] = True
        ends = (ends * contested)[kept] * (ends[kept] & ends[kept, winner][:, None] == 0)
    return tuple(map(np.concatenate, zip(*finished, strict=True)))


def _first_conflict(ends: np.ndarray, contested: np.ndarray) -> np.ndarray:
    """The sites of one connected group of conflicts. Other groups end independently of it."""
    group, before = ends[np.arange(len(ends)), contested.argmax(1)], None
    while not np.array_equal(group, before):  # type: ignore[arg-type]
        before, group = group, np.bitwise_or.reduce(ends * (ends & group[:, None] != 0), axis=1)
    return group


def _collect(
    size: int, rows: np.ndarray, targets: np.ndarray, weights: np.ndarray, moves: np.ndarray
) -> BlockUpdate:
    matrix = sparse.csr_array((weights, (rows, targets)), (size, size))
    totals = [np.bincount(rows, weights * column, size) for column in moves.T]
    return BlockUpdate(matrix, np.column_stack(totals))


def _too_many(sites: int, branches: float) -> NotSupportedError:
    return NotSupportedError(
        f"The simultaneous moves of {sites} sites can go at least {branches:.3g} ways, and exact "
        f"takes {_MAX_BRANCHES:,}. Use a smaller space, or simulate."
    )
