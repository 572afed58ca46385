"""Turn decisions into writes, make those writes, and log them.

An event gives a bounded list of writes: one to its own site, and one to its partner if it has one.
Only `settle` knows what two sites do to each other. The engines see nothing but the writes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support.faults import Fault
from jaxca.cells import Cells
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Decision, Transition
from jaxca_kernels.wide import Wide


class Write(NamedTuple):
    """A new cell for one site, or for each of several."""

    site: Array
    happens: Array
    #: Where the write does not happen, this is what the site holds already.
    cell: Cells


class Change(NamedTuple):
    """What one event did, or each of several. What the run has no use for is None."""

    acted: Array
    #: What the event's own site held, and what it holds now.
    before: Cells
    after: Cells
    #: The writes to other sites, and the cell that each one replaced.
    others: tuple[Write, ...] = ()
    replaced: tuple[Cells, ...] = ()
    #: Whether the agent that acted is now at the first of those sites.
    moved: Array | None = None
    score_term: ScoreTerm | None = None
    #: One of `faults`, or 0.
    fault: Array | None = None

    @property
    def changed(self) -> Array:
        changed = cells.differ(self.before, self.after)
        for write in self.others:
            changed |= write.happens
        return changed

    def writes(self, sites: Array) -> tuple[Write, ...]:
        """All the writes of the events at these sites, starting with those to their own."""
        return Write(sites, self.changed, self.after), *self.others


class Rows(NamedTuple):
    """A log with one row for each site of each event, in order. Unused rows are all zeros."""

    site: Array
    #: Whether the site had an opportunity, and whether its agent moved away on its own account.
    acted: Array
    moved: Array
    #: The other site of an event that wrote two, or -1.
    partner: Array
    before: Cells
    after: Cells
    ticks: Wide | None
    #: Whether the row is one of the two ends of a move.
    exchanged: Array
    #: Of all the events, in any order.
    score_term: ScoreTerm | None = None


def settle(
    state: Cells,
    sites: Array,
    decision: Decision,
    wanted: Array | bool = True,
    together: bool = False,
    partner_at: Array | None = None,
) -> Change:
    """What comes of one decision, or of several whose pairs of sites do not overlap.

    Sites that act `together` first change their own cells, and the pairs then work on those.
    `partner_at` is the partner's index in `state`, if that is not its site. With no partner, any
    index will do.
    """
    before = cells.read(state, sites)
    own = decision.cell if wanted is True else cells.where(wanted, decision.cell, before)
    acted = jnp.broadcast_to(decision.acted & wanted, jnp.shape(sites))
    fault = None if decision.fault is None else jnp.where(wanted, decision.fault, 0)
    change = Change(acted, before, own, score_term=decision.score_term, fault=fault)
    if decision.partner is None or decision.interaction is None:
        return change
    partner = jnp.maximum(decision.partner, 0) if partner_at is None else partner_at
    other = cells.read(cells.write(state, sites, own, wanted) if together else state, partner)
    pair = decision.interaction.between(own, other)
    happens = wanted & (decision.partner >= 0) & (partner != sites) & pair.happens
    return change._replace(
        after=cells.where(happens, pair.own, own),
        others=(Write(partner, happens, cells.where(happens, pair.other, other)),),
        replaced=(other,),
        moved=happens & pair.moves_agent,
    )


def apply(state: Cells, sites: Array, change: Change) -> Cells:
    """The state after the writes of one event, or of several that `settle` took together."""
    if jnp.ndim(sites):
        # A partner's cell was made from what its own event wrote, so it is written last.
        for write in change.writes(sites):
            state = cells.write(state, write.site, write.cell, write.happens)
        return state
    # A single event needs no masks, and so its writes need no reads. One that does not happen may
    # name the event's own site, so that is written last.
    for write in change.others:
        state = cells.write(state, write.site, write.cell)
    return cells.write(state, sites, change.after)


def made(state: Cells, sites: Array, change: Change) -> Write:
    """The writes of several events as one flat list, with the cells that they left in `state`."""
    writes = change.writes(sites)
    touched = jnp.concatenate([write.site for write in writes])
    happens = jnp.concatenate([write.happens for write in writes])
    return Write(touched, happens, cells.read(state, touched))


def empty_log(transition: Transition, *shape: int) -> Change:
    flag, cell = jnp.asarray(False), transition.blank
    one = Change(flag, cell, cell)
    if transition.idle_decision().partner is not None:
        one = one._replace(others=(Write(jnp.int32(0), flag, cell),), replaced=(cell,), moved=flag)
    if transition.can_fault:
        one = one._replace(fault=jnp.int8(0))
    if transition.scorer is not None:
        one = one._replace(score_term=transition.scorer.blank)
    return jax.tree.map(lambda leaf: jnp.zeros((*shape, *leaf.shape), leaf.dtype), one)


def first_fault(sites: Array, log: Change) -> Fault | None:
    """From arrays that have an axis of runs and then the events in order."""
    if log.fault is None:
        return None
    return Fault.first(*cells.reshape((log.fault, sites), len(sites), -1))


def as_rows(sites: Array, log: Change, ticks: Wide | None) -> Rows:
    """From arrays with the axes (run, block, event), where a block's events are simultaneous.

    The rows of a block's own sites come first, and then those of the other sites that it wrote.
    """
    never, nobody = jnp.zeros_like(log.acted), jnp.full_like(sites, -1)
    moved = never if log.moved is None else log.moved
    partner, others = nobody, []
    for write, replaced in zip(log.others, log.replaced, strict=True):
        partner = jnp.where(write.happens & (partner < 0), write.site, partner)
        writer = jnp.where(write.happens, sites, nobody)
        others.append(Rows(write.site, never, never, writer, replaced, write.cell, ticks, moved))
    own = Rows(sites, log.acted, moved, partner, log.before, log.after, ticks, moved)
    rows = jax.tree.map(lambda *parts: jnp.stack(parts, 2).reshape(len(sites), -1), own, *others)
    return rows._replace(score_term=log.score_term)
