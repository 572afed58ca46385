"""What an observable is given of one run."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.errors import NotSupportedError
from jaxca.observables.base import Sample
from jaxca.rules import Rule
from jaxca.spaces import Grid, Space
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
    just_after = None if tick is None else (tick[0], tick[1] | 1)

    def change_chances() -> Array:
        parts = transition.parts
        each = (lattice.survey(part.change_chance, part, state, step, just_after) for part in parts)
        return reduce(jnp.add, (chances // len(parts) for chances in each))

    return sample_without_events(transition.space, transition.rule, state, occupied)._replace(
        change_chances=change_chances, moves=transition.rule_info.has_vacancies, step=step
    )


def sample_without_events(
    space: Space, rule: Rule, state: Cells, occupied: Array | None = None
) -> Sample:
    """All that follows from the cells alone."""
    inner = space.interior()
    links = inner.offsets if isinstance(inner, Grid) and inner.unrolls(1) else None
    if occupied is None:
        occupied = jnp.sum(cells.state_of(state) != 0, dtype=jnp.uint32, keepdims=True)

    def change_chances() -> Array:
        raise NotSupportedError("Where no site has updates, none has a probability of a change.")

    return Sample(
        space,
        rule,
        rule.states,
        state,
        occupied,
        change_chances,
        lambda function: lattice.everywhere(function, inner, 1, links, cells.state_of(state)),
        moves=False,
        step=np.int32(0),  # type: ignore[arg-type]
    )


def blank_cells(transition: Transition) -> Cells:
    """Those of a whole run, to trace an observable with."""
    return jax.tree.map(lambda leaf: jnp.full(transition.space.size, leaf), transition.blank)
