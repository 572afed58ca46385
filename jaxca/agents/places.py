"""Fit the parts of an agent model to its space."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxca._support import checks
from jaxca.agents.box import Box
from jaxca.agents.events import AgentSpace
from jaxca.agents.parts import MOST_ROWS, Kind, Patches, checked_values, refuse_networkx
from jaxca.errors import InputError, NotSupportedError
from jaxca.parameters import PerSite
from jaxca.spaces import Graph, Grid
from jaxca.spaces.labels import replaced


def checked_space(space: object) -> AgentSpace:
    refuse_networkx(space)
    if not isinstance(space, Grid | Graph | Box | None):
        raise InputError(
            f"The space of an agent model is a Grid, a Graph, a Box or None, not "
            f"{type(space).__name__}. Mark excluded patches with a field, and give a well-mixed "
            "population no space."
        )
    if isinstance(space, Grid) and not {*space.boundaries} <= {"periodic", "open"}:
        raise NotSupportedError(
            "An agent cannot stand on a fixed state or a mirror image past the edge. Make each "
            "boundary of the grid 'periodic' or 'open'."
        )
    if isinstance(space, Graph) and space.weighted:
        raise NotSupportedError(
            "A behaviour cannot read the weights of the graph on which agents stand. Make it "
            "without weights, or use links with a field."
        )
    if isinstance(space, Grid | Graph):
        checks.whole("The number of patches", space.size, 1, MOST_ROWS)
    return space


def placed(kind: Kind, space: AgentSpace) -> Kind:
    """With `at` as the number of a patch or a position, for each agent."""
    if kind.at is None:
        return kind
    if space is None:
        raise InputError("A kind is given places with at=, but the model has no space.")
    if isinstance(space, Box):
        return replaced(kind, at=_positions(kind.at, kind.count, space))
    return replaced(kind, at=_patch_numbers(kind.at, kind.count, space))


def on_patches(patches: object, space: AgentSpace) -> Patches:
    """With the values of the start in the order of the patches."""
    if patches is None:
        return Patches()
    if not isinstance(patches, Patches):
        raise InputError(f"patches must be agents.Patches(...), not {type(patches).__name__}.")
    if not isinstance(space, Grid | Graph):
        raise InputError("The model has patches, so its space must be a Grid or a Graph.")
    start = {
        name: PerSite(values).on(space).values.reshape(space.shape)
        if _has_labels(values)
        else values
        for name, values in patches.start.items()
    }
    return replaced(patches, start=checked_values(patches.fields, start, space.shape))


def _has_labels(values: object) -> bool:
    return hasattr(values, "keys") or hasattr(values, "coords")


def _positions(at: object, count: int, box: Box) -> np.ndarray:
    positions = checks.numbers("A position", at).astype(np.float32)
    if positions.shape not in ((box.dimensions,), (count, box.dimensions)):
        raise InputError(f"at= has the shape {positions.shape}, not {(count, box.dimensions)}.")
    if np.any((positions < 0) | (positions > box.sides)):
        raise InputError(f"A position in at= lies outside the {box.describe()}.")
    inside = positions % box.sides if box.periodic else positions
    return np.broadcast_to(inside, (count, box.dimensions))


def _patch_numbers(at: Any, count: int, space: Grid | Graph) -> np.ndarray:
    if isinstance(space, Graph):
        is_list = isinstance(at, Iterable) and not isinstance(at, str | tuple)
        numbers = space.sites("at=", at) if is_list else space.sites("at=", [at])[0]
    else:
        numbers = checks.integers("A patch in at=", at)
        # A tuple is one place, and so is each row of a table.
        if isinstance(at, tuple) or numbers.ndim == 2:
            if numbers.shape[-1] != len(space.shape) or np.any(numbers >= space.shape):
                raise InputError(f"at= has coordinates that the {space.describe()} lacks.")
            numbers = np.ravel_multi_index(tuple(numbers.T), space.shape)
    numbers = checks.integers("A patch in at=", numbers, 0, space.size - 1)
    if numbers.shape not in ((), (count,)):
        raise InputError(f"at= gives {len(numbers)} places for {count} agents.")
    return np.broadcast_to(numbers, (count,))
