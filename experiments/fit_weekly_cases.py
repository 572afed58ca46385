"""Recover an epidemic's rates and reporting fraction from weekly cases, and measure coverage."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import jaxca
from experiments.harness import Row, main, mean_row
from jaxca import initial, rules
from jaxca.reporting import plotting

# The time unit is a week.
TRUTH = {"infection": 3.5, "recovery": 1.0, "reporting": 0.4, "dispersion": 5.0}
GUESS = {"infection": 2.5, "recovery": 0.6}
BOUNDS = {
    "infection": (0.5, 20),
    "recovery": (0.1, 5),
    "reporting": (0, 1),
    "dispersion": (0.5, 500),
}
WEEKS, OUTBREAKS = 8, 16


class Design(NamedTuple):
    title: str
    fitted: tuple[str, ...]
    realizations: int
    data_sets: int
    steps: int = 18


DESIGNS = (
    Design("Poisson", ("infection", "recovery", "reporting"), 576, 40),
    Design("negative binomial", ("infection", "reporting", "dispersion"), 192, 20),
)


def epidemic(values: dict[str, float]) -> jaxca.Model:
    rule = rules.SIR(values["infection"], values["recovery"])
    return jaxca.Model(rule, jaxca.Grid((16, 16), "moore"), initial.ExactCount(8))


def weekly_cases(design: Design, seed: int) -> pd.DataFrame:
    """The cases are the fall in susceptibles, and NumPy makes the reports."""
    runs = jaxca.simulate(epidemic(TRUTH), "gillespie", WEEKS, OUTBREAKS, seed, observe="counts")
    means = TRUTH["reporting"] * -np.diff(runs["counts"].values[..., 0])
    generator, size = np.random.default_rng(seed), TRUTH["dispersion"]
    if "dispersion" in design.fitted:
        cases = generator.negative_binomial(size, size / (size + means))
    else:
        cases = generator.poisson(means)
    run, week = np.indices(cases.shape).reshape(2, -1)
    return pd.DataFrame({"run": run, "week": week + 1, "cases": cases.ravel()})


def fitted(design: Design, seed: int) -> jaxca.Calibration:
    guess = TRUTH | {name: value for name, value in GUESS.items() if name in design.fitted}
    return jaxca.calibrate(
        epidemic(guess),
        weekly_cases(design, seed),
        {name: BOUNDS[name] for name in design.fitted},
        "gillespie",
        10**6 + seed,
        columns={"cases": "incidence_infected"},
        interval=1,
        realizations=design.realizations,
        steps=design.steps,
    )


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    designs = [DESIGNS[1]._replace(data_sets=1, steps=6)] if quick else DESIGNS
    figure, rows = Figure((4 * len(designs), 3.5), layout="constrained"), []
    for number, design in enumerate(designs, 1):
        axes, count = figure.add_subplot(1, len(designs), number), design.data_sets
        fits = [fitted(design, 10_000 * number + seed) for seed in range(count)]
        fits[0].plot().savefig(folder / f"fit-{number}.png", dpi=130)
        for index, name in enumerate(design.fitted, 1):
            estimate, low, high = np.array(
                [fit.estimates.sel(parameter=name).to_array() for fit in fits]
            ).T
            label, truth = f"{design.title}: {name}", TRUTH[name]
            covered = np.mean((low <= truth) & (truth <= high))
            rows += [
                mean_row(f"{label}, mean estimate", truth, estimate),
                Row(f"{label}, median width", math.nan, np.median(high - low)),
                Row(f"{label}, covered", 0.95, covered, math.sqrt(0.95 * 0.05 / count)),
            ]
            errors = np.sort((estimate - truth) / (high - low) * 3.92)
            normal = stats.norm.ppf((np.arange(count) + 0.5) / count)
            axes.plot(normal, errors, ".", color=plotting.COLOURS[index], label=name)
        # The interval of a parameter that is not identified is its range, and covers for nothing.
        for name in ("converged", "identified"):
            share = np.mean([getattr(fit, name) for fit in fits])
            rows.append(Row(f"{design.title}: {name}", math.nan, share))
        rejected = np.mean([not fit.supported for fit in fits])
        error = math.sqrt(0.0099 / count)
        rows.append(Row(f"{design.title}: right model fails its test", 0.01, rejected, error))
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        axes.set(
            title=design.title, xlabel="normal quantile", ylabel="error over its standard error"
        )
        axes.legend()
    return rows, figure


if __name__ == "__main__":
    main(run, "fit_weekly_cases")
