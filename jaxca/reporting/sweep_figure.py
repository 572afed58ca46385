"""A sweep against one or two of its parameters, time, or an observable's own axis."""

import textwrap
from typing import Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.observables import state_names
from jaxca.reporting import plotting
from jaxca.sweeping.endings import RESTRICTED
from jaxca.sweeping.loading import axes_of

_STATISTICS = {
    "mean": "Mean {}",
    "var": "Variance of {}",
    "var_initial": "Variance of {} due to the start",
    "var_order": "Variance of {} due to the order",
    "var_noise": "Variance of {} due to the noise",
}
_MOST_SERIES, _MOST_MARKERS = 12, 60


@plotting.styled()
def plot_sweep(
    result: xr.Dataset,
    x: str,
    y: str | None = None,
    *,
    observable: str | None = None,
    statistic: str = "mean",
    logx: bool = False,
    logy: bool = False,
) -> Figure:
    """A statistic against `x` with 95% bands, or against `x` and `y` as a map.

    Each of these is an axis of the sweep, "time", or an axis of the observable, such as "r". The
    other axes, such as the schedule, give a line or a panel for each value, and time is taken at
    its end. Use `result.sel` first to fix some of them, or to take another time. `logx` and `logy`
    make the figure's axes logarithmic, which leaves out values that are not above 0.
    """
    if not _observables(result):
        raise InputError("plot_sweep draws the result of a sweep, and this has no means of one.")
    statistic = choice("statistic", statistic, _STATISTICS)
    logs = checks.flag("logx", logx), checks.flag("logy", logy)
    swept = [axis for axis in axes_of(result) if axis in result.coords and result[axis].ndim]
    shown = [choice("axis", axis, _drawable_axes(result)) for axis in (x, y) if axis is not None]
    if len(set(shown)) < len(shown):
        raise InputError(f"A map needs two different axes, not {x} twice.")
    own = [axis for axis in shown if axis not in swept]
    observable = _observable(result, observable, own)
    name = f"{observable}_{statistic}"
    if name not in result:
        raise InputError(f"{statistic} needs a sweep with the variance split: give it orders.")
    if "time" in result.dims and "time" not in shown:
        result = result.isel(time=-1)
    data = result[[n for n in (name, f"{name}_low", f"{name}_high") if n in result]]
    for axis, log in zip(shown, logs, strict=False):
        if log:
            data = _above_zero(data, axis)
    others = [str(dim) for dim in data[name].dims if all(dim not in result[a].dims for a in shown)]
    if np.prod([data.sizes[dim] for dim in others]) > _MOST_SERIES:
        raise NotSupportedError(
            f"There are too many values of {', '.join(others)} to draw. Select some first."
        )
    series = {}
    for index in np.ndindex(*(data.sizes[dim] for dim in others)):
        part = data.isel(dict(zip(others, index, strict=True)))
        for axis in own:
            # A smaller grid has fewer distances, and a time mean has no value before its burn-in.
            part = part.dropna(axis, how="all", subset=[name]) if y is None else part
        series[", ".join(_label(part, dim) for dim in others)] = part
    quantity = _STATISTICS[statistic].format(observable)
    if "time" in data.coords and "time" not in shown:
        quantity += f" at time {result['time'].item():g}"
    if y is not None:
        figure = _maps(series, name, shown, quantity, logs)
    elif logy and not (data[name] > 0).any():
        raise InputError(f"{name} has no value above 0, so it cannot have a logarithmic axis.")
    else:
        figure = _lines(series, name, shown[0], quantity, logs)
    missing = int((~result["complete"]).sum())
    note = f" {missing} of {result['complete'].size} points are not complete." if missing else ""
    if f"{observable}{RESTRICTED}_mean" in result and result["censored_mean"].any():
        note += f" Points with censored runs are left out; {observable}{RESTRICTED} has them all."
    runs = result.attrs["realizations"]
    title = f"{result.attrs['name']}, {runs:,} realization{'s' * (runs != 1)} a point.{note}"
    figure.suptitle(textwrap.fill(title, 90))
    return figure


def _drawable_axes(result: xr.Dataset) -> list[str]:
    """The axes of the sweep, then time, then those of the observables."""
    swept = [axis for axis in axes_of(result) if axis in result.coords and result[axis].ndim]
    means = [result[f"{name}_mean"] for name in _observables(result)]
    own = [str(dim) for mean in means for dim in mean.dims if dim in result.indexes]
    return list(dict.fromkeys([*swept, *own]))


def _observables(result: xr.Dataset) -> list[str]:
    names = [str(name).removesuffix("_mean") for name in result if str(name).endswith("_mean")]
    # The runs of a time mean have such a name too.
    return [name for name in names if "realization" not in result[f"{name}_mean"].dims]


