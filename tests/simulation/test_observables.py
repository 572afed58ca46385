import math

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, moves, rules
from tests.statistics import assert_mean

slow = pytest.mark.slow


@jaxca.local_rule(states=2)
def car(cell, neighbors):
    return moves.hop(5)


@jaxca.local_rule(states=2)
def knight(cell, neighbors):
    return moves.hop(-2, 1)


@jaxca.local_rule(states=2)
def wanderer(cell, neighbors):
    return moves.hop()


@jaxca.local_rule(states=2, fields={"age": 0, "wealth": 0.0})
def walker(cell, neighbors):
    return moves.hop(1)


def final(model, schedule, time, observe, runs=1, **options):
    return jaxca.simulate(model, schedule, time, runs, 0, observe=observe, **options).isel(time=-1)


def test_a_symmetric_walk_has_no_current():
    model = jaxca.Model(rules.Exclusion(0.3, back=0.3), jaxca.Grid(6), initial.ExactCount(3))
    runs = final(model, "with-replacement", 20, ["current", "moves"], 256)
    assert_mean(runs["current"], 0)
    assert runs["moves"].mean() > 10
    assert jaxca.exact(model, "with-replacement").mean("current", 20) == pytest.approx(0, abs=1e-9)


def test_the_exact_current_is_that_of_the_bias():
    model = jaxca.Model(rules.Exclusion(0.1, back=0.5), jaxca.Grid(6), initial.ExactCount(3))
    chain = jaxca.exact(model, "poisson")
    # All arrangements are equally likely, so a site is full and the next empty in 3/6 * 3/5.
    for time in (1.5, math.inf):
        assert chain.mean("current", time) == pytest.approx((0.1 - 0.5) * 0.3)
    assert chain.mean("current", 0) == chain.mean("moves", 0) == 0


@pytest.mark.parametrize(
    ("schedule", "engine"),
    [
        ("fixed-sweep", "sequential"),
        pytest.param("synchronous", "auto", marks=slow),
        pytest.param("random-permutation", "masked", marks=slow),
        pytest.param("gamma:2", "auto", marks=slow),
    ],
)
def test_a_hop_of_five_sites_counts_five(schedule, engine):
    model = jaxca.Model(car, jaxca.Grid(11, radius=5), initial.ExactCount(2))
    runs = final(model, schedule, 7.5, ["current", "moves"], 4, engine=engine)
    assert runs["moves"].min() > 0
    np.testing.assert_allclose(runs["current"], 5 * runs["moves"] / (11 * 7.5))


@slow
@pytest.mark.parametrize("schedule", ["synchronous", jaxca.schedules.Delayed("poisson", 0.5, 0.25)])
def test_between_walls_the_current_is_the_shift_of_the_centre_of_mass(schedule):
    # Here a vacancy can start a swap, and two agents can swap with each other.
    rule = jaxca.local_rule(states=3)(lambda cell, neighbors: moves.swap())
    model = jaxca.Model(rule, jaxca.Grid((3, 4), boundary="open"), initial.ExactCount([2, 3]))
    runs = jaxca.simulate(model, schedule, 3, 8, 0, observe=["current_x", "current_y", "state"])
    for axis in "xy":
        total = ((runs["state"] != 0) * runs[axis]).sum(["x", "y"])
        shift = total - total.isel(time=0)
        assert shift.any()
        np.testing.assert_allclose(runs[f"current_{axis}"] * runs["time"] * 12, shift, atol=1e-12)


@slow
def test_each_axis_has_its_own_current_also_in_the_exact_chain():
    start = np.zeros((5, 3), int)
    start[0, 2] = 1
    model = jaxca.Model(knight, jaxca.Grid((5, 3), [(-2, 1), (0, -1)]), start)
    runs, chain = (
        final(model, "synchronous", 4, ["current_x", "current_y"]),
        jaxca.exact(model, "synchronous"),
    )
    for name, steps in {"current_x": 1, "current_y": -2}.items():
        assert runs[name].item() == pytest.approx(steps / 15)
        assert chain.mean(name, 4) == pytest.approx(steps / 15)


