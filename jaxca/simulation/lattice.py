"""The lattice `Model`, a rule on a space, as the entry points see it."""

from collections.abc import Collection, Hashable, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxca import cells, initial, observables, schedules
from jaxca._support import caching
from jaxca.errors import InputError, unknown
from jaxca.model import Model
from jaxca.observables import Observable, TimeMean, state_names
from jaxca.odes import methods
from jaxca.rules import BooleanNetwork, RateRule, Rule
from jaxca.schedules import Schedule
from jaxca.schedules.staged import for_stages, of_each_stage
from jaxca.simulation import room
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.final_records import ComparisonSimulator, FinalOnly
from jaxca.simulation.kept_state import KeepingSimulator
from jaxca.simulation.kinds import (
    MOST_COORDINATES,
    EntryPoint,
    ModelKind,
    Observables,
    Quantity,
    RunOptions,
    data_digest,
)
from jaxca.simulation.planning import plan
from jaxca.simulation.schedule_lists import SCHEDULE_AXES
from jaxca.simulation.simulator import KeptState, Simulator
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Graph, Grid, WellMixed

#: The axes of a sweep that change a model, beside the parameters of its rule.
MODEL_AXES = ("rule", "initial", "initial_density", "size")
OTHER_AXES = (*MODEL_AXES, *SCHEDULE_AXES)

# A symmetry or a conservation law often fixes the density, whatever the schedule does to the
# pattern and to its motion. Agreement stands in for the correlation where that has no value.
_JUDGED_BY_DEFAULT = ("density", "correlation", "agreement", "activity")


class LatticeKind(ModelKind[Model]):
    noun = "a lattice model"
    time_unit = (
        "Times are in the units of the rates or waits where a schedule has those, and otherwise in "
        "expected opportunities per site."
    )

    def descriptions(self) -> dict[str, str]:
        return self.model.descriptions()

    def parameters(self) -> Mapping[str, object]:
        return self.model.rule.parameter_values()

    def varied(self, changes: Mapping[str, Any]) -> Model:
        """With another rule, start or size, or other values of the rule's parameters."""
        model = self.model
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
                    f"A {type(space).__name__} has no size to vary. Give the model as a function "
                    "of it."
                )
            space = space.resized(changes["size"])
        return Model(rule.with_parameters(**own) if own else rule, space, start, model.name)

    def resolve_schedule(self, given: str | Schedule) -> Schedule:
        if methods.is_method(given):
            raise InputError(
                f"{methods.resolve(given).name} is a method for differential equations. It takes a "
                f"model with one rule that gives derivatives, unlike {self.model.rule.describe()}."
            )
        return schedules.resolve(given).on(self.model.space)

    def usual_schedule(self) -> str:
        return "+".join(map(_usual_schedule, self.model.stages))

    def default_schedules(self) -> tuple[str, ...]:
        clocks = "+".join(map(_usual_clocks, self.model.stages))
        return "synchronous", "fixed-sweep", "random-permutation", "with-replacement", clocks

    def labelled(self, schedules: Any) -> dict[str, Schedule]:
        stages, found = self.model.rule.stage_names, super().labelled(schedules)
        return {label: for_stages(schedule, stages) for label, schedule in found.items()}

    def resolve_observables(self, observe: object) -> dict[str, Observable]:
        return observables.resolve(observe, self.model)

    def default_observables(self, entry_point: EntryPoint) -> list[str]:
        if entry_point == "compare":
            return _judged_by_default(self.model)
        return ["density" if entry_point == "simulate" else self.model.rule.headline]

    def simulator(
        self, schedule: Schedule, observed: Observables, timeline: Timeline, options: RunOptions
    ) -> AutomatonSimulator:
        model, recorded = self.model, dict(observed)
        for name in options.final_only:
            last_step = timeline.end // schedule.clock(model.space).period
            recorded[name] = FinalOnly(observed[name], np.int32(last_step))
        engine, absorbing, stop_when, *_ = options
        planned = plan(model, schedule, engine, recorded, absorbing, stop_when=stop_when)
        make = ComparisonSimulator if options.final_only else AutomatonSimulator
        return make(planned, timeline)

    def quantity(self, observable: Observable) -> Quantity:
        axes, bounds = observable.axes(self.model), observable.bounds(self.model)
        found = Quantity(axes, bounds, observable.limits, observable.tolerance)
        if isinstance(observable, TimeMean):
            return found._replace(burn_in=float(observable.after), power=observable.power)
        return found

    def dims(self, name: str, observable: Observable, shape: tuple[int, ...]) -> tuple[str, ...]:
        return observable.dims(name, shape, self.model)

    def judged_axes(self, observable: Observable) -> Mapping[str, ArrayLike]:
        """Its own axes, or the nodes of a graph if it has a value at each."""
        space, axes = self.model.space, observable.axes(self.model)
        if axes or not isinstance(space, Graph) or observable.shape(self.model) != space.shape:
            return axes
        return {"node": list(map(space.site_name, range(space.size)))}

    def site_labels(self, observed: Observables, dims: Collection[str]) -> dict[str, list[Any]]:
        labels: dict[str, list[Any]] = {}
        labels[state_names.COORDINATE] = state_names.of(observed, self.model)
        if "node" in dims:
            labels["node"] = self.model.space.coordinates()["node"].tolist()
        return labels

    def watched(self, schedule: Schedule | None, end: Fraction) -> dict[str, Observable]:
        # Under Poisson clocks a change can spread any distance in any time.
        return room.watch(self.model, "poisson" if schedule is None else schedule, end)

    def structure(self, schedule: Schedule) -> Hashable:
        # The numbers of a user's schedule may end up in its code.
        own = "" if schedule.built_in else data_digest(schedule)
        return caching.structure_of((self.model, schedule)), self.model.initial.random, own

    def definition(self, schedule: Schedule) -> dict[str, str]:
        model = self.model
        rule, rules = model.rule, [stage.rule for stage in model.stages]
        return {
            "rule": rule.describe(),
            "space": model.space.describe(),
            # By position, which is what decides the numbers.
            "start": model.initial.numbered(model.space).describe(),
            "schedule": f"{schedule.name}: {schedule.describe()}",
            "states and fields": f"{rule.states} states, {dict(rule.fields)}",
            "bound on the rates": ", ".join(str(getattr(own, "bound", None)) for own in rules),
            # A class of the user's may leave some of its numbers out of its description.
            **{
                f"data of the {name}": data_digest(part)
                for name, part, pieces in (
                    ("rule", rule, rules),
                    ("start", model.initial, [model.initial]),
                    ("schedule", schedule, of_each_stage(schedule)),
                )
                if not all(type(piece).__module__.startswith("jaxca.") for piece in pieces)
            },
        }

    def meanings(self, observed: Observables) -> dict[str, str]:
        usual = observables.named(self.model)
        return {
            name: _meaning(item, usual)
            for name, item in observed.items()
            if usual.get(name) != item
        }

    def keeping(
        self,
        simulator: Simulator,
        timeline: Timeline,
        realizations: range | np.ndarray,
        keeps: bool,
        earlier: KeptState | None,
    ) -> tuple[Simulator, str]:
        assert isinstance(simulator, AutomatonSimulator)
        keeping = KeepingSimulator(simulator.plan, timeline, realizations, keeps, earlier)
        return keeping, keeping.digest


