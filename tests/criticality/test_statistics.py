"""The statistics, on made-up series with known answers and on a model that can be enumerated."""

import itertools
import warnings

import numpy as np
import pytest
import xarray as xr
from scipy import signal

import jaxca
from jaxca import InputError, initial, rules, statistics
from jaxca.statistics import ShortRunWarning, jackknife
from tests.statistics import ERRORS

pytestmark = pytest.mark.filterwarnings("error::jaxca.statistics.ShortRunWarning")


def autoregressive(memory, runs=32, records=1000, points=(), seed=0, interval=1):
    """Stationary normal series of variance 1, whose correlation at lag k is `memory` ** k."""
    noise = np.random.default_rng(seed).standard_normal((runs, *points, records))
    noise[..., 1:] *= np.sqrt(1 - memory**2)
    dims = ("realization", *["point"] * len(points), "time")
    coordinates = {"time": interval * np.arange(records)}
    return xr.DataArray(signal.lfilter([1], [1, -memory], noise), coordinates, dims, name="x")


def assert_near(statistic, expected):
    assert (abs(statistic["estimate"] - expected) <= ERRORS * statistic["error"]).all(), statistic


def test_the_jackknife_equals_a_loop_that_leaves_out_each_run():
    x = autoregressive(0.5, 9, 200)
    found = statistics.binder_cumulant(x, after=20)

    def cumulant(runs):
        return 1 - (runs[:, 20:] ** 4).mean() / (3 * (runs[:, 20:] ** 2).mean() ** 2)

    others = [cumulant(np.delete(x.values, run, 0)) for run in range(9)]
    assert found["estimate"] == pytest.approx(cumulant(x.values))
    assert found["error"] == pytest.approx(np.sqrt(8 * np.var(others)))
    grouped = jackknife.replicates(np.arange(7.0), 3)
    assert grouped == pytest.approx([3, 4, 3.2, 1.5])


@pytest.mark.parametrize(
    ("statistic", "options", "truth"),
    [
        (statistics.mean, {}, 0),
        (statistics.binder_cumulant, {}, 0),
        (statistics.susceptibility, {"sites": 10, "beta": 0.5}, 5),
        (statistics.specific_heat, {"sites": 10, "beta": 0.5}, 2.5),
        (statistics.autocorrelation_time, {}, 4.5),
    ],
)
def test_the_intervals_cover_the_truth_for_correlated_records(statistic, options, truth):
    found = statistic(autoregressive(0.8, records=400, points=[200]), after=0, **options)
    covered = float(((found["low"] <= truth) & (truth <= found["high"])).mean())
    assert covered >= 0.95 - ERRORS * np.sqrt(0.95 * 0.05 / 200)
    assert float(found["estimate"].std() / found["error"].mean()) == pytest.approx(1, abs=0.2)


def test_the_autocorrelation_time_is_in_time_units_and_follows_oscillations():
    assert_near(statistics.autocorrelation_time(autoregressive(0.9, interval=3), after=0), 28.5)
    assert_near(statistics.autocorrelation_time(autoregressive(-0.6), after=0), 0.125)


def test_a_short_burn_in_is_said_for_just_the_points_that_drift():
    x = autoregressive(0.8, points=[3]).assign_coords(point=["a", "b", "c"])
    x[:, 1] += 3 * np.exp(-x["time"] / 20)
    with pytest.warns(ShortRunWarning, match="burn-in is too short at 1 of 3 points.*point=b"):
        found = statistics.mean(x, after=10)
    assert found["burn_in_too_short"].values.tolist() == [False, True, False]
    assert not statistics.mean(x, after=200)["burn_in_too_short"].any()


def test_a_signed_order_parameter_is_seen_to_drift_in_its_square():
    x = autoregressive(0.5)
    with pytest.warns(ShortRunWarning, match="burn-in"):
        statistics.binder_cumulant((x * (1 - np.exp(-x["time"] / 50))).rename("x"), after=0)


def test_steady_series_seldom_raise_an_alarm():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for seed in range(100):
            statistics.susceptibility(autoregressive(0.5, 8, 100, seed=seed), after=0, sites=1)
    assert sum("burn-in" in str(warning.message) for warning in caught) <= 2


