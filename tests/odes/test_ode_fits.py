"""Gradients of an ODE's solution, and fits of it, against formulas and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import jaxca
from jaxca import ODE, InputError, NotSupportedError


def growth(t, y, rate=0.0, supply=0.0):
    return {"x": rate * y["x"] + supply, "incidence": y["x"]}


GROWTH, TIMES = ODE(growth, {"x": 2, "incidence": 0}), np.arange(1, 13.0)


def at_three(rate, ode=GROWTH):
    return jaxca.expectation(ode.with_parameters(rate=rate), "adaptive", "x", 3)


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_gradient_is_that_of_the_formula_even_at_an_equilibrium():
    assert jax.grad(at_three)(0.5) == pytest.approx(6 * np.exp(1.5), rel=1e-6)
    # Nothing moves, so steps that were chosen for the solution alone would grow without limit.
    resting = GROWTH.with_parameters(supply=100)
    assert jax.grad(at_three)(-50.0, resting) == pytest.approx(100 / 50**2, rel=1e-6)


@pytest.mark.slow
def test_gradients_work_under_jit_and_vmap_and_over_random_starts():
    ode = ODE(growth, lambda key, most=1.0: {"x": most * jax.random.uniform(key), "incidence": 0})

    def mean(most, seed):
        changed = ode.with_parameters(rate=-1, most=most)
        return jaxca.expectation(changed, "implicit-euler:0.5", "x", [0, 1], 20, seed)[1]

    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(mean), (0, None)))(
        jnp.array([1.0, 3]), 4
    )
    start = jaxca.simulate(ode, "euler:1", 0, 20, 4)["x"].mean().item()
    np.testing.assert_allclose(gradients, [start / 1.5**2] * 2, rtol=1e-6)
    np.testing.assert_allclose(values, gradients * np.array([1, 3]), rtol=1e-6)


def switched(t, y, day=4.0):
    return {"x": jnp.where(t < day, 1.0, -0.5)}


def test_a_gradient_through_a_threshold_is_refused():
    def at_nine(day):
        return jaxca.expectation(ODE(switched, {"x": 0}, {"day": day}), "euler:1", "x", 9)

    with pytest.raises(jaxca.NotSupportedError, match="If the derivative jumps there"):
        jax.grad(at_nine)(4.0)


@pytest.mark.slow
def test_a_parameter_that_moves_a_jump_is_found_out_and_still_fitted():
    ode = ODE(switched, {"x": 0})
    checked = jaxca.check_gradient(ode, "adaptive:max_step=1", "x", "day", 9)
    assert checked["gradient"] == 0 and checked["reference"].item() == pytest.approx(1.5, rel=0.01)
    data = {"time": TIMES, "x": np.minimum(TIMES, 6.5 - (TIMES - 6.5) / 2) + 0.01 * (-1) ** TIMES}
    fit = jaxca.calibrate(ode, data, {"day": (1, 11)}, "adaptive:max_step=1")
    assert fit.values["day"] == pytest.approx(6.5, abs=1e-3) and "differences" in fit.notes[-1]


FIT = {"supply": (-5, 5), "initial_x": (-10, 10)}


def test_least_squares_of_a_line_gives_the_intervals_of_regression():
    values = 1 + 0.7 * TIMES + np.random.default_rng(0).normal(0, 0.5, 12)
    fit = jaxca.calibrate(GROWTH, {"time": TIMES, "x": values}, FIT)
    line = stats.linregress(TIMES, values)
    half = stats.t.isf(0.025, 10) * np.array([line.stderr, line.intercept_stderr])
    found = fit.estimates
    np.testing.assert_allclose(found["estimate"], [line.slope, line.intercept], atol=1e-5)
    np.testing.assert_allclose(
        [found["high"] - found["estimate"], found["estimate"] - found["low"]], [half] * 2, rtol=0.01
    )
    assert fit.converged and fit.identified and fit.notes == ()
    assert fit.model.parameters["supply"] == fit.values["supply"]

    bent = jaxca.calibrate(GROWTH, {"time": np.arange(40), "x": np.sqrt(np.arange(40))}, FIT)
    assert "stay above or below the fit" in bent.notes[-1]
    short = jaxca.calibrate(GROWTH, {"time": [3, 3, 3, 3], "x": [1, 2, 3, 4]}, FIT)
    assert not short.identified


def weekly(rate, start):
    return start * np.diff(np.exp(rate * np.arange(13))) / rate


COUNTED = {"rate": (0.01, 1), "initial_x": (0.1, 1000)}
STARTING = GROWTH.with_parameters(rate=0.1)


@pytest.mark.parametrize("dispersion", [None, 6])
def test_counts_get_the_maximum_of_their_likelihood_and_its_profile(dispersion):
    def scatter(means, k):
        return stats.nbinom(k, k / (k + means)) if dispersion else stats.poisson(means)

    counts = scatter(0.5 * weekly(0.3, 20), dispersion).rvs(random_state=np.random.default_rng(1))

    def loss(rate, log_start, log_k):
        return -scatter(0.5 * weekly(rate, np.exp(log_start)), np.exp(log_k)).logpmf(counts).sum()

    def least(function, start):
        options = {"xatol": 1e-7, "fatol": 1e-9}
        return optimize.minimize(
            lambda x: function(*x), start, method="Nelder-Mead", options=options
        )

    bounds = COUNTED | ({"dispersion": (0.5, 1e4)} if dispersion else {})
    data = {"time": TIMES, "incidence": counts}
    fit = jaxca.calibrate(STARTING, data, bounds, seed=0, interval=1, reporting=0.5)
    best = least(loss, [0.3, 3, 2])
    assert fit.converged and fit.figures["log_likelihood"] == pytest.approx(-best.fun, abs=1e-5)
    assert fit.values["rate"] == pytest.approx(best.x[0], rel=1e-4)
    for end in ("low", "high"):
        rate = fit.estimates[end].sel(parameter="rate").item()
        profile = least(lambda *others, rate=rate: loss(rate, *others), best.x[1:])
        assert profile.fun - best.fun == pytest.approx(stats.chi2.isf(0.05, 1) / 2, abs=0.02)


def test_an_incidence_that_is_no_running_total_is_refused():
    falling = GROWTH.with_parameters(rate=0.1, supply=-20)
    with pytest.raises(InputError, match="running total from time 0, but that falls"):
        jaxca.calibrate(falling, {"time": TIMES, "incidence": TIMES}, COUNTED, interval=1)


def test_counts_that_scatter_too_much_fail_the_test_of_the_fit():
    counts = np.round(weekly(0.3, 20) * (1 + 0.5 * (-1) ** TIMES))
    data = {"time": TIMES, "incidence": counts}
    fit = jaxca.calibrate(STARTING, data, COUNTED, seed=0, interval=1, noise="poisson")
    assert fit.figures["p_value"] < 0.01 and "widened" in fit.notes[0]
    assert fit.estimates["low"][0] < 0.3 < fit.estimates["high"][0]


@pytest.mark.slow
def test_the_intervals_of_an_outbreak_cover_the_truth_as_often_as_they_say():
    ode, generator = jaxca.odes.models.sir_ode(), np.random.default_rng(2)
    means = np.diff(jaxca.simulate(ode, "adaptive", 60, every=4)["incidence"][0])
    bounds, scores = {"infection": (0.05, 2), "recovery": (0.01, 1)}, []
    for _ in range(40):
        data = {"time": np.arange(4, 61, 4), "incidence": generator.poisson(means)}
        found = jaxca.calibrate(
            ode.with_parameters(infection=0.6), data, bounds, seed=0, noise="poisson"
        )
        estimate, low, high = found.estimates.sel(parameter="infection").values()
        scores.append(
            float((0.3 - estimate) / (high - estimate if estimate < 0.3 else estimate - low))
        )
    # In these units the truth lies at a standard normal distance over 1.96.
    squares = np.mean((1.96 * np.array(scores)) ** 2)
    assert abs(squares - 1) < 4 * np.sqrt(2 / 40)
    assert len(found.plot().axes) == 2


@pytest.mark.parametrize(
    ("ode", "options", "error", "message"),
    [
        (GROWTH, {"noise": "binomial"}, NotSupportedError, "whole number of cases"),
        (GROWTH, {"checkpoint": "fit.npz"}, NotSupportedError, "no checkpoint"),
        (GROWTH, {"columns": {"x": "incidence_x"}}, InputError, "no variable or output named"),
        (GROWTH, {"columns": {"x": "z"}}, InputError, "For the column x: Unknown observable"),
        (ODE(growth, lambda key: {"x": 1, "incidence": 0}), {}, NotSupportedError, "random start"),
    ],
)
def test_what_has_no_meaning_is_refused(ode, options, error, message):
    with pytest.raises(error, match=message):
        jaxca.calibrate(ode, {"time": TIMES, "x": TIMES}, {"rate": (-1, 1)}, **options)
