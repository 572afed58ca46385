"""Pick the engine for a run."""

from jaxca.engines import packed
from jaxca.engines.base import Engine
from jaxca.engines.masked import Masked
from jaxca.engines.sequential import Sequential
from jaxca.engines.transition import Transition
from jaxca.errors import InputError, choice
from jaxca.schedules.timetables import Sweep, Timetable

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (Sequential, Masked, packed.Packed)
}


def select(
    name: str, transition: Transition, timetable: Timetable, realizations: int, on_cpu: bool
) -> Engine:
    """The named engine, or for "auto" the one expected to be fastest."""
    name = choice("engine", name, ["auto", *ENGINES])
    if name == "auto":
        name = _fastest(transition, timetable, realizations, on_cpu)
    elif name == "packed" and (reason := packed.obstacle(transition, timetable)):
        raise InputError(f"The packed engine cannot run this: {reason}. Use engine='auto'.")
    return ENGINES[name](transition, on_cpu)


def _fastest(transition: Transition, timetable: Timetable, realizations: int, on_cpu: bool) -> str:
    if not isinstance(timetable, Sweep):
        return "sequential" if on_cpu else "masked"
    # An order known in advance needs no sort, and may be one long chain that rounds cannot shorten.
    if on_cpu and timetable.order is not None:
        return "sequential"
    # Idle lanes cost as much as used ones, and most of all when each draws random words.
    draws = timetable.shuffle != "never" or timetable.share is not None
    if realizations >= (16 if draws else 4) and not packed.obstacle(transition, timetable):
        return "packed"
    return "sequential" if on_cpu and transition.footprint is None else "masked"
