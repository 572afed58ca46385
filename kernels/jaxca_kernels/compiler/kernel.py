"""A scalar program for one realization, as an operation of JAX on a batch of them."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxca_kernels.compiler import (
    arrays,
    control,
    elementwise,
    indexing,
    memory,
    parallel,
    prefetching,
    random_keys,
    reductions,
    sorting,
)
from jaxca_kernels.compiler.code import CannotCompile, Code
from jaxca_kernels.compiler.lowering import Lowering, LoweringRule
from jaxca_kernels.compiler.placement import GpuProgram, Placement
from jaxca_kernels.compiler.values import Stored, Value

#: How each primitive is lowered. A package that has primitives of its own may add them.
RULES: dict[str, LoweringRule] = {
    **elementwise.RULES,
    **arrays.RULES,
    **reductions.RULES,
    **sorting.RULES,
    **indexing.RULES,
    **control.RULES,
    **parallel.RULES,
    **prefetching.RULES,
    **random_keys.RULES,
}


class Arguments(NamedTuple):
    """What a program takes. Each part is a tree of arrays, or of their shapes and types."""

    #: What all realizations read.
    shared: Any
    #: What one realization reads.
    given: Any
    #: What one realization reads and writes. The program gets references.
    state: Any
    #: References to working memory, which holds anything at all when a realization begins.
    scratch: Any = None


class Kernel:
    """`program(shared, given, state, scratch)`, traced for arguments of one realization's shapes.

    Making one raises `CannotCompile` if the program has no scalar form. A program with many short
    loops compiles much sooner if `unrolls` is false. Unless `matches_xla` is false, it refuses a
    real function whose last bits would differ from those of the installed XLA.

    The kernel has machine code for a CUDA device if it is given the number of `threads` that run
    each realization there: 1, or a block of a multiple of 32, which shares out the parallel loops.
    On any other accelerator, XLA runs the program.
    """

    def __init__(
        self,
        program: Callable[..., None],
        like: Arguments,
        unrolls: bool = True,
        threads: int | None = None,
        matches_xla: bool = True,
    ) -> None:
        self._matches_xla = matches_xla
        self._state_structure = jax.tree.structure(like.state)
        declared = Arguments(*map(jax.tree.leaves, like))
        like = jax.tree.map(lambda leaf: ShapeDtypeStruct(leaf.shape, leaf.dtype), like)
        self.shapes = Arguments(*map(jax.tree.leaves, like))

        def on_flat_lists(*parts: list) -> None:
            program(*jax.tree.unflatten(jax.tree.structure(like), chain(*parts)))

        shared, given, state, scratch = self.shapes
        refs = [
            [jax.ref.AbstractRef(jax.core.ShapedArray(leaf.shape, leaf.dtype)) for leaf in part]
            for part in (state, scratch)
        ]
        with jax.disable_jit(False):
            self.jaxpr = jax.make_jaxpr(on_flat_lists)(shared, given, *refs)
        if any(isinstance(atom.aval, jax.ref.AbstractRef) for atom in self.jaxpr.jaxpr.constvars):
            raise CannotCompile("a mutable array that was made outside it")
        arrays = Arguments(
            *(
                [Stored(f"%{name}{n}", leaf.shape, leaf.dtype) for n, leaf in enumerate(leaves)]
                for name, leaves in self.shapes._asdict().items()
            )
        )
        #: LLVM's text of the function `run` for a CPU, and its parameters, each of them a pointer.
        #: The program's large constants, the tables, come before its shared arrays.
        self.text, self.parameters, self.tables = self._lower(arrays, unrolls, None)
        self.on_gpu: GpuProgram | None = None
        if threads is not None:
            pairs = zip(chain(*arrays), chain(*declared), strict=True)
            hot = [array for array, leaf in pairs if memory.is_hot(leaf)]
            placement = Placement.of(threads, arrays.state, arrays.scratch, hot)
            state, scratch = placement.laid_out(arrays.state, arrays.scratch)
            placed = arrays._replace(state=state, scratch=scratch)
            text, parameters, _ = self._lower(placed, unrolls, threads)
            self.on_gpu = GpuProgram(text, tuple(map(tuple, parameters)), placement)

    def __repr__(self) -> str:
        return "<a compiled kernel>"

    def __call__(self, shared: object, given: object, state: Any, workers: int = 1) -> Any:
        """The state after the program. `given` and `state` have a first axis of realizations.

        On a CPU, up to `workers` threads of XLA's pool share out the realizations. Each has scratch
        arrays of its own, and the result does not depend on their number.
        """
        operands = [jnp.asarray(leaf) for leaf in jax.tree.leaves((shared, given, state))]
        runs = len(operands[-1])
        expected = [(leaf.shape, leaf.dtype) for leaf in self.shapes.shared] + [
            ((runs, *leaf.shape), leaf.dtype) for leaf in self.shapes.given + self.shapes.state
        ]
        # The machine code trusts these sizes.
        if [(operand.shape, operand.dtype) for operand in operands] != expected:
            raise TypeError(f"The kernel takes {expected}, and not {operands}.")
        results = kernel_p.bind(*self.tables, *operands, kernel=self, workers=workers)
        return jax.tree.unflatten(self._state_structure, results)

    def _lower(
        self, arrays: Arguments, unrolls: bool, threads: int | None
    ) -> tuple[str, Arguments, list]:
        lowering = Lowering(RULES, threads)
        code = lowering.code
        code.unrolls, code.matches_xla = unrolls, self._matches_xla
        shared, given, state, scratch = arrays
        # A scalar of the state lives in a register while the program runs.
        local = [_copy(code, array) if array.shape == () else array for array in state]
        lowering.call(self.jaxpr, *shared, *given, *local, *scratch)
        for array, copy in zip(state, local, strict=True):
            if copy is not array:
                array.store_all(code, copy)
        tables = [Stored(name, a.shape, a.dtype) for name, a in lowering.tables.items()]
        parameters = Arguments([*tables, *shared], given, state, scratch)
        listed = ", ".join(
            f"ptr {'readonly ' * (part < 2)}{_promises(array)} {array.pointer}"
            for part, pointers in enumerate(parameters)
            for array in pointers
        )
        attributes = "nounwind alwaysinline convergent" if code.on_gpu else "nounwind"
        header = f"define internal void @run({listed}) {attributes} {{"
        text = "\n".join([*code.globals, header, code.text(), "ret void", "}"])
        return text, parameters, list(lowering.tables.values())

    def compile_ahead(self) -> None:
        """Have its machine code for this CPU made on another thread, before a call needs it."""
        from jaxca_kernels.compiler import cpu

        cpu.load_ahead(self.text, self.parameters)

    def under_xla(self, *operands: Array) -> list[Array]:
        """The same program with no machine code of jaxca's. Its branches may copy whole arrays."""
        shared, given, state = self.split(operands)
        # A constant that was a tracer belongs to another trace, and is now among the operands.
        passed = dict(zip(map(id, self.tables), shared, strict=False))
        constants = [passed.get(id(array), array) for array in self.jaxpr.consts]
        program = jaxpr_as_fun(ClosedJaxpr(self.jaxpr.jaxpr, constants))

        def one(own: tuple[list[Array], list[Array]]) -> list[Array]:
            refs = list(map(jax.new_ref, own[1]))
            scratch = [jax.new_ref(jnp.zeros_like(leaf)) for leaf in self.shapes.scratch]
            program(*shared[len(self.tables) :], *own[0], *refs, *scratch)
            return list(map(jax.freeze, refs))

        return lax.map(one, (given, state))

    def split(self, operands: Sequence) -> tuple[list, list, list]:
        """The shared, given and state parts of the operands of `kernel_p`."""
        first = len(self.parameters.shared)
        second = first + len(self.parameters.given)
        return list(operands[:first]), list(operands[first:second]), list(operands[second:])

    def grouped(self, operands: Sequence) -> tuple[int, ...]:
        """Which shared operands of `kernel_p` have a first axis more, as `vmap` leaves them.

        Each of their rows is for one of as many equal groups of consecutive realizations.
        """
        pairs = enumerate(zip(operands, self.parameters.shared, strict=False))
        return tuple(n for n, (operand, array) in pairs if operand.ndim > len(array.shape))

    @cached_property
    def eagerly(self) -> Callable[..., list[Array]]:
        jitted = jax.jit(partial(kernel_p.bind, kernel=self), static_argnames="workers")
        return jax.disable_jit(False)(jitted)


