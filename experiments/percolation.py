"""The threshold of site percolation on a square lattice, and the dimension of its clusters.

The threshold is where the probability that a cluster wraps around a periodic grid is the same for
two sizes, which assumes no exponent. A coarse scan is followed by a fine one around its crossing.
"""

import itertools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxca
from experiments.harness import Row, main
from jaxca import initial, rules
from jaxca.reporting import plotting

THRESHOLD = 0.592746
DIMENSION = 91 / 48


def crossing(shares: np.ndarray, small: np.ndarray, large: np.ndarray) -> tuple[float, float]:
    """Where the means of two sizes meet, and its standard error, from runs along (share, run)."""
    centre = shares.mean()
    errors = np.hypot(stats.sem(small, 1), stats.sem(large, 1))
    (slope, offset), covariance = np.polyfit(
        shares - centre, large.mean(1) - small.mean(1), 1, w=1 / errors, cov="unscaled"
    )
    gradient = np.array([offset / slope**2, -1 / slope])
    return centre - offset / slope, float(np.sqrt(gradient @ covariance @ gradient))


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    sides, coarse_runs, fine_runs = ((8, 24), 512, 512) if quick else ((16, 32, 64), 2048, 65536)
    seeds = itertools.count()

    def sample(observe: str, side: int, share: float, runs: int) -> np.ndarray:
        # Nothing runs: the random start is the configuration, and any rule would do.
        grid = jaxca.Grid((side, side), "von-neumann")
        model = jaxca.Model(rules.Adsorption(), grid, initial.Bernoulli(share))
        result = jaxca.simulate(
            model, "synchronous", 0, runs, next(seeds), observe={"found": observe}
        )
        return result["found"].values[:, 0].astype(float)

    def scan(shares: np.ndarray, runs: int) -> list[np.ndarray]:
        return [
            np.array([sample("spanning:axis=x", side, share, runs) for share in shares])
            for side in sides
        ]

    figure = Figure((8, 3.6), layout="constrained")
    curves, masses = figure.subplots(1, 2)
    shares = np.linspace(0.5, 0.7, 21)
    coarse = scan(shares, coarse_runs)
    for side, wraps in zip(sides, coarse, strict=True):
        curves.plot(shares, wraps.mean(1), marker="o", markersize=3, label=f"{side}×{side}")
    # The difference between two sizes is negative below the crossing, and positive above it.
    near = np.argmin(np.cumsum(coarse[-1].mean(1) - coarse[0].mean(1))) + np.arange(-1, 3)
    centre, _ = crossing(shares[near], coarse[0][near], coarse[-1][near])

    shares = centre + np.linspace(-0.004, 0.004, 4) * (8 if quick else 1)
    fine = scan(shares, fine_runs)
    rows = [
        Row(f"threshold, sides {side} and {sides[-1]}", THRESHOLD, *crossing(shares, own, fine[-1]))
        for side, own in zip(sides[:-1], fine[:-1], strict=True)
    ]

    lengths = sides if quick else (32, 64, 128, 256)
    largest = np.array([sample("largest_cluster", n, rows[0].value, coarse_runs) for n in lengths])
    means = largest.mean(1)
    (dimension, _), covariance = np.polyfit(
        np.log(lengths), np.log(means), 1, w=means / stats.sem(largest, 1), cov="unscaled"
    )
    rows.append(
        Row("dimension of the largest cluster", DIMENSION, dimension, np.sqrt(covariance[0, 0]))
    )

    curves.axvline(THRESHOLD, color="k", linestyle="--", linewidth=1, label=f"{THRESHOLD}")
    curves.set(xlabel="share of occupied sites", ylabel="probability of wrapping along x")
    curves.set_xticks(np.linspace(0.5, 0.7, 5))
    masses.plot(lengths, means, "o", label="at the estimated threshold")
    line = means[0] * (np.array(lengths) / lengths[0]) ** DIMENSION
    masses.plot(lengths, line, "k--", linewidth=1, label="slope 91/48")
    masses.set(xlabel="side", ylabel="sites in the largest cluster")
    plotting.log_scale(masses, "x")
    plotting.log_scale(masses, "y")
    for axes in (curves, masses):
        axes.legend(fontsize=7)
    return rows, figure


if __name__ == "__main__":
    main(run, "percolation")
