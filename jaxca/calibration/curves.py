"""Series of observables from a table: which observable each column is, and its values by run."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxca import cells, observables
from jaxca._support import checks
from jaxca._support.tabular import dates, headings
from jaxca._support.tabular.table import Table, as_times
from jaxca.calibration import early_ends, intervals, replicates
from jaxca.calibration.ode_columns import OdeColumn, OdeColumns
from jaxca.errors import InputError, reworded, spelling
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.observables.incidence import Incidence
from jaxca.odes.system import ODE

TIME_ADVICE = "Head the times time, day, step or date, or name them as in columns={'when': 'time'}."
_INCIDENCE = re.compile(r"incidence[-_ :](.+)", re.IGNORECASE)


class Curves(NamedTuple):
    times: np.ndarray
    #: Along (replicate, time, column), with NaN for gaps.
    values: np.ndarray
    #: For each column by name: its observable, and which of that one's numbers it is.
    columns: dict[str, tuple[Any, int]]
    #: Along (time, column): for new cases, when their interval begins, and otherwise NaN.
    begins: np.ndarray | None = None
    #: The date of time 0, if the times were dates.
    start: str | None = None


class Meanings(NamedTuple):
    """What `columns=` says: the headings of the time and the runs, and each other's observable.

    `interval` and `start` are the arguments of `calibrate` that say what the times mean.
    """

    time: str | None
    replicate: str | None
    observables: dict[str, object]
    interval: intervals.Interval | None = None
    start: str | None = None

    @classmethod
    def of(cls, columns: object, interval: object = None, start: object = None) -> "Meanings":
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
        date = None if start is None else as_times([start])[1]
        if start is not None and date is None:
            raise InputError(f"start is a date such as '2020-03-14', not {start!r}.")
        return cls(
            roles.get("time"), roles.get("replicate"), rest, intervals.checked(interval), date
        )


class LatticeColumns(NamedTuple):
    """What the columns of a table can stand for in a lattice model."""

    model: Model

    def names(self) -> list[str]:
        return list(observables.named(self.model))

    def column(self, name: str, source: object) -> tuple[Observable, int]:
        return _observable(name, source, self.model)

    def bounds(self, item: Observable) -> tuple[float, float]:
        return item.bounds(self.model)

    def scale(self, heading: str, table: Table, source: object, item: Observable) -> int:
        return _scale(heading, table, source, item, self.model)


def of_table(table: Table, model: Model | ODE, meanings: Meanings) -> Curves:
    known: Any = OdeColumns(model) if isinstance(model, ODE) else LatticeColumns(model)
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
        names = _measured(table, known.names(), [time, replicate, *settings])
        wanted, sources = {n: n for n in names}, {n: table.required(n) for n in names}
    columns = {name: known.column(name, source) for name, source in wanted.items()}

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
        column = given[index] * known.scale(sources[name], table, wanted[name], item)
        low, high = known.bounds(item)
        # Noise may carry a measured share a little outside, but not to 50.
        outside = column[(column < low - high / 2) | (column > high * 1.5)]
        if outside.size:
            raise InputError(
                f"{name} goes from {low} to {high}, but the data reach {outside[0]:g}."
            )
        if _counts_entries(item) and (column < 0).any():
            raise InputError(
                f"{name} counts cases, but the data reach {np.nanmin(column):g}. Leave a cell "
                "empty if its count is not known."
            )
        values[runs, when, index] = column
        ends = (low, high) if np.isfinite(high) else (0, 1)
        early_ends.check(name, values[..., index], times, ends, labels, len(columns))
    has_row = np.zeros(values.shape[:2], bool)
    has_row[runs, when] = True
    curves = Curves(times, values, columns, start=table.first_date(time))
    return _with_intervals(_from_start(curves, meanings.start), has_row, meanings)


def _counts_entries(item: Observable | OdeColumn) -> bool:
    return item.counts_entries if isinstance(item, OdeColumn) else isinstance(item, Incidence)


def _from_start(curves: Curves, start: str | None) -> Curves:
    """With dates counted from `start`, and not from the first of them."""
    if start is None:
        return curves
    if curves.start is None:
        raise InputError("start is the date of time 0, but the times in the data are not dates.")
    lead = dates.days_between(start, curves.start)
    if lead < 0:
        raise InputError(f"The data begin on {curves.start}, before the start on {start}.")
    return curves._replace(times=curves.times + lead, start=start)


def _with_intervals(curves: Curves, has_row: np.ndarray, meanings: Meanings) -> Curves:
    """With the columns of incidence as new cases, each with the time since which they count."""
    counted = {
        name: index
        for index, (name, (item, _)) in enumerate(curves.columns.items())
        if _counts_entries(item) and np.isfinite(curves.values[..., index]).any()
    }
    if not counted:
        if meanings.interval is not None:
            raise InputError(
                "interval is the time that a count of new cases covers, but no column is an "
                "incidence. Name one, as in columns={'cases': 'incidence_1'}."
            )
        return curves
    values, begins = curves.values.copy(), np.full(curves.values.shape[1:], np.nan)
    covered = {
        name: meanings.interval or intervals.inferred(name, curves.times, values[..., index])
        for name, index in counted.items()
    }
    if curves.start is not None and meanings.start is None:
        lead = max(intervals.lead(n, values[..., i], covered[n]) for n, i in counted.items())
        start = pd.Timestamp(curves.start) - pd.Timedelta(days=lead).round("us")
        curves = _from_start(curves, dates.as_text(start))
    for name, index in counted.items():
        values[..., index], begins[:, index] = intervals.new_cases(
            name, curves.times, values[..., index], has_row, covered[name]
        )
    if np.isnan(values).all():
        raise InputError("The data hold no numbers to fit after time 0.")
    return curves._replace(values=values, begins=begins)


def _measured(table: Table, known: list[str], others: list[str | None]) -> list[str]:
    """The names of the columns that hold measurements, and not remarks or further times."""
    further_times = set(headings.TIMES) - set(map(spelling, known))
    return [
        headings.name(heading).replace("-", "_")
        for heading in table.names
        if heading not in others
        and headings.name(heading) not in further_times
        and table.holds_numbers(heading)
    ]


def _observable(name: str, source: object, model: Model) -> tuple[Observable, int]:
    parts = re.fullmatch(r"(.+?)[-_ ](\d+)", source) if isinstance(source, str) else None
    entered = _INCIDENCE.fullmatch(source) if isinstance(source, str) else None
    if entered and spelling(entered[0]) not in map(spelling, observables.named(model)):
        source, parts = Incidence(entered[1]), None
    try:
        (item,) = observables.resolve({"column": parts[1] if parts else source}, model).values()
        if isinstance(item, Incidence):
            item = Incidence(item.number(name, model.rule))
    except InputError as error:
        raise reworded(
            error, f"For the column {name}: {error} With columns= you say which to fit."
        ) from error
    count = int(np.prod(item.shape(model)))
    # The number in a column's name is a coordinate, where the observable has whole ones.
    axes = [np.asarray(along) for along in item.axes(model).values()]
    labels = axes[0].tolist() if len(axes) == 1 and axes[0].dtype.kind in "iu" else range(count)
    if (count > 1) != bool(parts) or (parts and int(parts[2]) not in labels):
        raise InputError(
            f"The column {name} must be one number, but its observable has {count}. Of several, "
            "name one as in counts_1."
        )
    return item, labels.index(int(parts[2])) if parts else 0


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
