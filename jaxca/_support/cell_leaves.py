"""What each leaf of a cell stands for."""

import re
from functools import cache
from typing import NamedTuple


class CellLeaf(NamedTuple):
    """One number that a cell stores. Its `key` says all of this, so a cell describes itself."""

    field: str
    #: Which component of a vector field it is.
    component: int | None = None
    #: "high" or "low", for a word of a 64-bit field.
    word: str | None = None
    ground: bool = False

    @property
    def column(self) -> str:
        """The name of the one real or whole number to which it belongs, such as traits_0."""
        return self.field if self.component is None else f"{self.field}_{self.component}"

    @property
    def key(self) -> str:
        component = "" if self.component is None else f"[{self.component}]"
        word = "" if self.word is None else f".{self.word}"
        return f"{self.field}{component}{word}{' (ground)' if self.ground else ''}"

    @staticmethod
    @cache
    def of(key: str) -> "CellLeaf":
        parts = re.fullmatch(r"(.*?)(?:\[(\d+)\])?(?:\.(high|low))?( \(ground\))?", key, re.DOTALL)
        assert parts is not None
        return CellLeaf(parts[1], parts[2] and int(parts[2]), parts[3], bool(parts[4]))  # type: ignore[arg-type]
