"""A schedule's events as pure functions of the keys of a step. Engines execute these forms."""

from abc import abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import Literal, NamedTuple, Self

import equinox as eqx
import numpy as np
from jax import Array

from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells
from jaxca.errors import NotSupportedError
from jaxca.schedules.acceptance import Acceptance
from jaxca.schedules.attributes import Attribute, Conflicts
from jaxca.schedules.description import Description
from jaxca.schedules.distributions import EventDistribution
from jaxca.schedules.order_probability import (
    ObservedOrder,
    OrderProbability,
)
from jaxca.schedules.update_statistics import UpdateStatistics
from jaxca.streams import Keys
from jaxca_kernels.threefry import words, words_at

#: Gives a random word for each of some events, from the stream with this key.
Draw = Callable[[Array], Array]


class StepKeys(NamedTuple):
    """All that one step of one realization is a function of."""

    keys: Keys
    step: Array
    #: Each site's rank by an attribute as the step begins, if the order depends on one.
    priority: Array | None = None

    def words(self, count: int, start: Array | int = 0) -> Draw:
        return lambda key: words(key, self.step, count, start)

    def words_at(self, indices: Array) -> Draw:
        return lambda key: words_at(key, self.step, indices)


class Opportunity(NamedTuple):
    """What it means for a site to be picked."""

    #: How a rule's rates become probabilities: as one time unit of them, as their shares of the
    #: rate `thinned_from`, or as their shares of the total, so that something always changes.
    conversion: Literal["exponential", "thinned", "forced"] = "exponential"
    thinned_from: np.ndarray | Array | None = None
    acceptance: Acceptance | None = None


class TimedState(NamedTuple):
    """A state, by its number or name, in which an agent waits for a clock of its own."""

    state: int | str
    #: The one state to which the clock leads, if the others are reached at their rates.
    target: int | str | None
    #: False if the wait has no end.
    fires: bool


