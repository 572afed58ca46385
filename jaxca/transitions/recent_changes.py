"""The last few changes of each site, for observers whose delays differ."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.schedules.delays import Delays
from jaxca.spaces.base import Reader
from jaxca.transitions import lattice
from jaxca_kernels import instants, wide
from jaxca_kernels.wide import Wide


class RecentChanges(NamedTuple):
    """A ring buffer for each site, one after another in flat arrays.

    An entry may be overwritten once the site with the longest delay has seen it.
    """

    #: When each change took effect, and the new cell. An unused entry has the instant 0.
    instants: Wide
    cells: Cells
    #: For each site, the place in its ring of the oldest entry, which is the next to be written.
    oldest: Array

    @classmethod
    def empty(cls, delays: Delays, blank: Cells) -> "RecentChanges":
        entries = ((np.uint32(0),) * 3, blank)
        slots = delays.size * delays.changes_kept
        times, held = jax.tree.map(
            lambda leaf: jnp.zeros((slots, *leaf.shape), leaf.dtype), entries
        )
        return cls(times, held, jnp.zeros(delays.size, jnp.int32))

    def slot(self, site: Array, place: Array | int = 0) -> Array:
        """The index of the entry that comes so many places after the site's oldest."""
        return site * self._depth + self.ring_place(site, place)

    def ring_place(self, site: Array, place: Array | int) -> Array:
        return (cells.read(self.oldest, site) + place) & (self._depth - 1)

    def is_full(self, site: Array, now: Wide, delays: Delays) -> Array:
        """Whether the site's next change could overwrite one that some site has yet to see."""
        assert delays.longest_age is not None
        horizon = instants.earlier(now, tuple(delays.longest_age), delays.length)
        return ~wide.less(cells.read(self.instants, self.slot(site)), horizon)

    def view(
        self, site: Array, now: Wide, state: Cells, seen_by_all: Cells, delays: Delays
    ) -> Reader:
        """What a site sees now. `seen_by_all` is the state as of the longest delay."""
        assert delays.ages is not None
        age = tuple(cells.read(delays.ages, site))
        # With no delay it also sees what earlier turns of this very moment have done.
        is_late = (age[0] | age[1] | age[2]) > 0
        horizon = wide.select(is_late, instants.earlier(now, age, delays.length), instants.NEVER)

        def seen(other: Array) -> Cells:
            cell, found = self._last_before(other, horizon)
            cell = cells.where(
                found, cells.as_type(cell, jnp.int32), lattice.current(seen_by_all)(other)
            )
            if not delays.own_state_is_current:
                return cell
            return cells.where(other == site, lattice.current(state)(site), cell)

        return seen

    def _last_before(self, site: Array, horizon: Wide) -> tuple[Cells, Array]:
        """The cell after the site's last change before an instant, and whether one is kept."""
        # The oldest entry has been seen by all, or the ring would have been reported as full.
        place = jnp.zeros_like(site)
        for bit in reversed(range(self._depth.bit_length() - 1)):
            trial = place + (1 << bit)
            then = cells.read(self.instants, self.slot(site, trial))
            place = jnp.where(wide.less(then, horizon), trial, place)
        then, cell = cells.read((self.instants, self.cells), self.slot(site, place))
        return cell, (then[1] | then[2]) > 0

    @property
    def _depth(self) -> int:
        """The entries of one site, which are a power of two."""
        return self.instants[0].shape[0] // self.oldest.shape[0]
