"""`audit`: everything that can be found out about a model's dependence on its schedule."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxca import cells, parameters, streams
from jaxca._support import caching, checks
from jaxca.auditing import attractors, divergence, reads, rule_checks, symmetry
from jaxca.auditing.findings import Finding
from jaxca.auditing.laws import Laws
from jaxca.auditing.opportunities import UpdateCounts
from jaxca.auditing.patches import AuditPatches
from jaxca.auditing.reduced_models import ReducedModels
from jaxca.auditing.result import Audit
from jaxca.comparison.questions import own_axes
from jaxca.comparison.stops import Stops
from jaxca.comparison.study import compare
from jaxca.errors import InputError, NotSupportedError, RunError, reworded
from jaxca.io.log_file import read_log
from jaxca.model import Model
from jaxca.rules import DerivativeRule
from jaxca.simulation import schedule_lists
from jaxca.simulation.kinds import kind_of
from jaxca.simulation.lattice import scalar_headline
from jaxca.simulation.planning import Plan, check_model, plan
from jaxca.simulation.progress import bars
from jaxca.simulation.replay import History, Log, start_of
from jaxca.simulation.tracing import trace
from jaxca.spaces import WellMixed
from jaxca.transitions.outcomes import Lister

# One run is followed event by event for about so many events, within these times.
_TRACED_EVENTS, _TRACED_TIMES = 2**17, (2, 128)
_MOST_MIXED_SITES = 50


@caching.keeping()
def audit(
    model: Model,
    schedules: schedule_lists.Schedules = None,
    time: float | None = None,
    initials: int = 64,
    orders: int = 32,
    seed: int | None = None,
    *,
    log: object = None,
    absorption_time: float | None = None,
    progress: bool = False,
    **options: Any,
) -> Audit:
    """Find what depends on the order of updates, and why. The first schedule is the reference.

    `log` is another program's events from the model's start: a CSV file or a table, with the
    columns `site` and `state`. Runs may take up to `absorption_time` to be absorbed, by default
    ten times `time`. The other arguments are those of `compare`.
    """
    labelled, seed = (
        schedule_lists.labelled(schedules, check_model(model, "audit")),
        streams.resolve_seed(seed),
    )
    if model.rule.stage_names:
        raise NotSupportedError(
            "An audit examines how the events of one rule affect each other, but this model has "
            f"the stages {', '.join(model.rule.stage_names)}. Audit each as a model of its own, "
            "and use compare for the whole."
        )
    if isinstance(model.rule, DerivativeRule):
        raise NotSupportedError(
            f"An audit examines the outcomes of single updates, but {model.rule.describe()} gives "
            "derivatives, whose updates depend on the length of the step. Use compare, which "
            "tells the error of the step from the effect of the order."
        )
    if isinstance(model.space, WellMixed) and model.space.size > _MOST_MIXED_SITES:
        raise NotSupportedError(
            "An audit goes through all that each event reads, which in a well-mixed population is "
            f"every site. It takes at most {_MOST_MIXED_SITES} of them, not {model.space.size:,}. "
            "Audit a smaller population, or use compare."
        )
    if absorption_time is not None:
        absorption_time = float(checks.parameter("absorption_time", absorption_time, 0))
    stops = Stops.of(
        options.get("observe"), options.get("stop_at_absorption", False), options.get("stop_when")
    )
    if axes := own_axes(kind_of(model), stops.observe):
        raise NotSupportedError(
            f"An audit compares distributions of one number a run, but the observable has a value "
            f"at each {' and '.join(axes)}. Use compare, or give a function that reduces the state."
        )
    is_posed = any(options.get(key) is not None for key in ("observe", "claim", "stop_when"))
    if not is_posed and (headline := scalar_headline(model)) != model.rule.headline:
        options["observe"] = headline
    theirs = None if log is None else read_log(log, model)
    plans = {label: plan(model, schedule, "auto") for label, schedule in labelled.items()}
    lister, start = Lister(model), start_of(next(iter(plans.values())), seed)

    def followed(until: int) -> dict[str, History]:
        return {
            label: History(start, Log.of_trace(trace(model, schedule, until, seed), model))
            for label, schedule in labelled.items()
        }

    try:
        study = compare(model, labelled, time, initials, orders, seed, progress=progress, **options)
        end = study.summary.attrs["time"]
        try:
            histories = followed(traced := _traced_time(plans))
        except (RunError, NotSupportedError):
            # A longer run shows more, but the model need only make sense up to `time`.
            histories = followed(traced := min(traced, max(math.floor(end), 1)))
    except RunError as error:
        raise _with_witness(error, lister, start, seed) from error

    reduced_models = ReducedModels(model, lister.rule_info.stochastic or lister.rule_info.moves)
    with bars(progress) as bar:
        report = bar("checks of the rule")
        patches = AuditPatches(lister, next(iter(histories.values())), seed)
        chains = {
            label: reduced_models.chain(label, schedule) for label, schedule in labelled.items()
        }
        closure = rule_checks.closure(patches)
        findings = [
            rule_checks.validity(patches),
            rule_checks.commutation(patches),
            closure,
            symmetry.of_rule(reduced_models),
            attractors.fixed_points(chains, reduced_models),
        ]
        if theirs is not None:
            findings.append(divergence.of_log(lister, History(start, theirs), histories))
        report(1)
        laws = Laws(
            model,
            labelled,
            study,
            {label: c for label, c in chains.items() if c is not None and c.table.model is model},
            4 * initials,
            10 * float(end) if absorption_time is None else absorption_time,
        )
        closes = {}
        for label, planned in plans.items():
            report = bar(f"checks of {label}")
            own = list(_of_run(planned, lister, histories[label], traced))
            fair = any((found.outcome, found.basis) == ("fair", "proved") for found in own)
            closes[label] = fair and not planned.delays
            own.append(symmetry.of_schedule(planned, chains[label], reduced_models))
            own.append(attractors.cycles(label, chains, reduced_models))
            if label != laws.reference:
                proved = (closure.outcome, closure.basis) == ("one closure", "proved")
                same_end = proved and closes[label] and closes[laws.reference]
                own += [
                    divergence.between_schedules(laws.reference, histories, label, model),
                    laws.mean(label),
                    laws.distribution(label),
                    laws.absorption(label, same_end),
                ]
            findings += [dataclasses.replace(found, schedule=label) for found in own]
            report(1)
    given = {"absorption_time": absorption_time, "log": log}
    return Audit(tuple(findings), study, {k: v for k, v in given.items() if v is not None})


def _of_run(planned: Plan, lister: Lister, history: History, time: int) -> Iterator[Finding]:
    decided = reads.decisions(planned, lister, history)
    counts = UpdateCounts(planned, history, time)
    yield reads.who_sees_what(lister, history, decided)
    yield reads.simultaneity(planned)
    yield counts.fairness()
    yield counts.opportunities()
    yield counts.changes(decided)
    yield counts.waits()


def _traced_time(plans: dict[str, Plan]) -> int:
    busiest = max(planned.clock.events / planned.clock.period for planned in plans.values())
    time = int(np.clip(_TRACED_EVENTS / busiest, *_TRACED_TIMES))
    driven = parameters.find(
        [(p.model.rule, p.schedule) for p in plans.values()], parameters.Series
    )
    return min([time, *(max(math.floor(series.end), 1) for series in driven)])


def _with_witness(error: RunError, lister: Lister, start: cells.CellsLike, seed: int) -> InputError:
    """A run that the rule brought down is explained by the smallest case that does so."""
    nothing = Log(np.zeros(0, int), jax.tree.map(lambda array: array[:0], start))
    message = str(error)
    if error.fault is not None and not isinstance(start, cells.Cell):
        patches = AuditPatches(lister, History(start, nothing), seed)
        if witness := rule_checks.witness_of(error.fault, patches):
            message += f" Smallest case: {witness}"
    return reworded(error, message)
