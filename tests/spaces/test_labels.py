import logging

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxca
from jaxca import Graph, InputError, Model, PerSite, initial, rules, schedules

# Each is a path of three nodes. Their numbers, their sorted order and their labels all differ.
PATHS = [[1, 2, 3], [70, -5, 2**40], ["b", "c", "a"], [(1, 0), (0, 0), (0, 1)], ["x", 0, (1, 2)]]


def path(labels):
    return Graph(nx.path_graph(labels))


def states(model, schedule="synchronous", time=1, **more):
    return jaxca.simulate(model, schedule, time, seed=0, observe="state", **more)["state"]


@pytest.mark.parametrize("labels", PATHS, ids=str)
def test_a_seed_is_placed_by_label_and_results_keep_the_labels(labels):
    found = states(Model(rules.Threshold(1), path(labels), initial.SingleSeed(at=labels[0])))[0]
    assert found.values.tolist() == [[1, 0, 0], [1, 1, 0]]
    assert found["node"].values.tolist() == labels
    assert found.sel(node=labels[1]).values.tolist() == [0, 1]


@pytest.mark.parametrize(
    "start",
    [
        pd.Series({"a": 0, "b": 1, "c": 0}),
        {"a": 0, "b": 1, "c": 0},
        {"state": {"c": False, "a": False, "b": True}},
        pd.Series({"a": 0, "b": 1, "c": 0}, dtype="Int64"),
        pd.DataFrame({"state": [0, 1, 0]}, ["a", "b", "c"]),
        xr.DataArray([0, 1, 0], {"person": ["a", "b", "c"]}),
    ],
)
def test_a_start_goes_by_label(start):
    model = Model(rules.Threshold(1), path(["b", "c", "a"]), start)
    assert states(model)[0].values.tolist() == [[1, 0, 0], [1, 1, 0]]
    # The start keeps its labels, and so fits another graph on the same nodes.
    again = Model(model.rule, path(["c", "a", "b"]), model.initial)
    assert states(again)[0, 0].values.tolist() == [0, 0, 1]


def test_a_sorted_series_goes_by_number_on_a_numbered_graph():
    model = Model(rules.Threshold(1), path(3), pd.Series([1, 0, 0]).sort_values())
    assert states(model)[0, 0].values.tolist() == [1, 0, 0]


def test_a_result_can_start_the_next_run():
    first = states(Model(rules.Threshold(1), path(PATHS[3]), initial.SingleSeed(at=(1, 0))))
    model = Model(rules.Threshold(1), path(PATHS[3][::-1]), first[0, -1])
    assert states(model)[0, 0].values.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "edges",
    [
        [(1, 2), (2, 3), (1, 3)],
        np.array([[1.0, 2], [2, 3], [1, 3]]),
        pd.DataFrame({"year": 2020, "Target": [2, 3, 3], "Source": [1, 2, 1]}),
        nx.cycle_graph([1, 2, 3]).edges(data=True),
    ],
)
def test_an_edge_list_has_just_the_nodes_that_it_names(edges):
    graph = Graph(edges)
    assert graph.labels.tolist() == [1, 2, 3]
    assert states(Model(rules.Threshold(1), graph, initial.SingleSeed(at=3)))[0, -1].mean() == 1


def test_nodes_adds_lone_nodes_and_names_the_rows_of_a_matrix():
    assert Graph([("a", "b")], nodes="cba").rows.starts.tolist() == [0, 0, 1, 2]
    network = nx.path_graph("bca")
    for graph in (
        Graph(nx.to_scipy_sparse_array(network), nodes=network.nodes),
        Graph(nx.to_pandas_adjacency(network)),
    ):
        assert graph.labels.tolist() == ["b", "c", "a"]
        assert graph.describe() == path(3).describe()


@pytest.mark.parametrize("wrap", [dict, lambda values: PerSite(pd.Series(values))])
def test_a_parameter_goes_by_label(wrap):
    rule = rules.Threshold(wrap({"a": 1, "b": 2, "c": 0}))
    model = Model(rule, path(["b", "c", "a"]), 0)
    assert states(model, time=2)[0].values.tolist() == [[0, 0, 0], [0, 1, 0], [0, 1, 1]]


BY_LABEL, IN_ORDER = {"a": 3, "b": 1, "c": 2}, [1, 2, 3]


