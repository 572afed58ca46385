"""Grids of which only some positions are sites, such as the land on a map."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells
from jaxca.errors import InputError
from jaxca.spaces.base import DependencyGraph, Neighbors, Reader, Space, Values, where_present
from jaxca.spaces.grid import Grid, GridNeighbors
from jaxca.spaces.labels import Labels, Positions, replaced
from jaxca_kernels.halo import Offset

if TYPE_CHECKING:
    import xarray as xr

Labelled = TypeVar("Labelled", "xr.Dataset", "xr.DataArray")


class MaskedGrid(Space):
    """The positions of a grid that a mask keeps. The others are not sites.

    `mask` is true at the sites. In an array of numbers, such as a raster, either the missing values
    or the zeros mark what is left out. `boundary` is "open" or "periodic", or one of them for each
    axis, and the other arguments are those of `Grid`.

    Sites are numbered row by row, so a state is a flat array. `on_map` puts one back on the map.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    max_degree: int = eqx.field(static=True)
    #: The whole rectangle. Its flat indices are called positions here.
    grid: Grid
    #: The position of each site, and the site at each position or -1.
    positions: np.ndarray | Array
    numbers: np.ndarray | Array
    #: The mask once more, for the host to read while those arrays are being traced.
    _bits: bytes = eqx.field(static=True, repr=False)
    #: Along each axis, the coordinates that came with the mask, if any did.
    _coordinates: tuple[Labels | None, ...] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        mask: object,
        neighborhood: str | Iterable[Sequence[int] | int] = "moore",
        radius: int = 1,
        boundary: str | Sequence[str] = "open",
    ) -> None:
        kept = _kept_by(mask)
        self.grid = Grid(kept.shape, neighborhood, radius, boundary)
        if others := set(self.grid.boundaries) - {"open", "periodic"}:
            raise InputError(
                f"The edges of a masked grid are open or periodic, not {min(others)}: where the "
                "mask ends there is nothing."
            )
        checks.whole("The number of positions in a mask", kept.size)
        self.positions = np.flatnonzero(kept).astype(np.int32)
        self.numbers = np.where(kept.ravel(), np.cumsum(kept, dtype=np.int32) - 1, np.int32(-1))
        self.shape, self.max_degree = self.positions.shape, self.grid.max_degree
        self._bits = np.packbits(kept).tobytes()
        indexes = getattr(mask, "indexes", {})
        self._coordinates = tuple(
            Labels(indexes[dim]) if dim in indexes else None for dim in self.grid.dims
        )

    @property
    def mask(self) -> np.ndarray:
        """Whether each position is a site."""
        bits = np.unpackbits(np.frombuffer(self._bits, np.uint8), count=self.grid.size)
        return bits.astype(bool).reshape(self.grid.shape)

    @property
    def offsets(self) -> tuple[Offset, ...]:
        return self.grid.offsets

    @property
    def dims(self) -> tuple[str, ...]:
        return ("site",)

    @property
    def regular(self) -> bool:
        return False

    def neighbors(self, site: Array, read: Reader, reach: int) -> Neighbors:
        origin = self.grid.position_of(self.position(site))

        def site_at(offset: Offset) -> Array:
            position, inside = self.grid.locate(origin, offset)
            return where_present(inside, self.number(position), jnp.int32(-1))

        def read_offset(offset: Offset) -> tuple[Cells, Array]:
            other = site_at(offset)
            cell = read(jnp.maximum(other, 0))
            return where_present(other >= 0, cell, cells.blank(cell, 0)), other >= 0

        return GridNeighbors(self.grid, read_offset, reach, site_at)

    def position(self, sites: Array) -> Array:
        return cells.read(jnp.asarray(self.positions), sites)

    def number(self, positions: Array) -> Array:
        return cells.read(jnp.asarray(self.numbers), positions)

    def lowest_near(self, values: Array, site: Array, reach: int, moves: bool) -> Array:
        near = self.number(self.grid.interfering(self.position(site), reach, moves))
        return jnp.min(values[jnp.where(near < 0, site, near)])

    def dependency_graph(self, reach: int) -> DependencyGraph:
        return _MaskedDependencies(self.numbered(), self.grid.dependency_graph(reach))

    def around(self, sites: np.ndarray, steps: int, either_way: bool = False) -> np.ndarray:
        positions = self.grid.around(np.asarray(self.positions)[sites], steps, either_way)
        near = np.asarray(self.numbers)[positions]
        return np.where(near < 0, np.asarray(sites)[:, None], near)

    def numbered(self) -> "MaskedGrid":
        return replaced(self, _coordinates=(None,) * len(self.grid.shape))

    def coordinates(self) -> dict[str, np.ndarray]:
        return dict(zip(self.grid.dims, np.nonzero(self.mask), strict=True))

    def site_at(self, place: tuple[Hashable, ...]) -> int:
        position, mask = self.grid.site_at(place), self.mask.ravel()
        if not mask[position]:
            raise InputError(f"The seed at {place} is not on a site: the mask leaves that out.")
        return int(np.count_nonzero(mask[:position]))

    def place_of(self, site: int) -> tuple[int, ...]:
        return self.grid.place_of(int(np.flatnonzero(self.mask)[site]))

    def site_name(self, site: int) -> str:
        return self.grid.site_name(int(np.flatnonzero(self.mask)[site]))

    @property
    def middle(self) -> int:
        steps = np.argwhere(self.mask) - self.grid.place_of(self.grid.middle)
        return int(np.argmin(np.sum(steps**2, axis=1)))

    def _labels(self) -> Labels:
        # Sites go by position, as they would without the mask.
        return Labels(np.flatnonzero(self.mask))

    def in_site_order(
        self, name: str, values: np.ndarray | Array, labels: Labels
    ) -> tuple[np.ndarray | Array, Labels]:
        if isinstance(labels, Positions):
            for dim, own in zip(self.grid.dims, self._coordinates, strict=True):
                if own is not None and _differ(labels.coordinates.get(dim, own.index), own.index):
                    raise InputError(
                        f"{name} and the mask have different coordinates along {dim}, so their "
                        "cells would not lie on each other. Align the two, or give plain arrays."
                    )
            labels.check_covers(name, self.mask)
        left_out = labels.index.isin(np.flatnonzero(~self.mask))
        return super().in_site_order(name, values[~left_out], Labels(labels.index[~left_out]))

    def at_sites(self, values: Values) -> Values:
        if values.shape != self.grid.shape:
            return values
        return cast(Values, values.reshape(-1)[np.flatnonzero(self.mask)])

    def per_site(self, name: str, values: Values) -> Values:
        if values.shape not in (self.shape, self.grid.shape):
            raise InputError(
                f"{name} has shape {values.shape}. Give an array in the shape of the mask, "
                f"{self.grid.shape}, or one value for each of its {self.size:,} sites."
            )
        return self.at_sites(values)

    def spread_out(self, values: np.ndarray, fill: float) -> np.ndarray:
        """An array whose last axis is that of the sites, with the axes of the map in its place."""
        shape = *values.shape[:-1], *self.grid.shape
        spread = np.full(shape, fill, np.result_type(values, fill))
        spread[..., self.mask] = values
        return spread

    def on_map(self, result: Labelled) -> Labelled:
        """A result with the axes of the map in place of `site`, and NaN where there is no site."""
        import xarray as xr

        def mapped(array: xr.DataArray) -> xr.DataArray:
            if "site" not in array.dims:
                return array
            along: xr.DataArray = xr.apply_ufunc(
                lambda values: self.spread_out(values.astype(float), np.nan),
                array,
                input_core_dims=[["site"]],
                output_core_dims=[self.grid.dims],
                keep_attrs=True,
            )
            place = array.dims.index("site")
            along = along.transpose(*array.dims[:place], *self.grid.dims, *array.dims[place + 1 :])
            known = zip(self.grid.dims, self._coordinates, strict=True)
            return along.assign_coords({dim: own.index.to_numpy() for dim, own in known if own})

        if isinstance(result, xr.DataArray):
            return mapped(result)
        return result.assign({name: mapped(array) for name, array in result.data_vars.items()})

    def label(self, state: np.ndarray) -> str:
        """As on a grid, with a dot where there is no site."""
        separator = "," if state.max(initial=0) > 9 else ""
        rows = self.spread_out(state.ravel().astype(int), -1).reshape(-1, self.grid.shape[-1])
        return "/".join(separator.join("." if n < 0 else str(n) for n in row) for row in rows)

    def describe(self) -> str:
        return f"{self.grid.describe()} with {self.size} sites in the mask {checks.show(self.mask)}"


