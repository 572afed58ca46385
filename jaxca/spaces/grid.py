"""Rectangular grids in one, two and three dimensions."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from operator import itemgetter
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells, CellsLike
from jaxca.errors import InputError, NotSupportedError, choice, spelling
from jaxca.spaces.base import (
    Carry,
    DependencyGraph,
    Neighbors,
    Reader,
    Space,
    Visitor,
    past_reach,
    where_present,
)
from jaxca.spaces.labels import replaced
from jaxca_kernels import halo
from jaxca_kernels.executors import read as read_entry
from jaxca_kernels.halo import Offset
from jaxca_kernels.random_planes import MAX_WORDS
from jaxca_kernels.strips import Strips, source_of

MAX_NEIGHBORS = 100_000

# A rule that visits more sites than this loops over them, since unrolled code compiles too slowly.
_UNROLL_LIMIT = 128

_HALO_MODES: dict[str, halo.Mode] = {
    "periodic": "wrap",
    "fixed": "constant",
    "reflect": "symmetric",
    "open": "constant",
}

_DISTANCES: dict[str, Callable[..., int]] = {
    "hexagonal": lambda *steps: max(*map(abs, steps), abs(steps[0] - steps[1])),
    "von-neumann": lambda *steps: sum(map(abs, steps)),
    "moore": lambda *steps: max(map(abs, steps)),
}

BOUNDARIES = tuple(_HALO_MODES)
NEIGHBORHOODS = tuple(reversed(_DISTANCES))

#: Gives the state at an offset from the acting site, and whether there is a site there.
OffsetReader = Callable[[Offset], tuple[Cells, Array | bool]]


class Grid(Space):
    """A rectangular grid.

    `neighborhood` is "moore", "von-neumann", "hexagonal" or a list of offsets. A hexagonal grid is
    a rhombus in axial coordinates: a site's neighbours are Moore's without (-1, 1) and (1, -1).

    `boundary` says what lies past an edge: the other side ("periodic"), the constant state
    `outside` ("fixed"), the mirror image with the edge site repeated ("reflect"), or nothing
    ("open"). It may be a list with one of these for each axis. Past a corner where an open edge
    meets a fixed one there is nothing. `unbounded` marks the axes along which the grid only stands
    in for an endless one, so that a run which reaches their ends says so.

    `outside` may be a mapping from "state" and the names of fields to their values past a fixed
    edge. What it leaves out is 0.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    offsets: tuple[Offset, ...] = eqx.field(static=True)
    #: One name if all axes have the same. `boundaries` always has one for each.
    boundary: str | tuple[str, ...] = eqx.field(static=True)
    outside: int = eqx.field(static=True)
    outside_fields: tuple[tuple[str, Any], ...] = eqx.field(static=True)
    max_degree: int = eqx.field(static=True)
    unbounded: tuple[bool, ...] = eqx.field(static=True)

    def __init__(
        self,
        shape: int | Sequence[int],
        neighborhood: str | Iterable[Sequence[int] | int] = "moore",
        radius: int = 1,
        boundary: str | Sequence[str] = "periodic",
        outside: int | Mapping[str, ArrayLike | Sequence[float]] = 0,
        *,
        unbounded: bool | Sequence[bool] = False,
    ) -> None:
        sides = [shape] if isinstance(shape, str) or not isinstance(shape, Iterable) else shape
        self.shape = tuple(checks.whole("A grid side", side, 1) for side in sides)
        if not 1 <= len(self.shape) <= 3:
            raise InputError(f"A grid has 1, 2 or 3 dimensions, not {len(self.shape)}.")
        if Strips(self.shape).words > MAX_WORDS or max(self.shape) > checks.INT32_MAX:
            raise NotSupportedError(
                f"A grid has at most 2^32 sites, with its longest side rounded up to a multiple of "
                f"32, not {self.size:,}."
            )
        along_axes = np.array(
            unbounded if np.ndim(unbounded) else [unbounded] * len(self.shape), object
        )
        if len(along_axes) != len(self.shape):
            raise InputError(
                f"unbounded needs one value, or one for each of {len(self.shape)} axes."
            )
        self.unbounded = tuple(checks.flag("unbounded", value) for value in along_axes)
        self.boundary = _checked_boundary(boundary, len(self.shape))
        past_edge = dict(outside) if isinstance(outside, Mapping) else {"state": outside}
        self.outside = checks.whole("outside", past_edge.pop("state", 0))
        self.outside_fields = tuple(
            (name, _static(f"The {name} outside the grid", value))
            for name, value in past_edge.items()
        )
        if self.outside_values and "fixed" not in self.boundaries:
            raise InputError(f"outside={outside} needs boundary='fixed', not {self.boundary!r}.")
        radius = checks.whole("radius", radius, 1)
        if isinstance(neighborhood, str):
            self.offsets = _named_offsets(neighborhood, radius, len(self.shape))
            if spelling(neighborhood) == "hexagonal" and "reflect" in self.boundaries:
                raise InputError("A hexagonal grid is not its own mirror image along an axis.")
        elif radius != 1:
            raise InputError("Give a radius or a list of offsets, not both.")
        else:
            self.offsets = _given_offsets(neighborhood, len(self.shape))
        self.max_degree = len(self.offsets)
        for side, extent, wraps in zip(self.shape, self.extents, self.wraps, strict=True):
            if wraps and side < 2 * extent + 1:
                raise InputError(
                    f"Grid side {side} is too short to wrap around with radius {extent}: two "
                    f"offsets would meet the same site. Use a side of {2 * extent + 1} or more, "
                    "another boundary, or a Graph."
                )

    @property
    def extents(self) -> tuple[int, ...]:
        """How far the neighbourhood goes along each axis."""
        return tuple(max(map(abs, steps)) for steps in zip(*self.offsets, strict=True))

    @property
    def dims(self) -> tuple[str, ...]:
        return ("z", "y", "x")[-len(self.shape) :]

    @property
    def regular(self) -> bool:
        return "open" not in self.boundaries

    @property
    def boundaries(self) -> tuple[str, ...]:
        """The boundary along each axis."""
        if isinstance(self.boundary, str):
            return (self.boundary,) * len(self.shape)
        return self.boundary

    @property
    def has_one_boundary(self) -> bool:
        return isinstance(self.boundary, str)

    @property
    def wraps(self) -> tuple[bool, ...]:
        """Whether each axis is periodic."""
        return tuple(boundary == "periodic" for boundary in self.boundaries)

    @property
    def halo_modes(self) -> halo.Modes:
        return tuple(_HALO_MODES[boundary] for boundary in self.boundaries)

    @property
    def halo_mode(self) -> halo.Mode:
        """That of a grid which `has_one_boundary`."""
        assert isinstance(self.boundary, str)
        return _HALO_MODES[self.boundary]

    @property
    def has_fixed_and_open_edges(self) -> bool:
        """If so, a halo of `outside` does not tell the two apart."""
        return {"fixed", "open"} <= set(self.boundaries)

    @property
    def outside_values(self) -> int | dict[str, Any]:
        """All that lies past a fixed edge, as the argument `outside` gives it."""
        if not self.outside_fields:
            return self.outside
        return {"state": self.outside, **dict(self.outside_fields)}

    def outside_cell(self, like: CellsLike) -> Cells:
        """The cell past a fixed edge, in the form of another. With only open ones it is all 0."""
        blank = cells.blank(like, self.outside)
        if not self.outside_fields or not isinstance(blank, cells.Cell):
            return blank
        cell = blank.replace(**dict(self.outside_fields))
        return jax.tree.map(lambda value, zero: np.asarray(value, zero.dtype), cell, blank)

    def check_outside(self, blank: CellsLike) -> None:
        """Raise InputError unless a cell like this one can hold the values of `outside`."""
        for name, value in self.outside_fields:
            what, like = f"The {name} outside the grid", cells.field(blank, name)
            if np.shape(value) not in ((), like.shape):
                raise InputError(f"{what} has shape {np.shape(value)}, not {like.shape}.")
            if like.dtype.kind == "f":
                largest = float(np.finfo(like.dtype).max)
                checks.numbers(what, value, -largest, largest)
            else:
                checks.integers(what, value, -checks.INT32_MAX)

    def unrolls(self, reach: int) -> bool:
        """Whether a rule's reads are all at offsets known while tracing."""
        return self.max_degree**reach <= _UNROLL_LIMIT

    def offsets_in_view(self, reach: int) -> tuple[Offset, ...]:
        """All that a rule with this reach can read, the site itself included."""
        return tuple(sorted(_reachable(self.offsets, reach)))

    def resized(self, shape: int | Sequence[int]) -> "Grid":
        """A grid of the same kind. One number is the side along every axis."""
        shape = checks.sides(shape)
        sides = list(shape) if isinstance(shape, list | tuple) else [shape] * len(self.shape)
        if len(sides) != len(self.shape):
            raise InputError(f"The size {shape} does not have the grid's {len(self.shape)} sides.")
        outside = self.outside_values
        return Grid(sides, self.offsets, 1, self.boundary, outside, unbounded=self.unbounded)

    def interior(self) -> "Grid":
        if self.boundary == "periodic":
            return self
        boundaries = ["periodic" if wraps else "open" for wraps in self.wraps]
        return Grid(self.shape, self.offsets, boundary=boundaries)

    def present(self, offsets: Sequence[Offset]) -> halo.Shifted:
        """For each offset, the sites from which it does not lead past an open edge."""
        return self._with_open_edges_only().shifted(jnp.ones(self.shape, bool), offsets, False)

    def _with_open_edges_only(self) -> "Grid":
        """This grid with its fixed edges joined, so that only the open ones have an outside."""
        if not self.has_fixed_and_open_edges:
            return self
        joined = tuple("periodic" if kind == "fixed" else kind for kind in self.boundaries)
        return replaced(self, boundary=joined)

    def _is_present(self, position: list[Array], offset: Offset) -> Array | bool:
        return self.regular or self._with_open_edges_only().locate(position, offset)[1]

    def shifted(self, array: Array, offsets: Sequence[Offset], fill: ArrayLike) -> halo.Shifted:
        """The whole array as seen at each offset, with `fill` past a fixed or open edge."""
        return halo.Shifted(array, offsets, self.halo_modes, fill)

    def shifted_cells(self, lattice: Cells, offsets: Sequence[Offset]) -> Callable[[Offset], Cells]:
        """`shifted`, for every field of the cells."""
        fills = self.outside_cell(lattice)
        around = jax.tree.map(
            lambda array, fill: self.shifted(array, offsets, fill), lattice, fills
        )
        return lambda offset: jax.tree.map(itemgetter(offset), around)

    def neighbors(self, site: Array, read: Reader, reach: int) -> Neighbors:
        position = self.position_of(site)

        def read_offset(offset: Offset) -> tuple[Cells, Array | bool]:
            index, inside = self.locate(position, offset)
            cell = read(index)
            cell = where_present(inside, cell, self.outside_cell(cell))
            if self.has_fixed_and_open_edges:
                return cell, self._is_present(position, offset)
            return cell, self.regular or inside

        return self._view(position, read_offset, reach)

    def neighbors_in_halo(
        self, site: Array, read: Callable[[Offset], Cells], reach: int
    ) -> Neighbors:
        """The view from a site, where `read` already gives what lies past an edge."""
        position = self.position_of(site)

        def read_offset(offset: Offset) -> tuple[Cells, Array | bool]:
            return read(offset), self._is_present(position, offset)

        return self._view(position, read_offset, reach)

    def _view(self, position: list[Array], read_offset: OffsetReader, reach: int) -> Neighbors:
        def site_at(offset: Offset) -> Array:
            index, inside = self.interior().locate(position, offset)
            return jnp.where(inside, index, -1)

        return GridNeighbors(self, read_offset, reach, site_at)

    def lowest_near(self, values: Array, site: Array, reach: int, moves: bool) -> Array:
        return jnp.min(values[self.interfering(site, reach, moves)])

    def interfering(self, site: Array, reach: int, moves: bool) -> Array:
        """The sites over which `lowest_near` looks."""
        reads = np.array(self.offsets_in_view(reach))
        if moves:
            reads = np.concatenate(
                [reads, *(reads - offset for offset in self._turned(self.offsets))]
            )
        return self._either_way(site, reads)

    def dependency_graph(self, reach: int) -> DependencyGraph:
        return _GridDependencies(self, reach)

    def around(self, sites: np.ndarray, steps: int, either_way: bool = False) -> np.ndarray:
        offsets = tuple(self.both_ways(self.offsets)) if either_way else self.offsets
        moves = np.array(sorted(_reachable(offsets, steps))).T
        places = [
            source_of(start[:, None] + step, side, mode)
            for start, step, side, mode in zip(
                np.unravel_index(sites, self.shape), moves, self.shape, self.halo_modes, strict=True
            )
        ]
        found = np.ravel_multi_index(places, self.shape, mode="clip")
        return np.where(np.min(places, axis=0) < 0, sites[:, None], found)

    def both_ways(self, offsets: Sequence[Offset]) -> list[Offset]:
        """These offsets, and those of the sites from which a site lies at one of them."""
        # NumPy's integers would enter the cache of offsets, and come out for equal plain ones too.
        return list(map(tuple, self._turned(offsets).tolist()))

    def _either_way(self, site: Array, offsets: np.ndarray) -> Array:
        """The sites at these offsets from `site`, and those from which it lies at one."""
        position, turned = self.position_of(site), self._turned(offsets)
        return jax.vmap(lambda offset: self.locate(position, tuple(offset))[0])(turned)

    def _turned(self, offsets: Sequence[Offset] | np.ndarray) -> np.ndarray:
        # A mirror can turn an offset along any of its axes; otherwise reversing it is enough.
        flips = list(itertools.product((1, -1), repeat=len(self.shape)))
        flips = flips if "reflect" in self.boundaries else [flips[0], flips[-1]]
        turned = np.concatenate([np.multiply(offsets, flip) for flip in flips])
        return np.unique(turned, axis=0).astype(np.int32)

    @property
    def neighborhood(self) -> tuple[str | None, int]:
        """The name of the neighbourhood, if it has one, and its radius."""
        radius, dimensions = max(self.extents), len(self.shape)
        if radius and (2 * radius + 1) ** dimensions <= MAX_NEIGHBORS:
            for name in reversed(list(_DISTANCES)[dimensions != 2 :]):
                if self.offsets == _named_offsets(name, radius, dimensions):
                    return name, radius
        return None, radius

    def describe(self) -> str:
        name, radius = self.neighborhood
        kind = f"{name} radius {radius}" if name else f"offsets {list(self.offsets)}"
        each = [
            f"fixed at {self.outside_values}" if edge == "fixed" else edge
            for edge in self.boundaries
        ]
        along = (f"{edge} along {dim}" for edge, dim in zip(each, self.dims, strict=True))
        edges = each[0] if self.has_one_boundary else ", ".join(along)
        return f"{'x'.join(map(str, self.shape))} grid ({kind}, {edges})"

    def position_of(self, site: Array) -> list[Array]:
        """The coordinates of a site."""
        # Unsigned division is a shift or a multiplication, with no fix-up for the sign.
        rest, position = site.astype(jnp.uint32), []
        for side in self.shape[:0:-1]:
            position.append(lax.rem(rest, np.uint32(side)))
            rest = lax.div(rest, np.uint32(side))
        return [coordinate.astype(jnp.int32) for coordinate in (rest, *position[::-1])]

    def locate(self, position: list[Array], offset: Offset) -> tuple[Array, Array | bool]:
        """The flat index at an offset, always a valid one, and whether it is truly that site."""
        index: Any = np.int32(0)
        inside: Array | bool = True
        for side, boundary, start, step in zip(
            self.shape, self.boundaries, position, offset, strict=True
        ):
            moved = start + step
            if isinstance(step, int) and step == 0:
                pass
            elif boundary == "periodic":
                moved = _wrap(start, step, side)
            elif boundary == "reflect":
                moved %= 2 * side
                moved = jnp.minimum(moved, 2 * side - 1 - moved)
            else:
                inside = (moved >= 0) & (moved < side) & inside
                moved = jnp.clip(moved, 0, side - 1)
            index = index * side + moved
        return index, inside


