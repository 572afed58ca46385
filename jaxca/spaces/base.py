"""What every space offers, and the view of it that a rule gets."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells
from jaxca.errors import InputError, reworded
from jaxca.spaces.labels import Labels, Positions
from jaxca_kernels import sampling, wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Carry = TypeVar("Carry")
Values = TypeVar("Values", bound=np.ndarray | Array)

#: Sums of weights that differ by less than this share are equal but for rounding to 32 bits.
WEIGHT_ROUNDING = 2**-22

#: Gives the state of the site with a flat index.
Reader = Callable[[Array], Cells]
#: What `fold` calls. Whether a cell is a bare state or a `Cell` is for the rule to know.
Visitor = Callable[[Carry, Any, "Neighbors"], Carry]


class Neighbors(ABC):
    """The neighbours of one site, as its rule sees them. A cell is an int32 state, or a `Cell`."""

    #: Whether the links have weights. If not, every weight is the whole number 1.
    weighted = False
    #: The number of the neighbour that is the event's partner, once that has been drawn.
    _met: Array | None = None
    #: Whether it is known while tracing that `fold` comes to no more than one neighbour.
    _has_one_at_most = False

    @abstractmethod
    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:
        """Pass a value through `visit(value, cell, neighbors)` for each neighbour.

        `cell` is the neighbour's state and `neighbors` are its own, which need a reach of 2.
        """

    def at(self, *offset: int) -> Any:
        """The state at an offset on a grid, one number an axis. Past an open edge it is 0."""
        raise _no_directions(f"the offset {offset}")

    @property
    def offsets(self) -> tuple[tuple[int, ...], ...]:
        """On a grid, the offsets of the neighbourhood."""
        raise _no_directions("offsets")

    @property
    def offset(self) -> tuple[int | Array, ...]:
        """On a grid, where this view's site lies from the acting one."""
        raise _no_directions("offsets")

    def has(self, *offset: int) -> Array:
        """Whether there is a site at the offset: false only past an open edge."""
        return self.at(*offset)

    def count(self, state: ArrayLike = 1) -> Array:
        """How many neighbours are in the state."""
        return self.fold(
            lambda n, cell, _: n + (cells.state_of(cell) == state).astype(jnp.int32), jnp.int32(0)
        )

    def sum(self, field: str = "state") -> Array:
        """The sum of the neighbours' states, or of one of their fields."""

        def total_of(read: Callable[[Cells], Array]) -> Array:
            # A weakly typed zero takes on the type of the field.
            return self.fold(lambda total, cell, _: total + read(cell), jnp.asarray(0))

        return _for_components(total_of, field)

    @property
    def degree(self) -> Array:
        """How many neighbours there are."""
        return self.fold(lambda n, cell, _: n + 1, jnp.int32(0))

    @property
    def weight(self) -> Array:
        """Inside `fold`, on a neighbour's view: the weight of the edge from that neighbour."""
        return jnp.int32(1)

    def weighted_count(self, state: ArrayLike = 1) -> Array:
        """The total weight of the neighbours that are in the state."""
        if not self.weighted:
            return self.count(state)
        return weighted_total(self, lambda cell, weight: weight * (cells.state_of(cell) == state))

    def weighted_sum(self, field: str = "state") -> Array:
        """The sum of the neighbours' states, or of one of their fields, each times its weight."""
        if not self.weighted:
            return self.sum(field)
        return _for_components(
            lambda read: weighted_total(self, lambda cell, weight: weight * read(cell)), field
        )

    @property
    def strength(self) -> Array:
        """The total weight of all the neighbours."""
        return weighted_total(self, lambda cell, weight: weight) if self.weighted else self.degree

    def _state_of(self, site: Array) -> Array:
        """For a rule that knows its graph: the state of the neighbour with this flat index."""
        return self.fold(
            lambda found, cell, view: jnp.where(view._index() == site, cells.state_of(cell), found),
            jnp.int32(0),
        )

    def pick(self, rng: Any) -> Any:
        """The cell of a neighbour picked uniformly or by weight, or with none the site's own."""
        raise InputError("neighbors.pick needs a rule that takes (cell, neighbors, rng).")

    def _pick(self, word: Array, otherwise: Cells) -> Cells:
        """`pick`, given a random word."""
        if self.weighted:
            return weighted_choice(self, lambda _, weight: weight, word, otherwise)
        place = wide.multiply(word, self.degree)[0].astype(jnp.int32)

        def visit(carry: tuple[Array, Cells], cell: Cells, _: Neighbors) -> tuple[Array, Cells]:
            passed, chosen = carry
            return passed + 1, cells.where(passed == place, cell, chosen)

        return self.fold(visit, (jnp.int32(0), otherwise))[1]

    def _meeting(self, word: Array) -> "Neighbors":
        """This view in an event whose partner is drawn first."""
        view = copy.copy(self)
        view._met = wide.multiply(word, self.degree)[0].astype(jnp.int32)
        return view

    def _partners(self) -> "Neighbors":
        """The neighbours among whom a move picks uniformly: all, or the one drawn already."""
        return self if self._met is None else _OnePartner(self, *self._neighbor(self._met))

    def _neighbor(self, number: Array) -> tuple[Cells, "Neighbors"]:
        """The cell and the view of the neighbour that `fold` comes to after so many others."""
        raise NotImplementedError

    def _index(self) -> Array:
        """For moves: the flat index of this view's site, or -1 past the edge of a grid."""
        raise NotImplementedError


