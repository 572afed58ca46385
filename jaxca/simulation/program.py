"""The compiled part of a run: start a batch, advance it, and measure it."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial, reduce
from itertools import chain
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca import cells, streams
from jaxca._support import caching, faults
from jaxca._support.faults import Fault
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells, Tree
from jaxca.engines import Batch, Ending, PreparedEngine
from jaxca.errors import NotSupportedError, RunError
from jaxca.initial import Initial
from jaxca.observables import Observable, Sample
from jaxca.observables.base import Sampler
from jaxca.observables.running import Accumulators, RunningValues
from jaxca.observables.samples import sample_of
from jaxca.observables.stopping import Condition
from jaxca.rules import DerivativeRule, Rule
from jaxca.simulation import starts, stopping
from jaxca.transitions.transition import Transition
from jaxca_kernels import loops

_STOPS_PER_TEST = 32

#: What each observable measured, by its name: an array, or a tree of them.
Measured = dict[str, object]


class Record(NamedTuple):
    """What the host gets for one moment of a batch."""

    measured: Measured
    ending: Ending | None


def on_device(tree: Tree, device: jax.Device) -> Tree:
    """The same tree with its arrays there, so that no call has to copy them."""
    arrays, structure = eqx.partition(tree, eqx.is_array)
    return eqx.combine(jax.device_put(arrays, device), structure)


def current_device() -> jax.Device:
    """The device on which JAX would put a new array."""
    chosen = jax.default_device.value
    if not isinstance(chosen, str | None):
        return chosen
    try:
        return jax.local_devices(backend=chosen)[0]
    except (RuntimeError, AssertionError) as error:
        # JAX fails with a bare assertion if it is told to use a GPU that it cannot see.
        wanted = chosen or jax.config.values["jax_platforms"]
        raise NotSupportedError(
            f"JAX found no device of the platform {wanted!r}. Check JAX_PLATFORMS and the driver, "
            f"and that jaxca was installed with the extra for that device. {error}".rstrip()
        ) from error


class Runnable(eqx.Module):
    """What the runner drives: one program, or those of several points of a sweep."""

    @abstractmethod
    def through(
        self,
        batch: Batch,
        steps: ArrayLike,
        ticks: ArrayLike | None,
        stops: ArrayLike,
    ) -> tuple[Batch, Record, Array]: ...

    @abstractmethod
    def at_each_point(self, function: Callable[..., Tree], *arguments: object) -> Tree:
        """`function(program, *arguments)` for each point's program and its part of them."""

    def visit(
        self,
        batch: Batch,
        steps: ArrayLike,
        ticks: ArrayLike | None,
        stops: ArrayLike,
    ) -> tuple[Batch, Record, Array]:
        """`through`, compiled. The batch is used up."""
        return _using_up(self, steps, ticks, stops, batch)

    @caching.jit
    def attempt(
        self,
        batch: Batch,
        steps: ArrayLike,
        ticks: ArrayLike | None,
        stops: ArrayLike,
    ) -> tuple[Batch, Record, Array]:
        """`through`, compiled. The batch is kept, to go back to if its budget runs out."""
        return self.through(batch, steps, ticks, stops)


@partial(caching.jit, donates_last=True)
def _using_up(
    runnable: Runnable, steps: ArrayLike, ticks: ArrayLike | None, stops: ArrayLike, batch: Batch
) -> tuple[Batch, Record, Array]:
    return runnable.through(batch, steps, ticks, stops)


