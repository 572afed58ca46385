"""Some cells and their rule, and the model that they make."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError
from jaxca.io.patterns.b0_rules import has_b0
from jaxca.model import Model
from jaxca.rules import RuleTree, notation

#: The most room on each side, in neighbourhood steps.
MAX_ROOM = 256


class Pattern:
    """`cells` is an array of states, `rule` a Rule, and `text` that rule as the file spells it.

    If the text is the name of a rule file, `tree` is the rule in that file.
    """

    def __init__(
        self,
        cells: ArrayLike,
        text: str,
        position: tuple[int, int] | None = None,
        name: str | None = None,
        *,
        tree: RuleTree | None = None,
    ) -> None:
        self._notation = notation.parse(text, tree and _on_rows(tree))
        self.rule = self._notation.rule
        self.text = text.strip()
        self.name = name
        self._position = position
        self.cells = checks.states("A state of the pattern", cells)
        if self.cells.ndim not in (1, 2) or not self.cells.size:
            raise InputError(
                f"A pattern has one or two dimensions, not the shape {self.cells.shape}."
            )
        if (highest := int(self.cells.max())) >= self.rule.states:
            raise InputError(
                f"The pattern has the state {highest}, but {self.text} has 0 to "
                f"{self.rule.states - 1}."
            )
        # The rows of an elementary rule's pattern are its history, and the last is its present.
        self._start = (
            np.atleast_2d(self.cells)[-1]
            if self._notation.dimensions == 1
            else np.atleast_2d(self.cells)
        )
        if any(self._notation.sides):
            sides = zip(self._notation.sides, self._start.shape, strict=True)
            corner_for(self._start, tuple(side or 2 * own for side, own in sides), self._corner())

    def __repr__(self) -> str:
        shape = "x".join(map(str, self.cells.shape))
        return f"Pattern({shape} cells, {np.count_nonzero(self.cells):,} not 0, rule {self.text})"

    def model(
        self,
        size: int | Sequence[int] | None = None,
        boundary: str | None = None,
        *,
        time: float = 100,
        room: int | None = None,
    ) -> Model:
        """On the file's bounded grid, or in the middle of a grid of `size`, a torus by default.

        With neither it gets `room` cells on each side: by default as many as a synchronous run
        could cross in `time`, up to 256 steps. A run that reaches the edge of that room says so.
        """
        known = self._notation
        start = self._start
        if size is not None:
            sides = np.repeat(size, start.ndim).tolist() if np.ndim(size) == 0 else size
            grid = known.grid(sides, boundary)
            return Model(self.rule, grid, placed(start, grid.shape), self.name)
        unbounded = tuple(side == 0 for side in known.sides)
        if any(unbounded) and has_b0(self.rule):
            raise InputError(
                f"Under {self.text} dead cells come alive with no neighbours, so an unbounded "
                "plane would fill at once. Give a size."
            )
        reach = known.range
        steps = min(math.ceil(checks.parameter("time", time, 0)), MAX_ROOM)
        room = (
            min(steps * reach, max(MAX_ROOM, 4 * reach))
            if room is None
            else checks.whole("room", room)
        ) + reach
        shape = tuple(
            side or own + 2 * room for side, own in zip(known.sides, start.shape, strict=True)
        )
        if math.prod(shape) > checks.INT32_MAX:
            raise NotSupportedError(
                f"A grid of {'x'.join(map(str, shape))} for the pattern has over 2^31 sites."
            )
        grid = known.grid(shape, boundary or known.boundary or "fixed", unbounded=unbounded)
        return Model(self.rule, grid, placed(start, shape, self._corner()), self.name)

    def _corner(self) -> list[int | None]:
        """Along each bounded axis, where the file puts its first cell. 0 is the grid's middle."""
        sides = self._notation.sides
        position = (self._position or (None, None))[-len(sides) :]
        return [
            at + side // 2 if side and at is not None else None
            for at, side in zip(position, sides, strict=True)
        ]


def _on_rows(tree: RuleTree) -> RuleTree:
    """In a pattern, a one-dimensional table applies to each row."""
    if len(tree.offsets[0]) > 1:
        return tree
    return tree.with_parameters(offsets=[(0, *offset) for offset in tree.offsets])


def corner_for(
    cells: np.ndarray, shape: tuple[int, ...], wanted: Sequence[int | None] | None = None
) -> list[int]:
    """Where the first cell goes in a grid: as wanted, or so that the pattern is in the middle."""
    if len(shape) != cells.ndim:
        raise InputError(f"The pattern has {cells.ndim} dimensions, but the grid has {len(shape)}.")
    used = [
        np.flatnonzero(cells.any(tuple(a for a in range(cells.ndim) if a != axis)))
        for axis in range(cells.ndim)
    ]
    spans = [(int(places[0]), int(places[-1]) + 1) if len(places) else (0, 0) for places in used]
    own, sides = (
        "x".join(map(str, sizes)) for sizes in ([end - first for first, end in spans], shape)
    )
    corner = []
    for (first, end), length, side, at in zip(
        spans, cells.shape, shape, wanted or [None] * cells.ndim, strict=True
    ):
        if end - first > side:
            raise InputError(
                f"The pattern is {own} (height by width), which is larger than its grid of {sides}."
            )
        if at is not None and not 0 <= at + first <= side - (end - first):
            raise InputError(
                f"The position in the file puts the pattern of {own} outside its grid of {sides}."
            )
        corner.append(
            int(np.clip(side // 2 - length // 2, -first, side - end)) if at is None else at
        )
    return corner


def placed(
    cells: np.ndarray, shape: tuple[int, ...], wanted: Sequence[int | None] | None = None
) -> np.ndarray:
    """A grid of dead cells with the pattern in it. Only dead cells are ever cut off."""
    grid = np.zeros(shape, cells.dtype)
    corner = corner_for(cells, shape, wanted)
    kept = tuple(slice(max(-at, 0), side - at) for at, side in zip(corner, shape, strict=True))
    part = cells[kept]
    grid[
        tuple(slice(max(at, 0), max(at, 0) + n) for at, n in zip(corner, part.shape, strict=True))
    ] = part
    return grid
