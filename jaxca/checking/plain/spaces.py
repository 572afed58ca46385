"""Neighbours, found the slow and obvious way. A place is a position, perhaps off the grid."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

#: Coordinates on a lattice, and the number of a node in a network.
Place = Any


class Lattice:
    def __init__(
        self,
        shape: tuple[int, ...],
        neighborhood: Any = "moore",
        radius: int = 1,
        boundary: str | Sequence[str] = "periodic",
        outside: int = 0,
    ) -> None:
        self.shape, self.boundary, self.outside = shape, boundary, outside
        self.boundaries = [boundary] * len(shape) if isinstance(boundary, str) else boundary
        self.size = int(np.prod(shape))
        box = itertools.product(range(-radius, radius + 1), repeat=len(shape))
        if neighborhood == "moore":
            self.offsets = [o for o in box if any(o)]
        elif neighborhood == "von-neumann":
            self.offsets = [o for o in box if 0 < sum(map(abs, o)) <= radius]
        else:
            self.offsets = neighborhood
        for name in ("place", "around", "site"):
            setattr(self, name, cache(getattr(self, name)))

    def place(self, site: int) -> Place:
        return tuple(int(x) for x in np.unravel_index(site, self.shape))

    def crossed(self, place: Place) -> set[str]:
        """The kinds of edge that lie between the grid and a place."""
        axes = zip(place, self.shape, self.boundaries, strict=True)
        return {boundary for x, side, boundary in axes if not 0 <= x < side}

    def inside(self, place: Place) -> bool:
        """Whether a place is a site of the grid, perhaps around a periodic edge."""
        return self.crossed(place) <= {"periodic"}

    def has(self, place: Place) -> bool:
        return "open" not in self.crossed(place)

    def step(self, place: Place, offset: Sequence[int]) -> Place:
        return tuple(x + d for x, d in zip(place, offset, strict=True))

    def around(self, place: Place) -> list[Place]:
        places = [self.step(place, offset) for offset in self.offsets]
        return [p for p in places if self.has(p)]

    def weights(self, place: Place) -> list[float]:
        return [1] * len(self.around(place))

    def site(self, place: Place) -> int | None:
        """The flat index that a place stands for, or None."""
        if self.crossed(place) & {"fixed", "open"}:
            return None
        index = 0
        for x, side, boundary in zip(place, self.shape, self.boundaries, strict=True):
            while boundary == "reflect" and not 0 <= x < side:
                x = -1 - x if x < 0 else 2 * side - 1 - x
            index = index * side + x % side
        return index

    def value(self, state: Sequence[int], place: Place) -> int:
        site = self.site(place)
        if site is None:
            return self.outside if self.has(place) else 0
        return state[site]


class MaskedLattice:
    """The places of an open or periodic lattice at which the mask is true."""

    def __init__(self, mask: np.ndarray, *arguments: Any) -> None:
        self.whole = Lattice(mask.shape, *arguments)
        self.boundaries, self.step = self.whole.boundaries, self.whole.step
        self.places = [place for place in np.ndindex(mask.shape) if mask[place]]
        self.sites = {self.whole.site(place): site for site, place in enumerate(self.places)}
        self.size, self.shape = len(self.places), (len(self.places),)

    def place(self, site: int) -> Place:
        return self.places[site]

    def site(self, place: Place) -> int | None:
        return self.sites.get(self.whole.site(place))

    def inside(self, place: Place) -> bool:
        return self.site(place) is not None

    has = inside

    def around(self, place: Place) -> list[Place]:
        return list(filter(self.inside, self.whole.around(place)))

    def weights(self, place: Place) -> list[float]:
        return [1] * len(self.around(place))

    def value(self, state: Sequence[int], place: Place) -> int:
        site = self.site(place)
        return 0 if site is None else state[site]


class Network:
    def __init__(
        self, edges: Iterable[Sequence[Any]], directed: bool = False, nodes: int = 0
    ) -> None:
        """An edge may have its weight as a third entry."""
        self.size, self.shape = nodes, (nodes,)
        self.seen: list[dict[int, float]] = [{} for _ in range(nodes)]
        for u, v, *weight in edges:
            self.seen[v][u] = (*weight, 1)[0]
            if not directed:
                self.seen[u][v] = self.seen[v][u]

    def place(self, site: int) -> Place:
        return site

    site = place

    def inside(self, place: Place) -> bool:
        return True

    def around(self, place: Place) -> list[Place]:
        return sorted(self.seen[place])

    def weights(self, place: Place) -> list[float]:
        return [self.seen[place][other] for other in self.around(place)]

    def value(self, state: Sequence[int], place: Place) -> int:
        return state[place]


class CompleteNetwork(Network):
    """Everyone sees everyone else."""

    def __init__(self, size: int) -> None:
        super().__init__(itertools.combinations(range(size), 2), nodes=size)


PlainSpace = Lattice | MaskedLattice | Network
