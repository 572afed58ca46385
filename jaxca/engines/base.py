"""What every engine offers. Arrays have a leading axis of realizations."""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca.engines import lattice
from jaxca.engines.transition import Transition
from jaxca.schedules.timetables import Sweep, Timetable
from jaxca.spaces.base import Reader
from jaxca.streams import Keys
from jaxca_kernels.threefry import words


class Engine(eqx.Module):
    name: eqx.AbstractClassVar[str]
    #: A batch must be a multiple of this.
    lanes: ClassVar[int] = 1

    transition: Transition
    on_cpu: bool = eqx.field(static=True)

    @property
    def rounds_per_check(self) -> int:
        # On an accelerator each test of a loop's end waits for the host, so do several rounds.
        return 1 if self.on_cpu else 4

    def bytes_per_site(self, timetable: Timetable) -> int:
        """A generous estimate of the working memory of one realization."""
        plain = isinstance(timetable, Sweep) and timetable.simultaneous and timetable.share is None
        reads = len(self.transition.footprint or ())
        return 8 * self.transition.stochastic + (16 if plain else 48 + 2 * reads)

    def load(self, states: Array) -> Array:
        """Flat states in the engine's own layout."""
        return states

    def unload(self, layout: Array) -> Array:
        return layout

    @abstractmethod
    def sweep(self, layout: Array, timetable: Sweep, keys: Keys, step: Array) -> Array:
        """The states after one step of a sweep."""

    def absorbed(self, layout: Array, eligible: Array | None) -> Array:
        """Whether no site that can act could change."""

        def one(state: Array) -> Array:
            live = lattice.rule_everywhere(self.transition.could_change, self.transition, state)
            return ~jnp.any(live if eligible is None else live & eligible)

        return jax.vmap(one)(self.unload(layout))

    def noise(self, keys: Keys, step: Array, count: int, start: Array | int = 0) -> Array | None:
        """One realization's noise for each site of a sweep, or each event of a list."""
        return words(keys.noise[0], step, count, start) if self.transition.stochastic else None

    def act(self, site: Array, seen: Reader, noise: Array | None) -> Array:
        """The next state of one site."""
        neighbors = self.transition.space.neighbors(site, seen, self.transition.rule.reach)
        return self.transition.next_state(seen(site), neighbors, noise)


class ListEngine(Engine):
    """An engine that can also run a list of events."""

    @property
    @abstractmethod
    def chunk(self) -> int:
        """How many events to draw at a time: an even number."""

    @abstractmethod
    def run_list(
        self, states: Array, sites: Array, noise: Array | None, counts: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        """The states after the first `counts` events, and each event's (before, after)."""


def empty_log(state: Array, events: int) -> tuple[Array, Array]:
    return jnp.zeros(events, state.dtype), jnp.zeros(events, state.dtype)
