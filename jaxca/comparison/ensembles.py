"""The mean of a variable in a result of `simulate`, with its interval."""

import numpy as np
import xarray as xr

from jaxca.comparison.estimates import UNLIMITED, Estimate, mean_interval
from jaxca.comparison.variance import LEVELS, is_certain


def final_mean(result: xr.Dataset, name: str) -> Estimate:
    """Over the realizations, at the last time."""
    final = result[name].isel(time=-1)
    random = [level for level in LEVELS if level in result.attrs.get("random_levels", LEVELS)]
    certain = is_certain(random, final["time"].item())
    limits = tuple(final.attrs.get("limits", UNLIMITED))
    return mean_interval(np.asarray(final, float), limits, certain=certain)
