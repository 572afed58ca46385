import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxca
from jaxca import rules
from jaxca.calibration import data as observed

MODEL = jaxca.Model(rules.Contact(1.0, 0.5), jaxca.Grid(100), 1)
DAYS = pd.to_datetime(["2020-02-28", "2020-02-29", "2020-03-02"])


@pytest.fixture
def read(tmp_path):
    def read(data, columns=None):
        if isinstance(data, str):
            (tmp_path / "data.csv").write_text(data, encoding="utf-8")
            data = tmp_path / "data.csv"
        return observed.read(data, MODEL, columns)

    return read


@pytest.mark.parametrize(
    ("data", "columns"),
    [
        ("date,counts_1\n2020-02-28,5\n2020-02-29,7\n2020-03-02,9\n", None),
        ("date,counts_1\n2020-03-02,9\n2020-02-29,7\n2020-02-28,5\n", None),
        ("date,day,counts_1\n28/02/2020,Fri,5\n29/02/2020,Sat,7\n02/03/2020,Mon,9\n", None),
        ("date,day,counts_1\n2020-02-28,0,5\n2020-02-29,1,7\n2020-03-02,3,9\n", None),
        ("time,week,seen,counts_1\n0,1,2020-02-28,5\n1,1,2020-02-29,7\n3,2,2020-03-02,9\n", None),
        *(
            (f"{name},counts_1\n0,5\n1,7\n3,9\n", None)
            for name in ("day", "week", "Step", "[step]")
        ),
        ("month,day,counts_1\nMarch,0,5\nMarch,1,7\nApril,3,9\n", None),
        ("time counts_1\n0 5\n1  7\n3 9\n", None),
        ("when,counts_1\n0,5\n1,7\n3,9\n", {"when": "time"}),
        (
            "Datum;krank\n28.02.2020;5\n29.02.2020;7\n02.03.2020;9",
            {"datum": "time", "krank": "counts_1"},
        ),
        ("time,day,ill\n8,0,5\n9,1,7\n8,3,9\n", {"day": "time", "ill": "counts_1"}),
        ("site,state,day,ill\n4,NY,0,5\n4,NY,1,7\n4,NY,3,9\n", {"ill": "counts_1"}),
        (pd.DataFrame({"time": DAYS, "counts_1": [5, 7, 9]}), None),
        (pd.DataFrame({"reported": DAYS.date, "counts_1": [5, 7, 9]}), None),
        (pd.DataFrame({"counts_1": [5, 7, 9]}, DAYS), None),
        (pd.DataFrame({"day": DAYS - DAYS[0], "counts_1": pd.array([5, 7, 9], "Int64")}), None),
        (
            pd.DataFrame({"Step": [0, 1, 3], "counts_1": [5, 7, 9]}).set_index("Step", drop=False),
            None,
        ),
        (pd.Series([5, 7, 9], DAYS, name="counts_1"), None),
        (xr.Dataset({"counts_1": ("date", [5, 7, 9])}, {"date": DAYS}), None),
    ],
)
def test_times_as_people_give_them(read, data, columns):
    curves = read(data, columns)
    assert curves.times.tolist() == [0, 1, 3]
    assert curves.values.tolist() == [[[5], [7], [9]]]


def behavior_space(rows):
    lines = [
        ["BehaviorSpace results (NetLogo 6.4.0)"],
        ["epidemic.nlogo"],
        ["by day"],
        ["03/04/2020 10:15:30:123 +0100"],
        ["min-pxcor", "max-pxcor", "min-pycor", "max-pycor"],
        [0, 9, 0, 9],
        [
            "[run number]",
            "density",
            "[step]",
            "count patches with [ill?]",
            "count patches with [ok?]",
        ],
        *([run, setting, step, ill, 100 - ill] for run, setting, step, ill in rows),
    ]
    return "".join(",".join(f'"{cell}"' for cell in line) + "\n" for line in lines)


