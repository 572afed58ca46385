"""The synchrony rate below which Life stays active for ever.

At the critical rate the activity decays as in directed percolation in two dimensions, t^-0.4505.
Long runs on either side of that estimate bracket the rate without assuming any exponent.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, critical_rows, main, mean_row
from jaxca import initial, rules

EXPONENT = 0.4505
PUBLISHED = {"Blok and Bergersen": 0.9060, "Fates": 0.911}
#: Just above the lower published rate, and as far above the other.
BRACKET = (0.907, 0.915)


def soup(side: int) -> jaxca.Model:
    return jaxca.Model(rules.Life(), jaxca.Grid((side, side)), initial.Bernoulli(0.5))


def lasting_activity(quick: bool, folder: Path) -> list[Row]:
    """Activity early and late in long runs: level below the critical rate, gone above it."""
    side, time = (32, 240) if quick else (256, 24_000)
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
    side, time, runs = (32, 32, 16) if quick else (256, 2048, 12)
    result = jaxca.critical_point(
        soup(side),
        "alpha",
        {"alpha": (0.5 if quick else 0.86, 0.96)},
        exponent=EXPONENT,
        time=time,
        realizations=runs,
        seed=0,
        out=folder / "runs",
    )
    (row,) = critical_rows("critical alpha", {"alpha": np.nan}, result)
    rows = [
        row._replace(quantity=f"critical alpha, beside {source}", reference=published)
        for source, published in PUBLISHED.items()
    ]
    return rows + lasting_activity(quick, folder), result.plot()


if __name__ == "__main__":
    main(run, "blok_bergersen")
