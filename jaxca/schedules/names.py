"""Schedules by name: `name[:value][:option…]`, as in alpha:0.5 or checkerboard:all-lose."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from jaxca.errors import InputError, spelling, unknown
from jaxca.schedules import coloring, continuous, renewal, selection, sweeps
from jaxca.schedules.attributes import POLICIES
from jaxca.schedules.base import Schedule

#: A plus also stands in 1e+3, and before each delay in the name of a delayed schedule.
BETWEEN_STAGES = re.compile(r"\+(?!\d|observation:|execution:)")

_VISIT = dict.fromkeys(sweeps.VISITS, "visit")
_CONFLICTS = dict.fromkeys(POLICIES, "conflicts")
_TIES = _CONFLICTS | dict.fromkeys(sweeps.TIES, "ties")


class _Entry(NamedTuple):
    make: Callable[..., Schedule]
    #: For each word that may follow, the argument that it sets.
    options: dict[str, str]
    #: An example of the value after the name: "" if there is none, in brackets if it is optional.
    value: str = ""


_ENTRIES = {
    "synchronous": _Entry(sweeps.Synchronous, _CONFLICTS),
    "fixed-sweep": _Entry(sweeps.FixedSweep, _VISIT),
    "reverse-sweep": _Entry(partial(sweeps.FixedSweep, "reversed"), _VISIT),
    "fixed-random-sweep": _Entry(partial(sweeps.FixedSweep, "random"), _VISIT),
    "random-permutation": _Entry(sweeps.RandomPermutation, _VISIT),
    "with-replacement": _Entry(selection.WithReplacement, {}),
    "poisson": _Entry(selection.Poisson, {}, "[2]"),
    "checkerboard": _Entry(sweeps.Checkerboard, _VISIT | _CONFLICTS),
    "coloring": _Entry(coloring.Coloring, _VISIT | _CONFLICTS),
    "alpha": _Entry(sweeps.AlphaAsynchronous, _CONFLICTS, "0.5"),
    "gillespie": _Entry(continuous.Gillespie, {}),
    "thinning": _Entry(continuous.Thinning, {}, "[4]"),
    "periodic": _Entry(renewal.Periodic, _TIES, "[2]"),
    "gamma": _Entry(renewal.Gamma, _TIES, "2"),
    "weibull": _Entry(renewal.Weibull, _TIES, "2"),
    "refractory": _Entry(renewal.Refractory, _TIES, "0.5"),
    "highest-first": _Entry(sweeps.Ranked, _VISIT | _TIES, "state"),
    "lowest-first": _Entry(partial(sweeps.Ranked, first="lowest"), _VISIT | _TIES, "state"),
}

NAMES = tuple(
    f"{name}:{entry.value}" if entry.value[:1].isalnum() else name
    for name, entry in _ENTRIES.items()
)


def resolve(schedule: str | Schedule) -> Schedule:
    """The schedule that a name stands for. A Schedule passes through."""
    if isinstance(schedule, Schedule):
        return schedule
    if isinstance(schedule, type):
        raise InputError(f"The schedule is a class. Call it: {schedule.__name__}(...).")
    if isinstance(schedule, list | tuple):
        raise InputError("Give one schedule. For one in each stage, use schedules.Staged(*list).")
    name, *words = (word.strip() for word in str(schedule).split(":"))
    name = spelling(name).replace("colour", "color")
    if name.startswith("async"):
        raise InputError(
            f"{schedule!r} could mean several schedules, which give different results. Choose "
            f"from: {', '.join(NAMES[1:])}."
        )
    if BETWEEN_STAGES.search(str(schedule)):
        raise InputError(f"{schedule!r} has a schedule for each stage, where one is needed.")
    if not isinstance(schedule, str) or name not in _ENTRIES:
        raise unknown("schedule", schedule, NAMES)
    entry, values = _ENTRIES[name], []
    if entry.value[:1].isalnum() or (
        entry.value and words and spelling(words[0]) not in entry.options
    ):
        values.append(_value(schedule, name, words.pop(0) if words else ""))
    options: dict[str, str] = {}
    for word in map(spelling, words):
        if word not in entry.options or entry.options[word] in options:
            allowed = f"one each of: {', '.join(entry.options)}" if entry.options else "none"
            raise InputError(f"{name} cannot take the option {word!r}. It takes {allowed}.")
        options[entry.options[word]] = word
    return entry.make(*values, **options)


def _value(schedule: str, name: str, text: str) -> str | float:
    example = _ENTRIES[name].value.strip("[]")
    kind = "field" if example.isalpha() else "number"
    try:
        return text if kind == "field" and text else float(text)
    except ValueError:
        raise InputError(f"The schedule {schedule!r} needs a {kind}: {name}:{example}.") from None
