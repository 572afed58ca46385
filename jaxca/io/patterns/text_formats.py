"""RLE, plaintext, and Life 1.05 and 1.06."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from jaxca.errors import InputError
from jaxca.io.lines import Lines, numbered
from jaxca.io.patterns.drawing import Canvas, Drawing, check_size, count_in

_LINE_LENGTH = 70
# Past this, a header that claims far more than the cells use is not believed.
_MAX_EMPTY = 2**24
_HEADER = re.compile(
    r"x\s*=\s*(\d+)\s*,?\s*y\s*=\s*(\d+)\s*,?\s*(?:rule\s*[=:]\s*(.*))?", re.IGNORECASE
)
_TOKEN = re.compile(r"(\d*)([p-y][A-X]|\D|$)")


def read(text: str) -> Drawing:
    lines = numbered(text)
    every = text.split("\n")
    body = [line for _, line in lines if line[0] not in "#!"]
    if re.search(r"(?im)^\s*#life\s*1\.06", text):
        return _coordinates(lines)
    if not body:
        raise InputError("There is no pattern in it.")
    # Without a header or a "$", several lines are rows of a drawing and not one long run.
    marks = r"[=$!]" if len(body) > 1 else r"[^.O*o]"
    if any(re.search(marks, line) for line in body):
        return _run_lengths(lines, ends_with_newline=not every[-1].strip())
    indents = {len(line) - len(line.lstrip()) for line in every if line.strip()[:1] not in "#!"}
    if len(indents) > 1:
        raise InputError(
            "Its rows begin with different numbers of spaces. Write dead cells as '.'."
        )
    return _blocks(lines) if re.search(r"(?im)^\s*#(life\s*1\.05|P\b)", text) else _plaintext(every)


def _run_lengths(lines: Lines, ends_with_newline: bool) -> Drawing:
    generation = 0
    finished = False
    rule = None
    position = None
    claimed = (0, 0)
    body: list[tuple[int, str]] = []
    for number, line in lines:
        if line.startswith("#"):
            rule = line[2:].strip() if line.startswith("#r ") else rule
            if line.startswith("#CXRLE") and (found := re.search(r"Pos=(-?\d+),(-?\d+)", line)):
                position = count_in(found[2]), count_in(found[1])
            if line.startswith("#CXRLE") and (found := re.search(r"Gen=(\d{1,4000})", line)):
                generation = int(found[1])
        elif line[0] == "!" and not body and claimed == (0, 0):
            continue
        elif not body and re.match(r"x\s*=", line, re.IGNORECASE):
            if not (header := _HEADER.fullmatch(line)):
                raise InputError(
                    f"Line {number} is not a header such as: x = 3, y = 3, rule = B3/S23"
                )
            claimed = (count_in(header[2]), count_in(header[1]))
            rule = header[3] or rule
            check_size(*claimed)
        else:
            body.append((number, "".join(line.partition("!")[0].split())))
            if "!" in line:
                finished = True
                break
    canvas = Canvas()
    y = 0
    x = 0
    canvas.add(0, 0, 0, 0)
    # A count may be on one line and its letter on the next.
    for token in _TOKEN.finditer("".join(line for _, line in body)):
        count = count_in(token[1] or "1")
        letter = token[2]
        if letter == "$":
            y, x = y + count, 0
        elif letter in _STATES:
            canvas.add(y, x, count, _STATES[letter])
            x += count
        elif token[0]:
            place = np.searchsorted(
                np.cumsum([len(line) for _, line in body]), token.start(), "right"
            )
            raise InputError(
                f"Line {body[place][0]} has {token[0]!r}, which is not a run of cells."
            )
    ends_alive = any(line[-1:] not in "b.$" for _, line in body[-1:])
    if not finished and not _seems_whole((y, x), claimed, ends_alive, ends_with_newline):
        of_rows = f" of {claimed[0]}" if claimed[0] else ""
        raise InputError(
            f"It stops in row {y + 1}{of_rows} with no final '!', so it seems to be cut off. Copy "
            "the whole pattern again or, if this is all of it, add the '!'."
        )
    if claimed[0] * claimed[1] <= max(_MAX_EMPTY, 4 * canvas.area):
        canvas.add(max(claimed[0] - 1, 0), 0, claimed[1], 0)
    elif position is None:
        position = -(claimed[0] // 2), -(claimed[1] // 2)
    rule_lines = list(itertools.dropwhile(lambda item: not item[1].startswith("@RULE"), lines))
    return Drawing(canvas.drawn()[0], rule, position, generation, rule_lines or None)


def _seems_whole(
    end: tuple[int, int], claimed: tuple[int, int], ends_alive: bool, ends_with_newline: bool
) -> bool:
    """Whether runs that stop at the (y, x) `end`, with no final "!", are all of the pattern."""
    height, width = claimed
    if not height or not width:
        return ends_alive
    if end >= (height - 1, width):
        return True
    # The last row may leave out its final dead cells. A cut rarely falls on a line break.
    return end[0] == height - 1 and ends_alive and ends_with_newline


def _letters(state: int) -> str:
    prefix, letter = divmod(state - 1, 24)
    return "." if not state else ("", *"pqrstuvwxy")[prefix] + chr(ord("A") + letter)


_STATES = {_letters(state): state for state in range(256)} | {"b": 0, "o": 1}
# Old files mark some live cells with x or y. Golly reads any prefix on its own as a live cell.
_STATES |= dict.fromkeys("pqrstuvwxy", 1)


def _row(canvas: Canvas, number: int, line: str, y: int, x: int) -> None:
    if wrong := re.search(r"[^.O*o]", line):
        raise InputError(f"Line {number} has {wrong[0]!r}, where a cell is '.', 'O' or '*'.")
    canvas.add(y, x, len(line), 0)
    for run in re.finditer(r"[^.]+", line):
        canvas.add(y, x + run.start(), len(run[0]), 1)


def _plaintext(every: list[str]) -> Drawing:
    canvas = Canvas()
    lines = enumerate(map(str.strip, every), 1)
    # Between two rows, an empty line is a row of dead cells.
    for y, (number, line) in enumerate(item for item in lines if item[1][:1] not in ("!", "#")):
        if line:
            _row(canvas, number, line, y, 0)
    return Drawing(canvas.drawn()[0])


def _blocks(lines: Lines) -> Drawing:
    canvas = Canvas()
    y = 0
    x = 0
    for number, line in lines:
        if line[:2] == "#P":
            x, y = _pair(number, line[2:].strip() or "0 0")
        elif line[0] not in "#!":
            _row(canvas, number, line, y, x)
            y += 1
    cells, corner = canvas.drawn()
    return Drawing(cells, _rule_line(lines), corner)


def _coordinates(lines: Lines) -> Drawing:
    canvas = Canvas()
    for x, y in (_pair(number, line) for number, line in lines if line[0] != "#"):
        canvas.add(y, x, 1, 1)
    cells, corner = canvas.drawn()
    return Drawing(cells, _rule_line(lines), corner)


def _rule_line(lines: Lines) -> str | None:
    return next((line[2:].strip() for _, line in lines if line[:2] == "#R"), None)


def _pair(number: int, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([-+]?\d+)\s+([-+]?\d+)", text)):
        raise InputError(f"Line {number} must be two whole numbers, x and y, not {text[:40]!r}.")
    return count_in(match[1]), count_in(match[2])


def run_lengths(cells: np.ndarray, rule: str, two_states: bool) -> Iterator[str]:
    """The lines of an RLE file."""
    yield f"x = {cells.shape[1]}, y = {cells.shape[0]}, rule = {rule}"
    line = ""
    for count, letter in _tokens(cells, two_states):
        token = f"{count if count > 1 else ''}{letter}"
        if len(line) + len(token) > _LINE_LENGTH:
            yield line
            line = ""
        line += token
    yield line


def _tokens(cells: np.ndarray, two_states: bool) -> Iterator[tuple[int, str]]:
    previous = 0
    for y in np.flatnonzero(cells.any(1)).tolist():
        if y > previous:
            yield y - previous, "$"
        row = np.trim_zeros(cells[y], "b")
        previous = y
        starts = np.flatnonzero(np.append(True, row[1:] != row[:-1]))
        for count, state in zip(
            np.diff(starts, append=len(row)), row[starts].tolist(), strict=True
        ):
            yield count, "bo"[state] if two_states else _letters(state)
    yield 1, "!"
