"""The edges of a network, from the forms in which Python programs hold them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError, unknown
from jaxca.spaces.headings import WEIGHT_HEADINGS, by_position, column_names, heading_key
from jaxca.spaces.labels import Labels, are_positions

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from scipy.sparse import csr_array, sparray

#: The labels of all the nodes, or the count of nodes that are numbered from 0.
Nodes = int | Iterable[Hashable]
#: Weights as they were given, which need not be numbers.
Weights = np.ndarray | Sequence[object]

_LIGHTEST = 1e-30
_AS_SPARSE = "Pass an adjacency matrix as scipy.sparse.csr_array(matrix)."


class Edges(NamedTuple):
    #: A row (from, to) for each edge, with the positions of its nodes.
    pairs: np.ndarray
    size: int
    #: None if the nodes are numbered from 0.
    labels: Labels | None
    #: The weight of each edge as it was given, or None if there are no weights.
    weights: Weights | None
    directed: bool


def gather(source: Any, directed: bool | None, nodes: Nodes | None, attribute: str | None) -> Edges:
    """`attribute` names the edge attribute or column that holds the weights, if not "weight"."""
    from scipy import sparse

    if hasattr(source, "columns") and (matrix := _as_adjacency(source)) is not None:
        nodes = source.index if nodes is None else nodes
        source = sparse.csr_array(checks.numbers("Each entry of the adjacency matrix", matrix))
    if sparse.issparse(source):
        return _from_matrix(source, directed, nodes)
    if hasattr(source, "is_directed"):
        edges = _from_networkx(source, directed, attribute)
    elif hasattr(source, "columns"):
        edges = _from_table(source, bool(directed), attribute)
    else:
        edges = _from_list(source, bool(directed), attribute)
    return edges if nodes is None else among(edges, nodes)


def from_ends(ends: np.ndarray, weights: Weights | None, directed: bool) -> Edges:
    """From a row of two labels for each edge.

    Whole numbers are put in rising order, and other labels in the order in which they appear.
    """
    if ends.dtype == object and all(isinstance(end, int | float | np.number) for end in ends.flat):
        ends = np.array(ends.tolist())
    if ends.dtype.kind == "f":
        if not np.all(np.isfinite(ends) & (ends == np.floor(ends)) & (np.abs(ends) < 2**53)):
            raise InputError(
                "A node in an edge list is a whole number, a string or a tuple, but this list has "
                f"a fraction or a missing value for one. {_AS_SPARSE}"
            )
        ends = ends.astype(np.int64)
    if ends.dtype.kind in "iu":
        labels, positions = np.unique(ends.ravel(), return_inverse=True)
    else:
        import pandas as pd

        positions, labels = pd.factorize(ends.ravel())
        if np.any(positions < 0):
            raise InputError(f"Edge {np.argmax(positions < 0) // 2} of the list lacks a node.")
    named = None if are_positions(labels) else Labels(labels)
    return Edges(positions.reshape(-1, 2), len(labels), named, weights, directed)


def without_weights(edges: Edges) -> tuple[np.ndarray, bool]:
    """The pairs that are linked, and whether they have weights that differ from 1."""
    if edges.weights is None:
        return edges.pairs, False
    try:
        weights = np.asarray(edges.weights, float)
    except (TypeError, ValueError):
        return edges.pairs, True
    linked = weights != 0
    pairs = edges.pairs[linked]
    if np.any(weights[linked] != 1):
        return pairs, True
    # The weights of a repeated edge would add up.
    links = np.sort(pairs[:, 0].astype(np.int64) * edges.size + pairs[:, 1])
    return pairs, bool(np.any(np.diff(links) == 0))


def link_weights(edges: Edges) -> "csr_array":
    """A sparse matrix with sorted rows, in which [v, u] is the weight with which v sees u."""
    from scipy import sparse

    given = np.ones(len(edges.pairs)) if edges.weights is None else edges.weights
    weights = checks.numbers("The weight of an edge", given)
    if weights.shape != (len(edges.pairs),):
        raise InputError("The weight of an edge must be one number.")
    sizes = np.abs(weights[weights != 0])
    if np.any((sizes < _LIGHTEST) | (sizes > 1 / _LIGHTEST)):
        raise InputError(
            f"The weights range in size from {sizes.min():g} to {sizes.max():g}, but rules compute "
            f"in 32 bits, which serve from {_LIGHTEST:g} to {1 / _LIGHTEST:g}. Rescale them."
        )
    matrix = sparse.csr_array((weights, tuple(edges.pairs.T[::-1])), (edges.size, edges.size))
    if edges.weights is None and not np.any(matrix.data > 1):
        raise InputError(
            "weights=True, but no edge has a weight or is repeated. If the weights have another "
            "name than 'weight', give it, as in weights='value'."
        )
    matrix.eliminate_zeros()
    if not edges.directed:
        matrix = _mutual(matrix, edges.labels)
    matrix.sum_duplicates()
    return matrix


def _mutual(matrix: "csr_array", labels: Labels | None) -> "csr_array":
    """Each link in both directions, from a list that has each of them one way, or all both ways."""
    back = matrix.T.tocsr()
    listed_back = back.multiply(matrix != 0)
    gaps = abs(matrix.multiply(back != 0) - listed_back)
    # A computed matrix, such as one of correlations, may be symmetric only up to rounding.
    seers, seen = (gaps > 1e-9 * abs(listed_back)).nonzero()
    if len(seers):
        u, v = int(seen[0]), int(seers[0])
        first, second = (u, v) if labels is None else labels.index[[u, v]].tolist()
        raise InputError(
            f"The edge from {first!r} to {second!r} has the weight {matrix[v, u]:g}, and the edge "
            f"back has {matrix[u, v]:g}. Keep the directions, or combine the two into one weight."
        )
    one_way = back - listed_back
    seers, seen = listed_back.nonzero()
    if one_way.count_nonzero() and np.any(seers != seen):
        u, v = (int(ends[np.argmax(seers != seen)]) for ends in (seen, seers))
        first, second = (u, v) if labels is None else labels.index[[u, v]].tolist()
        raise InputError(
            f"The edge between {first!r} and {second!r} is listed both ways, and others are not. "
            "That could be one edge, or two whose weights add up. Write its ends in the same order "
            "to add them, or list it once."
        )
    return (matrix + one_way).tocsr()


def _from_list(source: object, directed: bool, attribute: str | None) -> Edges:
    if isinstance(source, str) or hasattr(source, "__fspath__"):
        raise InputError(f"To open the file {source}, use jaxca.read_graph.")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise InputError(
            "A graph is made from a list of edges, a DataFrame of edges, a SciPy sparse matrix or "
            f"a NetworkX graph, not from {type(source).__name__}."
        )
    checks.unmasked("The edge list", source)
    if hasattr(source, "shape"):
        rows, in_tuples = np.asarray(source), False
    else:
        listed = list(source)
        in_tuples = all(isinstance(edge, tuple) for edge in listed)
        rows = _as_rows(listed)
    if not rows.size:
        return Edges(np.zeros((0, 2), np.int32), 0, None, None, directed)
    # Three rows of three numbers are more likely a matrix than three weighted edges.
    if rows.ndim != 2 or rows.shape[1] not in (2, 3) or (rows.shape == (3, 3) and not in_tuples):
        raise InputError(
            "An edge list holds pairs of nodes, or tuples (from, to, weight), but this has shape "
            f"{rows.shape}. {_AS_SPARSE}"
        )
    weights: Weights | None = rows[:, 2] if rows.shape[1] == 3 else None
    if weights is not None and isinstance(weights[0], Mapping):
        weights = _from_attributes(list(rows[:, 2]), attribute)
    return from_ends(rows[:, :2], weights, directed)


def _as_rows(listed: list[Any]) -> np.ndarray:
    """An array of objects, in which a tuple that labels a node stays whole."""
    lengths = {
        len(edge) if hasattr(edge, "__len__") and not isinstance(edge, str) else 0
        for edge in listed
    }
    if len(lengths) > 1 or 0 in lengths:
        raise InputError(
            "Every edge of a list must be a pair of nodes, or every one a tuple (from, to, weight)."
        )
    items = np.fromiter((item for edge in listed for item in edge), object)
    return items.reshape(len(listed), max(lengths, default=2))


def _as_adjacency(table: "pd.DataFrame") -> "pd.DataFrame | None":
    """A DataFrame with the same labels along both sides, with its columns in the order of its rows.

    Labels are compared as text, since `read_csv` gives numbers for rows and text for columns.
    """
    if not 2 < len(table) == len(table.columns):
        return None
    rows, columns = ([str(label) for label in axis] for axis in table.axes)
    if sorted(rows) != sorted(columns):
        return None
    return table.set_axis(columns, axis=1)[rows]


def _from_table(table: "pd.DataFrame", directed: bool, attribute: str | None) -> Edges:
    headings = list(table.columns)
    if len(headings) < 2:
        raise InputError("A table of edges needs a column for each end of an edge.")
    names = column_names(headings)
    if names is None and len(headings) > 3:
        raise InputError(
            f"These {len(headings)} columns could be a matrix, or edges with more data. Name two "
            f"of them source and target. {_AS_SPARSE}"
        )
    names = names or by_position(headings, attribute)
    ends = table.iloc[:, [names.index("source"), names.index("target")]]
    if attribute is not None and heading_key(attribute) not in names:
        raise unknown("column of weights", attribute, list(map(str, headings)))
    wanted = WEIGHT_HEADINGS if attribute is None else [heading_key(attribute)]
    places = [names.index(name) for name in wanted if name in names]
    if not places and headings == [0, 1, 2]:
        # As in a list of tuples, a third column with no heading holds the weights.
        places = [2]
    weights = table.iloc[:, places[0]].to_numpy() if places else None
    return from_ends(ends.to_numpy(), weights, directed)


def _from_matrix(matrix: "sparray", directed: bool | None, nodes: Nodes | None) -> Edges:
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"An adjacency matrix must be square, not {matrix.shape}.")
    matrix, size = matrix.tocsr(), matrix.shape[0]
    checks.numbers("Each entry of the adjacency matrix", matrix.data)
    linked = matrix != 0
    if directed is None and (linked != linked.T).nnz:
        raise InputError(
            "The adjacency matrix is not symmetric. Pass directed=True to keep its directions, or "
            "directed=False to make every link mutual."
        )
    entries = matrix.tocoo()
    edges = Edges(np.column_stack(entries.coords), size, None, entries.data, bool(directed))
    if not isinstance(nodes, Iterable):
        return edges if nodes is None else among(edges, nodes)
    labels = Labels(nodes)
    if len(labels) != size:
        raise InputError(f"nodes has {len(labels)} labels, but the matrix has {size} rows.")
    return _labelled(edges, labels)


def _from_networkx(graph: "nx.Graph", directed: bool | None, attribute: str | None) -> Edges:
    if directed and not graph.is_directed():
        raise InputError("directed=True needs a NetworkX DiGraph, not an undirected graph.")
    position = {node: place for place, node in enumerate(graph.nodes)}
    listed = list(graph.edges(data=True))
    pairs = np.array([(position[u], position[v]) for u, v, _ in listed], np.int32).reshape(-1, 2)
    # GraphML states a default once, and NetworkX keeps it apart from the edges.
    defaults = graph.graph.get("edge_default", {})
    weights = _from_attributes([defaults | data for _, _, data in listed], attribute)
    directed = graph.is_directed() if directed is None else directed
    return _labelled(Edges(pairs, len(position), None, weights, directed), Labels(position))


def _from_attributes(
    attributes: list[Mapping[str, object]], attribute: str | None
) -> Weights | None:
    """As in NetworkX, an edge with no weight among edges with weights has the weight 1."""
    name = attribute or "weight"
    if any(name in each for each in attributes):
        return [each.get(name, 1) for each in attributes]
    if attribute is not None:
        known = sorted({str(key) for each in attributes for key in each})
        raise unknown("edge attribute", attribute, known or ["(the edges have none)"])
    return None


def _labelled(edges: Edges, labels: Labels) -> Edges:
    """With labels for the positions. Nodes that are numbered from 0 go to their numbers."""
    if are_positions(labels.index.to_numpy()):
        numbers = labels.index.to_numpy().astype(np.int32)
        return edges._replace(pairs=numbers[edges.pairs], size=len(labels), labels=None)
    return edges._replace(size=len(labels), labels=labels)


def among(edges: Edges, nodes: Nodes) -> Edges:
    """With all the nodes: either their labels, or the count of nodes numbered from 0."""
    used = np.arange(edges.size) if edges.labels is None else edges.labels.index.to_numpy()
    if isinstance(nodes, Iterable):
        labels = Labels(nodes)
        positions = labels.find(used)
        if np.any(positions < 0):
            raise InputError(f"nodes leaves out {used[positions < 0].tolist()[0]!r}.")
        return _labelled(edges._replace(pairs=positions[edges.pairs]), labels)
    if used.dtype.kind not in "iu" or used.min(initial=0) < 0:
        raise InputError(
            f"nodes={nodes!r} counts nodes that are numbered from 0, but these are labelled "
            f"{edges.labels}. Give the list of all the labels."
        )
    size = checks.whole("nodes", nodes, int(used.max()) + 1 if len(used) else 0)
    return edges._replace(pairs=used[edges.pairs], size=size, labels=None)
