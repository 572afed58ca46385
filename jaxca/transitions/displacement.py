"""How far the agents have gone along each axis of a grid, from which a current follows."""

from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError
from jaxca.spaces import Grid, MaskedGrid, Space, grid_of
from jaxca.transitions.transition import Transition

Sites = TypeVar("Sites", jax.Array, np.ndarray)


def check(name: str, axis: str | None, transition: Transition) -> None:
    """Refuse a current that has no meaning."""
    space, rule = grid_of(transition.space), transition.rule.describe()
    instead = "Observe moves, which counts them."
    if space is None:
        raise InputError(f"{name} needs a Grid: a move on a graph has no direction. {instead}")
    if transition.rule_info.moves_anywhere:
        raise InputError(
            f"{rule} moves agents to vacancies anywhere, and such a jump follows no path that "
            f"{name} could measure. {instead}"
        )
    if 2 * space.size * max(space.extents) > checks.INT32_MAX:
        raise NotSupportedError(
            f"The grid is too large for {name}: one step could overflow its sum."
        )
    if axis is not None and axis not in space.dims:
        raise InputError(f"{name} is along {axis}, but the grid has only {', '.join(space.dims)}.")


def default_axis(name: str, transition: Transition) -> str:
    """The only axis that the rule's offsets name, or else the only one that it can move along."""
    grid = grid_of(transition.space)
    assert grid is not None
    named, undirected = _axes_in_use(transition, grid)
    used = named or undirected or [grid.dims[-1]]
    if len(used) > 1:
        raise InputError(
            f"{transition.rule.describe()} moves agents along several axes, so {name} needs a "
            f"direction. Observe {' or '.join(f'current_{dim}' for dim in used)}, or moves to "
            "count them all."
        )
    return used[0]


def between(space: Space, sources: Sites | int, targets: Sites) -> list[Sites]:
    """The steps from some sites to neighbours of theirs, along each axis of the grid."""
    if isinstance(space, MaskedGrid):
        positions = (jnp if isinstance(targets, Array) else np).asarray(space.positions)
        return between(space.grid, positions[sources], positions[targets])
    assert isinstance(space, Grid)
    steps = []
    for side, wraps in zip(space.shape[::-1], space.wraps[::-1], strict=True):
        step = targets % side - sources % side
        if wraps:
            # A neighbourhood spans less than half of a side that wraps, so the short way is right.
            step = step - side * (step > side // 2) + side * (step < -(side // 2))
        steps.append(step)
        sources, targets = sources // side, targets // side
    return steps[::-1]


def _axes_in_use(transition: Transition, grid: Grid) -> tuple[list[str], list[str]]:
    """Those of the moves by an offset, and those of the moves to a neighbour picked at random."""
    named, undirected = np.zeros((2, len(grid.shape)), bool)

    def look(part: Transition, site: Array, cell: Array) -> None:
        neighbors = grid.neighbors(site, lambda _: cell, part.rule.reach)
        for ways in part.local_transitions(cell, neighbors, part.any_event(site)).moves:
            if ways.move.function is not None:
                continue
            if ways.move.offset:
                # An offset that the rule computes may be other than zero.
                named[:] |= [checks.is_traced(step) or bool(step) for step in ways.move.offset]
            else:
                undirected[:] = True

    def axes(used: np.ndarray) -> list[str]:
        return [grid.dims[axis] for axis in np.flatnonzero(used) if grid.extents[axis]]

    for part in transition.parts:
        jax.eval_shape(partial(look, part), np.int32(0), cells.as_type(part.blank, jnp.int32))
    return axes(named), axes(undirected)
