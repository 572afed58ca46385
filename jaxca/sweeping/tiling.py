"""How points and realizations are cut into chunks. It does not depend on the number of devices."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxca.sweeping.schema import Layer
from jaxca.sweeping.study import Group

# For a CPU and for an accelerator: the sites that fill it, and the site updates of a few seconds.
_FILLING_SITES, _CHUNK_WORK = (2**17, 2**25), (2**31, 2**37)
# Enough chunks to share out, unless each would then be less work than writing its file.
_WANTED_CHUNKS, _LEAST_SHARE = 64, 1 / 16
# The usual limits of a chunk: its bytes and its runs.
_USUAL_BYTES, _USUAL_RUNS = 2**22, 2**17
# A parallel file system is slow with many files, so beyond this many the chunks grow instead, for
# as long as one fits easily in memory.
_MOST_CHUNKS, _MOST_BYTES, _BYTES_BESIDE_OUTPUT = 4096, 2**27, 32


class Chunk(NamedTuple):
    group: int
    points: np.ndarray
    #: Its realizations, and as many as the widest chunk of its kind has.
    first: int
    end: int
    depth: int

    @property
    def name(self) -> str:
        return f"p{self.points[0]:07d}-r{self.first:010d}"

    def part(self, points: slice, first: int, end: int) -> "Chunk":
        depth = min(self.depth, _power_of_two_from(end - first))
        whole = (first, end) == (self.first, self.end)
        return Chunk(self.group, self.points[points], first, end, self.depth if whole else depth)

    def runs(self, levels: Sequence[int]) -> int:
        """Of all its points together."""
        return len(self.points) * (self.end - self.first) * inner_runs(levels)

    def labels(self, levels: Sequence[int]) -> np.ndarray:
        """The labels (start, order, noise) of a point's runs, as in `simulate` or `compare`."""
        top = list(levels).index(-1)
        shape = [self.end - self.first if count < 0 else count for count in levels]
        labels = np.indices(shape, np.uint32).reshape(3, -1).T
        labels[:, top] += np.uint32(self.first)
        if top == 2:
            labels[:, 1] = 2**32 - 1
        return labels


def inner_runs(levels: Sequence[int]) -> int:
    """The runs in one realization."""
    return abs(math.prod(levels))


def new_layer(
    groups: list[Group], group_of: np.ndarray, span: range, on_cpu: bool, chunk_runs: int | None
) -> Layer:
    """For some more realizations: how many points and realizations a chunk of each group has."""
    counts, kind = np.bincount(group_of), int(not on_cpu)
    total = len(span) * sum(
        n * g.work * inner_runs(g.levels) for n, g in zip(counts, groups, strict=True)
    )
    work = np.clip(total / _WANTED_CHUNKS, _CHUNK_WORK[kind] * _LEAST_SHARE, _CHUNK_WORK[kind])
    widths, depths = [], []
    for count, group in zip(counts, groups, strict=True):
        inner = inner_runs(group.levels)
        runs = max(work / group.work, _FILLING_SITES[kind] / group.sites)
        runs = min(runs, _USUAL_BYTES * 16**kind / max(group.output, 1), _USUAL_RUNS * 16**kind)
        realizations = max(int((chunk_runs or runs) // inner), 1)
        # A power of two holds whole batches.
        depth = 1 << (realizations.bit_length() - 1)
        width = int(np.clip(realizations // len(span), 1, group.points_in_chunk))
        if chunk_runs is None:
            # Groups share the files half by their work, and half by their number of points.
            share = (count * group.work * inner * len(span) / total + count / len(group_of)) / 2
            least = math.ceil(count * len(span) / (share * _MOST_CHUNKS))
            fitting = _MOST_BYTES // ((group.output + _BYTES_BESIDE_OUTPUT) * inner)
            if least > width * min(depth, len(span)) and fitting > 1:
                depth = max(depth, min(_power_of_two_from(least), _power_of_two_from(fitting) // 2))
                width = max(width, min(math.ceil(least / len(span)), fitting // len(span)))
        depths.append(min(depth, len(span)))
        widths.append(int(width))
    return {"first": span.start, "end": span.stop, "points": widths, "realizations": depths}


def members(group_of: np.ndarray) -> list[np.ndarray]:
    """The points of each group."""
    order = np.argsort(group_of, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group_of[order])) + 1)


def chunks(layers: list[Layer], members: list[np.ndarray]) -> Iterator[Chunk]:
    for layer in layers:
        for group, points in enumerate(members):
            width, depth = layer["points"][group], layer["realizations"][group]
            for start in range(0, len(points), width):
                for first in range(layer["first"], layer["end"], depth):
                    end = min(first + depth, layer["end"])
                    yield Chunk(group, points[start : start + width], first, end, depth)


def _power_of_two_from(number: int) -> int:
    return 1 << (int(number) - 1).bit_length()
