import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import jaxca
from jaxca import initial, moves, rules, schedules
from jaxca.markov import building, updates, visits
from tests.statistics import LEVEL, assert_mean, chi_square

PAIR = jaxca.Model(rules.Voter(), jaxca.Grid(2, boundary="open"), [0, 1])


def close(value):
    return pytest.approx(value, abs=1e-9, rel=1e-9)


@pytest.mark.parametrize(
    ("schedule", "ones", "wait"),
    [
        ("fixed-sweep", 1, 1 / 2),
        ("reverse-sweep", 0, 1 / 2),
        ("fixed-random-sweep", 1 / 2, 1 / 2),
        ("random-permutation", 1 / 2, 1 / 2),
        ("with-replacement", 1 / 2, 1 / 2),
        ("poisson", 1 / 2, 1 / 2),
        (schedules.Poisson([2, 1]), 2 / 3, 1 / 3),
        (schedules.Poisson([20, 10]), 2 / 3, 1 / 30),
        (schedules.Poisson([1, 3]), 1 / 4, 1 / 4),
        ("alpha:0.25", 1 / 2, 2 / 3),
    ],
)
def test_two_agents_agree(schedule, ones, wait):
    chain = jaxca.exact(PAIR, schedule)
    assert chain.fixed_points().tolist() == [[0, 0], [1, 1]]
    assert chain.cycles() == []
    assert chain.absorption_probabilities().sel(configuration="11") == close(ones)
    assert chain.mean_absorption_time() == close(wait)
    assert chain.variance("density", math.inf) == close(ones * (1 - ones))


def test_two_agents_swap_for_ever_when_synchronous():
    chain = jaxca.exact(PAIR, "synchronous")
    assert [cycle.tolist() for cycle in chain.cycles()] == [[[0, 1], [1, 0]]]
    assert chain.mean_absorption_time() == math.inf
    assert chain.absorption_probabilities().values.tolist() == [0, 0]
    assert chain.distribution(3.5).sel(configuration="10") == 1
    assert (chain.mean("counts", 7).tolist(), chain.variance("density", 7)) == ([1, 1], 0)
    assert [law.values.tolist() for law in chain.stationary_laws()] == [[1], [1], [0.5, 0.5]]


def test_opportunities_reach_as_many_sites_as_theory_says():
    model = jaxca.Model(rules.Elementary(255), jaxca.Grid(10), 0)
    reached = {"with-replacement": 1 - 0.9**10, "random-permutation": 1, "poisson": 1 - 1 / math.e}
    for schedule, share in reached.items():
        assert jaxca.exact(model, schedule).mean("density", 1) == close(share)


def test_spread_along_a_line():
    model = jaxca.Model(rules.Elementary(252), jaxca.Grid(10, boundary="open"), [1] + [0] * 9)
    cases = {
        "synchronous": 1,
        "random-permutation": sum(1 / math.factorial(k) for k in range(1, 10)),
        "fixed-sweep": 9,
        "reverse-sweep": 1,
        # Ten draws would give one case each with probability 1/10, but the line holds only nine.
        "with-replacement": 1 - 1e-10,
    }
    for schedule, new in cases.items():
        assert jaxca.exact(model, schedule).mean("counts", 1)[1] - 1 == close(new)


@pytest.mark.slow
def test_the_glauber_chain_at_2_to_the_16():
    model = jaxca.Model(rules.Glauber(math.atanh(0.5) / 2), jaxca.Grid(16), 1)
    spins = {"synchronous": 0.25, "poisson": math.exp(-1), "with-replacement": (31 / 32) ** 32}
    for schedule, spin in spins.items():
        assert 2 * jaxca.exact(model, schedule).mean("density", 2) - 1 == close(spin)


@pytest.mark.parametrize(
    ("schedule", "current"),
    [
        ("synchronous", Fraction(11, 96)),
        ("with-replacement", Fraction(3, 28)),
        ("gillespie", Fraction(3, 28)),
        ("fixed-sweep", Fraction(6, 35)),
        ("reverse-sweep", Fraction(6, 49)),
        ("checkerboard", Fraction(9, 62)),
    ],
)
def test_the_stationary_current_of_the_exclusion_process(schedule, current):
    model = jaxca.Model(rules.Exclusion(0.5), jaxca.Grid(8), initial.ExactCount(2))
    assert jaxca.exact(model, schedule).mean("current", math.inf) == close(float(current))


