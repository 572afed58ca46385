"""The error that is due to a step in time, estimated from runs with half that step.

If the error goes as the step to the power p, then that of the longer step is the difference of the
two results over 1 − 2⁻ᵖ. That is Richardson's extrapolation.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jaxca.comparison import variance
from jaxca.comparison.estimates import UNLIMITED, Estimate, mean_interval
from jaxca.comparison.questions import Posed
from jaxca.comparison.result import Comparison
from jaxca.comparison.verdict import Judgement
from jaxca.simulation.simulator import Outcome

_SUFFIXES = ("", "_low", "_high")


class ArmRuns(NamedTuple):
    """With the axes (initial, order, noise) first."""

    #: The main observable over time, and for each question its value at the end.
    history: np.ndarray
    finals: Mapping[str, np.ndarray]

    @classmethod
    def of(
        cls, posed: Posed, outcome: Outcome, times: np.ndarray, shape: tuple[int, ...]
    ) -> "ArmRuns":
        history, finals = posed.history(outcome, times), posed.finals(outcome, times)
        shaped = {key: values.reshape(shape) for key, values in finals.items()}
        return cls(history.reshape(*shape, *history.shape[1:]), shaped)


class StepError(NamedTuple):
    """Under one schedule or method: the runs at its own step, and the error of each."""

    runs: ArmRuns
    errors: ArmRuns

    @classmethod
    def of(cls, runs: ArmRuns, halved: ArmRuns, order: int) -> "StepError":
        """The runs with half the step have the same labels, and so the same starts."""
        factor = 1 / (1 - 2.0**-order)
        with np.errstate(invalid="ignore"):
            finals = {key: factor * (own - halved.finals[key]) for key, own in runs.finals.items()}
            return cls(runs, ArmRuns(factor * (runs.history - halved.history), finals))


def judged(
    judgements: dict[str, Judgement], found: Mapping[str, StepError], schedules: int, time: float
) -> dict[str, Judgement]:
    """A result persists only if it also does as each step goes to zero.

    Methods that agree with each other may all be wrong. One of the `schedules` alone is enough
    for a verdict if it has a step.
    """
    revised = {}
    for name, judgement in judgements.items():
        question = judgement.question._replace(limits=UNLIMITED)
        if not found or (question.tolerance is None and question.claim is None):
            revised[name] = judgement
            continue
        words = {}
        for label, (runs, errors) in found.items():
            own = runs.finals[name]
            pair = {"as given": own, "at no step": own - errors.finals[name]}
            words[label] = question.judge(pair, time, len(judgements) * len(found))
        revised[name] = _revised(judgement, words, schedules, question.statistic(time))
    return revised


def _revised(
    judgement: Judgement, of_steps: dict[str, Judgement], schedules: int, subject: str
) -> Judgement:
    question = judgement.question
    statuses = {item.status for own in of_steps.values() for item in own.claims.values()}
    if statuses == {"fails"}:
        # A claim that is false at every step is reported as such already.
        return judgement
    changed, unsure = (
        ", ".join(label for label, own in of_steps.items() if own.word == word)
        for word in ("changes", "undecided")
    )
    limit = f"the claim '{question.claim}'" if question.claim else f"{question.tolerance:g}"
    effect = "decides" if question.claim else "exceeds"
    error = f"the error of the {subject} that vanishes with the step"
    earlier = judgement.reason if schedules > 1 else ""
    if changed:
        word, reason = "changes", f"Halving shows that {error} {effect} {limit} under {changed}."
    elif judgement.word != "persists" and schedules > 1:
        return judgement
    elif unsure:
        word, reason = "undecided", f"Under {unsure} it is open whether {error} {effect} {limit}."
    else:
        word, reason = "persists", "That holds too when the error of each step is taken away."
        if not earlier:
            within = "does not decide" if question.claim else "is within"
            reason = f"Halving shows that {error} {within} {limit}."
    return judgement._replace(word=word, reason=f"{earlier} {reason}".strip())


def with_step_errors(
    study: Comparison, posed: Posed, found: Mapping[str, StepError], notes: tuple[str, ...]
) -> Comparison:
    """With `step_error` and its limits in the tables. It is NaN for a schedule without a step."""
    if not found:
        return dataclasses.replace(study, notes=study.notes + notes)
    labels, times = study.summary["schedule"].values.tolist(), study.curves["time"].values
    histories = {label: error.errors.history for label, error in found.items()}
    if posed.axis:
        names = [question.observable for question in posed.questions]
        place = names.index(study.summary.attrs["observable"])
        histories = {label: values[..., place] for label, values in histories.items()}
    curves = np.array([_mean(histories.get(label), times) for label in labels])
    finals = np.array(
        [
            [
                _mean(found[label].errors.finals[name] if label in found else None, times[-1])
                for label in labels
            ]
            for name in study.judged["observable"].values
        ]
    )
    over_time = _variables(("schedule", "time"), curves.swapaxes(0, 1))
    return dataclasses.replace(
        study,
        curves=study.curves.assign(over_time),
        summary=study.summary.assign(_variables(("schedule",), curves[..., -1].T)),
        judged=study.judged.assign(
            _variables(("observable", "schedule"), np.moveaxis(finals, -1, 0))
        ),
        notes=study.notes + notes,
    )


def _mean(errors: np.ndarray | None, times: ArrayLike) -> Estimate:
    if errors is None:
        return Estimate(*np.full((3, *np.shape(times)), np.nan))
    random = [level for level, n in zip(variance.LEVELS, errors.shape, strict=False) if n > 1]
    with np.errstate(invalid="ignore"):
        units = variance.independent_units(errors)
        return mean_interval(units, certain=variance.is_certain(random, times))


def _variables(dims: tuple[str, ...], parts: np.ndarray) -> dict[str, xr.Variable]:
    return {
        f"step_error{suffix}": xr.Variable(dims, part)
        for suffix, part in zip(_SUFFIXES, parts, strict=True)
    }
