"""`calibrate`: fit parameters to data, under one schedule or several."""

import datetime
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from jaxca import streams
from jaxca._support import checks, user_code
from jaxca.calibration import cases, descent, observation
from jaxca.calibration import data as observed
from jaxca.calibration.bounds import Bounds, Extra
from jaxca.calibration.least_squares import LeastSquares
from jaxca.calibration.likelihood import Likelihood
from jaxca.calibration.objective import MOST_FOR_CURVATURE, Objective
from jaxca.calibration.observation import Observation
from jaxca.calibration.ode_fit import OdeBounds, SolutionLikelihood
from jaxca.calibration.quasi_likelihood import QuasiLikelihood
from jaxca.calibration.rejection import ScheduleRejected
from jaxca.calibration.result import Calibration, Fit, judged
from jaxca.errors import InputError, NotSupportedError, RunError, choice, spelling
from jaxca.gradients.expectation import ESTIMATORS
from jaxca.gradients.parameters import Setup
from jaxca.gradients.solutions import OdeSetup
from jaxca.model import Model
from jaxca.odes.methods import is_method
from jaxca.odes.system import ODE
from jaxca.schedules import Schedule
from jaxca.simulation import schedule_lists
from jaxca.simulation.planning import analyze, check_model, model_facts
from jaxca.simulation.progress import bars
from jaxca.transitions import probing

# For an optimizer that knows the curvature, and for one that does not.
_STEPS = (40, 300)
# The fit of an ODE ends as soon as it has converged.
_ODE_STEPS = 200


