"""The `rng` of a behaviour, and the sets that its queries give."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from jaxca.checking.plain.bits import PlainDraws, Words, threefry
from jaxca.checking.plain.clocks import exponential


def index_from(words: Words, count: int) -> int:
    return (words[0] << 32 | words[1]) * count >> 64


class PlainGenerator:
    """It gives NumPy's scalars, for which ~ means what it does in JAX."""

    def __init__(self, key: Words) -> None:
        self._draws = PlainDraws(key)
        self.words = self._draws.words

    def bernoulli(self, p: float = 0.5) -> np.bool_:
        return np.bool_(self._draws.bernoulli(float(p)))

    def integers(self, low: int, high: int) -> np.int64:
        return np.int64(self._draws.integers(int(low), int(high)))


class PlainMembers:
    def __init__(self, members: list[Any], nobody: Any, is_numbered: bool = False) -> None:
        """In a numbered set, `pick` draws a place in the list."""
        self.members, self._nobody, self._is_numbered = members, nobody, is_numbered

    def where(self, condition: Any) -> Self:
        return type(self)([one for one in self.members if _value(condition, one)], self._nobody)

    def fold(self, visit: Callable[[Any, Any], Any], initial: Any) -> Any:
        return functools.reduce(visit, self.members, initial)

    def count(self) -> np.int64:
        return np.int64(len(self.members))

    def any(self) -> np.bool_:
        return self.count() > 0

    def sum(self, quantity: Any) -> Any:
        zero = 0 * _value(quantity, self._nobody) + np.int64(0)
        return sum(self._values(quantity), zero)

    def mean(self, quantity: Any, default: float = np.nan) -> Any:
        return self.sum(quantity) / self.count() if self.members else np.float64(default)

    def max(self, quantity: Any, default: Any) -> Any:
        return np.max(self._values(quantity) or [default], axis=0)

    def min(self, quantity: Any, default: Any) -> Any:
        return np.min(self._values(quantity) or [default], axis=0)

    def pick(self, rng: PlainGenerator, weights: Any = None) -> Any:
        if weights is not None:
            return self._first_to_fire(weights, rng)
        if not self._is_numbered:
            return self.lowest((), rng)
        place = index_from(rng.words(), len(self.members))
        return self.members[place] if self.members else self._nobody

    def highest(self, quantity: Any, rng: PlainGenerator) -> Any:
        return self._first(quantity, -1, rng)

    def lowest(self, quantity: Any, rng: PlainGenerator) -> Any:
        return self._first(quantity, 1, rng)

    def _values(self, quantity: Any) -> list[Any]:
        return [_value(quantity, member) for member in self.members]

    def _first_to_fire(self, weights: Any, rng: PlainGenerator) -> Any:
        """Each member has an exponential clock, whose rate is its weight."""
        key = rng.words()

        def wait(member: Any) -> float:
            unit_wait = exponential(*threefry(key, member.label, 13))
            return float(unit_wait) / float(_value(weights, member))

        return self.where(lambda member: _value(weights, member) > 0).lowest(wait, rng)

    def _first(self, quantity: Any, sign: int, rng: PlainGenerator) -> Any:
        key, parts = rng.words(), quantity if isinstance(quantity, tuple) else (quantity,)

        def rank(member: Any) -> tuple:
            chance = threefry(key, member.label, 13)
            return [sign * float(_value(part, member)) for part in parts], chance

        return min(self.members, key=rank, default=self._nobody)


def _value(quantity: Any, member: Any) -> Any:
    return getattr(member, quantity) if isinstance(quantity, str) else quantity(member)
