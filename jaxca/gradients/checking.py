"""`check_gradient`: the bias and the variance of a gradient estimator."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from jaxca import observables, schedules, streams
from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError, RunError, choice
from jaxca.gradients import coupled
from jaxca.gradients.ensembles import Request
from jaxca.gradients.expectation import ESTIMATORS, gradients
from jaxca.gradients.parameters import Parameter, Setup
from jaxca.gradients.solutions import MeanSolution, runs_needed
from jaxca.markov.chain import exact
from jaxca.model import Model
from jaxca.observables.names import Observed
from jaxca.odes.methods import is_method
from jaxca.odes.system import ODE
from jaxca.simulation.planning import check_model
from jaxca.simulation.timeline import Timeline
from jaxca.transitions import probing

# Past these, the two exact solutions for each number would take longer than sampling.
_MOST_CONFIGURATIONS, _MOST_NUMBERS = 2**12, 32
_STEP = 1e-5


@probing.remembering()
def check_gradient(
    model: Model | ODE,
    schedule: Any,
    observable: Observed,
    parameters: str | Iterable[str],
    time: float,
    realizations: int | None = None,
    seed: int | None = None,
    *,
    estimator: str = "straight-through",
    repeats: int = 16,
) -> xr.Dataset:
    """Estimate the gradient `repeats` times, and set it against the exact or the unbiased one.

    Along `parameter` the result has the mean `gradient`, the `variance` of one estimate, the
    `reference` with its own `reference_variance`, the `bias` and that one's `standard_error`.

    For an ODE the reference is central differences of the same solutions, and nothing varies.
    """
    if isinstance(model, ODE) or (isinstance(model, Model) and is_method(schedule)):
        return _of_ode(model, schedule, observable, parameters, time, realizations, seed)
    setup = Setup(check_model(model, "check_gradient"), schedules.resolve(schedule).on(model.space))
    seed = streams.resolve_seed(seed)
    names = setup.with_parts([parameters] if isinstance(parameters, str) else parameters)
    params = list(setup.named(names).values())
    setup = setup.with_values(
        {parameter: np.asarray(setup.value(parameter), float) for parameter in params}
    )
    observed, repeats = observables.resolve(observable, model), checks.whole("repeats", repeats, 2)
    timeline, place = Timeline.at(checks.parameter("time", time, 0))
    request = Request(observed, timeline, checks.whole("realizations", realizations, 2))
    estimator = choice("estimator", estimator, ESTIMATORS)

    def sampled(relaxed: bool, first: int) -> np.ndarray:
        found = [
            gradients(
                setup, request, streams.child_seed(seed, first + n), params, relaxed
            ).gradients
            for n in range(repeats)
        ]
        if found[0][0].shape[1] != 1:
            raise InputError("check_gradient needs one observable that gives one number.")
        return np.array([np.concatenate([part[place].ravel() for part in each]) for each in found])

    own, solved = sampled(estimator != "score", 0), _exact(setup, params, observable, time)
    others = sampled(False, repeats) if solved is None else np.tile(solved, (repeats, 1))
    spreads = [(sample - sample[:1]).var(0, ddof=1) for sample in (own, others)]
    columns = {
        "gradient": own.mean(0),
        "variance": spreads[0],
        "reference": others.mean(0),
        "reference_variance": spreads[1],
        "bias": own.mean(0) - others.mean(0),
        "standard_error": np.sqrt(sum(spreads) / repeats),
    }
    return _as_dataset(
        columns, setup, params, estimator, "score" if solved is None else "exact", seed
    )


def _of_ode(
    model: Model | ODE,
    method: object,
    observable: object,
    parameters: str | Iterable[str],
    time: float,
    realizations: int | None,
    seed: int | None,
) -> xr.Dataset:
    setup, observed = coupled.prepared(model, method, observable)
    seed = streams.resolve_seed(seed)
    names = setup.with_parts([parameters] if isinstance(parameters, str) else parameters)
    params = list(setup.named(names).values())
    if sum(math.prod(item.shape) for item in observed.values()) != 1:
        raise InputError("check_gradient needs one observable that gives one number.")
    timeline, place = Timeline.at(checks.parameter("time", time, 0))
    solution = MeanSolution(observed, timeline, runs_needed(setup.model, realizations))
    gradient = solution.with_jacobian(setup, params, seed)[1][place, 0]

    def differences(share: float) -> np.ndarray:
        return np.concatenate(
            [solution.differences(setup, k, seed, share)[place, 0] for k in params]
        )

    reference, nothing = differences(1e-4), np.zeros(len(gradient))
    columns = {
        "gradient": gradient,
        "variance": nothing,
        "reference": reference,
        "reference_variance": nothing,
        "bias": gradient - reference,
        # The error of a difference is judged by one that is twice as wide.
        "standard_error": np.abs(differences(2e-4) - reference),
    }
    return _as_dataset(columns, setup, params, "sensitivity equations", "differences", seed)


def _as_dataset(
    columns: dict[str, np.ndarray],
    setup: Setup,
    params: list[Parameter],
    estimator: str,
    against: str,
    seed: int,
) -> xr.Dataset:
    return xr.Dataset(
        {name: ("parameter", values) for name, values in columns.items()},
        {"parameter": [label for parameter in params for label in setup.labels(parameter)]},
        {"estimator": estimator, "against": against, "seed": seed},
    )


def _exact(
    setup: Setup, params: list[Parameter], observable: Observed, time: float
) -> np.ndarray | None:
    """Central differences of the exact mean, or None if the system does not fit."""
    if sum(setup.value(parameter).size for parameter in params) > _MOST_NUMBERS:
        return None
    if not all(_has_room(parameter, setup.value(parameter)) for parameter in params):
        return None

    def mean(parameter: Parameter, value: np.ndarray) -> float:
        model, schedule = setup.with_values({parameter: value})
        # The gradient in α is that at a fixed number of steps.
        stretch = (
            value / setup.value(parameter)
            if (parameter.name, parameter.kind) == ("alpha", "schedule")
            else 1
        )
        end = time if stretch == 1 else time * stretch * (1 + 1e-12)
        return float(np.ravel(exact(model, schedule.checked()).mean(observable, end))[0])

    try:
        if exact(*setup).table.size > _MOST_CONFIGURATIONS:
            return None
        found = []
        for parameter in params:
            value = setup.value(parameter)
            for step in np.eye(value.size).reshape(-1, *value.shape) * _step_size(value):
                found.append(
                    (mean(parameter, value + step) - mean(parameter, value - step))
                    / (2 * step.sum())
                )
    except (NotSupportedError, RunError):
        # The chain is out of reach, or a step has taken a probability or a rate out of its range.
        return None
    return np.array(found)


def _step_size(value: np.ndarray) -> float:
    return _STEP * max(abs(value).max(), 0.1)


def _has_room(parameter: Parameter, value: np.ndarray) -> bool:
    """Whether a number of the schedule stays in its range after a step to either side."""
    if parameter.intensity is None:
        return True
    low, high = parameter.intensity.limits
    return bool(low <= value.min() - _step_size(value) and value.max() + _step_size(value) <= high)
