"""What every schedule offers."""

import inspect
import math
import re
from abc import abstractmethod
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from jaxca import parameters
from jaxca._support import checks, user_code
from jaxca._support.clock import Clock
from jaxca._support.fields import set_declared
from jaxca.errors import InputError, NotSupportedError
from jaxca.parameters import PerSite
from jaxca.schedules.attributes import Attribute
from jaxca.schedules.description import Description, Phrase
from jaxca.schedules.intensities import Intensity
from jaxca.schedules.populations import AgentProcess
from jaxca.schedules.processes import EventProcess
from jaxca.spaces import MaskedGrid, Space
from jaxca.spaces.labels import Labels


class Delay(NamedTuple):
    """In time units: how old what an agent sees is, and how late its decision takes effect.

    Each is one number, or one for each site if those differ.
    """

    observation: np.ndarray = np.zeros(())
    execution: np.ndarray = np.zeros(())
    #: Whether an agent sees itself as it is, and not as it was.
    own_state_is_current: bool = True


class Schedule(eqx.Module):
    """Who acts when. One time unit is one expected opportunity per site.

    A schedule of your own needs only `event_process`.
    """

    __setattr__ = set_declared

    @abstractmethod
    def event_process(self, space: Space) -> EventProcess:
        """The events on this space. Every entry point takes the schedule's meaning from them."""

    def agent_process(self, patches: Space | None) -> AgentProcess:
        """The events of an agent model, whose agents may stand on these patches."""
        raise NotSupportedError(
            f"The schedule {self.name} defines its events on a fixed set of sites, and the agents "
            "of this model come and go. For delays or waits, let each schedule its own events."
        )

    @property
    def name(self) -> str:
        """A short label, as results show it. By default the class's name and its numbers."""
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", type(self).__name__).lower()
        numbers = [leaf for leaf in jax.tree.leaves(self) if eqx.is_array_like(leaf)]
        return ":".join([words, *(checks.show(n) for n in numbers if np.ndim(n) == 0)])

    def describe(self) -> str:
        """The schedule in a sentence. By default the first paragraph of the class's docstring."""
        return self._docstring() or f"The sites act as the class {type(self).__name__} defines."

    def _docstring(self) -> str | None:
        text = type(self).__doc__ or ""
        # A dataclass with no docstring gets its signature for one.
        if not text or text.startswith(f"{type(self).__name__}("):
            return None
        return " ".join(text.strip().split("\n\n")[0].split())

    @property
    def built_in(self) -> bool:
        return type(self.unwrapped).__module__.startswith("jaxca.")

    def on(self, space: Space) -> "Schedule":
        """This schedule with positions in the space in place of any labels of nodes."""

        def placed(part: PerSite | Labels) -> np.ndarray:
            if isinstance(part, Labels):
                return space.every_site("The order", part)
            return part.on(space, "A per-site value of the schedule").values

        schedule = self
        if isinstance(space, MaskedGrid) and len(space.grid.shape) > 1:
            # What lies where there is no site must not enter a total or a bound.
            schedule = parameters.substitute(self, np.ndarray, space.at_sites)
        if not parameters.find(schedule, PerSite | Labels):
            return schedule
        return parameters.substitute(schedule, PerSite | Labels, placed)

    @property
    def undelayed(self) -> "Schedule":
        """This schedule without any delays."""
        return self

    def with_delays_on(self, inner: "Schedule") -> "Schedule":
        """Another schedule with the delays of this one."""
        return inner

    @property
    def unwrapped(self) -> "Schedule":
        """The schedule that says who acts, without any delays or Euler step around it."""
        return self

    @property
    def euler_step(self) -> float | None:
        """The time that one opportunity stands for, if it is to run a rule's derivatives."""
        return None

    def step_length(self, space: Space) -> Fraction | float:
        """The time units in a step. Define it if sites are passed over, as by `random_group`."""
        return Fraction(1)

    def clock(self, space: Space) -> Clock:
        period = self.step_length(space)
        if not isinstance(period, Fraction):
            period = checks.rational(checks.numbers("The length of a step", period))
        return Clock(period, Fraction(space.size), float(period * space.size))

    def for_rates(self, bound: ArrayLike | None) -> "Schedule":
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
        methods = (type(self).clock, type(self).step_length, type(self).event_process)
        return ", ".join(m.__name__ for m in methods if not m.__module__.startswith("jaxca."))

    def with_headroom(self, rule_bound: ArrayLike | None, factor: float) -> "Schedule":
        """The same distribution of runs, with any bound on the rule's rates raised by a factor."""
        return self

    @property
    def delay(self) -> Delay:
        return Delay()

    def description(self, space: Space, moves: bool) -> Description:
        """For the ODD text, without any delays. `moves` says whether the rule moves agents."""
        process = self.event_process(space)
        described = process.description(self.clock(space), moves)
        if not self._replaced_events():
            described = self._refined(described, space)
        if self._has_own_words():
            words = Phrase("selection.author", {"text": self.describe()})
            described = described._replace(selection=(*described.selection, words))
        attributes = (item.source for item in parameters.find(self, Attribute))
        code = [*described.code, *filter(callable, attributes)]
        if not self.built_in:
            code.append(type(self))
        return described._replace(code=tuple(code))

    def _has_own_words(self) -> bool:
        """Whether `describe` gives a user's words, and not those of a built-in parent."""
        method = type(self).describe
        if method is Schedule.describe:
            return self._docstring() is not None
        return not method.__module__.startswith("jaxca.")

    def _refined(self, described: Description, space: Space) -> Description:
        """The description of the event process, with what only the schedule knows."""
        return described

    # For writing a script that makes it again

    def kept_arguments(self) -> dict[str, object]:
        """The arguments of the constructor that are not attributes of the same name."""
        return {}

    def handed_on_arguments(self) -> dict[str, inspect.Parameter]:
        """The arguments that the constructor takes as `**options` for that of its base class."""
        return {}


