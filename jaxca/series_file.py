"""An input series from a CSV file."""

import io
import re
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from jaxca.errors import InputError, choice, first_line, spelling

# Either mark could be a decimal point here, or could group thousands.
_GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"
_TIME = re.compile(r"time\s*([(\[].*[)\]])?", re.IGNORECASE)


def read_columns(path: str | PathLike[str], column: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The column headed "time", and the named one or the only other."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        return _interpret(text.splitlines(), column)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (InputError, pd.errors.ParserError) as error:
        reason = error if isinstance(error, InputError) else first_line(error)
        raise InputError(f"{path}: {reason}") from error


def _interpret(lines: list[str], column: str | None) -> tuple[np.ndarray, np.ndarray]:
    top, separator = _header(lines)
    table = pd.read_csv(
        io.StringIO("\n" * top + "\n".join(lines[top:])),
        sep=separator,
        names=range(max(line.count(separator) for line in lines[top:]) + 1),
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
    for line in table.index[
        (table.loc[:, headings == ""].drop(columns=0, errors="ignore") != "").any(axis=1)
    ]:
        raise InputError(f"Line {line} has a value in a column with no heading.")
    names = [heading for heading in headings if heading]
    for name in (name for name in names if list(map(spelling, names)).count(spelling(name)) > 1):
        raise InputError(f"Two columns are headed {name!r}.")
    time = next(filter(_TIME.fullmatch, names))
    others = [name for name in names if name != time]
    rows = table.iloc[1:].set_axis(headings, axis=1)
    if column is None and len(others) > 1:
        # A column of remarks cannot be the one that is meant.
        others = [name for name in others if rows[name].str.match(r"[-+−.,]*\d").any()] or others
    if column is None and len(others) != 1:
        raise InputError(f"Name the column with the values. Beside time there are: {others}.")
    wanted = [time, others[0] if column is None else choice("column", column, others)]
    times, values = (_numbers(rows[name], rows[wanted], separator) for name in wanted)
    return times, values


def _header(lines: list[str]) -> tuple[int, str]:
    """The line with the headings, which may be under a title, and what separates them."""
    for number, line in enumerate(lines):
        for separator in "\t;,|":
            headings = [
                heading.strip().strip('"').strip().lower() for heading in line.split(separator)
            ]
            if any(map(_TIME.fullmatch, headings)) and len(headings) > 1:
                return number, separator
    raise InputError('No line has the heading "time" beside another, as in: time,value')


def _numbers(texts: pd.Series, evidence: pd.DataFrame, separator: str) -> np.ndarray:
    # A comma is the decimal mark only if some number shows it: 0,5 does, and 1,500 does not.
    written = evidence.to_numpy().ravel()
    commas = any(
        re.fullmatch(r"[-+]?\d*,\d+([eE][-+]?\d+)?", text)
        and not re.fullmatch(_GROUPED % ",", text)
        for text in written
    )
    points = any("." in text and not re.fullmatch(_GROUPED % r"\.", text) for text in written)
    mark = "," if commas else "." if points or separator == "," else None
    numbers = []
    for line, text in texts.items():
        foreign = any(other in text for other in ",." if other != mark)
        number = pd.to_numeric(text.replace(",", ".").replace("−", "-"), errors="coerce")
        if foreign or not np.isfinite(number):
            hint = " Write it with one kind of decimal mark and no thousands separator." * foreign
            raise InputError(
                f"Line {line}: {text!r} under {texts.name} is not a plain number.{hint}"
            )
        numbers.append(
            number
            if isinstance(number, int | np.integer)
            else float(text.replace(",", ".").replace("−", "-"))
        )
    return np.array(numbers)
