"""What an audit prints."""

import pytest

from jaxca.auditing import text
from jaxca.auditing.findings import Finding


def finding(topic, outcome, schedule=""):
    return Finding(topic, outcome, "So it is.", "proved", "all cases", "Site 3.", schedule)


def subjects(*findings):
    return [paragraph.split(":")[0].strip() for paragraph in text.main_findings(findings)]


@pytest.mark.parametrize(
    ("topic", "outcome"),
    [
        ("validity", "faulty"),
        ("reads", "inconsistent"),
        ("fairness", "unfair"),
        ("opportunities", "not as in theory"),
        ("changes", "not as in theory"),
        ("log", "rule"),
        ("log", "same"),
    ],
)
def test_a_fault_or_the_verdict_on_a_log_comes_first_with_its_witness(topic, outcome):
    first, _ = text.main_findings([finding("mean", "changes", "a"), finding(topic, outcome)])
    assert first.startswith(f"  {topic}: {outcome}. So it is. Witness: Site 3.")


def test_a_changed_distribution_is_news_only_where_the_mean_stays():
    assert subjects(
        finding("fairness", "fair", "a"),
        finding("mean", "changes", "a"),
        finding("distribution", "changes", "a"),
        finding("mean", "persists", "b"),
        finding("distribution", "changes", "b"),
    ) == ["mean under a", "distribution under b"]


@pytest.mark.slow
def test_the_command_leads_with_the_table_and_keeps_the_rest_for_an_option(jaxca_command):
    line = (
        "audit two-agents --schedules synchronous,random-permutation --time 4 --orders 8 --seed 0"
    )
    short = jaxca_command(line).out
    full = jaxca_command(line, "--details").out
    for printed in (short, full):
        table = printed.split("\n\n")[1].splitlines()
        assert table[1].split() == ["synchronous", "random-permutation"]
        assert ["mean", "-", "persists"] in [row.split() for row in table]
        assert "Verdict: changes." in printed
    assert "distribution under random-permutation: changes." in short
    assert "commutation: do not commute." in short
    assert len(short.splitlines()) < 45
    assert "waits: measured" not in short
    assert full.count("waits: measured") == 2
    assert "Witness: 01 -> 10 -> 01." in " ".join(full.split())
