"""The fixed points of a mean field, by Newton's method from many starts, and their stability."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy.linalg import null_space

from jaxca._support import caching
from jaxca.averaging.averages import changes_of
from jaxca.averaging.closures import Closure
from jaxca.rules import Rule

_RANDOM_STARTS = 48
_ITERATIONS = 60
#: At a fixed point, gains and losses cancel to within this share of the rate of all events.
_RESIDUAL = 1e-12
#: An eigenvalue below this share of the largest rate that a site can have counts as 0.
_ZERO = 1e-7
#: A share or a step below this is rounding.
_ROUNDING = 1e-14
#: Rounding blurs a double root by a tenth of the first, and a triple root of the second.
_SAME, _BLUR = 1e-7, 1e-4


class FixedPoint(NamedTuple):
    variables: np.ndarray
    #: "stable", "unstable", "marginal", or "undetermined" where the equations have no Jacobian.
    stability: str
    growth: float
    isolated: bool


@caching.jit
def _linearized(closure: Closure, rule: Rule, variables: Any) -> tuple[Array, ...]:
    """The Jacobian, the rates of change, and the rate per site of all events."""

    def rates(flat: Array) -> tuple[Array, Array]:
        found = closure.derivatives(rule, flat.reshape(variables.shape))[0].ravel()
        return found, found

    changes, own = closure.changes(rule, variables), closure.table.neighborhoods.cases.own
    happens = (changes.own != own[:, None]) | changes.with_neighbor | changes.with_vacancy
    events = closure.frequencies(variables) @ (changes.weight * happens).sum(1)
    return *jax.jacfwd(rates, has_aux=True)(variables.ravel()), events


def find(closure: Closure, rule: Rule) -> list[FixedPoint]:
    with jax.enable_x64(True):
        return _Search(closure, rule).points()


class _Search:
    """Points are flat. Steps stay within the constraints, along the columns of `_basis`."""

    def __init__(self, closure: Closure, rule: Rule) -> None:
        self._closure, self._rule = jax.device_put(closure), rule
        self._rarest = closure.classes.shares.min()
        self._random = np.random.default_rng(0)
        states, each = rule.states, np.ones((closure.classes.number, 1))
        # Near a threshold a fixed point lies close to a corner, so many starts do too.
        mixed = [
            self._random.dirichlet(np.full(states, spread))
            for spread in np.resize([1, 0.3], _RANDOM_STARTS)
        ]
        starts = [closure.uncorrelated(each * shares) for shares in [*np.eye(states), *mixed]]
        self._shape = starts[0].shape
        self._starts = np.reshape(starts, (len(starts), -1))
        units = np.eye(starts[0].size).reshape(-1, *self._shape)
        self._basis = null_space(np.transpose([closure.constraints(unit) for unit in units]))
        self._scale = float(changes_of(closure.table, rule).weight.sum(1).max()) or 1.0

    def points(self) -> list[FixedPoint]:
        found: list[FixedPoint] = []
        for number, start in enumerate(self._starts):
            point = self._solved(start)
            if point is None or any(self._same(point, old.variables.ravel()) for old in found):
                continue
            isolated = self._is_isolated(point)
            # A continuum is shown by its points with all sites in one state, or else by one other.
            is_corner = number < self._rule.states and self._is_fixed(start)
            if isolated or is_corner or all(old.isolated for old in found):
                found.append(
                    FixedPoint(point.reshape(self._shape), *self._stability(point), isolated)
                )
        return found

    def _at(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The rates of change and their Jacobian along the basis, and the rate of all events."""
        found = _linearized(self._closure, self._rule, point.reshape(self._shape))
        jacobian, rates, events = map(np.asarray, found)
        return rates @ self._basis, self._basis.T @ jacobian @ self._basis, float(events)

    def _is_fixed(self, point: np.ndarray) -> bool:
        rates, _, events = self._at(point)
        # The events are counted per site of the whole space, and the rates per site of a class.
        return bool(np.abs(rates).max() <= _RESIDUAL * events / self._rarest)

    def _solved(self, point: np.ndarray) -> np.ndarray | None:
        for _ in range(_ITERATIONS):
            rates, jacobian, events = self._at(point)
            if not np.isfinite(jacobian).all():
                return None
            left, sizes, right = np.linalg.svd(jacobian)
            kept = sizes > 10 * _RESIDUAL * max(sizes[0], events)
            step = -self._basis @ (right[kept].T @ (rates @ left[:, kept] / sizes[kept]))
            # No share may become negative.
            blocked = point + step < -_ROUNDING
            step *= 0.9 * np.min(point[blocked] / -step[blocked]) if blocked.any() else 1
            point = np.where(point + step > _ROUNDING, point + step, 0)
            if np.abs(step).max() < _ROUNDING:
                break
        return point if self._is_fixed(point) else None

    def _same(self, first: np.ndarray, second: np.ndarray) -> bool:
        distance = float(np.abs(first - second).max())
        return distance < _SAME or (distance < _BLUR and self._is_fixed((first + second) / 2))

    def _nudged(self, point: np.ndarray, share: float) -> np.ndarray:
        """Moved by this share of the way to one of the random starts."""
        other = self._starts[self._rule.states + 2 * self._random.integers(_RANDOM_STARTS // 2)]
        return point + share * (other - point)

    def _is_isolated(self, point: np.ndarray) -> bool:
        if np.linalg.svd(self._at(point)[1], compute_uv=False).min() > _ZERO * self._scale:
            return True
        nearby = (self._solved(self._nudged(point, 0.02)) for _ in range(3))
        return not any(o is not None and _BLUR < np.abs(o - point).max() < 0.1 for o in nearby)

    def _stability(self, point: np.ndarray) -> tuple[str, float]:
        is_map = self._closure.table.per_update

        def growth(point: np.ndarray) -> float:
            values = np.linalg.eigvals(self._at(point)[1])
            return float(np.abs(1 + values).max() if is_map else values.real.max())

        if self._closure.has_pairs:
            # Pairs are conditioned on states, and next to one that no site is in the quotient
            # 0/0 may depend on the direction from which the point is approached.
            there = self._at(point)[1]
            around = (self._at(self._nudged(point, 1e-9))[1] for _ in range(3))
            if any(np.abs(other - there).max() > 1e-4 * self._scale for other in around):
                return "undetermined", np.nan
        excess = growth(point) - is_map
        if abs(excess) <= _ZERO * self._scale:
            return "marginal", float(is_map)
        return "unstable" if excess > 0 else "stable", excess + is_map
