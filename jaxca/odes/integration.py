"""Solve one system under one method, as a pure function of arrays.

The steps depend on the equations, the start and the method alone. No step is cut short for a record
or for the end, as `diffrax.diffeqsolve` cuts its last, so this loop calls diffrax's solvers itself.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca.errors import RunError
from jaxca.odes import methods
from jaxca.odes.methods import Adaptive, FixedStep, Method
from jaxca.odes.system import ODE, Variables
from jaxca.parameters import Series

# Times that differ by less than this share are the same, as 3 × 0.1 and 0.3 are.
_ROUNDING = 4 * float(np.finfo(np.float64).eps)
# The most steps that are tried on the way to one record of the stiff method.
_SIDE_TRIES = 1000


class Failure(enum.IntEnum):
    NONE = 0
    START = 1
    NOT_FINITE = 2
    NO_ROOT = 3
    STEP_VANISHED = 4
    TOO_MANY_STEPS = 5


class SolverState(NamedTuple):
    """How far a solution has come, and all that it needs to go on."""

    #: The last step went from `before` to `t`, where the variables are `y`.
    before: Array
    t: Array
    y: Variables
    #: What the solver keeps of that step, for interpolation.
    dense: Any
    solver: Any
    #: Where an adaptive method would end its next step, and the state of its controller.
    proposal: Array
    controller: Any
    #: Whether a series has one of its times at `t`.
    at_knot: Array
    tries: Array
    failure: Array


class Solution(NamedTuple):
    #: What was observed, with the records along the first axis. NaN from any failure on.
    values: Any
    #: A `Failure`, the time that was reached, and the largest size of a variable there.
    failure: Array
    reached: Array
    largest: Array
    #: The steps that were tried.
    steps: Array

    def check(self, method: Method | str, which: str = "") -> None:
        """Outside compiled code, raise the error of the first solution that failed."""
        failed = np.flatnonzero(np.asarray(self.failure))
        if failed.size:
            parts = self.failure, self.reached, self.largest
            failure, t, size = (np.ravel(part)[failed[0]] for part in parts)
            raise failure_error(methods.resolve(method), failure, t, size, which)


def solve(
    ode: ODE,
    method: Method | str,
    times: Any,
    start: Variables | None = None,
    observe: Callable[[Array, Variables], Any] = lambda t, y: y,
) -> Solution:
    """`observe(t, y)` at each of the rising `times`, from `start` or else the ODE's own.

    It computes in 64 bits and works under `jit`, `vmap` and forward differentiation. Put those
    within `jax.enable_x64(True)`, or they round the arguments first. Call `check` on the result.
    """
    with jax.enable_x64(True):
        integrator = Integrator(ode, ode.method(method))

        def record(position: SolverState, t: Array) -> tuple[SolverState, Any]:
            position, y = integrator.read(integrator.advance(position, t), t)
            return position, observe(t, y)

        first = integrator.begin(ode.initial() if start is None else start)
        last, values = lax.scan(record, first, jnp.asarray(times, np.float64))
        return Solution(values, last.failure, last.t, largest(last.y), last.tries)


class Integrator(NamedTuple):
    """The steps of a method through a system. Call all its methods in 64-bit mode."""

    ode: ODE
    method: Method

    def begin(self, start: Variables) -> SolverState:
        y = jax.tree.map(lambda value: jnp.asarray(value, np.float64), start)
        zero, no = jnp.zeros(()), jnp.array(False)
        term, args, solver = _term(), (self.ode, zero), self._solver(y, zero + 1)
        if isinstance(self.method, FixedStep):
            proposal, controller = zero + self.method.step, None
        else:
            proposal, controller = self._controller().init(
                term, zero, jnp.inf, y, None, args, solver.func, self.method.order
            )
        state = solver.init(term, zero, proposal, y, args)
        failure = jnp.where(_is_finite(y), Failure.NONE, Failure.START).astype(np.int32)
        first = SolverState(
            zero, zero, y, None, state, proposal, controller, no, jnp.array(0), failure
        )
        dense = jax.eval_shape(lambda: self._step(first, proposal)[2])
        first = first._replace(dense=jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), dense))
        # With the types that a loop gives back, so that going on needs no second compilation.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), first)

    def advance(self, position: SolverState, t: Array, until_try: Any = None) -> SolverState:
        """Take steps until one covers the time `t`, or fails, or `until_try` have been tried."""

        def goes_on(position: SolverState) -> Array:
            going = (position.failure == Failure.NONE) & ~covers(position, t)
            return going if until_try is None else going & (position.tries < until_try)

        attempt = self._fixed_step if isinstance(self.method, FixedStep) else self._adaptive_step
        return lax.while_loop(goes_on, lambda position: attempt(position), position)

    def read(self, position: SolverState, t: Array) -> tuple[SolverState, Variables]:
        """The variables at a time within the last step. Only a failure changes the position."""
        at_end = t >= position.t * (1 - _ROUNDING)
        # Where the value is not used, a step of no length must not put NaN into gradients.
        end = jnp.where(position.t > position.before, position.t, position.before + 1)
        if self.method.family == "stiff":
            position, between = self._side_step(position, jnp.where(at_end, end, t), ~at_end)
        else:
            solver = self._solver(position.y, end - position.before)
            between = solver.interpolation_cls(t0=position.before, t1=end, **position.dense)
            between = between.evaluate(t)
        y = _select(at_end, position.y, between)
        sound = position.failure == Failure.NONE
        return position, jax.tree.map(lambda value: jnp.where(sound, value, jnp.nan), y)

    def _side_step(
        self, position: SolverState, t: Array, used: Array
    ) -> tuple[SolverState, Variables]:
        """Kværnø's interpolant is less accurate than its steps, so a record gets its own step.

        Newton's method can fail in that step although it did not in the longer one. The record is
        then reached by several shorter steps.
        """
        used &= position.failure == Failure.NONE

        def goes_on(carry: tuple[SolverState, Array]) -> Array:
            side, _ = carry
            return used & (side.t < t) & (side.tries < _SIDE_TRIES)

        def attempt(carry: tuple[SolverState, Array]) -> tuple[SolverState, Array]:
            side, length = carry
            end = jnp.where(side.t + length < t, side.t + length, t)
            y, _, _, state, found = self._step(side, end)
            found &= _is_finite(y)
            side = _select(found, side._replace(t=end, y=y, solver=state), side)._replace(
                tries=side.tries + 1
            )
            return side, jnp.where(found, 2, 0.25) * lax.stop_gradient(end - carry[0].t)

        before, y = position.before, position.dense["y0"]
        state = self._solver(y, t - before).init(_term(), before, t, y, (self.ode, before))
        side = position._replace(
            t=before, y=y, solver=state, tries=jnp.array(0), dense=None, controller=None
        )
        side, _ = lax.while_loop(goes_on, attempt, (side, jnp.array(jnp.inf)))
        failure = jnp.where(used & (side.t < t), Failure.NO_ROOT, position.failure)
        return position._replace(failure=failure), side.y

    def _fixed_step(self, position: SolverState) -> SolverState:
        assert isinstance(self.method, FixedStep)
        t, parts = position.t, self.method.parts if self.ode.series else 1
        step = self.method.step * parts
        end, at_knot = self._up_to_knot(t, (jnp.floor(t / step * (1 + _ROUNDING)) + 1) * step)
        if self.ode.series:
            # Where a series cuts the steps short, a finer grid alone would leave them as they are.
            left = parts - position.tries % parts
            end, at_knot = jnp.where(left > 1, t + (end - t) / left, end), at_knot & (left == 1)
        y, _, dense, state, found = self._step(position, end)
        failure = jnp.where(found, Failure.NONE, Failure.NO_ROOT)
        failure = jnp.where(found & ~_is_finite(y), Failure.NOT_FINITE, failure)
        kept = failure == Failure.NONE
        moved = position._replace(before=position.t, dense=dense, solver=state, at_knot=at_knot)
        return moved._replace(
            t=jnp.where(kept, end, position.t),
            y=_select(kept, y, position.y),
            tries=position.tries + 1,
            failure=failure.astype(np.int32),
        )

    def _adaptive_step(self, position: SolverState) -> SolverState:
        assert isinstance(self.method, Adaptive)
        end, at_knot = self._up_to_knot(position.t, position.proposal)
        y, error, dense, state, found = self._step(position, end)
        sound = found & _is_finite((y, error))
        error = jax.tree.map(lambda value: jnp.where(sound, value, jnp.inf), error)
        judged = lax.stop_gradient((position.y, _select(sound, y, position.y), None, error))
        kept, t, proposal, _, controller, _ = self._controller().adapt_step_size(
            position.t, end, *judged, self.method.order, position.controller
        )
        moved = position._replace(
            before=position.t, t=end, y=y, dense=dense, solver=state, at_knot=at_knot
        )
        # A short step up to a knot says nothing against the longer one that was proposed.
        proposal = jnp.where(kept & at_knot, jnp.maximum(proposal, position.proposal), proposal)
        tries = position.tries + 1
        failure = jnp.where(tries > self.method.max_steps, Failure.TOO_MANY_STEPS, Failure.NONE)
        vanished = ~(proposal - t > jnp.maximum(4 * _ROUNDING * t, 1e-300))
        failure = jnp.where(vanished, Failure.STEP_VANISHED, failure).astype(np.int32)
        return _select(kept, moved, position)._replace(
            proposal=proposal, controller=controller, tries=tries, failure=failure
        )

    def _step(self, position: SolverState, end: Array) -> tuple[Any, ...]:
        import diffrax

        t, y = position.t, position.y
        term, args, solver = _term(), (self.ode, t), self._solver(y, end - t)
        jumped = position.at_knot if self.ode.series else False
        *found, result = solver.step(term, t, end, y, args, position.solver, jumped)
        return *found, jnp.asarray(result == diffrax.RESULTS.successful)

    def _up_to_knot(self, t: Array, end: Array) -> tuple[Array, Array]:
        """A series may jump or bend at its times, and a step across one would lose its order."""
        if not self.ode.series:
            return end, jnp.array(False)
        knot = lax.stop_gradient(jnp.stack([_next_time(s, t) for s in self.ode.series]).min())
        at_knot = knot <= end * (1 + _ROUNDING)
        return jnp.where(at_knot, knot, end), at_knot

    def _solver(self, y: Variables, step: Array) -> Any:
        from jaxca.odes.solvers import solver_for

        return solver_for(self.method, y, step)

    def _controller(self) -> Any:
        import diffrax

        method = self.method
        assert isinstance(method, Adaptive)
        return diffrax.PIDController(
            method.tolerance, method.absolute, norm=largest, dtmax=method.max_step
        )


def covers(position: SolverState, t: Any) -> Any:
    return position.t >= t * (1 - _ROUNDING)


def largest(tree: Any) -> Array:
    """A mean would let a few cells of a large array have errors far above the tolerance."""
    return jnp.stack([jnp.max(jnp.abs(leaf), initial=0) for leaf in jax.tree.leaves(tree)]).max()


def failure_error(method: Method, failure: Any, t: Any, size: Any, which: str = "") -> RunError:
    """`which` says which run it was, as in " of realization 3"."""
    where = f"time {t:.7g}, where the largest variable has the size {size:.3g}"
    remedy = "a smaller step" if method.is_implicit else "a smaller step or an implicit method"
    other = "" if method.is_implicit else " If the equations are stiff, use the method 'stiff'."
    messages = {
        Failure.START: f"The start{which} is not finite, at time 0.",
        Failure.NOT_FINITE: (
            f"The solution{which} under {method.name} is no longer finite after {where}. Either it "
            f"blows up, or the derivative is undefined there, or it needs {remedy}."
        ),
        Failure.NO_ROOT: (
            f"The method {method.name} could not solve the equation of a step{which} at {where}. "
            "Either the solution blows up, or it needs a smaller step."
        ),
        Failure.STEP_VANISHED: (
            f"The steps{which} under {method.name} shrank to nothing at {where}. Either the "
            "solution blows up, or the derivative is undefined or jumps there."
        ),
        Failure.TOO_MANY_STEPS: (
            f"The solution{which} under {method.name} used up its max_steps at {where}.{other} To "
            f"allow more, write {method.family}:max_steps=1e8."
        ),
    }
    return RunError(messages[Failure(int(failure))])


def _term() -> Any:
    import diffrax

    return diffrax.ODETerm(_rates)


def _rates(t: Any, y: Variables, args: tuple[ODE, Array]) -> Variables:
    ode, since = args
    return ode.rates(t, y, since)


def _next_time(series: Series, t: Array) -> Array:
    times = jnp.append(jnp.asarray(series.times, np.float64), jnp.inf)
    return times[jnp.searchsorted(times, t, side="right")]


def _is_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _select(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)
