"""Every entry of the table in docs/compatibility.md, against the plain simulator."""

import os

import jax
import pytest

from jaxca.transitions import probing
from tests import test_compatibility
from tests.engines import table_cases
from tests.engines.table_cases import COLUMNS, ROWS, Case

COUNT = int(os.environ.get("JAXCA_TEST_CASES", 3))
VARIANTS = int(os.environ.get("JAXCA_TEST_VARIANTS", 3))
SEED = int(os.environ.get("JAXCA_TEST_SEED", 0))
slow = pytest.mark.slow

# Each row and each column comes up in the default run. The slow run has the other entries.
DEFAULT = {
    ("synchronous", "near moves"): Case(
        "colonist", "reflect", "synchronous:all-lose", None, "counts"
    ),
    ("fixed-sweep", "small table"): Case("skewed", "thin-reflect", "permutation", None, "stepper"),
    ("random-permutation:agents", "far moves"): Case(
        "schelling", "periodic", "ranked", None, "stop changes"
    ),
    ("with-replacement", "rates"): Case("sir", "digraph", "thinning", None, "stop counts between"),
    ("poisson", "one site"): Case("trader", "fixed", "gated", None, "x64 counts"),
    ("gillespie", "rates"): Case("contact", "periodic", "gillespie", None, "stop between"),
    ("periodic", "one site"): Case("voter", "weighted-graph", "gamma", None, "trace"),
    ("periodic:together", "near moves"): Case(
        "exclusion", "open", "periodic:together:richest", None, "states"
    ),
    ('Delayed("synchronous", 1, 1)', "small table"): Case(
        "glauber", "graph", "alpha", (1, 0.25, "delayed"), "states between"
    ),
    ('Delayed("random-permutation", 1, 1)', "rates"): Case(
        "herd", "open", "gillespie", (0.3, 0.7), "counts"
    ),
}


def test_the_cases_cover_the_table():
    listed = [
        (names[0], column)
        for names, entries in test_compatibility.LINES
        for column, entry in zip(COLUMNS, entries, strict=True)
        # test_timing.py has the cases of that row.
        if "C" in entry and not names[0].startswith("WaitingTimes")
    ]
    assert listed == table_cases.ENTRIES
    assert {row for row, _ in DEFAULT} == set(ROWS)
    assert {column for _, column in DEFAULT} == set(COLUMNS)
    for (row, column), case in DEFAULT.items():
        assert case.schedule in ROWS[row] and case.rule in COLUMNS[column]


@probing.remembering()
def check_variants(case, engine="compiled", seed=0):
    """Gives whether any of them changed a state."""
    changed = [table_cases.check(case, engine, seed, variant) for variant in range(VARIANTS)]
    return any(changed)


@pytest.mark.parametrize("case", DEFAULT.values(), ids=str)
def test_an_entry_on_the_compiled_engine(case):
    assert check_variants(case)


@slow
@pytest.mark.parametrize("entry", [e for e in table_cases.ENTRIES if e not in DEFAULT], ids=str)
def test_another_entry_on_the_compiled_engine(entry):
    drawn = table_cases.sample(3 * len(table_cases.ENTRIES), 0)
    # A case in which no state changes proves little, so another follows it.
    assert any(check_variants(case) for own, case in drawn if own == entry)


@pytest.mark.parametrize(
    "case",
    [
        Case("contact", "weighted-digraph", "gillespie", None, "stop counts"),
        pytest.param(Case("herd", "open", "gillespie", (0.3, 0.7), "counts"), marks=slow),
        pytest.param(Case("far-colonist-rates", "fixed", "thinning", None, "states"), marks=slow),
        pytest.param(Case("majority", "reflect", "weibull", None, "trace"), marks=slow),
    ],
    ids=str,
)
def test_rates_and_random_clocks_on_the_sequential_engine(case):
    assert check_variants(case, "sequential")


@pytest.mark.default_compiler
@pytest.mark.parametrize("case", [case for _, case in table_cases.sample(COUNT, SEED + 1)], ids=str)
def test_random_cases(case):
    """With the optimizations that users get. docs/architecture.md says how to run more."""
    check_variants(case, seed=SEED + 1)
    # Each compiled program holds memory mappings, and a process may only have so many.
    jax.clear_caches()
