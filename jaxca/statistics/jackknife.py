"""Errors of any smooth function of means, from leaving out independent runs in turn."""

import numpy as np
from scipy import special

from jaxca.comparison.estimates import CONFIDENCE


def replicates(runs: np.ndarray, groups: int | None = None) -> np.ndarray:
    """The mean over the first axis, followed by the means with each group of runs left out.

    By default each run is a group. A function of these rows can then be given to `error`.
    """
    count = len(runs)
    starts = np.linspace(0, count, (groups or count) + 1).astype(int)
    total = runs.sum(0, float)
    left_out = np.add.reduceat(runs, starts[:-1], 0, float)
    kept = (count - np.diff(starts)).reshape(-1, *[1] * (runs.ndim - 1))
    return np.concatenate([total[None] / count, (total - left_out) / kept])


def error(values: np.ndarray) -> np.ndarray:
    """The standard error of the first row, from the other rows of a function of `replicates`."""
    groups = len(values) - 1
    with np.errstate(invalid="ignore"):
        return np.sqrt((groups - 1) * values[1:].var(0))


def student_factor(groups: int, simultaneous: int = 1) -> float:
    """The half-width in standard errors of a 95% interval, as one of `simultaneous`."""
    return float(-special.stdtrit(groups - 1, (1 - CONFIDENCE) / (2 * simultaneous)))
