"""The step of a schedule that lists its possible orders."""

import copy
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxca.markov import turns
from jaxca.markov.steps import Marks, Passage, Share, Step
from jaxca.markov.turns import BlockUpdate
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
        self, turns: list[BlockUpdate], sizes: list[Fraction], period: Fraction, graph: OrderGraph
    ) -> None:
        super().__init__(turns, sizes, period)
        self.graph = graph
        self.size *= len(graph.roots)

    @cached_property
    def support(self) -> "Listed":
        graph = copy.copy(self.graph)
        graph.nodes = [tuple(b._replace(probability=1.0) for b in node) for node in graph.nodes]
        return Listed([turn.support() for turn in self.turns], self.sizes, self.period, graph)

    def copied(self, law: np.ndarray) -> np.ndarray:
        return np.concatenate([law, np.zeros(self.size - len(law))])

    def forward(self, law: np.ndarray, share: Share = 1, marked: Marks = 0.0) -> Passage:
        laws = law.reshape(len(self.graph.roots), -1)
        marks = np.broadcast_to(marked, self.size).reshape(laws.shape)
        parts = [
            self._from(root, own, share, mark)
            for root, own, mark in zip(self.graph.roots, laws, marks, strict=True)
        ]
        after = np.roll([part.law for part in parts], int(share == 1), axis=0).ravel()
        return Passage(after, sum(part.moves for part in parts), sum(part.waited for part in parts))

    def _from(self, root: int, law: np.ndarray, share: Share, marked: np.ndarray) -> Passage:
        stopped, moves, waited = np.zeros(len(law)), np.zeros(self.turns[0].moves.shape[1]), 0.0
        laws, left = {root: law}, {root: share}
        while laws and (node := max(laws)):
            law = laws.pop(node)
            waiting = np.sum(law * marked) * float(self.period)
            for block, probability, following in self.graph.nodes[node]:
                turn, size = self.turns[block], self.sizes[block]
                if size > left[node]:
                    stopped += probability * law
                    continue
                laws[following] = laws.get(following, 0.0) + probability * (turn.matrix.T @ law)
                left[following] = left[node] - size
                moves += probability * (law @ turn.moves)
                waited += probability * waiting * float(size)
        return Passage(stopped + laws.get(0, 0.0), moves, waited)

    def backward(self, values: np.ndarray) -> np.ndarray:
        later = np.roll(values.reshape(len(self.graph.roots), -1), -1, axis=0)
        return np.concatenate(
            [self._back(root, {0: own}) for root, own in zip(self.graph.roots, later, strict=True)]
        )

    def _back(self, node: int, known: dict[int, np.ndarray]) -> np.ndarray:
        if node not in known:
            known[node] = np.sum(
                [
                    probability * (self.turns[block].matrix @ self._back(following, known))
                    for block, probability, following in self.graph.nodes[node]
                ],
                axis=0,
            )
        return known[node]

    @cached_property
    def matrix(self) -> sparse.csr_array | None:
        if not all(sparse.issparse(turn.matrix) for turn in self.turns):
            return None
        products = [sparse.eye_array(len(self.turns[0].moves), format="csr")]
        entries = 0
        for branches in self.graph.nodes[1:]:
            for block, _, following in branches:
                entries += np.diff(products[following].indptr)[
                    self.turns[block].matrix.indices
                ].sum()
            if entries > turns.MAX_ENTRIES:
                return None
            products.append(sum(p * (self.turns[b].matrix @ products[n]) for b, p, n in branches))
        steps = [products[root] for root in self.graph.roots]
        # Each step leads from its own copy of the configurations to the next.
        columns = np.roll(np.arange(self.size), len(self.turns[0].moves))
        return sparse.block_diag(steps, "csr")[:, columns]
