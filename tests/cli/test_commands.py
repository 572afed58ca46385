import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxca
from jaxca import initial, rules
from jaxca.cli import catalog

SMALL = (
    "compare life --size 16x16 --time 20 --initials 16 --orders 4 --schedules synchronous,poisson"
)
STUDY = """# Étude
[model]
rule = "glauber"
size = [8, 6]
neighborhood = "von-neumann"
initial = "bernoulli:0.25"
beta = 0.3

[run]
schedule = "poisson"
time = 3
realizations = 5
seed = 11
observe = ["density"]
"""


def test_compare_prints_and_saves(jaxca_command):
    output = jaxca_command(SMALL)
    assert "Verdict: changes." in output.out
    assert "poisson" in output.err
    saved = json.loads(Path("life-compare/summary.json").read_text())
    assert f"{saved['summary'][1]['mean']:.5g}" in output.out

    again = json.loads(jaxca_command(SMALL, "--json").out)
    assert {Path(file).parent.name for file in again.pop("files")} == {"life-compare-2"}
    assert again == saved
    assert (
        json.loads(jaxca_command(SMALL, "--json", "--claim", "density > 0.02").out)["verdict"]
        == "persists"
    )


def test_an_earlier_result_is_replaced_only_on_request(jaxca_command):
    Path("old.csv").write_text("earlier")
    line = "run life --size 8x8 --time 2 --out old.csv"
    assert "already exists" in jaxca_command(line, status=2).err
    assert Path("old.csv").read_text() == "earlier"
    jaxca_command(line, "--overwrite")
    assert pd.read_csv("old.csv")["time"].tolist() == [0, 1, 2]


def test_a_name_taken_during_the_run_loses_neither_result(jaxca_command, monkeypatch):
    simulate = jaxca.simulate

    def with_a_rival(*arguments, **options):
        Path("out.nc").write_text("rival")
        return simulate(*arguments, **options)

    monkeypatch.setattr(jaxca, "simulate", with_a_rival, raising=False)
    assert "Saved out-2.nc" in jaxca_command("run life --size 8x8 --time 2 --out out.nc").out
    assert Path("out.nc").read_text() == "rival"


@pytest.mark.parametrize("name", catalog.MODELS)
def test_built_in_models_run(jaxca_command, name):
    summary = json.loads(jaxca_command(f"run {name} --time 1 --json").out)
    ((observable, found),) = summary["observables"].items()
    assert xr.load_dataset(summary["files"][0])[observable][0, -1] == found["mean"]


def test_a_study_with_a_series_a_map_and_a_delay(jaxca_command):
    Path("in").mkdir()
    Path("in/rates.csv").write_text("time,a,b\n0,1,3\n1,1,0.5\n")
    np.save("in/map.npy", np.linspace(0, 2, 9))
    Path("in/study.toml").write_text(
        '[model]\nrule = "contact"\nsize = 9\ninfection = "rates.csv:b"\nrecovery = "map.npy"\n'
        '[run]\nschedule = "synchronous"\ntime = 2\nobservation_delay = 1\n'
    )
    assert "1 - exp(-R)" in jaxca_command("run in/study.toml").out
    rule = rules.Contact(jaxca.Series([3, 0.5]), np.linspace(0, 2, 9))
    model = jaxca.Model(rule, jaxca.Grid(9), initial.Bernoulli(0.5))
    expected = jaxca.simulate(model, jaxca.schedules.Delayed("synchronous", 1), 2, seed=0)
    assert xr.load_dataset("study-run.nc").identical(expected)
    assert "covers the times 0 to 2" in jaxca_command("run in/study.toml --time 3", status=2).err


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("rates.txt", "day rate\n0 3\n2 0.5\n"),
        ("rates.TSV:b", "time\ta\tb\n0\t1\t3\n2\t1\t0.5\n"),
        ("rates.csv:time=when", "when,rate\n0,3\n2,0.5\n"),
        ("rates.dat:b:time=when", "a when b\n1 0 3\n1 2 0.5\n"),
    ],
)
def test_a_series_comes_from_any_table_and_its_columns_can_be_named(tmp_path, value, text):
    (tmp_path / value.partition(":")[0]).write_text(text)
    series = catalog.from_file(str(tmp_path / value))
    assert (series.times.tolist(), series.values.tolist()) == ([0, 2], [3, 0.5])


def test_a_model_function_gets_the_path_of_a_text_file(jaxca_command):
    Path("start.txt").write_text("1 1 1 1 1")
    Path("own.py").write_text(
        "import jaxca, numpy\n"
        "def model(start):\n"
        "    return jaxca.Model(jaxca.rules.Voter(), jaxca.Grid(5), numpy.loadtxt(start, int))\n"
    )
    summary = json.loads(jaxca_command("run own.py --set start=start.txt --time 1 --json").out)
    assert summary["observables"]["density"]["mean"] == 1


def test_a_script_gets_truth_values_and_cannot_spoil_the_json(jaxca_command):
    Path("mine.py").write_text(
        "import jaxca\n"
        "def model(full=True):\n"
        "    print('building')\n"
        "    return jaxca.Model(jaxca.rules.Voter(), jaxca.Grid(5), 1 if full else 0)\n"
    )
    summary = json.loads(jaxca_command("run mine.py --set full=False --time 0 --json").out)
    assert summary["observables"]["density"]["mean"] == 0


