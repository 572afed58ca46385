"""What a log's order of events says about the schedule, whatever the sites then did."""

import numpy as np
from scipy import special

from jaxca.calibration.rejection import ScheduleRejected
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.simulation.planning import Analysis
from jaxca.simulation.replay import Log


def subject(log: Log, planned: Analysis) -> str:
    """What the likelihood of a log with idle events is the probability of, under this schedule."""
    process = planned.process
    if isinstance(process, RandomSequential) and process.at_poisson_points and log.time is not None:
        return "the events and their times"
    if isinstance(process, RandomSequential) or _by_sites(process):
        return "the events in their order" if process.one_at_a_time else "the events in groups"
    return f"the outcomes alone, with the turns taken to be those of {planned.schedule.name}"


def log_probability(log: Log, rows: np.ndarray, planned: Analysis) -> float:
    """Of the order of the sweeps. The log must have idle events too, in a possible order."""
    process, name = planned.process, planned.schedule.name
    counted = isinstance(process, RandomSequential) and not process.at_poisson_points
    if counted and log.time is not None and abs(len(rows) - log.time[-1] * process.size) > 1:
        raise ScheduleRejected(
            f"The log is impossible under {name}, where a time unit has {process.size} events, "
            "idle ones included."
        )
    if not isinstance(process, BlockSequential) or process.share is not None or process.by_agent:
        return 0.0
    size, sites = process.size, log.site[rows]
    sweeps = np.arange(len(rows)) // size
    blocks = sites * process.alone
    blocks = blocks if process.blocks is None else np.asarray(process.blocks)[sites]
    within = np.diff(sweeps) == 0
    begins = np.append(True, ~within | (np.diff(blocks) != 0))
    wrong = len(np.unique(sweeps * size + sites)) < len(rows)
    if process.by is None:
        wrong |= len(np.unique(sweeps * size + blocks)) < begins.sum()
        wrong |= process.shuffle == "never" and np.any((np.diff(blocks) < 0) & within)
        wrong |= process.shuffle == "once" and np.any(blocks[size:] != blocks[:-size])
        if not process.alone and log.time is not None:
            wrong |= np.any((np.diff(log.time[rows]) > 0) != begins[1:])
    if wrong:
        raise ScheduleRejected(
            f"The log is impossible under {name}, where each sweep has one event for every site, "
            "idle ones included, in that schedule's order."
        )
    if process.shuffle == "never" or process.by is not None:
        return 0.0
    count = size if process.blocks is None else len(np.unique(process.blocks))
    drawn = np.bincount(sweeps[begins])[: 1 if process.shuffle == "once" else None]
    return float(np.sum(special.gammaln(count - drawn + 1) - special.gammaln(count + 1)))


def _by_sites(process: object) -> bool:
    return isinstance(process, BlockSequential) and process.by is None and not process.by_agent
