"""An audit's findings as text: those that matter most, or all of them."""

import textwrap
from collections.abc import Iterable, Sequence

from jaxca.auditing.findings import Finding

#: The topics and outcomes that point to a mistake in a rule, a schedule or another program.
_FAULTS = {
    ("validity", "faulty"),
    ("reads", "inconsistent"),
    ("fairness", "unfair"),
    ("opportunities", "not as in theory"),
    ("changes", "not as in theory"),
}
#: Those that show a result to depend on the schedule.
_EFFECTS = {("mean", "changes"), ("distribution", "changes"), ("absorption", "changes")}
#: Those that say why it does, or why it cannot.
_CAUSES = {
    ("commutation", "do not commute"),
    ("closure", "one closure"),
    ("fixed points", "not shared"),
    ("symmetry", "priority"),
}


def main_findings(findings: Sequence[Finding], other_effects: Iterable[str] = ()) -> list[str]:
    """A paragraph for each finding that a reader should not miss: faults, effects, then causes."""

    def among(kinds: set[tuple[str, str]]) -> list[Finding]:
        return [found for found in findings if (found.topic, found.outcome) in kinds]

    # A log is there only if the user asked about it, so it matters whatever the outcome.
    urgent = among(_FAULTS) + [found for found in findings if found.topic == "log"]
    # Where the mean has moved, it is no news that the distribution has.
    moved = {found.schedule for found in among({("mean", "changes")})}
    effects = [
        found
        for found in among(_EFFECTS)
        if found.topic != "distribution" or found.schedule not in moved
    ]
    return [
        *(_paragraph(_subject(found), found, with_witness=True) for found in urgent),
        *(_paragraph(_subject(found), found) for found in effects),
        *map(_item, other_effects),
        *(_paragraph(_subject(found), found) for found in among(_CAUSES)),
    ]


def section(heading: str, findings: Iterable[Finding]) -> str:
    paragraphs = (_paragraph(found.topic, found, with_witness=True) for found in findings)
    return "\n".join([heading, *paragraphs])


def wrapped(text: str, first_indent: str = "", indent: str = "") -> str:
    return textwrap.fill(
        text,
        100,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _item(text: str) -> str:
    return wrapped(text, "  ", "      ")


def _subject(found: Finding) -> str:
    return f"{found.topic} under {found.schedule}" if found.schedule else found.topic


def _paragraph(subject: str, found: Finding, with_witness: bool = False) -> str:
    sentences = [f"{subject}: {found.outcome}.", found.statement]
    if with_witness and found.witness:
        sentences.append(f"Witness: {found.witness}")
    return _item(" ".join([*sentences, found.evidence]))
