"""The intervals of critical points and of the shifts between them, and the verdict."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from jaxca.comparison.estimates import Estimate
from jaxca.comparison.verdict import Verdict
from jaxca.criticality.roots import Root, Zero
from jaxca.criticality.scans import NoEstimate
from jaxca.criticality.search import NoTransition
from jaxca.statistics import jackknife

#: The default tolerance, as a share of the mean of the critical values.
_TOLERANCE = 0.02

Found = Mapping[str, Root | NoEstimate]


def interval(root: Root) -> Estimate:
    """Holds the 95% intervals of both zeros, and so that of any point between them."""
    return _covering(_zeros(root), jackknife.student_factor(root.groups))


def shifts(found: Found) -> dict[tuple[str, str], Estimate]:
    """For each pair with two estimates, the second's less the first's. All hold at once."""
    pairs = list(itertools.combinations(roots_of(found).items(), 2))
    estimates = {}
    for (first, one), (second, two) in pairs:
        # The schedules' runs are independent, and their corrections to scaling need not be alike.
        differences = [
            Zero(b.value - a.value, math.hypot(a.error, b.error))
            for a, b in itertools.product(_zeros(one), _zeros(two))
        ]
        factor = jackknife.student_factor(min(one.groups, two.groups), len(pairs))
        estimates[first, second] = _covering(differences, factor)
    return estimates


def roots_of(found: Found) -> dict[str, Root]:
    return {label: root for label, root in found.items() if isinstance(root, Root)}


def default_tolerance(found: Found) -> float:
    values = [abs(root.plain.value) for root in roots_of(found).values()]
    return float(f"{_TOLERANCE * np.mean(values):.2g}") if values else math.nan


def status(shift: Estimate, tolerance: float) -> str:
    if shift.low > tolerance or shift.high < -tolerance:
        return "different"
    return "equivalent" if -tolerance <= shift.low and shift.high <= tolerance else "undecided"


def verdict(found: Found, parameter: str, tolerance: float) -> Verdict:
    if len(found) == 1:
        return Verdict("undecided", "One schedule gives nothing to compare with.")
    estimates, subject = shifts(found), f"critical {parameter}"
    statuses = {pair: status(shift, tolerance) for pair, shift in estimates.items()}
    different = [pair for pair in statuses if statuses[pair] == "different"]
    if different:
        pair = max(different, key=lambda pair: abs(float(estimates[pair].value)))
        return Verdict(
            "changes",
            f"The {subject} differs by more than {tolerance:g} in {len(different)} of "
            f"{len(statuses)} pairs of schedules. The largest shift is "
            f"{estimates[pair].value:+.4g}, from {pair[0]} to {pair[1]}.",
        )
    present = roots_of(found)
    absent = {label: own.ends for label, own in found.items() if isinstance(own, NoTransition)}
    # A transition just past an end of the range may be within the tolerance of one just inside.
    well_inside = any(
        low + tolerance < interval(root).low and interval(root).high < high - tolerance
        for root in present.values()
        for low, high in absent.values()
    )
    if well_inside:
        return Verdict(
            "changes",
            f"There is a transition in the range under {', '.join(present)}, but none under "
            f"{', '.join(absent)}. Widen the range to measure the shift.",
        )
    if missing := [label for label in found if label not in present]:
        return Verdict("undecided", f"There is no {subject} under {', '.join(missing)} to compare.")
    if open_pairs := list(statuses.values()).count("undecided"):
        return Verdict(
            "undecided",
            f"In {open_pairs} of {len(statuses)} pairs of schedules the shift in the {subject} is "
            f"shown neither to exceed {tolerance:g} nor to stay within it. A smaller precision, or "
            "larger sizes or times, would narrow the intervals.",
        )
    return Verdict(
        "persists", f"The {subject} is the same to within {tolerance:g} under every schedule."
    )


def _zeros(root: Root) -> list[Zero]:
    return [root.plain, root.corrected]


def _covering(zeros: list[Zero], factor: float) -> Estimate:
    values, errors = np.array(zeros).T
    return Estimate(values[0], (values - factor * errors).min(), (values + factor * errors).max())
