"""`MeanField`: a model's mean field as an ODE, with the parameters of its rule."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxca import parameters as varying
from jaxca._support import checks, faults
from jaxca.averaging import degrees, fixed_points, formulas, outputs
from jaxca.averaging.averages import changes_of
from jaxca.averaging.closures import Closure
from jaxca.averaging.outputs import ENTRIES
from jaxca.errors import InputError, NotSupportedError, RunError, spelling, unknown
from jaxca.initial import Bernoulli
from jaxca.model import Model
from jaxca.observables import state_names
from jaxca.odes import ODE, FixedStep, Method
from jaxca.odes.system import Variables
from jaxca.parameters import Series
from jaxca.rules import Rule
from jaxca.rules.custom import FunctionRule
from jaxca.rules.pytrees import has_arrays
from jaxca.spaces.labels import replaced

if TYPE_CHECKING:
    import xarray as xr

#: As in the fits of a lattice model, the name of the probability of a Bernoulli start.
_START = "initial_density"


class AveragedRule(eqx.Module):
    """The derivative of a mean field."""

    #: Its numbers are replaced by the parameters of the ODE.
    rule: Rule
    closure: Closure

    def __call__(self, t: Array, y: Variables, **parameters: Any) -> Variables:
        variables = outputs.in_classes(self.closure, y)
        rates, entries = self.closure.derivatives(self.rule_at(parameters), variables)
        name = outputs.variable_name(self.closure)
        return {name: outputs.as_shown(self.closure, rates), ENTRIES: entries}

    def rule_at(self, parameters: dict[str, Any]) -> Rule:
        """Unchecked, since the values may be traced."""
        own = {name: parameters[name] for name in _numbers_of(self.rule)}
        if isinstance(self.rule, FunctionRule):
            return replaced(self.rule, parameters=self.rule.parameters | own)
        return replaced(self.rule, **own)


class BernoulliStart(eqx.Module):
    closure: Closure
    states: int = eqx.field(static=True)

    def __call__(self, initial_density: Array) -> Variables:
        shares = Bernoulli(initial_density).of_each(self.states)
        each = shares * np.ones((self.closure.classes.number, 1))
        return _start(self.closure, self.closure.uncorrelated(each))


class MeanField(ODE):
    """What `mean_field` gives. Printing it shows its equations.

    Its variables are the `shares` of the states, or of the `pairs` of states at the two ends of a
    link, and the `entries` into each state so far, per site. Where sites differ in degree, the
    first two have an axis `degree`.
    """

    derivative: AveragedRule
    #: What the equations make of the model's space.
    assumptions: tuple[str, ...] = eqx.field(static=True, default=())
    #: The model's space and its start, in words.
    _space: str = eqx.field(static=True, default="")
    _start: str = eqx.field(static=True, default="")

    may_jump = False

    def __init__(self, model: Model, closure: Closure, assumptions: tuple[str, ...]) -> None:
        rule, values = model.rule, _numbers_of(model.rule)
        start: Any
        if isinstance(model.initial, Bernoulli) and _START not in values:
            start = BernoulliStart(replaced(closure, table=None), rule.states)
            values[_START] = model.initial.p
        else:
            starting = degrees.starting_pairs if closure.has_pairs else degrees.starting_shares
            start = _start(closure, starting(model, closure.classes))
        by_degree = ("degree",) * (closure.classes.number > 1)
        dims = {"shares": (*by_degree, "value"), "counts": ("value",), ENTRIES: ("value",)}
        coords: dict[str, Any] = {"value": np.arange(rule.states)}
        if rule.state_names:
            coords[state_names.COORDINATE] = "value", rule.state_names
        if by_degree:
            coords["degree"] = closure.classes.degrees
        if closure.has_pairs:
            dims["pairs"] = (*by_degree, "value", "neighbor_value")
            coords["neighbor_value"] = coords["value"]
        super().__init__(
            AveragedRule(at_first(rule), closure),
            start,
            dict.fromkeys(values, 0.0),
            name=model.name and f"mean field of {model.name}",
            outputs=outputs.outputs_of(model, closure),
            recorded=["density", "counts", "shares"],
            dims=dims,
            coords=coords,
        )
        # The rule has checked them. Unlike those of other ODEs they may be whole or infinite.
        self.parameters = values
        self.assumptions = assumptions
        self._space, self._start = model.space.describe(), model.initial.describe()
        self._check_parameters()
        self._check_outcomes()

    @property
    def synchronous(self) -> bool:
        """Whether it is a map from each whole time to the next."""
        return self.derivative.closure.table.per_update

    @property
    def approximation(self) -> str:
        """Its name, such as "mean field" or "synchronous pair approximation"."""
        kind = "pair approximation" if self.derivative.closure.has_pairs else "mean field"
        return "synchronous " * self.synchronous + kind

    @property
    def rule(self) -> Rule:
        """The model's rule, with the present values of the parameters."""
        return self.derivative.rule_at(self.parameters)

    @property
    def title(self) -> str:
        return self.name or self.describe()

    @property
    def usual_method(self) -> str:  # type: ignore[override]
        return "synchronous" if self.synchronous else ODE.usual_method

    @property
    def compared_methods(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("synchronous",) if self.synchronous else ODE.compared_methods

    def with_start(self, **values: object) -> Self:
        raise NotSupportedError(
            "A mean field starts as its model does. Derive it from a model with another start."
        )

    def method(self, method: object) -> Method:
        """A map is one Euler step of length 1, since its derivative is the change in a step."""
        self._check_code()
        is_named = isinstance(method, str) and spelling(method) == "synchronous"
        if is_named and not self.synchronous:
            raise NotSupportedError(
                "These are the equations of continuous time. For the map of synchronous updating, "
                "use mean_field(model, synchronous=True)."
            )
        found = FixedStep("euler", 1) if is_named else super().method(method)
        is_map = isinstance(found, FixedStep) and found.family == "euler"
        if self.synchronous and not (is_map and (checks.is_traced(found) or found.step == 1)):  # type: ignore[attr-defined]
            raise NotSupportedError(
                f"The {self.approximation} is a map, so it runs under 'synchronous' and not under "
                f"{found.family}."
            )
        return found

    def with_parameters(self, **values: object) -> Self:
        """The same equations with other values, which the rule checks unless they are traced."""
        if stray := values.keys() - self.parameters.keys():
            raise unknown(f"parameter of the {self.approximation}", min(stray), self.parameters)
        changed = dict(self.parameters)
        if _START in values and isinstance(self.start, BernoulliStart):
            start = Bernoulli(values.pop(_START))  # type: ignore[arg-type]
            start.check_states(self.start.states)
            changed[_START] = start.p
        rule = self.rule.with_parameters(**values) if values else self.rule
        derivative = replaced(self.derivative, rule=at_first(rule))
        found = replaced(self, derivative=derivative, parameters=changed | _numbers_of(rule))
        found._check_parameters()
        if not rule.built_in:
            # Only a built-in rule is sure to check its parameters.
            found._check_outcomes()
        return found

    def describe(self) -> str:
        return f"{self.approximation} of {self.rule.describe()}"

    def descriptions(self) -> dict[str, str]:
        start = self._start
        if isinstance(self.start, BernoulliStart):
            start = Bernoulli(self.parameters[_START]).describe()
        return {
            "name": self.title,
            "model": f"the {self.describe()} on the {self._space}, from {start}",
            "equations": self.describe(),
            "space": self._space,
            "start": start,
            "assumptions": " ".join(self.assumptions),
        }

    def equations(self) -> str:
        """As text, with the names of the parameters if the equations are linear in them."""
        self._check_outcomes()
        values = at_first(_numbers_of(self.rule))
        lines = formulas.written_out(
            self.derivative.closure, lambda own: self.derivative.rule_at(values | own), values
        )
        when = ", at time 0" * bool(self.series)
        return "\n".join([f"The {self.describe()}{when}.", *self.assumptions, *lines])

    def fixed_points(self) -> "xr.Dataset":
        """The fixed points that Newton's method finds from many starts, along `point`.

        Each has its `density` and `shares`, its `stability`, and the `growth` of its least stable
        perturbation: a rate, or for a map the factor in one step. One that is not `isolated` stands
        for a continuum of fixed points.
        """
        import xarray as xr

        if self.series:
            raise NotSupportedError(
                "A parameter follows a series, so the equations have no fixed points. Give it one "
                "value, with with_parameters."
            )
        self._check_outcomes()
        closure, dims = self.derivative.closure, dict(self.dims)
        points = fixed_points.find(closure, self.rule)
        variables = np.array([point.variables for point in points])
        shares = variables.sum(-1) if closure.has_pairs else variables
        found: dict[str, Any] = {
            "density": ("point", shares[:, :, 1:].sum(2) @ closure.classes.shares),
            **{
                name: ("point", [getattr(point, name) for point in points])
                for name in ("stability", "growth", "isolated")
            },
        }
        for name, values in {"shares": shares, outputs.variable_name(closure): variables}.items():
            found[name] = ("point", *dims[name]), [outputs.as_shown(closure, v) for v in values]
        coords = {name: (axis, list(labels)) for name, axis, labels in self.coords}
        return xr.Dataset(found, coords, self.descriptions()).sortby("density")

    def __str__(self) -> str:
        return self.equations()

    def __repr__(self) -> str:
        return f"<{self.descriptions()['model']}>"

    def _check_parameters(self) -> None:
        if varying.find(self.parameters, varying.PerSite):
            raise NotSupportedError("A parameter of a mean field cannot differ between sites.")
        for series in self.series if self.synchronous else ():
            between_steps = not checks.is_traced(series.times) and np.any(series.times % 1)
            if series.between != "hold" or between_steps:
                raise NotSupportedError(
                    f"The {self.approximation} takes a series only if it holds each value from "
                    "one whole time to another."
                )

    def _check_code(self) -> None:
        """The neighbourhoods suit the rule as it was, and may not suit what it does now."""
        if self.derivative.rule.built_in:
            return
        try:
            self.derivative.closure.table.rule_info.fingerprint.verify_if_touched()
        except InputError as error:
            raise InputError(
                f"The rule reads a global variable that has changed since its {self.approximation} "
                "was derived. Call mean_field again, or make that value a parameter of the rule."
            ) from error

    def _check_outcomes(self) -> None:
        """In compiled code a fault shows only as NaN, so this looks for one and names it."""
        self._check_code()
        if checks.is_traced(self.parameters):
            return
        rule = at_first(self.rule)
        with jax.enable_x64(True):
            changes = changes_of(self.derivative.closure.table, rule)
        if not checks.is_traced(changes) and (fault := int(np.asarray(changes.fault).min())) < 0:
            message = faults.message(fault, rule.describe(), rule.states)
            raise RunError(f"{message} A mean field takes in every possible neighbourhood.", fault)


def at_first(tree: Any) -> Any:
    """With the value that each series has at the start in its place, and floats as arrays."""

    def first(series: Series) -> Any:
        if checks.is_traced(series):
            return series.values[0]
        return np.asarray(series.at(np.nextafter(np.zeros(()), 1)), float)

    return _as_arrays(varying.substitute(tree, Series, first))


def _as_arrays(tree: Any) -> Any:
    """A plain float would be a constant in compiled code."""
    return varying.substitute(tree, float, np.asarray)


def _numbers_of(rule: Rule) -> dict[str, Any]:
    """The parameters that are traced. The others decide the form of the equations."""
    stored = {field.name for field in dataclasses.fields(rule) if not field.metadata.get("static")}
    return {
        name: _as_arrays(value)
        for name, value in rule.parameter_values().items()
        if isinstance(rule, FunctionRule) or name in stored
        if eqx.is_array(value) or isinstance(value, float | varying.Varying) or has_arrays(value)
    }


def _start(closure: Closure, variables: Any) -> Variables:
    entries: Any = np.zeros(variables.shape[-1])
    return {outputs.variable_name(closure): outputs.as_shown(closure, variables), ENTRIES: entries}
