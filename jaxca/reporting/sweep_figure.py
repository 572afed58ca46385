"""A sweep against one parameter or two."""

import textwrap

import numpy as np
import xarray as xr
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.observables import state_names
from jaxca.reporting import plotting
from jaxca.sweeping.loading import axes_of

_STATISTICS = {
    "mean": "Mean {}",
    "var": "Variance of {}",
    "var_initial": "Variance of {} due to the start",
    "var_order": "Variance of {} due to the order",
    "var_noise": "Variance of {} due to the noise",
}
_MOST_SERIES = 12


@plotting.styled()
def plot_sweep(
    result: xr.Dataset,
    x: str,
    y: str | None = None,
    *,
    observable: str | None = None,
    statistic: str = "mean",
) -> Figure:
    """A statistic at the last time: against `x` with 95% bands, or against `x` and `y` as a map.

    The other axes, such as the schedule, give a line or a panel for each value. Use `result.sel`
    first to fix some of them, or to take another time.
    """
    statistic = choice("statistic", statistic, _STATISTICS)
    known = [str(name).removesuffix("_mean") for name in result if str(name).endswith("_mean")]
    observable = choice("observable", observable or next(iter(known), ""), known)
    name = f"{observable}_{statistic}"
    if name not in result:
        raise InputError(f"{statistic} needs a sweep with the variance split: give it orders.")
    result = result.isel(time=-1) if "time" in result.dims else result
    axes_names = [axis for axis in axes_of(result) if axis in result.coords and result[axis].ndim]
    shown = [choice("axis", axis, axes_names) for axis in (x, y) if axis is not None]
    if len(set(shown)) < len(shown):
        raise InputError(f"A map needs two different axes, not {x} twice.")
    data = result[[n for n in (name, f"{name}_low", f"{name}_high") if n in result]]
    others = [str(dim) for dim in data[name].dims if all(dim not in result[a].dims for a in shown)]
    if np.prod([data.sizes[dim] for dim in others]) > _MOST_SERIES:
        raise NotSupportedError(
            f"There are too many values of {', '.join(others)} to draw. Select some first."
        )
    series = {}
    for index in np.ndindex(*(data.sizes[dim] for dim in others)):
        part = data.isel(dict(zip(others, index, strict=True)))
        series[", ".join(_label(part, dim) for dim in others)] = part
    when = f" at time {result['time'].item():g}" if "time" in data.coords else ""
    quantity = _STATISTICS[statistic].format(observable) + when
    figure = (
        _lines(series, name, shown[0], quantity)
        if y is None
        else _maps(series, name, shown, quantity)
    )
    missing = int((~result["complete"]).sum())
    note = f" {missing} of {result['complete'].size} points are not complete." if missing else ""
    title = f"{result.attrs['name']}, {result.attrs['realizations']:,} realizations a point.{note}"
    figure.suptitle(textwrap.fill(title, 90))
    return figure


def _label(part: xr.Dataset, dim: str) -> str:
    if dim == "schedule":
        return str(part[dim].item())
    if dim == "value" and state_names.COORDINATE in part.coords:
        return str(part[state_names.COORDINATE].item())
    return f"{dim} = {part[dim].item()}"


def _lines(series: dict[str, xr.Dataset], name: str, x: str, quantity: str) -> Figure:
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
        axes.plot(part[x], part[name], marker="o", markersize=3, **style)
        if f"{name}_low" in part:
            band = axes.fill_between if joined else axes.vlines
            band(
                part[x], part[f"{name}_low"], part[f"{name}_high"], color=style["color"], alpha=0.25
            )
    if len(series) > 1:
        figure.legend(axes.lines, list(series), loc="outside right center")
    return figure


def _maps(series: dict[str, xr.Dataset], name: str, shown: list[str], quantity: str) -> Figure:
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
            image: ScalarMappable = axes.pcolormesh(
                *grid, shading="nearest", cmap="cividis", norm=scale
            )
        else:
            across, up, colours = (
                a.values.ravel() for a in xr.broadcast(part[x], part[y], part[name])
            )
            image = axes.scatter(across, up, c=colours, s=18, cmap="cividis", norm=scale)
    figure.colorbar(image, ax=figure.axes, label=quantity)
    return figure
