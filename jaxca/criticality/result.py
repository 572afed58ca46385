"""The outcome of a search for a critical point."""

import dataclasses
import math
import textwrap
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from jaxca.criticality import shifts
from jaxca.criticality.roots import Root
from jaxca.criticality.search import Search
from jaxca.io import storage
from jaxca.reporting.tables import table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("critical.nc", "summary.csv", "summary.json", "critical.png")
_WIDTH = 100


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class CriticalPoint:
    """What `critical_point` found. Printing it gives the tables and the verdict."""

    #: Along `schedule`: whether a critical point was `found`, its `estimate`, the statistical
    #: standard `error`, the 95% limits `low` and `high`, the value `extrapolated` in size or time,
    #: and the `finding` in words.
    summary: xr.Dataset
    #: Along `pair`: the `second` schedule's estimate less the `first`'s, with simultaneous limits.
    shifts: xr.Dataset
    #: "persists", "changes" or "undecided", as in a comparison, and why.
    verdict: str
    reason: str
    #: For each schedule, the cumulants or the decay that its result rests on.
    curves: dict[str, xr.Dataset]
    #: What a reader should know before quoting the numbers.
    notes: tuple[str, ...]

    @property
    def found(self) -> bool:
        """Whether there is an estimate under every schedule."""
        return bool(self.summary["found"].all())

    @property
    def estimate(self) -> float | xr.DataArray:
        """The critical value, or NaN if there is none. With several schedules, one for each."""
        return self._column("estimate")

    @property
    def low(self) -> float | xr.DataArray:
        """The lower limit of the 95% interval, which allows for the finite size or time."""
        return self._column("low")

    @property
    def high(self) -> float | xr.DataArray:
        """The upper limit of that interval."""
        return self._column("high")

    @property
    def error(self) -> float | xr.DataArray:
        """The statistical standard error of the estimate."""
        return self._column("error")

    def _column(self, name: str) -> float | xr.DataArray:
        column = self.summary[name]
        return column.item() if column.size == 1 else column

    def __repr__(self) -> str:
        facts, rows = self.summary.attrs, _rows(self.summary)
        finite = "size" if facts["method"] == "binder" else "time"
        points = [
            {
                "schedule": row["schedule"],
                facts["parameter"]: _interval(row, "estimate", ""),
                "standard error": f"{row['error']:.2g}",
                "from": row["scale"],
            }
            for row in rows
            if row["found"]
        ]
        pairs = [
            {
                "from": row["first"],
                "to": row["second"],
                "shift": _interval(row, "shift", "+"),
                "finding": row["status"],
            }
            for row in _rows(self.shifts)
        ]
        paragraphs = [
            *(f"Under {row['schedule']}: {row['finding']}" for row in rows if not row["found"]),
            *(f"Note: {note}" for note in self.notes),
        ]
        if len(rows) > 1:
            paragraphs.append(f"Verdict: {self.verdict}. {self.reason}")
        low, high = facts["range"]
        heading = (
            f"{facts['name']} on {facts['space']}, from {facts['start']}; {facts['parameter']} "
            f"from {low:g} to {high:g}; seed {facts['seed']}"
        )
        sections = [
            textwrap.fill(heading, _WIDTH),
            table(
                f"Where {facts['criterion']} [95% interval, allowing for finite {finite}]", points
            ),
            table("Shift between schedules [95% for all pairs at once]", pairs),
            *(textwrap.fill(text, _WIDTH, subsequent_indent="  ") for text in paragraphs),
        ]
        return "\n\n".join(filter(None, sections))

    def to_dict(self) -> dict[str, object]:
        """The tables and the verdict, ready for JSON."""
        return {
            **self.summary.attrs,
            "summary": _rows(self.summary),
            "shifts": _rows(self.shifts),
            "notes": list(self.notes),
        }

    def to_dataset(self) -> xr.Dataset:
        """Everything in one Dataset. The curves lie along `point`, as each has its own values."""
        parameter = self.summary.attrs["parameter"]
        curves = [
            each.rename_dims({parameter: "point"})
            .drop_indexes(parameter)
            .reset_coords(parameter)
            .assign_coords(point=np.arange(each.sizes[parameter]))
            for each in self.curves.values()
        ]
        joined = xr.concat(curves, self.summary["schedule"], data_vars="all", join="outer")
        pairs = self.shifts.rename({"low": "shift_low", "high": "shift_high"})
        merged = xr.merge([self.summary, pairs, joined], compat="equals", join="exact")
        return merged.assign_attrs(notes=" ".join(self.notes))

    def plot(self) -> "Figure":
        """The crossing or the decay under each schedule, as a Matplotlib figure."""
        from jaxca.reporting.critical_figure import draw

        return draw(self.summary, self.curves)

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> list[Path]:
        """Write the data, the summary and the figure into a folder, and give their paths."""
        paths = [storage.check_writable(Path(folder) / name, overwrite) for name in FILES]
        for path in paths:
            self.write(path, overwrite)
        return paths

    def write(self, path: Path, overwrite: bool = False) -> None:
        """Write the one of those files that has this suffix."""
        storage.check_named(path, overwrite, *(Path(name).suffix for name in FILES))
        match path.suffix.lower():
            case ".nc":
                storage.save(self.to_dataset(), path, overwrite)
            case ".csv":
                storage.write_table(self.summary, path, overwrite)
            case ".json":
                storage.write_json(self.to_dict(), path, overwrite)
            case _:
                storage.write_figure(self.plot(), path, overwrite)


