"""Reading a pattern from a file, and writing one."""

import gzip
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError, first_line, reworded
from jaxca.io import storage
from jaxca.io.patterns import b0_rules, text_formats
from jaxca.io.patterns.pattern import Pattern
from jaxca.io.patterns.text_formats import Drawing
from jaxca.model import Model
from jaxca.rules import Rule, notation
from jaxca.spaces import Grid

#: The most text in a file, once it is unzipped.
MAX_CHARACTERS = 2**25
# The weights of red, green and blue in brightness (ITU-R 601), unrounded so that shades stay apart.
_LUMA = np.array([299, 587, 114], np.int32)


def read_pattern(path: str | PathLike[str], rule: str | None = None) -> Pattern:
    """RLE, plaintext, Life 1.05 or 1.06, each also as .gz; or a .npy array or a PNG image.

    `rule` takes the place of the file's own, and is Life where neither names one.
    """
    drawing = read_drawing(path)
    try:
        if rule is None:
            rule = drawing.rule or "B3/S23"
            b0_rules.check_readable(rule, drawing.generation)
        return Pattern(drawing.cells, rule, drawing.position, Path(path).name.split(".")[0])
    except InputError as error:
        raise reworded(error, f"{path}: {error}") from error


def read_drawing(path: str | PathLike[str]) -> Drawing:
    """The cells, whatever the rule."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    try:
        if suffix in (".npy", ".png"):
            return Drawing(
                _image(path) if suffix == ".png" else checks.states("A state", np.load(path))
            )
        with path.open("rb") as raw:
            # Browsers unzip files without renaming them, so the name is no guide.
            opener: Any = gzip.open if raw.read(2) == b"\x1f\x8b" else open
        # Only comments can hold anything but ASCII, so their encoding does not matter.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if text[:4] != "[M2]" and len(text) > MAX_CHARACTERS:
            raise NotSupportedError(f"It has more than the limit of {MAX_CHARACTERS:,} characters.")
        return text_formats.read(text)
    except InputError as error:
        raise reworded(error, f"{path}: {error}") from error
    except (OSError, ValueError, EOFError, zlib.error, MemoryError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _image(path: Path) -> np.ndarray:
    """Dark is 1, and light or clear is 0. In a palette of more colours the index is the state."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            # Pillow drops the low byte of 16-bit samples, unless the image is plain grey.
            rounded = image.mode.startswith("RGB") and ";16" in str(image.tile)
            if image.mode == "P":
                palette = np.reshape(image.getpalette() or [], (-1, 3))
                used = palette[np.unique(np.array(image))]
                # Two greys are a drawing, even from a program that saves a full palette.
                if len(used) > 2 or (len(np.unique(palette, axis=0)) > 2 and np.ptp(used, 1).any()):
                    return np.array(image)
            if image.mode.startswith("I"):
                shades = np.array(image)
                white = 2**16 - 1
                if "transparency" in image.info:
                    shades[shades == image.info["transparency"]] = white
            else:
                paper = Image.new("RGBA", image.size, "white")
                colors = np.array(Image.alpha_composite(paper, image.convert("RGBA")))
                shades = colors[..., :3] @ _LUMA
                white = 255 * int(_LUMA.sum())
    except Image.DecompressionBombError as error:
        raise InputError(str(error)) from error
    levels = np.flatnonzero(np.bincount(shades.ravel()))
    if len(levels) > 2:
        raise InputError(
            f"The image has {len(levels)} shades, so it is unclear which pixels are alive. Save it "
            "in two colours, or with a palette whose indices are the states."
        )
    if len(levels) == 1 and rounded:
        raise NotSupportedError(
            "The image has 16-bit colour, of which only the top 8 bits can be read, and these are "
            "the same in every pixel. Save it in grey with no alpha channel, or with 8 bits."
        )
    return (shades < (levels[1] if len(levels) == 2 else white / 2)).astype(np.uint8)


def write_pattern(
    path: str | PathLike[str],
    cells: ArrayLike,
    rule: str | Rule | Model = "B3/S23",
    overwrite: bool = False,
) -> Path:
    """Write RLE, zipped if the name ends in .gz. A Model as `rule` also gives the grid's edges."""
    target = storage.check_named(path, overwrite, ".rle", ".gz")
    text = rule_text(rule)
    states = notation.parse(text).rule.states
    cells = np.atleast_2d(checks.states("A state", cells, states - 1))
    if cells.ndim > 2 or not cells.size:
        raise InputError(f"A pattern has one or two dimensions, not the shape {cells.shape}.")
    opener: Any = gzip.open if target.suffix.lower() == ".gz" else open
    with (
        storage.new_file(target, overwrite) as partial,
        opener(partial, "wt", encoding="ascii") as file,
    ):
        file.writelines(f"{line}\n" for line in text_formats.run_lengths(cells, text, states == 2))
    return target


def rule_text(rule: str | Rule | Model) -> str:
    if isinstance(rule, Model):
        if not isinstance(rule.space, Grid):
            raise NotSupportedError("A pattern file cannot describe a Graph.")
        text = notation.text_of(rule.rule, rule.space)
    elif isinstance(rule, Rule):
        text = notation.text_of(rule)
    else:
        text = "".join(str(rule).split())
    b0_rules.check_writable(text)
    return text
