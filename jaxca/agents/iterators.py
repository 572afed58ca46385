"""Ways to go through some rows of a table, each as one flat loop with a cursor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca.agents.events import EventContext, Flag
from jaxca.agents.layout import AGENTS, LINKS
from jaxca.agents.tables import entry

_ZERO = np.int32(0)


class Item(NamedTuple):
    row: Array
    #: A cursor may rest where there is nobody, as on an empty patch.
    present: Flag = True
    #: The row of the link that led here.
    link: Array | None = None


class Iterator(ABC):
    #: That of a query by distance. To follow its faults through the loop would double the work, so
    #: the loop takes it as sound, and the result inherits them.
    radius: Array | None = None

    @abstractmethod
    def first(self) -> Any: ...

    @abstractmethod
    def goes_on(self, cursor: Any) -> Array: ...

    @abstractmethod
    def item(self, cursor: Any) -> Item:
        """Past the end it may give any row."""

    @abstractmethod
    def after(self, cursor: Any) -> Any: ...


class Numbered(Iterator):
    """Items 0 up to `count`. If they are all present, they can be counted and picked at once."""

    def __init__(self, count: Array | int, at: Callable[[Array], Item], complete: bool) -> None:
        self.count, self.at, self.complete = jnp.asarray(count, jnp.int32), at, complete

    def first(self) -> Any:
        return _ZERO

    def goes_on(self, cursor: Array) -> Array:
        return cursor < self.count

    def item(self, cursor: Array) -> Item:
        return self.at(cursor)

    def after(self, cursor: Array) -> Array:
        return cursor + 1


class CellRange(Iterator):
    """The cells from `low` to `high` along each axis, each once. Cell n has the row n + 1.

    `keeps` gets a cell's coordinates.
    """

    def __init__(
        self,
        low: Array,
        high: Array,
        sides: Array,
        wraps: Sequence[bool],
        radius: Array,
        keeps: Callable[[Array], Flag] | None = None,
    ) -> None:
        self.radius, around = radius, np.array(wraps)
        first = jnp.where(around, low, jnp.maximum(low, 0))
        last = jnp.where(around, jnp.minimum(high, low + sides - 1), jnp.minimum(high, sides - 1))
        # An axis that wraps starts inside the space, and may run past its end once.
        shift = jnp.where(around, first % sides - first, 0)
        self._first, self._last = list(first + shift), list(last + shift)
        self._sides, self._keeps = list(sides), keeps
        self._is_empty = jnp.any(last < first)

    def first(self) -> list[Array]:
        return [jnp.where(self._is_empty, self._last[0] + 1, self._first[0]), *self._first[1:]]

    def goes_on(self, cursor: list[Array]) -> Array:
        return cursor[0] <= self._last[0]

    def item(self, cursor: list[Array]) -> Item:
        pairs = zip(cursor, self._sides, strict=True)
        place = [lax.select(along >= side, along - side, along) for along, side in pairs]
        number = reduce(lambda n, a: n * self._sides[a] + place[a], range(1, len(place)), place[0])
        return Item(number + 1, True if self._keeps is None else self._keeps(jnp.stack(place)))

    def after(self, cursor: list[Array]) -> list[Array]:
        moved = [*cursor[:-1], cursor[-1] + 1]
        for axis in range(len(cursor) - 1, 0, -1):
            is_past = moved[axis] > self._last[axis]
            moved[axis] = lax.select(is_past, self._first[axis], moved[axis])
            moved[axis - 1] += is_past
        return moved


class OnPlace(Iterator):
    """The agents on one patch."""

    def __init__(self, context: EventContext, place: Array) -> None:
        context.lists.add("occupants")
        self._context, self._place = context, place

    def first(self) -> Array:
        return entry(self._context.tables.occupants, self._place)

    def goes_on(self, cursor: Array) -> Array:
        return cursor != 0

    def item(self, cursor: Array) -> Item:
        return Item(cursor)

    def after(self, cursor: Array) -> Array:
        return self._context.read(AGENTS, cursor, "_next")


class OnPlaces(Iterator):
    """The agents on some patches or cells. The cursor is that of a place, and an agent on it."""

    def __init__(self, context: EventContext, places: Iterator) -> None:
        context.lists.add("occupants")
        self._context, self._places, self.radius = context, places, places.radius

    def first(self) -> tuple[Any, Array]:
        place = self._places.first()
        return place, self._first_on(place)

    def goes_on(self, cursor: tuple[Any, Array]) -> Array:
        return self._places.goes_on(cursor[0])

    def item(self, cursor: tuple[Any, Array]) -> Item:
        return Item(cursor[1], cursor[1] != 0)

    def after(self, cursor: tuple[Any, Array]) -> tuple[Any, Array]:
        place, row = cursor
        following, later = self._context.read(AGENTS, row, "_next"), self._places.after(place)
        stays = following != 0
        return jax.tree.map(
            lambda here, there: lax.select(stays, here, there),
            (place, following),
            (later, self._first_on(later)),
        )

    def _first_on(self, place: Any) -> Array:
        item = self._places.item(place)
        return jnp.where(item.present, entry(self._context.tables.occupants, item.row), _ZERO)


class AlongLinks(Iterator):
    """The agents at the other ends of an agent's links.

    The cursor is one end of a link: twice its row, plus 0 at its source and 1 at its target.
    """

    def __init__(self, context: EventContext, row: Array, own_end: int | None) -> None:
        self._context, self._row, self._own_end = context, row, own_end

    def first(self) -> Array:
        return self._context.read(AGENTS, self._row, "_first_link")

    def goes_on(self, cursor: Array) -> Array:
        return cursor != 0

    def item(self, cursor: Array) -> Item:
        present = self._own_end is None or cursor & 1 == self._own_end
        return Item(self._at_end(cursor ^ 1, "_ends"), present, cursor >> 1)

    def after(self, cursor: Array) -> Array:
        return self._at_end(cursor, "_next")

    def _at_end(self, end: Array, name: str) -> Array:
        column = self._context.layout.columns[LINKS].first[name] + (end & 1)
        return entry(self._context.tables.links, end >> 1, column)


class Filtered(Iterator):
    def __init__(self, inner: Iterator, keeps: Callable[[Item], Flag]) -> None:
        self._inner, self._keeps, self.radius = inner, keeps, inner.radius

    def first(self) -> Any:
        return self._inner.first()

    def goes_on(self, cursor: Any) -> Array:
        return self._inner.goes_on(cursor)

    def item(self, cursor: Any) -> Item:
        item = self._inner.item(cursor)
        return item._replace(present=item.present & self._keeps(item))

    def after(self, cursor: Any) -> Any:
        return self._inner.after(cursor)
