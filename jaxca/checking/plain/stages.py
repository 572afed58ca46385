"""Stages as docs/stages.md defines them: in each time unit, a time unit of each in turn."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from jaxca.checking.plain.agents import PlainCells, PlainRun, PlainSchedule, Row
from jaxca.checking.plain.spaces import PlainSpace


class PlainStagedRun:
    """A `PlainRun` with a rule and a schedule for each stage.

    All that happens in a time unit has the time of its end.
    """

    def __init__(
        self,
        rules: Sequence[Callable[..., list]],
        space: PlainSpace,
        setups: Sequence[PlainSchedule],
        start: PlainCells,
        end: float | Fraction,
        seed: int,
        realization: int,
    ) -> None:
        self.space, self.cells = space, list(start)
        #: The cells after each whole number of time units.
        self.history = [list(start)]
        self.opportunities: list[tuple[Fraction, int]] = []
        self.moves: list[tuple[Fraction, int]] = []
        self.rows: list[Row] = []
        self.exchanges: list[Row] = []
        self.stages = [
            PlainRun(rule, space, setup, start, 0, seed, realization)
            for rule, setup in zip(rules, setups, strict=True)
        ]
        for number, stage in enumerate(self.stages):
            # All stages write to one list of cells.
            stage.cells, stage.streams = self.cells, stage.streams.of_stage(number)
        for time in range(1, math.floor(end) + 1):
            for stage in self.stages:
                self._take_turn(stage, Fraction(time))
            self.history.append(list(self.cells))

    def at(self, moment: float | Fraction) -> PlainCells:
        return self.history[math.floor(moment)]

    def absorption_time(self) -> Fraction | None:
        """None if some stage could still change the cells."""
        if any(stage.could_change() for stage in self.stages):
            return None
        return max([Fraction(0), *(row.time for row in self.rows)])

    def _take_turn(self, stage: PlainRun, time: Fraction) -> None:
        """The steps of the stage that end within the time unit up to `time`."""
        stage.end = time
        stage.opportunities, stage.moves, stage.rows, stage.exchanges = [], [], [], []
        for step in range((time - 1) // stage.setup.period, time // stage.setup.period):
            stage.take_step(step)
        self.opportunities += [(time, site) for _, site in stage.opportunities]
        self.moves += [(time, site) for _, site in stage.moves]
        self.rows += [row._replace(time=time) for row in stage.rows]
        self.exchanges += [row._replace(time=time) for row in stage.exchanges]


def plain_run(rule: Any, *arguments: Any) -> PlainRun | PlainStagedRun:
    """The run of one rule, or of a list of them as stages. The arguments are `PlainRun`'s."""
    return (PlainStagedRun if isinstance(rule, list) else PlainRun)(rule, *arguments)
