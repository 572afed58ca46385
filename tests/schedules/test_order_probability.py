"""What an event process says of an observed order, and what studies make of a user's schedule."""

import itertools
import math

import jax
import numpy as np
import pytest

import jaxca
from jaxca import rules, schedules
from jaxca.errors import NotSupportedError
from jaxca.schedules.order_probability import ObservedOrder
from tests.schedules.own_schedules import Alternating, DrawnGroups, RandomGroups, Spiral, Weighted

SPACE = jaxca.Grid(6)
START = np.array([1, 0, 0, 0, 1, 0])


def of_order(schedule, groups, space=SPACE):
    sites = np.concatenate(groups)
    times = np.repeat(np.cumsum([len(group) for group in groups]), list(map(len, groups)))
    process = schedule.event_process(space)
    observed = ObservedOrder(sites, times / space.size, process.one_at_a_time)
    return process.order_probability(schedule.clock(space), False, observed)


@pytest.mark.parametrize(
    ("schedule", "groups", "probability"),
    [
        (RandomGroups(2), [[4, 1], [0, 5], [2, 3]], 1 / 90),
        (RandomGroups(2), [[4, 1], [0, 5], [2, 3], [1, 2]], 1 / 90 / 15),
        (RandomGroups(2), [[4, 1, 0], [5, 2, 3]], 0),
        (RandomGroups(2), [[4, 1], [0, 1], [2, 3]], 0),
        (DrawnGroups(2), [[4, 1], [0, 1], [1, 4], [2, 3]], 1 / 15**4),
        (DrawnGroups(2), [[4, 1], [0, 1, 2], [3]], 0),
        (DrawnGroups(2), [[4, 1], [0, 0]], 0),
        (Alternating(), [[0, 1], [2, 3, 4, 5], [2, 3, 4, 5], [0, 1]], 1),
        (Alternating(), [[0, 1], [2, 3, 4, 5], [0, 1], [2, 3, 4, 5]], 0),
        (schedules.RandomPermutation(), [[3], [1], [0], [2], [5], [4], [1]], 1 / 720 / 6),
        (schedules.FixedSweep("random"), [[3], [1], [0], [2], [5], [4], [3]], 1 / 720),
        (schedules.FixedSweep("random"), [[3], [1], [0], [2], [5], [4], [1]], 0),
        (schedules.Blocks(np.arange(6) // 2, "random"), [[2, 3], [0, 1], [4, 5]], 1 / 6),
        (schedules.Checkerboard(), [[1, 3, 5], [0, 2, 4]], 0),
    ],
)
def test_the_probability_of_an_order_is_that_from_counting(schedule, groups, probability):
    found = of_order(schedule, groups)
    assert math.exp(found.constant) == pytest.approx(probability)
    assert bool(found.violated) == (probability == 0)


def test_an_order_that_cannot_be_listed_is_taken_as_given():
    groups = np.arange(64).reshape(-1, 2)
    assert of_order(RandomGroups(2), groups, jaxca.Grid(64)).covers == "nothing"


def glauber(beta):
    return jaxca.Model(rules.Glauber(beta), SPACE, START)


def log_likelihood(beta, groups):
    """Of groups of (site, new state) that act together, by a plain loop."""
    spins, total = 2 * START - 1, 0.0
    for group in groups:
        fields = np.roll(spins, 1) + np.roll(spins, -1)
        for site, state in group:
            spins[site] = 2 * state - 1
            total -= math.log1p(math.exp(-2 * beta * fields[site] * spins[site]))
    return total


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schedule", "of_sites"),
    [
        (Weighted(), lambda sites: np.log((sites + 1) / 21).sum()),
        (RandomGroups(2), lambda sites: -len(sites) / 6 * math.log(90)),
        (DrawnGroups(2), lambda sites: -len(sites) / 2 * math.log(15)),
    ],
    ids=["weighted", "groups", "drawn groups"],
)
def test_a_log_has_the_likelihood_of_its_outcomes_and_its_order(schedule, of_sites):
    log = jaxca.trace(glauber(0.4), schedule, 20, seed=0)
    fit = jaxca.calibrate(glauber(0.6), log, {"beta": (0.05, 2)}, [schedule], 0)
    rows = zip(*(log[name].values for name in ("time", "site", "after")), strict=True)
    groups = [[row[1:] for row in same] for _, same in itertools.groupby(rows, lambda r: r[0])]
    expected = log_likelihood(fit.values["beta"], groups) + of_sites(log["site"].values)
    assert fit.figures["log_likelihood"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_snapshots_follow_an_order_that_alternates_and_refuse_a_random_one():
    states = jaxca.simulate(glauber(0.4), Alternating(), 20, seed=0, observe="state")
    both = {"alternating": Alternating(), "groups": RandomGroups(2)}
    found = jaxca.calibrate(glauber(0.6), states, {"beta": (0.05, 2)}, both, 0)
    assert "The order is random" in found.refused["groups"]
    groups = [
        [(site, new[site]) for site in block]
        for step, new in enumerate(states["state"].values[0, 1:])
        for block in ((0, 1), (2, 3, 4, 5))[:: -1 if step % 2 else 1]
    ]
    fit = found.fits["alternating"]
    expected = log_likelihood(fit.values["beta"], groups)
    assert fit.figures["log_likelihood"] == pytest.approx(expected, rel=1e-5)


class Squared(schedules.Schedule):
    weights: np.ndarray

    def event_process(self, space):
        return schedules.independent_draws(space, self.weights**2)


class SquaredChild(schedules.WithReplacement):
    def event_process(self, space):
        return schedules.independent_draws(space, self.weights**2)


@pytest.mark.parametrize("kind", [Squared, SquaredChild])
def test_a_users_field_is_not_taken_for_the_weights_of_a_built_in_schedule(kind):
    def expected(weights):
        return jaxca.expectation(glauber(0.5), kind(weights), "density", 1, 8, 0)

    with pytest.raises(NotSupportedError, match="no gradient"):
        jax.grad(expected)(np.arange(1, 7, dtype=np.float32))


@pytest.mark.parametrize(("language", "words"), [("en", "lowest rank"), ("es", "rango más bajo")])
def test_the_odd_text_quotes_a_users_schedule_and_shows_its_code(language, words):
    model = jaxca.Model(rules.Life(), jaxca.Grid((8, 8)), jaxca.initial.Bernoulli(0.5))
    text = jaxca.odd(model, [RandomGroups(2), Spiral()], 1, lang=language)
    for part in (words, "dealt into groups of k", "class RandomGroups", "np.rot90"):
        assert part in text
