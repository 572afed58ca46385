"""Digests of the methods that a user's subclass of an event process replaces."""

import inspect
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import streams
from jaxca._support import user_code
from jaxca.schedules.processes import EventProcess, overridden


def fingerprints(process: EventProcess, blank: Any) -> tuple[user_code.Fingerprint, ...]:
    """One for each replaced method that runs in compiled code. `blank` is a cell of the rule's."""
    found = []
    for name in sorted(overridden(process)):
        # A subclass may give the arguments other names, so they are read from the base class.
        base = next(kind for kind in reversed(type(process).__mro__) if name in vars(kind))
        method = getattr(base, name)
        arguments = list(inspect.signature(method).parameters)[1:] if callable(method) else []
        if not arguments or "clock" in arguments:
            continue
        arrays, rest = eqx.partition((process, blank), eqx.is_array)
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arrays)
        found.append(
            user_code.fingerprint(
                f"The method {type(process).__name__}.{name}",
                partial(_on_examples, name, arguments, rest),
                shapes,
                np.int32(0),
                source=getattr(type(process), name),
            )
        )
    return tuple(found)


def _on_examples(name: str, arguments: list[str], rest: Any, arrays: Any, number: Array) -> Any:
    """Call a method with arguments of the kinds that the engines pass, all of them traced."""
    process, blank = eqx.combine(arrays, rest)
    keys = streams.derive(jnp.full(2, number, jnp.uint32), jnp.full(3, number))
    state = jax.tree.map(lambda leaf: jnp.full(process.size, leaf), blank)
    with user_code.present_code():
        step_keys = process.step_keys(keys, number, state)
        examples = {
            "keys": keys,
            "key": keys.order[0],
            "state": state,
            "step_keys": step_keys,
            "draw": step_keys.words(process.size),
            "tick": jnp.full(2, number, jnp.uint32),
            "indices": jnp.full(process.size, number),
            "step": number,
            "site": number,
            "ring": number,
        }
        if "event_order" in arguments:
            examples["event_order"] = process.event_order(step_keys)
        return getattr(process, name)(*(examples[argument] for argument in arguments))
