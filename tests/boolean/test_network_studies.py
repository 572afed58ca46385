"""A .bnet file in the commands."""

import json
from pathlib import Path

import pandas as pd
import pytest

import jaxca

# A and B shut each other off, and C follows A. Synchronously, A = B is a cycle.
SWITCH = "targets, factors\nA, !B\nB, !A\nC, A\n"


@pytest.fixture
def command(jaxca_command):
    Path("study").mkdir()
    Path("study/switch.bnet").write_text(SWITCH)
    return jaxca_command


def test_attractors_of_a_mutant(command):
    line = "attractors study/switch.bnet --schedules synchronous,poisson --json"
    assert json.loads(command(line).out)["counts"] == {"synchronous": 3, "poisson": 2}
    (only,) = json.loads(command(f"{line} --set knock_out=B").out)["listed"]
    assert only["steady"] == {"A": 1, "B": 0, "C": 1}
    assert "setting of a Boolean network 'size'" in command(f"{line} --size 8", status=2).err


def test_the_odd_lists_the_functions_and_asks_for_the_purpose(command):
    text = command("odd study/switch.bnet --lang es --set overexpress=C --observe A").out
    for fact in ("A, !B\nB, !A\nC, A", "fijos en 1: C", "A (si este nodo"):
        assert fact in text
    missing = command("odd study/switch.bnet --check", status=1).out.splitlines()
    assert [line.split(":")[0] for line in missing] == [
        "purpose",
        "patterns",
        "version",
        "descends_from",
    ]


@pytest.mark.slow
def test_compare_judges_each_node(command):
    # From all off, A comes first in a sweep and wins. Synchronously both are off at even times.
    line = "compare study/switch.bnet --schedules synchronous,fixed-sweep --initial 0 --time 4"
    found = json.loads(command(f"{line} --json --report page.html").out)
    verdicts = {item["node"]: item["verdict"] for item in found["judged"].values()}
    assert verdicts == {"A": "changes", "B": "persists", "C": "persists"}
    assert found["attractors"]["counts"] == {"synchronous": 3, "fixed-sweep": 2}
    assert "on: A, C" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_screen_of_knock_outs(command):
    Path("study/screen.toml").write_text(
        '[model]\nrule = "switch.bnet"\ninitial = 0\n[run]\ntime = 3\nschedule = "fixed-sweep"\n'
        '[sweep]\nknock_out = ["none", "A", "C", "A+B"]\n'
    )
    command("sweep study/screen.toml --out done")
    table = pd.read_csv("done/summary-node.csv").query("node_state_mean == 1")
    assert table.groupby("knock_out")["node"].sum().to_dict() == {"none": "AC", "A": "B", "C": "A"}


@pytest.mark.slow
def test_the_audit_shows_the_cycle_that_only_one_schedule_has(command):
    model = jaxca.read_bnet("study/switch.bnet")
    found = jaxca.audit(model, ["synchronous", "fixed-sweep"], 4, 8, 2, seed=0)
    cycles = [item.outcome for item in found.findings if item.topic == "cycles"]
    assert cycles == ["schedule-dependent", "none"]
    assert "varying: A, B, C" in str(found)
