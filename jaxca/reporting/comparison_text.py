"""A comparison as text and as JSON."""

import math
import textwrap
from typing import Any

import xarray as xr

from jaxca.reporting import attractor_text
from jaxca.reporting.contents import SOURCES, ComparisonContents
from jaxca.reporting.tables import Rows, table

_WIDTH = 100
# The tables show so many values along an observable's own axis.
_MOST_COORDINATES = 10

#: The variables and coordinates of a Dataset at one index: labels and numbers.
Record = dict[str, Any]


def as_dict(study: ComparisonContents) -> dict[str, object]:
    found = study.attractors
    return {
        **study.summary.attrs,
        "schedules": study.summary["schedule"].values.tolist(),
        "summary": _rows(study.summary),
        "shifts": _rows(study.shifts),
        "judged": {name: _judged(study, name) for name in _observables(study)},
        "notes": list(study.notes),
        **({} if found is None else {"attractors": attractor_text.as_dict(found)}),
        **({} if study.mean_field is None else {"mean_field": _gaps(study.mean_field)}),
    }


def tables(study: ComparisonContents) -> dict[str, tuple[str, Rows]]:
    """The title and the rows of each table."""
    facts = study.summary.attrs
    rows = _rows(study.summary)
    mean = "restricted mean" if is_of_ending_time(study) else "mean"
    # Under a schedule the effect of the order vanishes with the step too, so halving shows both.
    halving = "error by halving" if "shift_from_step" in study.summary else "error of the step"
    means = [
        {
            compared(study): row["schedule"],
            "engine": row["engine"],
            "starts x orders x noises": " x ".join(str(row[f"{level}s"]) for level in SOURCES),
            mean: _interval(row, "mean", ".5g"),
            **({halving: _step_error(row)} if "step_error" in row else {}),
            **({"claim": row["claim"]} if "claim" in row else {}),
        }
        for row in rows
    ]
    variances = [
        {
            compared(study): row["schedule"],
            **{
                heading: _variance(row, level)
                for level, heading in SOURCES.items()
                if study.summary[f"{level}s"].max() > 1
            },
            "due to order": _share_due_to_order(row),
        }
        for row in rows
        if has_variance(study)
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
        "means": (f"{facts['quantity']} [95% interval]", means),
        "gaps": _gap_table(study),
        "endings": _endings(study),
        "variances": ("Variance between runs, by source [95% interval]", variances),
        "shifts": (
            f"Shift of the {mean} between {compared(study)}s [95% for all pairs at once]",
            pairs,
        ),
        "step_and_order": _step_and_order(study),
        **_joint_tables(study),
    }


def compared(study: ComparisonContents) -> str:
    """Either "schedule" or "method"."""
    return study.summary.attrs.get("compared", "schedule")


def has_variance(study: ComparisonContents) -> bool:
    """Equations that are solved from one start have none to show."""
    summary = study.summary
    return "step_error" not in summary or any(summary[f"{n}s"].max() > 1 for n in SOURCES)


def is_of_ending_time(study: ComparisonContents) -> bool:
    """Whether the means are the restricted means of an absorption time or a stopping time."""
    facts = study.summary.attrs
    return facts["observable"] == facts.get("ending")


def as_text(study: ComparisonContents) -> str:
    facts = study.summary.attrs
    sections = [
        textwrap.fill(f"{facts['model']}; seed {facts['seed']}", _WIDTH),
        *(table(*content) for content in tables(study).values()),
        *(_paragraph(f"Note: {note}") for note in study.notes),
        "" if study.attractors is None else attractor_text.as_text(study.attractors),
        _paragraph(f"Verdict: {study.verdict}. {study.reason}"),
    ]
    return "\n\n".join(filter(None, sections))


def _step_and_order(study: ComparisonContents) -> tuple[str, Rows]:
    """This has no rows unless methods and schedules were compared together."""
    if "shift_from_step" not in study.summary:
        return "", []
    rows = [
        {
            "schedule": row["schedule"],
            "error of the step": _interval(row, "shift_from_step", "+.3g"),
            "effect of the order": _interval(row, "shift_from_order", "+.3g"),
        }
        for row in _rows(study.summary)
    ]
    solution = study.summary.attrs["solution"]
    return f"Shift of the mean from that under {solution}, by cause [95% for all at once]", rows


def _gaps(mean_field: xr.Dataset) -> Record:
    """At the end time, and at the time at which each schedule's gap is largest."""
    gaps = mean_field[["gap", "gap_low", "gap_high"]]
    largest = gaps.isel(time=abs(gaps["gap"]).fillna(-1).argmax("time"))
    return {
        **mean_field.attrs,
        "value": mean_field["curve"].values[-1].item(),
        "gaps": _rows(gaps.isel(time=-1, drop=True)),
        "largest_gaps": _rows(largest),
    }


