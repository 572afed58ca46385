"""Widening intervals along the combinations of parameters that the data determine least."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxca.calibration.objective import correlation_of

# A step towards a bound goes at most this share of the way, since the model may fail on it.
_WITHIN = 0.9


class Ridges(NamedTuple):
    """Each method gives how far down and how far up the parameters can lie from the estimate."""

    #: Along (side, parameter): the bounds, less the estimate.
    room: np.ndarray

    def _longest_steps(self, direction: np.ndarray) -> np.ndarray:
        """The multiples of a direction, backwards and forwards, that reach a bound."""
        moving = direction != 0
        steps = np.sort(self.room[:, moving] / direction[moving], axis=0)
        return np.array([steps[0].max(), steps[1].min()])

    def flat(self, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along a line of which the data say nothing, so that even a small part in it counts."""
        moves = np.outer(self._longest_steps(direction), direction)
        return moves.min(0), moves.max(0)

    def curved(
        self, covariance: np.ndarray, estimated: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Within the 95% ellipsoid of `covariance`, once its longest axis is bent to fit the model.

        The fraction that makes up for a rise in the recovery rate is far from linear in that rate,
        so the ellipsoid alone would miss it. `estimated(move)` is the move that the linearized fit
        would find if the parameters truly moved so, and what it gets wrong is the bend.
        """
        strengths, directions = np.linalg.eigh(correlation_of(covariance))
        half = stats.norm.isf(0.025) * np.sqrt(np.abs(np.diag(covariance)))
        axis = half * np.sqrt(np.abs(strengths[-1])) * directions[:, -1]
        if not axis.any():
            return -half, half
        across = np.sqrt(np.maximum(half**2 - axis**2, 0))
        shares, points = np.linspace(0, 1, 33)[:, None], []
        for reach in np.clip(_WITHIN * self._longest_steps(axis), -1, 1):
            move = reach * axis
            centres = shares * move + shares**2 * (move - estimated(move))
            width = across * np.sqrt(1 - (shares * reach) ** 2)
            points += [centres - width, centres + width]
        return np.min(points, (0, 1)), np.max(points, (0, 1))
