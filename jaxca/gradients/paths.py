"""Gradients along the path of a run: exact for real fields, and straight-through for states.

The engines run each step as always. Given what every event then saw, a small change in the
parameters spreads from event to event by a linear system, which JAX can differentiate either way.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca import cells, parameters, streams
from jaxca._support import caching, thresholds, user_code
from jaxca.cells import Cells
from jaxca.engines import Batch, Problem
from jaxca.errors import NotSupportedError
from jaxca.gradients import ensembles
from jaxca.gradients.ensembles import Request
from jaxca.gradients.parameters import Parameter, Setup
from jaxca.observables import Observable
from jaxca.observables.base import RelaxedSample
from jaxca.schedules.processes import EventGraph, StepKeys
from jaxca.simulation.program import Program
from jaxca.spaces import Neighbors
from jaxca.transitions import euler
from jaxca.transitions.channels import LocalTransitions
from jaxca.transitions.transition import Event, Transition, as_32_bits
from jaxca_kernels.executors import neumann_series


class PathStep(NamedTuple):
    """One run's events. Values are numbered: first those of the sites before, then the events'."""

    events: Event
    happens: Array
    #: What each event wrote; the value at each place of its view; each site's last value.
    after: Cells
    sources: Array
    last: Array


class Paths(eqx.Module):
    """`moved` names the real fields to follow. With none, the states are relaxed."""

    program: Program
    #: For each site, the sites that it sees.
    views: np.ndarray
    #: For each pass: its step, where in it to stop, and whether the run goes on from there.
    passes: tuple[np.ndarray, np.ndarray, np.ndarray]
    records: np.ndarray
    params: tuple[Parameter, ...] = eqx.field(static=True)
    moved: tuple[str, ...] = eqx.field(static=True)
    runs: int = eqx.field(static=True)
    #: No step has more events than this.
    max_events: int = eqx.field(static=True)

    def __init__(
        self, setup: Setup, request: Request, params: Sequence[Parameter], moved: set[str]
    ) -> None:
        self.params = tuple(params)
        self.moved = tuple(sorted(moved))
        self.runs = request.realizations
        made, space = ensembles.planned(setup, request), setup.model.space
        self.program = made.program
        self._check(made.problem, request)
        self.views = space.around(np.arange(space.size), setup.model.rule.reach).astype(np.int32)
        clock = made.clock
        steps, ticks = request.timeline.places(clock)
        ticks = np.zeros((len(steps), 2), np.uint32) if ticks is None else ticks
        # A record inside a step takes a pass of its own, from which the run does not go on.
        passes = [(step, 1, tuple(clock.length)) for step in range(steps[-1])]
        passes += [(s, 0, tuple(t)) for s, t in zip(steps, ticks, strict=True) if t.any()]
        passes.sort()
        ends = {
            (s + whole, (0, 0) if whole else tick): n + 1
            for n, (s, whole, tick) in enumerate(passes)
        }
        self.records = np.array(
            [ends.get((s, tuple(t)), 0) for s, t in zip(steps, ticks, strict=True)]
        )
        # Blocks of √n passes, so that differentiating holds 2√n states and not n.
        side = math.isqrt(max(len(passes), 1) - 1) + 1
        passes += [(0, 0, (0, 0))] * (-len(passes) % side if passes else 1)
        own, whole, stops = map(np.array, zip(*passes, strict=True))
        self.passes = (
            own.astype(np.int32).reshape(-1, side),
            stops.astype(np.uint32).reshape(-1, side, 2),
            whole.astype(bool).reshape(-1, side),
        )
        self.max_events = made.process.most_events(clock)

    def _check(self, problem: Problem, request: Request) -> None:
        transition = problem.transition
        way = (
            "A pathwise gradient of real fields" if self.moved else "The straight-through estimator"
        )
        if problem.dependence or transition.rule_info.moves or transition.acceptance:
            raise NotSupportedError(
                f"{way} needs a rule that writes its own site, under a sweep, selection with "
                "replacement, plain Poisson clocks or thinning."
            )
        if transition.forcings or any(parameter.kind == "schedule" for parameter in self.params):
            raise NotSupportedError(
                f"{way} takes neither a series nor the parameters of a schedule."
            )
        if not self.moved and (transition.rule.fields or transition.rule.states > 16):
            raise NotSupportedError(f"{way} needs a rule with no fields and at most 16 states.")
        if (by := problem.process.ordered_by) is not None:
            names = [frozenset({n} & set(self.moved)) for n in cells.column_names(transition.blank)]
            if not self.moved or any(thresholds.follow(by.of, (transition.blank,), names)):
                raise NotSupportedError(
                    f"{way} cannot follow an order by {by.describe()}, which the parameters change "
                    "in jumps."
                )
        size = transition.space.size
        start = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, size), transition.blank)
        for name, item in request.observables.items():
            with user_code.explained(f"The observable {name}, given real numbers,"):
                reached, jumps = thresholds.follow(
                    partial(self._measure, item, start),
                    (jnp.zeros((size, self._channels), jnp.float32),),
                    [frozenset("x")],
                )
            if jumps or not (reached or self.moved):
                raise NotSupportedError(
                    f"{way} needs an observable that is smooth in the values, unlike {name}."
                )

    @property
    def _channels(self) -> int:
        return len(self.moved) or self.program.transition.rule.states - 1

    @caching.jit
    def surrogate(self, setup: Setup, seed: ArrayLike, values: Array) -> Array:
        """Along (time, number), what has the same gradient in `setup` as the expected values.

        `values` are those of the runs themselves, along (run, time, number).
        """
        batch, _ = self.program.start(seed, streams.labels(np.arange(self.runs)))
        states = self.program.engine.unload(batch.layout)
        soft = self._soft(setup)

        def one_pass(carry: tuple, where: tuple) -> tuple[tuple, tuple]:
            (state, shifts, score), (step, tick, whole) = carry, where
            taken = self._take(batch._replace(step=step), state, tick)
            new, more = jax.vmap(lambda *run: self._spread(soft, *run))(state, shifts, taken)
            after = *at_end(state, new, taken), score + more
            return cells.where(whole, after, carry), self._record(*after)

        def block(carry: tuple, where: tuple) -> tuple[tuple, tuple]:
            return lax.scan(jax.checkpoint(one_pass), carry, where)

        start = states, *self._at_start(setup, states)
        _, later = lax.scan(jax.checkpoint(block), start, self.passes)
        means, scores = (
            jnp.concatenate([first[None], lax.collapse(rest, 0, 2)])[self.records]
            for first, rest in zip(self._record(*start), later, strict=True)
        )
        gains = (values - values.mean(0)[None]) / max(self.runs - 1, 1)
        return means + jnp.einsum("rtn,tr->tn", gains, scores)

    def _fields(self, cell: Cells) -> Array:
        return jnp.stack([cells.field(cell, name) for name in self.moved])

    def _soft(self, setup: Setup) -> Transition:
        rule = parameters.flattened(euler.stepped(*setup).rule)
        return eqx.tree_at(
            lambda t: t.rule, self.program.transition, jax.tree.map(as_32_bits, rule)
        )

    def _at_start(self, setup: Setup, state: Cells) -> tuple[Array, Array]:
        states = cells.state_of(state).astype(jnp.int32)
        shifts = jnp.zeros((*states.shape, self._channels), jnp.float32)
        score = jnp.zeros(len(states), jnp.float32)
        for parameter in self.params:
            value = jnp.asarray(setup.value(parameter), jnp.float32)
            if parameter.kind == "field":
                shifts = shifts.at[..., self.moved.index(parameter.path)].add(
                    _shift(value).reshape(1, -1)
                )
            elif parameter.kind == "start":
                chances = value / value.sum() if value.ndim else jnp.stack([1 - value, value])
                if self.moved:
                    score += jnp.log(chances[states]).sum(1)
                else:
                    shifts = shifts.at[..., : len(chances) - 1].add(_shift(chances[1:])[None, None])
        return shifts, score

    def _take(self, batch: Batch, state: Cells, tick: Array) -> PathStep:
        engine, transition = self.program.engine, self.program.transition
        process, views = engine.process, jnp.asarray(self.views)
        step_keys = jax.vmap(lambda keys, own: process.step_keys(keys, batch.step, own))(
            batch.keys, state
        )

        def listed(step_keys: StepKeys) -> tuple[Event, EventGraph]:
            graph = process.event_graph(step_keys, tick, views, self.max_events)
            draw = step_keys.words(self.max_events)
            return transition.make_events(step_keys, graph.sites, draw, _no_ticks), graph

        events, graph = jax.vmap(listed)(step_keys)
        if process.once_a_step:
            done = engine.advance(batch._replace(layout=engine.load(state), accumulators={}))
            after = engine.unload(done.layout)
        else:
            after = engine.written_by(state, events, graph.happens.sum(1, dtype=jnp.int32))
        return PathStep(events, graph.happens, after, graph.sources, graph.last)

    def _spread(
        self, soft: Transition, old: Cells, shifts: Array, step: PathStep
    ) -> tuple[Array, Array]:
        """The shift of every numbered value, and the log probability of the step."""
        seen = seen_by_events(old, step)
        local = self._of_fields if self.moved else self._of_states
        own, gradients = jax.vmap(lambda *event: local(soft, *event))(step.events, seen)
        own, gradients = jnp.where(step.happens[:, None], own, 0), lax.stop_gradient(gradients)
        gradients = jnp.where(step.happens[:, None, None, None], gradients, 0)

        def passed_on(before: Array, written: Array) -> Array:
            inputs = jnp.concatenate([before, written])[step.sources]
            return jnp.einsum("eokc,ekc->eo", gradients, inputs)

        written = (own + passed_on(shifts, jnp.zeros_like(own[:, :-1])))[:, :-1]
        if not self.program.engine.process.simultaneous:
            nothing = jnp.zeros_like(lax.stop_gradient(shifts))
            written = _solved(lambda x: passed_on(nothing, x)[:, :-1], written)
        score = jnp.sum((own + passed_on(shifts, written))[:, -1])
        return jnp.concatenate([shifts, written]), score

    def _local_transitions(
        self, transition: Transition, event: Event, seen: Cells
    ) -> tuple[LocalTransitions, Cells, Neighbors]:
        view = jnp.asarray(self.views)[event.site]

        def read(site: Array) -> Cells:
            return cells.read(seen, jnp.argmax(view == site))

        neighbors = transition.space.neighbors(event.site, read, transition.rule.reach)
        return (
            transition.local_transitions(read(event.site), neighbors, event),
            read(event.site),
            neighbors,
        )

    def _of_fields(self, soft: Transition, event: Event, seen: Cells) -> tuple[Array, Array]:
        """The shift of the new fields and log probability, and their gradients in the view."""
        hard = self.program.transition
        local_transitions, cell, neighbors = self._local_transitions(hard, event, seen)
        chosen = (
            None
            if local_transitions.certain
            else hard.choose(local_transitions, cell, neighbors, event)[0]
        )

        def outcome(transition: Transition, shifts: Array) -> Array:
            found, own, _ = self._local_transitions(transition, event, self._shifted(seen, shifts))
            if chosen is None:
                return jnp.append(self._fields(found.channels[0].cell), 0)
            new = self._fields(found.cell_of(chosen))
            weight = found.weights(hard.conversion)[chosen]
            # An outcome such as x + d counts as staying where d is 0, and yet it has a gradient.
            for share, idle, _ in found.idle_outcomes(hard.conversion):
                share = lax.stop_gradient(share) * (chosen == len(found.channels))
                new += jnp.where(share > 0, share * (self._fields(idle) - self._fields(own)), 0)
            # What is drawn for an event that does not happen may have no probability.
            return jnp.append(new, jnp.log(jnp.where(weight > 0, weight, 1)))

        still = jnp.zeros((self.views.shape[1], self._channels), jnp.float32)
        return _shift(outcome(soft, still)), jax.jacfwd(lambda x: outcome(hard, x))(still)

    def _of_states(self, soft: Transition, event: Event, seen: Array) -> tuple[Array, Array]:
        """The same for the chance of each state, whose gradients are differences between states."""
        states = jnp.arange(soft.rule.states, dtype=jnp.int32)

        def chances(transition: Transition, seen: Array) -> Array:
            found, _, _ = self._local_transitions(transition, event, seen)
            weights = found.weights(transition.conversion)
            outcomes = jax.vmap(found.cell_of)(jnp.arange(len(weights), dtype=jnp.int32))
            news = cells.state_of(outcomes)
            return jnp.append((weights[:, None] * (news[:, None] == states[None, 1:])).sum(0), 0)

        def with_state(place: Array, state: Array) -> Array:
            return chances(self.program.transition, seen.at[place].set(state))

        each = jax.vmap(jax.vmap(with_state, (None, 0)), (0, None))(jnp.arange(len(seen)), states)
        return _shift(chances(soft, seen)), (each[:, 1:] - each[:, :1]).transpose(2, 0, 1)

    def _shifted(self, state: Cells, shifts: Array) -> Cells:
        changes = {
            name: cells.field(state, name) + shifts[:, n] for n, name in enumerate(self.moved)
        }
        return cells.with_columns(state, changes)

    def _record(self, state: Cells, shifts: Array, score: Array) -> tuple[Array, Array]:
        def numbers(own: Cells, shifts: Array) -> Array:
            items = self.program.observables.values()
            return jnp.concatenate([self._measure(item, own, shifts).ravel() for item in items])

        return jax.vmap(numbers)(state, shifts).mean(0), score

    def _measure(self, item: Observable, state: Cells, shifts: Array) -> Array:
        """What changes with the shifts as the observable does."""
        space, states = self.program.transition.space, self.program.transition.rule.states
        state = cells.as_type(state, jnp.int32)
        if self.moved:
            return item.relaxed(RelaxedSample(space, states, self._shifted(state, shifts), None))
        state = cells.state_of(state) + shifts @ jnp.arange(1.0, states, dtype=jnp.float32)
        return item.relaxed(RelaxedSample(space, states, state, shifts))


def _no_ticks() -> NoReturn:
    raise AssertionError("What needs the times of events has been refused.")


def _solved(passed_on: Callable[[Array], Array], given: Array) -> Array:
    """The x that equals `given + passed_on(x)`. An event depends only on earlier ones."""

    def passed_back(x: Array) -> Array:
        return jax.linear_transpose(passed_on, x)(x)[0]

    return lax.custom_linear_solve(
        lambda x: x - passed_on(x),
        given,
        lambda _, start: neumann_series(passed_on, start),
        lambda _, start: neumann_series(passed_back, start),
    )


def seen_by_events(old: Cells, step: PathStep) -> Cells:
    """The cells in the view of each event."""
    return cells.as_type(cells.read(_joined(old, step.after), step.sources), jnp.int32)


def at_end(old: Cells, shifts: Array, steps: PathStep) -> tuple[Cells, Array]:
    """Each run's cells after its step, and their shifts, given those of every numbered value."""

    def one(old: Cells, shifts: Array, step: PathStep) -> tuple[Cells, Array]:
        return cells.read(_joined(old, step.after), step.last), shifts[step.last]

    return jax.vmap(one)(old, shifts, steps)


def _joined(old: Cells, written: Cells) -> Cells:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), old, written)


def _shift(value: Array) -> Array:
    """Zero, with the gradient of the value."""
    return value - lax.stop_gradient(value)
