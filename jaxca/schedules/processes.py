"""A schedule's events as pure functions of the keys of a step. Engines execute these forms."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca._support.clock import Clock
from jaxca.errors import InputError
from jaxca.schedules.attributes import Attribute, Conflicts
from jaxca.streams import Keys
from jaxca_kernels import poisson, random_planes, sampling, wide
from jaxca_kernels.strips import Strips
from jaxca_kernels.threefry import words
from jaxca_kernels.wide import Wide

#: Gives a random word for each of some events, from the stream with this key.
Draw = Callable[[Array], Array]


class StepKeys(NamedTuple):
    """All that one step of one realization is a function of."""

    keys: Keys
    step: Array
    #: Each site's rank by an attribute as the step begins, if the order depends on one.
    priority: Array | None = None

    def words(self, count: int, start: Array | int = 0) -> Draw:
        return lambda key: words(key, self.step, count, start)


def overridden(piece: Any) -> set[str]:
    """The methods of a schedule or an event process that a user's subclass has replaced."""
    ours, theirs = set[str](), set[str]()
    for kind in type(piece).__mro__:
        methods = {
            name
            for name, value in vars(kind).items()
            if (callable(value) or isinstance(value, property)) and not name.startswith("__")
        }
        (ours if kind.__module__.startswith("jaxca.") else theirs).update(methods)
    return ours & theirs


class EventProcess(eqx.Module):
    size: int = eqx.field(static=True)
    #: The ticks in a step, as two words.
    length: Any

    @property
    def one_at_a_time(self) -> bool:
        return True

    def timed(self, clock: Clock) -> Self:
        """This event process, able to give the tick of every event."""
        return self

    def step_keys(self, keys: Keys, step: Array, state: Any) -> StepKeys:
        return StepKeys(keys, step)


class EventOrder(NamedTuple):
    """What is worked out once for a step that runs as a list."""

    #: The sites in order, if they are not drawn as they are needed.
    order: Any
    #: What `ticks_of` needs.
    times: Any


class BlockSequential(EventProcess):
    """A step in which each site acts at most once. Lower ranks act first, equal ranks together.

    An event's tick is the number of sites whose rank is no higher than its own.
    """

    strips: Strips = eqx.field(static=True)
    #: The block of each site. If None, each site is its own block when `alone`, else all are one.
    blocks: Any = None
    #: Whether no two sites share a block.
    alone: bool = eqx.field(static=True, default=False)
    shuffle: Literal["never", "once", "each step"] = eqx.field(static=True, default="never")
    #: The sites in the order of their ranks, if that is known in advance. Equals go in any order.
    order: Any = None
    #: The chance that a site acts, in units of 2^-31. If None, all do.
    share: Any = None
    #: An attribute that ranks the sites, leaving only its ties to the blocks.
    by: Attribute | None = None
    highest_first: bool = eqx.field(static=True, default=True)
    #: Whether a turn belongs to what the site holds as the step begins, wherever that has gone.
    by_agent: bool = eqx.field(static=True, default=False)
    conflicts: Conflicts | None = None

    def __check_init__(self) -> None:
        # The engines take short cuts through the other methods, and past the ranks with these two.
        own = overridden(self)
        if own and (own != {"ranks"} or self.order is not None or self.share is not None):
            raise InputError(
                f"{type(self).__name__} replaces {', '.join(sorted(own))}, which not every engine "
                "would follow. A subclass of Sweep may replace only ranks, and then takes neither "
                "an order nor a share."
            )

    @property
    def one_at_a_time(self) -> bool:
        return self.alone

    @property
    def simultaneous(self) -> bool:
        return self.blocks is None and self.by is None and not self.alone and not overridden(self)

    @property
    def uniformly_shuffled(self) -> bool:
        return self.alone and self.shuffle != "never" and self.by is None and not overridden(self)

    def step_keys(self, keys: Keys, step: Array, state: Any) -> StepKeys:
        return StepKeys(keys, step, self.by.ranks(state, self.highest_first) if self.by else None)

    def ranks(self, step_keys: StepKeys) -> Wide:
        priority = () if step_keys.priority is None else (step_keys.priority,)
        if self.blocks is None and not self.alone:
            return priority or (jnp.zeros(self.size, jnp.uint32),)
        if self.shuffle == "never":
            return (*priority, jnp.asarray(self.blocks).astype(jnp.uint32))
        step_keys = (
            step_keys._replace(step=jnp.zeros_like(step_keys.step))
            if self.shuffle == "once"
            else step_keys
        )
        # Sorted, independent priorities are a uniform permutation. 64 bits leave no ties to break.
        if self.blocks is None:
            return (
                *priority,
                *random_planes.numbers(self.strips, step_keys.keys.order[0], step_keys.step),
            )
        return tuple(
            step_keys.words(self.size)(key)[self.blocks] for key in step_keys.keys.order[:2]
        )

    def acting(self, step_keys: StepKeys) -> Array:
        if self.share is None:
            return jnp.ones(self.size, bool)
        picked = random_planes.below(
            self.strips, step_keys.keys.order[:1], step_keys.step, self.share
        )
        return self.strips.unpack(picked)[0] == 1

    def due(self, step_keys: StepKeys, tick: Array) -> Array:
        """The sites whose turn comes at or before the tick."""
        if self.simultaneous:
            return jnp.full(self.size, tick[0] >= self.size)
        return wide.smallest(self.ranks(step_keys), tick[0].astype(jnp.int32))

    def through(self, step_keys: StepKeys, marked: Array) -> Array:
        """The sites whose turn comes no later than that of the last marked one."""
        ranks = self.ranks(step_keys)
        return ~wide.less(wide.maximum(ranks, marked), ranks)

    def event_order(self, step_keys: StepKeys) -> EventOrder:
        order = jnp.arange(self.size, dtype=jnp.int32)
        if self.simultaneous:
            order = order if self.order is None else jnp.asarray(self.order)
            return EventOrder(order, jnp.full(self.size, self.size, jnp.uint32))
        ends, ranks = order + 1, self.ranks(step_keys)
        if self.order is not None:
            order = jnp.asarray(self.order)
        else:
            *ranks, order = lax.sort((*ranks, order), num_keys=len(ranks))  # type: ignore[assignment]
        if not self.alone:
            rises = wide.less(tuple(word[:-1] for word in ranks), tuple(word[1:] for word in ranks))
            ends = lax.cummin(jnp.where(jnp.append(rises, True), ends, self.size), reverse=True)
        return EventOrder(order, ends.astype(jnp.uint32))

    def ticks_by_site(self, step_keys: StepKeys) -> Wide:
        order, ticks = self.event_order(step_keys)
        return jnp.zeros_like(ticks).at[order].set(ticks), jnp.zeros_like(ticks)

    def count(self, step_keys: StepKeys, tick: Array | None = None) -> Array:
        """If sites act alone, the number of events at or before the tick, or in the whole step."""
        return jnp.int32(self.size) if tick is None else tick[0].astype(jnp.int32)

    def ticks_of(self, event_order: EventOrder, indices: Array) -> Wide:
        return event_order.times[indices], jnp.zeros_like(indices, jnp.uint32)


