"""The names of how and when a run ends, which a study takes among its observables."""

from typing import Any, NamedTuple

from jaxca._support import checks
from jaxca.comparison.censoring import CENSORED
from jaxca.errors import InputError, spelling
from jaxca.observables.names import Observed
from jaxca.simulation.simulator import ABSORPTION_TIME, STOPPING_TIME

_NEEDS = {
    ABSORPTION_TIME: "Runs that stop on a condition have a stopping_time in its place.",
    STOPPING_TIME: "Give the condition as stop_when, or observe absorption_time.",
    CENSORED: "Give stop_when or stop_at_absorption.",
}


class Stops(NamedTuple):
    #: Those of these names that were asked for, and the other observables or None.
    names: list[str]
    observe: Observed | None
    at_absorption: bool
    #: The name of the time at which a run stops, if it may stop before the end.
    ending: str | None

    @classmethod
    def of(cls, observe: Observed | None, stop_at_absorption: object, stop_when: object) -> "Stops":
        """To observe absorption_time is to ask that the runs stop at absorption."""
        given: list[Any] = list(observe) if isinstance(observe, list | tuple) else [observe]
        found = list(map(_name, given))
        names = [name for name in found if name]
        if names:
            observe = [item for item, name in zip(given, found, strict=True) if not name] or None
        at_absorption = checks.flag("stop_at_absorption", stop_at_absorption)
        ending: str | None = STOPPING_TIME
        if stop_when is None:
            at_absorption |= ABSORPTION_TIME in names
            ending = ABSORPTION_TIME if at_absorption else None
        for name in names:
            if ending is None or name not in (ending, CENSORED):
                raise InputError(f"These runs have no value of {name}. {_NEEDS[name]}")
        return cls(names, observe, at_absorption, ending)


def _name(item: object) -> str | None:
    if not isinstance(item, str):
        return None
    return next((name for name in _NEEDS if spelling(name) == spelling(item)), None)
