"""The sets of states that a chain ends up in and never leaves."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph

from jaxca.markov.steps import Step


class Closed(NamedTuple):
    states: np.ndarray
    #: Whether each state has one successor, which is then the next in `states`.
    certain: bool


def closed_classes(step: Step, resting: np.ndarray) -> list[Closed]:
    """Every closed class but the `resting` states, each of which is known to be one."""
    support = step.support
    if support.matrix is None:
        return _by_search(support, resting)
    matrix = support.matrix.tocsr()
    _, labels = csgraph.connected_components(matrix, connection="strong")
    rows, columns = matrix.nonzero()
    leaky = labels[rows[labels[rows] != labels[columns]]]
    members = np.flatnonzero(~np.isin(labels, leaky) & ~resting)
    members = members[np.argsort(labels[members], kind="stable")]
    groups = np.split(members, np.flatnonzero(np.diff(labels[members])) + 1) if len(members) else []

    def successors(state: int) -> np.ndarray:
        return matrix.indices[matrix.indptr[state] : matrix.indptr[state + 1]]

    return sorted((_closed(group, successors) for group in groups), key=lambda c: c.states[0])


def reach(move: Callable[[np.ndarray], np.ndarray], marked: np.ndarray) -> np.ndarray:
    """The marked states, and all that repeated moves lead to."""
    newest = marked
    while newest.any():
        newest = (move(newest.astype(float)) > 0) & ~marked
        marked = marked | newest
    return marked


def shortest_period(numbers: np.ndarray) -> tuple[int, ...]:
    """A cycle may come round several times before the schedule does."""
    lengths = (n for n in range(1, len(numbers) + 1) if len(numbers) % n == 0)
    length = next(n for n in lengths if np.all(numbers == np.roll(numbers, n)))
    return tuple(numbers[:length])


def _by_search(support: Step, resting: np.ndarray) -> list[Closed]:
    def ahead(indicator: np.ndarray) -> np.ndarray:
        return support.forward(indicator).distribution

    def only(state: int) -> np.ndarray:
        return np.arange(support.size) == state

    # Whatever can reach a state is in that state's class, or else in no closed class.
    open_ = ~reach(support.backward, resting)
    found, likely = [], open_
    while open_.any():
        state = only(np.flatnonzero(open_ & likely if (open_ & likely).any() else open_)[0])
        likely, behind = reach(ahead, state), reach(support.backward, state)
        if not (likely & ~behind).any():
            members = np.flatnonzero(likely)
            found.append(_closed(members, lambda one: np.flatnonzero(ahead(only(one) * 1.0))))
        open_ = open_ & ~behind
    return sorted(found, key=lambda closed: closed.states[0])


def _closed(members: np.ndarray, successors: Callable[[int], np.ndarray]) -> Closed:
    path = [members[0]]
    while len(following := successors(path[-1])) == 1:
        if following[0] == path[0]:
            return Closed(np.array(path), True)
        path.append(following[0])
    return Closed(members, False)
