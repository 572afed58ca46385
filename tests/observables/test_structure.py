"""The observables of structure, against their definitions."""

import itertools

import networkx as nx
import numpy as np
import pytest

import jaxca
from jaxca import initial, observables, rules, schedules
from jaxca.observables import counting, on_host
from tests.observables import plain_structure as plain
from tests.observables.plain_structure import blank_model, observed

slow = pytest.mark.slow
OF_ONE_STATE = list(plain.of_state(np.eye(3, dtype=int), jaxca.Grid((3, 3)), 2))


def assert_close(found, expected, name=""):
    np.testing.assert_allclose(found, np.array(expected, float), 1e-9, 1e-9, err_msg=name)


def random_states(shape, states, number):
    """From nearly empty to full, so that some span and some do not."""
    rng = np.random.default_rng(0)
    filled = np.linspace(0, 1, number) > rng.random((number, *shape)).T
    kinds = np.where(rng.random(filled.T.shape) < 0.8, 1, rng.integers(1, states, filled.T.shape))
    return filled.T * kinds


@pytest.mark.parametrize(
    ("engine", "schedule"),
    [
        ("compiled", "poisson"),
        pytest.param("compiled", "gillespie", marks=slow),
        pytest.param("compiled", schedules.Delayed("poisson", execution=0.5), marks=slow),
        pytest.param("sequential", "with-replacement", marks=slow),
        pytest.param("masked", "random-permutation", marks=slow),
        pytest.param("packed", "checkerboard", marks=slow),
        pytest.param("split", "alpha:0.5", marks=slow),
    ],
)
def test_every_engine_records_what_follows_from_its_states(engine, schedule):
    grid = jaxca.Grid((6, 4), "von-neumann")
    model = jaxca.Model(rules.Glauber(0.2, 0.5), grid, initial.SingleSeed(at=(0, 1)))
    history = ["autocorrelation", "autocorrelation:1", "autocorrelation:1.5", "persistence"]
    observe = ["state", "changes_per_site", "energy", "spread", *OF_ONE_STATE, *history]
    observe.append(observables.OnHost(np.median))
    runs = jaxca.simulate(model, schedule, 3, 3, 0, every=0.5, observe=observe, engine=engine)
    assert runs.engine == engine
    assert runs["r"].values.tolist() == [0, 1, 2]
    assert_close(runs["k"], [0, np.pi / 2, np.pi])
    squares = np.add.outer(np.square([0, 1, 2, 3, 2, 1]), np.square([1, 0, 1, 2]))
    for run, record in np.ndindex(3, 7):
        states = runs["state"].values[run].astype(int)
        spins = 2 * states - 1
        now = spins[record]
        bonds = sum(now * np.roll(now, 1, axis) for axis in (0, 1))
        expected = plain.of_state(states[record], grid, 2) | {
            "energy": np.mean(-bonds - 0.5 * now),
            "spread": squares[now > 0].mean() if states[record].any() else np.nan,
            "persistence": np.mean(runs["changes_per_site"].values[run, record] == 0),
            "median": np.median(states[record]),
        }
        for name, earlier in [("", 0), ("_1", 2), ("_1.5", 3)]:
            overlap = np.mean(now * spins[earlier]) if record >= earlier else np.nan
            expected[f"autocorrelation{name}"] = overlap
        for name, value in expected.items():
            assert_close(runs[name].values[run, record], value, name)


@pytest.mark.parametrize(
    ("grid", "states"),
    [
        (jaxca.Grid((5, 7)), 3),
        (jaxca.Grid((5, 4), "von-neumann", boundary="fixed", outside=1), 2),
        (jaxca.Grid((5, 6), [(0, 2), (1, -1), (-2, 0)]), 2),
        pytest.param(jaxca.Grid((3, 4, 3), "von-neumann"), 12, marks=slow),
        pytest.param(jaxca.Grid(11, radius=2, boundary="reflect"), 2, marks=slow),
    ],
    ids=lambda item: item.describe() if isinstance(item, jaxca.Grid) else item,
)
def test_any_grid_and_any_number_of_states(grid, states, monkeypatch):
    monkeypatch.setattr(on_host, "_SITES_AT_A_TIME", 5 * grid.size)
    given = random_states(grid.shape, states, 12)
    found = observed(blank_model(grid, states), OF_ONE_STATE, given)
    assert 0 < found["spanning"].mean() < 1
    for number, state in enumerate(given):
        for name, value in plain.of_state(state, grid, states).items():
            assert_close(found[name][number], value, name)


