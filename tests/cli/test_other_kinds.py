"""Files as settings of agent models and ODEs, and what `run` prints of values that agree."""

import numpy as np
import pytest
import xarray as xr

from jaxca.cli import catalog, run_summary


def test_a_built_in_ode_takes_a_series(tmp_path):
    (table := tmp_path / "recovery.csv").write_text("time,recovery\n0,0.5\n2,0.25\n")
    series = catalog.build({"rule": "sir-ode", "recovery": str(table)}).parameters["recovery"]
    np.testing.assert_array_equal([series.times, series.values], [[0, 2], [0.5, 0.25]])


def test_a_built_in_agent_model_takes_an_array(tmp_path):
    np.save(tmp_path / "sugar.npy", capacity := np.arange(12).reshape(3, 4))
    given = {"rule": "sugarscape", "foragers": 2, "capacity": str(tmp_path / "sugar.npy")}
    np.testing.assert_array_equal(catalog.build(given).patches.start["sugar"], capacity.ravel())


def test_an_ode_has_no_animation(jaxca_command):
    assert "drawn as curves" in jaxca_command("draw lorenz --out a.gif", status=2).err


@pytest.mark.parametrize(
    ("limits", "random_levels", "shown"),
    [
        ((0, np.inf), "order", "1 in each of these runs"),
        # With no other outcome in 8 runs, its probability is below 1 - 0.025^(1/8).
        ((0, 1), "order", "1 [0.630583, 1]"),
        ((0, np.inf), "none", "1"),
    ],
)
def test_runs_that_agree_prove_a_value_only_if_nothing_is_random(limits, random_levels, shown):
    result = xr.Dataset(
        {"count": (("realization", "time"), np.ones((8, 1)), {"limits": limits})},
        {"time": [5.0]},
        {"model": "", "schedule": "", "engine": "", "seed": 0, "random_levels": random_levels},
    )
    text = run_summary.as_text(result.attrs | run_summary.summarize(result))
    assert text.splitlines()[-1].split(maxsplit=1) == ["count", shown]
