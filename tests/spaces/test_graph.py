import networkx as nx
import numpy as np
import pytest
from scipy import sparse

import jaxca
from jaxca import initial, rules

EDGES = [(3, 1), (1, 0), (1, 2), (3, 2)]


@jaxca.local_rule(states=64)
def add_up(cell, neighbors):
    return neighbors.sum()


def who_is_seen(graph):
    """For each node, a bit for each node that it sees."""
    model = jaxca.Model(add_up, graph, 2 ** np.arange(graph.size))
    return jaxca.simulate(model, "synchronous", 1, observe="state")["state"].values[0, 1].tolist()


@pytest.mark.parametrize(
    ("directed", "seen"), [(False, [2, 13, 10, 6, 0]), (True, [2, 8, 10, 0, 0])]
)
def test_every_source_gives_the_same_graph(directed, seen):
    network = (nx.MultiDiGraph if directed else nx.MultiGraph)(EDGES * 2)
    network.add_node(4)
    matrix = sparse.coo_array(([1, 2.5, 1, 1], np.transpose(EDGES)), shape=(5, 5))
    for graph in (
        jaxca.Graph(EDGES + EDGES[:1], directed, nodes=5),
        jaxca.Graph(iter(np.array(EDGES)), directed, nodes=5),
        jaxca.Graph(network),
        jaxca.Graph(matrix, directed),
    ):
        assert who_is_seen(graph) == seen


def test_named_nodes_keep_their_order():
    assert who_is_seen(jaxca.Graph(nx.Graph([("b", "a"), ("b", "c")]))) == [6, 1, 1]


def test_a_graph_with_no_edges():
    assert who_is_seen(jaxca.Graph([], nodes=2)) == [0, 0]


def test_a_hub_does_not_pad_every_node():
    # Padded to the hub's degree, this graph would take 40 GB.
    star = jaxca.Graph([(0, leaf) for leaf in range(1, 100_000)])
    model = jaxca.Model(rules.Threshold(1), star, initial.SingleSeed(at=0))
    assert jaxca.simulate(model, "fixed-sweep", 1)["density"][0, -1] == 1
