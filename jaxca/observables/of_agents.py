"""What can be observed in an agent model, by name or by a function of a snapshot."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxca._support import user_code
from jaxca._support.labelled_items import labelled
from jaxca.agents.conditions import Claims, StopCondition, comparands
from jaxca.agents.field_columns import FieldColumn, Summary, components, field_columns
from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import FieldType
from jaxca.agents.snapshots import Snapshot, gini
from jaxca.agents.tables import QUEUES
from jaxca.errors import InputError, RunError, unknown
from jaxca.observables import names
from jaxca.observables.claims import RELATIONS, Claim, alternatives_in
from jaxca.observables.on_host import OnHost, as_numbers
from jaxca_kernels import ticks

#: The observables whose rows go into a table beside the other variables of a result.
TABLES = (AGENTS, LINKS)
_TAKEN = {"realization", "time", "schedule", "stopping_time", "censored", "agent", "link", "node"}
_ANY, _SHARE, _COUNT = (-math.inf, math.inf), (0.0, 1.0), (0.0, math.inf)


class Recorded(NamedTuple):
    """Some records of a batch. Each array lies along (run, record, …)."""

    model: AgentModel
    times: np.ndarray
    #: As the engine's `Counters`.
    counters: Any
    #: The rows in use of each table, along (run, row, column), if there is just one record.
    rows: Mapping[str, np.ndarray]
    #: Those that the engine has made.
    summaries: Mapping[FieldColumn, Summary] = {}

    def snapshot(self, run: int) -> Snapshot:
        own = {name: rows[run] for name, rows in self.rows.items()}
        return Snapshot(self.model, float(self.times[0]), own)


class AgentObservable(NamedTuple):
    #: Gives the values along (run, record, …).
    measure: Callable[[Recorded], np.ndarray]
    dtype: type = float
    #: Whether it looks at each agent, patch or link, which takes the host a pass through them.
    reads_rows: bool = False
    bounds: tuple[float, float] = _ANY
    #: The name and the coordinates of each axis of one value.
    axes: Mapping[str, Any] = {}
    #: What it is, whatever its label: its usual name, or a digest of the user's function.
    meaning: str = ""
    #: The name of the table for which it keeps the rows.
    table: str | None = None
    #: It needs no rows if it is given the summary of this.
    column: FieldColumn | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))


def resolve(observe: object, model: AgentModel) -> dict[str, AgentObservable]:
    """From a name, a function of a snapshot, a mapping of labels to these, or a list."""
    known, reporters = _named(model), dict(model.reporters)
    resolved = {}
    for label, source in labelled(observe):
        name = label or (source if isinstance(source, str) else user_code.name_of(source))
        names.check_fits_netcdf(name)
        if name in resolved or name in _TAKEN:
            raise InputError(
                f"The name {name!r} is already taken in the result. Name each observable, as in "
                "observe={'first': f, 'second': g}."
            )
        if isinstance(source, str) and source not in reporters:
            if source not in known:
                raise unknown("observable", source, [*reporters, *known])
            if len(known[source]) > 1:
                raise _ambiguous(source)
            resolved[name] = known[source][0]._replace(meaning=source)
        else:
            resolved[name] = _reporter(
                name, reporters[source] if isinstance(source, str) else source, model
            )
    return resolved


def stop_condition(stop_when: object, model: AgentModel) -> StopCondition:
    """From claims that are joined by "and" and "or", or from a function of the world."""
    if callable(stop_when):
        return StopCondition(stop_when, user_code.name_of(stop_when))
    if not isinstance(stop_when, str):
        raise InputError(
            "stop_when is a claim such as 'population >= 4', or a function of the world that "
            f"gives true or false, not {stop_when!r}."
        )
    known, named = comparands(model.layout), _named(model)

    def read(text: str) -> Claim:
        claim = Claim(text, "!=", 0.0) if text.isidentifier() else Claim.parse(text, RELATIONS)
        if claim.observable not in known:
            raise InputError(
                f"A claim in stop_when can be about {', '.join(known)}, but not about "
                f"{claim.observable}. Give a function of the world instead, such as "
                "lambda world: world.agents().sum('wealth') > 100."
            )
        if len(named[claim.observable]) > 1:
            raise _ambiguous(claim.observable)
        if claim.observable in dict(model.reporters):
            raise InputError(
                f"{claim.observable} is a reporter of this model, which stop_when cannot test. "
                "Rename it, or give a function of the world."
            )
        return claim

    parts = alternatives_in(stop_when)
    claims = [list(map(read, own)) for own in parts]
    each = (
        tuple((known[c.observable], RELATIONS[c.relation], c.bound) for c in own) for own in claims
    )
    text = " or ".join(" and ".join(map(str, own)) for own in claims)
    return StopCondition(Claims(tuple(each)), text)


def usual(model: AgentModel) -> list[str]:
    """What `simulate` records by default."""
    found = [f"count_{kind}" for kind in model.layout.kind_names]
    found += [] if model.links is None else ["count_links"]
    found += [name for name, kind in model.layout.global_fields if not kind.shape]
    for resource in model.layout.resources:
        ending = f"_{resource}" if len(model.layout.resources) > 1 else ""
        found += [f"{name}{ending}" for name in OF_RESOURCES]
    return list(dict.fromkeys([*([model.headline] if model.headline else []), *found]))


def judged(model: AgentModel) -> list[str]:
    """What `compare` judges by default: the headline, or else all counts and means."""
    if model.headline:
        return [model.headline]
    layout = model.layout
    found = [name for name in usual(model) if not name.startswith(("least_", "greatest_"))]
    for table, prefix in ((AGENTS, ""), (PATCHES, "patch_"), (LINKS, "link_")):
        columns = [
            c for name, kind in layout.fields_of(table).items() for c in components(name, kind)
        ]
        found += [f"mean_{prefix}{column}" for column, _ in columns]
    return found


def _ambiguous(name: str) -> InputError:
    return InputError(f"{name} could mean two things in this model. Rename a field.")


def _named(model: AgentModel) -> dict[str, list[AgentObservable]]:
    known: dict[str, list[AgentObservable]] = {}
    for name, item in (*_of_counters(model), *_of_fields(model)):
        known.setdefault(name, []).append(item)
    return known


def _of_counters(model: AgentModel) -> Iterator[tuple[str, AgentObservable]]:
    layout = model.layout
    everyone = AgentObservable(lambda r: r.counters.counts.sum(-1), np.int64, bounds=_COUNT)
    yield "population", everyone
    yield AGENTS, everyone._replace(reads_rows=True, table=AGENTS)
    for number, kind in enumerate(layout.kind_names):
        yield f"count_{kind}", everyone._replace(measure=partial(_count, number))
        extinct = partial(lambda number, found: _count(number, found) == 0, number)
        yield f"extinct_{kind}", AgentObservable(extinct, bool, bounds=_SHARE)
    if model.links is not None:
        links = everyone._replace(measure=lambda found: found.counters.links)
        yield "count_links", links
        yield LINKS, links._replace(reads_rows=True, table=LINKS)
    for name, kind_of_field in layout.global_fields:
        yield name, _whole_field(partial(_global, name), kind_of_field)
        for column, component in components(name, kind_of_field) if kind_of_field.shape else ():
            one = partial(lambda name, n, found: _global(name, found)[..., n], name, component)
            yield column, _whole_field(one, kind_of_field._replace(shape=()))
    for number, resource in enumerate(layout.resources):
        for name, (measure, bounds) in OF_RESOURCES.items():
            item = AgentObservable(partial(_of_resource, measure, number), bounds=bounds)
            yield f"{name}_{resource}", item
            if len(layout.resources) == 1:
                yield name, item


def _of_fields(model: AgentModel) -> Iterator[tuple[str, AgentObservable]]:
    layout = model.layout
    for own in field_columns(layout):
        for statistic in STATISTICS:
            is_share = statistic == "gini" or (own.dtype == "bool" and statistic != "sum")
            item = AgentObservable(partial(_gini, own), float, True, _SHARE if is_share else _ANY)
            if statistic in _OF_SUMMARIES:
                measure = partial(_of_summary, _OF_SUMMARIES[statistic], own)
                item = item._replace(measure=measure, column=own)
            yield f"{statistic}_{own.prefix}{own.name}", item
    if (space := model.patch_space) is not None:
        for name, field in layout.patch_fields:
            item = _whole_field(partial(_patch_field, name), field)._replace(reads_rows=True)
            along = {
                dim: np.arange(side) for dim, side in zip(space.dims, space.shape, strict=True)
            }
            yield f"patch_{name}", item._replace(axes=along | space.coordinates() | dict(item.axes))


def _whole_field(measure: Callable, field: FieldType) -> AgentObservable:
    axes = {f"component_of_{side}": np.arange(side) for side in field.shape}
    bounds = _SHARE if field.dtype == "bool" else _ANY
    return AgentObservable(measure, np.dtype(field.dtype).type, False, bounds, axes)


def _count(number: int, found: Recorded) -> np.ndarray:
    return found.counters.counts[..., number]


def _global(name: str, found: Recorded) -> np.ndarray:
    return found.model.layout.columns[GLOBALS].on_host(found.counters.globals, name)


def _patch_field(name: str, found: Recorded) -> np.ndarray:
    values = found.model.layout.columns[PATCHES].on_host(found.rows[PATCHES], name)
    assert found.model.patch_space is not None
    return values.reshape(len(values), 1, *found.model.patch_space.shape, *values.shape[2:])


def _gini(column: FieldColumn, found: Recorded) -> np.ndarray:
    runs = zip(*column.on_host(found.model.layout, found.rows), strict=True)
    return np.array([[gini(values[present])] for values, present in runs])


def _of_summary(
    statistic: Callable[[Summary], np.ndarray], column: FieldColumn, found: Recorded
) -> np.ndarray:
    if column in found.summaries:
        return statistic(found.summaries[column])
    return statistic(Summary.of(*column.on_host(found.model.layout, found.rows)))


def _ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    return total / np.where(count > 0, count, np.nan)


_OF_SUMMARIES: dict[str, Callable[[Summary], np.ndarray]] = {
    "mean": lambda summary: _ratio(summary.total, summary.size),
    "sum": lambda summary: summary.total,
    "min": lambda summary: summary.least,
    "max": lambda summary: summary.most,
}
STATISTICS = *_OF_SUMMARIES, "gini"


class _Queue(NamedTuple):
    """The totals of one resource, in time units."""

    served: np.ndarray
    waited: np.ndarray
    least: np.ndarray
    most: np.ndarray
    waiting: np.ndarray
    #: The share of its units that have been held, over the time so far.
    utilization: np.ndarray


def _of_resource(measure: Callable[[_Queue], np.ndarray], number: int, found: Recorded) -> Any:
    rows = np.ascontiguousarray(found.counters.queues[:, :, number])
    words = {name: QUEUES.on_host(rows, name).astype(np.int64) for name in QUEUES.type_of}

    def time_of(words: np.ndarray) -> np.ndarray:
        high = words[..., 0] << 32 if words.shape[-1] == 3 else 0
        return high + words[..., -2] + words[..., -1] / ticks.PER_UNIT

    waiting, holding = np.moveaxis(found.counters.demand[:, :, number], -1, 0)
    elapsed = time_of(found.counters.time.astype(np.int64))
    held = time_of(words["released"] - words["granted"]) + holding * elapsed
    units = found.model.resources[found.model.layout.resources[number]]
    served = (words["served"][..., 0] << 32) + words["served"][..., 1]
    waited, least, most = (time_of(words[name]) for name in ("waited", "least", "most"))
    utilization = np.clip(_ratio(held, units * elapsed), 0, 1)
    return measure(_Queue(served, waited, least, most, waiting, utilization))


OF_RESOURCES: dict[str, tuple[Callable[[_Queue], np.ndarray], tuple[float, float]]] = {
    "mean_wait": (lambda queue: _ratio(queue.waited, queue.served), _COUNT),
    "least_wait": (lambda queue: np.where(queue.served > 0, queue.least, np.nan), _COUNT),
    "greatest_wait": (lambda queue: np.where(queue.served > 0, queue.most, np.nan), _COUNT),
    "utilization": (lambda queue: queue.utilization, _SHARE),
    "served": (lambda queue: queue.served, _COUNT),
    "waiting": (lambda queue: queue.waiting, _COUNT),
}


def _reporter(name: str, source: object, model: AgentModel) -> AgentObservable:
    """A function of a snapshot. `OnHost` may give it axes and limits, and else it is one number."""
    what = f"The observable {name}"
    if not isinstance(source, OnHost) and not callable(source):
        raise InputError(
            f"An agent model is observed by a name or a function of a snapshot, not by "
            f"{type(source).__name__}."
        )
    own = source if isinstance(source, OnHost) else OnHost(source)
    shape = tuple(len(labels) for _, labels in own.coordinates)

    def measure(found: Recorded) -> np.ndarray:
        values = np.empty((len(found.counters.counts), 1, *shape))
        for run in range(len(values)):
            try:
                with user_code.explained(f"{what}, at time {found.times[0]:g},"):
                    value = as_numbers(what, own.function(found.snapshot(run)))
            except InputError as error:
                raise RunError(str(error)) from error
            if value.shape != shape:
                raise RunError(
                    f"{what} gave an array of the shape {value.shape}, not {shape}. For an array, "
                    "name its axes, as in observables.OnHost(function, axes={'size': range(10)})."
                )
            values[run] = value
        return values

    digest = user_code.fingerprint(what, own.code, source=own.function)
    return AgentObservable(measure, float, True, own.limits or _ANY, dict(own.coordinates), digest)
