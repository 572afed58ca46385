"""A rule's own random numbers, and the built-in rules that use them for very many states."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxca
from jaxca import InputError, NotSupportedError, RunError, rules
from jaxca.checking.plain.bits import Streams
from tests.statistics import LEVEL, assert_mean, chi_square

slow = pytest.mark.slow
RING = jaxca.Grid(4)

REAL = {
    "uniform": (lambda rng: rng.uniform(-1, 3), stats.uniform(-1, 4)),
    "normal": (lambda rng: rng.normal(1, 2), stats.norm(1, 2)),
    "exponential": (lambda rng: rng.exponential(3), stats.expon(0, 3)),
    "lognormal": (lambda rng: rng.lognormal(0, 0.5), stats.lognorm(0.5)),
    "weibull": (lambda rng: rng.weibull(1.5), stats.weibull_min(1.5)),
    "three": (lambda rng: rng.normal(size=3).sum(), stats.norm(0, 3**0.5)),
}
WHOLE = {
    "bernoulli": (lambda rng: rng.bernoulli(0.3), stats.bernoulli(0.3)),
    "integers": (lambda rng: rng.integers(2, 9), stats.randint(2, 9)),
    "geometric": (lambda rng: rng.geometric(0.3), stats.geom(0.3)),
    "choice": (lambda rng: rng.choice([0, 1, 2], p=[0.25, 0.5, 0.25]), stats.binom(2, 0.5)),
}
REJECTED_REAL = {
    "gamma": (lambda rng: rng.gamma(0.7, 2), stats.gamma(0.7, 0, 2)),
    "beta": (lambda rng: rng.beta(2, 5), stats.beta(2, 5)),
}
REJECTED_WHOLE = {
    "poisson": (lambda rng: rng.poisson(3.5), stats.poisson(3.5)),
    "many": (lambda rng: rng.poisson(10_000), stats.poisson(10_000)),
    "binomial": (lambda rng: rng.binomial(10_000, 0.3), stats.binom(10_000, 0.3)),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("real", "whole"), [(REAL, WHOLE), pytest.param(REJECTED_REAL, REJECTED_WHOLE, marks=slow)]
)
def test_draws_have_their_distributions_and_are_independent(real, whole):
    @jaxca.local_rule(states=1, fields=dict.fromkeys(real, 0.0) | dict.fromkeys(whole, 0))
    def draw(cell, neighbors, rng):
        return cell.replace(**{name: how(rng) for name, (how, _) in (real | whole).items()})

    model, names = jaxca.Model(draw, jaxca.Grid(1000), 0), [*real, *whole]
    runs = jaxca.simulate(model, "fixed-sweep", 5, 4, 1, observe=names)
    assert runs.engine == "compiled"
    drawn = {name: runs[name].values[:, 1:].ravel() for name in names}
    for name, (_, law) in real.items():
        assert stats.kstest(drawn[name], law.cdf).pvalue > LEVEL, name
    for name, (_, law) in whole.items():
        values = np.arange(law.ppf(1e-12), law.isf(1e-12) + 1, dtype=int)
        assert chi_square(drawn[name], dict(zip(values, law.pmf(values), strict=True))) > LEVEL, (
            name
        )
    # Against each other, and against the next site and the next step.
    first = drawn[names[0]]
    correlations = stats.spearmanr(
        [*drawn.values(), np.roll(first, 1), np.roll(first, 1000)], axis=1
    )
    assert np.abs(np.triu(correlations.statistic, 1)).max() < 4.5 / len(first) ** 0.5


@jaxca.local_rule(states=1, fields={"height": 0.0})
def jitter(cell, neighbors, rng, sigma=0.5):
    return cell.replace(height=cell.height + sigma * rng.normal())


def test_draws_follow_the_documented_stream():
    runs = jaxca.simulate(jaxca.Model(jitter, RING, 0), "synchronous", 1, 2, 7, observe="height")
    expected = [0.5 * Streams(7, 1).draws(0, site).normal() for site in range(4)]
    np.testing.assert_allclose(runs["height"][1, 1], expected, atol=1e-5)


@slow
def test_draws_are_noise_in_the_variance_split_and_the_audit_leaves_out_what_it_cannot_list():
    model = jaxca.Model(jitter, RING, 0)
    found = jaxca.audit(model, ["synchronous", "fixed-sweep"], 2, 2, 4, 0, observe="mean_height")
    outcomes = {finding.topic: finding.outcome for finding in found.findings}
    assert outcomes["commutation"] == outcomes["absorption"] == "not examined"
    summary = found.comparison.summary
    assert (summary["var_noise"] > 0).all()
    assert (summary["var_order"].fillna(0) == 0).all()
    assert "random numbers of its own" in jaxca.odd(model, "poisson", 1)


@slow
def test_a_scale_has_a_pathwise_gradient():
    def spread(sigma):
        model = jaxca.Model(jitter.with_parameters(sigma=sigma), RING, 0)
        return jaxca.expectation(model, "synchronous", lambda c: jnp.mean(c.height**2), 3, 2000, 0)

    value, gradient = map(float, jax.value_and_grad(spread)(0.5))
    # In every run the spread is in proportion to the square of sigma.
    assert gradient == pytest.approx(2 * value / 0.5, rel=1e-4)
    assert abs(value - 0.75) < 4 * 0.75 * math.sqrt(2 / 8000)


@jaxca.local_rule(states=3)
def copy(cell, neighbors, rng):
    return neighbors.pick(rng)


@pytest.mark.parametrize(
    ("space", "start", "law"),
    [
        (
            lambda: jaxca.Graph([(0, 1, 1), (0, 2, 3)], nodes=4, weights=True),
            [0, 1, 2, 1],
            {(1, 0, 0, 1): 0.25, (2, 0, 0, 1): 0.75},
        ),
        pytest.param(
            lambda: jaxca.WellMixed(3),
            [1, 2, 2],
            {(2, a, b): 0.25 for a in (1, 2) for b in (1, 2)},
            marks=slow,
        ),
    ],
)
def test_a_neighbour_is_picked_by_weight_and_a_lone_site_gets_itself(space, start, law):
    runs = jaxca.simulate(
        jaxca.Model(copy, space(), start), "synchronous", 1, 4000, 2, observe="state"
    )
    assert chi_square(map(tuple, runs["state"].values[:, 1].tolist()), law) > LEVEL


@slow
def test_gillespie_gives_a_rule_that_draws_the_distribution_of_the_same_rule_with_probabilities():
    start = [0, 1, 2, 2]
    chain = jaxca.exact(jaxca.Model(rules.Voter(3), RING, start), "poisson")
    runs = jaxca.simulate(jaxca.Model(copy, RING, start), "gillespie", 1, 8000, 3, observe="state")
    law = dict(zip(map(tuple, chain.configurations.tolist()), chain.law(1), strict=True))
    assert chi_square(map(tuple, runs["state"].values[:, 1].tolist()), law) > LEVEL


def test_a_parameter_called_rng_that_has_a_default_is_a_parameter():
    rule = jaxca.local_rule(states=5)(lambda cell, neighbors, rng=3: rng)
    chain = jaxca.exact(jaxca.Model(rule.with_parameters(rng=4), jaxca.Grid(3), 0), "synchronous")
    assert chain.fixed_points().tolist() == [[4, 4, 4]]


def test_what_needs_the_probability_of_a_change_is_refused():
    model = jaxca.Model(copy, RING, 0)
    with pytest.raises(NotSupportedError, match="cannot be listed"):
        jaxca.exact(model, "poisson")
    with pytest.raises(NotSupportedError, match=r"Absorption .* own random draws"):
        jaxca.simulate(model, "poisson", 1, stop_at_absorption=True)
    with pytest.raises(NotSupportedError, match=r"Activity .* own random draws"):
        jaxca.simulate(model, "poisson", 1, observe="activity")


def test_a_probability_inside_a_draw_has_no_gradient():
    @jaxca.local_rule(states=2, stochastic=True)
    def both_ways(cell, neighbors, rng, p=0.3):
        return [(p, rng.bernoulli(p))]

    with pytest.raises(NotSupportedError, match="hard threshold"):
        jaxca.check_gradient(jaxca.Model(both_ways, RING, 0), "poisson", "density", "p", 1, 8, 0)


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda c, n, rng: [(rng.uniform(), 1)], {"rates": True}, NotSupportedError, "a rate from"),
        (
            lambda c, n, rng: jax.lax.fori_loop(0, 3, lambda _, s: s ^ rng.integers(2), c),
            {},
            NotSupportedError,
            "inside a loop",
        ),
        (lambda c, n, rng: rng.bernoulli(1.5), {}, InputError, "needs 0 <= p <= 1"),
        (lambda c, n, rng: rng.bernoulli(c + 1.5), {}, RunError, "impossible parameters"),
        (lambda c, n: n.pick(None), {}, InputError, r"takes \(cell, neighbors, rng\)"),
    ],
)
def test_draws_with_no_meaning_are_refused(function, options, error, message):
    model = jaxca.Model(jaxca.local_rule(states=2, **options)(function), RING, 0)
    with pytest.raises(error, match=message):
        jaxca.simulate(model, "synchronous", 1)


@pytest.mark.slow
def test_a_voter_with_many_opinions_agrees_as_soon_as_one_with_few():
    few = jaxca.exact(jaxca.Model(rules.Voter(4), RING, [0, 1, 2, 3]), "poisson")
    many = jaxca.Model(rules.Voter(2**31 - 1), RING, [0, 1000, 2**31 - 2, 7])
    runs = jaxca.simulate(many, "gillespie", 200, 4000, 4, every=200, stop_at_absorption=True)
    assert_mean(runs["absorption_time"], few.mean_absorption_time())


@slow
@pytest.mark.parametrize("beta", [3.0, math.inf])
def test_a_potts_spin_with_many_states_takes_each_by_its_boltzmann_factor(beta):
    star = jaxca.Graph([(0, 1, 1), (0, 2, 0.5), (0, 3, 1.5), (0, 4, 1)], weights=True)
    model = jaxca.Model(rules.Potts(beta, 300), star, [5, 299, 299, 0, 5])
    runs = jaxca.simulate(model, "synchronous", 1, 20_000, 5, observe="state")
    support = np.bincount([299, 299, 0, 5], [1, 0.5, 1.5, 1])
    factors = np.exp(beta * support) if beta < math.inf else support == 1.5
    assert (
        chi_square(runs["state"].values[:, 1, 0], dict(enumerate(factors / factors.sum()))) > LEVEL
    )
