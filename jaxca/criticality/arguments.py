"""The arguments of `critical_point`, checked and with their defaults, before anything is run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxca import observables
from jaxca._support import checks, user_code
from jaxca.criticality import binder, decay, sublattices
from jaxca.criticality.scans import ScalingMethod
from jaxca.criticality.stores import Family, ScanStores, Size
from jaxca.engines import Engine
from jaxca.errors import InputError, choice
from jaxca.initial import SingleSeed
from jaxca.model import Model
from jaxca.observables.names import Observed, Source
from jaxca.rules import SIR
from jaxca.schedules import Schedule
from jaxca.simulation.ensemble import simulate
from jaxca.simulation.planning import plan
from jaxca.simulation.schedule_lists import default_schedules
from jaxca.spaces import WellMixed
from jaxca.sweeping.points import ModelSource, ScheduleSource

METHODS = ("binder", "decay")
#: One schedule as a sweep takes it, a list of them, or a mapping from labels to them.
ScheduleSources = ScheduleSource | Iterable[ScheduleSource] | Mapping[str, ScheduleSource]

_SMALLEST_SIZE = 4


def checked_range(ranges: object) -> tuple[str, float, float]:
    if not isinstance(ranges, Mapping) or len(ranges) != 1:
        raise InputError("Give one parameter and its range, as in {'beta': (0.3, 0.6)}.")
    ((name, given),) = ranges.items()
    if name in ("size", "schedule", "rule", "initial") or not isinstance(name, str):
        raise InputError(f"A critical point needs a parameter that is a real number, not {name!r}.")
    ends = checks.numbers(f"The range of {name}", given)
    if ends.shape != (2,) or np.ptp(ends) <= 1e-4 * np.abs(ends).max():
        raise InputError(f"The range of {name} is two different numbers, not {given!r}.")
    return name, float(ends.min()), float(ends.max())


def families(model: ModelSource, given: ScheduleSources, parameter: str) -> dict[str, Family]:
    """The model under each schedule, by its label. None stands for the schedules of `compare`."""
    if given is None:
        if parameter == "alpha":
            given = "alpha"
        elif isinstance(model, Model):
            given = default_schedules(model)
        else:
            raise InputError("Name the schedules, since the model is a function.")
    if isinstance(given, Mapping):
        labelled = [(str(label), schedule) for label, schedule in given.items()]
    else:
        listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        labelled = [(_label(schedule), schedule) for schedule in listed]
    found = {label: Family(model, schedule, parameter) for label, schedule in labelled}
    if not found:
        raise InputError("At least one schedule is needed.")
    if len(found) < len(labelled):
        raise InputError("Two schedules have one name. If they differ, give a mapping from labels.")
    return found


def _label(schedule: object) -> str:
    if isinstance(schedule, Schedule):
        return schedule.name
    return user_code.name_of(schedule) if callable(schedule) else str(schedule)


class Recipe(NamedTuple):
    """How to search, under any of the schedules."""

    method: str
    #: At the lower end of the range and the largest size.
    model: Model
    #: None for the usual order parameter, which may depend on the schedule.
    observe: dict[str, Source] | None
    #: For each size, its number of sites.
    sites: dict[Size, int]
    time: int | None
    exponent: float | None
    ends: tuple[float, float]

    @classmethod
    def checked(
        cls,
        studied: list[Family],
        ends: tuple[float, float],
        method: str | None,
        sizes: Sequence[Size] | None,
        observe: Observed | None,
        time: int | None,
        exponent: float | None,
        engine: str | Engine,
    ) -> "Recipe":
        given = _listed_sizes(sizes)
        models = [studied[0].at(end, given[-1] if given else None)[0] for end in ends]
        if method is None:
            method = "decay" if len(given) < 2 and _can_be_absorbed(models) else "binder"
        method = choice("method", method, METHODS)
        if method == "binder":
            if exponent is not None:
                raise InputError("exponent goes with method='decay'. A crossing needs none.")
            if isinstance(studied[0].model, Model) and isinstance(models[0].space, WellMixed):
                raise InputError(
                    "In a well-mixed population the number of neighbours grows with the size, so "
                    "a crossing needs couplings that are scaled by it. Give the model as a "
                    "function of size."
                )
            used, shortest = _binder_sizes(given, models[0]), binder.RECORDS
        else:
            used, shortest = _decay_sizes(given, models[0]), decay.SHORTEST_TIME
        if time is not None:
            time = int(checks.integers("time", checks.parameter("time", time), shortest))
        if exponent is not None:
            exponent = float(checks.parameter("exponent", exponent))
        source = None if observe is None else _one_observable(observe, models[0])
        sites = {size: studied[0].at(ends[0], size)[0].space.size for size in used}
        if (np.diff(list(sites.values())) <= 0).any():
            raise InputError(f"A larger size must have more sites, but the sizes have {sites}.")
        recipe = cls(
            method, studied[0].at(ends[0], used[-1])[0], source, sites, time, exponent, ends
        )
        for family in studied:
            order_parameter = recipe.order_parameter(family)
            for model, schedule in recipe._corners(family):
                plan(model, schedule, engine, observables.resolve(order_parameter, model))
        return recipe

    def order_parameter(self, family: Family) -> dict[str, Source]:
        if self.observe is not None:
            return self.observe
        if self.method == "decay":
            return decay.usual_order_parameter(self.model)
        if all(sublattices.may_decouple(*corner) for corner in self._corners(family)):
            return {sublattices.NAME: sublattices.SublatticeMagnetization()}
        return {"abs_magnetization": "abs_magnetization"}

    def method_for(self, stores: ScanStores) -> ScalingMethod:
        observe = self.order_parameter(stores.family)
        if self.method == "binder":
            sites = {size: count for size, count in self.sites.items() if isinstance(size, int)}
            return binder.BinderCrossing(stores, observe, sites, self.time)
        (size,) = self.sites
        time = self.time or decay.DEFAULT_TIME
        return decay.PowerLawDecay(stores, observe, self.model, size, time, self.exponent)

    def _corners(self, family: Family) -> list[tuple[Model, Schedule]]:
        """The model and the schedule at each size, and at both ends of the range."""
        return [family.at(end, size) for size in self.sites for end in self.ends]


def _listed_sizes(sizes: object) -> list[Size]:
    if sizes is None:
        return []
    listed = sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    return [
        tuple(checks.whole("A side", side, 1) for side in size)
        if isinstance(size, list | tuple)
        else checks.whole("A size", size, 1)
        for size in listed
    ]


def _binder_sizes(given: list[Size], model: Model) -> list[Size]:
    """At least three, since it takes two crossings to see how they drift with the size."""
    sizes = sorted({size for size in given if isinstance(size, int)})
    if not given:
        sizes = [8, 16] if len(model.space.shape) > 2 else [16, 32]
    elif len(sizes) < max(len(given), 2):
        raise InputError(
            f"A crossing needs at least two different sizes, each one number, not {given}."
        )
    if len(sizes) == 2:
        # Even sides stay even, for a checkerboard or an antiferromagnet.
        unit = 1 if any(size % 2 for size in sizes) else 2
        smaller = min(unit * round(sizes[0] ** 2 / sizes[1] / unit), sizes[0] - unit)
        if smaller < _SMALLEST_SIZE:
            raise InputError(
                f"The drift of the crossing is measured with a third size, but below {sizes} that "
                "would be too small. Give three sizes, or larger ones."
            )
        sizes.insert(0, smaller)
    return list(sizes)


def _decay_sizes(given: list[Size], model: Model) -> list[Size]:
    if len(given) > 1:
        raise InputError(
            f"The decay is followed at one size, as large as you can afford, not {given}."
        )
    if isinstance(model.rule, SIR) and not isinstance(model.initial, SingleSeed):
        raise InputError(
            "An SIR epidemic dies out at every rate, so its threshold shows only in the growth "
            "from one case. Start from initial.SingleSeed(), or use --initial single-seed."
        )
    decay.edge_watch(model)
    return given or [None]


def _one_observable(observe: Observed, model: Model) -> dict[str, Source]:
    """The order parameter as it was given, under its name."""
    resolved = observables.resolve(observe, model)
    if len(resolved) != 1:
        raise InputError(f"Observe one order parameter, not {len(resolved)}.")
    ((name, observable),) = resolved.items()
    if observable.shape(model):
        raise InputError(f"The order parameter must be one number, but {name} is an array.")
    source = observe
    while isinstance(source, Iterable) and not isinstance(source, str):
        (source,) = source.values() if isinstance(source, Mapping) else source
    return {name: source}


def _can_be_absorbed(models: list[Model]) -> bool:
    """Whether nothing happens in a space that is all in state 0, at both ends of the range."""
    empty = [Model(model.rule, model.space, 0) for model in models]
    return not any(
        simulate(model, "synchronous", 0, seed=0, observe="activity")["activity"].any()
        for model in empty
    )
