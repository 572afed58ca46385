"""Reading a rule file, and finding the one that a pattern names."""

import re
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from jaxca.errors import InputError, NotSupportedError
from jaxca.io.lines import Lines, naming_errors, numbered, text_in
from jaxca.io.rule_files import tables, trees
from jaxca.rules import RuleTree

#: Before Golly had .rule files, a table or a tree had a file to itself.
SUFFIXES = (".rule", ".table", ".tree")

_READERS = {"TABLE": tables.read, "TREE": trees.read}
# What a file's colours are chosen to go with, for the states that it leaves out.
_BACKGROUND = (48, 48, 48)
_FIRST_AND_LAST = ((255, 0, 0), (255, 255, 0))


def read_rule(path: str | PathLike[str]) -> RuleTree:
    """The rule in one of Golly's .rule files, from its @TABLE or its @TREE.

    It has the file's name, and any names and colours of states. `Grid(shape, rule.neighborhood)`
    is a grid for it.
    """
    path = Path(path).expanduser()
    with naming_errors(path):
        return rule_in(numbered(text_in(path)), path.stem)


def rule_in(lines: Lines, name: str) -> RuleTree:
    sections = _sections(lines)
    kind = next((heading for heading in sections if heading in _READERS), None)
    if kind is None:
        raise InputError("It has no @TABLE and no @TREE, so it does not define a rule.")
    tree = _READERS[kind](sections[kind])
    names = _state_names(sections.get("NAMES", []), tree.states)
    colors = _colors(sections.get("COLORS", []), tree.states)
    return RuleTree(tree.nodes, tree.offsets, name, names, colors)


def _sections(lines: Lines) -> dict[str, Lines]:
    """The lines under each heading, without comments. Only the first of a name counts."""
    sections: dict[str, Lines] = {}
    unheaded: Lines = []
    current = unheaded
    for number, line in lines:
        if heading := re.match(r"@(\w+)", line):
            current = []
            sections.setdefault(heading[1].upper(), current)
        elif content := line.partition("#")[0].strip():
            current.append((number, content))
    if not sections and unheaded:
        return {"TREE" if unheaded[0][1].startswith("num_") else "TABLE": unheaded}
    return sections


def _state_names(lines: Lines, states: int) -> list[str]:
    matches = (re.fullmatch(r"([0-9]{1,3})\s+(.+)", line) for _, line in lines)
    given = {int(match[1]): " ".join(match[2].split()) for match in matches if match}
    given = {state: name for state, name in given.items() if name.isprintable()}
    if not given:
        return []
    names = [given.get(state, f"state {state}") for state in range(states)]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({state})" for state, name in enumerate(names)]


def _colors(lines: Lines, states: int) -> list[list[int]] | None:
    """A line has a state and its colour, or the two ends of a gradient over the live states."""
    colors = np.vstack([_BACKGROUND, np.linspace(*_FIRST_AND_LAST, states - 1)])
    is_given = False
    for _, line in lines:
        leading = re.match(r"([0-9]{1,3}\b[\s,]*)*", line)
        numbers = [min(int(n), 255) for n in re.findall(r"\d+", leading[0] if leading else "")]
        if len(numbers) == 6:
            colors[1:] = np.linspace(numbers[:3], numbers[3:], states - 1)
            is_given = True
        elif len(numbers) >= 4 and numbers[0] < states:
            colors[numbers[0]] = numbers[1:4]
            is_given = True
    return colors.round().astype(int).tolist() if is_given else None


def find(name: str, folders: Sequence[Path]) -> Path | None:
    """The rule file of this name, in the first of the folders that has one.

    The name comes from a pattern file. It is only compared with the names in each folder, and never
    made part of a path, so it cannot lead anywhere else.
    """
    # Golly writes a slash in a rule's name as an underscore in that of its file.
    stem = re.sub(r"[/\\]", "_", name)
    for folder in folders:
        entries = sorted(folder.iterdir())
        for wanted in (stem + suffix for suffix in SUFFIXES):
            # Patterns are shared between systems that do and do not tell capitals apart.
            alike = [entry for entry in entries if entry.name.lower() == wanted.lower()]
            found = [entry for entry in alike if entry.name == wanted] or alike
            if len(found) > 1:
                raise InputError(f"The rule {name} could be {found[0]} or {found[1]}.")
            if found:
                return _inside(found[0], folders)
    return None


def _inside(path: Path, folders: Sequence[Path]) -> Path:
    if not any(path.resolve().is_relative_to(folder.resolve()) for folder in folders):
        raise NotSupportedError(
            f"{path} is a link that leads out of its folder. If you trust it, name it with rule=."
        )
    return path
