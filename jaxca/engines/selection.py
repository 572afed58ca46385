"""Pick the engine for a run, and the way in which its steps are taken."""

import math

import jax

from jaxca.engines.xla import packed, sources, split
from jaxca.engines.xla.base import Engine, ListEngine
from jaxca.engines.xla.delay_queues import Merging
from jaxca.engines.xla.drivers import Driver, SweepDriver
from jaxca.engines.xla.event_list import EventListDriver
from jaxca.engines.xla.masked import Masked
from jaxca.engines.xla.next_event import NextEventDriver
from jaxca.engines.xla.sequential import Sequential
from jaxca.errors import NotSupportedError, choice
from jaxca.rules import RateRule
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.delays import Delays
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.processes import EventProcess
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.schedules.renewal import RenewalProcess
from jaxca.transitions.transition import Transition

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Sequential, Masked, packed.Packed, split.Split)
}


def select(
    name: str,
    transition: Transition,
    process: EventProcess,
    delays: Delays | None,
    may_pack: bool,
    on_cpu: bool,
) -> Driver:
    """Steps on the named engine, or for "auto" on the one expected to be fastest."""
    name = choice("engine", name, ["auto", *ENGINES])
    _check_meaning(transition, process, delays)
    dependence = _dependence(transition, process, delays)

    def obstacle(engine: str) -> str | None:
        if engine in ("packed", "split"):
            return dependence or (packed if engine == "packed" else split).obstacle(
                transition, process
            )
        return dependence if engine == "masked" and process.one_at_a_time else None

    if automatic := name == "auto":
        liked = _by_speed(transition, process, on_cpu)
        name = next(
            engine for engine in liked if (may_pack or engine != "packed") and not obstacle(engine)
        )
    elif reason := obstacle(name):
        raise NotSupportedError(f"The {name} engine cannot run this: {reason}. Use engine='auto'.")

    engine = ENGINES[name](transition, on_cpu)
    if automatic and may_pack and _overflows(engine, process) and not obstacle("split"):
        engine = split.Split(transition, on_cpu)
    if isinstance(process, BlockSequential) and not dependence and not transition.rule_info.moves:
        return SweepDriver(engine, process)
    assert isinstance(engine, ListEngine)
    if isinstance(process, BlockSequential | RandomSequential) and not dependence:
        return EventListDriver(engine, process)
    source, merging = _source(transition, process), Merging.of(transition, delays)
    return NextEventDriver(engine, process, source, delays, merging)


def _overflows(engine: Engine, process: EventProcess) -> bool:
    """Whether one realization is too large for one device, of which there are several."""
    if jax.device_count() == 1:
        return False
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    unpacked = 0 if isinstance(engine, packed.Packed) else 16
    needed = process.size * (engine.bytes_per_site(process) + unpacked)
    return needed > limit


def _check_meaning(transition: Transition, process: EventProcess, delays: Delays | None) -> None:
    if isinstance(process, DirectMethod) and transition.needs_ticks:
        raise NotSupportedError(
            "Gillespie's method needs rates that stay put between events, and so a series that is "
            "held and changes at whole times. Use thinning, which follows any series."
        )
    if delays is None or delays.to_sight is None or delays.own_state_is_current:
        return
    if transition.rule_info.moves:
        raise NotSupportedError(
            "An agent that moves must see its own state as it is, or it could act for one that has "
            "left. Drop own_state='delayed'."
        )
    if isinstance(transition.rule, RateRule) or transition.conversion != "exponential":
        raise NotSupportedError(
            "Rates are those of leaving the state that a site is in, so it must see that state as "
            "it is. Drop own_state='delayed'."
        )


def _dependence(transition: Transition, process: EventProcess, delays: Delays | None) -> str | None:
    """Why the events must be taken turn by turn, or None if they need not."""
    if isinstance(process, DirectMethod):
        return "each of Gillespie's events depends on all rates, whereas thinning runs in parallel"
    if isinstance(process, RenewalProcess):
        return "the rings of these clocks are found one after another"
    if delays:
        return "delayed events wait in one queue"
    if transition.rule_info.moves_anywhere:
        return "a move to anywhere depends on every earlier one"
    if transition.rule_info.moves and isinstance(process, BlockSequential):
        if not process.alone:
            return "simultaneous moves must be resolved"
        if process.by_agent:
            return "where an agent takes its turn depends on every earlier move"
    return None


def _source(transition: Transition, process: EventProcess) -> sources.Source:
    if isinstance(process, BlockSequential):
        return sources.BlockSource(process, transition.rule_info.moves)
    if isinstance(process, RandomSequential):
        return sources.RandomSiteSource(process)
    if isinstance(process, RenewalProcess):
        return sources.RenewalSource(process)
    assert isinstance(process, DirectMethod)
    dependency_graph = transition.space.dependency_graph(transition.rule.reach)
    return sources.DirectMethodSource(process, dependency_graph, driven=bool(transition.forcings))


def _by_speed(transition: Transition, process: EventProcess, on_cpu: bool) -> list[str]:
    parallel_first = ["masked", "sequential"]
    if not isinstance(process, BlockSequential) or transition.rule_info.moves:
        return ["sequential"] if on_cpu and process.one_at_a_time else parallel_first
    # An order known in advance needs no sort, and may be one long chain that rounds cannot shorten.
    if on_cpu and process.order is not None:
        return ["sequential"]
    # All at once, a stochastic rule's time goes into random words, and packing only adds to it.
    # Wide counts come from running sums, which only the masked engine has.
    if (
        transition.rule_info.stochastic or transition.rule_info.wide_counts
    ) and process.simultaneous:
        return parallel_first
    gathers = on_cpu and transition.rule_info.footprint is None
    return ["packed", *(["sequential"] if gathers else parallel_first)]