class _MaskedDependencies(DependencyGraph):
    """Those of the whole grid. The site itself stands in where a position is no site."""

    space: MaskedGrid
    whole: DependencyGraph

    def pages(self, site: Array) -> Array | int:
        return self.whole.pages(self.space.position(site))

    def page(self, site: Array, number: Array) -> Array:
        found = self.space.number(self.whole.page(self.space.position(site), number))
        return jnp.where(found < 0, site, found)

    def span(self, site: Array) -> tuple[Array | int, Array | int]:
        return self.whole.span(self.space.position(site))

    def dependent(self, site: Array, number: Array) -> Array:
        found = self.space.number(self.whole.dependent(self.space.position(site), number))
        return jnp.where(found < 0, site, found)


def grid_of(space: Space) -> Grid | None:
    """The grid on which the sites of a space lie, if they have positions and directions."""
    if isinstance(space, MaskedGrid):
        return space.grid
    return space if isinstance(space, Grid) else None


def _differ(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether coordinates of one length differ by more than two headers' rounding would."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or first.dtype.kind not in "iuf" or len(first) < 2:
        return False
    return bool(np.any(np.abs(first - second) > 0.01 * np.abs(second[1] - second[0])))


def _kept_by(mask: Any) -> np.ndarray:
    if isinstance(mask, str) or hasattr(mask, "__fspath__"):
        raise InputError("A mask is an array. Read a file with jaxca.read_raster(path).")
    if isinstance(mask, np.ma.MaskedArray):
        mask = np.ma.filled(mask.astype(float), np.nan)
    try:
        values = np.asarray(mask, float)
    except (TypeError, ValueError):
        raise InputError("A mask is an array of truth values or numbers.") from None
    if not values.ndim:
        raise InputError("A mask is an array with a value for each position, not one number.")
    missing, zero = np.isnan(values), values == 0
    if missing.any() and zero.any():
        raise InputError(
            "The mask has both missing values and zeros, and it is not clear whether the zeros are "
            "sites. Give raster.notnull() if they are, and raster > 0 if they are not."
        )
    if np.all(missing | zero):
        raise InputError("The mask leaves no sites.")
    return ~(missing | zero)
