"""Estimating the dispersion of negative-binomial noise from the scatter of the residuals."""

from typing import NamedTuple

import numpy as np
from scipy import stats

# It stands for an excess of 0, whose dispersion is infinite.
_LEAST_EXCESS = 1e-12


class DispersionEstimate(NamedTuple):
    #: The fields `low`, `high`, `remaining` and `allowed` of a conclusion.
    of_dispersion: tuple[float, float, float, float]
    #: That of the excess.
    variance: float


class DispersionEquation:
    """The score of a normal pseudo-likelihood for the excess, which is one over the dispersion.

    It sets a quadratic form of each replicate's residuals against its expected value, so it has no
    bias whether or not they are normal. As in restricted maximum likelihood, it allows for the
    part of the residuals that the other parameters have fitted away.
    """

    def __init__(
        self, present: np.ndarray, covariance: np.ndarray, squares: np.ndarray, slopes: np.ndarray
    ) -> None:
        """`present` lies along (replicate, cell), and `squares` is a variance's derivative."""
        patterns, inverse = np.unique(present > 0, axis=0, return_inverse=True)
        self._pattern = inverse.ravel()  # NumPy 2.0.0 returns a column.
        self._repeats = np.bincount(self._pattern)
        self._precisions = np.zeros((len(patterns), *covariance.shape))
        for precision, pattern in zip(self._precisions, patterns, strict=True):
            block = np.ix_(pattern, pattern)
            precision[block] = np.linalg.inv(covariance[block])
        self._squares = squares
        self._form = np.tensordot(self._repeats, self._precisions * squares @ self._precisions, 1)
        total = np.tensordot(self._repeats, self._precisions, 1)
        self._fitted = slopes @ np.linalg.pinv(slopes.T @ total @ slopes, 1e-10) @ slopes.T
        self._trace = float(np.sum(self._form * (covariance - self._fitted))) / 2
        share = self._trace / max(float(np.diag(total) @ squares) / 2, 1e-300)
        #: The derivative of the expected score in the excess.
        self.information = max(share * float(np.diag(self._form) @ squares) / 2, 1e-300)

    def _forms(self, residuals: np.ndarray, pattern: int) -> np.ndarray:
        return (np.nan_to_num(residuals) @ self._precisions[pattern]) ** 2 @ self._squares / 2

    def score(self, residuals: np.ndarray, covariance: np.ndarray) -> float:
        """Its mean is 0 if the residuals, along (replicate, cell), have this covariance."""
        pairs = zip(residuals, self._pattern, strict=True)
        found = np.sum([self._forms(row, int(pattern)) for row, pattern in pairs])
        return float(found - np.sum(self._form * (covariance - self._fitted)) / 2)

    def conclude(
        self, excess: float, residuals: np.ndarray, covariance: np.ndarray, simulated: np.ndarray
    ) -> DispersionEstimate:
        """`simulated` holds residuals of the fitted model, which give the variance of the score."""
        spread = sum(n * self._forms(simulated, p).var() for p, n in enumerate(self._repeats))
        share = self.information / max(float(np.diag(self._form) @ self._squares) / 2, 1e-300)
        variance = max(share * spread, 1e-300) / self.information / self.information
        best = excess + self.score(residuals, covariance) / self.information
        # With the other noise added, the estimate is a variance, and nearly a scaled chi-square.
        total = max(self._trace / self.information, _LEAST_EXCESS)
        freedom = max(2 * total**2 / variance, 1)
        ends = excess + total * (freedom / stats.chi2.ppf([0.025, 0.975], freedom) - 1)
        low, high, target = 1 / np.maximum([*ends, best], _LEAST_EXCESS)
        # Half a standard error of the excess, on the side where the optimum lies.
        near = max(excess + np.sign(best - excess) * np.sqrt(variance) / 2, _LEAST_EXCESS)
        allowed = abs(1 / excess - 1 / near) * (1 + 1e-9)
        return DispersionEstimate((low, high, 1 / excess - target, allowed), variance)
