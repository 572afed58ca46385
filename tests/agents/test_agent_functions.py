"""Behaviours can use the real functions under every release of JAX."""

import jax.numpy as jnp
import numpy as np

import jaxca
from jaxca import agents
from jaxca_kernels.compiler import elementary

NAMES = ("sin", "cos", "arctan", "arcsin", "arccos", "sinh", "cosh", "exp2")


def compute(me, world, rng):
    me.set(found=[*(getattr(jnp, name)(me.x) for name in NAMES), jnp.arctan2(me.x, 0.5)])


def test_functions_that_a_release_of_xla_rounds_otherwise(monkeypatch):
    monkeypatch.setattr(elementary, "WITHDRAWN", {"sin", "cos", "atan", "atan2"})
    x = np.linspace(-0.9, 0.9, 7)
    kind = agents.Kind(7, {"x": 0.0, "found": [0.0] * 9}, start={"x": x})
    model = jaxca.AgentModel({"point": kind}, compute)
    table = agents.table(jaxca.simulate(model, "fixed-sweep", times=[1], observe="agents"))
    expected = [*(getattr(np, name)(x) for name in NAMES), np.arctan2(x, 0.5)]
    np.testing.assert_allclose(table.filter(like="found").T, expected, rtol=2e-6, atol=1e-7)
