"""Whether a schedule, or the rule itself, favours some sites or directions."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from jaxca.auditing.findings import Finding, listed, not_examined
from jaxca.auditing.reduced_models import ReducedModels
from jaxca.errors import NotSupportedError, RunError
from jaxca.markov import building, steps, updates
from jaxca.markov.chain import Chain
from jaxca.schedules.distributions import EventDistribution
from jaxca.simulation.planning import Plan
from jaxca.spaces import Grid, Space

_ROUNDING = 1e-7
_RELABEL, _REVERSE = "relabelling the agents", "reversing the sweep"


def of_rule(reduced_models: ReducedModels) -> Finding:
    """Whether reflecting or rotating a configuration does the same to what follows from it."""
    for table in reduced_models.tables:
        motions = _motions(table.model.space)
        if not motions:
            continue
        try:
            outcomes = enumerate(table.outcomes)
            each = [updates.of_site(table, site, found.chance).matrix for site, found in outcomes]
        except (NotSupportedError, RunError):
            # A fault of the rule has a finding of its own.
            break
        values, broken = _generic(table.size), {}
        for name, source in motions.items():
            image = table.configurations[:, source] @ table.places
            wrong = np.any(
                [
                    np.abs((each[site] @ values)[image] - each[origin] @ values[image]) > _ROUNDING
                    for site, origin in enumerate(source)
                ],
                axis=0,
            )
            if wrong.any():
                number = table.simplest(np.flatnonzero(wrong))
                broken[name] = f"{table.label(number)} and its image {table.label(image[number])}"
        scope = reduced_models.name(table)
        if not broken:
            statement = f"The rule is unchanged by {listed(motions)}."
            return Finding("direction", "symmetric", statement, "proved", scope)
        statement = f"The rule itself has a direction: it is changed by {listed(broken)}."
        witness = f"{next(iter(broken.values()))} do not go on alike."
        return Finding("direction", "has a direction", statement, "proved", scope, witness)
    return not_examined("direction", "There is no small grid on which to reflect the rule.")


def of_schedule(planned: Plan, chain: Chain | None, reduced_models: ReducedModels) -> Finding:
    """Whether it matters to move the schedule over the sites, while the model stays as it is."""
    try:
        events = planned.event_distribution()
    except NotSupportedError as error:
        return not_examined("symmetry", str(error))
    space = planned.model.space
    changes = _changes(space)
    moved = [name for name, change in changes.items() if not change(events).same_as(events)]
    scope = f"the turns of all {space.size:,} sites"
    if not moved:
        statement = (
            f"The schedule treats all sites alike, so {listed(changes, 'or')} changes nothing."
        )
        return Finding("symmetry", "symmetric", statement, "proved", scope)
    witness = _favourite(events, space)
    if chain is not None:
        with suppress(NotSupportedError):
            broken = _broken(chain)
            scope, kept = reduced_models.name(chain.table), [n for n in changes if n not in moved]
            moved = [name for name in moved if name in broken]
            if not moved:
                statement = "The schedule tells sites apart, but that made no difference to a step."
                return Finding("symmetry", "symmetric", statement, "observed", f"{scope}, {_TRIED}")
            witness += (
                f" After {moved[0]}, a step from {broken[moved[0]]} has another distribution."
            )
            unchanged = f" It is not by {listed(kept, 'or')}." if kept else ""
            statement = (
                f"The schedule introduces a priority: the outcome is changed by {listed(moved)}."
            )
            return Finding("symmetry", "priority", statement + unchanged, "proved", scope, witness)
    statement = (
        f"The schedule introduces a priority: it is changed by {listed(moved)}. No small copy of "
        "the model can show how far that changes the outcome."
    )
    return Finding("symmetry", "priority", statement, "proved", scope, witness)


_TRIED = "for each reflection and rotation and one relabelling"


def _broken(chain: Chain) -> dict[str, str]:
    """For each change of the schedule that matters, the simplest configuration to show it."""
    table, values, broken = chain.table, _generic(chain.table.size), {}

    def expected(step: steps.Step) -> np.ndarray:
        # As a rate, since the steps of clocks differ in length.
        copies = np.tile(values, step.size // table.size)
        change = (step.backward(copies) - copies) / float(step.period)
        return change.reshape(-1, table.size)

    own = expected(chain.step)
    for name, change in _changes(table.model.space).items():
        if not change(chain.events).same_as(chain.events):
            wrong = np.abs(expected(building.build(table, change(chain.events))) - own) > _ROUNDING
            if wrong.any():
                broken[name] = table.label(table.simplest(np.flatnonzero(wrong.any(0))))
    return broken


def _changes(space: Space) -> dict[str, Callable[[EventDistribution], EventDistribution]]:
    # One cycle through all sites in a scrambled order leaves no site, and hardly a block, in place.
    cycle = np.random.default_rng(0).permutation(space.size)
    turn, swap = np.roll(cycle, 1)[np.argsort(cycle)], np.arange(space.size)
    swap[cycle[:2]] = cycle[:2][::-1]

    def relabel(events: EventDistribution) -> EventDistribution:
        # What that cycle and a swap within it both keep, every relabelling keeps.
        turned = events.relabelled(turn)
        return events.relabelled(swap) if turned.same_as(events) else turned

    moves = {name: lambda events, s=s: events.relabelled(s) for name, s in _motions(space).items()}
    return {_RELABEL: relabel, **moves, _REVERSE: lambda events: events.reversed()}


def _motions(space: Space) -> dict[str, np.ndarray]:
    """The reflections and rotations that keep a grid as it is, as the origin of each site."""
    if not isinstance(space, Grid):
        return {}
    sites, offsets = np.arange(space.size).reshape(space.shape), np.array(space.offsets)
    candidates = {
        f"reflecting {name}": (np.flip(sites, axis), offsets * (1 - 2 * np.eye(sites.ndim)[axis]))
        for axis, name in enumerate(space.dims)
    }
    axes = list(zip(space.shape, space.boundaries, strict=True))
    if len(axes) > 1 and axes[-1] == axes[-2]:
        turned = np.column_stack([offsets[:, :-2], -offsets[:, -1], offsets[:, -2]])
        candidates["rotating the grid"] = np.rot90(sites, axes=(-2, -1)), turned
    return {
        name: source.ravel()
        for name, (source, moved) in candidates.items()
        if set(map(tuple, moved.astype(int).tolist())) == set(space.offsets)
    }


def _favourite(events: EventDistribution, space: Space) -> str:
    first, relation, second = events.advantage()
    return f"Site {space.site_name(first)} {relation} site {space.site_name(second)}."


def _generic(size: int) -> np.ndarray:
    """A value for each configuration. Only equal distributions give it the same mean."""
    return np.random.default_rng(0).random(size)
