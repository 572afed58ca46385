"""What is known about a sweep's outcomes before any run, which the intervals make use of."""

import numpy as np

from jaxca import observables
from jaxca.comparison.censoring import CENSORED
from jaxca.comparison.estimates import UNLIMITED, Limits
from jaxca.comparison.variance import LEVELS, is_certain
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.kinds import Quantity
from jaxca.simulation.simulator import Simulator
from jaxca.sweeping.endings import SURVIVAL
from jaxca.sweeping.schema import GroupOutcomes, Manifest


def noted(quantities: dict[str, Quantity], random: list[str]) -> GroupOutcomes:
    """What the manifest keeps for a group of points."""
    limits = {name: [str(limit) for limit in item.bounds] for name, item in quantities.items()}
    return {"limits": limits, "random": list(random)}


def redefined(simulator: Simulator) -> list[str]:
    """What may have had another meaning when a store of format 1 was written."""
    assert isinstance(simulator, AutomatonSimulator), "that format held only lattice models"
    planned = simulator.plan
    rule, program = planned.model.rule, planned.program
    names = [
        name
        for name, item in program.observables.items()
        if item.definition(program.transition) > 1
    ]
    if planned.schedule.delay.execution.any() and (rule.counters or rule.drops_stale_decisions):
        names.append("an execution delay of this rule")
    return names


def recalled(manifest: Manifest, group: int, name: str) -> tuple[Limits, np.ndarray, np.ndarray]:
    """A variable's limits in a group of points, where it is certain, and where the time is 0."""
    limits: Limits
    if name not in manifest["variables"]:
        is_curve = name.endswith(SURVIVAL)
        times = np.array(manifest["times"] if is_curve else np.inf)
        limits = (0, 1) if is_curve or name == CENSORED else (0, manifest["times"][-1])
    else:
        times = np.reshape(manifest["times"], (-1, *[1] * len(manifest["variables"][name]["dims"])))
        limits = _limits(manifest, group, name)
    return limits, is_certain(_random_levels(manifest, group), times), np.equal(times, 0)


def _limits(manifest: Manifest, group: int, name: str) -> Limits:
    if "outcomes" in manifest:
        low, high = map(float, manifest["outcomes"][group]["limits"][name])
        return low, high
    # Format 1 gives only the name and the type.
    if manifest["variables"][name]["type"] == "bool":
        return 0, 1
    built_in = observables.BUILT_IN.get(manifest["study"].get(f"meaning of {name}", name))
    return (built_in and built_in.limits) or UNLIMITED


def _random_levels(manifest: Manifest, group: int) -> list[str]:
    if "outcomes" in manifest:
        return manifest["outcomes"][group]["random"]
    # Format 1 tells only where the variance is split. Otherwise any level may be random.
    if manifest["study"]["orders"] is None:
        return list(LEVELS)
    return [level for level, n in zip(LEVELS, manifest["levels"][group], strict=True) if n != 1]
