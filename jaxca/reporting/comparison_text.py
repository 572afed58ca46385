"""A comparison as text and as JSON."""

import math
import textwrap
from typing import Any

import xarray as xr

from jaxca.reporting.contents import SOURCES, ComparisonContents
from jaxca.reporting.tables import Rows, table

_WIDTH = 100

#: The variables and coordinates of a Dataset at one index: labels and numbers.
Record = dict[str, Any]


def as_dict(study: ComparisonContents) -> dict[str, object]:
    return {
        **study.summary.attrs,
        "schedules": study.summary["schedule"].values.tolist(),
        "summary": _rows(study.summary),
        "shifts": _rows(study.shifts),
        "judged": {name: _judged(study, name) for name in _observables(study)},
        "notes": list(study.notes),
    }


def tables(study: ComparisonContents) -> dict[str, tuple[str, Rows]]:
    """The title and the rows of each table."""
    facts = study.summary.attrs
    rows = _rows(study.summary)
    means = [
        {
            "schedule": row["schedule"],
            "engine": row["engine"],
            "starts x orders x noises": " x ".join(str(row[f"{level}s"]) for level in SOURCES),
            "mean": _interval(row, "mean", ".5g"),
            **({"claim": row["claim"]} if "claim" in row else {}),
        }
        for row in rows
    ]
    variances = [
        {
            "schedule": row["schedule"],
            **{
                heading: _variance(row, level)
                for level, heading in SOURCES.items()
                if study.summary[f"{level}s"].max() > 1
            },
            "due to order": _share_due_to_order(row),
        }
        for row in rows
    ]
    pairs = [
        {
            "from": row["first"],
            "to": row["second"],
            "shift": _interval(row, "shift", "+.3g"),
            **({"finding": row["status"]} if "tolerance" in facts else {}),
        }
        for row in _rows(study.shifts)
    ]
    return {
        "means": (f"{facts['observable']} at time {facts['time']:g} [95% interval]", means),
        "variances": ("Variance between runs, by source [95% interval]", variances),
        "shifts": ("Shift of the mean between schedules [95% for all pairs at once]", pairs),
        **_joint_tables(study),
    }


def as_text(study: ComparisonContents) -> str:
    facts = study.summary.attrs
    sections = [
        textwrap.fill(f"{facts['model']}; seed {facts['seed']}", _WIDTH),
        *(table(*content) for content in tables(study).values()),
        *(_paragraph(f"Note: {note}") for note in study.notes),
        _paragraph(f"Verdict: {study.verdict}. {study.reason}"),
    ]
    return "\n\n".join(filter(None, sections))


def _observables(study: ComparisonContents) -> list[str]:
    return study.judged["observable"].values.tolist()


def _judged(study: ComparisonContents, name: str) -> Record:
    own = study.judged.sel(observable=name, drop=True)
    tolerance = own["tolerance"].item()
    return {
        "verdict": own["verdict"].item(),
        "tolerance": None if math.isnan(tolerance) else tolerance,
        "means": _rows(own[["mean", "mean_low", "mean_high"]]),
        "shifts": _rows(own[["shift", "shift_low", "shift_high", "status"]]),
    }


def _joint_tables(study: ComparisonContents) -> dict[str, tuple[str, Rows]]:
    """These have no rows if one observable was judged alone."""
    names = _observables(study)
    if len(names) == 1:
        names = []
    largest = []
    means: dict[str, dict[str, str]] = {}
    for name in names:
        judged = _judged(study, name)
        # The means of the main observable have a table of their own.
        if name != names[0]:
            for row in judged["means"]:
                label = row["schedule"]
                means.setdefault(label, {"schedule": label})[name] = _interval(row, "mean", ".5g")
        if judged["shifts"]:
            row = max(judged["shifts"], key=lambda row: abs(row["shift"]))
            pair = {"from": row["first"], "to": row["second"]}
            shift = {"largest shift": _interval(row, "shift", "+.3g")}
            largest.append({"observable": name, **pair, **shift, "verdict": judged["verdict"]})
    time = study.summary.attrs["time"]
    return {
        "others": (f"Other observables at time {time:g} [95% interval]", list(means.values())),
        "judged": ("Observables judged together [95% for all their pairs at once]", largest),
    }


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def _rows(dataset: xr.Dataset) -> list[Record]:
    names = [*dataset.coords, *dataset.data_vars]
    columns = (dataset[name].values.tolist() for name in names)
    return [dict(zip(map(str, names), row, strict=True)) for row in zip(*columns, strict=True)]


def _interval(row: Record, name: str, form: str) -> str:
    value, low, high = (row[name + suffix] for suffix in ("", "_low", "_high"))
    if low == high:
        return f"{value:{form}}" if value else "0"
    return f"{value:{form}} [{low:{form}}, {high:{form}}]"


def _variance(row: Record, level: str) -> str:
    name = f"var_{level}"
    if row[name] == row[f"{name}_low"] == 0 and row[f"{level}s"] > 1:
        return f"none seen [0, {row[f'{name}_high']:.2e}]"
    return _interval(row, name, ".2e")


def _share_due_to_order(row: Record) -> str:
    parts = {level: max(row[f"var_{level}"], 0) for level in SOURCES}
    total = sum(parts.values())
    return f"{parts['order'] / total:.0%}" if total > 0 else "-"
