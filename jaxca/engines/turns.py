"""Steps whose turns depend on what has happened so far. A mark is a tick.

Each pass of the loop does the earliest of three things: sites decide, an earlier decision takes
effect, or an earlier effect comes into sight. At one moment they go in that order. The runs of a
batch go round together, with their writes masked, so that a pass costs nothing like O(N).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import cells, faults
from jaxca.engines import lattice
from jaxca.engines.base import ListEngine
from jaxca.engines.batch import Batch
from jaxca.engines.destinations import Vacancies
from jaxca.engines.sources import RUNS, Progress, Rates, Source, Turn
from jaxca.engines.stepping import Cursor, Dynamics
from jaxca.engines.transition import Decision
from jaxca.engines.writing import Change, Rows, as_rows, commit, empty_log
from jaxca.schedules.delays import Delays
from jaxca.schedules.timetables import Cue
from jaxca.spaces.base import Reader
from jaxca_kernels import instants, wide
from jaxca_kernels.queues import Queue
from jaxca_kernels.wide import Wide


class Order(NamedTuple):
    """A turn's decisions, on their way to taking effect."""

    decided_at: Wide
    sites: Array
    wanted: Array
    #: The cells of the sites when they decided.
    before: Any
    decision: Decision


class News(NamedTuple):
    """Changes on their way to being seen."""

    decided_at: Wide
    sites: Array
    wanted: Array
    cells: Any


class World(NamedTuple):
    """One run. What it has no use for is None."""

    state: Any
    fault: Array
    vacancies: Vacancies | None
    #: The state as others see it.
    visible: Any
    orders: Queue | None
    news: Queue | None


