"""What `jaxca sweep` does."""

import inspect
import sys
from collections import defaultdict
from collections.abc import Hashable
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import xarray as xr

import jaxca
from jaxca._support import checks
from jaxca.cli import builders, networks
from jaxca.cli.commands import INTERRUPTED
from jaxca.cli.options import Options
from jaxca.cli.output import refresh
from jaxca.cli.settings import CommandRequest
from jaxca.cli.study_file import RUN_KEYS
from jaxca.errors import InputError, NotSupportedError, spelling, unknown
from jaxca.io import storage
from jaxca.rules import BooleanNetwork
from jaxca.schedules import Schedule
from jaxca.simulation import interrupts
from jaxca.simulation.kinds import AnyModel, kind_of
from jaxca.simulation.lattice import OTHER_AXES
from jaxca.simulation.schedule_lists import SCHEDULE_AXES
from jaxca.sweeping.forecast import Forecast
from jaxca.sweeping.loading import axes_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETTINGS = (
    "realizations",
    "times",
    "stop_at_absorption",
    "stop_when",
    "engine",
    "batch_size",
    "shard",
    "points",
    "design",
    "samples",
    "random_numbers",
    "keep",
    "checkpoint_seconds",
    "chunk_runs",
)
_MODEL_KEYS = ("neighborhood", "radius", "boundary", "outside", "mask", "pattern", "room")


@interrupts.sigterm_as_ctrl_c()
def sweep(options: Options) -> int:
    """Gives the exit status."""
    request = CommandRequest(options)
    given = request.settings
    arguments = request.arguments(*_SETTINGS)
    axes = dict(given.get("axes", {}))
    named = given.get("schedule")
    if named and (options["schedule"] or "schedule" not in axes):
        axes["schedule"] = named
    if isinstance(axes.get("schedule"), list):
        axes["schedule"] = [_respelt(request.schedule(str(name))) for name in axes["schedule"]]
    if len(axes.get("schedule", ())) == 1 and "schedule" not in given.get("axes", {}):
        arguments["schedule"] = axes.pop("schedule")[0]
    for delay in given.keys() & {"observation_delay", "execution_delay"}:
        axes.setdefault(delay, [given[delay]])
    out = options["out"] or Path(f"{request.name}-sweep")
    try:
        result = jaxca.sweep(
            _Models(request, axes, given.get("points", [])),
            axes,
            out,
            dry_run=options["dry_run"],
            progress=not options["quiet"] and jax.process_index() == 0,
            **arguments | given.get("split", {}),
        )
    except KeyboardInterrupt:
        print(
            f"Interrupted. What was done is in {out}, and the same command resumes.",
            file=sys.stderr,
        )
        return INTERRUPTED
    if isinstance(result, Forecast):
        print(storage.to_json(result._asdict()) if options["json"] else result)
    elif jax.process_index() == 0:
        _report(result, Path(out).expanduser(), options)
    return 0


def _respelt(schedule: str | Schedule) -> str | Schedule:
    if not isinstance(schedule, str):
        return schedule
    name, colon, rest = schedule.partition(":")
    return spelling(name) + colon + rest.strip()


