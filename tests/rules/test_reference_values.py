"""Values known exactly, or computed without jaxca."""

import math

import jax
import numpy as np
import pytest

import jaxca
from jaxca import initial, rules, schedules
from tests.statistics import assert_mean

TWO_AGENTS = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])


def states(model, schedule, time, realizations=1, **options):
    runs = jaxca.simulate(model, schedule, time, realizations, 0, observe="state", **options)
    return runs["state"].values


def test_two_agents_under_fixed_orders():
    assert states(TWO_AGENTS, "synchronous", 3)[0].tolist() == [[0, 1], [1, 0], [0, 1], [1, 0]]
    assert states(TWO_AGENTS, schedules.FixedSweep([0, 1]), 1)[0, -1].tolist() == [1, 1]
    assert states(TWO_AGENTS, schedules.FixedSweep([1, 0]), 1)[0, -1].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("schedule", "both_on", "mean_time"),
    [
        ("random-permutation", 1 / 2, 1 / 2),
        ("with-replacement", 1 / 2, 1 / 2),
        ("poisson", 1 / 2, 1 / 2),
        (schedules.Poisson([2, 1]), 2 / 3, 1 / 3),
        (schedules.Poisson([20, 10]), 2 / 3, 1 / 30),
        (schedules.Poisson([1, 3]), 1 / 4, 1 / 4),
    ],
)
def test_two_agents_under_random_orders(schedule, both_on, mean_time):
    runs = jaxca.simulate(TWO_AGENTS, schedule, 50, 20_000, 0, every=None, stop_at_absorption=True)
    final = runs["density"].values[:, -1]
    assert set(final) == {0, 1}
    assert_mean(final, both_on)
    assert_mean(runs["absorption_time"], mean_time)


@pytest.mark.parametrize("schedule", ["synchronous", "fixed-sweep", "poisson"])
def test_two_agents_rest_only_in_agreement(schedule):
    model = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), initial.Bernoulli(0.5))
    runs = jaxca.simulate(model, schedule, 0, 64, 0, stop_at_absorption=True)
    np.testing.assert_array_equal(runs["censored"], runs["density"][:, 0] == 0.5)


def test_two_agents_commute_only_in_agreement():
    for start in ([0, 0], [0, 1], [1, 0], [1, 1]):
        model = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), start)
        ab, ba = (states(model, schedules.FixedSweep(order), 1) for order in ([0, 1], [1, 0]))
        assert np.array_equal(ab, ba) == (start[0] == start[1])


@pytest.mark.parametrize(
    ("schedule", "sites", "reached"),
    [
        ("with-replacement", 10, 6.5132),
        ("with-replacement", 5000, 5000 * 0.63216),
        ("random-permutation", 10, 10),
    ],
)
def test_distinct_sites_reached_in_a_time_unit(schedule, sites, reached):
    model = jaxca.Model(rules.Voter(), jaxca.Grid(sites), initial.Bernoulli(0.5))
    runs = jaxca.simulate(model, schedule, 1, 2000, 0, observe="opportunities_per_site")
    counts = runs["opportunities_per_site"].values[:, -1]
    assert (counts.sum(1) == sites).all()
    assert_mean((counts > 0).sum(1), reached)


def test_the_wait_between_clock_events():
    model = jaxca.Model(rules.Voter(), jaxca.Grid(50), initial.Bernoulli(0.5))
    waits = np.diff(jaxca.trace(model, schedules.Poisson(3), 100, seed=0)["time"]) * 50 * 3
    assert_mean(waits, 1)
    assert_mean(waits > 2, math.exp(-2))


@pytest.mark.parametrize(
    ("schedule", "cases"),
    [
        ("synchronous", 1),
        ("random-permutation", math.e - 1),
        ("fixed-sweep", 39),
        ("reverse-sweep", 1),
        ("with-replacement", 1),
        ("poisson", 1),
    ],
)
def test_spread_along_a_line(schedule, cases):
    model = jaxca.Model(
        rules.Threshold(1), jaxca.Grid(40, boundary="open"), initial.SingleSeed(at=0)
    )
    assert_mean(states(model, schedule, 1, 8192)[:, -1].sum(1) - 1, cases)


@pytest.mark.parametrize(
    ("schedule", "spin"),
    [
        ("synchronous", 0.5),
        ("fixed-sweep", 0.333333),
        ("random-permutation", 0.363898),
        ("with-replacement", 0.606531),
        ("poisson", 0.606531),
    ],
)
def test_glauber_chain(schedule, spin):
    sites = 20_000
    model = jaxca.Model(rules.Glauber(beta=math.atanh(0.5) / 2), jaxca.Grid(sites), np.ones(sites))
    spins = 2 * jaxca.simulate(model, schedule, 3, 64, 0)["density"].values - 1
    for time in (1, 2, 3):
        assert_mean(spins[:, time], spin**time)


