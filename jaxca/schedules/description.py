"""An event process in words that belong to no language. The ODD text renders them."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np


class Phrase(NamedTuple):
    """The key of a text in `reporting/odd/en.toml`, and what fills its blanks.

    A string is shown as it is, an array as its numbers, and a list as "a, b and c".
    """

    key: str
    blanks: Mapping[str, "Blank"] = MappingProxyType({})


class Settings(NamedTuple):
    """Named numbers, which are shown in brackets if there are any."""

    values: Mapping[str, np.ndarray]


Blank = str | np.ndarray | list[str] | Phrase | Settings

#: Each has a sentence, pseudocode and a time unit.
Procedure = Literal[
    "synchronous",
    "alpha",
    "group",
    "sweep",
    "blocks",
    "draws",
    "poisson",
    "thinning",
    "gillespie",
    "renewal",
    "waiting_times",
]


class Description(NamedTuple):
    procedure: Procedure
    #: Who is picked, sentence by sentence.
    selection: tuple[Phrase, ...]
    #: Whether a site can act again before another has acted.
    repeats: tuple[Phrase, ...] = (Phrase("repeats.any"),)
    #: The user's functions and classes that have a part in it.
    code: tuple[Callable[..., object], ...] = ()


#: For an order that only the user's code can give.
OWN_SELECTION = Phrase("selection.own")
