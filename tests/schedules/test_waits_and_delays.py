"""Waiting times for each state and delays for each site, against formulas and in the studies."""

import jax
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxca
from jaxca import InputError, NotSupportedError, rules, schedules
from jaxca.reporting.listing.script import Script
from jaxca.schedules import Delayed, Gamma, WaitingTimes, Weibull
from jaxca.simulation import pacing
from jaxca.simulation.planning import analyze
from jaxca.sweeping.store import Store
from tests.statistics import assert_mean

slow = pytest.mark.slow
S, E, INFECTIOUS, R = range(4)


@jaxca.local_rule(states=["S", "E", "I", "R"], rates=True)
def seir(cell, neighbors, beta=1.0, death=0.0):
    return [
        ((cell == S) * beta * neighbors.count(INFECTIOUS), E),
        # Under a waiting time these two rates must not matter.
        ((cell == E) * 7.0, INFECTIOUS),
        ((cell == INFECTIOUS) * 0.01, R),
        ((cell == E) * death, R),
    ]


# Site 0 is infectious, with the leaves 1 and 2 and the path 3, 4. Site 5 is exposed and alone.
TREE = jaxca.Graph([(0, 1), (0, 2), (0, 3), (3, 4)], nodes=range(6))
START = [INFECTIOUS, S, S, S, S, E]
STAYS = WaitingTimes({("E", "I"): Gamma(6, mean=2), "I": Gamma(3, mean=1)})
OUTBREAK = jaxca.Model(seir, TREE, START)


def escapes(rate, shape=3):
    """The probability of no event at this rate during a gamma stay of scale 1/3."""
    return (1 + rate / 3) ** -shape


def test_seir_with_gamma_periods_matches_the_formulas():
    def states(**parameters):
        model = jaxca.Model(seir.with_parameters(**parameters), TREE, START)
        runs = jaxca.simulate(model, STAYS, 30, 8192, 0, observe="state", stop_at_absorption=True)
        assert not runs["censored"].any()
        return runs["state"].values

    runs = states()
    for time in (1, 2, 3):
        assert_mean(runs[:, time, 5] == E, stats.gamma.sf(time, 6, scale=1 / 3))
        assert_mean(runs[:, time, 5] == R, stats.gamma.cdf(time, 6 + 3, scale=1 / 3))
    reached = runs[:, -1] == R
    # An exponential period of the same mean would give 0.5 for the first of these, and not 0.578.
    assert_mean(reached[:, 1], 1 - escapes(1))
    assert_mean(~reached[:, 1:4].any(1), escapes(3))
    assert_mean(reached[:, 4], (1 - escapes(1)) ** 2)
    # A death at its rate competes with the clock of the incubation, and does not set it anew.
    reached = states(death=0.5)[:, -1] == R
    assert_mean(reached[:, 4], (1 - escapes(1)) ** 2 * escapes(0.5, 6))


@slow
def test_the_gradient_of_the_transmissibility():
    def reached(beta, seed):
        model = jaxca.Model(rules.SIR(transmission=beta), jaxca.Graph([(0, 1)]), [1, 0])
        stays = WaitingTimes({"infected": 0.5})
        return jaxca.expectation(model, stays, "density", 1, 2048, seed)

    # The second site is infected with probability 1 - exp(-beta / 2).
    assert_mean([jax.grad(reached)(1.0, seed) for seed in range(12)], np.exp(-0.5) / 4)


def test_a_state_that_never_fires_is_absorbing_and_fixed_waits_are_exact():
    rule = jaxca.local_rule(states=4)(lambda cell, neighbors: (cell + 1) % 4)
    stays = WaitingTimes({0: 0.1, 1: 0.2, 2: 0.7, 3: None})
    model = jaxca.Model(rule, jaxca.Grid(3), [0, 1, 3])
    runs = jaxca.simulate(model, stays, 2, observe="state", every=0.1, stop_at_absorption=True)
    assert runs["state"].values[0, :11, 0].tolist() == [0, 1, 1, *[2] * 7, 3]
    assert runs["absorption_time"].item() == 1


def test_a_site_acts_after_its_own_delays():
    model = jaxca.Model(rules.Threshold(1), jaxca.Graph([("a", "b"), ("b", "c")]), [1, 0, 0])
    late = Delayed("synchronous", {"c": 2, "b": 0, "a": 5}, {"b": 0.5, "c": 3, "a": 0})
    runs = jaxca.simulate(model, late, 13, observe="state", stop_at_absorption=True)
    # b decides at 1 and changes at 1.5. c sees that at 4 and changes at 7, which a sees at 12.
    assert runs["state"].values[0].argmax(0).tolist() == [0, 2, 7]
    assert runs["absorption_time"].item() == 12


