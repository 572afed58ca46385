"""What each row of a column of new cases covers, and which observations are refused."""

import datetime

import numpy as np
import pytest

import jaxca
from jaxca import initial, rules
from jaxca.calibration import data as observed

MODEL = jaxca.Model(rules.SIR(1.0), jaxca.Grid(32), initial.ExactCount(2))
CASES = {"cases": "incidence:infected"}
DATES = ["2020-03-08", "2020-03-15", "2020-03-22"]
GAP = np.nan


def intervals(table, **more):
    """(begin, end, count) for each count of the first run, and the date of time 0."""
    found = observed.read(table, MODEL, CASES, **more)
    rows = zip(found.begins[:, 0], found.times, found.values[0, :, 0], strict=True)
    return [row for row in rows if np.isfinite(row[2])], found.start


@pytest.mark.parametrize(
    ("times", "cases", "interval", "expected"),
    [
        ([1, 2, 3], [4, 0, 2], None, [(0, 1, 4), (1, 2, 0), (2, 3, 2)]),
        ([3, 4, 5, 6], [4, 1, GAP, 2], None, [(2, 3, 4), (3, 4, 1), (5, 6, 2)]),
        ([0, 7, 14], [0, 5, 2], None, [(0, 7, 5), (7, 14, 2)]),
        ([5], [3], None, [(0, 5, 3)]),
        ([1, 2, 4], [4, 1, 2], 1, [(0, 1, 4), (1, 2, 1), (3, 4, 2)]),
        ([2, 3, 7], [4, GAP, 2], "previous", [(0, 2, 4), (3, 7, 2)]),
        ([0.1, 0.2, 0.3], [4, 1, 2], None, [(0, 0.1, 4), (0.1, 0.2, 1), (0.2, 0.3, 2)]),
        ([0, 1, 2, 4], [2, 5, GAP, 9], "cumulative", [(0, 1, 3), (1, 4, 4)]),
        ([1, 2], [5, 5], "cumulative", [(0, 1, 5), (1, 2, 0)]),
    ],
)
def test_a_count_covers_the_interval_that_ends_at_its_time(times, cases, interval, expected):
    assert intervals({"time": times, "cases": cases}, interval=interval) == (expected, None)


def test_with_dates_the_run_starts_one_interval_before_the_first_count():
    table = {"date": DATES, "cases": [4, 1, 2]}
    assert intervals(table) == ([(0, 7, 4), (7, 14, 1), (14, 21, 2)], "2020-03-01")
    later = [(3, 10, 4), (10, 17, 1), (17, 24, 2)], "2020-02-27"
    assert intervals(table, start=datetime.date(2020, 2, 27)) == later
    opening = intervals(table | {"cases": [GAP, 3, 2]}, interval="previous")
    assert opening == ([(0, 7, 3), (7, 14, 2)], "2020-03-08")


@pytest.mark.parametrize(
    ("table", "more", "cause"),
    [
        ({"time": [1, 2, 4]}, {}, "not in evenly spaced rows"),
        ({"time": [1, 2, 3], "cases": [4, GAP, 2]}, {}, "as in interval=2"),
        ({"time": [0, 1, 2]}, {}, "before the run starts"),
        ({"time": [0, 1, 2], "cases": [0, 3, 5]}, {}, "running totals"),
        ({"time": [7, 8, 9]}, {"interval": 7}, "overlap"),
        ({}, {"interval": "cumulative"}, "falls at time 2"),
        ({}, {"interval": 0}, "above 0"),
        ({}, {"interval": "weekly"}, "previous"),
        ({"cases": [4, -1, 2]}, {}, "reach -1"),
        ({"time": [1, 2, 2], "run": [1, 1, 2]}, {"interval": "previous"}, "the same rows"),
        ({"time": DATES}, {"interval": "previous"}, "no previous row"),
        ({"time": DATES, "cases": [GAP, 3, 2]}, {}, "not clear when the run starts"),
        ({"time": DATES}, {"start": "2020-03-09"}, "before the start"),
        ({}, {"start": "2020-03-01"}, "not dates"),
        ({}, {"start": 3}, "start is a date"),
        ({}, {"interval": 1, "columns": {"cases": "counts_1"}}, "no column is an incidence"),
        ({}, {"reporting": 40}, "at most 1"),
        ({}, {"reporting": {"case": 0.4}}, "Did you mean 'reporting_cases'"),
        ({}, {"noise": "negative binomial"}, "needs a dispersion"),
        ({}, {"noise": "poisson", "dispersion": 3}, "poisson has none"),
        ({}, {"fit": {"dispersion": (0, 10)}}, "bound of dispersion must be above 0"),
        ({}, {"fit": {"reporting": (0, 2)}}, "bound of reporting"),
        ({}, {"fit": {"reporting": (0, 0.3)}, "reporting": 0.4}, "outside the bounds"),
        ({"cases": [4, 0.5, 2]}, {"noise": "poisson"}, "whole numbers"),
        ({"cases": [1, 0, 1]}, {"reporting": 0.4, "columns": {"cases": "density"}}, "have none"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(table, more, cause):
    table = {"time": [1, 2, 3], "cases": [4, 1, 2]} | table
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.calibrate(MODEL, table, **{"fit": {"infection": (0.1, 5)}, "columns": CASES} | more)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"reporting": 0.4}, "each state as it truly was"),
        ({"fit": {"reporting": (0, 1)}}, "each state as it truly was"),
        ({"interval": 1}, "and not snapshots"),
    ],
)
def test_snapshots_have_no_reporting(more, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        jaxca.calibrate(MODEL, np.zeros((2, 32), int), **{"fit": {"infection": (0.1, 5)}} | more)
