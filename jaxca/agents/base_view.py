"""What all views share: a row's fields, which a behaviour can read, set, add to and claim."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca.agents.events import Action, EventContext, Flag, flag, typed
from jaxca.agents.parts import FieldType
from jaxca.errors import InputError, unknown


class View:
    """A row of a table, whose fields are its attributes. It may stand for nobody."""

    _table: ClassVar[str]
    _context: EventContext
    _row: Array
    #: That of an agent, if it is known while tracing.
    _kind: str | None

    def __init__(self, context: EventContext, row: Array, kind: str | None = None) -> None:
        vars(self).update(_context=context, _row=row, _kind=kind)

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_"):
            raise AttributeError(name)
        self._type_of(name, self._kind)
        return self._read(name)

    def __setattr__(self, name: str, value: object) -> None:
        raise InputError(f"Change a field with set({name}=...) or add({name}=...), not with =.")

    def __bool__(self) -> bool:
        raise InputError("Ask whether it is there with exists, and pass that as when=.")

    def __eq__(self, other: object) -> bool:
        raise InputError("Compare two agents or patches by their identity.")

    @property
    def exists(self) -> Array:
        """False after a pick among none. Its fields then read as 0, and nothing changes it."""
        return self._row != 0

    def set(self, when: object = True, **values: ArrayLike) -> None:
        """Give fields new values."""
        self._write("set", when, self._typed(values, self._kind))

    def add(self, when: object = True, **amounts: ArrayLike) -> None:
        """Add to fields. Simultaneous additions all count, so they need no claim."""
        if any(self._type_of(name, self._kind).dtype == "bool" for name in amounts):
            raise InputError("Nothing can be added to a truth value. Use set.")
        self._write("add", when, self._typed(amounts, self._kind), claims=False)

    def claim(self, when: object = True) -> Array:
        """Whether this event may change it: it exists, and no simultaneous event has won it."""
        self._context.knows_a_claim = True
        return jnp.asarray(self._context.claim(self._table, self._row, self._if_exists(when)))

    @property
    def _is_actor(self) -> bool:
        return self._row is self._context.row and self._table == self._context.actor

    def _read(self, name: str) -> Array:
        return self._context.read(self._table, self._row, name)

    def _if_exists(self, when: object) -> Flag:
        return flag(when) if self._is_actor else flag(when) & self.exists

    def _write(
        self, action: Action, when: object, values: Any = None, number: int = 0, claims: bool = True
    ) -> None:
        happens, row = self._if_exists(when), None if self._is_actor else self._row
        if claims and row is not None:
            self._context.needs(self._table, row, happens)
        self._context.write(action, self._table, row, happens, values, number)

    def _type_of(self, name: str, kind: str | None, table: str | None = None) -> FieldType:
        table = table or self._table
        fields = self._context.layout.fields_of(table, kind)
        if name not in fields:
            owner = table if kind is None else f"kind {kind}"
            raise unknown(f"field of the {owner}", name, fields or ["none"])
        return fields[name]

    def _typed(
        self, values: dict[str, Any], kind: str | None, table: str | None = None
    ) -> dict[str, Array]:
        for name, value in values.items():
            if isinstance(value, View):
                raise InputError(
                    f"The field {name} cannot hold an agent or a patch. Store its identity, and "
                    "find it again with world.agent(identity) or world.patch(identity)."
                )
        return {
            name: typed(f"The field {name}", value, self._type_of(name, kind, table))
            for name, value in values.items()
        }
