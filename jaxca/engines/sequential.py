"""One event after another, in a compiled loop."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca.engines import lattice
from jaxca.engines.base import ListEngine, empty_log
from jaxca.schedules.timetables import Sweep
from jaxca.streams import Keys
from jaxca_kernels.executors import in_order, read, write

# With fewer sites, starting a loop for each realization costs more than the loop.
_SMALLEST_OWN_LOOP = 16


class Sequential(ListEngine):
    name = "sequential"

    @property
    def chunk(self) -> int:
        size = self.transition.space.size
        return min(size + size % 2, 1024)

    def sweep(self, layout: Array, timetable: Sweep, keys: Keys, step: Array) -> Array:
        def draw(keys: Keys) -> tuple:
            acting = None if timetable.share is None else timetable.acting(keys.order, step)
            ranks = None if timetable.alone else timetable.ranks(keys.order, step)
            noise = self.noise(keys, step, timetable.size)
            return timetable.sites_in_order(keys.order, step), acting, ranks, noise

        def one(old: Array, order: Array, acting: Any, ranks: Any, noise: Any) -> Array:
            def event(new: Array, index: Array) -> tuple[Array, None]:
                site = read(order, index)
                # Sites that act together must not see each other's changes.
                seen = lattice.as_of(site, old, new, ranks) if ranks else lattice.current(new)
                after = self.act(site, seen, None if noise is None else read(noise, site))
                if acting is not None:
                    after = jnp.where(read(acting, site), after, read(old, site))
                return write(new, site, after), None

            return in_order(event, old, timetable.size, None)[0]

        return self._each(one, layout, *jax.vmap(draw)(keys))

    def run_list(
        self, states: Array, sites: Array, noise: Array | None, counts: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        def one(state: Array, sites: Array, noise: Array | None, count: Array) -> Any:
            def event(state: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
                site = read(sites, index)
                word = None if noise is None else read(noise, index)
                after = self.act(site, lattice.current(state), word)
                return write(state, site, after), (read(state, site), after)

            return in_order(event, state, count, empty_log(state, len(sites)))

        return self._each(one, states, sites, noise, counts)

    def _each(self, function: Callable[..., Any], *batches: Any) -> Any:
        # On a CPU a small scalar loop becomes one native function, which `vmap` would undo.
        if self.on_cpu and self.transition.space.size >= _SMALLEST_OWN_LOOP:
            return lax.map(lambda arguments: function(*arguments), batches)
        return jax.vmap(function)(*batches)
