import datetime

import numpy as np
import pandas as pd
import pytest

import jaxca

CLEAN = "time,rate\n0,0.5\n1.5,2\n3,0.25\n"


def read(tmp_path, text, column=None, encoding="utf-8"):
    path = tmp_path / "series.csv"
    path.write_bytes(text.encode(encoding))
    return jaxca.Series.from_csv(path, column)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "time,remarks,rate\n0,first,0.5\n1.5,,2\n3,,0.25\n",
        "Time (days),rate\n0,0.5,\n1.5,2,\n3,0.25\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "Rates over time, by day\n\n" + CLEAN + ",\n\n",
        '"Rate" , TIME\n"0,5", 0\n\n2, "1,5"\n"0,25",3\n',
        *(CLEAN.replace("time", name) for name in ("day", "week", "Step", "[step]", "t", "Tick")),
        CLEAN.replace(",", " "),
        "Rate by day\n\n  day (d)   rate (1/d)\n  0    0.5\n  1.5  2\n\n  3 \t 0.25  \n",
        "# time rate\n0.0e+00 5.0e-01\n1.5e+00 2.0e+00\n3.0e+00 2.5e-01\n",
        '"time" "rate"\n"1" 0 0.5\n"2" 1.5 2\n"3" 3 0.25\n',
        "Date,Author\n2024-01-05,Ann\n\n" + CLEAN,
        "Time,12:30\n# time, in days\n" + CLEAN.replace("time", "day"),
        "date,time,rate\n2020-01-01,0,0.5\n2020-01-02,1.5,2\n2020-01-04,3,0.25\n",
        CLEAN.replace("2", "２"),
        "day,T\n0,0.5\n1.5,2\n3,0.25\n",
        "date,rate\n2020-02-28 00:00,0.5\n2020-02-29 12:00,2\n2020-03-02 00:00,0.25\n",
        "time,rate (%)\n0,50\n1.5,200\n3,25\n",
        *(
            f"time,{heading}\n0,50\n1.5,200\n3,25\n"
            for heading in ("% ill", "ill_pct", "Percent ill", "ill (per 100)")
        ),
        "time,ill (per 100k people)\n0,50000\n1.5,200000\n3,25000\n",
        *(
            CLEAN.replace("rate", f"rate ({unit})")
            for unit in ("per century", "per millennium", "per 100 years", "percentile", "ppm")
        ),
        CLEAN.replace("rate", "95 % limit"),
        "time;rate\n0;50,0 %\n1,5;200 %\n3;25 %\n",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    series = read(tmp_path, text)
    assert series.times.tolist() == [0, 1.5, 3]
    assert series.values.tolist() == [0.5, 2, 0.25]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m-%dT06:00:00Z", "%d/%m/%Y", "%m/%d/%Y"),
        *("%d.%m.%Y", "%m/%d/%y", "%d %b %Y", "%d-%b-%Y", '"%B %d, %Y"', "%d/%m/%Y 09:30"),
    ],
)
def test_dates_count_days_from_the_first(tmp_path, form):
    days = [datetime.date(2020, 2, 3) + datetime.timedelta(count) for count in (0, 1, 26, 28)]
    rows = [f"{day.strftime(form)},{value}\n" for value, day in enumerate(days)]
    for order in (rows, rows[::-1]):
        series = read(tmp_path, "Date,rate\n" + "".join(order))
        assert series.times.tolist() == [0, 1, 26, 28]
        assert series.values.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("index", "days"),
    [
        (pd.date_range("2020-03-28", periods=3), [0, 1, 2]),
        (pd.date_range("2020-03-28", periods=3, tz="Europe/Berlin"), [0, 1, 2]),
        (
            pd.date_range("2020-10-24 18:00", periods=3, freq="6h", tz="Europe/Berlin"),
            [0, 0.25, 0.5],
        ),
        (pd.period_range("2020-03-02", periods=3, freq="W"), [0, 7, 14]),
        (pd.to_timedelta([0, 12, 48], "h"), [0, 0.5, 2]),
        ([datetime.date(2020, 1, day) for day in (1, 2, 9)], [0, 1, 8]),
        (np.array(["2020-01-01", "2020-01-02", "2020-01-09"], "datetime64[D]"), [0, 1, 8]),
        (["2020-01-01", "2020-01-02", "2020-01-09"], [0, 1, 8]),
    ],
)
def test_dates_in_memory_count_days_too(index, days):
    assert jaxca.Series(pd.Series([1, 2, 3], index)).times.tolist() == days
    assert jaxca.Series([1, 2, 3], index).times.tolist() == days


