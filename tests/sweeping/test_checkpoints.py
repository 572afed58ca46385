"""Checkpoints that an earlier release wrote."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import jaxca
from jaxca.simulation.automaton import _Calls

#: jaxca 0.1.0 wrote this store, and was interrupted after one step. It is never written anew.
RELEASED = Path(__file__).parent / "format-1-checkpoint"


@pytest.mark.slow
def test_a_released_checkpoint_goes_on_to_the_same_runs(tmp_path, jaxca_command, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    steps, run = [], _Calls.run
    monkeypatch.setattr(_Calls, "run", lambda *a: steps.append(a[2].step) or run(*a))
    jaxca_command("sweep study.toml --out store --quiet")
    assert steps[0] == 1
    jaxca_command("sweep study.toml --out unbroken --quiet")
    xr.testing.assert_equal(jaxca.load("store"), jaxca.load("unbroken"))
