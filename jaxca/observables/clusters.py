"""Clusters: connected sets of sites that are in one state."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from jaxca import cells
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.observables import options
from jaxca.observables.base import Observable, Sample
from jaxca.observables.labelling import Clusters, Labeller
from jaxca.observables.on_host import FinishedOnHost
from jaxca.observables.options import States, StatesLike
from jaxca.spaces import Grid, MaskedGrid, Space, grid_of
from jaxca.spaces.labels import replaced


class OfClusters(FinishedOnHost):
    """`states` are those that form clusters: by default all but state 0, or with "all" that too.

    Neighbours belong to one cluster if they are in the same one of these states, or if `together`
    in any of them. The direction and the weight of a link play no part.
    """

    states: States = eqx.field(static=True, default=None)
    together: bool = eqx.field(static=True, default=False)

    def __init__(self, states: StatesLike = None, *, together: bool = False) -> None:
        self.states = options.checked_states(states)
        self.together = checks.flag("together", together)

    @abstractmethod
    def of_clusters(self, clusters: Clusters, space: Space) -> np.ndarray:
        """The value of each state that was labelled."""

    def in_model(self, name: str, model: Model) -> Observable:
        options.check_has_distances(name, model.space)
        if not self._takes_all(model.rule.state_names):
            options.state_numbers(name, self.states, model.rule)
        return self

    def sites(self, sample: Sample) -> Array:
        """A kind for each site, which is 0 if the site is in no cluster."""
        state = cells.state_of(sample.cells)
        if self._takes_all(sample.rule.state_names):
            counts = jnp.ones(state.shape, bool)
        else:
            counts = options.is_among(state, options.state_numbers("", self.states, sample.rule))
        if self.together or (self.states is None and sample.states == 2):
            return counts.astype(jnp.uint8)
        return jnp.where(counts, state.astype(np.min_scalar_type(sample.states)) + 1, 0)

    def evaluator(self, space: Space) -> Callable[[np.ndarray], np.ndarray]:
        label = Labeller(space)
        return lambda kinds: self.of_clusters(label(kinds), space)

    def _takes_all(self, state_names: tuple[str, ...]) -> bool:
        return self.states == ("all",) and "all" not in state_names


class LargestCluster(OfClusters):
    """The number of sites in the largest cluster, or 0 if there is none."""

    is_count = True

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        return (), np.int64

    def of_clusters(self, clusters: Clusters, space: Space) -> np.ndarray:
        largest = np.zeros(len(clusters.labels), np.int64)
        np.maximum.at(largest, clusters.owners, clusters.sizes)
        return largest


class ClusterSizes(OfClusters):
    """The number of clusters of each size, along `cluster_size`.

    The sizes go from 1 to the number of sites. If `binned` they are 1, 2, 4, …, and each stands for
    those below the next. With `up_to` they end there, and the last takes in all larger clusters.
    """

    binned: bool = eqx.field(static=True, default=False)
    up_to: int | None = eqx.field(static=True, default=None)
    is_count = True

    def __init__(
        self,
        states: StatesLike = None,
        *,
        together: bool = False,
        binned: bool = False,
        up_to: int | None = None,
    ) -> None:
        super().__init__(states, together=together)
        self.binned = checks.flag("binned", binned)
        self.up_to = None if up_to is None else checks.whole("up_to", up_to, 1)

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        return {"cluster_size": self._sizes(model.space)}

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        return self._sizes(space).shape, np.int64

    def of_clusters(self, clusters: Clusters, space: Space) -> np.ndarray:
        edges, real = self._sizes(space), clusters.sizes > 0
        shape = len(clusters.labels), len(edges)
        bins = np.searchsorted(edges, clusters.sizes[real], side="right") - 1
        places = np.ravel_multi_index((clusters.owners[real], bins), shape)
        return np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)

    def _sizes(self, space: Space) -> np.ndarray:
        last = self.up_to or space.size
        return 2 ** np.arange(last.bit_length()) if self.binned else np.arange(1, last + 1)


class Spanning(OfClusters):
    """Whether some cluster wraps around a periodic axis, or joins the two ends of any other.

    That may be along any axis, along the one that `axis` names, or with "all" along every axis.
    With `source` and `target` it is whether some cluster holds a node of each. A graph needs them.
    """

    axis: str | None = eqx.field(static=True, default=None)
    source: tuple[Hashable, ...] | None = eqx.field(static=True, default=None)
    target: tuple[Hashable, ...] | None = eqx.field(static=True, default=None)
    #: The flat indices of the source and of the target, once the model is known.
    ends: tuple[tuple[int, ...], ...] = eqx.field(static=True, default=())
    limits = (0, 1)

    def __init__(
        self,
        states: StatesLike = None,
        *,
        together: bool = False,
        axis: str | None = None,
        source: Iterable[Hashable] | int | None = None,
        target: Iterable[Hashable] | int | None = None,
    ) -> None:
        super().__init__(states, together=together)
        self.axis = options.checked_axis(axis, "all")
        self.source, self.target = (
            _checked_nodes("source", source),
            _checked_nodes("target", target),
        )
        self.ends = ()
        if (source is None) != (target is None):
            raise InputError("Spanning takes both a source and a target, or neither.")
        if source is not None and axis is not None:
            raise InputError("Spanning takes an axis, or a source and a target, but not both.")

    def in_model(self, name: str, model: Model) -> Observable:
        super().in_model(name, model)
        space = model.space
        if self.source is not None and self.target is not None:
            ends = [space.sites(f"An end of {name}", nodes) for nodes in (self.source, self.target)]
            return replaced(self, ends=tuple(tuple(sites.tolist()) for sites in ends))
        if (grid := grid_of(space)) is None:
            raise InputError(
                f"A graph has no opposite edges for {name} to join. Name two sets of nodes, as in "
                "spanning:source=a+b:target=c, or observe largest_cluster."
            )
        self._axes(name, grid)
        return self

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        return (), bool

    def of_clusters(self, clusters: Clusters, space: Space) -> np.ndarray:
        if self.ends:
            spans = _touches_all(clusters, [clusters.labels[:, list(sites)] for sites in self.ends])
        else:
            grid = grid_of(space)
            assert grid is not None
            along = [_spans_axis(clusters, space, grid, axis) for axis in self._axes("", grid)]
            spans = np.all(along, axis=0) if self.axis == "all" else np.any(along, axis=0)
        return np.bincount(clusters.owners[spans], minlength=len(clusters.labels)) > 0

    def _axes(self, name: str, grid: Grid) -> list[int]:
        return options.grid_axes(name, None if self.axis == "all" else self.axis, grid)


def _checked_nodes(
    name: str, nodes: Iterable[Hashable] | int | None
) -> tuple[Hashable, ...] | None:
    if nodes is None:
        return None
    listed = [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else list(nodes)
    if not listed:
        raise InputError(f"The {name} of a spanning cluster needs at least one node.")
    plain = [node.item() if isinstance(node, np.generic) else node for node in listed]
    # A set of labels comes in another order in each process.
    return tuple(sorted(plain, key=repr))


def _spans_axis(clusters: Clusters, space: Space, grid: Grid, axis: int) -> np.ndarray:
    if grid.wraps[axis]:
        return clusters.wraps[axis]
    if isinstance(space, MaskedGrid):
        # A map often has a margin, so its ends are the outermost rows that hold sites.
        rows = np.nonzero(space.mask)[axis]
        ends = rows.min(), rows.max()
        return _touches_all(clusters, [clusters.labels[:, rows == end] for end in ends])
    shaped = clusters.labels.reshape(-1, *grid.shape)
    return _touches_all(clusters, [shaped.take(edge, 1 + axis) for edge in (0, -1)])


def _touches_all(clusters: Clusters, groups: list[np.ndarray]) -> np.ndarray:
    """For each cluster, whether its number is in every one of these arrays."""
    count = len(clusters.sizes)
    touched = [np.bincount(labels.ravel(), minlength=count) > 0 for labels in groups]
    return np.all(touched, axis=0) & (clusters.sizes > 0)