def _copy(code: Code, value: Stored) -> Value:
    copy = Stored.on_stack(code, value.shape, value.dtype)
    copy.store_all(code, value)
    return copy


def _promises(array: Stored) -> str:
    if array.is_common:
        # LLVM would take `noalias` to mean that no other thread writes to it during a barrier.
        return ""
    # Knowing that a load cannot fault lets LLVM move it out of a loop or a branch.
    size = int(np.prod(array.shape)) * array.dtype.itemsize
    return f"noalias align {array.dtype.itemsize} dereferenceable({size})" if size else "noalias"


def _result_types(*operands: Any, kernel: Kernel, workers: int) -> list:
    return [operand.update(weak_type=False) for operand in kernel.split(operands)[2]]


def _on_cpu(*operands: Array, kernel: Kernel, workers: int) -> list[Array]:
    # Loading LLVM takes a moment, and only a program that is about to run needs it.
    from jaxca_kernels.compiler import cpu

    return cpu.call(kernel.text, kernel.parameters, operands, workers)


def _on_cuda(*operands: Array, kernel: Kernel, workers: int) -> list[Array]:
    if kernel.on_gpu is None:
        return _BY_XLA(*operands, kernel=kernel, workers=workers)
    from jaxca_kernels.compiler import cuda

    return cuda.call(dataclasses.replace(kernel.on_gpu, grouped=kernel.grouped(operands)), operands)


