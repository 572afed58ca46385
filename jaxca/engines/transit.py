"""What is under way in a delayed run: decisions yet to take effect, and changes yet to be seen."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxca import cells, faults
from jaxca.engines.counters import computed_from_themselves
from jaxca.engines.transition import Decision, Transition
from jaxca.engines.writing import Change
from jaxca.errors import InputError
from jaxca.schedules.delays import Delays
from jaxca_kernels import instants, wide
from jaxca_kernels.queues import Queue
from jaxca_kernels.wide import Wide


class Order(NamedTuple):
    """The decisions of one turn."""

    decided_at: Wide
    sites: Array
    wanted: Array
    #: The cells of the sites when they decided.
    before: Any
    decision: Decision


class News(NamedTuple):
    """The changes that came of one turn."""

    decided_at: Wide
    sites: Array
    wanted: Array
    cells: Any


class Merging(NamedTuple):
    """How a late decision meets what has happened to its site since it was made."""

    #: The state and the fields whose changes add up. The others are overwritten.
    counters: frozenset[str] = frozenset()
    #: Those that may be counters, of a rule that does not say. Losing a change of one is a fault.
    doubtful: frozenset[str] = frozenset()
    #: Whether a decision is dropped if its site no longer holds the cell that made it.
    drops_stale: bool = False
    states: int = 2

    @classmethod
    def of(cls, transition: Transition, delays: Delays | None) -> "Merging":
        rule, moves = transition.rule, transition.traits.moves
        if delays is None or delays.to_effect is None:
            return cls()
        counters = frozenset(rule.checked_counters())
        if counters and moves:
            raise InputError(
                f"Under an execution delay an agent of {rule.describe()} may have moved before a "
                "change of its counters arrives. Use an observation delay, or give counters=[] to "
                "have such decisions dropped."
            )
        if counters and delays.to_sight is not None and not delays.own_state_is_current:
            raise InputError(
                "A change of a counter is counted from the value that a site holds, so the site "
                "must see that value as it is. Drop own_state='delayed'."
            )
        undeclared = rule.counters is None and not rule.built_in
        doubtful = computed_from_themselves(transition) if undeclared else ()
        # If an agent has gone, carrying on would overwrite another and lose it.
        return cls(counters, frozenset(doubtful), moves or rule.drops_stale_decisions, rule.states)

    def merged(self, before: Any, decided: Any, now: Any) -> tuple[Any, Array, Array]:
        """The cell after a decision, whether it can take effect, and any fault."""
        stale = cells.differ(before, now)
        possible = ~stale if self.drops_stale else jnp.ones_like(stale)
        values, lost, overflows = {}, jnp.zeros_like(stale), jnp.zeros_like(stale)
        for name, new in cells.by_name(decided).items():
            old, kept = cells.field(before, name), cells.field(now, name)
            # What the decision left as it was may have changed since, and must not be put back.
            values[name] = jnp.where(new != old, new, kept)
            if name in self.doubtful:
                lost |= (new != old) & (stale if self.drops_stale else kept != old)
            if name in self.counters:
                wide = jnp.promote_types(new.dtype, jnp.int32)
                total = kept.astype(wide) + (new.astype(wide) - old.astype(wide))
                # With nothing in between, a real value is kept clear of that sum's rounding.
                values[name] = jnp.where(kept == old, new, total.astype(new.dtype))
                if name == "state":
                    possible &= (total >= 0) & (total < self.states)
                elif wide.kind == "i":
                    overflows |= jnp.where(new > old, total < kept, total > kept)
        fault = jnp.where(lost, faults.LOST_COUNT, jnp.where(overflows, faults.OVERFLOW, 0))
        return cells.make(values.pop("state"), values), possible, fault.astype(jnp.int32)


class Transit(NamedTuple):
    """Each part is None if its delay is zero."""

    orders: Queue | None = None
    news: Queue | None = None
    #: The state as others see it.
    visible: Any = None

    @classmethod
    def empty(cls, delays: Delays | None, state: Any, like: Change) -> "Transit":
        transit = cls()
        sites, start = jnp.zeros_like(like.acted, jnp.int32), (jnp.uint32(0),) * 3
        if delays and delays.to_effect is not None:
            decision = Decision(like.after, like.acted, like.partner, like.moved)
            order = Order(start, sites, like.acted, like.before, decision)
            transit = transit._replace(orders=Queue.empty(order, delays.capacities[0]))
        if delays and delays.to_sight is not None:
            touched, changed = like.ends(sites)
            news = News(start, touched, changed, cells.read(state, touched))
            transit = transit._replace(news=Queue.empty(news, delays.capacities[1]), visible=state)
        return transit

    @property
    def is_empty(self) -> Any:
        return sum(queue.length for queue in (self.orders, self.news) if queue is not None) == 0

    def next_times(self, delays: Delays | None) -> dict[int, Wide]:
        """When the next order lands (1), and when the next news shows (2)."""
        if delays is None:
            return {}
        stages = {1: (self.orders, delays.to_effect), 2: (self.news, delays.to_sight)}
        return {
            stage: wide.select(
                queue.length > 0,
                instants.later(queue.first.decided_at, tuple(span), delays.length),
                instants.NEVER,
            )
            for stage, (queue, span) in stages.items()
            if queue is not None
        }

    def landing(
        self, decided: Order, lands: Array, state: Any, merging: Merging
    ) -> tuple[Order, Array]:
        """The order that takes effect now, and any fault in it."""
        if self.orders is None:
            return decided, jnp.int32(0)
        due = self.orders.first
        wanted, now = due.wanted & lands, cells.read(state, due.sites)
        cell, possible, fault = merging.merged(due.before, due.decision.cell, now)
        due = due._replace(
            sites=jnp.where(lands, due.sites, decided.sites),
            wanted=wanted & possible,
            decision=due.decision._replace(cell=cell),
        )
        return due, jnp.min(jnp.where(wanted, fault, 0))

    def showing(self, shows: Array) -> News | None:
        if self.news is None:
            return None
        due = self.news.first
        return due._replace(wanted=due.wanted & shows)

    def after(
        self, decided: Order, lands: Array, news: News, showing: News | None, shows: Array
    ) -> tuple["Transit", Array]:
        """The queues after a pass, and whether one had no room."""
        transit, overflows = self, jnp.asarray(False)
        if self.orders is not None:
            # A decision to stay as one is must not undo what happens meanwhile.
            does = cells.differ(decided.before, decided.decision.cell)
            if decided.decision.partner is not None:
                does |= decided.decision.partner >= 0
            wanted = decided.wanted & does
            queue, overflows = self.orders.push(decided._replace(wanted=wanted), wanted.any())
            transit = transit._replace(orders=queue.pop(lands))
        if self.news is not None and showing is not None:
            queue, full = self.news.push(news, news.wanted.any())
            visible = cells.write(self.visible, showing.sites, showing.cells, showing.wanted)
            transit, overflows = (
                transit._replace(news=queue.pop(shows), visible=visible),
                overflows | full,
            )
        return transit, overflows
