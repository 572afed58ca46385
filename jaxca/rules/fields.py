"""How a rule declares its fields, and the numbers in which a cell stores them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxca._support import checks
from jaxca._support.cell_leaves import CellLeaf
from jaxca._support.doubles import DoubleWords
from jaxca.errors import InputError

# Each component is an array of its own in every engine, and a term of compiled code.
MAX_COMPONENTS = 256

Default: TypeAlias = int | float | Sequence[int | float] | np.ndarray | type


@dataclasses.dataclass(frozen=True)
class Field:
    """A field with options. `default` is a number, or a list or an array for a vector field.

    A `ground` field belongs to the site, and stays there when an agent moves. With `bits=64` a real
    field has double precision.
    """

    default: Default
    _: dataclasses.KW_ONLY
    ground: bool = False
    bits: int = 32

    def __post_init__(self) -> None:
        object.__setattr__(self, "default", hashable(self.default))
        checks.flag("ground", self.ground)
        if self.bits not in (32, 64):
            raise InputError(f"A field has 32 or 64 bits, not {self.bits!r}.")
        if self.bits == 64 and np.asarray(self.default).dtype.kind != "f":
            raise InputError("Only a real field can have 64 bits. Give it a default such as 0.0.")

    @classmethod
    def of(cls, declared: "Default | Field") -> "Field":
        return declared if isinstance(declared, Field) else cls(declared)


def hashable(default: Any) -> Any:
    """A declaration that can key compiled code: a type's zero, and a vector as a tuple."""
    if isinstance(default, type):
        return default()
    if isinstance(default, list | tuple) or getattr(default, "shape", ()) != ():
        values = checks.numbers("The default of a vector field", default)
        if values.ndim != 1 or not 1 <= len(values) <= MAX_COMPONENTS:
            raise InputError(
                f"A vector field has one axis, with 1 to {MAX_COMPONENTS} components, not the "
                f"shape {values.shape}."
            )
        return tuple(np.asarray(default).tolist())
    return default


def stored_defaults(declared: Mapping[str, Default | Field]) -> dict[str, np.ndarray]:
    """The default of each entry, by its key and in the type that is stored."""
    stored, names = {}, list(declared)
    for name, field in zip(declared, map(Field.of, declared.values()), strict=True):
        if not str(name).isidentifier() or name.startswith("_") or name in ("state", "replace"):
            raise InputError(f"{name!r} cannot name a field.")
        is_vector = isinstance(field.default, tuple)
        for number, default in enumerate(field.default if is_vector else [field.default]):  # type: ignore[arg-type]
            entry = CellLeaf(name, number if is_vector else None, None, bool(field.ground))
            if is_vector and entry.column in names:
                raise InputError(f"{entry.column!r} names both a field and a component of {name}.")
            if field.bits == 32:
                stored[entry.key] = _in_32_bits(f"The default of the field {name}", default)
                continue
            words = DoubleWords.of(checks.numbers(f"The default of the field {name}", default))
            stored |= {entry._replace(word=w).key: bits for w, bits in words._asdict().items()}
    return stored


def _in_32_bits(name: str, default: Any) -> np.ndarray:
    checks.parameter(name, default)
    value = default if checks.is_traced(default) else np.asarray(default)
    if value.dtype.kind in "iu" and not checks.is_traced(value):
        checks.integers(f"{name}, as a 32-bit integer,", value, -checks.INT32_MAX)
    return value.astype(np.float32 if value.dtype.kind == "f" else np.int32)
