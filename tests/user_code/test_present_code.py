"""A run uses the user's code as it is now, whatever JAX has kept from earlier runs."""

import collections
import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxca
from jaxca import initial, rules
from jaxca._support.user_code import calling, fingerprint
from jaxca.simulation.planning import analyze, plan

LINE = jaxca.Grid(3)
settings = types.SimpleNamespace(value=0)
slow = pytest.mark.slow


def after_one_step(rule, start=0, observe="state"):
    runs = jaxca.simulate(jaxca.Model(rule, LINE, start), "synchronous", 1, seed=0, observe=observe)
    return runs[next(iter(runs))].values[0, -1].tolist()


def sweep(model, axes, out, realizations=2):
    options = {"time": 1, "seed": 0, "observe": "mean", "schedule": "synchronous"}
    return jaxca.sweep(model, axes, out=out, realizations=realizations, **options)


def test_a_table_that_was_changed_in_place_is_read_anew():
    birth, survival = np.zeros((2, 9), np.int64)
    birth[3] = survival[2] = survival[3] = 1

    def life(cell, neighbors):
        alive = neighbors.count(1)
        return jnp.where(cell == 1, jnp.asarray(survival)[alive], jnp.asarray(birth)[alive])

    def run(rule):
        model = jaxca.Model(rule, jaxca.Grid((32, 32)), initial.Bernoulli(0.5))
        return jaxca.simulate(model, "synchronous", 20, 16, seed=0, every=None)

    before = run(jaxca.local_rule()(life))
    birth[6] = 1
    after = run(jaxca.local_rule()(life))
    assert round(after["density"][:, -1].mean().item(), 4) == 0.2175
    assert after["density"].equals(run(rules.Life("B36/S23"))["density"])
    assert after.rule_digest != before.rule_digest


@jax.jit
def jitted(cell):
    return cell * 0 + settings.value


def branch():
    return jnp.int32(settings.value)


def loop_body(_, value):
    return 0 * value + settings.value


@pytest.mark.parametrize(
    "function",
    [
        lambda cell, neighbors: jitted(cell),
        lambda cell, neighbors: lax.cond(cell == 0, branch, lambda: cell),
        pytest.param(lambda cell, neighbors: lax.fori_loop(0, 2, loop_body, cell), marks=slow),
    ],
)
def test_a_global_behind_a_function_that_jax_keeps_is_read_anew(function):
    rule = jaxca.local_rule(states=3)(function)
    for settings.value in (1, 2):
        assert after_one_step(rule) == [settings.value] * 3


inlined = jax.jit(lambda cell: cell * 0 + settings.value, inline=True)


@pytest.mark.parametrize(
    "function",
    [
        # Only the trace shows the first helper, and only the function's references the second.
        lambda cell, neighbors: globals()["jitted"](cell),
        lambda cell, neighbors: inlined(cell),
    ],
)
def test_the_digest_follows_a_global_behind_a_helper_that_is_hard_to_see(function):
    rule = jaxca.local_rule(states=3)(function)
    found = []
    for settings.value in (1, 2, 1):
        found.append(analyze(jaxca.Model(rule, LINE, 0), "synchronous").rule_digest())
    assert found[0] == found[2] != found[1]


def test_a_rule_without_helpers_adds_nothing_to_the_traces_that_jax_keeps():
    rule = jaxca.local_rule()(lambda cell, neighbors: jnp.where(neighbors.count(1) > 0, 1, cell))
    editions = set()
    for _ in range(3):
        analyze(jaxca.Model(rule, LINE, 0), "synchronous")
        editions.add(calling._edition)
    assert len(editions) == 1


def test_a_global_behind_the_rate_of_a_clock_is_read_anew():
    model = jaxca.Model(jaxca.local_rule()(lambda cell, neighbors: 1), LINE, 0)
    clocks = jaxca.schedules.Poisson(by=lambda cell: settings.value, bound=1)
    for settings.value in (0, 1):
        runs = jaxca.simulate(model, clocks, 30, seed=0, engine="compiled")
        assert runs["density"][0, -1] == settings.value


@slow
def test_so_it_is_in_starts_observables_and_exact():
    class Counting(rules.DeterministicRule):
        states = 3
        observables = ("level",)

        def update(self, cell, neighbors):
            return jitted(cell)

        def level(self, state):
            return jitted(state[0]) + settings.offset

    def start(key, shape):
        return jitted(jnp.zeros(shape, int))

    def level(state):
        return jitted(state[0])

    stays, counting = rules.Majority(3), Counting()
    for settings.value, settings.offset in ((1, 0), (2, 0), (2, 5)):
        assert after_one_step(stays, start) == [settings.value] * 3
        assert after_one_step(stays, observe=level) == settings.value
        assert after_one_step(counting, observe="level") == settings.value + settings.offset
        chain = jaxca.exact(jaxca.Model(counting, LINE, 0), "synchronous")
        assert chain.mean("mean", 1) == settings.value


