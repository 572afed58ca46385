"""How one realization's cells lie in memory, and what is kept up to date beside them."""

import itertools
import math
from functools import partial, reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells
from jaxca.engines.base import Problem
from jaxca.spaces import Graph, Grid, Neighbors, WellMixed
from jaxca.spaces.base import DependencyGraph
from jaxca.transitions import lattice
from jaxca.transitions.destinations import Vacancies
from jaxca.transitions.queries import Answers, Query
from jaxca.transitions.transition import Transition
from jaxca_kernels import trees
from jaxca_kernels.compiler.memory import hot, lasting, like, zeros
from jaxca_kernels.compiler.statements import (
    Refs,
    add,
    for_each,
    for_each_ahead,
    get,
    put,
    when,
)
from jaxca_kernels.halo import Offset
from jaxca_kernels.strips import source_of

# A larger table would crowd the cells out of a core's cache.
_MOST_TABULATED_SITES = 1 << 14
# A rule with more states than this, and than sites, uses them as a quantity, which it adds up.
_MOST_COUNTED_STATES = 1 << 16


class Location(NamedTuple):
    """A site, and where its cell is."""

    site: Array
    address: Array
    #: Whether the halo holds a copy of it. None if there is no such halo.
    has_copies: Array | None = None


class Contents(NamedTuple):
    """The arrays of a storage. With a first axis of runs, they are a batch's layout."""

    cells: Refs
    #: Whether the other arrays have been worked out from the cells.
    indexed: Refs
    #: A tree of the numbers of vacancies, for moves to anywhere.
    vacancies: Refs = None
    #: For each of some queries, every site's answer. In a well-mixed population, its totals.
    counts: Refs = ()


class Storage(eqx.Module):
    """Cells in the order of their sites, on any space."""

    contents: Contents

    def load(self, states: Cells) -> Contents:
        return zeros(self.contents, len(cells.state_of(states)))._replace(cells=states)

    def unload(self, layout: Contents) -> Cells:
        return layout.cells

    def locate(self, site: Array) -> Location:
        return Location(site, site)

    def read(self, location: Location) -> Cells:
        return get(self.contents.cells, location.address)

    def neighbors(self, transition: Transition, location: Location) -> Neighbors:
        seen = lattice.current(get(self.contents.cells))
        return transition.space.neighbors(location.site, seen, transition.rule.reach)

    @property
    def vacancies(self) -> Vacancies | None:
        levels = self.contents.vacancies
        return None if levels is None else Vacancies(get(levels))

    def line_length(self, size: int) -> int:
        """How many sites lie side by side in memory."""
        return size

    def build_indices(self, size: int) -> None:
        """Work out what is kept beside the cells, unless that has been done since the load."""

        def include(site: Array) -> None:
            state = cells.state_of(self.read(self.locate(site)))
            self._index(site, None, state)

        def build() -> None:
            for_each(0, size, include)
            put(self.contents.indexed, True)

        if self._has_indices:
            when(~get(self.contents.indexed), build)

    def write(self, location: Location, old: Cells, new: Cells) -> None:
        put(self.contents.cells, new, location.address)
        if self._has_indices:
            before, after = cells.state_of(old), cells.state_of(new)
            when(before != after, lambda: self._index(location.site, before, after))

    @property
    def _has_indices(self) -> bool:
        return self.contents.vacancies is not None or bool(self.contents.counts)

    def _index(self, site: Array, before: Array | None, after: Array) -> None:
        """Take in a change of state, or with no state `before` a site's first one."""
        rise = jnp.int32(after == 0) - (0 if before is None else jnp.int32(before == 0))
        for level in self.contents.vacancies or ():
            add(level, rise, site >> trees.BITS, site & (trees.FAN - 1))
            site >>= trees.BITS


