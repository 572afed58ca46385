"""Kernels for trees that declare their own arrays, each traced once for its structure."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jax import ShapeDtypeStruct

from jaxca._support import caching
from jaxca._support.user_code.interpreter import in_range_p
from jaxca_kernels.compiler import control
from jaxca_kernels.compiler.code import CannotCompile
from jaxca_kernels.compiler.kernel import RULES, Arguments, Kernel
from jaxca_kernels.compiler.memory import is_lasting, is_scratch

RULES[in_range_p.name] = control.unchanged

# These change a kernel's types and its roundings.
_SETTINGS = "jax_enable_x64", "jax_disable_most_optimizations"


class Parts(NamedTuple):
    """A tree, divided by the kinds of its leaves."""

    arrays: Any
    lasting: Any
    scratch: Any
    static: Any

    @classmethod
    def of(cls, tree: object) -> "Parts":
        arrays, rest = eqx.partition(tree, eqx.is_array)
        lasting, rest = eqx.partition(rest, is_lasting)
        return cls(arrays, lasting, *eqx.partition(rest, is_scratch))


def kernel_for(
    program: Callable[[Any, Any], None],
    tree: object,
    given: object,
    threads: int | None = None,
    matches_xla: bool = True,
    unrolls: bool = True,
) -> Kernel:
    """The kernel of `program(tree, given)`, in which the tree's declarations are references.

    `given` has the shapes of what one realization reads. The kernel takes the tree's arrays as its
    shared arguments, and its lasting arrays as its state. This may raise `CannotCompile`.
    """
    tree, given = jax.tree.map(_type_of, (tree, given))
    key = program, threads, matches_xla, unrolls, caching.structure_of((tree, given))
    return cached(key, lambda: _trace(program, tree, given, threads, matches_xla, unrolls))


def cached(structure: Hashable, trace: Callable[[], Kernel | str]) -> Kernel:
    """What `trace` gives, or gave for an equal structure. A string is what cannot be compiled."""
    key = Kernel, structure, *map(jax.config.read, _SETTINGS), jax.threefry_partitionable.value
    found = caching.cached(key, trace, _outlasts_its_trace)
    if isinstance(found, str):
        raise CannotCompile(found)
    return found


def _outlasts_its_trace(found: Kernel | str) -> bool:
    # A value that a rule has captured from an enclosing trace is valid only within that trace.
    return isinstance(found, str) or not any(isinstance(t, jax.core.Tracer) for t in found.tables)


def _trace(
    program: Callable[[Any, Any], None],
    tree: object,
    given: object,
    threads: int | None,
    matches_xla: bool,
    unrolls: bool,
) -> Kernel | str:
    """The kernel, or what keeps it from being compiled."""
    shared, rest = eqx.partition(tree, lambda leaf: isinstance(leaf, ShapeDtypeStruct))
    _, lasting, scratch, static = Parts.of(rest)

    def with_references(shared: object, given: object, lasting: object, scratch: object) -> None:
        program(eqx.combine(shared, lasting, scratch, static), given)

    try:
        like = Arguments(shared, given, lasting, scratch)
        return Kernel(with_references, like, unrolls, threads, matches_xla)
    except CannotCompile as reason:
        return str(reason)


def _type_of(leaf: object) -> object:
    if not eqx.is_array(leaf):
        return leaf
    # As it will be on the device, where a plan has not yet put it.
    return ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype))  # type: ignore[attr-defined]
