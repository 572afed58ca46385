"""Exact laws of small systems. A process is a function from a state to [(weight, next state)]."""

import numpy as np
from scipy import linalg


def generator(process, start):
    """The states that can be reached, and the matrix of weights between them, less its row sums."""
    states, entries = [tuple(start)], []
    for state in states:
        for weight, following in process(state):
            if weight and tuple(following) not in states:
                states.append(tuple(following))
            if weight:
                entries.append((states.index(state), states.index(tuple(following)), weight))
    matrix = np.zeros((len(states), len(states)))
    for row, column, weight in entries:
        matrix[row, column] += weight
        matrix[row, row] -= weight
    return states, matrix


def law_at(process, start, time):
    states, matrix = generator(process, start)
    return dict(zip(states, linalg.expm(matrix * time)[0], strict=True))


def replaced(state, changes):
    return [changes.get(site, value) for site, value in enumerate(state)]
