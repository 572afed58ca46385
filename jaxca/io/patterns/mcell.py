"""MCell's format, for the families of rules whose strings Golly shares."""

import re

import numpy as np

from jaxca.errors import InputError, NotSupportedError
from jaxca.io.lines import Lines, at_line
from jaxca.io.patterns.drawing import Canvas, Drawing, count_in

_GAMES = ("life", "generations", "larger than life")
_TOKEN = re.compile(r"([0-9]*)([a-j][A-X]|[^0-9]|$)")


def read(lines: Lines) -> Drawing:
    # A keyword that comes again continues its text.
    parts: dict[str, list[str]] = {}
    for number, line in lines:
        with at_line(number):
            if line[0] != "#":
                raise InputError(f"Each line of an MCell file begins with '#', not {line[:40]!r}.")
            if re.match(r"#DIV\s+#SYSTEM,\s*act=1", line, re.IGNORECASE):
                raise NotSupportedError("MCell's diversities, such as noise, are not supported.")
        keyword, *words = line.split()
        parts.setdefault(keyword[1:].upper(), []).append(" ".join(words))
    values = {keyword: "".join(texts) for keyword, texts in parts.items()}
    cells = _cells(values["L"].replace(" ", ""))
    rule = _rule(values)
    if "BOARD" not in values:
        return Drawing(cells, rule)
    board = re.fullmatch(r"([0-9]+) ?x ?([0-9]+)", values["BOARD"], re.IGNORECASE)
    wrap = values.get("WRAP", "0")
    if not board or wrap not in ("0", "1"):
        raise InputError("Write the board as in #BOARD 80x60, and #WRAP as 0 or 1.")
    width, height = count_in(board[1]), count_in(board[2])
    top, left = _centred(cells.max(1), height), _centred(cells.max(0), width)
    return Drawing(cells, f"{rule}:{'T' if wrap == '1' else 'P'}{width},{height}", (top, left))


def _centred(used: np.ndarray, side: int) -> int:
    """Where the first cell goes along an axis, counted from the middle of the board."""
    # Unlike that of an RLE file, a pattern that cannot be exactly in the middle goes past it.
    return (side + 1 - len(np.trim_zeros(used))) // 2 - side // 2


def _rule(values: dict[str, str]) -> str:
    if "GOLLY" in values:
        return values["GOLLY"]
    game = values.get("GAME", "Life")
    if game.lower() not in _GAMES:
        # Its string might pass for another rule. This text is refused, unless the user gives one.
        return f"of MCell's family {game}"
    return values.get("RULE", "B3/S23")


def _cells(runs: str) -> np.ndarray:
    canvas = Canvas()
    canvas.add(0, 0, 0, 0)
    y = 0
    x = 0
    for token in _TOKEN.finditer(runs):
        count = count_in(token[1] or "1")
        letters = token[2]
        if letters == "$":
            y, x = y + count, 0
        elif letters == ".":
            x += count
        elif letters in _STATES:
            canvas.add(y, x, count, _STATES[letters])
            x += count
        elif token[0]:
            raise InputError(f"A #L line has {token[0]!r}, which is not a run of cells.")
    return canvas.drawn()[0]


def _letters(state: int) -> str:
    prefix, letter = divmod(state - 1, 24)
    return ("", *"abcdefghij")[prefix] + chr(ord("A") + letter)


_STATES = {_letters(state): state for state in range(1, 256)}
