"""Engines execute a schedule's events. They know no particular rule.

To write one, subclass `Engine` and `PreparedEngine`, and pass an instance as `engine=`.
"""

from jaxca._support.faults import Fault
from jaxca.engines.base import Engine, PreparedEngine, Problem
from jaxca.engines.batch import Batch, Ending, OpenStep
from jaxca.engines.selection import BUILT_IN
from jaxca.observables.events import EventLog
from jaxca.transitions.transition import Transition

__all__ = [
    "BUILT_IN",
    "Batch",
    "Ending",
    "Engine",
    "EventLog",
    "Fault",
    "OpenStep",
    "PreparedEngine",
    "Problem",
    "Transition",
]
