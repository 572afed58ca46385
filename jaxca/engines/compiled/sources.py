"""What the event loop asks of the part that says who acts next."""

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
from jax import Array

from jaxca.engines.compiled.storage import Location
from jaxca.schedules.processes import Draw, StepKeys
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Event, Transition
from jaxca_kernels.wide import Wide


class StepContext(NamedTuple):
    """One step of one realization, as a source sees it."""

    keys: StepKeys
    #: The tick of the last event that may run.
    limit: Wide
    transition: Transition
    locate: Callable[[Array], Location]
    state_at: Callable[[Array], Array]
    #: `rate_of(site)`, and `waiting(site, exposure)` for the score term of a wait.
    rate_of: Callable[[Array], Array]
    waiting: Callable[[Array, Array], ScoreTerm]
    #: Takes one of `faults`, or 0.
    note_fault: Callable[[Array], None]

    def instant_at(self, tick: Wide) -> Wide:
        return self.keys.step.astype("uint32"), *tick

    def timed(self, event: Event, ticks: Wide | None) -> Event:
        """The event with its instant, if the rule or the schedule depends on the time."""
        needed = ticks if self.transition.needs_ticks else None
        moment = self.transition.at_moment(event.site, self.keys.step, needed)
        return event._replace(instant=moment.instant)


#: `visit(event, acts, draw)` gets a site's event, whether it was picked, and its random words.
Visit = Callable[[Event, Array | bool, Draw], None]


class EventSource(eqx.Module):
    """Gives turns one after another. A turn is the sites that act together."""

    @property
    def width(self) -> int:
        """The most sites in a turn."""
        return 1

    def start(self, step: StepContext) -> None:
        """Get ready at time 0."""

    def open(self, step: StepContext) -> None:
        """Get ready for a step."""

    @abstractmethod
    def next_instant(self, step: StepContext) -> Wide:
        """That of the next turn. If the step has none left, any instant after its limit."""

    @abstractmethod
    def take(self, step: StepContext, instant: Wide, visit: Visit) -> None:
        """Visit each site of that turn."""

    def note_move(self, site: Array, partner: Array, moved: Array) -> None:
        """Take in that an agent may have changed places with another."""

    def note_change(self, step: StepContext, site: Array) -> None:
        """Take in that a site has a new cell, or that its new cell has come into sight."""

    def note_time(self, step: StepContext, instant: Wide) -> None:
        """Take in that all has been done for a turn, or for something that was delayed."""

    def waiting_term(self, step: StepContext, until: Wide) -> ScoreTerm:
        """The score term for the wait that ends at this instant, if the scorer counts waits."""
        raise NotImplementedError

    def has_changes_ahead(self, step: StepContext) -> Array | bool:
        """True only if some site could surely change, so that none has to be looked at."""
        return False
