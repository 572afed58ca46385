"""Steps whose turns depend on what has happened so far. A position is a tick.

Each pass of the loop does the earliest of three things: sites decide, an earlier decision takes
effect, or an earlier effect comes into sight. At one moment they go in that order, except that the
decisions of sites with no delay take effect before the next are made.

Two habits keep a pass from costing O(N). The runs of a batch go round together with their writes
masked, since `vmap` of a loop selects between whole arrays. And a pass makes the writes of the one
before it and then only reads, since XLA copies an array that it cannot prove is read first.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import cells
from jaxca._support import faults
from jaxca._support.faults import Fault
from jaxca.cells import Cells
from jaxca.engines.batch import Batch
from jaxca.engines.chunks import Cursor
from jaxca.engines.xla.base import ListExecutor
from jaxca.engines.xla.delay_queues import DelayQueues, PendingObservation, QueueChanges
from jaxca.engines.xla.drivers import Driver
from jaxca.engines.xla.sources import (
    RUNS,
    Progress,
    Rates,
    Source,
    SourceMemory,
    SourceState,
    Turn,
)
from jaxca.schedules.delays import Delays
from jaxca.schedules.processes import StepKeys
from jaxca.spaces.base import Reader
from jaxca.transitions import lattice
from jaxca.transitions.destinations import Vacancies
from jaxca.transitions.merging import Merging, PendingWrite
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.writing import (
    Rows,
    Write,
    apply,
    as_rows,
    empty_log,
    first_fault,
    made,
    settle,
)
from jaxca_kernels import wide
from jaxca_kernels.wide import Wide


class Surroundings(NamedTuple):
    """One run. Between chunks its state is the batch's layout."""

    state: Cells
    #: The code of a fault, after which nothing more happens, or 0.
    fault: Array
    vacancies: Vacancies | None
    queues: DelayQueues

    def without_state(self) -> "Surroundings":
        return self._replace(state=None)  # type: ignore[arg-type]


class Pass(NamedTuple):
    """What a pass found, for the next to write."""

    progress: Progress
    decided: PendingWrite
    #: The write that takes effect, and the observation that comes into sight.
    landing: PendingWrite
    showing: Write | None
    lands: Array
    shows: Array
    landing_fault: Array
    placement: QueueChanges


class Memory(NamedTuple):
    """What a batch carries from step to step."""

    world: Surroundings
    source: SourceMemory


class LoopPlace(NamedTuple):
    """A cursor's memory: all that the next pass starts from."""

    step_keys: StepKeys
    world: Surroundings
    source: SourceState
    found: Pass


