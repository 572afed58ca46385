"""The two forms of an array in compiled code: a scalar for each entry, or a place in memory.

All loads and stores are made here, and each index is first clamped to its axis. So no program,
however wrong, can reach outside its arrays.

Where all threads of a block run the same code, a barrier follows each access to an array that they
have in common. One follows each parallel loop too, so no thread finds an earlier access unfinished.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jaxca_kernels.compiler.code import (
    BOOL,
    INDEX,
    CannotCompile,
    Code,
    Register,
    Scalar,
    stored_type_of,
    text_of,
    typed,
)
from jaxca_kernels.compiler.instructions import apply, convert

#: The largest array on which a program may compute. One that it only indexes can have any size.
MOST_ENTRIES = 1024

#: A NumPy array of objects, each of them a `Scalar`.
Unrolled = np.ndarray


class Stored(NamedTuple):
    """An array in memory, in row-major order."""

    pointer: str
    shape: tuple[int, ...]
    dtype: np.dtype
    #: The distance between entries. The arrays of a block's realizations may be interleaved.
    stride: int = 1
    #: Whether several threads may write to it.
    is_common: bool = False

    @classmethod
    def on_stack(cls, code: Code, shape: tuple[int, ...], dtype: np.dtype) -> "Stored":
        return cls(code.allocate(dtype, checked_size(shape)), shape, dtype)

    def load(self, code: Code, *index: Scalar) -> Scalar:
        if 0 in self.shape:
            return self.dtype.type(0)
        loaded = code.assign(f"load {stored_type_of(self.dtype)}, ptr {self._at(code, index)}")
        if self.is_common and code.is_replicated:
            code.barrier()
        if self.dtype == BOOL:
            return code.emit(BOOL, f"icmp ne i8 {loaded}, 0")
        return Register(loaded, self.dtype)

    def store(self, code: Code, scalar: Scalar, *index: Scalar) -> None:
        assert scalar.dtype == self.dtype
        if 0 in self.shape:
            return
        stored = convert(code, scalar, np.uint8) if self.dtype == BOOL else scalar
        instruction = f"store {typed(stored)}, ptr {self._at(code, index)}"
        if self.is_common and code.is_replicated:
            with code.only_if(apply(code, "eq", code.thread(), np.int32(0))):
                code.line(instruction)
            code.barrier()
        else:
            code.line(instruction)

    def prefetch(self, code: Code, *index: Scalar) -> None:
        if 0 not in self.shape:
            code.define("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
            # For reading, into the nearest cache, of data.
            place = self._at(code, index)
            code.line(f"call void @llvm.prefetch.p0(ptr {place}, i32 0, i32 3, i32 1)")

    def store_all(self, code: Code, value: "Value", *leading: Scalar) -> None:
        """Write the whole array, or the part of it that has these first indices."""
        for index, entry in np.ndenumerate(unrolled(code, value)):
            self.store(code, entry, *leading, *map(INDEX.type, index))

    def part(self, code: Code, *leading: Scalar) -> "Stored":
        """The array that remains once the first indices are given."""
        rest = self.shape[len(leading) :]
        if 0 in self.shape:
            return Stored.on_stack(code, rest, self.dtype)
        start = self._at(code, (*leading, *[INDEX.type(0)] * len(rest)))
        return self._replace(pointer=start, shape=rest)

    def _at(self, code: Code, index: Sequence[Scalar]) -> str:
        offset: Scalar | None = None
        for position, side in zip(index, self.shape, strict=True):
            position = _within(code, position, side)
            if offset is not None:
                position = apply(
                    code, "add", apply(code, "mul", offset, INDEX.type(side)), position
                )
            offset = position
        if offset is None:
            return self.pointer
        if self.stride > 1:
            offset = apply(code, "mul", offset, INDEX.type(self.stride))
        element = stored_type_of(self.dtype)
        return code.assign(
            f"getelementptr inbounds {element}, ptr {self.pointer}, i64 {text_of(offset)}"
        )


Value = Unrolled | Stored


def _within(code: Code, position: Scalar, side: int) -> Scalar:
    # Taken as unsigned, a negative index is too large, so one comparison serves for both ends.
    # LLVM drops it wherever it can see that the index is in range.
    unsigned = np.dtype(f"u{position.dtype.itemsize}")
    last = unsigned.type(min(side - 1, np.iinfo(unsigned).max))
    return convert(code, apply(code, "min", convert(code, position, unsigned), last), INDEX)


def checked_size(shape: Sequence[int]) -> int:
    size = math.prod(shape)
    if size > MOST_ENTRIES:
        raise CannotCompile(
            f"arithmetic on a whole array of {size:,} numbers (the limit is {MOST_ENTRIES:,})"
        )
    return size


def filled(shape: Sequence[int], scalars: Iterable[Scalar]) -> Unrolled:
    return np.fromiter(scalars, object, checked_size(shape)).reshape(shape)


def tabulated(shape: Sequence[int], entry: Callable[[tuple[int, ...]], Scalar]) -> Unrolled:
    return filled(shape, map(entry, np.ndindex(*shape)))


def constant(array: np.ndarray) -> Unrolled:
    return filled(array.shape, array.flat)


def unrolled(code: Code, value: Value) -> Unrolled:
    if not isinstance(value, Stored):
        return value
    return tabulated(value.shape, lambda index: value.load(code, *map(INDEX.type, index)))


def without_origins(value: Value) -> Value:
    if isinstance(value, Stored):
        return value
    bare = {id(x): Register(x.name, x.dtype) for x in value.flat if isinstance(x, Register)}
    return filled(value.shape, (bare.get(id(x), x) for x in value.flat))


def scalar_of(code: Code, value: Value) -> Scalar:
    return unrolled(code, value).item()


def stored(code: Code, value: Value, dtype: np.dtype) -> Stored:
    """The value in memory, where it can be indexed at run time. It must not be written to."""
    if isinstance(value, Stored):
        return value
    if any(isinstance(entry, Register) for entry in value.flat):
        place = Stored.on_stack(code, value.shape, dtype)
        place.store_all(code, value)
        return place
    name, element = f"@table{len(code.globals)}", stored_type_of(dtype)
    entries = ", ".join(f"{element} {text_of(entry)}" for entry in value.flat)
    code.globals.append(f"{name} = private constant [{value.size} x {element}] [{entries}]")
    return Stored(name, value.shape, dtype)
