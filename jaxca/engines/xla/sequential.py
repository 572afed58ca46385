"""One event after another, in a compiled loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import cells
from jaxca.cells import Cells, Tree
from jaxca.engines.xla.base import ListExecutor
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import StepKeys
from jaxca.transitions import lattice
from jaxca.transitions.transition import Decision, Event
from jaxca.transitions.writing import Change, apply, empty_log, settle
from jaxca_kernels.executors import in_order, read
from jaxca_kernels.wide import Wide

# With fewer sites, starting a loop for each realization costs more than the loop.
_SMALLEST_OWN_LOOP = 16


class Sequential(ListExecutor):
    largest_chunk = 8192

    def sweep(self, layout: Cells, process: BlockSequential, step_keys: StepKeys) -> Cells:
        def draw(step_keys: StepKeys) -> tuple:
            acting = None if process.share is None else process.acting(step_keys)
            ranks = None if process.alone else process.ranks(step_keys)
            events = self.transition.sweep_events(process, step_keys)._replace(site=None)  # type: ignore[arg-type]
            return process.event_order(step_keys).order, acting, ranks, events

        def one(
            old: Cells, order: Array, acting: Array | None, ranks: Wide | None, events: Event
        ) -> Cells:
            def look(new: Cells, index: Array) -> tuple[tuple[Array, Cells], None]:
                site = read(order, index)
                # Sites that act together must not see each other's changes.
                seen = lattice.as_of(site, old, new, ranks) if ranks else lattice.current(new)
                after = self.decide(seen, cells.read(events, site)._replace(site=site)).cell
                if acting is not None:
                    after = cells.where(read(acting, site), after, cells.read(old, site))
                return (site, after), None

            idle = jnp.int32(0), cells.read(old, jnp.int32(0))
            write = lambda new, found: cells.write(new, *found)  # noqa: E731
            return in_order(look, write, old, idle, process.size, None)[0]

        return self._each(one, layout, *jax.vmap(draw)(step_keys))

    def run_list(self, states: Cells, events: Event, counts: Array) -> tuple[Cells, Change]:
        def one(state: Cells, events: Event, count: Array) -> tuple[Cells, Change]:
            def look(state: Cells, index: Array) -> tuple[tuple[Array, Change], Change]:
                event = cells.read(events, index)
                change = settle(state, event.site, self.decide(lattice.current(state), event))
                return (event.site, change), change

            site, log = jnp.int32(0), empty_log(self.transition, len(events.site))
            idle = site, empty_log(self.transition)._replace(after=cells.read(state, site))
            return in_order(
                look, lambda state, found: apply(state, *found), state, idle, count, log
            )

        return self._each(one, states, events, counts)

    def each_lane(self, function: Callable[[Event], Decision], turn: Event) -> Decision:
        return lax.map(function, turn) if len(turn.site) > 1 else super().each_lane(function, turn)

    def _each(self, function: Callable[..., Tree], *batches: object) -> Tree:
        # On a CPU a small scalar loop becomes one native function, which `vmap` would undo.
        if self.on_cpu and self.transition.space.size >= _SMALLEST_OWN_LOOP:
            return lax.map(lambda arguments: function(*arguments), batches)
        return jax.vmap(function)(*batches)
