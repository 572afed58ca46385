"""How often a chain is expected to be in each state, before it first leaves a set of them."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jaxca.errors import NotSupportedError
from jaxca.markov.steps import Step

ACCURACY = 1e-9
# Past this many states, elimination takes minutes.
_MAX_ELIMINATED = 2048
_EPSILON = np.finfo(float).eps


def expected_visits(step: Step, inside: np.ndarray, distribution: np.ndarray) -> np.ndarray:
    """Visits at the starts of steps. Every state `inside` must be left in the end."""
    (states,) = np.nonzero(inside)
    visits, source = np.zeros(step.size), distribution[states]
    if not source.any():
        return visits

    def within(move: Callable[[np.ndarray], np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
        def net(values: np.ndarray) -> np.ndarray:
            whole = np.zeros(step.size)
            whole[states] = values
            return values - move(whole)[states]

        return net

    if step.matrix is not None and step.matrix.nnz == step.size:
        # One successor each: factors stay sparse, whereas iterations would have to walk every path.
        net = sparse.eye_array(len(states)) - step.matrix[states][:, states]
        visits[states] = linalg.spsolve(net.T.tocsc(), source)
        return visits

    visits[states], residual = _iterate(
        within(lambda distribution: step.forward(distribution).distribution), source, 1e-14
    )
    # What is left over acts as a further start, which adds at most the longest expected stay.
    stays, slack = _iterate(within(step.backward), np.ones(len(states)), 1e-6)
    slack = np.abs(slack).max()
    total = np.abs(visits).sum()
    left_over = np.abs(residual).sum() + _EPSILON * total
    error = np.inf if slack > 0.5 else left_over * max(stays.max() / (1 - slack) / total, 1)
    if error <= ACCURACY:
        return np.maximum(visits, 0)
    if len(states) <= _MAX_ELIMINATED:
        visits[states] = _eliminate(step, inside, source)
        return visits
    if not error <= 1e-3:
        raise NotSupportedError(
            f"Some of these {len(states):,} configurations are left too rarely for their long-run "
            "distribution to be found in double precision. That limit does not apply up to "
            f"{_MAX_ELIMINATED:,}, nor to the distribution at a finite time."
        )
    warnings.warn(
        f"Some configurations are left so rarely that this result is only known to {error:.0e}.",
        stacklevel=2,
    )
    return np.maximum(visits, 0)


def _iterate(
    net: Callable[[np.ndarray], np.ndarray], source: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """A solution and its residual, refined for as long as that helps."""
    size = len(source)
    operator = linalg.LinearOperator((size, size), net, dtype=float)
    goal = tolerance * np.linalg.norm(source)
    solution, residual = np.zeros(size), source
    while (norm := np.linalg.norm(residual)) > max(goal, _EPSILON * np.linalg.norm(solution)):
        length = min(size, 300, 2**26 // size)
        change, _ = linalg.gmres(
            operator, residual, rtol=1e-8, atol=goal, restart=length, maxiter=1
        )
        left = source - net(solution + change)
        if not np.linalg.norm(left) < 0.9 * norm:
            break
        solution, residual = solution + change, left
    return solution, residual


def _eliminate(step: Step, inside: np.ndarray, source: np.ndarray) -> np.ndarray:
    """State reduction (Grassmann, Taksar and Heyman), which never subtracts and so stays exact."""
    size = len(source)
    # Column 0 is the outside, and row 0 the start.
    chain = np.zeros((size + 1, size + 1))
    chain[0, 1:] = source
    for row, state in zip(chain[1:], np.flatnonzero(inside), strict=True):
        distribution = step.forward((np.arange(step.size) == state) * 1.0).distribution
        row[0], row[1:] = distribution[~inside].sum(), distribution[inside]
    for last in range(size, 0, -1):
        chain[:last, last] /= chain[last, :last].sum()
        chain[:last, :last] += chain[:last, last, None] * chain[last, :last]
    visits = np.ones(size + 1)
    for last in range(1, size + 1):
        visits[last] = visits[:last] @ chain[:last, last]
    return visits[1:]
