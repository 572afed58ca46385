"""Observables by name, and the names and coordinates that they bring to a result."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca.errors import InputError, choice
from jaxca.model import Model
from jaxca.observables import accumulated, instantaneous, spins
from jaxca.observables.accumulated import EventCount
from jaxca.observables.base import Observable
from jaxca.observables.energy import Energy
from jaxca.observables.functions import Function, OfRule
from jaxca.observables.subclasses import prepared

Source = str | Observable | Callable[..., ArrayLike]
#: What `observe=` takes.
Observed = Source | Mapping[str, Source] | Iterable[Source | Mapping[str, Source]]

_BASIC: dict[str, Observable] = {
    "density": instantaneous.Density(),
    "population": instantaneous.Population(),
    "reached_edge": accumulated.ReachedEdge(),
    "counts": instantaneous.Counts(),
    "activity": instantaneous.Activity(),
    "opportunities": EventCount(accumulated.Opportunities(), per_site=False),
    "changes": EventCount(accumulated.Changes(), per_site=False),
    "opportunities_per_site": EventCount(accumulated.Opportunities(), per_site=True),
    "changes_per_site": EventCount(accumulated.Changes(), per_site=True),
    "moves": EventCount(accumulated.Moves(), per_site=False),
    "moves_per_site": EventCount(accumulated.Moves(), per_site=True),
    "current": accumulated.Current(),
    **{f"current_{axis}": accumulated.Current(axis) for axis in "xyz"},
    "mean": instantaneous.Mean(),
    "time_average": accumulated.TimeAverage(),
    "correlation": instantaneous.Correlation(),
    "agreement": instantaneous.Agreement(),
    "state": instantaneous.State(),
}
# These are words that a field may well be called, and a field of such a name takes their place.
_STRUCTURE: dict[str, Observable] = {
    "magnetization": spins.Magnetization(),
    "abs_magnetization": spins.Magnetization(absolute=True),
    "energy": Energy(),
    "interface_density": spins.InterfaceDensity(),
}
BUILT_IN = _BASIC | _STRUCTURE

_TAKEN = {"realization", "time", "absorption_time", "censored"}
_RESERVED = _TAKEN | {"value"}


def named(model: Model) -> dict[str, Observable]:
    """All that can be observed by name."""
    known = _BASIC | {name: OfRule(name, model) for name in model.rule.observables}
    for field in model.rule.fields:
        if field in known:
            raise InputError(f"The field {field!r} has the name of an observable. Rename it.")
        known |= {field: instantaneous.State(field), f"mean_{field}": instantaneous.Mean(field)}
    return _STRUCTURE | known


def resolve(observe: object, model: Model) -> dict[str, Observable]:
    """Observables by name, from a name, a function, a mapping of names to these, or a list."""
    resolved: dict[str, Observable] = {}
    known = named(model)
    for label, source in _labelled(observe):
        if isinstance(source, Observable):
            name = label or type(source).__name__.lower()
            observable = prepared(name, source, model)
        elif isinstance(source, type) and issubclass(source, Observable):
            raise InputError(f"Observe an instance of the class, as in {source.__name__}().")
        elif callable(source):
            name = label or user_code.name_of(source)
            observable = Function(name, source, model)
        else:
            built_in = choice("observable", source, known)
            name = label or built_in
            observable = known[built_in]
        if name in resolved or name in _RESERVED or name in model.space.dims:
            raise InputError(
                f"The name {name!r} is already taken in the result. Name each observable, as "
                "in observe={'first': f, 'second': g}."
            )
        _check_fits_netcdf(name)
        resolved[name] = observable
    coordinates(resolved, model)
    return resolved


def coordinates(observables: Mapping[str, Observable], model: Model) -> dict[str, np.ndarray]:
    """The coordinates along the observables' own axes. Axes with one name must be the same."""
    found: dict[str, np.ndarray] = {}
    for name, observable in observables.items():
        for axis, labels in observable.axes(model).items():
            _check_fits_netcdf(axis)
            if axis in _TAKEN or axis in observables or axis in model.space.dims:
                raise InputError(
                    f"{name} has an axis {axis!r}, a name that is taken in the result. Rename it."
                )
            if not np.array_equal(found.setdefault(axis, np.asarray(labels)), labels):
                raise InputError(
                    f"{name} and another observable have different coordinates along {axis!r}. "
                    "Give one of the axes another name."
                )
    return found


def _labelled(observe: object) -> list[tuple[str | None, object]]:
    if isinstance(observe, str | Mapping) or not isinstance(observe, Iterable):
        observe = [observe]
    pairs: list[tuple[str | None, object]] = []
    for item in observe:
        pairs.extend(item.items() if isinstance(item, Mapping) else [(None, item)])
    return pairs


def _check_fits_netcdf(name: object) -> None:
    if not isinstance(name, str) or "/" in name or name != name.strip():
        raise InputError(f"{name!r} cannot name a variable in a netCDF file.")