class HaloStorage(Storage):
    """A grid inside a halo of what lies past its edges. Each neighbour is a fixed distance away."""

    grid: Grid
    #: The depth of the halo along each axis.
    depths: tuple[int, ...] = eqx.field(static=True)
    #: For a small grid, what `_location_table` gives. One load then replaces the divisions.
    locations: Array | np.ndarray | None

    def load(self, states: Cells) -> Contents:
        def padded(values: Array, fill: np.ndarray) -> Array:
            grids, widths = values.reshape(-1, *self.grid.shape), [(0, 0)] * (1 + len(self.depths))
            axes = zip(self.depths, self.grid.shape, self.grid.halo_modes, strict=True)
            for axis, (depth, side, mode) in enumerate(axes, 1):
                if mode == "constant":
                    widths[axis] = depth, depth
                    continue
                # XLA takes four times as long to compile `jnp.pad` in the other modes.
                places = source_of(jnp.arange(-depth, side + depth, dtype=jnp.int32), side, mode)
                grids = jnp.take(grids, places, axis, mode="clip")
            if "constant" in self.grid.halo_modes:
                grids = jnp.pad(grids, widths, constant_values=fill)
            return grids.reshape(len(values), -1)

        return super().load(jax.tree.map(padded, states, self.grid.outside_cell(states)))

    def unload(self, layout: Contents) -> Cells:
        inner = [slice(n, n + side) for n, side in zip(self.depths, self.grid.shape, strict=True)]
        return jax.tree.map(
            lambda values: values.reshape(-1, *self._sides)[:, *inner].reshape(len(values), -1),
            layout.cells,
        )

    def locate(self, site: Array) -> Location:
        if self.locations is None:
            return self._computed_location(site)
        entry = cells.read(jnp.asarray(self.locations), site.astype(jnp.uint32))
        margin = self.distance(self.depths)
        # This changes no address. It shows LLVM that no read nearby needs a clamp of its own.
        address = jnp.minimum(entry >> 1, math.prod(self._sides) - 1 - 2 * margin) + margin
        has_copies = entry & 1 == 1 if _copied_axes(self.grid) else None
        return Location(site, address.astype(jnp.int32), has_copies)

    def _computed_location(self, site: Array) -> Location:
        # This changes no site. It shows LLVM that no read nearby needs a clamp of its own.
        bounded = jnp.minimum(site.astype(jnp.uint32), self.grid.size - 1)
        address, stride = bounded + self.distance(self.depths), 1
        for axis in range(len(self.depths) - 1, 0, -1):
            # Each whole line, and each whole plane, before the site has its halo to be passed.
            stride *= self.grid.shape[axis]
            passed = 2 * self.depths[axis] * math.prod(self._sides[axis + 1 :])
            address += lax.div(bounded, np.uint32(stride)) * passed
        if not _copied_axes(self.grid):
            return Location(site, address.astype(jnp.int32))
        position = self.grid.position_of(bounded)
        near_edges = [
            (place - depth).astype(jnp.uint32) >= side - 2 * depth
            for place, depth, side in zip(position, self.depths, self.grid.shape, strict=True)
        ]
        has_copies = reduce(jnp.logical_or, [near_edges[n] for n in _copied_axes(self.grid)])
        return Location(site, address.astype(jnp.int32), has_copies)

    def neighbors(self, transition: Transition, location: Location) -> Neighbors:
        seen = lattice.current(get(self.contents.cells))

        def read(offset: Offset) -> Cells:
            return seen(location.address + self.distance(offset))

        return self.grid.neighbors_in_halo(location.site, read, transition.rule.reach)

    def write(self, location: Location, old: Cells, new: Cells) -> None:
        super().write(location, old, new)
        if location.has_copies is not None:
            # A real field that goes from 0.0 to -0.0 does not differ, yet a rule can tell.
            is_new = cells.has_real_fields(new) or cells.differ(old, new)
            when(location.has_copies & is_new, lambda: self._write_copies(location, new))

    def line_length(self, size: int) -> int:
        return self.grid.shape[-1]

    def _write_copies(self, location: Location, new: Cells) -> None:
        # Along each axis a site has at most one copy. Where it has none, the shift is 0.
        shifts: list[tuple[int | Array, ...]] = [(0,)] * len(self.depths)
        position = self.grid.position_of(location.site)
        for axis in _copied_axes(self.grid):
            place, depth, side = position[axis], self.depths[axis], self.grid.shape[axis]
            mirrored = -1 - 2 * place, 2 * (side - place) - 1
            low, high = (side, -side) if self.grid.wraps[axis] else mirrored
            shift = jnp.where(place < depth, low, jnp.where(place >= side - depth, high, 0))
            shifts[axis] = 0, shift.astype(jnp.int32)
        for steps in itertools.islice(itertools.product(*shifts), 1, None):
            put(self.contents.cells, new, location.address + self.distance(steps))

    @property
    def _sides(self) -> tuple[int, ...]:
        return _with_halo(self.grid, self.depths)

    def distance(self, steps: tuple | list) -> Array:
        """How far in memory these steps along the axes lead."""
        total = steps[0]
        for step, side in zip(steps[1:], self._sides[1:], strict=True):
            total = total * side + step
        return total


class CountingStorage(Storage):
    """A graph whose nodes keep their counts of neighbours, so a hub is as cheap as any node."""

    readers: DependencyGraph
    queries: tuple[Query, ...] = eqx.field(static=True)

    def neighbors(self, transition: Transition, location: Location) -> Neighbors:
        answers = dict(zip(self.queries, get(self.contents.counts, location.site), strict=True))
        degree = super().neighbors(transition, location).degree
        return Answers(transition.space, transition.rule.states, lambda q: answers.get(q, degree))

    def _index(self, site: Array, before: Array | None, after: Array) -> None:
        def term(query: Query, state: Array | None) -> Array | int:
            return 0 if state is None else jnp.int32(query.term(state))

        rises = [term(query, after) - term(query, before) for query in self.queries]

        def tell(number: Array, reader: Array) -> None:
            for counts, rise in zip(self.contents.counts, rises, strict=True):
                add(counts, rise, reader)

        matters = reduce(jnp.logical_or, [rise != 0 for rise in rises])
        reader_of = partial(self.readers.dependent, site)
        when(matters, lambda: for_each_ahead(*self.readers.span(site), reader_of, tell))


