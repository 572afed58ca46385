"""The model that a built-in rule's name stands for on the command line and in study files."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple


class Preset(NamedTuple):
    """Defaults for a rule's parameters, its grid and its start. The user may change any of them."""

    name: str
    parameters: Mapping[str, float | str] = MappingProxyType({})
    size: int | tuple[int, ...] = (64, 64)
    neighborhood: str = "moore"
    boundary: str = "periodic"
    #: As a study file would give it, or a function from the rule to such a text or to a start.
    initial: str | int | list[int] | Callable[..., object] = "bernoulli:0.5"
    #: Parameters that say the same thing in different ways, so that one replaces the others.
    alternatives: tuple[str, ...] = ()
    #: Of the neighbourhood, or a function that gives it for the rule.
    radius: int | Callable[..., int] = 1
