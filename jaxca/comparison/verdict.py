"""From intervals to one of three words: persists, changes or undecided."""

import itertools
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from jaxca.comparison.estimates import (
    UNLIMITED,
    Estimate,
    Limits,
    Moments,
    mean_interval,
    shift_interval,
    unseen_share,
)
from jaxca.comparison.variance import independent_units, top_level
from jaxca.observables.base import TOLERANCE
from jaxca.observables.claims import RELATIONS, Claim

# With no limits to bound what an unseen outcome could do, it must at least be this rare.
_RARE = 0.01
# One site in a hundred is 0.01, however the subtraction rounds.
_ROUNDING = 1 + 1e-12

_UNASKED = "Give a tolerance or a claim to judge"
_MORE = "More starts or orders would narrow the intervals."


class TestedEstimate(NamedTuple):
    """An estimate with its simultaneous interval, and what that shows."""

    estimate: Estimate
    status: str
    #: Whether the interval had to allow for outcomes too rare to have been seen.
    rests_on_few: bool


class Verdict(NamedTuple):
    word: Literal["persists", "changes", "undecided"]
    reason: str


class Question(NamedTuple):
    """What is asked of an observable's mean: to keep within a tolerance, or to meet a claim."""

    observable: str
    limits: Limits
    tolerance: float | None
    claim: Claim | None
    #: When the value is taken, in words, unless it is at the end time.
    when: str = ""
    #: Whether the value is an ending time, for which a censored run gives the end time.
    restricted: bool = False
    #: What the things that are compared are called: "schedule" or "method".
    compared: str = "schedule"

    def statistic(self, time: float) -> str:
        """What is judged, as in "mean density at time 100"."""
        mean = "restricted mean" if self.restricted else "mean"
        return f"{mean} {self.observable} {self.when or f'at time {time:g}'}"

    def quantity(self, time: float) -> str:
        """The value of one run, as in "density at time 100"."""
        if self.restricted:
            return f"min({self.observable}, {time:g})"
        return self.statistic(time).removeprefix("mean ")

    def judge(self, finals: dict[str, np.ndarray], time: float, observables: int) -> "Judgement":
        """`finals` holds each schedule's values, with the axes (initial, order, noise).

        This is one of so many `observables` that are judged together.
        """
        subject = self.statistic(time)
        # Runs that give NaN or infinity spoil their statistics openly, and the reason says so.
        with np.errstate(invalid="ignore"):
            moved = shifts(finals, self.tolerance, self.limits, observables)
            met = claims(finals, self.claim, self.limits) if self.claim else {}
        word, reason = (
            on_claim(met, subject, self.claim, self.compared)
            if self.claim
            else on_tolerance(moved, subject, self.tolerance, self.compared)
        )
        undefined = [label for label, values in finals.items() if not np.isfinite(values).all()]
        if undefined:
            gap = f"Some runs under {', '.join(undefined)} have no finite {self.observable}."
            reason = gap if word == "undecided" else f"{reason} {gap}"
        return Judgement(self, word, reason, moved, met)


class Judgement(NamedTuple):
    question: Question
    word: str
    reason: str
    shifts: dict[tuple[str, str], TestedEstimate]
    claims: dict[str, TestedEstimate]

    @property
    def findings(self) -> list[TestedEstimate]:
        return list((self.claims or self.shifts).values())


def together(judgements: Collection[Judgement]) -> Verdict:
    """One change is enough, while persistence needs every observable to persist."""
    changed = [item for item in judgements if item.word == "changes"]
    if changed:
        return Verdict("changes", " ".join(item.reason for item in changed))
    if len(judgements) > 1 and all(item.reason.startswith(_UNASKED) for item in judgements):
        return Verdict("undecided", f"{_UNASKED} the observables by.")
    reason = " ".join(dict.fromkeys(item.reason for item in judgements))
    if _MORE in reason:
        reason = f"{reason.replace(f' {_MORE}', '')} {_MORE}"
    persists = all(item.word == "persists" for item in judgements)
    return Verdict("persists" if persists else "undecided", reason)


def along_axis(judgements: dict[str, Judgement], name: str, axis: str) -> tuple[Verdict, str]:
    """`together`, for the values of one observable, and the one of them that tells the most."""

    def largest_shift(key: str) -> float:
        values = [item.estimate.value for item in judgements[key].shifts.values()]
        return np.nan_to_num(np.abs(values)).max(initial=0)

    word = together(judgements.values()).word
    deciding = [key for key, item in judgements.items() if item.word == word]
    telling = max(deciding, key=largest_shift)
    reason = (
        f"{name} was judged at {len(judgements)} values of {axis} together, and "
        f"{'is undecided' if word == 'undecided' else word} at {len(deciding)} of them. "
        f"{judgements[telling].reason}"
    )
    return Verdict(word, reason), telling


def doubt_from_censoring(censored: dict[str, np.ndarray], time: float) -> str:
    """Why runs that are so censored cannot show that a result persists, or else nothing."""
    if unfinished := [label for label, runs in censored.items() if runs.mean() > 0.5]:
        return (
            f"Most runs under {', '.join(unfinished)} had not stopped by time {time:g}, so they "
            "cannot show that a result persists. Give a longer time."
        )
    for (first, second), shift in shifts(censored, TOLERANCE, (0, 1)).items():
        if shift.status == "different":
            return (
                f"The share of runs that had not stopped by time {time:g} differs between {first} "
                f"and {second}, so they cannot show that a result persists. Give a longer time."
            )
    return ""


