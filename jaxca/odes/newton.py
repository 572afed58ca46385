"""Newton's method for the equation of an implicit step, in a small or a large system."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optimistix as optx
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import gmres

#: A system of more numbers than this is solved without forming its Jacobian.
DENSE_LIMIT = 256
# After so many iterations, all that is left to correct may be rounding.
_SETTLING = 8


class _Iteration(NamedTuple):
    steps: Array
    converged: Array
    failed: Array


class NewtonKrylov(optx.AbstractRootFinder):
    """Iterates until no correction exceeds `atol + rtol·|root|`, where `atol` has the root's form.

    Optimistix's own Newton iteration also holds the residual to one absolute tolerance, which
    variables of different sizes cannot all meet. With `from_zero` the solver's first guess is
    ignored: it is an explicit step, which in a stiff system lies far from the root.

    A variable near 0 may never meet its own tolerance, since it gets the rounding errors of larger
    ones. Once it has had time to converge, a correction below `floor` therefore passes too.
    """

    rtol: float
    atol: Any
    floor: Any = 0.0
    norm: Any = eqx.field(static=True, default=optx.max_norm)
    from_zero: bool = eqx.field(static=True, default=False)

    def init(self, *arguments: Any, **named: Any) -> _Iteration:
        return _Iteration(jnp.array(0), jnp.array(False), jnp.array(False))

    def step(
        self, fn: Any, y: Any, args: Any, options: Any, state: _Iteration, tags: Any
    ) -> tuple[Any, _Iteration, Any]:
        guess, unravel = ravel_pytree(y)
        if self.from_zero:
            guess = jnp.where(state.steps == 0, 0, guess)

        def residual(flat: Array) -> tuple[Array, Any]:
            value, aux = fn(unravel(flat), args)
            return ravel_pytree(value)[0], aux

        value, product, aux = jax.linearize(residual, guess, has_aux=True)
        if guess.size <= DENSE_LIMIT:
            jacobian = jax.vmap(product, out_axes=1)(jnp.eye(guess.size))
            correction, solved = jnp.linalg.solve(jacobian, value), jnp.array(True)
        else:
            # GMRES takes a vector for zero by an absolute threshold, so it gets one of size 1.
            size = jnp.max(jnp.abs(value))
            unit = value / jnp.where(size > 0, size, 1)
            found = gmres(product, unit, tol=1e-6, maxiter=50, solve_method="incremental")[0]
            # It does not say whether it converged, and a stalled one gives a small correction.
            solved = jnp.linalg.norm(product(found) - unit) <= 1e-2 * jnp.linalg.norm(unit)
            solved |= size == 0
            correction = size * found
        root = guess - correction
        allowed = ravel_pytree(self.atol)[0] + self.rtol * jnp.abs(root)
        floor = self.floor + 1e-4 * self.rtol * jnp.max(jnp.abs(root))
        allowed += jnp.where(state.steps >= _SETTLING, floor, 0)
        converged = solved & jnp.all(jnp.abs(correction) <= allowed)
        failed = ~jnp.all(jnp.isfinite(root))
        return unravel(root), _Iteration(state.steps + 1, converged, failed), aux

    def terminate(
        self, fn: Any, y: Any, args: Any, options: Any, state: _Iteration, tags: Any
    ) -> tuple[Array, Any]:
        results = optx.RESULTS
        result = results.where(state.failed, results.nonlinear_divergence, results.successful)
        return state.converged | state.failed, result

    def postprocess(self, fn: Any, y: Any, aux: Any, *arguments: Any, **named: Any) -> Any:
        return y, aux, {}


class ScaledNorm(eqx.Module):
    """The largest entry, in units of `scale`. Rounding errors count as zero.

    The chord method judges by the ratio of successive corrections, and would otherwise take the
    ratio of two rounding errors for divergence.
    """

    scale: Any

    def __call__(self, tree: Any) -> Array:
        size = optx.max_norm(jax.tree.map(jnp.divide, tree, self.scale))
        return jnp.where(size < 1e-3, 0, size)
