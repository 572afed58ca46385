"""The events of a process with their probabilities, as plain arrays on the host.

`EventProcess.distribution` gives one of the five kinds here. Where the possible orders are too many
to write out, as under a random permutation, they are listed in a product form.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from jaxca.errors import NotSupportedError
from jaxca.schedules.intensities import RATES, WEIGHTS
from jaxca.schedules.order_probability import (
    NOT_A_SWEEP,
    FixedOrder,
    ObservedOrder,
    OrderProbability,
)
from jaxca.schedules.update_statistics import (
    UpdateStatistics,
    excluded_by,
    of_clocks,
    of_steps,
    of_sweeps,
)

if TYPE_CHECKING:
    from jaxca.schedules.attributes import Attribute

Shuffle = Literal["never", "once", "each step"]


class Advantage(NamedTuple):
    """Two sites that a schedule tells apart: `first`, then `relation`, then `second`."""

    first: int
    relation: str
    second: int

    @classmethod
    def of_lowest(cls, ranks: np.ndarray, relation: str) -> "Advantage":
        return cls(int(ranks.argmin()), relation, int(ranks.argmax()))


class ConflictOrder(NamedTuple):
    """Which of the simultaneous moves that share a site is granted."""

    policy: str = "random"
    #: Under "priority" the agent with the highest value of this wins, and then the site with the
    #: lowest precedence.
    priority: "Attribute | None" = None
    precedence: np.ndarray | None = None

    def relabelled(self, source: np.ndarray) -> "ConflictOrder":
        if self.precedence is None:
            return self
        return self._replace(precedence=self.precedence[source])

    def reversed(self) -> "ConflictOrder":
        if self.precedence is None:
            return self
        return self._replace(precedence=self.precedence.max() - self.precedence)

    def same_as(self, other: "ConflictOrder") -> bool:
        if self.precedence is None or other.precedence is None:
            return self.precedence is other.precedence
        return np.array_equal(self.precedence, other.precedence)

    def advantage(self) -> Advantage:
        assert self.precedence is not None
        return Advantage.of_lowest(self.precedence, "wins a tie against")


class EventDistribution(ABC):
    """Who acts when, with what probability."""

    @abstractmethod
    def relabelled(self, source: np.ndarray) -> Self:
        """The distribution in which each site takes the part of site `source[site]`."""

    def reversed(self) -> Self:
        """The distribution in which each step runs from its last event to its first."""
        return self

    @abstractmethod
    def same_as(self, other: Self) -> bool:
        """Whether a relabelled or reversed distribution is this one, whatever the rule."""

    @abstractmethod
    def advantage(self) -> Advantage:
        """A witness, for a distribution that relabelling or reversing changes."""

    @abstractmethod
    def order_probability(self, observed: ObservedOrder) -> OrderProbability:
        """How likely the order of a log's events is."""

    @abstractmethod
    def update_statistics(self, time: int) -> UpdateStatistics:
        """How often a site acts from time 0 to this one, and how long it waits."""

    def fixed_order(self) -> FixedOrder | None:
        """The order of each step, or None if it is random."""
        return None


