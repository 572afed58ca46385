"""Statistical checks, judged in standard errors."""

from collections import Counter

import numpy as np
from scipy import stats

# A right model fails one check in about 16,000.
ERRORS = 4
LEVEL = 2 * stats.norm.sf(ERRORS)


def assert_mean(sample, expected, its_error=0.0):
    sample = np.asarray(sample, float)
    error = np.hypot(stats.sem(sample), its_error)
    assert abs(sample.mean() - expected) <= ERRORS * error, (sample.mean(), expected, error)


def chi_square(outcomes, law):
    """The p-value of outcomes under a law, given as {outcome: probability}."""
    seen = Counter(outcomes)
    if any(law.get(outcome, 0) == 0 for outcome in seen):
        return 0.0
    total = sum(seen.values())
    cells = sorted((float(p) * total, seen[outcome]) for outcome, p in law.items() if p > 0)
    while cells[0][0] < 10:
        cells = sorted([tuple(np.add(cells[0], cells[1])), *cells[2:]])
    expected, observed = np.array(cells).T
    return stats.chi2.sf(((observed - expected) ** 2 / expected).sum(), len(cells) - 1)
