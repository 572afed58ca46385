"""A schedule as plain arrays: who takes turns with whom, in which order or at which rate."""

from fractions import Fraction
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxca import schedules
from jaxca._support import checks
from jaxca.errors import NotSupportedError
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.simulation.planning import Plan


class Rota(NamedTuple):
    #: Blocks in the order of their labels; blocks shuffled each step, or once; single sites drawn
    #: in proportion to their weights; or single sites at the rates of their clocks.
    kind: Literal["ordered", "shuffled", "shuffled once", "drawn", "clocks"]
    #: Each site's block.
    blocks: np.ndarray
    #: Each site's chance of acting in its block's turn, its weight, or its rate.
    weights: np.ndarray
    #: The time units in a step. Under "drawn" a step is one event.
    period: Fraction = Fraction(1)
    #: For simultaneous moves: "random", "priority" or "all-lose".
    policy: str = "random"
    #: The lowest rank wins a conflict by priority: first the agent's, and then the site's.
    priority: Attribute | None = None
    precedence: Any = None
    #: A factor on a clock's rate.
    acceptance: Attribute | None = None

    @classmethod
    def of(cls, planned: Plan) -> "Rota":
        schedule, space = planned.schedule.undelayed, planned.model.space
        process, alone = planned.process, np.arange(space.size)

        def each(values: Any) -> np.ndarray:
            return np.broadcast_to(np.ravel(checks.numbers("A rate", values)), space.size)

        planned.check_events_are_known("exact")
        if planned.delays:
            raise _has_memory(planned.schedule, "what is in transit")
        if isinstance(process, BlockSequential):
            return cls._of_sweep(planned, process)
        if isinstance(schedule, schedules.WithReplacement):
            weights = each(1 if schedule.weights is None else schedule.weights)
            return cls("drawn", alone, weights, Fraction(1, space.size))
        if isinstance(schedule, schedules.Gillespie | schedules.Thinning):
            return cls("clocks", alone, each(1))
        if isinstance(schedule, schedules.Poisson) and schedule.over_time is None:
            return cls("clocks", alone, each(schedule.rates), acceptance=schedule.by)
        raise _has_memory(schedule, "what its clocks show")

    @classmethod
    def _of_sweep(cls, planned: Plan, sweep: BlockSequential) -> "Rota":
        if sweep.by is not None:
            raise _has_memory(planned.schedule, "the ranks as a sweep began")
        if sweep.by_agent and planned.program.transition.rule_info.moves and not sweep.simultaneous:
            raise _has_memory(planned.schedule, "which agents have had their turn")
        sites, period = np.arange(sweep.size), planned.clock.period
        labels = sites * sweep.alone if sweep.blocks is None else np.asarray(sweep.blocks)
        kinds: Any = {"never": "ordered", "each step": "shuffled", "once": "shuffled once"}
        share = 1.0 if sweep.share is None else float(period)
        rota = cls(
            kinds[sweep.shuffle],
            np.unique(labels, return_inverse=True)[1],
            np.full(sweep.size, share),
            period,
        )
        if (conflicts := planned.conflicts) is None or conflicts.policy != "priority":
            return rota._replace(policy=conflicts.policy if conflicts else "random")
        by_agent = isinstance(conflicts.priority, Attribute)
        ranks = sites if by_agent or conflicts.priority is None else np.asarray(conflicts.priority)
        return rota._replace(
            policy="priority",
            priority=conflicts.priority if by_agent else None,
            precedence=np.argsort(np.argsort(ranks, kind="stable")),
        )

    @property
    def members(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.blocks == block) for block in range(self.blocks.max() + 1)]

    def relabelled(self, source: np.ndarray) -> "Rota":
        """The rota in which each site takes the part of site `source[site]`."""
        precedence = None if self.precedence is None else self.precedence[source]
        return self._replace(
            blocks=self.blocks[source], weights=self.weights[source], precedence=precedence
        )

    def reversed(self) -> "Rota":
        precedence = None if self.precedence is None else self.precedence.max() - self.precedence
        return self._replace(blocks=self.blocks.max() - self.blocks, precedence=precedence)

    def same_as(self, other: "Rota") -> bool:
        """Whether a relabelled or reversed rota is this one, whatever the rule."""
        if self.kind == "ordered":
            alike = np.array_equal(self.blocks, other.blocks)
        else:
            # The labels of blocks that have no order do not matter, only which sites share one.
            pairs = np.unique(self.blocks * len(self.blocks) + other.blocks)
            alike = len(pairs) == self.blocks.max() + 1
        return (
            alike
            and np.array_equal(self.weights, other.weights)
            and np.array_equal(self.precedence, other.precedence)
        )


def _has_memory(schedule: schedules.Schedule, what: str) -> NotSupportedError:
    return NotSupportedError(
        f"exact follows the configuration alone, but under {schedule.name} the future also depends "
        f"on {what}. Use simulate."
    )
