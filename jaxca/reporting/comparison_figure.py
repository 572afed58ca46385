"""The figure of a comparison."""

import textwrap

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from jaxca.reporting import plotting
from jaxca.reporting.contents import SOURCES, ComparisonContents

_SOURCE_COLOURS = {"initial": "#BBBBBB", "order": "#D55E00", "noise": "#56B4E9"}


@plotting.styled()
def draw(study: ComparisonContents) -> Figure:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    layout = figure.add_gridspec(2, 1)
    for row, fill in enumerate((_over_time, _at_the_end)):
        fill(figure.add_subfigure(layout[row]), study)
    title = f"{study.summary.attrs['model']}. Verdict: {study.verdict}"
    figure.suptitle(textwrap.fill(title, 130), fontsize=11)
    return figure


@plotting.styled()
def rows(study: ComparisonContents) -> dict[str, Figure]:
    """The parts of the figure, and the final distributions, each on its own."""
    heights = {"curves": 3.5, "split": max(3, 0.25 * study.shifts.sizes["pair"])}
    heights["distributions"] = 0.6 + 1.0 * study.summary.sizes["schedule"]
    figures = {name: Figure((11, height), layout="constrained") for name, height in heights.items()}
    for figure, fill in zip(figures.values(), (_over_time, _at_the_end, _finals), strict=True):
        fill(figure, study)
    return figures


def _over_time(figure: FigureBase, study: ComparisonContents) -> None:
    means, orders = figure.subplots(1, 2)
    name = study.summary.attrs["observable"]
    _curves(means, study.curves, "mean")
    means.set(title="Mean, with 95% bands", ylabel=f"mean {name}")
    _curves(orders, study.curves, "var_order")
    orders.set(title="Variance due to the order, with 95% bands", ylabel=f"variance of {name}")
    labels = study.curves["schedule"].values
    figure.legend(means.lines, labels, loc="outside lower center", ncols=min(len(labels), 6))


def _at_the_end(figure: FigureBase, study: ComparisonContents) -> None:
    split, shifts = figure.subplots(1, 2)
    facts = study.summary.attrs
    subject = f"{facts['observable']} at time {facts['time']:g}"
    _split(split, study.summary)
    split.set(xlabel=f"variance of {subject}", ylabel="schedule")
    _shifts(shifts, study.shifts, facts.get("tolerance"))
    shifts.set(xlabel=f"shift of the mean {subject}", ylabel="change of schedule")


def _finals(figure: FigureBase, study: ComparisonContents) -> None:
    facts = study.summary.attrs
    samples = {label: runs[np.isfinite(runs)] for label, runs in study.finals.items()}
    levels = np.unique(np.concatenate(list(samples.values())))
    edges = np.linspace(0, 1, 2)
    if len(levels):
        # Each bin spans the same number of possible values, or counts would show false teeth.
        gap = np.diff(levels).min() if len(levels) > 1 else 1.0
        width = gap * np.ceil(np.ptp(levels) / gap / 120 + 1e-9)
        edges = np.arange(levels[0] - gap / 2, levels[-1] + width, width)
    column = figure.subplots(len(samples), sharex=True, squeeze=False)[:, 0]
    for index, (axes, (label, sample)) in enumerate(zip(column, samples.items(), strict=True)):
        shares = np.histogram(sample, edges)[0] / max(len(sample), 1)
        axes.stairs(shares, edges, fill=True, color=plotting.line_style(index)["color"])
        axes.set_title(f"{label} ({len(sample):,} runs)", loc="left", fontsize=9)
        axes.set_ylabel("share\nof runs")
    column[-1].set_xlabel(f"{facts['observable']} at time {facts['time']:g}")


def _curves(axes: Axes, curves: xr.Dataset, name: str) -> None:
    for index in range(curves.sizes["schedule"]):
        curve = curves.isel(schedule=index)
        style = plotting.line_style(index)
        axes.plot(curve["time"], curve[name], **style)
        band = curve[f"{name}_low"], curve[f"{name}_high"]
        axes.fill_between(curve["time"], *band, color=style["color"], alpha=0.2, linewidth=0)
    axes.set_xlabel("time")
    axes.ticklabel_format(axis="y", scilimits=(-3, 4))


def _split(axes: Axes, summary: xr.Dataset) -> None:
    levels = [level for level in SOURCES if summary[f"{level}s"].max() > 1]
    rows = np.arange(summary.sizes["schedule"])
    for index, level in enumerate(levels):
        height = 0.8 / len(levels)
        places = rows - 0.4 + (index + 0.5) * height
        axes.barh(
            places,
            summary[f"var_{level}"],
            height,
            color=_SOURCE_COLOURS[level],
            label=SOURCES[level],
        )
        axes.hlines(places, summary[f"var_{level}_low"], summary[f"var_{level}_high"], "black")
    _label_rows(axes, list(summary["schedule"].values))
    axes.set_title("Variance by source, with 95% intervals")
    if levels:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _shifts(axes: Axes, shifts: xr.Dataset, tolerance: float | None) -> None:
    rows = np.arange(shifts.sizes["pair"])
    if tolerance is not None:
        axes.axvspan(-tolerance, tolerance, color="#DDDDDD", label=f"tolerance {tolerance:g}")
        axes.legend()
    axes.hlines(rows, shifts["shift_low"], shifts["shift_high"], "black")
    axes.plot(shifts["shift"], rows, "o", color=plotting.COLOURS[2], markersize=4)
    pairs = zip(shifts["first"].values, shifts["second"].values, strict=True)
    _label_rows(axes, [f"{first} → {second}" for first, second in pairs])
    axes.set_title("Shift of the mean, 95% for all pairs at once", loc="right")


def _label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.5)
    axes.ticklabel_format(axis="x", scilimits=(-3, 4))
