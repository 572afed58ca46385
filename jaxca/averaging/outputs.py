"""The observables of a lattice model, as functions of the variables of its mean field."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.averaging.closures import Closure
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables.base import Observable
from jaxca.observables.incidence import Incidence
from jaxca.observables.names import BUILT_IN, usual_name
from jaxca.observables.spins import spin_product
from jaxca.odes.system import Variables
from jaxca.spaces.labels import replaced

#: The variable that counts the entries into each state, per site.
ENTRIES = "entries"


def variable_name(closure: Closure) -> str:
    return "pairs" if closure.has_pairs else "shares"


def in_classes(closure: Closure, y: Variables) -> Array:
    """The main variable with its axis of classes, which it lacks in `y` if there is only one."""
    values = y[variable_name(closure)]
    return values[None] if closure.classes.number == 1 else values


def as_shown(closure: Closure, values: Any) -> Any:
    return values[0] if closure.classes.number == 1 else values


class Output(eqx.Module):
    function: Callable[[Closure, Array], Array] = eqx.field(static=True)
    closure: Closure
    #: The number of sites for a count, and 1 for a share.
    scale: np.ndarray

    def __call__(self, t: Array, y: Variables) -> Array:
        return self.scale * self.function(self.closure, in_classes(self.closure, y))


class IncidenceOutput(eqx.Module):
    state: int = eqx.field(static=True)
    sites: np.ndarray

    def __call__(self, t: Array, y: Variables) -> Array:
        return self.sites * y[ENTRIES][self.state]


def outputs_of(model: Model, closure: Closure) -> dict[str, Callable[..., Array]]:
    # They need nothing of the table, which may be large.
    closure, sites = replaced(closure, table=None), np.array(float(model.space.size))
    found: dict[str, Callable[..., Array]] = {
        name: Output(function, closure, sites if name in _COUNTS else np.ones(()))
        for name, function in _FUNCTIONS.items()
        if name != variable_name(closure)
    }
    for state in range(model.rule.states):
        for label in (str(state), *model.rule.state_names[state : state + 1]):
            found[usual_name(Incidence(label))] = IncidenceOutput(state, sites)
    return found


def name_of(label: str, observable: Observable) -> str:
    """The output that stands for an observable of the lattice model."""
    if isinstance(observable, Incidence):
        return usual_name(observable)
    known = [name for name in _FUNCTIONS if name in BUILT_IN]
    for name in known:
        if eqx.tree_equal(observable, BUILT_IN[name]):
            return name
    raise NotSupportedError(
        f"A mean field has no value for {label}. It has {', '.join(known)} and incidence:STATE."
    )


def _shares(closure: Closure, variables: Array) -> Array:
    return as_shown(closure, closure.shares(variables))


def _overall(closure: Closure, variables: Array) -> Array:
    return closure.overall(variables)


def _density(closure: Closure, variables: Array) -> Array:
    return closure.overall(variables)[1:].sum()


def _mean(closure: Closure, variables: Array) -> Array:
    shares = closure.overall(variables)
    return shares @ jnp.arange(len(shares))


def _magnetization(closure: Closure, variables: Array) -> Array:
    shares = closure.overall(variables)
    return shares[1] - shares[0] if len(shares) == 2 else _abs_magnetization(closure, variables)


def _abs_magnetization(closure: Closure, variables: Array) -> Array:
    shares = closure.overall(variables)
    return spin_product(shares.max(), len(shares))


def _agreement(closure: Closure, variables: Array) -> Array:
    return jnp.trace(closure.links(variables))


def _interface_density(closure: Closure, variables: Array) -> Array:
    return 1 - _agreement(closure, variables)


def _correlation(closure: Closure, variables: Array) -> Array:
    links = closure.links(variables)
    starts, ends = links.sum(1), links.sum(0)
    # In this form nothing cancels when nearly all sites are in one state.
    others = 1 - jnp.eye(len(links))
    spreads = (starts @ others @ starts) * (ends @ others @ ends)
    return (starts @ others @ ends - (links * others).sum()) / jnp.sqrt(spreads)


_FUNCTIONS = {
    "density": _density,
    "population": _density,
    "counts": _overall,
    "shares": _shares,
    "mean": _mean,
    "magnetization": _magnetization,
    "abs_magnetization": _abs_magnetization,
    "agreement": _agreement,
    "interface_density": _interface_density,
    "correlation": _correlation,
}
_COUNTS = ("population", "counts")
