"""`critical_point` and its command, on real models."""

import json
import math

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import InputError, initial, rules
from jaxca.criticality import stores, sublattices
from jaxca.criticality.decay import edge_watch

ISING = jaxca.Model(rules.Glauber(0.4), jaxca.Grid((8, 8), "von-neumann"), initial.Bernoulli(0.5))
CRITICAL_BETA = math.log(1 + math.sqrt(2)) / 2
RANGE = {"beta": (0.3, 0.6)}
RING = jaxca.Graph([(0, 1), (1, 2), (2, 0)])


@pytest.mark.slow
def test_only_alpha_updating_moves_the_ising_point():
    result = jaxca.critical_point(ISING, ["synchronous", "alpha:0.5"], RANGE, sizes=[8, 16], seed=0)
    exact, moved = (result.summary.sel(schedule=name) for name in ("synchronous", "alpha:0.5"))
    assert CRITICAL_BETA - 0.012 < exact["low"] < CRITICAL_BETA < exact["high"] < 0.453
    assert moved["high"] < CRITICAL_BETA
    assert result.verdict == "changes"
    assert result.curves["synchronous"]["size"].values.tolist() == [4, 8, 16]


@pytest.mark.slow
def test_the_command_finds_an_alpha_from_a_study_file_and_resumes(
    jaxca_command, tmp_path, monkeypatch
):
    study = '[model]\nrule = "elementary:50"\nsize = 1024\n[run]\ntime = 127\nrealizations = 64\n'
    (tmp_path / "fifty.toml").write_text(study + "[sweep]\nalpha = {start = 0.5, stop = 0.8}\n")
    calls, real_sweep = [], stores.sweep

    def interrupted(*arguments, **options):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real_sweep(*arguments, **options)

    monkeypatch.setattr(stores, "sweep", interrupted)
    line = "critical fifty.toml --exponent 0.1595 --quiet --json"
    assert "same command resumes" in jaxca_command(line, status=130).err
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("**/chunks/*.nc")}
    found = json.loads(jaxca_command(line).out)
    assert before
    assert before == {path: path.stat().st_mtime_ns for path in before}
    (row,) = found["summary"]
    # Fatès gives 0.628.
    assert found["method"] == "decay"
    assert 0.6 < row["low"] < 0.628 < row["high"] < 0.66
    saved = xr.load_dataset(tmp_path / "fifty-critical/critical.nc", engine="h5netcdf")
    assert saved["estimate"].item() == row["estimate"]
    assert "seed was 0 and is now 1" in jaxca_command(line, "--seed", "1", status=2).err
    assert "range was" in jaxca_command(line, "--vary", "alpha=0.4:0.9", status=2).err
    assert "holds another study" in jaxca_command(line, "--initial", "bernoulli:0.4", status=2).err


@pytest.mark.slow
def test_the_growth_from_a_seed_finds_the_contact_process_and_stops_at_the_edge():
    model = jaxca.Model(rules.Contact(3.0), jaxca.Grid(112), initial.SingleSeed())
    result = jaxca.critical_point(
        model,
        "gillespie",
        {"infection": (2.5, 4)},
        exponent=-0.3137,
        time=127,
        realizations=256,
        seed=0,
    )
    assert 2.8 < result.low < 3.29785 < result.high < 3.8
    assert "reach the edge" in result.notes[0]


def test_the_observables_of_the_search_equal_their_definitions():
    grid = jaxca.Grid((6, 8), "von-neumann")
    model = jaxca.Model(rules.SIR(6.0), grid, initial.SingleSeed(at=(1, 2)))
    observe = ["state", {"m": sublattices.SublatticeMagnetization()}, edge_watch(model)]
    runs = jaxca.simulate(model, "synchronous", 4, 16, seed=0, observe=observe)
    state = runs["state"].values
    even = state[:, :, np.add.outer(range(6), range(8)) % 2 == 0]
    commonest = np.max([(even == value).mean(-1) for value in range(3)], 0)
    np.testing.assert_allclose(runs["m"], (3 * commonest - 1) / 2)
    far = state[:, :, [3, 4]].any((2, 3)) | state[..., [5, 6]].any((2, 3))
    assert 0 < far.mean() < 1
    np.testing.assert_array_equal(runs["at_far_edge"], far)


@pytest.mark.parametrize(
    ("grid", "schedule", "decouples"),
    [
        (jaxca.Grid((8, 8), "von-neumann"), "synchronous", True),
        (jaxca.Grid((8, 8), "von-neumann"), "alpha:0.5", False),
        (jaxca.Grid((7, 8), "von-neumann"), "synchronous", False),
        (jaxca.Grid((8, 8), "moore"), "synchronous", False),
    ],
)
def test_sublattices_decouple_only_when_synchronous_and_bipartite(grid, schedule, decouples):
    family = stores.Family(jaxca.Model(ISING.rule, grid, 0), schedule, "beta")
    assert sublattices.may_decouple(*family.at(0.4, None)) == decouples


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ranges": {"beta": 0.3}}, "two different numbers"),
        ({"ranges": {"beta": (0.3, 0.6), "field": (0, 1)}}, "one parameter"),
        ({"ranges": {"bta": (0.3, 0.6)}}, "Did you mean 'beta'"),
        ({"ranges": {"beta": (-1, 1)}}, "beta must be"),
        ({"ranges": {"size": (8, 16)}}, "real number"),
        ({"method": "binders"}, "Did you mean 'binder'"),
        ({"sizes": [16]}, "at least two different sizes"),
        ({"sizes": [4, 8]}, "three sizes"),
        ({"exponent": 0.5}, "goes with method='decay'"),
        ({"time": 100}, "at least 160"),
        ({"precision": 0}, "above 0"),
        ({"precision": 0.1, "realizations": 8}, "not both"),
        ({"observe": "counts"}, "one number"),
        ({"observe": ["energy", "density"]}, "one order parameter"),
        ({"schedule": ["poisson", "poisson"]}, "one name"),
        ({"schedule": ["synchronous", "checkerbord"]}, "Did you mean"),
        ({"model": jaxca.Model(ISING.rule, RING, 0)}, "no size to vary"),
        ({"method": "decay", "sizes": [8, 16]}, "one size"),
        ({"method": "decay", "model": jaxca.Model(ISING.rule, RING, initial.SingleSeed())}, "Grid"),
        (
            {
                "method": "decay",
                "model": jaxca.Model(rules.SIR(4.0), ISING.space, 1),
                "ranges": {"infection": (3, 7)},
            },
            "SingleSeed",
        ),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(changes, message, tmp_path):
    arguments = {"model": ISING, "schedule": "synchronous", "ranges": RANGE, "method": "binder"}
    with pytest.raises(InputError, match=message):
        jaxca.critical_point(**arguments | changes, out=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("critical glauber", "Give --vary"),
        ("critical glauber --vary beta=0.3", "NAME=LOW:HIGH"),
        ("critical glauber --vary beta=a:b", "must be numeric"),
        ("critical glauber --vary beta=0.3:0.6 --set beta=1", "an option cannot set it"),
        ("critical glauber --vary beta=0.3:0.6 --sizes 16,x", "whole number"),
    ],
)
def test_a_bad_command_line_is_refused(jaxca_command, line, message):
    assert message in jaxca_command(line, status=2).err
