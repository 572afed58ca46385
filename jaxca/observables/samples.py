"""What an observable is given of one run."""

from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.observables.base import Sample
from jaxca.spaces import Grid
from jaxca.transitions import lattice
from jaxca.transitions.transition import Transition


def sample_of(
    transition: Transition,
    state: Cells,
    step: Array,
    tick: Array | None = None,
    occupied: Array | None = None,
) -> Sample:
    """From flat cells, so many steps and ticks into the run. An engine may know `occupied`."""
    inner = transition.space.interior()
    links = inner.offsets if isinstance(inner, Grid) and inner.unrolls(1) else None
    just_after = None if tick is None else (tick[0], tick[1] | 1)
    if occupied is None:
        occupied = jnp.sum(cells.state_of(state) != 0, dtype=jnp.uint32, keepdims=True)

    def change_chances() -> Array:
        parts = transition.parts
        each = (lattice.survey(part.change_chance, part, state, step, just_after) for part in parts)
        return reduce(jnp.add, (chances // len(parts) for chances in each))

    return Sample(
        transition.space,
        transition.rule,
        transition.rule.states,
        state,
        occupied,
        change_chances,
        lambda function: lattice.everywhere(function, inner, 1, links, cells.state_of(state)),
        transition.rule_info.has_vacancies,
        step,
    )


def blank_cells(transition: Transition) -> Cells:
    """Those of a whole run, to trace an observable with."""
    return jax.tree.map(lambda leaf: jnp.full(transition.space.size, leaf), transition.blank)
