"""The text of a rule tree."""

from jaxca.errors import InputError, choice
from jaxca.io.lines import MAX_LINES, Lines, at_line, whole
from jaxca.rules import RuleTree

_SIDES_AND_SELF = ((-1, 0), (0, -1), (0, 1), (1, 0), (0, 0))
#: The sites in the order in which a tree reads them, by the number of neighbours.
_OFFSETS = {4: _SIDES_AND_SELF, 8: ((-1, -1), (-1, 1), (1, -1), (1, 1), *_SIDES_AND_SELF)}
_LIMITS = {"num_states": (2, 256), "num_neighbors": (4, 8), "num_nodes": (1, MAX_LINES)}


def read(lines: Lines) -> RuleTree:
    """From lines that have no comments and are not empty."""
    settings = _settings([item for item in lines if "=" in item[1]])
    states, neighbors, count = (settings[key] for key in _LIMITS)
    if neighbors not in _OFFSETS:
        raise InputError(f"num_neighbors must be 4 or 8, not {neighbors}.")
    body = [item for item in lines if "=" not in item[1]]
    if len(body) != count:
        raise InputError(f"num_nodes is {count:,}, but the tree has {len(body):,} nodes.")
    levels: list[int] = []
    nodes = []
    for number, line in body:
        with at_line(number):
            first, *words = line.split()
            if len(words) != states:
                raise InputError(f"A node has a level and {states} entries, not {len(words)}.")
            level = whole("The level of a node", first, 1, neighbors + 1)
            if level == 1:
                nodes.append([whole("A state", word, 0, states - 1) for word in words])
            else:
                # The file ends with the root, and a RuleTree begins with it.
                nodes.append([count - 1 - _child(word, level, levels) for word in words])
            levels.append(level)
    if levels[-1] != neighbors + 1:
        raise InputError(f"The last node must be the root, of level {neighbors + 1}.")
    return RuleTree(nodes[::-1], _OFFSETS[neighbors])


def _settings(lines: Lines) -> dict[str, int]:
    settings: dict[str, int] = {}
    for number, line in lines:
        key, _, text = map(str.strip, line.partition("="))
        with at_line(number):
            key = choice("setting", key, _LIMITS)
            value = whole(key, text, *_LIMITS[key])
            if settings.setdefault(key, value) != value:
                raise InputError(f"{key} is given again, but a tree can have only one.")
    if missing := [key for key in _LIMITS if key not in settings]:
        raise InputError(f"The tree does not give {missing[0]}.")
    return settings


def _child(word: str, level: int, levels: list[int]) -> int:
    child = whole("The number of a node", word, 0, MAX_LINES)
    if child >= len(levels) or levels[child] != level - 1:
        raise InputError(f"Node {child} is not an earlier node of level {level - 1}.")
    return child
