"""What all experiments share: their options, their table and their files."""

import argparse
import csv
import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

from jaxca import CriticalPoint
from jaxca.reporting import critical_figure, plotting, tables


class Row(NamedTuple):
    quantity: str
    #: The published, exact or true value, or NaN if there is none to compare with.
    reference: float
    value: float
    #: One standard error.
    error: float = 0.0
    #: The limits of a 95% interval that allows for more than that error, if there is one.
    low: float = math.nan
    high: float = math.nan


#: Takes whether to be quick, and the folder for any files of its own.
Experiment = Callable[[bool, Path], tuple[list[Row], Figure]]


def main(experiment: Experiment, name: str, arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(f"python -m experiments.{name}")
    parser.add_argument("--quick", action="store_true", help="a small run, to see that it works")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    options = parser.parse_args(arguments)
    began, used = time.perf_counter(), time.process_time()
    folder = options.out / (name + "-quick" * options.quick)
    folder.mkdir(parents=True, exist_ok=True)
    with plotting.styled():
        rows, figure = experiment(options.quick, folder)
        figure.savefig(folder / "figure.png", dpi=130)
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [(*Row._fields, "difference"), *((*r, r.value - r.reference) for r in rows)]
        )
    wall, processor = time.perf_counter() - began, time.process_time() - used
    title = f"{name}, in {wall:.0f} s ({processor:.0f} s of processor time); saved in {folder}"
    print(tables.table(title, list(map(_shown, rows))))


def _shown(row: Row) -> dict[str, str]:
    difference, known = row.value - row.reference, not math.isnan(row.reference)
    errors = f" ({difference / row.error:+.1f} s.e.)" if row.error and known else ""
    interval = "" if math.isnan(row.low) else f" [{row.low:.6g}, {row.high:.6g}]"
    return {
        "quantity": row.quantity,
        "reference": f"{row.reference:.6g}" if known else "-",
        "jaxca": f"{row.value:.6g}" + f" +- {row.error:.2g}" * bool(row.error) + interval,
        "difference": f"{difference:+.2g}{errors}" if known else "-",
    }


def mean_row(quantity: str, reference: float, sample: Any) -> Row:
    sample = np.asarray(sample, float)
    if not sample.size:
        return Row(quantity, reference, math.nan)
    return Row(quantity, reference, sample.mean(), stats.sem(sample) if np.ptp(sample) else 0.0)


def statistic_row(quantity: str, reference: float, statistic: xr.Dataset) -> Row:
    return Row(quantity, reference, float(statistic["estimate"]), float(statistic["error"]))


def critical_rows(
    quantity: str, references: Mapping[str, float], result: CriticalPoint
) -> list[Row]:
    """A row for each schedule that `references` names. The result's notes are printed."""
    print(result, end="\n\n")
    rows = []
    for schedule, reference in references.items():
        own = result.summary.sel(schedule=schedule)
        numbers = (float(own[name]) for name in ("estimate", "error", "low", "high"))
        label = f"{quantity}, {schedule}" if len(references) > 1 else quantity
        rows.append(Row(label, reference, *numbers))
    return rows


def side_by_side(results: Mapping[str, CriticalPoint]) -> Figure:
    """The figures of searches under one schedule each, by their titles."""
    figure = Figure((4.6 * len(results), 3.6), layout="constrained")
    for number, (title, result) in enumerate(results.items(), 1):
        (curves,) = result.curves.values()
        axes = figure.add_subplot(1, len(results), number)
        critical_figure.panel(axes, title, curves, result.summary.isel(schedule=0))
    return figure


def fitted_row(fit: Any, parameter: str, truth: float, label: str = "") -> Row:
    own = fit.estimates.sel(parameter=parameter)
    return Row(
        parameter + label, truth, float(own["estimate"]), float(own["high"] - own["low"]) / 3.92
    )
