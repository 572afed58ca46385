"""The Markov chain of a model with stages: the product of a time unit of each."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy import sparse

from jaxca.errors import NotSupportedError
from jaxca.markov.steps import Clocked, Ordered, Step
from jaxca.markov.updates import BlockUpdate

# Each stage's time unit is worked out from every configuration in turn.
_MOST_CONFIGURATIONS = 2**10


def check_size(configurations: int) -> None:
    if configurations > _MOST_CONFIGURATIONS:
        raise NotSupportedError(
            f"exact takes at most {_MOST_CONFIGURATIONS:,} configurations of a model with stages, "
            f"not {configurations:,}. Use a smaller space, or simulate."
        )


def step_of(stages: Sequence[Step], configurations: int) -> Step:
    matrix = sparse.eye_array(configurations, format="csr")
    moves = np.zeros((configurations, 1))
    for stage in stages:
        unit = _time_unit(stage, configurations)
        # A stage in which no agent moves may lack the columns for the displacement.
        width = max(moves.shape[1], unit.moves.shape[1])
        moves = _widened(moves, width) + matrix @ _widened(unit.moves, width)
        matrix = matrix @ unit.matrix
    return Ordered([BlockUpdate(matrix, moves)], [Fraction(1)], Fraction(1))


def _time_unit(step: Step, configurations: int) -> BlockUpdate:
    if step.size != configurations:
        raise NotSupportedError(
            "exact cannot solve a stage that keeps one random order for the whole run, since the "
            "other stages would have to carry that order along. Use simulate."
        )
    if not isinstance(step, Clocked) and 1 % step.period:
        raise NotSupportedError(
            f"A stage has steps of {float(step.period):g} time units, so its turns differ in their "
            "numbers of steps. exact needs a whole number in each. Use simulate."
        )
    passages = [step.advance(start, Fraction(1)) for start in np.eye(configurations)]
    matrix = sparse.csr_array(np.array([passage.distribution for passage in passages]))
    width = max(update.moves.shape[1] for update in step.updates)
    return BlockUpdate(matrix, np.array([np.broadcast_to(p.moves, width) for p in passages]))


def _widened(moves: np.ndarray, width: int) -> np.ndarray:
    return np.pad(moves, [(0, 0), (0, width - moves.shape[1])])