def _wrap(start: Array, step: int | Array, side: int) -> Array:
    return _ahead(start, step % side, side)


def _ahead(start: Array, ahead: int | Array, side: int) -> Array:
    """The place that lies less than a side ahead of the start, around the axis."""
    if side & (side - 1) == 0:
        return (start + ahead) & (side - 1)
    return jnp.where(start >= side - ahead, start - (side - ahead), start + ahead)


class _GridDependencies(DependencyGraph):
    grid: Grid
    reach: int = eqx.field(static=True)

    def pages(self, site: Array) -> int:
        return 1

    def page(self, site: Array, number: Array) -> Array:
        return self.grid._either_way(site, self._reads)

    def span(self, site: Array) -> tuple[int, int]:
        return 0, len(self.grid._turned(self._reads))

    def dependent(self, site: Array, number: Array) -> Array:
        grid, offsets = self.grid, self.grid._turned(self._reads)
        if grid.boundary != "periodic":
            offset = read_entry(jnp.asarray(offsets), number)
            return grid.locate(grid.position_of(site), tuple(offset))[0]
        # With the steps reduced in advance, wrapping around takes no division.
        steps = read_entry(jnp.asarray(offsets % np.array(grid.shape, np.int32)), number)
        index = jnp.int32(0)
        for side, start, ahead in zip(grid.shape, grid.position_of(site), steps, strict=True):
            index = index * side + _ahead(start, ahead, side)
        return index

    @property
    def _reads(self) -> np.ndarray:
        return np.array(self.grid.offsets_in_view(self.reach))


