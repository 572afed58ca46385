"""The event processes that a schedule written outside the package gives."""

import numpy as np
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import choice
from jaxca.parameters import ParameterLike
from jaxca.schedules.attributes import Conflicts, Priority
from jaxca.schedules.computed_order import ComputedOrder, RankFunction, Ranks, dense_ranks
from jaxca.schedules.groups import RandomGroup
from jaxca.schedules.processes import EventProcess
from jaxca.schedules.selection import WithReplacement
from jaxca.schedules.sweeps import VISITS, Blocks, FixedSweep
from jaxca.spaces import Space
from jaxca_kernels.strips import Strips

#: The function is traced once for each step of its period.
_LONGEST_PERIOD = 256


def in_order_of(
    space: Space,
    ranks: ArrayLike | Ranks,
    *,
    period: int | None = None,
    ties: str = "together",
    visit: str = "sites",
    conflicts: str = "random",
    priority: Priority = None,
) -> EventProcess:
    """Every site acts once in each time unit, from the lowest rank to the highest.

    `ranks` is one number for each site, or a function `ranks(step, rng)` that gives them. With a
    `period` its step is a plain integer that runs from 0 to `period - 1` and then starts again.
    Sites of equal rank act "together" or in "site-order". The other options are those of `Blocks`.
    """
    alone = choice("rule for ties", ties, ("together", "site-order")) == "site-order"
    if period is not None:
        period = checks.whole("The period", period, 1, _LONGEST_PERIOD)
    policy = Conflicts(conflicts, priority)
    if callable(ranks):
        return ComputedOrder(
            space.size,
            np.array([space.size, 0], np.uint32),
            Strips(space.shape),
            alone=alone,
            by_agent=choice("kind of visit", visit, VISITS) == "agents",
            conflicts=policy.on(space),
            function=RankFunction(ranks, space, period),
        )
    blocks = dense_ranks(ranks, space)
    if alone or blocks.max() == space.size - 1:
        return FixedSweep(np.argsort(blocks, kind="stable"), visit=visit).event_process(space)
    return Blocks(blocks, visit=visit, conflicts=conflicts, priority=priority).event_process(space)


def independent_draws(space: Space, weights: ParameterLike | None = None) -> EventProcess:
    """A time unit is as many draws as there are sites, each in proportion to the sites' weights."""
    return WithReplacement(weights).on(space).event_process(space)


def random_group(
    space: Space, k: int, *, conflicts: str = "random", priority: Priority = None
) -> EventProcess:
    """Each step draws `k` distinct sites uniformly. They act together, and the others wait.

    A step lasts `Fraction(k, space.size)` time units, which the schedule's `step_length` must give.
    The options are those of `Synchronous`.
    """
    return RandomGroup(
        space.size,
        np.array([space.size, 0], np.uint32),
        Strips(space.shape),
        conflicts=Conflicts(conflicts, priority).on(space),
        picked=np.array(checks.whole("The size of a group", k, 1, space.size), np.int32),
    )
