"""The cells from which runs start: drawn, checked, and put in the types that are stored."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, streams
from jaxca._support import caching, faults
from jaxca._support.faults import Fault
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells
from jaxca.initial import Initial
from jaxca.spaces import Space
from jaxca.transitions.transition import Transition

#: From the words of a seed and the labels of some runs to their keys.
derive_keys = jax.jit(jax.vmap(streams.derive, (None, 0)))


def draw(
    initial: Initial, fingerprints: tuple[Fingerprint, ...], transition: Transition, keys: Array
) -> tuple[Cells, Fault, Array]:
    """The cells of each run, the first that was impossible, and whether all were possible."""
    # Only these parts of the transition, so that other schedules reuse the compiled code.
    space, states, blank = transition.space, transition.rule.states, transition.blank
    return _draw(initial, keys, space, states, blank, fingerprints)


def why_impossible(initial: Initial, transition: Transition, keys: Array) -> str:
    what, rule = f"The start {initial.describe()}", transition.rule
    fault = jax.vmap(lambda own: initial.fault(own, transition.space))(keys).min()
    if fault < 0:
        return faults.arithmetic_message(int(fault), what)
    message = f"{what} gave a value that is not one of the rule's states, 0 to {rule.states - 1}"
    return f"{message}, or that its field cannot hold." if rule.fields else f"{message}."


def sampled(
    initial: Initial, keys: Array, space: Space, states: int, blank: Cells, may_fault: bool = True
) -> Cells:
    """One run's cells, not yet checked. A fault in the user's code gives an impossible state."""
    defaults = jax.tree.map(lambda value: jnp.full(space.size, value), blank)
    drawn = cells.by_name(initial.sample(keys, space, states))
    if may_fault:
        wrong = initial.fault(keys, space) < 0
        drawn["state"] = jnp.where(wrong, jnp.int32(faults.BAD_STATE), drawn["state"])
    return cells.with_columns(defaults, drawn)


def admit(given: Cells, blank: Cells, states: int) -> tuple[Cells, Array]:
    """Cells in the stored types, and which were possible. The others get the state 0."""
    types = cells.as_type(blank, jnp.int32)
    stored = jax.tree.map(lambda values, like: values.astype(like.dtype), given, types)

    def intact(values: Array, kept: Array) -> Array:
        real = jnp.issubdtype(kept.dtype, jnp.floating)
        return jnp.isfinite(kept) if real else kept.astype(values.dtype) == values

    state = cells.state_of(stored)
    possible = reduce(jnp.logical_and, jax.tree.leaves(jax.tree.map(intact, given, stored)))
    possible = reduce(jnp.logical_and, cells.finite_doubles(stored), possible)
    possible &= (state >= 0) & (state < states)
    state = jnp.where(possible, state, 0).astype(cells.state_of(blank).dtype)
    return cells.with_state(stored, state), possible


@caching.jit
def _draw(
    initial: Initial,
    keys: Array,
    space: Space,
    states: int,
    blank: Cells,
    fingerprints: tuple[Fingerprint, ...],
) -> tuple[Cells, Fault, Array]:
    for fingerprint in fingerprints:
        fingerprint.verify()

    def one(keys: Array) -> Cells:
        return sampled(initial, keys, space, states, blank, bool(fingerprints))

    state, possible = admit(jax.vmap(one)(keys), blank, states)
    fault = Fault.first(jnp.where(possible, np.int8(0), np.int8(faults.BAD_STATE)))
    return state, fault, fault.reported == 0
