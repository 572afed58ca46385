"""Correlations in space: the pair correlation, its length, and the structure factor.

Each of q states is taken as a spin of length 1, whose product with another is 1 if they are equal
and -1 / (q - 1) if not. With two states those are the spins -1 and +1.
"""

import math
from collections.abc import Callable, Iterator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from jaxca import cells
from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError
from jaxca.model import Model
from jaxca.observables import options
from jaxca.observables.base import Observable, Sample
from jaxca.observables.on_host import FinishedOnHost
from jaxca.observables.options import States, StatesLike
from jaxca.observables.spins import spin_product
from jaxca.rules.base import MAX_OUTCOMES
from jaxca.spaces import Grid, MaskedGrid, Space, geometry, grid_of
from jaxca.spaces.labels import replaced

# The distances on a graph are found from so many nodes at a time, to bound their memory.
_NODES_AT_A_TIME = 512


class OfSpins(FinishedOnHost):
    """With `states`, the sites in those states are spin +1, and all others are -1."""

    states: States = eqx.field(static=True)
    axis: str | None = eqx.field(static=True)
    #: The number of different spins, once the model is known.
    kinds: int = eqx.field(static=True)

    def __init__(self, states: StatesLike, axis: str | None) -> None:
        self.states = options.checked_states(states)
        self.axis = options.checked_axis(axis)
        self.kinds = 2

    def in_model(self, name: str, model: Model) -> Observable:
        options.check_has_distances(name, model.space)
        chosen = options.state_numbers(name, self.states, model.rule)
        if chosen is None and not 2 <= model.rule.states <= MAX_OUTCOMES:
            raise NotSupportedError(
                f"{name} tells from 2 to {MAX_OUTCOMES} states apart, not {model.rule.states:,}. "
                "With states= it sets some of them against the rest."
            )
        if (grid := grid_of(model.space)) is not None:
            options.grid_axes(name, self.axis, grid)
        elif self.axis is not None:
            raise InputError(f"{name} is along {self.axis}, but a graph has no axes.")
        return replaced(self, kinds=model.rule.states if chosen is None else 2)

    def sites(self, sample: Sample) -> Array:
        state = cells.state_of(sample.cells)
        if self.states is not None:
            state = options.is_among(state, options.state_numbers("", self.states, sample.rule))
        return state.astype(jnp.uint8)

    def components(self, spins: np.ndarray) -> Iterator[np.ndarray]:
        """Real arrays, the products of whose entries add up to the product of two spins."""
        if self.kinds == 2:
            yield 2.0 * spins - 1
            return
        scale = math.sqrt(self.kinds / (self.kinds - 1))
        for kind in range(self.kinds):
            yield scale * ((spins == kind) - 1 / self.kinds)


