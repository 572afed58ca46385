"""What every engine offers. Arrays have a leading axis of realizations."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca.engines.xla import lattice
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventProcess, StepKeys
from jaxca.spaces.base import Reader
from jaxca.transitions.destinations import Vacancies
from jaxca.transitions.transition import Decision, Event, Transition
from jaxca.transitions.writing import Change


class Engine(eqx.Module):
    name: eqx.AbstractClassVar[str]

    transition: Transition
    on_cpu: bool = eqx.field(static=True)

    @property
    def rounds_per_check(self) -> int:
        # On an accelerator each test of a loop's end waits for the host, so do several rounds.
        return 1 if self.on_cpu else 4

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
        rule_info, fields = self.transition.rule_info, len(self.transition.rule.fields)
        plain = (
            isinstance(process, BlockSequential) and process.simultaneous and process.share is None
        )
        extras = 8 * rule_info.stochastic + 32 * fields + 128 * rule_info.moves
        return extras + (16 if plain else 48 + 2 * len(rule_info.footprint or ()))

    def load(self, states: Any) -> Any:
        """Flat states in the engine's own layout."""
        return states

    def unload(self, layout: Any) -> Any:
        return layout

    def everywhere(self, arrays: Any) -> Any:
        """Arrays that each of the engine's devices holds whole."""
        return arrays

    @abstractmethod
    def sweep(self, layout: Any, process: BlockSequential, step_keys: StepKeys) -> Any:
        """The states after one step of a sweep, for a rule that writes only its own site."""

    def repeat(self, layout: Any, process: BlockSequential, steps: Array) -> Any:
        """The states after many steps, or None if the engine has no quicker way than `sweep`."""
        return None

    def occupied(self, layout: Any) -> Array:
        """For each run, some numbers that add up to that of the sites not in state 0."""
        return jnp.sum(cells.state_of(layout) != 0, axis=1, dtype=jnp.uint32, keepdims=True)

    def fault(self, layout: Any) -> Array:
        """One of `faults`, or 0."""
        return jnp.minimum(jnp.min(cells.state_of(layout)).astype(jnp.int32), 0)

    def absorbed(self, layout: Any, eligible: Array | None) -> Array:
        """Whether no site that can act could change."""

        def one(state: Any) -> Array:
            live = lattice.survey(
                self.transition.could_change, self.transition, state, jnp.int32(0)
            )
            return ~jnp.any(live if eligible is None else live & eligible)

        return jax.vmap(one)(self.unload(layout))

    def sweep_events(self, process: BlockSequential, step_keys: StepKeys) -> Event:
        """One realization's event for each site."""
        sites = jnp.arange(process.size, dtype=jnp.int32)
        return self.transition.make_events(
            step_keys,
            sites,
            step_keys.words(process.size),
            lambda: process.ticks_by_site(step_keys),
        )

    def decide(self, seen: Reader, event: Event, vacancies: Vacancies | None = None) -> Decision:
        """What one site decides."""
        transition, site = self.transition, event.site
        neighbors = transition.space.neighbors(site, seen, transition.rule.reach)
        return transition.decide(seen(site), neighbors, event, vacancies)


class ListEngine(Engine):
    """An engine that can also run a list of events, and a turn of several sites."""

    largest_chunk: eqx.AbstractClassVar[int]

    @property
    def chunk(self) -> int:
        """How many events to draw at a time: an even number."""
        # A little over N, so that one chunk nearly always holds a time unit of rate-1 clocks.
        size = self.transition.space.size
        return min(size + 4 * int(size**0.5), self.largest_chunk) // 2 * 2

    @abstractmethod
    def run_list(self, states: Any, events: Event, counts: Array) -> tuple[Any, Change]:
        """The states after the first `counts` events, and what each of those did."""

    def each_lane(self, function: Callable[[Event], Decision], turn: Event) -> Decision:
        return jax.vmap(function)(turn)
