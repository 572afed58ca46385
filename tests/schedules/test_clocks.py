"""Calendars, varying clocks and delays, against formulas."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxca
from jaxca import initial, rules, schedules
from tests.statistics import LEVEL, assert_mean

LIFE = jaxca.Model(rules.Life(), jaxca.Grid((6, 5)), initial.Bernoulli(0.5))


def uniform_wait(key, longest):
    return jax.random.uniform(key) * longest


@pytest.mark.parametrize(
    ("schedule", "law"),
    [
        (schedules.Gamma(3, mean=0.5), stats.gamma(3, scale=0.5 / 3)),
        (
            schedules.Weibull(0.7, mean=0.5),
            stats.weibull_min(0.7, scale=0.5 / math.gamma(1 + 1 / 0.7)),
        ),
        (schedules.Refractory(0.2, mean=0.5), stats.expon(0.2, 0.3)),
        (schedules.Clocks(uniform_wait, {"longest": 1.0}), stats.uniform()),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_waits_follow_their_law(schedule, law):
    events = jaxca.trace(LIFE, schedule, 120, seed=0).to_dataframe()
    assert events["time"].is_monotonic_increasing
    # A fixed number of rings, since stopping at a fixed time would favour short waits.
    waits = np.stack([np.diff(own["time"][:150], prepend=0) for _, own in events.groupby("site")])
    assert stats.kstest(waits.ravel(), law.cdf).pvalue > LEVEL
    assert stats.kstest(waits.ravel() * 1.2, law.cdf).pvalue < LEVEL
    assert stats.spearmanr(waits[:, 1:].ravel(), waits[:, :-1].ravel()).pvalue > LEVEL


@pytest.mark.parametrize("kind", [schedules.Gamma, schedules.Weibull])
def test_an_unknown_argument_is_refused_with_those_that_exist(kind):
    message = f"argument of {kind.__name__} 'scale'.*: shape, mean, ties, conflicts, priority.$"
    with pytest.raises(jaxca.InputError, match=message):
        kind(3, scale=2)


def test_a_random_phase_is_uniform_and_kept():
    model = jaxca.Model(rules.Voter(), jaxca.Grid(2000), 0)
    events = jaxca.trace(model, schedules.Periodic(2, "random"), 4, seed=0).to_dataframe()
    times = events.sort_values(["site", "time"])["time"].to_numpy().reshape(-1, 2)
    assert stats.kstest(times[:, 0], stats.uniform(0, 2).cdf).pvalue > LEVEL
    np.testing.assert_allclose(times[:, 1] - times[:, 0], 2, rtol=1e-12)


def states(schedule, model=LIFE, time=4):
    return jaxca.simulate(model, schedule, time, 8, 0, observe="state")["state"].values


@pytest.mark.parametrize(
    ("ties", "twin"), [("together", "synchronous"), ("site-order", "fixed-sweep")]
)
def test_the_rule_for_ties_makes_equal_periods_a_sweep(ties, twin):
    np.testing.assert_array_equal(states(f"periodic:{ties}"), states(twin))


def test_a_rate_that_is_a_function_of_time():
    clocks = schedules.Poisson(0.5, over_time=lambda time: 1 + jnp.sin(3 * time), bound=2)
    runs = jaxca.simulate(LIFE, clocks, 1.5, 1024, 0, observe="opportunities", every=0.5)
    for time in (0.5, 1.5):
        expected = 30 * 0.5 * (time + (1 - math.cos(3 * time)) / 3)
        assert_mean(runs["opportunities"].sel(time=time), expected)


def test_agents_whose_rate_is_zero_cannot_keep_a_run_going():
    model = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])
    runs = jaxca.simulate(
        model, schedules.Poisson(3, by="state", bound=1), 20, 4096, 0, stop_at_absorption=True
    )
    assert (runs["density"][:, -1] == 0).all()
    assert_mean(runs["absorption_time"], 1 / 3)


@pytest.mark.parametrize("schedule", ["synchronous", "random-permutation", "poisson"])
def test_no_delay_is_the_plain_schedule(schedule):
    model = jaxca.Model(rules.Glauber(0.4), jaxca.Grid(20), initial.Bernoulli(0.5))
    plain = states(schedule, model)
    np.testing.assert_array_equal(states(schedules.Delayed(schedule, 0, 0), model), plain)
    # So is a delay too short to matter, which does go through the queue.
    np.testing.assert_array_equal(states(schedules.Delayed(schedule, 1e-12), model), plain)


def test_a_delayed_view_of_everything_interleaves_two_histories():
    delayed = states(schedules.Delayed("synchronous", 1, own_state="delayed"), time=6)
    np.testing.assert_array_equal(delayed, states("synchronous")[:, [0, 1, 1, 2, 2, 3, 3]])


def test_a_run_is_not_absorbed_while_anything_is_in_transit():
    model = jaxca.Model(rules.Threshold(1), jaxca.Grid(4, boundary="open"), [1, 0, 0, 0])
    runs = jaxca.simulate(
        model,
        schedules.Delayed("synchronous", 2, 0.5),
        30,
        seed=0,
        observe=["density", "opportunities"],
        stop_at_absorption=True,
    )
    # Decided at 1, 4 and 7, each landing half a unit later and seen two units after that.
    assert runs["density"].values[0, [1, 2, 4, 5, 7, 8]].tolist() == [0.25, 0.5, 0.5, 0.75, 0.75, 1]
    assert runs["absorption_time"] == 9.5
    assert runs["opportunities"][0, -1] == 36


@pytest.mark.parametrize("schedule", [schedules.Delayed("periodic:0.7", 0.5)])
def test_the_pure_step_carries_the_schedule_along(schedule):
    stepper = jaxca.Stepper(LIFE, schedule)

    def final(realization):
        run = stepper.init(0, realization)
        return jax.lax.scan(lambda run, _: (stepper.step(run), None), run, length=4)[0].state

    np.testing.assert_array_equal(jax.jit(jax.vmap(final))(jnp.arange(8)), states(schedule)[:, -1])


def test_a_late_decision_puts_nothing_back():
    @jaxca.local_rule(states=2, stochastic=True, fields={"age": 0}, counters=["age"])
    def adopt(cell, neighbors):
        older = cell.replace(age=cell.age + 1)
        return [(0.3, older.replace(state=1)), (0.7, older)]

    seen = states(
        schedules.Delayed("synchronous", execution=1), jaxca.Model(adopt, jaxca.Grid(50), 0)
    )
    assert (np.diff(seen, axis=1) >= 0).all()
    assert_mean(seen[:, -1].ravel(), 1 - 0.7**3)


def test_a_queue_of_delayed_events_grows_as_needed():
    @jaxca.local_rule(states=2, rates=True)
    def flicker(cell, neighbors):
        return [(40.0, 1 - cell)]

    model = jaxca.Model(flicker, jaxca.Grid(8), 0)
    runs = jaxca.simulate(model, schedules.Delayed("gillespie", 1), 2, 32, 0, observe="changes")
    assert_mean(runs["changes"][:, -1], 40 * 8 * 2)