class PairCorrelation(OfSpins):
    """The mean product of two spins that lie a distance `r` apart, from 0 up to `farthest`.

    On a grid the pairs lie along any axis, or along the one that `axis` names, and by default up
    to half a side apart. On a graph `r` counts the links of a shortest path, and `farthest` must be
    given. If `connected`, the square of this state's mean spin is subtracted.
    """

    farthest: int | None = eqx.field(static=True)
    connected: bool = eqx.field(static=True)

    def __init__(
        self,
        farthest: int | None = None,
        *,
        states: StatesLike = None,
        axis: str | None = None,
        connected: bool = False,
    ) -> None:
        super().__init__(states, axis)
        self.farthest = None if farthest is None else checks.whole("farthest", farthest, 1)
        self.connected = checks.flag("connected", connected)

    @property
    def limits(self) -> tuple[float, float]:
        return (-2 if self.connected else -1), 1

    def in_model(self, name: str, model: Model) -> Observable:
        settled, grid = super().in_model(name, model), grid_of(model.space)
        if grid is None:
            if self.farthest is None:
                raise InputError(
                    f"On a graph, {name} needs the farthest distance in links, as in farthest=3."
                )
        elif self.farthest is not None and self.farthest >= (side := self._shortest_side(grid)):
            raise InputError(
                f"{name} goes up to the distance {self.farthest}, but the grid has a side of only "
                f"{side} sites."
            )
        return settled

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        return {"r": np.arange(self._farthest(model.space) + 1)}

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        return (self._farthest(space) + 1,), float

    def evaluator(self, space: Space) -> Callable[[np.ndarray], np.ndarray]:
        def correlation(spins: np.ndarray) -> np.ndarray:
            if isinstance(space, Grid):
                equal, pairs = self._pairs_on_grid(spins, space)
            elif isinstance(space, MaskedGrid):
                equal, pairs = self._pairs_in_mask(spins, space)
            else:
                equal, pairs = self._pairs_on_graph(spins, space)
            with np.errstate(invalid="ignore"):
                products = spin_product(equal / pairs, self.kinds)
            if not self.connected:
                return products
            by_chance = sum(np.mean(spins == kind, axis=1) ** 2 for kind in range(self.kinds))
            return products - spin_product(np.reshape(by_chance, (-1, 1)), self.kinds)

        return correlation

    def _pairs_on_grid(self, spins: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """The number of equal pairs along (state, distance), and that of all pairs."""
        distances = np.arange(self._farthest(grid) + 1)
        pairs = np.zeros(len(distances))
        for axis in options.grid_axes("", self.axis, grid):
            side = grid.shape[axis]
            pairs += grid.size // side * (side if grid.wraps[axis] else side - distances)
        products = sum(self._products(part, grid) for part in self.components(spins))
        # The counts are whole, so rounding removes the error of the transform.
        return np.round((products * (self.kinds - 1) + pairs) / self.kinds), pairs

    def _pairs_in_mask(self, spins: np.ndarray, space: MaskedGrid) -> tuple[np.ndarray, np.ndarray]:
        def count(marks: np.ndarray) -> np.ndarray:
            return np.round(self._products(space.spread_out(marks, 0.0), space.grid))

        equal = np.sum([count(spins == kind) for kind in range(self.kinds)], axis=0)
        return equal, count(np.ones((1, space.size)))[0]

    def _products(self, values: np.ndarray, grid: Grid) -> np.ndarray:
        """Along (state, distance), the sum of the products of the values that lie so far apart."""
        from scipy import fft

        count = self._farthest(grid) + 1
        products = np.zeros((len(values), count))
        for axis in options.grid_axes("", self.axis, grid):
            side = grid.shape[axis]
            rows = np.moveaxis(values.reshape(-1, *grid.shape), 1 + axis, -1)
            # Zeros after the end of a row keep pairs from forming around it.
            length = side if grid.wraps[axis] else fft.next_fast_len(side + count, real=True)
            power = _squared(fft.rfft(rows.reshape(len(values), -1, side), length)).sum(1)
            products += fft.irfft(power, length)[:, :count]
        return products

    def _pairs_on_graph(self, spins: np.ndarray, graph: Space) -> tuple[np.ndarray, np.ndarray]:
        count = self._farthest(graph) + 1
        equal, pairs = np.zeros((len(spins), count)), np.zeros(count)
        for first in range(0, graph.size, _NODES_AT_A_TIME):
            nodes = np.arange(first, min(first + _NODES_AT_A_TIME, graph.size))
            for distance in range(count):
                near = graph.within(nodes, distance, either_way=True).astype(float)
                pairs[distance] += near.sum()
                for kind in range(self.kinds):
                    marks = (spins == kind).T.astype(float)
                    equal[:, distance] += np.sum(marks[nodes] * (near @ marks), axis=0)
        # Those were the pairs within each distance.
        return np.diff(equal, prepend=0), np.diff(pairs, prepend=0)

    def _farthest(self, space: Space) -> int:
        if self.farthest is not None:
            return self.farthest
        grid = grid_of(space)
        assert grid is not None
        return self._shortest_side(grid) // 2

    def _shortest_side(self, grid: Grid) -> int:
        return min(grid.shape[axis] for axis in options.grid_axes("", self.axis, grid))


class CorrelationLength(PairCorrelation):
    """The distance at which the pair correlation first falls to `level` times its value at 0.

    Between whole distances the correlation is taken as linear. It is NaN if the correlation does
    not fall that far, as in a uniform state. The other options are those of `PairCorrelation`.
    """

    level: float = eqx.field(static=True)

    def __init__(
        self,
        level: float = 1 / math.e,
        *,
        farthest: int | None = None,
        states: StatesLike = None,
        axis: str | None = None,
        connected: bool = True,
    ) -> None:
        super().__init__(farthest, states=states, axis=axis, connected=connected)
        self.level = float(checks.parameter("level", level, 0, 1))
        if self.level == 1:
            raise InputError("level must be below 1, where every correlation begins.")

    @property
    def limits(self) -> None:  # type: ignore[override]
        return None

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, self._farthest(model.space)

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        return {}

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        return (), float

    def evaluator(self, space: Space) -> Callable[[np.ndarray], np.ndarray]:
        correlation = super().evaluator(space)

        def length(spins: np.ndarray) -> np.ndarray:
            values = correlation(spins)
            excess = values - self.level * values[:, :1]
            # This is 0 both if it never falls to the level, and if it is 0 from the start.
            first = np.argmax(excess <= 0, axis=1)
            before, after = (excess[np.arange(len(spins)), first - back] for back in (1, 0))
            with np.errstate(invalid="ignore", divide="ignore"):
                return np.where(first > 0, first - 1 + before / (before - after), np.nan)

        return length


class StructureFactor(OfSpins):
    """The power spectrum of the spins for each site, along the wave number `k`.

    It is averaged over the wave vectors whose lengths are nearest to each multiple of 2π over the
    shortest side, up to π. With `axis`, it is taken at the wave vectors along that axis alone.
    """

    def __init__(self, *, states: StatesLike = None, axis: str | None = None) -> None:
        super().__init__(states, axis)

    def in_model(self, name: str, model: Model) -> Observable:
        options.check_has_distances(name, model.space)
        if isinstance(model.space, MaskedGrid):
            raise InputError(
                f"{name} needs a Grid with no mask, since it would show the shape of the mask as "
                "much as that of the state. Observe pair_correlation, which counts pairs of sites."
            )
        if not isinstance(model.space, Grid):
            raise InputError(
                f"{name} needs a Grid: the nodes of a graph have no positions for a wave to pass "
                "through. Observe pair_correlation, which counts distances in links."
            )
        return super().in_model(name, model)

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        side = self._side(model.space)
        return {"k": 2 * np.pi * np.arange(side // 2 + 1) / side}

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        return (self._side(space) // 2 + 1,), float

    def evaluator(self, space: Space) -> Callable[[np.ndarray], np.ndarray]:
        from scipy import fft, sparse

        shell, count = self._shells(space), self._side(space) // 2 + 1
        waves = np.flatnonzero((shell >= 0) & (shell < count))
        members = np.bincount(shell[waves], minlength=count)
        sums = sparse.csr_array((np.ones(len(waves)), (shell[waves], waves)), (count, space.size))

        def factor(spins: np.ndarray) -> np.ndarray:
            shaped, axes = spins.reshape(-1, *space.shape), range(1, 1 + len(space.shape))
            power = sum(_squared(fft.fftn(part, axes=axes)) for part in self.components(shaped))
            totals = (sums @ np.reshape(power, spins.shape).T).T
            with np.errstate(invalid="ignore"):
                return totals / (members * space.size)

        return factor

    def _side(self, grid: Space) -> int:
        assert isinstance(grid, Grid)
        return min(grid.shape[axis] for axis in options.grid_axes("", self.axis, grid))

    def _shells(self, grid: Space) -> np.ndarray:
        """For each entry of the Fourier transform, the number of its `k`, or -1."""
        assert isinstance(grid, Grid)
        numbers = np.indices(grid.shape).reshape(len(grid.shape), -1)
        if self.axis is not None:
            along = numbers[grid.dims.index(self.axis)]
            return np.where(along == numbers.sum(0), along, -1)
        turns = numbers / np.array(grid.shape)[:, None]
        reciprocal = np.linalg.inv(geometry.metric(grid))
        lengths = np.sqrt(geometry.squared_lengths(turns, reciprocal, np.ones(len(turns))))
        # Halves go up, however they were rounded.
        shell = np.floor(lengths * self._side(grid) + 0.5 + 1e-9).astype(int)
        # The long waves of an oblong grid must not be mixed into the value at 0.
        return np.where((shell == 0) & (lengths > 0), -1, shell)


def _squared(amplitudes: np.ndarray) -> np.ndarray:
    return amplitudes.real**2 + amplitudes.imag**2
