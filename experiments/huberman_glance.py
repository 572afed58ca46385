"""Nowak and May's kaleidoscope of cooperators, and its collapse when players act one at a time."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import initial, rules
from jaxca.reporting import plotting

SCHEDULES = ["synchronous", "fixed-sweep", "random-permutation", "with-replacement"]
COOPERATIVE = initial.Bernoulli(0.9)


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    side, wide, runs, time = (21, 32, 2, 30) if quick else (99, 400, 40, 217)
    rule, schedules = rules.NowakMay(1.9), SCHEDULES[::3] if quick else SCHEDULES
    lone = jaxca.Model(rule, jaxca.Grid((side, side), boundary="open"), initial.SingleSeed(0, 1))
    pattern = jaxca.simulate(lone, "synchronous", time, seed=0, observe="state", every=None)[
        "state"
    ][0, -1]
    ends = jaxca.simulate(
        lone,
        "with-replacement",
        2 * time,
        runs,
        0,
        observe=["state", "density"],
        every=20,
        stop_at_absorption=True,
    )
    soup = jaxca.Model(rule, jaxca.Grid((wide, wide), boundary="open"), COOPERATIVE)
    shares = jaxca.simulate(soup, "synchronous", 3 * time, max(runs // 5, 2), 0)["density"]
    rows = [
        Row(
            f"defectors at time {time}, synchronous (by a plain loop)",
            math.nan if quick else 5881,
            int((pattern == 0).sum()),
        ),
        mean_row("cooperators in the long run, 400x400", 0.318, shares[:, time:].mean("time")),
        mean_row(
            "runs that end in full defection, with replacement", 1, ends["density"][:, -1] == 0
        ),
        mean_row(
            "time until then (published: about 100)",
            100,
            ends["absorption_time"].dropna("realization"),
        ),
    ]

    # Scores tie only at simple fractions, which these values avoid.
    temptations = np.arange(1.025, 2.2, 0.4 if quick else 0.05).round(3)
    small = jaxca.Model(rule, jaxca.Grid((16, 16) if quick else (50, 50)), COOPERATIVE)
    axes = {"schedule": schedules, "b": temptations}
    swept = jaxca.sweep(
        small, axes, folder / "sweep", time=time, realizations=max(runs // 5, 2), seed=0, every=None
    )
    final = swept.isel(time=-1)
    for name in schedules:
        lasting = temptations[final["density_mean"].sel(schedule=name).values > 0.05]
        rows.append(
            Row(f"largest b with over 5% cooperators, {name}", math.nan, lasting.max(initial=1))
        )

    figure = Figure((12, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3, width_ratios=(1, 1, 1.6))
    pictures = {
        f"synchronous, time {time}": pattern,
        "with replacement, time 40": ends["state"].sel(time=40)[0],
    }
    for axes, (title, state) in zip((left, middle), pictures.items(), strict=True):
        axes.imshow(state, cmap="cividis", vmin=0, vmax=1)
        axes.set(title=f"{title}\n(yellow cooperates)", xlabel="x", ylabel="y")
    for index, name in enumerate(schedules):
        right.plot(
            temptations,
            final["density_mean"].sel(schedule=name),
            label=name,
            marker=".",
            **plotting.line_style(index),
        )
    right.set(xlabel="temptation b", ylabel=f"share of cooperators at time {time}")
    right.legend()
    return rows, figure


if __name__ == "__main__":
    main(run, "huberman_glance")
