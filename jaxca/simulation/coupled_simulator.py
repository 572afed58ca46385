"""Runs of a model whose rule gives derivatives, under a method for differential equations."""

from collections.abc import Mapping
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxca import parameters, streams
from jaxca._support import caching
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables import Activity, Frame, Observable, TimeMean
from jaxca.odes.methods import Method
from jaxca.odes.observing import EQUATIONS, Measure, digest_of_equations
from jaxca.parameters import Series
from jaxca.schedules import EulerSteps
from jaxca.simulation.automaton import with_sites
from jaxca.simulation.coupled_system import CoupledSystem
from jaxca.simulation.ode_simulator import OdeSimulator
from jaxca.simulation.planning import Analysis, analyze
from jaxca.simulation.program import fingerprints_by_part
from jaxca.simulation.simulator import POINTS_IN_CHUNK
from jaxca.simulation.timeline import Timeline
from jaxca.spaces.labels import replaced

if TYPE_CHECKING:
    import xarray as xr


class CoupledSimulator(OdeSimulator):
    points_in_chunk = POINTS_IN_CHUNK

    def __init__(
        self, model: Model, method: Method, observed: Mapping[str, Observable], timeline: Timeline
    ) -> None:
        self.model, self.analysis = model, analysis_of(model, observed)
        system, measures = as_system(model, self.analysis)
        super().__init__(system, method, measures, timeline)

    @cached_property
    def templates(self) -> dict[str, np.ndarray]:
        observed = list(self.analysis.observables.values())
        with jax.enable_x64(True):
            shapes = caching.eval_shape(_at_start, self.ode, observed)
        empty = jax.tree.map(lambda leaf: np.zeros((1, 0, *leaf.shape), leaf.dtype), shapes)
        values = self.finished(empty, np.ones(1))
        return {name: array[0] for name, array in zip(self.observed, values, strict=True)}

    def finished(self, measured: list[Any], times: np.ndarray) -> list[np.ndarray]:
        frame, observed = Frame(self.model.space, times[:, None], 1.0), self.analysis.observables
        return [
            np.asarray(item.finish(own, frame))
            for item, own in zip(observed.values(), measured, strict=True)
        ]

    def code_digests(self) -> dict[str, str]:
        precise = {part: own for part, own in super().code_digests().items() if part == EQUATIONS}
        return self.analysis.code_digests() | precise

    def remarks(self) -> dict[str, str]:
        return self.analysis.rule_digest() | self.analysis.remarks()

    def check(self) -> None:
        parameters.start_date(self.model.rule)
        super().check()

    def completed(self, result: "xr.Dataset") -> "xr.Dataset":
        return with_sites(result, self.model, self.analysis.observables)


def analysis_of(model: Model, observed: Mapping[str, Observable]) -> Analysis:
    """The rule and the observables, checked and traced as they are for Euler steps."""
    for name, item in observed.items():
        if item.follows_history or isinstance(item, Activity | TimeMean):
            raise NotSupportedError(
                f"{name} rests on the updates of sites, but a method solves all sites as one "
                "system and has none. Observe a function of the state, or use Euler steps under a "
                "schedule, as in 'synchronous:step=0.01'."
            )
    # The method reads a series itself, at times that are on no schedule's clock.
    constant = parameters.substitute(model.rule, Series, lambda series: series.values[0])
    return analyze(replaced(model, rule=constant), EulerSteps("synchronous", 1), dict(observed))


def as_system(model: Model, found: Analysis) -> tuple[CoupledSystem, dict[str, Measure]]:
    """The model and its observables, in the forms that the solver takes."""
    system = CoupledSystem(model, found.transition.rule_info.footprint)
    parts = fingerprints_by_part(
        found.transition, found.initial_fingerprints, (), found.observables, None
    )
    code = {str(n): digest for n, digest in enumerate(chain.from_iterable(parts.values()))}
    if not model.rule.built_in:
        # Those traces may have 32 bits, and would miss a change in a constant's later digits.
        source = system.derivative.rule.source
        code[EQUATIONS] = digest_of_equations(system, source, system.shapes())
    numbers = model.space.size * len(system.shapes())
    # `CoupledSystem.measure` takes an observable where other ODEs take a function.
    observed: dict[str, Any] = found.observables
    measures = {
        name: Measure(item, item.shape(model), {}, numbers, code) for name, item in observed.items()
    }
    return system, measures


def _at_start(system: CoupledSystem, observed: list[Observable]) -> list[Any]:
    y = system.initial(streams.BLANK_KEYS)
    return [system.measure(item, 0.0, y) for item in observed]
