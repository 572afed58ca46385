"""The usual headings of a table of edges, whether in a file or in a DataFrame."""

import re
from typing import Any

# Head and tail are not among these, since fields disagree on which of them an edge leaves.
_SOURCE = re.compile(r"(source|src|from|sender|origin)(node)?(id)?|u|i|(node|id|vertex)[1a]")
_TARGET = re.compile(
    r"(target|dst|dest|to|receiver|destination)(node)?(id)?|v|j|(node|id|vertex)[2b]"
)
WEIGHT_HEADINGS = ("weight", "weights", "w", "value", "sign", "rating", "strength", "count")


def heading_key(heading: Any) -> str:
    return re.sub(r"[\W_]", "", heading.lower()) if isinstance(heading, str) else ""


def column_names(row: list[Any]) -> list[Any] | None:
    """The names of the columns, if this row has a heading for each end of an edge."""
    names: list[Any] = [heading_key(cell) or place for place, cell in enumerate(row)]
    for end, pattern in (("source", _SOURCE), ("target", _TARGET)):
        places = [place for place, name in enumerate(names) if pattern.fullmatch(str(name))]
        if not places:
            return None
        names[names.index(end) if end in names else places[0]] = end
    return names
