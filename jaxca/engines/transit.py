"""What is under way in a delayed run: decisions yet to take effect, and changes yet to be seen."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.engines.transition import Decision
from jaxca.engines.writing import Change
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

    def landing(self, decided: Order, lands: Array, state: Any) -> Order:
        """The order that takes effect now."""
        if self.orders is None:
            return decided
        due = self.orders.first
        wanted, now = due.wanted & lands, cells.read(state, due.sites)
        # What the decision left as it was may have changed since, and must not be put back.
        cell = jax.tree.map(
            lambda new, old, kept: jnp.where(new != old, new, kept),
            due.decision.cell,
            due.before,
            now,
        )
        due = due._replace(decision=due.decision._replace(cell=cell))
        if due.decision.partner is not None:
            # If the agent has gone, carrying on would overwrite another and lose it.
            wanted &= ~cells.differ(due.before, now)
        return due._replace(sites=jnp.where(lands, due.sites, decided.sites), wanted=wanted)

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
