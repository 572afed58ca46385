"""Refuse random numbers that every site and every realization would share."""

import dis
import itertools
import random
from collections.abc import Iterator
from types import FunctionType

import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, jaxprs_in_params

from jaxca._support.user_code.references import References
from jaxca.errors import InputError

_DRAWING = {"random_bits", "random_gamma", "threefry2x32", "rng_bit_generator"}
_GENERATOR_MAKERS = {
    *("default_rng", "RandomState", "SystemRandom"),
    *("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"),
}
# Names that the user's own objects may well have, so they count only as members of `random`.
_MEMBERS_OF_RANDOM = {"seed", "Random"}
_WAY_FORWARD = (
    "A rule should return probabilities (stochastic=True) or take (cell, neighbors, rng), and a "
    "behaviour, a start, a sampler or an order should use the key or the rng that it is given. "
    "For a fixed random table, draw it outside the function."
)


def check_keys(what: str, jaxpr: Jaxpr) -> None:
    """Refuse a program that draws with `jax.random`, but never from a key made of its inputs."""
    draws = list(_draws(jaxpr, [True] * len(jaxpr.invars)))
    if draws and not any(draws):
        raise InputError(
            f"{what} draws with jax.random from a fixed key, so every site and realization would "
            f"share one draw. {_WAY_FORWARD}"
        )


def makes_generator(references: References) -> bool:
    """Whether the code makes or seeds a generator, whose state would not show that it was used."""
    if any(item is random.Random or item is np.random.default_rng for item in references.values):
        return True
    return any(
        names & _GENERATOR_MAKERS or (names & _MEMBERS_OF_RANDOM and _uses_member(function))
        for function, names in references.functions.items()
    )


def generator_states(references: References) -> list[object]:
    """The states of the global generators, and of those that the code can reach."""
    states: list[object] = [random.getstate(), repr(np.random.get_state())]
    for item in references.values:
        if type(item) is random.Random:
            states.append(item.getstate())
        elif isinstance(item, np.random.RandomState):
            states.append(repr(item.get_state()))
        elif isinstance(item, np.random.Generator):
            states.append(repr(item.bit_generator.state))
    return states


def frozen_draw(what: str) -> InputError:
    return InputError(
        f"{what} draws Python or NumPy random numbers, or keeps state between calls. It is traced "
        f"once, so every site and realization would share one draw. {_WAY_FORWARD}"
    )


def _uses_member(function: FunctionType) -> bool:
    instructions = itertools.pairwise(dis.get_instructions(function))
    return any(a.argval == "random" and b.argval in _MEMBERS_OF_RANDOM for a, b in instructions)


def _draws(jaxpr: Jaxpr, from_inputs: list[bool]) -> Iterator[bool]:
    """For each draw, whether its key depends on an input."""
    dependent = {variable for variable, mark in zip(jaxpr.invars, from_inputs, strict=True) if mark}
    for equation in jaxpr.eqns:
        marks = [not isinstance(v, Literal) and v in dependent for v in equation.invars]
        if equation.primitive.name in _DRAWING:
            yield marks[0]
        for inner in jaxprs_in_params(equation.params):
            yield from _draws(inner, _passed_on(equation, marks, len(inner.invars)))
        if any(marks):
            dependent.update(equation.outvars)


def _passed_on(equation: JaxprEqn, marks: list[bool], count: int) -> list[bool]:
    # In a loop or a branch, any input may come to affect any other.
    return marks if equation.primitive.name == "jit" else [any(marks)] * count