class _Models:
    """The model at a point, from the study file with some of its keys replaced."""

    __name__ = "of the study"

    def __init__(
        self, request: CommandRequest, axes: dict[str, Any], points: list[dict[str, object]]
    ) -> None:
        self._request = request
        names = [*axes, *(points[0] if points else ())]
        request.refuse_options_for(names)
        if request.function is not None:
            #: The axes that are the model's own, as `Maker` asks.
            self.names = set(inspect.signature(request.function).parameters)
            return
        # Without its graph a model may not stand, and the graph may be given only as an axis.
        graphs = axes.get("graph") or [point["graph"] for point in points[:1] if "graph" in point]
        self._first = request.model(graph=graphs[0]) if graphs else request.model()
        self.names = set(kind_of(self._first).parameters())
        if request.built_in:
            self.names |= {*builders.settings_of(request.built_in)}
        is_lattice = isinstance(self._first, jaxca.Model)
        others = (*OTHER_AXES, *_MODEL_KEYS, *networks.KEYS) if is_lattice else SCHEDULE_AXES
        known = sorted({*self.names, *others})
        stray = [name for name in names if spelling(name) not in map(spelling, known)]
        if stray and "rule" not in names:
            name = stray[0]
            if near := get_close_matches(name, RUN_KEYS, 1, 0.8):
                raise InputError(f"{name} is no axis. Did you mean {near[0]!r}, under [run]?")
            raise unknown("key in [sweep]", name, known)

    def __call__(self, **point: object) -> AnyModel:
        request = self._request
        own = {"initial_density", "size"} - self.names
        if not request.is_script and not request.built_in and "size" in point:
            # One number is the side along each of the model's own axes.
            size = checks.sides(point["size"])
            own.discard("size")
            point["size"] = [size] * len(self._first.space.shape) if isinstance(size, int) else size
        parts = {key: point.pop(key) for key in own.intersection(point)}
        model = request.model(**point)
        return kind_of(model).varied(parts) if parts else model


def _report(result: xr.Dataset, folder: Path, options: Options) -> None:
    done = int(result["complete"].sum())
    points = result["complete"].size
    summary = {**result.attrs, "points": points, "complete": done, "files": [str(folder)]}
    try:
        if done == points or options["plot"]:
            summary["files"] += _summarize(result, folder, options)
    finally:
        runs = result.attrs["realizations"]
        where = " in this shard" if done < points else ""
        text = (
            f"{done:,} of {points:,} points are complete{where}, with "
            f"{runs:,} realization{'s' * (runs != 1)} each and "
            f"{result.attrs['random_numbers']} random numbers.\n"
            f"Saved {', '.join(summary['files'])}"
        )
        print(storage.to_json(summary) if options["json"] else text)


def _summarize(result: xr.Dataset, folder: Path, options: Options) -> list[str]:
    """Tables of the last time, and a figure if one is asked for or plainly fits."""
    files = [
        refresh(folder / name, partial(storage.write_table, table, overwrite=False))
        for name, table in _tables(result.isel(time=-1)).items()
    ]
    if (figure := _figure(result, options)) is not None:
        write = partial(storage.write_figure, figure, overwrite=False)
        files.append(refresh(folder / "sweep.png", write))
    return list(map(str, files))


def _tables(final: xr.Dataset) -> dict[str, xr.Dataset]:
    """By file name: the single numbers, and the values along each set of an observable's axes."""
    swept = final["complete"].dims
    named_axes = set(final.indexes) - {"value", "node"}
    columns: dict[str, list[Hashable]] = defaultdict(list)
    for name, array in final.data_vars.items():
        own = [str(dim) for dim in array.dims if dim not in swept]
        of_network = own == ["node"] and str(name).startswith(BooleanNetwork.headline)
        if named_axes.issuperset(own) or of_network:
            columns["-".join(["summary", *own]) + ".csv"].append(name)
    return {file: final[names] for file, names in columns.items()}


def _figure(result: xr.Dataset, options: Options) -> "Figure | None":
    axes = axes_of(result)
    numeric = [axis for axis in axes if result[axis].dtype.kind in "iuf" and result[axis].size > 1]
    shown = numeric[:2] or axes[:1]
    if options["plot"]:
        shown = options["plot"].split(",")
        if len(shown) > 2:
            raise InputError("--plot takes one axis or two.")
    style = options["statistic"], options["plot_observable"], options["logx"], options["logy"]
    requested = options["plot"] or any(style)
    drawable = axes and any(str(name).endswith("_mean") for name in result)
    if not requested and not drawable:
        return None
    try:
        return jaxca.plot_sweep(
            result,
            *shown or ["time"],
            observable=options["plot_observable"],
            statistic=options["statistic"] or "mean",
            logx=options["logx"],
            logy=options["logy"],
        )
    except NotSupportedError:
        if requested:
            raise
        return None
