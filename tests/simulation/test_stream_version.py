"""The seeds of the first release keep giving the same runs."""

import json
from pathlib import Path

import pytest

from jaxca import rules, streams
from tests.simulation import seeded_runs

RECORDED = json.loads(Path(__file__).with_name("stream-version-1.json").read_text())
RECORDED |= json.loads(Path(__file__).with_name("stream-version-1-later-rules.json").read_text())
# Compiling takes most of the time, so by default each family of schedules runs with one rule.
QUICK = {
    "Life | synchronous",
    "NoisyLife | alpha:0.5",
    "Glauber | checkerboard",
    "Elementary | fixed-sweep",
    "Voter | random-permutation",
    "Exclusion | highest-first:state",
    "Voter on a graph | with-replacement",
    "Life | poisson",
    "SIR | gillespie",
    "Contact | thinning",
    "Majority | periodic",
    "DomanyKinzel | gamma:2",
    "Glauber | delayed",
}


def test_every_built_in_rule_is_recorded():
    assert streams.STREAM_VERSION == 1
    assert set(RECORDED) == set(seeded_runs.cases()) >= QUICK
    kinds = {"Rule", "DeterministicRule", "StochasticRule", "RateRule", "DerivativeRule"}
    built_in = {name for name in rules.__all__ if name[0].isupper()} - kinds
    assert built_in <= set(seeded_runs.MODELS | seeded_runs.LATER_MODELS)


@pytest.mark.parametrize(
    "case",
    [case if case in QUICK else pytest.param(case, marks=pytest.mark.slow) for case in RECORDED],
)
def test_a_seed_gives_the_recorded_run(case):
    assert seeded_runs.digest(case) == RECORDED[case]
