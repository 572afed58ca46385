"""The synchrony rate below which Life stays active for ever.

At the critical rate the activity decays as in directed percolation in two dimensions, t^-0.4505.
Long runs on either side of that estimate bracket the rate without assuming any exponent.
"""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

import jaxca
from experiments import critical
from experiments.harness import Row, main, mean_row
from jaxca import initial, rules
from jaxca.reporting import plotting

EXPONENT = 0.4505
#: For each side: the published rate, the time and the realizations.
SIZES = {128: (0.9083, 4800, 128), 512: (0.9060, 19200, 12)}
#: Just above the published rate, and as far above the estimate from the decay.
BRACKET = (0.907, 0.915)


def soup(side: int) -> jaxca.Model:
    return jaxca.Model(rules.Life(), jaxca.Grid((side, side)), initial.Bernoulli(0.5))


def lasting_activity(quick: bool, folder: Path) -> list[Row]:
    """Activity early and late in long runs: level below the critical rate, gone above it."""
    side, time = (32, 240) if quick else (512, 120_000)
    store = folder / "long-runs"
    options = {"time": time, "every": time / 120, "realizations": 4, "seed": 0}
    jaxca.sweep(soup(side), {"alpha": BRACKET}, store, observe="activity", **options)
    activity = jaxca.load(store)["activity"]
    return [
        mean_row(
            f"activity at alpha {alpha}, times {first} to {last}",
            np.nan,
            activity.sel(alpha=alpha, time=slice(first, last)).mean("time"),
        )
        for alpha in BRACKET
        for first, last in ((time // 8, time // 4), (time // 2, time))
    ]


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    sizes = {32: (np.nan, 240, 16)} if quick else SIZES
    alphas = np.array([0.5, 0.8, 0.93]) if quick else np.linspace(0.896, 0.916, 6).round(3)
    figure, rows = Figure((5 * len(sizes), 3.8), layout="constrained"), []
    for axes, (side, (published, time, runs)) in zip(
        figure.subplots(1, len(sizes), squeeze=False)[0], sizes.items(), strict=True
    ):
        store = folder / f"sweep-{side}"
        options = {"time": time, "every": time / 120, "realizations": runs, "seed": 0}
        jaxca.sweep(soup(side), {"alpha": alphas}, store, observe="activity", **options)
        activity = jaxca.load(store)["activity"]
        times = activity["time"].values
        # Activity grows as α falls, so the search runs along -α.
        value, error = critical.estimate(-alphas[::-1], activity.values[::-1], times, EXPONENT)
        rows.append(Row(f"critical alpha, {side}x{side}", published, -value, error))
        for alpha, shade in zip(alphas, np.linspace(0, 0.9, len(alphas)), strict=True):
            curve = activity.sel(alpha=alpha).mean("realization")
            axes.semilogx(
                times[1:],
                (curve * times**EXPONENT)[1:],
                color=colormaps["cividis"](shade),
                label=f"α = {alpha}",
            )
        axes.set(
            title=f"{side}×{side}: level at the critical rate",
            xlabel="time",
            ylabel="activity × time^0.4505",
        )
        plotting.plain_ticks(axes.xaxis)
        axes.legend()
    return rows + lasting_activity(quick, folder), figure


if __name__ == "__main__":
    main(run, "blok_bergersen")
