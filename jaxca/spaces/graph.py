"""Networks, stored as compressed rows so that memory grows with the edges alone."""

from collections.abc import Hashable, Iterable
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca._support import checks
from jaxca.errors import InputError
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
from jaxca.spaces.edges import Edges, gather, link_weights, without_weights
from jaxca.spaces.labels import Labels, replaced
from jaxca_kernels.executors import read as read_entry

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

# Above this many visits, a loop over a node's own edges beats padding every node to the largest.
_UNROLL_LIMIT = 8
_PAGE_LIMIT = 32


class _Rows(NamedTuple):
    """Node i reads `nodes[starts[i]:starts[i + 1]]`."""

    starts: Array
    nodes: Array

    @classmethod
    def of(cls, starts: np.ndarray, nodes: np.ndarray) -> "_Rows":
        # They stay on the host until a plan puts them on the device.
        return cls(cast(Array, starts.astype(np.int32)), cast(Array, nodes.astype(np.int32)))


class Graph(Space):
    """A network, from a list or DataFrame of edges, a SciPy sparse matrix or a NetworkX graph.

    Nodes keep their labels, which may be whole numbers, strings or tuples. `nodes` lists all the
    labels, to add nodes with no edge or to name the rows of a matrix. It may also be a count, if
    the nodes are numbered from 0.

    A directed edge (u, v), or the entry [u, v], means that v sees u. An edge of weight 0 is no
    edge. Other weights are left out, and a repeated edge counts once, unless `weights` is true or
    names the edge attribute that holds them. Then repeated edges add up.
    """

    shape: tuple[int, ...] = eqx.field(static=True)
    directed: bool = eqx.field(static=True)
    max_degree: int = eqx.field(static=True)
    min_degree: int = eqx.field(static=True)
    rows: _Rows
    either_way: _Rows
    #: The weight of each entry of `rows.nodes`, or None.
    weights: Any
    #: The largest sum of the weights that one node sees, or None.
    _max_strength: np.ndarray | None
    #: Whether some weight is negative.
    signed: bool = eqx.field(static=True)
    #: Whether the edges came with weights that are not used.
    weights_left_out: bool = eqx.field(static=True)
    #: None if the nodes are numbered from 0.
    node_labels: Labels | None = eqx.field(static=True)

    def __init__(
        self,
        edges: object,
        directed: bool | None = None,
        nodes: int | Iterable[Hashable] | None = None,
        *,
        weights: bool | str = False,
    ) -> None:
        attribute = weights if isinstance(weights, str) else None
        weighted = attribute is not None or checks.flag("weights", weights)
        if not isinstance(edges, Edges):
            directed = None if directed is None else checks.flag("directed", directed)
            edges = gather(edges, directed, nodes, attribute)
        size = edges.size
        if size == 0:
            raise InputError("The graph has no nodes.")
        self.shape = (size,)
        self.directed = edges.directed
        self.node_labels = edges.labels

        if weighted:
            matrix = link_weights(edges)
            pairs = np.column_stack(matrix.tocoo().coords[::-1])
            self.weights = np.append(matrix.data, 0)
            self._max_strength = np.array(matrix.sum(axis=1).max())
            self.signed = bool(np.any(matrix.data < 0))
            self.weights_left_out = False
        else:
            pairs, self.weights_left_out = without_weights(edges)
            self.weights = None
            self._max_strength = None
            self.signed = False
        self.either_way = _compress(np.concatenate([pairs, pairs[:, ::-1]]), size)
        self.rows = _compress(pairs, size) if self.directed else self.either_way
        degrees = np.diff(self.rows.starts)
        self.max_degree, self.min_degree = int(degrees.max()), int(degrees.min())

    @property
    def labels(self) -> "pd.Index":
        """The label of each node, in the order that every array of nodes follows."""
        return self._labels().index

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def max_strength(self) -> int | np.ndarray:
        return self.max_degree if self._max_strength is None else self._max_strength

    def numbered(self) -> "Graph":
        return replaced(self, node_labels=None, weights_left_out=False)

    def coordinates(self) -> dict[str, np.ndarray]:
        return {"node": self.labels.to_numpy()}

    def site_at(self, place: tuple[Hashable, ...]) -> int:
        label = place[0] if len(place) == 1 else place
        if self.node_labels is None and isinstance(label, int) and 0 <= label < self.size:
            return label
        return int(self.sites("The seed", [label])[0])

    def site_name(self, site: int) -> str:
        return str(site if self.node_labels is None else self.labels[int(site)])

    def _labels(self) -> Labels:
        return self.node_labels or super()._labels()

    @property
    def dims(self) -> tuple[str, ...]:
        return ("node",)

    @property
    def regular(self) -> bool:
        return self.min_degree == self.max_degree

    def neighbors(self, site: Array, read: Reader, reach: int) -> Neighbors:
        padded_to = self.max_degree if self.max_degree**reach <= _UNROLL_LIMIT else None
        return _GraphNeighbors(self.rows, self.weights, padded_to, site, read, reach)

    def lowest_near(self, values: Array, site: Array, reach: int, moves: bool) -> Array:
        reach += moves

        def lowest(own: Array, around: Neighbors, steps: int) -> Array:
            if steps == 0:
                return own
            return around.fold(
                lambda low, value, view: jnp.minimum(low, lowest(value, view, steps - 1)), own
            )

        around = _GraphNeighbors(
            self.either_way, None, None, site, lambda node: values[node], reach
        )
        return lowest(values[site], around, reach)

    def dependency_graph(self, reach: int) -> DependencyGraph:
        seen_by = self.within(np.arange(self.size), reach).T.tocsr()
        width = min(int(np.percentile(np.diff(seen_by.indptr), 90)), _PAGE_LIMIT)
        return _GraphDependencies(_Rows.of(seen_by.indptr, seen_by.indices), width)

    def readers(self) -> DependencyGraph:
        """For each node, exactly those that have it as a neighbour, each of them once."""
        if not self.directed:
            return _GraphDependencies(self.rows, 1)
        starts, nodes = map(np.asarray, self.rows)
        seeing = np.repeat(np.arange(self.size), np.diff(starts))
        return _GraphDependencies(_compress(np.column_stack([seeing, nodes[:-1]]), self.size), 1)

    def around(self, sites: np.ndarray, steps: int, either_way: bool = False) -> np.ndarray:
        seen = self.within(sites, steps, either_way)
        places = seen.indptr[:-1, None] + np.arange(np.diff(seen.indptr).max())
        return seen.indices[np.minimum(places, seen.indptr[1:, None] - 1)]

    def within(self, sites: np.ndarray, steps: int, either_way: bool = False) -> "csr_array":
        from scipy import sparse

        starts, nodes = map(np.asarray, self.either_way if either_way else self.rows)
        itself = sparse.eye_array(self.size, dtype=bool, format="csr")
        links = np.ones(len(nodes) - 1, bool), nodes[:-1], starts
        step = sparse.csr_array(links, itself.shape) + itself
        return reduce(lambda seen, _: seen @ step, range(steps), itself[sites])

    def describe(self) -> str:
        kind = "directed" if self.directed else "undirected"
        links = checks.show(np.concatenate(self.rows))
        weights = "" if self.weights is None else f", weights {checks.show(self.weights[:-1])}"
        return f"{kind} graph ({self.size} nodes, links {links}{weights})"

    def remarks(self) -> dict[str, str]:
        if not self.weights_left_out:
            return {}
        return {"edge_weights": "The edges have weights, which were left out of this run."}


