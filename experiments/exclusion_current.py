"""The current of the exclusion process against its density, under five schedules.

The curves are exact for an infinite ring. A ring of N sites differs by about one part in N.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import initial, rules
from jaxca.reporting import plotting

P = 0.5
CURVES = {
    "with-replacement": lambda d: P * d * (1 - d),
    "synchronous": lambda d: (1 - np.sqrt(1 - 4 * P * d * (1 - d))) / 2,
    "fixed-sweep": lambda d: P * d * (1 - d) / (1 - P * (1 - d)),
    "reverse-sweep": lambda d: P * d * (1 - d) / (1 - P * d),
    "checkerboard": lambda d: (2 - P - np.sqrt((2 - P) ** 2 - 4 * P**2 * d * (1 - d))) / P,
}


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    sites, time, runs = (20, 20, 4) if quick else (2000, 2000, 8)
    densities, schedules = np.arange(1, 10) / 10, list(CURVES)[:: 2 if quick else 1]

    def ring(filling: float) -> jaxca.Model:
        return jaxca.Model(
            rules.Exclusion(P), jaxca.Grid(sites), initial.ExactCount(round(filling * sites))
        )

    axes = {"schedule": schedules, "filling": densities}
    jaxca.sweep(
        ring,
        axes,
        folder / "sweep",
        time=time,
        every=time / 2,
        realizations=runs,
        seed=0,
        observe="moves",
    )
    # The first half is left for the ring to settle.
    currents = jaxca.load(folder / "sweep")["moves"].diff("time").isel(time=-1) / (sites * time / 2)
    figure, rows, smooth = Figure((7, 4.4), layout="constrained"), [], np.linspace(0, 1, 201)
    plot = figure.add_subplot(xlabel="density", ylabel="hops per site and time unit")
    for index, name in enumerate(schedules):
        own, colour = currents.sel(schedule=name), plotting.COLOURS[index]
        plot.plot(smooth, CURVES[name](smooth), color=colour, label=name)
        plot.plot(densities, own.mean("realization"), "o", color=colour, markersize=4)
        rows += [
            mean_row(f"{name}, density {d}", CURVES[name](d), own.sel(filling=d))
            for d in densities[1::3]
        ]
    plot.set_title(f"Exact curves and runs on {sites:,} sites, with the hop probability {P}")
    plot.legend()
    return rows, figure


if __name__ == "__main__":
    main(run, "exclusion_current")