def test_interleaved_runs_of_behavior_space_are_paired_by_number(read):
    order = [(1, 0), (2, 0), (2, 1), (3, 0), (1, 1), (3, 1), (3, 2), (2, 2), (1, 2)]
    rows = [(run, 60, step, 10 * run + step) for run, step in order]
    columns = {"count patches with [ill?]": "counts_1", "count patches with [ok?]": "counts_0"}
    expected = np.array([[10, 11, 12], [20, 21, 22], [30, 31, 32]])
    found = read(behavior_space(rows), columns).values
    np.testing.assert_array_equal(found, np.stack([expected, 100 - expected], -1))

    # The setting that is called density is no measurement.
    plain = behavior_space(rows).replace("count patches with [ill?]", "counts_1")
    assert list(read(plain.replace("count patches with [ok?]", "counts_0")).columns) == [
        "counts_1",
        "counts_0",
    ]
    with pytest.raises(jaxca.InputError, match="differ in the setting density"):
        read(behavior_space([*rows, (4, 70, 0, 5)]), columns)


@pytest.mark.parametrize(
    ("heading", "columns"), [("RunId", None), ("Trial", None), ("plot", {"plot": "replicate"})]
)
def test_runs_are_paired_under_other_headings(read, heading, columns):
    text = f"{heading},Step,counts_1\n1,0,10\n2,0,20\n2,1,21\n1,1,11\n"
    assert read(text, columns).values[..., 0].tolist() == [[10, 11], [20, 21]]


def dying_runs(count=20):
    """Five sick individuals each, who recover at the rate 0.5."""
    lifetimes = np.random.default_rng(0).exponential(2, (count, 5))
    rows = [
        (run, time, int((lifetimes[run] > time).sum()))
        for run in range(count)
        for time in range(13)
    ]
    return pd.DataFrame(rows, columns=["run", "time", "counts_1"])


def until_extinction(runs):
    return runs[runs.groupby("run")["counts_1"].shift(fill_value=1) > 0]


@pytest.mark.parametrize(
    "shorten",
    [
        until_extinction,
        lambda runs: until_extinction(runs[runs["run"] < 2]),
        lambda runs: until_extinction(runs).drop(columns="run"),
        lambda runs: until_extinction(runs).sort_values("time").drop(columns="run"),
        lambda runs: until_extinction(runs).set_index(["run", "time"]).to_xarray(),
        lambda runs: until_extinction(runs).groupby("run").tail(1),
        lambda runs: (
            until_extinction(runs).eval("counts_0 = 100 - counts_1").drop(columns="counts_1")
        ),
        lambda runs: runs[runs["counts_1"] > 0],
        lambda runs: runs[(runs["counts_1"] > 0) & (runs["run"] < 4)],
        lambda runs: runs[runs.groupby("run")["counts_1"].shift(2, fill_value=1) > 0],
    ],
)
def test_runs_whose_rows_end_at_extinction_are_refused(read, shorten):
    with pytest.raises(jaxca.InputError, match=r"rows of .* end .* repeat its final values"):
        read(shorten(dying_runs()))


def test_runs_that_stop_at_a_threshold_are_refused(read):
    steps = np.random.default_rng(0).integers(0, 8, (30, 12))
    runs = xr.DataArray(
        20 + steps.cumsum(1), {"run": range(30), "time": range(12)}, name="counts_1"
    )
    with pytest.raises(jaxca.InputError, match="runs with high values"):
        read(runs.where(runs < 55))


def test_runs_that_are_cut_short_by_chance_are_read(read):
    runs, generator, refused = dying_runs(), np.random.default_rng(1), 0
    assert not np.isnan(read(runs).values).any()
    for _ in range(40):
        kept = runs[runs["time"] <= generator.integers(1, 13, 20)[runs["run"]]]
        try:
            assert np.isfinite(read(kept).values).sum() == len(kept)
        except jaxca.InputError:
            refused += 1
    # One in a hundred is expected, and three or more of 40 would then have a chance of 0.007.
    assert refused < 3


