"""All 256 elementary rules: how far the schedule moves the density, and its order variance."""

import math
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import jaxca
from experiments.harness import Row, main
from jaxca import initial, rules

SCHEDULES = ["synchronous", "fixed-sweep", "random-permutation", "with-replacement", "alpha:0.5"]
#: Densities that are known: rule 200 keeps just the live cells that have a live neighbour, and
#: rules 184 and 204 conserve them.
KNOWN = {
    (200, "with-replacement"): 3 / 8,
    (184, "synchronous"): 1 / 2,
    (204, "random-permutation"): 1 / 2,
}


def mirrored(number: int) -> int:
    return sum((number >> int(f"{k:03b}"[::-1], 2) & 1) << k for k in range(8))


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    sites, time, starts, orders = (32, 8, 4, 2) if quick else (256, 200, 64, 8)
    model = jaxca.Model(rules.Elementary(0), jaxca.Grid(sites), initial.Bernoulli(0.5))
    axes = {"schedule": SCHEDULES[: 4 if quick else None], "number": range(256)}
    options = {"time": time, "every": None, "realizations": starts, "orders": orders, "seed": 0}
    final = jaxca.sweep(model, axes, folder / "sweep", keep="moments", **options).isel(time=-1)
    mean = final["density_mean"]
    error = np.sqrt((final["density_var_initial"] + final["density_var_order"] / orders) / starts)
    margin = stats.t.isf(0.025, starts - 1) * error
    spread = mean.max("schedule") - mean.min("schedule")
    gap = (mean - margin).max("schedule") - (mean + margin).min("schedule")
    order = final["density_var_order"].sel(schedule="random-permutation", drop=True)
    atlas = xr.Dataset({"mean": mean, "spread": spread, "var_order": final["density_var_order"]})
    jaxca.save(
        atlas.drop_vars("seed").assign_attrs(final.attrs), folder / "atlas.csv", overwrite=True
    )

    rows = [
        Row(
            f"density of rule {n}, {name}",
            known,
            *(float(v.sel(number=n, schedule=name)) for v in (mean, error)),
        )
        for (n, name), known in KNOWN.items()
    ]
    # A permutation has no left or right, so a rule and its mirror image must agree.
    pairs = np.array([(n, mirrored(n)) for n in range(256) if n < mirrored(n)]).T
    values, errors = (v.sel(schedule="random-permutation").values[pairs] for v in (mean, error))
    scores = (values[0] - values[1])[errors.any(0)] / np.hypot(*errors)[errors.any(0)]
    rows += [
        Row(
            "mean square of mirror rules' differences, in s.e.",
            1,
            np.mean(scores**2),
            math.sqrt(2 / len(scores)),
        ),
        Row("rules that the schedule surely moves by over 0.01", math.nan, int((gap > 0.01).sum())),
        Row("rules that it surely moves by over 0.1", math.nan, int((gap > 0.1).sum())),
        Row(
            f"the largest move, that of rule {int(spread.idxmax())}", math.nan, float(spread.max())
        ),
        Row("rules with no order variance under a permutation", math.nan, int((order == 0).sum())),
    ]
    figure = Figure((11, 5), layout="constrained")
    panels = [
        ("Over all schedules", "range of the mean density", spread),
        ("Under random permutation", "s.d. of the density due to order", np.sqrt(order.clip(0))),
    ]
    for plot, (title, quantity, values) in zip(figure.subplots(1, 2), panels, strict=True):
        image = plot.imshow(values.values.reshape(16, 16), cmap="cividis")
        plot.set(
            title=title,
            xlabel="rule number, modulo 16",
            ylabel="first rule of the row",
            xticks=range(16),
        )
        plot.set_yticks(range(16), range(0, 256, 16))
        figure.colorbar(image, shrink=0.8, label=quantity)
    return rows, figure


if __name__ == "__main__":
    main(run, "elementary_atlas")
