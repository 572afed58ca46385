"""Reading a pattern from a file, and writing one."""

import gzip
import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError
from jaxca.io import storage
from jaxca.io.lines import naming_errors, numbered, text_in
from jaxca.io.patterns import b0_rules, macrocell, mcell, named_rules, text_formats
from jaxca.io.patterns.drawing import Drawing
from jaxca.io.patterns.pattern import Pattern
from jaxca.model import Model
from jaxca.rules import Rule, RuleTree, notation
from jaxca.spaces import Grid

# The weights of red, green and blue in brightness (ITU-R 601), unrounded so that shades stay apart.
_LUMA = np.array([299, 587, 114], np.int32)


def read_pattern(
    path: str | PathLike[str],
    rule: str | PathLike[str] | None = None,
    rule_folder: named_rules.Folders = (),
) -> Pattern:
    """RLE, macrocell, MCell, plaintext, Life 1.05 or 1.06, each also as .gz; or .npy or PNG.

    `rule` takes the place of the file's own, and is Life where neither names one. It is a rule
    string, a name, or the path of a .rule file. For a name, NAME.rule is looked for beside the
    pattern and then in `rule_folder`, which may be a list of folders.
    """
    path = Path(path).expanduser()
    folders = [path.parent, *named_rules.checked_folders(rule_folder)]
    drawing = read_drawing(path)
    with naming_errors(path):
        if rule is None:
            text = drawing.rule or "B3/S23"
            tree = named_rules.named(text, folders, drawing.rule_lines)
            if tree is None:
                b0_rules.check_readable(text, drawing.generation)
        else:
            text, tree = named_rules.chosen(str(rule), folders, drawing.rule_lines)
        return Pattern(drawing.cells, text, drawing.position, path.name.split(".")[0], tree=tree)


def read_drawing(path: str | PathLike[str]) -> Drawing:
    """The cells, whatever the rule."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    with naming_errors(path):
        if suffix in (".npy", ".png"):
            return Drawing(
                _image(path) if suffix == ".png" else checks.states("A state", np.load(path))
            )
        text = text_in(path)
        if text.startswith("PK\x03\x04"):
            raise NotSupportedError("This is the zip format, which is not supported. Unpack it.")
        if re.search(r"(?im)^[ \t]*\[M2\]", text):
            return macrocell.read(numbered(text))
        if re.search(r"(?im)^[ \t]*#MCell\s+\d", text) and re.search(r"(?im)^[ \t]*#L\s", text):
            return mcell.read(numbered(text))
        return text_formats.read(text)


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
    states = notation.parse(text, _tree_of(rule)).rule.states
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
    if _tree_of(rule) is None:
        b0_rules.check_writable(text)
    return text


def _tree_of(given: str | Rule | Model) -> RuleTree | None:
    rule = given.rule if isinstance(given, Model) else given
    return rule if isinstance(rule, RuleTree) else None
