"""The parameters of a rule with 64-bit fields, which must not be rounded on their way to it."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
from jax import Array

from jaxca import cells, parameters
from jaxca._support import doubles
from jaxca._support.doubles import DoubleWords
from jaxca.parameters import Forcing, PerSite
from jaxca.rules import Rule


class DoubleParameters(NamedTuple):
    """Two trees like the rule, with a word in place of each real number and False elsewhere."""

    high: Any
    low: Any

    @classmethod
    def of(cls, rule: Rule) -> "DoubleParameters":
        # A series is interpolated in 32 bits.
        constant = parameters.substitute(rule, Forcing, lambda _: False)

        def words(place: int) -> Rule:
            return jax.tree.map(
                lambda leaf: eqx.is_inexact_array_like(leaf) and DoubleWords.of(leaf)[place],
                constant,
            )

        return cls(words(0), words(1))

    def put_into(self, rule: Rule, site: Array) -> Rule:
        """`rule` is as the site sees it, with a plain number for each parameter that varies."""

        def of_site(parameter: PerSite) -> Array | bool:
            return parameter.values is not False and cells.read(parameter.values, site)

        def in_full(rounded: object, high: Array | bool, low: Array | bool) -> object:
            return rounded if high is False else DoubleWords(high, low).joined()

        with doubles.precision(True):
            return jax.tree.map(in_full, rule, *parameters.substitute(self, PerSite, of_site))
