"""From a point's values to its model and its schedule."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from jaxca import initial, schedules
from jaxca._support import user_code
from jaxca.errors import InputError, spelling, unknown
from jaxca.model import Model
from jaxca.rules import Rule
from jaxca.schedules import Delayed, Schedule
from jaxca.simulation.planning import check_model
from jaxca.simulation.schedule_lists import usual_schedule
from jaxca.spaces import Grid, WellMixed

#: The axis that gives the value after a schedule's bare name.
_VALUE_OF = {
    "alpha": "alpha",
    "poisson": "rate",
    "gamma": "shape",
    "weibull": "shape",
    "periodic": "period",
    "refractory": "period",
}
_DELAYS = ("observation_delay", "execution_delay")
MODEL_AXES = ("rule", "initial", "initial_density", "size")
OTHER_AXES = (*MODEL_AXES, "schedule", *dict.fromkeys(_VALUE_OF.values()), *_DELAYS)

ModelSource = Model | Callable[..., Model]
ScheduleSource = str | Schedule | Callable[..., str | Schedule] | None


class Maker:
    """`model` and `schedule` may be functions, which get the axes that they name."""

    def __init__(
        self,
        model: ModelSource,
        schedule: ScheduleSource,
        swept: Sequence[object],
        axes: Collection[str],
    ) -> None:
        self._model, self._schedule = model if callable(model) else check_model(model), schedule
        if "schedule" in axes and schedule is not None:
            raise InputError("Give the schedule as an axis or as an argument, not both.")
        own = _names(model)
        if schedule is None and not swept and "alpha" in axes and "alpha" not in own:
            self._schedule = "alpha"
        named = [_VALUE_OF.get(_bare_name(item)) for item in swept or [self._schedule]]
        if ambiguous := own.intersection(axes, named):
            raise InputError(
                f"{min(ambiguous)} could belong to the model or to the schedule. Give the "
                "schedule its number, as in poisson:1, or make it a function of an axis with "
                "another name."
            )
        shared = own.union(MODEL_AXES)
        taken = {"schedule", *_DELAYS, *named, *(set(_takes(schedule, axes)) - shared)}
        self._for_model = [axis for axis in axes if axis not in taken]

    def __call__(self, point: dict[str, Any]) -> tuple[Model, Schedule]:
        model = self._model
        changes = {axis: point[axis] for axis in self._for_model}
        if callable(model):
            own = {axis: changes.pop(axis) for axis in _takes(model, list(changes))}
            with user_code.explained(f"The model's function {user_code.name_of(model)}"):
                model = check_model(model(**own))
        model = varied(model, changes) if changes else model
        return model, self._schedule_at(point, model).on(model.space)

    def _schedule_at(self, point: dict[str, Any], model: Model) -> Schedule:
        given = point.get("schedule", self._schedule) or usual_schedule(model)
        if callable(given):
            with user_code.explained(f"The schedule's function {user_code.name_of(given)}"):
                given = given(**{axis: point[axis] for axis in _takes(given, point)})
        elif (axis := _VALUE_OF.get(_bare_name(given))) in point:
            name, *options = given.split(":")
            given = ":".join([name, str(point[axis]), *options])
        delays = [point.get(name, 0) for name in _DELAYS]
        return Delayed(given, *delays) if any(delays) else schedules.resolve(given)


def varied(model: Model, changes: dict[str, Any]) -> Model:
    """The model with another rule, start or size, or other values of the rule's parameters."""
    rule = changes.get("rule", model.rule)
    start = changes.get("initial", model.initial)
    space = model.space
    if not isinstance(rule, Rule):
        raise InputError(f"The axis rule takes Rule objects, not {rule!r}.")
    own = {name: value for name, value in changes.items() if name not in MODEL_AXES}
    if strange := own.keys() - rule.parameter_values().keys():
        if min(strange) in OTHER_AXES:
            raise InputError(
                f"{min(strange)} is no parameter of {rule.describe()}. To vary that of a "
                "schedule, name the schedule without a value, as in 'alpha' or 'gamma'."
            )
        raise unknown("axis", min(strange), [*rule.parameter_values(), *OTHER_AXES])
    if "initial_density" in changes:
        if "initial" in changes:
            raise InputError("initial and initial_density both set the start. Vary only one.")
        start = initial.Bernoulli(changes["initial_density"])
        if isinstance(model.initial, initial.Fields):
            start = model.initial.starts | {"state": start}
    if "size" in changes:
        if not isinstance(space, Grid | WellMixed):
            raise InputError(
                f"A {type(space).__name__} has no size to vary. Give the model as a function of it."
            )
        space = space.resized(changes["size"])
    return Model(rule.with_parameters(**own) if own else rule, space, start, model.name)


def _names(model: ModelSource) -> set[str]:
    """The axes that a model claims by name."""
    if not callable(model):
        return set(model.rule.parameter_values())
    return set(getattr(model, "names", None) or inspect.signature(model).parameters)


def _takes(function: object, axes: Collection[str]) -> list[str]:
    if not callable(function):
        return []
    named = inspect.signature(function).parameters
    any_name = any(item.kind is item.VAR_KEYWORD for item in named.values())
    return [axis for axis in axes if any_name or axis in named]


def _bare_name(schedule: object) -> str:
    """A schedule's name, if no number follows it."""
    if not isinstance(schedule, str):
        return ""
    name, _, rest = schedule.partition(":")
    return "" if rest.strip()[:1] in tuple("0123456789.") else spelling(name)