class _OnePartner(Neighbors):
    """A site's view of only the neighbour that it has met, if it has any."""

    _has_one_at_most = True

    def __init__(self, view: Neighbors, cell: Cells, around: Neighbors) -> None:
        self._view, self._cell, self._around = view, cell, around

    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:
        found = visit(initial, self._cell, self._around)
        return where_present(self._view.degree > 0, found, initial)

    def _index(self) -> Array:
        return self._view._index()


class WrappedNeighbors(Neighbors):
    """Passes each question on to another view. A subclass changes some of the answers."""

    def __init__(self, view: Neighbors) -> None:
        self._view, self.weighted = view, view.weighted

    def _around(self, view: Neighbors) -> Self:
        """A neighbour's view, wrapped like this one."""
        wrapped = copy.copy(self)
        wrapped._view = view
        return wrapped

    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:
        return self._view.fold(
            lambda carry, cell, view: visit(carry, cell, self._around(view)), initial
        )

    def at(self, *offset: int) -> Any:
        return self._view.at(*offset)

    def has(self, *offset: int) -> Array:
        return self._view.has(*offset)

    @property
    def offsets(self) -> tuple[tuple[int, ...], ...]:
        return self._view.offsets

    @property
    def offset(self) -> tuple[int | Array, ...]:
        return self._view.offset

    @property
    def degree(self) -> Array:
        return self._view.degree

    @property
    def weight(self) -> Array:
        return self._view.weight

    def _pick(self, word: Array, otherwise: Cells) -> Cells:
        return self._view._pick(word, otherwise)

    def _meeting(self, word: Array) -> Neighbors:
        return self._around(self._view._meeting(word))

    def _partners(self) -> Neighbors:
        return self._around(self._view._partners())

    def _index(self) -> Array:
        return self._view._index()


class _IsVector(Exception):
    """Raised with a field's components. A view shows its cells only once a fold has begun."""


def _for_components(total_of: Callable[[Callable[[Cells], Array]], Array], field: str) -> Array:
    """`total_of(read)`, where `read(cell)` gives a field, or in turn each component of a vector."""

    def read(cell: Cells) -> Array:
        if components := cells.components(cell, field):
            raise _IsVector(*components)
        return cells.field(cell, field)

    try:
        return total_of(read)
    except _IsVector as vector:
        return jnp.stack([_for_components(total_of, name) for name in vector.args])


