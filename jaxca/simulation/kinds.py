"""How `simulate`, `sweep` and `compare` see a model, of whatever kind.

A kind of model has a subclass of `ModelKind`, a line in `KINDS`, and a `Simulator`. The first
answers all that is asked before a run is set up, and the last all that is asked afterwards.
"""

import functools
import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping
from fractions import Fraction
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxca import streams
from jaxca._support import caching
from jaxca.errors import InputError, NotSupportedError
from jaxca.odes.methods import FixedStep, Method
from jaxca.simulation.simulator import KeptState, ScheduleOrMethod, Simulator
from jaxca.simulation.timeline import Timeline

#: For each class of model, the `ModelKind` that serves it. It is imported when it is first needed.
KINDS = {
    "jaxca.model.Model": "jaxca.simulation.coupled_kind:lattice_kind",
    "jaxca.odes.system.ODE": "jaxca.simulation.ode_kind:OdeKind",
    "jaxca.agents.model.AgentModel": "jaxca.simulation.agent_kind:AgentKind",
}

#: A model of a class in `KINDS`.
AnyModel = Any
#: Observables by their names in a result. Only their own kind of model looks inside them.
Observables = Mapping[str, Any]
#: The entry points that take every kind of model.
EntryPoint = Literal["simulate", "sweep", "compare"]
SomeModel = TypeVar("SomeModel")

#: The most values along an observable's own axis that `compare` judges together.
MOST_COORDINATES = 1024


class Quantity(NamedTuple):
    """What results and their statistics need to know about an observable."""

    #: The name and the coordinates of each axis of one value.
    axes: Mapping[str, ArrayLike] = {}
    #: The least and the most that a value can be in this model, as far as that is known.
    bounds: tuple[float, float] = (-math.inf, math.inf)
    #: The limits of a share or a correlation, which hold whatever the model.
    limits: tuple[float, float] | None = None
    #: The largest shift that by default does not matter, if the value has a natural scale.
    tolerance: float | None = None
    #: Of a time mean: the time before which it has no value, and the power that it averages.
    burn_in: float = 0
    power: int | None = None


class RunOptions(NamedTuple):
    """As the user gave them. A kind refuses any that it cannot follow, and says why."""

    engine: Any = "auto"
    stop_at_absorption: bool = False
    stop_when: Any = None
    #: The observables of which only the last record is read. The others need not be measured.
    final_only: Collection[str] = ()
    #: Whether the result will go through `Simulator.completed`, as that of `simulate` does.
    is_completed: bool = False


class Halving(NamedTuple):
    """A schedule or a method with half the step of another."""

    schedule: ScheduleOrMethod
    #: The power of the step to which the error is proportional.
    order: int
    #: The step that was halved. That of an adaptive method is not known, and counts as 0.
    step: float = 0


