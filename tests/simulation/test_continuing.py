"""Records at listed times, and runs that go on from an earlier result."""

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import initial, rules, schedules
from jaxca.simulation import automaton
from jaxca.simulation.timeline import log_times

slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("error:The earlier runs")
CONTACT = jaxca.Model(rules.Contact(2.0), jaxca.Grid(12), initial.Bernoulli(0.4))
VOTER = jaxca.Model(rules.Voter(), CONTACT.space, CONTACT.initial)
LIFE = jaxca.Model(rules.Life(), jaxca.Grid((6, 8)), initial.Bernoulli(0.4))
SCHELLING = jaxca.Model(
    rules.Schelling(0.6), jaxca.Grid((5, 5)), initial.Bernoulli([0.2, 0.4, 0.4])
)
OBSERVE = ["state", "changes", "time_average", "time_mean:density:after=1"]


def test_listed_times_give_the_records_of_a_regular_run():
    regular = jaxca.simulate(VOTER, "poisson", 4, 3, 0, every=0.25)
    listed = jaxca.simulate(VOTER, "poisson", 4, 3, 0, times=[2, 0.25, 2, 2.75])
    xr.testing.assert_identical(listed, regular.sel(time=[0.25, 2, 2.75, 4]))


def test_times_from_geomspace_are_whole_where_they_are_meant_to_be():
    runs = jaxca.simulate(LIFE, "synchronous", times=np.geomspace(1, 4096, 13))
    assert runs["time"].values.tolist() == [2**power for power in range(13)]
    assert log_times(1, 100, 9).tolist() == [1, 2, 3, 6, 10, 18, 32, 56, 100]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give the time"),
        ({"time": [1, 2]}, "times="),
        ({"times": []}, "at least one"),
        ({"times": [1, -1]}, "at least 0"),
        ({"times": [1, 5], "time": 2}, "end at"),
        ({"times": [1], "every": 2}, "not both"),
    ],
)
def test_bad_times_are_refused(options, message):
    with pytest.raises(jaxca.InputError, match=message):
        jaxca.simulate(VOTER, "poisson", **options)


@pytest.mark.parametrize(
    ("model", "schedule", "options"),
    [
        (CONTACT, "gillespie", {"stop_when": "population == 0 or population > 9"}),
        pytest.param(CONTACT, "thinning", {"stop_at_absorption": True}, marks=slow),
        pytest.param(VOTER, "gamma:2", {"engine": "sequential"}, marks=slow),
        pytest.param(CONTACT, schedules.Delayed("gillespie", 0.7, 0.4), {}, marks=slow),
        pytest.param(LIFE, "alpha:0.3", {}, marks=slow),
        pytest.param(SCHELLING, "random-permutation", {}, marks=slow),
    ],
)
def test_a_saved_ensemble_goes_on_as_an_unbroken_one(
    model, schedule, options, tmp_path, monkeypatch
):
    def run(time, **more):
        return jaxca.simulate(model, schedule, time, observe=OBSERVE, every=0.5, **options, **more)

    unbroken = run(6, realizations=4, seed=1)
    jaxca.save(run(2.5, realizations=4, seed=1, keep_state=True), tmp_path / "runs.nc")
    first = xr.load_dataset(tmp_path / "runs.nc")

    steps, start = [], automaton._Calls.run
    monkeypatch.setattr(
        automaton._Calls, "run", lambda *a: steps.append(int(a[1].step)) or start(*a)
    )
    last = run(6, continue_from=run(4, continue_from=first, keep_state=True))
    xr.testing.assert_identical(last, unbroken)
    assert min(steps) >= 2

    some = run(6, continue_from=first.isel(realization=[3, 0, 1, 2]))
    xr.testing.assert_identical(some, unbroken.isel(realization=[3, 0, 1, 2]))


@slow
def test_another_engine_and_batch_size_can_go_on():
    options = {"model": LIFE, "schedule": "random-permutation", "observe": ["state", "changes"]}
    first = jaxca.simulate(time=2, realizations=4, seed=0, keep_state=True, **options)
    last = jaxca.simulate(time=5, continue_from=first, engine="masked", batch_size=3, **options)
    xr.testing.assert_equal(last, jaxca.simulate(time=5, realizations=4, seed=0, **options))


def test_runs_with_no_kept_state_are_computed_again_and_checked():
    first = jaxca.simulate(VOTER, "poisson", 2, 3, 0)
    with pytest.warns(UserWarning, match="keep_state"):
        last = jaxca.simulate(VOTER, "poisson", 4, continue_from=first)
    xr.testing.assert_identical(last, jaxca.simulate(VOTER, "poisson", 4, 3, 0))

    first["density"][0, -1] += 0.5
    with pytest.warns(UserWarning), pytest.raises(jaxca.InputError, match="earlier values"):
        jaxca.simulate(VOTER, "poisson", 4, continue_from=first)


def test_an_earlier_end_between_two_records_leaves_no_trace(tmp_path):
    first = jaxca.simulate(VOTER, "poisson", 3, 3, 0, every=2, keep_state=True)
    last = jaxca.simulate(VOTER, "poisson", 6, every=2, continue_from=first)
    xr.testing.assert_identical(last, jaxca.simulate(VOTER, "poisson", 6, 3, 0, every=2))
    with pytest.raises(jaxca.InputError, match="cannot hold"):
        jaxca.save(first, tmp_path / "runs.csv")


def test_joined_or_renumbered_runs_are_refused():
    first = jaxca.simulate(VOTER, "poisson", 2, 3, 0, keep_state=True)
    with pytest.raises(jaxca.InputError, match="same number"):
        jaxca.simulate(VOTER, "poisson", 4, continue_from=xr.concat([first] * 2, "realization"))
    with pytest.raises(jaxca.InputError, match="renumbering"):
        jaxca.simulate(
            VOTER, "poisson", 4, continue_from=first.assign_coords(realization=[1, 2, 3])
        )


def test_a_kept_state_is_not_used_for_another_observable_of_the_same_name():
    def run(time, after, **options):
        observe = {"mean": f"time_mean:density:after={after}"}
        return jaxca.simulate(VOTER, "poisson", time, observe=observe, **options)

    first = run(3, 1, realizations=3, seed=0, keep_state=True)
    with pytest.warns(UserWarning), pytest.raises(jaxca.InputError, match="earlier values"):
        run(5, 2, continue_from=first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": 2}, "already reach"),
        ({"seed": 1}, "seed 0"),
        ({"realizations": 5}, "3 earlier runs"),
        ({"schedule": "poisson:2"}, "schedule"),
        ({"model": jaxca.Model(rules.Majority(), VOTER.space, VOTER.initial)}, "rule"),
        ({"observe": ["density", "counts"]}, "did not observe counts"),
        ({"observe": []}, "also hold density"),
        ({"stop_at_absorption": True}, "stop_at_absorption"),
        ({"continue_from": "runs.nc"}, "load_dataset"),
    ],
)
def test_another_call_cannot_go_on(change, message):
    first = jaxca.simulate(VOTER, "poisson", 2, 3, 0)
    arguments = {"model": VOTER, "schedule": "poisson", "time": 4, "continue_from": first}
    with pytest.raises(jaxca.InputError, match=message):
        jaxca.simulate(**arguments | change)
