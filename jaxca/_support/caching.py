"""The one cache of all that is worked out for a model: traces, proofs, kernels and compiled code.

It holds what was used most recently, so a process that tries rule after rule does not grow.
"""

import functools
import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar

import equinox as eqx
import jax
import numpy as np

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: A rule under one schedule takes about six entries, and a few megabytes.
CAPACITY = 256


class _Kept(NamedTuple):
    value: Any
    last_used: int


_ENTRIES: OrderedDict[Hashable, _Kept] = OrderedDict()
_TICKS = itertools.count()
#: When each block of `keeping` that is still open began.
_KEEPING_SINCE: set[int] = set()
_LOCK = threading.RLock()


def cached(
    key: Hashable,
    compute: Callable[[], Result],
    keep: Callable[[Result], bool] = lambda value: True,
) -> Result:
    """What `compute` gives, or gave for an equal key.

    Two threads may compute at the same time. Both then get the value that was ready first.
    """
    with _LOCK:
        if (entry := _ENTRIES.pop(key, None)) is not None:
            _ENTRIES[key] = _Kept(entry.value, next(_TICKS))
            return entry.value
    value = compute()
    if keep(value):
        with _LOCK:
            value = _ENTRIES.setdefault(key, _Kept(value, next(_TICKS))).value
        _drop_oldest()
    return value


@contextmanager
def keeping() -> Iterator[None]:
    """Drop nothing that is used within this block, by any thread, until the block ends.

    A study may return to each of its programs in turn, and may have more than the cache holds.
    """
    with _LOCK:
        since = next(_TICKS)
        _KEEPING_SINCE.add(since)
    try:
        yield
    finally:
        with _LOCK:
            _KEEPING_SINCE.remove(since)
        _drop_oldest()


def structure_of(tree: object) -> Hashable:
    """Equal for two trees just if one compiled function serves both."""
    return structure_of_flat(*jax.tree.flatten(tree))


def structure_of_flat(leaves: list, structure: Hashable) -> Hashable:
    return structure, tuple(map(_kind, leaves))


def jit(
    function: Callable[Parameters, Result],
    donates_last: bool = False,
    compiler_options: Callable[[], dict[str, Any]] = dict,
) -> Callable[Parameters, Result]:
    """Like `eqx.filter_jit`, but the compiled code lasts only as long as its entry in the cache.

    JAX keeps traces and compiled code for as long as the function lives, so each structure of the
    arguments gets a function of its own. `donates_last` gives up the last positional argument.
    A function with `compiler_options` cannot be called from traced code.
    """

    @functools.wraps(function)
    def call(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        jitted, arrays = _specialized(function, arguments, named, compiler_options)
        kept = len(arrays) - (len(jax.tree.leaves(arguments[-1])) if donates_last else 0)
        results, rest = jitted(arrays[:kept], arrays[kept:])
        return rest.combined_with(results)

    return call


def eval_shape(function: Callable[..., Result], *arguments: object) -> Result:
    """Like `eqx.filter_eval_shape`, but traced once for each structure of the arguments."""
    jitted, arrays = _specialized(function, arguments, {})
    results, rest = jitted.eval_shape(arrays, ())
    return rest.combined_with(results)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    """A tree without its arrays."""

    leaves: tuple
    structure: Any

    def combined_with(self, arrays: tuple) -> Any:
        pairs = zip(arrays, self.leaves, strict=True)
        return self.structure.unflatten(other if array is None else array for array, other in pairs)


def _specialized(
    function: Callable[..., object],
    arguments: tuple,
    named: dict,
    options: Callable[[], dict[str, Any]] = dict,
) -> tuple[Any, tuple]:
    """The function for this structure of the arguments, and the arrays to call it with."""
    leaves, structure = jax.tree.flatten((named, arguments))
    arrays, others = _apart(leaves)
    key = function, structure, tuple(map(_kind, leaves))
    return cached(key, lambda: _jitted(function, _Static(others, structure), options())), arrays


def _jitted(
    function: Callable[..., object], static: _Static, options: dict[str, Any]
) -> Callable[..., Any]:
    # JAX holds on to the structure of any arguments, so it gets nothing but arrays.
    def on_arrays(kept: tuple, donated: tuple) -> tuple[tuple, _Static]:
        named, arguments = static.combined_with(kept + donated)
        leaves, structure = jax.tree.flatten(function(*arguments, **named))
        arrays, others = _apart(leaves)
        return arrays, _Static(others, structure)

    # For JAX's logs and profiles.
    on_arrays.__name__ = on_arrays.__qualname__ = function.__name__
    return jax.jit(on_arrays, donate_argnums=1, compiler_options=options or None)


def _apart(leaves: list) -> tuple[tuple, tuple]:
    """The arrays and the other leaves, each with None in the places of the rest."""
    arrays = tuple(leaf if eqx.is_array(leaf) else None for leaf in leaves)
    others = (leaf if array is None else None for leaf, array in zip(leaves, arrays, strict=True))
    return arrays, tuple(others)


def _kind(leaf: Any) -> tuple:
    # 1, 1.0 and True are equal, but a function may well tell them apart.
    is_array = type(leaf) is np.ndarray or eqx.is_array(leaf)
    return (leaf.shape, leaf.dtype) if is_array else (type(leaf), leaf)


def _drop_oldest() -> None:
    # Freeing compiled code takes a while, so this list puts it off until the lock is released.
    dropped = []
    with _LOCK:
        needed_from = min(_KEEPING_SINCE, default=next(_TICKS))
        while len(_ENTRIES) > CAPACITY and next(iter(_ENTRIES.values())).last_used < needed_from:
            dropped.append(_ENTRIES.popitem(last=False))
