"""The energy of a rule, against a sum over its links."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, observables, rules
from jaxca.simulation.planning import analyze
from tests.observables.plain_structure import observed

slow = pytest.mark.slow
RNG = np.random.default_rng(0)
EDGES = [(0, 1, 0.5), (1, 2, -1.25), (2, 0, 2.0), (2, 3, 0.75), (3, 4, 1.0)]
FIELDS = RNG.normal(size=(3, 4))


def ising(first, second):
    return -(2 * first - 1) * (2 * second - 1)


def potts(first, second):
    return -1.0 * (first == second)


def square(boundary="periodic", **options):
    return jaxca.Grid((3, 4), "von-neumann", boundary=boundary, **options)


def of_links(state, space, link):
    """Each link once."""
    if isinstance(space, jaxca.Graph):
        return sum(weight * link(state[u], state[v]) for u, v, weight in EDGES)
    total = 0
    for along in (state, state.T):
        if space.boundary == "periodic":
            along = np.concatenate([along, along[:1]])
        elif space.boundary == "fixed":
            along = np.pad(along, [(1, 1), (0, 0)], constant_values=space.outside)
        total += link(along[:-1], along[1:]).sum()
    return total


class OwnIsing(rules.StochasticRule):
    field: object

    def probabilities(self, cell, neighbors):
        return 0.5

    def site_energy(self, cell, neighbors):
        spins = 2 * neighbors.weighted_sum() - neighbors.strength
        return -(2 * cell - 1) * (spins / 2 + self.field)


def own_potts(coupling=1.0):
    def energy(cell, neighbors, coupling):
        return -coupling * neighbors.count(cell) / 2

    @jaxca.local_rule(3, energy=energy)
    def stay(cell, neighbors, unused=7, coupling=coupling):
        return cell

    return stay


@pytest.mark.parametrize(
    ("rule", "space", "link", "field"),
    [
        (rules.Metropolis(0.3, -0.7), square(), ising, -0.7),
        (rules.Kawasaki(0.3), square("open"), ising, 0),
        (rules.Glauber(0.3, FIELDS), square("fixed", outside=1), ising, FIELDS),
        (rules.Potts(0.3, 4), square(), potts, 0),
        (rules.Potts(0.3), jaxca.Graph(EDGES, weights=True), potts, 0),
        (
            OwnIsing(jaxca.PerSite(FIELDS[:2].ravel()[:5])),
            jaxca.Graph(EDGES, weights=True),
            ising,
            FIELDS.ravel()[:5],
        ),
        (own_potts(), square("fixed", outside=2), potts, 0),
    ],
)
def test_the_energy_is_that_of_each_link_once_and_of_the_field(rule, space, link, field):
    states = np.random.default_rng(1).integers(rule.states, size=(6, *space.shape))
    expected = [of_links(one, space, link) - np.sum(field * (2 * one - 1)) for one in states]
    found = observed(jaxca.Model(rule, space, 0), "energy", states)["energy"]
    np.testing.assert_allclose(found * space.size, expected, atol=1e-5)


@slow
def test_the_energy_follows_a_field_that_changes_over_time():
    def energies(field, every):
        model = jaxca.Model(
            rules.Glauber(jaxca.Series([0, 1], [0, 2], "linear"), field), square(), 1
        )
        runs = jaxca.simulate(model, "poisson", 2, 2, 0, every=every, observe=["energy", "state"])
        states = runs["state"].values[0]
        links = np.array([of_links(one, square(), ising) for one in states]) / 12
        return runs["energy"].values[0] - links, -np.mean(2 * states - 1, (1, 2))

    of_field, spins = energies(jaxca.Series([0.5, -1, 2]), 0.5)
    np.testing.assert_allclose(of_field, spins * [0.5, 0.5, -1, -1, 2], atol=1e-6)
    ramp = jaxca.Series([1, 3], [0, 2], "linear")
    of_field, spins = energies(ramp, 1)
    np.testing.assert_allclose(of_field, spins * [1, 2, 3], atol=1e-6)
    with pytest.raises(jaxca.NotSupportedError, match="multiples of 1"):
        energies(ramp, 0.5)


def test_a_users_energy_has_a_digest_and_is_checked():
    def with_energy(energy):
        return jaxca.Model(jaxca.local_rule(energy=energy)(lambda cell, near: cell), square(), 0)

    def digests(energy):
        model = with_energy(energy)
        return (
            analyze(model, "poisson", observables.resolve("energy", model))
            .observables["energy"]
            .fingerprints
        )

    assert digests(lambda cell, near: cell * 2) == digests(lambda c, n: c * 2)
    assert digests(lambda cell, near: cell * 2) != digests(lambda c, n: c * 3)
    with pytest.raises(jaxca.InputError, match="one number for a site"):
        digests(lambda cell, near: jnp.stack([cell, cell]))
    with pytest.raises(jaxca.InputError, match="parameter of lambda, for its energy, 'coupling'"):
        with_energy(lambda cell, near, coupling: cell)
    with pytest.raises(jaxca.InputError, match="energy is a function"):
        with_energy(3)


@slow
def test_an_overflow_in_a_users_energy_stops_the_run():
    rule = jaxca.local_rule(energy=lambda cell, near: near.sum() * 2**30)(lambda cell, near: cell)
    for observe in ("energy", "time_mean:energy"):
        with pytest.raises(jaxca.RunError, match="energy"):
            jaxca.simulate(jaxca.Model(rule, square(), 1), "synchronous", 1, observe=observe)


def test_a_rule_with_no_energy_says_so():
    with pytest.raises(jaxca.InputError, match="energy needs a rule that has an energy"):
        jaxca.simulate(
            jaxca.Model(rules.Voter(), square(), initial.Uniform()), "poisson", 1, observe="energy"
        )
