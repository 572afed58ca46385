"""The size of a model's plane."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError

#: The side of a square, both sides, or a text such as "20x30".
Size: TypeAlias = float | Sequence[float] | str


def two_sides(size: Size) -> tuple[Any, Any]:
    sides = np.ravel(checks.sides(size)).tolist()
    if len(sides) not in (1, 2):
        raise InputError(f"This model lies in a plane, so its size is one side or two, not {size}.")
    return sides[0], sides[-1]
