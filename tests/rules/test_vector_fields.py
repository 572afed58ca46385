"""Vector fields, and the values of fields past a fixed edge."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import InputError, initial
from jaxca.reporting.listing.script import Script

slow = pytest.mark.slow
MIXING = np.array([[1, 2, 0], [0, 1, 1], [3, 0, 1]])
START = np.arange(36).reshape(3, 4, 3) % 7


@jaxca.local_rule(states=1, fields={"traits": np.zeros(3, int)})
def mix(cell, neighbors):
    return cell.replace(traits=(MIXING @ cell.traits + neighbors.sum("traits")) % 7)


def swept(start, outside):
    padded = np.empty((5, 6, 3), int)
    padded[:], padded[1:-1, 1:-1] = outside, start
    for y, x in np.ndindex(3, 4):
        box = padded[y : y + 3, x : x + 3]
        box[1, 1] = (MIXING @ box[1, 1] + box.sum((0, 1)) - box[1, 1]) % 7
    return padded[1:-1, 1:-1]


def model_with(start=START, outside=(1, 0, 5)):
    grid = jaxca.Grid((3, 4), boundary="fixed", outside={"traits": outside})
    return jaxca.Model(mix, grid, {"traits": start})


@pytest.mark.parametrize("engine", ["compiled", "masked", pytest.param("sequential", marks=slow)])
def test_a_sweep_gives_what_a_loop_gives(engine):
    observe = ["traits", "mean_traits", "traits_1", {"ends": lambda c: c.traits[0, :, -1]}]
    runs = jaxca.simulate(model_with(), "fixed-sweep", 1, seed=0, observe=observe, engine=engine)
    last, expected = runs.isel(realization=0, time=-1), swept(START, (1, 0, 5))
    assert last["traits"].dims == ("y", "x", "traits_component")
    assert last["mean_traits"].dims == ("traits_component",)
    np.testing.assert_array_equal(last["traits"], expected)
    np.testing.assert_array_equal(last["traits_1"], expected[..., 1])
    np.testing.assert_array_equal(last["ends"], expected[0, :, -1])
    np.testing.assert_allclose(last["mean_traits"], expected.mean((0, 1)))


@slow
def test_a_weighted_sum_on_a_graph():
    @jaxca.local_rule(states=1, fields={"mass": [0.0, 0.0]})
    def gather(cell, neighbors):
        return cell.replace(mass=neighbors.weighted_sum("mass") + neighbors.sum("mass")[::-1])

    weights = np.array([[0, 2, 0.5], [2, 0, 0], [0.5, 0, 0]])
    start = np.arange(6.0).reshape(3, 2)
    graph = jaxca.Graph([(0, 1, 2), (0, 2, 0.5)], weights=True)
    model = jaxca.Model(gather, graph, {"mass": start})
    runs = jaxca.simulate(model, "synchronous", 1, seed=0, observe="mass")
    expected = weights @ start + ((weights > 0) @ start)[:, ::-1]
    np.testing.assert_array_equal(runs["mass"][0, -1], expected)


def test_starts():
    fields = dict.fromkeys(["same", "each", "whole", "coins"], (0.0, 0.0)) | {"left": [1, 2]}
    start = {
        "same_1": 9,
        "same": [3, 4],
        "each": jax.random.uniform,
        "whole": lambda key, shape: jnp.broadcast_to(jnp.arange(2), (*shape, 2)),
        "coins": initial.Bernoulli(0.5),
    }
    rule = jaxca.local_rule(states=1, fields=fields)(lambda cell, neighbors: cell)
    model = jaxca.Model(rule, jaxca.Grid(64), start)
    cell = jaxca.Stepper(model, "synchronous").init(0).state
    for name, expected in {"same": [3, 9], "whole": [0, 1], "left": [1, 2]}.items():
        np.testing.assert_array_equal(getattr(cell, name), np.tile(expected, (64, 1)))
    assert len(np.unique(cell.each)) == 128
    assert set(map(tuple, cell.coins.tolist())) == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_a_listing_and_a_description_keep_the_outside():
    model = model_with()
    script, names = Script(), {}
    parts = ", ".join(map(script.expression, (model.rule, model.space, model.initial)))
    exec(f"import jaxca\n{script.text()}\nagain = jaxca.Model({parts})", names)
    assert names["again"].descriptions() == model.descriptions()
    assert model.space.resized(5).outside_values == model.space.outside_values
    assert model.space.describe() != model_with(outside=1).space.describe()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: model_with(START[..., 0]), "last axis must be for the field's 3 components"),
        (lambda: model_with(outside=[1, 2]), r"outside the grid has shape \(2,\)"),
        (lambda: model_with(outside=0.5), "whole numbers"),
        (lambda: jaxca.Grid(4, outside={"traits": 1}), "needs boundary='fixed'"),
        (lambda: jaxca.local_rule(fields={"m": np.eye(2)}), "one axis"),
        (lambda: jaxca.simulate(model_with(), "highest-first:traits", 1), "is a vector"),
        (lambda: model_with().blank.replace(traits=np.ones(2)), "has 3 components"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()


@slow
def test_gradients_reach_the_components():
    @jaxca.local_rule(states=1, fields={"pair": np.zeros(2)})
    def cross(cell, neighbors, gain=0.5):
        return cell.replace(pair=gain * neighbors.sum("pair")[::-1])

    def first_mean(gain, start):
        model = jaxca.Model(cross.with_parameters(gain=gain), jaxca.Grid(3), {"pair": start})
        return jaxca.expectation(model, "synchronous", "mean_pair", 1, 1, seed=0)[0]

    # The mean is 2 * gain * start[1].
    in_gain, in_start = jax.grad(first_mean, (0, 1))(0.5, jnp.array([1.0, 3.0]))
    np.testing.assert_allclose([in_gain, *in_start], [6, 0, 1], 1e-6)
