"""Which observables a comparison judges, and against what."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxca._support import checks
from jaxca.comparison import censoring
from jaxca.comparison.censoring import CENSORED
from jaxca.comparison.estimates import UNLIMITED, Limits
from jaxca.comparison.stops import Stops
from jaxca.comparison.verdict import Judgement, Question
from jaxca.errors import InputError, NotSupportedError, spelling
from jaxca.observables.base import TOLERANCE
from jaxca.observables.claims import Claim
from jaxca.observables.names import Observed
from jaxca.simulation.kinds import MOST_COORDINATES, ModelKind, Observables
from jaxca.simulation.simulator import STOPPING_TIME, Outcome


class Posed(NamedTuple):
    """What a comparison records, and what it asks of the records."""

    #: The main observable. It is not among those observed if it is how or when a run ends.
    name: str
    observed: Observables
    questions: list[Question]
    #: The least and the most that the main observable can be in this model.
    bounds: Limits
    #: The name of the time at which a run stops, if it may stop before the end.
    ending: str | None
    #: The main observable's own axis, if it has one, and the coordinate of each question.
    axis: str | None = None
    coordinates: np.ndarray | None = None

    @property
    def final_only(self) -> list[str]:
        """The main observable is needed over all time, and the others only at the end."""
        if self.ending:
            # A batch whose runs have all stopped never reaches the last step.
            return []
        return [name for name in self.observed if name != self.name]

    def history(self, outcome: Outcome, times: np.ndarray) -> np.ndarray:
        """The main observable along (run, record), and then along any axis of its own."""
        if self.name in self.observed:
            return outcome.values[self.name].astype(float)
        assert outcome.ending_times is not None
        of_ending = censoring.survival if self.name == CENSORED else censoring.restricted
        return of_ending(outcome.ending_times, times).astype(float)

    def finals(self, outcome: Outcome, times: np.ndarray) -> dict[str, np.ndarray]:
        """For each question, the value of each run at the end time."""
        found = {name: outcome.values[name][:, -1].astype(float) for name in self.observed}
        if self.axis:
            names = [question.observable for question in self.questions]
            return dict(zip(names, found[self.name].T, strict=True))
        return found or {self.name: self.history(outcome, times[-1:])[:, 0]}


def pose(
    kind: ModelKind,
    observe: Observed | None,
    tolerance: float | None,
    claim: str | None,
    end: float,
    stop_at_absorption: bool = False,
    stop_when: object = None,
) -> Posed:
    """From the arguments of `compare`."""
    parsed = None if claim is None else Claim.parse(claim)
    if tolerance is not None:
        if parsed:
            raise InputError("Give a tolerance or a claim, not both.")
        tolerance = float(checks.parameter("tolerance", tolerance, 0))
    if observe is None and parsed:
        observe = parsed.observable
    elif observe is None and stop_when is not None:
        observe = STOPPING_TIME

    names, others, _, ending = Stops.of(observe, stop_at_absorption, stop_when)
    if names:
        if (count := len(names) + len(kind.resolve_observables(others or []))) > 1:
            raise InputError(f"compare takes one observable, not {count}.")
        _check_claim(parsed, names[0], observe)
        return _about_ending(names[0], tolerance, parsed, ending, end)
    if observe is None:
        observed = kind.resolve_observables(kind.default_observables("compare"))
    else:
        observed = kind.resolve_observables(observe)
        if len(observed) != 1:
            raise InputError(f"compare takes one observable, not {len(observed)}.")
    name, main = next(iter(observed.items()))
    _check_claim(parsed, name, observe)
    quantities = {key: kind.quantity(item) for key, item in observed.items()}
    if (burn_in := quantities[name].burn_in) > end:
        raise InputError(
            f"{name} begins at time {burn_in:g}, so it has no value when the runs end at time "
            f"{end:g}. Give a longer time."
        )
    when = f"at the stop or at time {end:g}" if ending else ""
    questions = []
    for key, item in quantities.items():
        allowed = item.tolerance if tolerance is None and parsed is None else tolerance
        questions.append(Question(key, item.limits or UNLIMITED, allowed, parsed, when))
    posed = Posed(name, observed, questions, quantities[name].bounds, ending)
    axes = kind.judged_axes(main)
    return _along_axis(posed, axes) if len(axes) == 1 else posed


def judge(
    questions: list[Question], finals: dict[str, dict[str, np.ndarray]], time: float
) -> dict[str, Judgement]:
    """The judgement of each observable that applies. `finals` is by observable, then schedule."""
    main, skipped = questions[0].observable, set()
    for name, runs in finals.items():
        # Observables of links have no value in a space without any.
        if name != main and all(np.isnan(values).all() for values in runs.values()):
            skipped.add(name)
    if {"correlation", "agreement"} <= finals.keys():
        defined = all(np.isfinite(values).all() for values in finals["correlation"].values())
        skipped |= {"agreement" if defined else "correlation"} - {main}
    # The data decide what is skipped, so all count towards the chance of an error.
    return {
        question.observable: question.judge(finals[question.observable], time, len(questions))
        for question in questions
        if question.observable not in skipped
    }


def own_axes(kind: ModelKind, observe: object) -> list[str]:
    """The names of the axes that what is observed brings with it."""
    observed = kind.resolve_observables(observe or []).values()
    return list(dict.fromkeys(axis for item in observed for axis in kind.judged_axes(item)))


def _check_claim(claim: Claim | None, name: str, observe: object) -> None:
    """A claim may have the observable's name, or the text that gave it, with any options."""
    given = observe if isinstance(observe, list | tuple) else [observe]
    names = [name, *(item for item in given if isinstance(item, str))]
    if claim and spelling(claim.observable) not in map(spelling, names):
        raise InputError(f"The claim is about {claim.observable}, but the observable is {name}.")


def _about_ending(
    name: str, tolerance: float | None, claim: Claim | None, ending: str | None, end: float
) -> Posed:
    if name == CENSORED:
        allowed = TOLERANCE if tolerance is None and claim is None else tolerance
        return Posed(name, {}, [Question(name, (0, 1), allowed, claim)], (0, 1), ending)
    if claim and claim.bound >= end:
        raise InputError(
            f"The runs end at time {end:g}, so they cannot tell whether {claim}. Give a longer "
            "time."
        )
    question = Question(name, (0, end), tolerance, claim, f"up to time {end:g}", restricted=True)
    return Posed(name, {}, [question], (0, end), ending)


def _along_axis(posed: Posed, axes: Mapping[str, object]) -> Posed:
    """One question for each coordinate."""
    ((axis, labels),) = axes.items()
    coordinates, (question,) = np.asarray(labels), posed.questions
    if question.claim:
        raise InputError(
            f"A claim is about one number, but {posed.name} has a value at each {axis}. Give a "
            "tolerance, or a function that reduces the state."
        )
    if len(coordinates) > MOST_COORDINATES:
        raise NotSupportedError(
            f"{posed.name} has {len(coordinates):,} values of {axis}, and compare judges at most "
            f"{MOST_COORDINATES:,} together. Give a function that reduces the state."
        )
    shown = [f"{value:g}" if isinstance(value, float) else value for value in coordinates.tolist()]
    if len(set(shown)) < len(shown):
        shown = [f"{value}#{place}" for place, value in enumerate(shown)]
    questions = [question._replace(observable=f"{posed.name}[{axis}={value}]") for value in shown]
    return posed._replace(questions=questions, axis=axis, coordinates=coordinates)
