"""Columns of numbers from a CSV file, as people and spreadsheets save one."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from jaxca.errors import InputError, choice, first_line, spelling

# Either mark could be a decimal point here, or could group thousands.
_GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—")


class Sheet:
    """The text under the headings, by line number. `key` heads a column that must be there."""

    def __init__(self, lines: list[str], key: str, example: str) -> None:
        top, self._separator = _header(lines, key, example)
        table = pd.read_csv(
            io.StringIO("\n" * top + "\n".join(lines[top:])),
            sep=self._separator,
            names=range(max(line.count(self._separator) for line in lines[top:]) + 1),
            skiprows=top,
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).map(str.strip)
        table.index += top + 1
        table = table[(table != "").any(axis=1)]
        headings = table.iloc[0]
        # A first column with no heading is an index, as pandas and R write one.
        unheaded = table.loc[:, headings == ""].drop(columns=0, errors="ignore")
        for line in table.index[(unheaded != "").any(axis=1)]:
            raise InputError(f"Line {line} has a value in a column with no heading.")
        self.names = [heading for heading in headings if heading]
        spelt = list(map(_plain, self.names))
        for name in (name for name in self.names if spelt.count(_plain(name)) > 1):
            raise InputError(f"Two columns are headed {name!r}.")
        self.rows = table.iloc[1:].set_axis(headings, axis=1)

    def heading(self, *choices: str) -> str | None:
        """The heading that spells the first of these that is there, with or without a unit."""
        spelt = {_plain(name): name for name in self.names}
        return next((spelt[_plain(name)] for name in choices if _plain(name) in spelt), None)

    def holding_numbers(self, names: Sequence[str]) -> list[str]:
        """Those of some columns that are more than remarks."""
        return [name for name in names if self.rows[name].str.match(r"[-+−.,]*\d").any()]

    def numbers(self, names: Sequence[str], gaps: Sequence[str] = ()) -> list[np.ndarray]:
        """Some columns. In those named in `gaps`, a missing value is NaN and not an error."""
        mark = self._decimal_mark(pd.Series(self.rows[list(names)].to_numpy().ravel(), dtype=str))
        columns = []
        for name in names:
            texts = self.rows[name]
            plain = texts.str.replace(",", ".").str.replace("−", "-")
            missing = texts.str.lower().isin(GAPS if name in gaps else ())
            foreign = texts.str.contains({",": r"\.", ".": ",", None: "[.,]"}[mark])
            for line in texts.index[~missing & (foreign | ~plain.str.fullmatch(_NUMBER))]:
                hint = " Write it with one kind of decimal mark and no thousands separator."
                raise InputError(
                    f"Line {line}: {texts[line]!r} under {name} is not a plain number."
                    + hint * bool(foreign[line])
                )
            whole = plain.str.fullmatch(r"[-+]?\d{1,18}").all()
            columns.append(np.array(plain.mask(missing, "nan").tolist(), int if whole else float))
        return columns

    def _decimal_mark(self, written: pd.Series) -> str | None:
        # A comma is the decimal mark only if some number shows it: 0,5 does, and 1,500 does not.
        decimal = written.str.fullmatch(r"[-+−]?\d*,\d+(?:[eE][-+]?\d+)?")
        if (decimal & ~written.str.fullmatch(_GROUPED % ",")).any():
            return ","
        points = written.str.contains(".", regex=False) & ~written.str.fullmatch(_GROUPED % r"\.")
        return "." if points.any() or self._separator == "," else None


@contextmanager
def opened(path: str | PathLike[str], key: str, example: str) -> Iterator[Sheet]:
    """The file's table. An error in reading or using it names the file."""
    try:
        yield Sheet(Path(path).expanduser().read_text("utf-8-sig").splitlines(), key, example)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (InputError, pd.errors.ParserError) as error:
        reason = error if isinstance(error, InputError) else first_line(error)
        raise InputError(f"{path}: {reason}") from error


def read_series(path: str | PathLike[str], column: str | None) -> list[np.ndarray]:
    """The column headed "time", and the named one or the only other."""
    with opened(path, "time", "time,value") as sheet:
        time = str(sheet.heading("time"))
        others = [name for name in sheet.names if name != time]
        if column is not None:
            return sheet.numbers([time, choice("column", column, others)])
        others = sheet.holding_numbers(others) or others
        if len(others) != 1:
            raise InputError(f"Name the column with the values. Beside time there are: {others}.")
        return sheet.numbers([time, *others])


def bare(heading: str) -> str:
    """A heading without any unit in brackets."""
    return re.sub(r"(?<=\S)\s*[(\[].*[)\]]$", "", heading)


def _plain(heading: str) -> str:
    return spelling(bare(heading))


def _header(lines: list[str], key: str, example: str) -> tuple[int, str]:
    """The line with the headings, which may be under a title, and what separates them."""
    for number, line in enumerate(lines):
        for separator in "\t;,|" if key in line.lower() else "":
            headings = [_plain(part.strip().strip('"').strip()) for part in line.split(separator)]
            if key in headings and len(headings) > 1:
                return number, separator
    raise InputError(f'No line has the heading "{key}" beside another, as in: {example}')
