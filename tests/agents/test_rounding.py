"""Real numbers of 32 bits do not distort what a query finds."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import agents, observables

SQUARES = [2, 5, 8, 13, 50]


@pytest.fixture(scope="module")
def found():
    def survey(me, world, rng):
        me.set(mean=world.patches().mean("grass"), total=world.patches().sum("water"))
        me.set(is_endless=world.patches().sum(lambda patch: patch.water / 0) == jnp.inf)
        me.set(near=me.patch.within(me.radius).count())

    def counts(snapshot):
        return snapshot.agents().near

    fields = {"radius": 0.0, "near": 0, "mean": 0.0, "total": 0.0, "is_endless": False}
    model = jaxca.AgentModel(
        {"surveyor": agents.Kind(len(SQUARES), fields, start={"radius": np.sqrt(SQUARES)})},
        survey,
        jaxca.Grid((1000, 1000)),
        patches=agents.Patches({"grass": 101, "water": 0.1}),
        reporters={"near": observables.OnHost(counts, axes={"square": SQUARES})},
    )
    observe = ["near", "mean_mean", "mean_total", "mean_is_endless"]
    return jaxca.simulate(model, "fixed-sweep", 1, observe=observe).isel(realization=0, time=-1)


def test_a_sum_of_a_million_terms(found):
    assert found["mean_mean"] == pytest.approx(101, rel=1e-6)
    assert found["mean_total"] == pytest.approx(1e5, rel=1e-6)
    assert found["mean_is_endless"] == 1


def test_a_radius_that_is_a_square_root_reaches_the_patches_at_that_distance(found):
    distances = np.add.outer(*[np.arange(-9, 10) ** 2] * 2)
    assert found["near"].values.tolist() == [(distances <= square).sum() for square in SQUARES]