def test_the_voter_model_in_double_precision():
    # The degree-weighted mean is a martingale, and a degree of 3 is not exact in float32.
    star = jaxca.Graph([(0, 1), (0, 2), (0, 3), (3, 4)])
    chain = jaxca.exact(jaxca.Model(rules.Voter(), star, [1, 0, 0, 0, 1]), "poisson")
    assert chain.absorption_probabilities().values == pytest.approx([0.5, 0.5], abs=1e-13)


@pytest.mark.parametrize("schedule", ["fixed-sweep", "random-permutation", "poisson"])
@pytest.mark.parametrize("beta", [0.3, 6.0])
def test_heat_bath_updates_keep_the_boltzmann_law_even_when_stiff(schedule, beta):
    chain = jaxca.exact(jaxca.Model(rules.Glauber(beta, 0.01), jaxca.Grid(5), 1), schedule)
    spins = 2 * chain.configurations - 1
    weights = np.exp(beta * (spins * (np.roll(spins, 1, 1) + 0.01)).sum(1))
    (law,) = chain.stationary_laws()
    assert law.values == close(weights / weights.sum())


def test_a_stiff_chain_too_large_to_eliminate_is_refused(monkeypatch):
    monkeypatch.setattr(visits, "_MAX_ELIMINATED", 4)
    chain = jaxca.exact(jaxca.Model(rules.Glauber(9.0), jaxca.Grid(5), 1), "poisson")
    with pytest.raises(jaxca.InputError, match="too rarely"):
        chain.stationary_laws()


def test_a_permutation_is_the_mean_of_all_orders_even_part_way():
    model = jaxca.Model(rules.Glauber(0.7, 0.2), jaxca.Grid(5), [1, 0, 0, 1, 0])
    chain = jaxca.exact(model, "random-permutation")
    each = [update.matrix.toarray() for update in chain.step.updates]
    orders = list(itertools.permutations(range(5)))
    for done in (3, 5):
        mean = sum(np.linalg.multi_dot([each[s] for s in order[:done]]) for order in orders) / 120
        assert chain.law(done / 5) == close(mean[0b10010])


@pytest.mark.parametrize(
    "schedule", ["alpha:0.5", schedules.Blocks([0, 1, 0, 1, 0]), "fixed-sweep"]
)
@pytest.mark.parametrize("rule", [rules.DomanyKinzel(0.7, 0.4), rules.Glauber(0.4, 0.1)])
def test_a_matrix_that_is_not_stored_gives_the_same(rule, schedule, monkeypatch):
    def answers():
        chain = jaxca.exact(jaxca.Model(rule, jaxca.Grid(5), initial.Bernoulli(0.3)), schedule)
        laws = [chain.law(2), chain.law(math.inf), [chain.mean_absorption_time()]]
        return chain.step.matrix is None, np.concatenate(laws)

    stored, expected = answers()
    monkeypatch.setattr(updates, "MAX_ENTRIES", 0)
    free, found = answers()
    assert (stored, free) == (False, True)
    assert found == close(expected)


def test_life_has_the_same_fixed_points_and_other_cycles():
    model = jaxca.Model(rules.Life(), jaxca.Grid((3, 3), boundary="fixed"), 0)
    together, shuffled = (jaxca.exact(model, s) for s in ("synchronous", "random-permutation"))
    assert np.array_equal(together.fixed_points(), shuffled.fixed_points())
    blinker = [[[0, 0, 0], [1, 1, 1], [0, 0, 0]], [[0, 1, 0]] * 3]
    assert blinker in [cycle.tolist() for cycle in together.cycles()]
    assert shuffled.cycles() == []


@jaxca.local_rule(states=3, stochastic=True)
def restless(cell, neighbors):
    return [(0.5 * (cell == 1), moves.hop(becoming=2)), (0.7 * (cell == 2), moves.swap())]


