"""Rounds of parallel updates that respect the order of events."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxca.engines import lattice
from jaxca.engines.base import ListEngine, empty_log
from jaxca.schedules.timetables import Sweep
from jaxca.spaces import Grid
from jaxca.streams import Keys
from jaxca_kernels import wide
from jaxca_kernels.executors import by_reservation, fixed_point
from jaxca_kernels.wide import Wide


class Masked(ListEngine):
    name = "masked"

    @property
    def chunk(self) -> int:
        # A little over N, so that one chunk nearly always holds a time unit of rate-1 clocks.
        size = self.transition.space.size
        return min(size + 4 * int(size**0.5), 1 << 24) // 2 * 2

    def sweep(self, layout: Array, timetable: Sweep, keys: Keys, step: Array) -> Array:
        transition = self.transition

        def one(old: Array, keys: Keys) -> Array:
            noise = self.noise(keys, step, timetable.size)
            if timetable.simultaneous:
                new = lattice.rule_everywhere(transition.next_state, transition, old, noise)
                return jnp.where(timetable.acting(keys.order, step), new, old)
            ranks = timetable.ranks(keys.order, step)
            stencil = transition.footprint is not None
            shape = transition.space.shape if stencil else old.shape
            old, ranks, noise = jax.tree.map(lambda flat: flat.reshape(shape), (old, ranks, noise))
            improve = (self._stencil_round if stencil else self._gather_round)(old, ranks, noise)
            return fixed_point(improve, old, self.rounds_per_check).reshape(-1)

        return jax.vmap(one)(layout, keys)

    def _stencil_round(self, old: Array, ranks: Wide, noise: Any) -> Callable[[Array], Array]:
        grid, offsets = self.transition.space, self.transition.footprint
        assert isinstance(grid, Grid) and offsets is not None
        theirs = [grid.shifted(word, offsets, 0) for word in ranks]
        earlier = {o: wide.less(tuple(word[o] for word in theirs), ranks) for o in offsets}
        before = grid.shifted(old, offsets, grid.outside)

        def improve(new: Array) -> Array:
            after = grid.shifted(new, offsets, grid.outside)
            seen = {o: jnp.where(earlier[o], after[o], before[o]) for o in offsets}
            reach = self.transition.rule.reach
            return lattice.on_stencil(self.transition.next_state, grid, reach, old, seen, noise)

        return improve

    def _gather_round(self, old: Array, ranks: Wide, noise: Any) -> Callable[[Array], Array]:
        sites = jnp.arange(len(old), dtype=jnp.int32)
        return lambda new: jax.vmap(
            lambda site, word: self.act(site, lattice.as_of(site, old, new, ranks), word)
        )(sites, noise)

    def run_list(
        self, states: Array, sites: Array, noise: Array | None, counts: Array
    ) -> tuple[Array, tuple[Array, Array]]:
        space, reach = self.transition.space, self.transition.rule.reach
        # About half of a window this size is free of conflicts in each round.
        window = min(max(2, space.size // (2 * max(space.max_degree, 1) ** reach)), sites.shape[1])

        def one(state: Array, sites: Array, noise: Array | None, count: Array) -> Any:
            def apply(carry: tuple, events: Array, ready: Array) -> tuple:
                state, log = carry
                where, words = sites[events], None if noise is None else noise[events]
                after = jax.vmap(self.act, (0, None, 0))(where, lattice.current(state), words)
                rows = jnp.where(ready, events, len(sites))
                log = tuple(
                    column.at[rows].set(entry, mode="drop")
                    for column, entry in zip(log, (state[where], after), strict=True)
                )
                return state.at[jnp.where(ready, where, space.size)].set(after, mode="drop"), log

            return by_reservation(
                apply,
                (state, empty_log(state, len(sites))),
                count,
                writes=lambda event: sites[event][None],
                earliest_claim=lambda claims, event: space.lowest_near(claims, sites[event], reach),
                sites=space.size,
                window=window,
                rounds_per_check=self.rounds_per_check,
            )

        return jax.vmap(one)(states, sites, noise, counts)
