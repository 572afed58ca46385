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
    #: As a study file would give it, or a function that makes such a text from the rule.
    initial: str | int | list[int] | Callable[..., str] = "bernoulli:0.5"
    #: Parameters that say the same thing in different ways, so that one replaces the others.
    alternatives: tuple[str, ...] = ()