class Program(Runnable):
    engine: PreparedEngine
    initial: Initial
    observables: dict[str, Observable]
    accumulators: Accumulators
    stops_when_absorbed: bool = eqx.field(static=True)
    #: Digests of the user's functions, so that compiled code does not outlive a change in one.
    initial_fingerprints: tuple[Fingerprint, ...] = eqx.field(static=True)
    schedule_fingerprints: tuple[Fingerprint, ...] = eqx.field(static=True)
    condition: Condition | None = None

    @property
    def fingerprints(self) -> dict[str, tuple[Fingerprint, ...]]:
        return fingerprints_by_part(
            self.transition,
            self.initial_fingerprints,
            self.schedule_fingerprints,
            self.observables,
            self.condition,
        )

    def verify_code(self) -> None:
        """Call this while compiling. It refuses code that has changed since the plan was made."""
        for fingerprint in chain.from_iterable(self.fingerprints.values()):
            if fingerprint.is_compiled:
                fingerprint.verify()

    @property
    def transition(self) -> Transition:
        return self.engine.transition

    def start(self, seed: ArrayLike, labels: ArrayLike) -> tuple[Batch, Array | bool]:
        """A batch at time 0, and whether all its states are possible."""
        # In three parts, so that other schedules and engines reuse the first two once compiled.
        keys = starts.derive_keys(seed, labels)
        if self.engine.makes_start(self.initial):
            return self._load(None, keys, None), True
        state, fault, possible = starts.draw(
            self.initial, self.initial_fingerprints, self.transition, keys.start
        )
        return self._load(state, keys, fault), possible

    def checked_start(self, seed: int, labels: ArrayLike) -> Batch:
        # Compiled as a whole, a start that spans devices is never held by one of them.
        start = _start if self.engine.devices > 1 else Program.start
        batch, possible = start(self, streams.seed_words(seed), labels)
        if not possible:
            raise RunError(starts.why_impossible(self.initial, self.transition, batch.keys.start))
        return batch

    @caching.jit
    def _load(self, state: Cells | None, keys: streams.Keys, fault: Fault | None) -> Batch:
        self.verify_code()
        engine, runs = self.engine, len(keys.start)
        layout = (
            engine.make_start(self.initial, keys.start) if state is None else engine.load(state)
        )
        values = {}
        if self.accumulators:
            values = self.accumulators.start(engine.unload(layout), self.transition.space)
        batch = Batch(layout, keys, jnp.int32(0), values, fault=Fault.none(runs))
        batch = engine.start(batch.noting(fault))
        if self.stops_when_absorbed:
            batch = batch._replace(ending=Ending.at_start(self.engine.absorbed(batch)))
        if self.condition is not None:
            batch = stopping.start(self.condition, engine, batch)
        if self._samplers:
            sampled = {name: sampler.start() for name, sampler in self._samplers.items()}
            sampled = jax.tree.map(lambda x: jnp.broadcast_to(x, (runs, *x.shape)), sampled)
            batch = self.sampled(batch._replace(sampled=sampled))
        return batch

    @property
    def _samplers(self) -> dict[str, Sampler]:
        return {
            name: item.state_sampler
            for name, item in self.observables.items()
            if item.state_sampler
        }

    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        """The engine's `advance`, with each run stopped where it first meets the condition."""
        if self.condition is None:
            return self.engine.advance(batch, tick)
        return stopping.advance(self.condition, self.engine, batch, tick)

    def advance_to(self, batch: Batch, step: Array) -> Batch:
        """The engine's `advance_to`, with pauses for the condition and for the samplers."""
        if self.condition is None and not self._samplers:
            return self.engine.advance_to(batch, step)

        def unfinished(batch: Batch) -> Array:
            return (batch.step < step) & jnp.any(batch.running) & batch.within_budget

        def to_next_pause(batch: Batch) -> Batch:
            if self.condition is not None:
                return self.sampled(self.advance(batch))
            if self._samples_counts(batch):
                return self._through_counted_steps(batch, step)
            pauses = [sampler.next_step(batch.step + 1) for sampler in self._samplers.values()]
            return self.sampled(self.engine.advance_to(batch, reduce(jnp.minimum, pauses, step)))

        return lax.while_loop(unfinished, to_next_pause, batch)

    def _samples_counts(self, batch: Batch) -> bool:
        """Whether the engine can count all that the samplers need, without pausing."""
        is_enough = all(self.observables[name].counts_only for name in self._samplers)
        is_plain = batch.ended is None and not batch.accumulators
        return is_enough and is_plain and self.engine.counted_steps > 0

    def _through_counted_steps(self, batch: Batch, step: Array) -> Batch:
        steps = jnp.minimum(step - batch.step, self.engine.counted_steps)
        after, counts = self.engine.advance_counting(batch, batch.step + steps)

        def sample(index: Array, values: RunningValues | None) -> RunningValues | None:
            then = after._replace(step=batch.step + index + 1, sampled=values)
            return self.sampled(then, counts[index]).sampled

        return after._replace(sampled=lax.fori_loop(0, steps, sample, batch.sampled))

    def sampled(self, batch: Batch, occupied: Array | None = None) -> Batch:
        """The batch at the end of a step, once its samplers have seen the runs that go on.

        `occupied` takes the place of the count of its cells.
        """
        if batch.sampled is None:
            return batch
        samplers = self._samplers
        due = {name: own.next_step(batch.step) == batch.step for name, own in samplers.items()}

        def of_one_run(running: Array, *view: Any) -> RunningValues:
            samples = _samples(self.transition, self.accumulators, batch.step, None, *view)
            updated: RunningValues = {}
            for name, sampler in samplers.items():
                sample = samples(name)
                after = sampler.update(sample.sampled_value, sample)
                updated[name] = cells.where(running & due[name], after, sample.sampled_value)
            return updated

        def update() -> RunningValues:
            state, counted, *rest = self._views(batch)
            counted = counted if occupied is None else occupied
            return jax.vmap(of_one_run)(batch.running, state, counted, *rest)

        if occupied is not None:
            # Reading a count takes less time than a branch.
            return batch._replace(sampled=update())
        # In one branch, so that the powers of an observable share its value.
        any_due = reduce(jnp.logical_or, due.values())
        return batch._replace(sampled=lax.cond(any_due, update, lambda: batch.sampled))

    def at_each_point(self, function: Callable[..., Tree], *arguments: object) -> Tree:
        return function(self, *arguments)

    def through(
        self,
        batch: Batch,
        steps: ArrayLike,
        ticks: ArrayLike | None,
        stops: ArrayLike,
    ) -> tuple[Batch, Record, Array]:
        """Advance through the first `stops` of `steps`, recording at each. Also gives any fault.

        A record that lies `ticks` into a step is taken from a copy, so that recording cannot
        disturb the run. The measurements have the axes (run, stop, …), and the ending is that at
        the last stop.
        """
        self.verify_code()
        steps = jnp.asarray(steps)
        ticks = None if ticks is None else jnp.asarray(ticks)

        def at_stop(index: Array, carry: tuple[Batch, Record]) -> tuple[Batch, Record]:
            batch, records = carry
            seen = batch = self.advance_to(batch, steps[index])
            tick = None if ticks is None else ticks[index]
            if tick is not None:
                seen = lax.cond(jnp.any(tick), lambda: self.advance(batch, tick), lambda: batch)
                batch = batch._replace(budget=seen.budget, fault=seen.fault)
            record = self.record(seen._replace(step=batch.step), tick)
            return batch, _with_record(records, index, record)

        blank = jax.tree.map(
            lambda column: jnp.zeros((len(column), len(steps), *column.shape[1:]), column.dtype),
            jax.eval_shape(lambda batch: self.record(batch).measured, batch),
        )
        first: ArrayLike = 0
        records = Record(blank, batch.ended)
        if self.engine.has_short_steps and ticks is None and batch.ended is None:
            first, batch, records = self._through_consecutive(batch, records, steps, stops)
        batch, records = lax.fori_loop(first, stops, at_stop, (batch, records))
        replicated = self.engine.replicated
        return batch, replicated(records), replicated(self.fault(batch))

    def _through_consecutive(
        self, batch: Batch, records: Record, steps: Array, stops: ArrayLike
    ) -> tuple[Array, Batch, Record]:
        """Take the stops in blocks for as long as they are one step apart. Gives the next index."""
        size = min(_STOPS_PER_TEST, len(steps))

        def block_follows(carry: tuple[Array, Batch, Record]) -> Array:
            index, batch, _ = carry
            ahead = lax.dynamic_slice_in_dim(steps, index, size) - batch.step
            return (index + size <= stops) & jnp.all(ahead == 1 + jnp.arange(size))

        def one_step(carry: tuple[Array, Batch, Record]) -> tuple[Array, Batch, Record]:
            index, batch, records = carry
            batch = self.sampled(self.engine.advance(batch))
            return index + 1, batch, _with_record(records, index, self.record(batch))

        block = partial(loops.rounds_of, one_step, count=size)
        return lax.while_loop(block_follows, block, (jnp.int32(0), batch, records))

    def fault(self, batch: Batch) -> Array:
        """One of `faults`, or 0."""
        assert batch.fault is not None
        return batch.fault.reported

    def record(self, batch: Batch, tick: Array | None = None) -> Record:
        measure = measuring(self.transition, self.observables, self.accumulators, batch.step, tick)
        return Record(jax.vmap(measure)(*self._views(batch)), batch.ended)

    def _views(self, batch: Batch) -> tuple:
        """What `_samples` takes of each run."""
        engine, layout = self.engine, batch.layout
        views = engine.unload(layout), engine.occupied(layout), batch.accumulators, batch.sampled
        if all(item.counts_only for item in self.observables.values()):
            return views
        # Sums of real numbers would otherwise round differently on each number of devices.
        return engine.replicated((*views, engine.unequal_links(layout)))


