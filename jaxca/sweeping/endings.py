"""What a sweep keeps and gives of the times at which its runs stop."""

import numpy as np

from jaxca.comparison import censoring
from jaxca.simulation.simulator import ABSORPTION_TIME, STOPPING_TIME
from jaxca.sweeping.schema import Definition

RESTRICTED, SURVIVAL = "_restricted", "_survival"


def name_in(study: Definition) -> str | None:
    """The name of the time at which the runs stop, if they may stop before the end."""
    if "stop_when" in study:
        return STOPPING_TIME
    return ABSORPTION_TIME if study["stop_at_absorption"] else None


def summarized(name: str, ending_times: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
    """Values whose means are the restricted mean and the survival curve, which is along `times`.

    They follow from the ending times, so only a store that keeps no runs holds their moments.
    """
    return {
        name + RESTRICTED: censoring.restricted(ending_times, times[-1])[..., 0],
        name + SURVIVAL: censoring.survival(ending_times, times),
    }


def quartiles(name: str, ending_times: np.ndarray, present: np.ndarray) -> dict[str, np.ndarray]:
    """For each point, of the runs that are `present`. NaN if too few of them have stopped."""
    found = {f"{name}_{key}": np.full(len(present), np.nan) for key in censoring.QUARTILES}
    for point in np.flatnonzero(present.reshape(len(present), -1).any(1)):
        for key, share in censoring.QUARTILES.items():
            found[f"{name}_{key}"][point] = censoring.quantile(
                ending_times[point][present[point]], share
            )
    return found
