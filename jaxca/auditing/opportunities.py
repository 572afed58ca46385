"""How often sites act and change, how long they wait, and whether all get their turn."""

from collections.abc import Mapping
from typing import SupportsFloat

import numpy as np
from scipy import stats

from jaxca.auditing.findings import Finding, counted, not_examined
from jaxca.auditing.reads import Decisions
from jaxca.simulation.planning import Plan
from jaxca.simulation.replay import History

# A right schedule is taken for a wrong one less often than this.
_LEVEL = 1e-6
_ERRORS = stats.norm.isf(_LEVEL / 2)


class UpdateCounts:
    """The opportunities in one run, from time 0 to a whole `time`."""

    def __init__(self, planned: Plan, history: History, time: int) -> None:
        log = history.log
        assert log.time is not None
        self._space = planned.model.space
        self._planned = planned
        self._history = history
        self._time = time
        self._sites, self._times = log.site[log.acted], log.time[log.acted]
        self._counts = np.bincount(self._sites, minlength=self._space.size)
        moves = planned.transition.rule_info.moves
        self._theory = planned.problem.process.update_statistics(planned.clock, moves, time)
        self._scope = f"{counted(time, 'time unit')} of one run"

    def opportunities(self) -> Finding:
        counts, expected, time = self._counts, self._theory.counts, self._time
        early = self._sites[self._times <= 1]
        missed = 1 - len(np.unique(early)) / len(counts)
        statement = (
            f"A site had {counts.mean() / time:.4g} opportunities a time unit on average, and from "
            f"{counts.min()} to {counts.max()} in all. {missed:.1%} of the sites had none in the "
            f"first time unit, and {np.sum(counts == 0):,} never had one."
        )
        figures = {"rate": counts.mean() / time, "never_chosen": float(np.sum(counts == 0))}
        if expected is None:
            statement += " The schedule promises no exact number."
            return self._observed("opportunities", "no theory", statement, figures=figures)
        mean, variance = (np.broadcast_to(moment, counts.shape) for moment in expected.stats("mv"))
        tails = np.minimum(expected.cdf(counts), expected.sf(counts - 1))
        squares, fourth = (counts - mean) ** 2, 3 * variance**2 + variance
        overdispersed = abs(np.sum(squares - variance)) > 2 * _ERRORS * fourth.sum() ** 0.5 + 1e-6
        wrong = (
            2 * len(counts) * tails.min() < _LEVEL
            or abs(np.sum(counts - mean)) > _ERRORS * np.sqrt(variance.sum()) + 1
            or (len(counts) >= 64 and overdispersed)
        )
        statement += (
            f" Theory gives {mean.mean() / time:.4g}, and a variance about each site's mean of "
            f"{variance.mean():.4g} where the run has {squares.mean():.4g}."
        )
        if not wrong:
            return self._observed("opportunities", "as in theory", statement, figures=figures)
        worst = int(np.argmin(tails))
        witness = (
            f"Site {self._space.site_name(worst)} had {counts[worst]} opportunities, where "
            f"{mean[worst]:.4g} were expected."
        )
        statement = f"The opportunities do not match the schedule's name. {statement}"
        return self._observed("opportunities", "not as in theory", statement, witness, figures)

    def changes(self, decided: Decisions | None) -> Finding:
        log, transition = self._history.log, self._planned.transition
        assert log.partner is not None
        changed = self._history.changed
        each = np.bincount(log.site[changed], minlength=self._space.size)
        statement = (
            f"A site changed {each.mean() / self._time:.4g} times a time unit on average, and from "
            f"{each.min()} to {each.max()} times in all."
        )
        figures = {"rate": each.mean() / self._time}
        blocked = decided is None or decided.view == "delayed" or self._planned.conflicts
        if blocked or transition.conversion == "forced":
            return self._observed("changes", "no theory", statement, figures=figures)
        assert decided is not None
        chances = 1 - decided.found.chance[:, -1]
        if transition.thinned_from is not None:
            chances = decided.found.rate.sum(1) / np.asarray(transition.thinned_from).item()
        seen = np.sum(changed[decided.rows] | (log.partner[decided.rows] >= 0))
        spread = np.sqrt(np.sum(np.maximum(chances * (1 - chances), 0)))
        right = abs(seen - chances.sum()) <= _ERRORS * (spread + (spread > 0)) + 0.5
        statement += (
            f" Of the first {len(chances):,} opportunities {seen:,} changed something, and the "
            f"rule expects {chances.sum():,.0f}"
        )
        statement += f" with a standard error of {spread:.3g}." if spread else "."
        outcome = "as in theory" if right else "not as in theory"
        return self._observed("changes", outcome, statement, figures=figures)

    def waits(self) -> Finding:
        order = np.argsort(self._sites, kind="stable")
        sites, times = self._sites[order], self._times[order]
        # Waits that begin late are seen only if they are short, so they are left out.
        complete = (sites[1:] == sites[:-1]) & (times[:-1] <= self._time / 2)
        waits = np.diff(times)[complete]
        if len(waits) < 2:
            return not_examined("waits", "Too few sites acted twice.")
        statement = (
            f"Between two opportunities a site waited {waits.mean():.4g} on average, with a "
            f"standard deviation of {waits.std():.3g}, and at most {waits.max():.4g}."
        )
        mean, deviation = self._theory.mean_wait, self._theory.wait_deviation
        if mean is not None:
            statement += f" Theory gives {mean:.4g}"
            statement += "." if deviation is None else f" and {deviation:.3g}."
        figures = {"mean": waits.mean(), "deviation": waits.std()}
        return self._observed("waits", "measured", statement, figures=figures)

    def fairness(self) -> Finding:
        """Whether every site goes on getting opportunities for ever."""
        excluded, scope = self._theory.excluded, f"all {self._space.size:,} sites"
        if excluded:
            statement = f"The schedule is unfair: {counted(len(excluded), 'site')} can never act."
            witness = f"Site {self._space.site_name(excluded[0])} has the weight or rate 0."
            return Finding("fairness", "unfair", statement, "proved", scope, witness)
        if self._theory.fair:
            statement = "The schedule is fair: a site that can change will get its turn."
            return Finding("fairness", "fair", statement, "proved", scope)
        if self._planned.transition.timing is not None:
            return not_examined(
                "fairness",
                "A clock may never fire in some state, and a site that cannot change gets no "
                "opportunity, so a run does not show who is passed over.",
            )
        late = np.bincount(self._sites[self._times > self._time / 2], minlength=len(self._counts))
        if late.all():
            statement = "Every site was still acting in the second half of the run."
            return self._observed("fairness", "fair", statement)
        silent = np.flatnonzero(late == 0)
        statement = (
            f"{counted(len(silent), 'site')} had no opportunity in the second half of the run, "
            f"when the average site had {late.mean():.3g}."
        )
        by_chance = len(late) * np.exp(-late.mean()) > 1e-3
        witness = f"Site {self._space.site_name(silent[0])}."
        return self._observed(
            "fairness", "undecided" if by_chance else "unfair", statement, witness
        )

    def _observed(
        self,
        topic: str,
        outcome: str,
        statement: str,
        witness: str = "",
        figures: Mapping[str, SupportsFloat] | None = None,
    ) -> Finding:
        numbers = {name: float(value) for name, value in (figures or {}).items()}
        return Finding(topic, outcome, statement, "observed", self._scope, witness, figures=numbers)
