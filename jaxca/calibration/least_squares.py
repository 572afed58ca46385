"""Fitting the means of an ensemble to series of observables."""

import copy
from typing import Self

import numpy as np
from scipy import linalg, optimize, stats

from jaxca import streams
from jaxca.calibration.bounds import Bounds
from jaxca.calibration.curves import Curves
from jaxca.calibration.objective import (
    MOST_FOR_CURVATURE,
    Conclusion,
    Evaluation,
    Objective,
    correlation_of,
    inverse,
    unseen,
)
from jaxca.calibration.sampling import CurveSampler, Runs

#: Data that the model would give less often than this do not fit it.
LEVEL = 0.01
#: No value is taken to be known to better than this share of its column's size.
RESOLUTION = 1e-3
# A fit that lacks runs goes on with this many times more, up to a limit.
_GROWTH, _MOST_BATCHES = 4, 16


class LeastSquares(Objective):
    """The mean square of the distance from the data, in units of each column's size.

    A cell is one column at one time. Two halves of the runs are independent, and the loss is the
    product of their distances: squaring one distance would add the variance, and favour less of it.
    """

    noisy, name = True, "mean square distance"

    _keeps_scores = False

    def __init__(self, bounds: Bounds, data: Curves, realizations: int, relaxed: bool) -> None:
        self.bounds, self._data, self._relaxed = bounds, data, relaxed
        self._sampler = CurveSampler(bounds, data, realizations // 2, relaxed, self._keeps_scores)
        self._batches, self.realizations = 1, realizations // 2 * 2
        #: Which of the parameters the means depend on.
        self._in_mean = np.ones(len(bounds.start), bool)
        self._when, self._column = self._sampler.when, self._sampler.column
        present = np.isfinite(data.values)
        self._present = present[:, self._when, self._column] * 1.0
        self._counts = self._present.sum(0)
        self._target = np.nansum(data.values, 0)[self._when, self._column] / self._counts
        sizes = np.sqrt(
            np.bincount(self._column, self._target**2) / np.maximum(np.bincount(self._column), 1)
        )
        self._scale = np.where(sizes > 0, sizes, 1)[self._column]
        self._weights = self._counts / self._counts.sum() / self._scale**2
        # The data are taken to be runs of the model, of which some may have gaps.
        self._shared = self._present.T @ self._present / np.outer(self._counts, self._counts)

    def with_more_runs(self) -> Self | None:
        if self._batches >= _MOST_BATCHES:
            return None
        # More batches of the same size need no more memory, and no compiling.
        larger = copy.copy(self)
        larger._batches, larger.realizations = _GROWTH * self._batches, _GROWTH * self.realizations
        return larger

    def remarks(self) -> dict[str, str]:
        return self._sampler.remarks()

    def _halves(self, values: np.ndarray, seed: int) -> tuple[list[Runs], list[Runs]]:
        batches = [
            self._sampler.sample(values, streams.child_seed(seed, n))
            for n in range(2 * self._batches)
        ]
        return batches[::2], batches[1::2]

    def evaluate(self, values: np.ndarray, seed: int) -> Evaluation:
        halves = self._halves(values, seed)
        runs_a, runs_b = (np.concatenate([part.values for part in half]) for half in halves)
        jacobian_a, jacobian_b = (np.mean([part.jacobian for part in half], 0) for half in halves)
        gap_a, gap_b = runs_a.mean(0) - self._target, runs_b.mean(0) - self._target
        gradient = (self._weights * gap_a) @ jacobian_b + (self._weights * gap_b) @ jacobian_a
        runs, both = np.concatenate([runs_a, runs_b]), (jacobian_a + jacobian_b) / 2
        pooled = {"mean": runs.mean(0), "covariance": np.atleast_2d(np.cov(runs.T))}
        curvature = None
        if len(values) <= MOST_FOR_CURVATURE:
            curvature = 2 * both.T @ (self._weights[:, None] * both)
            apart = (jacobian_a - jacobian_b) / 2
            pooled |= {"slopes": both, "noise": apart.T @ (self._weights[:, None] * apart)}
        return Evaluation(float(self._weights @ (gap_a * gap_b)), gradient, curvature, pooled)

    def conclude(self, values: np.ndarray, pooled: dict[str, np.ndarray], count: int) -> Conclusion:
        gap, runs = pooled["mean"] - self._target, self.realizations * count
        scatter = pooled["covariance"] * (self._shared + 1 / runs)
        shown = self._shown(pooled["mean"], np.diag(pooled["covariance"]))
        if "slopes" not in pooled:
            return Conclusion.without_intervals(len(values), {}, shown)
        both, noise, weights = pooled["slopes"], pooled["noise"] / count, self._weights[:, None]
        curvature = both.T @ (weights * both)
        solver, blind = inverse(curvature - noise, noise)
        response = solver @ (weights * both).T
        figures, extra = self._goodness(gap, scatter, both, runs)
        covariance = response @ (scatter + np.diag(extra)) @ response.T
        errors = np.sqrt(np.diag(covariance))
        chance = np.sqrt(np.diag(response @ pooled["covariance"] @ response.T) / runs)
        variance = np.mean(self._weights * np.diag(scatter))
        half = stats.norm.isf(0.025) * errors
        return Conclusion(
            values - half,
            upper_limits(values, half, self.bounds.low >= 0),
            response @ gap,
            0.5 * errors + 3 * chance + 1e-4 * np.abs(values),
            blind,
            correlation_of(covariance),
            figures,
            shown,
            tuple(self._notes(figures, bool(extra.any()))),
            self._lacks_runs(both, curvature, noise, variance, blind),
        )

    def _notes(self, figures: dict[str, float], widened: bool) -> list[str]:
        notes = []
        if widened:
            notes.append(
                f"The data lie further from the fit than runs of the model would (p = "
                f"{figures['p_value']:.1g}). The intervals allow for that as measurement noise, "
                "but it may mean that the model or its schedule is wrong."
            )
        if self._relaxed:
            notes.append("The intervals rest on straight-through gradients, which can be biased.")
        return notes

    def _lacks_runs(
        self,
        gradients: np.ndarray,
        curvature: np.ndarray,
        noise: np.ndarray,
        variance: float,
        blind: np.ndarray,
    ) -> bool:
        """Whether the noise of the gradients could hide one that would narrow an interval.

        `variance` is that of a typical cell, times its weight.
        """
        if np.linalg.matrix_rank(gradients) <= gradients.shape[1] - len(blind):
            return False
        # The most that the curvature could be, at three standard errors of the gradients.
        most = curvature + 9 * noise
        most += np.diag(1e-12 * np.diag(most) + 1e-100)
        narrowest = 2 * stats.norm.isf(0.025) * np.sqrt(variance * np.diag(np.linalg.inv(most)))
        ranges = (self.bounds.high - self.bounds.low)[self._in_mean]
        return bool(np.any(unseen(blind) & (narrowest < ranges)))

    def _goodness(
        self, gap: np.ndarray, scatter: np.ndarray, gradients: np.ndarray, runs: int
    ) -> tuple[dict[str, float], np.ndarray]:
        """A chi-square test, and the variance of measurement that would make the data pass it."""
        # Sampling blurs a covariance, most of all where it is smallest, so that part is left out.
        floor = (RESOLUTION * self._scale) ** 2 + np.diag(scatter) * min(len(gap) / runs, 1)

        def chi_square(extra: np.ndarray | float) -> tuple[float, float]:
            root = linalg.cholesky(scatter + np.diag(floor + extra), lower=True)
            gaps, moves = (
                linalg.solve_triangular(root, part, lower=True) for part in (gap, gradients)
            )
            left = gaps - moves @ np.linalg.lstsq(moves, gaps, rcond=None)[0]
            expected = np.trace(
                linalg.cho_solve((root, True), scatter + np.diag(0 * floor + extra))
            )
            return float(left @ left), max(float(expected) - moves.shape[1], 1.0)

        value, freedom = chi_square(0)
        chance = float(stats.chi2.sf(value, freedom))
        figures = {"chi_square": value, "degrees_of_freedom": freedom, "p_value": chance}
        unit, extra = self._scale**2 / self._counts, 0 * gap
        if chance < LEVEL:
            most = np.log(4 * np.sum(gap**2 / unit))
            level = optimize.brentq(
                lambda x: np.subtract(*chi_square(np.exp(x) * unit)), most - 60, most, xtol=0.01
            )
            extra = np.exp(level) * unit
        return figures, extra

    def _shown(self, mean: np.ndarray, variance: np.ndarray) -> dict[str, object]:
        return {
            "time": self._data.times,
            "column": list(self._data.columns),
            "data": (("replicate", "time", "column"), self._data.values),
            "fit": self._by_time(mean),
            "fit_deviation": self._by_time(np.sqrt(variance)),
        }

    def _by_time(self, cells: np.ndarray) -> tuple[tuple[str, str], np.ndarray]:
        grid = np.full(self._data.values.shape[1:], np.nan)
        grid[self._when, self._column] = cells
        return ("time", "column"), grid


def upper_limits(values: np.ndarray, half: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Of the intervals, on a logarithmic scale for parameters that cannot be negative.

    The error of a rate grows with the rate, so an estimate that is too low also has too small an
    error. Once `half` exceeds the value the limit goes on along its tangent, to stay finite near 0.
    """
    relative = half / np.maximum(np.abs(values), np.maximum(half, 1e-300))
    logarithmic = np.maximum(values, half) * np.exp(relative)
    return np.where(positive, logarithmic, values + half)
