"""What all experiments share: their options, their table and their files."""

import argparse
import csv
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from jaxca.reporting import plotting, tables


class Row(NamedTuple):
    quantity: str
    #: The published, exact or true value, or NaN if there is none to compare with.
    reference: float
    value: float
    #: One standard error.
    error: float = 0.0


#: Takes whether to be quick, and the folder for any files of its own.
Experiment = Callable[[bool, Path], tuple[list[Row], Figure]]


def main(experiment: Experiment, name: str, arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(f"python -m experiments.{name}")
    parser.add_argument("--quick", action="store_true", help="a small run, to see that it works")
    parser.add_argument("--out", type=Path, default=Path("results"), help="default: results")
    options, began = parser.parse_args(arguments), time.perf_counter()
    folder = options.out / (name + "-quick" * options.quick)
    folder.mkdir(parents=True, exist_ok=True)
    with plotting.styled():
        rows, figure = experiment(options.quick, folder)
        figure.savefig(folder / "figure.png", dpi=130)
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [(*Row._fields, "difference"), *((*r, r.value - r.reference) for r in rows)]
        )
    title = f"{name}, in {time.perf_counter() - began:.0f} s; saved in {folder}"
    print(tables.table(title, list(map(_shown, rows))))


def _shown(row: Row) -> dict[str, str]:
    difference, known = row.value - row.reference, not math.isnan(row.reference)
    errors = f" ({difference / row.error:+.1f} s.e.)" if row.error and known else ""
    return {
        "quantity": row.quantity,
        "reference": f"{row.reference:.6g}" if known else "-",
        "jaxca": f"{row.value:.6g}" + f" +- {row.error:.2g}" * bool(row.error),
        "difference": f"{difference:+.2g}{errors}" if known else "-",
    }


def mean_row(quantity: str, reference: float, sample: Any) -> Row:
    sample = np.asarray(sample, float)
    if not sample.size:
        return Row(quantity, reference, math.nan)
    return Row(quantity, reference, sample.mean(), stats.sem(sample) if np.ptp(sample) else 0.0)


def fitted_row(fit: Any, parameter: str, truth: float, label: str = "") -> Row:
    own = fit.estimates.sel(parameter=parameter)
    return Row(
        parameter + label, truth, float(own["estimate"]), float(own["high"] - own["low"]) / 3.92
    )