def assemble(
    searches: Mapping[str, Search],
    found: shifts.Found,
    tolerance: float,
    facts: Mapping[str, object],
) -> CriticalPoint:
    rows, notes = [], []
    for label, search in searches.items():
        root, method = found[label], search.method
        row = dict.fromkeys(("estimate", "error", "low", "high", "extrapolated"), math.nan)
        remarks, finding = method.notes(), str(root)
        if isinstance(root, Root):
            _, row["low"], row["high"] = map(float, shifts.interval(root))
            row["estimate"], row["error"] = root.plain
            row["extrapolated"] = root.corrected.value
            finding = f"At {method.scale}, {method.criterion} at {root.plain.value:.6g}."
            remarks += search.biases() + _remarks_on_drift(root)
        rows.append(
            {"found": isinstance(root, Root), **row, "scale": method.scale, "finding": finding}
        )
        notes += [f"Under {label}: {text}" if len(searches) > 1 else text for text in remarks]
    word, reason = shifts.verdict(found, str(facts["parameter"]), tolerance)
    attributes = {**facts, "criterion": method.criterion}
    if len(searches) > 1:
        attributes |= {"tolerance": tolerance, "verdict": word, "reason": reason}
    summary = xr.Dataset(
        {name: ("schedule", [row[name] for row in rows]) for name in rows[0]},
        {"schedule": list(searches)},
        attributes,
    )
    curves = {label: search.scan.curves for label, search in searches.items()}
    return CriticalPoint(summary, _shifts(found, tolerance), word, reason, curves, tuple(notes))


def _remarks_on_drift(root: Root) -> list[str]:
    if not root.drifts:
        return []
    return [
        "The estimate still drifts with the size or time, and extrapolates to "
        f"{root.corrected.value:.5g}. Larger sizes or longer runs would narrow the interval, and "
        "more runs would not."
    ]


def _shifts(found: shifts.Found, tolerance: float) -> xr.Dataset:
    estimates = shifts.shifts(found)
    first, second = np.array(list(estimates), str).reshape(-1, 2).T
    shift, low, high = np.array(list(estimates.values()), float).reshape(-1, 3).T
    statuses = np.array([shifts.status(item, tolerance) for item in estimates.values()], str)
    columns = {"shift": shift, "low": low, "high": high, "status": statuses}
    return xr.Dataset(
        {name: ("pair", column) for name, column in columns.items()},
        {"first": ("pair", first), "second": ("pair", second)},
    )


def _rows(data: xr.Dataset) -> list[dict]:
    return (
        data.to_dataframe().reset_index().drop(columns="pair", errors="ignore").to_dict("records")
    )


def _interval(row: Mapping[str, float], name: str, sign: str) -> str:
    """To two digits of the interval's width."""
    width = row["high"] - row["low"]
    digits = max(1 - math.floor(math.log10(width)), 0) if width > 0 else 4
    value, low, high = (f"{row[key]:{sign}.{digits}f}" for key in (name, "low", "high"))
    return f"{value} [{low}, {high}]"
