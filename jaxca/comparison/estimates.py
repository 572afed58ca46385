"""Means and variances with intervals. Each works along one axis and keeps the rest."""

from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The mean, which for equal values is exactly that value."""
    first = values.take([0], axis)
    return first.squeeze(axis) + (values - first).mean(axis)


def variance(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """The sample variance, which for equal values is exactly zero."""
    return (values - values.take([0], axis)).var(axis, ddof=1)


def mean_interval(
    units: np.ndarray, minus: np.ndarray | None = None, simultaneous: int = 1
) -> Estimate:
    """Student's interval for the mean of independent units, or Welch's for a difference of means.

    A single unit is an exact value. The interval is one of `simultaneous` (Bonferroni).
    """
    samples = [units] if minus is None else [units, minus]
    centre = mean(units) - (0 if minus is None else mean(minus))
    sampled = [
        (variance(sample) / len(sample), len(sample)) for sample in samples if len(sample) > 1
    ]
    if not sampled:
        return Estimate(centre, centre, centre)
    squared_error = sum(part for part, _ in sampled)
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = 1 / sum((part / squared_error) ** 2 / (n - 1) for part, n in sampled)
    tail = (1 - CONFIDENCE) / (2 * simultaneous)
    half = stats.t.isf(tail, np.where(squared_error > 0, freedom, 1)) * np.sqrt(squared_error)
    return Estimate(centre, centre - half, centre + half)
