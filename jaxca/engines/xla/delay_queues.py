"""What is under way in a delayed run: decisions yet to take effect, and changes yet to be seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.engines.xla.overtaking import SlotChange, WritesByDueTime
from jaxca.schedules.delays import Delays
from jaxca.transitions.merging import Merging, PendingWrite
from jaxca.transitions.recent_changes import RecentChanges
from jaxca.transitions.transition import Transition
from jaxca.transitions.writing import Write, empty_log, made
from jaxca_kernels import instants, wide
from jaxca_kernels.queues import RingBuffer
from jaxca_kernels.wide import Wide


class PendingObservation(NamedTuple):
    """The writes that came of the decisions of one moment."""

    decided_at: Wide
    writes: Write


class QueueChanges(NamedTuple):
    """Where a pass will write, if the delays differ by site. It is read before any write."""

    slot_change: SlotChange | None = None
    #: For each write, its slot among the recent changes, and the place of the next in that ring.
    ring_slots: tuple[Array, Array] | None = None


class DelayQueues(NamedTuple):
    """Each part is None if its delay is zero."""

    writes: RingBuffer[PendingWrite] | WritesByDueTime | None = None
    observations: RingBuffer[PendingObservation] | None = None
    #: The state as others see it, or as those with the longest delay do.
    visible: Cells | None = None
    #: None unless the observation delays differ.
    recent: RecentChanges | None = None

    @classmethod
    def empty(
        cls, delays: Delays | None, state: Cells, transition: Transition, width: int
    ) -> "DelayQueues":
        """`width` is the most events that can happen at one moment."""
        queues = cls()
        start = (jnp.uint32(0),) * 3
        sites = jnp.zeros(width, jnp.int32)
        log = empty_log(transition, width)
        if delays and delays.to_effect is not None:
            decision = jax.vmap(transition.idle_decision, axis_size=width)()
            pending = PendingWrite(start, sites, log.acted, log.before, decision)
            kind = WritesByDueTime if delays.effects_overtake else RingBuffer
            queues = queues._replace(writes=kind.empty(pending, delays.capacities[0]))
        if delays and delays.to_sight is not None:
            unseen = PendingObservation(start, made(state, sites, log))
            queues = queues._replace(
                observations=RingBuffer.empty(unseen, delays.capacities[1]), visible=state
            )
        if delays and delays.ages is not None:
            queues = queues._replace(recent=RecentChanges.empty(delays, transition.blank))
        return queues

    @property
    def is_empty(self) -> Array | bool:
        return (
            sum(queue.length for queue in (self.writes, self.observations) if queue is not None)
            == 0
        )

    def next_times(self, delays: Delays | None) -> dict[int, Wide]:
        """When the next pending write takes effect (1), and when the next becomes visible (2)."""
        if delays is None:
            return {}
        stages = {1: (self.writes, delays.to_effect), 2: (self.observations, delays.to_sight)}
        times = {}
        for stage, (queue, span) in stages.items():
            if isinstance(queue, WritesByDueTime):
                times[stage] = queue.next_instant
            elif queue is not None:
                due = instants.later(
                    queue.first.decided_at, tuple(jnp.asarray(span)), delays.length
                )
                times[stage] = wide.select(queue.length > 0, due, instants.NEVER)
        return times

    @property
    def lands_at_once(self) -> Array | None:
        """Whether the last turn had a site with no delay. None if no site could be such."""
        return self.writes.is_immediate if isinstance(self.writes, WritesByDueTime) else None

    def landing(
        self, decided: PendingWrite, lands: Array, state: Cells, merging: Merging
    ) -> tuple[PendingWrite, Array]:
        """The pending write that takes effect now, and any fault in it."""
        if self.writes is None:
            return decided, jnp.int32(0)
        due = self.writes.first
        wanted, now = due.wanted & lands, cells.read(state, due.sites)
        cell, possible, fault = merging.merged(due.before, due.decision.cell, now)
        due = due._replace(
            sites=jnp.where(lands, due.sites, decided.sites),
            wanted=wanted & possible,
            decision=due.decision._replace(cell=cell),
        )
        return due, jnp.min(jnp.where(wanted, fault, 0))

    def showing(self, shows: Array) -> Write | None:
        """The writes that become visible now."""
        if self.observations is None:
            return None
        due = self.observations.first.writes
        return due._replace(happens=due.happens & shows)

    def placement(
        self, decided: PendingWrite, lands: Array, writes: tuple[Write, ...], delays: Delays | None
    ) -> QueueChanges:
        found = QueueChanges()
        if isinstance(self.writes, WritesByDueTime):
            assert delays is not None
            found = QueueChanges(self.writes.change_for(_changing(decided), lands, delays))
        if self.recent is not None:
            sites = jnp.concatenate([write.site for write in writes])
            slots = self.recent.slot(sites), self.recent.ring_place(sites, 1)
            found = found._replace(ring_slots=slots)
        return found

    def after(
        self,
        decided: PendingWrite,
        lands: Array,
        observations: PendingObservation,
        showing: Write | None,
        shows: Array,
        placement: QueueChanges,
    ) -> tuple["DelayQueues", Array]:
        """The queues after a pass, and whether one was full."""
        queues, overflows = self, jnp.asarray(False)
        if isinstance(self.writes, WritesByDueTime):
            assert placement.slot_change is not None
            queues = queues._replace(writes=self.writes.after(placement.slot_change))
            overflows = placement.slot_change.overflows
        elif self.writes is not None:
            pending = _changing(decided)
            queue, overflows = self.writes.push(pending, pending.wanted.any())
            queues = queues._replace(writes=queue.pop(lands))
        if self.observations is not None and showing is not None:
            assert self.visible is not None
            unseen, full = self.observations.push(observations, observations.writes.happens.any())
            visible = cells.write(self.visible, showing.site, showing.cell, showing.happens)
            queues = queues._replace(observations=unseen.pop(shows), visible=visible)
            overflows |= full
        return queues, overflows

    def remembering(
        self, writes: Write, now: Wide, placement: QueueChanges, delays: Delays
    ) -> tuple["DelayQueues", Array]:
        """With these writes among their sites' recent changes, and whether a site has too many."""
        recent, sites = self.recent, writes.site
        assert recent is not None and placement.ring_slots is not None
        slots, oldest = placement.ring_slots
        entries = tuple(jnp.broadcast_to(word, sites.shape) for word in now), writes.cell
        recent = RecentChanges(
            *cells.write(recent[:2], slots, entries, writes.happens),
            cells.write(recent.oldest, sites, oldest, writes.happens),
        )
        full = jnp.any(writes.happens & recent.is_full(sites, now, delays))
        return self._replace(recent=recent), full


def _changing(decided: PendingWrite) -> PendingWrite:
    # A decision to stay as one is must not undo what happens meanwhile.
    return decided._replace(wanted=decided.wanted & decided.decision.changes(decided.before))
