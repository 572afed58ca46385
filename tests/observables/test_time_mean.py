"""A time mean equals NumPy's mean of the records that it stands for."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, rules
from jaxca.observables import TimeMean
from jaxca_kernels.double_float import DoubleFloat

slow = pytest.mark.slow
ISING = jaxca.Model(rules.Glauber(0.4), jaxca.Grid((6, 8)), initial.Bernoulli(0.5))


def first_row(state):
    return state[0] - 1


SOURCES = {
    name: name for name in ("density", "energy", "state", "counts", "correlation", "changes")
} | {"row": first_row}


def mean_of_records(values, after, every=1, power=1):
    """Along (run, step, …), from records after every step."""
    values = values.astype(float) ** power
    means = np.full(values.shape, np.nan)
    for last in range(values.shape[1]):
        if steps := [step for step in range(after, last + 1) if step % every == 0]:
            means[:, last] = values[:, steps].mean(1)
    return means


@pytest.mark.parametrize(
    ("schedule", "engine", "period"),
    [
        ("with-replacement", "compiled", 1),
        pytest.param("alpha:0.3", "compiled", 0.3, marks=slow),
        pytest.param("poisson", "sequential", 1, marks=slow),
        pytest.param("random-permutation", "masked", 1, marks=slow),
        pytest.param("synchronous", "packed", 1, marks=slow),
        pytest.param("synchronous", "split", 1, marks=slow),
    ],
)
def test_means_of_every_kind_of_observable(schedule, engine, period):
    means = {f"{name}_mean": TimeMean(source, 2.5 * period) for name, source in SOURCES.items()}
    means["fourth"] = TimeMean("magnetization", 3 * period, every=2, power=4)
    observe = [SOURCES, "magnetization", means]
    options = {"realizations": 3, "seed": 0, "observe": observe, "engine": engine}
    runs = jaxca.simulate(ISING, schedule, 9 * period, every=period, **options)
    for name in SOURCES:
        expected = mean_of_records(runs[name].values, 3)
        np.testing.assert_allclose(runs[f"{name}_mean"], expected, rtol=1e-6, atol=1e-7)
        assert runs[f"{name}_mean"].shape == runs[name].shape
    expected = mean_of_records(runs["magnetization"].values, 3, 2, 4)
    np.testing.assert_allclose(runs["fourth"], expected, rtol=2e-6)
    assert runs["state_mean"].dims == runs["state"].dims

    seldom = jaxca.simulate(ISING, schedule, 9 * period, every=None, **options)
    for name in means:
        np.testing.assert_array_equal(seldom[name][:, -1], runs[name][:, -1])


@pytest.mark.parametrize("shape", [(3, 5), pytest.param((37, 70), marks=slow)])
def test_counts_that_are_taken_on_bit_planes(shape):
    model = jaxca.Model(rules.Glauber(0.3, 0.1), jaxca.Grid(shape), initial.Bernoulli(0.5))
    observe = ["time_mean:population:after=3", "time_mean:abs_magnetization:every=3:power=2"]
    means = jaxca.simulate(model, "synchronous", 150, 4, 0, observe=observe, every=None)
    runs = jaxca.simulate(model, "synchronous", 150, 4, 0, observe=["state", "interface_density"])
    states = runs["state"].values
    population, squares = (values[:, -1] for values in means.data_vars.values())
    np.testing.assert_allclose(population, states[:, 3:].sum((2, 3)).mean(1), rtol=1e-14)
    spins = 2 * states[:, ::3].mean((2, 3)) - 1
    np.testing.assert_allclose(squares, np.mean(spins**2, 1), rtol=1e-6)
    unequal = [states != np.roll(states, offset, (2, 3)) for offset in model.space.offsets]
    np.testing.assert_allclose(runs["interface_density"], np.mean(unequal, (0, 3, 4)))


@pytest.mark.parametrize("shape", [(3, 510), pytest.param((3, 257), marks=slow)])
def test_counts_over_lines_too_long_for_a_sum_of_one_byte(shape):
    start = np.ones(shape, int)
    start[1] = 0
    model = jaxca.Model(rules.Glauber(3.0), jaxca.Grid(shape), start)
    observe = ["state", "population", "interface_density"]
    runs = jaxca.simulate(model, "with-replacement", 1, 2, 0, observe=observe, engine="compiled")
    states = runs["state"].values
    np.testing.assert_array_equal(runs["population"], states.sum((2, 3)))
    unequal = [states != np.roll(states, offset, (2, 3)) for offset in model.space.offsets]
    np.testing.assert_allclose(runs["interface_density"], np.mean(unequal, (0, 3, 4)))


def test_an_absorbed_run_goes_on_counting_with_its_last_value():
    model = jaxca.Model(rules.Voter(), jaxca.Grid(4), initial.Bernoulli(0.5))
    options = {"observe": ["density", "time_mean:density"], "stop_at_absorption": True}
    runs = jaxca.simulate(model, "poisson", 80, 5, 0, **options)
    assert runs["absorption_time"].max() < 40
    expected = mean_of_records(runs["density"].values, 0)
    np.testing.assert_allclose(runs["time_mean_density"], expected, rtol=1e-12)
    inside = jaxca.simulate(model, "poisson", times=[1.5, 79.5], realizations=5, seed=0, **options)
    np.testing.assert_allclose(inside["time_mean_density"], expected[:, [1, 79]], rtol=1e-12)


def test_a_long_sum_keeps_its_digits():
    model = jaxca.Model(rules.Elementary(204), jaxca.Grid(10), initial.ExactCount(1))
    runs = jaxca.simulate(model, "synchronous", 50_000, observe="time_mean:density", every=None)
    assert runs["time_mean_density"][0, -1] == pytest.approx(np.float32(0.1), rel=1e-11)


def test_whole_numbers_of_32_bits_add_up_exactly():
    numbers = jnp.array([2**31 - 1, -(2**31), -1, 2**24 + 1], jnp.int32)
    total = DoubleFloat.of(numbers).plus(DoubleFloat.of(numbers))
    np.testing.assert_array_equal(total.on_host(), 2 * np.asarray(numbers, np.int64))


def test_a_fault_between_two_records_is_reported():
    def inverse(state):
        return 1 // (1 - state[0])

    blinker = jaxca.Model(rules.Elementary(51), jaxca.Grid(4), 0)
    with pytest.raises(jaxca.RunError, match="zero"):
        jaxca.simulate(blinker, "synchronous", 2, observe=TimeMean(inverse), every=None)


@pytest.mark.parametrize(
    "make",
    [
        lambda: TimeMean("density", -1),
        lambda: TimeMean("density", every=0.5),
        lambda: TimeMean("density", power=0),
        lambda: TimeMean("time_average"),
        lambda: TimeMean(TimeMean("density")),
        lambda: TimeMean("densty"),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(jaxca.InputError):
        jaxca.simulate(ISING, "poisson", 1, observe=make())
