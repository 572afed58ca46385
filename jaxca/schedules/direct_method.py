"""The event process of Gillespie's direct method."""

import numpy as np

from jaxca._support.clock import Clock
from jaxca.schedules.distributions import EventDistribution, PoissonClocks
from jaxca.schedules.processes import EventProcess


class DirectMethod(EventProcess):
    """Events at the rates that the rule gives in the current state."""

    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        return PoissonClocks(np.full(self.size, 1 / float(clock.period)), follows_rule=True)
