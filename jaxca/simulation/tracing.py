"""`trace`: every event of one realization."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, schedules, streams
from jaxca._support import caching, checks, memory
from jaxca.agents.model import AgentModel
from jaxca.engines import Batch, Engine, OpenStep, PreparedEngine
from jaxca.engines.staged import Stage, StagedDriver
from jaxca.model import Model
from jaxca.rules import Rule
from jaxca.simulation import agent_traces
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.planning import Plan, check_model, model_facts, plan
from jaxca.simulation.program import QueueFull, explain
from jaxca.simulation.timeline import Timeline
from jaxca.transitions.writing import Rows

if TYPE_CHECKING:
    import xarray as xr

_BYTES_PER_ROW = 64


def trace(
    model: Model | AgentModel,
    schedule: str | schedules.Schedule,
    time: float,
    seed: int | None = None,
    realization: int = 0,
    *,
    engine: str | Engine = "auto",
) -> "xr.Dataset":
    """The events of one realization of `simulate`, in order, idle ones included.

    The result lies along `event` and has `time`, `site` (flat, row-major), `before` and `after`,
    and FIELD_before and FIELD_after for each field, or each component of a vector field. Setting
    each site to `after` replays the run. On a graph, `node` is the label of that site.

    A move has a row for each of its sites, with the other as `partner`. An execution delay gives
    one row to the decision and one to its effect. `acted` marks the rows that are opportunities.

    An agent model has a row for each turn, with `time`, `stage`, `kind` and `identity`, the `other`
    agent that it changed, its `births` and `deaths`, and whether it was `void` for a lost claim.
    """
    import xarray as xr

    timeline, seed = Timeline.of(time), streams.resolve_seed(seed)
    realization = checks.whole("realization", realization)
    if isinstance(model, AgentModel):
        return agent_traces.trace(model, schedule, timeline, seed, realization, engine)
    planned = plan(check_model(model, "trace"), schedule, engine, timed=True)
    clock, program = planned.clock, planned.program
    timeline.check_length(clock)
    planned.check_end(timeline.end)
    free = memory.available_bytes()

    def require_memory(rows: int) -> None:
        each = _BYTES_PER_ROW * len(cells.by_name(model.blank))
        memory.require(rows * each, f"A trace of {rows:,} events", "Shorten it.", free)

    # Gillespie's events cannot be foretold, so they are only counted as they come.
    if all(part.conversion != "forced" for part in program.transition.parts):
        require_memory(math.ceil(clock.events * clock.steps_covering(timeline.end)))
    pieces: list[dict[str, np.ndarray]] = []
    while not pieces:
        count = 0
        try:
            with streams.fixed_settings():
                batch = planned.program.checked_start(seed, streams.labels([realization]))
                events_of = _of_stages if planned.stages else _of_one_rule
                for piece in events_of(planned, batch, timeline.end):
                    pieces.append(piece)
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
    facts = model_facts(model, seed) | AutomatonSimulator(planned, timeline).facts()
    attributes = facts | {"realization": realization}
    return xr.Dataset(columns, attrs=attributes).drop_vars(unused)


Columns = dict[str, np.ndarray]


def _of_one_rule(planned: Plan, batch: Batch, end: Fraction) -> Iterator[Columns]:
    clock = planned.clock
    whole_steps, *tick = clock.locate(*end.as_integer_ratio())
    # A run to time 0 still takes an empty step, which gives the columns their types.
    for step in range(max(clock.steps_covering(end), 1)):
        last = clock.length if step < whole_steps else np.array(tick, np.uint32)
        for reached, rows in _logs(planned.program.engine, planned.model.rule, batch, last):
            batch = reached
            yield _columns(rows, clock.time(step, *rows.ticks))  # type: ignore[misc]


def _of_stages(planned: Plan, batch: Batch, end: Fraction) -> Iterator[Columns]:
    driver = planned.program.engine
    assert isinstance(driver, StagedDriver)
    for unit in range(max(math.floor(end), 1)):
        for name, stage in zip(planned.model.rule.stage_names, driver.stages, strict=True):
            own = _entered(stage, batch)
            last = stage.engine.process.length if end >= 1 else np.zeros(2, np.uint32)
            for _ in range(int(own.step), int(stage.steps_by(batch.step + 1))):
                for reached, rows in _logs(stage.engine, planned.model.rule, own, last):
                    own = reached
                    columns = _columns(rows, np.full(len(rows.site), unit + 1.0))
                    yield columns | {"stage": np.full(len(columns["site"]), name)}
            batch = _left(stage, batch, own)
        batch = batch._replace(step=batch.step + 1)


def _logs(
    engine: PreparedEngine, rule: Rule, batch: Batch, tick: np.ndarray | Array
) -> Iterator[tuple[Batch, Rows]]:
    """Those of one step. The batch that comes with the last of them is that after the step."""
    open_step, more = _begin_step(engine, batch, tick), True
    while more:
        open_step, rows = _log_events(engine, open_step)
        more = bool(np.asarray(open_step.unfinished)[0])
        if not more:
            batch, fault = _end_step(engine, open_step)
            if fault:
                raise explain(int(fault), rule, engine.transition)
        yield batch, jax.device_get(rows)


def _columns(rows: Rows, times: np.ndarray) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray | Array] = {"time": times, "site": rows.site}
    before, after = cells.columns(rows.before), cells.columns(rows.after)
    used = rows.acted | (rows.partner >= 0)
    for name in before:
        prefix = "" if name == "state" else f"{name}_"
        columns |= {f"{prefix}before": before[name], f"{prefix}after": after[name]}
        used |= before[name] != after[name]
    columns |= {"partner": rows.partner, "acted": rows.acted}
    return {name: np.asarray(column[used]) for name, column in columns.items()}


@caching.jit
def _begin_step(engine: PreparedEngine, batch: Batch, tick: np.ndarray | Array) -> OpenStep:
    return engine.begin_step(batch, jnp.asarray(tick))


@caching.jit
def _log_events(engine: PreparedEngine, step: OpenStep) -> tuple[OpenStep, Rows]:
    step, rows = engine.log_events(step)
    return step, jax.tree.map(lambda column: column[0], rows)


@caching.jit
def _end_step(engine: PreparedEngine, step: OpenStep) -> tuple[Batch, Array]:
    batch = engine.end_step(step)
    assert batch.fault is not None
    return batch, batch.fault.reported


_entered, _left = caching.jit(Stage.entered), caching.jit(Stage.left)
