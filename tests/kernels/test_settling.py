"""Loops that must end although a device may add floats in another order each time."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca_kernels import executors

MOST_CALLS = 40


def with_changing_rounding():
    """A function that alters the last bits anew at each call, and the calls made so far."""
    calls = []

    def on_host(values):
        calls.append(None)
        # It gives in at last, so that a loop which waits for equal bits fails and does not hang.
        return values * np.float32(1 + 3e-7 * (len(calls) % 3) * (len(calls) < MOST_CALLS))

    def rounded(values):
        like = jax.ShapeDtypeStruct(values.shape, values.dtype)
        return jax.pure_callback(on_host, like, values, vmap_method="expand_dims")

    return rounded, calls


def test_a_triangular_system_is_solved_in_as_many_terms_as_its_longest_chain():
    matrix = np.tril(np.random.default_rng(0).normal(size=(6, 6)), -1).astype(np.float32)
    given, (rounded, calls) = np.arange(1, 7, dtype=np.float32), with_changing_rounding()
    found = executors.neumann_series(lambda x: rounded(jnp.dot(matrix, x)), jnp.asarray(given))
    np.testing.assert_allclose(found, np.linalg.solve(np.eye(6) - matrix, given), 1e-4)
    assert len(calls) <= 6


def test_a_series_ends_when_it_meets_nan():
    found = executors.neumann_series(lambda x: jnp.roll(x, 1) * jnp.nan, jnp.ones(3))
    assert np.isnan(found).all()


@pytest.mark.parametrize(
    "space",
    [jaxca.Grid(5, boundary="open"), jaxca.Graph(list(itertools.pairwise(range(5))))],
    ids=["grid", "graph"],
)
def test_a_sweep_of_real_fields_ends_with_its_longest_chain(space, monkeypatch):
    @jaxca.local_rule(states=1, fields={"load": 1.0})
    def gather(cell, neighbors):
        return cell.replace(load=cell.load + neighbors.sum("load"))

    rounded, calls = with_changing_rounding()

    def unsteady(improve, *arguments):
        def one_round(guess):
            new = improve(guess)
            return new.replace(load=rounded(new.load))

        return executors.fixed_point(one_round, *arguments)

    monkeypatch.setattr("jaxca.engines.xla.masked.fixed_point", unsteady)
    monkeypatch.setattr("jaxca.engines.xla.base.Executor.sums_are_deterministic", False)
    model = jaxca.Model(gather, space, 0)
    runs = jaxca.simulate(model, "fixed-sweep", 1, seed=0, observe="load", engine="masked")
    np.testing.assert_allclose(runs["load"][0, -1], [2, 4, 6, 8, 9], 1e-5)
    assert len(calls) == 5
