"""Give a rule its generator, with draws of their own for each neighbour and each move."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca.cells import Cells, Tree
from jaxca.errors import InputError
from jaxca.moves import Move
from jaxca.rules.generator import Generator
from jaxca.spaces import Neighbors
from jaxca.spaces.base import WrappedNeighbors
from jaxca_kernels.wide import Wide

#: Stands in for an event's key where no draw has any effect.
BLANK_KEY: Wide = (np.uint32(0), np.uint32(0))  # type: ignore[assignment]


def ask(method: Callable[..., Any], cell: Cells, neighbors: Neighbors, key: Wide) -> Any:
    """The answer of a rule that takes a generator."""
    rng = Generator(key)
    answer = method(cell, _DrawingView(neighbors, cell, rng), rng)
    return jax.tree.map(
        lambda part: _with_fixed_draws(part, rng) if isinstance(part, Move) else part,
        answer,
        is_leaf=lambda part: isinstance(part, Move),
    )


def depends_on_draws(function: Callable[[Wide], object]) -> bool:
    """Whether anything that a function of the key returns is computed from the key."""
    jaxpr = jax.make_jaxpr(function)(BLANK_KEY).jaxpr
    reached = set(jaxpr.invars)

    def is_reached(variable: object) -> bool:
        return not isinstance(variable, Literal) and variable in reached

    for equation in jaxpr.eqns:
        if any(map(is_reached, equation.invars)):
            reached.update(equation.outvars)
    return any(map(is_reached, jaxpr.outvars))


def _with_fixed_draws(move: Move, rng: Generator) -> Move:
    """A move's functions are tried on every neighbour, and must draw the same each time.

    Only one neighbour is picked, and independently, so that is as if they had been called once.
    """
    stream, chance = rng.stream, move.chance

    def fixed(function: Callable[..., Tree]) -> Callable[..., Tree]:
        number = stream.take()

        def call(*arguments: object) -> Tree:
            with rng.drawing_from(stream.child(number, np.uint32(0))):
                return function(*arguments)

        return call

    if callable(chance):
        of_neighbor = fixed(lambda other, around: chance(other, _DrawingView(around, other, rng)))
        move = dataclasses.replace(move, chance=of_neighbor)
    if move.function is not None:
        move = dataclasses.replace(move, function=fixed(move.function))
    return move


class _DrawingView(WrappedNeighbors):
    def __init__(self, view: Neighbors, cell: Cells, rng: Generator) -> None:
        super().__init__(view)
        self._cell, self._rng = cell, rng

    def pick(self, rng: Generator) -> Cells:
        if rng is not self._rng:
            raise InputError("neighbors.pick takes the rng that the rule is given.")
        word, _ = rng.words()
        with user_code.trusted_scope():
            return self._view._pick(word, self._cell)

    def fold(self, visit: Callable[[Tree, Cells, Neighbors], Tree], initial: Tree) -> Tree:
        """A fold may be a loop that is traced once, so each visit gets a stream by its number."""
        rng, stream = self._rng, self._rng.stream
        number, visits = stream.draws, []

        def numbered(carry: tuple[Tree, Array], cell: Cells, view: Neighbors) -> tuple[Tree, Array]:
            value, index = carry
            visits.append(stream.child(number, index))
            with rng.drawing_from(visits[-1]):
                value = visit(value, cell, _DrawingView(view, cell, rng))
            with user_code.trusted_scope():
                return value, index + 1

        value, _ = self._view.fold(numbered, (initial, jnp.uint32(0)))
        if any(own.draws for own in visits):
            stream.take()
        return value

    def count(self, state: ArrayLike = 1) -> Array:
        return self._view.count(state)

    def sum(self, field: str = "state") -> Array:
        return self._view.sum(field)
