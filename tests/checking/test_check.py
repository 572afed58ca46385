"""`jaxca check` passes sound engines, and reports those that are wrong or that raise."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxca
from jaxca import engines
from jaxca.checking import machine, trials
from jaxca.checking.agent_cases import AGENT_CASES
from jaxca.checking.cases import CASES, SEED
from jaxca.checking.trials import trial_of
from jaxca.engines.xla.engines import XlaEngine
from jaxca.engines.xla.masked import Masked

ROOT = Path(__file__).parents[2]
ONE_CASE = "check --case elementary-alpha --engine"


@pytest.fixture(autouse=True)
def _short_timings(monkeypatch):
    monkeypatch.setattr(trials, "_SECONDS_ON_A_CPU", 0)


class WrongInOneRun(Masked):
    """It shows a site of run 20 wrongly, which is neither the first run nor the last."""

    def unload(self, layout):
        return layout.at[20, 7].set(1 - layout[20, 7])


class Raising(engines.Engine):
    name = "raising"

    def obstacle(self, problem):
        return None

    def prepare(self, problem):
        raise RuntimeError("The kernel could not be loaded.")


def row_of(case, output):
    return next(line.split()[3:] for line in output.splitlines() if line.startswith(case))


def test_a_sound_engine_passes_and_one_that_cannot_run_has_its_reason(jaxca_command):
    output = jaxca_command(f"{ONE_CASE} masked,split").out
    assert f"jaxca {jaxca.__version__}" in output
    rate, split = row_of("elementary-alpha", output)
    assert float(rate) > 0 and split == "-"
    assert "split: it needs several devices" in output
    assert output.endswith("Passed on the CPU. Cases compared, out of 1: masked 1, split 0.\n")


def test_a_wrong_engine_and_one_that_raises_fail_and_spare_the_others(jaxca_command, monkeypatch):
    for engine in (Raising(), XlaEngine("wrong", WrongInOneRun)):
        monkeypatch.setitem(engines.BUILT_IN, engine.name, engine)
    output = jaxca_command(f"{ONE_CASE} masked,raising,wrong", status=1).out
    rate, *failures = row_of("elementary-alpha", output)
    assert float(rate) > 0 and failures == ["ERROR", "DIFFERS"]
    assert "RuntimeError: The kernel could not be loaded." in output
    assert output.endswith("FAILED: 2 of 3 comparisons.\n")

    found = re.search(r"realization 20 at time 0, state at site \(7,\) is (\d) and should", output)
    start = CASES["elementary-alpha"]().plain([0], 20)["state"][0]
    assert int(found[1]) == 1 - start[7]
    assert f"seed={SEED}" in output and "alpha:0.25" in output


def test_an_engine_that_is_alone_is_held_to_the_plain_loop():
    case = CASES["elementary-alpha"]()
    other = jaxca.Model(jaxca.rules.Elementary(30), case.model.space, case.model.initial)
    trial = trial_of(case._replace(model=other))
    trial.run(engines.BUILT_IN["masked"])
    difference = trial.difference(engines.BUILT_IN["masked"])
    assert (difference.realization, difference.observable, difference.time) == (0, "state", 1)


def test_a_check_that_compares_nothing_fails(jaxca_command):
    output = jaxca_command("check --case voter-poisson --engine packed --quiet", status=1)
    assert "packed: it needs a rule that writes one site, with two states" in output.out
    assert "nothing was compared" in output.out and not output.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [("--engine auto", "Unknown engine"), ("--case lif", "Unknown case"), ("--fast", "--fast")],
)
def test_bad_options(jaxca_command, words, cause):
    assert cause in jaxca_command(f"check {words}", status=2).err


def test_the_driver_of_a_gpu_is_named(tmp_path, monkeypatch):
    class Gpu:
        platform, client = "gpu", type("Client", (), {"platform_version": "PJRT C API\ncuda 13000"})

    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine._driver(Gpu) == "PJRT C API cuda 13000"
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 580.1\necho 580.1\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert machine._driver(Gpu) == "NVIDIA 580.1, PJRT C API cuda 13000"


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_each_case_passes_and_is_still_changing_at_its_end(name):
    case = CASES[name]()
    trial = trial_of(case)
    if isinstance(case.model.rule, jaxca.rules.Stages):
        assert trial.obstacle(engines.BUILT_IN["compiled"]) is None
        assert "writes one site" in trial.obstacle(engines.BUILT_IN["packed"])
    trial.run(engines.BUILT_IN["compiled"])
    assert trial.difference(engines.BUILT_IN["compiled"]) is None
    values = trial._values["compiled"]
    assert np.any(values["state"][:, -1] != values["state"][:, -2])
    if case.stop_at_absorption:
        assert 0.2 < values["absorbed"].mean() < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENT_CASES)
def test_each_agent_case_passes_and_is_still_changing_at_its_end(name, jaxca_command):
    output = jaxca_command(f"check --case {name} --engine compiled,masked").out
    assert sorted(row_of(name, output)) == ["-", "same"]
    values = AGENT_CASES[name]().plain([4.5, 6], 0).values()
    assert all(np.any(before != after) for before, after in values)


@pytest.mark.slow
def test_it_runs_from_a_checkout_with_few_packages_and_several_devices():
    code = """
import runpy, sys
sys.modules.update(dict.fromkeys(["typer", "rich", "xarray", "pandas", "pydantic", "matplotlib"]))
sys.modules.update(dict.fromkeys(["optax", "h5py", "h5netcdf", "PIL", "jinja2"]))
runpy.run_module("jaxca", run_name="__main__")
"""
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            code,
            "check",
            "--case",
            "glauber-checkerboard",
            "--engine",
            "split",
        ],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": "", "JAX_NUM_CPU_DEVICES": "2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "(1 of 2)" in done.stdout and done.stdout.endswith("split 1.\n")
