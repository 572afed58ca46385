"""The checks on whole numbers, against Python's own integers and lists."""

import itertools
import operator
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxca._support import faults, user_code

MOST = 2**31 - 1
EDGES = [-MOST - 1, -MOST, -46341, -7, -1, 0, 1, 2, 7, 31, 46340, 46341, MOST - 1, MOST]
TABLE = [3, 1, 4, 1]


def checked(function, *columns, ranges=None, wide=False):
    """The result and the fault for each row of the columns."""

    def one(*numbers):
        def traced():
            pairs = zip(numbers, ranges or (), strict=False)
            return function(*([user_code.in_range(n, *r) for n, r in pairs] or numbers))

        result, fault = user_code.call("It", traced, wide=wide)
        return result, jnp.int32(0) if fault is None else fault

    return jax.device_get(jax.jit(jax.vmap(one))(*(np.array(c, np.int32) for c in columns)))


def plainly(function, *numbers):
    try:
        result = function(*numbers)
    except ZeroDivisionError:
        return None, faults.DIVISION_BY_ZERO
    except IndexError:
        return None, faults.BAD_INDEX
    except OverflowError:
        return None, faults.OVERFLOW
    return (result, 0) if -MOST - 1 <= result <= MOST else (None, faults.OVERFLOW)


def held(number):
    if not -MOST - 1 <= number <= MOST:
        raise OverflowError
    return number


def assert_agrees(traced, plain, rows, **options):
    results, found = checked(traced, *zip(*rows, strict=True), **options)
    for row, result, fault in zip(rows, results, found, strict=True):
        expected, expected_fault = plainly(plain, *row)
        assert fault == expected_fault, row
        assert expected is None or result == expected, row


def added_at(index, amount):
    counts = [0, 0, 5]
    counts[index] = held(counts[index] + amount)
    return counts[2]


def doubled(number, times):
    for _ in range(times):
        number = held(2 * number)
    return number


def table(index):
    return jnp.array(TABLE)[index]


