"""Sweeps that record at listed times, stop early, or observe along axes, and their figures."""

import json

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import initial, rules
from jaxca.observables import OnHost, TimeMean
from jaxca.sweeping.store import Store
from tests.statistics import assert_mean

# The first event makes the two agents agree. Under clocks of rate c it comes at the rate 2c.
TWO_AGENTS = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])
TIMES = [0.1, 0.25, 0.6]
VOTER = jaxca.Model(rules.Voter(), jaxca.Grid(6), initial.Bernoulli(0.5))
ALONG = ["structure_factor", "cluster_sizes"]


def stopped(folder, **options):
    usual = {"stop_when": "population != 1", "times": TIMES, "realizations": 512, "chunk_runs": 512}
    rates = {"rate": [1.0, 2.0]}
    return jaxca.sweep(TWO_AGENTS, rates, folder, schedule="poisson", seed=0, **usual | options)


def over_sizes(folder, realizations=4):
    options = {"schedule": "synchronous", "time": 2, "seed": 0, "observe": ALONG}
    return jaxca.sweep(VOTER, {"size": [4, 6]}, folder, realizations=realizations, **options)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    stopped(folder := tmp_path_factory.mktemp("stopped"))
    return folder


@pytest.fixture(scope="module")
def sizes(tmp_path_factory):
    over_sizes(folder := tmp_path_factory.mktemp("sizes"))
    return folder


@pytest.mark.parametrize("rate", [1.0, 2.0])
def test_censored_runs_count_in_every_statistic(store, rate):
    point = jaxca.load(store).sel(rate=rate)
    assert point["time"].values.tolist() == TIMES
    times = point["stopping_time"].fillna(np.inf).values
    assert_mean(np.minimum(times, 0.6), (1 - np.exp(-1.2 * rate)) / (2 * rate))
    assert np.isnan(point["stopping_time_mean"])
    assert point["stopping_time_restricted_mean"] == pytest.approx(np.minimum(times, 0.6).mean())
    going = [np.mean(times > time) for time in TIMES]
    np.testing.assert_allclose(point["stopping_time_survival_mean"], going)
    assert point["censored_mean"] == pytest.approx(going[-1])
    assert point["stopping_time_median"] == np.quantile(times, 0.5, method="inverted_cdf")
    assert np.isnan(point["stopping_time_upper_quartile"]) == (going[-1] > 0.25)


def test_moments_give_what_the_runs_give(store, tmp_path):
    moments, runs = stopped(tmp_path, keep="moments"), jaxca.load(store, runs=False)
    assert "stopping_time_restricted_mean_low" in moments
    xr.testing.assert_allclose(moments, runs)


def test_older_moments_give_a_restricted_mean_only_where_no_run_is_censored(tmp_path):
    options = {"stop_when": None, "observe": "absorption_time", "times": [0.1, 0.25, 2.5]}
    new = stopped(tmp_path, keep="moments", **options)
    older = Store(tmp_path)
    older.read()
    for chunk in older.stored_chunks():
        added = ["absorption_time_restricted", "absorption_time_survival", "time"]
        older.write_chunk(chunk, older.read_chunk(chunk).drop_vars(added, errors="ignore"))
    loaded, name = jaxca.load(tmp_path), "absorption_time_restricted_mean"
    assert (new["censored_mean"] > 0).values.tolist() == [True, False]
    np.testing.assert_allclose(loaded[name], [np.nan, new[name][1]])
    assert loaded["absorption_time_survival_mean"].isnull().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"times": [0.1, 0.3, 0.6]}, r"list of times was \[0.1, 0.25, 0.6\]"),
        ({"stop_when": "population > 1"}, "stopping condition was population != 1"),
        ({"stop_when": None}, "stopping condition was"),
    ],
)
def test_other_times_or_another_condition_are_another_study(store, change, message):
    with pytest.raises(jaxca.InputError, match=message):
        stopped(store, **change)


@pytest.mark.slow
def test_the_code_of_a_condition_and_the_burn_in_belong_to_the_study(tmp_path):
    def options(bound, after, site):
        observe = {"m": TimeMean("density", after), "f": OnHost(lambda state: state[site])}
        return {"stop_when": lambda state: state.sum() > bound, "observe": observe}

    stopped(tmp_path, **options(1, 0, 0))
    stopped(tmp_path, **options(1, 0, 0))
    for changed, message in [
        ((0, 0, 0), "code of the stopping condition has changed"),
        ((1, 0.5, 0), "after=0.0.*after=0.5"),
        ((1, 0, 1), "code of f has changed"),
    ]:
        with pytest.raises(jaxca.InputError, match=message):
            stopped(tmp_path, **options(*changed))


def test_unused_settings_stay_out_of_the_manifest(sizes):
    study = json.loads((sizes / "manifest.json").read_text())["study"]
    assert not study.keys() & {"times", "stop_when"}


def test_each_size_keeps_its_own_coordinates(sizes):
    result = jaxca.load(sizes)
    np.testing.assert_allclose(result["k"], np.pi * np.array([0, 1 / 3, 1 / 2, 2 / 3, 1]))
    for size in (4, 6):
        point, model = (
            result.sel(size=size),
            jaxca.Model(VOTER.rule, jaxca.Grid(size), VOTER.initial),
        )
        alone = jaxca.simulate(model, "synchronous", 2, 4, point["seed"].item(), observe=ALONG)
        for name, axis in zip(ALONG, ("k", "cluster_size"), strict=True):
            own = point[name].dropna(axis)
            np.testing.assert_allclose(own[axis], alone[alone[name].dims[-1]])
            np.testing.assert_allclose(own, alone[name])
            np.testing.assert_allclose(point[f"{name}_mean"].dropna(axis), own.mean("realization"))
    xr.testing.assert_allclose(over_sizes(sizes), jaxca.load(sizes, runs=False))


def test_a_figure_against_time_or_an_observables_axis(store, sizes):
    result = jaxca.load(store)
    figure = jaxca.plot_sweep(result, "time", observable="stopping_time_survival", logy=True)
    (axes,) = figure.axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("linear", "log")
    expected = np.column_stack([TIMES, result["stopping_time_survival_mean"].sel(rate=2)])
    np.testing.assert_array_equal(axes.lines[1].get_xydata(), expected)

    cells = jaxca.plot_sweep(result, "time", "rate", logx=True).axes[0].collections[0]
    np.testing.assert_array_equal(cells.get_array(), result["density_mean"])
    assert cells.get_coordinates()[0, 1, 0] == pytest.approx(np.sqrt(0.1 * 0.25))

    lines = jaxca.plot_sweep(jaxca.load(sizes), "k", logx=True).axes[0].lines
    np.testing.assert_allclose(lines[0].get_xdata(), [np.pi / 2, np.pi])
    with pytest.raises(jaxca.InputError, match="does not lie along time"):
        jaxca.plot_sweep(result, "time", observable="stopping_time_restricted")


def test_a_model_function_may_not_change_what_a_host_function_reads(tmp_path):
    settings = {}

    def model(factor):
        settings["factor"] = factor
        return jaxca.Model(rules.Life(), jaxca.Grid((4, 4)), 1)

    scaled = OnHost(lambda state: state.sum() * settings["factor"])
    with pytest.raises(jaxca.InputError, match="changed after the run was set up"):
        jaxca.sweep(model, {"factor": [1, 2]}, tmp_path, time=1, observe={"scaled": scaled})
