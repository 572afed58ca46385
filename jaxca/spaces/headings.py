"""The usual headings of a table of edges, whether in a file or in a DataFrame."""

import re
from collections.abc import Sequence

from jaxca.errors import InputError

# Head and tail are not among these, since fields disagree on which of them an edge leaves.
_SOURCE = re.compile(r"(source|src|from|sender|origin)(node)?(id)?|u|i|(node|id|vertex)[1a]")
_TARGET = re.compile(
    r"(target|dst|dest|to|receiver|destination)(node)?(id)?|v|j|(node|id|vertex)[2b]"
)
_NUMBERED = re.compile(r"[a-z]{3,}[1a]")
WEIGHT_HEADINGS = ("weight", "weights", "w", "value", "sign", "rating", "strength", "count")


def heading_key(heading: object) -> str:
    return re.sub(r"[\W_]", "", heading.lower()) if isinstance(heading, str) else ""


def column_names(row: Sequence[object]) -> list[str | int] | None:
    """The names of the columns, if this row has a heading for each end of an edge."""
    names: list[str | int] = [heading_key(cell) or place for place, cell in enumerate(row)]
    for end, pattern in (("source", _SOURCE), ("target", _TARGET)):
        places = [place for place, name in enumerate(names) if pattern.fullmatch(str(name))]
        if not places:
            return _with_numbered_pair([heading_key(cell) or n for n, cell in enumerate(row)])
        names[names.index(end) if end in names else places[0]] = end
    return names


def by_position(row: Sequence[object], weight: str | None) -> list[str | int]:
    """The names of columns whose headings do not say which are the ends: those come first.

    That is safe only if nothing else could be an end, as an id or a time before them would be.
    """
    others = [heading_key(cell) or place for place, cell in enumerate(row)][2:]
    known = (*WEIGHT_HEADINGS, heading_key(weight))
    if any(isinstance(name, str) and name not in known for name in others):
        raise InputError(
            f"The headings {', '.join(map(str, row))} do not say which two columns are the ends "
            "of an edge. Head those source and target."
        )
    return ["source", "target", *others]


def _with_numbered_pair(names: list[str | int]) -> list[str | int] | None:
    """The ends may be headed alike, as in person1 and person2, or author_a and author_b."""
    pairs = [
        (names.index(name), names.index(name[:-1] + second))
        for name in filter(_NUMBERED.fullmatch, map(str, names))
        for first, second in ("12", "ab")
        if name.endswith(first) and name[:-1] + second in names
    ]
    if len(pairs) != 1 or len(names) < 3:
        return None
    names[pairs[0][0]], names[pairs[0][1]] = "source", "target"
    return names
