"""What a sweep would take, found by timing a little of it."""

import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from jaxca.simulation.workers import Stopped
from jaxca.sweeping.moments import MOMENTS
from jaxca.sweeping.progress import duration
from jaxca.sweeping.study import Study
from jaxca.sweeping.task import Context, Task
from jaxca.sweeping.tiling import Chunk, inner_runs

_TIMED_GROUPS, _TRIAL_SECONDS = 8, 1.5
_TIMED_POINTS = 4
# What a netCDF file takes before it holds anything.
_FILE_BYTES = 16_000


class Forecast(NamedTuple):
    """Runs, disk and time are for what is still to do."""

    points: int
    runs: int
    chunks: int
    memory_bytes: int
    disk_bytes: int
    seconds: float
    workers: int
    #: The points that were checked. If they are not all, the figures are estimated from them.
    checked: int

    def __str__(self) -> str:
        sampled = f"\nEstimated from {self.checked:,} of the points; the others were not checked."
        return (
            f"{self.points:,} points; {self.runs:,} runs to do, in {self.chunks:,} chunks\n"
            f"Memory: about {self.memory_bytes / 1e6:,.1f} MB, beside what JAX itself takes\n"
            f"Disk: about {self.disk_bytes / 1e6:,.1f} MB\n"
            f"Time: about {duration(self.seconds)} with {self.workers} at a time, from a short "
            f"trial{sampled if self.checked < self.points else ''}"
        )


def forecast(context: Context, chunks: list[Chunk]) -> Forecast:
    study, runs, disk = context.study, 0, 0
    work: dict[int, float] = defaultdict(float)
    examples: dict[int, Chunk] = {}
    for chunk in chunks:
        group = study.group(chunk.points[0])
        own = chunk.runs(group.levels)
        rows = len(chunk.points) * MOMENTS * (1 if study.settings.orders is None else 3)
        runs += own
        disk += _FILE_BYTES + group.output * (own if study.settings.keep == "runs" else rows)
        index = int(study.group_of[chunk.points[0]])
        work[index] += own * group.work
        examples.setdefault(index, chunk)
    workers = max(min(len(study.devices()), len(chunks)), 1)
    timed = sorted(work, key=lambda group: -work[group])[:_TIMED_GROUPS]
    trials = [_trial(context, examples[group], _TRIAL_SECONDS / len(timed)) for group in timed]
    seconds = memory = 0.0
    if trials:
        rates, compiling, planning, needs = np.array(trials).T
        amounts = np.array([work[group] for group in timed])
        seconds = np.sum(amounts / rates) * sum(work.values()) / amounts.sum() / workers
        seconds += compiling.mean() * (len(work) + _unseen_groups(study))
        seconds += planning.mean() * sum(len(chunk.points) for chunk in chunks)
        memory = needs.max() * workers
    points, checked = study.design.size, len(study.checked)
    return Forecast(points, runs, len(chunks), int(memory), disk, float(seconds), workers, checked)


def _unseen_groups(study: Study) -> float:
    """Good and Turing's estimate, from the groups that a sample met only once."""
    once = np.count_nonzero(np.bincount(study.group_of[study.checked]) == 1)
    return once * (study.design.size / len(study.checked) - 1)


def _trial(context: Context, chunk: Chunk, seconds: float) -> tuple[float, float, float, int]:
    """Site updates a second, the seconds to compile and to plan a point, and a worker's memory."""
    study, group = context.study, context.study.group(chunk.points[0])
    alike = study.checked[study.group_of[study.checked] == study.group_of[chunk.points[0]]]
    tried = chunk._replace(points=alike[:_TIMED_POINTS])
    began = time.perf_counter()
    task = Task(context, tried)
    planning = (time.perf_counter() - began) / len(tried.points)
    runner = task.runner()
    size, width, _ = runner.batching
    labels = chunk.labels(group.levels).take(np.arange(size), 0, mode="clip")
    marks = [(time.perf_counter(), 0.0)]

    def report(share: float) -> None:
        marks.append((time.perf_counter(), marks[-1][1] + share))
        if marks[-1][0] - marks[1][0] > seconds:
            raise Stopped

    with suppress(Stopped):
        while True:
            runner.run(task.points[0].seed, labels, report)
    (begun, _), (compiled, first), (ended, last) = marks[0], marks[1], marks[-1]
    output = 3 * group.output * len(chunk.points) * chunk.depth * inner_runs(group.levels)
    rate = max(last - first, 1e-12) * size * group.work / (ended - compiled)
    return rate, compiled - begun, planning, size * width * runner.simulator.cost.bytes + output
