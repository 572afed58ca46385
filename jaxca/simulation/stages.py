"""What planning a model with stages adds to planning each of its stages."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxca.engines import Problem
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables.running import Accumulators
from jaxca.rules.stages import Stages
from jaxca.transitions.scoring import Scorer


def scorers(model: Model, whole: Scorer | None) -> Iterator[Scorer | None]:
    """For each stage, the scorer of its own parameters, which adds to the score of the whole."""
    assert isinstance(model.rule, Stages)
    leaves = jax.tree.leaves_with_path(model.rule)
    sizes = {jax.tree_util.keystr(path): np.size(leaf) for path, leaf in leaves}
    for number in range(len(model.rule.rules)):
        yield None if whole is None else whole.under(f".rules[{number}]", sizes)


def check(name: str, stage: Problem) -> None:
    """Refuse a schedule that remembers the cells from one of its turns to the next."""
    if stage.delays is not None:
        reason = "what is in transit under its delays would miss the changes that they make"
    elif stage.process.timed_states:
        reason = "the clocks of its states would miss the changes that they make"
    elif stage.transition.rule_info.moves_anywhere and not stage.memoryless:
        reason = "the list of vacancies that its clocks keep would miss the changes that they make"
    else:
        return
    raise NotSupportedError(f"The stage {name} cannot take turns with other stages: {reason}.")


def check_accumulators(accumulators: Accumulators) -> None:
    for name, key in accumulators.keys:
        member = accumulators.members[key]
        if member.needs_times and (member.needs_opportunities or member.needs_moves):
            raise NotSupportedError(
                f"{name} needs the times of single events, but in a model with stages all that "
                "happens in a time unit counts as one moment."
            )
