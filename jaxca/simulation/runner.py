"""The ensemble runner: runs of any simulator, in batches, on all local devices and cores."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jaxca import streams
from jaxca._support import memory
from jaxca.cells import Tree
from jaxca.errors import NotSupportedError, RunError
from jaxca.simulation import batching, cluster, interrupts, workers
from jaxca.simulation.program import current_device
from jaxca.simulation.progress import Report
from jaxca.simulation.simulator import (
    Cost,
    Entries,
    Monitor,
    Outcome,
    Point,
    Saved,
    Simulator,
    restored,
)
from jaxca.simulation.workers import Stopped


class Checkpointing(NamedTuple):
    """Where runs keep their progress, and when."""

    #: What an earlier attempt left.
    saved: Saved | None
    write: Callable[[Entries], None]
    seconds: float
    #: Once this is true the progress is saved, and `Stopped` is raised.
    stopping: Callable[[], bool]


class PointOutcomes(NamedTuple):
    #: Each observable and any times of ending, with the axes (point, run, …).
    values: dict[str, np.ndarray]
    #: The error's message, for each point whose runs failed.
    failures: dict[int, str]


def _ignore(share: float) -> None:
    """The report of a run that nobody watches."""


class _Progress:
    """Reports the share of the work that is done, without counting twice what is done again."""

    def __init__(self, report: Report) -> None:
        self._report, self._lock = report, threading.Lock()
        self._done = self._reported = 0.0

    def add(self, share: float) -> None:
        with self._lock:
            self._done += share
            new = max(self._done - self._reported, 0)
            self._reported += new
        self._report(new)

    def begin_again(self) -> None:
        self._done = 0.0


class Runner:
    """Runs one simulator many times. Making it checks everything, and compiles nothing.

    With `points`, it is for so many simulators like this one, each with `runs` runs. It then keeps
    to the default device, since a sweep has a runner on each.
    """

    def __init__(
        self,
        simulator: Simulator,
        runs: int,
        batch_size: int | None = None,
        points: int | None = None,
    ) -> None:
        self._runs, self._requested, self._points = runs, batch_size, points
        self._take(simulator)

    def _take(self, simulator: Simulator) -> None:
        """Check the simulator, and size the batches by its cost."""
        simulator.check()
        runs, batch_size, points = self._runs, self._requested, self._points
        cost, records = simulator.cost, simulator.timeline.records
        with workers.placement(cost.keeps_to_cpu):
            if points is None:
                spans_devices = cost.devices > 1
                count = len(workers.available(spans_devices))
                self.batching = batching.choose(cost, runs, batch_size, workers=count)
                self._devices = workers.available(spans_devices, self.batching.in_memory)
            else:
                self.batching = batching.choose(cost, runs, batch_size, points=points, tight=True)
                self._devices = [current_device()]
        total, each = runs * (points or 1), simulator.output_bytes
        memory.require(
            total * (each + 32) + records * 256,
            f"The output ({total:,} runs x {records:,} records x {each // records:,} bytes)",
            "Record less often (every=), observe less, or use fewer realizations.",
        )
        self.simulator = simulator

    @interrupts.never_lost()
    def run(self, seed: int, labels: np.ndarray, report: Report = _ignore) -> Outcome:
        """One run for each row (start, order, noise) of `labels`.

        If the runs lack capacity, they begin again with the enlarged simulator. That is this
        runner's `simulator` from then on.
        """
        progress = _Progress(report)
        while True:
            try:
                values = self._run([Point(self.simulator, seed)], labels, progress.add, None).values
            except RunError as error:
                self._enlarge(error)
                progress.begin_again()
            else:
                return _outcome(values, 0, self.simulator.ending)

    def _enlarge(self, error: RunError) -> None:
        larger = self.simulator.enlarged(error)
        if larger is None:
            raise error
        try:
            self._take(larger)
        except NotSupportedError as limit:
            raise NotSupportedError(f"The runs outgrew their capacity. {error} {limit}") from error

    def run_points(
        self,
        points: Sequence[Point[Simulator]],
        labels: np.ndarray,
        report: Report,
        checkpointing: Checkpointing,
    ) -> PointOutcomes:
        """The runs of `labels` at each point. One that fails does not stop the others."""
        return self._run(points, labels, report, checkpointing)

    def _run(
        self,
        points: Sequence[Point[Simulator]],
        labels: np.ndarray,
        report: Report,
        checkpointing: Checkpointing | None,
    ) -> PointOutcomes:
        # Work for a single thread is done in this one, and always on the first device.
        pool, here = workers.Pool(self._devices), workers.Pool(self._devices[:1])
        ensemble = _Ensemble(self, points, labels, report, checkpointing, pool.stop.is_set)
        jobs = [partial(ensemble.run_batch, number) for number in range(len(ensemble.batches))]
        if min(len(self._devices), len(jobs)) == 1:
            for job in jobs:
                here.run_here(job)
        else:
            first = labels.take(np.arange(self.batching.size), 0, mode="clip")
            here.run_here(partial(self.simulator.compile, points[0].seed, first))
            pool.run(jobs)
        return PointOutcomes(ensemble.values, ensemble.failures)

    def for_point(self, simulator: Simulator) -> "Runner":
        """A runner for one batch's runs of a single point."""
        return Runner(simulator, self.batching.size, self._requested, points=1)