PAIRS = {
    "add": (operator.add,) * 2,
    "subtract": (operator.sub,) * 2,
    "multiply": (operator.mul,) * 2,
    "floor division": (operator.floordiv,) * 2,
    "remainder": (operator.mod,) * 2,
    "negate": (lambda a, b: -a,) * 2,
    "absolute value": (lambda a, b: abs(a),) * 2,
    "cube": (lambda a, b: a**3,) * 2,
    "shift": (lambda a, b: a << (b & 31),) * 2,
    "power": (lambda a, b: a ** (b & 7),) * 2,
    "power past 63": (
        lambda a, b: (a % 5 - 2) ** (64 + (b & 3)),
        lambda a, b: (a % 5 - 2) ** (64 + (b & 3)),
    ),
    "sum": (lambda a, b: jnp.stack([a, b, a]).sum(), lambda a, b: a + b + a),
    "dot": (lambda a, b: jnp.stack([a, b]) @ jnp.array([2, 3]), lambda a, b: 2 * a + 3 * b),
    "index": (lambda a, b: table(a), lambda a, b: TABLE[a]),
    "indices": (lambda a, b: table(jnp.stack([a, b]))[1], lambda a, b: TABLE[b]),
    "take": (lambda a, b: jnp.take(jnp.array(TABLE), a), lambda a, b: TABLE[a]),
    "two indices": (
        lambda a, b: jnp.array([TABLE, TABLE[::-1]])[a, b],
        lambda a, b: [TABLE, TABLE[::-1]][a][b],
    ),
    "scatter": (
        lambda a, b: jnp.array([0, 0, 5]).at[a].add(b)[2],
        lambda a, b: added_at(a, b) if a in (2, -1) else [5, 5, 5][a],
    ),
    "clipped index": (
        lambda a, b: jnp.array(TABLE).at[a & 7].get(mode="clip"),
        lambda a, b: TABLE[min(a & 7, 3)],
    ),
    "filled index": (
        lambda a, b: jnp.array(TABLE).at[a & 7].get(mode="fill", fill_value=9),
        lambda a, b: [*TABLE, 9, 9, 9, 9][a & 7],
    ),
    "dropped write": (
        lambda a, b: jnp.zeros(2, int).at[a & 7].set(1, mode="drop").sum(),
        lambda a, b: int(a & 7 < 2),
    ),
    "bincount": (
        lambda a, b: jnp.bincount(jnp.stack([a, b]) & 7, length=2)[1],
        lambda a, b: (a & 7 == 1) + (b & 7 == 1),
    ),
    "histogram": (
        lambda a, b: jnp.histogram(jnp.stack([a, b]) & 7, 2, (0, 3))[0].sum(),
        lambda a, b: (a & 7 <= 3) + (b & 7 <= 3),
    ),
    "segments": (
        lambda a, b: jax.ops.segment_sum(jnp.ones(2, int), jnp.stack([a, b]), 2)[1],
        lambda a, b: (a == 1) + (b == 1),
    ),
    "filled with NaN": (
        lambda a, b: jnp.isnan(jnp.ones(4).at[a & 7].get(mode="fill", fill_value=jnp.nan)),
        lambda a, b: a & 7 > 3,
    ),
    "scattered product": (lambda a, b: a[None].at[0].multiply(b)[0], operator.mul),
    "scattered difference": (lambda a, b: a[None].at[0].subtract(b)[0], operator.sub),
    "dot of booleans": (
        lambda a, b: (jnp.stack([a, b]) > 0) @ (jnp.stack([a, b]) < 7),
        lambda a, b: 0 < a < 7 or 0 < b < 7,
    ),
    "index under vmap": (lambda a, b: jax.vmap(table)(jnp.stack([a, b]))[1], lambda a, b: TABLE[b]),
    "clipped index under vmap": (
        lambda a, b: jax.vmap(lambda i: jnp.array(TABLE).at[i].get(mode="clip"))(a[None] & 7)[0],
        lambda a, b: TABLE[min(a & 7, 3)],
    ),
    "loop under vmap": (
        lambda a, b: jax.vmap(lambda n: lax.fori_loop(0, n, lambda _, x: 2 * x, a))(
            jnp.stack([b & 15, 20])
        )[0],
        lambda a, b: doubled(a, b & 15),
    ),
    "guard by where": (
        lambda a, b: jnp.where(b > 0, a // b, -1),
        lambda a, b: a // b if b > 0 else -1,
    ),
    "guard by and": (
        lambda a, b: (a >= 0) & (a < 4) & (table(a) == 1),
        lambda a, b: 0 <= a < 4 and TABLE[a] == 1,
    ),
    "guard by a factor": (lambda a, b: (b != 0) * (7 % b), lambda a, b: b and 7 % b),
    "branch": (
        lambda a, b: lax.cond(b > 1, lambda: table(a), lambda: a + b),
        lambda a, b: TABLE[a] if b > 1 else a + b,
    ),
    "loop of fixed length": (
        lambda a, b: lax.fori_loop(0, 16, lambda _, x: 2 * x, a),
        lambda a, b: doubled(a, 16),
    ),
    "loop of traced length": (
        lambda a, b: lax.fori_loop(0, b & 31, lambda _, x: 2 * x, a),
        lambda a, b: doubled(a, b & 31),
    ),
    "jitted helper": (jax.jit(operator.mul), operator.mul),
    "custom derivative": (lambda a, b: jax.nn.relu(a + b), lambda a, b: max(held(a + b), 0)),
    "narrow type": (
        lambda a, b: (a & 255).astype(jnp.uint8) + jnp.uint8(254),
        lambda a, b: held(((a & 255) + 254) << 23) >> 23,
    ),
    "wrapping on purpose": (
        lambda a, b: (a.astype(jnp.uint32) * np.uint32(2654435761) >> 8).astype(jnp.int32),
        lambda a, b: a * 2654435761 % 2**32 >> 8,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_an_operation_gives_what_python_gives_or_its_fault(name):
    assert_agrees(*PAIRS[name], list(itertools.product(EDGES, EDGES)))


def test_a_real_number_that_no_integer_holds_is_a_fault():
    results, found = checked(lambda a, b: (1e6 * a / b).astype(int), [3, 0, 1, 3000], [2, 0, 0, 1])
    assert results[0] == 1_500_000
    assert list(found) == [0, *[faults.NOT_WHOLE] * 3]


def test_a_product_that_goes_straight_to_a_real_number_is_right():
    results, found = checked(lambda a: a * a * a**3 / 2.0, [3, 100_000])
    np.testing.assert_allclose(results, [121.5, 5e24], rtol=1e-6)
    assert not found.any()


def test_what_the_ranges_prove_safe_is_not_checked():
    def function():
        cell, count = (user_code.in_range(jnp.int32(0), 0, most) for most in (4, 8))
        return jnp.arange(45).reshape(5, 9)[(cell + 1) % 5, count] // (count + 1) + 2**count

    assert user_code.call("It", function).fault is None


OPERATIONS = [
    *[(operation,) * 2 for operation in (operator.add, operator.sub, operator.floordiv)],
    *[(operation,) * 2 for operation in (operator.mod, operator.or_, operator.xor)],
    # A sound zero would rightly hide the fault of the other operand, so these leave it out.
    (lambda a, b: (a | 1) * (b | 1),) * 2,
    (lambda a, b: (a | 1) & (b | 1),) * 2,
    (jnp.maximum, max),
    (jnp.minimum, min),
    (lambda a, b: jnp.where(a < b, a, -b), lambda a, b: a if a < b else -b),
    (lambda a, b: jnp.abs(a) + table(b), lambda a, b: held(abs(a)) + TABLE[b]),
    (lambda a, b: (a >> (b & 3)) ** 3,) * 2,
]


def random_expression(generator, depth):
    """As a function for JAX, and as one for Python that raises where JAX would be wrong."""
    if depth == 0:
        pick, constant = generator.randrange(3), generator.choice([-3, 2, 5, 40_000])
        return (
            lambda *inputs: jnp.int32(constant) if pick == 2 else inputs[pick],
            lambda *inputs: constant if pick == 2 else inputs[pick],
        )
    traced, plain = generator.choice(OPERATIONS)
    left, right = (random_expression(generator, depth - 1) for _ in range(2))
    return (
        lambda *inputs: traced(left[0](*inputs), right[0](*inputs)),
        lambda *inputs: held(plain(left[1](*inputs), right[1](*inputs))),
    )


@pytest.mark.parametrize("count", [8, pytest.param(120, marks=pytest.mark.slow)])
def test_no_range_hides_a_fault_in_random_expressions(count):
    generator = random.Random(count)
    for _ in range(count):
        traced, plain = random_expression(generator, generator.choice([2, 3]))
        ranges = [(low, low + 6) for low in generator.choices([-9, -3, 0, 1, 1288], k=2)]
        rows = list(itertools.product(*(range(low, high + 1) for low, high in ranges)))
        results, found = checked(traced, *zip(*rows, strict=True), ranges=ranges)
        for row, result, fault in zip(rows, results, found, strict=True):
            expected, expected_fault = plainly(plain, *row)
            assert bool(fault) == bool(expected_fault), (ranges, row)
            assert expected is None or result == expected, (ranges, row)