@dataclass(frozen=True, eq=False)
class BlockOrder(EventDistribution):
    """Fixed blocks act one after another, in the order of their numbers or a uniformly random one.

    A block takes effect once its share of the sites has passed, as a share of the step.
    """

    #: Each site's block, numbered from 0 with no gaps.
    blocks: np.ndarray
    shuffle: Shuffle
    #: The probability that a site acts when its block does, independently of the others.
    chance: float
    #: The time units in a step.
    period: Fraction
    conflicts: ConflictOrder

    @property
    def count(self) -> int:
        return int(self.blocks.max()) + 1

    def relabelled(self, source: np.ndarray) -> Self:
        conflicts = self.conflicts.relabelled(source)
        return replace(self, blocks=self.blocks[source], conflicts=conflicts)

    def reversed(self) -> Self:
        blocks = self.blocks.max() - self.blocks
        return replace(self, blocks=blocks, conflicts=self.conflicts.reversed())

    def same_as(self, other: Self) -> bool:
        if self.shuffle == "never":
            alike = np.array_equal(self.blocks, other.blocks)
        else:
            # The numbers of blocks that have no order do not matter, only which sites share one.
            alike = len(np.unique(self.blocks * len(self.blocks) + other.blocks)) == self.count
        return alike and self.conflicts.same_as(other.conflicts)

    def advantage(self) -> Advantage:
        if self.count == 1:
            return self.conflicts.advantage()
        relation = "always acts before" if self.shuffle == "never" else "never acts together with"
        return Advantage.of_lowest(self.blocks, relation)

    def order_probability(self, observed: ObservedOrder) -> OrderProbability:
        if self.chance < 1:
            raise NotSupportedError(
                "A log does not show which sites were passed over in which block."
            )
        size = len(self.blocks)
        blocks = self.blocks[observed.sites]
        sweeps = np.arange(len(blocks)) // size
        within = np.diff(sweeps) == 0
        begins = np.append(True, ~within | (np.diff(blocks) != 0))[: len(blocks)]
        is_split = len(np.unique(sweeps * size + blocks)) < begins.sum()
        other_groups = np.any(begins != observed.group_begins())
        if observed.repeats_within_a_sweep(size) or is_split or other_groups:
            return NOT_A_SWEEP
        if self.shuffle == "never":
            in_order = np.all(np.diff(blocks)[within] >= 0)
            return OrderProbability("order") if in_order else NOT_A_SWEEP
        drawn = np.bincount(sweeps[begins])
        if self.shuffle == "once":
            if np.any(blocks[size:] != blocks[:-size]):
                return NOT_A_SWEEP
            drawn = drawn[:1]
        # Each block is drawn uniformly from those that have not acted yet.
        terms = (math.lgamma(self.count - n + 1) - math.lgamma(self.count + 1) for n in drawn)
        return OrderProbability("order", math.fsum(terms))

    def update_statistics(self, time: int) -> UpdateStatistics:
        size = len(self.blocks)
        if self.chance < 1:
            return of_steps(time // self.period, np.full(size, self.chance), float(self.period))
        permutes_sites = self.count == size and self.shuffle == "each step"
        return of_sweeps(time, self.period, size if permutes_sites else None)

    def fixed_order(self) -> FixedOrder | None:
        return FixedOrder((self.blocks,), self.chance) if self.shuffle == "never" else None


class Orders(NamedTuple):
    """The distinct ways that one step can go, sorted."""

    #: Along (order, site): the site's block. Blocks act in the order of their numbers, which run
    #: from 0 with no gaps.
    blocks: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def of(cls, ranks: np.ndarray, probabilities: np.ndarray) -> "Orders":
        """From rows of any numbers, of which the lowest acts first. Rows may repeat."""
        possible = probabilities > 0
        ranks = ranks[possible]
        by_rank = np.argsort(ranks, axis=1)
        ordered = np.take_along_axis(ranks, by_rank, 1)
        rises = np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1)
        blocks = np.zeros(ranks.shape, np.int32)
        np.put_along_axis(blocks, by_rank[:, 1:], rises, 1)
        if len(blocks) == 1:
            return cls(blocks, np.ones(1))
        rows = np.lexsort(blocks.T[::-1])
        blocks = blocks[rows]
        firsts = np.flatnonzero(np.append(True, np.any(blocks[1:] != blocks[:-1], axis=1)))
        return cls(blocks[firsts], np.add.reduceat(probabilities[possible][rows], firsts))


@dataclass(frozen=True, eq=False)
class ListedOrders(EventDistribution):
    """Every site acts once a step, in an order drawn afresh from a list. The lists repeat."""

    #: Step n draws from `cycle[n % len(cycle)]`.
    cycle: tuple[Orders, ...]
    #: The time units in a step.
    period: Fraction
    conflicts: ConflictOrder

    def relabelled(self, source: np.ndarray) -> Self:
        cycle = tuple(Orders.of(blocks[:, source], chances) for blocks, chances in self.cycle)
        return replace(self, cycle=cycle, conflicts=self.conflicts.relabelled(source))

    def reversed(self) -> Self:
        cycle = tuple(Orders.of(-blocks, chances) for blocks, chances in self.cycle)
        return replace(self, cycle=cycle, conflicts=self.conflicts.reversed())

    def same_as(self, other: Self) -> bool:
        return self.conflicts.same_as(other.conflicts) and all(
            np.array_equal(own.blocks, theirs.blocks)
            and np.allclose(own.probabilities, theirs.probabilities, rtol=1e-10, atol=0)
            for own, theirs in zip(self.cycle, other.cycle, strict=True)
        )

    def advantage(self) -> Advantage:
        for step, (blocks, probabilities) in enumerate(self.cycle):
            places = probabilities @ blocks
            if np.ptp(places) > 1e-9:
                when = f"in step {step + 1} of every {len(self.cycle)} " if self.cycle[1:] else ""
                how = "acts before" if len(blocks) == 1 else "acts earlier on average than"
                return Advantage.of_lowest(places, when + how)
        if self.conflicts.precedence is not None:
            return self.conflicts.advantage()
        blocks = max((orders.blocks[0] for orders in self.cycle), key=np.ptp)
        return Advantage.of_lowest(blocks, "can act before")

    def order_probability(self, observed: ObservedOrder) -> OrderProbability:
        size, begins = self.cycle[0].blocks.shape[1], observed.group_begins()
        if observed.repeats_within_a_sweep(size) or not begins[::size].all():
            return NOT_A_SWEEP
        total = 0.0
        for step, first in enumerate(range(0, len(begins), size)):
            blocks, probabilities = self.cycle[step % len(self.cycle)]
            sites = observed.sites[first : first + size]
            groups = np.cumsum(begins[first : first + size]) - 1
            # A log may end inside a sweep. The sites that it lacks must then be still to come.
            later = np.delete(blocks, sites, axis=1) >= groups[-1]
            fitting = np.all(blocks[:, sites] == groups, axis=1) & np.all(later, axis=1)
            if not fitting.any():
                return NOT_A_SWEEP
            total += math.log(probabilities[fitting].sum())
        return OrderProbability("order", total)

    def update_statistics(self, time: int) -> UpdateStatistics:
        return of_sweeps(time, self.period)

    def fixed_order(self) -> FixedOrder | None:
        if any(len(orders.blocks) > 1 for orders in self.cycle):
            return None
        return FixedOrder(tuple(orders.blocks[0] for orders in self.cycle))


