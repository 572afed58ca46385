"""Dates as times: the days since the first of them."""

import itertools

import numpy as np
import pandas as pd

_UTC_OFFSET = r"(?<=:\d\d)(\.\d+)?\s*(?:Z|[-+]\d\d:?\d\d)$"
_DAY_AND_MONTH = ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d")
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def readings(texts: pd.Series) -> list[pd.Series]:
    """The dates under each format that fits the first text, with NaT where it does not fit."""
    # pandas would take "today" for a date, and 2020 for its first day.
    texts = texts.where(texts.str.contains(r"\d.{5}|.{5}\d"), "")
    if texts.iloc[0][:4].isdigit():
        return [_year_first(texts)]
    formats = [f"{order} {year}" for order in _DAY_AND_MONTH for year in ("%Y", "%y")]
    if "-" in texts.iloc[0]:
        formats.append("%y %m %d")
    spaced = texts.str.replace(r"[-./,\s]+", " ", regex=True)
    return [
        pd.to_datetime(spaced, format=day + clock, errors="coerce")
        for day, clock in itertools.product(formats, _CLOCKS)
        if pd.notna(pd.to_datetime(spaced.iloc[0], format=day + clock, errors="coerce"))
    ]


def _year_first(texts: pd.Series) -> pd.Series:
    def parsed(written: pd.Series) -> pd.Series:
        return pd.to_datetime(written, format="ISO8601", errors="coerce", utc=True)

    # Daily records are whole days apart, even across a change to summer time.
    local = parsed(texts.str.replace(_UTC_OFFSET, r"\1", regex=True))
    return local if local.dt.time.nunique() == 1 else parsed(texts)


def in_days(spans: pd.Series) -> np.ndarray:
    return (spans / pd.Timedelta(days=1)).to_numpy(float)


def as_text(moment: pd.Timestamp) -> str:
    return moment.tz_localize(None).isoformat().removesuffix("T00:00:00")


def days_between(earlier: str, later: str) -> float:
    return (pd.Timestamp(later) - pd.Timestamp(earlier)) / pd.Timedelta(days=1)
