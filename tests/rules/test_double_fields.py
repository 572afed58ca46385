"""Real fields of 64 bits."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import Field, InputError, NotSupportedError, RunError, schedules
from jaxca.io.log_file import read_log

slow = pytest.mark.slow
FIELDS = {"u": Field(0.0, bits=64)}
START = np.random.default_rng(0).random(5)
RATES = np.linspace(0.1, 0.3, 5)
TABLE = np.array([1 / 3, 1 / 7])


@jaxca.local_rule(states=1, fields=FIELDS)
def diffuse(cell, neighbors, rate=0.1, source=0.01):
    gain = source * 0.7 + jnp.asarray(TABLE)[cell.state]
    return cell.replace(u=cell.u + rate * (neighbors.sum("u") - 2 * cell.u) + gain)


def model_of(rule):
    return jaxca.Model(rule, jaxca.Grid(5, boundary="fixed", outside={"u": 0.1}), {"u": START})


@pytest.mark.parametrize("engine", ["compiled", "masked", pytest.param("sequential", marks=slow)])
def test_all_the_digits_are_those_of_a_loop(engine):
    model = model_of(diffuse.with_parameters(rate=jaxca.PerSite(RATES)))
    observe = ["u", "mean_u", {"squares": lambda cell: jnp.sum(cell.u**2)}]
    runs = jaxca.simulate(model, "fixed-sweep", 3, seed=0, observe=observe, engine=engine)
    u = np.pad(START, 1, constant_values=0.1)
    for site in [*range(1, 6)] * 3:
        u[site] += RATES[site - 1] * (u[site - 1] + u[site + 1] - 2 * u[site]) + 0.007 + 1 / 3
    np.testing.assert_array_equal(runs["u"][0, 0], START)
    expected = {"u": u[1:-1], "mean_u": u[1:-1].mean(), "squares": np.sum(u[1:-1] ** 2)}
    for name, values in expected.items():
        np.testing.assert_allclose(runs[name][0, -1], values, 1e-14, err_msg=name)
    assert not jax.config.read("jax_enable_x64")


@slow
def test_jax_functions_keep_64_bits_on_an_engine_that_has_them():
    def assorted(u):
        v = jnp.stack([u, 1 - u, u * u])
        parts = [jnp.exp(u), jnp.tanh(u), jnp.log1p(u), u**0.3, u**3, u % 0.3, jax.nn.sigmoid(u)]
        parts += [v[jnp.argmax(v)], jnp.sort(v)[1], jnp.cumsum(v)[2], v @ v, jax.nn.logsumexp(v)]
        parts += [v.at[jnp.argmin(v)].set(0.1).sum(), jax.scipy.special.erf(u), jnp.arccos(u)]
        return jnp.stack([*parts, jax.lax.fori_loop(0, 3, lambda _, x: x / 3 + u, 0.1)])

    @jaxca.local_rule(states=1, fields=FIELDS | {"found": Field(np.zeros(16), bits=64)})
    def rule(cell, neighbors):
        return cell.replace(found=assorted(cell.u))

    runs = jaxca.simulate(model_of(rule), "with-replacement", 20, seed=0, observe="found")
    assert "float64" in runs.not_compiled
    with jax.enable_x64(True):
        expected = np.asarray(jax.jit(jax.vmap(assorted))(START.copy()))
    np.testing.assert_allclose(runs["found"][0, -1], expected, 1e-14)


@slow
def test_changes_in_transit_add_up_in_64_bits():
    @jaxca.local_rule(states=1, fields={"u": Field([1.0, 2.0], bits=64)}, counters="u")
    def grow(cell, neighbors):
        return cell.replace(u=cell.u + 2.0**-40)

    late = schedules.Delayed("synchronous", execution=2)
    runs = jaxca.simulate(jaxca.Model(grow, jaxca.Grid(3), 0), late, 7, seed=0, observe="u")
    np.testing.assert_array_equal(runs["u"][0, -1, 0], np.array([1, 2]) + 5 * 2.0**-40)


def test_the_range_is_that_of_64_bits():
    rule = jaxca.local_rule(1, fields=FIELDS)(lambda cell, _: cell.replace(u=cell.u * 1e200))
    runs = jaxca.simulate(model_of(rule), "synchronous", 1, seed=0, observe="u")
    np.testing.assert_array_equal(runs["u"][0, -1], START * 1e200)
    with pytest.raises(RunError, match="field"):
        jaxca.simulate(model_of(rule), "synchronous", 2, seed=0, observe="u")


def test_what_would_lose_digits_or_gradients_is_refused():
    with pytest.raises(NotSupportedError, match="attribute needs a field of 32 bits"):
        jaxca.simulate(model_of(diffuse), "highest-first:u", 1)
    with pytest.raises(NotSupportedError, match="has no gradients"):
        jaxca.check_gradient(model_of(diffuse), "synchronous", "mean_u", "rate", 1, 2, 0)
    with pytest.raises(NotSupportedError, match="has no gradients"):
        jax.grad(lambda u: model_of(diffuse).blank.replace(u=u).u)(1.0)
    with pytest.raises(InputError, match="Only a real field"):
        Field(0, bits=64)


def test_a_table_that_jax_has_rounded_is_never_used():
    table = np.array([1 / 3])
    in_32_bits = jax.make_jaxpr(lambda: jnp.asarray(table))()
    assert in_32_bits.out_avals[0].dtype == np.float32

    @jaxca.local_rule(states=1, fields=FIELDS)
    def rule(cell, neighbors):
        return cell.replace(u=jnp.asarray(table)[cell.state])

    # Whether JAX reuses its copy depends on its version.
    try:
        runs = jaxca.simulate(model_of(rule), "synchronous", 1, seed=0, observe="u")
    except NotSupportedError as error:
        assert "already rounded it to 32 bits" in str(error)
    else:
        assert runs["u"].values[0, -1, 0] == 1 / 3


@slow
def test_a_sweep_and_a_log_keep_the_digits(tmp_path):
    @jaxca.local_rule(states=1, fields={"u": Field([1.0, 3.0], bits=64)})
    def scale(cell, neighbors, factor=0.1):
        return cell.replace(u=cell.u * factor)

    model, axes = jaxca.Model(scale, jaxca.Grid(4), 0), {"factor": [0.1, 0.1 + 1e-12]}
    found = jaxca.sweep(
        model, axes, tmp_path / "sweep", time=1, seed=0, schedule="synchronous", observe="mean_u"
    )
    expected = np.outer(axes["factor"], [1, 3])
    np.testing.assert_allclose(found["mean_u_mean"].isel(time=-1), expected, 1e-15)
    jaxca.save(jaxca.trace(model, "fixed-sweep", 1, seed=0), tmp_path / "log.csv")
    np.testing.assert_allclose(
        read_log(tmp_path / "log.csv", model).after.u[-1], expected[0], 1e-15
    )
