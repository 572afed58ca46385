"""Means and variances with intervals. Each works along one axis and keeps the rest."""

from typing import NamedTuple

import numpy as np
from scipy import stats

CONFIDENCE = 0.95

#: The least and the most that a value can be.
Limits = tuple[float, float]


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


def is_lumpy(units: np.ndarray) -> np.ndarray:
    """Whether a few units carry all the variance, or there is none.

    Such a sample is no guide to its own error: outcomes just a little rarer have gone unseen.
    """
    squares = (units - mean(units)) ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        # This counts the units that matter, and is a third of them for normal data.
        carriers = 1 / np.sum((squares / squares.sum(0)) ** 2, 0)
    return (len(units) > 1) & ((squares.sum(0) == 0) | (carriers < min(10, len(units) / 6)))


def unseen_share(units: int, simultaneous: int = 1) -> float:
    """The most probability that can lie with outcomes that so many units did not show."""
    return 1 - ((1 - CONFIDENCE) / (2 * simultaneous)) ** (1 / units)


def widened(estimate: Estimate, share: np.ndarray | float, limits: Limits) -> Estimate:
    """The interval with room for a `share` of outcomes at either limit."""
    value, low, high = estimate
    if not np.any((value < limits[0]) | (value > limits[1])):
        low = np.maximum(low - share * (value - limits[0]), limits[0])
        high = np.minimum(high + share * (limits[1] - value), limits[1])
    return Estimate(value, low, high)


def careful_interval(units: np.ndarray, limits: Limits | None) -> Estimate:
    """`mean_interval` within the limits, and wider if a few units carry the variance."""
    estimate = mean_interval(units)
    if limits is None or len(units) == 1:
        return estimate
    doubtful = is_lumpy(units) & (variance(units) > 0)
    return widened(estimate, doubtful * unseen_share(len(units)), limits)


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
