"""Whole numbers in users' functions come out right, or the run is refused with the cause."""

import enum
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, moves, rules, schedules

GRID, LINE = jaxca.Grid((4, 4)), jaxca.Grid(5)
slow = pytest.mark.slow


def run(rule, space=GRID, start=1, schedule="synchronous", time=1, observe="state", **options):
    model = jaxca.Model(rule, space, start)
    return jaxca.simulate(model, schedule, time, seed=0, observe=observe, **options)


def test_observables_have_the_bits_that_they_need():
    observe = {
        "moment": lambda s: (2 * s - 1).sum() ** 4 / 1024.0**4,
        "whole": lambda s: -((2 * s - 1).sum() ** 5) + 1,
        "past_64_bits": lambda s: s.sum() ** 8 / 1024.0**8,
        "compared": lambda s: s.sum() ** 4 > 5,
        "total": lambda s: s.sum(),
    }
    runs = run(rules.Majority(), jaxca.Grid((32, 32)), time=0, observe=observe).squeeze()
    assert runs["moment"] == runs["past_64_bits"] == runs["compared"] == 1
    assert runs["whole"].item() == 1 - 1024**5
    assert (runs["total"] ** 4).item() == 1024**4


@jaxca.local_rule(fields={"wealth": 1})
def doubling(cell, neighbors):
    return cell.replace(wealth=2 * cell.wealth)


def test_a_field_is_right_until_it_overflows():
    observe = {"wealth": "wealth", "total": lambda cell: cell.wealth.sum()}
    runs = run(doubling, time=30, observe=observe).isel(realization=0, time=-1)
    assert runs["total"] == 16 * 2**30
    assert (runs["wealth"] ** 2 == 2**60).all()
    with pytest.raises(jaxca.InputError, match=r"doubling.* too large for its type"):
        run(doubling, time=31, observe=observe)