def _lower_for(
    platform: str, context: mlir.LoweringRuleContext, *operands: Any, **options: Any
) -> Any:
    # An exported function may run in another process, which does not have the machine code.
    exported = context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(_BY_XLA if exported else BACK_ENDS[platform])(
        context, *operands, **options
    )


def _anywhere(*operands: Array, kernel: Kernel, workers: int) -> list[Array]:
    return kernel.under_xla(*operands)


def _group_by_group(run: Callable, *operands: Array, kernel: Kernel, workers: int) -> list[Array]:
    """For a back end that gives all realizations the same shared arrays."""
    grouped = kernel.grouped(operands)
    if not grouped:
        return run(*operands, kernel=kernel, workers=workers)
    groups, runs = len(operands[grouped[0]]), len(operands[-1])
    mapped = {n: operands[n] for n in grouped} | {
        n: operands[n].reshape(groups, runs // max(groups, 1), *operands[n].shape[1:])
        for n in range(len(kernel.parameters.shared), len(operands))
    }

    def one(own: dict[int, Array]) -> list[Array]:
        arrays = [own.get(n, whole) for n, whole in enumerate(operands)]
        return run(*arrays, kernel=kernel, workers=workers)

    return [lax.collapse(result, 0, 2) for result in lax.map(one, mapped)]


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], *, kernel: Kernel, workers: int
) -> tuple[list[Array], list[int]]:
    """One call for all the batches, so that together they can fill a GPU."""
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    stacked = [batching.bdim_at_front(*pair, size) for pair in zip(operands, axes, strict=True)]
    grouped = kernel.grouped([ShapeDtypeStruct(x.shape[1:], x.dtype) for x in stacked])
    groups = stacked[grouped[0]].shape[1] if grouped else 1
    joined = list(operands)
    for n, array in enumerate(stacked):
        if n in grouped or n >= len(kernel.parameters.shared):
            joined[n] = lax.collapse(array, 0, 2)
        elif axes[n] is not None:
            joined[n] = jnp.repeat(array, groups, axis=0)
    results = kernel_p.bind(*joined, kernel=kernel, workers=workers)
    shapes = [array.shape for array in kernel.split(stacked)[2]]
    return list(map(jnp.reshape, results, shapes)), [0] * len(results)


def _no_derivative(*arguments: object, **parameters: object) -> None:
    raise NotImplementedError(
        "JAX cannot differentiate through compiled machine code. Use engine='masked' or "
        "engine='sequential'."
    )


_BY_XLA = partial(_group_by_group, _anywhere)
#: What runs a kernel on each platform that has machine code.
BACK_ENDS: dict[str, Callable[..., list[Array]]] = {
    "cpu": partial(_group_by_group, _on_cpu),
    "cuda": _on_cuda,
}

kernel_p = Primitive("scalar_kernel")
kernel_p.multiple_results = True
kernel_p.def_impl(lambda *operands, kernel, workers: kernel.eagerly(*operands, workers=workers))
kernel_p.def_abstract_eval(_result_types)
batching.primitive_batchers[kernel_p] = _batched
ad.primitive_jvps[kernel_p] = _no_derivative
for _platform in BACK_ENDS:
    mlir.register_lowering(kernel_p, partial(_lower_for, _platform), platform=_platform)
mlir.register_lowering(kernel_p, mlir.lower_fun(_BY_XLA))
