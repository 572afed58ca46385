"""Seeded random expressions, each with a plain Python function of the nodes' states."""

import itertools
from typing import Any, NamedTuple

import jaxca
from jaxca.rules import BooleanNetwork


class Expression(NamedTuple):
    text: str
    value: Any
    #: How tightly it binds: 3 for an operand, 2 for &, 1 for |, and 0 if it needs parentheses.
    binding: int = 3


_COUNTS = {
    "all": lambda true, size, bound: true == size,
    "any": lambda true, size, bound: true > 0,
    "maj": lambda true, size, bound: 2 * true > size,
    "sumgt": lambda true, size, bound: true > bound,
    "sumlt": lambda true, size, bound: true < bound,
    "sumis": lambda true, size, bound: true == bound,
}
_OPERATORS = {
    "&": (2, all),
    "|": (1, any),
    "^": (0, lambda values: sum(values) % 2),
    "=>": (0, lambda values: values[0] <= values[1]),
    "<=>": (0, lambda values: values[0] == values[1]),
}


def expression(rng, names, depth):
    """With as few parentheses as the precedence allows, and now and then more."""
    kind = rng.choice(["!", "!", "&", "&", "|", "|", *_OPERATORS, "count"]) if depth else "name"
    if kind == "name" and rng.random() < 0.05:
        constant = rng.randrange(2)
        return Expression(rng.choice([str(constant), str(bool(constant))]), lambda _: constant)
    if kind == "name":
        name = rng.choice(names)
        return Expression(name, lambda state: state[name])
    size = 1 if kind == "!" else 2 if kind in ("=>", "<=>") else rng.randint(2, 4)
    parts = [expression(rng, names, rng.randrange(depth)) for _ in range(size)]

    def values(state):
        return [int(part.value(state)) for part in parts]

    def operands(binding):
        return [
            p.text if p.binding >= binding and rng.random() < 0.9 else f"({p.text})" for p in parts
        ]

    if kind == "!":
        return Expression(f"!{operands(3)[0]}", lambda state: not values(state)[0])
    if kind == "count":
        function, bound = rng.choice(sorted(_COUNTS)), rng.randrange(size + 2)
        arguments = operands(0) + [str(bound)] * function.startswith("sum")
        text = f"{function}({', '.join(arguments)})"
        return Expression(text, lambda state: _COUNTS[function](sum(values(state)), size, bound))
    binding, combined = _OPERATORS[kind]
    text = rng.choice([kind, f" {kind} "]).join(operands(binding or 3))
    return Expression(text, lambda state: combined(values(state)), binding)


def network(rng, size, depth=2, **fixed):
    """A model, and the plain function from a list of states and a site to its next state."""
    names = [f"g{number}" for number in rng.sample(range(size), size)]
    functions = {name: expression(rng, names, depth) for name in names}
    rule = BooleanNetwork({name: item.text for name, item in functions.items()}, **fixed)
    levels = dict.fromkeys(rule.knock_out, 0) | dict.fromkeys(rule.overexpress, 1)

    def following(states, site):
        seen = dict(zip(names, states, strict=True)) | levels
        return levels.get(names[site], int(functions[names[site]].value(seen)))

    return jaxca.Model(rule, rule.graph(), jaxca.initial.Uniform()), following


def configurations(size, states=2):
    return list(itertools.product(range(states), repeat=size))
