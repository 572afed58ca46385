"""A run stops at the event where its condition first holds, as a replay of its trace shows."""

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import initial, rules, schedules
from jaxca.observables import Observable
from tests.simulation.test_long_steps import divide_steps
from tests.statistics import assert_mean

slow = pytest.mark.slow
RUNS = 6
VOTER = jaxca.Model(rules.Voter(), jaxca.Grid((5, 6)), initial.ExactCount(15))
LIFE = jaxca.Model(rules.Life(), jaxca.Grid((6, 8)), initial.Bernoulli(0.4))
SIR = jaxca.Model(rules.SIR(4.0), jaxca.Grid((5, 6)), initial.Bernoulli([0.9, 0.1, 0]))
HOPS = jaxca.Model(rules.Exclusion(0.6, back=0.3), jaxca.Grid(12), initial.ExactCount(5))


def replayed(model, schedule, end, realization, start, holds):
    """The first time at which `holds` is true or NaN, the state then, and the counts until then."""
    events = jaxca.trace(model, schedule, end, 0, realization)
    time, site, before, after = (events[k].values for k in ("time", "site", "before", "after"))
    acted = events["acted"].values if "acted" in events else np.ones(len(time), bool)
    state, stop = start.copy(), np.nan
    for moment in [0, *np.unique(time)]:
        for row in np.flatnonzero(time == moment):
            state.flat[site[row]] = after[row]
        if holds(state):
            stop = moment
            break
    past = ~(time > stop)
    return stop, state, np.sum(past & (before != after)), np.sum(past & acted)


def check(model, schedule, condition, holds, engine="auto", end=3.5):
    observe = ["state", "changes", "opportunities"]
    runs = jaxca.simulate(
        model, schedule, end, RUNS, 0, observe=observe, stop_when=condition, engine=engine
    )
    for number in range(RUNS):
        run = runs.sel(realization=number)
        time, state, *counts = replayed(model, schedule, end, number, run["state"][0].values, holds)
        np.testing.assert_allclose(run["stopping_time"], time, rtol=3e-6)
        assert run["censored"] == np.isnan(time)
        last = run.isel(time=-1)
        np.testing.assert_array_equal(last["state"], state)
        assert [last["changes"], last["opportunities"]] == counts
    assert (runs["stopping_time"] > 0).any()
    return runs


def front(state):
    return jnp.all(state[:2] == 1)


def far_from_even(state):
    return abs(np.count_nonzero(state) - 15) >= 4


@pytest.mark.parametrize(
    ("schedule", "engine"),
    [
        ("poisson", "compiled"),
        ("random-permutation", "masked"),
        ("alpha:0.4", "auto"),
        pytest.param("poisson", "sequential", marks=slow),
        pytest.param("with-replacement", "masked", marks=slow),
        pytest.param("checkerboard", "compiled", marks=slow),
        pytest.param("periodic", "compiled", marks=slow),
        pytest.param(schedules.Delayed("synchronous", 0, 0.25), "auto", marks=slow),
    ],
)
def test_a_claim_about_counts(schedule, engine):
    check(VOTER, schedule, "population >= 19 or population <= 11", far_from_even, engine)


@pytest.mark.slow
@pytest.mark.parametrize(
    "engine", ["compiled", *(pytest.param(name, marks=slow) for name in ("packed", "split"))]
)
def test_a_claim_that_holds_only_inside_a_sweep(engine):
    runs = check(
        LIFE, "random-permutation", "density == 0.375", lambda state: state.sum() == 18, engine
    )
    assert (runs["stopping_time"] % 1 > 0).any()


@pytest.mark.parametrize("engine", ["compiled", pytest.param("sequential", marks=slow)])
def test_claims_about_named_states(engine):
    def holds(state):
        return (state == 1).sum() == 0 or ((state == 1).sum() > 6 and (state == 2).sum() >= 4)

    check(SIR, "gillespie", "Infected == 0 or infected>6 AND recovered ≥ 4", holds, engine)


@pytest.mark.parametrize(
    ("schedule", "engine"),
    [
        ("with-replacement", "compiled"),
        pytest.param("synchronous", "auto", marks=slow),
        pytest.param("checkerboard", "sequential", marks=slow),
        pytest.param(schedules.Delayed("poisson", 0.3, 0.2), "compiled", marks=slow),
    ],
)
def test_a_function_of_the_state_of_moving_agents(schedule, engine):
    check(HOPS, schedule, front, lambda state: state[:2].all(), engine, end=8)


