"""Running moments of realizations, from which means, variances and their split follow."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxca.comparison import estimates, variance
from jaxca.comparison.estimates import Estimate, Limits, Moments
from jaxca.comparison.variance import LEVELS

MOMENTS = 4


def of_runs(values: np.ndarray, split: bool) -> np.ndarray:
    """From (point, realization, order, noise, …) to (point, quantity, moment, …).

    The quantities are a realization's mean, and its variances between orders and between noises.
    The moments are their mean, and the sums of the second to fourth powers of the distances from
    it. Without the split only the first quantity is needed.
    """
    values = values.astype(float)
    with np.errstate(invalid="ignore"):
        by_order = estimates.mean(values, 3)
        quantities = [estimates.mean(by_order, 2)]
        if split:
            quantities += [_spread(by_order, 2), _spread(values, 3).mean(2)]
        return np.stack(Moments.of(np.stack(quantities, 1), 2)[1:], 2)


def completed(stored: np.ndarray) -> np.ndarray:
    """With NaN for the third and fourth moments, which a store of format 1 may lack."""
    missing = np.full((*stored.shape[:2], MOMENTS - stored.shape[2], *stored.shape[3:]), np.nan)
    return np.concatenate([stored, missing], 2)


def merged(first: np.ndarray, count: ArrayLike, second: np.ndarray, more: int) -> np.ndarray:
    """The moments of two samples together, by Pébay's formulas. `count` is one for each point."""
    a, b = np.reshape(count, (-1, *[1] * (first.ndim - 2))).astype(float), float(more)
    one, two, n = np.moveaxis(first, 2, 0), np.moveaxis(second, 2, 0), a + b
    with np.errstate(invalid="ignore"):
        gap = two[0] - one[0]
        mean, squares = one[0] + gap * (b / n), one[1] + two[1] + gap**2 * a * b / n
        cubes = gap**3 * a * b * (a - b) / n**2 + 3 * gap * (a * two[1] - b * one[1]) / n
        fourths = gap**4 * a * b * (a * a - a * b + b * b) / n**3
        fourths += 6 * gap**2 * (a * a * two[1] + b * b * one[1]) / n**2
        fourths += 4 * gap * (a * two[2] - b * one[2]) / n
        return np.stack([mean, squares, one[2] + two[2] + cubes, one[3] + two[3] + fourths], 2)


def summary(
    moments: np.ndarray,
    count: int,
    levels: Sequence[int],
    limits: Limits,
    certain: np.ndarray,
    at_start: np.ndarray,
) -> dict[str, np.ndarray]:
    """Statistics of points that each have `count` realizations, nested as `levels` says.

    `certain` marks the values that chance has no part in, and `at_start` those of time 0.
    """
    quantities = np.moveaxis(moments, 0, 2)
    mean, squares = quantities[0, :2]
    # One realization says nothing of the spread.
    freedom = count - 1 if count > 1 else np.nan
    estimate = estimates.interval(Moments(count, *quantities[0]), limits, certain=certain)
    found = _named("mean", estimate)
    if len(quantities) == 1:
        return found | {"var": squares / freedom}
    with np.errstate(invalid="ignore"):
        scatter = (count / freedom) ** 2 * (quantities[0, 3] - squares**2 / count) / freedom
        nested = []
        for axis, (level, size) in enumerate(zip(LEVELS, levels, strict=True)):
            if size < 0:
                nested.append(
                    variance.Level(level, count, squares / freedom, np.maximum(scatter, 0))
                )
            elif size > 1:
                own = quantities[axis]
                nested.append(variance.Level(level, size, own[0], own[1] / freedom))
        parts = variance.components(nested, mean.shape, limits, certain, at_start)
    for level, estimate in parts.items():
        found |= _named(f"var_{level}", estimate)
    return found | {"var": np.sum([part.value for part in parts.values()], axis=0)}


def _spread(values: np.ndarray, axis: int) -> np.ndarray:
    return estimates.variance(values, axis) if values.shape[axis] > 1 else 0 * values.sum(axis)


def _named(name: str, estimate: Estimate) -> dict[str, np.ndarray]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate, strict=True))
