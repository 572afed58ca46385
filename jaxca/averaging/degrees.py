"""The sites of a space in classes of equal degree, and the model's start in those classes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.model import Model
from jaxca.spaces import Graph, Space, WellMixed, grid_of


class DegreeClasses(NamedTuple):
    degrees: np.ndarray
    #: The share of the sites that is in each class.
    shares: np.ndarray
    #: The share of the links that the sites of each class look along.
    link_shares: np.ndarray
    #: A row has the probability that a neighbour is in each class. There is one row for the sites
    #: of each class, or just one for all if degrees are taken to be uncorrelated.
    mixing: np.ndarray

    @classmethod
    def of(cls, space: Space, by_degree: bool, correlated: bool) -> "DegreeClasses":
        if not by_degree:
            return cls(np.array([space.max_degree]), np.ones(1), np.ones(1), np.ones((1, 1)))
        seeing, seen = links_of(space)
        degrees, of_site, sizes = np.unique(
            np.bincount(seeing, minlength=space.size), return_inverse=True, return_counts=True
        )
        links = np.zeros((len(degrees) if correlated else 1, len(degrees)))
        np.add.at(links, (of_site[seeing] if correlated else 0, of_site[seen]), 1)
        # Sites with no neighbours never use their row, but it must still add up to 1.
        links[links.sum(1) == 0] = sizes
        ends = sizes * degrees if degrees.any() else sizes
        return cls(
            degrees, sizes / space.size, ends / ends.sum(), links / links.sum(1, keepdims=True)
        )

    @property
    def number(self) -> int:
        return len(self.degrees)

    def of_sites(self, space: Space) -> np.ndarray:
        """The class of each site."""
        if self.number == 1:
            return np.zeros(space.size, int)
        return np.searchsorted(self.degrees, np.bincount(links_of(space)[0], minlength=space.size))


def has_varying_degree(space: Space) -> bool:
    """Whether sites differ in their number of neighbours, and all neighbours are sites."""
    grid = grid_of(space)
    return not space.regular and (grid is None or set(grid.boundaries) <= {"open", "periodic"})


def links_of(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """For each link, the site that looks along it and the site that is seen.

    A grid with a fixed or a reflecting edge is joined up into a torus.
    """
    sites = np.arange(space.size)
    if isinstance(space, Graph):
        starts, nodes = map(np.asarray, space.rows)
        return np.repeat(sites, np.diff(starts)), nodes[:-1]
    if has_varying_degree(space):
        near = space.around(sites, 1)
        seeing, column = np.nonzero(near != sites[:, None])
        return seeing, near[seeing, column]
    grid = grid_of(space)
    assert grid is not None
    axes = tuple(range(len(grid.shape)))
    seen = [np.roll(sites.reshape(grid.shape), np.negative(step), axes) for step in grid.offsets]
    return np.tile(sites, len(seen)), np.ravel(seen)


def has_two_way_links(space: Space) -> bool:
    if (grid := grid_of(space)) is not None:
        return set(grid.offsets) == {tuple(-step for step in offset) for offset in grid.offsets}
    return isinstance(space, WellMixed) or not getattr(space, "directed", False)


def starting_shares(model: Model, classes: DegreeClasses) -> np.ndarray | Array:
    """The share of each class's sites that starts in each state, along (class, state)."""
    states = model.rule.states
    marginal = model.initial.marginal(model.space, states)
    if marginal is not None:
        return marginal * np.ones((classes.number, 1))
    counts = np.zeros((classes.number, states))
    np.add.at(counts, (classes.of_sites(model.space), _only_start(model)), 1)
    return counts / counts.sum(1, keepdims=True)


def starting_pairs(model: Model, classes: DegreeClasses) -> np.ndarray | Array:
    """The same for a site and one of its neighbours, along (class, state, neighbour's state)."""
    shares = starting_shares(model, classes)
    independent = shares[:, :, None] * shares[:, None, :]
    if model.initial.marginal(model.space, model.rule.states) is not None:
        return independent
    start, (seeing, seen) = _only_start(model), links_of(model.space)
    counts = np.zeros(independent.shape)
    np.add.at(counts, (classes.of_sites(model.space)[seeing], start[seeing], start[seen]), 1)
    totals = counts.sum((1, 2), keepdims=True)
    return np.where(totals > 0, counts / np.maximum(totals, 1), independent)


def _only_start(model: Model) -> np.ndarray:
    drawn = model.initial.sample(jnp.zeros((2, 2), jnp.uint32), model.space, model.rule.states)
    return np.asarray(cells.state_of(drawn)).astype(int)
