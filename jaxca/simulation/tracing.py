"""`trace`: every event of one realization."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, schedules, streams
from jaxca._support import caching, checks, memory
from jaxca.engines import Batch, Engine, OpenStep
from jaxca.model import Model
from jaxca.simulation.planning import Plan, plan
from jaxca.simulation.program import Program, QueueFull, explain
from jaxca.simulation.timeline import Timeline
from jaxca.transitions.writing import Rows

if TYPE_CHECKING:
    import xarray as xr

_BYTES_PER_ROW = 64


def trace(
    model: Model,
    schedule: str | schedules.Schedule,
    time: float,
    seed: int | None = None,
    realization: int = 0,
    *,
    engine: str | Engine = "auto",
) -> "xr.Dataset":
    """The events of one realization of `simulate`, in order, idle ones included.

    The result lies along `event` and has `time`, `site` (flat, row-major), `before` and `after`,
    and FIELD_before and FIELD_after for each field. Setting each site to `after` replays the run.
    On a graph, `node` is the label of that site.

    A move has a row for each of its sites, with the other as `partner`. An execution delay gives
    one row to the decision and one to its effect. `acted` marks the rows that are opportunities.
    """
    import xarray as xr

    timeline, seed = Timeline.of(time), streams.resolve_seed(seed)
    realization = checks.whole("realization", realization)
    planned = plan(model, schedule, engine, timed=True)
    clock, program = planned.clock, planned.program
    timeline.check_length(clock)
    planned.check_end(timeline.end)
    free = memory.available_bytes()

    def require_memory(rows: int) -> None:
        each = _BYTES_PER_ROW * (1 + len(model.rule.fields))
        memory.require(rows * each, f"A trace of {rows:,} events", "Shorten it.", free)

    # Gillespie's events cannot be foretold, so they are only counted as they come.
    if program.transition.conversion != "forced":
        require_memory(math.ceil(clock.events * clock.steps_covering(timeline.end)))
    pieces: list[dict[str, np.ndarray]] = []
    while not pieces:
        count = 0
        try:
            with streams.fixed_settings():
                for step, rows in _logs(planned, seed, realization, timeline):
                    pieces.append(_columns(rows, clock.time(step, *rows.ticks)))  # type: ignore[misc]
                    require_memory(count := count + len(pieces[-1]["site"]))
        except QueueFull as error:
            pieces, planned = [], planned.with_larger_queues(error)

    unused = [] if program.transition.rule_info.moves else ["partner"]
    if unused and not planned.schedule.delay.execution.any():
        unused.append("acted")
    columns = {
        name: ("event", np.concatenate([piece[name] for piece in pieces])) for name in pieces[0]
    }
    for dim, labels in model.space.coordinates().items():
        columns[dim] = ("event", labels[columns["site"][1]])
    attributes = {**planned.facts(seed), "realization": realization}
    return xr.Dataset(columns, attrs=attributes).drop_vars(unused)


def _logs(
    planned: Plan, seed: int, realization: int, timeline: Timeline
) -> Iterator[tuple[int, Rows]]:
    program, clock = planned.program, planned.clock
    labels = streams.labels([realization])
    batch = program.checked_start(seed, labels)
    whole_steps, *tick = clock.locate(*timeline.end.as_integer_ratio())
    # A run to time 0 still takes an empty step, which gives the columns their types.
    for step in range(max(clock.steps_covering(timeline.end), 1)):
        end = clock.length if step < whole_steps else np.array(tick, np.uint32)
        open_step = _begin_step(program, batch, end)
        more = True
        while more:
            open_step, rows = _log_events(program, open_step)
            rows = jax.device_get(rows)
            more = bool(np.asarray(open_step.unfinished)[0])
            yield step, rows
        batch, fault = _end_step(program, open_step)
        if fault:
            raise explain(int(fault), planned.model.rule, program.transition)


def _columns(rows: Rows, times: np.ndarray) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray | Array] = {"time": times, "site": rows.site}
    before, after = cells.by_name(rows.before), cells.by_name(rows.after)
    used = rows.acted | (rows.partner >= 0)
    for name in before:
        prefix = "" if name == "state" else f"{name}_"
        columns |= {f"{prefix}before": before[name], f"{prefix}after": after[name]}
        used |= before[name] != after[name]
    columns |= {"partner": rows.partner, "acted": rows.acted}
    return {name: np.asarray(column[used]) for name, column in columns.items()}


@caching.jit
def _begin_step(program: Program, batch: Batch, tick: np.ndarray) -> OpenStep:
    return program.engine.begin_step(batch, jnp.asarray(tick))


@caching.jit
def _log_events(program: Program, step: OpenStep) -> tuple[OpenStep, Rows]:
    step, rows = program.engine.log_events(step)
    return step, jax.tree.map(lambda column: column[0], rows)


@caching.jit
def _end_step(program: Program, step: OpenStep) -> tuple[Batch, Array]:
    batch = program.engine.end_step(step)
    return batch, program.fault(batch)
