"""The search and its intervals, on made-up runs whose critical point is known."""

import numpy as np
import pytest

from jaxca.criticality import shifts
from jaxca.criticality.result import assemble
from jaxca.criticality.roots import Root, Zero
from jaxca.criticality.scans import NoEstimate
from jaxca.criticality.search import NoTransition
from tests.criticality.solvable import CRITICAL, crossing, decay, landau, mean_field_decay
from tests.statistics import ERRORS, assert_mean


def holds(root):
    _, low, high = shifts.interval(root)
    return low <= CRITICAL <= high


def assert_covers(roots):
    assert np.mean(list(map(holds, roots))) >= 0.95 - ERRORS * np.sqrt(0.95 * 0.05 / len(roots))


@pytest.mark.parametrize(
    ("make", "draw", "seeds"),
    [
        (decay, mean_field_decay(), 40),
        pytest.param(decay, mean_field_decay(), 300, marks=pytest.mark.slow),
        pytest.param(crossing, landau(), 60, marks=pytest.mark.slow),
    ],
)
def test_the_narrowing_leaves_the_estimate_unbiased_and_its_error_honest(make, draw, seeds):
    roots = [make(draw, seed)[0].find() for seed in range(seeds)]
    values, errors = np.array([root.plain for root in roots]).T
    assert_covers(roots)
    assert_mean(values, CRITICAL)
    assert values.std() / errors.mean() == pytest.approx(1, abs=ERRORS / np.sqrt(2 * seeds))


@pytest.mark.parametrize(
    ("make", "draw"), [(crossing, landau(drift=6, sign=-1)), (decay, mean_field_decay(8, sign=-1))]
)
def test_the_interval_allows_for_a_drift_that_the_error_alone_would_miss(make, draw):
    roots = [make(draw, seed)[0].find() for seed in range(8)]
    assert np.mean([abs(root.plain.value - CRITICAL) / root.plain.error for root in roots]) > 4
    assert_covers(roots)
    assert max(np.ptp(shifts.interval(root)) for root in roots) < 0.02


@pytest.mark.parametrize("ends", [(-20, 50), (0.1, 0.476), (0.465, 0.478)])
def test_a_wide_or_tight_range_does_and_is_never_left(ends):
    search, stores = crossing(landau(), 0, ends)
    value, error = search.find().plain
    assert abs(value - CRITICAL) < ERRORS * error < 0.006
    assert all(ends[0] <= values[0] and values[-1] <= ends[1] for values, *_ in stores.asked)


@pytest.mark.parametrize(
    ("make", "draw", "ends", "phase"),
    [
        (crossing, landau(), (0.1, 0.44), "disordered"),
        (crossing, landau(), (0.5, 0.9), "ordered"),
        (decay, mean_field_decay(2), (0.1, 0.45), "absorbing"),
        (decay, mean_field_decay(2, sign=-1), (0.1, 0.44), "active"),
    ],
)
def test_a_range_without_a_transition_is_said_to_have_none(make, draw, ends, phase):
    with pytest.raises(NoTransition, match=f"is {phase} throughout"):
        make(draw, 0, ends)[0].find()


def test_a_crossover_is_not_taken_for_a_critical_point():
    def chain(generator, value, size, times, count):
        # As in one dimension, each size orders in its turn, and the cumulants never cross.
        return landau(critical=0.2 + size / 80)(generator, value, size, times, count)

    with pytest.raises(NoEstimate, match="crossover") as raised:
        crossing(chain, 0, runs=32)[0].find()
    assert not isinstance(raised.value, NoTransition)


def test_runs_are_lengthened_until_they_relax_and_a_short_time_is_said():
    search, stores = crossing(landau(slowness=2), 0, runs=32)
    search.find()
    # m² relaxes about as fast as m, and the burn-in is a fifth of the time.
    assert stores.asked[-1][2] / 5 > 4 * 2 * 32**2
    assert search.biases() == []
    search, stores = crossing(landau(slowness=0.2), 0, time=1600, runs=32)
    try:
        search.find()
        (said,) = search.biases()
    except NoEstimate as reason:
        said = str(reason)
    assert stores.asked[-1][2] == 1600
    assert "burn-in of 320 is too short at size 32" in said


def test_the_decay_ends_before_runs_die_out():
    search, stores = decay(mean_field_decay(2, lifetime=400), 0)
    search.find()
    assert 64 < stores.asked[-1][2] < 200
    assert "begin to die out" in search.method.notes()[0]
    with pytest.raises(NoEstimate, match="too small"):
        decay(mean_field_decay(2, lifetime=40), 0)[0].find()


def test_a_given_exponent_is_used():
    right, wrong = (decay(mean_field_decay(), 0, exponent=delta)[0].find() for delta in (1, 0.6))
    assert abs(right.plain.value - CRITICAL) < ERRORS * right.plain.error
    assert wrong.plain.value - CRITICAL > 2 * ERRORS * wrong.plain.error


def test_a_precision_or_a_number_of_runs_is_met():
    search, stores = decay(mean_field_decay(), 0)
    root = search.find()
    sharper = search.sharpen(root, root.plain.error / 3)
    assert sharper.plain.error == pytest.approx(root.plain.error / 3, rel=0.4)
    search, stores = decay(mean_field_decay(), 0, runs=500)
    search.find()
    assert stores.asked[-1][3] == 500


def at(value, error=0.001, drift=0.0):
    return Root(Zero(value, error), Zero(value + drift, error), 64)


@pytest.mark.parametrize(
    ("second", "word"),
    [
        (at(1.002), "persists"),
        (at(1.03), "changes"),
        (at(1.002, error=0.01), "undecided"),
        (at(1.03, drift=-0.025), "undecided"),
        (NoTransition(ends=(0.5, 2)), "changes"),
        (NoTransition(ends=(0.5, 1.005)), "undecided"),
        (NoEstimate(), "undecided"),
    ],
)
def test_the_verdict(second, word):
    assert shifts.verdict({"a": at(1), "b": second}, "x", 0.01).word == word


def test_a_shift_is_measured_and_a_schedule_without_a_transition_is_shown(tmp_path):
    places = {"a": 0.4, "b": 0.5, "c": 2}
    searches = {
        label: decay(mean_field_decay(1, critical=place), seed)[0]
        for seed, (label, place) in enumerate(places.items())
    }
    found = {label: searches[label].find() for label in "ab"}
    with pytest.raises(NoTransition) as raised:
        searches["c"].find()
    facts = {"name": "Made up", "space": "nothing", "start": "1", "seed": 0, "range": [0.1, 0.9]}
    facts |= {"parameter": "x", "method": "decay"}
    result = assemble(searches, found | {"c": raised.value}, 0.01, facts)
    (shift,) = result.to_dict()["shifts"]
    assert (shift["first"], shift["second"], shift["status"]) == ("a", "b", "different")
    assert 0.098 < shift["low"] < 0.1 < shift["high"] < 0.102
    assert result.verdict == "changes"
    assert not result.found
    assert np.isnan(result.estimate.sel(schedule="c"))
    assert "Under c: There is no transition in the range" in str(result)
    assert all(path.stat().st_size for path in result.save(tmp_path))
    saved = result.to_dataset().sel(schedule="b").dropna("point", subset=["x"])
    np.testing.assert_array_equal(saved["mean"], result.curves["b"]["mean"])
