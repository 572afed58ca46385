"""The figure of a comparison."""

import textwrap
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxca.comparison.variance import LEVELS

if TYPE_CHECKING:
    from jaxca.comparison.result import Comparison

# Okabe and Ito's colours, which stay apart under colour blindness. Dashes show curves that overlap.
_COLOURS = ("#000000", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
_DASHES = ("-", "-", "-", "-", "--", "-.", ":", "--")
_SOURCES = {
    "initial": ("start", "#BBBBBB"),
    "order": ("order", "#D55E00"),
    "noise": ("noise", "#56B4E9"),
}


def draw(study: "Comparison") -> Figure:
    facts = study.summary.attrs
    # Names come from the user, and a dollar sign in one is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(11, 7.5), layout="constrained")
        layout = figure.add_gridspec(2, 1)
        rows = (figure.add_subfigure(layout[row]) for row in (0, 1))
        (means, orders), (split, shifts) = (row.subplots(1, 2) for row in rows)
        _curves(means, study.curves, "mean", f"Mean {facts['observable']}")
        _curves(orders, study.curves, "var_order", "Variance due to the order")
        means.legend(means.lines, study.curves["schedule"].values, frameon=False)
        _split(split, study.summary)
        _shifts(shifts, study.shifts, facts.get("tolerance"))
        title = f"{facts['model']}. Verdict: {study.verdict}"
        figure.suptitle(textwrap.fill(title, 130), fontsize=11)
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
    return figure


def _curves(axes: Axes, curves: xr.Dataset, name: str, title: str) -> None:
    for index in range(curves.sizes["schedule"]):
        curve, colour = curves.isel(schedule=index), _COLOURS[index % len(_COLOURS)]
        axes.plot(curve["time"], curve[name], color=colour, ls=_DASHES[index % len(_DASHES)])
        band = curve[f"{name}_low"], curve[f"{name}_high"]
        axes.fill_between(curve["time"], *band, color=colour, alpha=0.2, linewidth=0)
    axes.set(title=f"{title}, with 95% bands", xlabel="time")
    axes.ticklabel_format(axis="y", scilimits=(-3, 4))


def _split(axes: Axes, summary: xr.Dataset) -> None:
    levels = [level for level in LEVELS if summary[f"{level}s"].max() > 1]
    rows = np.arange(summary.sizes["schedule"])
    for index, level in enumerate(levels):
        height = 0.8 / len(levels)
        places, (label, colour) = rows - 0.4 + (index + 0.5) * height, _SOURCES[level]
        axes.barh(places, summary[f"var_{level}"], height, color=colour, label=label)
        axes.hlines(places, summary[f"var_{level}_low"], summary[f"var_{level}_high"], "black")
    _label_rows(axes, list(summary["schedule"].values))
    axes.set_title(f"Variance by source at time {summary.attrs['time']:g}")
    if levels:
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _shifts(axes: Axes, shifts: xr.Dataset, tolerance: float | None) -> None:
    rows = np.arange(shifts.sizes["pair"])
    if tolerance is not None:
        axes.axvspan(-tolerance, tolerance, color="#DDDDDD", label=f"tolerance {tolerance:g}")
        axes.legend(frameon=False)
    axes.hlines(rows, shifts["shift_low"], shifts["shift_high"], "black")
    axes.plot(shifts["shift"], rows, "o", color=_COLOURS[2], markersize=4)
    pairs = zip(shifts["first"].values, shifts["second"].values, strict=True)
    _label_rows(axes, [f"{first} → {second}" for first, second in pairs])
    axes.set_title("Shift of the mean, 95% for all pairs at once", loc="right")


def _label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.5)
    axes.ticklabel_format(axis="x", scilimits=(-3, 4))
