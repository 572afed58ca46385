"""Refuses runs whose rows stop because of how they went, as when a program stops at extinction.

The mean at later times would be that of the survivors, which is not the model's mean.
"""

import numpy as np
import pandas as pd
from scipy import stats

from jaxca.errors import InputError

# Runs that stop for reasons of their own are refused this often.
_LEVEL = 0.01


def check(
    name: str,
    values: np.ndarray,
    times: np.ndarray,
    limits: tuple[float, float],
    labels: list[str] | None,
    columns: int,
) -> None:
    """`values` is one of some `columns`, along (run, time). With no `labels`, runs are unpaired."""
    present = np.isfinite(values)
    last = len(times) - 1 - present[:, ::-1].argmax(1)
    final = np.flatnonzero(present.any(0)).max(initial=0)
    early = np.flatnonzero(present.any(1) & (last < final))
    if not early.size:
        return
    advice = (
        "The mean of the remaining runs would be biased. If a run stopped because nothing more "
        f"could change, repeat its final values, such as 0, up to time {times[final]:g}. "
        "Otherwise keep only the times that all runs reach."
    )
    for limit in limits:
        ended = _ended_at(values == limit, present, last, early, labels is not None)
        if ended.size:
            run = "a run" if labels is None else f"the run {labels[ended[0]]}"
            raise InputError(
                f"The rows of {run} end at time {times[last[ended[0]]]:g}, where {name} has "
                f"reached {limit:g}, while other runs go on. {advice}"
            )
        if labels is not None and _ended_just_before(np.abs(values - limit), last, early):
            raise InputError(
                f"The rows of some runs end just as {name} could reach {limit:g}, which no row "
                f"shows, while other runs go on. {advice}"
            )
    if labels is not None:
        score = _rank_score(values, last, early)
        if abs(score) > stats.norm.isf(_LEVEL / 2 / columns):
            raise InputError(
                f"The rows of {len(early)} runs end early, and they are runs with "
                f"{'high' if score > 0 else 'low'} values of {name}. {advice}"
            )


def _ended_at(
    at_limit: np.ndarray, present: np.ndarray, last: np.ndarray, early: np.ndarray, paired: bool
) -> np.ndarray:
    """Those of the early runs whose rows seem to stop because they reached a limit."""
    if not paired:
        # Whichever run was at the limit may be the one that has no more rows.
        return early[at_limit[:, last[early]].any(0) & (last[early] > 0)]
    ended = early[at_limit[early, last[early]]]
    was_at_limit = np.cumsum(at_limit, 1) > at_limit
    if (was_at_limit & present & ~at_limit).any():
        # Runs leave this limit again, so reaching it is no reason to stop.
        return ended[:0]
    if len(ended) == len(early):
        return ended
    # Some runs stop for another reason. These may too, if rows go on past the limit elsewhere.
    return ended[:0] if (was_at_limit & present).any() else ended[present[ended].sum(1) > 1]


def _ended_just_before(distances: np.ndarray, last: np.ndarray, early: np.ndarray) -> bool:
    """Whether no row shows a limit, though most early runs end within one interval's move of it."""
    moves = np.nan_to_num(-np.diff(distances, axis=1))
    if (distances[:, 1:] == 0).any() or not (moves > 0).any():
        return False
    reach = np.maximum(moves.max(0), moves[moves > 0].min()) * (1 + 1e-9)
    return bool(np.mean(distances[early, last[early]] <= reach[last[early]]) > 0.5)


def _rank_score(values: np.ndarray, last: np.ndarray, early: np.ndarray) -> float:
    """How high the runs rank as they end: standard normal if ending has nothing to do with it."""
    ranks = pd.DataFrame(values).rank(pct=True)
    centred = (ranks - ranks.mean()).to_numpy()
    variance = ranks.var(ddof=0).to_numpy()[last[early]].sum()
    return float(centred[early, last[early]].sum() / np.sqrt(variance)) if variance > 0 else 0.0