def test_numbers_keep_every_digit_and_whole_ones_stay_whole(tmp_path):
    values = np.random.default_rng(0).random(200).tolist()
    text = "time,rate\n" + "".join(f"{time},{value!r}\n" for time, value in enumerate(values))
    assert read(tmp_path, text).values.tolist() == values
    assert read(tmp_path, "time,count\n0,1\n1,2\n").values.dtype.kind == "i"


def test_a_named_column_of_times(tmp_path):
    (tmp_path / "rain.csv").write_text("Jahr;Tag;Regen\n2020;0;0,5\n2020;2;1,5\n")
    series = jaxca.Series.from_csv(tmp_path / "rain.csv", "regen", time="tag")
    assert (series.times.tolist(), series.values.tolist()) == ([0, 2], [0.5, 1.5])


def test_a_named_column(tmp_path):
    assert read(tmp_path, "time,a,B\n0,1,2\n1,3,4\n", "b").values.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", 'heading "time"'),
        ("0,1\n1,2\n", 'heading "time"'),
        ("time,a,b\n0,1,2\n1,3,4\n", "Name the column"),
        ("time,a,A\n0,1,2\n1,3,4\n", "Two columns"),
        ("time,a\n0,1\n\n1,\n", "Line 4: '' under a"),
        ("time,a\n0,1\n1,NaN\n", "Line 3: 'NaN'"),
        ("time\ta\n0\t950\n1\t1.200\n", "thousands separator"),
        ("time;a\n0;1.500\n1;2\n", "thousands separator"),
        ('time,a\n0,"1,500"\n1,2\n', "thousands separator"),
        ("time,a\n0,0,5\n1,2\n", "Line 2 has a value in a column with no heading"),
        ("time,a\n0,1\n2,1\n1,1\n", "1 follows 2"),
        ("time,a\n0,1\n", "2 or more values"),
        ("time,a\n", "2 or more values"),
        ("date,a\n03/04/2020,1\n04/04/2020,2\n", "Line 2: .* ambiguous.* 2020-04-03 or 2020-03-04"),
        ("date,a\n20-03-04,1\n20-03-05,2\n", "ambiguous"),
        ("date,a\n13/04/2020,1\n04/14/2020,2\n", "Line 3: '04/14/2020' under date is not a date"),
        ("date,a\n2020-02-28,1\n2020-02-30,2\n", "Line 3: '2020-02-30'"),
        ("date,a\n2020-02-28,1\ntoday,2\n", "Line 3: 'today'"),
        ("date,a\n43894,1\n43895,2\n", "Line 2: '43894' under date is not a date"),
        ("time,a\n12:30,1\n13:30,2\n", "Line 2: '12:30'"),
        ("day,week,a\n7,1,1\n14,2,2\n", "Both 'day' and 'week'"),
        ("time a b\n0 1 2\n1 3\n", "Line 3 has fewer values"),
        ("time a\n0 950\n1 1 200\n", "Line 3 has a value in a column with no heading"),
        ("time,a\n0,5%\n1,0.04\n", "Line 3: '0.04' under a is not a percentage"),
        ("time,a (thousands)\n0,5\n1,4\n", "rescaled"),
        ("time,a (1e-3)\n0,5\n1,4\n", "rescaled"),
        ("time,a\n0,1\n1,inf\n", "Line 3: 'inf'"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        read(tmp_path, text)
