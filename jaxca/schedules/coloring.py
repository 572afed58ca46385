"""Blocks of sites that can act together because none reads another."""

from typing import Literal

import equinox as eqx
import numpy as np

from jaxca.schedules.attributes import Priority
from jaxca.schedules.base import Schedule
from jaxca.schedules.description import Blank, Description, Phrase
from jaxca.schedules.sweeps import Ranking, Sweeping
from jaxca.spaces import Grid, MaskedGrid, Space, WellMixed
from jaxca.spaces.labels import replaced
from jaxca_kernels.strips import source_of


class Coloring(Sweeping):
    """The colours of a proper colouring take turns, on any grid or graph.

    No two sites within the rule's reach of each other share a colour, so a time unit is the same as
    a sweep of one site at a time. For a rule that moves agents the distance is one step more.
    """

    #: Sites at most so many neighbourhood steps apart have different colours.
    distance: int = eqx.field(static=True, repr=False)

    def __init__(
        self, *, visit: str = "sites", conflicts: str = "random", priority: Priority = None
    ) -> None:
        super().__init__(visit, conflicts, priority)
        self.distance = 1

    def for_reach(self, steps: int) -> Schedule:
        return replaced(self, distance=steps)

    def _plain(self) -> tuple[str, str]:
        return "coloring", (
            "The sites are coloured so that no two within the rule's reach share a colour. In each "
            "time unit the colours take turns, and the sites of a colour change together."
        )

    def _ranking(self, space: Space) -> Ranking:
        if isinstance(space, Grid):
            return {"blocks": _repeating_pattern(space, self.distance)}
        if isinstance(space, MaskedGrid):
            colors = _repeating_pattern(space.grid, self.distance)[space.mask.ravel()]
            return {"blocks": np.unique(colors, return_inverse=True)[1].astype(np.int32)}
        if isinstance(space, WellMixed):
            return {"blocks": np.arange(space.size, dtype=np.int32)}
        return {"blocks": _greedy(space, self.distance)}

    def _refined(self, described: Description, space: Space) -> Description:
        colors = np.asarray(self._ranking(space)["blocks"])
        blanks: dict[str, Blank] = {
            "count": str(colors.max() + 1),
            "steps": str(self.distance),
            "labels": colors,
        }
        return described._replace(selection=(Phrase("selection.coloring", blanks),))


def _repeating_pattern(grid: Grid, distance: int) -> np.ndarray:
    """Each axis is coloured alone, and a site's colour combines those of its coordinates."""
    along_axes = [
        _along_axis(side, distance * extent + 1, wraps)
        for side, extent, wraps in zip(grid.shape, grid.extents, grid.wraps, strict=True)
    ]
    counts = [int(colors.max()) + 1 for colors in along_axes]
    spread = np.meshgrid(*along_axes, indexing="ij", sparse=True)
    if distance == 1 and all(np.count_nonzero(offset) <= 1 for offset in grid.offsets):
        # Neighbours differ in one coordinate only, so the sum tells them apart with fewer colours.
        return np.ravel(sum(spread) % max(counts)).astype(np.int32)
    return np.ravel(np.ravel_multi_index(spread, counts)).astype(np.int32)


def _along_axis(side: int, period: int, wraps: bool) -> np.ndarray:
    """Colours that recur no sooner than every `period` sites, around the seam too."""
    sites = np.arange(side, dtype=np.int32)
    if not wraps:
        return sites % period
    stretches = max(side // period, 1)
    length, longer = divmod(side, stretches)
    in_longer = longer * (length + 1)
    return np.where(sites < in_longer, sites % (length + 1), (sites - in_longer) % length)


def _greedy(space: Space, distance: int) -> np.ndarray:
    """Sites take the lowest free colour, in order of falling degree (Welsh and Powell)."""
    near = space.within(np.arange(space.size), distance, either_way=True)
    colors = np.full(space.size, -1, np.int32)
    for site in np.argsort(-np.diff(near.indptr), kind="stable"):
        taken = set(colors[near.indices[near.indptr[site] : near.indptr[site + 1]]].tolist())
        color = 0
        while color in taken:
            color += 1
        colors[site] = color
    return colors


def neighbors_in_one_block(space: Space, blocks: np.ndarray, reach: int) -> tuple[int, int] | None:
    """A site and another of the same block that it can read, or None if there are none."""
    if isinstance(space, Grid) and not _any_share_a_block(space, blocks, reach):
        return None
    if isinstance(space, WellMixed):
        order = np.argsort(blocks, kind="stable")
        shared = np.flatnonzero(np.diff(np.asarray(blocks)[order]) == 0)
        return (int(order[shared[0]]), int(order[shared[0] + 1])) if shared.size else None
    start, count = 0, 1
    while start < space.size:
        sites = np.arange(start, min(start + count, space.size))
        rows, others = space.within(sites, reach).nonzero()
        readers = sites[rows]
        shared = np.flatnonzero((blocks[readers] == blocks[others]) & (readers != others))
        if shared.size:
            return int(readers[shared[0]]), int(others[shared[0]])
        # Most such pairs show at once, and growing batches keep the memory small.
        start, count = start + count, min(4 * count, 1 << 16)
    return None


def _any_share_a_block(grid: Grid, blocks: np.ndarray, reach: int) -> bool:
    """Whether there is such a pair. Comparing shifted grids is far quicker than listing pairs."""
    labels = np.reshape(blocks, grid.shape)
    places = np.ix_(*map(np.arange, grid.shape))
    for offset in filter(any, grid.offsets_in_view(reach)):
        shifted, is_inside, is_itself = labels, np.True_, np.True_
        for axis, (place, step) in enumerate(zip(places, offset, strict=True)):
            if step:
                seen = source_of(place + step, grid.shape[axis], grid.halo_modes[axis])
                shifted = shifted.take(seen.ravel(), axis)
                is_inside, is_itself = is_inside & (seen >= 0), is_itself & (seen == place)
        if np.any((shifted == labels) & is_inside & ~is_itself):
            return True
    return False


def neighbors_in_listed_blocks(
    space: Space, blocks: np.ndarray, reach: int
) -> tuple[Literal["never", "always", "sometimes"], tuple[int, ...]]:
    """How often a site shares a block with one that it reads, over some rows of blocks."""
    readers, others = space.within(np.arange(space.size), reach).nonzero()
    readers, others = readers[readers != others], others[readers != others]
    counts = np.zeros(len(readers), int)
    # A few million comparisons at a time keep the memory small.
    for rows in np.array_split(blocks, 1 + len(blocks) * len(readers) // 2**22):
        counts += np.sum(rows[:, readers] == rows[:, others], axis=0)
    if not counts.any():
        return "never", ()
    most = np.argmax(counts)
    often: Literal["always", "sometimes"] = "always" if counts[most] == len(blocks) else "sometimes"
    return often, (int(readers[most]), int(others[most]))
