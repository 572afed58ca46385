"""Exact continuous time at a rule's rates. The two schedules give the same distribution.

A rule that gives probabilities runs as under rate-1 Poisson clocks.
"""

import dataclasses
from fractions import Fraction

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.errors import InputError, NotSupportedError
from jaxca.schedules.base import Schedule
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.populations import AgentProcess, poisson_clocks
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.schedules.selection import Poisson
from jaxca.spaces import Space, WellMixed
from jaxca.spaces.labels import replaced

# The time of a run grows with the square of the size, and here it is already seconds.
MOST_MIXED_SITES = 10_000


class Gillespie(Schedule):
    """Draw the next change from the current rates. No event is idle."""

    name = "gillespie"
    #: A guess at a site's rate, which only sizes buffers.
    typical_rate: float = eqx.field(static=True, default=1.0, repr=False, kw_only=True)

    def describe(self) -> str:
        return (
            "Changes happen one at a time in continuous time, at the rates of the current state, "
            "by Gillespie's direct method."
        )

    def for_rates(self, bound: ArrayLike | None) -> Schedule:
        unknown = bound is None or checks.is_traced(bound)
        return self if unknown else replaced(self, typical_rate=float(np.asarray(bound)))

    def event_process(self, space: Space) -> DirectMethod:
        if isinstance(space, WellMixed) and space.size > MOST_MIXED_SITES:
            raise NotSupportedError(
                "In a well-mixed population each change alters every rate, so gillespie takes at "
                f"most {MOST_MIXED_SITES:,} sites, not {space.size:,}. Use thinning, which "
                "samples the same process with events whose cost does not grow with the size."
            )
        return DirectMethod(space.size, self.clock(space).length)

    def agent_process(self, patches: Space | None) -> AgentProcess:
        # A behaviour has no rates of its own, and so acts at the rate 1, as such a rule does.
        return poisson_clocks(1)

    def clock(self, space: Space) -> Clock:
        return Clock(Fraction(1), Fraction(1 << 30), space.size * self.typical_rate)


class Thinning(Schedule):
    """Offer each site events at the rate `bound`, and keep each in proportion to the site's rate.

    The bound is the rule's own unless one is given here.
    """

    name = "thinning"
    _traceable = True
    bound: np.ndarray | Array | None

    def __init__(self, bound: float | None = None) -> None:
        self.bound = None if bound is None else checks.parameter("bound", bound, 1e-30)

    def describe(self) -> str:
        return (
            f"Every site is offered events by a Poisson clock of rate {checks.show(self._rate)}, "
            "and takes one with the probability of its current rate over that."
        )

    def for_rates(self, bound: ArrayLike | None) -> Schedule:
        if self.bound is not None:
            return self
        if bound is None:
            raise InputError(
                "Thinning needs a bound on a site's total rate. Give one to the rule or to "
                "Thinning(bound), or use gillespie."
            )
        # Any larger bound gives the same distribution, and a clock needs some rate.
        return self.at_bound(max(float(checks.numbers("The rule's bound", bound)), 1e-4))

    def with_headroom(self, rule_bound: ArrayLike | None, factor: float) -> Schedule:
        bound = rule_bound if self.bound is None else self.bound
        if bound is None:
            return self
        if checks.is_traced(bound):
            return self.at_bound(jnp.maximum(jnp.float32(bound), 1e-4) * np.float32(factor))
        return self.at_bound(np.maximum(np.asarray(bound, np.float32), 1e-4) * np.float32(factor))

    def at_bound(self, bound: ArrayLike) -> "Thinning":
        return replaced(self, bound=checks.parameter("bound", bound, 1e-30))

    def event_process(self, space: Space) -> RandomSequential:
        draws = Poisson(self._rate).event_process(space)
        return dataclasses.replace(draws, thinned_from=np.array(self._rate, np.float32))

    def agent_process(self, patches: Space | None) -> AgentProcess:
        # The bound changes only how many events are offered and passed over.
        return poisson_clocks(1)

    def clock(self, space: Space) -> Clock:
        return Poisson(self._rate).clock(space)

    @property
    def _rate(self) -> float | np.ndarray | Array:
        return 1.0 if self.bound is None else self.bound
