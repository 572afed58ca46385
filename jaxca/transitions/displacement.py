"""How far the agents have gone along each axis of a grid, from which a current follows."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError
from jaxca.spaces import Grid, Space
from jaxca.transitions.transition import Transition

Sites = TypeVar("Sites", jax.Array, np.ndarray)


def check(name: str, axis: str | None, transition: Transition) -> None:
    """Refuse a current that has no meaning. With no `axis` it is along the only one in use."""
    space, rule = transition.space, transition.rule.describe()
    instead = "Observe moves, which counts them."
    if not isinstance(space, Grid):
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
    if axis is None and len(used := _axes_in_use(transition, space)) > 1:
        raise InputError(
            f"{rule} moves agents along several axes, so {name} needs a direction. Observe "
            f"{' or '.join(f'current_{dim}' for dim in used)}, or moves to count them all."
        )


def between(space: Space, sources: Sites | int, targets: Sites) -> list[Sites]:
    """The steps from some sites to neighbours of theirs, along each axis of the grid."""
    assert isinstance(space, Grid)
    steps = []
    for side in reversed(space.shape):
        step = targets % side - sources % side
        if space.boundary == "periodic":
            # A neighbourhood spans less than half of a side that wraps, so the short way is right.
            step = step - side * (step > side // 2) + side * (step < -(side // 2))
        steps.append(step)
        sources, targets = sources // side, targets // side
    return steps[::-1]


def _axes_in_use(transition: Transition, grid: Grid) -> list[str]:
    used = np.zeros(len(grid.shape), bool)

    def look(site: Array, cell: Array) -> None:
        neighbors = grid.neighbors(site, lambda _: cell, transition.rule.reach)
        event = transition.at_moment(site, site)
        for ways in transition.local_transitions(cell, neighbors, event).moves:
            # A move with no offset, or with one that the rule computes, may go along any axis.
            offset = ways.move.offset or grid.extents
            used[:] |= [checks.is_traced(step) or bool(step) for step in offset]

    jax.eval_shape(look, np.int32(0), cells.as_type(transition.blank, jnp.int32))
    return [dim for dim, on, span in zip(grid.dims, used, grid.extents, strict=True) if on and span]
