"""Executors carry out the sweeps and lists of events that a driver hands them.

Arrays have a leading axis of realizations.
"""

from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax
from jax import Array

from jaxca import cells
from jaxca._support.faults import Fault
from jaxca.cells import Cells, Tree
from jaxca.engines.base import Problem, count_occupied, none_could_change
from jaxca.initial import Initial
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventProcess, StepKeys
from jaxca.spaces.base import Reader
from jaxca.transitions.destinations import Vacancies
from jaxca.transitions.transition import Decision, Event, Transition
from jaxca.transitions.writing import Change


class Executor(eqx.Module):
    transition: Transition
    on_cpu: bool = eqx.field(static=True)

    @staticmethod
    def obstacle(problem: Problem) -> str | None:
        """Why it cannot run the problem, or None if it can."""
        return None

    @staticmethod
    def stays_packed(problem: Problem) -> bool:
        """Whether whole steps run and are measured without ever giving a site a byte."""
        return False

    @property
    def rounds_per_check(self) -> int:
        # On an accelerator each test of a loop's end waits for the host, so do several rounds.
        return 1 if self.on_cpu else 4

    def has_short_steps(self, process: BlockSequential) -> bool:
        """Whether a sweep may take less time than a wait for the host."""
        return process.simultaneous and not self.on_cpu

    def expected_rounds(self, process: BlockSequential) -> int:
        """How many rounds of a sweep to run before the first test. No result depends on it."""
        # Life under a shuffle mostly settles within 16, in a batch that fills an accelerator.
        return 16 if process.uniformly_shuffled and not self.on_cpu else 0

    @property
    def sums_are_deterministic(self) -> bool:
        """Whether one program adds floats in the same order each time that it runs."""
        return self.on_cpu

    @property
    def devices(self) -> int:
        """How many devices hold one realization."""
        return 1

    @property
    def cache_sites(self) -> int:
        """How many sites a batch should have on a CPU."""
        return 1 << 17

    def bytes_per_site(self, process: EventProcess) -> float:
        """A generous estimate of the working memory of one realization."""
        rule_info = self.transition.rule_info
        fields = len(cells.by_name(self.transition.blank)) - 1
        extras = 8 * rule_info.stochastic + 32 * fields + 128 * rule_info.moves
        return extras + (16 if process.synchronous else 48 + 2 * len(rule_info.footprint or ()))

    def load(self, states: Cells) -> Cells:
        """Flat states in the executor's own layout."""
        return states

    def unload(self, layout: Cells) -> Cells:
        return layout

    def makes_start(self, initial: Initial) -> bool:
        return False

    def make_start(self, initial: Initial, keys: Array) -> Cells:
        raise NotImplementedError

    def replicated(self, arrays: Tree) -> Tree:
        """Arrays that each of the executor's devices holds whole."""
        return arrays

    @abstractmethod
    def sweep(
        self, layout: Cells, process: BlockSequential, step_keys: StepKeys
    ) -> tuple[Cells, Fault | None]:
        """One sweep of a rule that writes only its own site: the states, and the first faults."""

    def repeat(
        self, layout: Cells, process: BlockSequential, first: StepKeys, steps: Array
    ) -> Cells | None:
        """The states after many steps, or None if the executor has no quicker way than `sweep`."""
        return None

    @property
    def counted_steps(self) -> int:
        """The most steps that `repeat_counting` takes. It is 0 if the executor has no such way."""
        return 0

    def repeat_counting(
        self, layout: Cells, process: BlockSequential, first: StepKeys, steps: Array
    ) -> tuple[Cells, Array]:
        """What `repeat` gives, and along a first axis what `occupied` would after each step."""
        raise NotImplementedError

    def unequal_links(self, layout: Cells) -> Array | None:
        """As a `PreparedEngine` gives them."""
        return None

    def occupied(self, layout: Cells) -> Array:
        """For each run, some numbers that add up to that of the sites not in state 0."""
        return count_occupied(layout)

    def absorbed(self, layout: Cells, eligible: Array | None) -> Array:
        """Whether no site that can act could change."""
        return none_could_change(self.transition, self.unload(layout), eligible)

    def decide(self, seen: Reader, event: Event, vacancies: Vacancies | None = None) -> Decision:
        """What one site decides."""
        transition, site = self.transition, event.site
        neighbors = transition.space.neighbors(site, seen, transition.rule.reach)
        return transition.decide(seen(site), neighbors, event, vacancies)


class ListExecutor(Executor):
    """An executor that can also run a list of events, and a turn of several sites."""

    largest_chunk: eqx.AbstractClassVar[int]

    @property
    def chunk(self) -> int:
        """How many events to draw at a time: an even number."""
        # A little over N, so that one chunk nearly always holds a time unit of rate-1 clocks.
        size = self.transition.space.size
        return min(size + 4 * int(size**0.5), self.largest_chunk) // 2 * 2

    @abstractmethod
    def run_list(self, states: Cells, events: Event, counts: Array) -> tuple[Cells, Change]:
        """The states after the first `counts` events, and what each of those did."""

    def run_unlogged(self, states: Cells, events: Event, counts: Array) -> Cells:
        """The states alone, for a rule that cannot have a fault."""
        return self.run_list(states, events, counts)[0]

    def each_lane(self, function: Callable[[Event], Decision], turn: Event) -> Decision:
        return jax.vmap(function)(turn)
