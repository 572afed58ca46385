"""What a way of fitting offers to the optimizer, and what it concludes."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from jaxca.calibration.bounds import Bounds

#: With more numbers than this, there is no matrix of curvature and so no intervals.
MOST_FOR_CURVATURE = 64


class Evaluation(NamedTuple):
    """At one point, with derivatives in the parameters' own units."""

    loss: float
    gradient: np.ndarray
    #: The expected second derivatives of the loss, or None.
    curvature: np.ndarray | None
    #: What `conclude` needs averaged over the last steps.
    pooled: dict[str, np.ndarray]


class Conclusion(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    #: How far the optimum still lies, and how far chance alone would put it.
    remaining: np.ndarray
    allowed: np.ndarray
    #: Unit vectors, in units of each parameter's influence, along which the data say nothing.
    blind: np.ndarray
    correlation: np.ndarray
    #: "chi_square", "degrees_of_freedom" and "p_value", or "log_likelihood".
    figures: dict[str, float]
    #: The fit beside the data, as variables of a Dataset.
    shown: dict[str, object]
    notes: tuple[str, ...] = ()
    #: Whether a blind direction may be due to too few runs, and not to the data.
    lacks_runs: bool = False

    @classmethod
    def without_intervals(
        cls, count: int, figures: dict[str, float], shown: dict[str, object]
    ) -> "Conclusion":
        unknown, empty = np.full(count, np.nan), np.zeros((0, 0))
        return cls(unknown, unknown, unknown, unknown, empty, empty, figures, shown)


class Loss:
    """What a result says of the quantity that a fit made small."""

    bounds: Bounds
    name: str
    #: For a likelihood, what it is the probability of.
    subject = ""
    #: The runs behind one evaluation.
    realizations = 0


class Objective(Loss, ABC):
    """A loss for the steps of an optax optimizer."""

    #: Whether it is estimated from samples, so that the last steps should be averaged.
    noisy: bool

    @abstractmethod
    def evaluate(self, values: np.ndarray, seed: int) -> Evaluation: ...

    @abstractmethod
    def conclude(self, values: np.ndarray, pooled: dict[str, np.ndarray], count: int) -> Conclusion:
        """`pooled` is averaged over `count` steps, whose mean point is `values`."""

    def remarks(self) -> dict[str, str]:
        """What the result should say about how the evaluations were made."""
        return {}

    def with_more_runs(self) -> "Objective | None":
        """The same with less noise, or None if that is not to be had."""
        return None


def influence(curvature: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The units in which `inverse` measures each parameter."""
    scale = np.sqrt(np.abs(np.diag(curvature)) + np.abs(np.diag(noise)))
    return np.where(scale > 0, scale, 1)


def inverse(
    curvature: np.ndarray, noise: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse over the directions that stand out from the noise, and the other directions."""
    noise = np.zeros_like(curvature) if noise is None else noise
    scale = influence(curvature, noise)
    strengths, directions = np.linalg.eigh(curvature / np.outer(scale, scale))
    floors = np.einsum("ik,ij,jk->k", directions, noise / np.outer(scale, scale), directions)
    # Three standard errors of a gradient. Noise that passed for one would narrow the intervals.
    seen = strengths > 9 * floors + 1e-6
    kept = directions[:, seen] / scale[:, None]
    return kept / strengths[seen] @ kept.T, directions[:, ~seen].T


def unseen(blind: np.ndarray) -> np.ndarray:
    """Which parameters have a part in the directions along which the data say nothing."""
    return np.sum(blind**2, axis=0) > 0.04


def correlation_of(covariance: np.ndarray) -> np.ndarray:
    errors = np.sqrt(np.diag(covariance))
    return covariance / np.maximum(np.outer(errors, errors), 1e-300)
