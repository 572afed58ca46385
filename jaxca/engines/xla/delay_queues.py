"""What is under way in a delayed run: decisions yet to take effect, and changes yet to be seen."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support import faults
from jaxca.errors import NotSupportedError
from jaxca.schedules.delays import Delays
from jaxca.transitions.counters import computed_from_themselves
from jaxca.transitions.transition import Decision, Transition
from jaxca.transitions.writing import Change
from jaxca_kernels import instants, wide
from jaxca_kernels.queues import RingBuffer
from jaxca_kernels.wide import Wide


class PendingWrite(NamedTuple):
    """The decisions of one turn."""

    decided_at: Wide
    sites: Array
    wanted: Array
    #: The cells of the sites when they decided.
    before: Any
    decision: Decision


class PendingObservation(NamedTuple):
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
        rule, moves = transition.rule, transition.rule_info.moves
        if delays is None or delays.to_effect is None:
            return cls()
        counters = frozenset(rule.checked_counters())
        if counters and moves:
            raise NotSupportedError(
                f"Under an execution delay an agent of {rule.describe()} may have moved before a "
                "change of its counters arrives. Use an observation delay, or give counters=[] to "
                "have such decisions dropped."
            )
        if counters and delays.to_sight is not None and not delays.own_state_is_current:
            raise NotSupportedError(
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


class DelayQueues(NamedTuple):
    """Each part is None if its delay is zero."""

    writes: RingBuffer | None = None
    observations: RingBuffer | None = None
    #: The state as others see it.
    visible: Any = None

    @classmethod
    def empty(cls, delays: Delays | None, state: Any, like: Change) -> "DelayQueues":
        queues = cls()
        sites, start = jnp.zeros_like(like.acted, jnp.int32), (jnp.uint32(0),) * 3
        if delays and delays.to_effect is not None:
            decision = Decision(like.after, like.acted, like.partner, like.moved)
            order = PendingWrite(start, sites, like.acted, like.before, decision)
            queues = queues._replace(writes=RingBuffer.empty(order, delays.capacities[0]))
        if delays and delays.to_sight is not None:
            touched, changed = like.ends(sites)
            observations = PendingObservation(start, touched, changed, cells.read(state, touched))
            queues = queues._replace(
                observations=RingBuffer.empty(observations, delays.capacities[1]), visible=state
            )
        return queues

    @property
    def is_empty(self) -> Any:
        return (
            sum(queue.length for queue in (self.writes, self.observations) if queue is not None)
            == 0
        )

    def next_times(self, delays: Delays | None) -> dict[int, Wide]:
        """When the next order lands (1), and when the next news shows (2)."""
        if delays is None:
            return {}
        stages = {1: (self.writes, delays.to_effect), 2: (self.observations, delays.to_sight)}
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
        self, decided: PendingWrite, lands: Array, state: Any, merging: Merging
    ) -> tuple[PendingWrite, Array]:
        """The order that takes effect now, and any fault in it."""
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

    def showing(self, shows: Array) -> PendingObservation | None:
        if self.observations is None:
            return None
        due = self.observations.first
        return due._replace(wanted=due.wanted & shows)

    def after(
        self,
        decided: PendingWrite,
        lands: Array,
        observations: PendingObservation,
        showing: PendingObservation | None,
        shows: Array,
    ) -> tuple["DelayQueues", Array]:
        """The queues after a pass, and whether one had no room."""
        queues, overflows = self, jnp.asarray(False)
        if self.writes is not None:
            # A decision to stay as one is must not undo what happens meanwhile.
            does = cells.differ(decided.before, decided.decision.cell)
            if decided.decision.partner is not None:
                does |= decided.decision.partner >= 0
            wanted = decided.wanted & does
            queue, overflows = self.writes.push(decided._replace(wanted=wanted), wanted.any())
            queues = queues._replace(writes=queue.pop(lands))
        if self.observations is not None and showing is not None:
            queue, full = self.observations.push(observations, observations.wanted.any())
            visible = cells.write(self.visible, showing.sites, showing.cells, showing.wanted)
            queues, overflows = (
                queues._replace(observations=queue.pop(shows), visible=visible),
                overflows | full,
            )
        return queues, overflows
