"""Schedules that pick sites independently, so that some act twice before others act once."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from jaxca import checks
from jaxca.errors import InputError
from jaxca.schedules.base import Clock, Schedule, per_site
from jaxca.schedules.timetables import Draws
from jaxca.spaces import Space
from jaxca_kernels import poisson, sampling


class WithReplacement(Schedule):
    """A time unit is N draws of a site, uniform or in proportion to `weights`."""

    weights: Any
    random = True

    def __init__(self, weights: Any = None) -> None:
        self.weights = None if weights is None else _not_all_zero("weight", weights)

    @property
    def name(self) -> str:
        return "with-replacement" if self.weights is None else "weighted-replacement"

    def describe(self) -> str:
        law = "uniformly" if self.weights is None else f"by the weights {checks.show(self.weights)}"
        return (
            f"A time unit is as many events as there are sites. Each picks a site {law}, with "
            "replacement, and sees all earlier changes."
        )

    def timetable(self, space: Space) -> Draws:
        if self.weights is None:
            return Draws(space.size)
        return _weighted("The array of weights", self.weights, space)


class Poisson(Schedule):
    """Each site acts when its own Poisson clock rings. `rates` is one number, or one a site."""

    rates: Any
    random = True

    def __init__(self, rates: Any = 1.0) -> None:
        self.rates = _not_all_zero("rate", rates)

    @property
    def name(self) -> str:
        if self.rates.ndim:
            return "poisson-per-site"
        return "poisson" if self.rates == 1 else f"poisson:{checks.show(self.rates)}"

    def describe(self) -> str:
        return (
            f"Every site has an independent Poisson clock of rate {checks.show(self.rates)}, acts "
            "when it rings, and sees all earlier changes."
        )

    def timetable(self, space: Space) -> Draws:
        # Together the clocks are one Poisson process, whose points pick sites by their rates.
        end = np.array(divmod(math.floor(self.clock(space).ticks * 2**32), 2**32), np.uint32)
        if self.rates.ndim:
            return _weighted("The array of rates", self.rates, space, end)
        return Draws(space.size, end=end)

    def clock(self, space: Space) -> Clock:
        rates = checks.numbers("The rates", self.rates)
        total = float(rates.sum()) * (1 if rates.ndim else space.size)
        most = poisson.MAX_CELLS * poisson.CELL_MEAN
        if not 1e-4 <= total < most:
            raise InputError(
                f"The rates add up to {total:g} events per time unit, outside the range 0.0001 to "
                f"{most:,}. Rescale the rates and the time."
            )
        return Clock(Fraction(1), Fraction(total) / poisson.CELL_MEAN, total)


def _not_all_zero(kind: str, values: Any) -> np.ndarray:
    array = checks.numbers(f"A {kind}", values, 0)
    if not array.any():
        raise InputError(f"At least one {kind} must be above 0, or no site would ever act.")
    return array


def _weighted(name: str, weights: Any, space: Space, end: np.ndarray | None = None) -> Draws:
    weights = per_site(name, checks.numbers(name, weights), space)
    return Draws(space.size, sampling.alias_table(weights), weights > 0, end)
