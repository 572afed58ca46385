"""The integrated autocorrelation time, with Sokal's automatic window."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import fft

from jaxca.errors import InputError
from jaxca.statistics import burn_in, jackknife, records
from jaxca.statistics.reporting import Subject, as_dataset

#: The sum over lags ends at the first lag that is this many autocorrelation times.
_WINDOW = 6
_FEWEST_RECORDS = 8


class IntegratedTime(NamedTuple):
    #: The jackknife's replicates, in intervals between records.
    replicates: np.ndarray
    #: Whether no window fitted into half the series.
    too_short: np.ndarray


def autocorrelation_time(
    result: records.Result, observable: str = "abs_magnetization", *, after: float | None = None
) -> xr.Dataset:
    """The integral of the normalized autocorrelation function over positive lags, in time units.

    A mean over a time T is then as good as T / (2 τ) independent values. It needs the observable's
    records at equal intervals, and uses those from the time `after` on.
    """
    runs = evenly_spaced(records.series(result, observable, after))
    if runs is None:
        raise InputError(
            f"An autocorrelation time needs at least {_FEWEST_RECORDS} records after the burn-in, "
            "at equal intervals. Record with every=."
        )
    found = integrated_time(runs.values)
    interval = float(runs["time"][1] - runs["time"][0])
    problems = {
        "burn_in_too_short": burn_in.series_drifts(runs.values),
        "series_too_short": found.too_short,
        # Records after every time unit are as close as those of a sweep can be.
        "records_too_sparse": (found.replicates[0] < 1) & (interval > 1),
    }
    return as_dataset(found.replicates * interval, Subject.of(runs, str(runs.name), problems))


def evenly_spaced(runs: xr.DataArray) -> xr.DataArray | None:
    """The series without a last record that is out of step, or None if it is uneven or tiny."""
    gaps = np.diff(runs["time"].values)
    if len(gaps) < _FEWEST_RECORDS - 1 or not np.allclose(gaps[:-1], gaps[0]):
        return None
    return runs if np.isclose(gaps[-1], gaps[0]) else runs.isel(time=slice(-1))


def integrated_time(values: np.ndarray) -> IntegratedTime:
    """For series along (run, …, time). A series that never changes gives NaN.

    Deviations are from the mean of all runs. A run's own mean would hide the slowest changes, and
    runs that are stuck in different states.
    """
    count = values.shape[-1]
    lags = np.arange(count // 2 + 1)
    deviations = values - values[:1, ..., :1]
    deviations -= deviations.mean((0, -1), keepdims=True)
    length = fft.next_fast_len(2 * count, real=True)
    power = np.abs(fft.rfft(deviations, length)) ** 2
    products = fft.irfft(power, length)[..., lags] / (count - lags)
    means = jackknife.replicates(deviations.mean(-1))
    covariances = jackknife.replicates(products) - means[..., None] ** 2
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = covariances / covariances[..., :1]
    # With signed terms, an oscillating series would close the window at its first negative lag.
    fits = lags >= _WINDOW * (np.abs(correlations[0]).cumsum(-1) - 0.5)
    window = np.where(fits.any(-1), fits.argmax(-1), lags[-1])
    summed = np.where(lags <= window[..., None], correlations, 0).sum(-1) - 0.5
    return IntegratedTime(summed, ~fits.any(-1) & np.isfinite(summed[0]))
