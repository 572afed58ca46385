"""Carry decisions out, and log what they did."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Decision, Transition
from jaxca_kernels.wide import Wide


class Change(NamedTuple):
    """What one event did, or each of several. What the run has no use for is None."""

    acted: Array
    before: Any
    #: The agent's own cell afterwards, wherever it went.
    after: Any
    moved: Any = None
    partner: Any = None
    displaced: Any = None
    score_term: ScoreTerm | None = None

    @property
    def changed(self) -> Array:
        return cells.differ(self.before, self.after) | (False if self.moved is None else self.moved)

    def ends(self, sites: Array) -> tuple[Array, Array]:
        """The sites of some events and their partners, and which of these changed."""
        if self.moved is None:
            return sites, self.changed
        return jnp.concatenate([sites, self.partner]), jnp.concatenate([self.changed, self.moved])


class Rows(NamedTuple):
    """A log with one row for each site of each event, in order. Unused rows are all zeros."""

    site: Array
    #: Whether the site had an opportunity, and whether its agent moved away on its own account.
    acted: Array
    moved: Array
    #: The other site of a move, or -1.
    partner: Array
    before: Any
    after: Any
    ticks: Wide | None
    #: Of all the events, in any order.
    score_term: ScoreTerm | None = None


def settle(
    state: Any, sites: Array, decision: Decision, wanted: Any = True, together: bool = False
) -> Change:
    """What comes of one decision, or of several whose moves share no site.

    Sites that act `together` first change their own cells, and the moves then exchange those.
    """
    before = cells.read(state, sites)
    after = decision.cell if wanted is True else cells.where(wanted, decision.cell, before)
    acted = jnp.broadcast_to(decision.acted & wanted, jnp.shape(sites))
    if decision.partner is None:
        return Change(acted, before, after, score_term=decision.score_term)
    partner = jnp.maximum(decision.partner, 0)
    other = cells.read(cells.write(state, sites, after, wanted) if together else state, partner)
    moved = wanted & (decision.partner >= 0) & (partner != sites) & cells.differ(after, other)
    moved &= (cells.state_of(other) == 0) | ~decision.needs_vacancy
    return Change(acted, before, after, moved, partner, other, decision.score_term)


def apply(state: Any, sites: Array, change: Change) -> Any:
    if jnp.ndim(sites):
        state = cells.write(state, sites, change.after, cells.differ(change.before, change.after))
        if change.moved is not None:
            state = cells.write(state, sites, change.displaced, change.moved)
            state = cells.write(state, change.partner, change.after, change.moved)
        return state
    # A single event needs no masks, and so its writes need no reads.
    if change.moved is not None:
        state = cells.write(state, sites, change.displaced)
        sites = jnp.where(change.moved, change.partner, sites)
    return cells.write(state, sites, change.after)


def empty_log(transition: Transition, *shape: int) -> Change:
    flag, cell = jnp.asarray(False), transition.blank
    one = Change(
        flag, cell, cell, *((flag, jnp.int32(0), cell) if transition.rule_info.moves else ())
    )
    one = one._replace(score_term=transition.scorer.blank if transition.scorer else None)
    return jax.tree.map(lambda leaf: jnp.zeros((*shape, *leaf.shape), leaf.dtype), one)


def as_rows(sites: Array, log: Change, ticks: Wide | None) -> Rows:
    """From arrays with the axes (run, turn, lane). A turn's passive rows follow its active ones."""
    never, nobody = jnp.zeros_like(log.acted), jnp.full_like(sites, -1)
    halves = [Rows(sites, log.acted, never, nobody, log.before, log.after, ticks)]
    if log.moved is not None:
        left = cells.where(log.moved, log.displaced, log.after)
        arrived = cells.where(log.moved, log.after, log.displaced)
        went, came = (jnp.where(log.moved, end, -1) for end in (log.partner, sites))
        halves = [
            Rows(sites, log.acted, log.moved, went, log.before, left, ticks),
            Rows(log.partner, never, never, came, log.displaced, arrived, ticks),
        ]
    rows = jax.tree.map(lambda *parts: jnp.stack(parts, 2).reshape(len(sites), -1), *halves)
    return rows._replace(score_term=log.score_term)
