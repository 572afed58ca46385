"""The host's side of a run: batches that fit memory, spread over the cores."""

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxca import streams
from jaxca._support import checks, memory
from jaxca.engines import Batch, OpenStep
from jaxca.observables import Frame
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.simulation import cluster, interrupts, long_steps
from jaxca.simulation.pacing import Pace
from jaxca.simulation.planning import Plan
from jaxca.simulation.program import Program, QueueFull, Record, current_device, explain
from jaxca.simulation.progress import Report
from jaxca.simulation.timeline import Timeline

_MAX_STOPS, _RECORD_BUFFER_BYTES = 128, 1 << 24
_NO_STEPS = np.zeros(0, np.int32)


class Outcome(NamedTuple):
    #: For each observable, an array with the axes (run, record, …).
    values: dict[str, np.ndarray]
    #: NaN for a run that was not absorbed. None if absorption was not looked for.
    absorption_times: np.ndarray | None


class Place(NamedTuple):
    """How far a batch has got."""

    records: int
    step: int
    #: The progress into the next step, on the way to its end or to a record inside it.
    open_step: OpenStep | None = None


class Runner:
    """Runs one program many times. Making it checks everything, and compiles nothing."""

    def __init__(
        self, plan: Plan, timeline: Timeline, runs: int, batch_size: Any, workers: int | None = None
    ) -> None:
        self.plan, self.program, self.clock, self.timeline = (
            plan,
            plan.program,
            plan.clock,
            timeline,
        )
        self.device = current_device()
        self._space = plan.model.space
        self._spread = plan.devices > 1
        shares_cores = self.device.platform == "cpu" and not self._spread
        self._workers = workers or (cores() if shares_cores else 1)
        self._requested = batch_size
        self._abandoned = threading.Event()

        timeline.check_length(self.clock)
        plan.check_end(timeline.end)
        self._check_accumulators()
        batch, record = self._shapes()
        self.batch_size = self._fit_batch(runs, batch_size, _bytes_a_run(batch.memory))
        self._pace = Pace(self.batch_size)
        buffer = self.batch_size * _bytes_a_run(record)
        self._stops = int(np.clip(_RECORD_BUFFER_BYTES // max(buffer, 1), 1, _MAX_STOPS))
        empty = jax.tree.map(lambda leaf: np.zeros((1, 0, *leaf.shape[1:]), leaf.dtype), record)
        #: For each observable, an array of no rows with the shape and type of its values.
        self.templates = {
            name: rows[0] for name, rows in self._finish(empty.measured, np.ones(1)).items()
        }
        each = sum(math.prod(row.shape[1:]) * row.itemsize for row in self.templates.values())
        self.output_bytes = runs * 32 + timeline.records * (runs * each + 256)
        memory.require(
            self.output_bytes,
            f"The output ({runs:,} runs x {timeline.records:,} records x {each:,} bytes)",
            "Record less often (every=), observe less, or use fewer realizations.",
        )

    @interrupts.never_lost()
    def run(self, seed: int, labels: np.ndarray, report: Report) -> Outcome:
        """One run for each row (start, order, noise) of `labels`."""
        try:
            return self._run(seed, labels, report)
        except QueueFull as error:
            roomier = Runner(
                self.plan.with_larger_queues(error),
                self.timeline,
                len(labels),
                self._requested,
                self._workers,
            )
        return roomier.run(seed, labels, report)

    def blank(self, runs: int) -> Outcome:
        return Outcome(
            {
                name: np.zeros((runs, self.timeline.records, *row.shape[1:]), row.dtype)
                for name, row in self.templates.items()
            },
            np.zeros(runs) if self.program.stops_when_absorbed else None,
        )

    @cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray | None]:
        return self.timeline.places(self.clock)

    @cached_property
    def _times(self) -> np.ndarray:
        return self.timeline.times()

    def _run(self, seed: int, labels: np.ndarray, report: Report) -> Outcome:
        outcome, size = self.blank(len(labels)), self.batch_size

        def start(first: int) -> Batch:
            # The last batch repeats its last run, so that every batch has the compiled shape.
            rows = labels[np.minimum(np.arange(first, first + size), len(labels) - 1)]
            return self.program.checked_start(seed, rows)

        x64 = jax.config.read("jax_enable_x64")

        def work(first: int, compile_only: bool = False) -> None:
            # These settings belong to a thread, and are part of the key to compiled code.
            with jax.default_device(self.device), jax.enable_x64(x64), streams.fixed_settings():
                if compile_only:
                    self._visit(self.program, start(first), _NO_STEPS, 0, 1)
                    return
                rows = slice(first, min(first + size, len(labels)))
                weight = (rows.stop - first) / len(labels)
                self.run_batch(
                    self.program,
                    start(first),
                    outcome,
                    rows,
                    lambda share: report(share * weight),
                    Place(0, 0),
                )

        firsts = range(0, len(labels), size)
        if min(self._workers, len(firsts)) == 1:
            for first in firsts:
                work(first)
            return outcome
        # One compiled loop keeps to one core, so each core gets a thread and batches of its own.
        work(0, compile_only=True)
        pool = ThreadPoolExecutor(self._workers)
        try:
            for done in as_completed([pool.submit(work, f) for f in firsts]):
                done.result()
        except BaseException as error:
            self._abandoned.set()
            # After Ctrl-C the calls under way are left to end by themselves.
            pool.shutdown(wait=not isinstance(error, KeyboardInterrupt), cancel_futures=True)
            raise
        pool.shutdown()
        return outcome

    def run_batch(
        self,
        program: Any,
        batch: Batch,
        outcome: Outcome,
        rows: slice,
        report: Report,
        place: Place,
        pause: Callable[[Batch, Place], None] | None = None,
    ) -> None:
        """Take a batch from a place to the end, and fill its rows. `pause` sees it between calls.

        `program` is this runner's, or one of the same structure on the same clock.
        """
        steps, used, pace = self._places[0], rows.stop - rows.start, self._pace
        recorded, step, resumed = place
        ending, reported = None, 0.0

        def check_in(position: float, open_step: OpenStep | None = None) -> None:
            nonlocal reported
            if self._abandoned.is_set():
                raise CancelledError
            done = 1.0 if recorded == len(steps) else position / (int(steps[-1]) + 1)
            if done > reported or open_step is not None:
                report(max(done - reported, 0))
                reported = max(done, reported)
            if pause is not None and recorded < len(steps):
                pause(batch, Place(recorded, step, open_step))

        if self.program.engine.takes_budget and not pace.measured:
            # Compile first, or the events would seem slow enough to divide every step.
            self._visit(program, batch, _NO_STEPS, 0, 1)
        step_began = time.perf_counter()
        while recorded < len(steps):
            in_pieces = pace.long_steps or resumed is not None
            due = steps[recorded : recorded + self._stops]
            if in_pieces and due[0] > step:
                batch = self._in_pieces(program, batch, step, None, check_in, resumed)
                pace.after_long_step(time.perf_counter() - step_began)
                due, step, step_began = _NO_STEPS, step + 1, time.perf_counter()
                # With no budget, a visit only measures and looks for faults.
                self._visit(program, batch, due, recorded, 0)
            elif in_pieces:
                seen, due, ticks = batch, due[:1], self._places[1]
                if ticks is not None and ticks[recorded].any():
                    seen = self._in_pieces(program, batch, step, ticks[recorded], check_in, resumed)
                records = self._visit(program, seen._replace(step=batch.step), due, recorded, 0)[1]
            else:
                horizon = min(step + pace.steps, checks.INT32_MAX)
                due = due[due <= horizon]
                targets = due if len(due) else np.array([horizon])
                if arrived := self._timed_visit(program, batch, step, targets, recorded):
                    (batch, records), step = arrived, int(targets[-1])
                else:
                    due = _NO_STEPS
                step_began = time.perf_counter()
            resumed = None

            if len(due):
                kept = jax.tree.map(itemgetter(np.s_[: len(due), :used]), records)
                self._store(kept.measured, outcome, rows, np.s_[recorded : recorded + len(due)])
                recorded += len(due)
                ending = jax.tree.map(itemgetter(len(due) - 1), records.ending)
                if ending is not None and ending.absorbed.all():
                    final = jax.tree.map(itemgetter(np.s_[-1:]), kept.measured)
                    self._store(final, outcome, rows, np.s_[recorded:])
                    recorded = len(steps)
            elif batch.ending is not None and np.all(batch.ending.absorbed):
                step = int(steps[recorded])
            check_in(step)
        if ending is not None and outcome.absorption_times is not None:
            outcome.absorption_times[rows] = self._absorption_times(batch, ending)[:used]

    def _in_pieces(
        self,
        program: Any,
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

        return long_steps.advance(program, batch, tick, self._pace, between, resumed)

    def _timed_visit(
        self, program: Any, batch: Batch, step: int, targets: np.ndarray, first: int
    ) -> tuple[Batch, Record] | None:
        """The batch at the last target and the records, or None if the budget ran out before."""
        pace, budget, began = self._pace, self._pace.budget, time.perf_counter()
        batch, records, left = self._visit(program, batch, targets, first, budget)
        seconds = time.perf_counter() - began
        if left <= 0:
            pace.after_overrun(budget - left, seconds)
            return None
        pace.after_steps(int(targets[-1]) - step, budget - left, seconds)
        if self._spread:
            # Processes that share a grid must make the very same calls.
            pace.steps = int(cluster.agree(pace.steps))
        return batch, records

    def _visit(
        self, program: Any, batch: Batch, targets: np.ndarray, first: int, budget: int
    ) -> tuple[Batch, Record, int]:
        """One compiled call through the targets. Also gives what is left of the budget."""
        steps = np.zeros(self._stops, np.int32)
        steps[: len(targets)] = targets
        ticks = None
        if (wanted := self._places[1]) is not None:
            ticks = np.zeros((self._stops, 2), np.uint32)
            if len(targets) and targets[0] == self._places[0][first]:
                ticks[: len(targets)] = wanted[first : first + len(targets)]
        stops, left = np.array(len(targets), np.int32), budget
        if self.program.engine.takes_budget:
            batch = batch._replace(budget=np.array(budget, np.int32))  # type: ignore[arg-type]
            batch, records, fault = program.attempt(batch, steps, ticks, stops)
            batch, left = batch._replace(budget=None), int(batch.budget)
        else:
            batch, records, fault = program.visit(batch, steps, ticks, stops)
        if fault:
            raise explain(int(fault), self.plan.model.rule, self.program.transition)
        return batch, jax.device_get(records), left

    def _finish(self, measured: dict[str, Any], times: np.ndarray) -> dict[str, np.ndarray]:
        frame = Frame(self._space, times[:, None], float(self.clock.period))
        return {
            name: item.finish(measured[name], frame)
            for name, item in self.program.observables.items()
        }

    def _store(
        self, measured: dict[str, Any], outcome: Outcome, rows: slice, records: slice
    ) -> None:
        for name, values in self._finish(measured, self._times[records]).items():
            outcome.values[name][rows, records] = values.swapaxes(0, 1)

    def _absorption_times(self, batch: Batch, ending: Any) -> np.ndarray:
        ticks = np.asarray(
            self.program.engine.ending_ticks(batch, ending.step, ending.position, self.clock)
        )
        times = np.where(ending.position.any(1), self.clock.time(ending.step, *ticks.T), 0.0)
        return np.where(ending.absorbed, times, np.nan)

    def _check_accumulators(self) -> None:
        accumulators, process = self.program.accumulators, self.plan.process
        if not accumulators:
            return
        share = (
            process.largest_share() if isinstance(process, RandomSequential) else 1 / process.size
        )
        steps = float(self.timeline.end / self.clock.period)
        accumulators.check_capacity(self.clock.events * steps * share)

    def _fit_batch(self, runs: int, requested: Any, carried: int) -> int:
        sites = self._space.size
        on_cpu = self.device.platform == "cpu"
        free = memory.available_bytes()
        free = (self.device.memory_stats() or {}).get("bytes_limit", free)
        each = self.plan.working_bytes(self.timeline.splits_steps(self.clock)) + 4 * carried
        each = self.bytes_a_run = each // (1 if on_cpu else self.plan.devices) + 4096
        if requested is None:
            fitting = max(1, min(self.plan.batch_sites // max(sites, 16), free // (2 * each)))
            # Powers of two, so that nearby numbers of realizations share one compiled program.
            size = 1 << min(fitting.bit_length() - 1, (runs - 1).bit_length())
            while size > 1 and math.ceil(runs / size) < self._workers:
                size //= 2
        else:
            size = min(checks.whole("batch_size", requested, 1), runs)
        memory.require(
            size * each,
            f"A batch of {size:,} x {sites:,} sites on the {self.plan.engine.name} engine",
            "Use a smaller batch_size, space or delay, or another engine.",
            free,
        )
        #: How many batches fit in memory side by side.
        self.batches_in_memory = max(1, free // (2 * size * each))
        self._workers = min(self._workers, self.batches_in_memory)
        return -int(cluster.agree(-size)) if self._spread else size

    def _shapes(self) -> tuple[Batch, Record]:
        labels = jax.ShapeDtypeStruct((1, 3), np.uint32)
        return eqx.filter_eval_shape(_at_start, self.program, streams.seed_words(0), labels)


@eqx.filter_jit
def _at_start(program: Program, seed: Any, labels: Any) -> tuple[Batch, Record]:
    batch = program.start(seed, labels)[0]
    return batch, program.record(batch)


def _bytes_a_run(shapes: Any) -> int:
    return sum(math.prod(leaf.shape[1:]) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def cores() -> int:
    # The affinity mask, where there is one, is what a batch system has granted.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
