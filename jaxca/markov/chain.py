"""`exact`: a small model under one schedule, as a Markov chain over all its configurations."""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxca import observables, schedules
from jaxca._support import caching, checks
from jaxca.engines.base import count_occupied
from jaxca.errors import InputError, NotSupportedError
from jaxca.markov import building, staged, steps
from jaxca.markov.attractors import Attractors
from jaxca.markov.classes import Closed, closed_classes, reach, shortest_period
from jaxca.markov.steps import Passage
from jaxca.markov.table import OutcomeTable
from jaxca.markov.visits import expected_visits
from jaxca.model import Model
from jaxca.observables import Frame, Observable
from jaxca.observables.base import MoveSum
from jaxca.observables.names import Observed
from jaxca.observables.running import Accumulators
from jaxca.simulation.planning import Analysis, analyze, check_model
from jaxca.simulation.program import measuring
from jaxca.transitions.transition import Transition

if TYPE_CHECKING:
    import xarray as xr

_ROWS_A_CALL = 4096


def exact(model: Model, schedule: str | schedules.Schedule) -> "Chain":
    """Solve a small model with no sampling, or refuse at once if it is too large.

    The result gives distributions, means and variances at any time, attractors and their basins,
    absorption and stationary distributions. Each is worked out when it is first asked for.
    """
    return chain_of(OutcomeTable(check_model(model, "exact")), schedule)


def chain_of(table: OutcomeTable, schedule: str | schedules.Schedule) -> "Chain":
    """`exact`, for a table that several schedules share."""
    model = table.model
    return (StagedChain if model.rule.stage_names else Chain)(table, analyze(model, schedule))


