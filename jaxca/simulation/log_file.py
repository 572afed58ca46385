"""A log of events from a CSV file or a table."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from jaxca import cells, checks
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.simulation.replay import Log
from jaxca.tabular import headings, text_file
from jaxca.tabular.table import Table

STATE_HEADINGS = ("after", "new state", "state", "new", "value")


def read_log(source: Any, model: Model) -> Log:
    """From a CSV file, or from columns by name such as a DataFrame or the result of `trace`."""
    if isinstance(source, str | PathLike):
        with text_file.opened(source, ["site"], "Head the columns as in site,state.") as table:
            return of_table(table, model)
    if not hasattr(source, "keys"):
        raise InputError(f"A log is a CSV file or a table, not {type(source).__name__}.")
    if hasattr(source, "data_vars"):
        source = {name: array.values for name, array in source.items() if array.ndim == 1}
    return of_table(Table.of(source), model)


def of_table(table: Table, model: Model, time: str | None = None) -> Log:
    """`time` is the heading of the times, if that is not one of the usual ones."""
    fields = [name for field in model.rule.fields for name in (f"{field}_after", field)]
    present = {
        name: heading
        for name in ("site", "partner", *STATE_HEADINGS, *fields)
        if (heading := table.heading(name))
    }
    if time is None:
        time = table.time_heading([*present.values(), *_counters(table)])
    else:
        time = table.required(time)
    names = ["time", *present] if time else list(present)
    return _checked(
        dict(zip(names, table.columns(time, list(present.values())), strict=True)), model
    )


def _counters(table: Table) -> list[str]:
    """Columns of steps that number the rows, or count from 0, and so are not the events' times."""
    counters = []
    for name in table.names:
        if headings.name(name) in headings.STEPS and table.holds_numbers(name):
            (steps,) = table.columns(name)
            if steps[0] == 0 or (len(steps) > 1 and (np.diff(steps) == 1).all()):
                counters.append(name)
    return counters


def _checked(columns: Mapping[str, Any], model: Model) -> Log:
    def column(*names: str) -> Any:
        for name in (name for name in names if name in columns):
            return np.asarray(columns[name])
        raise InputError(f"The log has no column headed {' or '.join(map(repr, names))}.")

    sites, size = checks.integers("A site in the log", column("site")), model.space.size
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
        for name, like in list(cells.by_name(model.blank).items())[1:]
    }
    times = checks.numbers("A time in the log", columns["time"]) if "time" in columns else None
    if times is not None and np.any(np.diff(times) < 0):
        event = np.argmax(np.diff(times) < 0) + 1
        raise InputError(f"The log must be in order, but time goes back at event {event}.")
    partners = None
    if "partner" in columns:
        partners = checks.integers("A partner in the log", columns["partner"], -1, size - 1)
    return Log(sites, cells.make(states, fields), times, None, partners)
