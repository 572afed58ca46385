"""Attractors under several schedules, as tables."""

import textwrap

import numpy as np
import xarray as xr

from jaxca.model import Model
from jaxca.reporting.tables import Rows, table
from jaxca.spaces import Grid

#: The tables show so many attractors, the most probable ones.
MOST_ROWS = 20
_WIDTH, _STATES_WIDTH = 100, 70


def kind_text(kind: str, size: int) -> str:
    return kind if kind == "fixed point" else f"{kind} of {size:,}"


def pattern_text(pattern: np.ndarray, model: Model) -> str:
    """`pattern` has the state of each site, or a negative number where that varies."""
    space, names = model.space, model.rule.state_names
    if isinstance(space, Grid):
        separator = "," if pattern.max() > 9 else ""
        rows = pattern.reshape(-1, space.shape[-1]).tolist()
        return "/".join(separator.join("*" if s < 0 else str(s) for s in row) for row in rows)

    def name(state: int) -> str:
        return "varying" if state < 0 else names[state] if names else f"state {state}"

    parts = [
        f"{name(state)}: "
        + ", ".join(map(space.site_name, np.flatnonzero(pattern == state).tolist()))
        for state in sorted(set(pattern.tolist()) - {0}, key=lambda state: (state < 0, state))
    ]
    return "; ".join(parts) or f"all {name(0)}"


def tables(found: xr.Dataset) -> list[tuple[str, Rows]]:
    """The title and the rows of each table."""
    highest = found["probability"].fillna(0).values.max(1, initial=0)
    shown = found.isel(attractor=np.sort(np.argsort(-highest, kind="stable")[:MOST_ROWS]))
    listed: Rows = []
    probabilities: Rows = []
    basins: Rows = []
    for number in shown["attractor"].values:
        row, first = shown.sel(attractor=number), {"": str(number)}
        kind = kind_text(row["kind"].item(), row["size"].item())
        listed.append({**first, "kind": kind, "states": row["description"].item()})
        probabilities.append(first | dict.fromkeys(found["schedule"].values.tolist(), "-"))
        basins.append(dict(probabilities[-1]))
        for label in found["schedule"].values[row["exists"].values].tolist():
            own = row.sel(schedule=label)
            probability = own["probability"].item()
            probabilities[-1][label] = "unknown" if np.isnan(probability) else f"{probability:.4g}"
            basins[-1][label] = f"{own['strong_basin'].item():,} / {own['weak_basin'].item():,}"
    title = "Attractors, found exactly"
    if (shown["exists"].sum("attractor") < found["count"]).any():
        counts = zip(found["count"].values, found["schedule"].values, strict=True)
        among = ", ".join(f"{count:,} under {label}" for count, label in counts)
        title = f"The {len(listed)} most probable attractors, of {among}"
    if others := found.attrs.get("other_nodes"):
        title += f" (nodes that are not named are {others})"
    return [
        (title, listed),
        ("Probability of ending in each (- where it is no attractor)", probabilities),
        (
            f"Basins: how many of {found.configurations:,} configurations must / can end in each",
            basins,
        ),
    ]


def notes(found: xr.Dataset) -> list[str]:
    return found.attrs["notes"].splitlines()


def as_text(found: xr.Dataset) -> str:
    (title, listed), *others = tables(found)
    wrapped = [row | {"states": textwrap.fill(row["states"], _STATES_WIDTH)} for row in listed]
    sections = [
        table(textwrap.fill(title, _WIDTH, break_on_hyphens=False), wrapped),
        *(table(*content) for content in others),
        *(textwrap.fill(f"Note: {note}", _WIDTH, break_on_hyphens=False) for note in notes(found)),
    ]
    return "\n\n".join(filter(None, sections))


def as_dict(found: xr.Dataset) -> dict[str, object]:
    listed = []
    for number in found["attractor"].values:
        row = found.sel(attractor=number)
        states = zip(row["site"].values.tolist(), row["state"].values.tolist(), strict=True)
        under = {
            label: {
                name: row[name].sel(schedule=label).item()
                for name in ("probability", "strong_basin", "weak_basin")
            }
            for label in found["schedule"].values[row["exists"].values].tolist()
        }
        steady = {site: int(state) for site, state in states if not np.isnan(state)}
        own = {name: row[name].item() for name in ("attractor", "kind", "size")}
        listed.append({**own, "steady": steady, "schedules": under})
    counts = zip(found["schedule"].values.tolist(), found["count"].values.tolist(), strict=True)
    return {"counts": dict(counts), "listed": listed, "notes": notes(found)}
