"""Some agents or patches, which a behaviour can count, sum over or pick among."""

from collections.abc import Callable
from typing import Any, Generic, NoReturn, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca.agents.events import Flag, flag
from jaxca.agents.iterators import Filtered, Item, Iterator, Numbered
from jaxca.errors import InputError
from jaxca.rules.generator import Generator
from jaxca_kernels import sampling, wide
from jaxca_kernels.compiler.products import uniform_index
from jaxca_kernels.threefry import WORD_ROUNDS, threefry

Member = TypeVar("Member")
Carry = TypeVar("Carry")
#: The name of a field, or a function of a member.
Quantity = str | Callable[[Any], ArrayLike]


class Members(Generic[Member]):
    """A query costs one visit to each member, and runs only when it is asked for a value."""

    def __init__(self, iterator: Iterator, view: Callable[[Item], Member]) -> None:
        self._iterator, self._view = iterator, view

    def where(self, condition: Quantity) -> Self:
        """Those for which a field or `condition(member)` is true."""

        def keeps(item: Item) -> Flag:
            return flag(self._value(condition, item))

        return self._over(Filtered(self._iterator, keeps))

    def fold(self, visit: Callable[[Carry, Member], Carry], initial: Carry) -> Carry:
        """`visit(carry, member)` for each in turn. The order is not part of the model."""

        def checked(carry: Carry, item: Item) -> Carry:
            member = self._view(item)
            with user_code.checked_scope():
                return visit(carry, member)

        return self._fold(checked, initial)

    def count(self) -> Array:
        if (numbered := self._numbered()) is not None:
            return numbered.count
        return self._fold(lambda total, item: total + 1, jnp.int32(0))

    def any(self) -> Array:
        return self.count() > 0

    def sum(self, quantity: Quantity) -> Array:
        return self._sum_and_count(quantity)[0]

    def mean(self, quantity: Quantity, default: ArrayLike = np.nan) -> Array:
        """`default` if there are no members."""
        total, count = self._sum_and_count(quantity, np.float32)
        return jnp.where(count > 0, total / jnp.maximum(count, 1), default)

    def max(self, quantity: Quantity, default: ArrayLike) -> Array:
        """`default` if there are no members."""
        return self._extreme(jnp.maximum, quantity, default)

    def min(self, quantity: Quantity, default: ArrayLike) -> Array:
        """`default` if there are no members."""
        return self._extreme(jnp.minimum, quantity, default)

    def pick(self, rng: Generator, weights: Quantity | None = None) -> Member:
        """One member at random, uniformly or in proportion to `weights`.

        If there is none, or all weights are 0, its `exists` is false.
        """
        if weights is not None:
            return self._pick_by_weight(rng, weights)
        numbered = self._numbered()
        if numbered is None:
            return self._first_by(lambda item: (), rng)
        words = _words(rng)
        with user_code.trusted_scope():
            item = numbered.at(uniform_index(words, numbered.count))
            return self._view(Item(jnp.where(numbered.count > 0, item.row, 0)))

    def highest(self, quantity: Quantity | tuple[Quantity, ...], rng: Generator) -> Member:
        """The member with the highest value. A later quantity breaks ties, and at last chance."""
        return self._first_by(lambda item: [~word for word in self._ranks(quantity, item)], rng)

    def lowest(self, quantity: Quantity | tuple[Quantity, ...], rng: Generator) -> Member:
        """The member with the lowest value. A later quantity breaks ties, and at last chance."""
        return self._first_by(lambda item: self._ranks(quantity, item), rng)

    def __iter__(self) -> None:
        raise InputError(
            "A behaviour cannot loop over agents in Python. Use count, sum, mean, pick or fold."
        )

    def __bool__(self) -> bool:
        raise InputError("Ask whether there are any members with any(), and pass that as when=.")

    def __len__(self) -> NoReturn:
        raise InputError("The number of members is not known to Python's len. Use count().")

    def __array__(self, *args: object, **options: object) -> NoReturn:
        raise InputError(
            "A set of agents or patches is not an array. To choose one, use pick(rng)."
        )

    def set(self, *args: object, **values: object) -> NoReturn:
        raise InputError(
            "A behaviour cannot act on a whole set. Pick one member, or let each member look at "
            "this agent in its own turn."
        )

    add = die = move_to = move_by = wake = set

    def _over(self, iterator: Iterator) -> Self:
        return type(self)(iterator, self._view)

    def _numbered(self) -> Numbered | None:
        iterator = self._iterator
        return iterator if isinstance(iterator, Numbered) and iterator.complete else None

    def _fold(self, visit: Callable[[Carry, Item], Carry], initial: Carry) -> Carry:
        iterator = self._iterator

        def step(state: tuple[Any, Carry]) -> tuple[Any, Carry]:
            cursor, carry = state
            item = iterator.item(cursor)
            visited = visit(carry, item)
            kept = jax.tree.map(lambda new, old: jnp.where(item.present, new, old), visited, carry)
            return iterator.after(cursor), kept

        with user_code.trusted_scope():
            start = iterator.first(), initial
            _, result = lax.while_loop(lambda state: iterator.goes_on(state[0]), step, start)
            if (radius := iterator.radius) is None:
                return result
            # Either choice is the same value, but it has the faults of the condition.
            return jax.tree.map(lambda leaf: jnp.where(radius > 0, leaf, leaf), result)

    def _value(self, quantity: Quantity, item: Item) -> Array:
        member = self._view(item)
        if not isinstance(quantity, str) and not callable(quantity):
            raise InputError(
                "A query takes the name of a field, or a function of one member such as "
                f"lambda other: other.energy > 0, not {type(quantity).__name__}."
            )
        with user_code.checked_scope():
            value = getattr(member, quantity) if isinstance(quantity, str) else quantity(member)
            return jnp.asarray(value)

    def _zero(self, quantity: Quantity) -> np.ndarray:
        """In the shape and type of the quantity, with truth values as whole numbers."""
        like = jax.eval_shape(lambda: self._value(quantity, self._nobody()))
        is_real = jnp.issubdtype(like.dtype, jnp.floating)
        return np.zeros(like.shape, np.float32 if is_real else np.int32)

    def _nobody(self) -> Item:
        has_link = jax.eval_shape(lambda: self._iterator.item(self._iterator.first()).link)
        return Item(jnp.int32(0), True, None if has_link is None else jnp.int32(0))

    def _sum_and_count(self, quantity: Quantity, dtype: Any = None) -> tuple[Array, Array]:
        zero = jnp.asarray(self._zero(quantity), dtype)
        # A plain sum of a million real numbers can be off by a percent. Kahan's method carries each
        # rounding error on to the next term. A query by distance has few terms, and must be quick.
        compensates = zero.dtype == np.float32 and self._iterator.radius is None

        def add(carry: tuple, item: Item) -> tuple:
            before, excess, count = carry
            value = self._value(quantity, item)
            with user_code.checked_scope():
                term = value.astype(zero.dtype) - excess if compensates else value
                total = before + term.astype(zero.dtype)
            if compensates:
                excess = lax.stop_gradient((total - before) - term)
                excess = jnp.where(jnp.isfinite(excess), excess, zero)
            return total, excess, count + 1

        total, _, count = self._fold(add, (zero, zero if compensates else None, jnp.int32(0)))
        return total, count

    def _extreme(self, better: Callable, quantity: Quantity, default: ArrayLike) -> Array:
        def visit(carry: tuple[Array, Array], item: Item) -> tuple[Array, Array]:
            value = self._value(quantity, item).astype(carry[0].dtype)
            return jnp.where(carry[1], better(carry[0], value), value), jnp.bool(True)

        extreme, found = self._fold(visit, (jnp.asarray(self._zero(quantity)), jnp.bool(False)))
        return jnp.where(found, extreme, default)

    def _ranks(self, quantity: Quantity | tuple[Quantity, ...], item: Item) -> list[Array]:
        ranks = []
        for part in quantity if isinstance(quantity, tuple) else (quantity,):
            value = self._value(part, item)
            if value.shape:
                raise InputError("Members are ranked by one number each, not by a vector.")
            rank = wide.sortable(value)
            if jnp.issubdtype(value.dtype, jnp.floating):
                with user_code.checked_scope():
                    # NaN has no rank, and makes a fault of this conversion.
                    fault = jnp.where(jnp.isnan(value), np.nan, 0).astype(jnp.int32)
                rank += fault.astype(jnp.uint32)
            ranks.append(rank)
        return ranks

    def _pick_by_weight(self, rng: Generator, weights: Quantity) -> Member:
        """Of exponential clocks whose rates are the weights, each fires first by its share."""
        words = _words(rng)

        def weight(item: Item) -> Array:
            value = self._value(weights, item)
            if value.shape:
                raise InputError("The weight of a member is one number, not a vector.")
            return value.astype(jnp.float32)

        def rank(item: Item) -> list[Array]:
            label, rate = self._view(item)._label, weight(item)  # type: ignore[attr-defined]
            wait = sampling.exponential(*threefry(jnp.stack(words), *label, WORD_ROUNDS))
            # As logarithms, no weight is too small or too large. A bad one gives NaN, a fault.
            time = jnp.where(rate < np.inf, jnp.log(wait) - jnp.log(rate), np.nan)
            return self._ranks(lambda member: time, item)

        possible = self._over(Filtered(self._iterator, lambda item: weight(item) != 0))
        return possible._first_by(rank, rng)

    def _first_by(self, ranks: Callable[[Item], Any], rng: Generator) -> Member:
        """Each member draws 64 bits by its identity, so the order of the visits plays no part."""
        words = _words(rng)

        def key_of(item: Item) -> tuple[Array, ...]:
            label = self._view(item)._label  # type: ignore[attr-defined]
            return *ranks(item), *threefry(jnp.stack(words), *label, WORD_ROUNDS)

        def visit(carry: tuple, item: Item) -> tuple:
            key = key_of(item)
            wins = (carry[1] == 0) | wide.less(key, carry[0])
            found = key, item.row, item.link
            return jax.tree.map(lambda new, old: jnp.where(wins, new, old), found, carry)

        with user_code.trusted_scope():
            nobody = self._nobody()
            no_key = tuple(np.uint32(0) for _ in jax.eval_shape(lambda: key_of(nobody)))
            _, row, link = self._fold(visit, (no_key, nobody.row, nobody.link))
            return self._view(Item(row, True, link))


def _words(rng: Generator) -> wide.Wide:
    if not isinstance(rng, Generator):
        raise InputError(f"A random choice needs the behaviour's rng, not {type(rng).__name__}.")
    return rng.words()
