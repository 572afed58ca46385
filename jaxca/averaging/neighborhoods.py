"""Every neighbourhood that a rule can tell apart, and its probability among independent sites.

A case is a site of some degree class, in some state, with one such neighbourhood.
"""

import itertools
import math
from abc import abstractmethod
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from jaxca.averaging.degrees import DegreeClasses
from jaxca.averaging.views import ViewOfCounts, ViewOfList
from jaxca.errors import NotSupportedError
from jaxca.spaces import Grid, Neighbors
from jaxca.spaces.grid import GridNeighbors
from jaxca.transitions.outcomes import WideCounts
from jaxca_kernels.halo import Offset

#: The number of cases times the number of states is at most this.
MOST_TERMS = 2**22
# Up to this, a power is a plain product, which has the right derivatives at a share of 0.
_PLAIN_POWER = 3

#: For each state of a site, the groups of its neighbours' states that the rule tells apart.
Groups = list[list[list[int]]]


class SiteCases(NamedTuple):
    """Each array has an entry or a row for each case."""

    degree_class: np.ndarray
    degree: np.ndarray
    own: np.ndarray
    #: The probability is the multinomial coefficient times each group's share to its power.
    log_coefficient: np.ndarray
    powers: np.ndarray
    #: What the view is made from: the count of each state, or the state at each place.
    seen: np.ndarray
    #: The state of the tagged neighbour, if there is one. Its probability is not in `powers`.
    tagged: np.ndarray

    @classmethod
    def joined(cls, blocks: list[tuple]) -> "SiteCases":
        """A block has these fields, of which a single number stands for all its cases."""
        columns = [
            [np.full(len(block.seen), part) if np.ndim(part) == 0 else part for part in block]
            for block in map(cls._make, blocks)
        ]
        return cls(*map(np.concatenate, zip(*columns, strict=True)))


class Neighborhoods(eqx.Module):
    """`near`, below, is the probability of a neighbour's state along (class, own state, state)."""

    cases: SiteCases
    #: Whether a state is in a group, along (own state, group, state).
    members: np.ndarray
    has_tagged: bool = eqx.field(static=True)

    @abstractmethod
    def view(self, reach: int, case: SiteCases) -> tuple[Neighbors, Array]:
        """The view in one case, and the state at each index that it gives for a site."""

    def probabilities(self, near: Array) -> Array:
        """Of each case, given the site's class and state, and any tagged neighbour's state."""
        return self._products(near, self.cases.powers)

    def given_partner(self, near: Array) -> Array:
        """Along (case, state), the same given that the partner of an event is in that state."""
        states = near.shape[-1]
        if self.has_tagged:
            return jnp.repeat(self.probabilities(near)[:, None], states, 1)
        return jax.vmap(
            lambda one: self._products(near, jnp.maximum(self.cases.powers - one, 0)), out_axes=1
        )(jnp.eye(states, dtype=int))

    def _products(self, near: Array, powers: np.ndarray | Array) -> Array:
        shares = jnp.einsum("cas,ags->cag", near, self.members)
        rows = self.cases.degree_class, self.cases.own
        own = shares[rows]
        product = math.prod(jnp.where(powers > n, own, 1) for n in range(_PLAIN_POWER))
        # The rest goes in logarithms, since the coefficient of many neighbours overflows. A solver
        # may step just below zero, where the polynomial must go on smoothly.
        rest = jnp.maximum(powers - _PLAIN_POWER, 0)
        logarithms = jnp.log(jnp.maximum(jnp.abs(shares), 1e-30))[rows]
        product = jnp.where((own < 0) & (rest % 2 == 1), -product, product)
        return jnp.prod(product, 1) * jnp.exp(
            self.cases.log_coefficient + (rest * logarithms).sum(1)
        )


