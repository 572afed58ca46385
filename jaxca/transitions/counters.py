"""Find what a rule works out from its own old value, as in `cell + 1`.

Under an execution delay two such changes can start from the same value, and the second would then
overwrite the first. Only the rule's author knows whether they should add up.
"""

from collections.abc import Sequence
from enum import Enum, auto

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var

from jaxca import cells
from jaxca._support.cell_leaves import CellLeaf
from jaxca.cells import Cells
from jaxca.transitions.transition import Transition

_ARITHMETIC = {"add", "sub", "mul", "div", "pow", "integer_pow", "square", "dot_general"}
_ARITHMETIC |= {"reduce_sum", "reduce_prod", "cumsum", "shift_left", "shift_right_arithmetic"}
#: These take an array and then places in it.
_LOOK_UPS = {"gather", "dynamic_slice"}


class _Use(Enum):
    """How a value derives from one of the site's own."""

    COPIED = auto()
    COMPUTED = auto()
    #: A computed value says which entry this is, as in `one_hot(cell + 1, states)`.
    PLACED = auto()


_Uses = frozenset[tuple[str, _Use]]


def computed_from_themselves(transition: Transition) -> set[str]:
    """The state and the columns whose new value comes from arithmetic on their old one."""
    blank, states = cells.as_type(transition.blank, jnp.int32), transition.rule.states
    names = {key: CellLeaf.of(key).column for key in cells.by_name(blank)}

    def outcomes(own: Cells, other: Cells, site: Array) -> tuple[list[Cells], list[Array]]:
        neighbors = transition.space.neighbors(site, lambda _: other, transition.rule.reach)
        found = transition.local_transitions(own, neighbors, transition.any_event(site))
        weights = [channel.weight for channel in found.channels]
        return [channel.cell for channel in found.channels], weights

    closed, shapes = jax.make_jaxpr(outcomes, return_shape=True)(blank, blank, jnp.int32(0))
    inputs = [frozenset([(name, _Use.COPIED)]) for name in names.values()]
    inputs += [frozenset()] * (len(closed.jaxpr.invars) - len(inputs))
    uses = _follow(closed.jaxpr, inputs, states)
    new_cells, weights = jax.tree.unflatten(jax.tree.structure(shapes), uses)
    found = {
        name
        for cell in new_cells
        for key, name in names.items()
        if (name, _Use.COMPUTED) in cells.by_name(cell)[key]
    }
    # A rule that gives one weight for each state names its target by where it puts the weight.
    if any(
        ("state", _Use.PLACED) in weight and not cells.state_of(cell)
        for cell, weight in zip(new_cells, weights, strict=True)
    ):
        found.add("state")
    # Of two states, any change goes to the other one.
    return found if states > 2 else found - {"state"}


def _follow(jaxpr: Jaxpr, inputs: Sequence[_Uses], states: int) -> list[_Uses]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def uses(variable: Var | Literal) -> _Uses:
        return frozenset() if isinstance(variable, Literal) else known.get(variable, frozenset())

    for equation in jaxpr.eqns:
        given = list(map(uses, equation.invars))
        if any(given):
            known |= zip(equation.outvars, _of_outputs(equation, given, states), strict=True)
    return list(map(uses, jaxpr.outvars))


def _of_outputs(equation: JaxprEqn, given: list[_Uses], states: int) -> list[_Uses]:
    inner = [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]
    # Calls, branches and the bodies of loops all take the last operands.
    results = [
        _follow(body, given[len(given) - len(body.invars) :], states)
        for body in (getattr(part, "jaxpr", part) for part in inner)
        if len(body.outvars) == len(equation.outvars) and len(body.invars) <= len(given)
    ]
    if results and not equation.primitive.name.startswith("scatter"):
        return [frozenset().union(*each) for each in zip(*results, strict=True)]
    return [_of_primitive(equation, given, states)] * len(equation.outvars)


def _of_primitive(equation: JaxprEqn, given: list[_Uses], states: int) -> _Uses:
    kind, every = equation.primitive.name, frozenset().union(*given)
    if kind in _LOOK_UPS:
        return given[0]
    if kind == "select_n":
        return frozenset().union(*given[1:], _only(given[0], _Use.PLACED))
    if kind == "eq":
        return _as_places(every)
    if kind.startswith("scatter"):
        return given[0] | _as_places(given[1]) | given[2]
    if getattr(equation.outvars[0].aval, "dtype", None) == np.bool_:
        return _only(every, _Use.PLACED)
    # Indexing adds the length of an array to a negative index, and that is no step of a counter.
    wraps = kind == "add" and any(
        isinstance(term, Literal) and jnp.ndim(term.val) == 0 and int(term.val == states)
        for term in equation.invars
    )
    # Nor is joining the words of a 64-bit field.
    joins = kind == "shift_left" and getattr(equation.outvars[0].aval, "dtype", None) == np.uint64
    if kind in _ARITHMETIC and not (wraps or joins):
        return frozenset((n, _Use.COMPUTED if use is _Use.COPIED else use) for n, use in every)
    return every


def _only(uses: _Uses, kind: _Use) -> _Uses:
    return frozenset((name, use) for name, use in uses if use is kind)


def _as_places(uses: _Uses) -> _Uses:
    return frozenset((name, _Use.PLACED) for name, use in uses if use is not _Use.COPIED)
