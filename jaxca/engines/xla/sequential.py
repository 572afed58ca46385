"""One event after another, in a compiled loop."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import cells
from jaxca._support.faults import Fault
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

    def sweep(
        self, layout: Cells, process: BlockSequential, step_keys: StepKeys
    ) -> tuple[Cells, Fault | None]:
        def draw(step_keys: StepKeys) -> tuple:
            acting = None if process.all_act else process.acting(step_keys)
            ranks = None if process.alone else process.ranks(step_keys)
            events = self.transition.sweep_events(process, step_keys)._replace(site=None)  # type: ignore[arg-type]
            return process.event_order(step_keys).order, acting, ranks, events

        def one(
            old: Cells, order: Array, acting: Array | None, ranks: Wide | None, events: Event
        ) -> tuple[Cells, Array | None]:
            def look(new: Cells, index: Array) -> tuple[tuple[Array, Cells], Array | None]:
                site = read(order, index)
                # Sites that act together must not see each other's changes.
                seen = lattice.as_of(site, old, new, ranks) if ranks else lattice.current(new)
                decision = self.decide(seen, cells.read(events, site)._replace(site=site))
                change = settle(old, site, decision, True if acting is None else read(acting, site))
                return (site, change.after), change.fault

            idle = jnp.int32(0), cells.read(old, jnp.int32(0))
            log = empty_log(self.transition, process.size).fault
            return in_order(
                look, lambda new, found: cells.write(new, *found), old, idle, process.size, log
            )

        order, *drawn = jax.vmap(draw)(step_keys)
        layout, codes = self._each(one, layout, order, *drawn)
        return layout, None if codes is None else Fault.first(codes, order)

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