def checked_process(schedule: Schedule, space: Space) -> EventProcess:
    """The schedule's event process. One from the user's code must be sound and repeatable."""
    if schedule.built_in or schedule.unwrapped is not schedule:
        return schedule.event_process(space)
    what = f"{type(schedule).__name__}.event_process"
    with user_code.explained(what):
        process, again = schedule.event_process(space), schedule.event_process(space)
    if not isinstance(process, EventProcess):
        raise InputError(
            f"{what} must return an event process, such as in_order_of(space, ranks), not "
            f"{type(process).__name__}."
        )
    if process.size != space.size:
        raise InputError(f"{what} gives events for {process.size} sites, not for {space.size}.")
    if checks.is_traced(process):
        return process
    if not eqx.tree_equal(process, again):
        raise InputError(
            f"{what} gives other events each time that it is called, so no seed could repeat a "
            "run. Draw from rng, in a function ranks(step, rng) that you give to in_order_of."
        )
    clock = schedule.clock(space)
    if not np.array_equal(process.length, clock.length):
        raise InputError(
            f"{what} gives the events of a schedule that keeps time in another way. Define "
            "clock(self, space) too, and return that schedule's clock(space)."
        )
    if not math.isclose(process.step_length, clock.period, rel_tol=1e-6, abs_tol=1e-9):
        raise InputError(
            f"In a step of {what} a site expects {float(process.step_length):.6g} opportunities, "
            f"so the step must last that many time units, not {float(clock.period):.6g}. Define "
            "step_length(self, space) to return that length."
        )
    return process


def checked_agent_process(schedule: Schedule, patches: Space | None) -> AgentProcess:
    """A user's subclass that has events of its own must not run those of its parent."""
    if schedule._replaced_events():
        return Schedule.agent_process(schedule, patches)
    return (schedule if patches is None else schedule.on(patches)).agent_process(patches)


def two_sets_of_clocks(schedule: Schedule) -> NotSupportedError:
    return NotSupportedError(
        f"The rule's rates already say when sites act, and {schedule.name} would give them a "
        "second set of clocks. Use gillespie or thinning, or a rule that gives probabilities."
    )
