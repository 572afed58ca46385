"""What the check found, as text to paste into a report."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from traceback import TracebackException
from typing import NamedTuple

from jaxca import schedules
from jaxca.checking.cases import SEED
from jaxca.checking.trials import Difference, Trial
from jaxca.simulation.program import current_device

_LEGEND = (
    "A number, or 'same', means that the engine gave the runs of the plain loop. The number is "
    "its rate on one batch, in sites x runs x time units a second."
)


class TableEntry(NamedTuple):
    """How one engine fared in one case."""

    obstacle: str | None = None
    error: TracebackException | None = None
    difference: Difference | None = None
    rate: float | None = None

    @property
    def ran(self) -> bool:
        return self.obstacle is None and self.error is None

    @property
    def failed(self) -> bool:
        return self.error is not None or self.difference is not None

    def __str__(self) -> str:
        if self.failed:
            return "ERROR" if self.error else "DIFFERS"
        if self.obstacle:
            return "-"
        return "same" if self.rate is None else f"{self.rate:.1e}"


class CheckReport(NamedTuple):
    trials: Mapping[str, Trial]
    engines: Sequence[str]
    #: By case and engine, in the order in which they ran.
    entries: Mapping[tuple[str, str], TableEntry]

    @property
    def passed(self) -> bool:
        """A check in which nothing could be compared has not passed."""
        entries = self.entries.values()
        return any(entry.ran for entry in entries) and not any(entry.failed for entry in entries)

    def __str__(self) -> str:
        parts = self._table(), _wrapped(_LEGEND), self._obstacles(), *self._failures()
        return "\n\n".join([*filter(None, parts), self._conclusion()])

    def _table(self) -> str:
        rows = [["case", "sites", "runs", *self.engines]]
        for name, trial in self.trials.items():
            entries = (str(self.entries[name, engine]) for engine in self.engines)
            rows.append([name, str(trial.size), str(trial.runs), *entries])
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows
        )

    def _obstacles(self) -> str:
        cases = defaultdict(list)
        for (name, engine), entry in self.entries.items():
            if entry.obstacle:
                cases[engine, entry.obstacle].append(name)
        lines = []
        for (engine, reason), names in cases.items():
            which = "all cases" if len(names) == len(self.trials) > 1 else ", ".join(names)
            lines.append(_wrapped(f"{engine}: {reason} ({which})", "  ", "    "))
        return "\n".join(["Not run:", *lines]) if lines else ""

    def _failures(self) -> list[str]:
        """A line for each, and the first difference and the first error in full."""
        lines = []
        details: dict[str, str] = {}
        for (name, engine), entry in self.entries.items():
            if entry.difference:
                summary = _summary(entry.difference)
                details.setdefault("difference", self._details(name, engine, f"{summary}."))
            elif entry.error:
                summary = next(entry.error.format_exception_only()).splitlines()[0]
                trace = "".join(entry.error.format()).rstrip()
                details.setdefault("error", self._details(name, engine, trace))
            else:
                continue
            lines.append(_wrapped(f"{engine}, {name}: {summary}", "  ", "    "))
        in_full = [f"The first {kind}:\n{text}" for kind, text in details.items()]
        return ["\n".join(["Failed:", *lines]), *in_full] if lines else []

    def _details(self, name: str, engine: str, what: str) -> str:
        trial = self.trials[name]
        case = trial.case
        lines = [
            f"Engine: {engine}",
            f"Model: {case.model.descriptions()['model']}",
            f"Schedule: {schedules.resolve(case.schedule).name}",
            f"Options: time={case.time}, every={case.every}, realizations={trial.runs}, "
            f"batch_size={trial.runs}, seed={SEED},",
            f"  observe={list(case.observe)}, stop_at_absorption={case.stop_at_absorption}",
            f"To repeat it: jaxca check --case {name}",
            what,
        ]
        return textwrap.indent("\n".join(lines), "  ")

    def _conclusion(self) -> str:
        tried = [entry for entry in self.entries.values() if not entry.obstacle]
        if failed := sum(entry.failed for entry in tried):
            return f"FAILED: {failed} of {len(tried)} comparisons."
        if not tried:
            return "FAILED: no engine could run any of these cases, so nothing was compared."
        counts = (
            f"{engine} {sum(self.entries[name, engine].ran for name in self.trials)}"
            for engine in self.engines
        )
        passed = f"Passed on the {current_device().platform.upper()}."
        return f"{passed} Cases compared, out of {len(self.trials)}: {', '.join(counts)}."


def _summary(difference: Difference) -> str:
    realization, observable, time, site, found, expected, wrong, size = difference
    when = "" if time is None else f" at time {time:g}"
    where = f" at site {site}" if site else ""
    others = f" ({wrong} of {size} sites differ)" if site else ""
    return (
        f"in realization {realization}{when}, {observable}{where} is {found} "
        f"and should be {expected}{others}"
    )


def _wrapped(text: str, first: str = "", later: str = "") -> str:
    return textwrap.fill(
        text, 100, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
