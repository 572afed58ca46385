"""The figure of a comparison."""

import textwrap
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase

from jaxca.reporting import plotting
from jaxca.reporting.comparison_text import compared, has_variance, is_of_ending_time
from jaxca.reporting.contents import SOURCES, ComparisonContents

_SOURCE_COLOURS = {"initial": "#BBBBBB", "order": "#D55E00", "noise": "#56B4E9"}
_MEAN_FIELD_STYLE: dict[str, Any] = {"color": "#888888", "linestyle": (0, (1, 1)), "linewidth": 2.5}
_MOST_NAMED_NODES = 64


@plotting.styled()
def draw(study: ComparisonContents) -> Figure:
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    layout = figure.add_gridspec(2, 1)
    for row, fill in enumerate((_over_time, _at_the_end)):
        fill(figure.add_subfigure(layout[row]), study)
    title = f"{study.summary.attrs['model']}. Verdict: {study.verdict}"
    figure.suptitle(textwrap.fill(title, 115), fontsize=11)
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
    facts = study.summary.attrs
    *before, means, orders = figure.subplots(1, 3 if study.ending_times else 2)
    if study.ending_times:
        _survival(before[0], study)
    name = facts["observable"]
    if is_of_ending_time(study):
        name = f"min({name}, time)"
    if "axis" in facts:
        if facts["axis"] == "node":
            _by_node(means, study.judged)
        else:
            _curves(means, study.judged, "mean", facts["axis"])
        whole = name.rpartition(f"[{facts['axis']}=")[0]
        means.set_ylabel(facts["statistic"].replace(name, whole))
    else:
        _curves(means, study.curves, "mean", "time")
        means.set_ylabel(f"mean {name}")
    shown = "intervals" if facts.get("axis") == "node" else "bands"
    means.set_title(f"{_mean(study).capitalize()}, with 95% {shown}")
    if "step_error" in study.curves and study.summary["orders"].max() == 1:
        _curves(orders, study.curves, "step_error", "time")
        title, label = "Error of the step, from halving it", f"error of {name}"
    else:
        _curves(orders, study.curves, "var_order", "time")
        title, label = "Variance due to the order, with 95% bands", f"variance of {name}"
    orders.set_title(title, loc="right" if before else "center")
    orders.set_ylabel(textwrap.fill(label, 30))
    lines, labels = list(orders.lines), list(study.curves["schedule"].values)
    if study.mean_field is not None:
        curve = study.mean_field["final" if "axis" in facts else "curve"]
        lines += means.plot(curve[curve.dims[0]], curve, **_MEAN_FIELD_STYLE)
        labels.append(study.mean_field.attrs["name"])
    figure.legend(lines, labels, loc="outside lower center", ncols=min(len(labels), 6))


def _by_node(axes: Axes, judged: xr.Dataset) -> None:
    """Points and not curves, since nothing lies between two nodes."""
    names, count = judged["node"].values, judged.sizes["schedule"]
    for index in range(count):
        own, colour = judged.isel(schedule=index), plotting.line_style(index)["color"]
        places = np.arange(len(names)) + 0.7 * ((index + 0.5) / count - 0.5)
        axes.vlines(places, own["mean_low"], own["mean_high"], colour, linewidth=1)
        axes.plot(places, own["mean"], "o", color=colour, markersize=3)
    if len(names) <= _MOST_NAMED_NODES:
        axes.set_xticks(range(len(names)), names, rotation=90, fontsize=min(9, 300 / len(names)))
    axes.set_xlabel("node")


def _mean(study: ComparisonContents) -> str:
    return "restricted mean" if is_of_ending_time(study) else "mean"


def _survival(axes: Axes, study: ComparisonContents) -> None:
    """From the ending times themselves, so that it does not depend on when the records were."""
    end = study.summary.attrs["time"]
    for index, runs in enumerate(study.ending_times.values()):
        stopped = np.sort(runs[np.isfinite(runs)])
        going = 1 - np.arange(len(stopped) + 1) / runs.size
        style = plotting.line_style(index)
        axes.step([0, *stopped, end], [*going, going[-1]], where="post", **style)
    axes.set(title="Survival curve", xlabel="time", ylabel="share of runs still going")
    axes.set_ylim(-0.02, 1.02)


