"""Does the schedule move the observable's distribution, at a fixed time or at absorption?"""

import dataclasses
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import stats

from jaxca import observables
from jaxca.auditing.findings import Finding, counted, not_examined
from jaxca.comparison.estimates import shift_interval
from jaxca.comparison.result import Comparison
from jaxca.comparison.variance import independent_units, top_level
from jaxca.errors import NotSupportedError, RunError
from jaxca.markov.chain import Chain
from jaxca.model import Model
from jaxca.parameters import Series, find
from jaxca.schedules import Schedule
from jaxca.simulation.ensemble import simulate
from jaxca.simulation.lattice import scalar_headline

_EXACTLY = 1e-9
# The range of the values is cut into so many parts, and each part's mean is compared.
_PARTS = 16
# So many runs are tried first, since most models are never absorbed.
_PILOT = 8


class Endings(NamedTuple):
    """Runs that went on until they were absorbed, or until a time limit."""

    values: np.ndarray
    states: np.ndarray
    times: np.ndarray


@dataclasses.dataclass
class Laws:
    """Each method compares one schedule with the first, which is the reference."""

    model: Model
    schedules: dict[str, Schedule]
    study: Comparison
    #: Of the model itself, where it can be solved.
    chains: dict[str, Chain]
    runs: int
    horizon: float

    def __post_init__(self) -> None:
        facts = self.study.summary.attrs
        self.reference, self.time = next(iter(self.schedules)), facts["time"]
        self.name, self.tolerance = facts["observable"], facts.get("tolerance")
        self._statistic, self._quantity = facts["statistic"], facts["quantity"]
        observe = self.study.source.observable
        #: Why no exact chain gives what the comparison judged, if none does.
        self._history = ""
        if observe is None or "stop_when" in facts:
            self._history = "when a run stops"
        elif observe.follows_history:
            self._history = self.name
        if observe is None:
            # A time was judged, which says nothing of the final states.
            ((self.name, observe),) = observables.resolve(
                scalar_headline(self.model), self.model
            ).items()
        self.observe = observe
        judged = self.name == facts["observable"]
        self._final_tolerance = self.tolerance if judged else observe.tolerance
        self._endings: dict[str, Endings] = {}

    def mean(self, label: str) -> Finding:
        subject = f"Against {self.reference}, the {self._statistic}"
        if not self._history and (exact := self._exact(label)):
            first, second = (chain.law(self.time) @ values for chain, values in exact)
            shift = second - first if abs(second - first) > 1e-12 else 0.0
            statement = f"{subject} is {second:.6g}, a shift of {shift:+.4g}."
            return self._proved("mean", label, abs(shift), statement, shift=shift)
        shifts = self.study.shifts
        row = shifts.isel(pair=list(shifts["second"].values).index(label))
        shift, low, high = (float(row[f"shift{end}"]) for end in ("", "_low", "_high"))
        outcome = {"different": "changes", "equivalent": "persists"}.get(row["status"].item())
        if self.tolerance is None and (low > 0 or high < 0):
            outcome = "changes"
        statement = f"{subject} shifts by {shift:+.4g} [{low:+.4g}, {high:+.4g}]."
        if self._history and {self.reference, label} <= self.chains.keys():
            statement += (
                f" This is from a sample, since {self._history} depends on the history of a run, "
                "and the exact chain follows only the configuration."
            )
        scope, figures = self._scope(label), {"shift": shift}
        return Finding(
            "mean", outcome or "undecided", statement, "observed", scope, "", "", figures
        )

    def distribution(self, label: str) -> Finding:
        """The distance is Wasserstein's: how far values must move, on average, to match."""
        subject = f"Against {self.reference}, the distribution of {self._quantity}"
        if not self._history and (exact := self._exact(label)):
            values = exact[0][1]
            first, second = (chain.law(self.time) for chain, _ in exact)
            distance, witness = _exact_distance(values, first, second)
            apart = round(np.abs(first - second).sum() / 2, 12)
            statement = (
                f"{subject} is at a distance of {distance:.4g}. The distributions of the whole "
                f"configuration are {apart:.4g} apart in total "
                "variation."
            )
            witness = witness and f"{self.name} {witness}."
            return self._proved(
                "distribution", label, distance, statement, witness, distance=distance
            )
        samples = [self.study.finals(name) for name in (self.reference, label)]
        return self._sampled("distribution", subject, samples, self._scope(label))

    def absorption(self, label: str, same_closure: bool) -> Finding:
        """With `same_closure`, both schedules are known to end in the same state."""
        if exact := self._exact(label):
            with suppress(NotSupportedError):
                return self._exact_absorption(label, exact)
        both = [self.schedules[self.reference], self.schedules[label]]
        end = min((series.end for series in find(both, Series)), default=np.inf)
        if float(end) < self.horizon:
            return not_examined(
                "absorption",
                f"A schedule's series ends at time {float(end):g}, before the {self.horizon:g} "
                "time units that are allowed for absorption.",
            )
        try:
            first, second = self._ended(self.reference), self._ended(label)
        except (NotSupportedError, RunError) as error:
            # These runs go on past the end time, where the model need not make sense.
            return not_examined("absorption", str(error))
        count = min(len(first.times), len(second.times))
        first, second = (Endings(*(part[:count] for part in ends)) for ends in (first, second))
        scope = f"{counted(count, 'run')} of each, up to time {self.horizon:g}"
        done = [np.isfinite(ends.times) for ends in (first, second)]
        alike = np.all(first.states == second.states, 1) & done[0] & done[1]
        statement = (
            f"{done[1].sum()} runs were absorbed, and {done[0].sum()} under {self.reference}."
        )
        if np.all(done):
            statement = (
                f"All runs were absorbed, at a mean time of {second.times.mean():.4g} against "
                f"{first.times.mean():.4g} under {self.reference}, and {alike.sum()} of {count} in "
                "the very same state."
            )
        if same_closure and not self.observe.follows_history:
            statement = f"The final state is that of any fair schedule. In a sample: {statement}"
            return Finding(
                "absorption", "persists", statement, "proved", "the cases of the closure"
            )
        if not np.all(done):
            statement += " The rest were still going, so final states cannot be compared."
            return Finding("absorption", "undecided", statement, "observed", scope)
        if alike.all() and np.array_equal(first.values, second.values):
            return Finding("absorption", "persists", statement, "observed", scope)
        samples = [ends.values[:, None, None] for ends in (first, second)]
        found = self._sampled("absorption", f"{statement} The final {self.name}", samples, scope)
        undecided = dataclasses.replace(found, outcome="undecided")
        return found if found.outcome == "changes" else undecided

    def _exact_absorption(self, label: str, exact: list[tuple[Chain, np.ndarray]]) -> Finding:
        values = exact[0][1]
        ends = [chain.absorption_law for chain, _ in exact]
        shares = [float(np.round(end.sum(), 12)) for end in ends]
        times = [chain.mean_absorption_time() for chain, _ in exact]
        statement = (
            f"A run is absorbed with probability {shares[1]:.4g} and at a mean time of "
            f"{times[1]:.4g}, against {shares[0]:.4g} and {times[0]:.4g} under {self.reference}."
        )
        scope = f"all {len(values):,} configurations"
        if not any(shares):
            return Finding("absorption", "undecided", statement, "proved", scope)
        # Only the tolerance of a share can apply to a probability.
        allowed = self._allowed("absorption") if self.observe.limits else 0
        if not all(shares) or abs(shares[1] - shares[0]) > allowed + _EXACTLY:
            worst = int(np.argmax(np.abs(ends[1] - ends[0])))
            witness = (
                f"It ends in {exact[0][0].table.label(worst)} with probability "
                f"{round(ends[1][worst], 12):.4g}, against {round(ends[0][worst], 12):.4g}."
            )
            return Finding("absorption", "changes", statement, "proved", scope, witness)
        distance, witness = _exact_distance(values, *(end / end.sum() for end in ends))
        statement += (
            f" The distributions of the final {self.name} are at a distance of {distance:.4g}."
        )
        witness = witness and f"The final {self.name} {witness}."
        return self._proved("absorption", label, distance, statement, witness, distance=distance)

    def _exact(self, label: str) -> list[tuple[Chain, np.ndarray]] | None:
        if not {self.reference, label} <= self.chains.keys():
            return None
        chains = [self.chains[name] for name in (self.reference, label)]
        try:
            values = chains[0].values(self.observe)
            # An observable need have no value where the model cannot go.
            support = [part for chain in chains for part in (chain.law(self.time), chain.reachable)]
            values = np.where(np.isfinite(values) | np.any(support, axis=0), values, 0)
        except (NotSupportedError, RunError):
            return None
        return [(chain, values) for chain in chains] if np.isfinite(values).all() else None

    def _allowed(self, topic: str) -> float:
        return (self._final_tolerance if topic == "absorption" else self.tolerance) or 0

    def _proved(
        self,
        topic: str,
        label: str,
        gap: float,
        statement: str,
        witness: str = "",
        **figures: float,
    ) -> Finding:
        outcome = "changes" if gap > self._allowed(topic) + _EXACTLY else "persists"
        scope = f"all {self.chains[label].table.size:,} configurations"
        return Finding(topic, outcome, statement, "proved", scope, witness, figures=figures)

    def _sampled(self, topic: str, subject: str, samples: list[np.ndarray], scope: str) -> Finding:
        pooled = np.concatenate([sample.ravel() for sample in samples])
        if not np.isfinite(pooled).all():
            return not_examined(topic, f"Some runs have no finite {self.name}.")
        distance = stats.wasserstein_distance(*(sample.ravel() for sample in samples))
        # Clipping moves no two values apart, so the shifts of the parts bound the distance below.
        cuts = np.unique(np.quantile(pooled, np.linspace(0, 1, _PARTS + 1)))
        if len(cuts) == 1:
            # Every run gave the same value, which makes one part of no width.
            cuts = np.repeat(cuts, 2)
        parts = [independent_units(np.clip(s[..., None], cuts[:-1], cuts[1:])) for s in samples]
        paired = top_level(samples[0]) == top_level(samples[1])
        tests = max(len(cuts) - 1, 1) * (len(self.schedules) - 1)
        _, low, high = shift_interval(parts[0], parts[1], paired, (cuts[:-1], cuts[1:]), tests)
        least = np.maximum(np.maximum(low, -high), 0).sum()
        outcome = "changes" if least > self._allowed(topic) + _EXACTLY else "no change seen"
        statement = f"{subject} is at a distance of about {distance:.3g}, and at least {least:.3g}."
        figures = {"distance": float(distance), "distance_low": float(least)}
        return Finding(topic, outcome, statement, "observed", scope, figures=figures)

    def _scope(self, label: str) -> str:
        first, second = (self.study.finals(name).size for name in (self.reference, label))
        return f"{counted(second, 'run')}, and {first:,} under {self.reference}"

    def _ended(self, label: str) -> Endings:
        if label not in self._endings:
            for count in (min(_PILOT, self.runs), self.runs):
                runs = simulate(
                    self.model,
                    self.schedules[label],
                    self.horizon,
                    count,
                    self.study.summary.attrs["seed"],
                    observe=[{"observed": self.observe}, "state"],
                    every=None,
                    batch_size=_PILOT,
                    stop_at_absorption=True,
                ).isel(time=-1)
                if runs["censored"].any():
                    break
            states = runs["state"].values.reshape(count, -1)
            values = runs["observed"].values.astype(float)
            self._endings[label] = Endings(values, states, runs["absorption_time"].values)
        return self._endings[label]


def _exact_distance(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> tuple[float, str]:
    """The distance between two distributions, and the value whose probability differs most."""
    levels, places = np.unique(values, return_inverse=True)
    first, second = np.bincount(places, first), np.bincount(places, second)
    distance = float(np.abs(np.cumsum(first - second)[:-1]) @ np.diff(levels))
    if distance < 1e-12:
        return 0.0, ""
    worst = np.argmax(np.abs(first - second))
    return distance, (
        f"is {levels[worst]:.6g} with probability {round(second[worst], 12):.4g}, against "
        f"{round(first[worst], 12):.4g}"
    )
