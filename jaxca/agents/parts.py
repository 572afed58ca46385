"""The parts of an agent model that hold data: kinds of agents, patches and links."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import equinox as eqx
import numpy as np
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError, unknown
from jaxca.spaces import Graph

#: The most agents, patches or links of one run.
MOST_ROWS = 2**29
_LONGEST_VECTOR = 32

#: What a behaviour or a reporter reads or passes under these names is not a field.
RESERVED = frozenset(
    {
        *("add", "agents", "at", "cancel", "claim", "cut", "delay", "die", "distance", "exists"),
        *("hatch", "here", "holds", "identity", "is_a", "kind", "link", "link_to", "linked"),
        *("move_by", "move_to", "neighbors", "offset_to", "others", "patch", "position"),
        *("release", "request", "schedule", "scheduled", "set", "unlink", "waits", "wake"),
        *("when", "within", "realization", "time", "self", "source", "target", "node"),
        *("get", "items", "keys", "values"),
    }
)


class FieldType(NamedTuple):
    #: "bool", "int32" or "float32".
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def of(cls, default: np.ndarray) -> "FieldType":
        return cls(default.dtype.name, default.shape)

    def describe(self) -> str:
        words = {"bool": "truth value", "int32": "whole number", "float32": "real number"}
        one = words[self.dtype]
        return f"vector of {self.shape[0]} {one}s" if self.shape else one


Fields: TypeAlias = Mapping[str, ArrayLike | tuple[float, ...]]


class Kind(eqx.Module):
    """One kind of agent, of which there are `count` at the start.

    `fields` maps names to defaults, whose types are those of the fields. `start` gives some fields
    a value for each agent. `at` gives each its place, which is otherwise uniformly random: the
    number or the coordinates of a patch, the label of a node, or a position in a box.
    """

    count: int = eqx.field(static=True)
    fields: dict[str, np.ndarray]
    start: dict[str, np.ndarray]
    at: object

    def __init__(
        self,
        count: int = 0,
        fields: Fields | None = None,
        *,
        start: Mapping[str, ArrayLike] | None = None,
        at: object = None,
    ) -> None:
        self.count = checks.whole("The count of a kind", count, 0, MOST_ROWS)
        self.fields = checked_fields(fields)
        self.start = checked_values(self.fields, start, (self.count,))
        self.at = at


class Patches(eqx.Module):
    """The fields of each patch or node. `start` gives some of them a value for each."""

    fields: dict[str, np.ndarray]
    start: dict[str, ArrayLike]

    def __init__(
        self, fields: Fields | None = None, *, start: Mapping[str, ArrayLike] | None = None
    ) -> None:
        self.fields = checked_fields(fields)
        self.start = dict(start or {})


class Links(eqx.Module):
    """Links between agents. Two agents have at most one, or one each way if they are `directed`.

    `edges` are the links at the start: pairs of identities, or a Graph with a node for each of the
    first agents. `start` gives some fields a value for each of those pairs.
    """

    fields: dict[str, np.ndarray]
    edges: np.ndarray
    start: dict[str, np.ndarray]
    directed: bool = eqx.field(static=True)

    def __init__(
        self,
        edges: ArrayLike | Graph = (),  # type: ignore[assignment]
        fields: Fields | None = None,
        *,
        start: Mapping[str, ArrayLike] | None = None,
        directed: bool | None = None,
    ) -> None:
        self.fields = checked_fields(fields)
        refuse_networkx(edges)
        if isinstance(edges, Graph):
            if start or edges.weighted:
                raise InputError(
                    "A Graph does not keep its edges in your order, so links cannot take values "
                    "from it. Give the pairs as a list, and their values as start=."
                )
            if directed not in (None, edges.directed):
                raise InputError("Links from a Graph are directed just if the graph is.")
            directed = edges.directed
            edges = _pairs_of(edges)
        self.directed = checks.flag("directed", directed or False)
        pairs = checks.integers("The ends of the links", edges)
        if pairs.size and pairs.shape[1:] != (2,):
            raise InputError(f"The links must be pairs of agents, not an array of {pairs.shape}.")
        self.edges = pairs.reshape(-1, 2)
        self._check_simple()
        self.start = checked_values(self.fields, start, (len(self.edges),))

    def _check_simple(self) -> None:
        loops = self.edges[:, 0] == self.edges[:, 1]
        if loops.any():
            raise InputError(f"Agent {self.edges[loops][0, 0]} cannot be linked to itself.")
        pairs = self.edges if self.directed else np.sort(self.edges)
        codes = np.sort(pairs[:, 0].astype(np.int64) << 32 | pairs[:, 1])
        for code in codes[1:][np.diff(codes) == 0][:1]:
            raise InputError(f"The link {divmod(int(code), 1 << 32)} is listed twice.")


def refuse_networkx(graph: object) -> None:
    """Its class is called Graph too, and as an array it is a list of its nodes."""
    if hasattr(graph, "is_directed"):
        raise InputError("Give a NetworkX graph to an agent model as jaxca.Graph(graph).")


def checked_fields(fields: Fields | None) -> dict[str, np.ndarray]:
    """The defaults, in the types that are stored."""
    if not isinstance(fields, Mapping | None):
        raise InputError(f"Fields are a mapping from names to defaults, not {fields!r}.")
    found = {}
    for name, default in (fields or {}).items():
        check_name("A field", name)
        if name in RESERVED:
            raise InputError(f"A field cannot be called {name!r}, which already has a meaning.")
        checks.numbers(f"The default of {name}", default)
        given = np.asarray(default)
        if given.ndim > 1 or not 0 < given.size <= _LONGEST_VECTOR:
            raise InputError(
                f"The default of {name} must be a number, or a list of 1 to {_LONGEST_VECTOR}."
            )
        dtype = {"b": "bool", "f": "float32"}.get(given.dtype.kind, "int32")
        found[name] = as_stored(f"The default of {name}", given, dtype)
    return found


def checked_values(
    fields: Mapping[str, np.ndarray], given: Mapping[str, ArrayLike] | None, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """The values of some fields for each entry of this shape, along one first axis."""
    found = {}
    for name, values in (given or {}).items():
        if name not in fields:
            raise unknown("field", name, fields)
        if callable(values):
            raise InputError(
                f"The start of {name} is a list of values, not a function. To draw them in each "
                "run, give the model a behaviour as setup=."
            )
        default = fields[name]
        array = as_stored(f"The start of {name}", values, default.dtype.name)
        wanted = (*shape, *default.shape)
        if array.shape not in (wanted, default.shape):
            raise InputError(f"The start of {name} has the shape {array.shape}, not {wanted}.")
        found[name] = np.broadcast_to(array, wanted).reshape(-1, *default.shape)
    return found


def as_stored(what: str, values: object, dtype: str) -> np.ndarray:
    if dtype == "float32":
        largest = float(np.finfo(np.float32).max)
        return checks.numbers(what, values, -largest, largest).astype(np.float32)
    if dtype == "bool":
        return checks.integers(what, values, 0, 1).astype(bool)
    return checks.integers(what, values, -checks.INT32_MAX - 1)


def check_name(what: str, name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
        raise InputError(f"{what} needs a name such as energy or wolf_2, not {name!r}.")


def _pairs_of(graph: Graph) -> np.ndarray:
    starts, seen = np.asarray(graph.rows.starts), np.asarray(graph.rows.nodes)[:-1]
    pairs = np.column_stack([seen, np.repeat(np.arange(graph.size), np.diff(starts))])
    return pairs if graph.directed else pairs[pairs[:, 0] <= pairs[:, 1]]
