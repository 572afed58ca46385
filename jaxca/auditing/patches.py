"""The configurations of a few sites: all of them where they are few, and else a sample."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import numpy as np

from jaxca import cells, parameters
from jaxca.simulation.replay import History, cell_text, pick, same
from jaxca.spaces import Grid, WellMixed
from jaxca.transitions.outcomes import Lister, Outcomes, spread_over_vacancies

_MOST_LISTED, _SAMPLED = 2**16, 4096
# Past so many configurations in all, only some places are looked at.
_MOST_IN_ALL, _SAMPLED_PLACES = 2**22, 24

#: Cells on the host: bare states, or a `Cell` of NumPy arrays.
Values = np.ndarray | cells.Cell


class Branches(NamedTuple):
    """Where some configurations can lead: from which, how likely, and to what."""

    source: np.ndarray
    chance: np.ndarray
    values: Values


class AuditPatches:
    """A patch is a sorted array of sites. Its values have the axes (configuration, site)."""

    def __init__(self, lister: Lister, history: History, seed: int) -> None:
        self.lister, self.space, self.rule = lister, lister.model.space, lister.model.rule
        self._history, self._generator = history, np.random.default_rng(seed)
        # Fields and counters hang together, so made-up values of them would mean nothing.
        self.from_runs = bool(self.rule.fields) or self.rule.states > 256

    @property
    def all_alike(self) -> bool:
        """Whether any site, and any pair of sites, can stand for all the others."""
        per_site: list[parameters.PerSite] = parameters.find(self.rule, parameters.PerSite)
        return isinstance(self.space, WellMixed) and not per_site

    def representatives(self, steps: int) -> np.ndarray:
        """One site of each kind, as far as can be told within so many steps of it."""
        space = self.space
        if not isinstance(space, Grid) or parameters.find(self.rule, parameters.PerSite):
            return np.arange(1 if self.all_alike else space.size)
        axes = []
        for side, extent, wraps in zip(space.shape, space.extents, space.wraps, strict=True):
            margin = 0 if wraps else min(steps * extent, side)
            axes.append(sorted({*range(margin), side // 2, *range(side - margin, side)}))
        return np.ravel_multi_index(np.array(list(itertools.product(*axes))).T, space.shape)

    def around(self, *sites: int) -> np.ndarray:
        """All that events at these sites read or write."""
        if self.lister.rule_info.moves_anywhere and self.lists(self.space.size):
            return np.arange(self.space.size)
        return np.unique(self.space.around(np.array(sites), self.rule.reach))

    def lists(self, sites: int) -> bool:
        return not self.from_runs and sites <= 16 and self.rule.states**sites <= _MOST_LISTED

    def affordable(self, places: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """All of some places, each a site or a pair, or else a sample of them."""
        if len(places) <= _SAMPLED_PLACES:
            return places
        if len(places) <= _MOST_IN_ALL // _SAMPLED:
            sizes = [len(self.around(*place)) for place in places]
            if (
                all(map(self.lists, sizes))
                and sum(self.rule.states**n for n in sizes) <= _MOST_IN_ALL
            ):
                return places
        chosen = self._generator.choice(len(places), _SAMPLED_PLACES, replace=False)
        return [places[index] for index in np.sort(chosen)]

    def values(self, patch: np.ndarray) -> Values:
        states, shape = self.rule.states, (_SAMPLED, len(patch))
        if self.lists(len(patch)):
            return np.indices((states,) * len(patch), np.int32).reshape(len(patch), -1).T.copy()
        if self.from_runs:
            horizons = self._generator.integers(len(self._history.rows) + 1, size=(_SAMPLED, 1))
            return cast(Values, self._history.held(patch, horizons))
        occupied = self._generator.random(shape) < self._generator.random((_SAMPLED, 1))
        return occupied * self._generator.integers(1, states, shape, np.int32)

    def outcomes(self, site: int, patch: np.ndarray, values: Values) -> Outcomes:
        states = np.asarray(cells.state_of(values))
        found = self.lister.list(site, patch, values, (states == 0).any(1))
        return spread_over_vacancies(found, patch, states)

    def after(self, order: tuple[int, ...], patch: np.ndarray, values: Values) -> Branches:
        """All that can come of events at some sites, one after another."""
        count = len(cells.state_of(values))
        source, chance = np.arange(count), np.ones(count)
        for site in order:
            found = self.outcomes(site, patch, values)
            rows, columns = np.nonzero((found.chance > 0) & (found.fault == 0)[:, None])
            source, chance = source[rows], chance[rows] * found.chance[rows, columns]
            values, partner = pick(values, rows), found.partner[rows, columns]
            here = np.searchsorted(patch, site)
            there = (
                np.arange(len(rows)),
                np.searchsorted(patch, np.where(partner < 0, site, partner)),
            )
            index = rows, columns
            _, *ends = found.both_ends(index, pick(found.cell, index), pick(values, there))
            # With no partner, `there` is the site itself, so that is written last.
            for array, own, other in zip(*map(jax.tree.leaves, (values, *ends)), strict=True):
                array[:, here] = own
                array[there] = other
        return Branches(source, chance, values)

    def smallest(
        self, values: Values, shows: np.ndarray, test: Callable[[Values], np.ndarray]
    ) -> Values:
        """Of the configurations that show something, one with few sites that are not 0.

        If all were listed there is none with fewer. Otherwise none of its sites can be cleared.
        """
        filled = np.count_nonzero(cells.state_of(values), axis=1)
        best = pick(values, np.argmin(np.where(shows, filled, np.inf), keepdims=True))
        if self.from_runs or not isinstance(best, np.ndarray):
            return best
        while not self.lists(best.shape[1]) and best.any():
            cleared = best * (np.arange(best.shape[1]) != np.flatnonzero(best)[:, None])
            still = test(cleared)
            if not still.any():
                break
            best = cleared[still][:1]
        return best

    def text(self, patch: np.ndarray, values: Values, since: Values | None = None) -> str:
        """One configuration of a patch. A large one is given by what differs from 0 or `since`."""
        if self.space.size <= 16 and not self.rule.fields:
            whole = np.zeros(self.space.size, int)
            whole[patch] = values
            return self.space.label(whole)
        filled = np.flatnonzero(~same(values, self.lister.model.blank if since is None else since))
        parts = (f"{self.space.site_name(patch[n])}: {cell_text(pick(values, n))}" for n in filled)
        if not len(filled):
            return "all zeros" if since is None else "no change"
        listing = "{" + ", ".join(parts) + "}"
        return listing if since is None else f"the changes {listing}"
