"""The runs of a search. Each scan is a sweep in a store of its own, and so resumes like one."""

import json
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import xarray as xr

from jaxca import streams
from jaxca._support import checks
from jaxca.engines import Engine
from jaxca.errors import InputError, first_line
from jaxca.io import storage
from jaxca.model import Model
from jaxca.observables.names import Observed
from jaxca.schedules import Schedule
from jaxca.simulation.planning import check_model
from jaxca.sweeping.loading import load
from jaxca.sweeping.points import Maker, ModelSource, ScheduleSource
from jaxca.sweeping.run import sweep

#: The side of a grid, its sides, or None for the model as it is.
Size = int | tuple[int, ...] | None

_QUESTION_FILE = "search.json"
# A sweep of fewer site updates is over before its own progress line could say anything.
_LONG_SWEEP = 2**32


class Family(NamedTuple):
    """A model under one schedule, as a function of the parameter and the size."""

    model: ModelSource
    schedule: ScheduleSource
    parameter: str

    def axes(self, values: list[float], size: Size) -> dict[str, list[float] | list[Size]]:
        return {self.parameter: values} | ({} if size is None else {"size": [size]})

    def at(self, value: float, size: Size) -> tuple[Model, Schedule]:
        point = {name: along[0] for name, along in self.axes([value], size).items()}
        kind, schedule = Maker(self.model, self.schedule, [], list(point))(point)
        return check_model(kind.model, "critical_point"), cast(Schedule, schedule)


class ScanStores(NamedTuple):
    """Where and how the scans under one schedule are run."""

    family: Family
    label: str
    folder: Path
    seed: int
    engine: str | Engine
    batch_size: int | None
    progress: bool

    def runs(
        self, values: np.ndarray, size: Size, times: np.ndarray, count: int, observe: Observed
    ) -> xr.Dataset:
        """The first `count` runs at each value, along (realization, parameter, time).

        The store and the seed follow from what is asked for. Other values therefore get
        independent runs, and a larger `count` adds to the runs that there are.
        """
        family = self.family
        key = streams.digest((self.label, family.parameter, values.tolist(), size, times.tolist()))
        store = self.folder / re.sub(r"[^\w-]", "_", self.label)[:40] / f"{key:016x}"
        space = family.at(values[0], size)[0].space
        if self.progress:
            print(
                f"{self.label}: {family.parameter} from {values[0]:.6g} to {values[-1]:.6g}, "
                f"{space.size:,} sites, {count:,} runs at each value up to time {times[-1]:,}",
                file=sys.stderr,
            )
        sweep(
            family.model,
            family.axes(values.tolist(), size),
            store,
            schedule=family.schedule,
            times=times,
            realizations=count,
            seed=streams.child_seed(self.seed, key),
            observe=observe,
            engine=self.engine,
            batch_size=self.batch_size,
            progress=self.progress
            and len(values) * count * int(times[-1]) * space.size > _LONG_SWEEP,
        )
        result = load(store).isel(realization=slice(count), size=0, missing_dims="ignore")
        return result.transpose("realization", family.parameter, "time", ...)


def claim_folder(folder: Path, question: Mapping[str, object], seed: int | None) -> int:
    """Refuse a folder that holds another search, and give the seed.

    With no `seed` that is the one with which the folder was begun, or else a fresh one. The rest of
    the model is checked by each sweep, as it resumes.
    """
    path = folder / _QUESTION_FILE
    if not path.exists():
        seed = streams.resolve_seed(seed)
        storage.write_json({**question, "seed": seed}, storage.check_writable(path, False), False)
        return seed
    try:
        stored = dict(json.loads(path.read_bytes()))
        first_seed = checks.whole("The seed", stored["seed"], 0, 2**64 - 1)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}") from error
    asked = {**question, "seed": first_seed if seed is None else streams.resolve_seed(seed)}
    for key, now in asked.items():
        if stored.get(key) != now:
            raise InputError(
                f"{folder} holds another search: the {key} was {stored.get(key)} and is now {now}. "
                "Undo the change, or choose a new folder."
            )
    return first_seed
