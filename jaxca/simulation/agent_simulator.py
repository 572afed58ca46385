"""The simulator of an agent model under a schedule."""

import copy
import math
import time
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxca import streams
from jaxca._support import caching, checks, faults
from jaxca._support.user_code import Fingerprint
from jaxca.agents.conditions import StopCondition
from jaxca.agents.field_columns import FieldColumn, field_columns
from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import MOST_ROWS
from jaxca.engines.compiled.agents.engine import (
    RECORDS_A_CALL,
    AgentEngine,
    AgentProblem,
    record_goal,
)
from jaxca.engines.compiled.agents.population import Capacity
from jaxca.engines.compiled.agents.program import IN_THE_CONDITION, MOST_EVENTS_AT_A_MOMENT
from jaxca.engines.compiled.agents.summaries import summaries_in
from jaxca.engines.compiled.driver import RUNS_ON_A_GPU
from jaxca.errors import InputError, NotSupportedError, RunError
from jaxca.observables.of_agents import AgentObservable, Recorded
from jaxca.schedules import Schedule
from jaxca.schedules.base import checked_agent_process
from jaxca.schedules.populations import AgentProcess, AgentSweep
from jaxca.schedules.staged import for_stages, of_each_stage
from jaxca.simulation.agent_tables import AgentTables
from jaxca.simulation.agent_words import conflicts_in_words, schedule_in_words
from jaxca.simulation.kinds import data_digest
from jaxca.simulation.pacing import next_size
from jaxca.simulation.planning import digest_method, planned_platform
from jaxca.simulation.program import current_device, on_device
from jaxca.simulation.simulator import (
    STOPPING_TIME,
    Cost,
    Monitor,
    Outcome,
    Point,
    Saved,
    Simulator,
    restored,
)
from jaxca.simulation.timeline import Timeline
from jaxca_kernels import ticks

if TYPE_CHECKING:
    import xarray as xr

# Except on a CUDA device, the runs of a batch go one after another. With so many rows, a time unit
# takes longer than the host needs for a call.
_BATCH_ROWS = 1 << 19
_FEWEST_ROWS, _MANY_ROWS = 256, 1 << 18
# The host can answer Ctrl-C only between calls.
_FIRST_BUDGET, _LEAST_BUDGET, _MOST_BUDGET = 1 << 18, 64, 1 << 22

_MESSAGES = {
    faults.AGENTS_FULL: "The run has no room for another agent.",
    faults.LINKS_FULL: "The run has no room for another link.",
    faults.BAD_FIELD: "{what} gave a field or a position a value that is NaN or infinite.",
    faults.BAD_DELAY: "{what} gave a delay that is negative or NaN.",
    faults.TIME_STANDS_STILL: f"Time stands still: over {MOST_EVENTS_AT_A_MOMENT:,} events fell on "
    "one moment. Agents wake each other with no delay, or lose one claim again and again.",
    faults.COUNTER_FULL: "A run has at most 2^31 births, and an agent at most 2^32 turns.",
}

_start = caching.jit(AgentEngine.start)
_advance = caching.jit(AgentEngine.advance, donates_last=True)


