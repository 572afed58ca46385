"""The arguments from which an object's class would make it again."""

import inspect
from collections.abc import Mapping
from functools import singledispatch

import numpy as np
from jax import Array
from scipy import sparse

from jaxca import initial
from jaxca.agents.behaviors import AgentStage
from jaxca.agents.box import Box
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import Kind, Links, Patches
from jaxca.observables import OnHost
from jaxca.parameters import PerSite
from jaxca.reporting.listing.definitions import NoSource
from jaxca.rules import Stages
from jaxca.schedules import Schedule
from jaxca.schedules.attributes import Attribute
from jaxca.spaces import Graph, Grid, MaskedGrid
from jaxca.spaces.labels import Labels, replaced


def arguments(value: object) -> dict[str, object]:
    """By name, without those that are at their default."""
    if isinstance(value, Stages):
        return dict(value.stages)
    try:
        accepted = dict(inspect.signature(type(value).__init__).parameters)
    except ValueError as error:
        raise NoSource(f"it is not known how to make a {type(value).__name__}") from error
    if type(value).__init__ is object.__init__ and not hasattr(value, "__dict__"):
        raise NoSource(f"it is not known how to make a {type(value).__name__}")
    accepted |= _handed_on(value)
    kept, found = _kept(value), {}
    for name, parameter in list(accepted.items())[1:]:
        if parameter.kind is parameter.VAR_POSITIONAL and name not in kept:
            continue
        if name in kept or hasattr(value, name):
            given = kept[name] if name in kept else getattr(value, name)
        elif parameter.default is parameter.empty and parameter.kind in _NAMED:
            raise NoSource(f"a {type(value).__name__} does not keep its argument {name}")
        else:
            continue
        if type(value).__module__.startswith("jaxca."):
            given = _as_typed(given)
        if type(given) is not type(parameter.default) or given != parameter.default:
            found[name] = given
    return found


def listed_arguments(value: object) -> tuple[object, ...]:
    """Those that a constructor takes as `*name`, and keeps under that name."""
    if isinstance(value, Stages) or type(value).__init__ is object.__init__:
        return ()
    accepted = inspect.signature(type(value).__init__).parameters.values()
    names = [own.name for own in accepted if own.kind is own.VAR_POSITIONAL]
    return tuple(getattr(value, names[0], ())) if names else ()


_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def _as_typed(value: object) -> object:
    """What a user would have typed for the value that one of jaxca's classes keeps."""
    if isinstance(value, Attribute):
        return value.source
    if isinstance(value, Labels):
        return value.index.tolist()
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        return float(str(value)) if value.dtype == np.float32 else value.item()
    return value


def _by_label(values: np.ndarray | Array, labels: Labels | None) -> object:
    if labels is None:
        return _as_typed(values)
    return dict(zip(labels.index.tolist(), values.tolist(), strict=True))


@singledispatch
def _kept(value: object) -> dict[str, object]:
    """The arguments that are not attributes of the same name."""
    return {}


@_kept.register
def _(grid: Grid) -> dict[str, object]:
    name, radius = grid.neighborhood
    return {
        "neighborhood": name or list(grid.offsets),
        "radius": radius if name else 1,
        "outside": grid.outside_values,
        "unbounded": grid.unbounded if any(grid.unbounded) else False,
    }


@_kept.register
def _(space: MaskedGrid) -> dict[str, object]:
    return _kept(space.grid) | {"boundary": space.grid.boundary}


@_kept.register
def _(graph: Graph) -> dict[str, object]:
    seers = np.repeat(np.arange(graph.size), np.diff(graph.rows.starts))
    weights = graph.weights[:-1] if graph.weighted else np.ones(len(seers), np.int8)
    return {
        "edges": sparse.coo_array((weights, (graph.rows.nodes[:-1], seers)), (graph.size,) * 2),
        "nodes": None if graph.node_labels is None else graph.labels.tolist(),
        "weights": graph.weighted,
    }


@_kept.register
def _(start: initial.Given) -> dict[str, object]:
    return {"cells": _by_label(start.cells, start.labels)}


@_kept.register
def _(parameter: PerSite) -> dict[str, object]:
    return {"values": _by_label(parameter.values, parameter.labels), "labels": None}


@_kept.register
def _(start: initial.ExactCount) -> dict[str, object]:
    return {"count": start.counts.tolist()}


@_kept.register
def _(start: initial.Fields) -> dict[str, object]:
    # Fields checks a bare array as the start of its own field.
    return {
        "starts": {
            name: _by_label(part.cells, part.labels) if type(part) is initial.Given else part
            for name, part in start.starts.items()
        }
    }


@_kept.register
def _(observable: OnHost) -> dict[str, object]:
    axes = {axis: list(labels) for axis, labels in observable.coordinates}
    return {"axes": axes or None, "limits": observable.stated_limits}


@_kept.register
def _(schedule: Schedule) -> dict[str, object]:
    return schedule.kept_arguments()


@_kept.register
def _(model: AgentModel) -> dict[str, object]:
    def acting(stage: AgentStage) -> dict[str, object]:
        return dict(stage.behaviors)

    space, kinds, patches = model.space, model.kinds, model.patches
    if isinstance(space, Graph):
        nodes = space.coordinates()["node"]
        kinds = {
            name: kind
            if kind.at is None
            else replaced(kind, at=nodes[np.asarray(kind.at)].tolist())
            for name, kind in kinds.items()
        }
    elif isinstance(space, Grid):
        start = {
            n: np.reshape(v, (*space.shape, *np.shape(v)[1:])) for n, v in patches.start.items()
        }
        patches = replaced(patches, start=start)
    return {
        "kinds": {name: kinds[name] for name in model.layout.kind_names},
        "stages": list(map(acting, model.stages)) or (),
        "patches": patches if patches.fields else None,
        "setup": list(map(acting, model.setup)) or (),
        "events": model.events and acting(model.events),
        "globals": _each_as_typed(model.globals),
        "resources": _each_as_typed(model.resources),
        "parameters": _each_as_typed(model.parameters),
        "limits": dict(model.limits) or None,
        "reporters": dict(model.reporters) or None,
    }


@_kept.register
def _(part: Kind | Patches | Links) -> dict[str, object]:
    kept: dict[str, object] = {"fields": _each_as_typed(part.fields), "start": part.start or None}
    return kept | ({"edges": ()} if isinstance(part, Links) and not len(part.edges) else {})


@_kept.register
def _(box: Box) -> dict[str, object]:
    return {"sides": box.sides.tolist(), "boundary": "periodic" if box.periodic else "closed"}


def _each_as_typed(values: Mapping[str, object]) -> dict[str, object] | None:
    return {name: _as_typed(value) for name, value in values.items()} or None


@singledispatch
def _handed_on(value: object) -> dict[str, inspect.Parameter]:
    """The arguments that a constructor takes as `**options`."""
    return {}


@_handed_on.register
def _(schedule: Schedule) -> dict[str, inspect.Parameter]:
    return schedule.handed_on_arguments()
