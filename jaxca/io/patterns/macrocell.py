"""Golly's macrocell format: a quadtree in which equal squares are written once.

A few lines can stand for more cells than any memory holds. The bounding box of each square follows
from those of its quarters, so such a pattern is refused before any of it is drawn.
"""

import re
from typing import NamedTuple

import numpy as np

from jaxca._support import memory
from jaxca.errors import InputError, NotSupportedError
from jaxca.io.lines import MAX_LINES, Lines, at_line, whole
from jaxca.io.patterns.drawing import Drawing, check_size

_MAX_LEVEL = 500
_LEAF_LEVEL = 3


class _Square(NamedTuple):
    #: Its side is 2 to this power.
    level: int
    #: The top, left, bottom and right of its live cells, if any. The last two are exclusive.
    box: tuple[int, int, int, int] | None
    #: For each part that is not empty: its top, its left and the number of its square.
    parts: tuple[tuple[int, int, int], ...] = ()
    #: For each live cell of a leaf: its y, its x and its state.
    cells: tuple[tuple[int, int, int], ...] = ()


def read(lines: Lines) -> Drawing:
    rule = None
    generation = 0
    # The file counts its squares from 1, and 0 is an empty one of any size.
    squares = [_Square(0, None)]
    unused: set[int] = set()
    for number, line in lines:
        with at_line(number):
            if line.startswith("#FRAME"):
                raise NotSupportedError("It holds a timeline. Save one frame of it by itself.")
            if found := re.fullmatch(r"#R\s+(.+)", line, re.IGNORECASE):
                rule = found[1]
            elif found := re.fullmatch(r"#G\s+([0-9]{1,4000})", line, re.IGNORECASE):
                generation = int(found[1])
            elif line[0] != "#" and line[:4].upper() != "[M2]":
                squares.append(_leaf(line) if line[0] in ".*$" else _node(line, squares, unused))
                unused.add(len(squares) - 1)
    if not unused:
        raise InputError("There is no pattern in it.")
    if len(unused) > 1:
        raise InputError("Its last line is not the whole pattern, so it seems to be cut off.")
    root = squares[-1]
    if root.box is None:
        return Drawing(np.zeros((1, 1), np.uint8), rule, None, generation)
    # Golly has the first cell of the south-east quarter at x = 0 and y = 1.
    half = 2 ** (root.level - 1)
    return Drawing(_drawn(squares), rule, (root.box[0] - half + 1, root.box[1] - half), generation)


def _leaf(line: str) -> _Square:
    if not re.fullmatch(r"([.*]{0,8}\$){1,8}", line):
        raise InputError(f"{line[:40]!r} is not up to 8 rows of '.' and '*' that each end in '$'.")
    rows = enumerate(line.split("$"))
    live = [(y, x, 1) for y, row in rows for x, mark in enumerate(row) if mark == "*"]
    return _of_cells(_LEAF_LEVEL, live)


def _of_cells(level: int, live: list[tuple[int, int, int]]) -> _Square:
    return _Square(level, _around([(y, x, y + 1, x + 1) for y, x, _ in live]), cells=tuple(live))


def _node(line: str, squares: list[_Square], unused: set[int]) -> _Square:
    """A level and four quarters, which are states at level 1. Takes them out of `unused`."""
    first, *words = line.split()
    if len(words) != 4:
        raise InputError(f"A square is a level and its four quarters, not {line[:40]!r}.")
    level = whole("The level of a square", first, 1, _MAX_LEVEL)
    half = 2 ** (level - 1)
    corners = ((0, 0), (0, half), (half, 0), (half, half))
    name, highest = ("A state", 255) if level == 1 else ("The number of a square", MAX_LINES)
    entries = [whole(name, word, 0, highest) for word in words]
    quarters = [(y, x, entry) for (y, x), entry in zip(corners, entries, strict=True) if entry]
    if level == 1:
        return _of_cells(level, quarters)
    parts = []
    boxes = []
    for y, x, entry in quarters:
        if entry >= len(squares) or squares[entry].level != level - 1:
            raise InputError(f"Square {entry} is not an earlier square of level {level - 1}.")
        unused.discard(entry)
        if box := squares[entry].box:
            parts.append((y, x, entry))
            boxes.append((y + box[0], x + box[1], y + box[2], x + box[3]))
    return _Square(level, _around(boxes), tuple(parts))


def _around(boxes: list[tuple[int, int, int, int]]) -> tuple[int, int, int, int] | None:
    if not boxes:
        return None
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    check_size(max(bottoms) - min(tops), max(rights) - min(lefts))
    return min(tops), min(lefts), max(bottoms), max(rights)


def _drawn(squares: list[_Square]) -> np.ndarray:
    """The live part of the last square. Each square is drawn once, and then copied."""
    assert squares[-1].box is not None
    top, left, bottom, right = squares[-1].box
    height, width = bottom - top, right - left
    # A Pattern keeps a copy of its cells.
    memory.require(2 * height * width, f"A pattern of {height:,}x{width:,}", "Use a part of it.")
    cells = np.zeros((height, width), np.uint8)
    drawn: dict[int, np.ndarray] = {}

    def draw(number: int, y: int, x: int) -> None:
        square = squares[number]
        assert square.box is not None
        top, left, bottom, right = square.box
        target = cells[y + top : y + bottom, x + left : x + right]
        if number in drawn:
            target[:] = drawn[number]
            return
        for down, across, state in square.cells:
            cells[y + down, x + across] = state
        for down, across, part in square.parts:
            draw(part, y + down, x + across)
        drawn[number] = target

    draw(len(squares) - 1, -top, -left)
    return cells
