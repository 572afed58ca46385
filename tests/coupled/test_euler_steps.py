"""Euler steps under update schedules, against plain loops and formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import rules, schedules

START = np.random.default_rng(0).random(6)
RING = jaxca.Model(rules.Diffusion(0.7), jaxca.Grid(6), {"u": START})


@jaxca.local_rule(derivatives=True, fields={"w": 0.0})
def drift(cell, neighbors, speed=1.0):
    return {"w": speed}


def swept(u, coefficient, step, events):
    u = u.copy()
    for i in np.arange(events) % len(u):
        u[i] += step * coefficient * (u[i - 1] + u[(i + 1) % len(u)] - 2 * u[i])
    return u


def test_a_sweep_takes_one_euler_step_for_each_site_in_each_step_of_time():
    runs = jaxca.simulate(RING, "fixed-sweep:step=0.2", times=[0.5, 1], seed=0, observe="u")
    expected = [swept(START, 0.7, 0.2, events) for events in (15, 30)]
    np.testing.assert_allclose(runs["u"][0], expected, 1e-5)
    assert runs.attrs["schedule"] == "fixed-sweep:step=0.2"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schedule", "variance"),
    [
        ("alpha:0.25:step=0.01", 0.75 * 0.02),
        (schedules.Delayed("synchronous:step=0.01", execution=0.5), 0),
    ],
)
def test_a_site_keeps_the_time_of_the_equations(schedule, variance):
    model = jaxca.Model(drift, jaxca.Grid(2000), 0)
    x = jaxca.simulate(model, schedule, 2, seed=0, observe="w")["w"].values[0, -1]
    lag = getattr(schedule, "execution", 0)
    assert abs(x.mean() - (2 - lag)) <= 4 * np.sqrt(variance / 2000) + 1e-5
    assert abs(x.var() - variance) <= 4 * variance * np.sqrt(2 / 2000) + 1e-10


@pytest.mark.slow
def test_the_gradient_under_a_sweep_is_that_of_the_loop():
    def variance(coefficient):
        model = jaxca.Model(rules.Diffusion(coefficient), jaxca.Grid(6), {"u": START})
        return jaxca.expectation(model, "fixed-sweep:step=0.2", lambda c: jnp.var(c.u), 1, 2, 0)

    above, below = (swept(START, 0.7 + shift, 0.2, 30).var() for shift in (1e-6, -1e-6))
    assert jax.grad(variance)(0.7) == pytest.approx((above - below) / 2e-6, 1e-4)


def test_a_step_that_is_too_long_is_named_as_the_cause():
    with pytest.raises(jaxca.RunError, match="Try a shorter step"):
        jaxca.simulate(RING, "fixed-sweep:step=50", times=[2500, 5000], seed=0, observe="u")


def one_with(derivative):
    rule = jaxca.local_rule(derivatives=True, fields={"w": 0.0, "n": 0}, default_step=1)
    return jaxca.Model(rule(lambda cell, neighbors: derivative), jaxca.Grid(3), 0)


@pytest.mark.parametrize(
    ("model", "schedule", "message"),
    [
        (jaxca.Model(drift, jaxca.Grid(3), 0), "synchronous", "synchronous:step=0.01"),
        (jaxca.Model(rules.Voter(), jaxca.Grid(3), 0), "poisson:step=1", "gives no derivatives"),
        (RING, "synchronous:step=0", "above 0"),
        (RING, "synchronous:step=small", "must be a number"),
        (RING, "synchronous:step=1:step=2", "already has a step"),
        (one_with(1.0), "synchronous", "each field by name"),
        (one_with({"n": 1.0}), "synchronous", "real field"),
        (one_with({"w": np.ones(2)}), "synchronous", "shape"),
    ],
)
def test_bad_input_is_refused_with_its_cause(model, schedule, message):
    with pytest.raises(jaxca.InputError, match=message):
        jaxca.simulate(model, schedule, 1, seed=0)


def test_derivatives_need_a_real_field_and_no_noise():
    with pytest.raises(jaxca.InputError, match="needs a real field"):
        jaxca.local_rule(derivatives=True)(lambda cell, neighbors: {})
    with pytest.raises(jaxca.NotSupportedError, match="cannot take rng"):
        jaxca.local_rule(derivatives=True, fields={"w": 0.0})(lambda cell, neighbors, rng: {})
