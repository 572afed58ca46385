"""The runs behind an expected value, and the score-function estimate of its gradient."""

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxca import observables, streams
from jaxca._support import checks
from jaxca.engines import Engine
from jaxca.errors import InputError, NotSupportedError
from jaxca.gradients import traced
from jaxca.gradients.parameters import Parameter, Seed, Setup
from jaxca.gradients.score import Score
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.observables.accumulated import Opportunities
from jaxca.rules import RateRule
from jaxca.schedules import Schedule
from jaxca.schedules.intensities import EventCounts, Intensity
from jaxca.schedules.staged import Staged, for_stages, of_each_stage
from jaxca.simulation.automaton import AutomatonSimulator, TracedRecords
from jaxca.simulation.planning import Plan, plan
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Space
from jaxca.transitions.scoring import Scorer

# At its bound a rate could not rise, and near it the variance of the score has no limit.
_HEADROOM = 1.25


class Request(NamedTuple):
    """What to average, when, and over how many runs."""

    observables: dict[str, Observable]
    #: It starts at time 0, where the start's part of the score is read.
    timeline: Timeline
    realizations: int
    engine: str | Engine = "auto"


class GradientEstimate(NamedTuple):
    #: Along (run, time, number): the numbers of all observables, side by side.
    values: np.ndarray | jax.Array
    #: For each parameter, the gradient of their means along (time, number, …).
    gradients: Sequence[np.ndarray | jax.Array]
    #: For each parameter, each run's score along (run, time, number), if the host has them.
    scores: Sequence[np.ndarray] = ()


def planned(setup: Setup, request: Request, params: Sequence[Parameter] = ()) -> Plan:
    """With parameters, its runs record what their scores need."""
    model, schedule = setup
    each = of_each_stage(for_stages(schedule, model.rule.stage_names))
    raised = list(map(_with_headroom, model.stages, each))
    schedule = Staged(*raised) if model.rule.stage_names else raised[0]
    schedule = traced.Late(schedule) if checks.is_traced(schedule) else schedule.checked()
    observed, scorer = {f"_{n}": item for n, item in enumerate(request.observables.values())}, None
    shared, per_site = ([k for k in params if k.kind == kind] for kind in ("rule", "per-site"))
    names = {parameter.name for parameter in params if parameter.kind == "schedule"}
    if shared or per_site or "alpha" in names:
        scorer = Scorer(
            tuple(parameter.path for parameter in shared),
            tuple(parameter.path for parameter in per_site),
            sum(np.size(setup.value(parameter)) for parameter in shared),
            model.space.size,
        )
        observed["score"] = Score(scorer.size)
    if any(parameter.kind == "start" for parameter in params):
        observed["counts"] = observables.BUILT_IN["counts"]

    def made() -> Plan:
        return plan(model, schedule, request.engine, observed, traced=True, scorer=scorer)

    # Whole sweeps put the term for α in the score. Otherwise it takes a count of the events.
    if names == {"alpha"} and (sweeps := made()).program.engine.scores_selection:
        return sweeps
    if names:
        by_site = any(
            np.ndim(setup.value(parameter)) for parameter in params if parameter.kind == "schedule"
        )
        observed["events"] = observables.EventCount(Opportunities(), by_site)
    return made()


def _with_headroom(model: Model, schedule: Schedule) -> Schedule:
    bound = model.rule.bound_on(model.space) if isinstance(model.rule, RateRule) else 1.0
    return schedule.with_headroom(bound, _HEADROOM)


def estimate(
    setup: Setup, request: Request, seed: Seed, params: Sequence[Parameter] = ()
) -> GradientEstimate:
    """The runs are those of `simulate` with the same seed."""
    _check(setup, request, params)
    # Known numbers are run as by `simulate`, on all cores, even inside jax.grad.
    known = not checks.is_traced((setup, seed))
    with jax.core.eval_context() if known else contextlib.nullcontext():
        return _estimate(setup, request, seed, params, known)


