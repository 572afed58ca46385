"""The Metropolis, Potts and adsorption rules, against the Boltzmann distribution and by hand."""

import itertools
import math

import jax
import numpy as np
import pytest

import jaxca
from jaxca import rules
from tests.statistics import assert_mean

EDGES = [(0, 1, 0.5), (1, 2, -1.25), (2, 0, 2.0), (2, 3, 0.75)]
GRAPH = jaxca.Graph(EDGES, weights=True)


def ising(state):
    spins = 2 * np.array(state) - 1
    return -sum(weight * spins[u] * spins[v] for u, v, weight in EDGES) - 0.3 * spins.sum()


def potts(state):
    return -sum(weight * (state[u] == state[v]) for u, v, weight in EDGES)


@pytest.mark.parametrize(
    ("rule", "energy"), [(rules.Metropolis(0.6, 0.3), ising), (rules.Potts(0.6), potts)]
)
def test_single_updates_lead_to_the_boltzmann_distribution(rule, energy):
    chain = jaxca.exact(jaxca.Model(rule, GRAPH, 0), "with-replacement")
    energies = np.array(list(map(energy, itertools.product(range(rule.states), repeat=4))))
    weights = np.exp(-0.6 * energies) / np.exp(-0.6 * energies).sum()
    np.testing.assert_allclose(chain.law(math.inf), weights, rtol=1e-5)
    assert chain.mean("energy", math.inf) == pytest.approx(weights @ energies / 4, rel=1e-5)


def after_one_step(rule, space, start):
    law = jaxca.exact(jaxca.Model(rule, space, start), "synchronous").distribution(1)
    return law[law > 0].to_series().to_dict()


@pytest.mark.parametrize("beta", [0.4, math.inf])
def test_metropolis_always_takes_a_flip_that_costs_nothing(beta):
    # Sites 0 and 1 would raise the energy by 2 and 0, and site 2 would lower it.
    law = after_one_step(rules.Metropolis(beta), jaxca.Grid(3, boundary="open"), [1, 1, 0])
    chance = math.exp(-2 * beta)
    expected = {"001": chance, "101": 1 - chance}
    assert law == pytest.approx({k: p for k, p in expected.items() if p})


def test_potts_at_zero_temperature_picks_among_the_commonest_states():
    star = jaxca.Graph([(0, 1, 0.1), (0, 2, 0.2), (0, 3, 0.3)], weights=True)
    law = after_one_step(rules.Potts(math.inf), star, [0, 1, 1, 2])
    assert law == pytest.approx({"1000": 0.5, "2000": 0.5})


@pytest.mark.parametrize("kind", [rules.Metropolis, rules.Potts])
def test_a_mirror_is_refused(kind):
    with pytest.raises(jaxca.InputError, match="its own neighbour"):
        jaxca.Model(kind(0.5), jaxca.Grid(4, boundary="reflect"), 0)


def test_adsorption_on_a_line_has_florys_coverage():
    model = jaxca.Model(rules.Adsorption(), jaxca.Grid(1000), 0)
    runs = jaxca.simulate(model, "poisson", 20, 64, seed=0)
    for time in (1, 20):
        expected = (1 - math.exp(-2 * (1 - math.exp(-time)))) / 2
        assert_mean(runs["density"].sel(time=time), expected)


@pytest.mark.parametrize("kind", [rules.Glauber, rules.Metropolis])
def test_beta_comes_before_the_field(kind):
    # Stored sweeps know a rule by its description and its leaves.
    rule = kind(field=0.25, beta=0.5)
    assert rule.describe() == f"{kind.__name__}(beta=0.5, field=0.25)"
    assert jax.tree.leaves(rule) == [0.5, 0.25]
    assert rule.external_field == 0.25
