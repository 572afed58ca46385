"""Time two ways of doing the same work, in turn."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Done(NamedTuple):
    #: The final density of each run.
    densities: np.ndarray
    #: The time of the work alone, from a program that can leave out its own start-up.
    seconds: float | None = None
    cores: float | None = None


class Side(NamedTuple):
    name: str
    updates: float
    #: Makes the job. Work done here is not timed.
    prepare: Callable[[], Callable[[], Done]]


class Case(NamedTuple):
    name: str
    subject: Side
    baseline: Side
    #: Whether the final densities of the two sides are as they should be.
    agree: Callable[[np.ndarray, np.ndarray], bool]


class Missing(Exception):
    """A baseline is not installed."""


def same_mean(spread: float) -> Callable[[np.ndarray, np.ndarray], bool]:
    """Agreement within four standard errors, for runs with this standard deviation."""
    return lambda a, b: abs(a.mean() - b.mean()) <= 4 * spread * np.sqrt(1 / len(a) + 1 / len(b))


def _timed(job: Callable[[], Done]) -> Done:
    began, busy = time.perf_counter(), time.process_time()
    done = job()
    seconds = time.perf_counter() - began
    return Done(done.densities, done.seconds or seconds, (time.process_time() - busy) / seconds)


def measure(case: Case, repeats: int) -> dict[str, Any]:
    try:
        baseline = case.baseline.prepare()
    except Missing as reason:
        return {"skipped": str(reason)}
    subject = case.subject.prepare()
    cold = _timed(subject).seconds
    # The two alternate, so that a busy spell of the machine slows both.
    rounds = [(_timed(subject), _timed(baseline)) for _ in range(repeats)]
    ours, theirs = (done.densities for done in rounds[0])
    if not case.agree(ours, theirs):
        raise SystemExit(f"{case.name}: densities {ours.mean()} and {theirs.mean()} disagree.")
    seconds = np.array([[done.seconds for done in pair] for pair in rounds])
    rates = np.array([case.subject.updates, case.baseline.updates]) / seconds
    return {
        "updates_per_second": statistics.median(rates[:, 0]),
        "cores_busy": statistics.median(done.cores for done, _ in rounds),
        "baseline": case.baseline.name,
        "baseline_updates_per_second": statistics.median(rates[:, 1]),
        "ratio": statistics.median(rates[:, 0] / rates[:, 1]),
        "compile_seconds": max(cold - statistics.median(seconds[:, 0]), 0.0),
    }


def line(values: dict[str, Any]) -> str:
    shown = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in values.items()}
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in shown.items())
