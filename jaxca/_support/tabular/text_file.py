"""The table in a text file, as people, spreadsheets and other programs save one."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

from jaxca._support.tabular import headings
from jaxca._support.tabular.table import VALUE, Table
from jaxca.errors import InputError, first_line

_SEPARATORS = "\t;,| "


@contextmanager
def opened(path: str | PathLike[str], keys: Sequence[str], advice: str) -> Iterator[Table]:
    """The table that has one of `keys` as a heading. An error in using it names the file.

    `advice` ends the error for a file that has no such heading.
    """
    try:
        lines = Path(path).expanduser().read_text("utf-8-sig").splitlines()
        found = _heading_row(lines, [headings.name(key) for key in keys])
        if found is None:
            raise InputError(f'No line has the heading "{keys[0]}" beside another. {advice}')
        yield _table(lines, *found)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (InputError, csv.Error, pd.errors.ParserError) as error:
        reason = error if isinstance(error, InputError) else first_line(error)
        raise InputError(f"{path}: {reason}") from error


def _heading_row(lines: list[str], keys: list[str]) -> tuple[int, str] | None:
    """The line with the headings, and what separates them.

    A title or a note above the table may hold a key too, so the best line is one with a value
    under its key, and then that with the most preferred key.
    """
    words = "|".join(re.escape(key).replace(r"\-", r"[-_\s]+") for key in keys)
    mentions_key = re.compile(rf"(?<!\w)(?:{words})(?!\w)", re.IGNORECASE).search
    filled = [number for number, line in enumerate(lines) if line.strip(_SEPARATORS)]
    candidates = []
    for number, following in zip(filled, [*filled[1:], *filled[-1:]], strict=True):
        if not mentions_key(lines[number]):
            continue
        for order, separator in enumerate(_SEPARATORS):
            names = list(map(headings.name, _cells(_uncommented(lines[number]), separator)))
            key = next((key for key in keys if key in names), None)
            if key is None or len(names) < 2:
                continue
            below = _cells(lines[following], separator)[names.index(key) :]
            has_value = bool(below and re.match(VALUE, below[0]))
            candidates.append((not has_value, separator == " ", keys.index(key), number, order))
    if not candidates:
        return None
    *_, number, order = min(candidates)
    return number, _SEPARATORS[order]


def _uncommented(line: str) -> str:
    """NumPy and gnuplot write the headings as a comment."""
    return re.sub(r'^#\s*(?=[\w"\[])', "", line)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        # A unit belongs to the heading before it.
        line = re.sub(r"\s+(?=\()", "", " ".join(line.split()))
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _table(lines: list[str], top: int, separator: str) -> Table:
    names = _cells(_uncommented(lines[top]), separator)
    body = lines[top + 1 :]
    if separator == " ":
        body = [" ".join(line.split()) for line in body]
    width = max([len(names), *(line.count(separator) + 1 for line in body)])
    rows = pd.read_csv(
        # Blank lines stand for those above, so that pandas' errors give the file's line numbers.
        io.StringIO("\n" * (top + 1) + "\n".join(body)),
        sep=separator,
        names=range(width),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).map(str.strip)
    rows.index += 1
    rows = rows[(rows != "").any(axis=1)]
    if separator == " ":
        names = _spaced_headings(names, rows, body)
    # A first column with no heading holds the labels of the rows, as pandas and R write them.
    kept = [0, *(place for place, name in enumerate(names) if place and name)]
    stray = (rows.drop(columns=kept) != "").any(axis=1)
    if stray.any():
        raise InputError(f"Line {stray.idxmax()} has a value in a column with no heading.")
    rows = rows[kept].set_axis([names[place] for place in kept], axis=1)
    return Table(rows, "Line", "." if separator == "," else None)


def _spaced_headings(names: list[str], rows: pd.DataFrame, body: list[str]) -> list[str]:
    """Between spaces an empty cell leaves no trace, so every row must be full."""
    counts = (rows != "").sum(axis=1)
    if (counts == len(names) + 1).all() and all(line[0] == '"' for line in body if line):
        # R's write.table gives the labels of the rows no heading.
        return ["", *names]
    if (counts < len(names)).any():
        raise InputError(
            f"Line {(counts < len(names)).idxmax()} has fewer values than the {len(names)} "
            "headings. Between spaces, write NA for a missing value, and quote a heading of "
            "several words."
        )
    return names
