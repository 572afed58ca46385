"""Who acts next, one turn at a time, for one run. A turn is the sites that act together."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxca import cells
from jaxca._support import faults
from jaxca.cells import Cells
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.processes import EventOrder, StepKeys
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.schedules.renewal import RenewalProcess
from jaxca.spaces.base import DependencyGraph
from jaxca.transitions.transition import is_too_fast
from jaxca.transitions.writing import Change
from jaxca_kernels import instants, trees, wide
from jaxca_kernels.threefry import WORD_ROUNDS, threefry, words_at
from jaxca_kernels.wide import Wide

#: The name of the vmapped axis of runs.
RUNS = "runs"

#: Gives the current total rate of each of some sites.
Rates = Callable[[Array], Array]
#: One of `faults`, or 0.
FaultCode = Array | int

#: A source's state within a step, and the part of it that lasts from step to step.
State = TypeVar("State")
Kept = TypeVar("Kept")


class Turn(NamedTuple):
    #: `instants.NEVER` if no turn is left.
    instant: Wide
    sites: Array
    active: Array
    #: Each lane's random words are those at `indices` of the steps `counters`.
    counters: Array
    indices: Array
    #: Where states have waiting times: whether the lane's event is a firing of its agent's clock.
    fired: Array | None = None

    def draw(self, key: Array) -> Array:
        return words_at(key, self.counters, self.indices)


class Progress(NamedTuple):
    """What has just happened: the turn was taken, an earlier one landed, or nothing did."""

    turn: Turn
    taken: Array
    happened: Array
    now: Wide
    sites: Array
    change: Change


class Source(eqx.Module, Generic[State, Kept]):
    @property
    def width(self) -> int:
        """The most sites in a turn."""
        return 1

    @abstractmethod
    def start(self, step_keys: StepKeys, rates: Rates, state: Cells) -> tuple[Kept, FaultCode]:
        """What is kept at time 0, and any fault."""

    @abstractmethod
    def open(self, kept: Kept, step_keys: StepKeys, rates: Rates) -> State: ...

    @abstractmethod
    def peek(self, state: State, step_keys: StepKeys) -> Turn: ...

    @abstractmethod
    def follow(
        self, state: State, step_keys: StepKeys, progress: Progress, touched: Array, rates: Rates
    ) -> tuple[State, FaultCode]:
        """The state after the progress, and any fault. The cells `touched` may look different."""

    @abstractmethod
    def close(self, state: State) -> Kept: ...

    def exposure(self, state: State, step_keys: StepKeys, until: Wide) -> tuple[Array, Array]:
        """The site and the weight of the score term for a wait, if the scorer counts waits."""
        raise NotImplementedError


class StepwiseSource(Source[State, None]):
    """A source that keeps nothing from one step to the next."""

    def start(self, step_keys: StepKeys, rates: Rates, state: Cells) -> tuple[None, FaultCode]:
        return None, 0

    def close(self, state: State) -> None:
        return None


# Checkpoints hold the arrays of these states in the order of their fields.
class BlockState(NamedTuple):
    acting: Array
    #: An agent is known by the site where it began the sweep. None unless events follow agents.
    agent_at: Array | None
    done: Array
    event_order: EventOrder
    site_of: Array | None


class RandomSiteState(NamedTuple):
    events: Array
    done: Array
    event_order: EventOrder


class RenewalState(NamedTuple):
    #: Each site's next firing: its instant, its tie-break and the site.
    tree: trees.Tree
    firings: Array


class DirectMethodState(NamedTuple):
    done: Array
    tree: trees.Tree
    streams: Array
    now: Wide


class AgentClocks(NamedTuple):
    #: For each site, the next firing of its agent's clock: its instant, its tie-break and the site.
    tree: trees.Tree
    #: How many clocks have been set at each site.
    settings: Array


ClocksState = tuple[DirectMethodState, AgentClocks]
KeptClocks = tuple[trees.Tree, AgentClocks]
SourceState = BlockState | RandomSiteState | RenewalState | DirectMethodState | ClocksState
SourceMemory = RenewalState | trees.Tree | KeptClocks | None


class BlockSource(StepwiseSource[BlockState]):
    process: BlockSequential
    largest_block: int = eqx.field(static=True)
    follows_agents: bool = eqx.field(static=True)

    def __init__(self, process: BlockSequential, moves: bool) -> None:
        self.process, self.follows_agents = process, moves and process.by_agent
        self.largest_block = process.largest_block()

    @property
    def width(self) -> int:
        return self.largest_block

    def open(self, kept: None, step_keys: StepKeys, rates: Rates) -> BlockState:
        sites = jnp.arange(self.process.size, dtype=jnp.int32) if self.follows_agents else None
        event_order, acting = self.process.event_order(step_keys), self.process.acting(step_keys)
        return BlockState(acting, sites, jnp.int32(0), event_order, sites)

    def peek(self, state: BlockState, step_keys: StepKeys) -> Turn:
        (order, ticks), done = state.event_order, state.done
        assert order is not None and isinstance(ticks, Array)
        places = done + jnp.arange(self.width, dtype=jnp.int32)
        agents, tick = order[places], ticks[done]
        instant = _if_any(done < len(order), step_keys, (tick, jnp.uint32(0)))
        sites = agents if state.site_of is None else state.site_of[agents]
        active = (places < tick.astype(jnp.int32)) & state.acting[agents]
        return Turn(instant, sites, active, step_keys.step, agents)

    def follow(
        self,
        state: BlockState,
        step_keys: StepKeys,
        progress: Progress,
        touched: Array,
        rates: Rates,
    ) -> tuple[BlockState, FaultCode]:
        done = jnp.where(progress.taken, progress.turn.instant[1].astype(jnp.int32), state.done)
        state = state._replace(done=done)
        if state.agent_at is not None:
            assert progress.change.moved is not None
            ends = jnp.stack([progress.sites, progress.change.others[0].site])
            agents, moved = state.agent_at[ends], progress.change.moved[None]
            state = state._replace(
                agent_at=cells.write(state.agent_at, ends[::-1], agents, moved),
                site_of=cells.write(state.site_of, agents, ends[::-1], moved),
            )
        return state, 0


class RandomSiteSource(StepwiseSource[RandomSiteState]):
    process: RandomSequential

    def open(self, kept: None, step_keys: StepKeys, rates: Rates) -> RandomSiteState:
        event_order, count = self.process.event_order(step_keys), self.process.count(step_keys)
        return RandomSiteState(count, jnp.int32(0), event_order)

    def peek(self, state: RandomSiteState, step_keys: StepKeys) -> Turn:
        done = state.done
        instant = _if_any(
            done < state.events, step_keys, self.process.ticks_of(state.event_order, done)
        )
        turn = Turn(instant, done[None], jnp.ones(1, bool), step_keys.step, done[None])
        return turn._replace(sites=self.process.sites(step_keys, turn.draw))

    def follow(
        self,
        state: RandomSiteState,
        step_keys: StepKeys,
        progress: Progress,
        touched: Array,
        rates: Rates,
    ) -> tuple[RandomSiteState, FaultCode]:
        return state._replace(done=state.done + progress.taken.astype(jnp.int32)), 0


class RenewalSource(Source[RenewalState, RenewalState]):
    process: RenewalProcess

    @property
    def width(self) -> int:
        return 1 if self.process.one_at_a_time else self.process.size

    def start(
        self, step_keys: StepKeys, rates: Rates, state: Cells
    ) -> tuple[RenewalState, FaultCode]:
        sites = jnp.arange(self.process.size, dtype=jnp.int32)
        firings = jnp.zeros_like(sites, jnp.uint32)
        entries, valid = self._next(step_keys, sites, firings, (jnp.uint32(0),) * 3)
        tree = trees.build(entries, trees.least, instants.NEVER[0])
        return RenewalState(tree, firings), jnp.where(valid.all(), 0, faults.BAD_WAIT)

    def open(self, kept: RenewalState, step_keys: StepKeys, rates: Rates) -> RenewalState:
        return kept

    def close(self, state: RenewalState) -> RenewalState:
        return state

    def peek(self, state: RenewalState, step_keys: StepKeys) -> Turn:
        tree, firings = state
        first = trees.root(tree, trees.least)
        sites, active = first[4:].astype(jnp.int32), jnp.ones(1, bool)
        if not self.process.one_at_a_time:
            sites = jnp.arange(self.width, dtype=jnp.int32)
            active = jnp.all(tree[0].reshape(-1, 5)[: self.width, :3] == first[None, :3], axis=1)
        return Turn(tuple(first[:3]), sites, active, firings[sites], sites)

    def follow(
        self,
        state: RenewalState,
        step_keys: StepKeys,
        progress: Progress,
        touched: Array,
        rates: Rates,
    ) -> tuple[RenewalState, FaultCode]:
        tree, firings = state
        turn = progress.turn
        fired = turn.active & progress.taken
        entries, valid = self._next(step_keys, turn.sites, turn.counters + 1, turn.instant)
        tree = trees.update(tree, turn.sites, entries, fired, trees.least)
        firings = cells.write(firings, turn.sites, turn.counters + 1, fired)
        return RenewalState(tree, firings), jnp.where(jnp.any(fired & ~valid), faults.BAD_WAIT, 0)

    def _next(
        self, step_keys: StepKeys, sites: Array, firings: Array, since: Wide
    ) -> tuple[Array, Array]:
        def one(site: Array, firing: Array) -> tuple[Array, Array]:
            rank, valid = self.process.next_firing(step_keys.keys, site, firing, since)
            return jnp.stack([*rank, site.astype(jnp.uint32)]), valid

        return jax.vmap(one)(sites, firings)


class DirectMethodSource(Source[DirectMethodState, trees.Tree]):
    """Gillespie's direct method, on a tree of the sites' total rates.

    Waits have no memory, so the draw is made afresh whenever something happens or a step begins.
    """

    process: DirectMethod
    dependency_graph: DependencyGraph
    #: Whether every rate can change from one step to the next.
    driven: bool = eqx.field(static=True)

    def start(
        self, step_keys: StepKeys, rates: Rates, state: Cells
    ) -> tuple[trees.Tree, FaultCode]:
        return self.rate_tree(rates), 0

    def rate_tree(self, rates: Rates) -> trees.Tree:
        return self.process.rate_tree(rates(jnp.arange(self.process.size, dtype=jnp.int32)))

    def open(self, kept: trees.Tree, step_keys: StepKeys, rates: Rates) -> DirectMethodState:
        streams = self.process.streams(step_keys, kept)
        now = (step_keys.step.astype(jnp.uint32), jnp.uint32(0), jnp.uint32(0))
        tree = self.rate_tree(rates) if self.driven else kept
        return DirectMethodState(jnp.int32(0), tree, streams, now)

    def close(self, state: DirectMethodState) -> trees.Tree:
        return state.tree

    def peek(self, state: DirectMethodState, step_keys: StepKeys) -> Turn:
        done, tree, streams, now = state
        instant, site = self.process.next_event(tree, streams, step_keys.step, done, now)
        return Turn(instant, site[None], jnp.ones(1, bool), step_keys.step, done[None])

    def exposure(
        self, state: DirectMethodState, step_keys: StepKeys, until: Wide
    ) -> tuple[Array, Array]:
        """A site drawn afresh by its rate, and the total rate times the wait that is now ending.

        On average that one site's gradient of its log rate is the gradient of the total's.
        """
        tree, counter = state.tree, self.process.spare_counter(state.done)
        words = jnp.stack(threefry(state.streams[1:], counter, step_keys.step, WORD_ROUNDS), axis=1)
        site = jnp.minimum(trees.weighted_leaf(tree, words), self.process.size - 1)
        return site, self.process.exposure(trees.root(tree, trees.total), state.now, until)

    def follow(
        self,
        state: DirectMethodState,
        step_keys: StepKeys,
        progress: Progress,
        touched: Array,
        rates: Rates,
    ) -> tuple[DirectMethodState, FaultCode]:
        def refresh(page: Array, tree: trees.Tree) -> trees.Tree:
            sites = jax.vmap(lambda site: self.dependency_graph.page(site, page))(touched).reshape(
                -1
            )
            return trees.update(tree, sites, rates(sites), progress.happened, trees.total)

        # The same number of pages in every run, or vmap would copy the whole tree for each.
        pages = self.dependency_graph.pages(touched)
        if not isinstance(pages, int):
            pages = lax.pmax(jnp.max(pages), RUNS)
        tree = (
            refresh(jnp.int32(0), state.tree)
            if isinstance(pages, int)
            else lax.fori_loop(0, pages, refresh, state.tree)
        )
        too_fast = progress.happened & is_too_fast(trees.root(tree, trees.total))
        now = wide.select(progress.happened, progress.now, state.now)
        done = state.done + progress.happened.astype(jnp.int32)
        return state._replace(done=done, tree=tree, now=now), jnp.where(
            too_fast, faults.TOO_FAST, 0
        )


def _if_any(exists: Array, step_keys: StepKeys, ticks: Wide) -> Wide:
    return wide.select(exists, (step_keys.step.astype(jnp.uint32), *ticks), instants.NEVER)
