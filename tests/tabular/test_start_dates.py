"""Series and data that carry dates keep to one calendar."""

import pandas as pd
import pytest

import jaxca
from jaxca import InputError, Series, rules
from jaxca.calibration import data

DATES = pd.to_datetime(["2020-02-01", "2020-03-01", "2020-04-01"])


def model(beta, field=0):
    return jaxca.Model(rules.Glauber(beta, field), jaxca.Grid(4), 1)


def test_a_series_counts_days_from_its_start(tmp_path):
    file = tmp_path / "beta.csv"
    file.write_text("date,beta\n2020-04-01,3\n2020-02-01,1\n2020-03-01,2\n")
    assert Series.from_csv(file).times.tolist() == [0, 29, 60]
    shifted = Series.from_csv(file, start="2020-03-01")
    assert (shifted.times.tolist(), shifted.values.tolist()) == ([-29, 0, 31], [1, 2, 3])
    with pytest.raises(InputError, match="a date such as"):
        Series([1, 2, 3], DATES, start=4)


def test_data_that_begin_on_another_date_than_the_series_are_refused():
    observed = {"date": ["2020-03-01", "2020-03-02"], "density": [1, 0.8]}
    with pytest.raises(InputError, match="start='2020-03-01'"):
        data.read(observed, model(Series([1, 2, 3], DATES)), None)
    aligned = data.read(observed, model(Series([1, 2, 3], DATES, start="2020-03-01")), None)
    assert aligned.times.tolist() == [0, 1]


def test_two_series_that_begin_on_different_dates_are_refused():
    with pytest.raises(InputError, match="another from 2020-03-01"):
        jaxca.simulate(model(Series([1, 2, 3], DATES), Series([1, 2], DATES[1:])), "poisson", 1)