def scalar_headline(model: Model) -> str:
    """The rule's headline, or density in place of one that has a value at each node."""
    return "density" if isinstance(model.rule, BooleanNetwork) else model.rule.headline


def _judged_by_default(model: Model) -> list[str]:
    headline = scalar_headline(model)
    if headline != model.rule.headline and model.space.size <= MOST_COORDINATES:
        return [model.rule.headline]
    # A result that lies in a field must not pass for one that persists.
    fields = [f"mean_{column}" for column in cells.column_names(model.blank)[1:]]
    names = list(dict.fromkeys([headline, *_JUDGED_BY_DEFAULT, *fields]))
    if model.rule.states > observables.Correlation.most_states and names[0] != "correlation":
        names.remove("correlation")
    if not all(stage.rule.changes_are_known for stage in model.stages):
        names.remove("activity")
    return names


def _meaning(item: Observable, usual: dict[str, Observable]) -> str:
    """What an observable is, whatever its label. Digests tell its code and its options."""
    if isinstance(item, TimeMean):
        settings = f"after={float(item.after)}, every={item.every}, power={item.power}"
        return f"TimeMean({_meaning(item.inner, usual)}, {settings})"
    return next((name for name in usual if usual[name] == item), type(item).__name__)


def _usual_clocks(stage: Model) -> str:
    if not isinstance(stage.rule, RateRule):
        return "poisson"
    return "gillespie" if stage.rule.bound is None and not _suits_thinning(stage) else "thinning"


def _usual_schedule(stage: Model) -> str:
    if not isinstance(stage.rule, RateRule):
        return "synchronous"
    return "thinning" if _suits_thinning(stage) else "gillespie"


def _suits_thinning(stage: Model) -> bool:
    """In a well-mixed population Gillespie's method works out all the rates after each change."""
    rule, space = stage.rule, stage.space
    if not isinstance(rule, RateRule) or not isinstance(space, WellMixed):
        return False
    return rule.bound_on(space) is not None