def _at_the_end(figure: FigureBase, study: ComparisonContents) -> None:
    split, shifts = figure.subplots(1, 2)
    facts = study.summary.attrs
    if has_variance(study):
        _split(split, study.summary)
        split.set_xlabel(textwrap.fill(f"variance of {facts['quantity']}", 38))
        split.set_ylabel(compared(study))
    else:
        _step_errors(split, study.summary)
        split.set(xlabel=textwrap.fill(f"size of the error of {facts['quantity']}", 38))
    _shifts(shifts, study.shifts, facts.get("tolerance"))
    shifts.set_title(f"Shift of the {_mean(study)}, 95% for all pairs at once", loc="right")
    shifts.set_xlabel(textwrap.fill(f"shift of the {facts['statistic']}", 38))
    shifts.set_ylabel(f"change of {compared(study)}")


def _finals(figure: FigureBase, study: ComparisonContents) -> None:
    facts = study.summary.attrs
    # Censored runs have no ending time to draw, but they count towards the shares.
    timed = is_of_ending_time(study)
    drawn = study.ending_times if timed else study.finals
    samples = {label: runs[np.isfinite(runs)] for label, runs in drawn.items()}
    levels = np.unique(np.concatenate(list(samples.values())))
    edges = np.linspace(0, 1, 2)
    if len(levels):
        # Each bin spans the same number of possible values, or counts would show false teeth.
        gap = np.diff(levels).min() if len(levels) > 1 else 1.0
        width = gap * np.ceil(np.ptp(levels) / gap / 120 + 1e-9)
        edges = np.arange(levels[0] - gap / 2, levels[-1] + width, width)
    column = figure.subplots(len(samples), sharex=True, squeeze=False)[:, 0]
    for index, (axes, (label, sample)) in enumerate(zip(column, samples.items(), strict=True)):
        count = drawn[label].size if timed else len(sample)
        shares = np.histogram(sample, edges)[0] / max(count, 1)
        axes.stairs(shares, edges, fill=True, color=plotting.line_style(index)["color"])
        censored = f", {count - len(sample):,} of them censored" if timed else ""
        axes.set_title(f"{label} ({count:,} runs{censored})", loc="left", fontsize=9)
        axes.set_ylabel("share\nof runs")
    column[-1].set_xlabel(facts["observable"] if timed else facts["quantity"])


def _curves(axes: Axes, curves: xr.Dataset, name: str, along: str) -> None:
    for index in range(curves.sizes["schedule"]):
        curve = curves.isel(schedule=index)
        style = plotting.line_style(index)
        axes.plot(curve[along], curve[name], **style)
        band = curve[f"{name}_low"], curve[f"{name}_high"]
        axes.fill_between(curve[along], *band, color=style["color"], alpha=0.2, linewidth=0)
    axes.set_xlabel(along)
    # Only times that the user lists begin after 0, and over two decades they are log-spaced.
    if along == "time" and 0 < 100 * curves["time"][0] <= curves["time"][-1]:
        plotting.log_scale(axes, "x")
    axes.ticklabel_format(axis="y", scilimits=(-3, 4))
    plotting.keep_labels_plain(axes)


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


def _step_errors(axes: Axes, summary: xr.Dataset) -> None:
    """On a logarithmic axis, since methods differ by many powers of ten."""
    sizes, labels = abs(summary["step_error"].values), summary["schedule"].values
    axes.plot(sizes, range(len(labels)), "o", color=plotting.COLOURS[2])
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title="Error of the step", ylabel="method", ylim=(len(labels) - 0.5, -0.5))
    if (sizes > 0).any():
        plotting.log_scale(axes, "x")


def _shifts(axes: Axes, shifts: xr.Dataset, tolerance: float | None) -> None:
    rows = np.arange(shifts.sizes["pair"])
    if tolerance is not None:
        axes.axvspan(-tolerance, tolerance, color="#DDDDDD", label=f"tolerance {tolerance:g}")
        axes.legend()
    axes.hlines(rows, shifts["shift_low"], shifts["shift_high"], "black")
    axes.plot(shifts["shift"], rows, "o", color=plotting.COLOURS[2], markersize=4)
    pairs = zip(shifts["first"].values, shifts["second"].values, strict=True)
    _label_rows(axes, [f"{first} → {second}" for first, second in pairs])


def _label_rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=0.5)
    axes.ticklabel_format(axis="x", scilimits=(-3, 4))
