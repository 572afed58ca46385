"""Split a shift from the solution of some equations into the error of the step, and the order.

Synchronous Euler steps are Euler's method, so they have the error of the step and no order. What
another schedule adds at the same step is the effect of its order.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import numpy as np
import xarray as xr

from jaxca.comparison import verdict
from jaxca.comparison.analysis import columns_of
from jaxca.comparison.estimates import Estimate
from jaxca.comparison.result import Comparison
from jaxca.comparison.verdict import Question, TestedEstimate
from jaxca.odes import Adaptive, Method
from jaxca.schedules import EulerSteps

#: The variables of the summary, and what they are called in a sentence.
PARTS = {"shift_from_step": "The error of the step", "shift_from_order": "The effect of the order"}

_NONE = TestedEstimate(Estimate(*np.zeros(3)), "equivalent", False)


def applies(labelled: Mapping[str, Any]) -> bool:
    """Whether methods and schedules are compared together."""
    return len({isinstance(way, Method) for way in labelled.values()}) == 2


def separated(
    study: Comparison,
    question: Question,
    finals: Mapping[str, np.ndarray],
    run: Callable[[Any], np.ndarray],
) -> Comparison:
    """The study with both parts in its summary and its reason.

    `finals` has the values that `question` was judged by, under each label. `run` gives those of a
    method or schedule that is needed here, and was not among the ones to compare.
    """
    ways, values = dict(study.source.schedules), dict(finals)

    def label_of(wanted: Any) -> str:
        for label, way in ways.items():
            if eqx.tree_equal(way, wanted):
                return label
        # A user may have given this name to something else.
        label = wanted.name + "'" * (wanted.name in ways)
        ways[label], values[label] = wanted, run(wanted)
        return label

    solution = label_of(_most_accurate(ways))
    pairs: dict[str, list[tuple[str, str]]] = {name: [] for name in PARTS}
    for label, way in study.source.schedules.items():
        is_method = isinstance(way, Method)
        orderless = label if is_method else label_of(EulerSteps("synchronous", way.euler_step))
        pairs["shift_from_step"].append((solution, orderless))
        pairs["shift_from_order"].append((orderless, label))

    distinct = {pair for each in pairs.values() for pair in each if pair[0] != pair[1]}
    found: dict[tuple[str, str], TestedEstimate] = {}
    for pair in distinct:
        with np.errstate(invalid="ignore"):
            both = {label: values[label] for label in pair}
            found |= verdict.shifts(both, question.tolerance, question.limits, len(distinct))

    columns: dict[str, xr.Variable] = {}
    sentences = []
    for name, each in pairs.items():
        columns |= columns_of(name, "schedule", [found.get(p, _NONE).estimate for p in each])
        own = {pair[1]: found[pair] for pair in each if pair in found}
        sentences.append(_sentence(PARTS[name], own, question.tolerance))
    statistic = study.summary.attrs["statistic"]
    said = " ".join([f"The {statistic} under {solution} stands for the solution.", *sentences])
    reason = f"{study.reason} {said}"
    facts = {"solution": solution, "step_and_order": said, "reason": reason}
    return dataclasses.replace(
        study,
        reason=reason,
        summary=study.summary.assign(columns).assign_attrs(facts),
        curves=study.curves.assign_attrs(facts),
    )


def _most_accurate(ways: Mapping[str, Any]) -> Adaptive:
    """A listed adaptive method, unless its tolerance is looser than the usual one."""
    listed = [way for way in ways.values() if isinstance(way, Adaptive)]
    usual = Adaptive(listed[0].family) if listed else Adaptive()
    return min([*listed, usual], key=lambda method: float(method.tolerance))


def _sentence(part: str, shifts: Mapping[str, TestedEstimate], tolerance: float | None) -> str:
    if not shifts:
        return f"{part} is zero, since all the sites are updated together."
    label = max(shifts, key=lambda own: np.nan_to_num(abs(shifts[own].estimate.value), nan=np.inf))
    value, low, high = shifts[label].estimate
    interval = "" if low == high else f" [{low:+.3g}, {high:+.3g}]"
    largest = f"{part} is largest under {label}, at {value:+.3g}{interval}"
    if tolerance is None:
        return f"{largest}."
    if beyond := [own for own, shift in shifts.items() if shift.status == "different"]:
        return f"{largest}, and exceeds the tolerance under {', '.join(beyond)}."
    if all(shift.status == "equivalent" for shift in shifts.values()):
        return f"{largest}, and stays within the tolerance."
    return f"{largest}, and is shown neither to exceed the tolerance nor to stay within it."
