"""The step of a schedule that lists its possible orders."""

import copy
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxca.markov import updates
from jaxca.markov.steps import Indicator, Passage, Share, Step
from jaxca.markov.updates import BlockUpdate
from jaxca.schedules.distributions import ListedOrders


class Branch(NamedTuple):
    """A block that may act next, its probability, and the node that the step is then at."""

    block: int
    probability: float
    node: int


class OrderGraph:
    """The orders of each step as paths in a graph, in which orders that go on alike share a node.

    Node 0 is the end of a step, and a branch always leads to a lower node.
    """

    def __init__(self, events: ListedOrders) -> None:
        self._blocks: dict[tuple[int, ...], int] = {}
        self._known: dict[tuple[bytes, bytes], int] = {}
        self.nodes: list[tuple[Branch, ...]] = [()]
        #: The node at which each step of the cycle begins.
        self.roots = [self._node(blocks.astype(np.int8), p) for blocks, p in events.cycle]
        #: The sites of each block.
        self.blocks = [np.array(sites) for sites in self._blocks]

    def _node(self, orders: np.ndarray, probabilities: np.ndarray) -> int:
        """For what is left of some orders: block 0 is next, and sites that have acted have -1."""
        if orders[0].max() < 0:
            return 0
        probabilities = probabilities / probabilities.sum()
        # Sums of the same probabilities may differ in their last digits.
        key = orders.tobytes(), np.log(probabilities).round(13).tobytes()
        if key in self._known:
            return self._known[key]
        sites = np.arange(orders.shape[1])
        as_bits = (orders == 0) @ (1 << sites)
        branches = []
        for bits in np.unique(as_bits):
            own = as_bits == bits
            members = tuple(np.flatnonzero(bits >> sites & 1).tolist())
            block = self._blocks.setdefault(members, len(self._blocks))
            following = self._node(np.maximum(orders[own] - 1, -1), probabilities[own])
            branches.append(Branch(block, probabilities[own].sum(), following))
        self._known[key] = len(self.nodes)
        self.nodes.append(tuple(branches))
        return self._known[key]


class Listed(Step):
    """The states hold a copy of the configurations for each step of the cycle."""

    def __init__(
        self, updates: list[BlockUpdate], sizes: list[Fraction], period: Fraction, graph: OrderGraph
    ) -> None:
        super().__init__(updates, sizes, period)
        self.graph = graph
        self.size *= len(graph.roots)

    @cached_property
    def support(self) -> "Listed":
        graph = copy.copy(self.graph)
        graph.nodes = [tuple(b._replace(probability=1.0) for b in node) for node in graph.nodes]
        return Listed([update.support() for update in self.updates], self.sizes, self.period, graph)

    def copied(self, distribution: np.ndarray) -> np.ndarray:
        return np.concatenate([distribution, np.zeros(self.size - len(distribution))])

    def forward(
        self, distribution: np.ndarray, share: Share = 1, marked: Indicator = 0.0
    ) -> Passage:
        distributions = distribution.reshape(len(self.graph.roots), -1)
        indicator = np.broadcast_to(marked, self.size).reshape(distributions.shape)
        parts = [
            self._from(root, own, share, own_indicator)
            for root, own, own_indicator in zip(
                self.graph.roots, distributions, indicator, strict=True
            )
        ]
        after = np.roll([part.distribution for part in parts], int(share == 1), axis=0).ravel()
        return Passage(after, sum(part.moves for part in parts), sum(part.waited for part in parts))

    def _from(
        self, root: int, distribution: np.ndarray, share: Share, marked: np.ndarray
    ) -> Passage:
        stopped, moves, waited = (
            np.zeros(len(distribution)),
            np.zeros(self.updates[0].moves.shape[1]),
            0.0,
        )
        distributions, left = {root: distribution}, {root: share}
        while distributions and (node := max(distributions)):
            distribution = distributions.pop(node)
            waiting = np.sum(distribution * marked) * float(self.period)
            for block, probability, following in self.graph.nodes[node]:
                update, size = self.updates[block], self.sizes[block]
                if size > left[node]:
                    stopped += probability * distribution
                    continue
                distributions[following] = distributions.get(following, 0.0) + probability * (
                    update.matrix.T @ distribution
                )
                left[following] = left[node] - size
                moves += probability * (distribution @ update.moves)
                waited += probability * waiting * float(size)
        return Passage(stopped + distributions.get(0, 0.0), moves, waited)

    def backward(self, values: np.ndarray) -> np.ndarray:
        later = np.roll(values.reshape(len(self.graph.roots), -1), -1, axis=0)
        return np.concatenate(
            [self._back(root, {0: own}) for root, own in zip(self.graph.roots, later, strict=True)]
        )

    def _back(self, node: int, known: dict[int, np.ndarray]) -> np.ndarray:
        if node not in known:
            known[node] = np.sum(
                [
                    probability * (self.updates[block].matrix @ self._back(following, known))
                    for block, probability, following in self.graph.nodes[node]
                ],
                axis=0,
            )
        return known[node]

    @cached_property
    def matrix(self) -> sparse.csr_array | None:
        if not all(sparse.issparse(update.matrix) for update in self.updates):
            return None
        products = [sparse.eye_array(len(self.updates[0].moves), format="csr")]
        entries = 0
        for branches in self.graph.nodes[1:]:
            for block, _, following in branches:
                entries += np.diff(products[following].indptr)[
                    self.updates[block].matrix.indices
                ].sum()
            if entries > updates.MAX_ENTRIES:
                return None
            products.append(sum(p * (self.updates[b].matrix @ products[n]) for b, p, n in branches))
        steps = [products[root] for root in self.graph.roots]
        # Each step leads from its own copy of the configurations to the next.
        columns = np.roll(np.arange(self.size), len(self.updates[0].moves))
        return sparse.block_diag(steps, "csr")[:, columns]
