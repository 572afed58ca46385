import itertools
import math

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.linalg import expm

import jaxca
from jaxca import Graph, InputError, Model, initial, rules
from tests.statistics import LEVEL, assert_mean, chi_square

STAR = [(0, 1, 9), (0, 2, 1), (0, 3, 0)]
KITE = [("a", "b", 0.5), ("b", "c", 2.0), ("a", "c", 0.3), ("c", "d", 1.2)]


def network(edges, kind=nx.Graph):
    made = kind()
    made.add_weighted_edges_from(edges)
    return made


def chance_of_one(model, site=0):
    return jaxca.exact(model, "synchronous").mean("state", 1)[site]


@pytest.mark.parametrize(("weights", "expected"), [(False, 0.5), (True, 0.9)])
def test_every_source_gives_the_weighted_star_one_meaning(weights, expected):
    sources = [
        network(STAR),
        nx.to_scipy_sparse_array(network(STAR)),
        sparse.csr_array(nx.to_numpy_array(network(STAR))),
        network([(0, 1, 4), (1, 0, 5), *STAR[1:]], nx.MultiGraph),
        STAR,
        STAR + [(v, u, w) for u, v, w in STAR],
        pd.DataFrame(STAR, columns=["from", "to", "Weight"]),
        pd.DataFrame(
            [(1999, w, u, v) for u, v, w in STAR], columns=["year", "value", "from", "to"]
        ),
        pd.DataFrame([*STAR, (1, 2, 0)]),
        # As read_csv gives a matrix: the labels of its columns are text.
        nx.to_pandas_adjacency(network(STAR)).rename(columns=str)[["3", "1", "0", "2"]],
    ]
    graphs = [Graph(source, weights=weights) for source in sources]
    assert len({graph.describe() for graph in graphs}) == 1
    for graph in graphs[:2]:
        model = Model(rules.Voter(), graph, [0, 1, 0, 0])
        assert chance_of_one(model) == pytest.approx(expected, abs=1e-12)


def test_the_result_says_when_weights_were_left_out():
    def remark(graph):
        model = Model(rules.Threshold(1), graph, 0)
        return jaxca.simulate(model, "synchronous", 0).attrs.get("edge_weights")

    assert "left out" in remark(Graph(network(STAR)))
    assert remark(Graph([(0, 1, 1), (0, 2, 1)], nodes=4)) is None
    assert "edge_weights" not in Model(rules.Voter(), Graph(STAR, weights=True), 0).descriptions()


@jaxca.local_rule(states=1000)
def read_weights(cell, neighbors):
    heaviest = neighbors.fold(lambda most, _, view: jnp.maximum(most, view.weight), 0.0)
    total = neighbors.weighted_sum() + neighbors.strength + neighbors.weighted_count(2) + heaviest
    return total.astype(int) % 1000


@jaxca.local_rule(states=2)
def any_neighbor(cell, neighbors):
    return neighbors.count(1) > 0


@pytest.mark.parametrize(
    ("rule", "edges", "left_out"),
    [(any_neighbor, STAR, True), (any_neighbor, None, False), (read_weights, STAR, False)],
)
def test_the_result_says_when_a_rule_never_reads_the_weights(rule, edges, left_out):
    graph = Graph([(0, 1)]) if edges is None else Graph(edges, weights=True)
    found = jaxca.simulate(Model(rule, graph, 0), "synchronous", 0, observe="state")
    assert ("left out" in found.attrs.get("edge_weights", "")) == left_out


@pytest.mark.parametrize(
    ("engine", "nodes", "directed"),
    [("sequential", 5, True), ("masked", 14, False)],
)
def test_a_rule_reads_weights_as_a_plain_loop_does(engine, nodes, directed):
    generator = np.random.default_rng(0)
    seen = generator.integers(0, 6, (nodes, nodes))
    seen = seen if directed else np.triu(seen) + np.triu(seen, 1).T
    start = generator.integers(0, 3, nodes)
    model = Model(read_weights, Graph(sparse.csr_array(seen.T), directed, weights=True), start)
    state = start.copy()
    for node in [*range(nodes)] * 2:
        state[node] = (seen[node] @ (state + 1 + (state == 2)) + seen[node].max()) % 1000
    found = jaxca.simulate(model, "fixed-sweep", 2, observe="state", engine=engine)
    assert found["state"][0, -1].values.tolist() == state.tolist()


def test_weights_that_add_up_to_a_threshold_meet_it():
    # In 32 bits 0.1 + 0.7 is under 0.8, and a plain sum of 3,000 tenths is far from 300.
    # A negative weight magnifies the error: 10.2 - 10 is 13 steps of rounding under 0.2.
    for weights, needed in (([0.1, 0.7], 0.8), ([0.1] * 3000, 300), ([10.2, -10], 0.2)):
        star = Graph([(leaf + 1, 0, w) for leaf, w in enumerate([*weights, 9])], True, weights=True)
        for count, adopts in ((needed, 1), (needed + 1e-5 * max(needed, *weights), 0)):
            model = Model(rules.Threshold(count), star, [0] + [1] * len(weights) + [0])
            found = jaxca.simulate(model, "synchronous", 1, observe="state")
            assert found["state"][0, -1, 0] == adopts


@pytest.mark.slow
def test_a_fraction_is_one_of_weight():
    for fraction, adopts in ((0.9, 1), (0.91, 0)):
        rule = rules.Threshold(fraction=fraction)
        assert chance_of_one(Model(rule, Graph(STAR, weights=True), [0, 1, 0, 0])) == adopts


