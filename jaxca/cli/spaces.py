"""The grid, the mask or the well-mixed population that settings describe."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxca._support import checks
from jaxca.errors import InputError, spelling
from jaxca.io.patterns.files import read_drawing
from jaxca.io.raster import read_raster
from jaxca.spaces import Grid, MaskedGrid, Space, WellMixed

KEYS = ("mask",)
#: In place of a neighbourhood's name.
WELL_MIXED = "well-mixed"
RASTER = re.compile(r".+\.asc(?:\.gz)?", re.IGNORECASE)
_MASK = re.compile(r"(?P<path>.+?)(?::(?P<sites>data|nonzero))?", re.IGNORECASE)


def space_of(settings: Mapping[str, Any], given: Mapping[str, object]) -> Space:
    """From all the settings of a model, of which the user has `given` some."""
    neighborhood = settings["neighborhood"]
    if isinstance(neighborhood, str) and spelling(neighborhood) == WELL_MIXED:
        _refuse(given, ("radius", "boundary", "outside", "mask"), "a well-mixed population")
        sides = np.ravel(checks.sides(settings["size"])).tolist()
        return WellMixed(math.prod(checks.whole("The size", side, 1) for side in sides))
    if "mask" in given:
        _refuse(given, ("size", "outside"), "a mask")
        boundary = boundaries(given.get("boundary", "open"))
        return MaskedGrid(_mask(given["mask"]), neighborhood, settings["radius"], boundary)
    sides, boundary = checks.sides(settings["size"]), boundaries(settings["boundary"])
    return Grid(sides, neighborhood, settings["radius"], boundary, settings["outside"])


def boundaries(given: Any) -> Any:
    """One for each axis from a text such as open,periodic. Anything else passes as it is."""
    if isinstance(given, str) and "," in given:
        return [part.strip() for part in given.split(",")]
    return given


def _refuse(given: Mapping[str, object], keys: tuple[str, ...], space: str) -> None:
    if stray := given.keys() & set(keys):
        raise InputError(f"The setting {min(stray)} cannot go with {space}.")


def _mask(given: object) -> object:
    """From FILE, FILE:data or FILE:nonzero. A study file may also write the array out."""
    match = _MASK.fullmatch(given) if isinstance(given, str) else None
    if match is None:
        return given
    path, sites = match["path"], spelling(match["sites"] or "")
    if not RASTER.fullmatch(path):
        drawn = read_drawing(path).cells
        return np.ones(drawn.shape, bool) if sites == "data" else drawn != 0
    raster = read_raster(path)
    if sites:
        return raster.notnull() if sites == "data" else raster.fillna(0) != 0
    if raster.isnull().any() and (raster == 0).any():
        raise InputError(
            f"{path} has both NODATA and zeros. Write {path}:data if the zeros are sites, and "
            f"{path}:nonzero if they are not."
        )
    return raster
