"""From a list of transitions, of which the first that fits applies, to a decision tree.

A node of the tree stands for the transitions that still fit the sites read so far, each with its
conditions on the other sites. Nodes with the same remainder are worked out once, so the work grows
with the size of the tree and not with the number of neighbourhoods.
"""

import itertools
from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from jaxca.errors import NotSupportedError

#: The most times that a transition is tried on a state. This bounds both time and memory.
MAX_STEPS = 2**24

#: The states that a site may have, as the bits of a number.
Condition = int
#: For each transition that still fits: the number of its remaining conditions, and its next state.
_Candidates = tuple[tuple[int, int], ...]


class TableRow(NamedTuple):
    own: Condition
    neighbors: tuple[Condition, ...]
    next_state: int


class _Partition(NamedTuple):
    """The states, in classes that some conditions do not tell apart."""

    class_of: list[int]
    classes_in: dict[Condition, list[int]]


def decision_tree(rows: list[TableRow], states: int, neighbors: int, any_order: bool) -> np.ndarray:
    """The nodes of a `RuleTree` that reads the site itself and then its neighbours.

    With `any_order`, a transition fits if its conditions hold for some order of the neighbours.
    """
    builder = _TreeBuilder(states, neighbors, any_order)
    # A site that no transition fits stays as it is.
    unchanged = [TableRow(1 << s, (builder.anything,) * neighbors, s) for s in range(states)]
    builder.node(builder.candidates([*rows, *unchanged]), 0)
    return builder.nodes()


class _TreeBuilder:
    def __init__(self, states: int, neighbors: int, any_order: bool) -> None:
        self._states = states
        self._neighbors = neighbors
        self._any_order = any_order
        self.anything = (1 << states) - 1
        #: Each list of conditions that has come up, and its place in that list.
        self._conditions: list[tuple[Condition, ...]] = []
        self._numbers: dict[tuple[Condition, ...], int] = {}
        self._successors: dict[int, list[tuple[Condition, int]]] = {}
        self._partitions: dict[frozenset[Condition], _Partition] = {}
        #: The lists that any sites fit.
        self._certain = {self._number((self.anything,) * n) for n in range(neighbors + 1)}
        self._known: dict[_Candidates, int] = {}
        #: The number of each node, by its depth and its entries. Children come before parents.
        self._nodes: dict[tuple[int, tuple[int, ...]], int] = {}
        self._steps = 0

    def candidates(self, rows: Iterable[TableRow]) -> _Candidates:
        first: dict[int, int] = {}
        for own, around, next_state in rows:
            conditions = (own, *(sorted(around) if self._any_order else around))
            first.setdefault(self._number(conditions), next_state)
        return tuple(first.items())

    def node(self, candidates: _Candidates, depth: int) -> int:
        """The number of the node that decides among these, or after the last site the state."""
        if depth > self._neighbors:
            return candidates[0][1]
        if candidates not in self._known:
            branches, branch_of = self._branches(candidates)
            children = [self.node(rest, depth + 1) for rest in branches]
            entries = tuple(children[branch] for branch in branch_of)
            self._known[candidates] = self._nodes.setdefault((depth, entries), len(self._nodes))
        return self._known[candidates]

    def nodes(self) -> np.ndarray:
        """With the root first."""
        depths, entries = (np.array(part) for part in zip(*self._nodes, strict=True))
        inner = depths < self._neighbors
        entries[inner] = len(entries) - 1 - entries[inner]
        return entries[::-1]

    def _branches(self, candidates: _Candidates) -> tuple[list[_Candidates], list[int]]:
        """What may be left of the candidates after the next site, and which for each state."""
        steps = [(*step, state) for number, state in candidates for step in self._after(number)]
        conditions = frozenset(condition for condition, _, _ in steps)
        if conditions not in self._partitions:
            self._partitions[conditions] = _partition(conditions, self._states)
            self._steps += len(conditions) * self._states
        class_of, classes_in = self._partitions[conditions]
        branches: list[dict[int, int]] = [{} for _ in range(max(class_of) + 1)]
        self._steps += self._states
        for condition, rest, next_state in steps:
            self._steps += len(classes_in[condition])
            for branch in classes_in[condition]:
                branches[branch].setdefault(rest, next_state)
        if self._steps > MAX_STEPS:
            raise NotSupportedError(
                "The table tells so many neighbourhoods apart that its decision tree takes more "
                f"than the limit of {MAX_STEPS:,} steps to build."
            )
        return [self._simplified(branch) for branch in branches], class_of

    def _simplified(self, branch: dict[int, int]) -> _Candidates:
        """In one form for lists that decide alike, as far as that is easy to see."""
        reachable = []
        for candidate in branch.items():
            reachable.append(candidate)
            if candidate[0] in self._certain:
                break
        # The last one always fits, so those just before it with the same result make no difference.
        while len(reachable) > 1 and reachable[-2][1] == reachable[-1][1]:
            del reachable[-2]
        runs = itertools.groupby(reachable, itemgetter(1))
        return tuple(candidate for _, run in runs for candidate in sorted(run))

    def _after(self, number: int) -> list[tuple[Condition, int]]:
        """Each condition that the next site may meet, with those that then remain."""
        if number not in self._successors:
            conditions = self._conditions[number]
            is_neighbor = len(conditions) <= self._neighbors
            found = self._successors[number] = []
            for met in set(conditions) if self._any_order and is_neighbor else conditions[:1]:
                place = conditions.index(met)
                rest = self._number(conditions[:place] + conditions[place + 1 :])
                found.append((met, rest))
        return self._successors[number]

    def _number(self, conditions: tuple[Condition, ...]) -> int:
        if conditions not in self._numbers:
            self._numbers[conditions] = len(self._conditions)
            self._conditions.append(conditions)
        return self._numbers[conditions]


def _partition(conditions: frozenset[Condition], states: int) -> _Partition:
    numbers: dict[tuple[Condition, ...], int] = {}
    met = (tuple(c for c in conditions if c >> state & 1) for state in range(states))
    class_of = [numbers.setdefault(those, len(numbers)) for those in met]
    classes_in: dict[Condition, list[int]] = {condition: [] for condition in conditions}
    for those, number in numbers.items():
        for condition in those:
            classes_in[condition].append(number)
    return _Partition(class_of, classes_in)
