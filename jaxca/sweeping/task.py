"""Computing one chunk on one device, with checkpoints in time."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxca.comparison.censoring import CENSORED
from jaxca.simulation.runner import Checkpointing, PointOutcomes, Runner
from jaxca.sweeping import endings, moments
from jaxca.sweeping.store import Store
from jaxca.sweeping.study import Study
from jaxca.sweeping.tiling import Chunk, inner_runs
from jaxca.sweeping.variables import padded


class Context(NamedTuple):
    """What all tasks of a sweep share."""

    study: Study
    store: Store
    batch_size: int | None
    checkpoint_seconds: float
    stopping: Callable[[], bool]
    #: Told of each further number of site updates.
    report: Callable[[float], None]


class Task:
    """Making it plans the points, which runs the user's code and so is left to the main thread."""

    def __init__(self, context: Context, chunk: Chunk) -> None:
        self.chunk, self._context = chunk, context
        self.points = [context.study.point(number) for number in chunk.points.tolist()]
        self._group = context.study.group(chunk.points[0])

    def run(self) -> xr.Dataset:
        context, chunk, group = self._context, self.chunk, self._group
        work = chunk.runs(group.levels) * group.work
        checkpointing = Checkpointing(
            context.store.read_checkpoint(chunk),
            partial(context.store.write_checkpoint, chunk),
            context.checkpoint_seconds,
            context.stopping,
        )
        outcomes = self.runner().run_points(
            self.points,
            chunk.labels(group.levels),
            lambda share: context.report(share * work),
            checkpointing,
        )
        return self._content(outcomes)

    def runner(self) -> Runner:
        # For the widest chunk of this kind, so that all of them share compiled code.
        runs = self.chunk.depth * inner_runs(self._group.levels)
        with self._context.study.at(self.chunk.points[0]):
            return Runner(
                self.points[0].simulator, runs, self._context.batch_size, len(self.points)
            )

    def _content(self, outcomes: PointOutcomes) -> xr.Dataset:
        study, chunk = self._context.study, self.chunk
        values, failures = outcomes
        levels = [1 if count < 0 else count for count in self._group.levels[1:]]
        ending = self.points[0].simulator.ending
        if ending is not None:
            values[CENSORED] = np.isnan(values[ending])
        if ending is not None and study.settings.keep == "moments":
            values |= endings.summarized(ending, values[ending], study.timeline.times())
        variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
        for name, array in values.items():
            array[list(failures)] = 0
            own: tuple[str, ...] = ("time",) if array.ndim > 2 else ()
            if name in study.variables:
                own += tuple(study.variables[name]["dims"])
                array = padded(
                    array, study.variables_at(chunk.points[0])[name], study.variables[name]
                )
            runs = array.reshape(len(array), -1, *levels, *array.shape[2:])
            variables[name] = ("point", "realization", "order", "noise", *own), runs
            if study.settings.keep == "moments":
                summed = moments.of_runs(runs, study.settings.orders is not None)
                variables[name] = ("point", "quantity", "moment", *own), summed
        errors = np.array([failures.get(number, "") for number in range(len(self.points))])
        coordinates = {
            "point": chunk.points,
            "error": ("point", errors),
            "engine": ("point", [point.simulator.method for point in self.points]),
        }
        attributes: dict[str, object] = {"first": chunk.first, "end": chunk.end}
        for point in self.points:
            attributes |= point.simulator.method_remarks
        return xr.Dataset(variables, coordinates, attributes)
