"""How a run's state is kept: a table of 32-bit words for agents, patches, links and globals.

All that belongs to one agent lies in one row, so that an event touches little memory. Row 0 of
each table stands for nobody: its fields read as zero, and it ends every linked list.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca.agents.parts import FieldType

WHOLE = FieldType("int32", ())
#: Whole time units and ticks, as in `jaxca_kernels.ticks`.
TIME = FieldType("uint32", (2,))
#: What the column of a resource says of an agent.
FREE, WAITING, HOLDING = range(3)


@dataclass(frozen=True)
class RowFormat:
    """The named columns of one table. The names of jaxca's own begin with an underscore."""

    types: tuple[tuple[str, FieldType], ...]

    @classmethod
    def of(cls, *parts: Mapping[str, FieldType]) -> "RowFormat":
        return cls(tuple(item for part in parts for item in part.items()))

    @cached_property
    def type_of(self) -> dict[str, FieldType]:
        return dict(self.types)

    @cached_property
    def first(self) -> dict[str, int]:
        sizes = [math.prod(kind.shape) for _, kind in self.types]
        return dict(zip(self.type_of, np.cumsum([0, *sizes]).tolist(), strict=False))

    @property
    def width(self) -> int:
        return max(sum(math.prod(kind.shape) for _, kind in self.types), 1)

    @property
    def fields(self) -> list[str]:
        return [name for name in self.type_of if not name.startswith("_")]

    def span(self, name: str) -> range:
        return range(self.first[name], self.first[name] + math.prod(self.type_of[name].shape))

    def read(self, table: Any, row: ArrayLike, name: str) -> Array:
        """From an array or a reference."""
        kind = self.type_of[name]
        words = [entry(table, row, np.int32(column)) for column in self.span(name)]
        return from_words(jnp.stack(words) if kind.shape else words[0], kind.dtype)

    def write(self, table: Any, row: ArrayLike, name: str, value: ArrayLike) -> None:
        kind = self.type_of[name]
        words = to_words(jnp.asarray(value, kind.dtype))
        for place, column in enumerate(self.span(name)):
            table[row, np.int32(column)] = words[place] if kind.shape else words

    def on_host(self, rows: np.ndarray, name: str) -> np.ndarray:
        """One column of rows that lie along the last axis but one."""
        kind, span = self.type_of[name], self.span(name)
        words = rows[..., span.start : span.stop] if kind.shape else rows[..., span.start]
        return words != 0 if kind.dtype == "bool" else words.view(kind.dtype)

    def rows(self, count: int, values: Iterable[tuple[str, ArrayLike]]) -> np.ndarray:
        """So many rows on the host, with zeros in the other columns."""
        rows = np.zeros((count, self.width), np.int32)
        for name, value in values:
            kind, span = self.type_of[name], self.span(name)
            typed = np.broadcast_to(np.asarray(value, kind.dtype), (count, *kind.shape))
            words = typed.astype(np.int32) if kind.dtype == "bool" else typed.view(np.int32)
            rows[:, span.start : span.stop] = words.reshape(count, len(span))
        return rows


class Tables(NamedTuple):
    """The state that a behaviour can read. The engine has references, and a behaviour arrays."""

    agents: Any
    patches: Any
    links: Any
    globals: Any
    #: The rows of the agents in the order of their birth. Some may have died.
    by_birth: Any
    #: How many rows of agents are in use, not counting row 0.
    used: Any
    #: The living agents of each kind: their number, and their rows in no particular order.
    counts: Any
    members: Any
    #: For each patch or each cell of a box, the first row of a list of the agents in it.
    occupants: Any
    #: The cells of a box along each axis.
    cells: Any
    #: For each resource, how many agents wait for it and how many hold it.
    demand: Any
    now: Any


def entry(table: Any, *index: ArrayLike) -> Array:
    """One entry of an array or of a reference. No index is negative."""
    if not isinstance(table, Array | np.ndarray):
        return table[index]
    corner = [lax.convert_element_type(position, np.uint32) for position in index]
    return lax.reshape(lax.dynamic_slice(table, corner, (1,) * len(index)), ())


def to_words(values: Array) -> Array:
    if values.dtype == np.float32:
        return lax.bitcast_convert_type(values, np.int32)
    return lax.convert_element_type(values, np.int32)


def from_words(words: Array, dtype: str | np.dtype) -> Array:
    if np.dtype(dtype) == np.float32:
        return lax.bitcast_convert_type(words, np.float32)
    return lax.convert_element_type(words, dtype)


#: For each resource: the ends of its queue, the number served, the extremes and the sum of their
#: waits, and the sums of the times of all grants and releases. A sum has two words of whole units.
QUEUES = RowFormat.of(
    dict.fromkeys(("first", "last"), WHOLE),
    dict.fromkeys(("served", "least", "most"), FieldType("uint32", (2,))),
    dict.fromkeys(("waited", "granted", "released"), FieldType("uint32", (3,))),
)
#: For each event of a trace. `other` is the first other agent that it changed or linked to, or -1.
LOG = RowFormat.of(
    {"time": TIME},
    dict.fromkeys(("stage", "kind", "identity", "other", "births", "deaths"), WHOLE),
    {"void": FieldType("bool", ())},
)