def test_censored_runs_are_not_averaged_in(jaxca_command):
    line = "run two-agents --schedule poisson --time 0.5 --realizations 200 --stop-at-absorption"
    summary = json.loads(jaxca_command(line, "--json").out)
    runs = xr.load_dataset("two-agents-run.nc")
    assert summary["censored"] == runs["censored"].sum() > 0
    assert summary["absorption_time_if_absorbed"]["mean"] == pytest.approx(
        runs["absorption_time"].mean()
    )
    assert f"{summary['censored']} are censored" in jaxca_command(line).out


@pytest.mark.parametrize(
    "saved",
    [
        STUDY.encode(),
        STUDY.replace("\n", "\r\n").encode("utf-8-sig"),
        STUDY.replace("[8, 6]", '"8 X 6"').upper().encode(),
    ],
    ids=["clean", "windows", "shouted"],
)
def test_a_study_file_gives_what_simulate_gives(jaxca_command, saved):
    Path("study.toml").write_bytes(saved)
    jaxca_command("run study.toml --time 4")
    model = jaxca.Model(
        rules.Glauber(0.3), jaxca.Grid((8, 6), "von-neumann"), initial.Bernoulli(0.25)
    )
    assert xr.load_dataset("study-run.nc").identical(jaxca.simulate(model, "poisson", 4, 5, 11))


def test_an_option_gives_an_axis_of_a_study_file_one_value(jaxca_command):
    Path("study.toml").write_text(STUDY + "[sweep]\nbeta = [1, 2]\n", encoding="utf-8")
    jaxca_command("run study.toml --time 4 --set beta=0.7")
    model = jaxca.Model(
        rules.Glauber(0.7), jaxca.Grid((8, 6), "von-neumann"), initial.Bernoulli(0.25)
    )
    assert xr.load_dataset("study-run.nc").identical(jaxca.simulate(model, "poisson", 4, 5, 11))


def test_a_model_from_a_python_file_and_a_start_from_an_array(jaxca_command):
    Path("mine.py").write_text(
        "import jaxca\n"
        "def make(number=0):\n"
        "    return jaxca.Model(jaxca.rules.Elementary(number), jaxca.Grid(5), [0, 1, 0, 0, 0])\n"
    )
    np.save("start.npy", [0, 1, 0, 0, 0])
    for index, model in enumerate(
        ["mine.py:make --set number=90", "elementary:90 --initial start.npy"]
    ):
        jaxca_command(f"run {model} --time 1 --observe state --out {index}.nc")
        assert xr.load_dataset(f"{index}.nc")["state"].values[0, 1].tolist() == [1, 0, 1, 0, 0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compare lfie", "Did you mean 'life'"),
        ("compare life --schedules async", "several schedules"),
        ("compare life --order 3", "No such option"),
        ("compare life --claim dense", "Cannot read the claim"),
        ("compare life --time soon", "'--time'"),
        ("compare", "Missing argument"),
        ("run life --schedule ,", "--schedule is empty"),
        ("run life --initial bernoulli:", "Cannot read the start"),
        ("run glauber:0.9 --set beta=0.1", "beta is given twice"),
        ("run glauber --set rule=life", "Name the rule itself"),
        ("walk life", "No such command"),
        ("run life:B3/S2x", "2x, which is no arrangement"),
        ("run life --size 64by64", "Cannot read the size"),
        ("run voter --size 1,024", "one side or two"),
        ("run life --initial bernoulli:1.2", "from 0 to 1"),
        ("run life --initial count", "count:100"),
        ("run life --initial none.npy", "Cannot read none.npy"),
        ("run glauber --set beta=nan", "finite number"),
        ("run glauber --set bta=1", "Did you mean 'beta'"),
        ("run glauber --set beta", "NAME=VALUE"),
        ("run life --schedule poisson,synchronous", "one schedule"),
        ("run life --out result.txt", ".nc or .csv"),
        ("run life --out typo.toml/x.nc", "not a folder"),
        ("run life --observe state --time 1e6 --realizations 100000", "GB of memory"),
        ("run none.toml", "Cannot read none.toml"),
        ("run typo.toml", "Did you mean 'realizations'"),
        ("run wrong.toml", "time = 'long'"),
        ("run swept.toml", "varies beta"),
        ("run swept.toml --set field=1", "varies beta"),
        ("sweep swept.toml --set beta=1", "beta is an axis of [sweep]"),
        ("sweep filled.toml --set initial=single-seed", "cannot set the start"),
        ("critical sized.toml --set size=8", "size is an axis of [sweep]"),
        ("run none.py:model", "no Python file"),
        ("run broken.py", "failed with ZeroDivisionError"),
    ],
)
def test_bad_input_gets_one_line(jaxca_command, line, cause):
    files = {
        "typo.toml": STUDY.replace("realizations", "realisations"),
        "wrong.toml": STUDY.replace("time = 3", 'time = "long"'),
        "swept.toml": STUDY + "[sweep]\nbeta = [1, 2]\n",
        "filled.toml": STUDY + "[sweep]\ninitial_density = [0.1, 0.2]\n",
        "sized.toml": STUDY + "[sweep]\nbeta = [1, 2]\nsize = [4, 6]\n",
        "broken.py": "1 / 0",
    }
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8")
    output = jaxca_command(line, status=2)
    assert cause in output.err
    assert output.err.count("\n") == 1 and not output.out
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == set(files)
