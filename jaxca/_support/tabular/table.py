"""Columns of numbers and times under headings, from a file or from memory."""

import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxca._support import checks
from jaxca._support.tabular import dates, headings
from jaxca.errors import InputError, first_line, spelling

_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—")
#: How a number or a date begins.
VALUE = r"[-+−.,]*\d|[A-Za-z]{3,9}[-. ]+\d+[-, ]+\d"
_DATE = r"\d{1,4}[-./ ](?:\d\d?|[A-Za-z]{3,9})[-./ ]\d\d?(?:\d\d)?(?:$|[ T])|\d\d?:\d\d|[A-Za-z]"
# A year and a week, or a year, a month and a day.
_CALENDAR_CODE = r"(?:19|20)\d\d(?:[0-5]\d|[01]\d[0-3]\d)"
# Either mark could be a decimal point here, or could group thousands.
_GROUPED = r"[-+−]?[1-9]\d{0,2}[.,]\d{3}"


class Table:
    """Rows under headings. A column with the heading "" holds the labels of the rows."""

    def __init__(self, rows: pd.DataFrame, row_name: str, usual_mark: str | None) -> None:
        """Errors name a row by `row_name` and its index. `usual_mark` decides what 1.500 means."""
        self.rows = rows
        self._row_name = row_name
        self._usual_mark = usual_mark
        self.names = [heading for heading in rows.columns if heading]
        repeated = pd.Index(map(spelling, self.names)).duplicated(keep=False)
        if repeated.any():
            raise InputError(f"Two columns are headed {self.names[repeated.argmax()]!r}.")

    @classmethod
    def of(cls, columns: object) -> "Table":
        """From a DataFrame, or whatever makes one."""
        try:
            frame = pd.DataFrame(columns)
        except ValueError as error:
            raise InputError(f"The data do not make a table: {first_line(error)}") from error
        if frame.index.names == [None] and not pd.api.types.is_numeric_dtype(frame.index):
            frame = frame.rename_axis("date" if _holds_dates(frame.index) else "")
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        frame = frame.reset_index(levels).reset_index(drop=True).dropna(how="all")
        return cls(frame.rename(columns=lambda heading: str(heading).strip()), "Row", ".")

    def error(self, row: int, cause: str) -> InputError:
        return InputError(f"{self._row_name} {row}: {cause}")

    def heading(self, *choices: str) -> str | None:
        """The heading that spells the first of these that is there, with or without a unit."""
        for wanted in choices:
            for spell in (spelling, headings.name):
                found = [name for name in self.names if spell(name) == spell(wanted)]
                if len(found) > 1:
                    raise InputError(f"Two columns are headed {wanted!r}: {' and '.join(found)}.")
                if found:
                    return found[0]
        return None

    def required(self, name: str) -> str:
        found = self.heading(name)
        if found is None:
            raise InputError(f"There is no column {name!r}. The columns are {self.names}.")
        return found

    def time_heading(self, ignored: Collection[str] = ()) -> str | None:
        """The column headed "time", or else the one whose heading or type says that it is."""
        if self.heading("time"):
            return self.heading("time")
        names = [name for name in self.names if name not in ignored]
        found = [name for name in names if headings.name(name) in headings.TIMES]
        # Days may be names of weekdays, and T may be a temperature.
        found = [name for name in found if self.texts(name).str.match(VALUE).any()] or found
        found = [name for name in found if headings.name(name) != "t"] or found
        found = found or [name for name in names if _holds_dates(self.rows[name])]
        for other in found[1:]:
            if not np.array_equal(self.columns(found[0])[0], self.columns(other)[0]):
                raise InputError(
                    f"Both {found[0]!r} and {other!r} could be the time, and they differ. Head "
                    'the right one "time".'
                )
        if found and headings.name(found[0]) in headings.DAYS_AND_WEEKS:
            self._refuse_calendar(found[0])
        return found[0] if found else None

    def _refuse_calendar(self, name: str) -> None:
        """Days of a month, weeks of a year and codes such as 202053 do not measure time."""
        if self.holds_dates(name):
            return
        advice = 'Give dates, or the time since the start under the heading "time".'
        coded = self.texts(name).str.fullmatch(_CALENDAR_CODE)
        if coded.any() and coded.all():
            raise self._not_a("time since the start", name, coded.idxmax(), f" {advice}")
        for period in filter(None, map(self.heading, ("month", "year"))):
            periods = self.texts(period).to_numpy()
            (times,) = self.columns(name)
            restarts = (periods[1:] != periods[:-1]) & (np.diff(times) < 0)
            if restarts.any():
                row = self.rows.index[restarts.argmax() + 1]
                raise self.error(row, f"{name} starts again with a new {period}. {advice}")

    def texts(self, name: str) -> pd.Series:
        column = self.rows[name]
        return column.astype(str).where(column.notna(), "").str.strip()

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is more than remarks, flags or dates."""
        if self.rows[name].dtype.kind in "biufmM":
            return self.rows[name].dtype.kind in "iuf" and self.rows[name].notna().any()
        texts = self.texts(name)
        texts = texts[~texts.str.lower().isin(_GAPS)]
        if pd.to_numeric(_plain(texts), errors="coerce").notna().any():
            return True
        return not texts.empty and (texts.str.match(VALUE) & ~texts.str.match(_DATE)).all()

    def holds_dates(self, name: str) -> bool:
        if _holds_dates(self.rows[name]) or headings.name(name) in headings.DATES:
            return True
        texts = self.texts(name)
        return bool((texts.str.match(VALUE) & texts.str.match(_DATE))[:1].any())

    def denominator(self, name: str) -> int:
        """What the numbers in a column were written as parts of: 100 for per cent."""
        if self.rows[name].dtype.kind == "O" and self.texts(name).str.endswith("%").any():
            return 100
        return headings.denominator(name)

    def columns(
        self, time: str | None, names: Sequence[str] = (), gaps: bool = False
    ) -> list[np.ndarray]:
        """The times, unless that is None, and some columns of numbers. `gaps` allows NaN there."""
        dated = time is not None and self.holds_dates(time)
        mark = self._decimal_mark(names if time is None or dated else [time, *names])
        values = [self._numbers(name, mark, gaps) for name in names]
        if time is None:
            return values
        return [self._days(time) if dated else self._numbers(time, mark, False), *values]

    def _numbers(self, name: str, mark: str | None, gaps: bool) -> np.ndarray:
        column = self.rows[name].astype(object).infer_objects()
        parts = self.denominator(name)
        if column.dtype.kind not in "biuf":
            column = self._parsed(name, mark, gaps)
        wrong = np.isinf(column) | (column.isna() & (not gaps))
        if wrong.any():
            raise self._not_a("finite number", name, wrong.idxmax())
        return column.to_numpy() if parts == 1 else column.to_numpy() / parts

    def _parsed(self, name: str, mark: str | None, gaps: bool) -> pd.Series:
        texts = self.texts(name)
        missing = texts.str.lower().isin(_GAPS if gaps else ())
        foreign = texts.str.contains({",": r"\.", ".": ",", None: "[.,]"}[mark])
        plain = _plain(texts).mask(missing, "nan")
        numbers = pd.to_numeric(plain, errors="coerce")
        wrong = ~missing & (numbers.isna() | foreign)
        if wrong.any():
            row = wrong.idxmax()
            advice = " Write it with one kind of decimal mark and no thousands separator."
            raise self._not_a("plain number", name, row, advice if foreign[row] else "")
        percentages = texts.str.endswith("%")
        if percentages.any() and not (percentages | missing).all():
            raise self._not_a("percentage like the others", name, (percentages | missing).idxmin())
        # The floats of `to_numeric` can be off in their last digit.
        return numbers if numbers.dtype.kind == "i" else plain.astype(object).astype(float)

    def _decimal_mark(self, names: Sequence[str]) -> str | None:
        """The mark that some number shows: 0,5 shows a comma, and 1,500 shows nothing."""
        written = [self.texts(name) for name in names if self.rows[name].dtype.kind == "O"]
        if not written:
            return self._usual_mark
        texts = pd.concat(written).str.rstrip("% ")
        texts = texts[~texts.str.fullmatch(_GROUPED)]
        if texts.str.fullmatch(r"[-+−]?\d*,\d+(?:[eE][-+]?\d+)?").any():
            return ","
        return "." if texts.str.contains(".", regex=False).any() else self._usual_mark

    def first_date(self, name: str) -> str | None:
        """The date that is time 0 in a column of times, unless it holds numbers or durations."""
        if not self.holds_dates(name) or self.rows.empty:
            return None
        earliest = self._moments(name).min()
        return dates.as_text(earliest) if isinstance(earliest, pd.Timestamp) else None

    def _days(self, name: str) -> np.ndarray:
        if self.rows.empty:
            return np.zeros(0)
        moments = self._moments(name)
        return dates.in_days(moments if moments.dtype.kind == "m" else moments - moments.min())

    def _moments(self, name: str) -> pd.Series:
        """A column as timestamps, or as durations."""
        column = self.rows[name]
        if column.isna().any():
            raise self._not_a("time", name, column.isna().idxmax())
        if pd.api.types.infer_dtype(column).startswith("timedelta"):
            return pd.to_timedelta(column)
        if isinstance(column.dtype, pd.PeriodDtype):
            return column.dt.start_time
        texts = self.texts(name)
        readings = dates.readings(texts)
        whole = [reading for reading in readings if reading.notna().all()]
        if not whole:
            row = max((reading.isna().idxmax() for reading in readings), default=texts.index[0])
            advice = ' Write dates as in 2020-03-14, or numbers under the heading "time".'
            raise self._not_a("date", name, row, advice)
        for other in whole[1:]:
            if not other.equals(whole[0]):
                row = (other != whole[0]).idxmax()
                raise self.error(
                    row,
                    f"{texts[row]!r} under {name} is ambiguous: it could be "
                    f"{whole[0][row]:%Y-%m-%d} or {other[row]:%Y-%m-%d}. Write dates in that form.",
                )
        return whole[0]

    def _not_a(self, kind: str, name: str, row: int, advice: str = "") -> InputError:
        return self.error(row, f"{self.texts(name)[row]!r} under {name} is not a {kind}.{advice}")


def as_times(values: Any) -> tuple[Any, str | None]:
    """Dates as days from the first, with that date, and durations as days. The rest passes."""
    if not pd.api.types.is_list_like(values) or getattr(values, "ndim", 1) != 1:
        return values, None
    if checks.is_traced(values) or getattr(getattr(values, "dtype", None), "kind", "O") in "biuf":
        return values, None
    table = Table(pd.DataFrame({"time": pd.Index(values)}), "Row", ".")
    if not table.holds_dates("time"):
        return values, None
    return table.columns("time")[0], table.first_date("time")


def _holds_dates(column: object) -> bool:
    """Whether the type is one of dates or durations."""
    return pd.api.types.infer_dtype(column).startswith(("date", "timedelta", "period"))


def _plain(texts: pd.Series) -> pd.Series:
    """Numbers as pandas reads them: in ASCII digits, with a decimal point and no per cent sign."""
    if not "".join(texts).isascii():
        texts = texts.map(lambda text: "".join(str(unicodedata.decimal(c, c)) for c in text))
    return texts.str.replace(",", ".").str.replace("−", "-").str.rstrip("% ")
