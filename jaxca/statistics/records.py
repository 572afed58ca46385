"""The records of an observable in a result: its series, or the time means of its powers."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from jaxca._support import checks
from jaxca.errors import InputError, unknown
from jaxca.observables.time_mean import POWER
from jaxca.simulation.simulator import STOPPING_TIME

Result = xr.Dataset | xr.DataArray
#: The name of an observable, or for each power the variable that holds its time mean.
Named = str | Mapping[int, str]

_TIME_MEAN = "time_mean_"
_RUNNING_MEANS = ("time_average", "current", "current_x", "current_y", "current_z")


def series(result: Result, name: str, after: float | None) -> xr.DataArray:
    """The records from the time `after` on, along (realization, …, time)."""
    runs = _runs(result, name)
    is_named_so = str(runs.name).startswith(_TIME_MEAN) or runs.name in _RUNNING_MEANS
    if POWER in runs.attrs or is_named_so:
        raise InputError(
            f"{runs.name} is a running mean and not a series. Give the whole result, and name the "
            "observable that it is the mean of."
        )
    if after is None:
        raise InputError(
            "Give the burn-in as after=, the time from which the records count. It is 0 only if "
            "the runs start in the steady state."
        )
    after = float(checks.parameter("after", after, 0))
    kept = runs.isel(time=runs["time"].values >= after)
    if not kept.sizes["time"]:
        raise InputError(f"after={after:g} leaves no records: the last is at {runs.time.max():g}.")
    return kept


def has_series(result: Result, name: Named) -> bool:
    if not isinstance(result, xr.Dataset):
        return True
    return isinstance(name, str) and name in result


def time_means(
    result: xr.Dataset, name: Named, powers: tuple[int, ...], after: float | None
) -> list[xr.DataArray]:
    """The running time mean of each power, along (realization, …, time)."""
    if isinstance(name, str):
        name = _usual_names(result, name, powers)
    if missing := set(powers) - name.keys():
        raise InputError(f"This statistic needs the time mean of the power {min(missing)} too.")
    if after is not None:
        raise InputError("Time means have their own burn-in, so leave out after.")
    means = [_runs(result, name[power]) for power in powers]
    for power, running in zip(powers, means, strict=True):
        if running.attrs.get(POWER, power) != power:
            raise InputError(f"{running.name} is not the time mean of the power {power}.")
    if any((running.isnull() != means[0].isnull()).any() for running in means):
        raise InputError("The time means of the powers must all have the same burn-in.")
    return means


def _usual_names(result: xr.Dataset, name: str, powers: tuple[int, ...]) -> dict[int, str]:
    names = {power: _TIME_MEAN + (name if power == 1 else f"{name}_{power}") for power in powers}
    if all(variable in result for variable in names.values()):
        return names
    _check_has_runs(result)
    wanted = [f"time_mean:{name}:after=100:power={power}" for power in powers]
    raise InputError(
        f"The result has neither {name} nor the time means that this statistic needs. Observe "
        f"{name!r}, or {' and '.join(map(repr, wanted))} with a burn-in that suits the model."
    )


def _check_has_runs(result: Result) -> None:
    if result.sizes.get("realization", 0) < 2:
        raise InputError(
            "The errors come from independent runs, so the result needs at least 2 realizations. "
            "For a sweep, use jaxca.load(folder), which gives the single runs."
        )


def _runs(result: Result, name: str) -> xr.DataArray:
    if not isinstance(result, xr.Dataset | xr.DataArray):
        raise InputError(f"Give a result of simulate or load, not {type(result).__name__}.")
    _check_has_runs(result)
    if isinstance(result, xr.Dataset):
        if STOPPING_TIME in result and result[STOPPING_TIME].notnull().any():
            raise InputError(
                "Some of these runs were stopped at a condition, and their later records only "
                "repeat that moment. A steady state needs runs without stop_when."
            )
        if name not in result:
            raise unknown("observable of this result", name, list(map(str, result.data_vars)))
        result = result[name]
    if not {"realization", "time"} <= set(result.dims):
        raise InputError(f"{result.name} must lie along realization and time, not {result.dims}.")
    return result.transpose("realization", ..., "time").astype(np.float64)
