"""How measurements scatter about the solution of an ODE: normally, or as counts."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jaxca.calibration.least_squares import LEVEL

# Residuals below this share of a column's size are errors of the solver.
_RESOLUTION = 1e-7
# A mean count is at least this, so that a stray case does not make the data impossible.
_LEAST_MEAN = 1e-10
# In the test of the fit no count is weighted as if its variance were less.
_LEAST_VARIANCE = 0.25
_SIMULATED, _MOST_SIMULATED_COUNTS = 2000, 10**7
_LIMITS = (0.025, 0.975)


class LossTerms(NamedTuple):
    """Minus the log likelihood, and for each measurement its derivatives in the mean."""

    loss: float
    gradient: np.ndarray
    #: The expected second derivative.
    information: np.ndarray
    #: The first and second derivatives in the dispersion.
    of_dispersion: tuple[float, float] = (0.0, 0.0)


class Assessment(NamedTuple):
    figures: dict[str, float]
    #: By how much the loss rises at the ends of a 95% interval.
    rise: float
    #: For each measurement: its standard deviation, and for counts the limits of 95% of them.
    shown: dict[str, np.ndarray]
    notes: tuple[str, ...] = ()


class ErrorModel(ABC):
    """Given the means, the measurements `data` are independent."""

    #: What the likelihood is the probability of, if there is no test of the fit.
    subject = ""

    def __init__(self, data: np.ndarray, columns: np.ndarray, fitted: int) -> None:
        """`columns` has the column of each measurement, and `fitted` counts the parameters."""
        self.data, self._columns, self._fitted = data, columns, fitted

    @abstractmethod
    def terms(self, means: np.ndarray, dispersion: float) -> LossTerms: ...

    @abstractmethod
    def assess(self, means: np.ndarray, dispersion: float, seed: int) -> Assessment: ...


class NormalErrors(ErrorModel):
    """Least squares. Each column has an unknown variance, which is estimated with the fit.

    If some column is so short that the fit could pass through it, all have one variance in units of
    their sizes.
    """

    subject = "the series, with normal errors"

    def __init__(self, data: np.ndarray, columns: np.ndarray, fitted: int) -> None:
        super().__init__(data, columns, fitted)
        own = np.unique(columns, return_inverse=True)[1]
        sizes = np.sqrt(np.bincount(own, data**2) / np.bincount(own))
        self._scale = np.where(sizes > 0, sizes, 1)[own]
        self._group = own if np.bincount(own).min() > fitted + 1 else np.zeros_like(own)

    def _variances(self, means: np.ndarray) -> np.ndarray:
        squares = np.bincount(self._group, ((means - self.data) / self._scale) ** 2)
        shares = squares / np.bincount(self._group) + _RESOLUTION**2
        return shares[self._group] * self._scale**2

    def terms(self, means: np.ndarray, dispersion: float) -> LossTerms:
        variances = self._variances(means)
        loss = np.sum(np.log(2 * np.pi * variances) + 1) / 2
        return LossTerms(float(loss), (means - self.data) / variances, 1 / variances)

    def assess(self, means: np.ndarray, dispersion: float, seed: int) -> Assessment:
        # The shortest column may be the only one that knows of some parameter.
        count = int(np.bincount(self._group).min())
        figures = {"log_likelihood": -self.terms(means, dispersion).loss}
        if count <= self._fitted:
            note = "There are no more measurements than parameters, so their errors are unknown."
            return Assessment(figures, np.inf, {"fit_deviation": np.nan * means}, (note,))
        freedom = count - self._fitted
        # This is Student's interval if the means are linear in the parameters.
        rise = count / 2 * np.log1p(stats.t.isf(0.025, freedom) ** 2 / freedom)
        deviations = np.sqrt(self._variances(means) * count / freedom)
        return Assessment(figures, float(rise), {"fit_deviation": deviations})


class CountErrors(ErrorModel):
    """Negative-binomial counts, which are Poisson ones if the dispersion is infinite."""

    def terms(self, means: np.ndarray, dispersion: float) -> LossTerms:
        counts, k, mean = self.data, dispersion, np.maximum(means, _LEAST_MEAN)
        weights = (means > _LEAST_MEAN) / (mean + mean**2 / k)
        logs = special.xlogy(counts, mean) - special.gammaln(counts + 1)
        if np.isinf(k):
            return LossTerms(-float(np.sum(logs - mean)), weights * (mean - counts), weights)
        logs += special.gammaln(counts + k) - special.gammaln(k) - counts * np.log(k)
        logs -= (counts + k) * np.log1p(mean / k)
        scores = special.digamma(counts + k) - special.digamma(k) - np.log1p(mean / k)
        scores += (mean - counts) / (mean + k)
        bends = special.polygamma(1, k) - special.polygamma(1, counts + k) - mean / (k * (mean + k))
        bend = np.sum(bends + (mean - counts) / (mean + k) ** 2)
        # Away from the optimum the second derivative may be negative, unlike the squared scores.
        of_dispersion = -float(scores.sum()), float(bend if bend > 0 else scores @ scores)
        return LossTerms(-float(logs.sum()), weights * (mean - counts), weights, of_dispersion)

    def assess(self, means: np.ndarray, dispersion: float, seed: int) -> Assessment:
        mean, k = np.maximum(means, _LEAST_MEAN), dispersion
        variance = mean + mean**2 / k
        counts = stats.poisson(mean) if np.isinf(k) else stats.nbinom(k, k / (k + mean))

        def pearson(values: np.ndarray) -> np.ndarray:
            return np.sum((values - mean) ** 2 / np.maximum(variance, _LEAST_VARIANCE), -1)

        # Small counts are far from normal, so the statistic is set against simulated ones. Those
        # are not fitted again, which would take 1 from them for each parameter.
        number = int(np.clip(_MOST_SIMULATED_COUNTS // len(mean), 200, _SIMULATED))
        drawn = counts.rvs((number, len(mean)), np.random.default_rng(seed))
        simulated, value = pearson(drawn) - self._fitted, float(pearson(self.data))
        freedom = max(float(simulated.mean()), 1.0)
        chance = (1 + int(np.sum(simulated >= value))) / (1 + number)
        figures = {
            "log_likelihood": -self.terms(means, k).loss,
            "chi_square": value,
            "degrees_of_freedom": freedom,
            "p_value": chance,
        }
        low, high = (counts.ppf(level) for level in _LIMITS)
        shown = {"fit_deviation": np.sqrt(variance), "fit_low": low, "fit_high": high}
        rise = stats.chi2.isf(0.05, 1) / 2
        if chance >= LEVEL:
            return Assessment(figures, rise, shown)
        note = (
            f"The counts lie further from the fit than this noise allows (p = {chance:.1g}). The "
            "intervals are widened to match, but it may mean that the equations are wrong."
        )
        return Assessment(figures, rise * max(value / freedom, 1), shown, (note,))
