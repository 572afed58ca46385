"""The single-server queue."""

from jax import Array
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca.parameters import ParameterLike
from jaxca.rules.base import MAX_STATES, RateRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


class Queue(RateRule):
    """The state is the number of customers, the one being served included.

    Each site is a queue of its own. Observe "time_average" for the time-weighted mean length.
    """

    arrival: Array
    service: Array
    states = MAX_STATES
    counters = ("state",)
    headline = "time_average"
    presets = (Preset("queue", {"arrival": 0.5}, size=1, boundary="open", initial=0),)

    def __init__(self, arrival: ParameterLike, service: ParameterLike = 1.0) -> None:
        self.arrival = parameters.checked("arrival", arrival, 0)
        self.service = parameters.checked("service", service, 0)

    def rates(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, Array]]:
        return [(self.arrival, cell + 1), (self.service * (cell > 0), cell - 1)]

    @property
    def bound(self) -> ArrayLike:
        return parameters.largest(self.arrival) + parameters.largest(self.service)
