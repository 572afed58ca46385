"""The critical rate of the contact process on a line, and how far discrete steps move it.

At the critical rate the density decays as in directed percolation, t^-0.1595. A coarse search is
followed by a fine one. Discrete schedules turn a rate R into the probability 1 - exp(-R).
"""

import math
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import jaxca
from experiments import critical
from experiments.harness import Row, main
from jaxca import rules
from jaxca.reporting import plotting

EXPONENT = 0.1595
PUBLISHED = {
    "thinning": 3.29785,
    "synchronous": math.nan,
    "fixed-sweep": math.nan,
    "random-permutation": math.nan,
}


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    sites, time, runs = (128, 48, 8) if quick else (4096, 2400, 48)
    schedules = list(PUBLISHED)[: 2 if quick else None]
    model, rows = jaxca.Model(rules.Contact(3.0), jaxca.Grid(sites), 1), []
    figure = Figure((3.4 * len(schedules), 3.6), layout="constrained")

    def search(schedule: str, rates: np.ndarray, time: int, runs: int):
        store = folder / f"{schedule}-{time}"
        options = {"time": time, "every": time // 48, "realizations": runs, "seed": 0}
        jaxca.sweep(model, {"infection": rates}, store, schedule=schedule, **options)
        density = jaxca.load(store)["density"]
        return density, *critical.estimate(rates, density.values, density["time"].values, EXPONENT)

    for axes, schedule in zip(figure.subplots(1, len(schedules)), schedules, strict=True):
        density, value, error = search(
            schedule, np.geomspace(1.5, 8, 24).round(3), 48 if quick else 384, 8
        )
        if not quick:
            rates = (value * np.linspace(0.98, 1.02, 6)).round(3)
            density, value, error = search(schedule, rates, time, runs)
        rows.append(Row(f"critical infection rate, {schedule}", PUBLISHED[schedule], value, error))
        curves = density.mean("realization")[:, 1:]
        for curve, shade in zip(curves, np.linspace(0, 0.9, len(curves)), strict=True):
            label = f"{curve['infection'].item():g}"
            axes.semilogx(
                curve["time"],
                curve * curve["time"] ** EXPONENT,
                color=colormaps["cividis"](shade),
                label=label,
            )
        axes.set(title=schedule, xlabel="time", ylabel="density × time^0.1595")
        plotting.plain_ticks(axes.xaxis)
        axes.legend(title="infection", fontsize=7, ncols=1 + len(curves) // 8)
    return rows, figure


if __name__ == "__main__":
    main(run, "contact_process")
