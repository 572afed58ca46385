"""A log of events from a CSV file or a table."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from jaxca import cells
from jaxca._support import checks
from jaxca._support.tabular import headings, text_file
from jaxca._support.tabular.table import Table
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.simulation.replay import Log
from jaxca.spaces import Graph
from jaxca.transitions.outcomes import NOBODY

SITE_HEADINGS = ("site", "node")
STATE_HEADINGS = ("after", "new state", "state", "new", "value")


def read_log(source: Any, model: Model) -> Log:
    """From a CSV file, or from columns by name such as a DataFrame or the result of `trace`."""
    if isinstance(source, str | PathLike):
        with text_file.opened(source, SITE_HEADINGS, "Head the columns as in site,state.") as table:
            return of_table(table, model)
    if not hasattr(source, "keys"):
        raise InputError(f"A log is a CSV file or a table, not {type(source).__name__}.")
    if hasattr(source, "data_vars"):
        source = {name: array.values for name, array in source.items() if array.ndim == 1}
    return of_table(Table.of(source), model)


def of_table(table: Table, model: Model, time: str | None = None) -> Log:
    """`time` is the heading of the times, if that is not one of the usual ones."""
    _, *own = cells.column_names(model.blank)
    fields = [name for field in own for name in (f"{field}_after", field)]
    present = {
        name: heading
        for name in (*SITE_HEADINGS, "partner", *STATE_HEADINGS, *fields)
        if (heading := table.heading(name))
    }
    if time is None:
        time = table.time_heading([*present.values(), *_counters(table)])
    else:
        time = table.required(time)
    sites = _by_label(table, present, model.space) if isinstance(model.space, Graph) else {}
    present = {name: present[name] for name in present if name not in (*sites, "node")}
    names = ["time", *present] if time else list(present)
    columns = dict(zip(names, table.columns(time, list(present.values())), strict=True))
    return _checked(columns | sites, model)


def _by_label(table: Table, present: dict[str, str], graph: Graph) -> dict[str, np.ndarray]:
    """The sites, and any partners, if the log names them by label and not by position."""
    # A saved trace has its labels as text, with a quote before any that looks like a formula.
    known = {f"'{label}": site for site, label in enumerate(graph.labels)}
    known |= {text[1:]: site for text, site in known.items()}

    def sites(name: str) -> pd.Series:
        texts = table.texts(present[name])
        found = texts.map(known).fillna(texts.str.removesuffix(".0").map(known))
        return found.mask(found.isna() & texts.isin(["", "-1"]) & (name == "partner"), NOBODY)

    def checked(name: str) -> np.ndarray:
        found = sites(name)
        if found.isna().any():
            row = found.isna().idxmax()
            raise table.error(row, f"the graph has no node {table.texts(present[name])[row]!r}.")
        return found.to_numpy(int)

    if "node" not in present:
        if "site" not in present or graph.node_labels is None:
            return {}
        numbers = pd.to_numeric(table.texts(present["site"]), errors="coerce")
        if numbers.between(0, graph.size - 1).all():
            if sites("site").notna().all() and not (sites("site") == numbers).all():
                raise InputError(
                    "The sites of the log could be the labels of nodes, or their positions in "
                    'graph.labels. Give the labels, in a column headed "node".'
                )
            return {}
    found = {"site": checked("node" if "node" in present else "site")}
    if "partner" in present and {"node", "site"} <= present.keys():
        # As in a trace, whose partners are positions like its sites.
        (positions,) = table.columns(None, [present["site"]])
        if np.any(positions != found["site"]):
            raise InputError("The log was made on a graph whose nodes were in another order.")
    elif "partner" in present:
        found["partner"] = checked("partner")
    return found


def _counters(table: Table) -> list[str]:
    """Columns of steps that number the rows, or count from 0, and so are not the events' times."""
    counters = []
    for name in table.names:
        if headings.name(name) in headings.STEPS and table.holds_numbers(name):
            (steps,) = table.columns(name)
            if steps[0] == 0 or (len(steps) > 1 and (np.diff(steps) == 1).all()):
                counters.append(name)
    return counters


def _checked(columns: Mapping[str, np.ndarray], model: Model) -> Log:
    def column(*names: str) -> np.ndarray:
        for name in names:
            if name in columns:
                return np.asarray(columns[name])
        raise InputError(f"The log has no column headed {' or '.join(map(repr, names))}.")

    sites = checks.integers("A site in the log", column("site"))
    size = model.space.size
    if not len(sites):
        raise InputError("The log has no events.")
    if sites.max() >= size:
        raise InputError(
            f"The log has the site {sites.max()}, but sites are numbered from 0 to {size - 1}, row "
            "by row."
        )
    states = checks.integers(
        "A state in the log", column(*STATE_HEADINGS), 0, model.rule.states - 1
    )
    fields = {
        name: checks.numbers(name, column(f"{name}_after", name)).astype(like.dtype)
        for name, like in list(cells.columns(model.blank).items())[1:]
    }
    times = checks.numbers("A time in the log", columns["time"]) if "time" in columns else None
    if times is not None and np.any(np.diff(times) < 0):
        event = np.argmax(np.diff(times) < 0) + 1
        raise InputError(f"The log must be in order, but time goes back at event {event}.")
    partners = None
    if "partner" in columns:
        partners = checks.integers("A partner in the log", columns["partner"], -1, size - 1)
    after = cells.with_columns(model.blank, {"state": states, **fields})
    return Log(sites, after, times, None, partners)
