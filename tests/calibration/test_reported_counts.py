"""Fits to sites that each fall ill once, independently, so that the moments have a formula."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize

import jaxca
from jaxca import rules, schedules
from jaxca.calibration import data as observed
from jaxca.calibration.bounds import Bounds
from jaxca.calibration.observation import Noise
from jaxca.calibration.quasi_likelihood import QuasiLikelihood
from jaxca.calibration.ridges import Ridges
from jaxca.calibration.sampling import CurveSampler
from jaxca.gradients.parameters import Setup
from tests.statistics import assert_mean

SITES, WEEKS, RUNS = 100, np.arange(1, 7), 30
BOUNDS = {"recovery": (0.05, 2), "reporting": (0, 1)}
COLUMNS = {"cases": "incidence_recovered"}
QUICK = {"seed": 1, "realizations": 256, "steps": 12}


def model(rate):
    return jaxca.Model(rules.SIR(1.0, rate), jaxca.Grid(SITES), 1)


def shares(rate):
    return -np.diff(np.exp(-rate * np.append(0, WEEKS)))


def reports(fraction, dispersion=None):
    """Along (run, week), at a rate of 0.4."""
    generator = np.random.default_rng(0)
    cases = generator.multinomial(SITES, [*shares(0.4), np.exp(-2.4)], RUNS)[:, :-1]
    if dispersion is None:
        return generator.binomial(cases, fraction)
    return generator.negative_binomial(dispersion, dispersion / (dispersion + fraction * cases))


def table(counts):
    run, week = np.indices(counts.shape).reshape(2, -1)
    return pd.DataFrame({"run": run, "week": WEEKS[week], "cases": counts.ravel()})


def by_formula(counts, noise_variance):
    """The generalized least squares estimate of the rate and the fraction, and its errors."""

    def parts(values):
        rate, fraction = values
        mean = SITES * shares(rate)
        covariance = np.diag(mean) - np.outer(mean, mean) / SITES
        noise = noise_variance(fraction * mean, fraction**2 * np.diag(covariance), fraction)
        slopes = optimize.approx_fprime(values, lambda x: x[1] * SITES * shares(x[0]))
        weighted = np.linalg.solve(fraction**2 * covariance + np.diag(noise), slopes).T
        return weighted @ (counts.mean(0) - fraction * mean), RUNS * weighted @ slopes

    estimate = optimize.root(lambda values: parts(values)[0], [0.4, 0.5]).x
    return estimate, np.sqrt(np.diag(np.linalg.inv(parts(estimate)[1])))


def assert_agrees(estimates, estimate, errors):
    found = estimates.sel(parameter=list(BOUNDS))
    assert np.all(np.abs(found["estimate"] - estimate) < 0.5 * errors)
    assert (found["estimate"] - found["low"]).values == pytest.approx(1.96 * errors, rel=0.15)


@pytest.mark.slow
def test_the_intervals_allow_for_the_runs_and_the_reports():
    counts = reports(0.7)
    fit = jaxca.calibrate(
        model(0.2), table(counts), BOUNDS, "gillespie", columns=COLUMNS, noise="binomial", **QUICK
    )
    assert (fit.converged, fit.identified, fit.notes) == (True, True, ())
    estimate, errors = by_formula(counts, lambda mean, variance, fraction: (1 - fraction) * mean)
    assert_agrees(fit.estimates, estimate, errors)
    # Independent Poisson counts would give the fraction a far larger error.
    assert np.sqrt(0.7 / 91 / RUNS) > 1.3 * errors[1]


def test_a_dispersion_is_fitted_from_a_study_file_and_resumes(jaxca_command, monkeypatch):
    counts = reports(0.4, dispersion=4)
    dated = table(counts).rename(columns={"week": "time"})
    dated["time"] = pd.Timestamp("2020-03-01") + pd.to_timedelta(dated["time"], "D")
    dated.to_csv("cases.csv", index=False)
    Path("study.toml").write_text(
        '[model]\nrule = "sir"\ninfection = 1\nrecovery = 0.2\nsize = 100\ninitial = 1\n'
        '[run]\nseed = 1\n[calibrate]\ndata = "cases.csv"\nstart = 2020-03-01\nsteps = 12\n'
        'schedules = "gillespie"\nrealizations = 256\nnoise = "negative-binomial"\n'
        "fit = { recovery = [0.05, 2], reporting = [0, 1], dispersion = [0.5, 100] }\n"
    )
    calls, evaluate = [], QuasiLikelihood.evaluate

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return evaluate(*arguments)

    monkeypatch.setattr(QuasiLikelihood, "evaluate", interrupted)
    command = "calibrate study.toml --column cases=incidence:recovered --interval 1 --json"
    jaxca_command(command, status=130)
    for change in ("--reporting 0.3", "--column cases=incidence:infected"):
        assert "another model, data" in jaxca_command(f"{command} {change}", status=2).err
    printed = json.loads(jaxca_command(command).out)
    assert len(calls) == 13
    assert (printed["start_date"], printed["supported"]) == ("2020-03-01", ["gillespie"])

    saved = xr.load_dataset("study-fit/fit.nc").isel(schedule=0)
    size, low, high = (float(saved[name][2]) for name in ("estimate", "low", "high"))
    # Twice the 95% interval is four standard errors.
    assert abs(np.log(size / 4)) < np.log(high / low) < 1.5
    expected = by_formula(counts, lambda mean, variance, _: mean + (mean**2 + variance) / size)
    assert_agrees(saved, *expected)
    inside = (saved["fit_low"] <= saved["data"]) & (saved["data"] <= saved["fit_high"])
    assert 0.9 < inside.mean() < 1


@pytest.mark.slow
def test_the_counts_can_rule_out_a_schedule():
    # Under synchronous steps nothing happens in every other half week.
    times, chances = np.arange(1, 9) / 2, -np.diff(np.exp(-0.4 * np.arange(9) / 2))
    generator = np.random.default_rng(1)
    cases = generator.multinomial(SITES, [*chances, np.exp(-1.6)], 4)[:, :-1]
    data = {"time": np.tile(times, 4), "cases": generator.poisson(0.4 * cases).ravel() * 1.0}
    data["cases"][[2, 13]] = np.nan
    options = QUICK | {"columns": COLUMNS, "reporting": {"cases": 0.4}}
    bounds = {"recovery": (0.05, 1)}
    result = jaxca.calibrate(model(0.2), data, bounds, ["gillespie", "synchronous"], **options)
    assert result.supported == ["gillespie"]
    low, high = (float(result.fits["gillespie"].estimates[end][0]) for end in ("low", "high"))
    assert abs(result.fits["gillespie"].values["recovery"] - 0.4) < high - low < 0.4
    assert "further from the fit" in result.fits["synchronous"].notes[-1]


@pytest.mark.slow
def test_what_the_counts_cannot_show_is_said():
    def fit(data, bounds, rate=0.4, **more):
        return jaxca.calibrate(
            model(rate), data, bounds, "gillespie", columns=COLUMNS, **QUICK | more
        )

    once = fit({"time": [2], "cases": [22]}, BOUNDS)
    assert "cannot separate recovery, reporting" in once.notes[0]
    # These counts scatter less than Poisson's, so no dispersion is large enough.
    calm = fit(table(reports(0.7)), {"dispersion": (1, 200)}, reporting=0.7, steps=24)
    assert "On a bound: dispersion" in calm.notes[0]
    assert 20 < calm.estimates["low"][0] < calm.estimates["high"][0] == 200
    rare = fit({"time": [6], "cases": [1]}, {"reporting": (0, 1)}, rate=0.003)
    assert "almost no cases" in rare.notes[-1]


@pytest.mark.slow
def test_exact_cases_and_cases_beside_a_share_give_the_rate():
    counts = reports(1)
    exact = jaxca.calibrate(
        model(0.2), table(counts), {"recovery": (0.05, 2)}, "gillespie", columns=COLUMNS, **QUICK
    )
    mixed = table(reports(0.4)).assign(ill=1 - counts.cumsum(1).ravel() / SITES)
    columns = COLUMNS | {"ill": lambda state: (state == 1).mean()}
    both = jaxca.calibrate(model(0.2), mixed, BOUNDS, "gillespie", columns=columns, **QUICK)
    for fit, name in ((exact, "recovery"), (both, "recovery"), (both, "reporting")):
        row = fit.estimates.sel(parameter=name)
        assert abs(row["estimate"] - 0.4) < row["high"] - row["low"] < 0.06


@pytest.mark.slow
def test_the_gradient_in_alpha_allows_for_the_steps_at_both_ends():
    @jaxca.local_rule(states=3, stochastic=True)
    def falling_ill(cell, neighbors):
        return [(0.4, 2)]

    town = jaxca.Model(falling_ill, jaxca.Grid(SITES), 1)
    data = observed.read(table(reports(1)), town, {"cases": "incidence_2"})
    bounds = Bounds(Setup(town, schedules.resolve("alpha:0.25")), {"alpha": (0.1, 1)})
    sampler = CurveSampler(bounds, data, 512, False, False)
    found = [sampler.sample(np.array([0.25]), seed).jacobian[:, 0] for seed in range(16)]
    # The sampler takes one whole step for the derivative in the number of steps.
    left = SITES * 0.9 ** (4 * np.append(0, WEEKS))
    expected = -np.diff(left * np.append(0, WEEKS) * (-4 * 0.4 / 0.9 + 16 * 0.1))
    for week in range(len(WEEKS)):
        assert_mean([jacobian[week] for jacobian in found], expected[week])


def test_a_fraction_alone_is_the_ratio_of_the_counts():
    data = {"time": [6], "cases": [36]}
    fit = jaxca.calibrate(
        model(0.4), data, {"reporting_cases": (0, 1)}, "gillespie", columns=COLUMNS, **QUICK
    )
    assert fit.values == {"reporting_cases": pytest.approx(0.36 / (1 - np.exp(-2.4)), rel=0.01)}


@pytest.mark.parametrize("keep_scores", [False, True])
def test_the_gradients_of_new_cases_are_those_of_the_formula(keep_scores):
    data = observed.read(table(reports(1)), model(0.4), COLUMNS)
    bounds = Bounds(Setup(model(0.4), schedules.resolve("gillespie")), {"recovery": (0.05, 2)})
    sampler = CurveSampler(bounds, data, 128, False, keep_scores)
    mean = SITES * shares(0.4)
    root = np.linalg.cholesky(np.diag(mean) - np.outer(mean, mean) / SITES)
    found = [sampler.sample(np.array([0.4]), seed).causal_jacobian(root) for seed in range(16)]
    expected = optimize.approx_fprime([0.4], lambda x: SITES * shares(x[0]))
    for week in range(len(WEEKS)):
        assert_mean([jacobian[week, 0] for jacobian in found], expected[week, 0])


@pytest.mark.parametrize(
    ("kind", "excess", "variance"),
    [("poisson", 0, 8 + 16), ("binomial", 0, 4.8 + 16), ("negative-binomial", 0.2, 8 + 16 + 16)],
)
def test_the_noise_has_the_variance_that_the_fit_assumes(kind, excess, variance):
    noise = Noise(kind, np.array([True]), np.array([0.4]), excess)
    mean, covariance = np.array([20.0]), np.array([[100.0]])
    assert noise.variance(mean, covariance) + noise.scaled(covariance) == pytest.approx(variance)
    drawn = noise.draw(np.tile([[10.0], [30.0]], (10_000, 1)), np.random.default_rng(0))
    assert_mean((drawn[:, 0] - 8) ** 2, variance)


def test_the_intervals_follow_a_ridge_that_bends():
    # The data give y − x²/2 an error of 0.01, and x one of 1.
    covariance = np.array([[1, 0.009], [0.009, 1e-4]])
    wide = Ridges(np.array([[-10, -10], [10, 10]]))
    down, up = wide.curved(covariance, lambda move: move - [0, move[0] ** 2 / 2])
    assert (down[0], up[0]) == pytest.approx((-1.96, 1.96), abs=0.01)
    assert up[1] == pytest.approx(1.96**2 / 2, rel=0.1)
    assert -0.02 < down[1] < 0
    straight = wide.curved(covariance, lambda move: move)
    assert straight[1] == pytest.approx([1.96, 0.0196], rel=0.01)
