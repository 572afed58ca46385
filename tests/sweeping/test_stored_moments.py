"""Stores of format 1 that hold two moments, and a current that counted hops in any direction."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxca
from jaxca import initial, rules

STORED = Path(__file__).parent / "format-1-moments"


def extended(folder, back):
    model = jaxca.Model(rules.Exclusion(0.5, back), jaxca.Grid(6), initial.ExactCount(2))
    options = {"schedule": "fixed-sweep", "observe": ["current", "density"], "keep": "moments"}
    return jaxca.sweep(model, {"hop": [0.5]}, folder, time=3, realizations=16, seed=0, **options)


def test_two_moments_give_intervals_that_allow_for_unseen_outcomes():
    result = jaxca.load(STORED / "one-way")
    # Clopper and Pearson's limit for what 8 runs did not show.
    np.testing.assert_allclose(result["density_mean_low"], 0.025 ** (1 / 8) / 3)
    assert np.isfinite(result["current_mean_high"][0, 1:]).all()


@pytest.mark.slow
def test_a_sweep_goes_on_only_if_its_current_has_kept_its_meaning(tmp_path):
    shutil.copytree(STORED, tmp_path / "old")
    grown, whole = extended(tmp_path / "old/one-way", 0.0), extended(tmp_path / "new", 0.0)
    for name in ("current_mean", "current_var", "density_mean_low"):
        np.testing.assert_allclose(grown[name], whole[name])
    with pytest.raises(jaxca.InputError, match="defined current differently"):
        extended(tmp_path / "old/two-way", 0.25)
