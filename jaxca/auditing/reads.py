"""Who sees what: a run's events, checked against the state that the schedule says they read."""

from typing import NamedTuple

import numpy as np

from jaxca.auditing.findings import DRAWS, Finding, counted, not_examined
from jaxca.errors import NotSupportedError
from jaxca.simulation.planning import Plan
from jaxca.simulation.replay import History, allows, pick, same
from jaxca.transitions.outcomes import Lister, Outcomes

_MOST_EVENTS = 2**15
_STATEMENTS = {
    "current": "Each site reads the current state, with every earlier change in it.",
    "old": "Sites that act together all read the state from before any of them changed.",
    "delayed": "Each change is decided on a state that is out of date by the time it takes effect.",
}
_OTHERWISE = {"current": "the state as its time unit began", "old": "the current state"}


class Decisions(NamedTuple):
    """The rows of a log at which a decision shows, and what each could have been."""

    rows: np.ndarray
    found: Outcomes
    view: str


def decisions(planned: Plan, lister: Lister, history: History) -> Decisions | None:
    """None if the log cannot tell what was decided."""
    log = history.log
    assert log.time is not None and log.acted is not None
    observation, execution, own_state_is_current = planned.schedule.delay
    rule = lister.model.rule
    if rule.uses_rng:
        return None
    is_late = execution.any()
    if is_late and (lister.rule_info.moves or rule.fields or rule.counters or not execution.all()):
        return None
    rows = np.flatnonzero(~log.acted if is_late else log.acted)[:_MOST_EVENTS]
    if not len(rows):
        return None
    alone = planned.process.one_at_a_time
    size, sites = planned.model.space.size, log.site[rows]
    age, lag = (np.broadcast_to(delay, size)[sites] for delay in (observation, execution))
    decided = log.time[rows] - lag
    own = rows if alone and not is_late else history.before_time(decided)
    others = np.where(age > 0, history.before_time(decided - age), own)
    if not own_state_is_current:
        own = others
    view = "current" if alone else "old"
    if planned.delays:
        view = "delayed"
    return Decisions(rows, history.outcomes(lister, rows, others, own), view)


def who_sees_what(lister: Lister, history: History, decided: Decisions | None) -> Finding:
    if lister.model.rule.uses_rng:
        return not_examined("reads", DRAWS)
    if decided is None:
        return not_examined("reads", "The log of this run does not show what was decided.")
    (rows, found, view), log, space = decided, history.log, lister.model.space
    assert log.time is not None and log.partner is not None
    scope = f"{counted(len(rows), 'event')} of one run"
    possible = allows(found, pick(log.after, rows), log.partner[rows], view != "current")

    def event(index: np.intp) -> str:
        row = rows[index]
        return f"Event {row} (site {space.site_name(log.site[row])}, time {log.time[row]:.6g})"  # type: ignore[index]

    if not possible.all():
        statement = f"Some events cannot have come from the {view} state, which the schedule names."
        witness = f"{event(np.argmin(possible))}."
        return Finding("reads", "inconsistent", statement, "proved", scope, witness)
    unit_began = history.before_time(np.ceil(log.time[rows]) - 1 + 2e-9)
    other = history.outcomes(lister, rows, unit_began if view == "current" else rows)
    alike = np.isclose(found.chance, other.chance, atol=1e-6) & (found.partner == other.partner)
    if found.pairs is not None:
        alike &= same(found.pairs, other.pairs)  # type: ignore[arg-type]
    matters = ~(alike & (same(found.cell, other.cell) | (found.chance == 0))).all(1)
    otherwise = _OTHERWISE.get(view, _OTHERWISE["old"])
    return Finding(
        "reads",
        view,
        f"{_STATEMENTS[view]} Reading {otherwise} would alter {matters.mean():.1%} of the events.",
        "observed",
        scope,
        f"{event(np.argmax(matters))} is the first." if matters.any() else "",
        figures={"share_altered": float(matters.mean())},
    )


def simultaneity(planned: Plan) -> Finding:
    """Whether sites that can read each other act at the same moment."""
    try:
        often, pair = planned.neighbors_together()
    except NotSupportedError as error:
        return not_examined("neighbors", str(error))
    space = planned.model.space
    scope = f"all {space.size:,} sites"
    if often == "never":
        statement = "No site acts at the same moment as another within its reach."
        return Finding("neighbors", "apart", statement, "proved", scope)
    consequence = "so the outcome can differ from that of any order of single updates"
    if often == "sometimes":
        statement = f"The schedule does not keep neighbours from acting together, {consequence}."
        return Finding("neighbors", "may act together", statement, "proved", scope)
    statement = f"Neighbours act together in every step, {consequence}."
    witness = f"Sites {space.site_name(pair[0])} and {space.site_name(pair[1])}."
    return Finding("neighbors", "together", statement, "proved", scope, witness)
