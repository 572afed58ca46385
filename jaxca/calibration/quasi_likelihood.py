"""Fitting reported counts, by generalized least squares with the model's own covariance."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, stats

from jaxca.calibration.bootstrap import Bootstrap
from jaxca.calibration.bounds import Bounds
from jaxca.calibration.curves import Curves
from jaxca.calibration.dispersion import DispersionEquation
from jaxca.calibration.least_squares import LEVEL, RESOLUTION, LeastSquares, upper_limits
from jaxca.calibration.objective import (
    MOST_FOR_CURVATURE,
    Conclusion,
    Evaluation,
    correlation_of,
    influence,
    inverse,
)
from jaxca.calibration.observation import DISPERSION, Noise, Observation
from jaxca.calibration.ridges import Ridges
from jaxca.calibration.sampling import Runs

# No count is weighted as if its variance were less, or one stray case would decide the fit.
_LEAST_VARIANCE = 0.25
# With so many runs for each replicate, their mean has a quarter of the error of the data's.
_RUNS_A_REPLICATE = 16
# A run with less than this share of the mean number of cases has died out early.
_MINOR_OUTBREAK = 0.1


class _Moments(NamedTuple):
    """Of some runs, before they are observed."""

    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, batches: list[Runs]) -> "_Moments":
        runs = np.concatenate([batch.values for batch in batches])
        return cls(runs.mean(0), np.atleast_2d(np.cov(runs.T)))


class QuasiLikelihood(LeastSquares):
    """Solves JᵀV⁻¹(mean − data) = 0, where J is the Jacobian of the reported means.

    V has the covariance of the runs, which is correlated over time, and the noise of the
    observation on its diagonal. One half of the runs gives JᵀV⁻¹ and the other the mean, so the
    equation has no bias however rough V is. The loss stays the plain distance, which unlike a
    weighted one can be compared between steps and between schedules.
    """

    _keeps_scores = True

    def __init__(
        self,
        bounds: Bounds,
        data: Curves,
        realizations: int,
        relaxed: bool,
        observation: Observation,
        seed: int,
    ) -> None:
        super().__init__(bounds, data, realizations, relaxed)
        self._observation, self._seed = observation, seed
        self._replicates = data.values[:, self._when, self._column]
        self._dispersion = bounds.extras.get(DISPERSION)
        if self._dispersion is not None:
            self._in_mean[self._dispersion] = False
        fractions = np.array(observation.fractions, object)[self._column]
        fitted = [fractions == name for name in bounds.extras if name != DISPERSION]
        #: Along (cell, fitted fraction): whether the cell is reported with that fraction.
        self._reported_by = np.reshape(fitted, (len(fitted), len(fractions))).T

    def _noise(self, values: np.ndarray) -> Noise:
        return self._observation.at(self.bounds.extra_values(values), self._column)

    def _floor(self, noise: Noise, moments: _Moments, runs: int) -> np.ndarray:
        """What keeps weights finite where few runs, or none of them, show a variance."""
        blurred = np.diag(noise.scaled(moments.covariance)) * min(len(self._target) / runs, 1)
        return np.where(noise.counted, _LEAST_VARIANCE, (RESOLUTION * self._scale) ** 2 + blurred)

    def _of_one_run(self, noise: Noise, moments: _Moments) -> np.ndarray:
        """The covariance of one replicate's reported values."""
        return noise.scaled(moments.covariance) + np.diag(noise.variance(*moments))

    def _working(self, noise: Noise, moments: _Moments, runs: int) -> np.ndarray:
        """The same for the weights, where it must have an inverse."""
        # Binomial noise vanishes as all cases are reported, and the runs alone are too few.
        rough = noise._replace(kind="poisson") if noise.kind == "binomial" else noise
        return self._of_one_run(rough, moments) + np.diag(self._floor(noise, moments, runs))

    def _misfit_variance(self, covariance: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """What must be added to a replicate's variances for the data to be at all plausible.

        Far from the optimum the model's covariance says nothing about the gaps, and with this the
        weights turn into nearly equal ones. Close to it, this is 0.
        """
        unit = self._scale * (self._scale + np.abs(mean))
        strengths, directions = linalg.eigh(covariance * self._shared, np.diag(unit / self._counts))
        squares = (directions.T @ (mean - self._target)) ** 2
        most = stats.chi2.isf(LEVEL / 10, len(mean))

        def excess(level: float) -> float:
            return float(np.sum(squares / (np.abs(strengths) + np.exp(level))) - most)

        if excess(-60) <= 0:
            return np.zeros(len(mean))
        return unit * np.exp(optimize.brentq(excess, -60, np.log(squares.sum()), xtol=0.01))

    def evaluate(self, values: np.ndarray, seed: int) -> Evaluation:
        noise, batches = self._noise(values), self._halves(values, seed)
        halves = [_Moments.of(half) for half in batches]
        gaps = [noise.fraction * half.mean - self._target for half in halves]
        working = []
        for half in halves:
            covariance = self._working(noise, half, self.realizations // 2)
            misfit = self._misfit_variance(covariance, noise.fraction * half.mean)
            working.append(covariance + np.diag(misfit))

        slopes, weighted = [], []
        for own, other in ((0, 1), (1, 0)):
            root = linalg.cholesky(working[other], lower=True) / noise.fraction[:, None]
            of_model = np.mean([batch.causal_jacobian(root) for batch in batches[own]], 0)
            of_fractions = self._reported_by * halves[own].mean[:, None]
            slopes.append(np.hstack([noise.fraction[:, None] * of_model, of_fractions]))
            factor = linalg.cho_factor(working[own] * self._shared)
            weighted.append(linalg.cho_solve(factor, slopes[own]))

        pooled = {
            "mean": np.mean([half.mean for half in halves], 0),
            "covariance": np.mean([half.covariance for half in halves], 0),
        }
        gradient, curvature = np.zeros(len(values)), None
        gradient[self._in_mean] = (gaps[1] @ weighted[0] + gaps[0] @ weighted[1]) / 2
        if len(values) <= MOST_FOR_CURVATURE:
            pooled |= {
                "slopes": np.mean(slopes, 0),
                "weighted": np.mean(weighted, 0),
                "noise": _symmetric(np.subtract(*weighted).T @ np.subtract(*slopes) / 4),
            }
            curvature = np.zeros((len(values), len(values)))
            curvature[np.ix_(self._in_mean, self._in_mean)] = _without_noise(
                _symmetric(pooled["weighted"].T @ pooled["slopes"]), pooled["noise"]
            )
        if self._dispersion is not None:
            score, information = np.mean(
                [
                    self._scatter(noise, halves[n], halves[1 - n], working[n], slopes[n])
                    for n in (0, 1)
                ],
                0,
            )
            # The equation is for the excess, which is one over the dispersion.
            gradient[self._dispersion] = score * noise.excess**2
            if curvature is not None:
                curvature[self._dispersion, self._dispersion] = information * noise.excess**4
        return Evaluation(float(self._weights @ (gaps[0] * gaps[1])), gradient, curvature, pooled)

    def _scatter(
        self, noise: Noise, own: _Moments, other: _Moments, working: np.ndarray, slopes: np.ndarray
    ) -> tuple[float, float]:
        """The score and the information of the excess, with the weights from `own` half."""
        equation = DispersionEquation(self._present, working, noise.squares(*own), slopes)
        residuals = self._replicates - noise.fraction * other.mean
        return equation.score(residuals, self._of_one_run(noise, other)), equation.information

    def conclude(self, values: np.ndarray, pooled: dict[str, np.ndarray], count: int) -> Conclusion:
        noise, moments = self._noise(values), _Moments(pooled["mean"], pooled["covariance"])
        mean, runs = noise.fraction * moments.mean, self.realizations * count
        of_one_run = self._of_one_run(noise, moments)
        bootstrap = Bootstrap(self._sampler, values, noise, self._seed)
        shown = self._shown(mean, np.diag(of_one_run))
        for name, level in (("fit_low", 0.025), ("fit_high", 0.975)):
            shown[name] = self._by_time(np.quantile(bootstrap.reports, level, axis=0))
        if "slopes" not in pooled:
            return Conclusion.without_intervals(len(values), {}, shown)

        slopes, weighted, blur = pooled["slopes"], pooled["weighted"], pooled["noise"] / count
        sensitivity = weighted.T @ slopes
        curvature = _symmetric(sensitivity)
        solver, blind = inverse(curvature - blur, blur)
        # Weights from samples leave the sensitivity a little short of symmetric.
        skew = np.eye(len(solver)) + solver @ (sensitivity - curvature)
        response = np.linalg.solve(skew, solver @ weighted.T)

        working = self._working(noise, moments, runs)
        figures = bootstrap.goodness_of_fit(
            self._target - mean, self._present, working * self._shared, slopes
        )
        # Data that fail the test get the variance that would have made them typical.
        widened = figures["p_value"] < LEVEL
        factor = max(figures["chi_square"] / figures["degrees_of_freedom"], 1) if widened else 1
        sampling = response @ noise.scaled(moments.covariance) @ response.T / runs
        covariance = factor * response @ (of_one_run * self._shared) @ response.T + sampling
        variances = np.maximum(np.diag(covariance), 0)

        low, high, remaining, allowed = np.zeros((4, len(values)))
        freedom = np.full(len(variances), np.inf)
        if self._dispersion is not None:
            squares, place = noise.squares(*moments), self._dispersion
            equation = DispersionEquation(self._present, working, squares, slopes)
            found = equation.conclude(
                noise.excess, self._replicates - mean, of_one_run, bootstrap.residuals
            )
            low[place], high[place], remaining[place], allowed[place] = found.of_dispersion
            # Satterthwaite's degrees of freedom, for variances that rest on an estimate.
            spread = (response**2 @ (squares / self._counts)) ** 2 * found.variance
            freedom = np.maximum(2 * variances**2 / np.maximum(spread, 1e-300), 1)
        own, errors = values[self._in_mean], np.sqrt(variances)
        half = stats.t.isf(0.025, freedom) * errors
        down, up = -half, upper_limits(own, half, self.bounds.low[self._in_mean] >= 0) - own
        among_all = np.eye(len(values))[self._in_mean]

        def estimated(move: np.ndarray) -> np.ndarray:
            there = values + move @ among_all
            found = bootstrap.runs_at(there, min(_RUNS_A_REPLICATE * len(self._present), runs))
            return response @ (self._noise(there).fraction * found.mean(0) - mean)

        ridges = Ridges(np.array([self.bounds.low, self.bounds.high])[:, self._in_mean] - own)
        for direction in blind / influence(curvature - blur, blur):
            down, up = np.add((down, up), ridges.flat(direction))
        # The means are linear in the fractions, so those alone make no bend.
        if self.bounds.params and not len(blind):
            least, most = ridges.curved(covariance, estimated)
            down, up = np.minimum(down, least), np.maximum(up, most)
        low[self._in_mean], high[self._in_mean] = own + down, own + up
        remaining[self._in_mean] = response @ (mean - self._target)
        chance = np.sqrt(np.abs(np.diag(sampling)))
        allowed[self._in_mean] = 0.5 * errors + 3 * chance + 1e-4 * np.abs(own)
        return Conclusion(
            low,
            high,
            remaining,
            allowed,
            blind @ among_all,
            among_all.T @ correlation_of(covariance) @ among_all,
            figures,
            shown,
            (*self._notes(figures, widened), *self._minor_outbreaks(bootstrap.runs)),
            bool(len(blind)) and self._lacks_runs(slopes, curvature, blur, 1.0, blind),
        )

    def _minor_outbreaks(self, runs: np.ndarray) -> list[str]:
        if self._data.begins is None:
            return []
        totals = runs[:, np.isfinite(self._data.begins[self._when, self._column])].sum(1)
        share = np.mean(totals < _MINOR_OUTBREAK * totals.mean())
        if share < 0.05:
            return []
        return [
            f"{share:.0%} of the fitted model's runs have almost no cases, and the fit counts them "
            "in its means. If these data were kept because the outbreak took off, the estimates "
            "are biased. Start the model later, with more cases."
        ]


def _without_noise(curvature: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Noisy gradients add to the curvature, which would slow the fit where the data say least.

    What they add is itself noisy, so some of the curvature always stays.
    """
    scale = np.sqrt(np.abs(np.diag(curvature))) + 1e-150
    strengths, directions = np.linalg.eigh(curvature / np.outer(scale, scale))
    added = np.einsum("ik,ij,jk->k", directions, noise / np.outer(scale, scale), directions)
    kept = np.maximum(strengths - added, np.abs(strengths) / 2)
    return directions * kept @ directions.T * np.outer(scale, scale)


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2
