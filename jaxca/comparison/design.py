"""The nested design: starts, orders for each start, and noise for each order."""

from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.rules import RateRule
from jaxca.schedules import Schedule, resolve
from jaxca.simulation.planning import Plan

Schedules = Iterable[str | Schedule] | Mapping[str, str | Schedule] | str | Schedule | None


def default_schedules(model: Model) -> tuple[str, ...]:
    clocks = "poisson"
    if isinstance(model.rule, RateRule):
        clocks = "gillespie" if model.rule.bound is None else "thinning"
    return "synchronous", "fixed-sweep", "random-permutation", "with-replacement", clocks


def usual_schedule(model: Model) -> str:
    """The one to use where a single schedule is needed and none is named."""
    return "gillespie" if isinstance(model.rule, RateRule) else "synchronous"


def labelled(schedules: Any, model: Model) -> dict[str, Schedule]:
    """Schedules by distinct labels, from a mapping, a list, one schedule, or None for the usual."""
    schedules = default_schedules(model) if schedules is None else schedules
    if isinstance(schedules, Mapping):
        found = {str(label): resolve(schedule) for label, schedule in schedules.items()}
    else:
        found = {}
        single = isinstance(schedules, str) or not isinstance(schedules, Iterable)
        for schedule in map(resolve, [schedules] if single else schedules):
            if any(eqx.tree_equal(schedule, other) for other in found.values()):
                raise InputError(f"The schedule {schedule.name} is listed twice.")
            alike = sum(other.name == schedule.name for other in found.values())
            found[f"{schedule.name}-{alike + 1}" if alike else schedule.name] = schedule
    if not found:
        raise InputError("At least one schedule is needed.")
    return {label: schedule.on(model.space) for label, schedule in found.items()}


def shape_of(planned: Plan, initials: Any, orders: Any, noises: Any) -> tuple[int, ...]:
    """How many replicates each level gets. One that is not random is run once."""
    random = planned.random_levels
    if noises is None:
        noises = 4 if "initial" in random else 32
    return (
        _replicates("initials", initials, "initial" in random),
        _replicates("orders", orders, "order" in random),
        _replicates("noises", noises, "noise" in random),
    )


def labels_of(shape: tuple[int, ...], first: int = 0) -> np.ndarray:
    """The labels (start, order, noise) of a design. Another `first` gives an independent one."""
    labels = np.indices(shape, np.uint32).reshape(3, -1).T
    labels[:, 0] += np.uint32(first)
    if shape[:2] == (1, 1):
        # With no starts to pair by, its noise must be independent of the other schedules'.
        labels[:, 1] = 2**32 - 1
    return labels


def _replicates(name: str, count: Any, random: bool) -> int:
    count = checks.whole(name, count, 1)
    if random and count < 2:
        raise InputError(f"{name} must be at least 2: one replicate cannot show a variance.")
    return count if random else 1
