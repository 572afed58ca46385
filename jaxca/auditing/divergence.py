"""Where two runs first part, and whether another order or another rule is the cause."""

import numpy as np

from jaxca import cells
from jaxca.auditing.findings import DRAWS, Basis, Finding, counted, listed, not_examined
from jaxca.model import Model
from jaxca.simulation.replay import History, allows, cell_text, pick, same
from jaxca.transitions.outcomes import NOBODY, Lister, Outcomes

# A right program's number of changes is further off than this once in a million logs.
_ERRORS = 5
_ROWS_AT_A_TIME = 2048


def _first_difference(first: History, second: History, model: Model) -> tuple[int, str] | None:
    """The first change in which two logs differ. Idle events, which not all logs have, are skipped.

    Gives the row in the second log and the two changes in words, or None if one log only goes on.
    """
    rows = [np.flatnonzero(history.changed) for history in (first, second)]
    rows = [own[: min(map(len, rows))] for own in rows]
    if first.log.time is not None:
        # Changes that the first log makes at one moment may come in any order.
        moments = first.log.time[rows[0]]
        shuffled = [h.log.site[own] for h, own in zip((first, second), rows, strict=True)]
        rows = [own[np.lexsort((s, moments))] for own, s in zip(rows, shuffled, strict=True)]
    (sites, afters), (other_sites, other_afters) = (
        pick((history.log.site, history.log.after), own)
        for history, own in zip((first, second), rows, strict=True)
    )
    for index in np.flatnonzero((sites != other_sites) | ~same(afters, other_afters, True))[:1]:
        one, other = (
            f"site {model.space.site_name(where[index])} to {cell_text(pick(what, index))}"
            for where, what in ((sites, afters), (other_sites, other_afters))
        )
        return int(rows[1][index]), f"Change {index} sets {other}, and not {one}."
    return None


def between_schedules(
    reference: str, histories: dict[str, History], label: str, model: Model
) -> Finding:
    """Both runs have the same start, rule and noise, so only the order can part them."""
    first, second = histories[reference], histories[label]
    assert first.log.time is not None and second.log.time is not None
    end, sites = max([*first.log.time[-1:], *second.log.time[-1:], 1]), np.arange(model.space.size)
    scope = f"{counted(int(np.ceil(end)), 'time unit')} of one run, with the same start and seed"
    for time in range(1, int(np.ceil(end)) + 1):
        horizons = [h.before_time(np.array(time + 2e-9)) for h in (first, second)]
        theirs, ours = (h.held(sites, n) for h, n in zip((first, second), horizons, strict=True))
        if not (apart := ~same(theirs, ours)).any():
            continue
        # Of the sites that differ, the one whose last event came first.
        last = np.full(len(sites), -1)
        np.maximum.at(last, second.log.site[: horizons[1]], second.rows[: horizons[1]])
        last[last < second.before_time(np.array(time - 1 + 2e-9))] = horizons[1]
        site = int(np.flatnonzero(apart)[np.argmin(last[apart])])
        name, event = model.space.site_name(site), int(last[site])
        cause, figures = f"Site {name} gets no turn and stays at", {"time": float(time)}
        if event < horizons[1]:
            cause = f"Event {event}, at time {second.log.time[event]:.6g}, leaves site {name} at"
            figures["event"] = event
        statement = (
            f"The run parts from that under {reference} by time {time}, at "
            f"{counted(int(apart.sum()), 'site')}."
        )
        witness = f"{cause} {cell_text(pick(ours, site))}, not {cell_text(pick(theirs, site))}."
        return Finding("divergence", "order", statement, "observed", scope, witness, "", figures)
    statement = f"At every whole time the state is the same as under {reference}."
    return Finding("divergence", "same", statement, "observed", scope)


def of_log(lister: Lister, history: History, own: dict[str, History]) -> Finding:
    """Whether another program's events could have come from this rule, in some order."""
    model, log = lister.model, history.log
    if model.rule.uses_rng:
        return not_examined("log", DRAWS)
    if lister.rule_info.pairs:
        return not_examined(
            "log", "A log of sites and states does not show which changes make one pair event."
        )
    scope = f"all {counted(len(history.rows), 'event')} of the log"
    explained = {
        view: _explained(lister, history, horizons, view != "current")
        for view, horizons in _views(history).items()
    }
    if log.time is None and not any(possible.all() for possible, _ in explained.values()):
        explained["old"] = _explained(lister, history, _longest_steps(lister, history), True)
    # The way of reading that gets furthest, or all the way.
    view = max(explained, key=lambda view: np.argmin(np.append(explained[view][0], False)))
    possible, found = explained[view]
    if not possible.all():
        row = int(np.argmin(possible))
        could = {cell_text(pick(found.cell, (row, n))) for n in np.flatnonzero(found.chance[row])}
        statement = (
            "The log comes from another rule or another start: neither current nor old reads "
            "explain it."
        )
        witness = (
            f"Event {row} sets site {model.space.site_name(log.site[row])} to "
            f"{cell_text(pick(log.after, row))}, where this rule gives "
            f"{listed(sorted(could), 'or')}."
        )
        # Without times, where one step ends and the next begins is inferred.
        basis: Basis = "observed" if log.time is None else "proved"
        return Finding("log", "rule", statement, basis, scope, witness, figures={"event": row})
    if witness := _other_odds(lister, history, found):
        statement = "Each event of the log is possible, but not with this rule's probabilities."
        return Finding("log", "rule", statement, "observed", scope, witness)
    differences = {label: _first_difference(ours, history, model) for label, ours in own.items()}
    reads = f"Every event is one that this rule can give, with reads of the {view} state."
    if not lister.rule_info.stochastic and (restless := _restless(lister, history)):
        reads += (
            f" At its end {counted(restless, 'site')} could still change, so if the other program "
            "had come to rest, its rule is another."
        )
    for label, difference in differences.items():
        if difference is None and own[label].changed.any() == history.changed.any():
            statement = f"{reads} Its changes are those under {label}, as far as both runs go."
            return Finding("log", "same", statement, "proved", scope)
    label, (event, witness) = max(
        ((label, found or (0, "")) for label, found in differences.items()), key=lambda x: x[1][0]
    )
    cause = "order or other random numbers" if lister.rule_info.stochastic else "order"
    statement = (
        f"The log is consistent with the same rule in another {cause}. {reads} It follows {label} "
        f"furthest, up to event {event}."
    )
    return Finding("log", "order", statement, "observed", scope, witness, figures={"event": event})


