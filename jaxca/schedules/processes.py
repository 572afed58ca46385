"""A schedule's events as pure functions of the keys of a step. Engines execute these forms."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
from jax import Array

from jaxca._support.clock import Clock
from jaxca.errors import NotSupportedError
from jaxca.schedules.distributions import EventDistribution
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


def overridden(piece: Any) -> set[str]:
    """The methods of a schedule or an event process that a user's subclass has replaced."""
    ours, theirs = set[str](), set[str]()
    for kind in type(piece).__mro__:
        methods = {
            name
            for name, value in vars(kind).items()
            if (callable(value) or isinstance(value, property)) and not name.startswith("__")
        }
        (ours if kind.__module__.startswith("jaxca.") else theirs).update(methods)
    return ours & theirs


class EventProcess(eqx.Module):
    size: int = eqx.field(static=True)
    #: The ticks in a step, as two words.
    length: Any

    @property
    def one_at_a_time(self) -> bool:
        return True

    def timed(self, clock: Clock) -> Self:
        """This event process, able to give the tick of every event."""
        return self

    def step_keys(self, keys: Keys, step: Array, state: Any) -> StepKeys:
        return StepKeys(keys, step)

    @abstractmethod
    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        """The events with their probabilities, or `NotSupportedError` with the reason.

        `moves` says whether the rule moves agents. Ask a process that is still on the host, whose
        numbers have their full precision.
        """


def has_memory(what: str) -> NotSupportedError:
    """The refusal of a process that keeps more than the state of the sites."""
    return NotSupportedError(f"Who acts next also depends on {what}.")


class EventOrder(NamedTuple):
    """What is worked out once for a step that runs as a list."""

    #: The sites in order, if they are not drawn as they are needed.
    order: Any
    #: What `ticks_of` needs.
    times: Any
