"""What every schedule offers."""

from abc import abstractmethod
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import equinox as eqx
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca._support.clock import Clock
from jaxca.errors import NotSupportedError
from jaxca.parameters import PerSite
from jaxca.schedules.intensities import Intensity
from jaxca.schedules.processes import EventProcess, overridden
from jaxca.spaces import Space
from jaxca.spaces.labels import Labels


class Schedule(eqx.Module):
    """Who acts when. One time unit is one expected opportunity per site."""

    @property
    @abstractmethod
    def name(self) -> str:
        """A short label, as results show it."""

    @property
    @abstractmethod
    def random(self) -> bool:
        """Whether realizations differ in their order of events."""

    @abstractmethod
    def describe(self) -> str:
        """The schedule in a sentence."""

    @abstractmethod
    def event_process(self, space: Space) -> EventProcess:
        """The events on this space, in the form that engines execute."""

    def on(self, space: Space) -> "Schedule":
        """This schedule with positions in the space in place of any labels of nodes."""

        def placed(part: PerSite | Labels) -> Any:
            if isinstance(part, Labels):
                return space.every_site("The order", part)
            return part.on(space, "A per-site value of the schedule").values

        if not parameters.find(self, PerSite | Labels):
            return self
        return parameters.substitute(self, PerSite | Labels, placed)

    @property
    def undelayed(self) -> "Schedule":
        """This schedule without any delays."""
        return self

    def clock(self, space: Space) -> Clock:
        return Clock(Fraction(1), Fraction(space.size), space.size)

    def for_rates(self, bound: Any) -> "Schedule":
        """This schedule as it runs a rule that gives rates, with any bound that the rule states."""
        return self

    def for_reach(self, steps: int) -> "Schedule":
        """This schedule as it runs a rule whose events affect each other so many steps apart."""
        return self

    def checked(self) -> "Schedule":
        """This schedule with its numbers checked again, after a fit or a tracer has set them."""
        return self

    def differentiable(self) -> Mapping[str, Intensity]:
        """The fields that have a gradient, and how each sets the probability of who is picked."""
        return {}

    def check_differentiable(self) -> None:
        """Refuse a gradient in those fields if they do not have that meaning here."""
        if replaced := self._replaced_events():
            raise NotSupportedError(
                f"{type(self).__name__} makes its events in code of its own ({replaced}), so there "
                "is no gradient in its numbers. Use a built-in schedule, or fit only the rule."
            )

    def check_traceable(self) -> None:
        """Refuse numbers that are known only under `jax.jit`, unless they can be run."""
        if not self._traceable or self._replaced_events():
            raise NotSupportedError(
                f"The numbers of a {type(self).__name__} schedule must be known outside jit."
            )

    @property
    def _traceable(self) -> bool:
        """Whether NumPy alone makes the event process, in shapes that the numbers do not change."""
        return False

    def _replaced_events(self) -> str:
        """The methods by which a user's subclass departs from the events of its parent."""
        return ", ".join(sorted(overridden(self) & {"event_process", "clock", "_ranking"}))

    def with_headroom(self, rule_bound: ArrayLike | None, factor: float) -> "Schedule":
        """The same distribution of runs, with any bound on the rule's rates raised by a factor."""
        return self


def two_sets_of_clocks(schedule: Schedule) -> NotSupportedError:
    return NotSupportedError(
        f"The rule's rates already say when sites act, and {schedule.name} would give them a "
        "second set of clocks. Use gillespie or thinning, or a rule that gives probabilities."
    )