@pytest.mark.slow
def test_glauber_keeps_the_boltzmann_distribution_of_signed_couplings():
    couplings = [(u, v, -w if u == "b" else w) for u, v, w in KITE]
    matrix = nx.to_numpy_array(network(couplings))
    spins = np.array(list(itertools.product([-1, 1], repeat=4)))
    expected = np.exp(0.7 * (np.einsum("si,ij,sj->s", spins, matrix, spins) / 2 + spins.sum(1) / 5))
    model = Model(rules.Glauber(0.7, 0.2), Graph(couplings, weights=True), 0)
    found = jaxca.exact(model, "random-permutation").distribution(math.inf)
    assert found.values == pytest.approx(expected / expected.sum(), abs=1e-9)


@pytest.mark.slow
def test_weights_that_cancel_are_a_tie_at_zero_temperature():
    star = Graph([(0, 1, 0.1), (0, 2, 0.7), (0, 3, 0.8)], weights=True)
    assert chance_of_one(Model(rules.Glauber(math.inf), star, [0, 1, 1, 0])) == 0.5


def epidemic_generator(states, force, recovery):
    """Of SIS or SIR on the kite, written out configuration by configuration."""
    matrix = nx.to_numpy_array(network(KITE))
    listed = list(itertools.product(range(states), repeat=4))
    rates = np.zeros((len(listed), len(listed)))
    for (row, state), node in itertools.product(enumerate(listed), range(4)):
        if state[node] < 2:
            after = (*state[:node], (state[node] + 1) % states, *state[node + 1 :])
            exposure = matrix[node] @ np.equal(state, 1)
            rate = recovery if state[node] else force(exposure, matrix[node].sum())
            rates[row, listed.index(after)] = rate
    return listed, rates - np.diag(rates.sum(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "force", "schedule"),
    [
        (rules.SIR(transmission=1.5, recovery=0.8), lambda w, total: 1.5 * w, "thinning"),
        (rules.Contact(transmission=1.5, recovery=0.8), lambda w, total: 1.5 * w, "gillespie"),
        (rules.SIR(3, 0.8), lambda w, total: 3 * w / total, "gillespie"),
        (rules.Contact(3, 0.8), lambda w, total: 3 * w / total, "thinning"),
    ],
)
def test_epidemics_follow_their_master_equation(rule, force, schedule):
    listed, rates = epidemic_generator(rule.states, force, 0.8)
    expected = expm(rates)[listed.index((1, 0, 0, 0))]
    model = Model(rule, Graph(KITE, weights=True), initial.SingleSeed(at="a"))
    assert jaxca.exact(model, schedule).distribution(1).values == pytest.approx(expected, abs=1e-6)
    if rule.transmission is not None:
        runs = jaxca.simulate(model, schedule, 1, 4000, 0, observe="state")["state"][:, -1]
        law = dict(zip(listed, expected, strict=True))
        assert chi_square(map(tuple, runs.values.tolist()), law) > LEVEL


def test_the_bound_of_a_rate_for_each_edge_is_that_of_the_hub():
    rule = rules.SIR(transmission=2)
    assert rule.bound_on(Graph(KITE, weights=True)) == pytest.approx(2 * 3.5)
    assert rule.bound_on(Graph(KITE)) == 2 * 3
    assert rule.bound_on(jaxca.Grid((4, 4))) == 2 * 8
    assert rules.Contact(transmission=0.1, recovery=5).bound_on(Graph(KITE)) == 5


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["gillespie", "thinning"])
def test_the_gradient_in_the_rate_of_an_edge(schedule):
    graph = Graph([("a", "b", 2.5)], weights=True)

    def infected(rate, seed):
        model = Model(rules.SIR(transmission=rate, recovery=0), graph, {"b": 0, "a": 1})
        return jaxca.expectation(model, schedule, "state", 1, 1000, seed)[1]

    # Node b is infected by time 1 with the probability 1 - exp(-2.5 rate).
    assert_mean([jax.grad(infected)(0.4, seed) for seed in range(12)], 2.5 * math.exp(-1))


NEGATIVE = Graph([(0, 1, -1), (1, 2, 2)], weights=True)
REFUSALS = [
    ("no meaning for the weights", lambda: Model(rules.Majority(), Graph(STAR, weights=True), 0)),
    ("no meaning for the weights", lambda: Model(rules.Kawasaki(1), NEGATIVE, 0)),
    ("negative weights", lambda: Model(rules.Voter(), NEGATIVE, 0)),
    ("negative weights", lambda: Model(rules.SIR(transmission=1), NEGATIVE, 0)),
    ("negative weights", lambda: Model(rules.Threshold(fraction=0.5), NEGATIVE, 0)),
    ("at most 10 neighbours", lambda: Model(rules.Threshold(11), Graph(STAR, weights=True), 0)),
    ("whole numbers, not 0.5", lambda: Model(rules.Threshold(0.5), Graph(STAR), 0)),
    ("either infection", lambda: rules.Contact(1, transmission=1)),
    ("no edge has a weight", lambda: Graph(nx.path_graph(3), weights=True)),
    ("Did you mean 'weight'", lambda: Graph(network(STAR), weights="wieght")),
    ("edge back has", lambda: Graph([("a", "b", 1), ("b", "a", 2)], weights=True)),
    ("finite number, not nan", lambda: Graph([(0, 1, math.nan)], weights=True)),
    ("Rescale them", lambda: Graph([(0, 1, 1e-60)], weights=True)),
    ("could be a matrix", lambda: Graph(pd.DataFrame(np.eye(4), columns=list("wxyz")))),
    ("scipy.sparse", lambda: Graph([[0, 1, 0], [1, 0, 1], [0, 1, 0]], weights=True)),
]


@pytest.mark.parametrize(("message", "attempt"), REFUSALS)
def test_weights_with_no_meaning_are_refused(message, attempt):
    with pytest.raises(InputError, match=message):
        attempt()