def test_ising_magnetization():
    model = jaxca.Model(
        rules.Glauber(beta=1 / 2), jaxca.Grid((32, 32), "von-neumann"), np.ones((32, 32))
    )
    density = jaxca.simulate(model, "checkerboard", 400, 64, 0)["density"]
    assert_mean(2 * density[:, 200:].mean("time") - 1, 0.911319)


def test_a_threshold_rule_ends_the_same_under_every_fair_schedule():
    model = jaxca.Model(
        rules.Threshold(2), jaxca.Grid((13, 11), "von-neumann"), initial.Bernoulli(0.06)
    )
    finals = [
        states(model, schedule, 10_000, 32, every=None, stop_at_absorption=True)[:, -1]
        for schedule in ("synchronous", "reverse-sweep", "poisson", "alpha:0.25")
    ]
    assert len(set(finals[0].sum((1, 2)))) > 5
    for final in finals[1:]:
        np.testing.assert_array_equal(final, finals[0])


def test_rule_90():
    model = jaxca.Model(rules.Elementary(90), jaxca.Grid(61), initial.SingleSeed())
    assert states(model, "synchronous", 29)[0].sum(1).tolist() == [
        2 ** t.bit_count() for t in range(30)
    ]


def test_all_elementary_rules():
    # This ring holds each of the eight neighbourhoods once.
    ring = np.array([0, 0, 0, 1, 0, 1, 1, 1])
    patterns = 4 * np.roll(ring, 1) + 2 * ring + np.roll(ring, -1)

    def model(number):
        return jaxca.Model(rules.Elementary(number), jaxca.Grid(8), ring)

    def step(number):
        stepper = jaxca.Stepper(model(number), "synchronous")
        return stepper.step(stepper.init(0)).state

    assert (np.asarray(jax.vmap(step)(np.arange(256))) @ 2**patterns).tolist() == list(range(256))
    for number in range(0, 256, 5):
        assert (
            states(model(number), "synchronous", 1, engine="packed")[0, 1] @ 2**patterns == number
        )


@pytest.mark.parametrize(
    ("picture", "generation", "population"),
    [([".##", "##.", ".#."], 1103, 116), ([".#.....", "...#...", "##..###"], 5206, 633)],
    ids=["R-pentomino", "acorn"],
)
def test_methuselahs(picture, generation, population):
    # Escaping gliders cross a cell in four generations, so none comes back around the long side.
    start = np.zeros((320, generation // 2 + 100), int)
    for y, row in enumerate(picture):
        start[y, : len(row)] = [cell == "#" for cell in row]
    model = jaxca.Model(rules.Life("B3/S23"), jaxca.Grid(start.shape), start)
    assert states(model, "synchronous", generation, every=None)[0, -1].sum() == population


NOWAK_MAY = jaxca.Model(
    rules.NowakMay(b=1.9),
    jaxca.Grid((99, 99), boundary="open"),
    initial.SingleSeed(0, background=1),
)


def test_nowak_may_kaleidoscope():
    counts = jaxca.simulate(NOWAK_MAY, "synchronous", 217, observe="counts")["counts"][0]
    defectors = counts.sel(value=0, time=[1, 2, 3, 4, 5, 10, 30, 49, 217])
    assert defectors.values.tolist() == [9, 25, 41, 81, 81, 253, 2437, 5009, 5881]


def test_nowak_may_collapses_with_replacement():
    runs = jaxca.simulate(NOWAK_MAY, "with-replacement", 1000, 8, 0, stop_at_absorption=True)
    assert (runs["density"][:, -1] == 0).all()
    assert 66 < runs["absorption_time"].median() < 183


# Mean density and its deviation between runs at times 1, 10 and 200, from 2,000 runs of a loop.
LIFE = {
    "synchronous": [(0.27333, 0.0118), (0.19993, 0.0144), (0.07444, 0.0182)],
    "fixed-sweep": [(0.38763, 0.0053), (0.40105, 0.0079), (0.40141, 0.0081)],
    "random-permutation": [(0.40378, 0.0053), (0.42105, 0.0059), (0.42171, 0.0061)],
    "with-replacement": [(0.42735, 0.0048), (0.42907, 0.0054), (0.43232, 0.0057)],
    "poisson": [(0.42752, 0.0048), (0.42876, 0.0054), (0.43204, 0.0053)],
}


@pytest.mark.parametrize("schedule", LIFE)
def test_life_densities(schedule):
    model = jaxca.Model(rules.Life("B3/S23"), jaxca.Grid((64, 64)), initial.Bernoulli(0.5))
    density = jaxca.simulate(model, schedule, 200, 192, 0)["density"]
    for time, (mean, deviation) in zip((1, 10, 200), LIFE[schedule], strict=True):
        sample = density.sel(time=time)
        assert_mean(sample, mean, deviation / math.sqrt(2000))
        assert_mean((sample - mean) ** 2, deviation**2, deviation**2 / math.sqrt(1000))
