"""Which observables a comparison judges, and against what."""

from typing import Any

import numpy as np

from jaxca import observables
from jaxca._support import checks
from jaxca.comparison.estimates import UNLIMITED
from jaxca.comparison.final_records import FinalOnly
from jaxca.comparison.verdict import Judgement, Question
from jaxca.errors import InputError, spelling
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.observables.claims import Claim

# A symmetry or a conservation law often fixes the density, whatever the schedule does to the
# pattern and to its motion. Agreement stands in for the correlation where that has no value.
_BY_DEFAULT = ("density", "correlation", "agreement", "activity")


def recorded(observed: dict[str, Observable], last_step: int) -> dict[str, Observable]:
    """The main observable over all time, and the others at the end, where they are judged."""
    _, *others = observed
    return observed | {name: FinalOnly(observed[name], np.int32(last_step)) for name in others}


def pose(
    model: Model, observe: Any, tolerance: float | None, claim: str | None
) -> tuple[dict[str, Observable], list[Question]]:
    """What to record, and what to ask of each. The first is the main observable."""
    parsed = None if claim is None else Claim.parse(claim)
    if tolerance is not None:
        if parsed:
            raise InputError("Give a tolerance or a claim, not both.")
        tolerance = float(checks.parameter("tolerance", tolerance, 0))

    if observe is None and parsed is None:
        observed = observables.resolve(_default_names(model), model)
    else:
        observed = _one_observable(observe, parsed, model)
    questions = []
    for name, item in observed.items():
        allowed = item.tolerance if tolerance is None and parsed is None else tolerance
        questions.append(Question(name, item.limits or UNLIMITED, allowed, parsed))
    return observed, questions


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


def _default_names(model: Model) -> list[str]:
    # A result that lies in a field must not pass for one that persists.
    fields = [f"mean_{field}" for field in model.rule.fields]
    names = list(dict.fromkeys([model.rule.headline, *_BY_DEFAULT, *fields]))
    if model.rule.states > observables.Correlation.most_states and names[0] != "correlation":
        names.remove("correlation")
    return names


def _one_observable(observe: Any, claim: Claim | None, model: Model) -> dict[str, Observable]:
    if claim and observe is None:
        observe = claim.observable
    resolved = observables.resolve(observe, model)
    if len(resolved) != 1:
        raise InputError(f"compare takes one observable, not {len(resolved)}.")
    (name,) = resolved
    if claim and spelling(claim.observable) != spelling(name):
        raise InputError(f"The claim is about {claim.observable}, but the observable is {name}.")
    return resolved