def _gap_table(study: ComparisonContents) -> tuple[str, Rows]:
    """This has no rows unless the mean field was asked for."""
    if study.mean_field is None:
        return "", []
    found = _gaps(study.mean_field)
    rows = [
        {
            "schedule": final["schedule"],
            "gap at the end": _interval(final, "gap", "+.3g"),
            "largest gap": _interval(largest, "gap", "+.3g"),
            "at time": f"{largest['time']:g}",
        }
        for final, largest in zip(found["gaps"], found["largest_gaps"], strict=True)
    ]
    quantity = study.summary.attrs["quantity"]
    title = f"Mean minus the {found['name']}, whose {quantity} is {found['value']:.5g}"
    return f"{title} [95% interval at each time]", rows


def _endings(study: ComparisonContents) -> tuple[str, Rows]:
    """This has no rows unless the runs may stop early."""
    if not study.ending_times:
        return "", []
    facts = study.summary.attrs
    rows = [
        {
            "schedule": row["schedule"],
            "share censored": _interval(row, "share_censored", ".3g"),
            **{
                name.replace("_", " "): quantile_text(row, name, facts["time"])
                for name in ("lower_quartile", "median", "upper_quartile")
            },
        }
        for row in _rows(study.summary)
    ]
    condition = f" until {facts['stop_when']}" if "stop_when" in facts else ""
    return f"{facts['ending']}{condition}, censored at time {facts['time']:g} [95% interval]", rows


def quantile_text(row: Record, name: str, end: float) -> str:
    """A quantile of ending times, or a limit of it, may lie beyond the end time."""
    if math.isnan(row[name]):
        return f"> {end:g}"
    return _interval(row, name, ".4g").replace("inf", f"> {end:g}")


def _observables(study: ComparisonContents) -> list[str]:
    return study.judged["observable"].values.tolist()


def _judged(study: ComparisonContents, name: str) -> Record:
    own = study.judged.sel(observable=name, drop=True)
    axis = study.summary.attrs.get("axis")
    place = {axis: study.judged[axis].sel(observable=name).item()} if axis else {}
    tolerance = own["tolerance"].item()
    return {
        **place,
        "verdict": own["verdict"].item(),
        "tolerance": None if math.isnan(tolerance) else tolerance,
        "means": _rows(own[[name for name in own.data_vars if own[name].dims == ("schedule",)]]),
        "shifts": _rows(own[["shift", "shift_low", "shift_high", "status"]]),
    }


def _joint_tables(study: ComparisonContents) -> dict[str, tuple[str, Rows]]:
    """These have no rows if one observable was judged alone."""
    facts, names = study.summary.attrs, _observables(study)
    title = "Observables judged together"
    if len(names) == 1:
        names = []
    elif "axis" in facts and len(names) > _MOST_COORDINATES:
        sizes = abs(study.judged["shift"]).fillna(0).values.max(1, initial=0)
        places = sorted((-sizes).argsort(kind="stable")[:_MOST_COORDINATES])
        title = f"The {len(places)} largest shifts of {len(names)} judged together"
        names = [names[place] for place in places]
    largest = []
    means: dict[str, dict[str, str]] = {}
    for name in names:
        judged = _judged(study, name)
        shown = {row["schedule"]: _interval(row, "mean", ".5g") for row in judged["means"]}
        # The means of the main observable have a table of their own.
        if "axis" in facts:
            means[name] = {"": name, **shown}
        elif name != facts["observable"]:
            for label, text in shown.items():
                means.setdefault(label, {compared(study): label})[name] = text
        if judged["shifts"]:
            row = max(judged["shifts"], key=lambda row: abs(row["shift"]))
            pair = {"from": row["first"], "to": row["second"]}
            shift = {"largest shift": _interval(row, "shift", "+.3g")}
            largest.append({"observable": name, **pair, **shift, "verdict": judged["verdict"]})
    others = f"Means along {facts['axis']}" if "axis" in facts else "Other observables"
    when = facts["quantity"].removeprefix(facts["observable"])
    return {
        "others": (f"{others}{when} [95% interval]", list(means.values())),
        "judged": (f"{title} [95% for all their pairs at once]", largest),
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


def _step_error(row: Record) -> str:
    return "-" if math.isnan(row["step_error"]) else _interval(row, "step_error", "+.2g")


def _variance(row: Record, level: str) -> str:
    name = f"var_{level}"
    if row[name] == row[f"{name}_low"] == 0 and row[f"{level}s"] > 1:
        return f"none seen [0, {row[f'{name}_high']:.2e}]"
    return _interval(row, name, ".2e")


def _share_due_to_order(row: Record) -> str:
    parts = {level: max(row[f"var_{level}"], 0) for level in SOURCES}
    total = sum(parts.values())
    return f"{parts['order'] / total:.0%}" if total > 0 else "-"
