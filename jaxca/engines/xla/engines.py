"""The built-in engines. Each pairs its executor with the driver that suits the event process."""

import math
from typing import cast

from jaxca.engines.base import Engine, Problem
from jaxca.engines.xla import sources
from jaxca.engines.xla.base import Executor, ListExecutor
from jaxca.engines.xla.drivers import Driver, SweepDriver
from jaxca.engines.xla.event_list import EventListDriver
from jaxca.engines.xla.masked import Masked
from jaxca.engines.xla.next_event import NextEventDriver
from jaxca.engines.xla.packed import Packed
from jaxca.engines.xla.sequential import Sequential
from jaxca.engines.xla.split import Split
from jaxca.engines.xla.state_clocks import StateClockSource
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.schedules.renewal import RenewalProcess
from jaxca.schedules.waiting_times import DirectMethodWithClocks
from jaxca.transitions.merging import Merging


class XlaEngine(Engine):
    def __init__(self, name: str, executor: type[Executor]) -> None:
        self.name = name
        self._executor = executor

    def __repr__(self) -> str:
        return f"<the {self.name} engine>"

    @property
    def checkpoint_format(self) -> str:
        return "xla"

    def obstacle(self, problem: Problem) -> str | None:
        return self._executor.obstacle(problem)

    def most_sites(self, problem: Problem) -> float:
        return math.inf if self._executor.stays_packed(problem) else super().most_sites(problem)

    def prepare(self, problem: Problem) -> Driver:
        transition, process = problem.transition, problem.process
        executor = self._executor(transition, problem.on_cpu)
        listed = problem.dependence is None
        if listed and isinstance(process, BlockSequential) and not transition.rule_info.moves:
            return SweepDriver(executor, process, problem.accumulators)
        assert isinstance(executor, ListExecutor)
        if listed and isinstance(process, BlockSequential | RandomSequential):
            return EventListDriver(executor, process, problem.accumulators)
        merging = Merging.of(transition, problem.delays)
        return NextEventDriver(
            executor, process, problem.accumulators, _source(problem), problem.delays, merging
        )


def _source(problem: Problem) -> sources.Source:
    transition, process = problem.transition, problem.process
    if isinstance(process, BlockSequential):
        return sources.BlockSource(process, transition.rule_info.moves)
    if isinstance(process, RandomSequential):
        return sources.RandomSiteSource(process)
    if isinstance(process, RenewalProcess):
        return sources.RenewalSource(process)
    assert isinstance(process, DirectMethod)
    dependency_graph = transition.space.dependency_graph(transition.rule.reach)
    source = sources.DirectMethodSource(process, dependency_graph, driven=bool(transition.forcings))
    if transition.timing is not None:
        return StateClockSource(cast(DirectMethodWithClocks, process), source, transition.timing)
    return source


SEQUENTIAL = XlaEngine("sequential", Sequential)
MASKED = XlaEngine("masked", Masked)
PACKED = XlaEngine("packed", Packed)
SPLIT = XlaEngine("split", Split)
