"""Take every engine through every case."""

import traceback
from collections.abc import Callable, Mapping, Sequence

import jax

from jaxca.checking.cases import Case
from jaxca.checking.report import CheckReport, TableEntry
from jaxca.checking.trials import Trial, trial_of
from jaxca.engines import Engine
from jaxca.engines.compiled.engine import COMPILED
from jaxca.engines.xla.engines import SPLIT


def check(
    cases: Mapping[str, Case],
    engines: Sequence[Engine],
    announce: Callable[[str], None] = lambda what: None,
) -> CheckReport:
    """`announce` is told what is about to run. An engine that raises does not stop the others."""
    trials = {name: trial_of(case) for name, case in cases.items()}
    entries: dict[tuple[str, str], TableEntry] = {}
    # The compiled engine goes last, as a kernel that faults leaves a GPU unusable in this process.
    for engine in sorted(engines, key=lambda engine: engine is COMPILED):
        for name, trial in trials.items():
            announce(f"{name} on the {engine.name} engine")
            entries[name, engine.name] = _attempt(trial, engine)
    for name, trial in trials.items():
        announce(f"{name} in the plain loop")
        for engine in engines:
            if (entry := entries[name, engine.name]).ran:
                entries[name, engine.name] = entry._replace(difference=trial.difference(engine))
    return CheckReport(trials, [engine.name for engine in engines], entries)


def _attempt(trial: Trial, engine: Engine) -> TableEntry:
    if engine is SPLIT and jax.device_count() == 1:
        return TableEntry(obstacle="it needs several devices")
    try:
        if reason := trial.obstacle(engine):
            return TableEntry(obstacle=reason)
        trial.run(engine)
        return TableEntry(rate=trial.rate(engine))
    except Exception as error:
        return TableEntry(error=traceback.TracebackException.from_exception(error, limit=-8))