@slow
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_so_is_a_table_of_probabilities_in_a_closure_or_a_parameter(dtype):
    table = np.zeros(2, dtype)
    closed = jaxca.local_rule(stochastic=True)(lambda cell, neighbors: jnp.asarray(table)[cell])

    def given(cell, neighbors, chances=table):
        return chances[cell]

    for table[0] in (0, 1):
        assert after_one_step(closed) == [table[0]] * 3
        assert after_one_step(jaxca.local_rule(stochastic=True)(given)) == [table[0]] * 3


def test_a_stepper_refuses_code_that_changed_before_its_first_step():
    settings.value = 1
    rule = jaxca.local_rule(states=3)(lambda cell, neighbors: settings.value)
    stepper = jaxca.Stepper(jaxca.Model(rule, LINE, 0), "synchronous")
    start = stepper.init(0)
    settings.value = 2
    with pytest.raises(jaxca.InputError, match="changed after the run was set up"):
        stepper.step(start)


def flipped(cell, neighbors):
    return 1 - cell


def test_a_stepper_and_a_chain_can_be_sent_to_another_process():
    model = jaxca.Model(jaxca.local_rule()(flipped), LINE, 0)
    made = jaxca.Stepper(model, "synchronous"), jaxca.exact(model, "synchronous")
    stepper, chain = pickle.loads(pickle.dumps(made))
    assert stepper.step(stepper.init(0)).state.tolist() == [1, 1, 1]
    assert chain.mean("density", 1) == 1


def digest(function, space, **options):
    model = jaxca.Model(jaxca.local_rule(**options)(function), space, 0)
    return plan(model, "synchronous", "sequential").rule_digest()["rule_digest"]


def test_rules_that_differ_only_in_an_offset_have_other_digests():
    edged = jaxca.Grid(8, radius=2, boundary="open")
    digests = [
        digest(lambda cell, neighbors: getattr(neighbors, method)(step), edged)  # noqa: B023
        for method in ("has", "at")
        for step in (1, -1, -2)
    ]
    digests.append(digest(lambda cell, neighbors: jaxca.moves.hop(-1), edged))
    digests.append(digest(lambda cell, neighbors: jaxca.moves.swap(-1), edged))
    assert len(set(digests)) == len(digests)
    assert digest(lambda other_name, around: around.has(1), edged) == digests[0]


@jaxca.local_rule(states=3)
def reads_settings(cell, neighbors):
    return jitted(cell)


def with_one_rule(level):
    settings.value = level
    return jaxca.Model(reads_settings, LINE, 0)


def with_a_rule_each(level):
    settings.value = level
    return jaxca.Model(jaxca.local_rule(3)(lambda cell, neighbors: settings.value), LINE, 0)


levels = collections.deque([0])


@jaxca.local_rule(states=3)
def reads_levels(cell, neighbors):
    return levels[0]


def with_an_object_of_a_library(level):
    levels[0] = level
    return jaxca.Model(reads_levels, LINE, 0)


@pytest.mark.parametrize("model", [with_one_rule, with_a_rule_each, with_an_object_of_a_library])
def test_a_sweep_whose_model_function_sets_a_global_is_refused(model, tmp_path):
    with pytest.raises(jaxca.InputError, match="a parameter of the rule"):
        sweep(model, {"level": [1, 2]}, tmp_path / "store")
    assert not (tmp_path / "store").exists()


@slow
def test_a_closure_over_the_value_gives_each_point_its_own(tmp_path):
    def model(level):
        settings.calls = getattr(settings, "calls", 0) + 1
        return jaxca.Model(jaxca.local_rule(3)(lambda cell, neighbors: level), LINE, 0)

    means = sweep(model, {"level": [1, 2]}, tmp_path)["mean_mean"].isel(time=-1)
    assert means.values.tolist() == [1, 2]


def test_a_sweep_is_not_extended_with_a_rule_that_looks_the_other_way(tmp_path):
    def model(step):
        rule = jaxca.local_rule()(lambda cell, neighbors: neighbors.has(step))
        return jaxca.Model(rule, jaxca.Grid(3, boundary="open"), 0)

    axes = {"initial_density": [0.5]}
    sweep(model(1), axes, tmp_path)
    with pytest.raises(jaxca.InputError, match="the code of the rule has changed"):
        sweep(model(-1), axes, tmp_path, realizations=4)


@pytest.mark.parametrize("constant", [float, np.float32, np.int32, lambda n: np.array([0, n])])
def test_a_constant_that_is_given_back_as_it_is_enters_the_digest(constant):
    def digest(number):
        def function(cell):
            return cell + 1, constant(number)

        return fingerprint("The function", function, np.int32(0), source=function)

    assert digest(1) == digest(1) != digest(2)
