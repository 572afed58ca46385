"""Grids that stand in for an unbounded plane, and runs that outgrow them."""

import math
from fractions import Fraction

import numpy as np

from jaxca import observables, schedules
from jaxca.initial import Given
from jaxca.model import Model
from jaxca.schedules.base import checked_process
from jaxca.spaces import Grid

NAME = "reached_edge"
CONSEQUENCE = (
    "reached the edge of the room around the pattern, and then no longer show an unbounded plane. "
    "Give more room, or a size."
)


def watch(
    model: Model, schedule: str | schedules.Schedule, end: Fraction
) -> dict[str, observables.Observable]:
    """The observable to add, unless there is no room or the run is too short to cross it."""
    space, start = model.space, model.initial
    if not isinstance(space, Grid) or not any(space.unbounded):
        return {}
    if isinstance(start, Given) and start.cells.ndim:
        chosen = schedules.resolve(schedule).on(space)
        # Only then is there a limit to how far a change can spread in a step.
        if checked_process(chosen, space).synchronous:
            steps = math.floor(end / chosen.clock(space).period) + 1
            if _has_margin(start.cells, space, steps * model.rule.reach):
                return {}
    return {NAME: observables.BUILT_IN[NAME]}


def _has_margin(cells: np.ndarray, grid: Grid, neighborhoods: int) -> bool:
    """Whether so many neighbourhoods of empty sites lie between the pattern and each open edge."""
    for axis in np.flatnonzero(grid.unbounded):
        used = np.any(cells, tuple(a for a in range(len(grid.shape)) if a != axis))
        if min(np.argmax(used), np.argmax(used[::-1])) < neighborhoods * grid.extents[axis]:
            return False
    return True


def remark(reached: np.ndarray, schedule: str) -> str:
    """Empty if no run reached the edge. `reached` has the axes (run, time)."""
    if not reached.any():
        return ""
    return f"Under {schedule}, {reached[:, -1].sum():,} of {len(reached):,} runs {CONSEQUENCE}"
