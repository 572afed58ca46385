"""Run one case on one engine after another, time it, and find where the results go wrong."""

import time
from abc import ABC, abstractmethod
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from jaxca import observables, schedules, streams
from jaxca.agents.model import AgentModel
from jaxca.checking.cases import SEED, Case
from jaxca.engines import Engine, Problem
from jaxca.engines.compiled.engine import COMPILED
from jaxca.model import Model
from jaxca.observables import of_agents
from jaxca.simulation import planning
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.program import current_device
from jaxca.simulation.runner import Runner
from jaxca.simulation.simulator import Simulator
from jaxca.simulation.timeline import Timeline

#: By observable, with a first axis of runs.
Values = dict[str, np.ndarray]

# A timed run lasts at least this long, so that its start and its two records count for little.
_SECONDS_ON_A_CPU, _SECONDS_ON_AN_ACCELERATOR = 0.1, 0.25
_LONGEST_TIME = 1 << 20


class Difference(NamedTuple):
    realization: int
    observable: str
    #: None for a value that belongs to the whole run.
    time: float | None
    #: Empty for a value that is one number.
    site: tuple[int, ...]
    found: object
    expected: object
    #: How many values of that record differ, and how many it has.
    wrong: int
    size: int


class Trial(ABC):
    def __init__(self, case: Case) -> None:
        self.case, self._on_cpu = case, current_device().platform == "cpu"
        self.runs = case.runs[0 if self._on_cpu else 1]
        self._timeline = Timeline.of(case.time, case.every)
        self._times = self._timeline.times().tolist()
        self._values: dict[str, Values] = {}
        self._plain = cache(lambda realization: case.plain(self._times, realization))

    @property
    @abstractmethod
    def size(self) -> int:
        """The sites, or the agents at the start."""

    @abstractmethod
    def obstacle(self, engine: Engine) -> str | None: ...

    def run(self, engine: Engine) -> None:
        """On this very engine, with no choice left to "auto"."""
        values = self._simulate(self._simulator(engine))
        # Equal results are kept once, since an accelerator's batches are large.
        equal = (old for old in self._values.values() if not self._differing_runs(old, values).size)
        self._values[engine.name] = next(equal, values)

    def rate(self, engine: Engine) -> float | None:
        """None if the case is not timed."""
        return None

    def difference(self, engine: Engine) -> Difference | None:
        """The first one from the plain loop, once all engines have run.

        The plain loop is slow. It repeats the first and the last realization, and the first in
        which this engine disagrees with each of the others.
        """
        values, suspects = self._values[engine.name], {0, self.runs - 1}
        for other in self._values.values():
            suspects.update(self._differing_runs(values, other)[:1].tolist())
        found = (self._difference_in(values, realization) for realization in sorted(suspects))
        return next(filter(None, found), None)

    @abstractmethod
    def _simulator(self, engine: Engine) -> Simulator: ...

    def _simulate(self, simulator: Simulator) -> Values:
        runner = Runner(simulator, self.runs, self.runs)
        values, ends = runner.run(SEED, streams.labels(np.arange(self.runs)))
        return values if ends is None else values | {"absorbed": ~np.isnan(ends)}

    def _differing_runs(self, one: Values, other: Values) -> np.ndarray:
        differs = [(one[name] != other[name]).reshape(self.runs, -1).any(1) for name in one]
        return np.flatnonzero(np.any(differs, 0))

    def _difference_in(self, values: Values, realization: int) -> Difference | None:
        plain = self._plain(realization)
        records: list[tuple[str, float | None, np.ndarray, np.ndarray]] = [
            (name, moment, values[name][realization, record], np.asarray(plain[name][record]))
            for record, moment in enumerate(self._times)
            for name in self.case.observe
        ]
        if "absorbed" in values:
            ending = values["absorbed"][realization], np.asarray(plain["absorbed"])
            records.append(("absorbed", None, *ending))
        for name, moment, found, expected in records:
            if len(sites := np.argwhere(found != expected)):
                site = tuple(sites[0].tolist())
                pair = found[site].item(), expected[site].item()
                return Difference(realization, name, moment, site, *pair, len(sites), found.size)
        return None


class LatticeTrial(Trial):
    def __init__(self, case: Case, model: Model) -> None:
        super().__init__(case)
        self._model, self._observed = model, observables.resolve(case.observe, model)
        self._plans: dict[str, planning.Plan] = {}

    @property
    def size(self) -> int:
        return self._model.space.size

    def obstacle(self, engine: Engine) -> str | None:
        if engine.name in self.case.too_slow:
            return "it would take too long"
        return next(filter(None, map(engine.obstacle, self._problems)), None)

    def rate(self, engine: Engine) -> float | None:
        """Sites x realizations x time units in a second, from the program that `run` compiled."""
        if self.case.stop_at_absorption:
            return None
        least = _SECONDS_ON_A_CPU if self._on_cpu else _SECONDS_ON_AN_ACCELERATOR
        span = 1
        while True:
            seconds = self._seconds(engine, span)
            if seconds >= least:
                # The machine may have been busy, or the run may have had more to compile.
                seconds = min(seconds, self._seconds(engine, span))
            if seconds >= least or span == _LONGEST_TIME:
                return self.size * self.runs * span / seconds
            span = min(span * int(np.clip(1.5 * least / seconds, 2, 64)), _LONGEST_TIME)

    @cached_property
    def _problems(self) -> list[Problem]:
        """One for each stage, since an engine sees a stage as a model with one rule."""
        case = self.case
        whole = planning.analyze(
            self._model, case.schedule, self._observed, case.stop_at_absorption
        )
        return [part.problem for part in whole.stages or [whole]]

    def _simulator(self, engine: Engine) -> Simulator:
        case = self.case
        self._plans[engine.name] = planning.plan(
            self._model, case.schedule, engine, self._observed, case.stop_at_absorption
        )
        return AutomatonSimulator(self._plans[engine.name], self._timeline)

    def _seconds(self, engine: Engine, span: int) -> float:
        began = time.perf_counter()
        self._simulate(AutomatonSimulator(self._plans[engine.name], Timeline.of(span)))
        return time.perf_counter() - began


class AgentTrial(Trial):
    """It is not timed, since the number of agents changes."""

    def __init__(self, case: Case, model: AgentModel) -> None:
        super().__init__(case)
        self._model = model

    @property
    def size(self) -> int:
        return self._model.population

    def obstacle(self, engine: Engine) -> str | None:
        return None if engine is COMPILED else "it does not run agent models"

    def _simulator(self, engine: Engine) -> Simulator:
        observed = of_agents.resolve(list(self.case.observe), self._model)
        schedule = schedules.resolve(self.case.schedule)
        return AgentSimulator(self._model, schedule, observed, self._timeline, keeps_to_cpu=False)


def trial_of(case: Case) -> Trial:
    model = case.model
    return AgentTrial(case, model) if isinstance(model, AgentModel) else LatticeTrial(case, model)
