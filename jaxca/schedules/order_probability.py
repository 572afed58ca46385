"""How likely a process is to give the order of events in a log, whatever the sites then did."""

from typing import Literal, NamedTuple

import numpy as np

from jaxca.schedules.intensities import Intensity


class ObservedOrder(NamedTuple):
    """Every opportunity of one run from time 0 on, idle ones included."""

    sites: np.ndarray
    times: np.ndarray | None
    #: If not, the events that have one time are a group, and there must be times.
    one_at_a_time: bool

    def repeats_within_a_sweep(self, size: int) -> bool:
        """Whether a site acts twice among the `size` events of one sweep."""
        sweeps = np.arange(len(self.sites)) // size
        return len(np.unique(sweeps * size + self.sites)) < len(self.sites)

    def group_begins(self) -> np.ndarray:
        """For each event, whether it is the first of those that happen together."""
        if self.one_at_a_time or self.times is None:
            return np.ones(len(self.sites), bool)
        return np.diff(self.times, prepend=-np.inf) > 0


class OrderProbability(NamedTuple):
    """The log probability is `constant`, plus the terms of any `intensity` at its `value`."""

    #: What it is the probability of. With "nothing", a likelihood takes the order as given.
    covers: Literal["nothing", "order", "order and times"]
    constant: float = 0.0
    intensity: Intensity | None = None
    value: np.ndarray | None = None
    #: If the order is impossible, what it fails to meet.
    violated: str = ""

    @classmethod
    def impossible(cls, requirement: str) -> "OrderProbability":
        return cls("order", -np.inf, violated=requirement)


NOT_A_SWEEP = OrderProbability.impossible(
    "each sweep has one event for every site, idle ones included, in that schedule's order"
)


class FixedOrder(NamedTuple):
    """An order that is known in advance, so that snapshots show what each site saw."""

    #: In step n the sites act in the order of `ranks[n % len(ranks)]`, and equals together.
    ranks: tuple[np.ndarray, ...]
    #: The probability that a site acts when its rank comes.
    chance: float = 1.0