@slow
def test_a_rule_that_moves_along_one_axis_needs_no_direction():
    falling = jaxca.local_rule(states=2)(lambda cell, neighbors: moves.hop(1, 0))
    model = jaxca.Model(falling, jaxca.Grid((4, 4)), initial.ExactCount(1))
    assert final(model, "synchronous", 6, "current")["current"].item() == pytest.approx(1 / 16)


@slow
def test_random_steps_beside_directed_ones_leave_the_direction_as_it_is():
    @jaxca.local_rule(states=2, stochastic=True)
    def drifting(cell, neighbors):
        return [(0.3, moves.hop(1, 0)), (0.7, moves.hop())]

    model = jaxca.Model(drifting, jaxca.Grid((4, 4)), initial.ExactCount(5))
    observe = ["current", "current_x", "current_y"]
    runs = jaxca.simulate(model, "synchronous", 5, 4, seed=0, observe=observe)
    assert runs["current_x"].any()
    assert (runs["current"] == runs["current_y"]).all()


@pytest.mark.parametrize(
    ("rule", "space", "name", "cause"),
    [
        (wanderer, jaxca.Grid((4, 4)), "current", "current_y or current_x"),
        (knight, jaxca.Grid((5, 5), radius=2), "current", "needs a direction"),
        (wanderer, jaxca.Grid(4), "current_y", "has only x"),
        (wanderer, jaxca.Graph([(0, 1)]), "current", "graph has no direction"),
        (rules.Schelling(0.5), jaxca.Grid((4, 4)), "current_x", "anywhere"),
    ],
)
def test_a_current_with_no_meaning_is_refused(rule, space, name, cause):
    model = jaxca.Model(rule, space, initial.ExactCount(1))
    with pytest.raises(jaxca.InputError, match=cause):
        final(model, "poisson", 1, name)


@pytest.mark.parametrize("agents", [64, pytest.param(0, marks=slow)])
def test_the_mean_of_a_field_is_over_the_agents(agents):
    start = {
        "state": (np.arange(256) < agents) * 1,
        "age": np.full(256, 20),
        "wealth": np.where(np.arange(256) < agents, -1.5, 7),
    }
    model = jaxca.Model(walker, jaxca.Grid(256), start)
    runs = final(model, "fixed-sweep", 2, ["mean_age", "mean_wealth", "mean"])
    expected = [20, -1.5, 0.25] if agents else [np.nan, np.nan, 0]
    np.testing.assert_allclose(runs.to_array().values.ravel(), expected)


def test_agreement_has_a_value_at_consensus():
    model = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])
    runs = jaxca.simulate(model, "fixed-sweep", 1, seed=0, observe="agreement")
    assert runs["agreement"].values.tolist() == [[0, 1]]
    assert jaxca.exact(model, "poisson").mean("agreement", 1) == pytest.approx(1 - np.exp(-2))


@pytest.mark.parametrize("boundary", ["fixed", pytest.param("periodic", marks=slow)])
def test_agreement_counts_links_between_real_sites_of_any_number_of_states(boundary):
    start = 100 * np.random.default_rng(0).integers(3, size=(4, 5))
    rule = jaxca.local_rule(states=300)(lambda cell, neighbors: jnp.asarray(cell))
    model = jaxca.Model(rule, jaxca.Grid((4, 5), "von-neumann", boundary=boundary), start)
    wraps = (
        [{"append": start[:1]}, {"append": start[:, :1]}] if boundary == "periodic" else [{}] * 2
    )
    links = np.concatenate([np.diff(start, axis=k, **wraps[k]).ravel() for k in (0, 1)])
    assert final(model, "synchronous", 0, "agreement")["agreement"] == np.mean(links == 0)
