"""The script that repeats a comparison or an audit, checked against what ran."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxca.agents.model import AgentModel
from jaxca.errors import InputError, first_line
from jaxca.model import Model
from jaxca.odes import methods
from jaxca.reporting.contents import ComparisonInputs
from jaxca.reporting.listing.arguments import arguments as arguments_of
from jaxca.reporting.listing.definitions import NoSource
from jaxca.reporting.listing.script import Script
from jaxca.schedules import Schedule, resolve
from jaxca.simulation import schedule_lists
from jaxca.simulation.kinds import RunOptions, kind_of
from jaxca.simulation.timeline import Timeline
from jaxca.spaces.labels import Labels

_MOST_CHARACTERS = 2**20


def script_of(source: ComparisonInputs, audit_options: Mapping[str, object] | None) -> str:
    """Python that needs nothing but installed libraries. Raises NoSource if there is none.

    It calls `audit` if that function's own options are given, and otherwise `compare`.
    """
    model, script = source.model, Script()
    if not isinstance(model, Model | AgentModel):
        raise NoSource(f"jaxca cannot write out {kind_of(model).noun}")
    given = {**source.arguments, **(audit_options or {})}
    arguments = {name: script.expression(v) for name, v in given.items() if v is not None}
    if isinstance(model, AgentModel):
        parts = [f"{name}={script.expression(v)}" for name, v in arguments_of(model).items()]
    else:
        parts = [script.expression(part) for part in (model.rule, model.space, model.initial)]
        parts += [] if model.name is None else [f"name={model.name!r}"]
    schedules = script.expression(_by_name(source.schedules))
    name = script.assign("model", _laid_out(script.expression(type(model)), parts))
    _check(source, script.text(), name, schedules, arguments)

    listed = [name, f"schedules={schedules}", *(f"{k}={text}" for k, text in arguments.items())]
    function = "jaxca.compare" if audit_options is None else "jaxca.audit"
    script.assign("study", _laid_out(function, listed))
    if len(text := script.text()) > _MOST_CHARACTERS:
        raise NoSource(f"its data would take {len(text):,} characters")
    return text


def _laid_out(function: str, arguments: list[str]) -> str:
    return "\n".join([f"{function}(", *(f"    {argument}," for argument in arguments), ")"])


def _by_name(schedules: dict[str, Schedule]) -> list[str] | dict[str, Schedule]:
    """The schedules as a user would give them: by name, where a label is the name."""
    if all(_is_name(label, schedule) for label, schedule in schedules.items()):
        return list(schedules)
    return schedules


def _is_name(label: str, schedule: Schedule) -> bool:
    try:
        named = methods.resolve(label) if methods.is_method(label) else resolve(label)
    except InputError:
        return False
    return bool(eqx.tree_equal(named, schedule))


def _check(
    source: ComparisonInputs,
    definitions: str,
    model: str,
    schedules: str,
    arguments: dict[str, str],
) -> None:
    """Make the model and the schedules from the script, and compare them with those that ran."""
    namespace: dict[str, Any] = {"__name__": "__main__"}
    try:
        exec(definitions, namespace)
        made = namespace[model]
        observed, stop_when = (
            eval(arguments.get(name, "None"), namespace) for name in ("observe", "stop_when")
        )
        labelled = schedule_lists.labelled(eval(schedules, namespace), made)
        watched = (
            {}
            if observed is None or source.observable is None
            else kind_of(made).resolve_observables(observed)
        )
        reporters_differ = _reporters_differ(source, made, watched)
        timeline, options = Timeline.of(0), RunOptions(stop_when=stop_when)
        digests = {
            label: kind_of(made).simulator(schedule, watched, timeline, options).code_digests()
            for label, schedule in labelled.items()
        }
    except Exception as error:
        raise NoSource(f"the code fails on its own, with {first_line(error)}") from error
    if reporters_differ:
        raise NoSource("the reporter, as it now stands, computes something else than in the run")
    for label, ran in source.code_digests.items():
        for part, digest in ran.items():
            if digests[label].get(part) != digest:
                raise NoSource(
                    f"the {part}, as its source and variables now stand, computes something else "
                    "than in the run"
                )
    if not _same((source.model, source.schedules), (made, labelled)):
        raise NoSource("the model or a schedule cannot be made again from its attributes")


def _reporters_differ(source: ComparisonInputs, made: object, watched: Mapping[str, Any]) -> bool:
    """An agent model's observables run on the host, and so have no part in its digests of code."""
    if not isinstance(made, AgentModel) or source.observable is None:
        return False
    kind = kind_of(made)
    now = watched or kind.resolve_observables(kind.default_observables("compare"))
    return source.observable.meaning not in [own.meaning for own in now.values()]


def _same(first: object, second: Any) -> bool:
    """Whether the data in two objects are equal. Their code is left to the digests."""
    if isinstance(first, eqx.Module):
        # Weights that a graph left out took no part in the run.
        names = {field.name for field in dataclasses.fields(first)} - {"weights_left_out"}
        return all(_same(getattr(first, name), getattr(second, name, None)) for name in names)
    if isinstance(first, Mapping):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, tuple | list):
        return len(first) == len(second) and all(map(_same, first, second))
    if isinstance(first, Labels | str | None):
        return first == second
    if eqx.is_array_like(first):
        return bool(np.array_equal(np.asarray(first), second))
    return True
