"""Snapshots or a log as cases: what a site saw, and what it then did or for how long it did not."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxca import parameters
from jaxca._support import memory
from jaxca.calibration import orders
from jaxca.calibration.data import Snapshots
from jaxca.calibration.rejection import ScheduleRejected
from jaxca.cells import CellsLike
from jaxca.errors import InputError, NotSupportedError
from jaxca.schedules.intensities import EventCounts
from jaxca.schedules.order_probability import OrderProbability
from jaxca.simulation.planning import Analysis
from jaxca.simulation.replay import History, Log, pick, start_of
from jaxca.spaces import Grid
from jaxca.transitions.outcomes import NOBODY


class Cases(NamedTuple):
    acting: np.ndarray
    sites: np.ndarray
    seen: CellsLike
    time: np.ndarray
    #: What the site then held, or where it moved.
    after: CellsLike
    partner: np.ndarray
    #: What the partner then held. None unless the rule has pair events.
    partner_after: CellsLike | None
    #: How often that happened, and in continuous time how long such a view lasted.
    repeats: np.ndarray
    duration: np.ndarray


class ObservedEvents(NamedTuple):
    cases: Cases
    #: What the likelihood is of. Only likelihoods of the same thing can be set against each other.
    subject: str
    #: Whether the rule's rates apply as they are.
    continuous: bool = False
    #: For snapshots, the probability that a site was picked in a step, which they do not show.
    chance: float | None = None
    #: For a log with idle events, the probability of its order and each site's opportunities.
    order: OrderProbability = OrderProbability("nothing")
    counts: EventCounts | None = None


def of_snapshots(data: Snapshots, planned: Analysis, fits_alpha: bool) -> ObservedEvents:
    model, order = planned.model, orders.of_snapshots(planned)
    period, steps = float(planned.clock.period), data.states.shape[1] - 1
    times = period * np.arange(steps + 1) if data.times is None else data.times
    gaps = np.diff(times)
    if not np.allclose(gaps, gaps[0] if fits_alpha else period, rtol=1e-4):
        raise ScheduleRejected(
            f"Snapshots must be one step apart, which is {period:g} time units under "
            f"{planned.schedule.name}, but their gaps go from {gaps.min():g} to {gaps.max():g}."
        )
    acting = np.arange(model.space.size)
    sites = model.space.around(acting, model.rule.reach)
    ticks = [np.searchsorted(np.sort(own), own, "right") / len(own) for own in order.ranks]
    once = np.full(len(acting), NOBODY), None, np.ones(len(acting)), np.zeros(len(acting))
    parts = []
    for run in data.states:
        for old, new, time in zip(run, run[1:], times, strict=False):
            phase = round(time / period) % len(order.ranks)
            ranks = order.ranks[phase]
            seen = np.where(ranks[sites] < ranks[:, None], new[sites], old[sites])
            moments = time + period * ticks[phase]
            parts.append(_merged(Cases(acting, sites, seen, moments, new, *once), planned))
    return ObservedEvents(_merged(_joined(parts), planned), "the snapshots", chance=order.chance)


def of_log(log: Log, planned: Analysis, seed: int) -> ObservedEvents:
    model, transition = planned.model, planned.transition
    process, space = planned.process, model.space
    continuous = transition.conversion in ("forced", "thinned")
    if model.initial.random:
        raise NotSupportedError(
            "A log is replayed from the model's start, so that must not be random."
        )
    if transition.timing is not None:
        raise NotSupportedError(
            "The likelihood of a log is that of exponential waits, so it does not hold where "
            "states have waiting times of their own. Fit the means of observables instead."
        )
    if planned.delays or transition.acceptance or (continuous and transition.forcings):
        raise NotSupportedError(
            "Logs of runs with delays, varying clocks or rates in a series cannot be fitted."
        )
    if log.time is None and (continuous or not process.one_at_a_time or transition.forcings):
        raise ScheduleRejected(f"Under {planned.schedule.name} the log needs a column of times.")
    history = History(start_of(planned, seed), log)
    times = np.zeros(len(log.site)) if log.time is None else log.time
    rows, partner = history.rows, np.full(len(log.site), NOBODY)
    if transition.rule_info.moves:
        if log.partner is None or not process.one_at_a_time or transition.rule_info.moves_anywhere:
            raise NotSupportedError(
                "A log of moves needs a column 'partner', moves to a neighbour, and a schedule "
                "under which one site acts at a time."
            )
        # A move has two rows, of which the first is that of the site that acted.
        partner = log.partner
        rows = rows[(partner < 0) | (np.cumsum(partner >= 0) % 2 == 1)]
    if continuous:
        rows = rows[history.changed[rows] | (partner[rows] >= 0)]
    order = None if continuous else orders.of_log(log, rows, planned)
    horizons = rows if process.one_at_a_time else history.before_time(times[rows])

    def cases(
        acting: np.ndarray,
        horizons: np.ndarray,
        time: np.ndarray,
        after: CellsLike,
        *rest: Any,
    ) -> Cases:
        memory.require(
            64 * len(acting) * (space.max_degree + 1) ** model.rule.reach, "The log", "Shorten it."
        )
        sites = space.around(acting, model.rule.reach)
        seen = history.held(sites, horizons[:, None])
        return _merged(Cases(acting, sites, seen, time, after, *rest), planned)

    ones, after = np.ones(len(rows)), pick(log.after, rows)
    has_pairs = transition.rule_info.pairs
    if has_pairs and log.partner is not None:
        _check_both_rows(log, rows[partner[rows] >= 0])
    theirs = pick(log.after, rows + (partner[rows] >= 0)) if has_pairs else None
    events = cases(
        log.site[rows], horizons, times[rows], after, partner[rows], theirs, ones, 0 * ones
    )
    if order is None:
        acting, since, duration = _spells(history, planned)
        zeros, nobody = np.zeros(len(acting)), np.full(len(acting), NOBODY)
        held = history.held(acting, since)
        theirs = held if has_pairs else None
        waits = cases(acting, since, zeros, held, nobody, theirs, zeros, duration)
        return ObservedEvents(_joined([events, waits]), "the changes and their times", True)
    # A log's times are those of its own steps, whatever α is tried.
    step = np.diff(np.unique(np.append(times, 0))).min(initial=np.inf)
    each = np.bincount(log.site[rows], minlength=space.size)
    counts = EventCounts(each, space.size, float(times[-1]), round(times[-1] / step))
    return ObservedEvents(events, orders.subject(order, planned), order=order, counts=counts)


def _check_both_rows(log: Log, rows: np.ndarray) -> None:
    assert log.partner is not None
    following = np.append(log.site, NOBODY)[rows + 1]
    for row in rows[following != log.partner[rows]][:1]:
        raise InputError(
            f"Event {row} of the log has a partner, so the partner's own row must come next."
        )


def _spells(history: History, planned: Analysis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each spell in which a site's view stayed the same: the site, its horizon and its length."""
    log, space = history.log, planned.model.space
    assert log.time is not None
    rows, width = np.flatnonzero(history.changed), len(history.rows) + 1
    readers = space.around(log.site[rows], planned.model.rule.reach, either_way=True)
    keys = np.union1d(
        readers.astype(np.int64) * width + rows[:, None] + 1, np.arange(space.size) * width
    )
    acting, since = np.divmod(keys, width)
    began = np.append(0.0, log.time)[since]
    ended = np.where(np.append(acting[1:] == acting[:-1], False), np.roll(began, -1), log.time[-1])
    return acting, since, ended - began


def _joined(parts: list[Cases]) -> Cases:
    return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)


def _merged(cases: Cases, planned: Analysis) -> Cases:
    """With the cases that the rule cannot tell apart as one."""
    rule, space = planned.model.rule, planned.model.space
    alike = (
        isinstance(space, Grid)
        and space.boundary == "periodic"
        and not parameters.find(rule, parameters.PerSite)
    )
    way = np.where(cases.partner < 0, -1, np.argmax(cases.sites == cases.partner[:, None], axis=1))
    written = cases.after, cases.partner_after
    columns = [*jax.tree.leaves((cases.seen, written)), way, cases.acting * (not alike)]
    if parameters.find(rule, parameters.Series):
        columns.append(cases.time)
    table = np.ascontiguousarray(np.column_stack(columns), float)
    _, first, group = np.unique(
        table.view(f"V{table.strides[0]}").ravel(), return_index=True, return_inverse=True
    )
    repeats, duration = (np.bincount(group, values) for values in (cases.repeats, cases.duration))
    return pick(cases, first)._replace(repeats=repeats, duration=duration)