@pytest.mark.slow
def test_a_claim_about_any_observable_holds_at_a_tie():
    def holds(state):
        return np.sum(state == np.roll(state, 1)) >= 14

    model = jaxca.Model(rules.Voter(), jaxca.Grid(20), initial.Bernoulli(0.5))
    runs = check(model, "fixed-sweep", "agreement >= 0.7", holds)
    assert not runs["censored"].all()


class Corners(Observable):
    def measure(self, sample):
        return sample.state

    def finish(self, measured, frame):
        if np.any(measured.sum(-1) > 22):
            raise ValueError("too many")
        return measured[..., [0, 5, 24, 29]].sum(-1)


@pytest.mark.slow
def test_a_claim_about_a_value_that_the_host_finishes():
    options = {"observe": ["state", Corners()], "seed": 0, "realizations": RUNS}
    runs = jaxca.simulate(VOTER, "poisson", 1, stop_when="corners >= 3", **options)
    for number in range(RUNS):
        start = runs["state"][number, 0].values
        time, *_ = replayed(VOTER, "poisson", 1, number, start, lambda s: s[::4, ::5].sum() >= 3)
        np.testing.assert_allclose(runs["stopping_time"][number], time)
    with pytest.raises(jaxca.InputError, match="too many"):
        jaxca.simulate(VOTER, "poisson", 200, stop_when="corners >= 5", every=None, **options)


def test_a_pure_birth_process_reaches_a_size_after_a_sum_of_exponential_waits():
    @jaxca.local_rule(states=2, rates=True)
    def appear(cell, neighbors):
        return [0.0, 1.0]

    model = jaxca.Model(appear, jaxca.Grid(6), 0)
    runs = jaxca.simulate(model, "gillespie", 30, 4000, 0, stop_when="population >= 4", every=None)
    assert_mean(runs["stopping_time"], 1 / 6 + 1 / 5 + 1 / 4 + 1 / 3)
    assert (runs["density"][:, -1] == 4 / 6).all()


def test_a_fault_after_the_stop_does_not_count_and_one_in_the_condition_does():
    @jaxca.local_rule(states=3)
    def pile_up(cell, neighbors):
        return cell + 1

    model = jaxca.Model(pile_up, jaxca.Grid(3), 0)
    runs = jaxca.simulate(model, "poisson:50", 2, 8, 0, stop_when=lambda state: state.max() == 2)
    assert (runs["stopping_time"] < 0.5).all()
    with pytest.raises(jaxca.RunError, match=r"stop_when.*zero"):
        jaxca.simulate(model, "poisson:50", 2, 8, 0, stop_when=lambda s: 9 // (2 - s.max()) < 0)


@slow
def test_stops_do_not_depend_on_batches_records_or_the_length_of_calls(monkeypatch):
    model = jaxca.Model(rules.Contact(8.0), jaxca.Grid(1200), initial.Bernoulli(0.2))
    observe = ["state", "time_mean:density"]

    def run(**options):
        runs = jaxca.simulate(
            model, "gillespie", 2.5, 4, 0, observe=observe, stop_when="density > 0.7", **options
        )
        return runs.isel(time=-1)

    expected = run(every=None)
    assert not expected["censored"].any()
    xr.testing.assert_identical(run(every=0.25, batch_size=1), expected)
    pieces = divide_steps(monkeypatch)
    xr.testing.assert_identical(run(every=None), expected)
    assert pieces


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("population = 4", "Cannot read the condition"),
        ("population > 0.1", "looks like a share"),
        ("populaton > 4", "population"),
        ("counts > 4", "shape"),
        ("changes > 4", "history"),
        ("density", "true or false"),
        (lambda state: state.sum(), "true or false"),
        (4, "a claim such as"),
    ],
)
def test_bad_conditions_are_refused(condition, message):
    with pytest.raises(jaxca.InputError, match=message):
        jaxca.simulate(VOTER, "poisson", 1, stop_when=condition)


def test_two_kinds_of_stop_are_refused_together():
    with pytest.raises(jaxca.InputError, match="not both"):
        jaxca.simulate(VOTER, "poisson", 1, stop_when="density > 0", stop_at_absorption=True)
