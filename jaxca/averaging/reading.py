"""Trace a rule to learn how it reads its neighbours, and choose the cases to average it over."""

import contextlib
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks, user_code
from jaxca.averaging import linearity
from jaxca.averaging.linearity import Dependence
from jaxca.averaging.neighborhoods import Groups
from jaxca.averaging.views import ViewOfCounts, ViewOfList
from jaxca.errors import NotSupportedError
from jaxca.rules import DeterministicRule, Rule
from jaxca.spaces import Neighbors, Space, grid_of
from jaxca.spaces.grid import GridNeighbors
from jaxca.transitions import answering
from jaxca.transitions.channels import LocalTransitions
from jaxca.transitions.queries import Unlisted
from jaxca_kernels.halo import Offset


def counted_groups(rule: Rule, space: Space, has_moves: bool) -> Groups | None:
    """The states that the rule's counts tell apart, or None if it does more than count."""
    grid = grid_of(space)
    if grid is not None and not all(map(any, grid.offsets)):
        # The site is among its own neighbours, and is not independent of itself.
        return None
    counted: list[ArrayLike | None] = []

    def view(value: Array) -> Neighbors:
        return ViewOfCounts(jnp.full(rule.states, value), value, value, counted.append)

    def in_one_state(own: int) -> list[list[int]]:
        def ask(rule: Rule, value: Array) -> None:
            with user_code.present_code(), jax.ensure_compile_time_eval():
                answering.ask(rule, jnp.int32(own), view(value), None)

        counted.clear()
        _trace(ask, rule)
        return _grouped(counted, rule.states)

    try:
        _trace(lambda rule, value: LocalTransitions(rule, space, value, view(value)), rule)
    except Unlisted:
        return None
    if rule.states > 3 and not has_moves and checks.is_traced(counted):
        # Such as count(cell + 1), which asks about a single state once the site's own is known.
        return [in_one_state(own) for own in range(rule.states)]
    return [_grouped(counted, rule.states)] * rule.states


def _grouped(counted: list[Any], states: int) -> list[list[int]]:
    """The states that are not counted make the first group."""
    if checks.is_traced(counted) or any(state is None for state in counted):
        return [[state] for state in range(states)]
    alone = [
        state for state in range(states) if any(np.any(state == np.asarray(c)) for c in counted)
    ]
    rest = [state for state in range(states) if state not in alone]
    return [rest] * bool(rest) + [[state] for state in alone]


def is_linear(rule: Rule) -> bool:
    """Whether its counts enter only its weights, and those linearly. The rule makes no moves."""
    if isinstance(rule, DeterministicRule):
        return False
    arrays, structure = eqx.partition(rule, eqx.is_array)
    leaves, places = jax.tree.flatten(arrays)
    limits: list[Dependence] = []

    def answer(counts: Array, own: Array, degree: Array, leaves: list[Array]) -> list[Array]:
        rule = eqx.combine(jax.tree.unflatten(places, leaves), structure)
        found = answering.ask(rule, own, ViewOfCounts(counts, degree, own), None)
        items = list(found) if isinstance(found, list | tuple) else [found]
        weights = [item[0] if isinstance(item, list | tuple) else item for item in items]
        outcomes = [item[1] for item in items if isinstance(item, list | tuple)]
        limits.extend([Dependence.LINEAR] * len(weights) + [Dependence.CONSTANT] * len(outcomes))
        return [jnp.asarray(part) for part in weights + outcomes]

    with user_code.present_code():
        program = jax.make_jaxpr(answer)(
            np.zeros(rule.states, np.int32), np.int32(0), np.int32(0), leaves
        )
    arguments = [Dependence.LINEAR] + [Dependence.CONSTANT] * (2 + len(leaves))
    found = linearity.of_results(program.jaxpr, arguments)
    return all(dependence <= limit for dependence, limit in zip(found, limits, strict=True))


def offsets_read(rule: Rule, space: Space) -> tuple[Offset, ...]:
    """On a grid, the site's own offset and then the others that the rule reads."""
    what, grid = f"The rule {rule.describe()}", grid_of(space)
    if grid is None:
        with contextlib.suppress(Unlisted):
            _trace(
                lambda rule, value: LocalTransitions(
                    rule, space, value, ViewOfList(jnp.full(2, value), value)
                ),
                rule,
            )
            return ()
        raise NotSupportedError(
            f"{what} reads its neighbours' neighbours. Only on a grid is it the same for all sites "
            "which of those coincide, so only there does such a rule have a mean field."
        )
    offsets = {(0,) * len(grid.shape): None}

    def ask(rule: Rule, value: Array) -> None:
        def read(offset: Offset) -> tuple[Array, bool]:
            if checks.is_traced(offset):
                raise NotSupportedError(
                    f"{what} goes through its {grid.max_degree:,} neighbours one by one, which "
                    "leaves too many neighbourhoods to average over. A rule that uses only "
                    "count(), sum() and degree can have so many neighbours."
                )
            offsets[offset] = None
            return value, True

        LocalTransitions(rule, space, value, GridNeighbors(grid, read, rule.reach, lambda _: value))

    _trace(ask, rule)
    return tuple(offsets)


def _trace(function: Callable[[Rule, Array], object], rule: Rule) -> None:
    """Call it with the rule's numbers unknown, and with an unknown whole number."""
    arrays, structure = eqx.partition(rule, eqx.is_array)
    # As a list, since JAX would hold on to the structure of its arguments, and so to the rule.
    leaves, places = jax.tree.flatten(arrays)

    def call(leaves: list[Array], value: Array) -> None:
        function(eqx.combine(jax.tree.unflatten(places, leaves), structure), value)

    jax.eval_shape(call, leaves, np.int32(0))
