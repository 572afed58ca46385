"""The state of one run at one time, as NumPy arrays."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from jaxca.agents.layout import AGENTS, GLOBALS, LINKS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.errors import InputError, unknown
from jaxca.spaces import Grid

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class NamedArrays:
    """Arrays by name, which are its attributes too.

    As with a DataFrame, a loop gives the names, and its length is the number of rows.
    """

    def __init__(self, columns: dict[str, np.ndarray], rows: int) -> None:
        self._columns, self._rows = columns, rows
        self.get, self.items = columns.get, columns.items
        self.keys, self.values = columns.keys, columns.values

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __getattr__(self, name: str) -> np.ndarray:
        columns = vars(self).get("_columns", {})
        if name not in columns:
            raise AttributeError(f"The table has no {name!r}. It has {', '.join(columns)}.")
        return columns[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"NamedArrays({self._columns})"


class Snapshot:
    """What a reporter is given. Numbers have 64 bits here, so that sums do not overflow."""

    def __init__(self, model: AgentModel, time: float, rows: Mapping[str, np.ndarray]) -> None:
        self.model, self.time, self._rows = model, time, rows

    def agents(self, kind: str | None = None) -> NamedArrays:
        """The living agents of one kind or of all, in the order of their birth.

        It has `identity`, `kind`, the fields, `patch` on a grid or a graph, and `position` on a
        grid or in a box. A field that an agent's kind lacks is NaN.
        """
        layout, space = self.model.layout, self.model.space
        kinds = self._column(AGENTS, self._rows[AGENTS], "_kind")
        rows = self._rows[AGENTS][kinds != 0 if kind is None else kinds == layout.number_of(kind)]
        if layout.dimensions:
            rows = rows[np.argsort(self._column(AGENTS, rows, "_identity"))]
        kinds = self._column(AGENTS, rows, "_kind") - 1
        found = {
            "identity": self._column(AGENTS, rows, "_identity"),
            "kind": np.array(layout.kind_names)[kinds],
        }
        if layout.has_patches:
            found["patch"] = self._column(AGENTS, rows, "_place") - 1
        if isinstance(space, Grid):
            found["position"] = np.column_stack(np.unravel_index(found["patch"], space.shape))
        elif layout.dimensions:
            found["position"] = self._column(AGENTS, rows, "_position")
        for name in layout.fields_of(AGENTS, kind):
            found[name] = self._column(AGENTS, rows, name)
            has_it = np.array([name in dict(own) for _, own in layout.kinds])
            if kind is None and not has_it.all():
                found[name] = found[name].astype(float)
                found[name][~has_it[kinds]] = np.nan
        return NamedArrays(found, len(rows))

    @cached_property
    def patches(self) -> NamedArrays:
        """Each field in the shape of the grid, or along the nodes."""
        space, fields = self.model.patch_space, self._fields(PATCHES, self._rows[PATCHES])
        shape = (0,) if space is None else space.shape
        shaped = {name: v.reshape(*shape, *v.shape[1:]) for name, v in fields.items()}
        return NamedArrays(shaped, 0 if space is None else space.size)

    @cached_property
    def links(self) -> NamedArrays:
        """The identities at `source` and `target`, and the fields, in the order of those ends."""
        rows = self._rows[LINKS]
        rows = rows[self._column(LINKS, rows, "_ends")[:, 0] != 0]
        identities = self._column(AGENTS, self._rows[AGENTS], "_identity")
        ends = identities[self._column(LINKS, rows, "_ends") - 1]
        ends = ends if self.model.layout.directed else np.sort(ends)
        order = np.lexsort(ends.T[::-1])
        source, target = ends[order].T
        found = {"source": source, "target": target, **self._fields(LINKS, rows[order])}
        return NamedArrays(found, len(rows))

    @cached_property
    def globals(self) -> NamedArrays:
        return NamedArrays(self._fields(GLOBALS, self._rows[GLOBALS][0]), 1)

    def _fields(self, table: str, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {
            name: self._column(table, rows, name) for name in self.model.layout.fields_of(table)
        }

    def _column(self, table: str, rows: np.ndarray, name: str) -> np.ndarray:
        return widened(self.model.layout.columns[table].on_host(rows, name))


def widened(values: np.ndarray) -> np.ndarray:
    return values.astype({"b": bool, "f": np.float64}.get(values.dtype.kind, np.int64))


def by_component(table: Mapping[str, np.ndarray] | NamedArrays) -> dict[str, np.ndarray]:
    """With a column such as heading_0 for each component of a vector."""
    found = {}
    for name in table:
        if (values := table[name]).ndim == 1:
            found[name] = values
        else:
            found |= {f"{name}_{n}": column for n, column in enumerate(values.T)}
    return found


def table(result: "xr.Dataset", of: str = "agents") -> "pd.DataFrame":
    """The "agents" or "links" of a result, with a row for each in each realization at each time."""
    import pandas as pd

    if of not in (AGENTS, LINKS):
        raise unknown("table", of, (AGENTS, LINKS))
    dim = of.removesuffix("s")
    if dim not in result.dims:
        raise InputError(f"The result has no table of {of}. Simulate with observe={of!r}.")
    own = {str(name): array for name, array in result.items() if array.dims == (dim,)}
    found = pd.DataFrame({name.removeprefix(f"{dim}_"): own[name].values for name in own})
    # The result may have been cut down to some runs or times.
    kept = [found[axis].isin(result[axis].values.ravel()) for axis in ("realization", "time")]
    return found[kept[0] & kept[1]].reset_index(drop=True)


def gini(values: np.ndarray) -> float:
    """The Gini coefficient: half the mean difference between two values, over their mean."""
    ordered, count = np.sort(np.asarray(values, float)), len(values)
    if not count or ordered[0] < 0 or not ordered.any():
        return np.nan
    return float((2 * np.arange(count) + 1 - count) @ ordered / (count * ordered.sum()))
