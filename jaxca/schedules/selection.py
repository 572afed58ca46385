"""Schedules that pick sites independently, so that some act twice before others act once."""

from collections.abc import Callable
from fractions import Fraction
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks, user_code
from jaxca._support.clock import Clock
from jaxca.errors import InputError, NotSupportedError
from jaxca.parameters import Forcing, ParameterLike, Series, keeping_labels
from jaxca.schedules import populations
from jaxca.schedules.acceptance import Acceptance, FunctionOfTime
from jaxca.schedules.attributes import Attribute, AttributeLike, Conflicts
from jaxca.schedules.base import Schedule, two_sets_of_clocks
from jaxca.schedules.description import Description, Phrase
from jaxca.schedules.intensities import RATES, WEIGHTS, Intensity
from jaxca.schedules.populations import AgentDraws, AgentProcess
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.spaces import Space
from jaxca.spaces.labels import replaced
from jaxca_kernels import poisson, sampling


class WithReplacement(Schedule):
    """A time unit is N draws of a site, uniform or in proportion to `weights`."""

    weights: np.ndarray | None
    _traceable = True

    def __init__(self, weights: ParameterLike | None = None) -> None:
        self.weights = None if weights is None else _by_site("weight", weights)

    @property
    def name(self) -> str:
        return "with-replacement" if self.weights is None else "weighted-replacement"

    def describe(self) -> str:
        how = "uniformly" if self.weights is None else f"by the weights {checks.show(self.weights)}"
        return (
            f"A time unit is as many events as there are sites. Each picks a site {how}, with "
            "replacement, and sees all earlier changes."
        )

    def event_process(self, space: Space) -> RandomSequential:
        length = self.clock(space).length
        if self.weights is None:
            return RandomSequential(space.size, length)
        table, eligible = _alias("weights", self.weights, space)
        return RandomSequential(space.size, length, table, eligible, weights=self.weights)

    def agent_process(self, patches: Space | None) -> AgentProcess:
        if self.weights is not None:
            raise populations.by_site("A weight for each site")
        return AgentDraws("random", Conflicts())

    def checked(self) -> Schedule:
        return replaced(self, weights=WithReplacement(self.weights).weights)

    def differentiable(self) -> dict[str, Intensity]:
        return {"weights": WEIGHTS}


