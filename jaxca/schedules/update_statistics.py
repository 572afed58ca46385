"""What an event process promises about how often a site acts, for the audit to check."""

from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np


class CountDistribution(Protocol):
    """A frozen discrete distribution from `scipy.stats`, for all sites or one for each."""

    def stats(self, moments: str) -> tuple[np.ndarray, ...]: ...

    def cdf(self, counts: np.ndarray) -> np.ndarray: ...

    def sf(self, counts: np.ndarray) -> np.ndarray: ...


class UpdateStatistics(NamedTuple):
    """What is not promised is None."""

    #: The number of a site's opportunities from time 0 to a given time.
    counts: CountDistribution | None = None
    #: Of the wait between two opportunities of a site, if that is the same for all sites.
    mean_wait: float | None = None
    wait_deviation: float | None = None
    #: Whether every site that is not excluded is certain to go on acting for ever.
    fair: bool = False
    #: The sites that can never act.
    excluded: tuple[int, ...] = ()


def excluded_by(weights: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(weights == 0).tolist())


def of_steps(steps: int, chances: np.ndarray, period: float) -> UpdateStatistics:
    """Where each site acts with its chance in each of some steps, independently of the others."""
    from scipy import stats

    promised = UpdateStatistics(
        stats.binom(steps, chances), fair=True, excluded=excluded_by(chances)
    )
    if np.ptp(chances):
        return promised
    chance = float(chances[0])
    mean = period / chance
    return promised._replace(mean_wait=mean, wait_deviation=mean * np.sqrt(1 - chance))


def of_sweeps(time: int, period: Fraction, permuted: int | None = None) -> UpdateStatistics:
    """Where each site acts once a step. `permuted` is their number, if each step shuffles them."""
    from scipy import stats

    # A wait then varies as the difference of two independent, uniform places in a sweep.
    deviation = None if permuted is None else float(period) * np.sqrt((1 - permuted**-2) / 6)
    # In a step that the end cuts short, who has acted depends on the order.
    counts = None if time % period else stats.binom(time // period, 1)
    return UpdateStatistics(counts, float(period), deviation, fair=True)


def of_clocks(rates: np.ndarray, time: float) -> UpdateStatistics:
    """Where each site has a Poisson clock."""
    from scipy import stats

    wait = None if np.ptp(rates) else 1 / float(rates[0])
    return UpdateStatistics(stats.poisson(rates * time), wait, wait, True, excluded_by(rates))
