"""What a pattern file holds. Its size is known, and checked, before anything is drawn."""

from array import array
from typing import NamedTuple

import numpy as np

from jaxca.errors import NotSupportedError
from jaxca.io.lines import Lines

MAX_CELLS = 2**30


class Drawing(NamedTuple):
    cells: np.ndarray
    rule: str | None = None
    #: The (y, x) of its first cell, if the file gives one.
    position: tuple[int, int] | None = None
    #: The generation at which Golly saved it.
    generation: int = 0
    #: A rule file that follows the cells.
    rule_lines: Lines | None = None


class Canvas:
    def __init__(self) -> None:
        self._runs = array("q")
        #: Top, left, bottom and right, the last two exclusive.
        self._box: list[int] = []

    @property
    def area(self) -> int:
        top, left, bottom, right = self._box
        return (bottom - top) * (right - left)

    def add(self, y: int, x: int, length: int, state: int) -> None:
        top, left, bottom, right = self._box or (y, x, y, x)
        self._box = [min(top, y), min(left, x), max(bottom, y + 1), max(right, x + length)]
        check_size(self._box[2] - self._box[0], self._box[3] - self._box[1])
        if state:
            self._runs.extend((y, x, length, state))

    def drawn(self) -> tuple[np.ndarray, tuple[int, int]]:
        top, left, bottom, right = self._box or (0, 0, 1, 1)
        cells = np.zeros((max(bottom - top, 1), max(right - left, 1)), np.uint8)
        for y, x, length, state in np.array(self._runs).reshape(-1, 4).tolist():
            cells[y - top, x - left : x - left + length] = state
        return cells, (top, left)


def check_size(height: int, width: int) -> None:
    if max(height, 1) * max(width, 1) > MAX_CELLS:
        raise NotSupportedError(
            f"The pattern is at least {width:,} wide and {height:,} high, and the limit is "
            "2^30 cells."
        )


def count_in(digits: str) -> int:
    if len(digits) > 12:
        raise NotSupportedError(f"The number {digits[:20]}… is far past the limit of 2^30 cells.")
    return int(digits)