def _with_record(records: Record, index: Array, record: Record) -> Record:
    measured = jax.tree.map(
        lambda columns, column: lax.dynamic_update_index_in_dim(columns, column, index, 1),
        records.measured,
        record.measured,
    )
    return Record(measured, record.ending)


def measuring(
    transition: Transition,
    observables: dict[str, Observable],
    accumulators: Accumulators,
    step: Array,
    tick: Array | None = None,
) -> Callable[..., Measured]:
    """The function that measures one run, from its cells, its occupied sites and running values."""

    def measure(*view: Any) -> Measured:
        samples = _samples(transition, accumulators, step, tick, *view)
        return {name: item.measure(samples(name)) for name, item in observables.items()}

    return measure


def _samples(
    transition: Transition,
    accumulators: Accumulators,
    step: Array,
    tick: Array | None,
    state: Cells,
    occupied: Array,
    accumulated: RunningValues,
    sampled: RunningValues | None = None,
    unequal_links: Array | None = None,
) -> Callable[[str], Sample]:
    """For one run, the function from an observable's name to its sample."""
    sample = sample_of(transition, state, step, tick, occupied)._replace(
        unequal_links=unequal_links
    )
    return lambda name: sample._replace(
        running_value=accumulators.value_for(name, accumulated),
        sampled_value=(sampled or {}).get(name),
    )


