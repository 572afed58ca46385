"""ESRI ASCII rasters, in the forms in which programs and people write them."""

import gzip
import random

import numpy as np
import pytest

from jaxca.errors import InputError
from jaxca.io.raster import parse_raster, read_raster

LAKE = """ncols 3
nrows 2
xllcorner 100
yllcorner 200.5
cellsize 10
NODATA_value -1
1 -1 2.5
0 4 -1
"""


def test_rows_run_from_the_north_and_coordinates_are_centres():
    raster = parse_raster(LAKE)
    np.testing.assert_array_equal(raster, [[1, np.nan, 2.5], [0, 4, np.nan]])
    assert raster.dims == ("y", "x")
    assert raster["x"].values.tolist() == [105, 115, 125]
    assert raster["y"].values.tolist() == [215.5, 205.5]


def _written(rng):
    """The bytes of a random raster in a random style, its values, and its first centre."""
    rows, columns = rng.randint(1, 5), rng.randint(1, 5)
    choices = [0, 1, 7, -3, 0.25, -12.5, 1e-7, 2.5e10, np.nan, np.nan]
    values = np.array([[rng.choice(choices) for _ in range(columns)] for _ in range(rows)])
    # What the header says of NODATA, if anything, and what the rows then hold.
    declared, nodata = rng.choice(
        [
            (None, "-9999"),
            ("-9999", "-9999.0"),
            ("255", "255"),
            ("nan", "NaN"),
            ("-3.4028234663852886e+38", "-3.402823e+38"),
        ]
    )
    centred = rng.choice(["center", "centre", None])
    header = {"ncols": columns, "nrows": rows}
    header |= {f"xll{centred or 'corner'}": -4.5, f"yll{centred or 'corner'}": 8}
    header |= rng.choice([{"cellsize": 0.5}, {"dx": 0.5, "dy": 2}])
    header |= {rng.choice(["NODATA_value", "nodata"]): declared} if declared else {}
    case, mark = rng.choice([str.lower, str.upper, str.title]), rng.choice(".,")
    gap = rng.choice([" ", "   ", "\t"])
    lines = [f"{case(key)}{gap}{value}" for key, value in header.items()]
    rng.shuffle(lines)
    words = [nodata if np.isnan(value) else f"{value:g}" for value in values.ravel()]
    width = rng.choice([columns, columns, 1, len(words)])
    lines += [gap.join(words[n : n + width]) for n in range(0, len(words), width)]
    ending = rng.choice(["\n", "\r\n", "\r", " \n\n"])
    text = ending.join(rng.choice(["", " "]) + line for line in lines) + rng.choice(["", ending])
    content = text.replace(".", mark).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return content, values, -4.5 if centred else -4.25


def test_a_raster_is_read_back_in_any_style(tmp_path):
    for seed in range(200):
        content, values, west = _written(random.Random(seed))
        path = tmp_path / ("map.asc.gz" if seed % 10 == 0 else "map.asc")
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
        raster = read_raster(path)
        np.testing.assert_array_equal(raster, values, err_msg=repr(content))
        assert raster["x"][0] == west, content


def test_a_damaged_raster_is_refused_or_keeps_its_other_values():
    lines, whole = LAKE.splitlines(), parse_raster(LAKE).values
    refused = 0
    for seed in range(300):
        rng = random.Random(seed)
        row = rng.randrange(6, len(lines))
        place = rng.randrange(len(lines[row]))
        changed = lines[row][:place] + rng.choice([*" ,.;-ex\n9", ""]) + lines[row][place + 1 :]
        try:
            found = parse_raster("\n".join([*lines[:row], changed, *lines[row + 1 :]])).values
        except InputError:
            refused += 1
            continue
        assert np.sum(~np.isclose(found, whole, equal_nan=True)) <= 1, changed
    assert refused > 100


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("0 4 -1", "0 4", "Line 8 has 2 values, but ncols is 3"),
        ("0 4 -1\n", "", "There are 3 values, but 2 rows of 3 columns need 6"),
        ("ncols 3\nnrows 2", "ncols 2\nnrows 3", "seem to be swapped"),
        ("ncols 3\n", "", "begins with lines for ncols and nrows"),
        ("ncols 3", "ncols 2.5", "ncols must be a whole number"),
        ("cellsize 10", "cellsize 0", "size of a cell must be more than 0"),
        ("cellsize 10", "NCOLS 3", "Line 5 gives NCOLS for the second time"),
        ("cellsize 10", "xllcenter 3", "both xllcorner and xllcenter"),
        ("NODATA_value", "missing", "Line 6 begins with 'missing'"),
        ("2.5", "2,500", "Line 7 has '2,500', which may have a decimal comma or thousands"),
        ("0 4", "0,5 4", "Use one decimal mark"),
        ("0 4 -1", "0,4,-1", "Line 8 has '0,4,-1', which is not a number"),
        ("0 4", "0 1e999", "too large"),
    ],
)
def test_a_bad_raster_is_refused_with_its_cause(tmp_path, old, new, reason):
    path = tmp_path / "lake.asc"
    path.write_text(LAKE.replace(old, new))
    with pytest.raises(InputError, match=f"lake.asc: .*{reason}"):
        read_raster(path)