def compile_together(runners: Sequence[Runner], seed: int, *shared: workers.Job) -> None:
    """Compile side by side for runners that will run in turn. `shared` compile what all need."""
    jobs = [
        partial(runner.simulator.compile, seed, streams.labels(np.arange(runner.batching.size)))
        for runner in runners
    ]
    # Each thread holds a batch, and all use the device on which a runner begins.
    devices = min((runner._devices for runner in runners), key=len)
    if (threads := devices.count(devices[0])) > 1:
        workers.Pool(devices[:1] * threads).run([*shared, *jobs])


class _BatchIndex(NamedTuple):
    """Some of the points, and some of the runs of each."""

    points: list[int]
    rows: slice


class _Ensemble:
    """The runs of one call, as far as they have got."""

    def __init__(
        self,
        runner: Runner,
        points: Sequence[Point[Simulator]],
        labels: np.ndarray,
        report: Report,
        checkpointing: Checkpointing | None,
        abandoned: Callable[[], bool],
    ) -> None:
        self._runner, self._points, self._labels, self._report = runner, points, labels, report
        self._checkpointing, self._abandoned = checkpointing, abandoned
        self._spans_devices = runner.simulator.cost.devices > 1
        self._saved_at = time.monotonic()
        self._size, self._width, _ = runner.batching
        self._ending = runner.simulator.ending
        blank = runner.simulator.blank(len(points) * len(labels))
        self.values = {
            name: array.reshape(len(points), len(labels), *array.shape[1:])
            for name, array in _arrays(blank, self._ending).items()
        }
        self.failures: dict[int, str] = {}
        # Those of the points that have needed more capacity, so that later batches start with it.
        self._enlarged: dict[int, Simulator] = {}
        self._structures = _numbered_structures(points)
        # The first batch that is not finished, and any checkpoint from within it.
        self._first = 0
        self._saved: Saved | None = None
        if checkpointing is not None and checkpointing.saved is not None:
            self._resume(checkpointing.saved)
        self.batches = self._divide()

    def run_batch(self, number: int) -> None:
        index = self.batches[number]
        runs = len(set(index.points)) * (index.rows.stop - index.rows.start)
        weight = runs / (len(self._points) * len(self._labels))
        if number < self._first:
            self._report(weight)
            return
        progress = _Progress(lambda share: self._report(share * weight))
        monitor = Monitor(progress.add, partial(self._pause, number))
        if number > self._first:
            # Each of many batches may be over before it first pauses.
            monitor.pause(dict)
        saved = self._saved if number == self._first else None
        if self._checkpointing is None:
            self._run_together(index, monitor, saved)
            return
        if self._enlarged.keys().isdisjoint(index.points):
            with suppress(RunError):
                self._run_together(index, monitor, saved)
                return
        self._run_singly(index, self._checkpointing.stopping)
        progress.begin_again()
        progress.add(1)

    def _divide(self) -> list[_BatchIndex]:
        alike: dict[int, list[int]] = defaultdict(list)
        for number, structure in enumerate(self._structures):
            alike[structure].append(number)
        batches = []
        for numbers in alike.values():
            width = min(self._width, len(numbers))
            # The last point is repeated, so that every batch has the compiled shape.
            padded = numbers + numbers[-1:] * (-len(numbers) % width)
            for start in range(0, len(padded), width):
                for first in range(0, len(self._labels), self._size):
                    rows = slice(first, min(first + self._size, len(self._labels)))
                    batches.append(_BatchIndex(padded[start : start + width], rows))
        return batches

    def _run_together(self, index: _BatchIndex, monitor: Monitor, saved: Saved | None) -> None:
        points, rows = [self._points[number] for number in index.points], index.rows
        simulator = points[0].simulator
        # The last run is repeated too.
        labels = self._labels.take(np.arange(self._size) + rows.start, 0, mode="clip")
        if self._checkpointing is None:
            # A single point, whose runs can go straight to their place.
            out = _outcome(self.values, (0, rows), self._ending)
            simulator.run_batch(points, labels, out, monitor, saved)
            return
        out = simulator.blank(len(points) * self._size)
        simulator.run_batch(points, labels, out, monitor, saved)
        for name, array in _arrays(out, self._ending).items():
            by_point = array.reshape(len(points), self._size, *array.shape[1:])
            self.values[name][index.points, rows] = by_point[:, : rows.stop - rows.start]

    def _run_singly(self, index: _BatchIndex, stopping: Callable[[], bool]) -> None:
        """Finds the points at fault, and gives the others any capacity that they lacked."""

        def watch(share: float) -> None:
            if stopping() and not self._spans_devices:
                raise Stopped

        for number in sorted(set(index.points) - self.failures.keys()):
            simulator, seed = self._points[number]
            try:
                runner = self._runner.for_point(self._enlarged.get(number, simulator))
                outcome = runner.run(seed, self._labels[index.rows], watch)
            except (RunError, NotSupportedError) as error:
                # The larger capacity may not fit in memory, which stops this point alone.
                self.failures[number] = str(error)
                continue
            if runner.simulator is not simulator:
                self._enlarged[number] = runner.simulator
            for name, array in _arrays(outcome, self._ending).items():
                self.values[name][number, index.rows] = array

    def _pause(self, number: int, state: Callable[[], Entries]) -> None:
        if self._abandoned():
            raise Stopped
        if self._checkpointing is None:
            return
        due = time.monotonic() - self._saved_at >= self._checkpointing.seconds
        stopping = self._checkpointing.stopping()
        if self._spans_devices:
            due, stopping = cluster.agree([due, stopping])
        if due or stopping:
            # These names are in checkpoints that users have stored.
            entries = {
                "shape": np.array([self._size, self._width]),
                "lot": np.array(number),
                "structures": np.array(self._structures),
                "failures": np.array(json.dumps(self.failures)),
                "done": self.values,
                **state(),
            }
            if not self._spans_devices or jax.process_index() == 0:
                self._checkpointing.write(entries)
            self._saved_at = time.monotonic()
        if stopping:
            raise Stopped

    def _resume(self, saved: Saved) -> None:
        # Another version or device may group the points otherwise, and a batch's number then
        # stands for other runs. jaxca 0.1.0 did not say how it grouped them.
        structures = saved.arrays.get("structures", np.zeros(len(self._points), int))
        if structures.tolist() != self._structures:
            return
        # Without the results of the finished batches, no batch can be skipped.
        if done := restored(saved, "done", self.values):
            self.values, self._saved = done, saved
            failures = json.loads(saved.arrays["failures"].item())
            self.failures = {int(number): message for number, message in failures.items()}
            self._size, self._width = saved.arrays["shape"].tolist()
            self._first = int(saved.arrays["lot"])


