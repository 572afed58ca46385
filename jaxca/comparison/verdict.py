"""From intervals to one of three words: persists, changes or undecided."""

import itertools
import operator
import re
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxca.comparison.estimates import Estimate, mean_interval, variance
from jaxca.comparison.variance import independent_units, top_level
from jaxca.errors import InputError

# Fewer replicates than this agree exactly too often by chance for that to be evidence.
_FEWEST_IDENTICAL = 8

_RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_MORE = "More starts or orders would narrow the intervals."


class Claim(NamedTuple):
    """A statement about the mean of an observable at the end time."""

    observable: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: Any) -> "Claim":
        number = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
        spelt = str(text).replace("≥", ">=").replace("≤", "<=")
        match = re.fullmatch(rf"\s*([^<>=]*[^<>=\s])\s*([<>]=?)\s*({number})\s*", spelt)
        if not match:
            raise InputError(
                f"Cannot read the claim {text!r}. Write an observable, one of > >= < <=, and a "
                "number, as in 'density > 0.1'."
            )
        return cls(match[1], match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.observable} {self.relation} {self.bound:.15g}"


class Finding(NamedTuple):
    """An estimate with its simultaneous interval, and what that shows."""

    estimate: Estimate
    status: str
    #: The number of replicates, if there were several and they all agreed exactly.
    identical: int | None


class Verdict(NamedTuple):
    word: Literal["persists", "changes", "undecided"]
    reason: str


def shifts(
    finals: dict[str, np.ndarray], tolerance: float | None
) -> dict[tuple[str, str], Finding]:
    """For each pair of schedules, the second's mean minus the first's."""
    pairs = list(itertools.combinations(finals, 2))
    findings = {}
    for first, second in pairs:
        samples = [independent_units(finals[name]) for name in (second, first)]
        if top_level(finals[first]) == top_level(finals[second]):
            samples = [samples[0] - samples[1]]
        estimate, identical = _interval(samples, len(pairs))
        status = "undecided"
        if tolerance is not None and _is_evidence(identical):
            if estimate.low > tolerance or estimate.high < -tolerance:
                status = "different"
            elif -tolerance <= estimate.low and estimate.high <= tolerance:
                status = "equivalent"
        findings[first, second] = Finding(estimate, status, identical)
    return findings


def claims(finals: dict[str, np.ndarray], claim: Claim) -> dict[str, Finding]:
    """Whether the claim holds under each schedule."""
    findings = {}
    for name, values in finals.items():
        estimate, identical = _interval([independent_units(values)], len(finals))
        ends = [_RELATIONS[claim.relation](end, claim.bound) for end in estimate[1:]]
        decided = ends[0] == ends[1] and np.isfinite(estimate).all() and _is_evidence(identical)
        status = "undecided" if not decided else "holds" if ends[0] else "fails"
        findings[name] = Finding(estimate, status, identical)
    return findings


def on_tolerance(
    findings: dict[tuple[str, str], Finding], subject: str, tolerance: float | None
) -> Verdict:
    if not findings:
        return Verdict("undecided", "One schedule gives nothing to compare with.")
    if tolerance is None:
        return Verdict("undecided", f"Give a tolerance or a claim to judge the {subject} by.")
    different = {pair: item for pair, item in findings.items() if item.status == "different"}
    if different:
        pair = max(different, key=lambda pair: abs(float(different[pair].estimate.value)))
        return Verdict(
            "changes",
            f"The {subject} differs by more than {tolerance:g} in {len(different)} of "
            f"{len(findings)} pairs of schedules. The largest shift is "
            f"{different[pair].estimate.value:+.4g}, from {pair[0]} to {pair[1]}.",
        )
    open_pairs = sum(item.status == "undecided" for item in findings.values())
    if not open_pairs:
        return Verdict(
            "persists", f"The {subject} is the same to within {tolerance:g} under every schedule."
        )
    return Verdict(
        "undecided",
        f"In {open_pairs} of {len(findings)} pairs of schedules the shift in the {subject} is "
        f"shown neither to exceed {tolerance:g} nor to stay within it. {_MORE}",
    )


def on_claim(findings: dict[str, Finding], subject: str, claim: Claim) -> Verdict:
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
        return Verdict("undecided", f"{reason} One schedule gives nothing to compare with.")
    return Verdict("persists", reason)


def _interval(samples: list[np.ndarray], simultaneous: int) -> tuple[Estimate, int | None]:
    sampled = [sample for sample in samples if len(sample) > 1]
    spread = any(variance(sample) != 0 for sample in sampled)
    identical = None if spread else min(map(len, sampled), default=None)
    minus = samples[1] if len(samples) > 1 else None
    return mean_interval(samples[0], minus, simultaneous), identical


def _is_evidence(identical: int | None) -> bool:
    return identical is None or identical >= _FEWEST_IDENTICAL
