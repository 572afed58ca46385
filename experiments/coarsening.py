"""Ising domains after a quench to zero temperature, which grow as t^1/2, and their persistence.

The size of the domains is read from the pair correlation, which begins as 1 - 2r / size. It is
taken at r = 2, since under synchronous updating the two sublattices order independently. Terms
in r² add a constant to that size, so the growth exponent comes from a fit that allows for one.
"""

import math
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import optimize

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import initial, rules
from jaxca.reporting import plotting

SCHEDULES = ["with-replacement", "random-permutation", "checkerboard", "fixed-sweep", "synchronous"]


def exponents(values: xr.DataArray, first: float) -> np.ndarray:
    """For each run, the slope on logarithmic axes from the time `first` on."""
    late = values.sel(time=slice(first, None))
    return np.polyfit(np.log(late["time"]), np.log(late.transpose("time", ...)), 1)[0]


def exponent_with_offset(size: xr.DataArray, first: float) -> tuple[float, float]:
    """The z of a fit of a + b t^z to the mean size, and its error by the jackknife over runs."""
    late = size.sel(time=slice(first, None))
    times, runs = late["time"].values, late.values

    def fitted(mean: np.ndarray) -> float:
        def misfit(exponent: float) -> float:
            return np.polyfit(times**exponent, mean, 1, w=1 / mean, full=True)[1][0]

        return optimize.minimize_scalar(misfit, bounds=(0.1, 1)).x

    left_out = [fitted(np.delete(runs, number, 0).mean(0)) for number in range(len(runs))]
    return fitted(runs.mean(0)), math.sqrt((len(runs) - 1) * np.var(left_out))


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    side, end, runs = (32, 16, 4) if quick else (384, 400, 12)
    grid = jaxca.Grid((side, side), "von-neumann")
    model = jaxca.Model(rules.Glauber(math.inf), grid, initial.Bernoulli(0.5))
    times = np.unique(np.geomspace(1, end, 27).round())
    observe = ["pair_correlation", "persistence"]
    rows, figure = [], Figure((10.5, 3.6), layout="constrained")
    growth, decay, collapse = figure.subplots(1, 3)

    for schedule in SCHEDULES[: 1 if quick else None]:
        result = jaxca.simulate(
            model, schedule, times=times, realizations=runs, seed=0, observe=observe
        )
        correlation, persistence = result["pair_correlation"], result["persistence"]
        size = 4 / (1 - correlation.sel(r=2))
        rows += [
            Row(f"growth exponent, {schedule}", 0.5, *exponent_with_offset(size, end / 40)),
            mean_row(f"plain slope of the size, {schedule}", 0.5, exponents(size, end / 10)),
            mean_row(f"domain size at time {end}, {schedule}", math.nan, size[:, -1]),
            mean_row(
                f"persistence exponent, {schedule}", math.nan, -exponents(persistence, end / 10)
            ),
        ]
        growth.plot(times, size.mean("realization"), label=schedule)
        decay.plot(times, persistence.mean("realization"))
        if schedule == SCHEDULES[0]:
            for time in times[::-6][:3][::-1]:
                curve = correlation.sel(time=time).mean("realization")
                collapse.plot(curve["r"] / math.sqrt(time), curve, label=f"time {time:g}")

    growth.plot(times, 2 * np.sqrt(times), "k--", linewidth=1, label="slope 1/2")
    growth.set(xlabel="time", ylabel="domain size")
    decay.set(xlabel="time", ylabel="share of spins that have never flipped")
    collapse.set(xlabel="r / √time", ylabel="pair correlation", xlim=(0, 6), title=SCHEDULES[0])
    for axes in (growth, decay):
        plotting.log_scale(axes, "x")
        plotting.log_scale(axes, "y")
    for axes in (growth, collapse):
        axes.legend(fontsize=7)
    return rows, figure


if __name__ == "__main__":
    main(run, "coarsening")
