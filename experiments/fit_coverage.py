"""How often the 95% intervals of `calibrate` hold the truth, over many synthetic data sets."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxca
from experiments import fit_sir
from experiments.harness import Row, main
from jaxca import initial, rules
from jaxca.reporting import plotting

GLAUBER = {"beta": 0.3, "field": 0.2}


def by_means(seed: int) -> jaxca.Calibration:
    data, guess = fit_sir.outbreaks(12, 8, seed), fit_sir.epidemic(12, infection=4.0, recovery=1.5)
    return jaxca.calibrate(guess, data, fit_sir.BOUNDS, "thinning", 10**6 + seed, steps=16)


def by_likelihood(seed: int) -> jaxca.Calibration:
    def model(**values: float) -> jaxca.Model:
        return jaxca.Model(rules.Glauber(**values), jaxca.Grid(64), initial.Bernoulli(0.5))

    data = jaxca.simulate(model(**GLAUBER), "fixed-sweep", 20, 1, seed, observe="state")
    bounds = {"beta": (0, 2), "field": (-2, 2)}
    return jaxca.calibrate(model(beta=0.6, field=0.0), data, bounds, "fixed-sweep", 0, steps=16)


def run(quick: bool, folder: Path) -> tuple[list[Row], Figure]:
    figure, rows, count = Figure((9, 3.5), layout="constrained"), [], 1 if quick else 200
    ways = (("series of means", by_means, fit_sir.TRUTH), ("snapshots", by_likelihood, GLAUBER))
    for axes, (title, way, truth) in zip(figure.subplots(1, 2), ways, strict=True):
        fits = [way(seed) for seed in range(count)]
        for index, (name, value) in enumerate(truth.items(), 1):
            estimate, low, high = np.array(
                [f.estimates.sel(parameter=name).to_array() for f in fits]
            ).T
            covered = np.mean((low <= value) & (value <= high))
            rows.append(
                Row(f"{title}: {name} covered", 0.95, covered, math.sqrt(0.95 * 0.05 / count))
            )
            errors = np.sort((estimate - value) / (high - low) * 3.92)
            normal = stats.norm.ppf((np.arange(count) + 0.5) / count)
            axes.plot(normal, errors, ".", color=plotting.COLOURS[index], label=name)
        rows.append(Row(f"{title}: converged", math.nan, np.mean([fit.converged for fit in fits])))
        # Otherwise an interval is the whole range, and covers for nothing.
        rows.append(Row(f"{title}: identified", math.nan, np.mean([f.identified for f in fits])))
        if "p_value" in fits[0].figures:
            rejected = np.mean([not fit.supported for fit in fits])
            rows.append(
                Row(
                    f"{title}: right model fails its test",
                    0.01,
                    rejected,
                    math.sqrt(0.0099 / count),
                )
            )
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        axes.set(title=title, xlabel="normal quantile", ylabel="error over its standard error")
        axes.legend()
    return rows, figure


if __name__ == "__main__":
    main(run, "fit_coverage")
