"""A statistic as a Dataset, and the warnings that go with it."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxca.statistics import jackknife

_PROBLEMS = {
    "burn_in_too_short": "The burn-in is too short{where}: {name} still drifts after it, which "
    "biases the estimate. Leave out more time at the start.",
    "series_too_short": "The series of {name} is too short for its autocorrelation time{where}, so "
    "that time is underestimated and a slow drift could go unseen. Make the runs longer.",
    "records_too_sparse": "The records of {name} are further apart than its autocorrelation "
    "time{where}, so the estimate is only an upper bound. Record more often.",
}


class ShortRunWarning(UserWarning):
    """The runs or their records do not support the statistic that was asked for."""


class Subject(NamedTuple):
    """The runs that a statistic is of."""

    #: Has the dimensions and the coordinates that the statistic keeps.
    points: xr.DataArray
    name: str
    #: For each problem that was tested for, the points that have it.
    problems: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, runs: xr.DataArray, name: str, problems: Mapping[str, np.ndarray]) -> "Subject":
        return cls(runs.isel(realization=0, time=0, drop=True), name, problems)


def as_dataset(values: np.ndarray, subject: Subject) -> xr.Dataset:
    """From the jackknife's replicates of a statistic. It warns of each problem."""
    kept, name, problems = subject
    estimate, error = values[0], jackknife.error(values)
    margin = jackknife.student_factor(len(values) - 1) * error
    columns = {"estimate": estimate, "error": error, "low": estimate - margin}
    columns |= {"high": estimate + margin, **problems}
    result = xr.Dataset({key: (kept.dims, array) for key, array in columns.items()}, kept.coords)
    for problem in problems:
        if result[problem].any():
            message = _PROBLEMS[problem].format(name=name, where=_where(result[problem]))
            warnings.warn(message, ShortRunWarning, stacklevel=3)
    return result


def _where(flags: xr.DataArray) -> str:
    if not flags.ndim:
        return ""
    first = flags[tuple(np.argwhere(flags.values)[0])]
    place = ", ".join(f"{dim}={first[dim].item()}" for dim in flags.dims if dim in first.coords)
    count = f" at {int(flags.sum()):,} of {flags.size:,} points"
    return f"{count}, such as {place}" if place else count
