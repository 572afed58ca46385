"""`simulate`: many realizations of one model under one schedule."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks
from jaxca.engines import Engine
from jaxca.observables import time_mean
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.simulation import room
from jaxca.simulation.continuing import EarlierRuns
from jaxca.simulation.kinds import AnyModel, ModelKind, Observables, Quantity, RunOptions, kind_of
from jaxca.simulation.planning import model_facts
from jaxca.simulation.program import QueueFull
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner
from jaxca.simulation.simulator import KeptState, ScheduleOrMethod, Simulator
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

_OWN_CONDITION = "It ends a run in which no site could change. Give a condition as stop_when."


def simulate(
    model: AnyModel,
    schedule: str | ScheduleOrMethod,
    time: float | None = None,
    realizations: int | None = None,
    seed: int | None = None,
    *,
    observe: Observed | None = None,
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
    A lattice model records its density, unless `observe` says otherwise.

    With `stop_at_absorption` a run ends at the event after which no site could change, and its
    later records repeat that moment. The result then has `absorption_time`, which is NaN where
    `censored` says that the run was still going at `time`. With `stop_when` a run ends at the event
    after which a claim such as "population >= 4", or a function of the state, is first true. The
    result then has `stopping_time` and `censored`.

    `continue_from` is an earlier result of the same call, whose runs go on to the later `time`. If
    it was made with `keep_state`, their past is not computed again.
    """
    kind = kind_of(model)
    timeline = Timeline.of(time, every, times)
    if realizations is not None:
        realizations = checks.whole("realizations", realizations, 1)
    stop_at_absorption = checks.flag("stop_at_absorption", stop_at_absorption, _OWN_CONDITION)
    keep_state = checks.flag("keep_state", keep_state)
    earlier = None if continue_from is None else EarlierRuns(continue_from, seed, realizations)
    seed = earlier.seed if earlier else streams.resolve_seed(seed)
    chosen = kind.resolve_schedule(schedule)
    if observe is None:
        observe = kind.default_observables("simulate")
    observed = kind.resolve_observables(observe) | kind.watched(chosen, timeline.end)
    options = RunOptions(engine, stop_at_absorption, stop_when, is_completed=True)
    simulator = kind.simulator(chosen, observed, timeline, options)

    numbers = earlier.realizations if earlier else range(realizations or 1)
    runs = _Runs(kind, simulator, observed, seed, numbers, batch_size, keep_state, progress)
    for name, quantity in runs.quantities.items():
        if quantity.burn_in > float(timeline.end):
            warnings.warn(f"{name} is NaN: the runs end before its burn-in does.", stacklevel=2)
    if earlier:
        result = earlier.as_unbroken(runs.continued(earlier), timeline)
    else:
        result = runs.from_the_start()
    if room.NAME in observed and (
        remark := room.remark(result[room.NAME].values, simulator.schedule.name)
    ):
        result.attrs["warning"] = remark
        warnings.warn(remark, stacklevel=2)
    return result


@dataclass(frozen=True)
class _Runs:
    """The realizations that one call asks for."""

    kind: ModelKind
    simulator: Simulator
    observed: Observables
    seed: int
    #: A range takes no memory, so too many runs are refused before any is allocated.
    numbers: range | np.ndarray
    batch_size: int | None
    keep_state: bool
    progress: bool

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {name: self.kind.quantity(item) for name, item in self.observed.items()}

    def from_the_start(self) -> "xr.Dataset":
        if self.keep_state:
            return self._result(self._keeping(self.simulator.timeline)[0])
        return self._result(self.simulator)

    def continued(self, earlier: EarlierRuns) -> "xr.Dataset":
        later, kept = earlier.later_records(self.simulator.timeline), earlier.kept
        simulator, digest = self._keeping(later, kept)
        # A short run does not watch the edge of its room.
        names = [name for name in self.observed if name != room.NAME or name in earlier.result]
        earlier.check(self._facts(simulator), names, simulator.ending)
        if kept is None:
            reason = "They hold no state for their last record, which keep_state=True keeps"
        elif kept.digest != digest:
            reason = "Their state was kept with other code, settings, versions or engines"
        else:
            try:
                return earlier.followed_by(self._result(simulator))
            except QueueFull:
                reason = "Their delayed events need longer queues than were kept"
        warnings.warn(f"The earlier runs are computed again from time 0. {reason}.", stacklevel=3)
        whole = self._result(self._keeping(earlier.all_records(later))[0])
        earlier.check_repeated_by(whole, names)
        return whole

    def _keeping(self, timeline: Timeline, kept: KeptState | None = None) -> tuple[Simulator, str]:
        return self.kind.keeping(self.simulator, timeline, self.numbers, self.keep_state, kept)

    def _facts(self, simulator: Simulator) -> dict[str, str | int]:
        return model_facts(self.kind.model, self.seed) | simulator.facts()

    def _result(self, simulator: Simulator) -> "xr.Dataset":
        import xarray as xr

        runner = Runner(simulator, len(self.numbers), self.batch_size)
        numbers = np.asarray(self.numbers, int)
        with bars(self.progress) as bar:
            outcome = runner.run(self.seed, streams.labels(numbers), bar(simulator.schedule.name))

        variables: dict[str, object] = {}
        coordinates = {"realization": numbers, "time": simulator.timeline.times()}
        for name, array in outcome.values.items():
            item, quantity = self.observed[name], self.quantities[name]
            dims = ("realization", "time", *self.kind.dims(name, item, array.shape[2:]))
            marks = {} if quantity.power is None else {time_mean.POWER: quantity.power}
            variables[name] = dims, array, {"limits": np.array(quantity.bounds, float), **marks}
            coordinates |= {axis: np.asarray(along) for axis, along in quantity.axes.items()}
        if simulator.ending and outcome.ending_times is not None:
            variables[simulator.ending] = ("realization", outcome.ending_times)
            variables["censored"] = ("realization", np.isnan(outcome.ending_times))
        levels = ",".join(simulator.random_levels) or "none"
        attributes = self._facts(simulator) | {"random_levels": levels}
        return runner.simulator.completed(xr.Dataset(variables, coordinates, attributes))
