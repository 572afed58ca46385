"""Five asynchronous schedules give Life the same fixed points, and other basins.

The grid has six sites, so that every schedule can be solved exactly as well as sampled.
"""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import initial, rules
from jaxca.reporting import plotting

SCHEDULES = [
    "fixed-sweep",
    "fixed-random-sweep",
    "random-permutation",
    "with-replacement",
    "poisson",
]


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    runs = 256 if quick else 2**18
    model = jaxca.Model(rules.Life(), jaxca.Grid((2, 3), boundary="open"), initial.Uniform())
    chains = {name: jaxca.exact(model, name) for name in SCHEDULES}
    basins = {name: chain.absorption_probabilities() for name, chain in chains.items()}
    first = chains[SCHEDULES[0]].fixed_points()
    alike = sum(np.array_equal(chain.fixed_points(), first) for chain in chains.values())
    rows = [Row(f"schedules with the same {len(first)} fixed points", 5, alike)]
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(ylabel="share of the starts that end there", xlabel="fixed point")
    for index, (name, basin) in enumerate(basins.items()):
        ends = jaxca.simulate(model, name, 60, runs, index, every=None, stop_at_absorption=True)
        empty = ends["density"][:, -1] == 0
        rows.append(
            mean_row(
                f"basin of the empty grid, {name} (reference: exact)",
                float(basin[0]),
                empty,
            )
        )
        apart = float(abs(basin - basins["poisson"]).sum() / 2)
        rows.append(
            Row(
                f"share of the basins that differ from poisson's, {name}",
                math.nan,
                round(apart, 12),
            )
        )
        axes.bar(
            np.arange(len(basin)) + (index - 2) / 6,
            basin,
            1 / 6,
            color=plotting.COLOURS[index],
            label=name,
        )
    axes.set_xticks(range(len(first)), basin["configuration"].values)
    axes.legend()
    return rows, figure


if __name__ == "__main__":
    main(run, "schonfisch_de_roos")
