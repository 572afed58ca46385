"""Rounds of parallel updates that respect the order of events.

Every round of a sweep but the last works from guesses, and a fault that comes of a guess does not
count. A CPU would evaluate the rule once for each array that a round gives, so a round's outcome
holds the code of any fault in place of the state. The code is taken out before anything reads it.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import cells
from jaxca._support.faults import Fault
from jaxca.cells import Cells, Tree
from jaxca.engines.base import Problem
from jaxca.engines.xla import local_times
from jaxca.engines.xla.base import Executor, ListExecutor
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import StepKeys
from jaxca.spaces import Grid, Neighbors, Space, WellMixed
from jaxca.transitions import lattice
from jaxca.transitions.transition import Decision, Event, Transition
from jaxca.transitions.writing import Change, apply, empty_log, settle
from jaxca_kernels.executors import by_reservation, fixed_point
from jaxca_kernels.wide import Wide

# No state, so that the sites past a fixed edge are never taken for marked.
_MARKED = -1

Log = TypeVar("Log", Change, None)


class SweepInputs(NamedTuple):
    """All that one realization's sweep depends on, each with one entry a site."""

    old: Cells
    events: Event
    #: The ranks, or if all sites act at once, which of them do.
    ranks: Wide | None
    acting: Array | None


def sweep_inputs(
    executor: Executor, process: BlockSequential, old: Cells, step_keys: StepKeys
) -> SweepInputs:
    events = executor.transition.sweep_events(process, step_keys)
    if process.simultaneous:
        return SweepInputs(old, events, None, process.acting(step_keys))
    return SweepInputs(old, events, process.ranks(step_keys), None)


def _outcome(decision: Decision) -> Cells:
    if decision.fault is None:
        return decision.cell
    state = cells.state_of(decision.cell)
    return cells.with_state(decision.cell, jnp.where(decision.fault < 0, decision.fault, state))


def _cells_of(transition: Transition, outcomes: Cells, old: Cells) -> Cells:
    if not transition.can_fault:
        return outcomes
    state = cells.state_of(outcomes)
    return cells.with_state(outcomes, jnp.where(state < 0, cells.state_of(old), state))


def extract_faults(
    transition: Transition, outcomes: Cells, inputs: SweepInputs
) -> tuple[Cells, Fault | None]:
    """From the outcomes of each run's last round to its cells and its first fault."""
    if not transition.can_fault:
        return outcomes, None
    states = cells.state_of(outcomes)

    def extract() -> tuple[Cells, Fault]:
        fault = Fault.first(jnp.minimum(states, 0), ranks=inputs.ranks or ())
        return _cells_of(transition, outcomes, inputs.old), fault

    # Outside a branch, XLA would evaluate the rule once for the cells and again for the faults.
    return lax.cond(jnp.min(states) < 0, extract, lambda: (outcomes, Fault.none(len(states))))


def _round_on_lattice(
    function: Callable[..., Tree], transition: Transition, grid: Grid, inputs: SweepInputs
) -> Callable[[Cells], Tree]:
    """From a guess at the new cells to `function` of what each site then sees, on whole arrays."""
    offsets, (old, events, ranks, _) = transition.rule_info.footprint, inputs
    assert offsets is not None
    before = grid.shifted_cells(old, offsets)
    earlier = None if ranks is None else lattice.earlier_at(grid, ranks, offsets)

    def one_round(new: Cells) -> Tree:
        seen = {offset: before(offset) for offset in offsets}
        if earlier is not None:
            after = grid.shifted_cells(new, offsets)
            seen = {o: cells.where(earlier[o], after(o), seen[o]) for o in offsets}
        return lattice.on_stencil(function, grid, transition.rule.reach, old, seen, events)

    return one_round


def _round_by_site(executor: Executor, inputs: SweepInputs, new: Cells) -> Decision:
    old, events, ranks, _ = inputs

    def decide(event: Event) -> Decision:
        seen = lattice.current(old) if ranks is None else lattice.as_of(event.site, old, new, ranks)
        return executor.decide(seen, event)

    return jax.vmap(decide)(events)


def _unsettled_on_lattice(transition: Transition, grid: Grid, ranks: Wide, marks: Array) -> Array:
    """The sites that read a marked one of lower rank."""
    offsets = transition.rule_info.footprint or ()
    earlier, marked = lattice.earlier_at(grid, ranks, offsets), grid.shifted(marks, offsets, False)
    return reduce(jnp.logical_or, (earlier[o] & marked[o] for o in offsets), jnp.zeros_like(marks))


def _unsettled_by_site(transition: Transition, ranks: Wide, marks: Array) -> Array:
    """The sites that have a marked one of lower rank within the rule's reach."""
    space, reach = transition.space, transition.rule.reach

    def any_marked(around: Neighbors, steps: int) -> Array:
        def include(found: Array, mark: Array, view: Neighbors) -> Array:
            found |= mark == _MARKED
            return found | any_marked(view, steps - 1) if steps > 1 else found

        return around.fold(include, jnp.asarray(False))

    def at_site(site: Array) -> Array:
        seen = lattice.as_of(site, jnp.zeros_like(marks), jnp.where(marks, _MARKED, 0), ranks)
        return any_marked(space.neighbors(site, seen, reach), reach)

    return jax.vmap(at_site)(jnp.arange(space.size, dtype=jnp.int32))