def test_short_series_stuck_runs_and_sparse_records_are_said():
    stuck = autoregressive(0.5) + xr.DataArray(np.resize([-1, 1], 32), dims="realization")
    for x in (autoregressive(0.98, records=200), stuck):
        with pytest.warns(ShortRunWarning, match="too short for its autocorrelation time"):
            assert statistics.autocorrelation_time(x, after=0)["series_too_short"]
    with pytest.warns(ShortRunWarning, match="further apart"):
        statistics.autocorrelation_time(autoregressive(0.01, interval=50), after=0)


def test_factors_are_matched_to_the_points_by_their_labels():
    x = autoregressive(0.5, points=[2]).assign_coords(point=[4, 8])
    sites = xr.DataArray([64, 16], {"point": [8, 4]})
    assert_near(statistics.susceptibility(x, after=0, sites=sites), x["point"] ** 2)


def test_time_means_of_your_own_are_checked_for_drift_if_they_can_be():
    x = autoregressive(0.5) + 3 * np.exp(-np.arange(1000) / 50)
    means = xr.Dataset({"first": x.cumsum("time") / (x["time"] + 1)})
    with pytest.warns(ShortRunWarning, match="burn-in is too short"):
        found = statistics.mean(means.isel(time=slice(49, None, 50)), {1: "first"})
    assert found["estimate"] == pytest.approx(float(x.mean()))
    with pytest.warns(ShortRunWarning, match="cannot be checked"):
        statistics.mean(means.isel(time=[-1]), {1: "first"})


X = autoregressive(0.5, 4, 20)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: statistics.mean(X), "Give the burn-in"),
        (lambda: statistics.mean(X, after=20), "leaves no records"),
        (lambda: statistics.mean(X[:1], after=0), "at least 2 realizations"),
        (lambda: statistics.mean(X.values, after=0), "not ndarray"),
        (lambda: statistics.susceptibility(X, after=0), "Give sites="),
        (lambda: statistics.susceptibility(X, after=0, sites=X["time"]), "must lie along"),
        (lambda: statistics.binder_cumulant(X.to_dataset(), after=0), "power=4"),
        (lambda: statistics.binder_cumulant(X.to_dataset(), {2: "x"}), "the power 4"),
        (lambda: statistics.autocorrelation_time(X[:, [0, 1, *range(3, 20)]], after=0), "equal"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_small_ising_model_agrees_with_its_enumeration_from_series_and_from_time_means():
    beta, means = 0.35, [f"time_mean:abs_magnetization:after=50:power={p}" for p in (1, 2, 4)]
    spins = np.array(list(itertools.product([-1, 1], repeat=16))).reshape(-1, 4, 4)
    energy = -sum((spins * np.roll(spins, 1, axis)).mean((1, 2)) for axis in (1, 2))
    m, weights = np.abs(spins.mean((1, 2))), np.exp(-16 * beta * energy)
    m1, m2, m4, e1, e2 = (
        np.average(x, weights=weights) for x in (m, m**2, m**4, energy, energy**2)
    )

    model = jaxca.Model(rules.Glauber(beta), jaxca.Grid((4, 4), "von-neumann"), initial.Bernoulli())
    observe = ["abs_magnetization", "energy", *means]
    runs = jaxca.simulate(model, "checkerboard", 1000, 64, seed=0, observe=observe)
    assert_near(statistics.specific_heat(runs, beta=beta, after=50), 16 * beta**2 * (e2 - e1**2))
    without_series = runs.drop_vars("abs_magnetization")
    for statistic, exact in (
        (statistics.susceptibility, 16 * (m2 - m1**2)),
        (statistics.binder_cumulant, 1 - m4 / (3 * m2**2)),
    ):
        found, summed = statistic(runs, after=50), statistic(without_series)
        assert_near(found, exact)
        for name in ("estimate", "error"):
            assert float(summed[name]) == pytest.approx(float(found[name]), rel=1e-3)


def test_a_time_mean_is_not_taken_for_a_series_nor_one_size_for_all():
    model = jaxca.Model(rules.Voter(), jaxca.Grid(6), initial.Bernoulli(0.5))
    observe = ["density", {"m": "time_mean:density"}]
    runs = jaxca.simulate(model, "synchronous", 4, 3, 0, observe=observe)
    with pytest.raises(InputError, match="running mean"):
        statistics.susceptibility(runs, "m", after=2)
    with pytest.raises(InputError, match="how many sites"):
        statistics.susceptibility(xr.concat([runs, runs], "size"), "density", after=2)
