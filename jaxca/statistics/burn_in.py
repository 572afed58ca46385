"""Whether runs still drift after their burn-in.

Each run gives the difference between an early and a late mean. In a steady state those differences
have a mean of zero, however long the autocorrelation time, and they are independent of each other.
"""

import numpy as np
from scipy import special

#: The probability that a whole result in a steady state is said to drift.
_FALSE_ALARMS = 0.002
#: The shares of the records that count as early. A short one shows a fast relaxation best.
_EARLY = (1 / 32, 1 / 8, 1 / 2)
# Differences below this share of the values are the rounding of a mean in 32 bits.
_ROUNDING = 1e-6


def series_drifts(values: np.ndarray) -> np.ndarray:
    """For series along (run, …, time), with at least two records."""
    count = values.shape[-1]
    early = [values[..., : max(int(share * count), 1)].mean(-1) for share in _EARLY]
    return _differ(np.stack(early), values[..., count // 2 :].mean(-1))


def time_mean_drifts(means: np.ndarray) -> np.ndarray:
    """For running time means along (run, …, time), with at least two records."""
    count = means.shape[-1]
    early = [means[..., max(int(share * count) - 1, 0)] for share in _EARLY]
    return _differ(np.stack(early), means[..., -1])


def _differ(early: np.ndarray, late: np.ndarray) -> np.ndarray:
    """Student's paired test for each window along the first axis of `early`, with Bonferroni."""
    differences, runs = early - late, len(late)
    error = differences.std(1, ddof=1) / np.sqrt(runs)
    factor = -special.stdtrit(runs - 1, _FALSE_ALARMS / (2 * error.size))
    rounding = _ROUNDING * np.abs(late).mean(0)
    return (np.abs(differences.mean(1)) > factor * error + rounding).any(0)
