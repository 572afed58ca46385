"""The mean of a variable in a result of `simulate`, with its interval."""

import numpy as np
import xarray as xr

from jaxca.comparison.censoring import CENSORED, restricted
from jaxca.comparison.estimates import UNLIMITED, Estimate, mean_interval
from jaxca.comparison.variance import LEVELS, is_certain
from jaxca.simulation.simulator import ABSORPTION_TIME, STOPPING_TIME


def final_mean(result: xr.Dataset, name: str) -> Estimate:
    """Over the realizations, at the last time."""
    final = result[name].isel(time=-1)
    random = [level for level in LEVELS if level in result.attrs.get("random_levels", LEVELS)]
    certain = is_certain(random, final["time"].item())
    limits = tuple(final.attrs.get("limits", UNLIMITED))
    return mean_interval(np.asarray(final, float), limits, certain=certain)


def ending_in(result: xr.Dataset) -> str | None:
    """The name of the time at which the runs stop, if they may stop before the end."""
    if CENSORED not in result:
        return None
    return STOPPING_TIME if "stop_when" in result.attrs else ABSORPTION_TIME


def restricted_mean(result: xr.Dataset, ending: str) -> Estimate:
    """The mean of min(T, end time), which censoring leaves known."""
    end = result["time"].values[-1]
    certain = result.attrs.get("random_levels") == "none"
    return mean_interval(restricted(result[ending].values, end)[:, 0], (0, end), certain=certain)
