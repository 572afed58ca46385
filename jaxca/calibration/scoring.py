"""Maximum likelihood within bounds by Fisher's scoring, and intervals from the profile."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jaxca.calibration.bounds import Bounds
from jaxca.calibration.objective import Evaluation
from jaxca.errors import RunError

# A share stays this far from 0 and 1, since a model may have no solution on a bound.
_EDGE = 1e-12
# No step crosses more than this share of a range, since the curvature is only local.
_LONGEST_STEP = 0.2
#: A step that could gain less log likelihood than this is not worth taking.
_ENOUGH = 1e-9
_MOST_DAMPING = 1e8


class Optimum(NamedTuple):
    #: The place of each parameter between its bounds, from 0 to 1.
    shares: np.ndarray
    evaluation: Evaluation
    #: The loss and the shares after each step.
    path: list[tuple[float, np.ndarray]]


class FisherScoring:
    """`evaluate` gives minus the log likelihood, with its gradient and the Fisher information."""

    def __init__(self, bounds: Bounds, evaluate: Callable[[np.ndarray], Evaluation]) -> None:
        self._bounds, self._evaluate = bounds, evaluate

    def values(self, shares: np.ndarray) -> np.ndarray:
        return self._bounds.values(special.logit(shares))

    def minimum(
        self, shares: np.ndarray, steps: int, fixed: int | None = None, enough: float = _ENOUGH
    ) -> Optimum:
        """With Levenberg and Marquardt's damping. The parameter at `fixed` stays where it is."""
        here, damping = self._at(shares), 1e-3
        path = [(here.loss, shares)]
        while len(path) <= steps and damping < _MOST_DAMPING:
            gradient, curvature = here.gradient, np.asarray(here.curvature)
            at_end = np.where(gradient > 0, shares <= _EDGE, shares >= 1 - _EDGE)
            free = ~at_end & (np.arange(len(shares)) != fixed) & (np.diag(curvature) > 0)
            scale = np.sqrt(np.diag(curvature)[free])
            matrix = curvature[np.ix_(free, free)] / np.outer(scale, scale)
            pull, unit = gradient[free] / scale, np.eye(free.sum())
            if pull @ np.linalg.solve(matrix + 1e-10 * unit, pull) < 2 * enough:
                break
            move = np.zeros(len(shares))
            move[free] = -np.linalg.solve(matrix + damping * unit, pull) / scale
            tried = np.clip(shares + move.clip(-_LONGEST_STEP, _LONGEST_STEP), _EDGE, 1 - _EDGE)
            try:
                there = self._at(tried)
            except RunError:
                # The solution blows up there, so a shorter step is needed.
                there = None
            if there is not None and there.loss < here.loss:
                shares, here, damping = tried, there, max(damping / 10, 1e-10)
                path.append((here.loss, shares))
            else:
                damping = max(damping * 10, 1e-4)
        return Optimum(shares, here, path)

    def profile_end(
        self, best: Optimum, index: int, first_step: float, rise: float
    ) -> tuple[float, Optimum]:
        """The value of a parameter at which the least loss over the others has risen so much.

        The search goes in the direction of `first_step`, which is a share, and ends at the bound.
        The best point that it came across is returned too.
        """
        visited = {best.shares[index]: best}

        def excess(share: float) -> float:
            if share not in visited:
                nearest = visited[min(visited, key=lambda other: abs(other - share))]
                start = np.where(np.arange(len(best.shares)) == index, share, nearest.shares)
                try:
                    visited[share] = self.minimum(start, 50, index, 1e-4 * rise)
                except RunError:
                    # Values at which there is no solution cannot have given the data.
                    return 10.0
            # The root of the loss is nearly linear, so few points are needed.
            gained = max(visited[share].evaluation.loss - best.evaluation.loss, 0)
            return float(np.sqrt(gained / rise) - 1)

        inner, step = best.shares[index], first_step
        while True:
            outer = float(np.clip(inner + step, _EDGE, 1 - _EDGE))
            if excess(outer) >= 0:
                outer = optimize.brentq(excess, inner, outer, xtol=1e-3 * abs(step))
                break
            if outer in (_EDGE, 1 - _EDGE):
                break
            inner, step = outer, 2 * step
        end = self.values(np.full(len(best.shares), outer))[index]
        return end, min(visited.values(), key=lambda point: point.evaluation.loss)

    def per_share(self, shares: np.ndarray) -> np.ndarray:
        """The derivative of each value in its share."""
        return self._bounds.derivatives(special.logit(shares)) / (shares * (1 - shares))

    def _at(self, shares: np.ndarray) -> Evaluation:
        found, scale = self._evaluate(self.values(shares)), self.per_share(shares)
        return found._replace(
            gradient=found.gradient * scale, curvature=found.curvature * np.outer(scale, scale)
        )
