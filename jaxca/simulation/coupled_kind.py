"""A lattice model whose rule gives derivatives, which takes methods as well as schedules."""

from fractions import Fraction
from typing import Any

from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.odes import methods
from jaxca.odes.methods import Method
from jaxca.rules import DerivativeRule
from jaxca.schedules import EulerSteps
from jaxca.simulation.coupled_simulator import CoupledSimulator
from jaxca.simulation.kinds import EntryPoint, Halving, ModelKind, Observables, RunOptions
from jaxca.simulation.lattice import LatticeKind
from jaxca.simulation.simulator import Simulator
from jaxca.simulation.timeline import Timeline
from jaxca.transitions import euler


def lattice_kind(model: Model) -> LatticeKind:
    return CoupledKind(model) if isinstance(model.rule, DerivativeRule) else LatticeKind(model)


class CoupledKind(LatticeKind):
    time_unit = "Times are those of the differential equations, under methods and schedules alike."

    def resolve_schedule(self, given: Any) -> Any:
        if methods.is_method(given):
            return methods.resolve(given)
        return euler.with_step(super().resolve_schedule(given), self.model.rule)

    def usual_schedule(self) -> str:
        return "adaptive"

    def default_schedules(self) -> tuple[str, ...]:
        return "adaptive", "synchronous", "fixed-sweep", "random-permutation", "with-replacement"

    def labelled(self, schedules: Any) -> dict[str, Any]:
        return ModelKind.labelled(self, schedules)

    def default_observables(self, entry_point: EntryPoint) -> list[str]:
        """The states never change, so their density and its like would say nothing."""
        return [self.model.rule.headline]

    def simulator(
        self, schedule: Any, observed: Observables, timeline: Timeline, options: RunOptions
    ) -> Any:
        if not isinstance(schedule, Method):
            return super().simulator(schedule, observed, timeline, options)
        if options.stop_at_absorption or options.stop_when is not None:
            raise NotSupportedError(
                f"A run under the method {schedule.name} cannot stop early: stop_when and "
                "stop_at_absorption are tested after each event, and it has none. Use Euler "
                "steps under a schedule, as in 'synchronous:step=0.01'."
            )
        if options.engine != "auto":
            raise NotSupportedError(
                f"The method {schedule.name} has no events for an engine to execute. Leave out "
                "engine."
            )
        return CoupledSimulator(self.model, schedule, observed, timeline)

    def halved(self, schedule: Any) -> Halving | None:
        if isinstance(schedule, Method):
            return super().halved(schedule)
        shorter = EulerSteps(schedule.unwrapped, schedule.euler_step / 2)
        return Halving(schedule.with_delays_on(shorter), 1, schedule.euler_step)

    def watched(self, schedule: Any, end: Fraction) -> dict[str, Observable]:
        # No state can reach the edge of a pattern's room.
        return {}

    def keeping(self, simulator: Simulator, *arguments: Any) -> tuple[Simulator, str]:
        if isinstance(simulator, CoupledSimulator):
            raise NotSupportedError(
                "The state of a method cannot be kept, as keep_state and continue_from need. Run "
                "the model again to the later time: the same seed gives the same runs."
            )
        return super().keeping(simulator, *arguments)
