"""A schedule's events as pure functions of (keys, step). Engines execute these two forms."""

from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca_kernels import poisson, sampling, wide
from jaxca_kernels.threefry import words
from jaxca_kernels.wide import Wide


class Timetable(eqx.Module):
    size: int = eqx.field(static=True)


class Sweep(Timetable):
    """A step in which each site acts at most once. Lower ranks act first, equal ranks together.

    An event's tick is the number of sites whose rank is no higher than its own.
    """

    #: The block of each site. If None, each site is its own block when `alone`, else all are one.
    blocks: Any = None
    #: Whether no two sites share a block.
    alone: bool = eqx.field(static=True, default=False)
    shuffle: Literal["never", "once", "each step"] = eqx.field(static=True, default="never")
    #: The sites in the order of their ranks, if that is known in advance.
    order: Any = None
    #: The chance that a site acts, in units of 2^-31. If None, all do.
    share: Any = None

    @property
    def simultaneous(self) -> bool:
        return self.blocks is None and not self.alone

    def ranks(self, keys: Array, step: Array) -> Wide:
        if self.simultaneous:
            return (jnp.zeros(self.size, jnp.uint32),)
        if self.shuffle == "never":
            return (jnp.asarray(self.blocks).astype(jnp.uint32),)
        step = jnp.zeros_like(step) if self.shuffle == "once" else step
        # Sorted, independent priorities are a uniform permutation. 64 bits leave no ties to break.
        drawn = tuple(words(key, step, self.size) for key in keys[:2])
        return drawn if self.blocks is None else tuple(word[self.blocks] for word in drawn)

    def acting(self, keys: Array, step: Array) -> Array:
        if self.share is None:
            return jnp.ones(self.size, bool)
        return words(keys[0], step, self.size) >> 1 < self.share

    def sites_in_order(self, keys: Array, step: Array) -> Array:
        if self.order is not None:
            return jnp.asarray(self.order)
        sites = jnp.arange(self.size, dtype=jnp.int32)
        if self.simultaneous:
            return sites
        ranks = self.ranks(keys, step)
        return lax.sort((*ranks, sites), num_keys=len(ranks))[-1]

    def ticks(self, keys: Array, step: Array, order: Array) -> Array:
        """The tick of each event, given `sites_in_order`."""
        ranks = tuple(word[order] for word in self.ranks(keys, step))
        rises = wide.less(tuple(word[:-1] for word in ranks), tuple(word[1:] for word in ranks))
        ends = jnp.where(jnp.append(rises, True), jnp.arange(1, self.size + 1), self.size)
        return lax.cummin(ends, reverse=True).astype(jnp.uint32)

    def due(self, keys: Array, step: Array, tick: Array) -> Array:
        """The sites whose turn comes at or before the tick."""
        if self.simultaneous:
            return jnp.full(self.size, tick[0] >= self.size)
        return wide.smallest(self.ranks(keys, step), tick[0].astype(jnp.int32))

    def through(self, keys: Array, step: Array, marked: Array) -> Array:
        """The sites whose turn comes no later than that of the last marked one."""
        ranks = self.ranks(keys, step)
        return ~wide.less(wide.maximum(ranks, marked), ranks)


class Draws(Timetable):
    """A step that is a list of sites drawn independently, which act one after another.

    With no `end` there are `size` draws, one a tick. Otherwise they fall at the points of a Poisson
    process, and the step ends at the position `end` on its axis.
    """

    #: Walker's (keep, alias) table. If None, the draws are uniform.
    table: Any = None
    #: Which sites can be drawn at all. If None, all.
    eligible: Any = None
    end: Any = None

    def largest_share(self) -> float:
        """The share of the draws that the most favoured site gets."""
        if self.table is None:
            return 1 / self.size
        keep, alias = np.asarray(self.table[0]) / 2**32, np.asarray(self.table[1])
        return float(np.max(keep + np.bincount(alias, 1 - keep, self.size))) / self.size

    def count(self, keys: Array, step: Array, tick: Array | None = None) -> Array:
        """The number of events at or before the tick, or in the whole step."""
        if self.end is None:
            return jnp.int32(self.size) if tick is None else tick[0].astype(jnp.int32)
        stride = min(self.size // (2 * poisson.CELL_MEAN) + 1, 1 << 15) * 2
        return poisson.count_until(keys[2:], step, self.end if tick is None else tick, stride)

    def sites(self, keys: Array, step: Array, start: Array | int, count: int) -> Array:
        """The sites of `count` events from the even index `start` on."""
        high, low = (words(key, step, count, start) for key in keys[:2])
        column, coin = sampling.scale(high, low, self.size)
        column = column.astype(jnp.int32)
        if self.table is None:
            return column
        keep, alias = (jnp.asarray(part)[column] for part in self.table)
        return jnp.where(coin < keep, column, alias)

    def ticks(self, keys: Array, step: Array, indices: Array, most: int) -> tuple[Array, Array]:
        """When the events with these indices happen. A step has fewer than `most` ticks."""
        if self.end is None:
            return indices.astype(jnp.uint32) + np.uint32(1), jnp.zeros_like(indices, jnp.uint32)
        return poisson.positions(keys[2:], step, indices, most)
