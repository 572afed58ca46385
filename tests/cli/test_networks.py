import json
from pathlib import Path

import pytest
import xarray as xr

import jaxca

EDGES = "from,to,weight\n30,10,2\n10,20,0.5\n"


@pytest.fixture
def command(jaxca_command):
    Path("study").mkdir()
    Path("study/out.path").write_text(EDGES)
    return jaxca_command


def final_state(path):
    with xr.open_dataset(path) as result:
        return result["state"][0, -1].to_series().to_dict()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--initial node:10", {10: 1, 20: 1, 30: 1}),
        ("--initial node:10 --directed", {10: 1, 20: 1, 30: 0}),
        ("--initial node:10 --weights", {10: 1, 20: 0, 30: 1}),
        ("--initial nodes:20,30 --time 0", {10: 0, 20: 1, 30: 1}),
    ],
)
def test_a_run_on_a_graph_from_a_file(command, options, expected):
    line = "run threshold:1 --graph study/out.path --time 1 --observe state --out run.nc"
    text = command(f"{line} {options}").out
    assert final_state("run.nc") == expected
    assert ("left out" in text) == ("--weights" not in options)


def test_a_study_file_gives_values_by_label(command):
    Path("study/a.toml").write_text(
        '[model]\nrule = "threshold"\ngraph = "out.path"\nweights = true\n'
        "count = {20 = 0.5, 30 = 2.5, 10 = 1}\ninitial = {30 = 0, 10 = 1, 20 = 0}\n"
    )
    command("run study/a.toml --time 1 --observe state --out run.nc")
    assert final_state("run.nc") == {10: 1, 20: 1, 30: 0}


def test_a_rate_for_each_edge_replaces_the_default_rate(command):
    text = command("odd sir --graph study/out.path --weights --set transmission=0.2").out
    assert "SIR(recovery=1, transmission=0.2)" in text
    assert "10: 20 (0.5), 30 (2)" in text


@pytest.mark.slow
def test_a_sweep_over_graphs(command):
    Path("study/other.csv").write_text(EDGES.replace("10,20", "30,20"))
    Path("study/a.toml").write_text(
        '[model]\nrule = "threshold:1"\ninitial = "node:10"\n'
        '[run]\ntime = 1\nrealizations = 2\nobserve = "state"\n'
        '[sweep]\ngraph = ["out.path", "other.csv"]\n'
    )
    assert json.loads(command("sweep study/a.toml --out done --json").out)["complete"] == 2
    reached = jaxca.load("done")["state"].sel(node=20, time=1, realization=0)
    assert reached.to_series().to_dict() == {"out.path": 1, "other.csv": 0}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run voter --graph study/out.path --size 8", "size is a setting of a grid"),
        ("run voter --weights", "weights is a setting of a graph"),
        ("run voter --graph absent.txt", "no graph file absent.txt"),
        ("run voter --initial node:3", "needs a graph"),
        ("run voter --graph study/out.path --initial node:3", "Its labels are 10, 20, 30"),
    ],
)
def test_settings_that_do_not_go_with_the_space(command, line, message):
    assert message in command(line, status=2).err
