"""Update schedules: who acts when."""

from jaxca.schedules.base import Schedule
from jaxca.schedules.names import NAMES, resolve
from jaxca.schedules.selection import Poisson, WithReplacement
from jaxca.schedules.sweeps import (
    AlphaAsynchronous,
    Blocks,
    Checkerboard,
    FixedSweep,
    RandomPermutation,
    Synchronous,
)

__all__ = [
    "NAMES",
    "AlphaAsynchronous",
    "Blocks",
    "Checkerboard",
    "FixedSweep",
    "Poisson",
    "RandomPermutation",
    "Schedule",
    "Synchronous",
    "WithReplacement",
    "resolve",
]