@pytest.mark.parametrize(
    ("observable", "cause"),
    [
        (lambda s: s.sum() ** 16, "too large"),
        (lambda s: s.sum() // (s == 0).sum(), "by zero"),
        pytest.param(lambda s: 2 ** (4 * s.sum()), "too large", marks=slow),
        pytest.param(lambda s: jnp.arange(4)[s.sum()], "outside its array", marks=slow),
    ],
)
def test_an_observable_that_goes_wrong_is_refused(observable, cause):
    with pytest.raises(jaxca.InputError, match=f"The observable mine .*{cause}"):
        run(rules.Majority(), time=0, observe={"mine": observable})


@jaxca.local_rule()
def short_table(cell, neighbors):
    return jnp.array([0, 0, 0, 1])[neighbors.count(1)]


@pytest.mark.parametrize(
    "schedule",
    [
        "synchronous",
        *(pytest.param(name, marks=slow) for name in ("poisson", "gillespie", "gamma:2")),
    ],
)
def test_an_index_past_the_end_is_refused_only_when_it_occurs(schedule):
    with pytest.raises(jaxca.InputError, match=r"short_table.* outside its array"):
        run(short_table, schedule=schedule, time=3)
    assert not run(short_table, start=0, schedule=schedule, time=3)["state"].any()


def test_exact_refuses_it_too():
    with pytest.raises(jaxca.InputError, match="outside its array"):
        jaxca.exact(jaxca.Model(short_table, jaxca.Grid((3, 3)), 1), "synchronous").mean(
            "density", 1
        )


ISLAND = jaxca.Graph([(0, k) for k in range(1, 11)], nodes=12)


def test_division_by_zero_is_refused_unless_the_rule_sets_it_aside():
    def mean(cell, neighbors):
        return neighbors.sum() // neighbors.degree

    def guarded(cell, neighbors):
        return jnp.where(neighbors.degree > 0, mean(cell, neighbors), cell)

    start = np.array([1] + [2] * 10 + [1])
    with pytest.raises(jaxca.InputError, match="divided a whole number by zero"):
        run(jaxca.local_rule(3)(mean), ISLAND, start)
    after = run(jaxca.local_rule(3)(guarded), ISLAND, start)["state"][0, -1]
    assert after.values.tolist() == [2] + [1] * 11


@jaxca.local_rule(fields={"wealth": 2**29})
def pooling(cell, neighbors):
    return cell.replace(wealth=neighbors.sum("wealth") // 16)


@jaxca.local_rule(stochastic=True)
def short_probabilities(cell, neighbors):
    return jnp.array([0.1, 0.2])[neighbors.count(1)]


@jaxca.local_rule()
def short_chances(cell, neighbors):
    chances = jnp.array([0.5, 0.5]) * cell
    return moves.hop(chance=lambda other, around: chances[neighbors.count(0)])


@slow
@pytest.mark.parametrize(
    ("rule", "space", "start", "cause"),
    [
        (pooling, GRID, 1, "too large"),
        (pooling, ISLAND, 1, "too large"),
        (short_probabilities, LINE, 1, "outside its array"),
        (short_chances, LINE, [0, 1, 0, 0, 0], "outside its array"),
    ],
)
def test_every_part_of_an_answer_is_checked(rule, space, start, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        run(rule, space, start)


def test_an_outcome_that_cannot_happen_may_be_faulty():
    @jaxca.local_rule(states=9, stochastic=True)
    def halving(cell, neighbors):
        return [(cell > 0, 8 // cell)]

    assert run(halving, LINE, [0, 1, 2, 4, 8])["state"][0, -1].values.tolist() == [0, 8, 4, 2, 1]


def test_a_start_is_checked():
    def start(key, shape):
        return jnp.array([0, 1])[jax.random.randint(key, shape, 0, 3)]

    with pytest.raises(jaxca.InputError, match=r"The start .* outside its array"):
        run(rules.Majority(), start=start, time=0)


@slow
@pytest.mark.parametrize(
    "schedule",
    [
        lambda: schedules.Poisson(over_time=lambda t: jnp.ones(2)[t.astype(int)], bound=1),
        lambda: schedules.Ranked(lambda cell: 6 // (cell - 1)),
    ],
)
def test_the_functions_of_a_schedule_are_checked(schedule):
    with pytest.raises(jaxca.InputError, match="outside its array, divided"):
        run(rules.Majority(), schedule=schedule(), time=4)


def test_a_table_whose_numbers_need_64_bits_is_refused():
    sizes = np.array([1, 2**31])
    with pytest.raises(jaxca.InputError, match="holds 2147483648"):
        run(jaxca.local_rule()(lambda cell, neighbors: jnp.asarray(sizes)[cell] > 0))


def coin():
    return np.random.default_rng(0).random() < 0.5


def reseeded(cell, neighbors):
    random.seed(1)
    return random.randrange(2)


@pytest.mark.parametrize(
    "function",
    [
        lambda cell, neighbors: jax.random.bernoulli(jax.random.key(0), 0.5),
        lambda cell, neighbors: jax.random.uniform(jax.random.PRNGKey(neighbors.sum())) < 0.5,
        lambda cell, neighbors: np.random.default_rng().random() < 0.5,
        lambda cell, neighbors: coin(),
        lambda cell, neighbors: random.Random(0).randrange(2),
        lambda cell, neighbors: np.random.Generator(np.random.PCG64(0)).integers(2),
        reseeded,
    ],
)
def test_a_draw_that_all_sites_would_share_is_refused(function):
    for _ in range(2):
        with pytest.raises(jaxca.InputError, match="would share one draw"):
            run(jaxca.local_rule()(function))


def test_a_state_may_be_named_random():
    strategy = enum.IntEnum("Strategy", ["Loyal", "Random"])
    rule = jaxca.local_rule(states=3)(lambda cell, neighbors: 0 * cell + strategy.Random.value)
    assert (run(rule)["state"][0, -1] == 2).all()


def test_a_start_or_a_sampler_must_use_its_key():
    fixed = jax.random.key(3)
    with pytest.raises(jaxca.InputError, match="fixed key"):
        run(rules.Majority(), start=lambda key, shape: jax.random.bernoulli(fixed, 0.5, shape))
    with pytest.raises(jaxca.InputError, match="fixed key"):
        run(rules.Majority(), schedule=schedules.Clocks(lambda key: jax.random.uniform(fixed)))


@slow
def test_a_rule_may_draw_from_a_seed_that_each_site_holds():
    @jaxca.local_rule(fields={"seed": 0})
    def own_draws(cell, neighbors):
        return cell.replace(state=jax.random.bernoulli(jax.random.key(cell.seed)))

    seeds = np.arange(16).reshape(4, 4)
    after = run(own_draws, start={"state": initial.Bernoulli(0), "seed": seeds})["state"][0, -1]
    expected = [jax.random.bernoulli(jax.random.key(seed)) for seed in range(16)]
    assert after.values.ravel().tolist() == expected
