"""Turn the user's numbers into checked values."""

import math
import operator
import re
import reprlib
import zlib
from fractions import Fraction
from typing import Any, SupportsFloat

import jax
import numpy as np

from jaxca.errors import InputError

INT32_MAX = 2**31 - 1
_CONCRETE = (np.ndarray, np.generic, int, float)


def is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _bounds(low: float, high: float) -> str:
    if high in (math.inf, INT32_MAX):
        return "" if low == -math.inf else f" of at least {low}"
    return f" from {low} to {high}"


def whole(name: str, value: Any, low: int = 0, high: int = INT32_MAX) -> int:
    """An integer of any type, as a Python int."""
    try:
        # A single value of a result, such as a sweep's seed.
        value = value.item() if hasattr(value, "coords") and value.ndim == 0 else value
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < low:
        raise InputError(f"{name} must be a whole number{_bounds(low, high)}, not {value!r}.")
    if number > high:
        raise InputError(f"{name} must be from {low} to {high}, not {number}.")
    return number


def sides(size: Any) -> Any:
    """The sides that a text such as 64x64 gives. Anything else passes as it is."""
    if not isinstance(size, str):
        return size
    if not re.fullmatch(r"\s*\d+(\s*[x×*,]\s*\d+)*\s*", size, re.IGNORECASE):
        raise InputError(f"Cannot read the size {size!r}. Write the sides as in 64x64.")
    if re.search(r",\d{3}\b", size):
        raise InputError(f"The size {size!r} could be one side or two. Write 1024, or 128x128.")
    return [int(side) for side in re.findall(r"\d+", size)]


def flag(name: str, value: Any, advice: str = "") -> bool:
    """True or false. Python would take a function, or the text "no", for true."""
    if getattr(value, "shape", None) == () and not is_traced(value):
        value = value.item()
    if not isinstance(value, int) or value not in (0, 1):
        shown = " ".join(reprlib.repr(value).split())
        raise InputError(f"{name} must be true or false, not {shown}. {advice}".strip())
    return bool(value)


def unmasked(name: str, values: object) -> None:
    """Refuse masked entries, since NumPy would hand over whatever lies under the mask."""
    rows = values if isinstance(values, list | tuple) else [values]
    masked = sum(np.ma.count_masked(row) for row in rows if isinstance(row, np.ma.MaskedArray))
    if masked:
        raise InputError(
            f"{name} comes from a masked array with {masked:,} masked "
            f"{'entry' if masked == 1 else 'entries'}, where it has no value. Say what belongs "
            "there, as in array.filled(0)."
        )


def numbers(
    name: str, values: object, low: float = -math.inf, high: float = math.inf
) -> np.ndarray:
    """Finite numbers within bounds, as a float64 array of their own."""
    if is_traced(values):
        raise InputError(f"{name} must be known outside jit, vmap and grad, but is being traced.")
    unmasked(name, values)
    try:
        array = np.asarray(values)
        # pandas' nullable columns arrive as objects.
        array = np.array(array.tolist()) if array.dtype == object and array.ndim else array
        numeric = array.dtype.kind in "biuf" or isinstance(values, Fraction)
    except ValueError:
        numeric = False
    if not numeric:
        raise InputError(f"{name} must be numeric, not {' '.join(reprlib.repr(values).split())}.")
    # A float32 0.1 means 0.1, not 0.10000000149.
    array = np.array(
        str(array) if array.shape == () and array.dtype == np.float32 else array, float
    )
    bad = ~(np.isfinite(array) & (array >= low) & (array <= high))
    if bad.any():
        where = f" at index {', '.join(map(str, np.argwhere(bad)[0]))}" if array.ndim else ""
        raise InputError(
            f"{name} must be a finite number{_bounds(low, high)}, not {array[bad][0]:g}{where}."
        )
    return array


def integers(name: str, values: object, low: int = 0, high: int = INT32_MAX) -> np.ndarray:
    """Whole numbers within bounds, as an int32 array."""
    array = numbers(name, values, low, high)
    fractional = array != np.floor(array)
    if fractional.any():
        raise InputError(f"{name} must hold whole numbers, not {array[fractional][0]:g}.")
    return array.astype(np.int32)


def states(name: str, values: object, highest: int = INT32_MAX) -> np.ndarray:
    """`integers` from 0 on, as single bytes if they fit, with no wider copy on the way."""
    # Other subclasses, such as masked arrays, need the full check.
    array = np.asarray(values) if type(values) in (np.ndarray, np.memmap) else np.zeros(0)
    whole = array.dtype.kind in "biu" and array.size > 0
    if not (whole and array.min() >= 0 and array.max() <= highest):
        array = integers(name, values, 0, highest)
    return array.astype(np.int8 if array.max(initial=0) < 128 else np.int32)


def parameter(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """One number as an array, so that it is traced. A value already being traced passes as is."""
    if not is_traced(value):
        value = numbers(name, value, low, high)
    if np.shape(value) != ():
        raise InputError(f"{name} must be one number, not an array of shape {np.shape(value)}.")
    return value


def rational(value: SupportsFloat) -> Fraction:
    """The fraction that a float stands for: 1/10 for 0.1, and 1/3 for 1/3."""
    exact = Fraction(float(value))
    for digits in range(16):
        simple = exact.limit_denominator(10**digits)
        if abs(simple - exact) <= abs(exact) / 10**15:
            return simple
    return exact


def step(name: str, value: object) -> float:
    """The length of a step in time, which must be known outside jit."""
    length = numbers(name, value, 0)
    if length.ndim or length == 0:
        raise InputError(f"{name} must be one number above 0, not {value!r}.")
    return float(length)


def show(value: object) -> str:
    """A parameter in a description. An array is given by its shape and checksum."""
    if not isinstance(value, _CONCRETE) and is_traced(value):
        return "<traced>"
    # Values by label keep their array apart from the labels.
    array = np.asarray(getattr(value, "values", value))
    if array.ndim:
        checksum = zlib.crc32(np.ascontiguousarray(array).data)
        return f"<{'x'.join(map(str, array.shape))} array {checksum:08x}>"
    return f"{array.item():.15g}"