class NextEventDriver(Driver):
    executor: ListExecutor
    source: Source
    delays: Delays | None
    merging: Merging = eqx.field(static=True)

    def start(self, batch: Batch) -> Batch:
        transition = self.executor.transition

        def one(state: Cells, step_keys: StepKeys) -> Memory:
            vacancies = Vacancies.of(state) if transition.rule_info.moves_anywhere else None
            queues = DelayQueues.empty(self.delays, state, transition, self.source.width)
            world = Surroundings(state, jnp.int32(0), vacancies, queues)
            kept, fault = self.source.start(step_keys, self._rates(world, step_keys), state)
            return Memory(world._replace(fault=jnp.int32(fault)).without_state(), kept)

        return batch._replace(memory=jax.vmap(one)(batch.layout, self.step_keys(batch)))

    def absorbed(self, batch: Batch) -> Array:
        assert isinstance(batch.memory, Memory)
        return super().absorbed(batch) & batch.memory.world.queues.is_empty

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        def one(state: Cells, memory: Memory, step_keys: StepKeys, limit: Array) -> LoopPlace:
            world, kept = memory
            full = world._replace(state=state)
            source = self.source.open(kept, step_keys, self._rates(full, step_keys))
            shapes = jax.eval_shape(
                lambda: self._read(full, source, step_keys, limit, jnp.asarray(True))
            )
            return LoopPlace(step_keys, world, source, jax.tree.map(jnp.zeros_like, shapes))

        assert isinstance(batch.memory, Memory)
        place = jax.vmap(one)(batch.layout, batch.memory, self.step_keys(batch), limits)
        return Cursor(running, jnp.zeros_like(limits), limits, place)

    def close(self, batch: Batch, cursor: Cursor) -> Batch:
        assert isinstance(cursor.memory, LoopPlace)
        _, world, source, _ = cursor.memory
        # The faults of decisions are noted already, with their sites. This adds the loop's own.
        batch = batch.noting(Fault(world.fault, jnp.zeros_like(world.fault)))
        memory = Memory(world, self.source.close(source))
        return super().close(batch._replace(memory=memory), cursor)

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        assert isinstance(cursor.memory, LoopPlace)
        step_keys, world, source, found = cursor.memory
        width = self.source.width
        passes = max(1, min(8 + self.process.size // width, 256, 4096 // width))

        def one_pass(run: tuple, step_keys: StepKeys, limit: Array, running: Array) -> tuple:
            world, source = self._write(step_keys, *run)
            return world, source, self._read(world, source, step_keys, limit, running)

        def go_on(carry: tuple) -> tuple:
            index, run, more, last, log = carry
            run = jax.vmap(one_pass, axis_name=RUNS)(run, step_keys, cursor.limit, more)
            progress, ticks = run[2].progress, run[2].progress.now[1:]
            # With delays a run is not at rest until the last thing in transit has landed.
            busy = progress.change.changed.any(1) | (progress.happened & ~progress.taken)
            last = jnp.where(busy[:, None], jnp.stack(ticks, 1), last)
            log = jax.tree.map(
                lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, index, 1),
                log,
                (progress.sites, progress.change, ticks),
            )
            return index + 1, run, progress.happened, last, log

        def whole_chunk(carry: tuple) -> tuple:
            # On an accelerator each test of the loop's end waits for the host.
            return lax.fori_loop(0, passes, lambda _, carry: go_on(carry), carry)

        shape = (len(cursor.more), passes, width)
        log = (
            jnp.zeros(shape, jnp.int32),
            empty_log(self.executor.transition, *shape),
            (jnp.zeros(shape[:2], jnp.uint32),) * 2,
        )
        run = world._replace(state=batch.layout), source, found
        done, (world, source, found), more, last, (sites, changes, ticks) = lax.while_loop(
            lambda carry: (carry[0] < passes) & jnp.any(carry[2]),
            go_on if self.executor.on_cpu else whole_chunk,
            (jnp.int32(0), run, cursor.more, cursor.last, log),
        )
        cursor = Cursor(
            more, last, cursor.limit, LoopPlace(step_keys, world.without_state(), source, found)
        )
        lane_ticks = tuple(jnp.broadcast_to(word[..., None], shape) for word in ticks)
        batch = batch._replace(layout=world.state).noting(first_fault(sites, changes))
        return batch.spend(done * width), cursor, as_rows(sites, changes, lane_ticks)

    def _read(
        self,
        world: Surroundings,
        source: SourceState,
        step_keys: StepKeys,
        limit: Array,
        running: Array,
    ) -> Pass:
        turn = self.source.peek(source, step_keys)
        now, stage = turn.instant, jnp.int32(0)
        for number, due in world.queues.next_times(self.delays).items():
            sooner = wide.less(due, now)
            if number == 1 and world.queues.lands_at_once is not None:
                sooner |= world.queues.lands_at_once
            now, stage = wide.select(sooner, due, now), jnp.where(sooner, number, stage)
        in_time = ~wide.less((step_keys.step.astype(jnp.uint32), *limit), now)
        happens = running & in_time & (world.fault == 0)
        taken, lands, shows = (happens & (stage == number) for number in range(3))

        decided = self._decide(world, step_keys, turn, taken)
        # A score term and a fault count when the decision is made, so neither waits in a queue.
        score_term, fault = decided.decision.score_term, decided.decision.fault
        decided = decided._replace(decision=decided.decision._replace(score_term=None, fault=None))
        if fault is not None:
            fault = jnp.where(decided.wanted, fault, 0)
        if score_term is not None:
            score_term = jax.vmap(ScoreTerm.only_if)(score_term, decided.wanted)
            scorer = self.executor.transition.scorer
            if scorer is not None and scorer.waits:
                until = wide.select(in_time, now, (now[0], *limit))
                waiting = self._waiting(
                    world, step_keys, running, *self.source.exposure(source, step_keys, until)
                )
                score_term = jax.tree.map(
                    lambda a, b: jnp.stack([a[0], b])[None], score_term, waiting
                )
        landing, landing_fault = world.queues.landing(decided, lands, world.state, self.merging)
        together = self.source.width > 1
        change = settle(world.state, landing.sites, landing.decision, landing.wanted, together)
        change = change._replace(acted=decided.wanted, score_term=score_term, fault=fault)
        progress = Progress(turn, taken, happens, now, landing.sites, change)
        showing = world.queues.showing(shows)
        placement = world.queues.placement(
            decided, lands, change.writes(landing.sites), self.delays
        )
        return Pass(progress, decided, landing, showing, lands, shows, landing_fault, placement)

    def _write(
        self, step_keys: StepKeys, world: Surroundings, source: SourceState, found: Pass
    ) -> tuple[Surroundings, SourceState]:
        progress, decided = found.progress, found.decided
        state = apply(world.state, progress.sites, progress.change)
        writes = made(state, progress.sites, progress.change)
        touched = writes.site
        vacancies = None if world.vacancies is None else world.vacancies.refreshed(state, touched)
        observations = PendingObservation(found.landing.decided_at, writes)
        queues, overflows = world.queues.after(
            decided, found.lands, observations, found.showing, found.shows, found.placement
        )
        if queues.recent is not None:
            assert self.delays is not None
            queues, full = queues.remembering(writes, progress.now, found.placement, self.delays)
            overflows |= full
        if found.showing is not None:
            touched = jnp.where(found.shows, found.showing.site, touched)

        world = Surroundings(state, world.fault, vacancies, queues)
        source, its_fault = self.source.follow(
            source, step_keys, progress, touched, self._rates(world, step_keys)
        )
        codes = progress.change.fault
        fault = jnp.int32(0) if codes is None else jnp.min(codes).astype(jnp.int32)
        full = jnp.where(overflows, faults.QUEUE_FULL, 0)
        for other in (its_fault, found.landing_fault, full, world.fault):
            fault = jnp.where(fault < 0, fault, jnp.int32(other))
        return world._replace(fault=fault), source

    def _decide(
        self, world: Surroundings, step_keys: StepKeys, turn: Turn, taken: Array
    ) -> PendingWrite:
        executor, wanted = self.executor, turn.active & taken
        decision = executor.each_lane(
            lambda event: executor.decide(
                self._view(world, event.site, turn.instant), event, world.vacancies
            ),
            executor.transition.make_events(
                step_keys, turn.sites, turn.draw, lambda: turn.instant[1:]
            )._replace(fired=turn.fired),
        )
        before, wanted = cells.read(world.state, turn.sites), wanted & decision.acted
        if decision.partner is not None and not self.process.one_at_a_time:
            ends = jnp.stack([turn.sites, jnp.maximum(decision.partner, 0)])
            proposed, tie_breaks = (
                wanted & (decision.partner >= 0),
                turn.draw(step_keys.keys.order[3]),
            )
            conflicts = self.process.conflicts  # type: ignore[attr-defined]
            interactions = decision.interaction
            assert interactions is not None

            def mirrors(reverse: Array) -> Array | bool:
                return jax.vmap(type(interactions).mirrors)(
                    interactions, cells.read(interactions, reverse)
                )

            won = conflicts.winners(ends, proposed, before, tie_breaks, self.process.size, mirrors)
            decision = decision.alone_unless(won)
        return PendingWrite(turn.instant, turn.sites, wanted, before, decision)

    def _waiting(
        self, world: Surroundings, step_keys: StepKeys, running: Array, site: Array, exposure: Array
    ) -> ScoreTerm:
        transition, seen = self.executor.transition, self._view(world, site)
        neighbors = transition.space.neighbors(site, seen, transition.rule.reach)
        event = transition.at_moment(site, step_keys.step)
        return transition.waiting(seen(site), neighbors, event, exposure * running)

    def _view(self, world: Surroundings, site: Array, now: Wide | None = None) -> Reader:
        if world.queues.visible is None or self.delays is None:
            return lattice.current(world.state)
        if world.queues.recent is not None:
            assert now is not None
            return world.queues.recent.view(
                site, now, world.state, world.queues.visible, self.delays
            )
        own_is_current = self.delays.own_state_is_current
        return lattice.delayed(site, world.state, world.queues.visible, own_is_current)

    def _rates(self, world: Surroundings, step_keys: StepKeys) -> Rates:
        transition = self.executor.transition

        def rate(site: Array) -> Array:
            seen = self._view(world, site)
            neighbors = transition.space.neighbors(site, seen, transition.rule.reach)
            return transition.change_rate(
                seen(site), neighbors, transition.at_moment(site, step_keys.step)
            )

        return jax.vmap(rate)
