"""`load`: a sweep's chunks as one Dataset."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import xarray as xr

from jaxca._support import checks, memory
from jaxca.comparison.censoring import CENSORED
from jaxca.errors import InputError
from jaxca.observables import state_names, time_mean
from jaxca.rules import BooleanNetwork
from jaxca.spaces import labels
from jaxca.sweeping import endings, moments, outcomes
from jaxca.sweeping.coverage import Coverage, Piece
from jaxca.sweeping.store import Damaged, Store
from jaxca.sweeping.tiling import Chunk


def load(folder: str | PathLike[str], runs: bool = True) -> xr.Dataset:
    """What `sweep` has stored, finished or not, along its axes and then realization and time.

    Each observable NAME comes with NAME_mean, its 95% limits and NAME_var, and any variance split.
    `complete` marks the finished points, `finished` counts their realizations, and what is missing
    is NaN. With `runs=False` single runs are left out, which takes far less memory.

    If runs may stop early, the means of NAME_restricted, NAME_survival and `censored` allow for
    censoring, where NAME is absorption_time or stopping_time. The runs also give its quartiles.
    """
    store, runs = Store(folder), checks.flag("runs", runs)
    if store.folder.is_file():
        raise InputError(
            f"{store.folder} is a file, and load reads the folder of a sweep. Open a saved result "
            "with xarray.load_dataset, or with pandas.read_csv if it is a CSV file."
        )
    if not store.read():
        raise InputError(f"{store.folder} is no sweep: it has no manifest.json.")
    result, _ = assemble(store, Coverage(store, store.realizations).pieces(store.chunks()), runs)
    if (missing := int((~result["complete"]).sum())) > 0:
        causes = " ".join(result.attrs.get(key, "") for key in ("damaged", "failures"))
        warnings.warn(
            f"{missing:,} of {result['complete'].size:,} points in {store.folder} are not "
            "complete. "
            f"{causes}".strip(),
            stacklevel=2,
        )
    return result


def axes_of(result: xr.Dataset) -> list[str]:
    """The axes that were swept. Any other kind of result has none."""
    return list(filter(None, result.attrs.get("axes", "").split(",")))


def assemble(
    store: Store, pieces: list[Piece], runs: bool
) -> tuple[xr.Dataset, list[tuple[Path, str]]]:
    """The result, and each damaged file with what is wrong. Every file is read once."""
    collector, damaged = _Collector(store, runs), []
    by_file = defaultdict(list)
    # A point's realizations go in order, so that its moments always round alike.
    for piece in sorted(pieces, key=lambda piece: piece.stored.first):
        by_file[store.path(piece.stored)].append(piece)
    for own in by_file.values():
        stored = own[0].stored
        try:
            content = store.read_chunk(stored)
        except Damaged as error:
            damaged.append((store.path(stored), str(error)))
            collector.damaged.append(f"{error}; run the sweep again to compute it anew.")
            continue
        if content is None:
            continue
        for _, used in own:
            start = np.searchsorted(stored.points, used.points[0])
            part = {
                "point": slice(start, start + len(used.points)),
                "realization": slice(used.first - stored.first, used.end - stored.first),
            }
            collector.add(used, content.isel(part, missing_dims="ignore"))
    return collector.dataset(), damaged


class _Collector:
    def __init__(self, store: Store, runs: bool) -> None:
        self._manifest, self._points, study = store.manifest, store.points, store.manifest["study"]
        self._wanted, self._split = store.realizations, study["orders"] is not None
        self._has_runs, count = study["keep"] == "runs", self._points["seed"].size
        times = len(self._manifest["times"])
        #: For each variable, its own dimensions, their sizes and its type.
        self._variables = {
            name: (("time", *item["dims"]), (times, *item["shape"]), item["type"])
            for name, item in self._manifest["variables"].items()
        }
        self._ending = endings.name_in(study)
        if self._ending:
            self._variables |= {self._ending: ((), (), "float64"), CENSORED: ((), (), "bool")}
        inner = np.max(np.maximum(self._manifest["levels"], 1), axis=0)[1:].tolist()
        kept = {
            name: (count, self._wanted, *inner, *own)
            for name, (_, own, _) in self._variables.items()
        }
        kept = kept if runs and self._has_runs else {}
        if self._ending:
            self._variables |= {
                self._ending + endings.RESTRICTED: ((), (), "float64"),
                self._ending + endings.SURVIVAL: (("time",), (times,), "bool"),
            }
        # The moments of whole grids are worth their memory only where they are all there is.
        summed = {
            name: (count, 3 if self._split else 1, moments.MOMENTS, *own)
            for name, (dims, own, _) in self._variables.items()
            if not self._has_runs
            or not set(dims) & {"x", "node", "site"}
            or BooleanNetwork.headline in name
        }
        sizes = [math.prod(s) * np.dtype(self._variables[n][2]).itemsize for n, s in kept.items()]
        memory.require(
            sum(sizes) + 24 * sum(map(math.prod, summed.values())),
            f"Loading {store.folder}",
            "Load it with runs=False, or read its chunks one at a time.",
        )
        self._runs = {
            name: np.zeros(shape, self._variables[name][2]) for name, shape in kept.items()
        }
        self._present = np.zeros((count, self._wanted, *inner) if kept else 0, bool)
        self._moments = {name: np.zeros(shape) for name, shape in summed.items()}
        self._finished = np.zeros(count, np.int64)
        self._errors: dict[int, str] = {}
        self._engines: set[str] = set()
        self._not_compiled: set[str] = set()
        self.damaged: list[str] = []

    def add(self, chunk: Chunk, content: xr.Dataset) -> None:
        errors = content["error"].values
        self._errors |= {int(p): str(e) for p, e in zip(chunk.points, errors, strict=True) if e}
        self._engines |= set(content["engine"].values.tolist())
        if "not_compiled" in content.attrs:
            self._not_compiled.add(content.attrs["not_compiled"])
        points = chunk.points[good := errors == ""]
        if not len(points):
            return
        for name, values in self._values(content, good):
            if name in self._runs:
                place = (points, slice(chunk.first, chunk.end), *map(slice, values.shape[2:4]))
                self._runs[name][place], self._present[place] = values, True
            if name in self._moments:
                if self._has_runs:
                    own = moments.of_runs(values, self._split)
                else:
                    own = moments.completed(values)
                before = self._moments[name][points], self._finished[points]
                self._moments[name][points] = moments.merged(*before, own, chunk.end - chunk.first)
        self._finished[points] += chunk.end - chunk.first

    def _values(self, content: xr.Dataset, good: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """The runs or the moments of each variable, at the points of a chunk that did not fail."""
        for name in self._variables:
            if name in content:
                yield name, content[name].values[good]
        if self._ending is None or self._ending + endings.SURVIVAL in content:
            return
        ending_times, times = content[self._ending].values[good], np.array(self._manifest["times"])
        if self._has_runs:
            yield from endings.summarized(self._ending, ending_times, times).items()
        else:
            # These moments are older than those two. They are NaN if some run was censored.
            yield self._ending + endings.RESTRICTED, ending_times
            yield (
                self._ending + endings.SURVIVAL,
                np.full((*ending_times.shape, len(times)), np.nan),
            )

    def dataset(self) -> xr.Dataset:
        seeds, variables = self._points["seed"], {}

        def put(name: str, own: tuple[str, ...], values: np.ndarray) -> None:
            variables[name] = (*seeds.dims, *own), values.reshape((*seeds.shape, *values.shape[1:]))

        quartiles = {}
        if self._ending in self._runs:
            quartiles = endings.quartiles(self._ending, self._runs[self._ending], self._present)
        for name, values in self._runs.items():
            if not self._present.all():
                values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
                values[~self._present] = np.nan
            # An axis may have the name of a level, as the noise of noisy Life does.
            levels = ("order", "noise") if self._split else ()
            nested = [f"{n}_draw" if n in self._points.coords else n for n in levels]
            put(
                name,
                ("realization", *nested, *self._variables[name][0]),
                values if nested else values[:, :, 0, 0],
            )
        for name in self._moments:
            for statistic, values in self._statistics(name).items():
                put(f"{name}_{statistic}", self._variables[name][0], values)
        for name, values in quartiles.items():
            put(name, (), values)
        put("finished", (), self._finished)
        put("complete", (), self._finished == self._wanted)
        coordinates = {
            **self._points.coords,
            "seed": seeds.variable,
            "time": self._manifest["times"],
        }
        result = xr.Dataset(variables, coordinates, self._attributes())
        counted = {
            d: np.arange(result.sizes[d]) for d in ("realization", "value") if d in result.dims
        }
        for name, variable in self._manifest["variables"].items():
            if "power" in variable and name in result:
                result[name].attrs[time_mean.POWER] = variable["power"]
            for axis, stored in variable.get("coordinates", {}).items():
                counted[axis] = np.array(stored)
        if "node" in result.dims and "nodes" in self._manifest:
            counted["node"] = labels.from_json(self._manifest["nodes"])
        result = result.assign_coords(counted)
        return state_names.attach(result, self._manifest.get("state_names", []))

    def _statistics(self, name: str) -> dict[str, np.ndarray]:
        summed, groups = self._moments[name], self._points["group"].values.ravel()
        found: dict[str, np.ndarray] = defaultdict(lambda: np.full(summed[:, 0, 0].shape, np.nan))
        kinds, kind_of = np.unique(
            np.column_stack([self._finished, groups]), axis=0, return_inverse=True
        )
        for index, (count, group) in enumerate(kinds.tolist()):
            alike, levels = kind_of.ravel() == index, self._manifest["levels"][group]
            known = outcomes.recalled(self._manifest, group, name)
            statistics = moments.summary(summed[alike], max(count, 1), levels, *known)
            for statistic, values in statistics.items():
                found[statistic][alike] = values if count else np.nan
        return found

    def _attributes(self) -> dict[str, object]:
        manifest, study = self._manifest, self._manifest["study"]
        attributes = {
            **manifest["facts"],
            **{key: study[key] for key in ("design", "random_numbers", "keep")},
            **{
                f"first_{part}": study[part] for part in ("rule", "space", "start") if part in study
            },
            "axes": ",".join(study["axes"]),
            "observables": ",".join(manifest["variables"]),
            "realizations": self._wanted,
            "engine": ",".join(sorted(self._engines)),
            "format_version": manifest["format_version"],
        }
        if "schedule" not in study["axes"]:
            attributes["schedule"] = manifest["first_schedule"]
            attributes["schedule_description"] = study["schedule"].partition(": ")[2]
        if "stop_when" in study:
            attributes["stop_when"] = study["stop_when"]
        if "code of the rule" in study:
            attributes.setdefault("rule_digest", study["code of the rule"])
        if self._not_compiled:
            attributes["not_compiled"] = " ".join(sorted(self._not_compiled))
        if self.damaged:
            attributes["damaged"] = self.damaged[0]
        if self._errors:
            first, seeds = min(self._errors), self._points["seed"]
            point = seeds[np.unravel_index(first, seeds.shape)] if seeds.ndim else seeds
            name = ", ".join(f"{axis}={point[axis].item()}" for axis in study["axes"])
            attributes["failures"] = (
                f"{len(self._errors):,} of {seeds.size:,} points failed. At "
                f"{name or 'the only point'}: {self._errors[first]}"
            )
        return attributes
