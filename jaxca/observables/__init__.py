"""What to record. Each observable is reduced on the device and finished on the host in 64 bits.

Subclass `Observable` for a value of one state, or `Accumulating` for one that follows the events.
"""

from jaxca.observables.accumulated import Current, EventCount, ReachedEdge, TimeAverage
from jaxca.observables.base import Accumulating, Accumulator, Frame, Observable, Sample
from jaxca.observables.clusters import ClusterSizes, LargestCluster, Spanning
from jaxca.observables.correlations import CorrelationLength, PairCorrelation, StructureFactor
from jaxca.observables.energy import Energy
from jaxca.observables.events import Events
from jaxca.observables.incidence import Incidence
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
from jaxca.observables.memory import Autocorrelation, Persistence
from jaxca.observables.names import BUILT_IN, coordinates, named, resolve
from jaxca.observables.on_host import OnHost
from jaxca.observables.spins import InterfaceDensity, Magnetization
from jaxca.observables.spreading import Spread, Survival
from jaxca.observables.time_mean import TimeMean

__all__ = [
    "BUILT_IN",
    "Accumulating",
    "Accumulator",
    "Activity",
    "Agreement",
    "Autocorrelation",
    "ClusterSizes",
    "Correlation",
    "CorrelationLength",
    "Counts",
    "Current",
    "Density",
    "Energy",
    "EventCount",
    "Events",
    "Frame",
    "Incidence",
    "InterfaceDensity",
    "LargestCluster",
    "Magnetization",
    "Mean",
    "Observable",
    "OnHost",
    "PairCorrelation",
    "Persistence",
    "Population",
    "ReachedEdge",
    "Sample",
    "Spanning",
    "Spread",
    "State",
    "StructureFactor",
    "Survival",
    "TimeAverage",
    "TimeMean",
    "coordinates",
    "named",
    "resolve",
]
