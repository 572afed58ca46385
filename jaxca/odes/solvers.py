"""The diffrax solver of each method, and the solvers that diffrax lacks."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax import Array, lax

from jaxca.odes.methods import Adaptive, Method
from jaxca.odes.newton import DENSE_LIMIT, NewtonKrylov, ScaledNorm

# The weights of the derivatives at t, t − h, t − 2h, … by order.
_BASHFORTH = {
    2: np.array([3, -1]) / 2,
    3: np.array([23, -16, 5]) / 12,
    4: np.array([55, -59, 37, -9]) / 24,
}
# Likewise, from t + h on.
_MOULTON = {
    2: np.array([1, 1]) / 2,
    3: np.array([5, 8, -1]) / 12,
    4: np.array([9, 19, -5, 1]) / 24,
}
_NEWTON_ITERATIONS = 50


def solver_for(method: Method, y: Any, step: Array) -> diffrax.AbstractSolver:
    """The solver for a step from `y`. An implicit one takes its tolerances from their sizes."""
    family, order = method.family, method.order
    y, step = lax.stop_gradient((y, step))
    if family == "stiff":
        assert isinstance(method, Adaptive)
        return diffrax.Kvaerno5(scan_kind="lax", root_finder=_stage_finder(method, y, step))
    if method.is_implicit:
        # Newton's method converges quadratically, so a correction of 10⁻⁸ leaves only rounding.
        allowed = jax.tree.map(_allowed_correction, y)
        finder = NewtonKrylov(1e-8, allowed, 1e-12 * optx.max_norm(y), from_zero=True)
        if order == 1:
            return diffrax.ImplicitEuler(finder, _NEWTON_ITERATIONS)
        return AdamsMoulton(order, finder, _NEWTON_ITERATIONS)
    if order == 1:
        return diffrax.Euler()
    if family.startswith("adams"):
        return AdamsBashforth(order)
    explicit = {"heun": diffrax.Heun, "rk4": ClassicalRungeKutta, "adaptive": diffrax.Tsit5}
    return explicit[family](scan_kind="lax")


def _allowed_correction(values: Array) -> Array:
    # GMRES resolves the small entries of a large array only down to a share of its largest.
    least = 1e-12 * jnp.max(jnp.abs(values)) if values.size > DENSE_LIMIT else 0
    return 1e-8 * jnp.abs(values) + least


def _stage_finder(method: Adaptive, y: Any, step: Array) -> optx.AbstractRootFinder:
    # The unknown of a stage is a derivative, whose error reaches the solution times the step.
    scale = jax.tree.map(lambda v: (method.absolute + method.tolerance * jnp.abs(v)) / step, y)
    if sum(leaf.size for leaf in jax.tree.leaves(y)) <= DENSE_LIMIT:
        return diffrax.VeryChord(rtol=0.0, atol=1.0, norm=ScaledNorm(scale))
    return NewtonKrylov(0.0, scale)


class ClassicalRungeKutta(diffrax.AbstractERK):
    """The classical method of order 4, with cubic interpolation."""

    tableau: ClassVar[diffrax.ButcherTableau] = diffrax.ButcherTableau(
        a_lower=(np.array([0.5]), np.array([0.0, 0.5]), np.array([0.0, 0.0, 1.0])),
        b_sol=np.array([1, 2, 2, 1]) / 6,
        b_error=np.zeros(4),
        c=np.array([0.5, 0.5, 1.0]),
    )
    interpolation_cls: ClassVar[Callable[..., Any]] = (
        diffrax.ThirdOrderHermitePolynomialInterpolation.from_k
    )

    def order(self, terms: Any) -> int:
        return 4


class _History(NamedTuple):
    #: The derivatives at the ends of the last steps, the latest first.
    rates: tuple[Any, ...]
    #: How many of them lie `step` apart, with no jump of the equations between them.
    known: Array
    step: Array


class _Adams(diffrax.AbstractSolver):
    """A linear multistep method. It starts again after a jump, or a step of another size.

    Until it has enough earlier derivatives, it uses a one-step method of order 4. Starting
    with the lower orders of its own family would lower the order of the whole solution.
    """

    term_structure: ClassVar[Any] = diffrax.ODETerm
    accuracy: int = eqx.field(static=True)

    @property
    def depth(self) -> int:
        """How many derivatives a step needs from its start and before."""
        raise NotImplementedError

    def increment(
        self, term: Any, t0: Any, h: Any, y0: Any, args: Any, rates: tuple, ready: Array
    ) -> tuple[Any, Any]:
        """The change over a step, and whether it was found."""
        raise NotImplementedError

    def order(self, terms: Any) -> int:
        return self.accuracy

    def interpolation_cls(self, *, k0: Any, k1: Any, **ends: Any) -> Any:
        # A line keeps order 2, and does not overshoot where the equations are stiff.
        if self.accuracy == 2:
            return diffrax.LocalLinearInterpolation(**ends)
        return diffrax.ThirdOrderHermitePolynomialInterpolation(k0=k0, k1=k1, **ends)

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Any:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> _History:
        return _History((terms.vf(t0, y0, args),) * self.depth, jnp.array(1), jnp.asarray(t1 - t0))

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple[Any, None, Any, _History, Any]:
        h, rates = t1 - t0, solver_state.rates
        if made_jump is not False:
            latest = lax.cond(made_jump, lambda: terms.vf(t0, y0, args), lambda: rates[0])
            rates = (latest, *rates[1:])
        rounding = 8 * jnp.finfo(jnp.result_type(h)).eps * jnp.abs(t1)
        resized = jnp.abs(h - solver_state.step) > rounding
        known = jnp.where(made_jump | resized, 1, solver_state.known)
        change, result = self.increment(terms, t0, h, y0, args, rates, known >= self.depth)
        y1 = _plus(y0, [1], [change])
        rate = terms.vf(t1, y1, args)
        dense = {"y0": y0, "y1": y1, "k0": _sum([h], rates[:1]), "k1": _sum([h], [rate])}
        history = _History((rate, *rates[:-1]), jnp.minimum(known + 1, self.depth), h)
        return y1, None, dense, history, result


class AdamsBashforth(_Adams):
    """The explicit Adams method of order 2, 3 or 4, started by the classical Runge–Kutta method."""

    @property
    def depth(self) -> int:
        return self.accuracy

    def increment(
        self, term: Any, t0: Any, h: Any, y0: Any, args: Any, rates: tuple, ready: Array
    ) -> tuple[Any, Any]:
        def starting() -> Any:
            starter = ClassicalRungeKutta(scan_kind="lax")
            state = starter.init(term, t0, t0 + h, y0, args)
            return _plus(starter.step(term, t0, t0 + h, y0, args, state, False)[0], [-1], [y0])

        weights = h * _BASHFORTH[self.accuracy]
        return lax.cond(ready, lambda: _sum(weights, rates), starting), diffrax.RESULTS.successful


class AdamsMoulton(_Adams):
    """The implicit Adams method of order 2, 3 or 4. Order 2 is the trapezoidal rule.

    It is started by the Hermite–Simpson rule, which is stable wherever the method itself is.
    """

    root_finder: optx.AbstractRootFinder
    root_find_max_steps: int = eqx.field(static=True)

    @property
    def depth(self) -> int:
        return self.accuracy - 1

    def increment(
        self, term: Any, t0: Any, h: Any, y0: Any, args: Any, rates: tuple, ready: Array
    ) -> tuple[Any, Any]:
        def residual(change: Any, _: None) -> Any:
            rate = term.vf(t0 + h, _plus(y0, [1], [change]), args)

            def adams() -> Any:
                return _sum(h * _MOULTON[self.accuracy], (rate, *rates))

            def hermite_simpson() -> Any:
                middle = _plus(y0, [0.5, h / 8, -h / 8], [change, rates[0], rate])
                stages = [rates[0], term.vf(t0 + h / 2, middle, args), rate]
                return _sum([h / 6, 2 * h / 3, h / 6], stages)

            found = adams() if self.depth == 1 else lax.cond(ready, adams, hermite_simpson)
            return _plus(found, [-1], [change])

        guess, limit = _sum([h], rates[:1]), self.root_find_max_steps
        root: Any = optx.root_find(residual, self.root_finder, guess, max_steps=limit, throw=False)
        return root.value, diffrax.RESULTS.promote(root.result)


def _sum(weights: Any, trees: Any) -> Any:
    def combined(*leaves: Array) -> Any:
        return sum(weight * leaf for weight, leaf in zip(weights, leaves, strict=True))

    return jax.tree.map(combined, *trees)


def _plus(tree: Any, weights: Any, trees: Any) -> Any:
    return jax.tree.map(jnp.add, tree, _sum(weights, trees))