@dataclass(frozen=True, eq=False)
class UniformGroups(EventDistribution):
    """Each step draws some distinct sites uniformly, and they act together as the step ends."""

    sites: int
    picked: int
    conflicts: ConflictOrder

    @property
    def count(self) -> int:
        """The number of possible groups."""
        return math.comb(self.sites, self.picked)

    @property
    def period(self) -> Fraction:
        return Fraction(self.picked, self.sites)

    def relabelled(self, source: np.ndarray) -> Self:
        return replace(self, conflicts=self.conflicts.relabelled(source))

    def reversed(self) -> Self:
        return replace(self, conflicts=self.conflicts.reversed())

    def same_as(self, other: Self) -> bool:
        return self.conflicts.same_as(other.conflicts)

    def advantage(self) -> Advantage:
        return self.conflicts.advantage()

    def order_probability(self, observed: ObservedOrder) -> OrderProbability:
        indices = np.arange(len(observed.sites))
        steps = indices // self.picked
        fits = np.array_equal(observed.group_begins(), indices % self.picked == 0)
        if observed.times is not None:
            fits &= np.allclose(observed.times / float(self.period), steps + 1, 1e-6, 1e-2)
        distinct = len(np.unique(steps * self.sites + observed.sites)) == len(indices)
        if not fits or not distinct:
            return OrderProbability.impossible(
                f"each step of {self.period} time units has {self.picked} events, idle ones "
                "included, at distinct sites"
            )
        # A log may end inside a group, of which it then shows only some sites.
        whole, shown = divmod(len(indices), self.picked)
        last = math.log(math.comb(self.picked, shown)) - math.log(math.comb(self.sites, shown))
        return OrderProbability("order", last - whole * math.log(self.count))

    def update_statistics(self, time: int) -> UpdateStatistics:
        chance = float(self.period)
        return of_steps(time // self.period, np.full(self.sites, chance), chance)


@dataclass(frozen=True, eq=False)
class IndependentDraws(EventDistribution):
    """At equal intervals one site is drawn, in proportion to its weight."""

    weights: np.ndarray
    #: The time units from one draw to the next.
    interval: Fraction

    def relabelled(self, source: np.ndarray) -> Self:
        return replace(self, weights=self.weights[source])

    def same_as(self, other: Self) -> bool:
        return np.array_equal(self.weights, other.weights)

    def advantage(self) -> Advantage:
        return Advantage.of_lowest(-self.weights, "acts more often than")

    def order_probability(self, observed: ObservedOrder) -> OrderProbability:
        rate = float(1 / self.interval)
        if observed.times is not None and abs(len(observed.sites) - observed.times[-1] * rate) > 1:
            return OrderProbability.impossible(
                f"a time unit has {rate:.10g} events, idle ones included"
            )
        return OrderProbability("order", 0.0, WEIGHTS, self.weights)

    def update_statistics(self, time: int) -> UpdateStatistics:
        chances = self.weights / self.weights.sum()
        return of_steps(time // self.interval, chances, float(self.interval))


@dataclass(frozen=True, eq=False)
class PoissonClocks(EventDistribution):
    """Each site acts at the points of its own Poisson process."""

    rates: np.ndarray
    #: An attribute of the site's cell that multiplies its rate.
    factor: "Attribute | None" = None
    #: Whether a rule that gives rates changes a site at those rates, times these.
    follows_rule: bool = False

    def relabelled(self, source: np.ndarray) -> Self:
        return replace(self, rates=self.rates[source])

    def same_as(self, other: Self) -> bool:
        return np.array_equal(self.rates, other.rates)

    def advantage(self) -> Advantage:
        return Advantage.of_lowest(-self.rates, "acts more often than")

    def order_probability(self, observed: ObservedOrder) -> OrderProbability:
        if self.factor is not None or self.follows_rule:
            raise NotSupportedError("Who acts next also depends on the state.")
        if observed.times is None:
            return OrderProbability("order", 0.0, RATES, self.rates)
        return OrderProbability("order and times", 0.0, RATES, self.rates)

    def update_statistics(self, time: int) -> UpdateStatistics:
        if self.factor is not None or self.follows_rule:
            # A factor may stay 0 for ever, whereas a change that has a rate will come.
            return UpdateStatistics(fair=self.factor is None, excluded=excluded_by(self.rates))
        return of_clocks(self.rates, time)
