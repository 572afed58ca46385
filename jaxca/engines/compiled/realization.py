"""What can be done to one realization: look at a site, write to it, and keep a record."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support.faults import Fault
from jaxca.cells import Cells
from jaxca.engines.compiled.storage import Location, Storage
from jaxca.spaces import Neighbors
from jaxca.spaces.base import Reader
from jaxca.transitions import lattice
from jaxca.transitions.queries import Answers
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Decision, Event, Transition
from jaxca.transitions.writing import Change, settle
from jaxca_kernels.compiler.statements import Refs, get, put, repeat, variable, when
from jaxca_kernels.wide import Wide


class Columns(NamedTuple):
    """Those of a log, or one row of them. What the run has no use for is None."""

    site: Array
    change: Change
    ticks: Wide | None
    #: Whether a site of an α-asynchronous step would have changed if it had been picked.
    would_change: Array | None


class Realization(eqx.Module):
    transition: Transition
    storage: Storage
    #: Under an observation delay: the cells as others see them.
    visible: Refs
    own_state_is_current: bool = eqx.field(static=True)
    #: The first fault.
    fault: Fault
    #: The site that could last change, where the search for one begins.
    live_site: Refs

    def view(self, location: Location, seen: Reader | None = None) -> tuple[Cells, Neighbors]:
        """What a site's rule gets. `seen` is for a site with an observation delay of its own."""
        transition, site = self.transition, location.site
        if seen is None and self.visible is not None:
            state = get(self.storage.contents.cells)
            seen = lattice.delayed(site, state, get(self.visible), self.own_state_is_current)
        if seen is not None:
            return seen(site), transition.space.neighbors(site, seen, transition.rule.reach)
        cell = cells.as_type(self.storage.read(location), jnp.int32)
        neighbors = self.storage.neighbors(transition, location)
        if transition.rule.states == 2 and transition.rule_info.queries is not None:
            # With two states every count follows from the sum, which takes half the work.
            state = cells.state_of(cell)
            return cell, Answers(transition.space, 2, lambda query: query.ask(state, neighbors))
        return cell, neighbors

    def decide(self, location: Location, event: Event, seen: Reader | None = None) -> Decision:
        return self.transition.decide(*self.view(location, seen), event, self.storage.vacancies)

    def state_at(self, site: Array) -> Array:
        return cells.state_of(self.storage.read(self.storage.locate(site))).astype(jnp.int32)

    def rate_of(self, step: Array, site: Array) -> Array:
        event = self.transition.at_moment(site, step)
        return self.transition.change_rate(*self.view(self.storage.locate(site)), event)

    def waiting(self, step: Array, site: Array, exposure: Array) -> ScoreTerm:
        event = self.transition.at_moment(site, step)
        return self.transition.waiting(*self.view(self.storage.locate(site)), event, exposure)

    def carry_out(self, location: Location, decision: Decision, met: Array | None = None) -> Change:
        """Make the writes of one decision, and say what they were.

        `met` is the site that the event drew before it asked the rule. That site is written even
        if it stays as it is. Neither an address nor a branch then waits for the rule's answer, so
        the processor can begin the next event meanwhile.
        """
        storage = self.storage
        if decision.partner is None:
            change = settle(get(storage.contents.cells), location.address, decision)
            storage.write(location, change.before, change.after)
            return change
        # The two cells are settled where they lie, so their addresses stand in for their sites.
        partner = decision.partner
        if met is not None:
            partner = jnp.where(partner < 0, met, partner)
        other = storage.locate(jnp.maximum(partner, 0))
        state = get(storage.contents.cells)
        change = settle(state, location.address, decision, partner_at=other.address)
        (write,), (replaced,) = change.others, change.replaced
        when(met is not None or write.happens, lambda: storage.write(other, replaced, write.cell))
        storage.write(location, change.before, change.after)
        return change._replace(others=(write._replace(site=other.site),))

    def note_fault(self, code: Array | None, site: Array | int = 0) -> None:
        if code is not None:
            first = (code < 0) & (get(self.fault.code) == 0)
            when(first, lambda: put(self.fault, Fault(code, site)))  # type: ignore[arg-type]

    @property
    def is_sound(self) -> Array:
        return get(self.fault.code) == 0

    def could_change(self, eligible: Array | None) -> Array:
        """Whether any site that can act could. Nothing may be in transit."""
        size, vacancies = self.transition.space.size, self.storage.vacancies
        has_vacancy = vacancies is None or vacancies.number > 0
        left, found = variable((np.int32(size), False))

        def look_at_next() -> None:
            site = get(self.live_site)
            event = self.transition.at_moment(site, jnp.int32(0))
            view = self.view(self.storage.locate(site))
            live = self.transition.could_change(*view, event, has_vacancy)
            live &= True if eligible is None else cells.read(eligible, site)
            following = jnp.where(site + 1 < size, site + 1, 0)
            put(self.live_site, jnp.where(live, site, following))
            put((left, found), (get(left) - 1, live))

        repeat(lambda: (get(left) > 0) & ~get(found), look_at_next)
        return get(found)


def write_columns(log: Columns, row: Array, entry: Columns) -> None:
    """Write the parts of an entry that are not None, and that the log has."""
    columns = log.site, log.ticks, *log.change
    for column, value in zip(columns, (entry.site, entry.ticks, *entry.change), strict=True):
        if jax.tree.leaves(column) and jax.tree.leaves(value):
            put(column, value, row)
