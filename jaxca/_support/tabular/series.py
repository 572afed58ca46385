"""The times and values of a series from a file."""

from os import PathLike

import numpy as np
import pandas as pd

from jaxca._support.tabular import headings, text_file
from jaxca.errors import InputError, choice

_ADVICE = "Head the columns as in time,value or date,value, or name the column of times with time=."


def read_series(
    path: str | PathLike[str], column: str | None, time: str | None
) -> tuple[np.ndarray | pd.DatetimeIndex, np.ndarray]:
    """The times or dates, and the named column or the only other that holds numbers."""
    with text_file.opened(path, [time] if time else headings.TIMES, _ADVICE) as table:
        if column is not None:
            column = table.heading(str(column)) or choice("column", column, table.names)
        time = table.heading(time) if time else table.time_heading([column] if column else [])
        if time is None or time == column:
            raise InputError(f"The column {column} cannot give both the times and the values.")
        if column is None:
            others = [name for name in table.names if name != time]
            others = [name for name in others if table.holds_numbers(name)] or others
            if len(others) != 1:
                raise InputError(
                    f"Name the column with the values. Beside {time} there are: {others}."
                )
            (column,) = others
        times, values = table.columns(time, [column])
        if (first := table.first_date(time)) is None:
            return times, values
        return pd.Timestamp(first) + pd.to_timedelta(times, unit="D").round("us"), values
