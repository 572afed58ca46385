"""The single-server queue."""

from typing import Any

from jax import Array

from jaxca import parameters
from jaxca.rules.base import MAX_STATES, RateRule
from jaxca.spaces import Neighbors


class Queue(RateRule):
    """The state is the number of customers, the one being served included.

    Each site is a queue of its own. Observe "time_average" for the time-weighted mean length.
    """

    arrival: Any
    service: Any
    states = MAX_STATES
    counters = ("state",)
    headline = "time_average"

    def __init__(self, arrival: Any, service: Any = 1.0) -> None:
        self.arrival = parameters.checked("arrival", arrival, 0)
        self.service = parameters.checked("service", service, 0)

    def rates(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, Array]]:
        return [(self.arrival, cell + 1), (self.service * (cell > 0), cell - 1)]

    @property
    def bound(self) -> Any:
        return parameters.largest(self.arrival) + parameters.largest(self.service)
