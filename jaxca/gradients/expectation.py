"""`expectation`: a mean over realizations that `jax.grad` can differentiate."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import observables, schedules, streams
from jaxca._support import caching, checks
from jaxca.agents.model import AgentModel
from jaxca.engines import Engine
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.gradients import coupled, dependence, ensembles, solutions
from jaxca.gradients.ensembles import GradientEstimate, Request
from jaxca.gradients.jumps import CheckedPaths
from jaxca.gradients.of_agents import AgentMean
from jaxca.gradients.parameters import Parameter, Seed, Setup
from jaxca.gradients.solutions import MeanSolution
from jaxca.model import Model
from jaxca.observables import of_agents
from jaxca.odes.methods import is_method
from jaxca.odes.system import ODE
from jaxca.schedules.staged import for_stages
from jaxca.simulation.planning import Plan, check_model
from jaxca.simulation.timeline import Timeline

ESTIMATORS = ("score", "straight-through")

Item = TypeVar("Item")
SomeSetup = TypeVar("SomeSetup")


def expectation(
    model: Model | ODE | AgentModel,
    schedule: Any,
    observable: object,
    time: float | Sequence[float],
    realizations: int | None = None,
    seed: int | Array | None = None,
    *,
    estimator: str = "score",
    engine: str | Engine = "auto",
) -> Array:
    """The mean of an observable at a time, or along a list of times, over exact runs.

    It works under `jax.grad` and `jax.jit`, where the seed may be traced too. The default gradient
    is unbiased. "straight-through" is biased, but has far less variance where there are many
    parameters; `check_gradient` measures both.

    For an ODE the mean is over its random starts, if it has any, and the gradient is that of the
    solutions. They have 64 bits, and the result has the precision of JAX's present mode. The same
    holds for a rule that gives derivatives, under a method.
    """
    if isinstance(model, ODE) or (isinstance(model, Model) and is_method(schedule)):
        return _of_ode(model, schedule, observable, time, realizations, seed, estimator, engine)
    if isinstance(model, AgentModel):
        return _of_agents(model, schedule, observable, time, realizations, seed, estimator, engine)
    check_model(model, "expectation")
    chosen = for_stages(schedules.resolve(schedule), model.rule.stage_names)
    setup = Setup(model, chosen.on(model.space))
    observed = observables.resolve(observable, model)
    item = _single(observed)
    timeline, places = Timeline.at(time)
    request = Request(observed, timeline, checks.whole("realizations", realizations, 1), engine)
    seed = _resolved(seed)
    way = _Way(request, choice("estimator", estimator, ESTIMATORS) != "score")
    if way.relaxed and model.rule.stage_names:
        raise NotSupportedError("The straight-through estimator follows one rule, and not stages.")
    means = _means((setup, seed), way.mean, way.pushed)
    return means[places].reshape((*np.shape(time), *item.shape(model)))


def _of_agents(
    model: AgentModel,
    schedule: Any,
    observable: object,
    time: float | Sequence[float],
    realizations: int | None,
    seed: Seed | None,
    estimator: str,
    engine: object,
) -> Array:
    if choice("estimator", estimator, ESTIMATORS) != "score" or engine not in ("auto", "compiled"):
        raise NotSupportedError(
            "An agent model has the score-function gradient alone, on the compiled engine."
        )
    observed = _single(of_agents.resolve(observable, model))
    if observed.table:
        raise InputError(f"The table of {observed.table} has no mean. Observe a number from it.")
    timeline, places = Timeline.at(time)
    runs = AgentMean(observed, timeline, checks.whole("realizations", realizations, 1))
    means = _means(((model, schedules.resolve(schedule)), _resolved(seed)), runs.mean, runs.pushed)
    return means[places].reshape((*np.shape(time), *observed.shape))


def _single(observed: Mapping[str, Item]) -> Item:
    if len(observed) != 1:
        raise InputError(f"expectation takes one observable, not {len(observed)}.")
    return next(iter(observed.values()))


def _resolved(seed: Seed | None) -> Seed:
    return seed if seed is not None and checks.is_traced(seed) else streams.resolve_seed(seed)


def _of_ode(
    model: Model | ODE,
    method: object,
    observable: object,
    time: float | Sequence[float],
    realizations: int | None,
    seed: Seed | None,
    estimator: str,
    engine: object,
) -> Array:
    if choice("estimator", estimator, ESTIMATORS) != "score" or engine != "auto":
        raise NotSupportedError(
            "The gradient of an ODE is that of its solution, so it takes no estimator or engine."
        )
    setup, observed = coupled.prepared(model, method, observable)
    item = _single(observed)
    timeline, places = Timeline.at(time)
    solution = MeanSolution(observed, timeline, solutions.runs_needed(setup.model, realizations))
    seed = _resolved(seed)
    means = _means((setup, seed), solution.mean, solution.pushed)
    return means[places].reshape((*np.shape(time), *item.shape))


def gradients(
    setup: Setup, request: Request, seed: int, params: Sequence[Parameter], relaxed: bool
) -> GradientEstimate:
    """The runs, and the whole Jacobian of their means, on the host."""
    moved = dependence.moved_fields(setup, params)
    if not moved and not relaxed:
        return ensembles.estimate(setup, request, seed, params)
    values = ensembles.estimate(setup, request, seed).values
    paths = CheckedPaths(setup, request, params, moved)
    given = [jnp.asarray(setup.value(parameter), jnp.float32) for parameter in params]
    forwards = sum(value.size for value in given) < values[0].size
    with streams.fixed_settings():
        words = streams.seed_words(seed)
        found = _jacobian(paths, setup, given, words, jnp.asarray(values, jnp.float32), forwards)
        found = paths.checked(found, setup, words)
    return GradientEstimate(values, [np.asarray(part, float) for part in found])


def plan_for_gradients(
    setup: Setup, request: Request, params: Sequence[Parameter], relaxed: bool
) -> Plan:
    """That of the runs which `gradients` makes."""
    pathwise = relaxed or dependence.moved_fields(setup, params)
    return ensembles.planned(setup, request, () if pathwise else params)


@caching.jit
def _jacobian(
    paths: CheckedPaths,
    setup: Setup,
    given: list[Array],
    seed: ArrayLike,
    values: Array,
    forwards: bool,
) -> list[Array]:
    def means(given: list[Array]) -> Array:
        return paths.surrogate(
            setup.with_values(dict(zip(paths.params, given, strict=True))), seed, values
        )

    return (jax.jacfwd if forwards else jax.jacrev)(means)(given)


@dataclasses.dataclass(frozen=True, eq=False)
class _Way:
    """Not a pytree, so that differentiation leaves it alone."""

    request: Request
    relaxed: bool

    def mean(self, setup: Setup, seed: Seed) -> Array:
        return _mean(ensembles.estimate(setup, self.request, seed).values)

    def pushed(self, setup: Setup, seed: Seed, tangents: dict[int, Any]) -> tuple[Array, Array]:
        params = {parameter.place: parameter for parameter in setup.params().values()}
        named = {params[place]: jnp.asarray(one, jnp.float32) for place, one in tangents.items()}
        return _pushed(setup, seed, named, self)


def _means(
    inputs: tuple[SomeSetup, Seed],
    mean: Callable[[SomeSetup, Seed], Array],
    pushed: Callable[[SomeSetup, Seed, dict[int, Any]], tuple[Array, Array]],
) -> Array:
    """Along (time, number). Only traced arrays pass through JAX; the rest keep all their digits.

    `pushed` also gives the change of the means, for changes of the leaves at some places.
    """
    leaves, structure = jax.tree.flatten(inputs)
    places = [place for place, leaf in enumerate(leaves) if checks.is_traced(leaf)]

    def rebuilt(arrays: Sequence[Array]) -> tuple[SomeSetup, Seed]:
        given = dict(zip(places, arrays, strict=True))
        return jax.tree.unflatten(structure, [given.get(n, leaf) for n, leaf in enumerate(leaves)])

    @jax.custom_jvp
    def means(*arrays: Array) -> Array:
        return mean(*rebuilt(arrays))

    def with_tangent(arrays: Sequence[Array], tangents: Sequence[object]) -> tuple[Array, Array]:
        setup, seed = rebuilt(_first_order_only(arrays) if checks.is_traced(arrays) else arrays)
        changes = {
            place: tangent
            for place, tangent in zip(places, tangents, strict=True)
            if not isinstance(tangent, jax.custom_derivatives.SymbolicZero)
        }
        return pushed(setup, seed, changes)

    means.defjvp(with_tangent, symbolic_zeros=True)
    return means(*(leaves[place] for place in places))


def _pushed(
    setup: Setup, seed: Seed, tangents: dict[Parameter, Array], way: _Way
) -> tuple[Array, Array]:
    params, request = list(tangents), way.request
    moved = dependence.moved_fields(setup, params)
    if not moved and not way.relaxed:
        values, found, _ = ensembles.estimate(setup, request, seed, params)
        parts = zip(found, tangents.values(), strict=True)
        terms = [
            jnp.tensordot(jnp.asarray(gradient, jnp.float32), t, t.ndim) for gradient, t in parts
        ]
        return _mean(values), jnp.sum(jnp.stack(terms), axis=0)
    values = ensembles.estimate(setup, request, seed).values
    paths = CheckedPaths(setup, request, params, moved)

    def surrogate(*given: Array) -> Array:
        own = setup.with_values(dict(zip(params, given, strict=True)))
        return paths.surrogate(
            own, streams.traced_seed_words(seed), jnp.asarray(values, jnp.float32)
        )

    given = [jnp.asarray(setup.value(parameter), jnp.float32) for parameter in params]
    with streams.fixed_settings():
        gradient = jax.jvp(surrogate, given, list(tangents.values()))[1]
        gradient = paths.checked(gradient, setup, streams.traced_seed_words(seed))
    return _mean(values), gradient


def _mean(values: np.ndarray | Array) -> Array:
    return jnp.asarray(values.mean(0), jnp.float32)


@jax.custom_jvp
def _first_order_only(arrays: Sequence[Array]) -> Sequence[Array]:
    return arrays


@_first_order_only.defjvp
def _second_order(primals: object, tangents: object) -> NoReturn:
    raise NotSupportedError("expectation has first derivatives only.")
