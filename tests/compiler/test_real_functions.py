"""Compiled arithmetic on real numbers gives the very bits that XLA gives."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxca_kernels import instants, sampling
from jaxca_kernels.compiler import elementary
from jaxca_kernels.compiler.code import CannotCompile
from tests.compiler.cases import as_kernel, differing

BINARY = ("pow", "atan2", "nextafter")
COMMON = ("exp", "expm1", "log", "log1p", "logistic", "pow")
MATCHED = [name for name in elementary.FUNCTIONS if name not in elementary.WITHDRAWN]
LENGTH = np.uint32([2**30, 0])


def pairs(count):
    """Every pair of edge values, and then numbers of all sizes and of the usual ones."""
    limits = np.finfo(np.float32)
    sizes = [0, limits.smallest_subnormal, 1e-39, limits.tiny, 4e-4, 0.5, 1, 2, 3, 8, 20, 87.4]
    sizes += [88.7, 88.8, 2**24, limits.max, np.inf, np.nan]
    edges = np.array([*itertools.product([*sizes, *np.negative(sizes)], repeat=2)], np.float32).T
    random = np.random.default_rng(1)
    anything = random.integers(0, 2**32, (2, count), np.uint32).view(np.float32)
    usual = [random.uniform(-limit, limit, (2, count)) for limit in (1, 6, 100)]
    return list(np.concatenate([edges, anything, *usual], axis=1, dtype=np.float32))


def positive(arguments, count=2000):
    return list(np.exp(np.random.default_rng(2).uniform(-2, 2, (arguments, count))).astype("f4"))


def of_a_pair(names):
    return {
        name: lambda x, y, name=name: getattr(lax, name)(*(x, y)[: 1 + (name in BINARY)])
        for name in names
    }


def test_the_common_functions_give_xlas_bits():
    assert differing(of_a_pair(COMMON), *pairs(2000)) == []


@pytest.mark.slow
def test_every_function_gives_xlas_bits():
    assert differing(of_a_pair([*MATCHED, "sqrt", "rsqrt", "square"]), *pairs(20_000)) == []


@pytest.mark.slow
def test_they_do_so_with_optimization_off():
    functions = {**of_a_pair(COMMON), "sum of a product": lambda x, y: x * y + x}
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        assert differing(functions, *pairs(2000)) == []
    finally:
        jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.slow
def test_constant_exponents_give_xlas_bits():
    exponents = (-3, -1, 0, 1, 2, 3, 4, 7, -2.0, -1.0, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0)
    functions = {repr(power): lambda x, y, power=power: x**power for power in exponents}
    assert differing(functions, *pairs(2000)) == []


@pytest.mark.slow
def test_arithmetic_is_rewritten_as_xla_rewrites_it():
    functions = {
        "two terms": lambda a, b, c: (a + 0.3) - 0.7,
        "a difference and a term": lambda a, b, c: (0.3 - a) + 0.7,
        "two factors": lambda a, b, c: 0.7 * (a * 0.3),
        "two scaled factors": lambda a, b, c: (a * 0.2) * (b * 0.9),
        "a constant divisor": lambda a, b, c: a / 0.3,
        "a shared divisor": lambda a, b, c: jnp.stack([a, c]) / b,
        "a quotient above": lambda a, b, c: (a / c) / b,
        "a quotient below": lambda a, b, c: a / (b / c),
        "two quotients": lambda a, b, c: (c / a) / (b / a),
        "a root below": lambda a, b, c: a / jnp.sqrt(b),
        "a power below": lambda a, b, c: a / b**c,
        "an exponential below": lambda a, b, c: a / jnp.exp(c),
        "a logistic below": lambda a, b, c: a / jax.nn.sigmoid(c),
        "two exponentials": lambda a, b, c: jnp.exp(a) * jnp.exp(b),
        "a power of an exponential": lambda a, b, c: jnp.exp(a) ** b,
        "the logarithm of an exponential": lambda a, b, c: jnp.log(jnp.exp(a)),
        "the logarithm of a root": lambda a, b, c: jnp.log(jnp.sqrt(a)),
        "a false factor": lambda a, b, c: (a > 1) * jnp.where(b > 1, jnp.inf, -c),
        "functions of constants": lambda a, b, c: a * jnp.exp(np.linspace(-3, 3, 40, dtype="f4")),
        "a factor from outside a loop": lambda a, b, c: lax.fori_loop(
            0, (b * 2).astype(int), lambda _, x, y=a * 0.6: (x * 0.4) * y, c
        ),
    }
    assert differing(functions, *positive(3)) == []


def test_the_waits_and_chances_of_events_give_xlas_bits():
    functions = {
        "wait": lambda words, a, b: instants.span_of(sampling.exponential(*words) / a, LENGTH),
        "halving": lambda words, a, b: sampling.thresholds([a / (a + b), b / (a + b)]),
        "rates": lambda words, a, b: sampling.thresholds(
            [a * (-jnp.expm1(-(a + b)) / (a + b)), jnp.exp(-(a + b))]
        ),
        "share": lambda words, a, b: instants.share_of_step(tuple(words), LENGTH - np.uint32(7)),
    }
    words = np.random.default_rng(3).integers(0, 2**32, (2000, 2), np.uint32)
    assert differing(functions, words, *positive(2)) == []


@pytest.mark.parametrize("name", ["tan", "erf", "atanh", "digamma", *sorted(elementary.WITHDRAWN)])
def test_a_function_that_is_not_matched_is_refused(name):
    with pytest.raises(CannotCompile, match=name):
        as_kernel(of_a_pair([name])[name], *positive(2, 1))


def test_a_function_of_a_float64_is_refused():
    with jax.enable_x64(True), pytest.raises(CannotCompile, match=r"exp on .* float64"):
        as_kernel(jnp.exp, np.ones(1))