def _observable(result: xr.Dataset, asked: str | None, axes: list[str]) -> str:
    """By default, the first that lies along these axes."""
    known = _observables(result)
    along = [name for name in known if set(axes) <= set(result[f"{name}_mean"].dims)]
    name = choice("observable", asked or next(iter(along + known), ""), known)
    if name not in along:
        raise InputError(
            f"{name} does not lie along {' and '.join(axes)}. These do: "
            f"{', '.join(along) or 'none'}."
        )
    return name


def _above_zero(data: xr.Dataset, axis: str) -> xr.Dataset:
    along = data[axis]
    if along.dtype.kind not in "iuf" or not (along > 0).any():
        raise InputError(f"{axis} has no numbers above 0, so it cannot have a logarithmic axis.")
    return data.isel({along.dims[0]: along.values > 0})


def _label(part: xr.Dataset, dim: str) -> str:
    if dim == "schedule":
        return str(part[dim].item())
    if dim == "value" and state_names.COORDINATE in part.coords:
        return str(part[state_names.COORDINATE].item())
    value = part[dim].item()
    return f"{dim} = {float(f'{value:.6g}') if isinstance(value, float) else value}"


def _lines(
    series: dict[str, xr.Dataset], name: str, x: str, quantity: str, logs: tuple[bool, bool]
) -> Figure:
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=quantity)
    for index, part in enumerate(series.values()):
        style = plotting.line_style(index)
        numeric = part[x].dtype.kind in "iuf"
        part = part.sortby(x) if numeric else part
        # Neighbours in a sample differ in other parameters too, so no line joins them.
        joined = numeric and part[x].dims == (x,)
        if not joined:
            style["linestyle"] = "none"
        if logs[1]:
            part = part.where(part[name] > 0)
        marked = not joined or part[x].size <= _MOST_MARKERS
        axes.plot(part[x], part[name], marker="o" if marked else "", markersize=3, **style)
        if f"{name}_low" in part:
            band = axes.fill_between if joined else axes.vlines
            band(
                part[x], part[f"{name}_low"], part[f"{name}_high"], color=style["color"], alpha=0.25
            )
    _scale(axes, logs)
    if len(series) > 1:
        figure.legend(axes.lines, list(series), loc="outside right center")
    return figure


def _maps(
    series: dict[str, xr.Dataset],
    name: str,
    shown: list[str],
    quantity: str,
    logs: tuple[bool, bool],
) -> Figure:
    x, y = shown
    columns = min(len(series), 3)
    rows = -(-len(series) // columns)
    figure = Figure((3.4 * columns + 1.4, 3.2 * rows + 0.5), layout="constrained")
    values = np.concatenate([part[name].values.ravel() for part in series.values()])
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    scale = Normalize(finite.min(), finite.max())
    for number, (label, part) in enumerate(series.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=label, xlabel=x, ylabel=y)
        if part[x].dims == (x,) and part[y].dims == (y,):
            part = part.sortby([axis for axis in shown if part[axis].dtype.kind in "iuf"])
            grid = part[x].values, part[y].values, part[name].transpose(y, x).values
            shading: Literal["flat", "nearest"] = "nearest"
            if any(logs):
                # Matplotlib would put the edges of the cells halfway on a linear scale.
                grid = _edges(grid[0], logs[0]), _edges(grid[1], logs[1]), grid[2]
                shading = "flat"
                _name_cells(axes, part[x].values, part[y].values)
            image: ScalarMappable = axes.pcolormesh(
                *grid, shading=shading, cmap="cividis", norm=scale
            )
        else:
            across, up, colours = (
                a.values.ravel() for a in xr.broadcast(part[x], part[y], part[name])
            )
            image = axes.scatter(across, up, c=colours, s=18, cmap="cividis", norm=scale)
        _scale(axes, logs)
    figure.colorbar(image, ax=figure.axes, label=quantity)
    return figure


def _edges(centres: np.ndarray, log: bool) -> np.ndarray:
    """Of the cells of a map, halfway between their centres. Labels lie at 0, 1, 2, …."""
    places = centres if centres.dtype.kind in "iuf" else np.arange(len(centres))
    places = np.log(places) if log else places
    gaps = np.diff(places) if len(places) > 1 else np.ones(1)
    edges = np.append(places - np.append(gaps[0], np.diff(places)) / 2, places[-1] + gaps[-1] / 2)
    return np.exp(edges) if log else edges


def _name_cells(axes: Axes, across: np.ndarray, up: np.ndarray) -> None:
    for axis, labels in ((axes.xaxis, across), (axes.yaxis, up)):
        if labels.dtype.kind not in "iuf":
            axis.set_ticks(range(len(labels)), labels)


def _scale(axes: Axes, logs: tuple[bool, bool]) -> None:
    if logs[0]:
        plotting.log_scale(axes, "x")
    if logs[1]:
        plotting.log_scale(axes, "y")
    plotting.keep_labels_plain(axes)
