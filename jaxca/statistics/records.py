"""The records of an observable in a result: its series, or the time means of its powers."""

import re
from collections.abc import Mapping

import numpy as np
import xarray as xr

from jaxca._support import checks
from jaxca.errors import InputError, unknown

Result = xr.Dataset | xr.DataArray
#: The name of an observable, or for each power the variable that holds its time mean.
Named = str | Mapping[int, str]

_TIME_MEAN = re.compile(r"time[ _-]mean:(.+?)((?::(?:after|every|power)=[^:]+)*)", re.IGNORECASE)


def series(result: Result, name: str, after: float | None) -> xr.DataArray:
    """The records from the time `after` on, along (realization, …, time)."""
    runs = _runs(result, name)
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
    return isinstance(name, str) and name in result and not _TIME_MEAN.fullmatch(name)


def time_means(
    result: xr.Dataset, name: Named, powers: tuple[int, ...], after: float | None
) -> list[xr.DataArray]:
    """The running time mean of each power, along (realization, …, time)."""
    if isinstance(name, str):
        name = _named_time_means(result, name, powers, after)
    elif after is not None:
        raise InputError("These time means have their own burn-in, so leave out after.")
    if missing := set(powers) - name.keys():
        raise InputError(f"This statistic needs the time mean of the power {min(missing)} too.")
    return [_runs(result, name[power]) for power in powers]


def _named_time_means(
    result: xr.Dataset, name: str, powers: tuple[int, ...], after: float | None
) -> dict[int, str]:
    """The variables such as time_mean:NAME:after=100:power=2, all with one burn-in and spacing."""
    if _TIME_MEAN.fullmatch(name):
        raise InputError(f"Name the observable itself, and not its time mean {name!r}.")
    found: dict[tuple[float, float], dict[int, str]] = {}
    for variable in map(str, result.data_vars):
        match = _TIME_MEAN.fullmatch(variable)
        if match and match[1] == name and "realization" in result[variable].dims:
            given = dict(option.lower().split("=") for option in match[2].split(":")[1:])
            timing = float(given.get("after", 0)), float(given.get("every", 1))
            if after in (None, timing[0]):
                found.setdefault(timing, {})[int(given.get("power", 1))] = variable
    complete = [means for means in found.values() if means.keys() >= set(powers)]
    if len(complete) > 1:
        raise InputError(f"The result has several time means of {name}. Choose one with after=.")
    if complete:
        return complete[0]
    _check_has_runs(result)
    wanted = [
        f"time_mean:{name}:after={100 if after is None else after:g}:power={p}" for p in powers
    ]
    raise InputError(
        f"The result has neither {name} nor the time means that this statistic needs. Observe "
        f"{name!r}, or {' and '.join(map(repr, wanted))}."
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
        if name not in result:
            raise unknown("observable of this result", name, list(map(str, result.data_vars)))
        result = result[name]
    if not {"realization", "time"} <= set(result.dims):
        raise InputError(f"{result.name} must lie along realization and time, not {result.dims}.")
    return result.transpose("realization", ..., "time").astype(np.float64)
