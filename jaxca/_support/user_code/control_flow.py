"""Branches and loops of a checked program, rebuilt to carry faults beside their values."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from jaxca._support.user_code.ranges import shape_of
from jaxca._support.user_code.values import Value, anywhere

#: Evaluates a jaxpr with checks.
Body = Callable[[Jaxpr | ClosedJaxpr, Sequence[Value]], list[Value]]
#: Values as JAX can carry them: an array and its faults, if it can have any.
Pairs = list[tuple[Array, Array | None]]


def _cond(equation: JaxprEqn, operands: Sequence[Value], run: Body) -> list[Value]:
    which, *given = operands
    programs = equation.params["branches"]
    each = [_may_fault(lambda program=program: run(program, given)) for program in programs]  # type: ignore[misc]
    faulty = [any(column) for column in zip(*each, strict=True)]
    branches = [lambda program=program: _pairs(run(program, given), faulty) for program in programs]
    results = _values(lax.switch(which.array, branches))
    return [result.with_faults(which.fault) for result in results]


def _while(equation: JaxprEqn, operands: Sequence[Value], run: Body) -> list[Value]:
    params = equation.params
    in_test = params["cond_nconsts"]
    fixed = params["cond_nconsts"] + params["body_nconsts"]

    def test(carry: Sequence[Value]) -> Value:
        return run(params["cond_jaxpr"], [*operands[:in_test], *carry])[0]

    def step(carry: Sequence[Value]) -> list[Value]:
        return run(params["body_jaxpr"], [*operands[in_test:fixed], *carry])

    def goes_on(carry: Pairs) -> Array:
        # A loop whose test has gone wrong might never end.
        answer = test(_values(carry))
        return answer.array if answer.fault is None else answer.array & (answer.fault == 0)

    def advance(carry: Pairs) -> Pairs:
        after = _pairs(step(_values(carry)), faulty)
        if not shape_of(params["cond_jaxpr"].jaxpr.outvars[0]):
            return after
        # Under `vmap`, each entry along the leading axes has a test of its own.
        active = goes_on(carry)

        def chosen(new: Array, old: Array) -> Array:
            mask = lax.broadcast_in_dim(active, new.shape, range(active.ndim))
            return lax.select(mask, new, old)

        return jax.tree.map(chosen, after, carry)

    start = operands[fixed:]
    faulty = _faulty_carries(step, start)
    end = lax.while_loop(lambda carry: jnp.any(goes_on(carry)), advance, _pairs(start, faulty))
    fault = anywhere([test(_values(end))])
    return [result.with_faults(fault) for result in _values(end)]


def _scan(equation: JaxprEqn, operands: Sequence[Value], run: Body) -> list[Value]:
    params = equation.params
    body = getattr(params["jaxpr"], "jaxpr", params["jaxpr"])
    # What is scanned over, or stacked, has one more axis outside than inside. JAX's own record of
    # which operands these are differs between its versions.
    whole = _same_rank(equation.invars, body.invars)
    fixed = whole - _same_rank(equation.outvars, body.outvars)
    start = operands[fixed:whole]
    scanned = operands[whole:]

    def step(carry: Sequence[Value], rows: Pairs) -> list[Value]:
        sliced = [
            Value(row, own.range, fault) for (row, fault), own in zip(rows, scanned, strict=True)
        ]
        return run(params["jaxpr"], [*operands[:fixed], *carry, *sliced])

    def trial(carry: Sequence[Value]) -> list[Value]:
        rows = jax.tree.map(lambda array: jnp.zeros(array.shape[1:], array.dtype), _pairs(scanned))
        return step(carry, rows)[: len(start)]

    def scanned_step(carry: Pairs, rows: Pairs) -> tuple[Pairs, Pairs]:
        results = step(_values(carry), rows)
        return _pairs(results[: len(start)], faulty), _pairs(results[len(start) :])

    faulty = _faulty_carries(trial, start)
    end, stacked = lax.scan(
        scanned_step,
        _pairs(start, faulty),
        _pairs(scanned),
        length=params["length"],
        reverse=params["reverse"],
        unroll=params["unroll"],
    )
    return _values([*end, *stacked])


RULES = {"cond": _cond, "while": _while, "scan": _scan}


def _same_rank(outer: Sequence[Var | Literal], inner: Sequence[Var | Literal]) -> int:
    return sum(len(shape_of(a)) == len(shape_of(b)) for a, b in zip(outer, inner, strict=True))


def _may_fault(compute: Callable[[], list[Value]]) -> list[bool]:
    return [fault is not None for _, fault in jax.eval_shape(lambda: _pairs(compute()))]


def _faulty_carries(
    step: Callable[[list[Value]], list[Value]], start: Sequence[Value]
) -> list[bool]:
    """Which values of a loop can have a fault after any number of rounds."""
    faulty = [value.fault is not None for value in start]
    while True:
        after = jax.eval_shape(lambda carry: _pairs(step(_values(carry))), _pairs(start, faulty))
        grown = [
            before or fault is not None for before, (_, fault) in zip(faulty, after, strict=True)
        ]
        if grown == faulty:
            return faulty
        faulty = grown


def _pairs(given: Sequence[Value], faulty: Sequence[bool] | None = None) -> Pairs:
    """With an array of faults for each value that `faulty` marks, even if it has none."""
    marks = [False] * len(given) if faulty is None else faulty
    return [
        (value.array, value.faults if mark else value.fault)
        for value, mark in zip(given, marks, strict=True)
    ]


def _values(pairs: Pairs) -> list[Value]:
    return [Value.of(array, fault) for array, fault in pairs]
