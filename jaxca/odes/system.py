"""`ODE`: a system of ordinary differential equations, with its parameters and its start."""

import inspect
import math
import types
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import parameters as varying
from jaxca import streams
from jaxca._support import caching, checks, doubles, user_code
from jaxca.errors import InputError, unknown
from jaxca.odes import methods
from jaxca.odes.methods import Method
from jaxca.rules.pytrees import checked_pytree, describe_pytree, is_piece_of_model, is_pytree
from jaxca.spaces.labels import replaced

#: The value of each variable, by name.
Variables = dict[str, Array]

#: Results use these names for their own dimensions.
RESERVED = ("time", "realization", "method", "schedule")
INITIAL = "initial_"
_NO_DEFAULT = inspect.Parameter.empty


class ODE(eqx.Module):
    """The equations dy/dt = `derivative(t, y, **parameters)`, from `start` at time 0.

    `y` and the result map the names of the variables to numbers or arrays. `start` is such a
    mapping, or a function that returns one. That function may take any of the parameters by name,
    and `key` if it draws random numbers.

    The parameters are the other arguments of the two functions. `parameters` gives the values of
    those that have no default, or replaces defaults. A value is a number, an array, a pytree or a
    `Series`.

    `outputs` are named functions `(t, y, **parameters)`, which can be observed like variables.
    `recorded` says what is observed by default, which is otherwise every variable and output.
    `dims` names the axes of those that are arrays, and `coords` labels the axes, as in xarray.
    """

    derivative: Callable[..., Mapping[str, Any]]
    start: Any
    parameters: dict[str, Any]
    outputs: dict[str, Callable[..., Any]]
    recorded: tuple[str, ...] | None = eqx.field(static=True)
    name: str | None = eqx.field(static=True)
    dims: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)
    coords: tuple[tuple[str, str, tuple[Hashable, ...]], ...] = eqx.field(static=True)
    arguments: "_Arguments" = eqx.field(static=True)
    #: Of the user's code, once it is about to be compiled.
    digests: tuple[user_code.Fingerprint, ...] = eqx.field(static=True, default=())

    #: Whether to look for thresholds in the derivative, and to warn of what they can do.
    may_jump: ClassVar[bool] = True
    #: The method to use where none is named, and those to compare.
    usual_method: ClassVar[str] = "adaptive"
    compared_methods: ClassVar[tuple[str, ...]] = (
        *("euler:0.1", "implicit-euler:0.1", "heun:0.1", "rk4:0.1", "adaptive"),
    )

    # Equinox would wrap each method in a new module whenever it is used, which costs a sweep more
    # than solving the equations does.
    __getattribute__ = object.__getattribute__

    def __init__(
        self,
        derivative: Callable[..., Mapping[str, Any]],
        start: Mapping[str, object] | Callable[..., Mapping[str, Any]],
        parameters: Mapping[str, object] | None = None,
        *,
        name: str | None = None,
        outputs: Mapping[str, Callable[..., Any]] | None = None,
        recorded: Sequence[str] | None = None,
        dims: Mapping[str, str | Sequence[str]] | None = None,
        coords: Mapping[str, Any] | None = None,
    ) -> None:
        if not callable(derivative):
            raise InputError(
                "An ODE's derivative is a function derivative(t, y, **parameters), not "
                f"{type(derivative).__name__}."
            )
        if not isinstance(name, str | None):
            raise InputError(f"A model's name is text, not {name!r}.")
        if not isinstance(parameters, Mapping | None):
            raise InputError("An ODE's parameters map names to values, as in {'beta': 0.3}.")
        self.derivative = derivative
        self.start = start if callable(start) else _checked_start(start)
        self.name = name
        self.arguments, values = _bind(derivative, start, dict(parameters or {}))
        self.parameters = {key: _as_parameter(key, value) for key, value in values.items()}
        self.dims = tuple(
            (key, (axes,) if isinstance(axes, str) else tuple(axes))
            for key, axes in (dims or {}).items()
        )
        self.coords = tuple(_coordinate(key, labels) for key, labels in (coords or {}).items())
        self.outputs = dict(outputs or {})
        self.recorded = None if recorded is None else tuple(np.atleast_1d(recorded).tolist())

    def method(self, method: object) -> Method:
        """The method that a name stands for. A subclass may refuse some, or know other names."""
        return methods.resolve(method)

    def parameter_values(self) -> dict[str, Any]:
        return dict(self.parameters)

    def with_parameters(self, **values: object) -> Self:
        """The same equations with other values, which may be traced, for some parameters."""
        if stray := values.keys() - self.parameters.keys():
            raise unknown(f"parameter of {self.title}", min(stray), self.parameters)
        for key, value in values.items():
            if isinstance(value, str) and eqx.is_array(self.parameters[key]):
                raise InputError(f"The parameter {key} is a number, and not the text {value!r}.")
        changed = {key: _as_parameter(key, value) for key, value in values.items()}
        return replaced(self, parameters=self.parameters | changed)

    def with_start(self, **values: object) -> Self:
        """The same equations with other starting values for some variables."""
        if callable(self.start):
            raise InputError(
                f"The start of {self.title} is a function. Vary one of its parameters."
            )
        if stray := values.keys() - self.start.keys():
            raise unknown(f"variable of {self.title}", min(stray), self.start)
        return replaced(self, start=_checked_start(self.start | values))

    def settings(self) -> dict[str, Any]:
        """The parameters, and as `initial_x` the start of each variable x that is one number."""
        if callable(self.start):
            return self.parameter_values()
        starts = {f"{INITIAL}{name}": v for name, v in self.start.items() if not np.ndim(v)}
        return starts | self.parameter_values()

    def with_settings(self, values: Mapping[str, object]) -> Self:
        if values.keys() <= self.parameters.keys():
            return self.with_parameters(**values) if values else self
        if stray := values.keys() - self.settings().keys():
            raise unknown(f"setting of {self.title}", min(stray), self.settings())
        own = {name: value for name, value in values.items() if name in self.parameters}
        starts = {n.removeprefix(INITIAL): v for n, v in values.items() if n not in own}
        ode = self.with_start(**starts)
        return ode.with_parameters(**own) if own else ode

    @property
    def title(self) -> str:
        return self.name or user_code.name_of(self.derivative)

    @property
    def is_random(self) -> bool:
        """Whether realizations differ, which they can only by their start."""
        return self.arguments.takes_key

    @property
    def series(self) -> list[varying.Series]:
        return varying.find(self, varying.Series)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each variable, in the order in which the start names them."""
        names: list[str] = []

        def start() -> Variables:
            values = self.initial(streams.BLANK_KEYS)
            names.extend(values)
            return values

        with jax.enable_x64(True):
            found = jax.eval_shape(start)
        return {name: found[name].shape for name in self.arguments.variables or names}

    def initial(self, keys: streams.Keys | None = None) -> Variables:
        """The start of the realization that has these keys. Call this in 64-bit mode."""
        if not callable(self.start):
            return {name: jnp.asarray(value, np.float64) for name, value in self.start.items()}
        now = self._at(0.0, 0.0).parameters
        named = {name: now[name] for name in self.arguments.of_start}
        if self.is_random:
            if keys is None:
                raise InputError(f"The start of {self.title} is random, so it needs a seed.")
            named["key"] = jax.random.wrap_key_data(jnp.asarray(keys.start[0]), impl="threefry2x32")
        what = f"The start of {self.title}"
        with streams.fixed_settings(), user_code.present_code(), user_code.explained(what):
            values = self.start(**named)
            _check_names(values)
            return {name: _real(what, name, value) for name, value in values.items()}

    def rates(self, t: Any, y: Variables, since: Any = None) -> Variables:
        """The derivative of each variable. Call this in 64-bit mode.

        Each series is read on the piece that holds just after the time `since`, by default `t`.
        """
        now = self._at(t, t if since is None else since)
        what = f"The derivative {user_code.name_of(self.derivative)}"
        named = {name: now.parameters[name] for name in self.arguments.of_derivative}
        y = self._in_order(y)
        with user_code.present_code(), user_code.explained(what, _usage(y)):
            found = now.derivative(t, dict(y), **named)
            if not isinstance(found, Mapping) or found.keys() != y.keys():
                given = f"has {list(found)}" if isinstance(found, Mapping) else "is no mapping"
                raise InputError(
                    f"{what} must return a mapping with the names {list(y)}. Its result {given}."
                )
            rates = {name: _real(what, name, found[name]) for name in y}
        for name, rate in rates.items():
            if rate.shape not in ((), jnp.shape(y[name])):
                raise InputError(
                    f"{what} gives {name} the shape {rate.shape}, but the variable has the shape "
                    f"{jnp.shape(y[name])}."
                )
        return {name: jnp.broadcast_to(rate, jnp.shape(y[name])) for name, rate in rates.items()}

    def measure(self, function: Callable[..., Any], t: Any, y: Variables) -> Array:
        """`function(t, y, …)`, with the parameters that it names. Call this in 64-bit mode."""
        what = f"The observable {user_code.name_of(function)}"
        # As for events, a held value governs up to and including the next time of its series.
        now = self._at(t, t * (1 - 1e-15)).parameters
        names, takes_any = _keywords(function, 2)
        named = {name: value for name, value in now.items() if takes_any or name in names}
        y = self._in_order(y)
        with user_code.present_code(), user_code.explained(what, _usage(y)):
            return _real(what, "its result", doubles.widened(function)(t, y, **named))

    def equations(self) -> str | None:
        """As formulas, if jaxca derived them. Those that the user wrote are known only as code."""
        return None

    def describe(self) -> str:
        values = (f"{name}={_shown(value)}" for name, value in self.parameters.items())
        return f"{user_code.name_of(self.derivative)}({', '.join(values)})"

    def descriptions(self) -> dict[str, str]:
        """The whole model in words, and each of its parts."""
        if callable(self.start):
            start = f"the function {user_code.name_of(self.start)}"
        else:
            names = self.arguments.variables
            start = ", ".join(f"{name}={checks.show(self.start[name])}" for name in names)
        equations = self.describe()
        return {
            "name": self.name or equations,
            "model": f"the differential equations {equations}, from {start}",
            "equations": equations,
            "start": start,
        }

    def _in_order(self, y: Variables) -> Variables:
        """JAX sorts the names, after which `S, I = y.values()` would swap the two."""
        return {name: y[name] for name in self.arguments.variables or self.shapes()}

    def _at(self, t: Any, since: Any) -> Self:
        now = varying.substitute(self, varying.Series, lambda series: _value(series, t, since))
        return doubles.widened(now)


class _Arguments(NamedTuple):
    """Which parameters each of the two functions takes."""

    of_derivative: tuple[str, ...]
    of_start: tuple[str, ...]
    takes_key: bool
    #: In the user's order, which JAX does not keep. Empty if the start is a function.
    variables: tuple[str, ...]


def _bind(
    derivative: Callable[..., object], start: Any, given: dict[str, object]
) -> tuple[_Arguments, dict[str, object]]:
    own, takes_any = _keywords(derivative, 2)
    starting = dict(_keywords(start, 0)[0]) if callable(start) else {}
    takes_key = "key" in starting
    starting.pop("key", None)
    values = starting | own
    for name in starting.keys() & own.keys() - given.keys():
        if own[name] is _NO_DEFAULT:
            values[name] = starting[name]
        elif starting[name] is not _NO_DEFAULT and not eqx.tree_equal(starting[name], own[name]):
            raise InputError(f"The derivative and the start have different defaults for {name}.")
    if not takes_any and (stray := given.keys() - values.keys()):
        raise unknown(f"parameter of {user_code.name_of(derivative)}", min(stray), values)
    values = {name: values[name] for name in (*own, *starting)} | given
    for name, value in values.items():
        if value is _NO_DEFAULT:
            raise InputError(
                f"The parameter {name} has no value. Give it a default, or pass "
                f"parameters={{{name!r}: ...}}."
            )
    variables = () if callable(start) else tuple(start)
    arguments = _Arguments(
        tuple(values if takes_any else own), tuple(starting), takes_key, variables
    )
    return arguments, values


def _keywords(function: Callable[..., object], skipped: int) -> tuple[dict[str, object], bool]:
    """The arguments after the first few, with their defaults, and whether it takes any others."""

    def read() -> tuple[dict[str, object], bool]:
        listed = list(inspect.signature(function).parameters.values())
        kinds = inspect.Parameter
        positional = [item for item in listed if item.kind <= kinds.VAR_POSITIONAL]
        if len(positional) < skipped and not any(p.kind == kinds.VAR_POSITIONAL for p in listed):
            raise InputError(
                f"The function {user_code.name_of(function)} must take the time and the "
                "variables first, as in function(t, y, beta=0.3)."
            )
        named = (kinds.POSITIONAL_OR_KEYWORD, kinds.KEYWORD_ONLY)
        leading = positional[:skipped]
        found = {p.name: p.default for p in listed if p.kind in named and p not in leading}
        return found, any(item.kind == kinds.VAR_KEYWORD for item in listed)

    # A sweep may make an ODE for each of many points.
    is_plain = isinstance(function, types.FunctionType) and function.__closure__ is None
    return caching.cached((_keywords, function, skipped), read) if is_plain else read()


def _as_parameter(name: str, value: Any) -> object:
    if type(value) in (float, int, np.float64) and math.isfinite(value):
        return np.array(value, np.float64)
    if isinstance(value, varying.PerSite):
        raise InputError(f"An ODE has no sites, so give {name} as an array and not as a PerSite.")
    if hasattr(value, "iloc") and value.ndim == 1:
        raise InputError(f"{name} could be a series or an array. Wrap it in Series, or np.asarray.")
    if is_pytree(value):
        return checked_pytree(name, value)
    if isinstance(value, bool | str | None) or callable(value) or is_piece_of_model(value):
        return value
    if checks.is_traced(value):
        return value
    # A single number is real however it is written. An array of whole numbers may be an index.
    return varying.as_array(name, value) if np.ndim(value) else checks.numbers(name, value)


def _coordinate(name: str, given: Any) -> tuple[str, str, tuple[Hashable, ...]]:
    """Its name, its axis and its labels. A pair (axis, labels) lies along another axis."""
    is_pair = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[1]) == 1
    axis, labels = given if is_pair else (name, given)
    return name, axis, tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)


def _checked_start(start: Any) -> dict[str, object]:
    _check_names(start)
    for name, value in start.items():
        if callable(value):
            raise InputError(
                f"The start of {name} is a function. Make the whole start one function, which "
                "returns the value of each variable."
            )
    return {
        name: value if checks.is_traced(value) else checks.numbers(f"The start of {name}", value)
        for name, value in start.items()
    }


def _check_names(start: object) -> None:
    if not isinstance(start, Mapping) or not start:
        raise InputError(
            "An ODE's start maps the name of each variable to its value, as in {'x': 1.0}."
        )
    for name in start:
        if not isinstance(name, str) or not name or name in RESERVED:
            raise InputError(
                f"A variable cannot be named {name!r}. A name is text, and none of: "
                f"{', '.join(RESERVED)}."
            )


def _usage(y: Variables) -> str:
    return f"it gets the time first, and then a dict of the variables {list(y)}"


def _real(what: str, name: str, value: Any) -> Array:
    array = jnp.asarray(value)
    if jnp.iscomplexobj(array):
        raise InputError(
            f"{what} gives {name} a complex value. Use variables for its real and imaginary parts."
        )
    return array.astype(np.float64)


def _value(series: varying.Series, t: Any, since: Any) -> Array:
    """The piece of a series that begins at or before `since`, continued to the time `t`."""
    times, values = (jnp.asarray(part, np.float64) for part in (series.times, series.values))
    last = len(times) - (2 if series.between == "linear" else 1)
    row = jnp.clip(jnp.searchsorted(times, since, side="right") - 1, 0, last)
    if series.between == "hold":
        return values[row]
    share = (t - times[row]) / (times[row + 1] - times[row])
    return values[row] + share * (values[row + 1] - values[row])


def _shown(value: Any) -> str:
    if eqx.is_array(value):
        return checks.show(value)
    if is_piece_of_model(value) and hasattr(value, "describe"):
        return str(value.describe())
    if is_pytree(value):
        return describe_pytree(value)
    return user_code.name_of(value) if callable(value) else repr(value)
