"""`trace`: every event of one realization."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import checks, memory, schedules, streams
from jaxca.engines.base import ListEngine
from jaxca.engines.stepping import Batch, Dynamics
from jaxca.engines.transition import INVALID
from jaxca.model import Model
from jaxca.schedules.base import Clock
from jaxca.schedules.timetables import Draws, Sweep
from jaxca.simulation import provenance
from jaxca.simulation.program import Program
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

_BYTES_PER_EVENT = 48


def trace(
    model: Model,
    schedule: str | schedules.Schedule,
    time: float,
    seed: int | None = None,
    realization: int = 0,
    *,
    engine: str = "auto",
) -> "xr.Dataset":
    """The events of one realization of `simulate`, in order, idle ones included.

    The result lies along `event` and has `time`, `site` (flat, row-major), `before` and `after`.
    Events at the same time are simultaneous, and are listed by site.
    """
    import xarray as xr

    space = provenance.check_model(model).space
    schedule = schedules.resolve(schedule)
    timeline, clock = Timeline.of(time), schedule.clock(space)
    seed = streams.resolve_seed(seed)
    realization = checks.whole("realization", realization)
    timeline.check_length(clock)
    expected = math.ceil(clock.events * clock.steps_covering(timeline.end))
    memory.require(expected * _BYTES_PER_EVENT, f"A trace of {expected:,} events", "Shorten it.")

    program = Program(model, schedule, engine, realizations=1)
    labels = np.tile(np.array([realization, 0, 0], np.uint32), (program.dynamics.engine.lanes, 1))
    batch, possible = program.start(streams.seed_words(seed), labels)
    if not possible:
        raise program.explain_invalid_start()

    dtype = program.transition.dtype
    pieces = [(np.zeros(0), np.zeros(0, np.int32), np.zeros(0, dtype), np.zeros(0, dtype))]
    last_step, *last_tick = clock.locate(*timeline.end.as_integer_ratio())
    for step, (whole, fraction, *columns) in _pieces(program.dynamics, batch, clock, timeline):
        due = (whole < last_tick[0]) | ((whole == last_tick[0]) & (fraction <= last_tick[1]))
        kept = due | (step < last_step)
        pieces.append(tuple(part[kept] for part in (clock.time(step, whole, fraction), *columns)))
        if np.any(pieces[-1][-1] == INVALID):
            raise program.transition.explain_invalid()

    names = ("time", "site", "before", "after")
    return xr.Dataset(
        {name: ("event", np.concatenate(c)) for name, *c in zip(names, *pieces, strict=True)},
        attrs={**provenance.of_run(model, schedule, program, seed), "realization": realization},
    )


def _pieces(
    dynamics: Dynamics, batch: Batch, clock: Clock, timeline: Timeline
) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Runs of events: their step, and their (whole tick, fraction, site, before, after)."""
    timetable, engine = dynamics.timetable, dynamics.engine
    for step in range(clock.steps_covering(timeline.end)):
        if isinstance(timetable, Sweep):
            batch, acted, columns = _sweep(dynamics, batch)
            yield step, [column[np.asarray(acted)] for column in jax.device_get(columns)]
            continue
        assert isinstance(engine, ListEngine)
        batch = batch._replace(step=jnp.int32(step))
        count = int(_count(timetable, batch))
        for start in range(0, count, engine.chunk):
            span = np.array([start, count], np.int32)
            batch, columns = _chunk(dynamics, batch, span, math.floor(clock.ticks) + 1)
            yield step, [column[: count - start] for column in jax.device_get(columns)]


@eqx.filter_jit
def _sweep(dynamics: Dynamics, batch: Batch) -> tuple[Batch, Array, list[Array]]:
    timetable, keys = dynamics.timetable, batch.keys.order[0]
    assert isinstance(timetable, Sweep)
    after = dynamics.advance(batch)
    sites = timetable.sites_in_order(keys, batch.step)
    ticks = timetable.ticks(keys, batch.step, sites)
    states = [dynamics.engine.unload(runs.layout)[0, sites] for runs in (batch, after)]
    acted = timetable.acting(keys, batch.step)[sites]
    return after, acted, [ticks, jnp.zeros_like(ticks), sites, *states]


@eqx.filter_jit
def _count(timetable: Any, batch: Batch) -> Array:
    return timetable.count(batch.keys.order[0], batch.step)


@eqx.filter_jit
def _chunk(dynamics: Dynamics, batch: Batch, span: Any, most: int) -> tuple[Batch, list[Array]]:
    assert isinstance(dynamics.timetable, Draws)
    layout, events = dynamics.run_chunk(batch, span[0], span[1:])
    indices = span[0] + jnp.arange(events.sites.shape[1], dtype=jnp.int32)
    ticks = dynamics.timetable.ticks(batch.keys.order[0], batch.step, indices, most)
    return batch._replace(layout=layout), [*ticks, *(column[0] for column in events)]
