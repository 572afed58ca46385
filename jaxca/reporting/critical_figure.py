"""The figure of a critical point: the crossing of the cumulants, or the decay."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxca.reporting import plotting

_COLUMNS = 3


@plotting.styled()
def draw(summary: xr.Dataset, curves: dict[str, xr.Dataset]) -> Figure:
    """A panel for each schedule, and with several one that sets their estimates side by side."""
    parameter = summary.attrs["parameter"]
    panels = len(curves) + (len(curves) > 1)
    columns = 2 if panels == 4 else min(panels, _COLUMNS)
    rows = -(-panels // columns)
    figure = Figure((4.6 * columns, 3.6 * rows), layout="constrained")
    for number, (label, own) in enumerate(curves.items(), 1):
        panel(figure.add_subplot(rows, columns, number), label, own, summary.sel(schedule=label))
    if len(curves) > 1:
        _estimates(figure.add_subplot(rows, columns, panels), summary, parameter)
    return figure


def panel(axes: Axes, title: str, curves: xr.Dataset, row: xr.Dataset) -> None:
    """The curves of one schedule, with its row of the summary."""
    parameter = row.attrs["parameter"]
    (_crossing if "cumulant" in curves else _decay)(axes, curves, row, parameter)
    found = f"{parameter} = {row['estimate']:.5g}" if row["found"] else "no critical point found"
    axes.set_title(f"{title}: {found}")


def _crossing(axes: Axes, curves: xr.Dataset, row: xr.Dataset, parameter: str) -> None:
    for index, size in enumerate(curves["size"].values):
        own = curves.sel(size=size)
        axes.errorbar(
            own[parameter],
            own["cumulant"],
            own["cumulant_error"],
            marker="o",
            markersize=3,
            linewidth=1,
            label=f"size {size}",
            **plotting.line_style(index),
        )
    if row["found"]:
        axes.axvline(float(row["estimate"]), color="#777777", linewidth=0.8)
        limits = float(row["low"]), float(row["high"])
        axes.axvspan(*limits, color="#777777", alpha=0.15, linewidth=0, label="95% interval")
    axes.set(xlabel=parameter, ylabel=f"Binder cumulant of {curves.attrs['observable']}")
    axes.locator_params(axis="x", nbins=6)
    axes.legend()


def _decay(axes: Axes, curves: xr.Dataset, row: xr.Dataset, parameter: str) -> None:
    values, times = curves[parameter].values, curves["time"].values
    for value, shade in zip(values, np.linspace(0, 0.9, len(values)), strict=True):
        own, colour = curves.sel({parameter: value}), colormaps["viridis"](shade)
        mean = own["mean"].where(own["mean"] > 0)
        axes.plot(times, mean, color=colour, linewidth=1.2, label=f"{value:.6g}")
        low, high = mean - own["mean_error"], mean + own["mean_error"]
        axes.fill_between(times, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.set(xscale="log", xlabel="time", ylabel=f"mean {curves.attrs['observable']}")
    axes.set_xticks(2 ** np.arange(np.ceil(np.log2(times[0])), np.log2(times[-1]) + 0.01))
    axes.set_xticks([], minor=True)
    plotting.plain_ticks(axes.xaxis)
    positive = curves["mean"].values[curves["mean"].values > 0]
    if positive.size:
        axes.set_yscale("log")
        axes.set_ylim(positive.min() / 1.1, positive.max() * 1.1)
        if positive.max() < 30 * positive.min():
            # Less than two decades would have one label, or none.
            ticks = np.geomspace(positive.min(), positive.max(), 5)
            axes.set_yticks([float(f"{tick:.2g}") for tick in ticks])
            axes.set_yticks([], minor=True)
        plotting.plain_ticks(axes.yaxis)
    axes.legend(title=parameter, fontsize=7)


def _estimates(axes: Axes, summary: xr.Dataset, parameter: str) -> None:
    places = np.arange(summary.sizes["schedule"])
    axes.hlines(places, summary["low"], summary["high"], color="black")
    axes.plot(summary["estimate"], places, "o", color="black")
    axes.set_yticks(places, summary["schedule"].values.tolist())
    axes.set(ylim=(len(places) - 0.5, -0.5), xlabel=f"critical {parameter}, with 95% interval")
    axes.locator_params(axis="x", nbins=5)
    axes.set_title(f"Verdict: {summary.attrs['verdict']}")
