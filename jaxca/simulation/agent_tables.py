"""The tables of agents and of links in a result of `simulate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from jaxca._support import memory
from jaxca.agents.layout import AGENTS
from jaxca.agents.snapshots import by_component
from jaxca.errors import InputError
from jaxca.observables.of_agents import AgentObservable, Recorded
from jaxca.spaces import Graph

if TYPE_CHECKING:
    import xarray as xr

_BYTES_BETWEEN_CHECKS = 1 << 26


class AgentTables:
    """Collects the rows of each record, from any thread."""

    def __init__(self, observed: Mapping[str, AgentObservable]) -> None:
        self._table_of = {name: item.table for name, item in observed.items() if item.table}
        #: By table, and then by realization and record.
        self._pieces: dict[str, dict[tuple[int, int], dict[str, np.ndarray]]] = {
            table: {} for table in self._table_of.values()
        }
        self._bytes = self._checked = 0

    def add(self, name: str, found: Recorded, realizations: np.ndarray, record: int) -> None:
        if (table := self._table_of.get(name)) is None:
            return
        for run, realization in enumerate(realizations.tolist()):
            snapshot, space = found.snapshot(run), found.model.space
            columns = by_component(snapshot.agents() if table == AGENTS else snapshot.links)
            if table == AGENTS and isinstance(space, Graph):
                columns["node"] = space.coordinates()["node"][columns["patch"]]
            rows = len(next(iter(columns.values())))
            place = {"realization": np.full(rows, realization), "time": found.times.repeat(rows)}
            self._pieces[table][realization, record] = place | columns
            self._bytes += sum(column.nbytes for column in (place | columns).values())
        if self._bytes > self._checked + _BYTES_BETWEEN_CHECKS:
            self._checked = self._bytes
            # Joining the pieces will take as much again.
            advice = "Record less often (every=), or use fewer realizations."
            memory.require(self._bytes, f"The table of {table} so far", advice)

    def added_to(self, result: "xr.Dataset") -> "xr.Dataset":
        for table, by_place in self._pieces.items():
            pieces, dim = [by_place[place] for place in sorted(by_place)], table.removesuffix("s")
            for name in pieces[0]:
                if f"{dim}_{name}" in result:
                    raise InputError(f"The table of {table} needs the name {dim}_{name}.")
                result[f"{dim}_{name}"] = dim, np.concatenate([piece[name] for piece in pieces])
        return result
