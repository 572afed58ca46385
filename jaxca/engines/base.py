"""The interface between the simulation and the engines that execute its events."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import cells
from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.cells import Cells, Tree
from jaxca.engines.batch import Batch, OpenStep
from jaxca.errors import NotSupportedError
from jaxca.initial import Initial
from jaxca.observables.running import Accumulators
from jaxca.schedules.delays import Delays
from jaxca.schedules.processes import EventProcess
from jaxca.transitions import lattice
from jaxca.transitions.transition import Event, Transition
from jaxca.transitions.writing import Rows

# The sites in a batch that fit the cache of a core, and those that fill an accelerator.
_CPU_SITES, _ACCELERATOR_SITES = 1 << 17, 1 << 27


class Problem(NamedTuple):
    """What an engine is asked to run, and what the caller needs from the run."""

    transition: Transition
    process: EventProcess
    delays: Delays | None
    initial: Initial
    on_cpu: bool
    #: What keeps the observables' running values. An engine passes all events to its `update`.
    accumulators: Accumulators = Accumulators()
    #: Whether the records need no more than the number of sites that are not in state 0.
    counts_only: bool = False
    stops_when_absorbed: bool = False
    #: Whether the caller stops each run at a condition of its own.
    stops_at_condition: bool = False
    #: Whether the time of every event is needed.
    timed: bool = False
    #: Whether the run is part of the caller's own function, where parameters may be traced.
    traced: bool = False
    #: Whether the caller holds the cells of one realization between steps, and may change them.
    stepwise: bool = False
    #: Whether the device is an NVIDIA GPU for which jaxca can make kernels.
    on_cuda: bool = False

    @property
    def memoryless(self) -> bool:
        """Whether, between steps, the cells are all that a run takes with it from its past."""
        return self.delays is None and self.process.memoryless

    @property
    def dependence(self) -> str | None:
        """Why the events must be found one after another, or None if a step can list them ahead."""
        rule_info = self.transition.rule_info
        if reason := self.process.dependence(rule_info.moves):
            return reason
        if self.delays:
            return "delayed events wait in one queue"
        if rule_info.moves_anywhere:
            return "a move to anywhere depends on every earlier one"
        return None


class Engine(ABC):
    """A way to execute events. Every engine gives the same runs as a plain loop would."""

    #: What results and messages call it.
    name: str

    @property
    def checkpoint_format(self) -> str:
        """Equal for engines whose batches mean the same wherever their arrays' shapes agree."""
        return self.name

    @abstractmethod
    def obstacle(self, problem: Problem) -> str | None:
        """Why this engine cannot run the problem, or None if it can."""

    @abstractmethod
    def prepare(self, problem: Problem) -> "PreparedEngine":
        """This engine made ready for a problem to which it has no obstacle."""

    def try_to_prepare(self, problem: Problem) -> "PreparedEngine | str":
        """What `prepare` gives, or the obstacle. Override it if the two share much work."""
        return self.obstacle(problem) or self.prepare(problem)

    def most_sites(self, problem: Problem) -> float:
        """The size of the largest space on which it can run such a problem."""
        return checks.INT32_MAX


