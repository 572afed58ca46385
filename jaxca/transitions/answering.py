"""Ask a rule for its answer at one site. A rule of the user's has its arithmetic checked."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import checks, doubles, user_code
from jaxca._support.user_code.interpreter import Interpreter
from jaxca._support.user_code.ranges import Range
from jaxca.cells import Cells, CellsLike, Tree
from jaxca.errors import InputError
from jaxca.moves import Move
from jaxca.rules import DerivativeRule, DeterministicRule, Rule
from jaxca.rules.base import method_of
from jaxca.spaces import Neighbors, Space
from jaxca.spaces.base import WrappedNeighbors
from jaxca.transitions import drawing
from jaxca.transitions.destinations import Destinations
from jaxca.transitions.pairs import Partners
from jaxca_kernels.wide import Wide


def ask(rule: Rule, cell: Cells, neighbors: Neighbors, key: Wide | None) -> Any:
    """What the rule returns. With no `key`, one that draws gives its weights and no changes."""
    if cells.has_doubles(cell):
        return doubles.computing(lambda: _ask(doubles.widened(rule), cell, neighbors, key))()
    return _ask(rule, cell, neighbors, key)


def _ask(rule: Rule, cell: Cells, neighbors: Neighbors, key: Wide | None) -> Any:
    if not rule.uses_rng:
        return method_of(rule)(cell, neighbors)
    found = drawing.ask(method_of(rule), cell, neighbors, key or drawing.BLANK_KEY)
    if key is None and _listed_outcomes(found):
        return [(item[0], cell) if isinstance(item, list | tuple) else item for item in found]
    return found


def answer(
    rule: Rule, space: Space, cell: Cells, neighbors: Neighbors, key: Wide | None
) -> user_code.Checked:
    """`ask`, and any fault in the arithmetic that led to the answer."""
    if rule.built_in:
        return user_code.Checked(ask(rule, cell, neighbors, key), None)
    view = _TrustedView(neighbors, space, rule.states)
    # A rule may seed random numbers of its own from its fields, which can differ between runs.
    fields = {name: value for name, value in cells.by_name(cell).items() if name != "state"}

    def checked(given: dict[str, Array], key: Wide | None) -> Any:
        # JAX has sorted the names, but the neighbours' cells have them in the rule's order.
        own = cells.make(cells.state_of(cell), {name: given[name] for name in fields})
        return ask(rule, view.bounded(own), view, key)

    with doubles.precision(cells.has_doubles(cell)):
        found, fault = user_code.call(
            "The rule", checked, fields, key, used=lambda result: _used(result, cell, view)
        )
    if any(map(callable, jax.tree.leaves(found))):
        # A move can hold functions, whose closures hold values of a trace that has ended.
        with user_code.present_code():
            plain = ask(rule, cell, neighbors, key)
        found = jax.tree.map(partial(_callable_from, cells.has_doubles(cell)), found, plain)
    return user_code.Checked(found, fault)


def energy(rule: Rule, space: Space, cell: Cells, neighbors: Neighbors) -> user_code.Checked:
    """The site's share of the rule's energy, and any fault in the arithmetic that led to it."""
    if rule.built_in:
        return user_code.Checked(rule.site_energy(cell, neighbors), None)
    view = _TrustedView(neighbors, space, rule.states)
    is_double = cells.has_doubles(cell)
    site_energy = doubles.computing(rule.site_energy) if is_double else rule.site_energy
    with doubles.precision(is_double):
        return user_code.call("The rule's energy", lambda: site_energy(view.bounded(cell), view))


def derivatives(
    rule: DerivativeRule, space: Space, cell: cells.Cell, neighbors: Neighbors
) -> user_code.Checked:
    """In 64-bit mode: the derivatives by name, and any fault in the arithmetic that led to them."""
    if rule.built_in:
        return user_code.Checked(rule.checked_derivatives(cell, neighbors), None)
    view = _TrustedView(neighbors, space, rule.states)
    return user_code.call("The rule", lambda: rule.checked_derivatives(view.bounded(cell), view))


def outcomes_are_possible(rule: Rule, space: Space, cell: Cells, neighbors: Neighbors) -> bool:
    """Whether the ranges of its whole numbers prove it, for a rule that makes no moves."""
    if cells.has_real_fields(cell):
        # Ranges say nothing of real numbers, which may become NaN or infinite.
        return False
    view = _TrustedView(neighbors, space, rule.states)
    count = 0

    def states_and_fields() -> tuple[list[Array], list[Cells]]:
        nonlocal count
        found = method_of(rule)(view.bounded(cell), view)
        outcomes = [found] if isinstance(rule, DeterministicRule) else _listed_outcomes(found)
        count = len(outcomes)
        return [cells.state_of(outcome) for outcome in outcomes], outcomes

    with user_code.present_code():
        program = jax.make_jaxpr(states_and_fields)()
    values = Interpreter(wide=False).run(program, [], checked=True)
    allowed = Range(0, rule.states - 1)
    return all(value.fault is None for value in values) and all(
        state.range is not None and state.range.within(allowed) for state in values[:count]
    )


def _listed_outcomes(answer: object) -> list[Cells]:
    """Those of a list of (weight, outcome). A weight for each state names none."""
    if not isinstance(answer, list | tuple):
        return []
    return [item[1] for item in answer if isinstance(item, list | tuple)]


def _callable_from(has_doubles: bool, checked: object, plain: object) -> object:
    if not callable(plain):
        return checked

    def function(*arguments: object) -> object:
        if has_doubles:
            # The interpreter puts it into a form that can be lowered outside 64-bit mode.
            with doubles.precision(True):
                return user_code.call("The rule", lambda: plain(*arguments)).result
        with user_code.present_code():
            return plain(*arguments)

    return function


def _used(answer: object, cell: Cells, view: Neighbors) -> object:
    """The parts of an answer that can affect the run. An outcome that has no weight cannot."""
    if isinstance(answer, Move):
        own = cell if answer.becoming is None else _as_cell(answer.becoming, cell)
        if callable(answer.chance):
            answer = dataclasses.replace(answer, chance=_in_checked_scope(answer.chance))
        if answer.function is not None:
            answer = dataclasses.replace(answer, function=_in_checked_scope(answer.function))
            partners = Partners(answer, own, view, _as_cell)
            return partners.success, partners.all_results()
        return answer.becoming, Destinations(answer, own, view, True).success
    if not isinstance(answer, list | tuple):
        return answer
    parts = []
    for item in answer:
        if isinstance(item, list | tuple) and len(item) == 2 and _is_number(item[0]):
            weight, outcome = item
            numbers = filter(_is_number, jax.tree.leaves(_used(outcome, cell, view)))
            parts.append((weight, [jnp.where(weight > 0, number, 0) for number in numbers]))
        else:
            parts.append(item)
    return parts


def _as_cell(outcome: CellsLike, old: Cells) -> Cells:
    """An outcome that is not checked yet. One of the wrong form is refused when it is."""
    if not isinstance(outcome, cells.Cell):
        outcome = cells.with_state(old, outcome) if _is_number(outcome) else old
    return jax.tree.map(jnp.asarray, outcome)


def _is_number(value: object) -> bool:
    return eqx.is_array_like(value) and not getattr(value, "ndim", 0)


def _in_checked_scope(function: Callable[..., Tree]) -> Callable[..., Tree]:
    def checked(*arguments: object) -> Tree:
        with user_code.checked_scope():
            return function(*arguments)

    return checked


class _TrustedView(WrappedNeighbors):
    """A view whose own arithmetic goes unchecked, and whose answers come with their ranges."""

    def __init__(self, view: Neighbors, space: Space, states: int) -> None:
        super().__init__(view)
        self._states, self._max_degree = states, space.max_degree
        self._min_degree = space.max_degree if space.regular else 0

    def bounded(self, cell: Cells) -> Cells:
        return cells.with_state(cell, user_code.in_range(cells.state_of(cell), 0, self._states - 1))

    def fold(self, visit: Callable[[Tree, Cells, Neighbors], Tree], initial: Tree) -> Tree:
        def checked_visit(carry: Tree, cell: Cells, view: Neighbors) -> Tree:
            return _in_checked_scope(visit)(carry, self.bounded(cell), view)

        with user_code.trusted_scope():
            return super().fold(checked_visit, initial)

    def at(self, *offset: int) -> Cells:
        with user_code.trusted_scope():
            return self.bounded(self._view.at(*offset))

    def has(self, *offset: int) -> Array:
        with user_code.trusted_scope():
            return self._view.has(*offset)

    def count(self, state: ArrayLike = 1) -> Array:
        if isinstance(state, str):
            raise InputError(
                f"neighbors.count takes the number of a state, not {state!r}. To add up a field, "
                "use neighbors.sum(field)."
            )
        with user_code.trusted_scope():
            return user_code.in_range(self._view.count(state), 0, self._max_degree)

    def sum(self, field: str = "state") -> Array:
        most = self._max_degree * (self._states - 1)
        if field != "state" or most > checks.INT32_MAX:
            # This sum may overflow, so it is taken in a fold of this view, which checks it.
            return super().sum(field)
        with user_code.trusted_scope():
            return user_code.in_range(self._view.sum(), 0, most)

    @property
    def degree(self) -> Array:
        with user_code.trusted_scope():
            return user_code.in_range(self._view.degree, self._min_degree, self._max_degree)

    @property
    def weight(self) -> Array:
        with user_code.trusted_scope():
            return self._view.weight