def _views(history: History) -> dict[str, np.ndarray]:
    """What each event may have seen: all before it, or all before its step."""
    log, rows = history.log, history.rows
    views = {"current": rows}
    if log.time is not None:
        views["old"] = history.before_time(log.time)
    # With no times, a step is over when a site comes again, or when the sites start over.
    begins, seen = np.zeros(len(rows), bool), set[int]()
    for row, site in enumerate(log.site.tolist()):
        if site in seen:
            begins[row], seen = True, set()
        seen.add(site)
    starts_over = np.append(False, np.diff(log.site) <= 0)
    for name, marks in (
        ("old (a step lasts until a site repeats)", begins),
        ("old (row by row)", starts_over),
    ):
        views[name] = np.maximum.accumulate(rows * marks)
    return views


def _longest_steps(lister: Lister, history: History) -> np.ndarray:
    """Horizons under which each step goes on for as long as its old state explains the events."""
    log, horizons = history.log, history.rows.copy()
    order, previous = np.argsort(log.site, kind="stable"), np.full(len(horizons), -1)
    again = np.diff(log.site[order]) == 0
    previous[order[1:][again]] = order[:-1][again]
    began = row = 0
    while len(rows := history.rows[row : row + _ROWS_AT_A_TIME]):
        found = history.outcomes(lister, rows, np.full(len(rows), began))
        fits = allows(found, pick(log.after, rows), NOBODY, True) & (previous[rows] < began)
        horizons[rows], row = began, row + int(np.argmin(np.append(fits, False)))
        if row == began:
            break
        began = began if fits.all() else row
    return horizons


def _restless(lister: Lister, history: History) -> int:
    """How many sites could change after the last event."""
    space = lister.model.space
    sites = space.around(acting := np.arange(space.size), lister.model.rule.reach)
    seen, time = history.held(sites, len(history.rows)), history.log.time
    found = lister.list(acting, sites, seen, time=0.0 if time is None else time[-1])
    return int(np.count_nonzero(found.rate.any(1)))


def _explained(
    lister: Lister, history: History, horizons: np.ndarray, together: bool
) -> tuple[np.ndarray, Outcomes]:
    log, rows = history.log, history.rows
    found = history.outcomes(lister, rows, horizons)
    possible = allows(found, log.after, NOBODY, together)
    if lister.rule_info.moves and len(rows) > 1:
        # A move is two rows next to each other, and either may be that of the site that acted.
        early, late = rows[:-1], rows[1:]
        backwards = history.outcomes(lister, late, horizons[early])
        moves = np.zeros(len(early), bool)
        for options, own, other in ((pick(found, early), early, late), (backwards, late, early)):
            left = pick(log.after, own)
            displaced = same(left, cells.on_ground_of(pick(history.before, other), left))
            moves |= displaced & allows(options, pick(log.after, own), log.site[other])
        possible[early] |= moves
        possible[late] |= moves
    return possible, found


def _other_odds(lister: Lister, history: History, found: Outcomes) -> str:
    """For a log with idle events in it, a kind of change that is too common or too rare."""
    if not lister.rule_info.stochastic or lister.rule_info.moves or history.changed.all():
        return ""
    before, after = cells.state_of(history.before), cells.state_of(history.log.after)
    for old, new in np.unique(np.column_stack([before, after]), axis=0)[:256]:
        here = before == old
        chances = (found.chance * (cells.state_of(found.cell) == new)).sum(1)[here]
        seen, spread = np.sum(after[here] == new), np.sqrt(np.abs(np.sum(chances * (1 - chances))))
        if abs(seen - chances.sum()) > _ERRORS * (spread + 1):
            return (
                f"A site in state {old} ends in state {new} in {seen:,} events, where the rule "
                f"expects {chances.sum():,.0f} with a standard error of {spread:.3g}."
            )
    return ""
