"""Score-function gradients of agent models, against formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import agents
from jaxca.transitions import probing


def live(me, world, rng, birth=0.3, death=0.2):
    me.hatch(when=rng.bernoulli(birth))
    me.die(when=rng.bernoulli(death))


def settle(me, world, rng, shift=0.5, width=1.5, scale=2.0, chance=0.4, shares=(0.2, 0.3, 0.5)):
    drawn = [rng.normal(shift, width) ** 2, rng.exponential(scale), rng.geometric(chance)]
    me.set(x=sum(drawn) + rng.choice([0, 1, 5], p=shares))


def gradients(model, schedule, observable, time, values, runs=2000, repeats=12):
    """The mean of independent estimates, and its standard error."""

    def mean(values, seed):
        varied = model.with_parameters(**values)
        return jaxca.expectation(varied, schedule, observable, time, runs, seed)

    found = [jax.grad(mean)(values, seed) for seed in range(repeats)]
    found = np.array([np.hstack([each[name] for name in values]) for each in found])
    return found.mean(0), found.std(0, ddof=1) / np.sqrt(repeats)


@pytest.mark.parametrize(
    ("schedule", "slope"),
    [
        ("synchronous", 3 * 4 * 1.1**2),
        pytest.param("poisson", 3 * 4 * np.exp(0.3), marks=pytest.mark.slow),
    ],
)
def test_a_branching_process(schedule, slope):
    model = jaxca.AgentModel({"cell": agents.Kind(4)}, live)
    with probing.remembering():
        found, error = gradients(model, schedule, "population", 3, {"birth": 0.3, "death": 0.2})
    assert np.all(np.abs(found - [slope, -slope]) < 4 * error)
    assert np.all(error < slope / 30)


@pytest.mark.slow
def test_each_scored_distribution_in_the_setup():
    kinds = {"cell": agents.Kind(1, {"x": 0.0})}
    model = jaxca.AgentModel(kinds, lambda me, world, rng: None, setup=settle)
    values = {"shift": 0.5, "width": 1.5, "scale": 2.0, "chance": 0.4}
    values["shares"] = jnp.array([0.2, 0.3, 0.5])
    with probing.remembering():
        found, error = gradients(model, "fixed-sweep", "mean_x", 1, values, 20_000)
    # Probabilities must still add up to 1, so only differences between them have a meaning.
    expected = [2 * 0.5, 2 * 1.5, 1, -1 / 0.4**2, *(np.array([0, 1, 5]) - 2.8)]
    assert np.all(np.abs(found - expected) < 4 * error)
    assert np.all(error < 0.1)


def direct(me, world, rng, p=0.5):
    me.add(x=p * rng.bernoulli(p))


def threshold(me, world, rng, p=0.5):
    me.die(when=rng.uniform() < p)


def in_a_query(me, world, rng, p=0.5):
    me.die(when=me.others().where(lambda other: other.x < p).any() & rng.bernoulli(p))


def between_claims(me, world, rng, p=0.5):
    has_won = world.globals.claim()
    me.others().pick(rng).die(when=rng.bernoulli(p * has_won))


@pytest.mark.parametrize(
    ("behavior", "reason"),
    [
        (direct, "p acts on the state directly"),
        (threshold, "through a threshold"),
        (in_a_query, "through a threshold"),
        (between_claims, "after one claim and before another"),
    ],
)
def test_what_the_score_would_miss_is_refused(behavior, reason):
    model = jaxca.AgentModel({"cell": agents.Kind(3, {"x": 0.0})}, behavior)

    def mean(p):
        return jaxca.expectation(model.with_parameters(p=p), "synchronous", "population", 1, 4, 0)

    with pytest.raises(jaxca.NotSupportedError, match=reason):
        jax.grad(mean)(0.5)


def test_a_reporter_that_reads_the_parameter_is_refused():
    def cost(snapshot):
        return snapshot.model.parameters["birth"] * len(snapshot.agents().identity)

    model = jaxca.AgentModel({"cell": agents.Kind(4)}, live)

    def mean(values):
        return jaxca.expectation(model.with_parameters(**values), "synchronous", cost, 3, 2000, 0)

    with pytest.raises(jaxca.RunError, match="reads the parameter birth"):
        jax.grad(mean)({"birth": 0.3, "death": 0.2})


def test_limits_and_jit_are_refused():
    model = jaxca.AgentModel({"cell": agents.Kind(4)}, live)

    def mean(values):
        varied = model.with_parameters(**values)
        return jaxca.expectation(varied, "synchronous", "population", 3, 2000, 0)

    with pytest.raises(jaxca.NotSupportedError, match="at a limit"):
        jax.grad(mean)({"birth": 0.0, "death": 0.2})
    with pytest.raises(jaxca.NotSupportedError, match=r"inside jax\.jit"):
        jax.jit(mean)({"birth": 0.1})
