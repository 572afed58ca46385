"""The zero of a scan's statistic, with its error and its allowance for corrections to scaling."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from jaxca.criticality.scans import SIGNIFICANT, Scan
from jaxca.statistics import jackknife


class Zero(NamedTuple):
    value: float
    error: float


class Root(NamedTuple):
    """The critical point lies between the `plain` zero and the `corrected` one, but for chance.

    At the critical point the statistic consists only of corrections to scaling. The corrected zero
    is Richardson's extrapolation for corrections that fall as the inverse square root of the
    scale. Those that fall faster put the critical point nearer to the plain zero.
    """

    plain: Zero
    #: The same as `plain` if the scan has no smaller scale.
    corrected: Zero
    #: The number of the jackknife's groups.
    groups: int

    @property
    def drifts(self) -> bool:
        """Whether the corrections to scaling stand out from the noise."""
        return abs(self.corrected.value - self.plain.value) > SIGNIFICANT * self.corrected.error


def root(scan: Scan, direction: int) -> Root | None:
    """From a parabola through the statistic. None unless it rises significantly."""
    statistics = [scan.statistic, *([scan.smaller.statistic] if scan.smaller else [])]
    if not np.isfinite(statistics).all():
        return None
    centre, half = (scan.values[0] + scan.values[-1]) / 2, np.ptp(scan.values) / 2
    places = direction * (scan.values - centre) / half
    parabolas = polynomial.polyfit(places, scan.statistic.T, 2)
    # The slope is known best in the middle, which must do if it is not known at the zero.
    for start in (_rising_zero(parabolas[:, 0]), 0):
        slopes = parabolas[1] + 2 * start * parabolas[2]
        if slopes[0] > SIGNIFICANT * jackknife.error(slopes):
            break
    else:
        return None

    def zero(heights: np.ndarray, slopes: np.ndarray) -> Zero:
        """One step of Newton's method from `start`, for each of the jackknife's replicates."""
        steps = start - heights / slopes
        value = centre + direction * half * steps[0]
        return Zero(float(value), float(half * jackknife.error(steps)))

    powers = start ** np.arange(3.0)
    heights = powers @ parabolas
    plain = corrected = zero(heights, slopes)
    if scan.smaller is not None:
        statistic, factor, slope_ratio = scan.smaller
        smaller = powers @ polynomial.polyfit(places, statistic.T, 2)
        share = factor**-0.5
        corrected = zero(heights - share * smaller, slopes * (1 - share * slope_ratio))
    return Root(plain, corrected, len(scan.statistic) - 1)


def _rising_zero(coefficients: np.ndarray) -> float:
    """Where the parabola rises through zero between -1 and 1, or else 0."""
    constant, slope, curvature = coefficients
    discriminant = slope**2 - 4 * constant * curvature
    if slope <= 0 or discriminant <= 0:
        return 0
    place = -2 * constant / (slope + np.sqrt(discriminant))
    return float(place) if abs(place) <= 1 else 0
