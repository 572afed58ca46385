"""One event of an agent model: what a behaviour reads from, and the writes that it asks for."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

from jaxca._support import checks, user_code
from jaxca.agents.box import Box
from jaxca.agents.layout import Layout
from jaxca.agents.parts import FieldType, as_stored
from jaxca.agents.tables import Tables
from jaxca.errors import InputError, NotSupportedError
from jaxca.spaces import Graph, Grid

AgentSpace = Grid | Graph | Box | None
#: A truth value that may be known while tracing.
Flag = Array | bool

Action = Literal[
    "set", "move", "schedule", "cancel", "add", "wake", "cut", "release", "hatch", "link",
    "request", "die",
]  # fmt: skip


class RowWrite(eqx.Module):
    action: Action = eqx.field(static=True)
    table: str = eqx.field(static=True)
    #: None for the one who acts.
    row: Array | None
    happens: Flag
    values: dict[str, Array]
    #: The number of a resource, or the kind of a newborn.
    number: int = eqx.field(static=True, default=0)


class WriteClaim(eqx.Module):
    """The wish to be the only one who changes this row, among all who act together."""

    table: str = eqx.field(static=True)
    row: Array
    wanted: Flag


class AgentEvent(eqx.Module):
    writes: tuple[RowWrite, ...]
    claims: tuple[WriteClaim, ...]
    #: Whether it would write to something that it has lost to another. It then writes nothing.
    void: Flag


class EventContext:
    """What the views of one event share. It collects the writes while the behaviour is traced.

    `mark` is what stands in the claim columns of all that this event has won. It is None if the
    event has no rivals, or if they are yet to be found.
    """

    def __init__(
        self, layout: Layout, space: AgentSpace, tables: Tables, actor: str, row: Array, mark: Any
    ) -> None:
        self.layout, self.space, self.tables = layout, space, tables
        self.actor, self.row, self._mark = actor, row, mark
        #: Which lists the behaviour goes through, so that the engine keeps only those.
        self.lists: set[str] = set()
        #: Whether it reads another row of the table in which it lies itself.
        self.reads_peers = False
        #: Whether it has been told of a claim, and how many it had made by its next draw.
        self.knows_a_claim, self._claims_at_draw = False, math.inf
        self._writes: list[RowWrite] = []
        self._claims: list[WriteClaim] = []
        self._void: Flag = False
        self._trace = get_opaque_trace_state()

    @property
    def event(self) -> AgentEvent:
        return AgentEvent(tuple(self._writes), tuple(self._claims), self._void)

    @property
    def draws_between_claims(self) -> bool:
        return self._claims_at_draw < len(self._claims)

    def note_draw(self) -> None:
        if self.knows_a_claim:
            self._claims_at_draw = min(self._claims_at_draw, len(self._claims))

    def read(self, table: str, row: ArrayLike, name: str) -> Array:
        self.reads_peers |= table == self.actor and row is not self.row
        with user_code.trusted_scope():
            return self.layout.columns[table].read(getattr(self.tables, table), row, name)

    def claim(self, table: str, row: Array, wanted: Flag) -> Flag:
        """Whether the claim is granted. One on a peer takes the claimant too, as a pair does."""
        self._check_trace()
        self._claims.append(WriteClaim(table, _masked(wanted, row), wanted))
        if self._mark is None:
            return wanted
        granted = wanted & (self.read(table, row, "_claim") == self._mark)
        if table == self.actor:
            granted &= self.read(table, self.row, "_claim") == self._mark
        return granted

    def needs(self, table: str, row: Array, wanted: Flag) -> None:
        """Claim a row that the event writes to."""
        granted = self.claim(table, row, wanted)
        if self._mark is not None:
            self._void |= wanted & jnp.logical_not(granted)

    def write(
        self,
        action: Action,
        table: str,
        row: Array | None,
        happens: Flag,
        values: Mapping[str, Array] | None = None,
        number: int = 0,
    ) -> None:
        self._check_trace()
        # A fault in a value counts only if the write happens.
        row, masked = jax.tree.map(lambda value: _masked(happens, value), (row, dict(values or {})))
        self._writes.append(RowWrite(action, table, row, happens, masked, number))

    def _check_trace(self) -> None:
        if get_opaque_trace_state() != self._trace:
            raise NotSupportedError(
                "A behaviour cannot change anything inside a query, or inside a loop or a branch "
                "of JAX. Pick one agent and change that, and give a condition as when=."
            )


def flag(when: object) -> Flag:
    if isinstance(when, bool | np.bool_):
        return bool(when)
    if getattr(when, "dtype", None) != np.bool_ or jnp.ndim(when):  # type: ignore[arg-type]
        raise InputError(
            f"A condition must be one truth value, as in energy < 0, not {_described(when)}."
        )
    return jnp.asarray(when)


def typed(what: str, value: Any, kind: FieldType) -> Array:
    """The value in the type of a field. A real number is never rounded silently."""
    if not isinstance(value, Array | np.ndarray | np.generic | int | float | list | tuple):
        raise InputError(f"{what} must be a {kind.describe()}, not {_described(value)}.")
    if not checks.is_traced(value) and np.asarray(value).dtype.kind in "iu":
        # JAX would keep the low 32 bits of a wider number.
        value = as_stored(what, value, "float32" if kind.dtype == "float32" else "int32")
    array = jnp.asarray(value)
    accepted = {"bool": "b", "int32": "biu", "float32": "biuf"}[kind.dtype]
    if array.dtype.kind not in accepted or array.shape not in ((), kind.shape):
        advice = " Give the field a default such as 0.0, or round with astype(int)."
        raise InputError(
            f"{what} must be a {kind.describe()}, not {_described(array)}."
            + (advice if (array.dtype.kind, kind.dtype) == ("f", "int32") else "")
        )
    return jnp.broadcast_to(array.astype(kind.dtype), kind.shape)


def _described(value: object) -> str:
    if isinstance(value, Array | np.ndarray):
        return f"{value.dtype}{list(value.shape) or ''}"
    return type(value).__name__


def _masked(happens: Flag, value: Array) -> Array:
    return value if happens is True else jnp.where(happens, value, jnp.zeros_like(value))
