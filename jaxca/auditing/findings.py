"""One thing that an audit found, and how sure it is."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

Basis = Literal["proved", "observed", "not examined"]

#: Why a check that lists a rule's outcomes was left out.
DRAWS = "The rule draws random numbers of its own, so its outcomes cannot be listed."


@dataclasses.dataclass(frozen=True)
class Finding:
    topic: str
    #: A word or two that a program can test.
    outcome: str
    statement: str
    #: Proved by going through every case or by a witness, or only observed in samples.
    basis: Basis
    #: What was gone through or sampled.
    scope: str = ""
    witness: str = ""
    #: The schedule's label, or "" for a finding about the rule alone.
    schedule: str = ""
    figures: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def evidence(self) -> str:
        return f"{self.basis.capitalize()}, over {self.scope}." if self.scope else ""


def not_examined(topic: str, reason: str, schedule: str = "") -> Finding:
    return Finding(topic, "not examined", reason, "not examined", schedule=schedule)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(words: Iterable[str], conjunction: str = "and") -> str:
    *most, last = words
    return f"{', '.join(most)} {conjunction} {last}" if most else last