class MixedStorage(Storage):
    """A well-mixed population. Its counts are the sum of all states, and the sites in each."""

    def neighbors(self, transition: Transition, location: Location) -> Neighbors:
        space, seen = transition.space, lattice.current(get(self.contents.cells))
        assert isinstance(space, WellMixed)
        totals = _KeptTotals(*get(self.contents.counts))
        return space.neighbors(location.site, seen, transition.rule.reach, totals)

    def _index(self, site: Array, before: Array | None, after: Array) -> None:
        super()._index(site, before, after)
        total, *in_state = self.contents.counts
        for state, rise in ((before, -1), (after, 1)):
            if state is not None:
                add(total, rise * state.astype(jnp.int32))
                for counts in in_state:
                    add(counts, rise, state.astype(jnp.int32))


class _KeptTotals:
    def __init__(self, total: Array, in_state: Array | None = None) -> None:
        self._total, self._in_state = total, in_state

    def count(self, state: ArrayLike) -> Array | None:
        if self._in_state is None:
            return None
        entry = jnp.clip(jnp.asarray(state).astype(jnp.int32), 0, len(self._in_state) - 1)
        return jnp.where(entry == state, cells.read(self._in_state, entry), 0)

    def sum(self) -> Array:
        return self._total


def storage_for(problem: Problem) -> Storage:
    transition = problem.transition
    space, rule_info = transition.space, transition.rule_info
    contents = Contents(hot(like(transition.blank, lasting, space.size)), lasting(bool))
    if rule_info.moves_anywhere:
        states = jax.ShapeDtypeStruct((space.size,), np.int32)
        contents = contents._replace(
            vacancies=hot(like(jax.eval_shape(Vacancies.of, states).tree, lasting))
        )
    # Under an observation delay a rule reads another array, which has no halo and no counts.
    if problem.delays is not None and problem.delays.to_sight is not None:
        return Storage(contents)
    if isinstance(space, Grid) and (depths := _halo_depths(space, transition.rule.reach)):
        padded = hot(like(transition.blank, lasting, math.prod(_with_halo(space, depths))))
        is_small = problem.on_cpu and space.size <= _MOST_TABULATED_SITES
        locations = _location_table(space, depths) if is_small else None
        return HaloStorage(contents._replace(cells=padded), space, depths, locations)
    if isinstance(space, WellMixed):
        kept = [lasting(np.int32)]
        if transition.rule.states <= max(space.size, _MOST_COUNTED_STATES):
            kept.append(hot(lasting(np.int32, transition.rule.states)))
        return MixedStorage(contents._replace(counts=tuple(kept)))
    queries = tuple(
        query for query in rule_info.wide_counts or () if query.kind in ("count", "sum")
    )
    if isinstance(space, Graph) and queries and not checks.is_traced(space):
        counts = (hot(lasting(np.int32, space.size)),) * len(queries)
        return CountingStorage(contents._replace(counts=counts), space.readers(), queries)
    return Storage(contents)


def _halo_depths(grid: Grid, reach: int) -> tuple[int, ...] | None:
    """None if the halo would hold a site twice along an axis, or would not fit."""
    depths = tuple(extent * reach for extent in grid.extents)
    thin = all(2 * depth <= side for depth, side in zip(depths, grid.shape, strict=True))
    return depths if thin and math.prod(_with_halo(grid, depths)) <= checks.INT32_MAX else None


def _location_table(grid: Grid, depths: tuple[int, ...]) -> np.ndarray:
    """For each site: twice its address less that of site 0, plus 1 if the halo copies it."""
    position = np.indices(grid.shape).reshape(len(depths), -1)
    depth, side = np.array(depths)[:, None], np.array(grid.shape)[:, None]
    near_an_edge = ((position < depth) | (position >= side - depth))[_copied_axes(grid)].any(0)
    distances = np.ravel_multi_index(tuple(position), _with_halo(grid, depths))
    return (2 * distances + near_an_edge).astype(np.uint32)


def _copied_axes(grid: Grid) -> list[int]:
    """Those along which the halo holds copies of sites, and not a constant."""
    return [axis for axis, mode in enumerate(grid.halo_modes) if mode != "constant"]


def _with_halo(grid: Grid, depths: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side + 2 * depth for side, depth in zip(grid.shape, depths, strict=True))
