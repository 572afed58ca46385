"""Where a chain is when it first leaves a set of states, however long that takes.

This is far quicker than finding the visits to each state, and its error is simply the probability
that is not accounted for.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from jaxca.errors import NotSupportedError
from jaxca.markov.classes import reach
from jaxca.markov.steps import Step
from jaxca.markov.visits import ACCURACY, expected_visits

_Forward = Callable[[np.ndarray], np.ndarray]

_NEGLIGIBLE = ACCURACY / 1000
# Probability is followed step by step for as long as so many steps halve what is left inside.
_STEPS_TO_HALVE = 64
_ITERATIONS, _ATTEMPTS = 200, 3
# With more states than this, `expected_visits` would take minutes.
_MOST_FOR_VISITS = 2**14


def exit_distribution(step: Step, inside: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The distribution of the first state that is not `inside`. Each of those must be left."""
    outside, moving = start * ~inside, start * inside
    if not moving.any():
        return outside
    forward = _by_jumps(step, inside)
    before = np.inf
    while moving.sum() < before / 2:
        before = moving.sum()
        for _ in range(_STEPS_TO_HALVE):
            moving = forward(moving)
            outside += moving * ~inside
            moving *= inside
            if moving.sum() <= _NEGLIGIBLE:
                return outside

    # What lingers lies in a few slow modes, which a Krylov method finds quickly.
    if (visits := _visits(forward, inside, moving)) is not None:
        return outside + forward(visits) * ~inside
    if inside.sum() > _MOST_FOR_VISITS:
        raise NotSupportedError(
            f"Some of {inside.sum():,} configurations are left too rarely for the probability of "
            "each attractor to be found in double precision."
        )
    reached = reach(lambda marked: step.support.forward(marked).distribution, moving > 0)
    visits = expected_visits(step, inside & reached, moving)
    return outside + step.forward(visits).distribution * ~inside


def _by_jumps(step: Step, inside: np.ndarray) -> _Forward:
    """A step from the states inside. Where it can, it leaves out the waits, which lead nowhere."""
    if step.matrix is None:
        return lambda distribution: step.forward(distribution).distribution
    jumps = step.matrix - sparse.diags_array(step.matrix.diagonal())
    leaving = jumps.sum(1)
    shares = np.divide(1, leaving, out=np.zeros(step.size), where=inside & (leaving > 0))
    transposed = (sparse.diags_array(shares) @ jumps).T
    return lambda distribution: transposed @ distribution


def _visits(forward: _Forward, inside: np.ndarray, source: np.ndarray) -> np.ndarray | None:
    """The expected visits to the states inside, or None if too much stays unaccounted for."""

    def net(visits: np.ndarray) -> np.ndarray:
        return visits - forward(visits) * inside

    operator = linalg.LinearOperator((len(source),) * 2, net, dtype=float)
    visits, residual = np.zeros(len(source)), source
    for _ in range(_ATTEMPTS):
        # SciPy's test for a breakdown takes the right side to have a length of about 1.
        length, missing = np.linalg.norm(residual), np.abs(residual).sum()
        with np.errstate(all="ignore"):
            change, _ = linalg.bicgstab(
                operator, residual / length, rtol=_NEGLIGIBLE / missing, maxiter=_ITERATIONS
            )
            visits = visits + length * change
            residual = source - net(visits)
        left = np.abs(residual).sum()
        if left + np.finfo(float).eps * np.abs(visits).sum() <= ACCURACY:
            return np.maximum(visits, 0)
        if not left < missing / 10:
            break
    return None