@pytest.mark.parametrize("boundary", ["periodic", "open"])
def test_the_options_of_clusters_and_correlations(boundary):
    grid = jaxca.Grid((6, 7), "von-neumann", boundary=boundary)
    given, pairs = random_states(grid.shape, 3, 30), list(plain.links(grid))
    # A row and a column, so that each axis is spanned alone.
    given[1, 2, :] = given[2, :, 3] = 2
    observe = {
        "along_x": "spanning:together=true:axis=x",
        "along_y": "spanning:together=true:axis=y",
        "both": "spanning:infected+recovered:together=true:axis=all",
        "recovered": "largest_cluster:states=2",
        "domains": "cluster_sizes:all:binned=true:up_to=10",
        "pairs": "pair_correlation:5:states=infected:axis=x:connected=true",
        "waves": "structure_factor:axis=y",
        "half": "correlation_length:0.5:connected=false",
        "alive": "survival",
        "left": "survival:susceptible",
    }
    found = observed(jaxca.Model(rules.SIR(1.0), grid, 0), observe, given)
    assert np.any(found["along_x"] != found["along_y"])
    for number, state in enumerate(given):
        spans = [plain.spanned_axes(one, grid) for one in plain.clusters(state > 0, pairs)]
        domains = [len(one) for one in plain.clusters(state + 1, pairs)]
        along_x = plain.pair_correlation(state == 1, grid, 2, 5, [1])
        expected = {
            "along_y": any(axes[0] for axes in spans),
            "along_x": any(axes[1] for axes in spans),
            "both": any(map(all, spans)),
            "recovered": max(map(len, plain.clusters(state == 2, pairs)), default=0),
            "domains": np.histogram(domains, [1, 2, 4, 8, 100])[0],
            "pairs": plain.connected(along_x, state == 1, 2),
            "waves": [plain.structure_factor_at(state, 3, [n * np.pi / 3, 0]) for n in range(4)],
            "half": plain.correlation_length(plain.pair_correlation(state, grid, 3, 3), 0.5),
            "alive": np.any(state == 1),
            "left": np.any(state == 0),
        }
        for name, value in expected.items():
            assert_close(found[name][number], value, name)


