"""From a point's values to its model and its schedule."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any

from jaxca._support import user_code
from jaxca.errors import InputError, spelling
from jaxca.odes.methods import is_method
from jaxca.schedules import EulerSteps
from jaxca.simulation.kinds import AnyModel, ModelKind, kind_of
from jaxca.simulation.lattice import MODEL_AXES
from jaxca.simulation.schedule_lists import DELAYS, VALUE_OF, with_delays
from jaxca.simulation.simulator import ScheduleOrMethod

ModelSource = AnyModel | Callable[..., AnyModel]
ScheduleSource = str | ScheduleOrMethod | Callable[..., str | ScheduleOrMethod] | None


class Maker:
    """`model` and `schedule` may be functions, which get the axes that they name."""

    def __init__(
        self,
        model: ModelSource,
        schedule: ScheduleSource,
        swept: Sequence[object],
        axes: Collection[str],
    ) -> None:
        self._model, self._schedule = model, schedule
        if "schedule" in axes and schedule is not None:
            raise InputError("Give the schedule as an axis or as an argument, not both.")
        own = _names(model)
        if schedule is None and not swept and "alpha" in axes and "alpha" not in own:
            self._schedule = "alpha"
        named = [VALUE_OF.get(_bare_name(item)) for item in swept or [self._schedule]]
        if ambiguous := own.intersection(axes, named):
            raise InputError(
                f"{min(ambiguous)} could belong to the model or to the schedule. Give the "
                "schedule its number, as in poisson:1, or make it a function of an axis with "
                "another name."
            )
        # Any schedule takes the length of an Euler step, as a method takes its own.
        is_plain = [not (callable(s) or is_method(s)) for s in swept or [self._schedule] if s]
        self._takes_step = "step" in axes and "step" not in own and any(is_plain)
        named += ["step"] * self._takes_step
        shared = own.union(MODEL_AXES)
        taken = {"schedule", *DELAYS, *named, *(set(_takes(schedule, axes)) - shared)}
        self._for_model = [axis for axis in axes if axis not in taken]
        self._kind = None if callable(model) else kind_of(model)
        self._schedule_varies = callable(schedule) or any(axis in taken for axis in axes)
        #: Whether making a point may call code of the user's, which could change shared state.
        self.runs_users_code = (
            self._kind is None
            or self._kind.varies_by_users_code
            or any(map(callable, [schedule, *swept]))
        )

    def __call__(self, point: dict[str, Any]) -> tuple[ModelKind, ScheduleOrMethod]:
        model, kind = self._model, self._kind
        changes = {axis: point[axis] for axis in self._for_model}
        if kind is None:
            assert callable(model)
            own = {axis: changes.pop(axis) for axis in _takes(model, list(changes))}
            with user_code.explained(f"The model's function {user_code.name_of(model)}"):
                kind = kind_of(model(**own))
        kind = kind_of(kind.varied(changes)) if changes else kind
        return kind, self._schedule_at(point, kind)

    def _schedule_at(self, point: dict[str, Any], kind: ModelKind) -> ScheduleOrMethod:
        given = point.get("schedule", self._schedule) or kind.usual_schedule()
        if not self._schedule_varies:
            return kind.resolve_schedule(given)
        if callable(given):
            with user_code.explained(f"The schedule's function {user_code.name_of(given)}"):
                given = given(**{axis: point[axis] for axis in _takes(given, point)})
        elif (axis := VALUE_OF.get(_bare_name(given))) in point and axis not in self._for_model:
            name, *options = given.split(":")
            given = ":".join([name, str(point[axis]), *options])
        if self._takes_step and not is_method(given):
            given = EulerSteps(given, point["step"])
        delays = [point.get(name, 0) for name in DELAYS]
        return kind.resolve_schedule(with_delays(given, delays))


def _names(model: ModelSource) -> set[str]:
    """The axes that a model claims by name."""
    if not callable(model):
        return set(kind_of(model).parameters())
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
