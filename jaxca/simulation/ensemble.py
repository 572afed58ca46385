"""`simulate`: many realizations of one model under one schedule."""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxca import observables, schedules, streams
from jaxca._support import checks
from jaxca.engines import Engine
from jaxca.model import Model
from jaxca.observables import Observable, TimeMean, state_names, time_mean
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.simulation import continuing, room
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.continuing import EarlierRuns
from jaxca.simulation.kept_state import KeepingSimulator
from jaxca.simulation.planning import Plan, check_model, plan
from jaxca.simulation.program import QueueFull
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import MaskedGrid

if TYPE_CHECKING:
    import xarray as xr

_OWN_CONDITION = "It ends a run in which no site could change. Give a condition as stop_when."


def simulate(
    model: Model,
    schedule: str | schedules.Schedule,
    time: float | None = None,
    realizations: int | None = None,
    seed: int | None = None,
    *,
    observe: Observed | None = ("density",),
    every: float | None = 1,
    times: ArrayLike | None = None,
    engine: str | Engine = "auto",
    batch_size: int | None = None,
    stop_at_absorption: bool = False,
    stop_when: StopWhen | None = None,
    keep_state: bool = False,
    continue_from: "xr.Dataset | None" = None,
    progress: bool = False,
) -> "xr.Dataset":
    """Run the model from time 0 to `time`, recording at each multiple of `every` and at the end.

    Each observable has the dimensions (realization, time, …). There is one realization unless more
    are asked for. Realization r depends on `seed` and r alone; with no seed a fresh one is drawn,
    and the result records it. With `every=None` only the start and the end are recorded. With
    `times` the records are at those times, and the runs end at the last unless `time` is later.

    With `stop_at_absorption` a run ends at the event after which no site could change, and its
    later records repeat that moment. The result then has `absorption_time`, which is NaN where
    `censored` says that the run was still going at `time`. With `stop_when` a run ends at the event
    after which a claim such as "population >= 4", or a function of the state, is first true. The
    result then has `stopping_time` and `censored`.

    `continue_from` is an earlier result of the same call, whose runs go on to the later `time`. If
    it was made with `keep_state`, their past is not computed again.
    """
    check_model(model)
    timeline = Timeline.of(time, every, times)
    if realizations is not None:
        realizations = checks.whole("realizations", realizations, 1)
    stop_at_absorption = checks.flag("stop_at_absorption", stop_at_absorption, _OWN_CONDITION)
    keep_state = checks.flag("keep_state", keep_state)
    earlier = None if continue_from is None else EarlierRuns(continue_from, seed, realizations)
    seed = earlier.seed if earlier else streams.resolve_seed(seed)
    observed = observables.resolve(observe, model) | room.watch(model, schedule, timeline.end)
    planned = plan(model, schedule, engine, observed, stop_at_absorption, stop_when=stop_when)

    numbers = earlier.realizations if earlier else range(realizations or 1)
    runs = _Runs(planned, observed, seed, numbers, batch_size, keep_state, progress)
    for name, item in observed.items():
        if isinstance(item, TimeMean) and item.after > float(timeline.end):
            warnings.warn(f"{name} is NaN: the runs end before its burn-in does.", stacklevel=2)
    if earlier:
        result = earlier.as_unbroken(runs.continued(earlier, timeline), timeline)
    else:
        result = runs.from_the_start(timeline)
    if room.NAME in observed and (
        remark := room.remark(result[room.NAME].values, planned.schedule.name)
    ):
        result.attrs["warning"] = remark
        warnings.warn(remark, stacklevel=2)
    return result


@dataclass(frozen=True)
class _Runs:
    """The realizations that one call asks for."""

    planned: Plan
    observed: dict[str, Observable]
    seed: int
    #: A range takes no memory, so too many runs are refused before any is allocated.
    numbers: range | np.ndarray
    batch_size: int | None
    keep_state: bool
    progress: bool

    def from_the_start(self, timeline: Timeline) -> "xr.Dataset":
        if self.keep_state:
            return self._result(KeepingSimulator(self.planned, timeline, self.numbers, keeps=True))
        return self._result(AutomatonSimulator(self.planned, timeline))

    def continued(self, earlier: EarlierRuns, timeline: Timeline) -> "xr.Dataset":
        later, kept = earlier.later_records(timeline), earlier.kept
        simulator = KeepingSimulator(self.planned, later, self.numbers, self.keep_state, kept)
        # A short run does not watch the edge of its room.
        names = [name for name in self.observed if name != room.NAME or name in earlier.result]
        earlier.check(self.planned.facts(self.seed), names, simulator.ending)
        if kept is None:
            reason = "They hold no state for their last record, which keep_state=True keeps"
        elif kept.digest != simulator.digest:
            reason = "Their state was kept with other code, settings, versions or engines"
        else:
            try:
                return earlier.followed_by(self._result(simulator))
            except QueueFull:
                reason = "Their delayed events need longer queues than were kept"
        warnings.warn(f"The earlier runs are computed again from time 0. {reason}.", stacklevel=3)
        whole = self.from_the_start(earlier.all_records(later))
        earlier.check_repeated_by(whole, names)
        return whole

    def _result(self, simulator: AutomatonSimulator) -> "xr.Dataset":
        import xarray as xr

        planned, model = self.planned, self.planned.model
        runner = Runner(simulator, len(self.numbers), self.batch_size)
        numbers = np.asarray(self.numbers, int)
        with bars(self.progress) as bar:
            outcome = runner.run(self.seed, streams.labels(numbers), bar(planned.schedule.name))

        variables: dict[str, object] = {}
        for name, array in outcome.values.items():
            item = self.observed[name]
            dims = ("realization", "time", *item.dims(name, array.shape[2:], model))
            marks = {time_mean.POWER: item.power} if isinstance(item, TimeMean) else {}
            variables[name] = dims, array, {"limits": np.array(item.bounds(model), float), **marks}
        if simulator.ending and outcome.ending_times is not None:
            variables[simulator.ending] = ("realization", outcome.ending_times)
            variables["censored"] = ("realization", np.isnan(outcome.ending_times))
        levels = ",".join(planned.random_levels) or "none"
        result = xr.Dataset(
            variables,
            {"realization": numbers, "time": simulator.timeline.times()},
            planned.facts(self.seed) | {"random_levels": levels},
        )
        if isinstance(model.space, MaskedGrid):
            result = model.space.on_map(result)
        elif set(model.space.dims) <= set(result.dims):
            result = result.assign_coords(model.space.coordinates())
        result = result.assign_coords(observables.coordinates(self.observed, model))
        if isinstance(simulator, KeepingSimulator) and simulator.kept is not None:
            result = continuing.with_state(result, simulator.kept)
        return state_names.attach(result, state_names.of(self.observed, model))
