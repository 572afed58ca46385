"""Realization r depends on the seed and r alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, observables, rules, schedules

GRID = jaxca.Grid((6, 5))
MODEL = jaxca.Model(rules.Glauber(0.3), GRID, initial.Bernoulli(0.5))

EVERYTHING = [
    name
    for name, item in observables.BUILT_IN.items()
    if item.accumulator is None or not item.accumulator.needs_moves
]
# These need an unbounded grid, a rule with an energy, and a single seed.
EVERYTHING = [name for name in EVERYTHING if name not in ("reached_edge", "energy", "spread")]


def states(
    model=MODEL, schedule="poisson", time=4, realizations=9, seed=3, observe="state", **options
):
    return jaxca.simulate(model, schedule, time, realizations, seed, observe=observe, **options)[
        "state"
    ]


@pytest.mark.parametrize("schedule", ["random-permutation", "gillespie"])
@pytest.mark.parametrize(
    "change",
    [
        {"realizations": 3, "batch_size": 2, "every": 0.5, "time": 5.25},
        {"observe": EVERYTHING, "stop_at_absorption": True, "every": 3, "time": 300},
    ],
    ids=["batches", "observables"],
)
def test_settings_do_not_change_a_run(schedule, change):
    plain, changed = states(schedule=schedule), states(schedule=schedule, **change)
    shared = {dim: np.intersect1d(plain[dim], changed[dim]) for dim in ("realization", "time")}
    assert len(shared["time"]) > 1
    np.testing.assert_array_equal(plain.sel(shared), changed.sel(shared))


@pytest.mark.parametrize(
    ("rule", "schedule", "options"),
    [
        (rules.Life(), "random-permutation", {"observe": EVERYTHING, "stop_at_absorption": True}),
        (rules.Contact(2), "thinning", {"observe": ["time_average", "activity"]}),
        (rules.Exclusion(0.5), "gamma:2", {"observe": "state"}),
    ],
)
def test_64_bit_mode_does_not_change_a_run(rule, schedule, options):
    model = jaxca.Model(rule, jaxca.Grid((4, 3), "von-neumann"), initial.ExactCount(6))
    expected = jaxca.simulate(model, schedule, 4, 32, 0, **options)
    with jax.enable_x64(True):
        assert jaxca.simulate(model, schedule, 4, 32, 0, **options).identical(expected)


def test_jax_settings_do_not_change_a_start_drawn_with_jax_random():
    model = jaxca.Model(MODEL.rule, GRID, lambda key, shape: jax.random.bernoulli(key, 0.5, shape))
    expected = states(model, time=0)
    with jax.enable_x64(True), jax.threefry_partitionable(False):
        np.testing.assert_array_equal(states(model, time=0, realizations=1)[0], expected[0])


def test_replicates_differ_and_seeds_differ():
    seeds = [0, 1, 2**32, 2**32 + 1, 2**64 - 1]
    runs = np.concatenate([states(seed=seed) for seed in seeds])
    for time in (0, 1):
        assert len(np.unique(runs[:, time], axis=0)) == len(runs)


@pytest.mark.parametrize("kind", [np.int8, np.uint64, jnp.int32])
def test_any_integer_type_is_a_seed(kind):
    np.testing.assert_array_equal(states(seed=kind(3)), states(seed=3))


def test_a_fresh_seed_is_recorded():
    first, second = (jaxca.simulate(MODEL, "poisson", 4, 9, observe="state") for _ in range(2))
    assert first.seed != second.seed
    np.testing.assert_array_equal(first["state"], states(seed=first.seed))


def test_start_order_and_noise_are_separate_streams():
    np.testing.assert_array_equal(states()[:, 0], states(schedule="random-permutation")[:, 0])
    other = jaxca.Model(rules.Life(), GRID, initial.SingleSeed())
    orders = [jaxca.trace(model, "poisson", 2, seed=3)["site"] for model in (MODEL, other)]
    np.testing.assert_array_equal(*orders)
    coin = jaxca.Model(rules.Glauber(0.0), GRID, initial.Bernoulli(0.5))
    np.testing.assert_array_equal(states(coin, "synchronous"), states(coin, "random-permutation"))


def test_new_parameter_values_compile_nothing(caplog):
    def run(beta, p, rate, seed, time):
        model = jaxca.Model(rules.Glauber(beta), GRID, initial.Bernoulli(p))
        for schedule in (schedules.Poisson(rate * np.arange(30)), f"alpha:{p}"):
            jaxca.simulate(model, schedule, time, 9, seed)

    run(0.3, 0.5, 1.0, 0, 2)
    with jax.log_compiles():
        run(1, 0.25, 7.5, 2**63, 11)
        assert "XLA compilation" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "XLA compilation" in caplog.text


def test_a_fresh_seed_survives_being_read_as_a_double():
    # Of 63-bit seeds, only one in 170 would.
    seeds = [jaxca.simulate(MODEL, "synchronous", 1).attrs["seed"] for _ in range(8)]
    assert [int(float(seed)) for seed in seeds] == seeds
    assert len(set(seeds)) == 8