class GridNeighbors(Neighbors):
    """A view on a grid. Every read, however deep, is an offset from the acting site."""

    def __init__(
        self,
        grid: Grid,
        read: OffsetReader,
        reach: int,
        site_at: Callable[[Offset], Array] | None = None,
        path: tuple[Offset, ...] = (),
    ) -> None:
        self._grid, self._read, self._reach = grid, read, reach
        self._site_at, self._path = site_at, path

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return self._grid.offsets

    @property
    def offset(self) -> Offset:
        return tuple(map(sum, zip(*self._path, (0,) * len(self._grid.shape), strict=True)))

    def _index(self) -> Array:
        assert self._site_at is not None
        return self._site_at(self.offset)

    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:
        if len(self._path) >= self._reach:
            raise past_reach("its neighbours' neighbours", self._reach)

        def include(carry: Carry, offset: Offset) -> Carry:
            cell, present = self._beyond(offset)
            return where_present(present, visit(carry, cell, self._view_from(offset)), carry)

        if self._grid.unrolls(self._reach):
            return reduce(include, self._grid.offsets, initial)
        table = jnp.asarray(self._grid.offsets, jnp.int32)
        return lax.fori_loop(
            0, len(table), lambda k, carry: include(carry, tuple(read_entry(table, k))), initial
        )

    def at(self, *offset: int) -> Any:
        cell, present = self._beyond(self._checked(offset))
        if self._grid.has_fixed_and_open_edges:
            return where_present(present, cell, cells.blank(cell, 0))
        return cell

    def has(self, *offset: int) -> Array:
        return jnp.asarray(self._beyond(self._checked(offset))[1])

    def _neighbor(self, number: Array) -> tuple[Cells, Neighbors]:
        def find(carry: tuple[Array, Offset], _: Cells, view: Neighbors) -> tuple[Array, Offset]:
            passed, found = carry
            step = tuple(jnp.int32(each) for each in view._path[-1])  # type: ignore[attr-defined]
            return passed + 1, cells.where(passed == number, step, found)

        nowhere = (jnp.int32(0),) * len(self._grid.shape)
        _, offset = self.fold(find, (jnp.int32(0), nowhere))
        return self._beyond(offset)[0], self._view_from(offset)

    def _view_from(self, offset: Offset) -> Neighbors:
        path = (*self._path, offset)
        return GridNeighbors(self._grid, self._read, self._reach, self._site_at, path)

    def _beyond(self, offset: Offset) -> tuple[Cells, Array | bool]:
        return self._read(tuple(sum(steps) for steps in zip(*self._path, offset, strict=True)))

    def _checked(self, given: Sequence[object]) -> Offset:
        if len(given) != len(self._grid.shape):
            raise InputError(
                f"The rule reads the offset {tuple(given)}, but the grid is "
                f"{len(self._grid.shape)}-dimensional: give one number for each axis."
            )
        if checks.is_traced(given):
            raise InputError(
                "An offset must be constant, and a rule's numeric parameters are not. Read each "
                "offset and pick with jnp.where, or build the rule inside a function of the offset."
            )
        offset = tuple(checks.whole("An offset", step, -checks.INT32_MAX) for step in given)
        if offset not in _reachable(self._grid.offsets, self._reach - len(self._path)):
            raise past_reach(f"the offset {offset}", self._reach)
        return offset


