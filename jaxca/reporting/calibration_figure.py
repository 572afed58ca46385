"""The figure of a calibration."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxca.reporting import plotting


@plotting.styled()
def draw(fits: dict[str, xr.Dataset]) -> Figure:
    """`fits` has the curves of the fit under each schedule."""
    every = list(fits.values())
    names = every[0]["column"].values.tolist() if "column" in every[0] else [None]
    columns = min(len(names) + 1, 3)
    rows = -(-(len(names) + 1) // columns)
    figure = Figure((4.2 * columns, 3.3 * rows + 0.6), layout="constrained")
    for number, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, number)
        if name is None:
            _changes(axes, every)
        else:
            _series(axes, [curves.sel(column=name) for curves in every], name)
    losses = figure.add_subplot(
        rows, columns, len(names) + 1, xlabel="optimization step", title="Loss"
    )
    losses.set_ylabel(every[0]["loss"].attrs["long_name"])
    for index, curves in enumerate(every, 1):
        losses.plot(curves["loss"], **plotting.line_style(index))
    if names[0] is not None:
        # An unbiased estimate of a square can be negative.
        typical = min(float(np.median(np.abs(curves["loss"]))) for curves in every)
        losses.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(max(typical, 1e-12))))
        plotting.plain_ticks(losses.yaxis)
    figure.legend(losses.lines, list(fits), loc="outside lower center", ncols=min(len(every), 5))
    return figure


def _series(axes: Axes, every: list[xr.Dataset], name: str) -> None:
    for index, curves in enumerate(every, 1):
        shown = curves.dropna("time", subset=["fit"])
        style = plotting.line_style(index)
        if "fit_low" in shown:
            low, high = shown["fit_low"], shown["fit_high"]
        else:
            low, high = (shown["fit"] + way * 1.96 * shown["fit_deviation"] for way in (-1, 1))
        axes.fill_between(shown["time"], low, high, color=style["color"], alpha=0.2, linewidth=0)
        axes.plot(shown["time"], shown["fit"], **style)
    axes.plot(every[0]["time"], every[0]["data"].T, "o", color="black", markersize=2.5, alpha=0.6)
    band = "with 95% of its counts" if "fit_low" in every[0] else "± 2 s.d. of a run"
    axes.set(xlabel="time", ylabel=name, title=f"Data (dots), and the fit {band}")


def _changes(axes: Axes, every: list[xr.Dataset]) -> None:
    axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
    for index, curves in enumerate(every, 1):
        sizes = 8 + 60 * np.sqrt(curves["trials"] / curves["trials"].max())
        axes.scatter(
            curves["fit"], curves["data"], sizes, plotting.line_style(index)["color"], alpha=0.7
        )
    axes.set(
        xlabel="fitted probability or rate of a change",
        ylabel="observed frequency or rate of a change",
        title="Data against the fit, for groups of events",
    )
