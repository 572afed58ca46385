"""The Ising model on the square lattice: its critical point, and how far the schedule moves it.

A checkerboard of heat-bath updates samples the Boltzmann distribution, and so does each sublattice
under synchronous updates. α-asynchronous updating does not.
"""

import math
from pathlib import Path

from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main, statistic_row
from jaxca import initial, rules, statistics

CRITICAL_BETA = math.log(1 + math.sqrt(2)) / 2
RANGE = {"beta": (0.3, 0.6)}
SCHEDULES = {"checkerboard": CRITICAL_BETA, "synchronous": CRITICAL_BETA, "alpha:0.5": math.nan}


def spins(beta: float, side: int, start: object = None) -> jaxca.Model:
    grid = jaxca.Grid((side, side), "von-neumann")
    return jaxca.Model(rules.Glauber(beta), grid, start or initial.Bernoulli(0.5))


def equilibrium(quick: bool) -> list[Row]:
    side, time, runs = (8, 600, 16) if quick else (32, 20_000, 128)
    options = {"observe": ["abs_magnetization", "energy"], "every": time // 200 if quick else 20}
    critical, cold = (
        jaxca.simulate(spins(beta, side, 1), "checkerboard", time, count, seed, **options)
        for seed, (beta, count) in enumerate([(CRITICAL_BETA, runs), (0.5, 16)])
    )
    after = time // 10
    return [
        statistic_row(
            "Binder cumulant at Tc", 0.6107, statistics.binder_cumulant(critical, after=after)
        ),
        statistic_row("energy at T = 2", -1.745565, statistics.mean(cold, "energy", after=after)),
        statistic_row(
            "magnetization at T = 2",
            0.911319,
            statistics.mean(cold, "abs_magnetization", after=after),
        ),
    ]


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    model = spins(0.4, 32)
    options = {"sizes": [4, 6, 8] if quick else [16, 32], "seed": 0, "out": folder / "runs"}
    effort = {"realizations": 32, "time": 320} if quick else {"precision": 0.0003}
    result = jaxca.critical_point(model, "checkerboard", RANGE, **options | effort)
    (beta,) = critical_rows("critical beta", {"checkerboard": CRITICAL_BETA}, result)
    limits = 1 / beta.high, 1 / beta.low
    rows = [Row("Tc", 1 / CRITICAL_BETA, 1 / beta.value, beta.error / beta.value**2, *limits)]
    if not quick:
        result = jaxca.critical_point(model, list(SCHEDULES), RANGE, **options)
        rows += critical_rows("critical beta", SCHEDULES, result)
    return rows + equilibrium(quick), result.plot()


if __name__ == "__main__":
    main(run, "ising")
