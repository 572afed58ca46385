"""Observables by name, and the names and coordinates that they bring to a result."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import arguments, user_code
from jaxca._support.labelled_items import labelled
from jaxca.errors import InputError, choice, reworded, spelling, unknown
from jaxca.model import Model
from jaxca.observables import (
    accumulated,
    clusters,
    correlations,
    instantaneous,
    memory,
    nodes,
    spins,
    spreading,
)
from jaxca.observables.accumulated import EventCount
from jaxca.observables.base import Observable
from jaxca.observables.energy import Energy
from jaxca.observables.functions import Function, OfRule
from jaxca.observables.incidence import Incidence
from jaxca.observables.on_host import OnHost
from jaxca.observables.options import WithOptions, options_of
from jaxca.observables.subclasses import prepared
from jaxca.observables.time_mean import TimeMean
from jaxca.spaces import grid_of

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
    "pair_correlation": correlations.PairCorrelation(),
    "structure_factor": correlations.StructureFactor(),
    "correlation_length": correlations.CorrelationLength(),
    "autocorrelation": memory.Autocorrelation(),
    "persistence": memory.Persistence(),
    "cluster_sizes": clusters.ClusterSizes(),
    "largest_cluster": clusters.LargestCluster(),
    "spanning": clusters.Spanning(),
    "survival": spreading.Survival(),
    "spread": spreading.Spread(),
}
BUILT_IN = _BASIC | _STRUCTURE

# What a name makes from the values after it: name[:VALUE…][:KEY=VALUE…].
_WITH_OPTIONS: dict[str, type[Observable]] = {
    **{
        name: type(item)
        for name, item in _STRUCTURE.items()
        if isinstance(item, WithOptions) and inspect.signature(type(item)).parameters
    },
    "incidence": Incidence,
}
_TIME_MEAN = "time_mean"
_OF_TIME_MEAN = ("after", "every", "power")
#: The names that mean nothing without a value.
NEED_VALUES = ("incidence:STATE", "time_mean:OBSERVABLE")

_NOT_OBSERVED = {
    "absorption_time": "With stop_at_absorption=True, the result has it.",
    "stopping_time": "With stop_when, the result has it.",
    **dict.fromkeys(
        ("susceptibility", "specific_heat", "binder_cumulant", "autocorrelation_time"),
        "jaxca.statistics works it out from the records of many runs.",
    ),
}
_MOST_VALUES_IN_A_NAME = 4
_TAKEN = {"realization", "time", "absorption_time", "stopping_time", "censored"}
_RESERVED = _TAKEN | {"value"}


def named(model: Model) -> dict[str, Observable]:
    """All that can be observed by name."""
    known = _BASIC | {name: OfRule(name, model) for name in model.rule.observables}
    for field in dict.fromkeys([*model.rule.fields, *cells.column_names(model.blank)[1:]]):
        if field in known:
            raise InputError(f"The field {field!r} has the name of an observable. Rename it.")
        known |= {field: instantaneous.State(field), f"mean_{field}": instantaneous.Mean(field)}
    of_nodes = {key: item for key, item in nodes.of_network(model).items() if key not in known}
    return _STRUCTURE | known | of_nodes


def resolve(observe: object, model: Model) -> dict[str, Observable]:
    """Observables by name, from a name, a function, a mapping of names to these, or a list."""
    resolved: dict[str, Observable] = {}
    known = named(model)
    for label, source in labelled(observe):
        name, observable = _resolved(label, source, model, known)
        if name in resolved or name in _RESERVED or name in _dims(model):
            raise InputError(
                f"The name {name!r} is already taken in the result. Name each observable, as "
                "in observe={'first': f, 'second': g}."
            )
        check_fits_netcdf(name)
        resolved[name] = observable
    coordinates(resolved, model)
    return resolved


def _resolved(
    label: str | None, source: object, model: Model, known: Mapping[str, Observable]
) -> tuple[str, Observable]:
    """One observable as a run of the model takes it, under its label or its usual name."""
    if isinstance(source, type) and issubclass(source, Observable):
        raise InputError(f"Observe an instance of the class, as in {source.__name__}().")
    if callable(source) and not isinstance(source, Observable):
        name = label or user_code.name_of(source)
        return name, _function(name, source, model)
    if not isinstance(source, Observable):
        found, source = _from_text(source, known)
        label = label or found
    if isinstance(source, TimeMean):
        inner = labelled(source.observable)
        if len(inner) != 1:
            raise InputError(f"A time mean is of one observable, not {len(inner)}.")
        inner_name, observable = _resolved(*inner[0], model, known)
        power = "" if source.power == 1 else f"_{source.power}"
        return label or f"{_TIME_MEAN}_{inner_name}{power}", source.of(inner_name, observable)
    name = label or usual_name(source)
    if isinstance(source, WithOptions):
        source = source.in_model(name, model)
    return name, prepared(name, source, model)


def _function(name: str, function: Callable[..., ArrayLike], model: Model) -> Observable:
    try:
        return Function(name, function, model)
    except InputError as error:
        if not isinstance(error.__cause__, jax.errors.JAXTypeError):
            raise
        advice = "To run it as it is, with NumPy or SciPy, wrap it in jaxca.observables.OnHost."
        raise reworded(error, f"{error} {advice}") from error.__cause__


def _from_text(text: object, known: Mapping[str, Observable]) -> tuple[str | None, Observable]:
    """What a name stands for. Unless values follow it, also the name as it is usually spelt."""
    head, *words = (word.strip() for word in str(text).split(":"))
    names = [*known, *_WITH_OPTIONS, _TIME_MEAN]
    if head in _NOT_OBSERVED and head not in names:
        raise InputError(f"{head} is not an observable. {_NOT_OBSERVED[head]}")
    if not isinstance(text, str) or spelling(head) not in map(spelling, names):
        raise unknown("observable", head if words else text, [*known, *NEED_VALUES])
    # The names of two nodes may differ only in their letter case.
    name = head if head in known else choice("observable", head, names)
    if name in known and not words:
        return name, known[name]
    if name == _TIME_MEAN:
        own = [word for word in words if word.partition("=")[0].strip() in _OF_TIME_MEAN]
        inner = ":".join(word for word in words if word not in own)
        if not inner:
            raise InputError("Say what the time mean is of, as in time_mean:density:after=100.")
        return None, _made(name, TimeMean, own, inner)
    if name not in _WITH_OPTIONS:
        raise InputError(
            f"{name} takes no options, but {text!r} gives it some. Those of a time mean need "
            "their names, as in time_mean:density:after=100."
        )
    return None, _made(name, _WITH_OPTIONS[name], words)


def _made(name: str, kind: type[Observable], words: list[str], *first: object) -> Observable:
    signature = inspect.signature(kind)
    texts, keywords = arguments.split(name, words)
    values = [*first, *map(_value, texts)]
    by_name = {
        choice(f"option of {name}", key, signature.parameters): _value(text)
        for key, text in keywords.items()
    }
    try:
        signature.bind(*values, **by_name)
    except TypeError as error:
        written = "".join(
            f":{key.upper()}" if option.kind is not option.KEYWORD_ONLY else f"[:{key}=…]"
            for key, option in signature.parameters.items()
        )
        raise InputError(f"Cannot read the values after {name}. Write {name}{written}.") from error
    return kind(*values, **by_name)


def _value(text: str) -> object:
    """One value, or a list such as 1+2. The command line takes a comma to begin another name."""
    whole = arguments.literal(text)
    if not isinstance(whole, str) or not re.search("[+,]", text):
        return whole
    return [arguments.literal(part) for part in re.split("[+,]", text)]


def usual_name(observable: Observable) -> str:
    """That of a built-in observable with options is followed by their values."""
    if isinstance(observable, OnHost):
        return user_code.name_of(observable.function)
    for name, kind in _WITH_OPTIONS.items():
        if type(observable) is kind:
            return "_".join([name, *map(_in_name, options_of(observable).items())])
    for name, item in _STRUCTURE.items():
        if type(observable) is type(item) and observable == item:
            return name
    return type(observable).__name__.lower()


def _in_name(option: tuple[str, object]) -> str:
    key, value = option
    if isinstance(value, bool):
        return key if value else f"not_{key}"
    parts = value if isinstance(value, tuple) else (value,)
    if len(parts) > _MOST_VALUES_IN_A_NAME:
        return key
    texts = (f"{part:.15g}" if isinstance(part, float) else str(part) for part in parts)
    return re.sub(r"[^\w.]+", "_", "_".join(texts)).strip("_")


def coordinates(observables: Mapping[str, Observable], model: Model) -> dict[str, np.ndarray]:
    """The coordinates along the observables' own axes. Axes with one name must be the same."""
    found: dict[str, np.ndarray] = {}
    for name, observable in observables.items():
        for axis, labels in observable.axes(model).items():
            check_fits_netcdf(axis)
            if axis in _TAKEN or axis in observables or axis in _dims(model):
                raise InputError(
                    f"{name} has an axis {axis!r}, a name that is taken in the result. Rename it."
                )
            if not np.array_equal(found.setdefault(axis, np.asarray(labels)), labels):
                raise InputError(
                    f"{name} and another observable have different coordinates along {axis!r}. "
                    "Give one of the axes another name."
                )
    return found


def check_fits_netcdf(name: object) -> None:
    if not isinstance(name, str) or "/" in name or name != name.strip():
        raise InputError(f"{name!r} cannot name a variable in a netCDF file.")


def _dims(model: Model) -> tuple[str, ...]:
    """Those of the space. The results of a masked grid also have those of its map."""
    return (*model.space.dims, *(grid_of(model.space) or model.space).dims)
