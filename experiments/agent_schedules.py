"""How the schedule moves the extinction of wolves, and the distribution of wealth.

Only the animals' stages change their schedule. The grass always grows synchronously, so that its
time to regrow stays fixed.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca.agents import Snapshot, models
from jaxca.observables import OnHost
from jaxca.reporting import plotting

SCHEDULES = ["random-permutation", "fixed-sweep", "synchronous", "with-replacement", "poisson"]
WOLF_GAINS = (10, 15, 20, 25, 30)
UNITS = np.arange(11)
# One at a time and with replacement, wealth is geometric. Under synchronous updating it is the
# length of an M/D/1 queue whose mean is 1, and which is therefore empty with the share √2 - 1.
EXACT = {
    ("gini_wealth", "with-replacement"): 2 / 3,
    ("gini_wealth", "poisson"): 2 / 3,
    ("penniless", "with-replacement"): 1 / 2,
    ("penniless", "poisson"): 1 / 2,
    ("penniless", "synchronous"): math.sqrt(2) - 1,
}


def extinct_share(schedule: str, gain: int, runs: int, end: int, side: int = 20) -> Row:
    model = models.wolf_sheep(side, 100, 20, movement="random", regrowth_time=15, wolf_gain=gain)
    stages = f"{schedule}+{schedule}+synchronous"
    result = jaxca.simulate(model, stages, end, runs, seed=gain, observe="extinct_wolf", every=None)
    quantity = f"wolves extinct by time {end}, side {side}, gain {gain}, {schedule}"
    return mean_row(quantity, math.nan, result["extinct_wolf"][:, -1])


def extinction(schedules: list[str], runs: int, end: int, axes: Axes) -> list[Row]:
    rows = []
    for schedule in schedules:
        own = [extinct_share(schedule, gain, runs, end) for gain in WOLF_GAINS]
        shares, errors = [row.value for row in own], [row.error for row in own]
        axes.errorbar(WOLF_GAINS, shares, errors, marker="o", markersize=3, label=schedule)
        rows += own
    axes.set(xlabel="a wolf's gain from a sheep", ylabel=f"wolves extinct by time {end}")
    axes.legend(fontsize=7)
    return rows


def wealth_shares(snapshot: Snapshot) -> np.ndarray:
    return (snapshot.agents().wealth[:, None] == UNITS).mean(axis=0)


def inequality(partner: str, schedules: list[str], runs: int, end: int, axes: Axes) -> list[Row]:
    model = models.wealth(people=100 if partner == "cellmate" else 2000, partner=partner)
    names = ["gini_wealth", "penniless"]
    observe = [*names, {"shares": OnHost(wealth_shares, axes={"units": UNITS})}]
    rows = []
    for schedule in schedules:
        result = jaxca.simulate(model, schedule, end, runs, seed=0, observe=observe, every=None)
        last = result.isel(time=-1)
        for name in names:
            exact = EXACT.get((name, schedule), math.nan) if partner == "anyone" else math.nan
            rows.append(mean_row(f"{name}, to {partner}, {schedule}", exact, last[name]))
        shares = last["shares"].mean("realization")
        axes.plot(UNITS, shares.where(shares > 0), marker="o", markersize=3)
    axes.set(xlabel="wealth", ylabel="share of the people", title=f"gifts to {partner}")
    plotting.log_scale(axes, "y")
    return rows


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    figure = Figure((11, 3.6), layout="constrained")
    wolves, grid, mixed = figure.subplots(1, 3)
    if quick:
        rows = extinction(SCHEDULES[:1], 4, 20, wolves)
        return rows + inequality("anyone", SCHEDULES[:1], 4, 20, mixed), figure
    rows = extinction(SCHEDULES, 400, 200, wolves)
    # On even sides, animals that all take one step keep to their own colour of the checkerboard.
    for schedule in ("random-permutation", "with-replacement"):
        rows.append(extinct_share(schedule, WOLF_GAINS[-1], 400, 200, side=21))
    rows += inequality("cellmate", SCHEDULES, 512, 200, grid)
    return rows + inequality("anyone", SCHEDULES, 32, 200, mixed), figure


if __name__ == "__main__":
    main(run, "agent_schedules")
