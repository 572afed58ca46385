"""A log of events, replayed against a rule."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxca import cells, streams
from jaxca.cells import CellsLike, Tree
from jaxca.errors import RunError
from jaxca.model import Model
from jaxca.simulation import starts
from jaxca.simulation.planning import Analysis
from jaxca.transitions.outcomes import ANY_VACANCY, NOBODY, Lister, Outcomes

if TYPE_CHECKING:
    import xarray as xr

# Times closer than this are one moment.
_MOMENT = 1e-9


class Log(NamedTuple):
    """Row by row, a site and what it then held. What a log does not give is None."""

    site: np.ndarray
    after: CellsLike
    time: np.ndarray | None = None
    #: Which rows are opportunities, and the other site of a move.
    acted: np.ndarray | None = None
    partner: np.ndarray | None = None

    @classmethod
    def of_trace(cls, events: "xr.Dataset", model: Model) -> "Log":
        blank = model.blank
        fields = {name: events[f"{name}_after"].values for name in cells.column_names(blank)[1:]}
        sites = events["site"].values
        return cls(
            sites,
            cells.with_columns(blank, {"state": events["after"].values, **fields}),
            events["time"].values,
            events["acted"].values if "acted" in events else np.ones(len(sites), bool),
            events["partner"].values if "partner" in events else np.full(len(sites), NOBODY),
        )


class History:
    """What every site held at every point of a log. A horizon is a number of rows."""

    def __init__(self, start: CellsLike, log: Log) -> None:
        self.start, self.log, self.rows = start, log, np.arange(len(log.site))
        sites = np.concatenate([np.arange(len(cells.state_of(start))), log.site])
        horizons = np.concatenate([np.zeros(len(sites) - len(self.rows), int), self.rows + 1])
        order = np.argsort(sites, kind="stable")
        self._keys = self._key(sites, horizons)[order]
        self._held = jax.tree.map(lambda *parts: np.concatenate(parts)[order], start, log.after)
        self.before = self.held(log.site, self.rows)
        self.changed = ~same(self.before, log.after)

    def held(self, sites: np.ndarray | int, horizons: np.ndarray | int) -> CellsLike:
        places = np.searchsorted(self._keys, self._key(sites, horizons), "right") - 1
        return pick(self._held, places)

    def before_time(self, times: np.ndarray) -> np.ndarray:
        """The horizons that take in all that happened before these times."""
        assert self.log.time is not None
        return np.searchsorted(self.log.time, times - _MOMENT)

    def outcomes(
        self, lister: Lister, rows: np.ndarray, horizons: np.ndarray, own: np.ndarray | None = None
    ) -> Outcomes:
        """What the sites of some rows could do, seeing others and themselves at these horizons."""
        model, acting = lister.model, self.log.site[rows]
        sites = model.space.around(acting, model.rule.reach)
        own = horizons if own is None else own
        seen = self.held(sites, np.where(sites == acting[:, None], own[:, None], horizons[:, None]))
        has_vacancy = (cells.state_of(self._held) == 0).any()
        time = 0.0 if self.log.time is None else self.log.time[rows]
        return lister.list(acting, sites, seen, has_vacancy, time)

    def _key(self, sites: np.ndarray | int, horizons: np.ndarray | int) -> np.ndarray:
        return np.asarray(sites, np.int64) * (len(self.rows) + 1) + horizons


def start_of(analysis: Analysis, seed: int) -> CellsLike:
    """The flat cells from which realization 0 starts."""
    initial, transition = analysis.problem.initial, analysis.transition
    with streams.fixed_settings():
        keys = starts.derive_keys(streams.seed_words(seed), streams.labels([0])).start
        states, _, possible = starts.draw(initial, analysis.initial_fingerprints, transition, keys)
        if not possible:
            raise RunError(starts.why_impossible(initial, transition, keys))
    return jax.tree.map(lambda array: np.asarray(array)[0], states)


def allows(
    found: Outcomes, after: CellsLike, partner: np.ndarray | int, moves_may_fail: bool = False
) -> np.ndarray:
    """Whether each case could have an event with `partner`, or with NOBODY, that leaves `after`."""
    partner = np.broadcast_to(partner, len(found.chance))[:, None]
    holds = same(found.cell, pick(after, np.s_[:, None]), roughly=True)
    stays = holds & ((found.partner == NOBODY) | moves_may_fail)
    goes = (found.partner == partner) | (found.partner == ANY_VACANCY)
    if found.pairs is not None:
        goes &= ~found.pairs.is_pair | same(found.pairs.own, pick(after, np.s_[:, None]), True)
    return ((found.chance > 0) & np.where(partner == NOBODY, stays, goes)).any(1)


def pick(arrays: Tree, index: object) -> Tree:
    return jax.tree.map(lambda array: array[index], arrays)


def same(first: CellsLike, second: CellsLike, roughly: bool = False) -> np.ndarray:
    """Whether cells are equal, or `roughly` so in their real fields."""

    def equal(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.isclose(a, b, 1e-4, 1e-6) if roughly and a.dtype.kind == "f" else a == b

    first, second = cells.columns(first), cells.columns(second)  # type: ignore[assignment]
    return np.all(jax.tree.leaves(jax.tree.map(equal, first, second)), axis=0)


def cell_text(cell: CellsLike) -> str:
    values = cells.columns(cell)
    if len(values) == 1:
        return str(values["state"])
    return f"({', '.join(f'{name} {value:.6g}' for name, value in values.items())})"
