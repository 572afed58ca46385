"""The model's side of a series: its runs in each cell of the data, and their gradients."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from jaxca.calibration.bounds import Bounds
from jaxca.calibration.curves import Curves
from jaxca.errors import NotSupportedError, RunError
from jaxca.gradients.ensembles import GradientEstimate, Request
from jaxca.gradients.expectation import gradients, plan_for_gradients
from jaxca.simulation.timeline import Timeline

MAX_CELLS = 2000


class Runs(NamedTuple):
    #: Along (run, cell).
    values: np.ndarray
    #: The gradients of their means, along (cell, parameter).
    jacobian: np.ndarray
    #: The scores up to each cell's time, along (run, cell, parameter), if they are kept.
    scores: np.ndarray | None

    def causal_jacobian(self, root: np.ndarray) -> np.ndarray:
        """The same in the mean, with less noise. `root` is a Cholesky factor of the covariance.

        Only the part of a cell that earlier cells do not predict is set against its score. The
        rest cannot depend on later events, whose score would add nothing but noise.
        """
        if self.scores is None:
            return self.jacobian
        innovations = linalg.solve_triangular(root, self.values.T, lower=True).T
        better = root @ _covariances(innovations, self.scores)
        return self.jacobian + better - _covariances(self.values, self.scores)


def _covariances(values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.einsum("rc,rcp->cp", values - values.mean(0), scores) / (len(values) - 1)


class CurveSampler:
    """A cell is one column at one time. The cells are in order of time."""

    def __init__(
        self, bounds: Bounds, data: Curves, realizations: int, relaxed: bool, keep_scores: bool
    ) -> None:
        self._bounds, self._realizations, self._relaxed = bounds, realizations, relaxed
        self.when, self.column = np.nonzero(np.isfinite(data.values).any(0))
        if len(self.when) > MAX_CELLS:
            raise NotSupportedError(
                f"The data have {len(self.when):,} pairs of a time and a column, and the limit is "
                f"{MAX_CELLS:,}. Keep fewer times."
            )
        self._times = data.times[self.when]
        self._begins = None if data.begins is None else data.begins[self.when, self.column]
        self._keep_scores = keep_scores
        model, items = bounds.setup.model, [item for item, _ in data.columns.values()]
        firsts = np.cumsum([0, *(int(np.prod(item.shape(model))) for item in items)])
        self._number = (firsts[:-1] + [index for _, index in data.columns.values()])[self.column]
        self._observed = dict(zip(data.columns, items, strict=True))

    def remarks(self) -> dict[str, str]:
        request = Request(self._observed, Timeline.at(self._times)[0], self._realizations)
        bounds = self._bounds
        setup = bounds.at(bounds.values(bounds.start))
        return plan_for_gradients(setup, request, bounds.params, self._relaxed).engine_remarks()

    def sample(self, values: np.ndarray, seed: int) -> Runs:
        setup, params = self._bounds.at(values), self._bounds.params
        alpha = next((k for k in params if (k.name, k.kind) == ("alpha", "schedule")), None)
        length = 0.0 if alpha is None else float(setup.value(alpha))
        ends = np.array([self._times, *([] if self._begins is None else [self._begins])])
        timeline, (now, later) = Timeline.at(np.nan_to_num([ends, ends + length]))
        request = Request(self._observed, timeline, self._realizations)
        found = gradients(setup, request, seed, params, self._relaxed)
        # Along (run, end, cell). New cases are the total at one end less that at the other.
        totals = np.asarray(found.values[:, now, self._number])
        signs = np.isfinite(ends) * np.array([[1], [-1]])[: len(ends)]
        runs = np.where(signs, signs * totals, 0).sum(1)
        self._check_finite(runs)

        needs_scores = self._keep_scores or self._begins is not None
        scores = _scores(found, now[0]) if needs_scores else None
        if scores is None:
            parts = [part[now, self._number].reshape(*ends.shape, -1) for part in found.gradients]
            at_ends = np.concatenate([np.zeros((*ends.shape, 0)), *parts], -1)
            jacobian = (signs[..., None] * at_ends).sum(0)
        else:
            # The difference of two totals' gradients would have the noise of the totals.
            jacobian = _covariances(runs, scores)
        if alpha is not None:
            # A larger α also means fewer steps by the same time.
            step = (found.values[:, later, self._number] - totals).mean(0)
            place = sum(np.size(setup.value(k)) for k in params[: params.index(alpha)])
            jacobian[:, place] -= np.where(signs, signs * ends / length**2 * step, 0).sum(0)
        return Runs(runs, jacobian, scores if self._keep_scores else None)

    def _check_finite(self, runs: np.ndarray) -> None:
        finite = np.isfinite(runs).all(0)
        if not finite.all():
            cell = np.argmin(finite)
            name = list(self._observed)[self.column[cell]]
            raise RunError(f"Some runs have no finite {name} at time {self._times[cell]:g}.")


def _scores(found: GradientEstimate, records: np.ndarray) -> np.ndarray | None:
    return np.concatenate(found.scores, -1)[:, records] if found.scores else None
