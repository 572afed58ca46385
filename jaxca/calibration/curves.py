"""Series of observables from a table: which observable each column is, and its values by run."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxca import cells, observables
from jaxca._support import checks
from jaxca._support.tabular import headings
from jaxca._support.tabular.table import Table
from jaxca.calibration import early_ends, replicates
from jaxca.errors import InputError, reworded, spelling
from jaxca.model import Model
from jaxca.observables import Observable

TIME_ADVICE = "Head the times time, day, step or date, or name them as in columns={'when': 'time'}."


class Curves(NamedTuple):
    times: np.ndarray
    #: Along (replicate, time, column), with NaN for gaps.
    values: np.ndarray
    #: For each column by name: its observable, and which of that one's numbers it is.
    columns: dict[str, tuple[Observable, int]]


class Meanings(NamedTuple):
    """What `columns=` says: the headings of the time and the runs, and each other's observable."""

    time: str | None
    replicate: str | None
    observables: dict[str, object]

    @classmethod
    def of(cls, columns: object) -> "Meanings":
        if columns is not None and not isinstance(columns, Mapping):
            raise InputError("columns maps headings to observables, as in {'ill': 'counts_1'}.")
        roles: dict[str, str] = {}
        rest = {}
        for heading, meaning in (columns or {}).items():
            role = spelling(meaning) if isinstance(meaning, str) else None
            role = "replicate" if role in ("realization", "run") else role
            if role not in ("time", "replicate"):
                rest[str(heading)] = meaning
            elif role in roles:
                raise InputError(f"columns gives both {roles[role]!r} and {heading!r} as {role}.")
            else:
                roles[role] = str(heading)
        return cls(roles.get("time"), roles.get("replicate"), rest)


def of_table(table: Table, model: Model, meanings: Meanings) -> Curves:
    settings = replicates.settings(table)
    sources = {name: table.required(name) for name in meanings.observables}
    if meanings.time:
        time: str | None = table.required(meanings.time)
    else:
        time = table.time_heading([*settings, *sources.values()])
    if time is None:
        raise InputError(f"The data need a column 'time', but have {table.names}. {TIME_ADVICE}")
    if meanings.replicate:
        replicate: str | None = table.required(meanings.replicate)
    else:
        replicate = table.heading(*replicates.HEADINGS)
    wanted = meanings.observables
    if not wanted:
        names = _measured(table, model, [time, replicate, *settings])
        wanted, sources = {n: n for n in names}, {n: table.required(n) for n in names}
    columns = {name: _observable(name, source, model) for name, source in wanted.items()}

    replicates.refuse_summaries(table, time, replicate)
    row_times, *given = table.columns(time, list(sources.values()), gaps=True)
    if np.isnan(np.array(given, float)).all():
        raise InputError("The data hold no numbers to fit.")
    times, when = np.unique(checks.numbers("A time in the data", row_times, 0), return_inverse=True)
    runs, labels = replicates.of_rows(table, replicate, row_times)
    if table.holds_dates(time) and pd.Series(row_times).groupby(runs).min().nunique() > 1:
        raise InputError(
            "The replicates begin on different dates, so they have no common time 0. Give the "
            'days since the start of each under the heading "time".'
        )

    values = np.full((runs.max() + 1, len(times), len(columns)), np.nan)
    for index, (name, (item, _)) in enumerate(columns.items()):
        column = given[index] * _scale(sources[name], table, wanted[name], item, model)
        low, high = item.bounds(model)
        # Noise may carry a measured share a little outside, but not to 50.
        outside = column[(column < low - high / 2) | (column > high * 1.5)]
        if outside.size:
            raise InputError(
                f"{name} goes from {low} to {high}, but the data reach {outside[0]:g}."
            )
        values[runs, when, index] = column
        ends = (low, high) if np.isfinite(high) else (0, 1)
        early_ends.check(name, values[..., index], times, ends, labels, len(columns))
    return Curves(times, values, columns)


def _measured(table: Table, model: Model, others: list[str | None]) -> list[str]:
    """The names of the columns that hold measurements, and not remarks or further times."""
    further_times = set(headings.TIMES) - set(map(spelling, observables.named(model)))
    return [
        headings.name(heading).replace("-", "_")
        for heading in table.names
        if heading not in others
        and headings.name(heading) not in further_times
        and table.holds_numbers(heading)
    ]


def _observable(name: str, source: object, model: Model) -> tuple[Observable, int]:
    parts = re.fullmatch(r"(.+?)[-_ ](\d+)", source) if isinstance(source, str) else None
    try:
        (item,) = observables.resolve({"column": parts[1] if parts else source}, model).values()
    except InputError as error:
        raise reworded(
            error, f"For the column {name}: {error} With columns= you say which to fit."
        ) from error
    count = int(np.prod(item.shape(model)))
    if (count > 1) != bool(parts) or (parts and int(parts[2]) >= count):
        raise InputError(
            f"The column {name} must be one number, but its observable has {count}. Of several, "
            "name one as in counts_1."
        )
    return item, int(parts[2]) if parts else 0


def _scale(heading: str, table: Table, source: object, item: Observable, model: Model) -> int:
    """What turns a column in per cent, which the table gives as shares, into its observable."""
    parts = table.denominator(heading)
    if parts == 1:
        return 1
    if callable(source) and not isinstance(source, Observable):
        # The user's function may give shares or per cent. States that are all alike show which.
        largest = max(abs(_when_all(state, source, model)) for state in range(model.rule.states))
        if 0 < largest <= 1 or largest == parts:
            return 1 if largest <= 1 else parts
    elif not item.is_count:
        return 1
    raise InputError(
        f"The column {heading} is in parts of {parts}, but its observable is not a share. With "
        "columns=, give it one that is, as in lambda state: (state == 1).mean(). Or take the unit "
        "out of the heading, and the numbers are fitted as they are written."
    )


def _when_all(state: int, function: Callable[..., object], model: Model) -> float:
    uniform = jax.tree.map(
        lambda value: jax.numpy.full(model.space.shape, value), cells.blank(model.blank, state)
    )
    return float(np.nan_to_num(np.asarray(function(uniform)).item()))
