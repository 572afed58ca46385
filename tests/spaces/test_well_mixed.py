"""A well-mixed population is a complete graph that stores no links."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

import jaxca
from jaxca import InputError, NotSupportedError, WellMixed, initial, moves, rules
from jaxca.simulation.schedule_lists import default_schedules, usual_schedule
from tests.observables.plain_structure import observed
from tests.statistics import LEVEL, assert_mean, chi_square


def complete(size):
    return jaxca.Graph(list(itertools.combinations(range(size), 2)))


def test_what_is_measured_over_links_is_as_on_the_complete_graph():
    states = np.random.default_rng(0).integers(3, size=(4, 12))
    names = ["agreement", "energy"]
    mixed, linked = (
        observed(jaxca.Model(rules.Potts(states=3, beta=0.1), space, 0), names, states)
        for space in (WellMixed(12), complete(12))
    )
    for name in names:
        np.testing.assert_allclose(mixed[name], linked[name], 1e-6)


@pytest.mark.slow
def test_a_seed_gives_the_runs_of_the_complete_graph():
    mixed, linked = (
        jaxca.simulate(
            jaxca.Model(rules.SIR(3.0), space, initial.ExactCount(5)),
            "thinning",
            3,
            4,
            seed=2,
            observe=["state"],
        )["state"].values
        for space in (WellMixed(300), complete(300))
    )
    np.testing.assert_array_equal(mixed, linked)
    assert np.count_nonzero(mixed[:, -1]) > 300


def test_an_epidemic_reaches_the_final_size_of_the_mean_field():
    size, first = 20_000, 100
    model = jaxca.Model(rules.SIR(2.0), WellMixed(size), initial.ExactCount(first))
    assert usual_schedule(model) == default_schedules(model)[-1] == "thinning"
    runs = jaxca.simulate(model, "thinning", 40, 12, seed=3, observe=["density"], every=40)

    def final_size(initial_share):
        return optimize.brentq(lambda z: 1 - z - (1 - initial_share) * np.exp(-2 * z), 0.1, 1)

    assert final_size(0) == pytest.approx(0.796812, abs=1e-6)
    assert_mean(runs["density"][:, -1], final_size(first / size))


@jaxca.local_rule(states=3, stochastic=True, reach=2)
def _predation(cell, neighbors):
    def eat(own, other):
        return own, jnp.where(other == (own + 1) % 3, own, other)

    return [
        (0.5, moves.pair(eat, chance=lambda other, around: 1 / (1 + around.count(other)))),
        (0.25, moves.hop()),
        (0.25, moves.to_vacancy()),
    ]


@pytest.mark.slow
def test_drawing_the_partner_first_gives_the_law_of_the_complete_graph():
    start, runs = np.array([0, 1, 1, 2]), 20_000
    chain = jaxca.exact(jaxca.Model(_predation, complete(4), start), "fixed-sweep")
    law = dict(zip(map(tuple, chain.configurations), chain.distribution(1).values, strict=True))
    model = jaxca.Model(_predation, WellMixed(4), start)
    found = jaxca.simulate(model, "fixed-sweep", 1, runs, seed=4, observe=["state"])
    assert chi_square(map(tuple, found["state"].values[:, -1]), law) > LEVEL


def test_what_would_take_hours_is_refused():
    model = jaxca.Model(rules.SIR(2.0), WellMixed(10**6), initial.ExactCount(10))
    with pytest.raises(NotSupportedError, match=r"each change alters every rate.*Use thinning"):
        jaxca.simulate(model, "gillespie", 1)
    with pytest.raises(NotSupportedError, match="Audit a smaller population"):
        jaxca.audit(model)
    with pytest.raises(InputError, match="couplings that are scaled"):
        spins = jaxca.Model(rules.Glauber(0.1), WellMixed(16), 0)
        jaxca.critical_point(spins, "poisson", {"beta": (0.01, 0.1)}, method="binder")


@pytest.mark.parametrize(
    "name", ["largest_cluster", "spanning", "pair_correlation:2", "structure_factor", "spread"]
)
def test_it_has_no_distances_to_observe(name):
    with pytest.raises(InputError, match="no meaning in a well-mixed population"):
        jaxca.observables.resolve([name], jaxca.Model(rules.Voter(), WellMixed(9), 0))
