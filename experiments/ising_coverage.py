"""How often the 95% interval of `critical_point` holds the Ising model's Tc.

At the small sizes the crossing is biased by about one standard error. The others are the default.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from experiments.ising import CRITICAL_BETA, RANGE, spins


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    designs = [[4, 6, 8]] if quick else [[8, 16], [16, 32]]
    figure, rows = Figure((6 * len(designs), 3.6), layout="constrained"), []
    for sizes, axes in zip(
        designs, figure.subplots(1, len(designs), squeeze=False)[0], strict=True
    ):
        label = f"sizes {' and '.join(map(str, sizes[-2:]))}"
        found = coverage(sizes, quick, folder / f"size-{sizes[-1]}", axes)
        rows += [row._replace(quantity=f"{label}: {row.quantity}") for row in found]
        axes.set_title(label)
    return rows, figure


def coverage(sizes: list[int], quick: bool, folder: Path, axes: Axes) -> list[Row]:
    seeds = np.arange(1 if quick else 20)
    options = {"sizes": sizes} | ({"realizations": 32, "time": 320} if quick else {})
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
    axes.set(xlabel="seed", ylabel="critical beta, with 95% interval", xticks=seeds)
    axes.axhline(CRITICAL_BETA, color="#777777", linewidth=0.8)
    axes.vlines(seeds, low, high, np.where(covered, "black", "#D55E00"))
    axes.plot(seeds, estimate, "o", color="black", markersize=4)
    return rows


if __name__ == "__main__":
    main(run, "ising_coverage")