LINE = jaxca.Grid(4, boundary="open")
GLAUBER = jaxca.Model(rules.Glauber(0.6, 0.3), LINE, initial.Bernoulli(0.3))
SIR = jaxca.Model(rules.SIR(3.0, 0.7), LINE, [0, 1, 0, 0])
MOVERS = jaxca.Model(restless, LINE, [1, 0, 2, 1])
SAMPLED = [
    *((GLAUBER, name) for name in ("synchronous", "fixed-sweep", "fixed-random-sweep")),
    *((GLAUBER, name) for name in ("random-permutation", "alpha:0.4", "checkerboard")),
    (GLAUBER, schedules.Blocks([0, 1, 1, 2], "random")),
    (GLAUBER, schedules.WithReplacement([1, 2, 0, 5])),
    (GLAUBER, schedules.Poisson([1, 2, 1, 3], by=lambda cell: 0.5 + cell, bound=1.5)),
    *((SIR, name) for name in ("gillespie", "thinning", "random-permutation")),
    *((MOVERS, name) for name in ("synchronous", "synchronous:all-lose", "with-replacement")),
    (MOVERS, schedules.Synchronous(conflicts="priority", priority="state")),
    (jaxca.Model(rules.Schelling(0.6), LINE, [1, 2, 0, 0]), "alpha:0.7"),
]


@pytest.mark.parametrize(("model", "schedule"), SAMPLED)
def test_sampling_agrees(model, schedule):
    chain, absorbs = jaxca.exact(model, schedule), model is SIR
    observe = ["state", "moves"] if model is MOVERS else ["state"]
    runs = jaxca.simulate(
        model, schedule, 44 if absorbs else 1.6, 8192, 5, observe=observe, every=1.6,
        stop_at_absorption=absorbs,
    )  # fmt: skip
    seen = [model.space.label(state) for state in runs["state"].values[:, 1]]
    assert chi_square(seen, chain.distribution(1.6).to_series().to_dict()) > LEVEL
    assert chi_square(seen, chain.distribution(0.7).to_series().to_dict()) < LEVEL
    if absorbs:
        assert_mean(runs["absorption_time"], chain.mean_absorption_time())
    if model is MOVERS:
        assert_mean(runs["moves"][:, 1], chain.mean("moves", 1.6))


@pytest.mark.parametrize(
    ("model", "schedule", "cause"),
    [
        (jaxca.Model(rules.Life(), jaxca.Grid((4096, 4096)), 0), "poisson", r"2\^16777216 conf"),
        (jaxca.Model(rules.Life(), jaxca.Grid((4, 4)), 0), "random-permutation", "4,294,967,296"),
        (jaxca.Model(rules.Life(), jaxca.Grid((3, 3)), 0), "fixed-random-sweep", "362,880 fixed"),
        (jaxca.Model(rules.Sandpile(), LINE, 0), "poisson", "fields topplings"),
        (PAIR, "gamma:2", "clocks show"),
        (PAIR, schedules.Delayed("poisson", 1), "in transit"),
        (MOVERS, "fixed-sweep:agents", "had their turn"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_work(model, schedule, cause, monkeypatch):
    monkeypatch.delattr(building, "build")
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.exact(model, schedule)


def test_what_has_no_exact_answer_is_refused():
    with pytest.raises(jaxca.InputError, match="whole history"):
        jaxca.exact(PAIR, "poisson").mean("changes", 1)
    faulty = jaxca.local_rule(states=2)(lambda cell, neighbors: neighbors.sum())
    with pytest.raises(jaxca.InputError, match="site 1 of the configuration 1010"):
        jaxca.exact(jaxca.Model(faulty, LINE, 0), "poisson").fixed_points()


def test_an_observable_need_have_no_value_where_the_model_cannot_go():
    model = jaxca.Model(rules.Kawasaki(0.0), jaxca.Grid(4), initial.ExactCount(2))
    # Of the six arrangements, two alternate and four have a correlation of 0.
    assert jaxca.exact(model, "poisson").mean("correlation", 1) == pytest.approx(-1 / 3)