class AgentSimulator(Simulator):
    schedule: Schedule

    def __init__(
        self,
        model: AgentModel,
        schedule: Schedule,
        observed: Mapping[str, AgentObservable],
        timeline: Timeline,
        final_only: Collection[str] = (),
        capacity: Capacity | None = None,
        logs: bool = False,
        condition: StopCondition | None = None,
        scored: tuple[str, ...] = (),
        keeps_to_cpu: bool = True,
    ) -> None:
        """It keeps to the CPU unless told otherwise, since its kernel is untried on a GPU."""
        self.model, self.schedule, self.timeline = model, schedule, timeline
        self._observed, self._final_only, self._logs = observed, final_only, logs
        self._keeps_to_cpu = keeps_to_cpu
        platform = "cpu" if keeps_to_cpu else planned_platform()
        self._on_cuda = platform == "cuda"
        # A TPU has no exact arithmetic in 64 bits, so there the host makes the summaries.
        self._summarized = self._wanted_at_each_record() if platform in ("cpu", "cuda") else None
        self.problem = AgentProblem.of(model, processes_of(model, schedule), condition, scored)
        self._set_capacity(capacity or self._grown.get(Capacity) or _first_capacity(self.problem))

    @property
    def method(self) -> str:
        return "compiled"

    @property
    def cost(self) -> Cost:
        rows, patches = self.capacity, self.engine.loop.state.world.patches
        links = f" and {rows.links:,} links" if self.model.links else ""
        elements = max(rows.agents + patches, _FEWEST_ROWS)
        return Cost(
            self.engine.bytes_a_run + 4096,
            elements,
            RUNS_ON_A_GPU * elements if self._on_cuda else _BATCH_ROWS,
            1,
            f"room for {rows.agents:,} agents{links}",
            "If the population grows without limit, shorten the run or check its births and "
            "deaths. Otherwise use a smaller batch_size.",
            self._keeps_to_cpu,
        )

    @property
    def work(self) -> float:
        each = self.model.population + self.engine.loop.state.world.patches
        return float((math.ceil(self.timeline.end) + 1) * max(each, 1))

    @property
    def structure(self) -> Hashable:
        # Points take turns within a batch, so their capacities need not agree.
        return caching.structure_of((self.model, self.schedule))

    @cached_property
    def templates(self) -> dict[str, np.ndarray]:
        return {name: np.zeros((0, *o.shape), o.dtype) for name, o in self._observed.items()}

    @property
    def random_levels(self) -> list[str]:
        return list(self.problem.random_levels)

    @property
    def fingerprints(self) -> list[Fingerprint]:
        meanings = (item.meaning for item in self._observed.values())
        return [*self.engine.digests, *(own for own in meanings if isinstance(own, Fingerprint))]

    @property
    def condition(self) -> str | None:
        return None if self.problem.condition is None else self.problem.condition.text

    @property
    def ending(self) -> str | None:
        return None if self.problem.condition is None else STOPPING_TIME

    def code_digests(self) -> dict[str, str]:
        return {"code of the behaviours": " ".join(self.problem.fingerprints)}

    @property
    def digest_of_behaviors(self) -> str:
        return (
            f"{streams.digest([str(own.fingerprint) for own in self.problem.infos.values()]):016x}"
        )

    def terms(self) -> dict[str, str]:
        found = {"schedule_description": schedule_in_words(self.model, self.problem.processes)}
        conflicts = conflicts_in_words(self.problem)
        return found | ({"conflicts": conflicts} if conflicts else {})

    def remarks(self) -> dict[str, str]:
        """The model's words name neither its code nor its fields and their first values."""
        parts = self.digest_of_behaviors, repr(self.model.layout), data_digest(self.model)
        return {"model_digest": f"{streams.digest(parts):016x}", "digest_method": digest_method()}

    def check(self) -> None:
        if self.timeline.end >= checks.INT32_MAX:
            raise NotSupportedError(f"A run lasts fewer than {checks.INT32_MAX:,} time units.")

    def compile(self, seed: int, labels: np.ndarray) -> None:
        self._call(self.started(seed, labels), 0, 0, 0)

    def enlarged(self, error: RunError) -> "AgentSimulator | None":
        name = {faults.AGENTS_FULL: "agents", faults.LINKS_FULL: "links"}.get(error.fault or 0)
        if name is None:
            return None
        rows = getattr(self.capacity, name)
        if rows >= MOST_ROWS:
            raise NotSupportedError(f"The run has grown past the limit of {MOST_ROWS:,} {name}.")
        capacity = self.capacity._replace(**{name: min(rows * _growth(rows), MOST_ROWS)})
        if max(capacity) <= _MANY_ROWS:
            self._grown[Capacity] = capacity
        larger = copy.copy(self)
        larger._set_capacity(capacity)
        return larger

    def completed(self, result: "xr.Dataset") -> "xr.Dataset":
        return self._tables.added_to(result)

    def run_batch(
        self,
        points: Sequence[Point["AgentSimulator"]],
        labels: np.ndarray,
        out: Outcome,
        monitor: Monitor,
        saved: Saved | None,
    ) -> None:
        first = 0
        if saved is not None and (done := restored(saved, "agent_outcome", out)):
            jax.tree.map(np.copyto, out, done)
            first = int(saved.arrays["agent_point"])
        else:
            saved = None
        for number, (simulator, seed) in list(enumerate(points))[first:]:
            rows = slice(number * len(labels), (number + 1) * len(labels))
            own = {name: values[rows] for name, values in out.values.items()}
            batch = simulator.started(seed, labels)
            if saved is not None and number == first:
                batch = restored(saved, "agent_batch", batch) or batch
            reported = 0.0
            for paused, share in simulator.through_the_records(batch, labels, own):
                if out.ending_times is not None:
                    out.ending_times[rows] = _stopping_times(paused)[: len(out.ending_times[rows])]
                monitor.report((share - reported) / len(points))
                reported = share
                entries = {"agent_outcome": out, "agent_point": np.array(number)}
                monitor.pause(partial(dict, entries, agent_batch=paused))

    def started(self, seed: int, labels: np.ndarray) -> AgentEngine:
        with streams.fixed_settings():
            return _start(self._engine_on_device(), streams.seed_words(seed), labels)

    def through_the_records(
        self, batch: AgentEngine, labels: np.ndarray, out: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[AgentEngine, float]]:
        """Fill `out`, and after each call give the batch and the share that is done.

        A batch is valid only until the next is asked for.
        """
        records = self.timeline.records
        budget = self._budgets.get(len(labels), max(_FIRST_BUDGET // len(labels), 1024))
        reads_rows = [name for name, item in self._observed.items() if self._reads_rows(item)]
        size = 1 if set(reads_rows) - set(self._final_only) else RECORDS_A_CALL
        least = int(np.array(batch.loop.position.recorded).min())
        # Some runs of a batch that was saved may be part of the way through the records of a call.
        for first in range(least - least % size if least < records else records, records, size):
            count = min(size, records - first)
            while True:
                began = time.perf_counter()
                batch = self._call(batch, first, count, budget)
                is_done = np.array(batch.loop.position.recorded).min() == first + count
                spent, seconds = None if is_done else budget, time.perf_counter() - began
                budget = min(max(next_size(budget, spent, seconds), _LEAST_BUDGET), _MOST_BUDGET)
                self._budgets[len(labels)] = budget
                share = np.array(batch.loop.position.unit).mean() / (float(self.timeline.end) + 1)
                if is_done:
                    break
                yield batch, share
            self._store(batch, labels, out, first, count)
            yield batch, 1.0 if first + count == records else share

    @cached_property
    def _grown(self) -> dict[type, Capacity]:
        """The capacity that earlier runs of such a model came to need."""
        return caching.cached((Capacity, caching.structure_of(self.model)), dict)

    @cached_property
    def _record_ticks(self) -> np.ndarray:
        return np.array([ticks.exact(moment) for moment in self.timeline.fractions()])

    def _wanted_at_each_record(self) -> list[FieldColumn]:
        wanted = {
            own.column for name, own in self._observed.items() if name not in self._final_only
        }
        return [column for column in field_columns(self.model.layout) if column in wanted]

    def _reads_rows(self, item: AgentObservable) -> bool:
        return item.reads_rows and item.column not in (self._summarized or ())

    def _set_capacity(self, capacity: Capacity) -> None:
        self.capacity = capacity
        self.engine = AgentEngine(
            self.problem, capacity, self._on_cuda, self._logs, self._summarized
        )
        self._engines: dict[jax.Device, AgentEngine] = {}
        # For each size of batch, the budget of a call that the last one came to.
        self._budgets: dict[int, int] = {}
        self._tables = AgentTables(self._observed)

    def _engine_on_device(self) -> AgentEngine:
        """So that no call copies a large start or graph there again."""
        if (device := current_device()) not in self._engines:
            self._engines[device] = on_device(self.engine, device)
        return self._engines[device]

    def _call(self, batch: AgentEngine, first: int, count: int, budget: int) -> AgentEngine:
        goal = record_goal(self._record_ticks[first : first + count], first, budget)
        with streams.fixed_settings():
            batch = _advance(self._engine_on_device(), goal, batch)
        codes, sources = map(np.array, batch.loop.state.world.fault)
        if codes.any():
            run = np.flatnonzero(codes)[0]
            raise self._error(int(codes[run]), int(sources[run]))
        return batch

    def _error(self, code: int, source: int) -> RunError:
        what = self.model.behaviors[source].what if source >= 0 else "A behaviour"
        if source == IN_THE_CONDITION:
            what = f"The condition {self.condition}"
        if code in _MESSAGES:
            return RunError(_MESSAGES[code].format(what=what), code)
        if code <= faults.BAD_INDEX:
            return RunError(faults.arithmetic_message(code, what), code)
        return RunError(faults.message(code, what, 0), code)

    def _store(
        self,
        batch: AgentEngine,
        labels: np.ndarray,
        out: Mapping[str, np.ndarray],
        first: int,
        count: int,
    ) -> None:
        runs = min([len(labels), *map(len, out.values())])
        counters = jax.tree.map(lambda a: np.array(a)[:runs, :count], batch.loop.records)
        summaries = summaries_in(batch.loop.summarizer, self._summarized or (), runs, count)
        times, last = self._times[first : first + count], first + count - 1
        is_wanted = last == self.timeline.records - 1
        rows = cache(lambda: _rows_in_use(batch, runs))
        for name, item in self._observed.items():
            if not self._reads_rows(item):
                out[name][:, first : last + 1] = item.measure(
                    Recorded(self.model, times, counters, {}, summaries)
                )
            elif is_wanted or name not in self._final_only:
                newest = jax.tree.map(lambda array: array[:, -1:], counters)
                found = Recorded(self.model, times[-1:], newest, rows())
                out[name][:, last : last + 1] = item.measure(found)
                self._tables.add(name, found, labels[:runs, 0], last)

    @cached_property
    def _times(self) -> np.ndarray:
        return self.timeline.times()


def _stopping_times(batch: AgentEngine) -> np.ndarray:
    whole, part = map(np.array, batch.loop.state.world.tables.now)
    return np.where(batch.loop.position.has_stopped, whole + part / ticks.PER_UNIT, np.nan)


def _rows_in_use(batch: AgentEngine, runs: int) -> dict[str, np.ndarray]:
    """Views of the device's tables. Rows that a run does not use have no kind and no ends."""
    state = batch.loop.state
    tables, used = state.world.tables, np.array(state.world.tables.used)[:runs]
    links = 0 if state.links is None else int(np.array(state.links.used).max())
    ends = {AGENTS: used.max() + 1, LINKS: links + 1, PATCHES: None, GLOBALS: None}
    return {name: np.asarray(getattr(tables, name))[:runs, 1:end] for name, end in ends.items()}


def processes_of(model: AgentModel, schedule: Schedule) -> list[AgentProcess]:
    names = [stage.name for stage in model.stages]
    if len(of_each_stage(schedule)) > 1 and not names:
        raise InputError(f"{schedule.name} has a schedule for each stage, but the model has none.")
    each = of_each_stage(for_stages(schedule, names))
    processes = [checked_agent_process(own, model.patch_space) for own in each]
    if not names and isinstance(processes[0], AgentSweep) and processes[0].is_ranked:
        raise NotSupportedError(
            f"{schedule.name} ranks the agents of a stage, and this model has only scheduled "
            "events, which it would not rank. Give the agents different delays."
        )
    return processes


def _first_capacity(problem: AgentProblem) -> Capacity:
    """Room to grow, where anything can be born or linked."""
    model = problem.model
    agents, links = max(model.population, 1), 0 if model.links is None else len(model.links.edges)
    if problem.does("hatch"):
        agents = max(agents * _growth(agents), _FEWEST_ROWS)
    if model.links is not None and problem.does("hatch", "link"):
        links = max(2 * links, agents, _FEWEST_ROWS)
    return Capacity(min(agents, MOST_ROWS), min(max(links, 1), MOST_ROWS))


def _growth(rows: int) -> int:
    """Each capacity is compiled for, which costs a small run more than its memory does."""
    return 8 if rows < _MANY_ROWS else 2
