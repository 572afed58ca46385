"""The outcome of an audit."""

import dataclasses
from os import PathLike
from pathlib import Path
from typing import Any

import xarray as xr

from jaxca.auditing import text
from jaxca.auditing.findings import Finding, listed
from jaxca.comparison.result import Comparison, contents_of
from jaxca.errors import InputError
from jaxca.io import storage
from jaxca.reporting.contents import AuditContents
from jaxca.reporting.tables import table
from jaxca.simulation.lattice import scalar_headline

FILES = ("findings.json", "findings.csv")
_VERBS = {"persists": "persists under", "changes": "changes under", "undecided": "is undecided for"}
_OF_CLAIMS = {"holds": "holds under", "fails": "fails under", "undecided": "is undecided for"}


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Audit:
    """What `audit` found. Printing it gives a table, the main findings and the verdict."""

    findings: tuple[Finding, ...]
    #: The runs at the fixed time, as `compare` gives them.
    comparison: Comparison
    #: The arguments that `compare` does not have.
    options: dict[str, object]

    def finding(self, topic: str, schedule: str = "") -> Finding:
        """The finding on a topic, about the rule or about one schedule."""
        for found in self.findings:
            if (found.topic, found.schedule) == (topic, schedule):
                return found
        topics = [found.topic for found in self.findings if found.schedule == schedule]
        raise InputError(
            f"There is no finding on {topic!r} for {schedule or 'the rule alone'}. There are: "
            f"{', '.join(topics) or 'none'}."
        )

    @property
    def at_time(self) -> dict[str, str]:
        """The verdict at the end time for each schedule but the first, or under a claim for all."""
        words = self._at_time()
        if "too_censored" not in self.comparison.summary.attrs:
            return words
        return {label: "undecided" if word == "persists" else word for label, word in words.items()}

    def _at_time(self) -> dict[str, str]:
        summary = self.comparison.summary
        if "claim" in summary:
            statuses = dict(zip(self._labels, summary["claim"].values.tolist(), strict=True))
            words = (
                {"holds": "persists", "fails": "changes"} if "holds" in statuses.values() else {}
            )
            return {label: words.get(status, "undecided") for label, status in statuses.items()}
        return {
            label: "changes"
            if self.finding("distribution", label).outcome == "changes" or self._also_moved(label)
            else self.finding("mean", label).outcome
            for label in self._labels[1:]
        }

    @property
    def at_absorption(self) -> dict[str, str]:
        """The same for the final states."""
        outcomes = {label: self.finding("absorption", label).outcome for label in self._labels[1:]}
        return {label: word if word in _VERBS else "undecided" for label, word in outcomes.items()}

    @property
    def verdict(self) -> str:
        """At the end time: "changes" under any schedule, "persists" under all, or "undecided"."""
        words = set(self.at_time.values()) if len(self._labels) > 1 else set()
        if "changes" in words:
            return "changes"
        return "persists" if words == {"persists"} else "undecided"

    @property
    def statement(self) -> str:
        """Under which schedules the result persists, changes, or is undecided."""
        facts = self.comparison.summary.attrs
        reference = self._labels[0]
        if len(self._labels) == 1:
            return f"Only {reference} was examined, so there is nothing to compare with."
        subject = f"the {facts['observable']} found under {reference}"
        now = f"{subject} {_grouped(self.at_time)}"
        if moved := self._others_that_move():
            judged = listed([facts["observable"], *moved])
            now = (
                f"the result found under {reference}, judged by {judged}, {_grouped(self.at_time)}"
            )
        if "claim" in facts:
            statuses = dict(zip(self._labels, self.comparison.summary["claim"].values, strict=True))
            now = f"the claim '{facts['claim']}' {_grouped(statuses, _OF_CLAIMS)}"
        opening = f"At time {facts['time']:g}, {now}."
        if "ending" in facts:
            opening = f"By the {facts['statistic']}, {now}. {facts['censoring']}"
            opening = f"{opening} {facts.get('too_censored', '')}".strip()
        if self.comparison.source.observable is None:
            subject = f"the {scalar_headline(self.comparison.source.model)} found under {reference}"
        return (
            f"{opening} At absorption, {subject} {_grouped(self.at_absorption)}. No other "
            "schedule was examined."
        )

    def _others_that_move(self) -> dict[str, list[str]]:
        """For each observable beside the main one whose mean changes, the schedules that do it."""
        moved: dict[str, list[str]] = {}
        for label in self._labels[1:]:
            for name in self._also_moved(label):
                moved.setdefault(name, []).append(label)
        return moved

    def _also_moved(self, label: str) -> list[str]:
        """The observables beside the main one whose mean differs from that under the reference."""
        others = self.comparison.judged.isel(observable=slice(1, None))
        status = others["status"].isel(pair=self._labels.index(label) - 1)
        return others["observable"].values[status.values == "different"].tolist()

    def __repr__(self) -> str:
        of_rule = [
            f"{found.topic}: {found.outcome}" for found in self.findings if not found.schedule
        ]
        other_effects = [
            f"The mean {name} changes under {listed(labels)}."
            for name, labels in self._others_that_move().items()
        ]
        main = text.main_findings(self.findings, other_effects)
        return self._framed(
            text.wrapped(f"The rule alone. {'; '.join(of_rule)}."),
            "\n".join(["Main findings", *main]) if main else "",
        )

    def details(self) -> str:
        """Every finding in full, with its witness. Printing the audit gives only the main ones."""
        return self._framed(*(text.section(*section) for section in self.sections().items()))

    def _framed(self, *sections: str) -> str:
        """Sections of text, between the table of outcomes and the verdict."""
        facts = self.comparison.summary.attrs
        parts = [
            text.wrapped(f"{facts['model']}; seed {facts['seed']}"),
            table(f"Outcomes, with {self._labels[0]} as the reference", self.overview()),
            *sections,
            str(self.comparison.attractors or ""),
            text.wrapped(f"Verdict: {self.verdict}. {self.statement}"),
        ]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        from jaxca.reporting import page

        return page.fragment(contents_of(self.comparison), self._contents())

    def sections(self) -> dict[str, list[Finding]]:
        """The findings under headings: the rule, and then each schedule."""
        return {
            f"Under {label}" if label else "The rule": [
                f for f in self.findings if f.schedule == label
            ]
            for label in ("", *self._labels)
        }

    def overview(self) -> list[dict[str, str]]:
        """A row for each topic, with its outcome under each schedule."""
        rows: dict[str, dict[str, str]] = {}
        for found in self.findings:
            if found.schedule:
                # No schedule has an empty label, so this heading cannot clash with one.
                blank = {"": found.topic, **dict.fromkeys(self._labels, "-")}
                rows.setdefault(found.topic, blank)[found.schedule] = found.outcome
        return list(rows.values())

    def to_dict(self) -> dict[str, Any]:
        """The findings and the verdicts, ready for JSON."""
        return {
            "verdict": self.verdict,
            "statement": self.statement,
            "at_time": self.at_time,
            "at_absorption": self.at_absorption,
            "findings": list(map(dataclasses.asdict, self.findings)),
            "comparison": self.comparison.to_dict(),
        }

    def report(
        self, path: str | PathLike[str], overwrite: bool = False, command: str | None = None
    ) -> Path:
        """Write one self-contained HTML page. `command` is what it says repeats the run."""
        from jaxca.reporting import page

        return page.write(contents_of(self.comparison), self._contents(), path, overwrite, command)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write the findings, and the files of the comparison, into a folder."""
        summary, sheet, *_ = paths = self.check_folder(folder, overwrite)
        names = ("schedule", "topic", "outcome", "statement", "witness", "basis", "scope")
        columns = {name: ("finding", [getattr(f, name) for f in self.findings]) for name in names}
        model = self.comparison.summary.attrs["name"]
        storage.write_json(self.to_dict(), summary, overwrite)
        storage.write_table(xr.Dataset({"model": model, **columns}), sheet, overwrite)
        self.comparison.save(folder, overwrite)
        return paths

    @staticmethod
    def check_folder(folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """The files that `save` would write, or an error if it could not."""
        own = [storage.check_writable(Path(folder) / name, overwrite) for name in FILES]
        return own + Comparison.check_folder(folder, overwrite)

    def _contents(self) -> AuditContents:
        shown = ("topic", "outcome", "statement", "witness", "evidence")
        sections = {
            heading: [{name: getattr(found, name) for name in shown} for found in findings]
            for heading, findings in self.sections().items()
        }
        return AuditContents(self.verdict, self.statement, self.overview(), sections, self.options)

    @property
    def _labels(self) -> list[str]:
        return self.comparison.summary["schedule"].values.tolist()


def _grouped(words: dict[str, str], verbs: dict[str, str] = _VERBS) -> str:
    groups = {verb: [k for k, v in words.items() if v == word] for word, verb in verbs.items()}
    return "; ".join(f"{verb} {listed(labels)}" for verb, labels in groups.items() if labels)
