"""The text of a transition table, with its variables and symmetries spelt out."""

import itertools
import math
import re
from collections.abc import Iterator

from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.io.lines import Lines, at_line, whole
from jaxca.io.rule_files.decision_tree import Condition, TableRow, decision_tree
from jaxca.rules import RuleTree
from jaxca_kernels.halo import Offset

#: The most transitions, once bound variables, rotations and reflections are spelt out.
MAX_ROWS = 2**20

#: The neighbours in the order of a transition: clockwise from north, or west and then east.
_NEIGHBORS: dict[str, tuple[Offset, ...]] = {
    "vonNeumann": ((-1, 0), (0, 1), (1, 0), (0, -1)),
    "Moore": ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)),
    "hexagonal": ((-1, 0), (0, 1), (1, 1), (1, 0), (0, -1), (-1, -1)),
    "oneDimensional": ((-1,), (1,)),
}
_SQUARE = {"reflect_horizontal": (1, True), "rotate4": (4, False), "rotate4reflect": (4, True)}
#: Besides "none" and "permute": the number of rotations, and whether each is also reflected.
_SYMMETRIES = {
    "vonNeumann": _SQUARE,
    "Moore": _SQUARE | {"rotate8": (8, False), "rotate8reflect": (8, True)},
    "hexagonal": {f"rotate{turns}": (turns, False) for turns in (2, 3, 6)}
    | {"rotate6reflect": (6, True)},
    # Swapping two neighbours is half a turn.
    "oneDimensional": {"reflect": (2, False)},
}
_SETTINGS = ("n_states", "neighborhood", "symmetries")


def read(lines: Lines) -> RuleTree:
    """From lines that have no comments and are not empty."""
    settings: dict[str, tuple[int, str]] = {}
    table = None
    for number, line in lines:
        if ":" in line and not _is_variable(line):
            key, _, value = map(str.strip, line.partition(":"))
            with at_line(number):
                key = choice("setting", key, _SETTINGS)
                if settings.setdefault(key, (number, value))[1] != value:
                    # Golly would apply the later one to the earlier transitions too.
                    raise InputError(f"{key} is given again, but a table can have only one.")
            continue
        table = table or _TransitionTable(settings)
        with at_line(number):
            if _is_variable(line):
                table.add_variable(line)
            else:
                table.add_transition(line)
    return (table or _TransitionTable(settings)).tree()


def _is_variable(line: str) -> bool:
    return bool(re.match(r"var\s", line, re.IGNORECASE))


class _TransitionTable:
    def __init__(self, settings: dict[str, tuple[int, str]]) -> None:
        if missing := [key for key in _SETTINGS if key not in settings]:
            raise InputError(f"The table must give {missing[0]} before anything else.")
        number, text = settings["n_states"]
        with at_line(number):
            self._states = whole("n_states", text, 2, 256)
        number, text = settings["neighborhood"]
        with at_line(number):
            neighborhood = choice("neighborhood", text, _NEIGHBORS)
        symmetries = {"none": (1, False), "permute": (1, False)} | _SYMMETRIES[neighborhood]
        number, text = settings["symmetries"]
        with at_line(number):
            symmetry = choice(f"symmetry of the {neighborhood} neighbourhood", text, symmetries)
        self._neighbors = _NEIGHBORS[neighborhood]
        self._any_order = symmetry == "permute"
        self._orders = _orders(len(self._neighbors), *symmetries[symmetry])
        self._variables: dict[str, list[int]] = {}
        self._rows: list[TableRow] = []

    def add_variable(self, line: str) -> None:
        match = re.fullmatch(
            r"...\s+([^\s=,{}]+)\s*(?:=\s*|(?=\{))(\{[^{}]*\}|[^{}]*)[\s,;]*", line
        )
        if not match or not (items := re.findall(r"[^\s,{}]+", match[2])):
            raise InputError(f"Write a variable as in var a={{0,1,2}}, not {line[:40]!r}.")
        states = (state for item in items for state in self._values(item))
        self._variables[match[1]] = list(dict.fromkeys(states))

    def add_transition(self, line: str) -> None:
        entries = re.findall(r"[^\s,]+", line)
        if len(entries) == 1 and line.isdigit() and self._states <= 10:
            entries = list(line)
        if len(entries) != len(self._neighbors) + 2:
            raise InputError(
                f"A transition has {len(self._neighbors) + 2} entries (the cell, its neighbours "
                f"and its next state), but {line[:40]!r} has {len(entries)}."
            )
        *inputs, output = entries
        if len(self._values(output)) > 1 and output not in inputs:
            raise InputError(f"The next state is the variable {output}, which no input has.")
        free = {entry: _condition(self._values(entry)) for entry in inputs}
        for bound in self._bindings(entries):
            own, *around = (1 << bound[e] if e in bound else free[e] for e in inputs)
            state = bound[output] if output in bound else self._values(output)[0]
            for order in self._orders:
                self._rows.append(TableRow(own, tuple(around[place] for place in order), state))

    def _bindings(self, entries: list[str]) -> Iterator[dict[str, int]]:
        """Each choice of states for the variables that occur more than once.

        With symmetries, two choices can fit the same neighbours and give different states. As in
        Golly, the variable whose name sorts first changes fastest.
        """
        repeated = {e for e in entries if e in self._variables and entries.count(e) > 1}
        names = sorted(repeated, reverse=True)
        choices = [self._variables[name] for name in names]
        if len(self._rows) + math.prod(map(len, choices)) * len(self._orders) > MAX_ROWS:
            raise NotSupportedError(
                f"With its bound variables and symmetries spelt out, the table has more than the "
                f"limit of {MAX_ROWS:,} transitions."
            )
        for states in itertools.product(*choices):
            yield dict(zip(names, states, strict=True))

    def _values(self, entry: str) -> list[int]:
        if entry in self._variables:
            return self._variables[entry]
        if not entry.isdigit():
            raise InputError(f"{entry[:40]!r} is neither a state nor a variable defined above.")
        return [whole("A state", entry, 0, self._states - 1)]

    def tree(self) -> RuleTree:
        own = (0,) * len(self._neighbors[0])
        nodes = decision_tree(self._rows, self._states, len(self._neighbors), self._any_order)
        return RuleTree(nodes, (own, *self._neighbors))


def _condition(states: list[int]) -> Condition:
    return sum(1 << state for state in states)


def _orders(count: int, rotations: int, reflected: bool) -> list[list[int]]:
    """The places around a ring of neighbours, under each rotation and reflection."""
    return [
        [(turn + way * place) % count for place in range(count)]
        for way in ((1, -1) if reflected else (1,))
        for turn in range(0, count, count // rotations)
    ]