def test_wrapping_is_neither_touching_both_edges_nor_winding_an_odd_number_of_times():
    grid = jaxca.Grid((8, 16))
    helix, stairs = np.zeros((2, 8, 16), int)
    # It goes twice around x while it goes once around y.
    helix[np.arange(32) // 4, np.arange(32) % 16] = 1
    stairs[np.arange(20) // 4, np.arange(20) % 16] = 1
    found = observed(blank_model(grid), ["spanning:axis=x", "largest_cluster"], [helix, stairs])
    assert found["spanning_x"].tolist() == [True, False]
    assert found["largest_cluster"].tolist() == [32, 20]


def test_distances_on_a_hexagonal_grid_are_those_of_the_plane():
    grid = jaxca.Grid((5, 9), "hexagonal")
    basis = np.array([[np.sqrt(3) / 2, -0.5], [0, 1]])
    assert_close(np.linalg.norm(np.array(grid.offsets) @ basis, axis=1), np.ones(6))
    given = random_states(grid.shape, 2, 4)[1:]
    found = observed(blank_model(grid), ["spread:at=1+7:total=true", "structure_factor"], given)
    images = np.array(list(itertools.product(range(-3, 4), repeat=2))) * grid.shape
    for number, state in enumerate(given):
        steps = (np.argwhere(state)[:, None] - (1, 7) + images) @ basis
        assert_close(found["spread_1_7_total"][number], np.sum(steps**2, -1).min(1).sum())
        waves = plain.structure_factor(
            state, 2, lambda wave: np.linalg.norm(np.linalg.solve(basis, wave))
        )
        assert_close(found["structure_factor"][number], waves)


def test_a_graph_with_labels_and_directions():
    network = nx.gnm_random_graph(20, 34, seed=1, directed=True)
    network = nx.relabel_nodes(network, {n: f"n{n}" for n in network})
    graph, either_way = jaxca.Graph(network), network.to_undirected()
    observe = {
        "largest": "largest_cluster",
        "joined": "spanning:source=n0+n1:target=n7",
        "pairs": "pair_correlation:3",
        "spread": "spread:at=n3",
        "unequal": "interface_density",
    }
    given = random_states(graph.shape, 3, 20)[1:]
    found = observed(blank_model(graph, 3), observe, given)
    assert 0 < found["joined"].mean() < 1
    apart, reached = (
        dict(nx.shortest_path_length(either_way)),
        nx.shortest_path_length(network, "n3"),
    )
    for number, row in enumerate(given):
        state = dict(zip(graph.labels, row, strict=True))
        parts = [either_way.subgraph(n for n in state if state[n] == kind) for kind in (1, 2)]
        clusters = [cluster for part in parts for cluster in nx.connected_components(part)]
        pairs = [[(u, v) for u in apart for v in apart[u] if apart[u][v] == r] for r in range(4)]
        squares = [reached.get(node, np.inf) ** 2 for node in state if state[node]]
        expected = {
            "largest": max(map(len, clusters), default=0),
            "joined": any("n7" in cluster and cluster & {"n0", "n1"} for cluster in clusters),
            "pairs": [
                np.mean([plain.product(state[u], state[v], 3) for u, v in at]) for at in pairs
            ],
            "spread": np.mean(squares) if squares else np.nan,
            "unequal": np.mean([state[u] != state[v] for u, v in network.edges]),
        }
        for name, value in expected.items():
            assert_close(found[name][number], value, name)


def test_unequal_links_are_counted_alike_on_long_rows(monkeypatch):
    monkeypatch.setattr(counting, "_LONGEST_MASKED_ROW", 0)
    # So many neighbours take several sums of bytes, and stripes fill those bytes.
    grid = jaxca.Grid((8, 9), radius=2)
    given = [np.arange(72).reshape(8, 9), *random_states(grid.shape, 2, 4)]
    found = observed(blank_model(grid, 72), "interface_density", given)["interface_density"]
    pairs = list(plain.links(grid))
    assert_close(found, [np.mean([one[a] != one[b] for a, b, _ in pairs]) for one in given])


def test_an_epidemic_spreads_from_its_own_seed_in_each_run():
    model = jaxca.Model(rules.SIR(3.0), jaxca.Grid(9), initial.ExactCount([1, 0]))
    observe = ["state", "spread", "survival", "autocorrelation:3:states=recovered"]
    runs = jaxca.simulate(model, "gillespie", 40, 16, 0, observe=observe, stop_at_absorption=True)
    infected = runs["state"].values == 1
    steps = np.abs(np.arange(9) - infected[:, 0].argmax(-1)[:, None, None])
    with np.errstate(invalid="ignore"):
        expected = np.sum(infected * np.minimum(steps, 9 - steps) ** 2, -1) / infected.sum(-1)
    assert_close(runs["spread"], expected)
    assert np.nanmax(expected) > 4 and not infected[:, -1].any()
    np.testing.assert_array_equal(runs["survival"], infected.any(-1))
    spins = np.where(runs["state"].values == 2, 1, -1)
    assert_close(
        runs["autocorrelation_3_recovered"][:, 3:], (spins * spins[:, [3]]).mean(-1)[:, 3:]
    )


@slow
def test_memory_follows_agents_that_move_and_ignores_fields():
    @jaxca.local_rule(3, stochastic=True, fields={"age": 0})
    def wander(cell, neighbors):
        return [(0.3, jaxca.moves.swap()), (0.7, cell.replace(age=cell.age + 1))]

    model = jaxca.Model(wander, jaxca.Grid(12), initial.Uniform())
    observe = ["state", "persistence", "autocorrelation:0.75"]
    # Each event has a record of its own.
    runs = jaxca.simulate(model, "with-replacement", 2, 4, 0, every=1 / 12, observe=observe)
    states = runs["state"].values
    kept = np.minimum.accumulate(states == states[:, :1], axis=1)
    assert_close(runs["persistence"], kept.mean(-1))
    overlap = plain.product(states, states[:, [9]], 3).mean(-1)
    assert_close(runs["autocorrelation_0.75"][:, 9:], overlap[:, 9:])


@slow
def test_spread_refuses_a_start_with_several_seeds():
    model = jaxca.Model(rules.Contact(2.0), jaxca.Grid(6), initial.ExactCount(2))
    with pytest.raises(jaxca.RunError, match="from one seed"):
        jaxca.simulate(model, "synchronous", 1, observe="spread")
