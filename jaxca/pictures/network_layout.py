"""Places for the nodes of a network, which move only a little when the network changes."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

_PIVOTS = 40
# In a larger network each step takes another share of the nodes to stand for all that repel.
_MOST_REPELLING = 400
#: How far a node may travel, in radii of the layout, before the layout counts as settled.
SETTLING = 8.0
_STEPS_TO_SETTLE, _FEWEST_STEPS = 200, 10
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


class NetworkLayout:
    """A layout by forces: links pull, all nodes repel, and a weak pull keeps the parts together.

    Each network starts from the places of the one before, so the same networks in the same order
    give the same layouts. Nodes have ascending identities, and `ends` are pairs of their indices.
    """

    def __init__(self, identities: np.ndarray, ends: np.ndarray) -> None:
        self._identities, self._ends = identities, ends
        self._places = _relaxed(_by_distances(len(identities), ends), ends, SETTLING / 2)
        self._travelled = SETTLING

    def follow(self, identities: np.ndarray, ends: np.ndarray, reach: float) -> None:
        """Go on to another network. No node that stays travels more than `reach` radii."""
        if not np.array_equal(identities, self._identities):
            self._places, self._travelled = self._with_newcomers(identities, ends), 0
        elif not np.array_equal(ends, self._ends):
            self._travelled = 0
        self._identities, self._ends = identities, ends
        if self._travelled < SETTLING:
            self._places = _relaxed(self._places, ends, reach)
            self._travelled += reach

    @property
    def places(self) -> np.ndarray:
        """Within the unit circle. The few that lie far out are drawn in towards the rest."""
        scaled = self._places / _radius(self._places, self._ends)
        distance = np.maximum(np.hypot(*scaled.T), 1e-9)[:, None]
        squeezed = np.where(distance > 1, 1 + 0.25 * np.tanh(4 * (distance - 1)), distance)
        return scaled * squeezed / distance / 1.25

    def _with_newcomers(self, identities: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """A new node begins beside the older ones to which it is linked."""
        is_old = np.isin(identities, self._identities)
        places = _spiral(len(identities)) * _radius(self._places, self._ends)
        places[is_old] = self._places[np.isin(self._identities, identities)]
        to_old = _adjacency(len(identities), ends)[:, np.flatnonzero(is_old)]
        count = to_old.sum(1)[:, None]
        beside = to_old @ places[is_old] / np.maximum(count, 1) + 0.05 * places
        return np.where(is_old[:, None] | (count == 0), places, beside)


def _by_distances(size: int, ends: np.ndarray) -> np.ndarray:
    """Classical scaling of the path lengths to a few nodes, which unfolds rings and lattices."""
    if size < 3 or not len(ends):
        return _spiral(size)
    pivots = np.linspace(0, size - 1, min(size, _PIVOTS)).astype(int)
    lengths = csgraph.shortest_path(_adjacency(size, ends), "D", unweighted=True, indices=pivots)
    squares = np.minimum(lengths, lengths[np.isfinite(lengths)].max() + 1).T ** 2
    centred = squares - squares.mean(0) - squares.mean(1)[:, None] + squares.mean()
    directions = np.linalg.svd(centred, full_matrices=False)[0][:, :2]
    # Nodes with the same neighbours would lie on one point, where no force parts them.
    return 0.3 * math.sqrt(size) * directions + 0.03 * _spiral(size)


def _relaxed(places: np.ndarray, ends: np.ndarray, reach: float) -> np.ndarray:
    size = len(places)
    if size < 2:
        return places
    steps = max(round(_STEPS_TO_SETTLE * math.sqrt(reach / SETTLING)), _FEWEST_STEPS)
    strides = np.linspace(1, 0.02, steps) ** 2
    strides *= reach * _radius(places, ends) / strides.sum()
    linked = _adjacency(size, ends)
    degrees = linked.sum(1)[:, None]
    # Stiff links set the groups of a large network apart, but would crowd a small one.
    stiffness = min(size / 8, 12) / max(degrees.mean(), 1)
    every = math.ceil(size / _MOST_REPELLING)
    part = csgraph.connected_components(linked, directed=False)[1]
    for step, stride in enumerate(strides):
        # Each connected part is pulled to the middle as a whole, which leaves its shape alone.
        sums = np.column_stack([np.bincount(part, own) for own in places.T])
        centres = (sums / np.bincount(part)[:, None])[part]
        force = _repulsion(places, places[step % every :: every]) - centres
        force += stiffness * (linked @ places - degrees * places)
        move = force / (1 + stiffness * degrees)
        places = places + move * np.minimum(1, stride / (np.hypot(*move.T)[:, None] + 1e-12))
    return places


def _repulsion(places: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The mean over the sources of a force that falls as one over the distance."""
    x, y = (
        np.subtract.outer(own, other, dtype=np.float32)
        for own, other in zip(places.T, sources.T, strict=True)
    )
    weights = 1 / (x * x + y * y + np.float32(0.01 / len(sources)))
    return np.column_stack([(x * weights).mean(1), (y * weights).mean(1)])


def _radius(places: np.ndarray, ends: np.ndarray) -> float:
    """That which holds most of the linked nodes."""
    counted = places[np.unique(ends)] if 4 * len(ends) >= len(places) else places
    return max(float(np.quantile(np.hypot(*counted.T), 0.9)), 0.01) if len(counted) else 1.0


def _adjacency(size: int, ends: np.ndarray) -> sparse.csr_array:
    both = np.concatenate([ends, ends[:, ::-1]]).astype(np.int32)
    return sparse.csr_array((np.ones(len(both)), tuple(both.T)), (size, size))


def _spiral(size: int) -> np.ndarray:
    number = np.arange(size)
    return on_a_spiral(number, np.full(size, size))


def on_a_spiral(number: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Point `number` of `count` that fill the unit circle evenly. A single one is at the centre."""
    angle, radius = number * _GOLDEN_ANGLE, np.sqrt((number + 0.5) / count) * (count > 1)
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
