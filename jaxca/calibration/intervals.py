"""The stretch of time that each row of a column of new cases covers."""

from typing import Literal

import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError, choice

#: A length of time, the time since the previous row, or running totals.
Interval = float | Literal["previous", "cumulative"]
# Counts that rise so often and never fall are more likely to be running totals.
_RISES = 5
_ROUNDING = 1e-9


def checked(interval: object) -> Interval | None:
    if interval is None:
        return None
    if isinstance(interval, str):
        word = choice("interval", interval, ("previous", "cumulative"))
        return "previous" if word == "previous" else "cumulative"
    length = float(checks.parameter("interval", interval, 0))
    if length == 0:
        raise InputError("interval must be above 0: it is the time that one count covers.")
    return length


def inferred(name: str, times: np.ndarray, counts: np.ndarray) -> Interval:
    """The interval, if the column leaves no doubt about it. `counts` lies along (run, time)."""
    filled = np.isfinite(counts).any(0)
    changes = np.diff(counts[:, filled], axis=1)
    from_zero = times[0] == 0 and np.all(counts[:, 0] == 0)
    if not (changes < 0).any() and (changes > 0).sum() >= (2 if from_zero else _RISES):
        raise InputError(
            f"The numbers under {name} never fall, so they may be running totals. If they are, "
            "give interval='cumulative'. If they are new cases, give the time that each covers, as "
            f"in interval={np.diff(times[filled]).min():g}."
        )
    if len(times) == 1:
        return "previous"
    spacings = np.diff(times)
    closest = np.diff(times[filled]).min(initial=times[-1])
    if np.ptp([*spacings, closest]) > _ROUNDING * times[-1]:
        raise InputError(
            f"The counts under {name} are not in evenly spaced rows, so it is not clear what time "
            f"each covers. If each covers the same, give it, as in interval={closest:g}. If each "
            "covers all the time since the previous row, give interval='previous'."
        )
    return float(spacings.mean())


def lead(name: str, counts: np.ndarray, interval: Interval) -> float:
    """How long before the first date the run must start, for the first row to have its interval."""
    is_empty = np.isnan(counts[:, 0]).all()
    if interval == "cumulative" or (interval == "previous" and is_empty):
        return 0
    # An empty cell may be a count that is missing, or the day on which the run starts.
    if interval == "previous" or is_empty:
        reason = "is empty" if is_empty else "has no previous row"
        raise InputError(
            f"The first count under {name} {reason}, so it is not clear when the run starts. Give "
            "that date, as in start='2020-03-01'."
        )
    return interval


def new_cases(
    name: str, times: np.ndarray, counts: np.ndarray, has_row: np.ndarray, interval: Interval
) -> tuple[np.ndarray, np.ndarray]:
    """The new cases along (run, time), and when the interval that ends at each time begins."""
    if interval == "cumulative":
        return _differences(name, times, counts)
    if interval == "previous":
        if (np.isfinite(counts[:, 1:]) & ~has_row[:, :-1]).any():
            raise InputError(
                f"The replicates have rows at different times, so their counts under {name} cover "
                "different intervals. With interval='previous' they must have the same rows."
            )
        begins = np.append(0, times[:-1])
    else:
        begins = _earlier_by(interval, times)
    counts = np.where((times == 0) & (counts == 0), np.nan, counts)
    filled = np.isfinite(counts).any(0)
    early = filled & ((begins < 0) | (times == 0))
    if early.any():
        raise InputError(
            f"The count under {name} at time {times[early][0]:g} covers time before the run "
            "starts, since a row's time is the end of its interval. If your times mark the "
            "beginnings, add the interval to them. If the run starts with those cases, leave that "
            "count empty."
        )
    if np.any(begins[filled][1:] < times[filled][:-1]):
        raise InputError(
            f"With interval={interval:g} the counts under {name} overlap, and share cases. Keep "
            "rows that are at least that far apart."
        )
    return counts, np.where(filled, begins, 0)


def _earlier_by(length: float, times: np.ndarray) -> np.ndarray:
    """Free of rounding, since a step that ends just after a time belongs to the next interval."""
    begins, known = times - length, np.append(0, times)
    nearest = known[np.searchsorted(known, begins - _ROUNDING * length).clip(0, len(times))]
    return np.where(np.abs(nearest - begins) <= _ROUNDING * length, nearest, begins.round(12))


def _differences(name: str, times: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of running totals. One at time 0 is from before the run, and otherwise they start at 0."""
    filled = np.flatnonzero(np.isfinite(totals).any(0))
    counts, begins = np.full(totals.shape, np.nan), np.zeros(len(times))
    counts[:, filled] = np.diff(totals[:, filled], axis=1, prepend=0)
    counts[:, times == 0] = np.nan
    begins[filled[1:]] = times[filled[:-1]]
    if (counts < 0).any():
        raise InputError(
            f"The running total under {name} falls at time {times[(counts < 0).any(0)][0]:g}. "
            "Correct it, or leave the totals that were too high empty."
        )
    return counts, begins
