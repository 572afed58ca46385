"""The split on made-up data with known components. The last axis holds repeated experiments."""

import numpy as np
import pytest

from jaxca.comparison import variance, verdict
from jaxca.comparison.estimates import mean_interval, shift_interval
from tests.statistics import assert_mean

EXPERIMENTS = 2000


def draw(shape, components, law="normal", seed=0):
    rng = np.random.default_rng(seed)
    total = np.zeros((*shape, EXPERIMENTS))
    for depth, component in enumerate(components, 1):
        size = (*shape[:depth], *[1] * (3 - depth), EXPERIMENTS)
        unit = {
            "normal": rng.normal(size=size),
            "skewed": (rng.gamma(4, size=size) - 4) / 2,
            "two-valued": (rng.binomial(1, 0.2, size) - 0.2) / 0.4,
        }[law]
        total += np.sqrt(component) * unit
    return total


def coverage(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


@pytest.mark.parametrize(
    ("shape", "components", "law"),
    [
        ((64, 32, 1), (1, 2, 0), "normal"),
        ((64, 32, 1), (0, 1, 0), "normal"),
        ((16, 6, 4), (0.5, 1, 3), "normal"),
        ((16, 6, 4), (1, 0, 1), "normal"),
        ((64, 1, 4), (1, 0, 2), "normal"),
        ((1, 32, 8), (0, 1, 2), "normal"),
        ((64, 8, 4), (1, 2, 1), "skewed"),
        ((64, 8, 4), (1, 2, 1), "two-valued"),
    ],
)
def test_estimates_are_unbiased_and_intervals_cover(shape, components, law):
    values = draw(shape, components, law)
    # 0.5% is one standard error of a coverage; the rest allows for an approximate method.
    assert 0.93 <= coverage(mean_interval(variance.independent_units(values)), 0) <= 0.97
    for n, truth, estimate in zip(shape, components, variance.split(values).values(), strict=True):
        if n == 1:
            assert not np.any(estimate)
        else:
            assert_mean(estimate.value, truth)
            assert 0.92 <= coverage(estimate, truth) <= 0.985


def test_ignoring_the_nesting_would_fail_that_test():
    assert coverage(mean_interval(draw((16, 6, 4), (1, 1, 1)).reshape(-1, EXPERIMENTS)), 0) < 0.6


def test_a_negative_estimate_is_kept():
    values = np.array([[0.0, 2], [2, 0.2]]).reshape(2, 2, 1)
    estimate = variance.split(values)["initial"]
    assert estimate.value == pytest.approx(0.005 - 1.81 / 2)
    assert estimate.low < estimate.value < estimate.high


def test_equal_values_have_exactly_no_variance_but_leave_room_for_some():
    for value, low, high in variance.split(np.full((7, 3, 3), 0.1), (0, 1)).values():
        assert (value, low, high) == (0, 0, 0.25)


def test_shifts_are_paired_and_cover_together():
    shared = draw((12, 1, 1), (100, 0, 0))
    arms = {str(k): shared + draw((12, 3, 1), (0, 1, 0), seed=k + 1) for k in range(4)}
    covered = []
    for experiment in range(500):
        found = verdict.shifts({name: values[..., experiment] for name, values in arms.items()}, 5)
        covered.append(all(item.estimate.low <= 0 <= item.estimate.high for item in found.values()))
        assert verdict.on_tolerance(found, "mean", 5).word == "persists"
    assert 0.93 <= np.mean(covered) < 0.995


def test_unpaired_shifts_cover():
    first, second = draw((1, 1, 6), (0, 0, 9)), draw((1, 20, 2), (0, 1, 1), seed=1)
    units = map(variance.independent_units, (first, second))
    assert 0.93 <= coverage(shift_interval(*units, paired=False), 0) <= 0.97


@pytest.mark.parametrize("rare", [0.01, 0.03, 0.1])
def test_the_interval_of_a_share_covers_when_outcomes_are_rare(rare):
    rng = np.random.default_rng(0)
    samples = (rng.random((1000, 64, 1, 1)) < rare).astype(float)
    claim = verdict.Claim("density", ">", 0)
    found = [verdict.claims({"a": sample}, claim, (0, 1))["a"].estimate for sample in samples]
    assert np.mean([item.low <= rare <= item.high for item in found]) > 0.95 - 4 * 0.007