def withheld(judgement: Judgement, doubt: str) -> Judgement:
    """The judgement without any finding of persistence, which is in doubt for this reason."""
    moved = {
        pair: item._replace(status="undecided") if item.status == "equivalent" else item
        for pair, item in judgement.shifts.items()
    }
    if judgement.word == "changes":
        return judgement._replace(shifts=moved)
    return judgement._replace(word="undecided", reason=doubt, shifts=moved)


def hangs_on_rare_outcomes(judgements: Collection[Judgement]) -> bool:
    """Whether the verdict is open, and more replicates that agree could settle it."""
    questions = [item.question for item in judgements]
    if any(question.tolerance is None and question.claim is None for question in questions):
        return False
    findings = [finding for item in judgements for finding in item.findings]
    open_for_rarity = any(item.rests_on_few and item.status == "undecided" for item in findings)
    return open_for_rarity and together(judgements).word == "undecided"


def shifts(
    finals: dict[str, np.ndarray],
    tolerance: float | None,
    limits: Limits = UNLIMITED,
    observables: int = 1,
) -> dict[tuple[str, str], TestedEstimate]:
    """For each pair of schedules, the second's mean minus the first's.

    The intervals hold for all pairs at once, and for so many `observables` at once.
    """
    pairs = list(itertools.combinations(finals, 2))
    simultaneous = len(pairs) * observables
    findings = {}
    for first, second in pairs:
        one, two = (independent_units(finals[name]) for name in (first, second))
        paired = top_level(finals[first]) == top_level(finals[second])
        samples = [two - one] if paired else [one, two]
        certain = _agreement_counts(samples, limits, simultaneous)
        estimate = shift_interval(one, two, paired, limits, simultaneous, certain)
        status = "undecided"
        if tolerance is not None:
            most = tolerance * _ROUNDING
            if estimate.low > most or estimate.high < -most:
                status = "different"
            elif -most <= estimate.low and estimate.high <= most:
                status = "equivalent"
        findings[first, second] = TestedEstimate(estimate, status, _rest_on_few(samples))
    return findings


def claims(
    finals: dict[str, np.ndarray], claim: Claim, limits: Limits = UNLIMITED
) -> dict[str, TestedEstimate]:
    """Whether the claim holds under each schedule."""
    findings = {}
    for name, values in finals.items():
        units = independent_units(values)
        certain = _agreement_counts([units], limits, len(finals))
        estimate = mean_interval(units, limits, len(finals), certain)
        ends = [RELATIONS[claim.relation](end, claim.bound) for end in estimate[1:]]
        decided = ends[0] == ends[1] and not np.isnan(estimate).any()
        status = "undecided" if not decided else "holds" if ends[0] else "fails"
        findings[name] = TestedEstimate(estimate, status, _rest_on_few([units]))
    return findings


def on_tolerance(
    findings: dict[tuple[str, str], TestedEstimate],
    subject: str,
    tolerance: float | None,
    compared: str = "schedule",
) -> Verdict:
    if not findings:
        return Verdict("undecided", f"One {compared} gives nothing to compare with.")
    if tolerance is None:
        return Verdict("undecided", f"{_UNASKED} the {subject} by.")
    different = {pair: item for pair, item in findings.items() if item.status == "different"}
    if different:
        pair = max(different, key=lambda pair: abs(float(different[pair].estimate.value)))
        return Verdict(
            "changes",
            f"The {subject} differs by more than {tolerance:g} in {len(different)} of "
            f"{len(findings)} pairs of {compared}s. The largest shift is "
            f"{different[pair].estimate.value:+.4g}, from {pair[0]} to {pair[1]}.",
        )
    open_pairs = sum(item.status == "undecided" for item in findings.values())
    if not open_pairs:
        return Verdict(
            "persists", f"The {subject} is the same to within {tolerance:g} under every {compared}."
        )
    return Verdict(
        "undecided",
        f"In {open_pairs} of {len(findings)} pairs of {compared}s the shift in the {subject} is "
        f"shown neither to exceed {tolerance:g} nor to stay within it. {_MORE}",
    )


def on_claim(
    findings: dict[str, TestedEstimate], subject: str, claim: Claim, compared: str
) -> Verdict:
    groups = {
        status: [name for name, item in findings.items() if item.status == status]
        for status in ("holds", "fails", "undecided")
    }
    verbs = {"holds": "holds", "fails": "fails", "undecided": "is undecided"}
    parts = [
        f"{verbs[status]} under {', '.join(names)}" for status, names in groups.items() if names
    ]
    reason = f"For the {subject}, the claim '{claim}' {'; it '.join(parts)}."
    if groups["holds"] and groups["fails"]:
        return Verdict("changes", reason)
    if groups["undecided"]:
        return Verdict("undecided", f"{reason} {_MORE}")
    if groups["fails"]:
        # "Persists" would read as support for a claim that is false.
        return Verdict("undecided", f"{reason} It never holds, so state the opposite claim.")
    if len(findings) == 1:
        return Verdict("undecided", f"{reason} One {compared} gives nothing to compare with.")
    return Verdict("persists", reason)


def _rest_on_few(samples: list[np.ndarray]) -> bool:
    return any(len(sample) > 1 and Moments.of(sample).rests_on_few for sample in samples)


def _agreement_counts(samples: list[np.ndarray], limits: Limits, simultaneous: int) -> bool:
    """Whether samples whose values all agree are taken as exact, for want of limits."""
    sizes = [len(sample) for sample in samples if len(sample) > 1 and not np.ptp(sample)]
    unseen = sum(unseen_share(size, simultaneous) for size in sizes)
    return limits == UNLIMITED and unseen <= _RARE
