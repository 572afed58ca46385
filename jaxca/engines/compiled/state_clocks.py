"""Gillespie's direct method, beside clocks that are set when an agent enters a state."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import faults
from jaxca.engines.compiled.clocks import RateTree
from jaxca.engines.compiled.sources import EventSource, StepContext, Visit
from jaxca.schedules.waiting_times import DirectMethodWithClocks
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Transition
from jaxca_kernels import wide
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, variable, when
from jaxca_kernels.scalar.binary_trees import TournamentTree
from jaxca_kernels.wide import Wide

# In place of a state, for a clock that has fired.
_SPENT = np.int32(-1)


class RatesAndClocks(EventSource):
    process: DirectMethodWithClocks
    rates: RateTree
    #: Each site's key is the instant and the tie-break of its agent's clock.
    clocks: TournamentTree
    #: For each site, the state for which that clock was set, and how many have been set there.
    set_for: Refs
    settings: Refs
    #: The sites whose clocks this pass may have put out of date: at most the two of one event.
    suspects: Refs
    suspect_count: Refs

    def __init__(
        self, process: DirectMethodWithClocks, transition: Transition, on_gpu: bool
    ) -> None:
        self.process, self.rates = process, RateTree(process, transition, on_gpu)
        self.clocks = TournamentTree(process.size, 4)
        self.set_for = lasting(np.int32, process.size)
        self.settings = lasting(np.uint32, process.size)
        # The site that fired is noted once more if it changes.
        self.suspects, self.suspect_count = lasting(np.int32, 3), lasting(np.int32)

    def start(self, step: StepContext) -> None:
        self.rates.start(step)
        time_zero = (jnp.uint32(0),) * 3
        for_each(0, self.process.size, lambda site: self._set_clock(step, site, time_zero))

    def open(self, step: StepContext) -> None:
        self.rates.open(step)

    def next_instant(self, step: StepContext) -> Wide:
        by_rate = self.rates.next_instant(step)
        return wide.select(wide.less(by_rate, self._next_firing), by_rate, self._next_firing)

    def take(self, step: StepContext, instant: Wide, visit: Visit) -> None:
        fired, site = wide.equal(self._next_firing, instant), variable(self.clocks.least)

        def spend_clock() -> None:
            self.set_for[get(site)] = _SPENT
            self._suspect(get(site))

        when(fired, spend_clock)
        when(~fired, lambda: put(site, self.rates.pick()))
        event, draw = self.rates.event_at(step, get(site), instant)
        visit(event._replace(fired=fired), True, draw)

    def note_move(self, site: Array, partner: Array, moved: Array) -> None:
        def exchange() -> None:
            clocks = [(self.clocks.key_of(end), self.set_for[end]) for end in (site, partner)]
            for end, (key, state) in zip((partner, site), clocks, strict=True):
                self.clocks.update(end, key)
                self.set_for[end] = state

        when(moved, exchange)

    def note_change(self, step: StepContext, site: Array) -> None:
        self.rates.note_change(step, site)
        self._suspect(site)

    def note_time(self, step: StepContext, instant: Wide) -> None:
        def check(number: Array) -> None:
            site = self.suspects[number]
            is_stale = self.set_for[site] != step.state_at(site)
            when(is_stale, lambda: self._set_clock(step, site, instant))

        for_each(0, get(self.suspect_count), check)
        put(self.suspect_count, 0)
        self.rates.note_time(step, instant)

    def waiting_term(self, step: StepContext, until: Wide) -> ScoreTerm:
        return self.rates.waiting_term(step, until)

    def has_changes_ahead(self, step: StepContext) -> Array | bool:
        return self.rates.has_changes_ahead(step)

    @property
    def _next_firing(self) -> Wide:
        return self.clocks.key_of(self.clocks.least)[:3]

    def _suspect(self, site: Array) -> None:
        self.suspects[get(self.suspect_count)] = site
        add(self.suspect_count, 1)

    def _set_clock(self, step: StepContext, site: Array, now: Wide) -> None:
        timing, state, number = step.transition.timing, step.state_at(site), self.settings[site]
        assert timing is not None
        key, valid = self.process.next_firing(
            step.keys.keys, site, number, now, timing.place_of(state)
        )
        step.note_fault(jnp.where(valid, 0, faults.BAD_WAIT))
        put((self.set_for, self.settings), (state, number + 1), site)
        self.clocks.update(site, key)
