"""Record times, stopping conditions and continued runs, from options and from study files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from jaxca.cli import record_times
from jaxca.cli.settings import CommandRequest
from jaxca.errors import InputError

STUDY = """
[model]
rule = "two-agents"

[run]
schedule = "poisson"
times = { start = 0.01, stop = 1, num = 3, log = true }
stop_when = "conditions.py:agree"
realizations = 64

[compare]
schedules = ["poisson:1", "poisson:4"]
tolerance = 0.05

[sweep]
"""


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    (folder / "conditions.py").write_text("def agree(state):\n    return state[0] == state[1]\n")
    (folder / "agents.toml").write_text(STUDY)
    return folder / "agents.toml"


@pytest.mark.parametrize(
    ("given", "times"),
    [
        ("1, 2.5,7", [1, 2.5, 7]),
        ("log:1:1000:4", [1, 10, 100, 1000]),
        ({"start": 0, "stop": 6, "step": 3}, [0, 3, 6]),
        (5, [5]),
    ],
)
def test_the_spellings_of_times(given, times):
    assert record_times.parse(given) == times


@pytest.mark.parametrize("given", [[], True, {"first": 1, "last": 9}])
def test_a_slip_does_not_pass_for_times(given):
    with pytest.raises(InputError, match="a range with a start and a stop"):
        record_times.parse(given)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"time": 1, "times": [0.01, 0.1, 1]}),
        ({"time": 0.5}, {"time": 0.5, "times": [0.01, 0.1, 0.5]}),
        ({"every": 0.5}, {"time": 1, "every": 0.5}),
        ({"times": "2,3"}, {"time": 3, "times": [2, 3]}),
    ],
)
def test_an_option_replaces_what_it_contradicts(study, options, expected):
    arguments = CommandRequest({"model": str(study), **options}).arguments("times")
    assert arguments == {"seed": 0, **expected}


@pytest.mark.slow
def test_run_reports_a_stopping_time_with_its_censoring(jaxca_command, study):
    summary = json.loads(jaxca_command(f"run {study} --json").out)
    runs = xr.load_dataset(summary["files"][0])
    assert runs["time"].values.tolist() == [0.01, 0.1, 1]
    assert 0 < summary["censored"] == runs["censored"].sum() == 64 - summary["stopped"]
    restricted = runs["stopping_time"].fillna(1).mean().item()
    assert summary["stopping_time_restricted"]["mean"] == pytest.approx(restricted)
    text = jaxca_command(f"run {study}").out
    assert "met the condition 'agree'" in text
    assert f"end time 1, is {restricted:.6g}" in text

    described = jaxca_command(f"odd {study} --result {summary['files'][0]}").out
    assert "at these times: 0.01, 0.1 and 1" in described
    assert "after which this holds: agree" in described
    assert "def agree" in described
    assert f"Censored runs: {summary['censored']}" in described


@pytest.mark.slow
def test_compare_and_sweep_read_the_same_study(jaxca_command, study):
    found = json.loads(jaxca_command(f"compare {study} --orders 256 --json").out)
    assert (found["verdict"], found["observable"]) == ("changes", "stopping_time")

    study.write_text(STUDY + "rate = [1, 4]\n")
    jaxca_command(f"sweep {study} --plot time --plot-observable stopping_time_survival --logx")
    table = pd.read_csv("agents-sweep/summary.csv")
    assert table["stopping_time_restricted_mean"].notna().all()
    assert Path("agents-sweep/sweep.png").exists()


@pytest.mark.slow
def test_values_along_an_axis_get_a_table_of_their_own(jaxca_command):
    Path("ring.toml").write_text(
        '[model]\nrule = "voter"\nsize = [6]\n[run]\ntime = 3\nrealizations = 4\n'
        'observe = ["pair_correlation", "time_mean:density:after=2"]\n[sweep]\nsize = [4, 6]\n'
    )
    jaxca_command("sweep ring.toml --plot r")
    assert pd.read_csv("ring-sweep/summary.csv")["time_mean_density_mean"].notna().all()
    table = pd.read_csv("ring-sweep/summary-r.csv").set_index(["size", "r"])
    assert table["pair_correlation_mean"].isna().tolist() == [False] * 3 + [True] + [False] * 4


def test_to_observe_the_absorption_time_is_to_stop_at_absorption(jaxca_command):
    line = "run threshold:1 --size 7 --initial single-seed --observe absorption_time --json"
    summary = json.loads(jaxca_command(line).out)
    # The seed spreads by one site a step on each side.
    assert summary["absorption_time_restricted"]["mean"] == 3
    assert summary["observables"]["density"]["mean"] == 1


def test_a_continued_run_equals_an_unbroken_one(jaxca_command):
    line = "run elementary:30 --size 8 --realizations 2 --observe state"
    jaxca_command(f"{line} --seed 5 --time 3 --keep-state --out early.nc")
    later = jaxca_command(f"{line} --time 6 --continue-from early.nc --out later.nc")
    assert "computed again" not in later.err
    jaxca_command(f"{line} --seed 5 --time 6 --out whole.nc")
    states = [xr.load_dataset(name)["state"] for name in ("later.nc", "whole.nc")]
    np.testing.assert_array_equal(*states)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--times 1..9", "log:FIRST:LAST:NUMBER"),
        ("--times 1,2 --every 2", "not both"),
        ("--keep-state --out runs.csv", "Only a .nc file"),
        ("--continue-from missing.nc", "Cannot read the result"),
        ("--stop-when nowhere.py:done", "no Python file"),
    ],
)
def test_bad_options_are_refused(jaxca_command, options, message):
    assert message in jaxca_command(f"run two-agents {options}", status=2).err


def test_the_description_spells_out_a_time_mean(jaxca_command):
    line = "odd glauber --size 4x4 --times log:1:100:3 --observe time_mean:energy:after=10:power=2"
    english, spanish = (jaxca_command(f"{line} --lang {lang}").out for lang in ("en", "es"))
    assert "the mean of energy, the rule's energy per site," in english
    assert "from time 10 up to the record; each value is first raised to the power 2" in english
    assert "A run ends at time 100," in english
    assert "en estos instantes: 1, 10 y 100" in spanish
