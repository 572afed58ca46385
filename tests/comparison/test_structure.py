"""Comparisons and audits of time means, of host functions and of values along an axis."""

import re
from html import unescape

import numpy as np
import pytest

import jaxca
from jaxca import initial, rules
from jaxca.observables import OnHost, TimeMean

ISING = jaxca.Model(rules.Glauber(0.3), jaxca.Grid((8, 8), "von-neumann"), initial.Bernoulli(0.5))
SCHEDULES = ["synchronous", "checkerboard"]
TWO_AGENTS = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])


@pytest.mark.slow
def test_a_pair_correlation_is_judged_at_every_distance(tmp_path):
    study = jaxca.compare(ISING, SCHEDULES, 20, 256, seed=0, observe="pair_correlation")
    judged = study.judged.swap_dims(observable="r")
    assert judged["r"].values.tolist() == [0, 1, 2, 3, 4]
    # Synchronous updates leave the two sublattices independent, and the even distances as they are.
    assert (judged["verdict"] == "changes").values.tolist() == [False, True, False, True, False]
    assert study.summary.attrs["observable"] == "pair_correlation[r=1]"
    assert study.summary["mean"].values.tolist() == judged["mean"].sel(r=1).values.tolist()
    assert "judged at 5 values of r together, and changes at 2" in study.reason
    assert "pair_correlation[r=3]" in str(study)
    study.save(tmp_path)
    drawn = study.plot().subfigs[0].axes[0].lines[1]
    np.testing.assert_array_equal(drawn.get_ydata(), judged["mean"].sel(schedule="checkerboard"))
    assert "5 values of r together" in jaxca.odd(ISING, result=study)


def test_an_axis_is_refused_where_one_number_is_needed():
    with pytest.raises(jaxca.InputError, match="A claim is about one number"):
        jaxca.compare(ISING, claim="pair_correlation > 0")
    with pytest.raises(jaxca.NotSupportedError, match="a value at each k"):
        jaxca.audit(ISING, observe="structure_factor")


def test_a_claim_may_spell_out_a_time_mean():
    claim = "time_mean:density:after=1 > 0.75"
    study = jaxca.compare(TWO_AGENTS, ["synchronous", "fixed-sweep"], 3, seed=0, claim=claim)
    assert study.summary["mean"].values.tolist() == [0.5, 1]
    assert study.verdict == "changes"
    assert "from time 1 up to the record" in jaxca.odd(TWO_AGENTS, result=study)


def test_the_exact_chain_has_no_time_mean():
    with pytest.raises(jaxca.NotSupportedError, match="history of a run"):
        jaxca.exact(TWO_AGENTS, "poisson").mean("time_mean:density", 2)


def first_state(state):
    return np.asarray(state)[0]


@pytest.mark.slow
def test_an_audit_samples_a_time_mean_and_lists_its_code(tmp_path):
    observe = TimeMean(OnHost(first_state), after=2)
    schedules = ["synchronous", "fixed-sweep"]
    found = jaxca.audit(TWO_AGENTS, schedules, 5, seed=0, observe=observe, tolerance=0.1)
    # The first agent alternates from 0 under one schedule, and is 1 from time 1 under the other.
    expected = [[np.nan, np.nan, 0, 1 / 2, 1 / 3, 1 / 2], [np.nan, np.nan, 1, 1, 1, 1]]
    np.testing.assert_allclose(found.comparison.curves["mean"], expected)
    assert found.verdict == "changes"
    assert "depends on the history of a run" in found.finding("mean", "fixed-sweep").statement
    page = unescape(found.report(tmp_path / "audit.html").read_text())
    script = re.search(r'<pre id="script">(.*?)</pre>', page, re.S)[1]
    assert "def first_state" in script
    assert "after=2" in script