def _settled(
    executor: Executor,
    one_round: Callable[[Cells], Cells],
    unsettled: Callable[[Wide, Array], Array],
    process: BlockSequential,
    inputs: SweepInputs,
    across: str | None = None,
) -> Cells:
    """The outcomes of a sweep. `one_round` gives outcomes from a guess at the new cells."""

    def improve(outcomes: Cells) -> Cells:
        return one_round(_cells_of(executor.transition, outcomes, inputs.old))

    if inputs.ranks is None:
        assert inputs.acting is not None
        return cells.where(inputs.acting, one_round(inputs.old), inputs.old)
    rounds, expected = executor.rounds_per_check, executor.expected_rounds(process)
    has_floats = cells.has_real_fields(inputs.old)
    # Following the chains of sites can double the cost of a round, so it is done only if needed.
    may_waver = has_floats and not executor.sums_are_deterministic
    chains = partial(unsettled, inputs.ranks) if may_waver else None
    return fixed_point(improve, inputs.old, rounds, across, chains, expected)


def on_lattice(
    executor: Executor,
    grid: Grid,
    process: BlockSequential,
    inputs: SweepInputs,
    across: str | None = None,
) -> Cells:
    """The outcomes of one sweep of a rule that reads fixed offsets."""
    transition, inputs = executor.transition, cells.reshape(inputs, *grid.shape)
    one_round = _round_on_lattice(
        lambda *view: _outcome(transition.decide(*view)), transition, grid, inputs
    )
    unsettled = partial(_unsettled_on_lattice, transition, grid)
    return cells.reshape(_settled(executor, one_round, unsettled, process, inputs, across), -1)


def revisit(
    executor: Executor, process: BlockSequential, old: Cells, new: Cells, step_keys: StepKeys
) -> Decision:
    """What each site decided in one realization's sweep, whichever engine ran it."""
    transition, grid = executor.transition, executor.transition.space
    inputs = sweep_inputs(executor, process, old, step_keys)
    if isinstance(grid, WellMixed) and inputs.ranks is None:
        return lattice.rule_everywhere(transition.decide, transition, old, inputs.events)
    if transition.rule_info.footprint is None or not isinstance(grid, Grid):
        return _round_by_site(executor, inputs, new)
    inputs, new = cells.reshape((inputs, new), *grid.shape)
    decided = _round_on_lattice(transition.decide, transition, grid, inputs)(new)
    return jax.tree.map(lambda array: lax.collapse(array, 0, len(grid.shape)), decided)


def _sites_within(space: Space, steps: int) -> int:
    """About how many other sites lie within so many steps of one."""
    paths = max(space.max_degree, 1) ** steps
    if not isinstance(space, Grid):
        return paths
    # On a grid many paths lead to the same site.
    return min(paths, math.prod(2 * steps * extent + 1 for extent in space.extents))


class Masked(ListExecutor):
    largest_chunk = 1 << 24

    @staticmethod
    def obstacle(problem: Problem) -> str | None:
        if isinstance(problem.transition.space, WellMixed) and not problem.process.simultaneous:
            return "in a well-mixed population each event reads all earlier ones, so none overlap"
        return problem.dependence if problem.process.one_at_a_time else None

    def sweep(
        self, layout: Cells, process: BlockSequential, step_keys: StepKeys
    ) -> tuple[Cells, Fault | None]:
        transition, space = self.transition, self.transition.space

        def one(inputs: SweepInputs) -> Cells:
            if transition.rule_info.footprint is not None and isinstance(space, Grid):
                return on_lattice(self, space, process, inputs)
            if inputs.ranks is None:
                outcomes = lattice.rule_everywhere(
                    lambda *view: _outcome(transition.decide(*view)),
                    transition,
                    inputs.old,
                    inputs.events,
                )
                assert inputs.acting is not None
                return cells.where(inputs.acting, outcomes, inputs.old)
            return _settled(
                self,
                lambda new: _outcome(_round_by_site(self, inputs, new)),
                partial(_unsettled_by_site, transition),
                process,
                inputs,
            )

        inputs = jax.vmap(partial(sweep_inputs, self, process))(layout, step_keys)
        return extract_faults(transition, jax.vmap(one)(inputs), inputs)

    def run_list(self, states: Cells, events: Event, counts: Array) -> tuple[Cells, Change]:
        return self._by_reservation(
            states, events, counts, empty_log(self.transition, events.site.shape[1])
        )

    def run_unlogged(self, states: Cells, events: Event, counts: Array) -> Cells:
        if not local_times.suits(self.transition, events.site.shape[1]):
            return self._by_reservation(states, events, counts, None)[0]
        one = partial(local_times.run, self.transition, self.rounds_per_check)
        return jax.vmap(one)(cells.state_of(states), events, counts)

    def _by_reservation(
        self, states: Cells, events: Event, counts: Array, blank_log: Log
    ) -> tuple[Cells, Log]:
        space, reach, length = (
            self.transition.space,
            self.transition.rule.reach,
            events.site.shape[1],
        )
        moves = self.transition.rule_info.moves
        # About half of a window this size is free of conflicts in each round.
        window = min(max(2, space.size // (2 * _sites_within(space, reach + moves))), length)

        def one(state: Cells, events: Event, count: Array) -> tuple[Cells, Log]:
            def run_ready(carry: tuple, indices: Array, ready: Array) -> tuple:
                state, log = carry
                due = cells.read(events, indices)
                decisions = jax.vmap(lambda event: self.decide(lattice.current(state), event))(due)
                changes = settle(state, due.site, decisions, ready)
                if log is not None:
                    log = cells.write(log, indices, changes, ready)
                return apply(state, due.site, changes), log

            return by_reservation(
                run_ready,
                (state, blank_log),
                count,
                places=events.site,
                earliest_claim=lambda claims, site: space.lowest_near(claims, site, reach, moves),
                sites=space.size,
                window=window,
                rounds_per_check=self.rounds_per_check,
            )

        return jax.vmap(one)(states, events, counts)