class Turns(Dynamics):
    engine: ListEngine
    source: Source
    delays: Delays | None

    def remember(self, batch: Batch) -> Batch:
        def one(state: Any, cue: Cue) -> tuple[World, Any]:
            anywhere = self.engine.transition.traits.moves_anywhere
            world = World(
                state, jnp.int32(0), Vacancies.of(state) if anywhere else None, *[None] * 3
            )
            kept, fault = self.source.start(cue, self._rates(world, cue))
            return self._with_queues(world)._replace(state=None, fault=jnp.int32(fault)), kept

        return batch._replace(memory=jax.vmap(one)(batch.layout, self.cues(batch)))

    def absorbed(self, batch: Batch) -> Array:
        absorbed, (world, _) = super().absorbed(batch), batch.memory
        for queue in (world.orders, world.news):
            absorbed &= queue is None or queue.length == 0
        return absorbed

    def open(self, batch: Batch, limits: Array, running: Array) -> Cursor:
        def one(state: Any, world: World, kept: Any, cue: Cue) -> tuple[World, dict[str, Any]]:
            world = world._replace(state=state)
            return world._replace(state=None), self.source.open(kept, cue, self._rates(world, cue))

        cue = self.cues(batch)
        rest = cue, *jax.vmap(one)(batch.layout, *batch.memory, cue)
        return Cursor(running, jnp.zeros_like(limits), limits, rest)

    def close(self, batch: Batch, cursor: Cursor) -> Batch:
        _, world, source = cursor.rest
        state = cells.state_of(batch.layout)
        marked = state.at[:, 0].set(
            jnp.where(world.fault < 0, world.fault.astype(state.dtype), state[:, 0])
        )
        batch = batch._replace(
            layout=cells.with_state(batch.layout, marked), memory=(world, source["kept"])
        )
        return super().close(batch, cursor)

    def chunk(self, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor, Rows]:
        (cue, world, source), runs, width = cursor.rest, len(cursor.more), self.source.width
        passes = max(1, min(8 + self.timetable.size // width, 256, 4096 // width))
        one_pass = jax.vmap(lambda *arguments: self._pass(*arguments), axis_name=RUNS)

        def go_on(carry: tuple) -> tuple:
            index, world, source, more, last, log = carry
            world, source, progress = one_pass(world, source, cue, cursor.limit, more)
            change = progress.change
            # With delays a run is not at rest until the last thing in transit has landed.
            busy = change.changed.any(1) | (progress.happened & ~progress.taken)
            last = jnp.where(busy[:, None], jnp.stack(progress.now[1:], 1), last)
            ticks = tuple(
                jnp.broadcast_to(word[:, None], (runs, width)) for word in progress.now[1:]
            )
            entry = progress.sites, change, ticks
            log = jax.tree.map(
                lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, index, 1), log, entry
            )
            return index + 1, world, source, progress.happened, last, log

        shape = (runs, passes, width)
        log = (
            jnp.zeros(shape, jnp.int32),
            empty_log(self.engine.transition, *shape),
            (jnp.zeros(shape, jnp.uint32),) * 2,
        )
        start = (
            jnp.int32(0),
            world._replace(state=batch.layout),
            source,
            cursor.more,
            cursor.last,
            log,
        )
        _, world, source, more, last, log = lax.while_loop(
            lambda carry: (carry[0] < passes) & jnp.any(carry[3]), go_on, start
        )
        cursor = Cursor(more, last, cursor.limit, (cue, world._replace(state=None), source))
        return batch._replace(layout=world.state), cursor, as_rows(*log)

    def _pass(
        self, world: World, source: dict[str, Any], cue: Cue, limit: Array, running: Array
    ) -> tuple[World, dict[str, Any], Progress]:
        turn = self.source.peek(source, cue)
        now, stage = turn.instant, jnp.int32(0)
        for number, (queue, span) in enumerate(self._queues(world), start=1):
            if queue is not None:
                due = instants.later(queue.first.decided_at, tuple(span), self.timetable.length)
                sooner = (queue.length > 0) & wide.less(due, now)
                now, stage = wide.select(sooner, due, now), jnp.where(sooner, number, stage)
        happens = (
            running & (world.fault == 0) & ~wide.less((cue.step.astype(jnp.uint32), *limit), now)
        )
        taken, lands, shows = (happens & (stage == number) for number in range(3))

        order = self._decide(world, cue, turn, taken)
        acted = order.wanted & order.decision.acted
        fault = jnp.min(
            jnp.where(order.wanted, cells.state_of(order.decision.cell), 0).astype(jnp.int32)
        )
        world, order, full = self._postpone(world, order, lands)
        state, change = commit(world.state, order.sites, order.decision, order.wanted)
        world, change = world._replace(state=state), change._replace(acted=acted)
        touched = (
            order.sites if change.moved is None else jnp.concatenate([order.sites, change.partner])
        )
        if world.vacancies is not None:
            world = world._replace(vacancies=world.vacancies.refreshed(state, touched))
        if world.news is not None:
            world, touched, overflows = self._publish(world, order, change, touched, shows)
            full |= overflows

        progress = Progress(taken, happens, now, order.sites, change, touched)
        source, its_fault = self.source.follow(source, cue, turn, progress, self._rates(world, cue))
        for other in (its_fault, jnp.where(full, faults.QUEUE_FULL, 0), world.fault):
            fault = jnp.where(fault < 0, fault, jnp.int32(other))
        return world._replace(fault=fault), source, progress

    def _decide(self, world: World, cue: Cue, turn: Turn, taken: Array) -> Order:
        transition, wanted = self.engine.transition, turn.active & taken
        occasions = transition.occasions(cue, turn.sites, turn.draw, lambda: turn.instant[1:])
        decision = self.engine.each_lane(
            lambda occasion: self.engine.decide(
                self._view(world, occasion.site), occasion, world.vacancies
            ),
            occasions,
        )
        before = cells.read(world.state, turn.sites)
        if transition.traits.moves and not self.timetable.one_at_a_time:
            ends = jnp.stack([turn.sites, jnp.maximum(decision.partner, 0)])
            won = self.timetable.conflicts.winners(  # type: ignore[attr-defined]
                ends,
                wanted & (decision.partner >= 0),
                before,
                turn.draw(cue.keys.order[3]),
                self.timetable.size,
            )
            decision = decision._replace(partner=jnp.where(won, decision.partner, -1))
        return Order(turn.instant, turn.sites, wanted, before, decision)

    def _postpone(self, world: World, order: Order, lands: Array) -> tuple[World, Order, Array]:
        """Queue the order, and give the one that takes effect in its place."""
        if world.orders is None:
            return world, order, jnp.asarray(False)
        # A decision to stay as one is must not undo what happens meanwhile.
        does = cells.differ(order.before, order.decision.cell)
        if order.decision.partner is not None:
            does |= order.decision.partner >= 0
        queue, full = world.orders.push(
            order._replace(wanted=order.wanted & does), jnp.any(order.wanted & does)
        )
        due = queue.first
        wanted = due.wanted & lands
        if order.decision.partner is not None:
            # If the agent has gone, carrying on would overwrite another and lose it.
            wanted &= ~cells.differ(due.before, cells.read(world.state, due.sites))
        due = due._replace(sites=jnp.where(lands, due.sites, order.sites), wanted=wanted)
        return world._replace(orders=queue.pop(lands)), due, full

    def _publish(
        self, world: World, order: Order, change: Change, touched: Array, shows: Array
    ) -> tuple[World, Array, Array]:
        assert world.news is not None
        changed = change.changed
        if change.moved is not None:
            changed = jnp.concatenate([changed, change.moved])
        news = News(order.decided_at, touched, changed, cells.read(world.state, touched))
        queue, full = world.news.push(news, changed.any())
        due = queue.first
        visible = cells.write(world.visible, due.sites, due.cells, due.wanted & shows)
        world = world._replace(visible=visible, news=queue.pop(shows))
        return world, jnp.where(shows, due.sites, touched), full

    def _view(self, world: World, site: Array) -> Reader:
        now = lattice.current(world.state)
        if world.visible is None or self.delays is None:
            return now
        old = lattice.current(world.visible)
        if not self.delays.own_state_is_current:
            return old
        own = now(site)
        return lambda other: cells.where(other == site, own, old(other))

    def _rates(self, world: World, cue: Cue) -> Rates:
        transition = self.engine.transition

        def rate(site: Array) -> Array:
            seen = self._view(world, site)
            neighbors = transition.space.neighbors(site, seen, transition.rule.reach)
            return transition.change_rate(
                seen(site), neighbors, transition.at_moment(site, cue.step)
            )

        return jax.vmap(rate)

    def _queues(self, world: World) -> list[tuple[Queue | None, Any]]:
        if self.delays is None:
            return []
        return [(world.orders, self.delays.to_effect), (world.news, self.delays.to_sight)]

    def _with_queues(self, world: World) -> World:
        if self.delays is None:
            return world
        log = empty_log(self.engine.transition, self.source.width)
        sites, start = jnp.zeros(self.source.width, jnp.int32), (jnp.uint32(0),) * 3
        if self.delays.to_effect is not None:
            decision = Decision(log.after, log.acted, log.partner, log.moved)
            like: Any = Order(start, sites, log.acted, log.before, decision)
            world = world._replace(orders=Queue.empty(like, self.delays.capacities[0]))
        if self.delays.to_sight is not None:
            ends = 1 if log.moved is None else 2
            like = News(
                start, *jax.tree.map(lambda a: jnp.tile(a, ends), (sites, log.acted, log.after))
            )
            world = world._replace(
                visible=world.state, news=Queue.empty(like, self.delays.capacities[1])
            )
        return world