@pytest.mark.parametrize(
    "make",
    [
        schedules.Poisson,
        schedules.WithReplacement,
        schedules.Blocks,
        schedules.Periodic,
        lambda values: schedules.Gamma(2, mean=values),
        lambda values: schedules.Refractory(0.5, mean=values),
        lambda values: schedules.Synchronous(conflicts="priority", priority=values),
        lambda values: schedules.Delayed(schedules.Poisson(values), 0.5),
    ],
)
def test_a_schedule_takes_its_values_by_label(make):
    placed = make(pd.Series(BY_LABEL)).on(path(["b", "c", "a"]))
    assert placed.describe() == make(IN_ORDER).describe()
    assert placed.describe() != make(list(BY_LABEL.values())).describe()


@pytest.mark.parametrize("labels", PATHS[:3], ids=str)
def test_an_order_lists_labels_and_a_trace_gives_them(labels):
    order = [labels[1], labels[2], labels[0]]
    model = Model(rules.Threshold(1), path(labels), [1, 0, 0])
    events = jaxca.trace(model, schedules.FixedSweep(order), 1)
    assert events["node"].values.tolist() == order
    assert events["after"].values.tolist() == [1, 1, 1]


def test_other_labels_compile_nothing(caplog):
    def run(labels):
        rule = rules.Threshold(dict.fromkeys(labels, 1))
        states(Model(rule, path(labels), initial.SingleSeed(at=labels[0])))

    run(PATHS[0])
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        run(PATHS[2])
        assert "Compiling" not in caplog.text
        run([1, 2, 3, 4, 5, 6, 7])
        assert "Compiling" in caplog.text


@pytest.mark.parametrize("labels", PATHS[1:], ids=str)
def test_saved_results_keep_the_labels(labels, tmp_path):
    model = Model(rules.Threshold(1), path(labels), initial.SingleSeed(at=labels[0]))
    result = states(model).to_dataset()
    with xr.open_dataset(jaxca.save(result, tmp_path / "run.nc")) as opened:
        assert list(map(str, opened["node"].values)) == list(map(str, labels))
    table = pd.read_csv(jaxca.save(result, tmp_path / "run.csv"), dtype=str)
    assert table["node"].tolist() == list(map(str, labels)) * 2


MASKED = np.ma.masked_equal([1, -9999, 0], -9999)
NAMED = path("abc")
REFUSALS = [
    ("label 0, which is not in", lambda: Model(rules.Voter(), NAMED, initial.SingleSeed(at=0))),
    (r"leaves out 2 of the 3 sites \('a', 'c'\)", lambda: Model(rules.Voter(), NAMED, {"b": 1})),
    ("give a plain array", lambda: Model(rules.Voter(), NAMED, pd.Series([0, 1, 0]))),
    ("has the label '1'", lambda: Model(rules.Voter(), path([1, 2]), {"1": 0, "2": 1})),
    ("'a' is given twice", lambda: PerSite(pd.Series([1, 2], ["a", "a"]))),
    ("The order leaves out 1", lambda: schedules.FixedSweep(["c", "a"]).on(NAMED)),
    ("use jaxca.read_graph", lambda: Graph("edges.txt")),
    ("lacks a node", lambda: Graph([("a", "b"), ("b", None)])),
    ("1 masked entry", lambda: PerSite(MASKED)),
    ("1 masked entry", lambda: Model(rules.Voter(), NAMED, MASKED)),
    ("1 masked entry", lambda: Model(rules.Voter(), NAMED, np.ma.masked_equal([1, 0, 0], 1))),
    ("3 masked entries", lambda: Model(rules.Voter(), jaxca.Grid((3, 3)), [MASKED] * 3)),
    ("1 masked entry", lambda: rules.Glauber(1, field=MASKED)),
    ("1 masked entry", lambda: jaxca.Series(MASKED)),
    ("1 masked entry", lambda: schedules.Poisson(MASKED)),
    ("1 masked entry", lambda: schedules.Blocks(MASKED)),
    ("2 masked entries", lambda: Graph(np.ma.stack([MASKED, MASKED]).T)),
]


@pytest.mark.parametrize(("message", "attempt"), REFUSALS)
def test_values_that_do_not_fit_the_nodes_are_refused(message, attempt):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_masked_array_with_nothing_masked_is_an_array():
    model = Model(rules.Threshold(np.ma.array([1, 1, 2])), NAMED, np.ma.array([1, 0, 0]))
    assert states(model, time=2)[0, -1].values.tolist() == [1, 1, 0]
