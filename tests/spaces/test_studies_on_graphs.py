import math

import networkx as nx
import pandas as pd
import pytest

import jaxca
from jaxca import Graph, InputError, Model, initial, rules, schedules
from jaxca.io.log_file import read_log
from jaxca.reporting.repeating import script_of


def cascade(labels, **options):
    graph = Graph(nx.path_graph(labels), **options)
    return Model(rules.Threshold(1), graph, initial.SingleSeed(at=labels[0]))


@pytest.mark.parametrize(
    "labels", [[30, 1, 2], ["@b", "c", "a"], [(1, 0), (0, 0), (0, 1)]], ids=str
)
def test_a_log_names_nodes_by_label(labels, tmp_path):
    model = cascade(labels)
    table = pd.DataFrame({"node": labels[::-1], "state": [0, 1, 1]})
    table.to_csv(tmp_path / "log.csv", index=False)
    for log in (table, tmp_path / "log.csv", table.rename(columns={"node": "site"})):
        assert read_log(log, model).site.tolist() == [2, 1, 0]
    events = jaxca.trace(model, "reverse-sweep", 1)
    for log in (events, events.drop_vars("node"), jaxca.save(events, tmp_path / "trace.csv")):
        assert read_log(log, model).site.tolist() == [2, 1, 0]


def test_a_log_whose_nodes_are_in_doubt_is_refused():
    model = cascade([1, 2, 3])
    with pytest.raises(InputError, match="labels of nodes, or their positions"):
        read_log({"site": [1, 2], "state": [1, 1]}, model)
    with pytest.raises(InputError, match="Row 1: the graph has no node '0'"):
        read_log({"node": [1, 0], "state": [1, 1]}, model)


def test_the_odd_text_gives_labels_and_weights():
    edges = [("ana", "*ben*", 9), ("ana", "ana", 0.5)]
    start = initial.SingleSeed(at="ana")
    text = str(jaxca.odd(Model(rules.Voter(), Graph(edges, weights=True), start), "synchronous"))
    assert "2 sites and 2 mutual links" in text
    assert r"ana: ana (0.5), \*ben\* (9)" in text
    assert "The site at (ana) is 1" in text
    assert "as much as the weight of its link" in text
    assert "leaves out" in str(jaxca.odd(Model(rules.Voter(), Graph(edges), start), "synchronous"))


@pytest.mark.slow
def test_a_picture_labels_the_nodes():
    figure = jaxca.pictures.snapshot(cascade(["$b", "c", "a$"]), "synchronous", 1, start=False)
    (axes,) = figure.axes
    pixels = axes.images[0].get_array()
    dark = {t.get_text(): pixels[t.get_position()[::-1]][0] < 128 for t in axes.texts}
    assert dark == {"$b": True, "c": True, "a$": False}


@pytest.mark.slow
def test_a_sweep_keeps_the_labels(tmp_path):
    def sweep(model, folder, realizations=2):
        return jaxca.sweep(
            model,
            {"count": [1, 2]},
            tmp_path / folder,
            schedule=schedules.Blocks(dict(zip(labels, [2, 1, 0], strict=True))),
            time=1,
            realizations=realizations,
            seed=0,
            observe="state",
        )

    labels = [(1, 0), (0, 0), (0, 1)]
    sweep(cascade(labels), "a")
    final = jaxca.load(tmp_path / "a")["state"].sel(count=1, time=1, realization=0)
    assert final["node"].values.tolist() == labels
    assert final.values.tolist() == [1, 1, 0]
    with pytest.raises(InputError, match="other labels than at the first point"):
        sweep(lambda count: cascade(labels[:: 1 if count == 1 else -1]), "b")
    labels = ["x", "y", "z"]
    with pytest.raises(InputError, match="labels of the nodes have changed"):
        sweep(cascade(labels), "a", 4)


@pytest.mark.slow
def test_an_audit_and_a_comparison_use_labels_and_weights():
    # Only ben sees anyone, and copies ana with the probability 0.9.
    graph = Graph([("ana", "ben", 9), ("cy", "ben", 1)], True, weights=True)
    model = Model(rules.Voter(), graph, {"cy": 0, "ben": 0, "ana": 1})
    never = schedules.Poisson({"cy": 1, "ben": 0, "ana": 1})
    found = jaxca.audit(model, ["synchronous", never], 1, seed=0, noises=512, observe="density")
    assert "Site ben has the weight or rate 0" in str([f.witness for f in found.findings])
    summary = found.comparison.summary.sel(schedule="synchronous")
    assert abs(summary["mean"] - 1.9 / 3) < 4 * 0.1 / math.sqrt(512)


@pytest.mark.slow
def test_the_script_of_a_comparison_repeats_values_by_label():
    graph = Graph([("a", "b", 0.5), ("b", "c", 2)])
    model = Model(rules.Threshold({"c": 2, "b": 1, "a": 1}), graph, {"b": 0, "a": 1, "c": 0})
    study = jaxca.compare(model, ["synchronous", schedules.FixedSweep(list("cab"))], 1, seed=0)
    assert any("left out" in note for note in study.notes)
    repeated = {}
    exec(script_of(study.source, None), repeated)
    assert repeated["study"].summary["mean"].equals(study.summary["mean"])


@pytest.mark.slow
def test_snapshots_are_fitted_by_label():
    graph = Graph([("ana", "ben", 2)], True, weights=True)
    model = Model(rules.SIR(transmission=0.3, recovery=0), graph, {"ana": 1, "ben": 0})
    data = jaxca.simulate(model, "synchronous", 1, 200, seed=0, observe="state")
    share = data["state"].sel(node="ben", time=1).mean().item()
    fit = jaxca.calibrate(
        model, data.isel(node=[1, 0]), {"transmission": (0.01, 2)}, "synchronous", seed=0
    )
    assert fit.values["transmission"] == pytest.approx(-math.log(1 - share) / 2, rel=1e-3)
