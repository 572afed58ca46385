"""What to record. Each observable is reduced on the device and finished on the host in 64 bits.

Subclass `Observable` for a value of one state, or `Accumulating` for one that follows the events.
"""

from jaxca.observables.accumulated import Current, EventCount, ReachedEdge, TimeAverage
from jaxca.observables.base import Accumulating, Accumulator, Frame, Observable, Sample
from jaxca.observables.energy import Energy
from jaxca.observables.events import Events
from jaxca.observables.instantaneous import (
    Activity,
    Agreement,
    Correlation,
    Counts,
    Density,
    Mean,
    Population,
    State,
)
from jaxca.observables.names import BUILT_IN, coordinates, named, resolve
from jaxca.observables.spins import InterfaceDensity, Magnetization

__all__ = [
    "BUILT_IN",
    "Accumulating",
    "Accumulator",
    "Activity",
    "Agreement",
    "Correlation",
    "Counts",
    "Current",
    "Density",
    "Energy",
    "EventCount",
    "Events",
    "Frame",
    "InterfaceDensity",
    "Magnetization",
    "Mean",
    "Observable",
    "Population",
    "ReachedEdge",
    "Sample",
    "State",
    "TimeAverage",
    "coordinates",
    "named",
    "resolve",
]
