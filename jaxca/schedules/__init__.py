"""Update schedules: who acts when."""

from jaxca.schedules.authoring import in_order_of, independent_draws, random_group
from jaxca.schedules.base import Schedule
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.choices import Choices
from jaxca.schedules.coloring import Coloring
from jaxca.schedules.continuous import Gillespie, Thinning
from jaxca.schedules.delays import Delayed
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.euler_steps import EulerSteps
from jaxca.schedules.names import NAMES
from jaxca.schedules.processes import EventProcess
from jaxca.schedules.renewal import Clocks, Gamma, Periodic, Refractory, Weibull
from jaxca.schedules.selection import Poisson, WithReplacement
from jaxca.schedules.staged import Staged, resolve
from jaxca.schedules.sweeps import (
    AlphaAsynchronous,
    Blocks,
    Checkerboard,
    FixedSweep,
    RandomPermutation,
    Ranked,
    Synchronous,
)
from jaxca.schedules.waiting_times import WaitingTimes

__all__ = [
    "NAMES",
    "AlphaAsynchronous",
    "BlockSequential",
    "Blocks",
    "Checkerboard",
    "Choices",
    "Clocks",
    "Coloring",
    "Delayed",
    "DirectMethod",
    "EulerSteps",
    "EventProcess",
    "FixedSweep",
    "Gamma",
    "Gillespie",
    "Periodic",
    "Poisson",
    "RandomPermutation",
    "Ranked",
    "Refractory",
    "Schedule",
    "Staged",
    "Synchronous",
    "Thinning",
    "WaitingTimes",
    "Weibull",
    "WithReplacement",
    "in_order_of",
    "independent_draws",
    "random_group",
    "resolve",
]