def weighted_total(neighbors: Neighbors, term_of: Callable[..., Array]) -> Array:
    """The sum of `term_of(cell, weight)` over the neighbours."""

    # Kahan's summation keeps the sum at a hub as precise as that at any other node.
    def add(sums: tuple[Array, Array], cell: Cells, view: Neighbors) -> tuple[Array, Array]:
        total, excess = sums
        term = term_of(cell, view.weight) - excess
        raised = total + term
        return raised, (raised - total) - term

    return neighbors.fold(add, (jnp.asarray(0.0), jnp.asarray(0.0)))[0]


def weighted_choice(
    neighbors: Neighbors, term_of: Callable[..., Array], word: Array, otherwise: Cells
) -> Cells:
    """The cell of a neighbour picked in proportion to `term_of(cell, weight)`, if any has one."""
    target = sampling.uniform(word) * weighted_total(neighbors, term_of)

    def visit(carry: tuple[Array, Cells], cell: Cells, view: Neighbors) -> tuple[Array, Cells]:
        passed, chosen = carry
        term = term_of(cell, view.weight)
        return passed + term, cells.where((term > 0) & (passed <= target), cell, chosen)

    return neighbors.fold(visit, (jnp.zeros_like(target), otherwise))[1]


def _no_directions(what: str) -> InputError:
    return InputError(
        f"The rule uses {what}, but a Graph has no directions, nor has a well-mixed population. "
        "Use a Grid, or count(), sum(), degree and fold()."
    )


def where_present(present: Array | bool, value: Carry, otherwise: Carry) -> Carry:
    if present is True:
        return value
    return jax.tree.map(lambda a, b: jnp.where(present, a, b), value, otherwise)


def past_reach(what: str, reach: int) -> InputError:
    return InputError(
        f"The rule reads {what}, which is past its declared reach of {reach} neighbourhood "
        f"step{'s' * (reach != 1)}. Give the rule a larger reach, or the space a larger "
        "neighbourhood."
    )


class DependencyGraph(eqx.Module):
    """The sites whose view includes a given site, itself among them, a fixed number at a time."""

    @abstractmethod
    def pages(self, site: Array) -> Array | int: ...

    @abstractmethod
    def page(self, site: Array, number: Array) -> Array:
        """Some of them. Repeats and other sites may fill the page."""

    @abstractmethod
    def span(self, site: Array) -> tuple[Array | int, Array | int]:
        """The first number for `dependent`, and the one after the last."""

    @abstractmethod
    def dependent(self, site: Array, number: Array) -> Array:
        """One of them. Repeats and other sites may come up too."""


