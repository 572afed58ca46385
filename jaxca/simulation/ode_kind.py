"""An `ODE`, as the entry points see it."""

from collections.abc import Collection, Mapping
from typing import Any

from numpy.typing import ArrayLike

from jaxca.errors import InputError, NotSupportedError
from jaxca.odes import observing
from jaxca.odes.methods import Method
from jaxca.odes.observing import Measure
from jaxca.odes.system import ODE
from jaxca.simulation.kinds import EntryPoint, ModelKind, Observables, Quantity, RunOptions
from jaxca.simulation.ode_simulator import OdeSimulator
from jaxca.simulation.timeline import Timeline


class OdeKind(ModelKind[ODE]):
    noun = "an ODE"
    time_unit = "Times are in the units of the equations."

    def descriptions(self) -> dict[str, str]:
        return self.model.descriptions()

    def parameters(self) -> Mapping[str, object]:
        return self.model.settings()

    def varied(self, changes: Mapping[str, Any]) -> ODE:
        return self.model.with_settings(changes)

    @property
    def varies_by_users_code(self) -> bool:
        return type(self.model) is not ODE

    def resolve_schedule(self, given: Any) -> Method:
        return self.model.method(given)

    def usual_schedule(self) -> str:
        return self.model.usual_method

    def default_schedules(self) -> tuple[str, ...]:
        return self.model.compared_methods

    def resolve_observables(self, observe: Any) -> dict[str, Measure]:
        return observing.resolve(observe, self.model)

    def default_observables(self, entry_point: EntryPoint) -> list[str]:
        names = list(self.model.recorded or observing.names(self.model))
        if entry_point != "compare":
            return names
        observed = self.resolve_observables(names)
        return [name for name, item in observed.items() if not item.shape] or names[:1]

    def simulator(
        self, schedule: Method, observed: Observables, timeline: Timeline, options: RunOptions
    ) -> OdeSimulator:
        if not observed:
            raise InputError("Observe at least one variable of the ODE.")
        if options.engine != "auto":
            raise NotSupportedError(
                "An ODE has no events for an engine to execute. Leave out engine, and choose a "
                "method such as 'adaptive' or 'rk4:0.01'."
            )
        if options.stop_at_absorption or options.stop_when is not None:
            raise NotSupportedError(
                "An ODE cannot stop early: stop_when and stop_at_absorption are tested after each "
                "event, and it has none. Record it often enough, and find the time in the result."
            )
        return OdeSimulator(self.model, schedule, observed, timeline)

    def quantity(self, observable: Measure) -> Quantity:
        return Quantity(observable.axes)

    def judged_axes(self, observable: Measure) -> Mapping[str, ArrayLike]:
        """A vector whose axis has no name is judged by position."""
        if observable.axes or len(observable.shape) != 1:
            return observable.axes
        return {"index": range(observable.shape[0])}

    def site_labels(self, observed: Observables, dims: Collection[str]) -> dict[str, list[Any]]:
        labels = {name: list(along) for name, axis, along in self.model.coords if axis in dims}
        return {"state_name": labels.get("state_name", [])}

    def meanings(self, observed: Observables) -> dict[str, str]:
        return {
            name: item.source
            for name, item in observed.items()
            if isinstance(item.source, str) and item.source != name
        }
