"""The mean, the susceptibility, the specific heat and the Binder cumulant of a steady state."""

import math
import re
import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr

from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.statistics import autocorrelation, burn_in, jackknife, records
from jaxca.statistics.records import Named, Result
from jaxca.statistics.reporting import ShortRunWarning, Subject, as_dataset

#: One number, or one for each point of a sweep.
Factor = float | xr.DataArray


def mean(
    result: Result, observable: Named = "density", *, after: float | None = None
) -> xr.Dataset:
    """The mean over time and runs, from the time `after` on."""
    (first,), subject = _powers(result, observable, (1,), after)
    return as_dataset(first, subject)


def susceptibility(
    result: Result,
    observable: Named = "abs_magnetization",
    *,
    after: float | None = None,
    sites: Factor | None = None,
    beta: Factor = 1,
) -> xr.Dataset:
    """β N (<m²> - <m>²), for an order parameter m on N `sites`.

    A result of `simulate` knows its sites. For a sweep give them, as in `result["size"] ** 2`.
    """
    (first, second), subject = _powers(result, observable, (1, 2), after)
    factor = _spread("beta", beta, subject) * _spread("sites", _sites(result, sites), subject)
    return as_dataset(factor * (second - first**2), subject)


def specific_heat(
    result: Result,
    observable: Named = "energy",
    *,
    beta: Factor,
    after: float | None = None,
    sites: Factor | None = None,
) -> xr.Dataset:
    """β² N (<e²> - <e>²), for the energy e for each of N `sites`."""
    (first, second), subject = _powers(result, observable, (1, 2), after)
    factor = _spread("beta", beta, subject) ** 2 * _spread("sites", _sites(result, sites), subject)
    return as_dataset(factor * (second - first**2), subject)


def binder_cumulant(
    result: Result, observable: Named = "abs_magnetization", *, after: float | None = None
) -> xr.Dataset:
    """1 - <m⁴> / (3 <m²>²), which is 2/3 in an ordered phase and 0 for a centred normal m."""
    (second, fourth), subject = _powers(result, observable, (2, 4), after)
    return as_dataset(binder(second, fourth), subject)


def binder(second: np.ndarray, fourth: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        return 1 - fourth / (3 * second**2)


def _powers(
    result: Result, name: Named, powers: tuple[int, ...], after: float | None
) -> tuple[list[np.ndarray], Subject]:
    """The jackknife's replicates of the mean of each power."""
    problems: dict[str, np.ndarray] = {}
    drifts: Callable[[np.ndarray], np.ndarray]
    if records.has_series(result, name):
        runs = records.series(result, str(name), after)
        label = str(runs.name)
        of_runs = [(runs.values**power).mean(-1) for power in powers]
        # A signed order parameter has a mean of 0 throughout, and only its square drifts.
        watched = np.stack([runs.values**power for power in powers if power <= 2], 1)
        drifts = burn_in.series_drifts
        if (even := autocorrelation.evenly_spaced(runs)) is not None:
            slowest = autocorrelation.integrated_time(even.values ** powers[0])
            problems["series_too_short"] = slowest.too_short
    else:
        assert isinstance(result, xr.Dataset)
        means = records.time_means(result, name, powers, after)
        runs = means[0]
        label = name if isinstance(name, str) else str(runs.name)
        of_runs = [running.values[..., -1] for running in means]
        begun = runs.notnull().any([dim for dim in runs.dims if dim != "time"]).values
        watched = np.stack([running.values[..., begun] for running in means], 1)
        drifts = burn_in.time_mean_drifts
    if watched.shape[-1] > 1:
        problems["burn_in_too_short"] = np.asarray(drifts(watched).any(0))
    else:
        warnings.warn(
            f"The burn-in of {label} cannot be checked without at least two records after it.",
            ShortRunWarning,
            stacklevel=3,
        )
    return list(map(jackknife.replicates, of_runs)), Subject.of(runs, label, problems)


def _sites(result: Result, given: Factor | None) -> Factor:
    if given is not None:
        return given
    # The points of a sweep may differ in size, and it describes only the space of the first.
    space = str(result.attrs.get("space", ""))
    # So may results that were joined along a further dimension, which keep the first's attributes.
    arrays = result.data_vars.values() if isinstance(result, xr.Dataset) else [result]
    is_joined = set.intersection(*(set(array.dims) for array in arrays)) - {"realization", "time"}
    match = re.match(r"([\dx]+) grid|\w+ graph \((\d+) nodes", space)
    if match and not is_joined:
        return math.prod(map(int, (match[1] or match[2]).split("x")))
    raise InputError(
        "This result does not say how many sites it has. Give sites=, as a number or as in "
        "sites=result['size'] ** 2."
    )


def _spread(name: str, factor: Factor, subject: Subject) -> np.ndarray:
    """The factor at each point of a statistic."""
    if not isinstance(factor, xr.DataArray):
        return checks.parameter(name, factor, 0)
    points = subject.points
    if not set(factor.dims) <= set(points.dims):
        raise InputError(f"{name} must lie along some of {points.dims}, not {factor.dims}.")
    spread = factor.reindex_like(points).broadcast_like(points).transpose(*points.dims)
    return checks.numbers(name, spread.values, 0)
