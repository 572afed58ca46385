"""Waiting times whose distribution depends on the state, beside Markovian events."""

import numbers
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from typing import TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import streams
from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.schedules.base import Schedule
from jaxca.schedules.continuous import MOST_MIXED_SITES, Gillespie
from jaxca.schedules.description import Blank, Description, Phrase, Settings
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.distributions import EventDistribution
from jaxca.schedules.names import resolve
from jaxca.schedules.populations import AgentProcess
from jaxca.schedules.processes import TimedState, has_memory
from jaxca.schedules.renewal import Periodic, Renewal, RenewalProcess, common_ticks
from jaxca.schedules.sweeps import TIES
from jaxca.schedules.update_statistics import UpdateStatistics
from jaxca.spaces import Space, WellMixed
from jaxca_kernels import instants
from jaxca_kernels.threefry import words_at
from jaxca_kernels.wide import Wide

State: TypeAlias = int | str


class DirectMethodWithClocks(DirectMethod):
    """Gillespie's method, and a clock for each agent that is in one of some states.

    The kth clock that is set at a site is a function of the keys, the site, k and the state.
    """

    states: tuple[TimedState, ...] = eqx.field(static=True)
    #: What draws the waits of each of those states. None for one that never fires.
    waits: tuple[RenewalProcess | None, ...]
    ties: str = eqx.field(static=True)

    @property
    def timed_states(self) -> tuple[TimedState, ...]:
        return self.states

    @property
    def memoryless(self) -> bool:
        return False

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return tuple(each for waits in self.waits if waits for each in waits.fingerprints)

    def distribution(self, clock: Clock, moves: bool) -> EventDistribution:
        raise has_memory("how long each site has been in its state")

    def dependence(self, moves: bool) -> str | None:
        return "each event can set a clock anew or change a rate"

    def update_statistics(self, clock: Clock, moves: bool, time: int) -> UpdateStatistics:
        # Nothing is known of the user's waits, which may even be infinite.
        finite = all(waits and not waits.fingerprints for waits in self.waits)
        return UpdateStatistics(fair=finite)

    def next_firing(
        self, keys: streams.Keys, site: Array, number: Array, now: Wide, index: Array
    ) -> tuple[Wide, Array]:
        """A new clock's instant and then its tie-break, and whether its wait was a possible one.

        `index` is the state's place in `states`, or their number for any other state.
        """

        def fires(waits: RenewalProcess | None) -> tuple[Wide, Array]:
            if waits is None:
                return tuple(map(jnp.asarray, instants.NEVER)), jnp.asarray(True)
            span, valid = waits.wait(keys.order[1], site, number)
            return instants.later(now, span, self.length), valid

        instant, valid = lax.switch(index, [partial(fires, waits) for waits in (*self.waits, None)])
        tie_break = words_at(keys.order[2], number, site) if self.ties == "random" else 0 * number
        return (*instant, tie_break), valid

    def description(self, clock: Clock, moves: bool) -> Description:
        return Description("waiting_times", (Phrase("selection.gillespie"),))


