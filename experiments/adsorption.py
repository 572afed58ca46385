"""The jamming coverage of adsorption on a square lattice, and how the schedule moves it.

Only a site's first opportunity matters. Every schedule that gives those one at a time in a
uniformly random order therefore jams at the coverage of random sequential adsorption.
"""

import math
from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import rules

JAMMING = 0.3641323
EXPECTED = {
    "random-permutation": JAMMING,
    "with-replacement": JAMMING,
    "poisson": JAMMING,
    "gamma:2": JAMMING,
    # On an even side, both of these fill one of the two sublattices.
    "fixed-sweep": 0.5,
    "checkerboard": 0.5,
    "synchronous": 1.0,
}
ALPHAS = [0.5, 0.02, 0.05, 0.1, 0.25, 0.75, 0.9]


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    side, runs = (16, 32) if quick else (128, 1024)
    model = jaxca.Model(rules.Adsorption(), jaxca.Grid((side, side), "von-neumann"), 0)
    figure = Figure((8, 3.6), layout="constrained")
    kinetics, synchrony = figure.subplots(1, 2)

    def coverage(schedule: str, time: float, runs: int) -> xr.DataArray:
        times = [0, 1, 2, 3, 4, 5, 6, time]
        result = jaxca.simulate(
            model, schedule, times=times, realizations=runs, seed=0, observe=["density", "activity"]
        )
        if result["activity"][:, -1].any():
            raise RuntimeError(f"Some runs under {schedule} have not jammed by the time {time}.")
        return result["density"]

    rows = []
    for schedule in list(EXPECTED)[: 1 if quick else None]:
        is_random = EXPECTED[schedule] == JAMMING
        found = coverage(schedule, 24, runs if is_random else 2)
        rows.append(mean_row(f"coverage, {schedule}", EXPECTED[schedule], found[:, -1]))
        if is_random:
            early = found[:, :-1].mean("realization")
            kinetics.plot(early["time"], early, marker="o", markersize=3, label=schedule)

    alphas = sorted(ALPHAS[: 1 if quick else None])
    partly_together = [
        mean_row(
            f"coverage, alpha:{alpha}",
            math.nan,
            coverage(f"alpha:{alpha}", 24, runs // 4)[:, -1],
        )
        for alpha in alphas
    ]
    synchrony.plot(alphas, [row.value for row in partly_together], marker="o", markersize=3)
    for axes in (kinetics, synchrony):
        axes.axhline(JAMMING, color="k", linestyle="--", linewidth=1, label=f"{JAMMING}")
        axes.legend(fontsize=7)
    kinetics.set(xlabel="time", ylabel="coverage")
    synchrony.set(xlabel="α, the share of sites that act together", ylabel="jamming coverage")
    return rows + partly_together, figure


if __name__ == "__main__":
    main(run, "adsorption")
