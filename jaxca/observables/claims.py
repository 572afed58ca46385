"""Statements about an observable, such as "density > 0.1"."""

import operator
import re
from collections.abc import Collection
from typing import NamedTuple

from jaxca.errors import InputError

RELATIONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
#: No sample can show that a mean equals a number.
INEQUALITIES = (">", ">=", "<", "<=")


class Claim(NamedTuple):
    """An observable set against a number."""

    observable: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str, relations: Collection[str] = INEQUALITIES) -> "Claim":
        number = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
        spelt = str(text).replace("≥", ">=").replace("≤", "<=")
        # A name may hold a setting, as time_mean:density:after=10 does.
        match = re.fullmatch(rf"\s*([^<>]*?[^<>=!\s])\s*([<>]=?|[=!]=)\s*({number})\s*", spelt)
        if not match or match[2] not in relations:
            raise InputError(
                f"Cannot read the claim {text!r}. Write an observable, one of "
                f"{' '.join(relations)}, and a number, as in 'density > 0.1'."
            )
        return cls(match[1], match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.observable} {self.relation} {self.bound:.15g}"


def alternatives_in(condition: str) -> list[list[str]]:
    """The parts of a condition that "or" joins, each as the claims that "and" joins."""
    alternatives = re.split(r"\s+or\s+", condition.strip(), flags=re.IGNORECASE)
    return [re.split(r"\s+and\s+", own, flags=re.IGNORECASE) for own in alternatives]
