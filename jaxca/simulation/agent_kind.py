"""An `AgentModel`, as the entry points see it."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from jaxca import schedules
from jaxca.agents.model import AgentModel
from jaxca.errors import InputError, NotSupportedError, unknown
from jaxca.observables import of_agents
from jaxca.observables.of_agents import AgentObservable
from jaxca.schedules import Schedule
from jaxca.simulation.agent_simulator import AgentSimulator, processes_of
from jaxca.simulation.agent_words import policy_in_words, schedule_in_words
from jaxca.simulation.kinds import EntryPoint, ModelKind, Observables, Quantity, RunOptions
from jaxca.simulation.timeline import Timeline


class AgentKind(ModelKind[AgentModel]):
    noun = "an agent model"
    time_unit = (
        "In one time unit each living agent expects one opportunity in each of its stages. "
        "Scheduled events and waits are in the same units."
    )

    def descriptions(self) -> dict[str, str]:
        return self.model.descriptions()

    def parameters(self) -> Mapping[str, object]:
        return self.model.parameters

    def varied(self, changes: Mapping[str, Any]) -> AgentModel:
        for name in changes.keys() - self.model.parameters.keys():
            error = unknown("axis", name, [*self.model.parameters, "schedule"])
            raise InputError(f"{error} To vary anything else, give the model as a function of it.")
        return self.model.with_parameters(**changes)

    def resolve_schedule(self, given: str | Schedule) -> Schedule:
        return schedules.resolve(given)

    def usual_schedule(self) -> str:
        return self.model.schedule

    def default_schedules(self) -> tuple[str, ...]:
        if not self.model.stages:
            # The schedule then only orders the events that fall on one moment.
            return "synchronous", "fixed-sweep", "reverse-sweep", "random-permutation"
        return "synchronous", "fixed-sweep", "random-permutation", "with-replacement", "poisson"

    def resolve_observables(self, observe: object) -> dict[str, AgentObservable]:
        return of_agents.resolve(observe, self.model)

    def default_observables(self, entry_point: EntryPoint) -> list[str]:
        return (of_agents.judged if entry_point == "compare" else of_agents.usual)(self.model)

    def simulator(
        self, schedule: Schedule, observed: Observables, timeline: Timeline, options: RunOptions
    ) -> AgentSimulator:
        check_engine(options.engine)
        if options.stop_at_absorption:
            raise NotSupportedError(
                "jaxca cannot list what a behaviour might do, and so cannot tell that an agent "
                "model has been absorbed. Give a condition as stop_when."
            )
        for name, item in observed.items():
            if item.table and not options.is_completed:
                raise NotSupportedError(
                    f"Only simulate gives the table of {name}, whose length differs from run to "
                    "run. Observe a number that comes from it, such as a reporter."
                )
        model, stop_when = self.model, options.stop_when
        condition = None if stop_when is None else of_agents.stop_condition(stop_when, model)
        return AgentSimulator(
            model,
            schedule,
            observed,
            timeline,
            options.final_only,
            condition=condition,
            keeps_to_cpu=options.engine == "auto",
        )

    def refusal(self, entry_point: str, need: str) -> str:
        if entry_point == "check_gradient":
            need = "sets an estimator against the score function, which is the only one here"
        return super().refusal(entry_point, need)

    def quantity(self, observable: AgentObservable) -> Quantity:
        is_bounded = all(map(math.isfinite, observable.bounds))
        return Quantity(
            observable.axes, observable.bounds, observable.bounds if is_bounded else None
        )

    def site_labels(self, observed: Observables, dims: Collection[str]) -> dict[str, list[Any]]:
        space = self.model.patch_space
        if space is None or "node" not in dims:
            return {}
        return {"node": space.coordinates()["node"].tolist()}

    def definition(self, schedule: Schedule) -> dict[str, str]:
        model = self.model
        groups = {"setup": model.setup, "stages": model.stages, "events": [model.events]}
        acting = {
            name: [[own.actor for own in stage.behaviors] for stage in stages if stage]
            for name, stages in groups.items()
        }
        processes = processes_of(model, schedule)
        words = schedule_in_words(model, processes)
        policies = [policy_in_words(own.conflicts) for own in processes]
        starts: list[Mapping[str, object]] = [kind.start for kind in model.kinds.values()]
        starts += [model.patches.start, {} if model.links is None else model.links.start]
        return super().definition(schedule) | {
            "schedule": f"{schedule.name}: {words}",
            "conflict policy": " ".join(dict.fromkeys(policies)),
            "fields": repr(model.layout),
            "actors": repr(acting),
            # The digest of the data has the values of a start, but not the field that they are for.
            "fields with a start": repr([sorted(start) for start in starts]),
        }

    def meanings(self, observed: Observables) -> dict[str, str]:
        return {name: str(item.meaning) for name, item in observed.items() if item.meaning != name}


def check_engine(engine: object) -> None:
    if engine not in ("auto", "compiled"):
        raise NotSupportedError(
            f"An agent model runs on the compiled engine alone, not on {engine!r}: the "
            "others work on one cell for each site."
        )