class PreparedEngine(eqx.Module):
    """An engine that is ready for one problem. It starts batches of runs and advances them.

    Only `advance` has to be written. The methods that take arrays are pure, and are called under
    `jit` and `vmap`. Arrays have a leading axis of runs, and a tick is two 32-bit words: its whole
    part and its fraction.
    """

    # A subclass gives these two as fields or as properties, which mypy allows only of a property.
    if TYPE_CHECKING:

        @property
        def transition(self) -> Transition: ...

        @property
        def process(self) -> EventProcess: ...

    else:
        transition: eqx.AbstractVar[Transition]
        process: eqx.AbstractVar[EventProcess]

    # Starting a batch

    def load(self, states: Cells) -> Cells:
        """Cells with the axes (run, site), in the engine's own layout."""
        return states

    def makes_start(self, initial: Initial) -> bool:
        """Whether `make_start` should take the place of sampling the cells and loading them."""
        return False

    def make_start(self, initial: Initial, keys: Array) -> Cells:
        """The layout at time 0, from each run's keys for its start."""
        raise NotImplementedError

    def start(self, batch: Batch) -> Batch:
        """A batch at time 0, with any memory that the engine carries from step to step.

        If the problem is memoryless, this may also get a batch that has taken some steps.
        """
        return batch

    # Advancing it to a time

    @abstractmethod
    def advance(self, batch: Batch, tick: Array | None = None) -> Batch:
        """Run the next step, or only its events at or before `tick`, and add 1 to `batch.step`.

        This keeps the batch's accumulators and its ending up to date, and gives any fault of a
        decision to `batch.noting`. If it spends the batch's budget, the step may be unfinished,
        and the caller drops the result.
        """

    def advance_to(self, batch: Batch, step: Array) -> Batch:
        """Run whole steps up to this one, or until every run has ended or the budget is spent."""

        def unfinished(batch: Batch) -> Array:
            return (batch.step < step) & jnp.any(batch.running) & batch.within_budget

        return lax.while_loop(unfinished, lambda runs: self.advance(runs), batch)

    @property
    def has_short_steps(self) -> bool:
        """Whether a step may take less time than a test of a loop's end, which waits for a host."""
        return False

    @property
    def stops_runs_singly(self) -> bool:
        """Whether `advance` heeds the `stop` and `last_ticks` of a batch, as `stop_when` needs."""
        return False

    @property
    def counted_steps(self) -> int:
        """The most steps that `advance_counting` takes. It is 0 if the engine has no such way."""
        return 0

    def advance_counting(self, batch: Batch, step: Array) -> tuple[Batch, Array]:
        """`advance_to` for runs that neither end nor accumulate, and `occupied` after each step.

        It is for an engine whose steps are so short that leaving its loop would slow it.
        """
        raise NotImplementedError

    # Advancing it for a budget of events

    @property
    def takes_budget(self) -> bool:
        """Whether it counts its events against a batch's budget, and can pause inside a step."""
        return False

    def begin_step(self, batch: Batch, tick: Array | None) -> OpenStep:
        """The beginning of what `advance` would do, for taking it in several calls."""
        raise self._lacks("pause inside a step")

    def continue_step(self, before: Batch, step: OpenStep) -> OpenStep:
        """Go on until `step.batch` has spent its budget. `before` is what `begin_step` got."""
        raise self._lacks("pause inside a step")

    def log_events(self, step: OpenStep) -> tuple[OpenStep, Rows]:
        """Go on for as many events as the engine likes, and give their log."""
        raise self._lacks("log its events")

    def end_step(self, step: OpenStep) -> Batch:
        """What `advance` would have given, once no run of the step is unfinished."""
        raise self._lacks("pause inside a step")

    # Looking at a batch

    def unload(self, layout: Cells) -> Cells:
        """The inverse of `load`."""
        return layout

    def occupied(self, layout: Cells) -> Array:
        """For each run, some numbers that add up to that of the sites not in state 0."""
        return count_occupied(self.unload(layout))

    def unequal_links(self, layout: Cells) -> Array | None:
        """For each run, how many pairs of a site and a neighbour differ in their states.

        It is None unless the layout gives that more quickly than the cells do.
        """
        return None

    def absorbed(self, batch: Batch) -> Array:
        """For each run, whether nothing could change any more."""
        eligible = self.process.eligible_sites
        return none_could_change(self.transition, self.unload(batch.layout), eligible)

    def ending_ticks(
        self, batch: Batch, steps: np.ndarray, positions: np.ndarray, clock: Clock
    ) -> Array | np.ndarray:
        """The ticks of the positions in an `Ending`, if the engine measures those otherwise."""
        return positions

    # For gradients

    @property
    def scores_selection(self) -> bool:
        """Whether its logs have `picks`, from which follows a gradient in the chance to act."""
        return False

    def written_by(self, states: Cells, events: Event, counts: Array) -> Cells:
        """What each of the first `counts` of these events would write, taken in order."""
        raise self._lacks("give what each event writes, which pathwise gradients need")

    # What a batch costs, and where it lies

    @property
    def devices(self) -> int:
        """How many devices hold one realization."""
        return 1

    def replicated(self, arrays: Tree) -> Tree:
        """Arrays that each of those devices holds whole."""
        return arrays

    def batch_sites(self, problem: Problem) -> int:
        """How many sites all the runs of a batch should have together."""
        return _CPU_SITES if problem.on_cpu else _ACCELERATOR_SITES

    def working_bytes(self, problem: Problem, splits_steps: bool) -> int:
        """A generous estimate for one run. With `splits_steps`, some records lie inside a step."""
        return self.process.size * 64 * len(cells.by_name(self.transition.blank))

    def _lacks(self, ability: str) -> NotSupportedError:
        return NotSupportedError(f"{type(self).__name__} cannot {ability}. Use engine='auto'.")


def count_occupied(states: Cells) -> Array:
    return jnp.sum(cells.state_of(states) != 0, axis=1, dtype=jnp.uint32, keepdims=True)


def none_could_change(transition: Transition, states: Cells, eligible: Array | None) -> Array:
    """For each run, whether no site that can act could change."""

    def one(state: Cells) -> Array:
        live = lattice.survey(transition.could_change, transition, state, jnp.int32(0))
        return ~jnp.any(live if eligible is None else live & eligible)

    return jax.vmap(one)(states)
