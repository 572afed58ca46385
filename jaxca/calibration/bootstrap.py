"""A parametric bootstrap: what the fitted model would report, and how the data compare."""

import numpy as np
from scipy import linalg

from jaxca import streams
from jaxca.calibration.observation import Noise
from jaxca.calibration.sampling import CurveSampler

# So many data sets are made, from at least so many runs.
_DATA_SETS, _RUNS = 2000, 512
# The seed is a child of the fit's, like those of its steps, which never get this far.
_CHILD = 2**31 - 1


class Bootstrap:
    def __init__(self, sampler: CurveSampler, values: np.ndarray, noise: Noise, seed: int) -> None:
        self._sampler, self._seed = sampler, streams.child_seed(seed, _CHILD)
        self._generator = np.random.default_rng(self._seed)
        #: Along (run, cell): the true values, the reported ones, and those less their mean.
        self.runs = self.runs_at(values)
        self.reports = noise.draw(self._resampled(self.runs), self._generator)
        self.residuals = self.reports - self.reports.mean(0)

    def runs_at(self, values: np.ndarray, least: int = 0) -> np.ndarray:
        """Runs that no step of the fit has used."""
        parts: list[np.ndarray] = []
        while sum(map(len, parts)) < max(least, _RUNS):
            seed = streams.child_seed(self._seed, len(parts))
            parts.append(self._sampler.sample(values, seed).values)
        return np.concatenate(parts)

    def _resampled(self, runs: np.ndarray) -> np.ndarray:
        return runs[self._generator.integers(len(runs), size=_DATA_SETS)]

    def goodness_of_fit(
        self, gap: np.ndarray, present: np.ndarray, covariance: np.ndarray, slopes: np.ndarray
    ) -> dict[str, float]:
        """Of the `gap` in the mean of replicates, whose cells are `present` or not.

        Small counts and the timing of outbreaks are far from normal, so a table of the chi-square
        distribution would reject the true model too often.
        """
        sums = sum(cells * self._resampled(self.residuals) for cells in present)
        gaps = np.vstack([gap, sums / present.sum(0)])
        root = linalg.cholesky(covariance, lower=True)
        gaps, moves = (linalg.solve_triangular(root, part, lower=True) for part in (gaps.T, slopes))
        left = gaps - moves @ np.linalg.lstsq(moves, gaps, rcond=None)[0]
        squares = np.sum(left**2, axis=0)
        return {
            "chi_square": float(squares[0]),
            "degrees_of_freedom": max(float(squares[1:].mean()), 1.0),
            "p_value": float(np.mean(squares >= squares[0] - 1e-9)),
        }