class Space(eqx.Module):
    """Sites, numbered in row-major order, and who neighbours whom."""

    shape: eqx.AbstractVar[tuple[int, ...]]
    #: The most neighbours that any site has.
    max_degree: eqx.AbstractVar[int]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    @abstractmethod
    def dims(self) -> tuple[str, ...]:
        """Names of the axes in results."""

    @property
    @abstractmethod
    def regular(self) -> bool:
        """Whether every site has `max_degree` neighbours."""

    @abstractmethod
    def neighbors(self, site: Array, read: Reader, reach: int) -> Neighbors:
        """The view from one site, out to `reach` neighbourhood steps."""

    @abstractmethod
    def lowest_near(self, values: Array, site: Array, reach: int, moves: bool) -> Array:
        """The least of `values` over the sites whose events could interfere with one at `site`.

        An event reads `reach` steps away and writes its own site, or if it `moves` a neighbour too.
        """

    @abstractmethod
    def dependency_graph(self, reach: int) -> DependencyGraph: ...

    @abstractmethod
    def around(self, sites: np.ndarray, steps: int, either_way: bool = False) -> np.ndarray:
        """On the host, a row for each site: those that it sees within so many steps, and itself.

        With `either_way` a step may also go against a link. Repeats may fill a row.
        """

    def within(self, sites: np.ndarray, steps: int, either_way: bool = False) -> "csr_array":
        """`around` as a sparse matrix, which marks in each row the sites that are near."""
        from scipy import sparse

        near = self.around(sites, steps, either_way)
        places = np.repeat(np.arange(len(sites)), near.shape[1]), near.ravel()
        return sparse.csr_array((np.ones(near.size, bool), places), (len(sites), self.size))

    def label(self, state: np.ndarray) -> str:
        """A whole configuration as text, such as 010/011 for two rows of three."""
        separator = "," if state.max(initial=0) > 9 else ""
        rows = state.reshape(-1, self.shape[-1]).tolist()
        return "/".join(separator.join(map(str, row)) for row in rows)

    @property
    def weighted(self) -> bool:
        """Whether the links have weights."""
        return False

    @property
    def max_strength(self) -> int | np.ndarray:
        """The largest total weight of a site's neighbours."""
        return self.max_degree

    def numbered(self) -> "Space":
        """This space as compiled code takes it: with no labels, so that they never key it."""
        return self

    def coordinates(self) -> dict[str, np.ndarray]:
        """The labels along those of `dims` that have any."""
        return {}

    def remarks(self) -> dict[str, str]:
        """What a result should say about the space, besides its description."""
        return {}

    def site_at(self, place: tuple[Hashable, ...]) -> int:
        """The flat index of the site with these coordinates, or on a graph with this label."""
        index = checks.integers("The place of a seed", place)
        if index.shape != (len(self.shape),) or np.any(index >= self.shape):
            raise InputError(f"The seed at {place} is not in a space of shape {self.shape}.")
        return int(np.ravel_multi_index(tuple(index), self.shape))

    def place_of(self, site: int) -> tuple[int, ...]:
        """The coordinates for which `site_at` of the `numbered` space gives this site."""
        return tuple(map(int, np.unravel_index(site, self.shape)))

    @property
    def middle(self) -> int:
        """The site in the middle, or the nearest to it."""
        return int(np.ravel_multi_index([side // 2 for side in self.shape], self.shape))

    def site_name(self, site: int) -> str:
        """A site as a message names it."""
        place = self.place_of(site)
        return str(place if len(place) > 1 else site)

    def sites(self, name: str, labels: Iterable[Hashable]) -> np.ndarray:
        """The flat index of the site with each label. Sites that have no labels go by number."""
        known, labels = self._labels(), labels if hasattr(labels, "shape") else list(labels)
        found = known.find(labels)
        if np.any(found < 0):
            stray = Labels([list(labels)[np.argmax(found < 0)]])
            raise InputError(
                f"{name} has the label {stray}, which is not in the space. Its labels are {known}."
            )
        return found.astype(np.int32)

    def every_site(self, name: str, labels: Labels) -> np.ndarray:
        """`sites` for labels that must name all of them."""
        try:
            found = self.sites(name, labels.index)
        except InputError as error:
            raise reworded(error, f"{error} To go by position, give a plain array.") from None
        if len(found) < self.size:
            absent = np.setdiff1d(np.arange(self.size), found)
            raise InputError(
                f"{name} leaves out {len(absent):,} of the {self.size:,} sites "
                f"({Labels(self._labels().index[absent])}). It must cover each of them."
            )
        return found

    def _labels(self) -> Labels:
        return Labels(range(self.size))

    def in_site_order(
        self, name: str, values: np.ndarray | Array, labels: Labels
    ) -> tuple[np.ndarray | Array, Labels]:
        """Values that have labels, and those labels, both in the order of the sites."""
        known = self._labels()
        if isinstance(labels, Positions):
            labels.check_covers(name, np.ones(self.shape, bool))
        if values.ndim != 1:
            raise InputError(f"{name} must have one number for each label.")
        if labels != known:
            values = values[np.argsort(self.every_site(name, labels))]
        return values, known

    def at_sites(self, values: Values) -> Values:
        """Values without those for positions that are not sites, if they have any."""
        return values

    def per_site(self, name: str, values: Values) -> Values:
        """One value a site, flat, from an array that is flat or has the shape of the space."""
        if values.shape not in (self.shape, (self.size,)):
            raise InputError(
                f"{name} has shape {values.shape}, but the space has shape {self.shape}: give one "
                "value for each site."
            )
        return cast(Values, values.reshape(-1))

    @abstractmethod
    def describe(self) -> str: ...

    def interior(self) -> "Space":
        """This space with only the links that join two of its own sites."""
        return self
