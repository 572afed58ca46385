"""Follow a stopping condition through the events, to the first moment at which it holds.

Events with one tick are one moment, and only the state after all of them counts. A log may end in
the middle of a moment, so a moment is known to be over only once a later change has come.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca.cells import Cells
from jaxca.observables.base import Accumulator
from jaxca.observables.events import Events
from jaxca.observables.running import RUNS
from jaxca.observables.samples import sample_of
from jaxca.observables.stopping import Condition, CountClaim, Truth
from jaxca.spaces import Space
from jaxca.transitions.transition import Transition
from jaxca_kernels import wide
from jaxca_kernels.wide import Wide


class Watch(NamedTuple):
    #: After the last change that was followed, and the tick of that change.
    truth: Truth
    since: Wide
    #: Whether the condition held after a moment that is over. No later change is then followed.
    settled: Array
    #: The count of each claim if that is all the condition needs, and else a copy of the cells.
    seen: tuple[Array, ...] | Cells


class FirstMoment(Accumulator):
    condition: Condition
    transition: Transition
    needs_times = True
    capacity = np.inf

    def start(self, initial: Cells, space: Space) -> Watch:
        state = cells.as_type(initial, cells.state_of(self.transition.blank).dtype)
        truth = self.condition.truth(sample_of(self.transition, state, jnp.int32(0)))
        counts = tuple(
            claim.counts(cells.state_of(state)).sum(dtype=jnp.int32) for claim in self._on_counts
        )
        never = jnp.uint32(0), jnp.uint32(0)
        return Watch(truth, never, truth.holds, state if self.condition.sources else counts)

    def update(self, value: Watch, events: Events) -> Watch:
        follow = self._follow_cells if self.condition.sources else self._follow_counts
        return follow(value, events.in_order())

    @property
    def _on_counts(self) -> list[CountClaim]:
        return [claim for claim in self.condition.claims if isinstance(claim, CountClaim)]

    def _follow_counts(self, watch: Watch, events: Events) -> Watch:
        """All the rows at once, by running sums."""
        assert isinstance(watch.seen, tuple) and events.log.ticks is not None
        before, after = cells.state_of(events.before), cells.state_of(events.after)
        counts, claims_hold = [], []
        for claim, count in zip(self._on_counts, watch.seen, strict=True):
            running = count + jnp.cumsum(
                claim.counts(after).astype(jnp.int32) - claim.counts(before)
            )
            counts.append(running[-1])
            claims_hold.append(jnp.asarray(claim.table).at[running].get(mode="clip"))

        # Entry 0 stands for the last change before these rows.
        holds = jnp.append(watch.truth.holds, self.condition.combined(claims_hold))
        changed = jnp.append(True, before != after)
        ticks = tuple(map(jnp.append, watch.since, events.log.ticks))
        rows = jnp.arange(len(holds), dtype=jnp.int32)
        latest = lax.cummax(jnp.where(changed, rows, 0))
        earlier = tuple(word[latest[:-1]] for word in ticks)
        ends_moment = changed[1:] & ~wide.equal(earlier, events.log.ticks)
        first = jnp.min(jnp.where(ends_moment & holds[:-1], rows[:-1], len(holds) - 1))
        row = latest[first]
        found = Watch(
            watch.truth._replace(holds=holds[row]),
            tuple(word[row] for word in ticks),
            first < len(holds) - 1,
            tuple(counts),
        )
        return cells.where(watch.settled, watch, found)

    def _follow_cells(self, watch: Watch, events: Events) -> Watch:
        """Replay the changes, and work the condition out after each moment that has some."""
        log, changed = events.log, events.changed
        assert log.ticks is not None
        ticks = log.ticks
        (rows,) = jnp.nonzero(changed, size=len(changed))
        total = changed.sum(dtype=jnp.int32)

        def tick_of(number: Array) -> Wide:
            return cells.read(ticks, cells.read(rows, number))

        def in_any_run(flag: Array) -> Array:
            # With one test for all runs, `vmap` need not select between whole states in each pass.
            return lax.pmax(flag.astype(jnp.int32), RUNS) > 0

        def one_moment(carry: tuple[Array, Watch]) -> tuple[Array, Watch]:
            number, watch = carry
            tick, left = tick_of(number), number < total
            is_later = left & ~wide.equal(tick, watch.since)
            settled = watch.settled | (is_later & watch.truth.holds)

            def belongs(number: Array) -> Array:
                return ~settled & (number < total) & wide.equal(tick_of(number), tick)

            def write(carry: tuple[Array, Cells]) -> tuple[Array, Cells]:
                number, state = carry
                row, wanted = cells.read(rows, number), belongs(number)
                site, cell = cells.read((events.site, log.after), row)
                cell = cells.where(wanted, cell, cells.read(state, site))
                return number + wanted, cells.write(state, site, cell)

            assert not isinstance(watch.seen, tuple)
            number, state = lax.while_loop(
                lambda carry: in_any_run(belongs(carry[0])), write, (number, watch.seen)
            )
            truth = self.condition.truth(sample_of(self.transition, state, events.moment.step))
            truth, tick = cells.where(left & ~settled, (truth, tick), (watch.truth, watch.since))
            return number, Watch(truth, tick, settled, state)

        def unfinished(carry: tuple[Array, Watch]) -> Array:
            return in_any_run((carry[0] < total) & ~carry[1].settled)

        return lax.while_loop(unfinished, one_moment, (jnp.int32(0), watch))[1]
