"""How points and realizations are cut into chunks. It does not depend on the number of devices."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxca.sweeping.study import Group

# For a CPU and for an accelerator: the sites that fill it, and the site updates of a few seconds.
_FILLING_SITES, _CHUNK_WORK = (2**17, 2**25), (2**31, 2**37)
# Enough chunks to share out, unless each would then be less work than writing its file.
_WANTED_CHUNKS, _LEAST_SHARE = 64, 1 / 16
_MOST_BYTES, _MOST_RUNS, _MOST_POINTS = 2**22, 2**17, 256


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

    def runs(self, levels: Any) -> int:
        """Of all its points together."""
        return len(self.points) * (self.end - self.first) * inner_runs(levels)

    def labels(self, levels: Any) -> np.ndarray:
        """The labels (start, order, noise) of a point's runs, as in `simulate` or `compare`."""
        top = list(levels).index(-1)
        shape = [self.end - self.first if count < 0 else count for count in levels]
        labels = np.indices(shape, np.uint32).reshape(3, -1).T
        labels[:, top] += np.uint32(self.first)
        if top == 2:
            labels[:, 1] = 2**32 - 1
        return labels


def inner_runs(levels: Any) -> int:
    """The runs in one realization."""
    return abs(math.prod(levels))


def new_layer(
    groups: list[Group], group_of: np.ndarray, span: range, on_cpu: bool, chunk_runs: int | None
) -> dict[str, Any]:
    """For some more realizations: how many points and realizations a chunk of each group has."""
    counts, kind = np.bincount(group_of), int(not on_cpu)
    total = len(span) * sum(
        n * g.work * inner_runs(g.levels) for n, g in zip(counts, groups, strict=True)
    )
    work = np.clip(total / _WANTED_CHUNKS, _CHUNK_WORK[kind] * _LEAST_SHARE, _CHUNK_WORK[kind])
    widths, depths = [], []
    for group in groups:
        runs = max(work / group.work, _FILLING_SITES[kind] / group.sites)
        runs = min(runs, _MOST_BYTES * 16**kind / max(group.output, 1), _MOST_RUNS * 16**kind)
        realizations = max(int((chunk_runs or runs) // inner_runs(group.levels)), 1)
        # A power of two holds whole batches.
        depths.append(min(1 << (realizations.bit_length() - 1), len(span)))
        widths.append(int(np.clip(realizations // len(span), 1, _MOST_POINTS)))
    return {"first": span.start, "end": span.stop, "points": widths, "realizations": depths}


def chunks(layers: list[dict[str, Any]], group_of: np.ndarray) -> Iterator[Chunk]:
    order = np.argsort(group_of, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(group_of[order])) + 1)
    for layer in layers:
        for group, points in enumerate(members):
            width, depth = layer["points"][group], layer["realizations"][group]
            for start in range(0, len(points), width):
                for first in range(layer["first"], layer["end"], depth):
                    end = min(first + depth, layer["end"])
                    yield Chunk(group, points[start : start + width], first, end, depth)
