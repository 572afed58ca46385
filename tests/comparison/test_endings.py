"""Absorption and stopping times in comparisons and audits, where runs may be censored."""

import json
import re
from html import unescape

import numpy as np
import pytest
from scipy import stats

import jaxca
from jaxca import rules
from jaxca.comparison import censoring, verdict
from jaxca.schedules import Poisson
from tests.statistics import assert_mean

# The first event makes the two agents agree. Under clocks of rate c it comes at the rate 2c.
TWO_AGENTS = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])
CLOCKS = {"slow": Poisson(1.0), "fast": Poisson(2.0)}
ALIKE = {"one": Poisson(1.0), "other": Poisson(1.01)}


def absorption(schedules, time, **options):
    options = {"observe": "absorption_time", "orders": 1024, "noises": 2, "seed": 0} | options
    return jaxca.compare(TWO_AGENTS, schedules, time, **options)


def agree(state):
    return state[0] == state[1]


@pytest.fixture(scope="module")
def censored():
    return absorption(CLOCKS, None, times=[0.25, 0.5, 0.6], tolerance=0.05)


@pytest.mark.parametrize(("label", "rate"), [("slow", 2), ("fast", 4)])
def test_the_statistics_are_those_of_an_exponential_time(censored, label, rate):
    summary, curves = (data.sel(schedule=label) for data in (censored.summary, censored.curves))
    finals = censored.finals(label)[0, :, 0]
    assert_mean(finals, (1 - np.exp(-rate * 0.6)) / rate)
    assert summary["mean"] == pytest.approx(finals.mean())

    ending_times = censored.endings["absorption_time"].sel(schedule=label).values[0, :, 0]
    assert_mean(np.isnan(ending_times), np.exp(-rate * 0.6))
    assert summary["share_censored"] == np.isnan(ending_times).mean()
    data = stats.CensoredData.right_censored(finals, np.isnan(ending_times))
    np.testing.assert_allclose(curves["survival"], stats.ecdf(data).sf.evaluate(curves["time"]))
    assert summary["median"] == np.sort(finals)[511]
    assert summary["median_low"] < np.log(2) / rate < summary["median_high"]
    # The slow clocks' upper quartile is 0.69, which is after the end.
    assert np.isnan(summary["upper_quartile"]) == (label == "slow")


def test_every_output_says_what_is_judged(censored, tmp_path):
    assert censored.verdict == "changes"
    statistic = "restricted mean absorption_time up to time 0.6"
    assert statistic in censored.reason
    assert "Some runs were censored at time 0.6" in censored.reason
    assert "> 0.6" in str(censored)
    saved = json.loads(censored.save(tmp_path)[2].read_text())
    assert saved["statistic"] == statistic
    assert saved["summary"][0]["upper_quartile"] is None
    steps = censored.plot().subfigs[0].axes[0].lines[0].get_ydata()
    assert steps[-1] == pytest.approx(saved["summary"][0]["share_censored"])
    text = jaxca.odd(TWO_AGENTS, result=censored)
    assert "once, when it ends" in text
    assert "the restricted mean of absorption\\_time" in text
    assert "at these times: 0.25, 0.5 and 0.6" in text
    assert "media restringida" in jaxca.odd(TWO_AGENTS, result=censored, lang="es")


def test_runs_that_mostly_did_not_finish_never_persist():
    early = absorption(ALIKE, None, times=[0.05, 0.1, 0.15], tolerance=0.05)
    assert abs(early.shifts[["shift_low", "shift_high"]]).to_dataarray().max() < 0.05
    assert early.verdict == early.shifts["status"].item() == "undecided"
    assert "Most runs under one, other had not stopped" in early.reason
    assert absorption(ALIKE, None, times=[0.5, 1.5, 9.5], tolerance=0.05).verdict == "persists"


def test_unequal_censoring_is_a_doubt_too():
    first, second = (1.0 * (np.arange(1000) < count)[:, None, None] for count in (100, 400))
    assert "differs between a and b" in verdict.doubt_from_censoring({"a": first, "b": second}, 1)
    assert not verdict.doubt_from_censoring({"a": second, "b": second}, 1)


def test_the_interval_of_a_median_covers_it_under_censoring():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        times = rng.exponential(size=(64, 1, 1))
        _, low, high = censoring.quantile_interval(np.where(times < 1, times, np.nan), 0.5)
        covered.append(low <= np.log(2) <= high)
    assert 0.95 - 4 * np.sqrt(0.95 * 0.05 / 300) < np.mean(covered) < 1


@pytest.mark.slow
def test_an_audit_of_a_stopping_time_can_be_repeated_from_its_page(censored, tmp_path):
    found = jaxca.audit(
        TWO_AGENTS, CLOCKS, 0.6, orders=1024, noises=2, seed=0, stop_when=agree, tolerance=0.05
    )
    np.testing.assert_allclose(
        found.comparison.endings["stopping_time"], censored.endings["absorption_time"], atol=1e-6
    )
    assert found.verdict == "changes"
    assert "By the restricted mean stopping_time up to time 0.6" in found.statement
    mean = found.finding("mean", "fast")
    assert mean.basis == "observed"
    assert "depends on the history of a run" in mean.statement
    # The final states are still compared exactly, and by the density.
    assert found.finding("absorption", "fast").basis == "proved"
    assert found.at_absorption == {"fast": "persists"}
    assert "def agree" in jaxca.odd(TWO_AGENTS, result=found)

    page = unescape(found.report(tmp_path / "audit.html").read_text())
    assert "stopping_time until agree, censored at time 0.6" in page
    script = re.search(r'<pre id="script">(.*?)</pre>', page, re.S)[1]
    assert "def agree" in script
    assert "stop_when=agree" in script


@pytest.mark.slow
def test_another_observable_is_taken_at_the_stop():
    model = jaxca.Model(rules.Threshold(1), jaxca.Grid(9), jaxca.initial.SingleSeed())
    options = {"stop_when": "population >= 4", "observe": "population", "tolerance": 0.5}
    study = jaxca.compare(model, ["synchronous", "poisson"], 40, seed=0, **options)
    # Synchronous steps add two sites at a time, and so pass from 3 to 5.
    assert study.summary["mean"].values.tolist() == [5, 4]
    assert study.verdict == "changes"
    assert "mean population at the stop or at time 40" in study.reason
    assert "Every run had stopped" in study.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": "stopping_time"}, "Give the condition as stop_when"),
        ({"observe": "censored"}, "Give stop_when or stop_at_absorption"),
        ({"observe": "absorption_time", "stop_when": agree}, "stopping_time in its place"),
        ({"observe": ["absorption_time", "density"]}, "one observable, not 2"),
        ({"claim": "absorption_time < 10"}, "cannot tell whether absorption_time < 10"),
        ({"stop_when": agree, "stop_at_absorption": True}, "not both"),
        ({"observe": "time_mean:density:after=11"}, "begins at time 11"),
    ],
)
def test_what_the_runs_cannot_tell_is_refused(options, message):
    with pytest.raises(jaxca.InputError, match=message):
        jaxca.compare(TWO_AGENTS, time=10, **options)
