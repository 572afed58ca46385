"""Evaluate a function of (cell, neighbors) at one site or at all of them."""

from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.cells import Cells, Tree
from jaxca.spaces import Grid, Space, WellMixed
from jaxca.spaces.base import Reader
from jaxca.spaces.grid import GridNeighbors
from jaxca.spaces.well_mixed import TotalsOfStates
from jaxca.transitions.queries import Answers, Query
from jaxca.transitions.transition import Transition
from jaxca_kernels import wide, windows
from jaxca_kernels.halo import Offset
from jaxca_kernels.wide import Wide


def current(state: Cells) -> Reader:
    return lambda site: cells.as_type(cells.read(state, site), jnp.int32)


def as_of(site: Array, old: Cells, new: Cells, ranks: Wide) -> Reader:
    """What a site sees during a sweep: the new state of lower ranks, and the old of the rest."""
    own = cells.read(ranks, site)

    def seen(other: Array) -> Cells:
        earlier = wide.less(cells.read(ranks, other), own)
        return cells.where(earlier, current(new)(other), current(old)(other))

    return seen


def delayed(site: Array, state: Cells, visible: Cells, own_state_is_current: bool) -> Reader:
    """What a site sees under an observation delay."""
    if not own_state_is_current:
        return current(visible)
    own = current(state)(site)
    return lambda other: cells.where(other == site, own, current(visible)(other))


def earlier_at(grid: Grid, ranks: Wide, offsets: Sequence[Offset]) -> dict[Offset, Array]:
    """For each offset, the sites that rank after the site there."""
    theirs = [grid.shifted(word, offsets, 0) for word in ranks]
    return {o: wide.less(tuple(word[o] for word in theirs), ranks) for o in offsets}


def on_stencil(
    function: Callable[..., Tree],
    grid: Grid,
    reach: int,
    lattice: Cells,
    seen: Mapping[Offset, Cells],
    *extras: object,
) -> Tree:
    """`function(cell, neighbors, *extras)` at every site, given what it sees at each offset."""
    present = {} if grid.regular else grid.present(list(seen))

    def at_site(cell: Cells, seen: dict, present: dict, *extras: object) -> Tree:
        def read_offset(offset: Offset) -> tuple[Cells, Array | bool]:
            return cells.as_type(seen[offset], jnp.int32), present.get(offset, True)

        neighbors = GridNeighbors(grid, read_offset, reach)
        return function(cells.as_type(cell, jnp.int32), neighbors, *extras)

    # One vmap an axis: flattening the slices would stop them from fusing.
    for _ in grid.shape:
        at_site = jax.vmap(at_site)
    return at_site(lattice, dict(seen), dict(present), *extras)


def everywhere(
    function: Callable[..., Tree],
    space: Space,
    reach: int,
    footprint: tuple[Offset, ...] | None,
    state: Cells,
    *extras: object,
) -> Tree:
    """`function(cell, neighbors, *extras)` at every site of a flat state."""
    if footprint is not None and isinstance(space, Grid):
        lattice, shaped = cells.reshape((state, extras), *space.shape)
        seen = dict(
            zip(footprint, map(space.shifted_cells(lattice, footprint), footprint), strict=True)
        )
        return cells.reshape(on_stencil(function, space, reach, lattice, seen, *shaped), space.size)

    def at_site(site: Array, cell: Cells, *extras: object) -> Tree:
        if isinstance(space, WellMixed):
            totals = TotalsOfStates(cells.state_of(state))
            neighbors = space.neighbors(site, current(state), reach, totals)
        else:
            neighbors = space.neighbors(site, current(state), reach)
        return function(cells.as_type(cell, jnp.int32), neighbors, *extras)

    return jax.vmap(at_site)(jnp.arange(space.size, dtype=jnp.int32), state, *extras)


def rule_everywhere(
    function: Callable[..., Tree], transition: Transition, state: Cells, *extras: object
) -> Tree:
    """`everywhere`, for a function that reads what the rule reads."""
    space, rule, rule_info = transition.space, transition.rule, transition.rule_info
    has_one_outside = isinstance(space, Grid) and not space.has_fixed_and_open_edges
    if rule_info.wide_counts is None or not has_one_outside:
        return everywhere(function, space, rule.reach, rule_info.footprint, state, *extras)

    assert isinstance(space, Grid)
    # A rule that reads only counts has no fields.
    states = cells.state_of(state)

    def answers(query: Query) -> Array:
        if query.kind == "cell":
            return states.astype(jnp.int32)
        fill = int(query.term(space.outside)) if space.regular else 0
        terms = jnp.asarray(query.term(states.reshape(space.shape)))
        return windows.sums(terms, space.offsets, space.halo_modes, fill).ravel()

    def at_site(replies: list[Array], cell: Array, *extras: object) -> Tree:
        known = dict(zip(rule_info.wide_counts or (), replies, strict=True))
        return function(
            cell.astype(jnp.int32), Answers(space, rule.states, known.__getitem__), *extras
        )

    return jax.vmap(at_site)(list(map(answers, rule_info.wide_counts)), states, *extras)


def survey(
    function: Callable[..., Tree],
    transition: Transition,
    state: Cells,
    step: Array,
    ticks: Wide | None = None,
) -> Tree:
    """`function(cell, neighbors, event, has_vacancy)` at every site, at a moment when none acts."""
    events = transition.at_moment(jnp.arange(transition.space.size, dtype=jnp.int32), step, ticks)
    has_vacancy = jnp.any(cells.state_of(state) == 0)
    return rule_everywhere(lambda *view: function(*view, has_vacancy), transition, state, events)
