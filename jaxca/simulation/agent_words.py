"""A schedule of an agent model, in the words that results carry."""

from collections.abc import Sequence

from jaxca.agents.layout import GLOBALS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.engines.compiled.agents.engine import AgentProblem
from jaxca.schedules.attributes import Attribute, Conflicts
from jaxca.schedules.populations import ORDERS, AgentProcess


def schedule_in_words(model: AgentModel, processes: Sequence[AgentProcess]) -> str:
    """`processes` has one for each stage, or just one for a model with no stages."""
    stages = list(zip(model.stages, processes, strict=False))
    each = {own.describe() for stage, own in stages if stage.table != GLOBALS}
    if len(each) > 1:
        sentences = [
            f"Stage {number} ({stage.name}): {own.describe()}"
            for number, (stage, own) in enumerate(stages, 1)
            if stage.table != GLOBALS
        ]
    else:
        sentences = [("In each stage in turn: " if len(stages) > 1 else "") + own for own in each]
    tables = {stage.table for stage in model.stages}
    if PATCHES in tables:
        sentences.append("Patches act as agents do, with their numbers as the order of birth.")
    if GLOBALS in tables:
        sentences.append("A stage of globals runs once in each time unit.")
    if model.events is not None:
        sentences.append(
            f"Agents with scheduled events at one moment {ORDERS[processes[0].order]}."
        )
    return " ".join(sentences)


def conflicts_in_words(problem: AgentProblem) -> str:
    """Empty if no claims can meet."""
    stages = zip((*problem.model.stages, problem.model.events), problem.processes, strict=True)
    policies = [
        policy_in_words(own.conflicts)
        for stage, own in stages
        if stage and own.order == "together" and problem.turns(stage, 0, own).can_conflict
    ]
    if len(set(policies)) > 1:
        return f"Simultaneous claims {', and in a later stage they '.join(policies)}."
    return f"Simultaneous claims {policies[0]}." if policies else ""


def policy_in_words(conflicts: Conflicts) -> str:
    if conflicts.policy == "all-lose":
        return "on one thing all fail"
    if isinstance(conflicts.priority, Attribute):
        return (
            f"are granted by {conflicts.priority.describe()}, highest first and ties to the older"
        )
    order = "in a random order" if conflicts.policy == "random" else "from the oldest agent down"
    return f"are granted {order}"