class WaitingTimes(Gillespie):
    """Continuous time, in which the stay in some states has a distribution of its own.

    `waits` maps a state, by its number or name, to `Gamma`, `Weibull`, `Refractory` or `Clocks`, to
    a number for a fixed time, or to None for no end. An agent's clock is set when it enters such a
    state, and travels with it. All else happens as under `gillespie`.

    For a rule with rates, the clock takes over the outcomes that lead to another state, and their
    rates only choose among them. With a key (state, next state) it takes over only those that lead
    there. For any other rule, each firing is an opportunity.
    """

    name = "waiting-times"
    states: tuple[TimedState, ...] = eqx.field(static=True)
    waits: tuple[Renewal | None, ...]
    ties: str = eqx.field(static=True)

    def __init__(
        self,
        waits: Mapping[State | tuple[State, State], Renewal | str | float | None],
        *,
        ties: str = "random",
    ) -> None:
        if not isinstance(waits, Mapping) or not waits:
            raise InputError(
                "WaitingTimes takes a mapping from one or more states to their waits, such as "
                f"{{'exposed': Gamma(3, mean=5)}}, not {waits!r}."
            )
        self.waits = tuple(_distribution(key, wait) for key, wait in waits.items())
        self.states = tuple(_timed_state(key, wait is not None) for key, wait in waits.items())
        self.ties = choice("rule for ties", ties, ("random", "site-order"))
        self.typical_rate = 1.0

    def describe(self) -> str:
        def stay(state: TimedState, waits: Renewal | None) -> str:
            until = "" if state.target is None else f" until state {state.target}"
            if waits is None:
                return f"in state {state.state}{until}, endless"
            shown = ", ".join(f"{k} {checks.show(v)}" for k, v in _settings(waits).items())
            kind = "fixed" if isinstance(waits, Periodic) else waits.distribution_name
            return f"in state {state.state}{until}, {kind}{shown and f' ({shown})'}"

        return (
            "An agent's clock is set when it enters a state with a waiting time: "
            f"{'; '.join(map(stay, self.states, self.waits))}. Agents whose clocks fire at one "
            f"moment {TIES[self.ties]}. All else happens at its rate, by Gillespie's direct method."
        )

    def clock(self, space: Space) -> Clock:
        fixed = [waits.parameters["period"] for waits in self.waits if isinstance(waits, Periodic)]
        firings = max((waits.clock(space).events for waits in self.waits if waits), default=0)
        events = super().clock(space).events + firings
        return Clock(Fraction(1), Fraction(common_ticks(fixed)), events)

    def agent_process(self, patches: Space | None) -> AgentProcess:
        return Schedule.agent_process(self, patches)

    def event_process(self, space: Space) -> DirectMethodWithClocks:
        if isinstance(space, WellMixed) and space.size > MOST_MIXED_SITES:
            raise NotSupportedError(
                "In a well-mixed population each change alters every rate, so WaitingTimes takes "
                f"at most {MOST_MIXED_SITES:,} sites, not {space.size:,}. Use a random graph."
            )
        clock = self.clock(space)
        waits = tuple(waits.process_on(space, clock) if waits else None for waits in self.waits)
        return DirectMethodWithClocks(space.size, clock.length, self.states, waits, self.ties)

    def _refined(self, described: Description, space: Space) -> Description:
        phrases = map(_phrase, self.states, self.waits)
        ties = Phrase("selection.timed_ties", {"ties": Phrase(f"ties.{self.ties}")})
        code: list[Callable[..., object]] = []
        for waits in filter(None, self.waits):
            code += waits.description(space, False).code
        return described._replace(
            selection=(*phrases, ties, Phrase("selection.untimed"), *described.selection),
            code=tuple(dict.fromkeys(code)),
        )

    def kept_arguments(self) -> dict[str, object]:
        keys = (s.state if s.target is None else (s.state, s.target) for s in self.states)
        return {"waits": dict(zip(keys, self.waits, strict=True))}


def _timed_state(key: object, fires: bool) -> TimedState:
    parts = key if isinstance(key, tuple) and len(key) == 2 else (key,)
    state, *target = (
        str(part) if isinstance(part, str) else checks.whole("A state that has no name", part)
        for part in parts
    )
    return TimedState(state, target[0] if target else None, fires)


def _distribution(key: object, wait: object) -> Renewal | None:
    if wait is None:
        return None
    if isinstance(wait, numbers.Real):
        name = f"The fixed wait of state {key}, which is None if it has no end,"
        return Periodic(checks.numbers(name, wait, 1e-9))
    found = resolve(wait) if isinstance(wait, str) else wait
    if not isinstance(found, Renewal):
        raise InputError(
            f"The wait of state {key} must be Gamma, Weibull, Refractory, Clocks, Periodic, a "
            f"number or None, not {type(found).__name__}. Gamma(1, mean) is exponential."
        )
    if found.ties != "random":
        raise InputError("Give ties= to WaitingTimes, and not to the wait of one state.")
    if isinstance(found, Periodic) and not found.has_no_phase:
        raise InputError(
            f"The clock of state {key} starts when an agent enters it, so it can have no phase."
        )
    return found


def _settings(waits: Renewal) -> Mapping[str, np.ndarray]:
    if isinstance(waits, Periodic):
        return {"period": waits.parameters["period"]}
    return waits.parameters


def _phrase(state: TimedState, waits: Renewal | None) -> Phrase:
    names: dict[str, Blank] = {"state": str(state.state), "target": str(state.target)}
    stay = Phrase("waits.in_state" if state.target is None else "waits.until_state", names)
    if waits is None:
        return Phrase("selection.endless", {"stay": stay})
    kind = "fixed" if isinstance(waits, Periodic) else waits.label
    blanks: dict[str, Blank] = {
        "stay": stay,
        "waits": Phrase(f"waits.{kind}", {"name": waits.distribution_name}),
        "settings": Settings(_settings(waits)),
    }
    return Phrase("selection.timed", blanks)
