"""How often the 95% interval of `critical_point` holds the Ising model's Tc.

The sizes are small, so that the crossing is biased by about one standard error.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from experiments.ising import CRITICAL_BETA, RANGE, spins


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    seeds = np.arange(1 if quick else 20)
    options = {"sizes": [4, 6, 8], "realizations": 32, "time": 320} if quick else {"sizes": [8, 16]}
    results = [
        jaxca.critical_point(
            spins(0.4, 32), "checkerboard", RANGE, seed=seed, out=folder / f"seed-{seed}", **options
        )
        for seed in seeds
    ]
    estimate, error, low, high = np.array([(r.estimate, r.error, r.low, r.high) for r in results]).T
    # A search that finds nothing counts as a miss.
    covered = (low <= CRITICAL_BETA) & (high >= CRITICAL_BETA)
    rows = [
        Row(f"intervals of {len(seeds)} that hold Tc", 0.95 * len(seeds), covered.sum()),
        mean_row("mean estimate of the critical beta", CRITICAL_BETA, estimate),
        Row("root mean square error", math.nan, np.sqrt(np.mean((estimate - CRITICAL_BETA) ** 2))),
        mean_row("mean standard error", math.nan, error),
        mean_row("mean width of the interval", math.nan, high - low),
    ]
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(
        xlabel="seed", ylabel="critical beta, with 95% interval", xticks=seeds
    )
    axes.axhline(CRITICAL_BETA, color="#777777", linewidth=0.8)
    axes.vlines(seeds, low, high, np.where(covered, "black", "#D55E00"))
    axes.plot(seeds, estimate, "o", color="black", markersize=4)
    return rows, figure


if __name__ == "__main__":
    main(run, "ising_coverage")
