"""Gillespie's direct method, beside clocks that are set when an agent enters a state."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support import faults
from jaxca.cells import Cells
from jaxca.engines.xla.sources import (
    AgentClocks,
    ClocksState,
    DirectMethodSource,
    FaultCode,
    KeptClocks,
    Progress,
    Rates,
    Source,
    Turn,
)
from jaxca.schedules.processes import StepKeys
from jaxca.schedules.waiting_times import DirectMethodWithClocks
from jaxca.transitions.timed_states import StateTiming
from jaxca_kernels import instants, trees, wide
from jaxca_kernels.wide import Wide


class StateClockSource(Source[ClocksState, KeptClocks]):
    process: DirectMethodWithClocks
    by_rate: DirectMethodSource
    timing: StateTiming = eqx.field(static=True)

    def start(
        self, step_keys: StepKeys, rates: Rates, state: Cells
    ) -> tuple[KeptClocks, FaultCode]:
        sites = jnp.arange(self.process.size, dtype=jnp.int32)
        states, settings = (
            cells.state_of(state).astype(jnp.int32),
            jnp.zeros_like(sites, jnp.uint32),
        )
        keys, valid = self._set(step_keys, sites, settings, states, (jnp.uint32(0),) * 3)
        tree = trees.build(_entries(keys, sites), trees.least, instants.NEVER[0])
        kept = self.by_rate.rate_tree(rates), AgentClocks(tree, settings + 1)
        return kept, jnp.where(valid.all(), 0, faults.BAD_WAIT)

    def open(self, kept: KeptClocks, step_keys: StepKeys, rates: Rates) -> ClocksState:
        return self.by_rate.open(kept[0], step_keys, rates), kept[1]

    def close(self, state: ClocksState) -> KeptClocks:
        return self.by_rate.close(state[0]), state[1]

    def peek(self, state: ClocksState, step_keys: StepKeys) -> Turn:
        turn, first = self.by_rate.peek(state[0], step_keys), trees.root(state[1].tree, trees.least)
        fired = ~wide.less(turn.instant, tuple(first[:3]))
        return turn._replace(
            instant=wide.select(fired, tuple(first[:3]), turn.instant),
            sites=jnp.where(fired, first[4:].astype(jnp.int32), turn.sites),
            fired=fired[None],
        )

    def exposure(self, state: ClocksState, step_keys: StepKeys, until: Wide) -> tuple[Array, Array]:
        return self.by_rate.exposure(state[0], step_keys, until)

    def follow(
        self,
        state: ClocksState,
        step_keys: StepKeys,
        progress: Progress,
        touched: Array,
        rates: Rates,
    ) -> tuple[ClocksState, FaultCode]:
        by_rate, fault = self.by_rate.follow(state[0], step_keys, progress, touched, rates)
        clocks, valid = self._follow_clocks(state[1], step_keys, progress)
        return (by_rate, clocks), jnp.where(valid, fault, faults.BAD_WAIT)

    def _follow_clocks(
        self, clocks: AgentClocks, step_keys: StepKeys, progress: Progress
    ) -> tuple[AgentClocks, Array]:
        change, turn = progress.change, progress.turn
        assert turn.fired is not None
        spent = progress.taken & turn.fired
        own, *others = change.writes(progress.sites)
        writes = own._replace(happens=own.happens | spent), *others
        sites, affected, after = jax.tree.map(lambda *parts: jnp.concatenate(parts), *writes)
        states = cells.state_of(after).astype(jnp.int32)
        before = jnp.concatenate([cells.state_of(c) for c in (change.before, *change.replaced)])

        # Where each of these agents was before the event, and in which state.
        origins = sites
        if change.moved is not None:
            origins, before = cells.where(
                change.moved, (sites[::-1], before[::-1]), (sites, before)
            )
        is_set = affected & ((before != states) | (spent & (origins == progress.sites)))
        # Counting first and reading afterwards keeps XLA from copying the counts.
        settings = clocks.settings.at[sites].add(is_set.astype(jnp.uint32))
        keys, valid = self._set(step_keys, sites, settings[sites] - 1, states, progress.now)
        kept = clocks.tree[0][origins >> trees.BITS, origins % trees.FAN, :4]
        entries = _entries(jnp.where(is_set[:, None], keys, kept), sites)
        tree = trees.update(clocks.tree, sites, entries, affected, trees.least)
        return AgentClocks(tree, settings), jnp.all(valid | ~is_set)

    def _set(
        self, step_keys: StepKeys, sites: Array, numbers: Array, states: Array, now: Wide
    ) -> tuple[Array, Array]:
        def one(site: Array, number: Array, state: Array) -> tuple[Array, Array]:
            index = self.timing.place_of(state)
            key, valid = self.process.next_firing(step_keys.keys, site, number, now, index)
            return jnp.stack(key), valid

        return jax.vmap(one)(sites, numbers, states)


def _entries(keys: Array, sites: Array) -> Array:
    return jnp.concatenate([keys, sites[:, None].astype(jnp.uint32)], axis=1)
