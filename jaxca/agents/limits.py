"""The values that a parameter of an agent model may take."""

from collections.abc import Callable
from typing import Any, TypeAlias

from jaxca._support import checks
from jaxca.errors import InputError, choice

#: The least and the greatest number, a range of whole numbers, the names to choose from, or a
#: function of the value that raises an error if it is wrong.
Limit: TypeAlias = tuple[float, float] | range | tuple[str, ...] | Callable[[Any], object]


def checked_limit(name: str, limit: Any) -> Limit:
    if callable(limit) or (isinstance(limit, range) and limit.step == 1):
        return limit
    given = tuple(limit) if isinstance(limit, list | tuple) else ()
    is_pair = len(given) == 2 and all(isinstance(end, int | float) for end in given)
    if is_pair or (given and all(isinstance(one, str) for one in given)):
        return given
    raise InputError(
        f"The limits of {name} must be a pair such as (0, 1), a range such as range(1, 10), a list "
        f"of names or a function, not {limit!r}."
    )


def within(name: str, value: Any, limit: Any) -> Any:
    """The value, if the limit allows it. One that is being traced cannot be checked."""
    if limit is None or checks.is_traced(value):
        return value
    if callable(limit):
        limit(value)
        return value
    if isinstance(limit, range):
        return checks.integers(name, checks.parameter(name, value), limit.start, limit.stop - 1)
    if isinstance(limit[0], str):
        return choice(name, value, limit)
    checks.parameter(name, value, *limit)
    return value
