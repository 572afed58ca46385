"""Find the clusters of many states at once, and the axes around which each of them wraps."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxca.spaces import Grid, Space, geometry

# With more kinds of site, a pass of ndimage for each is slower than one search of the links.
_MOST_PASSES = 8


class Clusters(NamedTuple):
    """Those of some states. They are numbered from 1 through all the states."""

    #: Along (state, site), the number of each site's cluster, or 0.
    labels: np.ndarray
    #: For each number, its sites, which may be none, and the state that it lies in.
    sizes: np.ndarray
    owners: np.ndarray
    #: Along (axis, number), whether the cluster holds a loop that winds around that axis.
    wraps: np.ndarray


class Labeller:
    """First labels the space as if it had no periodic edges, and then joins pieces across them."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._crossing = geometry.links(space, across_edges=True)

    def __call__(self, kinds: np.ndarray) -> Clusters:
        """From an array along (state, site). Neighbours of one kind are joined, unless it is 0."""
        pieces, count = self._pieces(kinds)
        state, link = _joined(kinds, self._crossing)
        starts, ends = (
            pieces[state, self._crossing.starts[link]],
            pieces[state, self._crossing.ends[link]],
        )
        # Each cluster takes the number of its first piece, so 0 stays what it was.
        component = _components(starts, ends, count + 1)
        firsts = np.unique(component, return_index=True)[1]
        number = firsts[component]
        wraps = np.zeros((len(self._crossing.windings), count + 1), bool)
        for axis, windings in enumerate(self._crossing.windings[:, link]):
            wraps[axis, number[_on_winding_loops(starts, ends, windings, firsts, count + 1)]] = True
        labels = number[pieces]
        sizes = np.bincount(labels.ravel(), minlength=count + 1)
        sizes[0] = 0
        owners = np.zeros(count + 1, int)
        owners[labels] = np.arange(len(kinds))[:, None]
        return Clusters(labels, sizes, owners, wraps)

    def _pieces(self, kinds: np.ndarray) -> tuple[np.ndarray, int]:
        """Labels from 1 by the links that cross no periodic edge, and the highest of them."""
        space, present = self._space, int(kinds.max())
        if isinstance(space, Grid) and max(space.extents) <= 1 and present <= _MOST_PASSES:
            return _pieces_of_grid(kinds, space, present)
        state, link = _joined(kinds, self._inner)
        starts, ends = (state * space.size + sites[link] for sites in self._inner[:2])
        pieces = _components(starts, ends, kinds.size).reshape(kinds.shape) + 1
        return np.where(kinds != 0, pieces, 0), int(pieces.max())

    @cached_property
    def _inner(self) -> geometry.SpaceLinks:
        return geometry.links(self._space, across_edges=False)


def _pieces_of_grid(kinds: np.ndarray, grid: Grid, highest_kind: int) -> tuple[np.ndarray, int]:
    from scipy import ndimage

    # Nothing is joined along the first axis, which is that of the states.
    structure = np.zeros((3,) * (1 + len(grid.shape)), bool)
    for offset in grid.both_ways(grid.offsets):
        structure[(1, *np.add(offset, 1))] = True
    shaped = kinds.reshape(-1, *grid.shape)
    pieces, count = ndimage.label(shaped == 1, structure)
    for kind in range(2, highest_kind + 1):
        more, found = ndimage.label(shaped == kind, structure)
        pieces += np.where(more, more + count, 0)
        count += found
    return pieces.reshape(kinds.shape), count


def _joined(kinds: np.ndarray, links: geometry.SpaceLinks) -> tuple[np.ndarray, ...]:
    """The states and the links in which both ends are of one kind that counts."""
    at_starts = kinds[:, links.starts]
    return np.nonzero((at_starts == kinds[:, links.ends]) & (at_starts != 0))


def _components(starts: np.ndarray, ends: np.ndarray, size: int) -> np.ndarray:
    from scipy import sparse
    from scipy.sparse import csgraph

    matrix = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (size, size))
    return csgraph.connected_components(matrix, directed=False)[1]


def _on_winding_loops(
    starts: np.ndarray, ends: np.ndarray, windings: np.ndarray, roots: np.ndarray, size: int
) -> np.ndarray:
    """Some pieces of each cluster that wraps, from links between pieces and a root in each cluster.

    Each piece is given the net winding of some path from its root. A cluster wraps exactly if one
    of its links disagrees with those, since two paths to a piece then wind differently.
    """
    placed, winding = np.zeros(size, bool), np.zeros(size, int)
    placed[roots] = True
    tails, heads = np.append(starts, ends), np.append(ends, starts)
    steps = np.append(windings, -windings)
    pending = np.flatnonzero(~placed[heads])
    while len(pending):
        ready = pending[placed[tails[pending]]]
        winding[heads[ready]] = winding[tails[ready]] + steps[ready]
        placed[heads[ready]] = True
        pending = pending[~placed[heads[pending]]]
    return starts[winding[ends] != winding[starts] + windings]