@pytest.mark.parametrize(
    ("data", "columns", "value"),
    [
        ("time,density (%)\n1,0.8\n", None, 0.008),
        ("time,Density %\n1,55\n", None, 0.55),
        ("time;density [per cent]\n1;0,8\n", None, 0.008),
        ("time,density\n1,0.8%\n", None, 0.008),
        ("time,density (‰)\n1,8\n", None, 0.008),
        ('time,"density (per 100,000)"\n1,800\n', None, 0.008),
        ("time,% ill\n1,0.8\n", {"% ill": "density"}, 0.008),
        ("time,density (95% sure)\n1,0.8\n", None, 0.8),
        ({"time": [1], "ill (% of sites)": [0.8]}, {"ill": "density"}, 0.008),
        ({"time": [1], "ill (%)": [0.8]}, {"ill (%)": lambda state: state.mean()}, 0.008),
        ({"time": [1], "ill (%)": [0.8]}, {"ill (%)": lambda state: 100 * state.mean()}, 0.8),
        (xr.DataArray([0.8], {"time": [1]}, name="density", attrs={"units": "%"}), None, 0.008),
    ],
)
def test_percentages_are_shares(read, data, columns, value):
    assert read(data, columns).values.item() == pytest.approx(value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("run,time,density\n1,1,0.5\n2,1,0.7\nmean,1,0.6\nstd,1,0.1\n", "Line 4: .* 'mean'"),
        ("run,time,density\nr1,1,0.5\nr2,1,0.7\n\nSD,1,0.1\n", "Line 5: .* 'SD'"),
        ("run,time,density\na,1,0.5\nb,1,0.7\nTotal,2,1.2\n", "Line 4: .* 'Total'"),
        (",time,density\n0,1,0.5\n1,1,0.7\nAverage,1,0.6\n", "Line 4: .* 'Average'"),
        ("kind,time,density\nraw,1,0.5\nraw,1,0.7\nStd. dev.,1,0.1\n", "Line 4: .* 'Std. dev.'"),
        (pd.DataFrame({"time": 1, "density": [0.5, 0.7, 0.6]}, [1, 2, "mean"]), "Row 2: .* 'mean'"),
        ("date,counts_1\n03/04/2020,5\n", "Line 2: '03/04/2020' under date is ambiguous"),
        ("run,date,density\n1,2020-03-01,0.5\n2,2020-06-01,0.5\n", "begin on different dates"),
        ("date,day,density\n2020-03-01,1,0.5\n2020-03-02,2,0.5\n", "Both 'date' and 'day'"),
        ("year,week,density\n2020,53,0.5\n2021,1,0.6\n", "Line 3: week starts again"),
        ("Month,Day,density\nMarch,31,0.5\nApril,1,0.6\n", "Line 3: Day starts again"),
        ("week,density\n202053,0.5\n202101,0.6\n", "Line 2: '202053' .* since the start"),
        ({"day": [20200229, 20200301], "density": [1, 1]}, "'20200229' .* since the start"),
        ("when,density\n1,0.5\n", "columns={'when': 'time'}"),
        ("time,counts_1 (%)\n1,5\n", "is not a share"),
        ("time,density (a),density (b)\n1,0.5,0.6\n", "Two columns are headed 'density'"),
        ("time,mean\n1,50\n", "goes from 0 to 1"),
        ("time,density\n", "no numbers"),
        ({"time": pd.to_datetime(["2020-03-01", None]), "density": [1, 1]}, "Row 1: '' under time"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(read, data, cause):
    with pytest.raises(jaxca.InputError, match=cause):
        read(data)


@pytest.mark.parametrize(
    "text",
    [
        "run,time,density\nND,1,0.5\nSD,1,0.7\n",
        "run,time,density\nmean,1,0.5\nmean,2,0.7\n",
        "note,time,density\nlow,1,0.5\naverage,2,0.7\n",
    ],
)
def test_labels_that_only_look_like_summaries_are_read(read, text):
    assert read(text).values.ravel().tolist() == [0.5, 0.7]
