"""Statistics of absorption and stopping times that hold although some runs are censored.

A censored run has the ending time NaN. All runs are censored at the same end time, so the
Kaplan-Meier estimate of the survival curve is simply the share of runs that are still going.
"""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from jaxca.comparison.estimates import Estimate, mean_interval
from jaxca.comparison.variance import independent_units

CENSORED = "censored"
QUARTILES = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}


def restricted(ending_times: np.ndarray, times: ArrayLike) -> np.ndarray:
    """min(T, t), whose mean is the restricted mean. The times go along a new last axis."""
    return np.fmin(ending_times[..., None], times)


def survival(ending_times: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Whether T > t, along a new last axis. The last of the times is the end time."""
    # An event at the end time may round to a little after it.
    return ~(np.minimum(ending_times, times[-1])[..., None] <= times)


def quantile(ending_times: np.ndarray, share: float) -> np.ndarray:
    """The first time by which this share of the runs had stopped, or NaN if they never had.

    The runs lie along the last axis.
    """
    ordered = np.sort(ending_times, -1)
    return ordered[..., int(np.ceil(share * ordered.shape[-1])) - 1]


def quantile_interval(ending_times: np.ndarray, share: float) -> Estimate:
    """`quantile`, with the times at which the survival curve's interval passes that share.

    The runs lie along (initial, order, noise). A limit that is not reached by the end is infinite.
    """
    seen = np.unique(np.append(ending_times[np.isfinite(ending_times)], 0))

    def stopped_by(time: float) -> Estimate:
        return mean_interval(independent_units(1.0 * (ending_times <= time)), (0, 1))

    first = bisect_left(seen, True, key=lambda time: bool(stopped_by(time).high >= share))
    last = bisect_left(seen, True, key=lambda time: bool(stopped_by(time).low >= share))
    low = seen[min(first, len(seen) - 1)]
    high = seen[last] if last < len(seen) else np.inf
    return Estimate(quantile(ending_times.ravel(), share), np.array(low), np.array(high))
