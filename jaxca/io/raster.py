"""ESRI ASCII rasters: a header of keywords and numbers, then the values from the top row down."""

import gzip
import math
import re
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxca._support import memory
from jaxca.errors import InputError, NotSupportedError
from jaxca.io.lines import naming_errors

if TYPE_CHECKING:
    import xarray as xr

#: The most text in a raster, once it is unzipped.
MAX_BYTES = 2**28
# Each word becomes an object of Python's.
_MEMORY_A_BYTE = 32

#: Other spellings that programs write. A key is in lower case, without underscores.
_SYNONYMS = {
    "xllcentre": "xllcenter",
    "yllcentre": "yllcenter",
    "nodata": "nodatavalue",
    "xdim": "dx",
    "ydim": "dy",
}
_KEYS = {"ncols", "nrows", "xllcorner", "yllcorner", "cellsize", *_SYNONYMS.values()}
_USUAL_NODATA = -9999.0
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
_NAN = re.compile(r"[-+]?nan", re.IGNORECASE)
#: 1,234 is a little over one, or over a thousand.
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")

#: A line's number, and its words.
_Line = tuple[int, list[str]]


def read_raster(path: str | PathLike[str]) -> "xr.DataArray":
    """An ESRI ASCII raster (.asc, or .asc.gz) along `y` and `x`, with NaN where it has no data.

    Row 0 is the northernmost. The coordinates are those of the centres of the cells.
    """
    if not isinstance(path, str | PathLike):
        raise InputError(f"read_raster takes the path of a file, not {type(path).__name__}.")
    file = Path(path).expanduser()
    with naming_errors(file):
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise NotSupportedError(f"It has more than the limit of {MAX_BYTES:,} bytes of text.")
        memory.require(_MEMORY_A_BYTE * len(content), "Reading it", "Crop it, or make it coarser.")
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        try:
            text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
        except UnicodeDecodeError as error:
            raise InputError("It is not UTF-8 text. Export it as an ESRI ASCII raster.") from error
        return parse_raster(text)


def parse_raster(text: str) -> "xr.DataArray":
    import xarray as xr

    numbered = enumerate(map(str.split, text.splitlines()), 1)
    lines = [(number, words) for number, words in numbered if words]
    header = _header(lines)
    body = lines[len(header) :]
    numbers = _numbers(list(header.values()), body)
    known = {key: numbers[words[0]] for key, (_, words) in header.items()}
    shape = _side(known, "nrows"), _side(known, "ncols")
    _check_count(body, shape)
    values = np.array([numbers[word] for _, words in body for word in words]).reshape(shape)
    values[_is_nodata(values, known.get("nodatavalue", _USUAL_NODATA))] = np.nan
    centres = {"y": _centres(known, "y", shape[0])[::-1], "x": _centres(known, "x", shape[1])}
    return xr.DataArray(values, centres, ("y", "x"))


def _header(lines: list[_Line]) -> dict[str, _Line]:
    """The line of each keyword, with only its value."""
    header: dict[str, _Line] = {}
    for number, (first, *rest) in lines:
        if not first[0].isalpha() or _NAN.fullmatch(first):
            break
        key = first.lower().replace("_", "")
        key = _SYNONYMS.get(key, key)
        if key not in _KEYS:
            raise InputError(
                f"Line {number} begins with {first[:20]!r}, which is neither a number nor a "
                "keyword of an ESRI ASCII raster, such as ncols, nrows or NODATA_value."
            )
        if key in header:
            raise InputError(f"Line {number} gives {first} for the second time.")
        if len(rest) != 1:
            raise InputError(f"Line {number} must have one number after {first}.")
        header[key] = number, rest
    if not {"ncols", "nrows"} <= header.keys():
        raise InputError("An ESRI ASCII raster begins with lines for ncols and nrows.")
    return header


def _numbers(header: list[_Line], body: list[_Line]) -> dict[str, float]:
    """What each distinct word stands for."""
    lines = header + body
    words = dict.fromkeys(word for _, own in lines for word in own)

    def error(word: str, problem: str) -> InputError:
        number = next(number for number, own in lines if word in own)
        return InputError(f"Line {number} has {word[:20]!r}, which {problem}")

    numbers = {}
    for word in words:
        if not _NUMBER.fullmatch(word) and not _NAN.fullmatch(word):
            raise error(word, "is not a number. Spaces must separate the values.")
        numbers[word] = float(word.replace(",", "."))
        if math.isinf(numbers[word]):
            raise error(word, "is too large.")
    commas = [word for word in words if "," in word]
    if commas and all(map(_MAY_BE_THOUSANDS.fullmatch, commas)):
        raise error(commas[0], "may have a decimal comma or thousands. Write it with neither.")
    values = {word for _, own in body for word in own}
    if values.intersection(commas) and any("." in word for word in values):
        stray = next(word for word in commas if word in values)
        raise error(stray, "has a comma, while other values have a point. Use one decimal mark.")
    return numbers


def _side(known: dict[str, float], key: str) -> int:
    if not (known[key] >= 1 and known[key].is_integer()):
        raise InputError(f"{key} must be a whole number of at least 1, not {known[key]:g}.")
    return int(known[key])


def _check_count(body: list[_Line], shape: tuple[int, int]) -> None:
    """The format lets a row go on over several lines, so the lines themselves say little."""
    rows, columns = shape
    lengths = [len(words) for _, words in body]
    if len(body) == rows and set(lengths) != {columns}:
        number, words = next(line for line in body if len(line[1]) != columns)
        raise InputError(f"Line {number} has {len(words):,} values, but ncols is {columns:,}.")
    if sum(lengths) != rows * columns:
        raise InputError(
            f"There are {sum(lengths):,} values, but {rows:,} rows of {columns:,} columns need "
            f"{rows * columns:,}."
        )
    if rows != columns and min(shape) > 1 and lengths == [rows] * columns:
        raise InputError(
            f"There are {columns:,} lines of {rows:,} values, but ncols is {columns:,} and nrows "
            f"is {rows:,}. The two seem to be swapped."
        )


def _is_nodata(values: np.ndarray, nodata: float) -> np.ndarray:
    # Programs write the extreme 32-bit float with more digits in the header than in the rows.
    tolerance = 1e-5 if abs(nodata) > 1e30 else 0
    return np.isclose(values, nodata, rtol=tolerance, atol=0)


def _centres(known: dict[str, float], axis: str, count: int) -> np.ndarray:
    """From the west or the south. With no origin or cell size in the header they are 0 and 1."""
    step = known.get(f"d{axis}", known.get("cellsize", 1.0))
    if not step > 0:
        raise InputError(f"The size of a cell must be more than 0, not {step:g}.")
    corner, centre = f"{axis}llcorner", f"{axis}llcenter"
    if corner in known and centre in known:
        raise InputError(f"The header gives both {corner} and {centre}.")
    first = known.get(centre, known.get(corner, 0.0) + step / 2)
    if math.isnan(first):
        raise InputError(f"The origin along {axis} must be a number.")
    return first + step * np.arange(count)
