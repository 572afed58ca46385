"""Gradients under a method, for a lattice model whose rule gives derivatives."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import keystr

from jaxca import cells, observables
from jaxca.errors import NotSupportedError
from jaxca.gradients.parameters import Parameter, Setup, parameters_of
from jaxca.gradients.solutions import OdeSetup
from jaxca.model import Model
from jaxca.observables import Observable, Sample
from jaxca.observables.base import WithFault
from jaxca.odes import observing
from jaxca.odes.observing import Measure
from jaxca.schedules import Synchronous
from jaxca.simulation.coupled_simulator import analysis_of, as_system
from jaxca.simulation.kinds import kind_of


def prepared(model: Any, method: object, observable: object) -> tuple[Setup, dict[str, Measure]]:
    """An ODE or such a model with its method, and the observables as a solution takes them."""
    chosen = kind_of(model).resolve_schedule(method)
    if not isinstance(model, Model):
        return OdeSetup(model, chosen), observing.resolve(observable, model)  # type: ignore[arg-type]
    system, measures = as_system(model, analysis_of(model, observables.resolve(observable, model)))
    observed = {n: m._replace(source=_RealValue(m.source, n)) for n, m in measures.items()}  # type: ignore[arg-type]
    return CoupledSetup(system, chosen), observed  # type: ignore[arg-type]


class CoupledSetup(OdeSetup):
    """Its parameters have the names that they have under a schedule."""

    def params(self) -> dict[str, Parameter]:
        def as_in_model(path: Any) -> str:
            text = keystr(path).replace(".model.derivative.rule", ".model.rule", 1)
            return text.replace(".model.start", ".model.initial", 1)

        found = parameters_of(self, as_in_model, Synchronous(), ())
        return {name: own for name, own in found.items() if own.kind not in ("start", "other")}

    def check_smooth(self, places: tuple[int, ...], observed: Mapping[str, Measure]) -> None:
        """The sensitivity equations know nothing of jumps, and would give a wrong gradient."""
        if set(places) - {parameter.place for parameter in self.params().values()}:
            raise NotSupportedError(
                "Under a method there are gradients for a rule's numbers and for the start of a "
                "real field. For that of a Bernoulli start, use Euler steps under a schedule."
            )
        system: Any = self.model
        blank = system.derivative.blank
        whole = {name for name in system.shapes() if cells.field(blank, name).dtype.kind != "f"}
        if self.meets_threshold(places, observed, whole):
            raise NotSupportedError(
                f"A field or a parameter goes through a hard threshold in the derivatives of "
                f"{system.derivative.rule.describe()} or in the observable, so the gradient would "
                "be wrong. Use a smooth function, such as jax.nn.sigmoid(sharpness * margin)."
            )


class _RealValue(Observable):
    """An observable's finished value, as JAX can differentiate it."""

    observable: Observable
    name: str = eqx.field(static=True)

    def measure(self, sample: Sample) -> Array:
        value = self.observable.device_value(sample)
        if value is None:
            raise NotSupportedError(
                f"{self.name} is worked out by NumPy, where JAX cannot follow it. Observe a field, "
                "its mean, or a function that is written with jax.numpy."
            )
        value, fault = value if isinstance(value, WithFault) else (value, 0)
        return jnp.where(fault < 0, jnp.nan, jnp.asarray(value, np.float64))
