"""The columns of numbers over which statistics are taken, and their summaries on the host."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxca.agents.layout import AGENTS, LINKS, PATCHES, Layout
from jaxca.agents.parts import FieldType
from jaxca.agents.snapshots import widened


class FieldColumn(NamedTuple):
    """One number that each of some agents, patches or links has."""

    #: What stands before its name in that of an observable.
    prefix: str
    name: str
    table: str
    kind: str | None
    field: str
    component: int | None
    dtype: str

    def kinds_included(self, layout: Layout) -> np.ndarray:
        """For each number of a kind, whether its agents count. The dead have the number 0."""
        has_it = [self.kind in (None, k) and self.field in dict(own) for k, own in layout.kinds]
        return np.array([False, *has_it])

    def on_host(
        self, layout: Layout, tables: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Its values along (run, row) in 64 bits, and which rows count."""
        rows, columns = tables[self.table], layout.columns[self.table]
        values = columns.on_host(rows, self.field)
        values = widened(values if self.component is None else values[..., self.component])
        if self.table == PATCHES:
            return values, np.ones(values.shape, bool)
        if self.table == LINKS:
            return values, columns.on_host(rows, "_ends")[..., 0] != 0
        return values, self.kinds_included(layout)[columns.on_host(rows, "_kind")]


def field_columns(layout: Layout) -> Iterator[FieldColumn]:
    groups: list[tuple[str, str, str | None]] = [("", AGENTS, None)]
    groups += [(f"{kind}_", AGENTS, kind) for kind in layout.kind_names]
    groups += [("patch_", PATCHES, None), ("link_", LINKS, None)]
    for prefix, table, kind in groups:
        for name, field in layout.fields_of(table, kind).items():
            for column, component in components(name, field):
                yield FieldColumn(prefix, column, table, kind, name, component, field.dtype)


def components(name: str, field: FieldType) -> list[tuple[str, int | None]]:
    return [(f"{name}_{n}", n) for n in range(field.shape[0])] if field.shape else [(name, None)]


class Summary(NamedTuple):
    """Of one column. Each array lies along (run, record)."""

    size: np.ndarray
    #: In 64 bits. Real numbers are added one after another, in the order of their rows.
    total: np.ndarray
    #: NaN among none.
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, present: np.ndarray) -> "Summary":
        """Of one record, from what `FieldColumn.on_host` gives."""
        terms, or_nan = np.where(present, values, 0), np.where(present, values, np.nan)
        # NumPy's sum goes in pairs, so the rows that pad a batch would change its rounding.
        is_rounded = terms.dtype.kind == "f" and terms.size
        total = terms.cumsum(-1)[:, -1] if is_rounded else terms.sum(-1)
        extremes = (own.reduce(or_nan, -1, initial=np.nan) for own in (np.fmin, np.fmax))
        return cls(*(own[:, None] for own in (present.sum(-1), total, *extremes)))
