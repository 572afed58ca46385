"""Distances and links, on the host, for measuring what lies on a space."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxca.spaces.base import Space
from jaxca.spaces.graph import Graph
from jaxca.spaces.grid import Grid
from jaxca.spaces.masked_grid import MaskedGrid


class SpaceLinks(NamedTuple):
    """Pairs of sites by their flat indices. One of each pair is a neighbour of the other."""

    starts: np.ndarray
    ends: np.ndarray
    #: Along (axis, link), how often the link leaves by a periodic edge: 1 forwards, -1 backwards.
    windings: np.ndarray


def links(space: Space, across_edges: bool) -> SpaceLinks:
    """The links that cross a periodic edge, or all the others that join two sites."""
    if isinstance(space, Graph):
        firsts, nodes = map(np.asarray, space.either_way)
        starts = np.repeat(np.arange(space.size), np.diff(firsts))
        kept = (starts < nodes[:-1]) & (not across_edges)
        return SpaceLinks(starts[kept], nodes[:-1][kept], np.zeros((1, kept.sum()), int))
    if isinstance(space, MaskedGrid):
        whole = links(space.grid, across_edges)
        starts, ends = np.asarray(space.numbers)[[whole.starts, whole.ends]]
        kept = (starts >= 0) & (ends >= 0)
        return SpaceLinks(starts[kept], ends[kept], whole.windings[:, kept])
    assert isinstance(space, Grid)
    sides = np.array(space.shape)[:, None]
    parts = []
    for offset in sorted({max(way, tuple(-step for step in way)) for way in space.offsets}):
        crosses, leaves = np.zeros((2, *space.shape), bool)
        coordinates = np.indices(space.shape, sparse=True)
        for place, step, wraps in zip(coordinates, offset, space.wraps, strict=True):
            beyond = (place + step < 0) | (place + step >= place.size)
            if wraps:
                crosses |= beyond
            else:
                leaves |= beyond
        starts = np.flatnonzero((crosses == across_edges) & ~leaves)
        reached = np.array(np.unravel_index(starts, space.shape)) + np.array(offset)[:, None]
        windings, places = np.divmod(reached, sides)
        parts.append((starts, np.ravel_multi_index(tuple(places), space.shape), windings))
    return SpaceLinks(*(np.concatenate(column, -1) for column in zip(*parts, strict=True)))


def metric(grid: Grid) -> np.ndarray:
    """The scalar products of the grid's axes, which on a hexagonal grid meet at 120 degrees."""
    if grid.neighborhood[0] == "hexagonal":
        return np.array([[1, -0.5], [-0.5, 1]])
    return np.eye(len(grid.shape))


def squared_lengths(
    vectors: np.ndarray, products: np.ndarray, periods: np.ndarray | None
) -> np.ndarray:
    """Of vectors along (axis, vector). With `periods`, each counts by its shortest image.

    An axis that does not wrap has the period 0.
    """
    if periods is None or not np.any(periods):
        return np.sum(vectors * (products @ vectors), axis=0)
    periods = np.asarray(periods)[:, None]
    wrapped = (vectors + periods / 2) % np.where(periods, periods, 1) - periods / 2
    nearest = np.where(periods, wrapped, vectors)
    if np.array_equal(products, np.diag(np.diag(products))):
        return squared_lengths(nearest, products, None)
    # Between slanted axes, the shortest image may be some periods along one of them.
    longest = max(periods.max(), 2 * np.abs(nearest).max())
    turns = [int(np.ceil(longest / period / 4 + 0.5)) if period else 0 for period in periods[:, 0]]
    shortest = np.full(vectors.shape[1], np.inf)
    for shift in itertools.product(*(range(-most, most + 1) for most in turns)):
        image = nearest + np.array(shift)[:, None] * periods
        shortest = np.minimum(shortest, squared_lengths(image, products, None))
    return shortest


def squared_distances(space: Space, site: int) -> np.ndarray:
    """From one site to each: Euclidean on a grid, and in links on a graph."""
    if isinstance(space, Graph):
        from scipy import sparse
        from scipy.sparse import csgraph

        firsts, nodes = map(np.asarray, space.rows)
        seen = sparse.csr_array((np.ones(len(nodes) - 1), nodes[:-1], firsts), (space.size,) * 2)
        # Influence runs from a node to those that see it.
        return csgraph.dijkstra(seen.T, indices=site, unweighted=True) ** 2
    if isinstance(space, MaskedGrid):
        positions = np.asarray(space.positions)
        return squared_distances(space.grid, positions[site])[positions]
    assert isinstance(space, Grid)
    places = np.indices(space.shape).reshape(len(space.shape), -1)
    periods = np.multiply(space.shape, space.wraps)
    return squared_lengths(places - places[:, [site]], metric(space), periods)
