"""The simulator of a cellular automaton: a rule on a space, under a schedule."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax import Array, Device
from jax.typing import ArrayLike

from jaxca import streams
from jaxca._support import caching, checks, faults
from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.engines import Batch, OpenStep
from jaxca.engines.batch import Ending
from jaxca.errors import RunError
from jaxca.model import Model
from jaxca.observables import Frame, Observable, state_names, stopping
from jaxca.simulation import cluster, long_steps, resuming
from jaxca.simulation.bundle import Bundle
from jaxca.simulation.pacing import Pace, allowance_of
from jaxca.simulation.planning import Plan
from jaxca.simulation.program import (
    Program,
    QueueFull,
    Record,
    Runnable,
    current_device,
    explain,
    on_device,
)
from jaxca.simulation.recording import Recorder
from jaxca.simulation.resuming import Place
from jaxca.simulation.simulator import (
    ABSORPTION_TIME,
    STOPPING_TIME,
    Cost,
    Entries,
    Monitor,
    Outcome,
    Point,
    Saved,
    Simulator,
)
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import MaskedGrid

if TYPE_CHECKING:
    import xarray as xr

# The most records in one call. Each call clears its whole buffer, which costs a CPU more.
_CPU_STOPS, _ACCELERATOR_STOPS = 128, 512
_RECORD_BUFFER_BYTES = 1 << 24
_NO_STEPS = np.zeros(0, np.int32)


class TracedRecords(NamedTuple):
    """What a batch gives inside traced code. Only the host can turn it into values or an error."""

    measured: Mapping[str, object]
    fault: ArrayLike
    #: The bounds on the rates, which the message for a fault may name.
    bounds: tuple[ArrayLike | None, ArrayLike | None]


class AutomatonSimulator(Simulator):
    def __init__(self, plan: Plan, timeline: Timeline) -> None:
        self.plan, self.timeline, self.schedule = plan, timeline, plan.schedule
        self._programs = {current_device(): plan.program}
        # By device and number of runs, so that each batch starts with what the last has measured.
        self._paces: dict[tuple[Device, int], Pace] = {}

    @property
    def method(self) -> str:
        return self.plan.engine.name

    @property
    def method_remarks(self) -> dict[str, str]:
        return self.plan.engine_remarks()

    @property
    def random_levels(self) -> list[str]:
        return self.plan.random_levels

    def code_digests(self) -> dict[str, str]:
        return self.plan.code_digests()

    @property
    def fingerprints(self) -> list[Fingerprint]:
        return list(chain.from_iterable(self.plan.program.fingerprints.values()))

    @property
    def work(self) -> float:
        steps = self.clock.steps_covering(self.timeline.end) + 1
        return float(steps * max(self.clock.events, self.plan.model.space.size))

    def terms(self) -> dict[str, str]:
        return self.plan.terms()

    def remarks(self) -> dict[str, str]:
        return self.plan.rule_digest() | self.plan.remarks()

    @property
    def condition(self) -> str | None:
        return None if self.plan.condition is None else self.plan.condition.text

    @property
    def ending(self) -> str | None:
        if self.plan.condition is not None:
            return STOPPING_TIME
        return ABSORPTION_TIME if self.plan.program.stops_when_absorbed else None

    @property
    def structure(self) -> Hashable:
        return caching.structure_of(self.plan.program), self.clock.period, self.clock.ticks

    @cached_property
    def templates(self) -> dict[str, np.ndarray]:
        empty = jax.tree.map(
            lambda leaf: np.zeros((0, 1, *leaf.shape[1:]), leaf.dtype), self._shapes[1].measured
        )
        values = self.values(empty, np.ones(1), self.clock)
        return {name: array[:, 0] for name, array in values.items()}

    @cached_property
    def cost(self) -> Cost:
        plan, sites = self.plan, self.plan.model.space.size
        # Where the steps of a traced schedule end is not yet known.
        splits_steps = checks.is_traced(plan.schedule) or self.timeline.splits_steps(self.clock)
        batch = self._shapes[0]
        carried = batch.memory, batch.sampled, batch.accumulators.get(stopping.KEY)
        each = plan.working_bytes(splits_steps) + 4 * _bytes_a_run(carried)
        if current_device().platform != "cpu":
            each //= plan.devices
        description = f"{sites:,} sites on the {self.method} engine"
        advice = "Use a smaller batch_size, space or delay, or another engine."
        return Cost(each + 4096, sites, plan.batch_sites, plan.devices, description, advice)

    def check(self) -> None:
        self.timeline.check_length(self.clock)
        self.plan.check_end(self.timeline.end)
        self._check_accumulators()

    def enlarged(self, error: RunError) -> "AutomatonSimulator | None":
        if not isinstance(error, QueueFull):
            return None
        return AutomatonSimulator(self.plan.with_larger_queues(error), self.timeline)

    def compile(self, seed: int, labels: np.ndarray) -> None:
        program = self._program()
        self._calls(program, len(labels)).compile(program.checked_start(seed, labels))

    def run_batch(
        self,
        points: Sequence[Point["AutomatonSimulator"]],
        labels: np.ndarray,
        out: Outcome,
        monitor: Monitor,
        saved: Saved | None,
    ) -> None:
        runnable: Program | Bundle
        if len(points) == 1:
            runnable = self._program()
            batch = runnable.checked_start(points[0].seed, labels)
        else:
            runnable = Bundle([point.simulator.plan.program for point in points])
            batch = runnable.checked_start([point.seed for point in points], labels)
        place = Place(0, 0)
        if saved is not None:
            batch, place = resuming.resume(saved, self.plan, runnable, batch, out)
        batch = self._calls(runnable, len(points) * len(labels)).run(batch, place, out, monitor)
        self._finish(batch, out)

    def completed(self, result: "xr.Dataset") -> "xr.Dataset":
        return with_sites(result, self.plan.model, self.plan.observables)

    def traced_batch(
        self, seed: ArrayLike, steps: ArrayLike, ticks: ArrayLike | None, labels: Array
    ) -> TracedRecords:
        """A whole batch as one traced call, with its records at so many steps and ticks."""
        program = self.plan.program
        batch, _ = program.start(streams.traced_seed_words(seed), labels)
        _, found, fault = program.through(batch, steps, ticks, np.int32(self.timeline.records))
        bounds = program.transition.bound, program.transition.thinned_from
        return TracedRecords(found.measured, fault, bounds)

    def traced_values(self, batches: TracedRecords, clock: Clock) -> dict[str, np.ndarray]:
        """On the host, from the results of `traced_batch` along a first axis of batches."""
        fault, rule = int(np.min(batches.fault)), self.plan.model.rule
        if fault < 0:
            bounds = jax.tree.map(itemgetter(0), batches.bounds)
            raise RunError(faults.message(fault, rule.describe(), rule.states, *bounds), fault)
        joined = jax.tree.map(np.concatenate, batches.measured)
        return self.values(joined, self.times, clock)

    def values(
        self, measured: Mapping[str, object], times: np.ndarray, clock: Clock
    ) -> dict[str, np.ndarray]:
        """The observables along (run, record, …), from measurements along the same axes."""
        frame = Frame(self.plan.model.space, times[:, None], float(clock.period))
        return {
            name: item.finish(_by_record(measured[name]), frame).swapaxes(0, 1)
            for name, item in self.plan.program.observables.items()
        }

    def store(self, outcome: Outcome, measured: Mapping[str, object], records: slice) -> None:
        """Put the `values` of these records into the outcome."""
        frame = Frame(self.plan.model.space, self.times[records, None], float(self.clock.period))
        for name, item in self.plan.program.observables.items():
            out = outcome.values[name][:, records].swapaxes(0, 1)
            item.finish_into(out, _by_record(measured[name]), frame)

    @cached_property
    def clock(self) -> Clock:
        return self.plan.clock

    @cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.timeline.places(self.clock)

    @cached_property
    def times(self) -> np.ndarray:
        return self.timeline.times()

    @cached_property
    def _shapes(self) -> tuple[Batch, Record]:
        seed, labels = streams.seed_words(0), streams.labels([0])
        return caching.eval_shape(_at_start, self.plan.program, seed, labels)

    def _finish(self, batch: Batch, outcome: Outcome) -> None:
        """For a subclass to add to the outcome of a batch that has reached its last record."""

    def _program(self) -> Program:
        """With its arrays on the default device, so that no call has to copy them there."""
        device, program = current_device(), self.plan.program
        if self.plan.devices > 1:
            return program
        if device not in self._programs:
            self._programs[device] = on_device(program, device)
        return self._programs[device]

    def _calls(self, runnable: Runnable, runs: int) -> "_Calls":
        key = current_device(), runs
        if key not in self._paces:
            self._paces.setdefault(key, Pace(allowance_of(caching.structure_of(runnable), *key)))
        buffer = max(runs * _bytes_a_run(self._shapes[1].measured), 1)
        most = _CPU_STOPS if self.plan.problem.on_cpu else _ACCELERATOR_STOPS
        stops = int(np.clip(_RECORD_BUFFER_BYTES // buffer, 1, most))
        return _Calls(self, runnable, self._paces[key], stops)

    def _check_accumulators(self) -> None:
        accumulators, process = self.plan.program.accumulators, self.plan.process
        if not accumulators:
            return
        share = process.largest_share()
        steps = float(self.timeline.end / self.clock.period)
        accumulators.check_capacity(self.clock.events * steps * share)


class _Calls:
    """Takes a batch to its last record by short compiled calls, each with at most `stops` records.

    `runnable` is the simulator's program, or a bundle of programs of its structure and clock.
    """

    def __init__(
        self, simulator: AutomatonSimulator, runnable: Runnable, pace: Pace, stops: int
    ) -> None:
        self._simulator, self._runnable = simulator, runnable
        self._pace, self._stops = pace, stops
        self._places, self.clock = simulator.places, simulator.clock
        self.plan, self.program = simulator.plan, simulator.plan.program

    def compile(self, batch: Batch) -> None:
        self._call(batch, _NO_STEPS, 0, 1)

    def run(self, batch: Batch, place: Place, outcome: Outcome, monitor: Monitor) -> Batch:
        used = max(map(len, jax.tree.leaves(outcome)), default=0)
        write = partial(self._simulator.store, outcome)
        with Recorder(write, used, len(self._places[0])) as recorder:
            return self._run(batch, place, outcome, monitor, recorder)

    def _run(
        self, batch: Batch, place: Place, outcome: Outcome, monitor: Monitor, recorder: Recorder
    ) -> Batch:
        steps = self._places[0]
        pace = self._pace
        recorded, step, resumed = place
        ending = None
        reported = 0.0

        def entries(open_step: OpenStep | None) -> Entries:
            recorder.wait()
            return resuming.entries(self.plan, batch, outcome, Place(recorded, step, open_step))

        def check_in(position: float, open_step: OpenStep | None = None) -> None:
            nonlocal reported
            done = 1.0 if recorded == len(steps) else position / (int(steps[-1]) + 1)
            if done > reported or open_step is not None:
                monitor.report(max(done - reported, 0))
                reported = max(done, reported)
            if recorded < len(steps):
                monitor.pause(partial(entries, open_step))

        if self.program.engine.takes_budget and not pace.measured:
            # Compile first, or the events would seem slow enough to divide every step.
            self.compile(batch)
        step_began = time.perf_counter()
        while recorded < len(steps):
            # Let go of the last records, or the device would hold them throughout the next call.
            records: Record | None = None
            in_pieces = pace.long_steps or resumed is not None
            due = steps[recorded : recorded + self._stops]
            if in_pieces and due[0] > step:
                batch = self._in_pieces(batch, step, None, check_in, resumed)
                pace.after_long_step(time.perf_counter() - step_began)
                step += 1
                step_began = time.perf_counter()
                # With no budget, a call only measures and looks for faults.
                self._call(batch, _NO_STEPS, recorded, 0)
            elif in_pieces:
                seen = batch
                due = due[:1]
                ticks = self._places[1]
                if ticks is not None and ticks[recorded].any():
                    seen = self._in_pieces(batch, step, ticks[recorded], check_in, resumed)
                records = self._call(seen._replace(step=batch.step), due, recorded, 0)[1]
            else:
                horizon = min(step + pace.steps, checks.INT32_MAX)
                due = due[due <= horizon]
                targets = due if len(due) else np.array([horizon])
                batch, records = self._timed_call(batch, step, targets, recorded)
                if records is not None:
                    step = int(targets[-1])
                step_began = time.perf_counter()
            resumed = None

            all_ended = batch.ended is not None and bool(np.asarray(batch.ended.absorbed).all())
            if records is not None and len(due):
                ending = jax.device_get(records.ending)
                if ending is not None and self.plan.condition is not None:
                    self.plan.condition.check(ending.fault)
                recorder.add(records.measured, recorded, len(due), all_ended)
                recorded = len(steps) if all_ended else recorded + len(due)
            elif all_ended:
                step = int(steps[recorded])
            check_in(step)
        if ending is not None and outcome.ending_times is not None:
            outcome.ending_times[:] = self._ending_times(batch, ending)[: recorder.runs]
        return batch

    def _in_pieces(
        self,
        batch: Batch,
        step: int,
        tick: np.ndarray | None,
        check_in: Callable[[float, OpenStep], None],
        resumed: OpenStep | None,
    ) -> Batch:
        """The batch after its next step, or at `tick` in it, by as many calls as that takes."""
        extent = 1 if tick is None else tick[0] / float(self.clock.ticks)

        def between(open_step: OpenStep) -> None:
            check_in(step + extent * open_step.share_done(), open_step)

        return long_steps.advance(self._runnable, batch, tick, self._pace, between, resumed)

    def _timed_call(
        self, batch: Batch, step: int, targets: np.ndarray, first: int
    ) -> tuple[Batch, Record | None]:
        """The batch at the last target and the records, or `batch` and None past the budget."""
        pace, budget = self._pace, self._pace.budget
        began = time.perf_counter()
        after, records, left = self._call(batch, targets, first, budget)
        seconds = time.perf_counter() - began
        steps = int(targets[-1]) - step
        if left <= 0:
            pace.after_overrun(steps, budget - left, seconds)
            return batch, None
        pace.after_steps(steps, budget - left, seconds)
        if self.plan.devices > 1:
            # Processes that share a grid must make the very same calls.
            pace.steps = int(cluster.agree(pace.steps))
        return after, records

    def _call(
        self, batch: Batch, targets: np.ndarray, first: int, budget: int
    ) -> tuple[Batch, Record, int]:
        """One compiled call through the targets. Also gives what is left of the budget."""
        steps = np.zeros(self._stops, np.int32)
        steps[: len(targets)] = targets
        ticks = None
        if (wanted := self._places[1]) is not None:
            ticks = np.zeros((self._stops, 2), np.uint32)
            if len(targets) and targets[0] == self._places[0][first]:
                ticks[: len(targets)] = wanted[first : first + len(targets)]
        stops = np.array(len(targets), np.int32)
        left = budget
        if self.program.engine.takes_budget:
            batch = batch._replace(budget=np.array(budget, np.int32))  # type: ignore[arg-type]
            batch, records, fault = self._runnable.attempt(batch, steps, ticks, stops)
            left = int(np.asarray(batch.budget))
            batch = batch._replace(budget=None)
        else:
            batch, records, fault = self._runnable.visit(batch, steps, ticks, stops)
        if fault:
            raise explain(int(fault), self.plan.model.rule, self.program.transition)
        return batch, records, left

    def _ending_times(self, batch: Batch, ending: Ending) -> np.ndarray:
        step, position = np.asarray(ending.step), np.asarray(ending.position)
        ticks = position
        if batch.stop is None:
            ticks = np.asarray(self.program.engine.ending_ticks(batch, step, position, self.clock))
        times = np.where(position.any(1), self.clock.time(step, *ticks.T), 0.0)
        return np.where(ending.absorbed, times, np.nan)


def with_sites(
    result: "xr.Dataset", model: Model, observed: Mapping[str, Observable]
) -> "xr.Dataset":
    """The result with the labels of the sites and the names of the states."""
    if isinstance(model.space, MaskedGrid):
        result = model.space.on_map(result)
    elif set(model.space.dims) <= set(result.dims):
        result = result.assign_coords(model.space.coordinates())
    return state_names.attach(result, state_names.of(observed, model))


def _at_start(program: Program, seed: Array, labels: Array) -> tuple[Batch, Record]:
    batch = program.start(seed, labels)[0]
    return batch, program.record(batch)


def _by_record(measured: object) -> object:
    """Views along (record, run, …). In memory they stay in the order of the results."""
    return jax.tree.map(lambda array: array.swapaxes(0, 1), measured)


def _bytes_a_run(shapes: object) -> int:
    return sum(math.prod(leaf.shape[1:]) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