class EventProcess(eqx.Module):
    """A schedule's events on one space. It samples them, and where it can it lists them.

    Make one with `in_order_of`, `independent_draws` or `random_group`, or take it from a built-in
    schedule.
    """

    size: int = eqx.field(static=True)
    #: The ticks in a step, as two words.
    length: np.ndarray | Array

    def __init_subclass__(cls, **options: object) -> None:
        if not cls.__module__.startswith("jaxca."):
            raise NotSupportedError(
                f"{cls.__name__} cannot be a subclass of an event process: the engines take short "
                "cuts past its methods, and its sampling could disagree with its listing. Subclass "
                "Schedule, and give in_order_of(...) or independent_draws(...) from event_process."
            )
        super().__init_subclass__(**options)

    @property
    def step_length(self) -> Fraction:
        """The time units that a step must last, to the precision of the process's numbers."""
        return Fraction(1)

    @property
    def random(self) -> bool:
        """Whether realizations differ in their order of events."""
        return True

    @property
    def synchronous(self) -> bool:
        """Whether all sites act together in every step."""
        return False

    @property
    def draws_groups(self) -> bool:
        """Whether each step picks a fixed number of sites, and passes over the others."""
        return False

    @property
    def allows_changing_rates(self) -> bool:
        """Whether a rule's rates may change between two events."""
        return True

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        """Of the user's functions that decide who acts when, other than attributes of the cells."""
        return ()

    def fixed_blocks(self, moves: bool) -> np.ndarray | None:
        """Each site's block, if the same sites act together in every step of every run."""
        return None

    @property
    def one_at_a_time(self) -> bool:
        return True

    def dependence(self, moves: bool) -> str | None:
        """Why its events must be found one after another, or None if a step can list them ahead.

        `moves` says whether the rule moves agents.
        """
        return None

    @property
    def memoryless(self) -> bool:
        """Whether a step's events can be found without going through those of earlier steps."""
        return True

    @property
    def opportunity(self) -> Opportunity:
        return Opportunity()

    @property
    def timed_states(self) -> tuple[TimedState, ...]:
        return ()

    @property
    def conflict_policy(self) -> Conflicts | None:
        """For moves that happen together."""
        return None

    @property
    def eligible_sites(self) -> Array | None:
        """Which sites can ever act. If None, all."""
        return None

    @property
    def has_changing_ranks(self) -> bool:
        """Whether a step's order comes from new ranks, other than a shuffle of the sites."""
        return False

    @property
    def chance_to_act(self) -> Array | None:
        """The probability with which each site is picked in a step, if each is picked by itself."""
        return None

    @property
    def has_poisson_times(self) -> bool:
        """Whether a step's events fall at the points of a Poisson process that is drawn ahead."""
        return False

    def largest_share(self) -> float:
        """The share of the events that the most favoured site gets."""
        return 1 / self.size

    def timed(self, clock: Clock) -> Self:
        """This event process, able to give the tick of every event."""
        return self

    @property
    def bytes_for_ticks(self) -> int:
        """The working memory that `timed` has added to one run."""
        return 0

    def step_keys(self, keys: Keys, step: Array, state: Cells) -> StepKeys:
        return StepKeys(keys, step)

    def fault(self, keys: Keys, step: Array) -> Array | None:
        """The code of any fault in working out one run's order in a step. None if none can be."""
        return None

    @abstractmethod
    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        """The events with their probabilities, or `NotSupportedError` with the reason.

        `moves` says whether the rule moves agents. Ask a process that is still on the host, whose
        numbers have their full precision.
        """

    def order_probability(
        self, clock: Clock, moves: bool, observed: ObservedOrder
    ) -> OrderProbability:
        """How likely the order of a log's events is, or `NotSupportedError` with the reason."""
        return self.distribution(clock, moves).order_probability(observed)

    def update_statistics(self, clock: Clock, moves: bool, time: int) -> UpdateStatistics:
        """How often a site acts up to a time and how long it waits, or `NotSupportedError`."""
        return self.distribution(clock, moves).update_statistics(time)

    def description(self, clock: Clock, moves: bool) -> Description:
        """This process for the ODD text, or `NotSupportedError` with the reason."""
        raise NotSupportedError(f"{type(self).__name__} does not describe itself.")

    def possible_blocks(self, clock: Clock, moves: bool) -> np.ndarray | None:
        """Along (order, site), the blocks of every order that a step can have.

        It is None unless the user's code gives them, and `NotSupportedError` if they are too many.
        """
        return None

    # For gradients along the path of a run

    @property
    def once_a_step(self) -> bool:
        """Whether a step has one event for each site, so that its result shows all their writes."""
        return False

    @property
    def uniformly_shuffled(self) -> bool:
        """Whether each step is a sweep of the sites in a uniformly random order."""
        return False

    @property
    def simultaneous(self) -> bool:
        """Whether no event of a step sees the effect of another."""
        return False

    @property
    def is_one_moment(self) -> bool:
        """Whether the state changes only at the end of a step."""
        return self.simultaneous

    @property
    def ordered_by(self) -> Attribute | None:
        """The attribute of the cells on which the order of a step depends."""
        return None

    def most_events(self, clock: Clock) -> int:
        """A number of events that no step exceeds."""
        return self.size

    def event_graph(
        self, step_keys: StepKeys, tick: Array, views: Array, events: int
    ) -> "EventGraph":
        """What the first `events` of a step read, where a site reads its row of `views`."""
        raise NotSupportedError(f"{type(self).__name__} cannot list a step's events in advance.")


def has_memory(what: str) -> NotSupportedError:
    """The refusal of a process that keeps more than the state of the sites."""
    return NotSupportedError(f"Who acts next also depends on {what}.")


class EventOrder(NamedTuple):
    """What is worked out once for a step that runs as a list."""

    #: The sites in order, if they are not drawn as they are needed.
    order: Array | None
    #: What `ticks_of` needs.
    times: Array | tuple[Array, Array] | None


class EventGraph(NamedTuple):
    """Values are numbered: first those of the sites as the step begins, then the events' writes."""

    sites: Array
    #: Whether each event happens by the given tick.
    happens: Array
    #: The value at each place of each event's view, and each site's last value.
    sources: Array
    last: Array