class _GraphDependencies(DependencyGraph):
    rows: _Rows
    width: int = eqx.field(static=True)

    def pages(self, site: Array) -> Array:
        return -((self.rows.starts[site] - self.rows.starts[site + 1]) // self.width)

    def page(self, site: Array, number: Array) -> Array:
        first = self.rows.starts[site] + number * self.width
        return self.rows.nodes.at[first + jnp.arange(self.width, dtype=jnp.int32)].get(mode="clip")

    def span(self, site: Array) -> tuple[Array, Array]:
        return read_entry(self.rows.starts, site), read_entry(self.rows.starts, site + 1)

    def dependent(self, site: Array, number: Array) -> Array:
        return read_entry(self.rows.nodes, number)


class _GraphNeighbors(Neighbors):
    def __init__(
        self,
        rows: _Rows,
        weights: Array | None,
        padded_to: int | None,
        node: Array,
        read: Reader,
        reach: int,
        depth: int = 0,
        weight: Array | None = None,
    ) -> None:
        self._weights, self._weight, self.weighted = weights, weight, weights is not None
        self._rows, self._padded_to, self._node = rows, padded_to, node
        self._read, self._reach, self._depth = read, reach, depth

    def fold(self, visit: Visitor[Carry], initial: Carry) -> Carry:
        first, end = self._span()

        def include(edge: Array, carry: Carry) -> Carry:
            return visit(carry, *self._across(edge))

        if self._padded_to is None:
            return lax.fori_loop(first, end, include, initial)
        return reduce(
            lambda carry, k: where_present(first + k < end, include(first + k, carry), carry),
            range(self._padded_to),
            initial,
        )

    @property
    def degree(self) -> Array:
        first, end = self._span()
        return end - first

    @property
    def weight(self) -> Array:
        if self._depth == 0:
            raise InputError(
                "weight belongs to one edge, so it is read inside fold(), from the view of the "
                "neighbour. For totals use strength, weighted_count() or weighted_sum()."
            )
        return super().weight if self._weight is None else self._weight

    def _state_of(self, site: Array) -> Array:
        return cells.state_of(self._read(site))

    def _index(self) -> Array:
        return self._node

    def _neighbor(self, number: Array) -> tuple[cells.Cells, Neighbors]:
        return self._across(self._span()[0] + number)

    def _across(self, edge: Array) -> tuple[cells.Cells, Neighbors]:
        """The cell and the view of the node at the other end."""
        node = read_entry(self._rows.nodes, edge)
        cell, weight = self._read(node), None
        if self._weights is not None:
            weight = read_entry(self._weights, edge).astype(cells.real_type(cell))
        return cell, _GraphNeighbors(
            self._rows,
            self._weights,
            self._padded_to,
            node,
            self._read,
            self._reach,
            self._depth + 1,
            weight,
        )

    def _span(self) -> tuple[Array, Array]:
        if self._depth >= self._reach:
            raise past_reach("its neighbours' neighbours", self._reach)
        starts = self._rows.starts
        return read_entry(starts, self._node), read_entry(starts, self._node + 1)


def _compress(pairs: np.ndarray, size: int) -> _Rows:
    # Sorting is several times faster than np.unique, which hashes.
    links = np.sort(pairs[:, 1].astype(np.int64) * size + pairs[:, 0])
    seer, seen = np.divmod(links[np.diff(links, prepend=-1) > 0], size)
    checks.whole("The number of links", len(seen))
    starts = np.searchsorted(seer, np.arange(size + 1))
    # A spare entry keeps reads valid in a graph with no edges.
    return _Rows.of(starts, np.append(seen, 0))
