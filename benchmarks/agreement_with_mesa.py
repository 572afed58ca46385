"""Compare wolf-sheep with Mesa's own example, at the defaults of both. It needs the `test` extra.

The populations are skewed: the sheep die out in many runs and multiply in a few. The mean of a
small sample is then far from normal, and its own standard error is too small just when the mean is
too low. Both sides therefore make the same number of runs, so that the difference of their means is
symmetric if the models are the same. The ranks are compared too, which no outlier can sway.
"""

import argparse
import sys

import numpy as np
from scipy import stats

import jaxca
from benchmarks.mesa_agents import TOTALS, wolf_sheep_totals
from jaxca.agents import models

TIMES = [1, 3, 6, 10, 20, 40]
MOST_ERRORS = 4
#: Each is a tenth over its default, and the comparison must notice it.
MISTAKES = {"sheep_gain": 4.4, "wolf_birth": 0.055, "regrowth_time": 33}


def our_totals(runs: int, seed: int, **parameters: float) -> np.ndarray:
    """Along (run, time, total)."""
    model, observe = models.wolf_sheep(**parameters), list(TOTALS)  # type: ignore[arg-type]
    found = jaxca.simulate(
        model, model.schedule, times=TIMES, realizations=runs, seed=seed, observe=observe
    )
    return np.stack([found[name].sel(time=TIMES) for name in TOTALS], axis=-1)


def in_standard_errors(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The differences of the means and of the mean ranks, along (statistic, time, total)."""
    runs, both = len(ours), np.concatenate([ours, theirs])
    pooled = np.stack([both, stats.rankdata(both, axis=0)], axis=1)
    difference = pooled[:runs].mean(0) - pooled[runs:].mean(0)
    # That of the difference over all ways to deal the runs to the two sides.
    error = pooled.std(0, ddof=1) * np.sqrt(2 / runs)
    return np.divide(difference, error, out=np.zeros_like(error), where=error > 0)


def main() -> bool:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.agreement_with_mesa", description=__doc__
    )
    parser.add_argument("--runs", type=int, default=2000, help="on each side")
    parser.add_argument("--seed", type=int, default=0, help="jaxca's, and the first of Mesa's")
    options = parser.parse_args()
    runs, seed = options.runs, options.seed
    if runs < 2 or seed < 0:
        parser.error("--runs must be at least 2, and --seed must not be negative.")

    ours = our_totals(runs, seed)
    theirs = np.array([list(wolf_sheep_totals(seed + run, TIMES)) for run in range(runs)])
    errors = in_standard_errors(ours, theirs)
    print(f"Means of {runs:,} runs, and differences in standard errors.")
    print(f"{'':16}{'time':>5}{'jaxca':>10}{'Mesa':>10}{'of means':>10}{'of ranks':>10}")
    table = np.stack([ours.mean(0), theirs.mean(0), *errors])
    for name, by_time in zip(TOTALS, table.T, strict=True):
        for time, row in zip(TIMES, by_time, strict=True):
            print(f"{name:16}{time:5}" + "".join(f"{value:10.2f}" for value in row))
    agrees = abs(errors).max() < MOST_ERRORS
    print(f"The largest is {abs(errors).max():.2f}: the models {'agree' if agrees else 'DIFFER'}.")

    notices_all = True
    for name, value in MISTAKES.items():
        largest = abs(in_standard_errors(our_totals(runs, seed, **{name: value}), theirs)).max()
        verdict = "noticed" if largest > MOST_ERRORS else "NOT NOTICED, so use more runs"
        print(f"With the mistake {name}={value} in jaxca it is {largest:.2f}: {verdict}.")
        notices_all &= largest > MOST_ERRORS
    return agrees and notices_all


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