@cache
def _reachable(offsets: tuple[Offset, ...], steps: int) -> frozenset[Offset]:
    """Every sum of at most `steps` offsets."""
    if steps == 0:
        return frozenset([(0,) * len(offsets[0])])
    nearer = _reachable(offsets, steps - 1)
    return nearer | {
        tuple(a + b for a, b in zip(start, offset, strict=True))
        for start in nearer
        for offset in offsets
    }


def _static(name: str, value: object) -> float | tuple[float, ...]:
    numbers = checks.numbers(name, value)
    if numbers.ndim > 1:
        raise InputError(f"{name} is one number or a vector, not of shape {numbers.shape}.")
    return tuple(numbers.tolist()) if numbers.ndim else numbers.item()


def _checked_boundary(given: str | Sequence[str], dimensions: int) -> str | tuple[str, ...]:
    if not isinstance(given, list | tuple | np.ndarray):
        return choice("boundary", given, _HALO_MODES)
    if len(given) != dimensions:
        raise InputError(
            f"boundary needs one name, or one for each of {dimensions} axes, not {len(given)}."
        )
    names = tuple(choice("boundary", name, _HALO_MODES) for name in given)
    return names[0] if len(set(names)) == 1 else names


def _named_offsets(name: str, radius: int, dimensions: int) -> tuple[Offset, ...]:
    name = choice("neighborhood", name, _DISTANCES)
    if name == "hexagonal" and dimensions != 2:
        raise InputError(f"A hexagonal grid has 2 dimensions, not {dimensions}.")
    if (2 * radius + 1) ** dimensions > MAX_NEIGHBORS:
        raise NotSupportedError(
            f"Radius {radius} spans more than the limit of {MAX_NEIGHBORS:,} sites."
        )
    box = itertools.product(range(-radius, radius + 1), repeat=dimensions)
    return tuple(offset for offset in box if 0 < _DISTANCES[name](*offset) <= radius)


def _given_offsets(given: object, dimensions: int) -> tuple[Offset, ...]:
    listed = list(given) if isinstance(given, Iterable) else given
    array = checks.integers("The neighborhood", listed, -MAX_NEIGHBORS, MAX_NEIGHBORS)
    if dimensions == 1 and array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] != dimensions or not math.prod(array.shape):
        raise InputError(
            f"The neighborhood must be a list of offsets of {dimensions} numbers each, not an "
            f"array of shape {array.shape}."
        )
    offsets = tuple(map(tuple, array.tolist()))
    if len(set(offsets)) < len(offsets):
        repeated = next(offset for offset in offsets if offsets.count(offset) > 1)
        raise InputError(f"The neighborhood lists the offset {repeated} more than once.")
    return offsets
