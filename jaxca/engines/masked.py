"""Rounds of parallel updates that respect the order of events."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jaxca import cells
from jaxca.engines import lattice
from jaxca.engines.base import ListEngine
from jaxca.engines.transition import Occasion
from jaxca.engines.writing import Change, apply, empty_log, settle
from jaxca.schedules.timetables import Cue, Sweep
from jaxca.spaces import Grid
from jaxca_kernels.executors import by_reservation, fixed_point
from jaxca_kernels.wide import Wide


class Masked(ListEngine):
    name = "masked"
    largest_chunk = 1 << 24

    def sweep(self, layout: Any, timetable: Sweep, cue: Cue) -> Any:
        transition = self.transition

        def one(old: Any, cue: Cue) -> Any:
            events = self.sweep_occasions(timetable, cue)
            if timetable.simultaneous:
                new = lattice.rule_everywhere(transition.next_state, transition, old, events)
                return cells.where(timetable.acting(cue), new, old)
            stencil = transition.traits.footprint is not None
            shape = transition.space.shape if stencil else (timetable.size,)
            old, ranks, events = cells.reshape((old, timetable.ranks(cue), events), *shape)
            improve = (self._stencil_round if stencil else self._gather_round)(old, ranks, events)
            return cells.reshape(fixed_point(improve, old, self.rounds_per_check), -1)

        return jax.vmap(one)(layout, cue)

    def _stencil_round(self, old: Any, ranks: Wide, events: Occasion) -> Callable[[Any], Any]:
        grid, offsets = self.transition.space, self.transition.traits.footprint
        assert isinstance(grid, Grid) and offsets is not None
        earlier = lattice.earlier_at(grid, ranks, offsets)
        before = grid.shifted_cells(old, offsets)

        def improve(new: Any) -> Any:
            after = grid.shifted_cells(new, offsets)
            seen = {o: cells.where(earlier[o], after(o), before(o)) for o in offsets}
            reach = self.transition.rule.reach
            return lattice.on_stencil(self.transition.next_state, grid, reach, old, seen, events)

        return improve

    def _gather_round(self, old: Any, ranks: Wide, events: Occasion) -> Callable[[Any], Any]:
        return lambda new: jax.vmap(
            lambda event: self.decide(lattice.as_of(event.site, old, new, ranks), event).cell
        )(events)

    def run_list(self, states: Any, events: Occasion, counts: Array) -> tuple[Any, Change]:
        space, reach, length = (
            self.transition.space,
            self.transition.rule.reach,
            events.site.shape[1],
        )
        moves = self.transition.traits.moves
        # About half of a window this size is free of conflicts in each round.
        window = min(
            max(2, space.size // (2 * max(space.max_degree, 1) ** (reach + moves))), length
        )

        def one(state: Any, events: Occasion, count: Array) -> Any:
            def run_ready(carry: tuple, indices: Array, ready: Array) -> tuple:
                state, log = carry
                due = cells.read(events, indices)
                decisions = jax.vmap(lambda event: self.decide(lattice.current(state), event))(due)
                changes = settle(state, due.site, decisions, ready)
                return apply(state, due.site, changes), cells.write(log, indices, changes, ready)

            return by_reservation(
                run_ready,
                (state, empty_log(self.transition, length)),
                count,
                places=events.site,
                earliest_claim=lambda claims, site: space.lowest_near(claims, site, reach, moves),
                sites=space.size,
                window=window,
                rounds_per_check=self.rounds_per_check,
            )

        return jax.vmap(one)(states, events, counts)