class Chain:
    """What `exact` gives. `time=math.inf` is the long-run average over the ends of steps.

    A distribution is a DataArray along `configuration`, with labels such as "01" and "010/011".
    """

    def __init__(self, table: OutcomeTable, planned: Analysis) -> None:
        self.table = table
        self.plan = planned
        try:
            self.events = planned.event_distribution()
        except NotSupportedError as error:
            raise NotSupportedError(
                f"exact cannot solve a model under {planned.schedule.name}. {error} Use simulate."
            ) from error
        building.check_size(table, self.events)
        self._latest: tuple[Fraction, Passage] | None = None

    def __repr__(self) -> str:
        model, size = self.table.model.descriptions()["model"], self.table.size
        return (
            f"The exact chain of {model}, under {self.plan.schedule.name}: {size:,} configurations"
        )

    @property
    def configurations(self) -> np.ndarray:
        """All of them, in the order of every distribution, each in the shape of the space."""
        return self.table.shaped(np.arange(self.table.size))

    def distribution(self, time: float) -> "xr.DataArray":
        """The probability of each configuration."""
        return self._labelled(self.law(time), np.arange(self.table.size))

    def mean(self, observable: Observed, time: float) -> float | np.ndarray:
        """The expected value of an observable, by name or as a function of the state."""
        move_sum = self._observable(observable).as_move_sum(self.table.model.space)
        if move_sum is not None:
            return self._rate(move_sum, time) if move_sum.is_rate else self._total(move_sum, time)
        return np.tensordot(*self._possible(observable, time), 1)[()]

    def variance(self, observable: Observed, time: float) -> float | np.ndarray:
        """The variance of an observable between realizations."""
        distribution, values = self._possible(observable, time)
        return np.tensordot(distribution, (values - np.tensordot(distribution, values, 1)) ** 2, 1)[
            ()
        ]

    def fixed_points(self) -> np.ndarray:
        """The configurations in which no site could change, reached from the start or not."""
        return self.table.shaped(np.flatnonzero(self.resting))

    def cycles(self) -> list[np.ndarray]:
        """Each sequence of configurations that follow one another for certain, a step at a time.

        One of length 1 is a configuration that a whole step restores although it is not fixed.
        """
        return [self.table.shaped(numbers) for numbers in self.orbits]

    def attractors(self) -> Attractors:
        """The fixed points, cycles and complex attractors, each with its basins."""
        return self._attractors

    def absorption_probabilities(self) -> "xr.DataArray":
        """The probability of ending in each fixed point. What is left of 1 is never absorbed."""
        numbers = np.flatnonzero(self.resting)
        return self._labelled(self.absorption_law[numbers], numbers)

    def mean_absorption_time(self) -> float:
        """The mean time of the last change. It is infinite if a run may go on for ever."""
        resting, support = self._copied(self.resting), self.step.support
        if (self._reached & ~reach(support.backward, resting)).any():
            return math.inf
        return float(self.step.forward(self._visits, 1, ~resting).waited)

    def stationary_laws(self) -> list["xr.DataArray"]:
        """The stationary distribution of each closed class, fixed points first."""
        distributions = [self._labelled(np.ones(1), [n]) for n in np.flatnonzero(self.resting)]
        for closed in self._classes:
            distribution = self._merged(self._stationary(closed))
            distributions.append(
                self._labelled(distribution[distribution > 0], np.flatnonzero(distribution))
            )
        return distributions

    def law(self, time: float) -> np.ndarray:
        """`distribution`, as a plain array."""
        return self._merged(self._limit if time == math.inf else self._at(time).distribution)

    def values(self, observable: Observed) -> np.ndarray:
        """An observable's value in each configuration."""
        item, states = self._observable(observable), self.table.configurations
        if item.follows_history:
            raise NotSupportedError(
                "That observable depends on the whole history of a run. exact gives what depends "
                "on the configuration, and the mean of moves and current."
            )
        size = min(len(states), _ROWS_A_CALL)
        parts = [
            _measure(
                self.plan.transition,
                item,
                jax.numpy.asarray(states.take(np.arange(first, first + size), 0, mode="clip")),
            )
            for first in range(0, len(states), size)
        ]
        measured = jax.tree.map(lambda *rows: np.concatenate(rows)[None, : len(states)], *parts)
        return item.finish(measured, Frame(self.table.model.space, np.ones((1, 1)), 1.0))[0] * 1.0

    @cached_property
    def step(self) -> steps.Step:
        return building.build(self.table, self.events)

    @cached_property
    def resting(self) -> np.ndarray:
        """Which configurations are fixed points."""
        active = building.can_act(self.table, self.events)
        return ~np.any(active & [found.rate.any(1) for found in self.table.outcomes], axis=0)

    @cached_property
    def orbits(self) -> list[np.ndarray]:
        """`cycles`, as numbers of configurations."""
        orbits = {shortest_period(c.states % self.table.size) for c in self._classes if c.certain}
        return [np.array(orbit) for orbit in sorted(orbits)]

    @cached_property
    def absorption_law(self) -> np.ndarray:
        return self._merged(self._entry) * self.resting

    @property
    def reachable(self) -> np.ndarray:
        """Which configurations a step can end in, from the start."""
        return self._merged(self._reached) > 0

    @cached_property
    def _attractors(self) -> Attractors:
        step, name = self.step.assembled, self.plan.schedule.name
        return Attractors(self.table, step, self.resting, lambda: self._start, name)

    @cached_property
    def _reached(self) -> np.ndarray:
        return reach(
            lambda indicator: self.step.support.forward(indicator).distribution, self._start > 0
        )

    @cached_property
    def _start(self) -> np.ndarray:
        model = self.table.model
        distribution = model.initial.probabilities(
            self.table.configurations, model.space, self.table.states
        )
        return self.step.copied(distribution)

    @cached_property
    def _classes(self) -> list[Closed]:
        return closed_classes(self.step, self._copied(self.resting))

    @cached_property
    def _transient(self) -> np.ndarray:
        transient = ~self._copied(self.resting)
        for closed in self._classes:
            transient[closed.states] = False
        return transient

    @cached_property
    def _visits(self) -> np.ndarray:
        return expected_visits(self.step, self._transient & self._reached, self._start)

    @cached_property
    def _entry(self) -> np.ndarray:
        """Where the chain first enters a closed class."""
        return (self._start + self.step.forward(self._visits).distribution) * ~self._transient

    @cached_property
    def _limit(self) -> np.ndarray:
        distribution = self._entry * self._copied(self.resting)
        for closed in self._classes:
            if weight := self._entry[closed.states].sum():
                distribution += weight * self._stationary(closed)
        return distribution

    def _stationary(self, closed: Closed) -> np.ndarray:
        distribution = np.zeros(self.step.size)
        distribution[closed.states] = 1
        if not closed.certain:
            # It is proportional to the visits between returns to one state, best a likely one.
            inside = distribution > 0
            anchor = np.arange(len(distribution)) == np.argmax(
                self.step.advance(distribution, Fraction(4)).distribution
            )
            after = self.step.forward(anchor * 1.0).distribution
            distribution = anchor + expected_visits(self.step, inside & ~anchor, after)
        return distribution / distribution.sum()

    def _at(self, time: float) -> Passage:
        end = checks.rational(checks.parameter("time", time, 0))
        # Curves are asked for in order, so the last whole step is kept to go on from.
        begun, known = self._latest or (end + 1, None)
        if known is None or begun > end:
            begun, known = Fraction(0), Passage(self._start)
        whole = end if isinstance(self.step, steps.Clocked) else end - end % self.step.period
        distribution, moves, _ = self.step.advance(known.distribution, whole - begun)
        self._latest = whole, Passage(distribution, known.moves + moves)
        distribution, more, _ = self.step.advance(distribution, end - whole)
        return Passage(distribution, known.moves + moves + more)

    def _possible(self, observable: Observed, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities and values of the possible configurations. Others may have none."""
        distribution = self.law(time)
        return distribution[distribution > 0], self.values(observable)[distribution > 0]

    def _total(self, move_sum: MoveSum, time: float) -> float:
        if time != math.inf:
            return self._summed(move_sum, self._at(time))
        if self._summed(move_sum, self.step.forward(self._limit)):
            return math.inf
        return self._summed(move_sum, self.step.forward(self._visits))

    def _rate(self, move_sum: MoveSum, time: float) -> float:
        if time == math.inf:
            passage = self.step.forward(self._limit)
            time = float(self.step.period)
        else:
            passage = self._at(time)
        return self._summed(move_sum, passage) / (self.table.sites * time) if time else 0.0

    def _summed(self, move_sum: MoveSum, passage: Passage) -> float:
        # Before any site has acted the totals are a plain 0.
        totals = passage.moves + np.zeros(self.step.updates[0].moves.shape[1])
        return move_sum.total(totals[0], totals[1:])

    def _observable(self, observable: Observed) -> Observable:
        resolved = observables.resolve(observable, self.table.model)
        if len(resolved) != 1:
            raise InputError(f"Ask for one observable at a time, not {len(resolved)}.")
        ((name, item),) = resolved.items()
        return item.on(name, self.plan.transition)

    def _copied(self, values: np.ndarray) -> np.ndarray:
        """From configurations to states: a copy for each fixed order, or each step of a cycle."""
        return np.tile(values, self.step.size // self.table.size)

    def _merged(self, distribution: np.ndarray) -> np.ndarray:
        return distribution.reshape(-1, self.table.size).sum(0)

    def _labelled(
        self, distribution: np.ndarray, numbers: Iterable[int | np.integer]
    ) -> "xr.DataArray":
        import xarray as xr

        labels = np.array([self.table.label(number) for number in numbers], str)
        return xr.DataArray(distribution, {"configuration": labels}, name="probability")


class StagedChain(Chain):
    """That of a model with stages, whose step is a whole time unit."""

    def __init__(self, table: OutcomeTable, planned: Analysis) -> None:
        staged.check_size(table.size)
        self.table, self.plan, self._latest = table, planned, None
        self._stages = [Chain(OutcomeTable(stage.model), stage) for stage in planned.stages]

    @cached_property
    def step(self) -> steps.Step:
        return staged.step_of([stage.step for stage in self._stages], self.table.size)

    @cached_property
    def resting(self) -> np.ndarray:
        return np.all([stage.resting for stage in self._stages], axis=0)


@caching.jit
def _measure(transition: Transition, item: Observable, states: jax.Array) -> object:
    measure = measuring(transition, {"value": item}, Accumulators(), jax.numpy.int32(0))
    return jax.vmap(measure)(states, count_occupied(states), {})["value"]
