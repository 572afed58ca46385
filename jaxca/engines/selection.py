"""Pick the engine for a run, and the way in which its steps are taken."""

import math

import jax

from jaxca.engines import packed, sources, split
from jaxca.engines.base import Engine, ListEngine
from jaxca.engines.lists import Lists
from jaxca.engines.masked import Masked
from jaxca.engines.sequential import Sequential
from jaxca.engines.stepping import Dynamics, Sweeps
from jaxca.engines.transit import Merging
from jaxca.engines.transition import Transition
from jaxca.engines.turns import Turns
from jaxca.errors import InputError, choice
from jaxca.rules import RateRule
from jaxca.schedules.calendar import Calendar
from jaxca.schedules.delays import Delays
from jaxca.schedules.timetables import Draws, Race, Sweep, Timetable

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Sequential, Masked, packed.Packed, split.Split)
}


def select(
    name: str,
    transition: Transition,
    timetable: Timetable,
    delays: Delays | None,
    may_pack: bool,
    on_cpu: bool,
) -> Dynamics:
    """Steps on the named engine, or for "auto" on the one expected to be fastest."""
    name = choice("engine", name, ["auto", *ENGINES])
    _check_meaning(transition, timetable, delays)
    dependence = _dependence(transition, timetable, delays)

    def obstacle(engine: str) -> str | None:
        if engine in ("packed", "split"):
            return dependence or (packed if engine == "packed" else split).obstacle(
                transition, timetable
            )
        return dependence if engine == "masked" and timetable.one_at_a_time else None

    if automatic := name == "auto":
        liked = _by_speed(transition, timetable, on_cpu)
        name = next(
            engine for engine in liked if (may_pack or engine != "packed") and not obstacle(engine)
        )
    elif reason := obstacle(name):
        raise InputError(f"The {name} engine cannot run this: {reason}. Use engine='auto'.")

    engine = ENGINES[name](transition, on_cpu)
    if automatic and may_pack and _overflows(engine, timetable) and not obstacle("split"):
        engine = split.Split(transition, on_cpu)
    if isinstance(timetable, Sweep) and not dependence and not transition.traits.moves:
        return Sweeps(engine, timetable)
    assert isinstance(engine, ListEngine)
    if isinstance(timetable, Sweep | Draws) and not dependence:
        return Lists(engine, timetable)
    source, merging = _source(transition, timetable), Merging.of(transition, delays)
    return Turns(engine, timetable, source, delays, merging)


def _overflows(engine: Engine, timetable: Timetable) -> bool:
    """Whether one realization is too large for one device, of which there are several."""
    if jax.device_count() == 1:
        return False
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    unpacked = 0 if isinstance(engine, packed.Packed) else 16
    needed = timetable.size * (engine.bytes_per_site(timetable) + unpacked)
    return needed > limit


def _check_meaning(transition: Transition, timetable: Timetable, delays: Delays | None) -> None:
    if isinstance(timetable, Race) and transition.needs_ticks:
        raise InputError(
            "Gillespie's method needs rates that stay put between events, and so a series that is "
            "held and changes at whole times. Use thinning, which follows any series."
        )
    if delays is None or delays.to_sight is None or delays.own_state_is_current:
        return
    if transition.traits.moves:
        raise InputError(
            "An agent that moves must see its own state as it is, or it could act for one that has "
            "left. Drop own_state='delayed'."
        )
    if isinstance(transition.rule, RateRule) or transition.conversion != "exponential":
        raise InputError(
            "Rates are those of leaving the state that a site is in, so it must see that state as "
            "it is. Drop own_state='delayed'."
        )


def _dependence(transition: Transition, timetable: Timetable, delays: Delays | None) -> str | None:
    """Why the events must be taken turn by turn, or None if they need not."""
    if isinstance(timetable, Race):
        return "each of Gillespie's events depends on all rates, whereas thinning runs in parallel"
    if isinstance(timetable, Calendar):
        return "the rings of these clocks are found one after another"
    if delays:
        return "delayed events wait in one queue"
    if transition.traits.moves_anywhere:
        return "a move to anywhere depends on every earlier one"
    if transition.traits.moves and isinstance(timetable, Sweep):
        if not timetable.alone:
            return "simultaneous moves must be resolved"
        if timetable.by_agent:
            return "where an agent takes its turn depends on every earlier move"
    return None


def _source(transition: Transition, timetable: Timetable) -> sources.Source:
    if isinstance(timetable, Sweep):
        return sources.SweepTurns(timetable, transition.traits.moves)
    if isinstance(timetable, Draws):
        return sources.DrawnTurns(timetable)
    if isinstance(timetable, Calendar):
        return sources.CalendarTurns(timetable)
    assert isinstance(timetable, Race)
    readers = transition.space.readers(transition.rule.reach)
    return sources.RaceTurns(timetable, readers, driven=bool(transition.drives))


def _by_speed(transition: Transition, timetable: Timetable, on_cpu: bool) -> list[str]:
    parallel_first = ["masked", "sequential"]
    if not isinstance(timetable, Sweep) or transition.traits.moves:
        return ["sequential"] if on_cpu and timetable.one_at_a_time else parallel_first
    # An order known in advance needs no sort, and may be one long chain that rounds cannot shorten.
    if on_cpu and timetable.order is not None:
        return ["sequential"]
    # All at once, a stochastic rule's time goes into random words, and packing only adds to it.
    # Wide counts come from running sums, which only the masked engine has.
    if (transition.traits.stochastic or transition.traits.wide_counts) and timetable.simultaneous:
        return parallel_first
    gathers = on_cpu and transition.traits.footprint is None
    return ["packed", *(["sequential"] if gathers else parallel_first)]
