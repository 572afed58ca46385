import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxca
from jaxca import initial, rules
from jaxca.io import storage

MODEL = jaxca.Model(rules.Majority(), jaxca.Grid((4, 3)), initial.Bernoulli(0.5))


@pytest.fixture(scope="module")
def runs():
    observe = ["density", "counts", "state", {"=cmd": "activity"}]
    return jaxca.simulate(
        MODEL, "synchronous", 2, 5, 2**64 - 1, observe=observe, stop_at_absorption=True
    )


def test_netcdf_round_trip(runs, tmp_path):
    loaded = xr.load_dataset(jaxca.save(runs, tmp_path / "a" / "runs.nc"))
    xr.testing.assert_identical(loaded, runs)
    assert int(loaded.seed) == 2**64 - 1


@pytest.mark.parametrize("cells_per_write", [1 << 22, 50])
def test_csv_is_tidy(runs, tmp_path, cells_per_write, monkeypatch):
    monkeypatch.setattr(storage, "_CELLS_PER_WRITE", cells_per_write)
    frame = pd.read_csv(jaxca.save(runs, tmp_path / "runs.csv"))
    assert list(frame.columns[:4]) == ["realization", "time", "y", "x"]
    assert "'=cmd" in frame.columns
    table = frame.set_index(list(frame.columns[:4])).to_xarray()
    np.testing.assert_array_equal(table["state"], runs["state"])
    np.testing.assert_array_equal(table["counts_1"][..., 0, 0], runs["counts"].sel(value=1))
    np.testing.assert_allclose(table["density"][..., 3, 2], runs["density"])
    assert json.loads((tmp_path / "runs.csv.json").read_text()) == runs.attrs


def test_a_trace_saves_as_csv(tmp_path):
    events = jaxca.trace(MODEL, "fixed-sweep", 1, seed=0)
    assert pd.read_csv(jaxca.save(events, tmp_path / "log.csv"))["site"].tolist() == list(range(12))


def test_nothing_is_overwritten_unasked(runs, tmp_path):
    path = tmp_path / "runs.nc"
    path.write_text("earlier")
    with pytest.raises(jaxca.InputError, match="already exists"):
        jaxca.save(runs, path)
    assert path.read_text() == "earlier"
    assert xr.load_dataset(jaxca.save(runs, path, overwrite=True)).identical(runs)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "runs.nc"
    path.write_text("earlier")
    with pytest.raises(OSError, match="full"), storage.new_file(path, overwrite=True) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "earlier")]


def test_of_two_writers_the_first_keeps_the_name(tmp_path):
    path = tmp_path / "runs.nc"
    with pytest.raises(jaxca.InputError), storage.new_file(path, overwrite=False) as partial:
        partial.write_text("second")
        path.write_text("first")
    assert path.read_text() == "first"


def test_csv_keeps_the_labels_of_a_selection_and_of_new_dimensions(runs, tmp_path):
    swept = xr.concat([runs["counts"].sel(value=[1])] * 2, pd.Index([0.3, 0.6], name="beta"))
    frame = pd.read_csv(jaxca.save(swept, tmp_path / "swept.csv"))
    assert list(frame.columns) == ["beta", "realization", "time", "counts_1"]
    np.testing.assert_array_equal(frame["counts_1"], swept.values.ravel())
