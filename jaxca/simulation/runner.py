"""The host's side of a run: batches that fit memory, spread over the cores."""

import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from operator import itemgetter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxca import checks, memory, streams
from jaxca.engines.stepping import Batch, Ending
from jaxca.errors import InputError
from jaxca.schedules.base import Clock
from jaxca.schedules.timetables import Draws
from jaxca.simulation.program import Program, Record, current_device
from jaxca.simulation.progress import Report
from jaxca.simulation.timeline import Timeline

# Sites in one batch: what stays in a core's cache, or what fills an accelerator.
_CPU_SITES, _ACCELERATOR_SITES = 1 << 17, 1 << 27
# A compiled call lasts about this long, so that progress moves and Ctrl-C is heard.
_CALL_SECONDS = 0.2
_MAX_STOPS, _RECORD_BUFFER_BYTES = 128, 1 << 24


class Outcome(NamedTuple):
    #: For each observable, an array with the axes (run, record, …).
    values: dict[str, np.ndarray]
    #: NaN for a run that was not absorbed. None if absorption was not looked for.
    absorption_times: np.ndarray | None


class Runner:
    """Runs one program many times. Making it checks everything, and compiles nothing."""

    def __init__(
        self, program: Program, clock: Clock, timeline: Timeline, runs: int, batch_size: Any
    ) -> None:
        self.program, self.clock, self.timeline = program, clock, timeline
        self.device = current_device()
        self._space = program.transition.space
        self._workers = _cores() if self.device.platform == "cpu" else 1
        self._steps_per_call = 1
        self._abandoned = threading.Event()

        timeline.check_length(clock)
        self._check_tallies()
        self.batch_size = self._fit_batch(runs, batch_size)
        record = self._record_shapes()
        buffer = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(record))
        self._stops = int(np.clip(_RECORD_BUFFER_BYTES // max(buffer, 1), 1, _MAX_STOPS))
        empty = jax.tree.map(lambda leaf: np.zeros((0, *leaf.shape[1:]), leaf.dtype), record)
        #: For each observable, an array of no rows with the shape and type of its values.
        self.templates = self._finish(empty.measured)
        each = sum(math.prod(row.shape[1:]) * row.itemsize for row in self.templates.values())
        self.output_bytes = runs * 32 + timeline.records * (runs * each + 256)
        memory.require(
            self.output_bytes,
            f"The output ({runs:,} runs x {timeline.records:,} records x {each:,} bytes)",
            "Record less often (every=), observe less, or use fewer realizations.",
        )

    def run(self, seed: int, labels: np.ndarray, report: Report) -> Outcome:
        """One run for each row (start, order, noise) of `labels`."""
        self._steps, self._ticks = self.timeline.places(self.clock)
        size = self.batch_size
        outcome = Outcome(
            {
                name: np.empty((len(labels), self.timeline.records, *row.shape[1:]), row.dtype)
                for name, row in self.templates.items()
            },
            np.empty(len(labels)) if self.program.stops_when_absorbed else None,
        )

        def start(first: int) -> Batch:
            # The last batch repeats its last run, so that every batch has the compiled shape.
            rows = labels[np.minimum(np.arange(first, first + size), len(labels) - 1)]
            arguments = jax.device_put((streams.seed_words(seed), rows), self.device)
            batch, possible = self.program.start(*arguments)
            if not possible:
                raise self.program.explain_invalid_start()
            return batch

        x64 = jax.config.read("jax_enable_x64")

        def work(first: int, compile_only: bool = False) -> None:
            # These settings belong to a thread, and are part of the key to compiled code.
            with jax.default_device(self.device), jax.enable_x64(x64):
                if compile_only:
                    self._visit(start(first), np.zeros(0, np.int32), 0)
                    return
                rows = slice(first, min(first + size, len(labels)))
                weight = (rows.stop - first) / len(labels)
                self._run_batch(start(first), outcome, rows, lambda share: report(share * weight))

        firsts = range(0, len(labels), size)
        if min(self._workers, len(firsts)) == 1:
            for first in firsts:
                work(first)
            return outcome
        # One compiled loop keeps to one core, so each core gets a thread and batches of its own.
        work(0, compile_only=True)
        with ThreadPoolExecutor(self._workers) as pool:
            try:
                for done in as_completed([pool.submit(work, f) for f in firsts]):
                    done.result()
            except BaseException:
                self._abandoned.set()
                pool.shutdown(cancel_futures=True)
                raise
        return outcome

    def _run_batch(self, batch: Batch, outcome: Outcome, rows: slice, report: Report) -> None:
        steps, used = self._steps, rows.stop - rows.start
        recorded, step, ending, reported = 0, 0, None, 0.0
        while recorded < len(steps) and not self._abandoned.is_set():
            horizon = step + self._steps_per_call
            due = steps[recorded : recorded + self._stops]
            due = due[due <= min(horizon, checks.INT32_MAX)]
            began = time.perf_counter()
            batch, records = self._visit(batch, due if len(due) else np.array([horizon]), recorded)
            reached = int(due[-1]) if len(due) else horizon
            self._pace(reached - step, time.perf_counter() - began)
            step = reached

            if len(due):
                kept = jax.tree.map(itemgetter(np.s_[: len(due), :used]), records)
                for name, values in self._finish(kept.measured).items():
                    outcome.values[name][rows, recorded : recorded + len(due)] = values.swapaxes(
                        0, 1
                    )
                recorded += len(due)
                ending = jax.tree.map(itemgetter(len(due) - 1), records.ending)
                if ending is not None and ending.absorbed.all():
                    for values in outcome.values.values():
                        values[rows, recorded:] = values[rows, recorded - 1 : recorded]
                    recorded = len(steps)
            elif batch.ending is not None and np.all(batch.ending.absorbed):
                step = int(steps[recorded])
            done = 1.0 if recorded == len(steps) else step / (int(steps[-1]) + 1)
            report(done - reported)
            reported = done
        if ending is not None and outcome.absorption_times is not None:
            outcome.absorption_times[rows] = self._absorption_times(batch, ending)[:used]

    def _visit(self, batch: Batch, targets: np.ndarray, first: int) -> tuple[Batch, Record]:
        steps = np.zeros(self._stops, np.int32)
        steps[: len(targets)] = targets
        ticks = None
        if self._ticks is not None:
            ticks = np.zeros((self._stops, 2), np.uint32)
            if len(targets) and targets[0] == self._steps[first]:
                ticks[: len(targets)] = self._ticks[first : first + len(targets)]
        stops = np.array(len(targets), np.int32)
        batch, records, valid = self.program.visit(batch, steps, ticks, stops)
        if not valid:
            raise self.program.transition.explain_invalid()
        return batch, jax.device_get(records)

    def _pace(self, steps: int, seconds: float) -> None:
        if steps:
            wanted = steps * _CALL_SECONDS / max(seconds, 1e-6)
            self._steps_per_call = max(1, min(int(wanted), 8 * self._steps_per_call, 1 << 24))

    def _finish(self, measured: dict[str, Any]) -> dict[str, np.ndarray]:
        observables = self.program.observables
        return {
            name: item.finish(measured[name], self._space) for name, item in observables.items()
        }

    def _absorption_times(self, batch: Batch, ending: Any) -> np.ndarray:
        timetable = self.program.dynamics.timetable
        whole, fraction = ending.events, np.zeros_like(ending.events)
        if isinstance(timetable, Draws):
            most = 1 << math.ceil(self.clock.ticks).bit_length()
            whole, fraction = jax.device_get(_last_ticks(timetable, batch.keys.order, ending, most))
        times = np.where(ending.events > 0, self.clock.time(ending.step, whole, fraction), 0.0)
        return np.where(ending.absorbed, times, np.nan)

    def _check_tallies(self) -> None:
        timetable = self.program.dynamics.timetable
        if isinstance(timetable, Draws) and any(o.tally for o in self.program.observables.values()):
            busiest = self.clock.events * float(self.timeline.end) * timetable.largest_share()
            if busiest > checks.INT32_MAX:
                raise InputError(
                    f"One site would get about {busiest:.3g} opportunities, and its count holds "
                    f"{checks.INT32_MAX:,}. Shorten the run, or do not observe these counts."
                )

    def _fit_batch(self, runs: int, requested: Any) -> int:
        engine, sites = self.program.dynamics.engine, self._space.size
        on_cpu = self.device.platform == "cpu"
        free = memory.available_bytes()
        free = (self.device.memory_stats() or {}).get("bytes_limit", free)
        each = sites * engine.bytes_per_site(self.program.dynamics.timetable) + 512
        if requested is None:
            budget = _CPU_SITES if on_cpu else _ACCELERATOR_SITES
            fitting = max(1, min(budget // max(sites, 16), free // (2 * each)))
            # Powers of two, so that nearby numbers of realizations share one compiled program.
            size = 1 << min(fitting.bit_length() - 1, (runs - 1).bit_length())
            while size > 1 and math.ceil(runs / size) < self._workers:
                size //= 2
        else:
            size = min(checks.whole("batch_size", requested, 1), runs)
        size += -size % engine.lanes
        memory.require(
            size * each,
            f"A batch of {size:,} x {sites:,} sites on the {engine.name} engine",
            "Use a smaller batch_size or space, or another engine.",
            free,
        )
        self._workers = max(1, min(self._workers, free // (2 * size * each)))
        return size

    def _record_shapes(self) -> Record:
        def first_record(program: Program, seed: Any, labels: Any) -> Record:
            return program.record(program.start(seed, labels)[0])

        labels = jax.ShapeDtypeStruct((self.batch_size, 3), np.uint32)
        return eqx.filter_eval_shape(first_record, self.program, streams.seed_words(0), labels)


@eqx.filter_jit
def _last_ticks(timetable: Draws, keys: Any, ending: Ending, most: int) -> Any:
    def one(keys: Any, step: Any, events: Any) -> Any:
        whole, fraction = timetable.ticks(keys, step, events[None] - 1, most)
        return whole[0], fraction[0]

    return jax.vmap(one)(keys, ending.step, ending.events)


def _cores() -> int:
    # The affinity mask, where there is one, is what a batch system has granted.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
