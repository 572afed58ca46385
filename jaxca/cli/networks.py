"""The graph that settings name, and the nodes that they name in it."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import TypeGuard

from jaxca import initial
from jaxca.errors import InputError, spelling
from jaxca.io.graph_files import read_graph
from jaxca.spaces import Graph

KEYS = ("graph", "directed", "weights")
_GRID_KEYS = ("size", "neighborhood", "radius", "boundary", "outside", "mask")


def graph_of(given: Mapping[str, object]) -> Graph | None:
    """The graph that the user's own settings ask for, if any."""
    if "graph" not in given:
        if stray := given.keys() & set(KEYS):
            raise InputError(f"{min(stray)} is a setting of a graph. Name the graph's file too.")
        return None
    if stray := given.keys() & set(_GRID_KEYS):
        raise InputError(f"{min(stray)} is a setting of a grid, and cannot go with a graph.")
    path = given["graph"]
    directed = given.get("directed")
    weights = given.get("weights", False)
    if not isinstance(path, str) or not isinstance(weights, bool | str):
        raise InputError("graph is the path of a file, and weights is true, false or a name.")
    if not isinstance(directed, bool | None):
        raise InputError(f"directed must be true or false, not {directed!r}.")
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no graph file {path}.")
    return _read(file.resolve(), file.stat().st_mtime_ns, directed, weights)


@functools.lru_cache(maxsize=8)
def _read(path: Path, modified: int, directed: bool | None, weights: bool | str) -> Graph:
    # A sweep makes its model anew at every point.
    return read_graph(path, directed, weights=weights)


def names_nodes(start: object) -> TypeGuard[str]:
    return isinstance(start, str) and spelling(start.partition(":")[0]) in ("node", "nodes")


def start_at_nodes(start: str, graph: Graph | None) -> initial.Initial:
    """State 1 at the nodes that node:A or node:A,B names, and 0 elsewhere."""
    if graph is None:
        raise InputError(f"The start {start!r} names nodes, so it needs a graph.")
    text = start.partition(":")[2].strip()
    # A label may itself hold a comma.
    labels = [text] if text in graph.labels else [_label(t, graph) for t in text.split(",")]
    if len(labels) == 1:
        return initial.SingleSeed(at=labels[0])
    states = [0] * graph.size
    for site in graph.sites("The start", labels):
        states[site] = 1
    return initial.Given(states)


def by_label(value: object, graph: Graph | None) -> object:
    """A TOML table has text for keys, even where the nodes are numbers."""
    if graph is None or not isinstance(value, Mapping):
        return value
    return {_label(key, graph): item for key, item in value.items()}


def _label(text: str, graph: Graph) -> int | str:
    text = text.strip()
    is_number = graph.labels.dtype.kind in "iu" and text.removeprefix("-").isdecimal()
    return int(text) if is_number else text
