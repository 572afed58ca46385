"""`simulate`: many realizations of one model under one schedule."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxca import observables, schedules, streams
from jaxca._support import checks
from jaxca.engines import Engine
from jaxca.model import Model
from jaxca.observables import state_names
from jaxca.observables.names import Observed
from jaxca.simulation import room
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.planning import check_model, plan
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

_OWN_CONDITION = (
    "It ends a run in which no site could change. For a condition of your own, observe it and find "
    "the first record at which it holds, or step the run with Stepper."
)


def simulate(
    model: Model,
    schedule: str | schedules.Schedule,
    time: float | None = None,
    realizations: int = 1,
    seed: int | None = None,
    *,
    observe: Observed | None = ("density",),
    every: float | None = 1,
    times: ArrayLike | None = None,
    engine: str | Engine = "auto",
    batch_size: int | None = None,
    stop_at_absorption: bool = False,
    progress: bool = False,
) -> "xr.Dataset":
    """Run the model from time 0 to `time`, recording at each multiple of `every` and at the end.

    Each observable has the dimensions (realization, time, …). Realization r depends on `seed` and
    r alone; with no seed a fresh one is drawn, and the result records it. With `every=None` only
    the start and the end are recorded.

    With `stop_at_absorption` a run ends at the event after which no site could change, and its
    later records repeat that moment. The result then has `absorption_time`, which is NaN where
    `censored` says that the run was still going at `time`.
    """
    import xarray as xr

    space = check_model(model).space
    timeline = Timeline.of(time, every, times)
    realizations = checks.whole("realizations", realizations, 1)
    stop_at_absorption = checks.flag("stop_at_absorption", stop_at_absorption, _OWN_CONDITION)
    seed = streams.resolve_seed(seed)
    observed = observables.resolve(observe, model) | room.watch(model, schedule, timeline.end)
    planned = plan(model, schedule, engine, observed, stop_at_absorption)
    runner = Runner(AutomatonSimulator(planned, timeline), realizations, batch_size)

    labels = streams.labels(np.arange(realizations))
    with bars(progress) as bar:
        outcome = runner.run(seed, labels, bar(planned.schedule.name))

    variables: dict[str, object] = {}
    for name, array in outcome.values.items():
        dims = ("realization", "time", *observed[name].dims(name, array.shape[2:], model))
        limits = np.array(observed[name].bounds(model), float)
        variables[name] = dims, array, {"limits": limits}
    if outcome.ending_times is not None:
        variables["absorption_time"] = ("realization", outcome.ending_times)
        variables["censored"] = ("realization", np.isnan(outcome.ending_times))
    result = xr.Dataset(
        variables,
        {"realization": np.arange(realizations), "time": timeline.times()},
        planned.facts(seed) | {"random_levels": ",".join(planned.random_levels) or "none"},
    )
    if room.NAME in observed and (
        remark := room.remark(outcome.values[room.NAME], planned.schedule.name)
    ):
        result.attrs["warning"] = remark
        warnings.warn(remark, stacklevel=2)
    if set(space.dims) <= set(result.dims):
        result = result.assign_coords(space.coordinates())
    result = result.assign_coords(observables.coordinates(observed, model))
    return state_names.attach(result, state_names.of(observed, model))