def fingerprints_by_part(
    transition: Transition,
    of_start: tuple[Fingerprint, ...],
    of_schedule: tuple[Fingerprint, ...],
    observables: dict[str, Observable],
    condition: Condition | None,
) -> dict[str, tuple[Fingerprint, ...]]:
    """Those of all the user's own code that runs, by the part that it belongs to."""
    of_rule = tuple(part.rule_info.fingerprint for part in transition.parts)
    found = {
        "the rule": () if transition.rule.built_in else of_rule,
        "the start": of_start,
        "the schedule": of_schedule,
        "the stopping condition": () if condition is None else condition.fingerprints,
    }
    found |= {name: item.fingerprints for name, item in observables.items()}
    return {part: digests for part, digests in found.items() if digests}


class QueueFull(RunError):
    """A run that would go through with more room for its delayed events."""


def explain(fault: int, rule: Rule, transition: Transition) -> RunError:
    """The error for one of `faults`."""
    kind = QueueFull if fault == faults.QUEUE_FULL else RunError
    text = faults.message(
        fault, rule.describe(), rule.states, transition.bound, transition.thinned_from
    )
    if fault == faults.BAD_FIELD and isinstance(rule, DerivativeRule):
        text += " Euler steps are unstable if they are too long. Try a shorter step, or a method."
    return kind(text, fault)


_start = caching.jit(Program.start)