def _estimate(
    setup: Setup, request: Request, seed: Seed, params: Sequence[Parameter], known: bool
) -> GradientEstimate:
    made = planned(setup, request, params)
    count, runs, timeline = len(request.observables), request.realizations, request.timeline
    given = [setup.value(parameter) for parameter in params]

    def summed_up(
        recorded: dict[str, np.ndarray], given: list[ArrayLike], schedule: Schedule
    ) -> GradientEstimate:
        parts = [recorded[f"_{n}"].reshape(runs, timeline.records, -1) for n in range(count)]
        values = np.concatenate(parts, -1).astype(float)
        scores = _Scores(recorded, timeline, schedule.checked(), setup.model.space).of(
            params, given
        )
        # Each run against the mean of the others, which is what a sample covariance does.
        gains = (values - values.mean(0)).transpose(1, 2, 0) / max(runs - 1, 1)
        gradients = []
        for parameter, value, score in zip(params, given, scores, strict=True):
            gradients.append(
                (gains @ score.swapaxes(0, 1)).reshape(*gains.shape[:2], *np.shape(value))
            )
            if not np.isfinite(score).all():
                raise NotSupportedError(
                    f"{parameter.name} is at a limit, where it would make an impossible event "
                    "possible, so no sample can show its gradient. Move it a little inside its "
                    "range."
                )
        return GradientEstimate(values, gradients, scores)

    simulator = AutomatonSimulator(made, timeline)
    if known:
        labels = streams.labels(np.arange(runs))
        outcome = Runner(simulator, runs).run(int(seed), labels)
        return summed_up(outcome.values, given, made.schedule)
    measured, finish = traced.run(simulator, runs, seed)
    numbers = sum(math.prod(item.shape(setup.model)) for item in request.observables.values())
    lead = (timeline.records, numbers)
    results = (
        jax.ShapeDtypeStruct((runs, *lead), np.float32),
        [jax.ShapeDtypeStruct((*lead, *np.shape(value)), np.float32) for value in given],
    )

    def on_host(found: tuple[TracedRecords, Schedule], given: list[ArrayLike]) -> tuple:
        records, schedule = found
        return summed_up(finish(records, schedule), given, schedule)[:2]

    return GradientEstimate(*traced.on_host(on_host, results, measured, given))


class _Scores:
    """Each parameter's score up to each record, along (run, time, number)."""

    def __init__(
        self, recorded: dict[str, np.ndarray], timeline: Timeline, schedule: Schedule, space: Space
    ) -> None:
        self._recorded = recorded
        self._timeline = timeline
        self._schedule = schedule
        self._space = space

    def of(self, params: Sequence[Parameter], given: Sequence[ArrayLike]) -> list[np.ndarray]:
        values = {k: np.asarray(v, float).ravel() for k, v in zip(params, given, strict=True)}
        found, first = {}, 0
        for parameter in (k for kind in ("rule", "per-site") for k in params if k.kind == kind):
            found[parameter] = self._recorded["score"][..., first : first + values[parameter].size]
            first += values[parameter].size
        with np.errstate(divide="ignore", invalid="ignore"):
            for parameter in params:
                if parameter.intensity is not None:
                    found[parameter] = self._of_schedule(parameter.intensity, values[parameter])
                elif parameter.kind == "start":
                    found[parameter] = self._of_start(values[parameter])
        return [found[parameter] for parameter in params]

    def _of_start(self, chances: np.ndarray) -> np.ndarray:
        counts = self._recorded["counts"][:, :1].repeat(self._timeline.records, 1)
        if len(chances) > 1:
            return counts / chances - self._space.size / chances.sum()
        return counts[..., 1:2] / chances - counts[..., :1] / (1 - chances)

    def _of_schedule(self, intensity: Intensity, value: np.ndarray) -> np.ndarray:
        if "events" not in self._recorded:
            # The engine has summed the term for α.
            return self._recorded["score"][..., -1:] / (value * (1 - value))
        counts = self._recorded["events"]
        steps, _ = self._timeline.places(self._schedule.clock(self._space))
        events = EventCounts(
            counts.reshape(*counts.shape[:2], -1),
            self._space.size,
            self._timeline.times()[:, None],
            steps[:, None],
        )
        return intensity.score(value, events)


def _check(setup: Setup, request: Request, params: Sequence[Parameter]) -> None:
    if not params:
        return
    kinds = {parameter.kind for parameter in params}
    if request.realizations < 2:
        raise InputError(
            "A gradient needs at least 2 realizations, each a baseline for the others."
        )
    if "schedule" in kinds:
        setup.schedule.check_differentiable()
    for name, item in request.observables.items():
        accumulator = item.accumulator
        follows_clock = accumulator is not None and (
            accumulator.needs_opportunities or (accumulator.needs_times and "schedule" in kinds)
        )
        if follows_clock or (item.reads_rule and kinds & {"rule", "per-site"}):
            raise NotSupportedError(
                f"{name} depends on the parameters directly, and not only through what happens, so "
                "it has no gradient here. Observe a function of the state."
            )