def calibrate(
    model: Model | ODE,
    data: object,
    fit: Mapping[str, tuple[float, float]],
    schedules: schedule_lists.Schedules = None,
    seed: int | None = None,
    *,
    columns: Mapping[str, object] | None = None,
    interval: float | str | None = None,
    start: str | datetime.date | None = None,
    reporting: float | Mapping[str, float] | None = None,
    noise: str | None = None,
    dispersion: float | None = None,
    realizations: int = 128,
    steps: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    estimator: str = "score",
    checkpoint: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Calibration:
    """Fit the parameters in `fit` within their bounds, starting from the model's own values.

    Series of observables (CSV, netCDF, xarray or pandas) are fitted by the means of `realizations`
    runs a step, and of more where those are too few. `columns` maps headings to observables, to
    "time" or to "replicate". Consecutive snapshots, or a log of events, are fitted by exact
    likelihood. With several schedules the result says which of them the data can tell apart. With
    a `checkpoint` file, the same call resumes.

    A column such as "incidence_infected" holds the new cases in the `interval` that ends at each
    time. That is a length of time, "previous" or "cumulative". `start` is the date of time 0.
    Counts may have a `reporting` fraction, and "poisson", "binomial" or "negative-binomial"
    `noise`, the last with a `dispersion`. To estimate either number, name it in `fit`.

    An ODE is fitted under methods in place of schedules, by maximum likelihood: with normal errors,
    which is least squares, or with the `noise` of counts. `realizations` plays no part.
    """
    if isinstance(model, ODE):
        _check_ode(model, optimizer, estimator, checkpoint)
    else:
        check_model(model, "calibrate")
    if not isinstance(fit, Mapping) or not fit:
        raise InputError("fit maps each parameter to its bounds, as in {'beta': (0, 1)}.")
    labelled = schedule_lists.labelled(schedules or schedule_lists.usual_schedule(model), model)
    if not isinstance(model, ODE) and any(map(is_method, labelled.values())):
        raise NotSupportedError(
            "calibrate fits a lattice model by its events, but a method for differential equations "
            "has none. Name a schedule with an Euler step, as in 'synchronous:step=0.01'."
        )
    if not isinstance(schedules, Mapping) and {"alpha", "rate"} & set(map(spelling, fit)):
        # The number in a schedule's name is then only where the fit starts.
        bare = {_without_number(label, item): item for label, item in labelled.items()}
        labelled = bare if len(bare) == len(labelled) else labelled
    if checkpoint is not None and seed is None:
        raise InputError("A fit that is to resume needs a seed.")
    seed, given = streams.resolve_seed(seed), observed.read(data, model, columns, interval, start)
    make: Any = OdeSetup if isinstance(model, ODE) else Setup
    setups = {label: make(model, item) for label, item in labelled.items()}
    # A parameter of the rule keeps its name, even if that is "reporting".
    taken = {spelling(name) for setup in setups.values() for name in setup.params()}
    own = {n: e for n, e in fit.items() if observation.is_parameter(n) and spelling(n) not in taken}
    options = observation.ObservationOptions(reporting, noise, dispersion)
    timing = [n for n, value in (("interval", interval), ("start", start)) if value is not None]
    seen = None
    if not isinstance(given, observed.Curves):
        _refuse_for_likelihood(given, timing, [*options.given(), *own])
    elif own or options.given():
        seen = observation.of(options, own, given)
    of_model = {name: ends for name, ends in fit.items() if name not in own}
    if isinstance(model, ODE):
        assert isinstance(given, observed.Curves)
        return _of_ode(setups, of_model, given, seen, steps, seed, progress)
    realizations = checks.whole("realizations", realizations, 4)
    relaxed = choice("estimator", estimator, ESTIMATORS) != "score"
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError("The optimizer must be one of optax's, such as optax.adam(0.05).")
    fits: dict[str, Fit] = {}
    refusals: dict[str, InputError] = {}
    with probing.remembering(), bars(progress) as bar:
        every = _bounds(setups, of_model, seen.fitted if seen else {})
        resumable = checkpoint is not None and optimizer is not None
        method = (
            _digest_of(optimizer, max(len(b.start) for b in every.values())) if resumable else ""
        )
        settings = (seed, realizations, steps, relaxed, method, *([seen] if seen else []))
        identity = _identity(every, given, *settings)
        first = analyze(*next(iter(every.values())).setup)
        facts = model_facts(model, seed) | first.remarks() | _facts(given, seen)
        saved = descent.SavedDescents(
            None if checkpoint is None else Path(checkpoint).expanduser(), identity
        )
        for key, (label, bounds) in enumerate(every.items()):
            curved = len(bounds.start) <= MOST_FOR_CURVATURE
            usual = _STEPS[optimizer is not None or not curved]
            count = checks.whole("steps", usual if steps is None else steps, 2)
            try:
                objective = _objective(bounds, given, seen, realizations, relaxed, seed)
                chosen = optimizer or descent.default(objective, curved, count)
                keys = itertools.count(key, len(every))
                fits[label] = judged(
                    _descents(objective, chosen, count, seed, saved, keys, label, bar)
                )
                facts |= objective.remarks()
            except (ScheduleRejected, NotSupportedError, RunError) as error:
                # The other schedules may still fit, and the result gives the reason for this one.
                refusals[label] = error
    if not fits:
        raise next(iter(refusals.values()))
    return Calibration(fits, {label: str(error) for label, error in refusals.items()}, facts)


def _check_ode(ode: ODE, optimizer: object, estimator: str, checkpoint: object) -> None:
    if ode.is_random:
        raise NotSupportedError(
            "The data are taken to scatter about one solution, but this ODE has a random start. "
            "Give it a fixed start, and fit that as initial_x for a variable x."
        )
    if optimizer is not None or choice("estimator", estimator, ESTIMATORS) != "score":
        raise NotSupportedError(
            "An ODE has exact derivatives, and is fitted by Fisher's scoring. Leave out optimizer "
            "and estimator, which are for the sampled gradients of a lattice model."
        )
    if checkpoint is not None:
        raise NotSupportedError(
            "The fit of an ODE keeps no checkpoint. To go on from a fit, pass its model."
        )


def _of_ode(
    setups: dict[str, Setup],
    fit: Mapping[str, tuple[float, float]],
    given: observed.Curves,
    seen: Observation | None,
    steps: int | None,
    seed: int,
    progress: bool,
) -> Calibration:
    count = checks.whole("steps", _ODE_STEPS if steps is None else steps, 2)
    fits: dict[str, Fit] = {}
    refusals: dict[str, RunError] = {}
    with probing.remembering(), bars(progress) as bar:
        for label, setup in setups.items():
            loss = SolutionLikelihood(OdeBounds(setup, fit, seen and seen.fitted), given, seen)
            try:
                fits[label] = judged([loss.fit(count, seed, bar(label))])
            except RunError as error:
                refusals[label] = error
    if not fits:
        raise next(iter(refusals.values()))
    facts = model_facts(setup.model, seed) | _facts(given, seen)
    return Calibration(fits, {label: str(error) for label, error in refusals.items()}, facts)


def _refuse_for_likelihood(given: observed.Data, timing: list[str], observing: list[str]) -> None:
    """The lists name the options that were given, none of which suits these data."""
    kind = "snapshots" if isinstance(given, observed.Snapshots) else "a log of events"
    if observing:
        raise InputError(
            f"{observing[0]} applies only to series of counts. The exact likelihood of {kind} is "
            "that of what every site did, and needs each state as it truly was."
        )
    if timing:
        raise InputError(f"{timing[0]} places the rows of a series in time, and not {kind}.")


def _facts(given: observed.Data, seen: Observation | None) -> dict[str, str]:
    facts = {"observation": seen.describe()} if seen else {}
    if isinstance(given, observed.Curves) and given.start:
        facts["start_date"] = given.start
    return facts


def _without_number(label: str, schedule: Schedule) -> str:
    """A label such as alpha:0.5 as alpha, if the schedule's number can be fitted."""
    if is_method(schedule) or not schedule.undelayed.differentiable():
        return label
    return re.sub(r"^([^:+]*):[^:+]*", r"\1", label)


def _descents(
    objective: Objective,
    optimizer: optax.GradientTransformation,
    steps: int,
    seed: int,
    saved: descent.SavedDescents,
    keys: Iterator[int],
    label: str,
    bar: Callable[[str], Callable[[float], None]],
) -> list[descent.Descent]:
    """A descent, and more from where it ended for as long as its own runs are too few."""
    done: list[descent.Descent] = []
    start, report = objective.bounds.start, bar(label)
    while True:
        seeds = [streams.child_seed(seed, len(done) * steps + step) for step in range(steps)]
        done.append(descent.descend(objective, optimizer, start, seeds, saved, next(keys), report))
        larger = objective.with_more_runs() if done[-1].conclusion.lacks_runs else None
        # A loss that is still falling calls for more steps, and not for more runs.
        if larger is None or descent.is_falling(done[-1].state.losses):
            return done
        objective, start = larger, done[-1].coordinates
        report = bar(f"{label}, {objective.realizations:,} runs a step")


def _bounds(
    setups: dict[str, Setup], fit: Mapping[str, tuple[float, float]], extras: Mapping[str, Extra]
) -> dict[str, Bounds]:
    """A schedule's own parameter is fitted under the schedules that have it."""
    has = {label: set(map(spelling, setup.params())) for label, setup in setups.items()}
    anywhere = set().union(*has.values())
    return {
        label: Bounds(
            setup,
            {n: ends for n, ends in fit.items() if spelling(n) not in anywhere - has[label]},
            extras,
        )
        for label, setup in setups.items()
    }


def _objective(
    bounds: Bounds,
    given: observed.Data,
    seen: Observation | None,
    realizations: int,
    relaxed: bool,
    seed: int,
) -> Objective:
    if isinstance(given, observed.Curves):
        if seen:
            return QuasiLikelihood(bounds, given, realizations, relaxed, seen, seed)
        return LeastSquares(bounds, given, realizations, relaxed)
    planned = analyze(*bounds.setup)
    if isinstance(given, observed.Snapshots):
        fits_alpha = any(parameter.kind == "schedule" for parameter in bounds.params)
        return Likelihood(bounds, cases.of_snapshots(given, planned, fits_alpha))
    return Likelihood(bounds, cases.of_log(given, planned, seed))


def _digest_of(optimizer: optax.GradientTransformation, size: int) -> str:
    """Of what it computes, since an optax optimizer hides its settings."""

    def step(point: jax.Array) -> tuple[jax.Array, optax.OptState]:
        extra = {"value": point.sum(), "grad": point, "value_fn": jax.numpy.sum}
        update = optax.with_extra_args_support(optimizer).update
        return update(point, optimizer.init(point), point, **extra)

    return user_code.fingerprint("The optimizer", step, np.ones(size, np.float32), source=optimizer)


def _identity(every: dict[str, Bounds], given: observed.Data, *settings: object) -> str:
    digest = hashlib.sha256(repr((streams.STREAM_VERSION, *settings)).encode())
    arrays = [leaf for leaf in jax.tree.leaves(given) if isinstance(leaf, np.ndarray | int)]
    for bounds in every.values():
        model, schedule = bounds.setup
        columns = getattr(given, "columns", {})
        planned = analyze(model, schedule, {name: item for name, (item, _) in columns.items()})
        words = (
            model.descriptions(),
            schedule.describe(),
            planned.code_digests(),
            bounds.labels,
            [
                (name, type(item).__name__, [v for v in vars(item).values() if isinstance(v, str)])
                for name, (item, _) in columns.items()
            ],
        )
        digest.update(repr(words).encode())
        arrays += [bounds.low, bounds.high]
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()