class Counted(Neighborhoods):
    """For a rule that only counts: the ways to share out the neighbours among the groups."""

    def __init__(
        self, classes: DegreeClasses, groups: Groups, tagged: bool, linear: bool, what: str
    ) -> None:
        """With `linear` weights, one draw can stand for all the neighbours but the tagged one."""
        states, width = len(groups), max(map(len, groups))
        self.has_tagged = tagged
        self.members = np.zeros((states, width, states))
        for own, parts in enumerate(groups):
            for number, group in enumerate(parts):
                self.members[own, number, group] = 1
        sites = list(itertools.product(range(classes.number), range(states)))
        others = np.maximum(classes.degrees - tagged, 0).tolist()

        def draws(degree_class: int, own: int) -> int:
            if len(groups[own]) == 1:
                return 0
            return min(others[degree_class], 1) if linear else others[degree_class]

        ways = sum(
            math.comb(draws(*site) + len(groups[site[1]]) - 1, draws(*site)) for site in sites
        )
        _check_size(
            ways * (states if tagged else 1),
            states,
            f"{what} is not linear in its counts of up to {classes.degrees.max():,} neighbours",
            "Use fewer states, or a space in which sites have fewer neighbours.",
        )
        blocks: list[tuple] = []
        for degree_class, own in sites:
            drawn, degree = draws(degree_class, own), classes.degrees[degree_class]
            powers = _compositions(drawn, len(groups[own]))
            counts = np.zeros((len(powers), states), int)
            filled = powers * (others[degree_class] // drawn) if drawn else 0 * powers
            filled[:, 0] += others[degree_class] - filled.sum(1)
            counts[:, [group[0] for group in groups[own]]] = filled
            coefficient = gammaln(drawn + 1) - gammaln(powers + 1).sum(1)
            powers = np.pad(powers, ((0, 0), (0, width - powers.shape[1])))
            for state in range(states if tagged else 1):
                seen = counts + (tagged and degree > 0) * (np.arange(states) == state)
                blocks.append((degree_class, degree, own, coefficient, powers, seen, state))
        self.cases = SiteCases.joined(blocks)

    def view(self, reach: int, case: SiteCases) -> tuple[Neighbors, Array]:
        counts, degree, own, tagged = map(
            jnp.asarray, (case.seen, case.degree, case.own, case.tagged)
        )
        return ViewOfCounts(counts, degree, tagged), jnp.stack([own, tagged])


class Arranged(Neighborhoods):
    """For any other rule: each way to give a state to every site that it reads."""

    grid: Grid | None
    #: On a grid, the offsets that it reads, beginning with its own.
    offsets: tuple[Offset, ...] = eqx.field(static=True)

    def __init__(
        self,
        classes: DegreeClasses,
        states: int,
        grid: Grid | None,
        offsets: tuple[Offset, ...],
        what: str,
    ) -> None:
        self.has_tagged, self.grid, self.offsets = False, grid, offsets
        self.members = np.tile(np.eye(states), (states, 1, 1))
        places = [len(offsets)] if offsets else (classes.degrees + 1).tolist()
        _check_size(
            sum(states ** min(count, 64) for count in places),
            states,
            f"{what} reads up to {max(places):,} sites one by one",
            "That comes from at(), fold(), or a move by an offset or to a vacant neighbour. With "
            "only count(), sum() and degree, a rule can have many more neighbours.",
        )
        blocks: list[tuple] = []
        for degree_class, count in enumerate(places):
            seen = np.indices((states,) * count).reshape(count, -1).T
            powers = np.stack([(seen[:, 1:] == state).sum(1) for state in range(states)], 1)
            seen = np.pad(seen, ((0, 0), (0, max(places) - count)))
            degree = classes.degrees[degree_class]
            blocks.append((degree_class, degree, seen[:, 0], 0.0, powers, seen, 0))
        self.cases = SiteCases.joined(blocks)

    def view(self, reach: int, case: SiteCases) -> tuple[Neighbors, Array]:
        seen, grid, offsets = jnp.asarray(case.seen), self.grid, self.offsets
        view: Neighbors = ViewOfList(seen, jnp.asarray(case.degree))
        if grid is not None:
            view = GridNeighbors(
                grid,
                lambda offset: (seen[offsets.index(offset)], True),
                reach,
                lambda offset: jnp.int32(offsets.index(offset)),
            )
        return WideCounts(view) if seen.dtype == np.int64 else view, seen


def _compositions(total: int, parts: int) -> np.ndarray:
    """A row for each way to write `total` as a sum of so many whole numbers, in order."""
    if parts == 1:
        return np.array([[total]])
    bars = np.array(list(itertools.combinations(range(total + parts - 1), parts - 1)))
    return np.diff(bars, axis=1, prepend=-1, append=total + parts - 1) - 1


def _check_size(cases: int, states: int, why: str, advice: str) -> None:
    if cases * states > MOST_TERMS:
        raise NotSupportedError(
            f"{why}, so its mean field is a sum over more than the limit of "
            f"{MOST_TERMS // states:,} neighbourhoods for {states} states. {advice}"
        )
