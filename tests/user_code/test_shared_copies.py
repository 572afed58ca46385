"""JAX gives all traces one copy of a NumPy array, in the precision of the first."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca._support import user_code


def in_64_bits(function):
    with jax.enable_x64(True):
        return float(user_code.call("The function", function, jnp.ones(())).result)


def in_a_closure(table):
    return lambda: table


def in_a_cache(table):
    return functools.cache(lambda: table.copy())


def in_a_data_array(table):
    labelled = xr.DataArray(table)
    return lambda: labelled.values


@pytest.mark.parametrize("hide", [in_a_closure, in_a_cache, in_a_data_array])
def test_an_ode_refuses_a_rounded_array_however_it_comes_by_it(hide):
    table = hide(np.array([1 / 3, 1]))
    ode = jaxca.ODE(lambda t, y: {"x": jnp.asarray(table())[0]}, {"x": 0.0})
    in_32_bits = jax.make_jaxpr(lambda: jnp.asarray(table()))()
    assert in_32_bits.out_avals[0].dtype == np.float32
    with pytest.raises(jaxca.NotSupportedError, match="already rounded it to 32 bits"):
        jaxca.simulate(ode, "euler:1", 1)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit])
def test_a_rounded_array_is_found_as_a_number_and_in_a_helper(shape, wrap):
    table = np.full(shape, 1 / 3)
    in_32_bits = jax.make_jaxpr(lambda x: x * table)(1.0)
    with pytest.raises(jaxca.NotSupportedError, match="already rounded it to 32 bits"):
        in_64_bits(wrap(lambda x: (x * table).max()))
    del in_32_bits
    assert in_64_bits(lambda x: (x * table.copy()).max()) == 1 / 3


def test_an_array_that_has_32_bits_of_itself_is_accepted(tmp_path):
    double = np.array([1 / 3, 1 / 3])
    single = double.astype(np.float32)
    np.save(tmp_path / "table.npy", single)
    mapped = np.load(tmp_path / "table.npy", mmap_mode="r")
    for read in (
        lambda: single,
        lambda: single[1:],
        lambda: mapped,
        lambda: double.astype(np.float32),
        lambda: jnp.asarray(double, np.float32),
        lambda: np.float32(1 / 3),
    ):
        assert in_64_bits(lambda x, read=read: (x * read()).max()) == float(single[0])


@pytest.mark.parametrize("shape", [(), (2,)])
def test_compiled_code_holds_no_shared_copy(shape):
    table = np.full(shape, 1 / 3)

    def function(x):
        return (x * table).max()

    in_32_bits = jax.jit(lambda x: user_code.call("The function", function, x).result)
    assert in_32_bits(1.0) == np.float32(1 / 3)
    assert in_64_bits(function) == 1 / 3


def test_threads_may_trace_in_both_precisions_as_a_comparison_does():
    table, has_read, finished = np.array([1 / 3, 0]), threading.Event(), threading.Event()

    def lingering(x):
        product = x * table
        has_read.set()
        # The other thread must wait for this trace to end, so this runs out.
        finished.wait(0.3)
        return product.max()

    with ThreadPoolExecutor(1) as pool:
        single = pool.submit(user_code.call, "The function", lingering, jnp.ones(()))
        has_read.wait()
        try:
            assert in_64_bits(lambda x: (x * table).max()) == 1 / 3
        finally:
            finished.set()
    assert single.result().result == np.float32(1 / 3)
