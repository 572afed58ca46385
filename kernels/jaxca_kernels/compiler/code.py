"""The text of one LLVM function, and the scalars that it computes."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from numpy.typing import DTypeLike

# LLVM takes several seconds over a function of this length.
_MOST_LINES = 60_000

BOOL, INDEX = np.dtype(bool), np.dtype(np.int64)


class CannotCompile(Exception):
    """The program is valid JAX, but has no scalar form here. The message completes "it uses"."""


class Register:
    """A scalar that is known only when the code runs."""

    __slots__ = ("dtype", "name", "origin")

    def __init__(self, name: str, dtype: np.dtype, origin: tuple = ()) -> None:
        self.name = name
        self.dtype = dtype
        #: If a rewrite may need them: the operation that gave it, and then the operands.
        self.origin = origin


#: A NumPy scalar is a constant.
Scalar = Register | np.generic

_TYPES: dict[np.dtype, str] = {
    BOOL: "i1",
    np.dtype(np.float32): "float",
    np.dtype(np.float64): "double",
    **{np.dtype(f"{kind}{size}"): f"i{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
}


def type_of(dtype: np.dtype) -> str:
    if dtype not in _TYPES:
        raise CannotCompile(f"numbers of the type {dtype}")
    return _TYPES[dtype]


def stored_type_of(dtype: np.dtype) -> str:
    """In memory a truth value takes a byte."""
    return "i8" if dtype == BOOL else type_of(dtype)


def text_of(scalar: Scalar) -> str:
    if isinstance(scalar, Register):
        return scalar.name
    if scalar.dtype.kind == "f":
        # LLVM spells a float of either width as the bits of a double.
        return f"0x{int(np.float64(scalar).view(np.uint64)):016X}"
    return str(int(scalar))


def typed(scalar: Scalar) -> str:
    return f"{type_of(scalar.dtype)} {text_of(scalar)}"


class Code:
    """A function body under construction."""

    def __init__(self, threads: int | None = None) -> None:
        #: The threads of a GPU that run one realization, or None on a CPU.
        self.threads = threads
        #: Inside a parallel loop: the variables that were made before it. Otherwise None.
        self.outer_variables: frozenset[str] | None = None
        #: The threads that share out the innermost parallel loop.
        self.stride = 1
        #: Definitions that belong outside the function.
        self.globals: list[str] = []
        #: Whether `multiply_add` rounds once. With its optimizations off, XLA fuses nothing.
        self.fuses: bool = not jax.config.read("jax_disable_most_optimizations")
        #: Whether LLVM may also fuse any other product with a sum. On a GPU every rounding is
        #: spelled out, so that the result does not depend on the driver's compiler.
        self.contracts = self.fuses and threads is None
        #: Whether LLVM may unroll the loops.
        self.unrolls = True
        #: Whether each real function must give the very bits that XLA gives.
        self.matches_xla = True
        self._allocations: dict[str, str] = {}
        self._lines: list[str] = []
        self._names = 0

    @property
    def on_gpu(self) -> bool:
        return self.threads is not None

    @property
    def is_replicated(self) -> bool:
        """Whether all threads of a block run this code, each with the same values."""
        return (self.threads or 1) > 1 and self.outer_variables is None

    def text(self) -> str:
        return "\n".join([*self._allocations.values(), *self._lines])

    def name(self) -> str:
        self._names += 1
        return f"%v{self._names}"

    def line(self, text: str) -> None:
        if len(self._lines) >= _MOST_LINES:
            raise CannotCompile(f"over {_MOST_LINES:,} scalar operations")
        self._lines.append(text)

    def assign(self, instruction: str) -> str:
        name = self.name()
        self.line(f"{name} = {instruction}")
        return name

    def emit(self, dtype: DTypeLike, instruction: str) -> Register:
        return Register(self.assign(instruction), np.dtype(dtype))

    def allocate(self, dtype: np.dtype, size: int) -> str:
        """Room on the stack. LLVM keeps it in registers unless it is indexed at run time."""
        name = self.name()
        self._allocations[name] = f"{name} = alloca [{size} x {stored_type_of(dtype)}]"
        return name

    def define(self, definition: str) -> None:
        if definition not in self.globals:
            self.globals.append(definition)

    def thread(self) -> Register:
        """The index of a GPU's thread in its block."""
        return self.emit(np.int32, "call i32 @llvm.nvvm.read.ptx.sreg.tid.x()")

    def barrier(self) -> None:
        self.line("call void @llvm.nvvm.barrier0()")

    def jump(self, label: str) -> None:
        self.line(f"br label {label}")

    def jump_back(self, label: str) -> None:
        """The jump that closes a loop."""
        hint = ""
        if not self.unrolls:
            node = f"!{len(self.globals)}"
            self.globals.append(f'{node} = distinct !{{{node}, !{{!"llvm.loop.unroll.disable"}}}}')
            hint = f", !llvm.loop {node}"
        self.line(f"br label {label}{hint}")

    def begin(self, label: str) -> None:
        self.line(f"{label[1:]}:")

    @contextmanager
    def without_contraction(self, fuses: bool) -> Iterator[None]:
        before = self.fuses, self.contracts
        self.fuses, self.contracts = fuses, False
        yield
        self.fuses, self.contracts = before

    @contextmanager
    def in_parallel(self) -> Iterator[None]:
        before = self.outer_variables, self.stride
        self.stride = (self.threads or 1) if self.is_replicated else 1
        self.outer_variables = frozenset(self._allocations)
        yield
        self.outer_variables, self.stride = before

    @contextmanager
    def only_if(self, condition: Scalar) -> Iterator[None]:
        inside, after = self.name(), self.name()
        self.line(f"br {typed(condition)}, label {inside}, label {after}")
        self.begin(inside)
        yield
        self.jump(after)
        self.begin(after)