def test_equal_delays_are_the_very_process_of_one_number():
    def process(*delays):
        return Delayed("poisson", *delays).on(TREE).event_process(TREE)

    by_site = process(np.full(6, 0.1, np.float32), dict.fromkeys(range(6), 0.7))
    assert jax.tree.all(jax.tree.map(np.array_equal, by_site, process(0.1, 0.7)))
    assert process([0] * 6, [0] * 6).memoryless


@slow
def test_the_recent_changes_of_a_site_get_more_room_as_needed():
    @jaxca.local_rule(states=2, stochastic=True)
    def copier(cell, neighbors, blinks=0):
        return blinks * (1 - cell) + (1 - blinks) * neighbors.sum()

    rule = copier.with_parameters(blinks=jaxca.PerSite([1] + [0] * 63))
    model = jaxca.Model(rule, jaxca.Graph([(0, 1)], nodes=range(64)), 0)
    # Site 0 changes 64 times a time unit, far more often than the average site.
    clocks = schedules.Periodic([1 / 64, 63 / 64] + [100] * 62)
    late = Delayed(clocks, [0, 1] + [0] * 62)
    assert analyze(model, late).delays.changes_kept < 64
    runs = jaxca.simulate(model, late, 8, observe="state")
    # At its kth firing site 1 sees the first 63k - 65 changes of site 0.
    assert runs["state"].values[0, 2:, 1].tolist() == [(63 * k - 65) % 2 for k in range(2, 9)]


BOTH = Delayed(WaitingTimes({"E": Weibull(2, mean=2), "I": 1}), 0.25, [0, 1, 0.5, 0, 2, 0.25])


@slow
def test_a_sweep_goes_on_from_a_checkpoint_and_stops_at_a_condition(tmp_path, monkeypatch):
    def swept(name):
        options = {"time": 8, "seed": 0, "realizations": 16, "checkpoint_seconds": 0}
        options |= {"observe": "state", "stop_when": "population >= 4", "schedule": BOTH}
        jaxca.sweep(OUTBREAK, {"beta": [2.0]}, tmp_path / name, **options)
        return jaxca.load(tmp_path / name)

    def saves_and_is_interrupted(store, chunk, entries):
        write(store, chunk, entries)
        if entries["place"][1] == 1:
            raise KeyboardInterrupt

    write = Store.write_checkpoint
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pacing, "_MOST_STEPS", 1)
        patch.setattr(Store, "write_checkpoint", saves_and_is_interrupted)
        swept("broken")
    resumed = swept("broken")
    xr.testing.assert_equal(resumed, swept("unbroken"))
    assert (resumed["stopping_time"] > 1).any()


@slow
def test_the_odd_text_and_the_listing_give_the_timing():
    late = Delayed("synchronous", [0, 1, 2, 0, 1, 2])
    english, spanish = (str(jaxca.odd(OUTBREAK, [BOTH, late], 5, lang=x)) for x in ("en", "es"))
    assert "In the state E the waits are independent and Weibull-distributed" in english
    assert "e(i): 0, 1, 0.5, 0, 2, 0.25." in english and "o(i): 0, 1, 2, 0, 1, 2." in spanish
    assert "En el estado I las esperas son constantes (period = 1)" in spanish
    for schedule in (BOTH, STAYS):
        script, namespace = Script(), {}
        text = script.expression(schedule)
        exec(script.text(), namespace)
        assert eval(text, namespace).describe() == schedule.describe()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: WaitingTimes({}), "a mapping from one or more states"),
        (lambda: WaitingTimes({"exposed": 1}), "exposed"),
        (lambda: WaitingTimes({4: 1}), "only the states 0 to 3"),
        (lambda: WaitingTimes({1: 1, ("E", "R"): 2}), "an agent has one clock"),
        (lambda: WaitingTimes({("E", 1): 1}), "must lead to another state"),
        (lambda: WaitingTimes({1: 0}), "The fixed wait of state 1"),
        (lambda: WaitingTimes({1: "poisson"}), "is exponential"),
        (lambda: WaitingTimes({1: schedules.Periodic(1, "random")}), "no phase"),
        (lambda: WaitingTimes({1: Gamma(2, [1, 2])}), "one value for each site"),
        (lambda: Delayed("synchronous", [1, 1]), "one value for each site"),
        (lambda: Delayed("synchronous", 0, [1, -1]), "at least 0, not -1 at index 1"),
        (lambda: Delayed("gillespie", range(6)), "Thinning does"),
    ],
)
def test_bad_input_is_refused(make, words):
    with pytest.raises(InputError, match=words):
        analyze(OUTBREAK, make())


def test_what_assumes_exponential_waits_is_refused():
    with pytest.raises(NotSupportedError, match="how long each site has been in its state"):
        jaxca.exact(OUTBREAK, STAYS)
