"""The compiled part of a run: start a batch, advance it, and measure it."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import streams
from jaxca.engines import lattice
from jaxca.engines.selection import select
from jaxca.engines.stepping import Batch, Dynamics, Ending
from jaxca.engines.transition import INVALID, Transition
from jaxca.errors import InputError
from jaxca.initial import Initial
from jaxca.model import Model
from jaxca.observables import Observable, Sample
from jaxca.schedules import Schedule
from jaxca.spaces import Grid, Space


class Record(NamedTuple):
    """What the host gets for one moment of a batch."""

    measured: dict[str, Any]
    ending: Ending | None


def current_device() -> Any:
    """The device on which JAX would put a new array."""
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


class Program(eqx.Module):
    dynamics: Dynamics
    initial: Initial
    observables: dict[str, Observable]
    stops_when_absorbed: bool = eqx.field(static=True)
    initial_fingerprint: str = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        schedule: Schedule,
        engine: str,
        realizations: int,
        observables: dict[str, Observable] | None = None,
        stop_at_absorption: bool = False,
    ) -> None:
        transition = Transition(model.rule, model.space)
        timetable = schedule.timetable(model.space)
        on_cpu = current_device().platform == "cpu"
        executor = select(engine, transition, timetable, realizations, on_cpu)
        # On the device once, so that no call copies a large start, graph or table again.
        self.dynamics, self.initial = jax.tree.map(
            lambda leaf: jnp.asarray(leaf) if eqx.is_array(leaf) else leaf,
            (Dynamics(executor, timetable), model.initial),
        )
        self.observables = observables or {}
        self.stops_when_absorbed = bool(stop_at_absorption)
        self.initial_fingerprint = model.initial.fingerprint(model.space)

    @property
    def transition(self) -> Transition:
        return self.dynamics.engine.transition

    def explain_invalid_start(self) -> InputError:
        return InputError(
            f"The start {self.initial.describe()} gave a value that is not one of the rule's "
            f"states, 0 to {self.transition.rule.states - 1}."
        )

    def start(self, seed: Any, labels: Any) -> tuple[Batch, Array]:
        """A batch at time 0, and whether all its states are possible."""
        # In three parts, so that other schedules and engines reuse the first two once compiled.
        keys, transition = _derive(seed, labels), self.transition
        cells, possible = _draw(
            self.initial,
            keys.start,
            transition.space,
            transition.rule.states,
            transition.dtype,
            self.initial_fingerprint,
        )
        return self._load(cells, keys), possible

    @eqx.filter_jit
    def _load(self, cells: Array, keys: streams.Keys) -> Batch:
        batch = Batch(self.dynamics.engine.load(cells), keys, jnp.int32(0))
        wanted = {observable.tally for observable in self.observables.values()} - {None}
        tallies: Any = {name: jnp.zeros(cells.shape, jnp.uint32) for name in wanted}
        if self.stops_when_absorbed:
            zeros = jnp.zeros(len(cells), jnp.int32)
            tallies["ending"] = Ending(self.dynamics.absorbed(batch.layout), zeros, zeros)
        return batch._replace(**tallies)

    @eqx.filter_jit
    def visit(
        self, batch: Batch, steps: Any, ticks: Any, stops: Any
    ) -> tuple[Batch, Record, Array]:
        """Advance through the first `stops` of `steps`, recording at each.

        Also says whether the rule has given only possible states. A record that lies `ticks` into
        a step is taken from a copy, so that recording cannot disturb the run.
        """
        advance = self.dynamics.advance

        def at_stop(
            index: Array, carry: tuple[Batch, Record, Array]
        ) -> tuple[Batch, Record, Array]:
            batch, records, valid = carry

            def unfinished(batch: Batch) -> Array:
                running = batch.ending is None or ~jnp.all(batch.ending.absorbed)
                return (batch.step < steps[index]) & running

            seen = batch = lax.while_loop(unfinished, lambda runs: advance(runs), batch)
            if ticks is not None:
                tick = ticks[index]
                seen = lax.cond(jnp.any(tick), lambda: advance(batch, tick), lambda: batch)
                valid &= self.is_valid(seen)
            record = self.record(seen)
            records = jax.tree.map(lambda rows, row: rows.at[index].set(row), records, record)
            return batch, records, valid

        blank = jax.tree.map(
            lambda row: jnp.zeros((len(steps), *row.shape), row.dtype),
            jax.eval_shape(lambda batch: self.record(batch), batch),
        )
        batch, records, valid = lax.fori_loop(0, stops, at_stop, (batch, blank, jnp.asarray(True)))
        return batch, records, valid & self.is_valid(batch)

    def is_valid(self, batch: Batch) -> Array:
        return jnp.all(self.dynamics.engine.unload(batch.layout) != INVALID)

    def record(self, batch: Batch) -> Record:
        transition = self.transition
        inner = transition.space.interior()
        links = inner.offsets if isinstance(inner, Grid) and inner.unrolls(1) else None

        def measure(state: Array, opportunities: Any, changes: Any) -> dict[str, Any]:
            sample = Sample(
                transition.space,
                transition.rule.states,
                state,
                opportunities,
                changes,
                lambda: lattice.rule_everywhere(transition.change_chance, transition, state),
                lambda function: lattice.everywhere(function, inner, 1, links, state),
            )
            return {name: item.measure(sample) for name, item in self.observables.items()}

        states = self.dynamics.engine.unload(batch.layout)
        return Record(jax.vmap(measure)(states, batch.opportunities, batch.changes), batch.ending)


_derive = jax.jit(jax.vmap(streams.derive, (None, 0)))


@eqx.filter_jit
def _draw(
    initial: Initial, keys: Array, space: Space, states: int, dtype: Any, fingerprint: str
) -> tuple[Array, Array]:
    del fingerprint  # only here to key the cache
    drawn = jax.vmap(lambda key: initial.sample(key, space, states))(keys)
    cells = drawn.astype(jnp.int32)
    possible = (cells.astype(drawn.dtype) == drawn) & (cells >= 0) & (cells < states)
    return jnp.where(possible, cells, INVALID).astype(dtype), jnp.all(possible)