class ModelKind(ABC, Generic[SomeModel]):
    """One model, as the entry points see it. Making it does no work.

    The model should be a pytree whose numbers are arrays, as `structure` and `definition` assume.
    """

    #: For messages, as in "an ODE".
    noun: ClassVar[str]
    #: A sentence for the methods of a report.
    time_unit: ClassVar[str] = "Times are in the model's own units."

    def __init__(self, model: SomeModel) -> None:
        self.model = model

    @abstractmethod
    def descriptions(self) -> dict[str, str]:
        """For a result's attributes: a short "name", the whole "model" in words, and any parts."""

    @abstractmethod
    def parameters(self) -> Mapping[str, object]:
        """The values of those that can be set by name."""

    @abstractmethod
    def varied(self, changes: Mapping[str, Any]) -> SomeModel:
        """The model at other values of a sweep's axes. An unknown name is an `InputError`."""

    @property
    def varies_by_users_code(self) -> bool:
        """Whether `varied` may call code of the user's, such as the constructor of a rule."""
        return True

    @abstractmethod
    def resolve_schedule(self, given: Any) -> ScheduleOrMethod:
        """From a name, or from an object such as this method gives."""

    @abstractmethod
    def usual_schedule(self) -> str:
        """The one to use where a single schedule is needed and none is named."""

    @abstractmethod
    def default_schedules(self) -> tuple[str, ...]:
        """Those that are compared if none are named."""

    @abstractmethod
    def resolve_observables(self, observe: Any) -> dict[str, Any]:
        """From what `observe=` takes. An empty list gives none."""

    @abstractmethod
    def default_observables(self, entry_point: EntryPoint) -> list[str]:
        """For `compare` each is one number a run, and the first gets the variance split."""

    @abstractmethod
    def simulator(
        self, schedule: Any, observed: Observables, timeline: Timeline, options: RunOptions
    ) -> Simulator:
        """For what the two `resolve` methods gave. This checks all, and compiles nothing.

        A sweep calls it for each point, with the observables of the first point of that structure.
        """

    def quantity(self, observable: Any) -> Quantity:
        """By default one number, about which nothing is known."""
        return Quantity()

    def dims(self, name: str, observable: Any, shape: tuple[int, ...]) -> tuple[str, ...]:
        """Names for the axes of a value of this shape."""
        own = self.quantity(observable).axes
        return tuple(own or (f"{name}_{axis}" for axis in range(len(shape))))

    def judged_axes(self, observable: Any) -> Mapping[str, ArrayLike]:
        """Those along which `compare` can judge an observable."""
        return self.quantity(observable).axes

    def site_labels(self, observed: Observables, dims: Collection[str]) -> dict[str, list[Any]]:
        """For a sweep's results along these dimensions: any labels of "node" and "state_name"."""
        return {}

    def watched(self, schedule: Any, end: Fraction) -> dict[str, Any]:
        """Observables that are recorded unasked. With the schedule None, under any schedule."""
        return {}

    def halved(self, schedule: Any) -> Halving | None:
        """For `compare`, if the schedule or method takes steps in time that cause an error."""
        if not isinstance(schedule, Method):
            return None
        step = float(schedule.step) if isinstance(schedule, FixedStep) else 0
        return Halving(self.resolve_schedule(schedule.halved()), schedule.order, step)

    def labelled(self, schedules: Any) -> dict[str, Any]:
        """Schedules by distinct labels, from a mapping, a list or one. None gives the default."""
        if schedules is None:
            schedules = self.default_schedules()
        if isinstance(schedules, Mapping):
            found = {str(label): self.resolve_schedule(given) for label, given in schedules.items()}
        else:
            if isinstance(schedules, str) or not isinstance(schedules, Iterable):
                schedules = [schedules]
            found = {}
            for schedule in map(self.resolve_schedule, schedules):
                if any(eqx.tree_equal(schedule, other) for other in found.values()):
                    raise InputError(f"The schedule {schedule.name} is listed twice.")
                alike = sum(other.name == schedule.name for other in found.values())
                found[f"{schedule.name}-{alike + 1}" if alike else schedule.name] = schedule
        if not found:
            raise InputError("At least one schedule is needed.")
        return found

    def structure(self, schedule: Any) -> Hashable:
        """Equal at points of a sweep that share their code, shapes, bounds and random levels.

        By default those are the points that differ only in the values of arrays.
        """
        return caching.structure_of((self.model, schedule))

    def definition(self, schedule: Any) -> dict[str, str]:
        """All that decides the numbers at a point of a sweep, but for the user's code.

        A sweep resumes only if each part is as it was. A part whose name begins with "data of" is
        a digest, which is not compared across versions of JAX.
        """
        words = {part: text for part, text in self.descriptions().items() if part != "name"}
        return words | {
            "schedule": f"{schedule.name}: {schedule.describe()}",
            "data of the model": data_digest((self.model, dict(self.parameters()))),
            "data of the schedule": data_digest(schedule),
        }

    def meanings(self, observed: Observables) -> dict[str, str]:
        """What each observable is, where its name does not say. A sweep resumes only if equal."""
        return {}

    def keeping(
        self,
        simulator: Simulator,
        timeline: Timeline,
        realizations: range | np.ndarray,
        keeps: bool,
        earlier: KeptState | None,
    ) -> tuple[Simulator, str]:
        """For `keep_state` and `continue_from`: a simulator like this one, and its state's digest.

        It goes on from any `earlier` state, and with `keeps` adds its last state to the result.
        """
        raise NotSupportedError(
            f"The state of {self.noun} cannot be kept, as keep_state and continue_from need. Run "
            "it again to the later time: the same seed gives the same runs."
        )

    def refusal(self, entry_point: str, need: str) -> str:
        """Why an entry point that has this `need` of a lattice model does not take this one."""
        return f"{entry_point} does not take {self.noun}: it {need}."


def is_model(value: object) -> bool:
    return _home_of(value) is not None


def _home_of(value: object) -> str | None:
    for ancestor in type(value).__mro__:
        if home := KINDS.get(f"{ancestor.__module__}.{ancestor.__qualname__}"):
            return home
    return None


def kind_of(model: AnyModel) -> ModelKind[Any]:
    if home := _home_of(model):
        return _loaded(home)(model)
    raise InputError(
        "Expected a Model(rule, space, initial), an AgentModel or an ODE, "
        f"not {type(model).__name__}."
    )


# A sweep asks for the kind at each of its points.
_loaded = functools.cache(pkgutil.resolve_name)


def data_digest(tree: object) -> str:
    """Of all the numbers in a pytree."""
    data = [
        np.asarray(leaf).tobytes()
        for leaf in jax.tree.leaves(tree)
        if type(leaf) is np.ndarray or eqx.is_array_like(leaf)
    ]
    return str(streams.digest(data))
