"""Put together the event loop for a problem."""

import math
from typing import cast

import jax
import numpy as np

from jaxca._support import caching, checks
from jaxca._support.faults import Fault
from jaxca._support.processors import cores
from jaxca.engines.base import Engine, PreparedEngine, Problem
from jaxca.engines.compiled import bit_planes
from jaxca.engines.compiled.clocks import FiringTree, RateTree
from jaxca.engines.compiled.driver import CompiledDriver
from jaxca.engines.compiled.idle_events import IdleFilter
from jaxca.engines.compiled.lists import ListSource, RandomSites, SweepOrder
from jaxca.engines.compiled.program import EventLoop, Position
from jaxca.engines.compiled.realization import Columns, Realization
from jaxca.engines.compiled.sources import EventSource
from jaxca.engines.compiled.state_clocks import RatesAndClocks
from jaxca.engines.compiled.storage import storage_for
from jaxca.engines.compiled.turns import TurnLoop
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.schedules.renewal import RenewalProcess
from jaxca.schedules.waiting_times import DirectMethodWithClocks
from jaxca.transitions.writing import empty_log
from jaxca_kernels.compiler.code import CannotCompile
from jaxca_kernels.compiler.memory import Declaration, hot, lasting, like

# The accumulators go through all rows of a log, however few a step has filled.
_MOST_ROWS_OF_A_LIST, _MOST_ROWS_OF_TURNS = 8192, 1024
# A call cannot end while a thread builds its trees, draws an order or takes a simultaneous turn.
_MOST_SITES_OF_A_THREAD = 1 << 18


class CompiledEngine(Engine):
    name = "compiled"

    def __repr__(self) -> str:
        return "<the compiled engine>"

    def obstacle(self, problem: Problem) -> str | None:
        found = self.try_to_prepare(problem)
        return found if isinstance(found, str) else None

    def try_to_prepare(self, problem: Problem) -> PreparedEngine | str:
        if not problem.on_cpu and not problem.on_cuda:
            return "it makes machine code only for CPUs and for NVIDIA's GPUs from Volta on"
        if problem.process.size > checks.INT32_MAX // 4:
            return "it needs fewer than 2^29 sites"
        if bit_planes.suits(problem):
            return bit_planes.prepare(problem)
        if problem.on_cuda and problem.process.size > _MOST_SITES_OF_A_THREAD:
            return f"a run has one thread of the GPU, for at most {_MOST_SITES_OF_A_THREAD:,} sites"
        driver = _driver(problem)
        declared = [leaf for leaf in jax.tree.leaves(driver) if isinstance(leaf, Declaration)]
        if any(math.prod(array.shape) > checks.INT32_MAX for array in declared):
            return "its queues would have over 2^31 entries"
        try:
            driver.kernel(logs=bool(problem.accumulators))
        except CannotCompile as reason:
            return f"the model uses {reason}, for which jaxca has no machine code"
        return driver

    def prepare(self, problem: Problem) -> PreparedEngine:
        return bit_planes.prepare(problem) if bit_planes.suits(problem) else _driver(problem)


def _driver(problem: Problem) -> CompiledDriver:
    transition, process, delays = problem.transition, problem.process, problem.delays
    storage = storage_for(problem)
    source = _source(problem)
    as_list = isinstance(source, ListSource) and source.runs_as_list and delays is None
    observed_late = delays is not None and delays.to_sight is not None
    whole, word, flag = lasting(np.int32), lasting(np.uint32), lasting(bool)
    realization = Realization(
        transition,
        storage,
        hot(like(transition.blank, lasting, process.size)) if observed_late else None,
        delays is None or delays.own_state_is_current,
        Fault(whole, whole),
        whole,
    )
    loop = EventLoop(
        realization,
        source,
        None if as_list else TurnLoop(problem, source.width),
        IdleFilter.of(problem) if as_list else None,
        process.eligible_sites,
        problem.stops_when_absorbed,
        started=flag,
        position=Position(whole, flag, flag, flag, (word, word), whole, whole, whole),
        log=None,
    )
    # The runner gives each core a batch of its own, but inside the caller's `jit` there is none.
    workers = cores() if problem.traced and not problem.stepwise else 1
    log = _log(problem, loop)
    return CompiledDriver(loop, log, process, problem.accumulators, workers, problem.on_cuda)


def _source(problem: Problem) -> EventSource:
    transition, process = problem.transition, problem.process
    if isinstance(process, BlockSequential):
        return SweepOrder(process, transition)
    if isinstance(process, RandomSequential):
        return RandomSites(process, transition, problem.on_cuda)
    if isinstance(process, RenewalProcess):
        return FiringTree(process)
    if process.timed_states:
        return RatesAndClocks(cast(DirectMethodWithClocks, process), transition, problem.on_cuda)
    assert isinstance(process, DirectMethod)
    return RateTree(process, transition, problem.on_cuda)


def _log(problem: Problem, loop: EventLoop) -> Columns:
    transition, process, accumulators = problem.transition, problem.process, problem.accumulators
    # A little over N, so that one chunk nearly always holds a time unit of rate-1 clocks.
    rows = process.size + 4 * math.isqrt(process.size)
    if loop.turns is None:
        # Random words come in pairs, so each chunk must begin at an even event.
        rows = min(rows + rows % 2, _MOST_ROWS_OF_A_LIST)
    else:
        # One more pass finds that the step is over.
        rows = max(min(rows, _MOST_ROWS_OF_TURNS), 2 * loop.source.width)
        rows -= rows % loop.rows_together
    change = like(caching.eval_shape(empty_log, transition), lasting, rows)
    timed = problem.timed or accumulators.need_times
    lists_picks = (
        accumulators.need_decisions
        and process.chance_to_act is not None
        and problem.dependence is None
    )
    return Columns(
        lasting(np.int32, rows),
        change._replace(fault=None),
        (lasting(np.uint32, rows),) * 2 if timed else None,
        lasting(bool, rows) if lists_picks else None,
    )


COMPILED = CompiledEngine()