class Acceptance(eqx.Module):
    """Lets a ring of a clock through with the probability `by(cell) * over_time.at(t) / bound`."""

    by: Attribute | None
    over_time: Any
    bound: Any

    def share(self, cell: Any, instant: Wide | None) -> Array:
        factor = jnp.float32(1) if self.by is None else self.by.of(cell).astype(jnp.float32)
        if self.over_time is not None:
            factor *= self.over_time.at(instant).astype(jnp.float32)
        return factor / self.bound


class RandomSequential(EventProcess):
    """A step that is a list of sites drawn independently, which act one after another.

    There are `size` draws, one a tick, unless they fall at the points of a Poisson process.
    """

    #: Walker's (keep, alias) table. If None, the draws are uniform.
    table: Any = None
    #: Which sites can be drawn at all. If None, all.
    eligible: Any = None
    at_poisson_points: bool = eqx.field(static=True, default=False)
    #: More than the cells of that process in a step, if the tick of every event is needed.
    cells: int | None = eqx.field(static=True, default=None)
    acceptance: Acceptance | None = None
    #: The rate of each site's draws, if a rule's own rates are to be thinned from them.
    thinned_from: Any = None

    def timed(self, clock: Clock) -> Self:
        # A power of two, so that similar rates share compiled code.
        return dataclasses.replace(self, cells=1 << math.floor(clock.ticks).bit_length())

    def largest_share(self) -> float:
        """The share of the draws that the most favoured site gets."""
        if self.table is None:
            return 1 / self.size
        keep, alias = np.asarray(self.table[0]) / 2**32, np.asarray(self.table[1])
        return float(np.max(keep + np.bincount(alias, 1 - keep, self.size))) / self.size

    def count(self, step_keys: StepKeys, tick: Array | None = None) -> Array:
        """The number of events at or before the tick, or in the whole step."""
        tick = self.length if tick is None else tick
        if not self.at_poisson_points:
            return tick[0].astype(jnp.int32)
        stride = min(self.size // (2 * poisson.CELL_MEAN) + 1, 1 << 15) * 2
        return poisson.count_until(step_keys.keys.order[2:], step_keys.step, tick, stride)

    def sites(self, step_keys: StepKeys, draw: Draw) -> Array:
        column, coin = sampling.scale(
            draw(step_keys.keys.order[0]), draw(step_keys.keys.order[1]), self.size
        )
        column = column.astype(jnp.int32)
        if self.table is None:
            return column
        keep, alias = (jnp.asarray(part)[column] for part in self.table)
        return jnp.where(coin < keep, column, alias)

    def event_order(self, step_keys: StepKeys) -> EventOrder:
        if not self.at_poisson_points or self.cells is None:
            return EventOrder(None, None)
        return EventOrder(
            None, poisson.points(step_keys.keys.order[2:], step_keys.step, self.cells)
        )

    def ticks_of(self, event_order: EventOrder, indices: Array) -> Wide:
        """When these events happen. The event process must be `timed`."""
        if self.at_poisson_points:
            return poisson.positions(event_order.times, indices)
        return indices.astype(jnp.uint32) + np.uint32(1), jnp.zeros_like(indices, jnp.uint32)


class DirectMethod(EventProcess):
    """Events at the rates that the rule gives in the current state."""
