"""What is recorded of a solution: variables, the ODE's outputs, and functions of the user's."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import Array

from jaxca import streams
from jaxca._support import checks, thresholds, user_code
from jaxca._support.labelled_items import labelled
from jaxca._support.user_code import Fingerprint
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.odes.methods import Adaptive, Method
from jaxca.odes.system import ODE, RESERVED, Variables
from jaxca.spaces.labels import replaced

#: The name of a variable or an output, or a function `(t, y, **parameters)`.
Source = str | Callable[..., Any]
Shapes = Mapping[str, tuple[int, ...]]
EQUATIONS = "code of the equations"


class Measure(NamedTuple):
    """One observable of an ODE, checked against it."""

    source: Source
    shape: tuple[int, ...]
    #: The labels along each axis, if the axes have names.
    axes: dict[str, np.ndarray]
    #: How many numbers the variables of the ODE have.
    numbers: int
    #: Of all the user's code that its value depends on, by what results call each piece.
    code: dict[str, Fingerprint]
    #: Whether the time goes through a hard threshold in the derivative.
    has_switches: bool = False


def names(ode: ODE) -> list[str]:
    """All that can be observed by name."""
    variables = list(ode.shapes())
    for name in ode.outputs:
        if name in variables or name in RESERVED:
            raise InputError(f"The name {name!r} of an output is already taken in the result.")
    return [*variables, *ode.outputs]


def resolve(observe: object, ode: ODE) -> dict[str, Measure]:
    """Observables by name, from a name, a function, a mapping of names to these, or a list."""
    known, shapes = names(ode), ode.shapes()
    if stray := dict(ode.dims).keys() - set(known):
        raise InputError(f"dims names {min(stray)!r}, which is no variable or output of the ODE.")
    y = _blank(shapes)
    numbers = sum(value.size for value in y.values())
    code = {EQUATIONS: digest_of_equations(ode, ode.derivative, shapes)}
    if callable(ode.start):
        code["code of the start"] = _traced("The start", ode, ode.start, _start, None)[0]
    has_switches = ode.may_jump and _has_switches(ode, y)
    found: dict[str, Measure] = {}
    for label, source in labelled(observe):
        if isinstance(source, str):
            # As for a lattice model, incidence:infected is incidence_infected in the result.
            spelt = source.replace(":", "_") if source.startswith("incidence:") else source
            source = source if source in known else choice("observable", spelt, known)
        elif not callable(source):
            raise InputError(
                "An observable of an ODE is the name of a variable or an output, or a function "
                f"(t, y, **parameters), and not a {type(source).__name__}."
            )
        name = label or (source if isinstance(source, str) else user_code.name_of(source))
        if not isinstance(name, str) or name in found or name in RESERVED or "/" in name:
            raise InputError(
                f"The name {name!r} is already taken in the result, or cannot be in one. Name "
                "each observable, as in observe={'first': f, 'second': g}."
            )
        if isinstance(source, str) and source in shapes:
            shape, own = shapes[source], {}
        else:
            function = ode.outputs[source] if isinstance(source, str) else source
            digest, shape = _traced(
                f"The observable {name}",
                ode,
                function,
                lambda ode, t, y, source=source: value(ode, source, t, y),
                y,
            )
            own = {f"code of {name}": digest}
        axes = _axes(ode, source, shape) if isinstance(source, str) else {}
        found[name] = Measure(source, shape, axes, numbers, code | own, has_switches)
    if taken := found.keys() & {axis for item in found.values() for axis in item.axes}:
        raise InputError(f"{min(taken)} is the name of both an observable and an axis.")
    return found


def value(ode: ODE, source: Source, t: Array, y: Variables) -> Array:
    """Call this in 64-bit mode."""
    if not isinstance(source, str):
        return ode.measure(source, t, y)
    return y[source] if source in y else ode.measure(ode.outputs[source], t, y)


def check_for_pulses(method: Method, observed: Mapping[str, Measure]) -> None:
    """No estimate of the error shows a pulse that lies between all the stages of a step."""
    if not isinstance(method, Adaptive) or not any(item.has_switches for item in observed.values()):
        return
    if not checks.is_traced(method.max_step) and np.isinf(method.max_step):
        raise NotSupportedError(
            "The derivative has a threshold in the time, and a long adaptive step can pass over a "
            "pulse without a sign. Give such an input as a Series, or keep the steps shorter than "
            f"any pulse, as in '{method.family}:max_step=0.1'."
        )


def digest_of_equations(ode: ODE, source: object, shapes: Shapes) -> Fingerprint:
    """`source` is the user's own function, and the variables have these shapes."""
    return _traced("The ODE", ode, source, _rates, _blank(shapes))[0]


def code_of(observed: Mapping[str, Measure]) -> dict[str, Fingerprint]:
    return {part: digest for item in observed.values() for part, digest in item.code.items()}


def with_code(ode: ODE, observed: Mapping[str, Measure]) -> ODE:
    """With the digests in its structure, so that no code compiled for other globals is reused."""
    return replaced(ode, digests=tuple(code_of(observed).values()))


def _has_switches(ode: ODE, y: Any) -> bool:
    def rates(t: Array, since: Array, y: Variables) -> Variables:
        return ode.rates(t, y, since)

    # A series is looked up by `since`, and the steps end at its times.
    nothing = frozenset[str]()
    names = frozenset(["t"]), nothing, dict.fromkeys(y, nothing)
    with jax.enable_x64(True):
        return bool(thresholds.follow(rates, (np.zeros(()), np.zeros(()), y), names)[1])


def _blank(shapes: Shapes) -> dict[str, jax.ShapeDtypeStruct]:
    return {name: jax.ShapeDtypeStruct(shape, np.float64) for name, shape in shapes.items()}


def _rates(ode: ODE, t: Array, y: Variables) -> Variables:
    return ode.rates(t, y)


def _start(ode: ODE, t: Array, y: None) -> Variables:
    return ode.initial(streams.BLANK_KEYS)


def _traced(
    what: str, ode: ODE, source: object, function: Callable[..., Any], y: Any
) -> tuple[Fingerprint, tuple[int, ...]]:
    """The digest of `function(ode, t, y)` at any values of the numbers, and its shape."""
    arrays, rest = eqx.partition(ode, eqx.is_array)
    leaves, structure = jax.tree.flatten(arrays)
    shapes: list[tuple[int, ...]] = []

    def call(leaves: list[Array], t: Array, y: Any) -> Any:
        result = function(eqx.combine(jax.tree.unflatten(structure, leaves), rest), t, y)
        shapes.append(getattr(result, "shape", ()))
        return result

    blanks = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    with jax.enable_x64(True):
        digest = user_code.fingerprint(what, call, blanks, np.zeros(()), y, source=source)
    return digest, shapes[0]


def _axes(ode: ODE, name: str, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    dims = dict(ode.dims).get(name)
    if dims is None:
        return {}
    if len(set(dims)) != len(shape) or len(dims) != len(shape) or set(dims) & set(RESERVED):
        raise InputError(f"{name} has the shape {shape}, so it cannot lie along {list(dims)}.")
    labels = {axis: along for key, axis, along in ode.coords if key == axis}
    axes = {
        axis: np.asarray(labels.get(axis, range(length)))
        for axis, length in zip(dims, shape, strict=True)
    }
    if tuple(map(len, axes.values())) != shape:
        lengths = {axis: len(along) for axis, along in axes.items()}
        raise InputError(f"{name} has the shape {shape}, but coords gives the lengths {lengths}.")
    return axes