class Poisson(Schedule):
    """Each site acts when its own Poisson clock fires. `rates` is one number, or one a site.

    The rate may be multiplied by `by`, an attribute of the agent ("state", a field or
    `function(cell)`), and by `over_time`, a Series or `function(time)`. The product of the two must
    stay within `bound`, which a Series alone does not need.
    """

    rates: np.ndarray
    by: Attribute | None
    over_time: Series | Callable[[Array], ArrayLike] | None
    bound: np.ndarray | None

    def __init__(
        self,
        rates: ParameterLike = 1.0,
        *,
        by: AttributeLike | None = None,
        over_time: Series | Callable[[Array], ArrayLike] | None = None,
        bound: ArrayLike | None = None,
    ) -> None:
        if isinstance(rates, Series) and over_time is None:
            over_time = rates
            rates = 1.0
        self.rates = _by_site("rate", rates)
        self.by = None if by is None else Attribute(by)
        self.over_time = over_time
        if isinstance(over_time, Series):
            highest = _not_all_zero("rate", over_time.values).max()
            bound = highest if by is None and bound is None else bound
        elif over_time is not None and not callable(over_time):
            raise InputError(f"over_time is a Series or a function of time, not {over_time!r}.")
        if (bound is None) != (by is None and over_time is None):
            raise InputError("A rate that varies by= an attribute or over_time= needs a bound=.")
        self.bound = None if bound is None else checks.parameter("bound", bound, 1e-30)

    @property
    def name(self) -> str:
        if self.bound is not None:
            return "poisson-varying"
        if self.rates.ndim:
            return "poisson-per-site"
        return f"poisson:{checks.show(self.rates)}".removesuffix(":1")

    def describe(self) -> str:
        factors = [checks.show(self.rates), *([self.by.describe()] if self.by else [])]
        if isinstance(self.over_time, Series):
            factors.append(self.over_time.describe())
        elif self.over_time:
            factors.append(f"{user_code.name_of(self.over_time)}(time)")
        # Sweep stores identify their schedule by a digest of these words, so they must stay.
        return (
            f"Every site has an independent Poisson clock of rate {' x '.join(factors)}, acts when "
            "it rings, and sees all earlier changes."
        )

    def for_rates(self, bound: ArrayLike | None) -> Schedule:
        raise two_sets_of_clocks(self)

    def checked(self) -> Schedule:
        return replaced(self, rates=Poisson(self.rates).rates)

    def differentiable(self) -> dict[str, Intensity]:
        return {"rates": RATES}

    def check_differentiable(self) -> None:
        super().check_differentiable()
        if self.bound is not None:
            raise NotSupportedError(
                "The rates of clocks that vary by= an attribute or over_time= have no gradient."
            )

    @property
    def _traceable(self) -> bool:
        return self.by is None and self.over_time is None

    def event_process(self, space: Space) -> RandomSequential:
        # Together the clocks are one Poisson process, whose points pick sites by their rates.
        clock = self.clock(space)
        over_time: Forcing | FunctionOfTime | None = None
        if isinstance(self.over_time, Series):
            over_time = Forcing(self.over_time, clock)
        elif self.over_time is not None:
            over_time = FunctionOfTime(self.over_time, clock)
        acceptance = None if self.bound is None else Acceptance(self.by, over_time, self.bound)
        table, eligible = _alias("rates", self.rates, space) if self.rates.ndim else (None, None)
        return RandomSequential(
            space.size,
            clock.length,
            table,
            eligible,
            at_poisson_points=True,
            acceptance=acceptance,
            weights=self.rates,
        )

    def agent_process(self, patches: Space | None) -> AgentProcess:
        if self.rates.ndim:
            raise populations.by_site("A rate for each site")
        if self.bound is not None:
            raise NotSupportedError(
                "The Poisson clocks of an agent model have one constant rate. For rates that vary, "
                "let each agent schedule its next event after rng.exponential(1 / rate)."
            )
        return populations.poisson_clocks(self.rates)

    def clock(self, space: Space) -> Clock:
        rates = space.at_sites(checks.numbers("The rates", self.rates))
        total = float(rates.sum()) * (1 if rates.ndim else space.size)
        total *= 1 if self.bound is None else float(checks.numbers("The bound", self.bound))
        most = poisson.MAX_CELLS * poisson.CELL_MEAN
        if not 1e-4 <= total < most:
            raise NotSupportedError(
                f"The rates add up to {total:g} events per time unit, outside the range 0.0001 to "
                f"{most:,}. Rescale the rates and the time."
            )
        return Clock(Fraction(1), Fraction(total) / poisson.CELL_MEAN, total)

    def _refined(self, described: Description, space: Space) -> Description:
        factors = [self.by.describe()] if self.by else []
        if isinstance(self.over_time, Series):
            factors.append(self.over_time.describe())
        elif self.over_time is not None:
            factors.append(f"{user_code.name_of(self.over_time)}(t)")
            described = described._replace(code=(self.over_time,))
        if not factors:
            return described
        multiplied = Phrase("selection.factors", {"factors": factors})
        return described._replace(selection=(described.selection[0], multiplied))


def _by_site(kind: str, values: ParameterLike) -> np.ndarray:
    """Values by label are a PerSite, until `Schedule.on` puts them in the order of the sites."""
    return cast(np.ndarray, keeping_labels(_not_all_zero, kind, values))


def _not_all_zero(kind: str, values: ArrayLike) -> np.ndarray | Array:
    if checks.is_traced(values):
        return jnp.asarray(values)
    array = checks.numbers(f"A {kind}", values, 0)
    if not array.any():
        raise InputError(f"At least one {kind} must be above 0, or no site would ever act.")
    return array


def _alias(
    kind: str, weights: np.ndarray, space: Space
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The alias table, and which sites it can give."""
    name = f"The array of {kind}"
    weights = space.per_site(name, checks.numbers(name, weights))
    return sampling.alias_table(weights), weights > 0
