"""Queries over the whole population that take no pass through it."""

import jax.numpy as jnp
from jax import Array, lax

from jaxca.agents.events import EventContext
from jaxca.agents.iterators import Item, Numbered
from jaxca.agents.layout import AGENTS
from jaxca.agents.tables import entry


def all_agents(context: EventContext, kind: str | None, but: Array | None = None) -> Numbered:
    """The members of one kind or of each in turn, without the agent in the row `but`."""
    layout, tables = context.layout, context.tables
    numbers = range(1, len(layout.kinds) + 1) if kind is None else [layout.number_of(kind)]
    starts, total = [], jnp.int32(0)
    for number in numbers:
        starts.append(total)
        total += tables.counts[number - 1]
    left_out = total
    if but is not None:
        its_kind, place = (context.read(AGENTS, but, name) for name in ("_kind", "_member"))
        for number, start in zip(numbers, starts, strict=True):
            left_out = jnp.where(its_kind == number, start + place, left_out)

    def at(index: Array) -> Item:
        context.lists.add("members")
        index += index >= left_out
        which, first = jnp.int32(numbers[0]), starts[0]
        for number, start in zip(numbers[1:], starts[1:], strict=True):
            which, first = (
                jnp.where(index >= start, number, which),
                jnp.where(index >= start, start, first),
            )
        return Item(entry(tables.members, which - 1, index - first))

    return Numbered(total - (left_out < total), at, True)


def row_of(context: EventContext, identity: Array) -> Array:
    """That of a living agent, by bisection in the order of birth, or else 0."""
    tables = context.tables

    def identity_at(place: Array) -> Array:
        return context.read(AGENTS, entry(tables.by_birth, place), "_identity")

    def halve(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = ends
        middle = (low + high) >> 1
        is_before = identity_at(middle) < identity
        return jnp.where(is_before, middle + 1, low), jnp.where(is_before, high, middle)

    place, _ = lax.while_loop(lambda ends: ends[0] < ends[1], halve, (jnp.int32(0), tables.used))
    row = entry(tables.by_birth, place)
    is_alive = context.read(AGENTS, row, "_kind") != 0
    return jnp.where((place < tables.used) & (identity_at(place) == identity) & is_alive, row, 0)