def map_batches(cost: Cost, labels: np.ndarray, run_batch: Callable[[Array], Tree]) -> Tree:
    """The batches as a loop inside traced code. The results have a first axis of batches.

    The last batch is filled up with copies of the last run.
    """
    size = batching.even_size(len(labels), batching.choose(cost, len(labels)).size)
    rows = np.arange(len(labels) + -len(labels) % size).reshape(-1, size)
    with streams.fixed_settings():
        return lax.map(run_batch, labels.take(rows, 0, mode="clip"))


def _numbered_structures(points: Sequence[Point[Simulator]]) -> list[int]:
    """A number for each point, counting from 0, which is equal for those that can share a batch."""
    if len(points) == 1:
        return [0]
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(point.simulator.structure, len(numbers)) for point in points]


def _arrays(outcome: Outcome, ending: str | None) -> dict[str, np.ndarray]:
    if ending is None or outcome.ending_times is None:
        return outcome.values
    return outcome.values | {ending: outcome.ending_times}


def _outcome(
    arrays: dict[str, np.ndarray], index: int | tuple[int, slice], ending: str | None
) -> Outcome:
    """Views of a part of the arrays."""
    values = {name: array[index] for name, array in arrays.items()}
    times = values.pop(ending) if ending else None
    return Outcome(values, times)
