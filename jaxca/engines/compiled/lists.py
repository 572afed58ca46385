"""Sources whose events in a step are numbered in advance: draws of sites, and sweeps."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import caching, checks
from jaxca.engines.compiled.sources import EventSource, StepContext, Visit
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.coloring import neighbors_in_one_block
from jaxca.schedules.processes import Draw, StepKeys
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.streams import BLANK_KEYS
from jaxca.transitions.transition import Event, Transition
from jaxca_kernels import instants, poisson, wide
from jaxca_kernels.compiler.memory import hot, lasting, like, scratch
from jaxca_kernels.compiler.products import high_product
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, repeat, variable, when
from jaxca_kernels.scalar import poisson_points
from jaxca_kernels.scalar.permutations import Shuffler
from jaxca_kernels.scalar.poisson_points import PoissonPoints
from jaxca_kernels.scalar.sorting import merge_sort
from jaxca_kernels.threefry import word_pairs
from jaxca_kernels.wide import Wide

# Events are drawn so many at a time, in a loop of their own that LLVM can vectorize.
_MOST_DRAWN = 256
# A thread of a GPU has no vectors, and keeps the words in its few kilobytes of shared memory.
_MOST_DRAWN_ON_A_GPU = 32

_KEYS = StepKeys(BLANK_KEYS, cast(Array, np.int32(0)))


class ListSource(EventSource):
    #: The events of the step that have run, and all that may.
    done: Refs
    count: Refs

    def __init__(self) -> None:
        self.done, self.count = lasting(np.int32), lasting(np.int32)

    @property
    def runs_as_list(self) -> bool:
        """Whether its events give the right result one at a time, with no regard to turns."""
        return True

    @property
    def length(self) -> int:
        """How many events `draw` prepares: a multiple of 8."""
        return _MOST_DRAWN

    def open(self, step: StepContext) -> None:
        put((self.done, self.count), (0, self._count(step)))

    def next_instant(self, step: StepContext) -> Wide:
        instant, done = variable(instants.NEVER), get(self.done)
        when(
            done < get(self.count), lambda: put(instant, step.instant_at(self.tick_of(step, done)))
        )
        return get(instant)

    def draw(self, step: StepContext, first: Array) -> None:
        """Prepare the events from `first`, which is even."""

    @abstractmethod
    def drawn_event(self, step: StepContext, first: Array, slot: Array) -> Event:
        """The event `first + slot`, with no instant. If it follows an agent, that is its site."""

    @property
    def follows_agents(self) -> bool:
        return False

    def site_of_agent(self, agent: Array) -> Array:
        return agent

    @abstractmethod
    def tick_of(self, step: StepContext, index: Array) -> Wide:
        """When an event happens. Ask for the events in order, or `rewind` first."""

    def rewind(self) -> None:
        pass

    def rough_tick(self) -> Wide:
        """About how far the step has got."""
        return get(self.done).astype(jnp.uint32), jnp.uint32(0)

    @abstractmethod
    def _count(self, step: StepContext) -> Array: ...


class RandomSites(ListSource):
    process: RandomSequential
    points: PoissonPoints | None
    #: For each of the events that were last drawn, the words for its site and those for the rule.
    drawn: Refs
    most_drawn: int = eqx.field(static=True)

    def __init__(self, process: RandomSequential, transition: Transition, on_gpu: bool) -> None:
        super().__init__()
        self.process, self.most_drawn = process, _MOST_DRAWN_ON_A_GPU if on_gpu else _MOST_DRAWN
        site_words = (np.uint32(0),) * (1 if process.table is None else 2)
        # The loop over the events fetches one more than it runs.
        self.drawn = hot(like((site_words, _word_types(transition)), scratch, self.length + 1))
        self.points = PoissonPoints() if process.at_poisson_points else None

    @property
    def length(self) -> int:
        return min(self.most_drawn, self.process.size + -self.process.size % 16)

    def open(self, step: StepContext) -> None:
        super().open(step)
        self.rewind()

    def rewind(self) -> None:
        if self.points is not None:
            self.points.rewind()

    def draw(self, step: StepContext, first: Array) -> None:
        def words(draw: Draw) -> tuple:
            site_words = tuple(map(draw, step.keys.keys.order[: len(self.drawn[0])]))
            return site_words, _words(step.transition, step.keys, draw)

        _fill(self.drawn, self.length, words, step.keys.step, first)

    def drawn_event(self, step: StepContext, first: Array, slot: Array) -> Event:
        (high, *low), event = get(self.drawn, slot)
        if low:
            return event._replace(site=self.process.site_for(high, low[0]))
        size = np.uint32(self.process.size)
        site = variable(high_product(high, self.process.size))

        def with_low_word() -> None:
            low = step.keys.words_at(first + slot)(step.keys.keys.order[1])
            put(site, self.process.site_for(high, low))

        # The low word adds less than `size` to the fraction, so it can seldom carry.
        if size & (size - 1):
            when(high * size > ~size, with_low_word)
        return event._replace(site=get(site).astype(jnp.int32))

    def take(self, step: StepContext, instant: Wide, visit: Visit) -> None:
        draw = step.keys.words_at(get(self.done))
        site = self.process.sites(step.keys, draw)
        visit(step.transition.make_events(step.keys, site, draw, lambda: instant[1:]), True, draw)
        add(self.done, 1)

    def tick_of(self, step: StepContext, index: Array) -> Wide:
        if self.points is None:
            return (index + 1).astype(jnp.uint32), jnp.uint32(0)
        return self.points.position(step.keys.keys.order[2:], step.keys.step, index)

    def rough_tick(self) -> Wide:
        whole, fraction = super().rough_tick()
        return whole if self.points is None else whole // poisson.CELL_MEAN, fraction

    def _count(self, step: StepContext) -> Array:
        if self.points is None:
            return step.limit[0].astype(jnp.int32)
        return poisson_points.count_until(step.keys.keys.order[2:], step.keys.step, step.limit)


class SweepInput(eqx.Module):
    """What XLA works out for each step, where that may take any code on whole arrays."""

    ranks: Wide | None
    acting: Array | None


class SweepOrder(ListSource):
    """Each site once, in an order that is fixed, shuffled here, or sorted by ranks from XLA."""

    process: BlockSequential
    largest_block: int = eqx.field(static=True)
    #: Whether no site of a block reads or writes another.
    independent: bool = eqx.field(static=True)
    #: The sites in order, or None for their own order. It is an array if it never changes.
    order: Refs
    #: For each place in the order, the place after its block. None for one block or one a site.
    ends: Refs
    shuffler: Shuffler | None
    spare: Refs
    given: SweepInput | None
    #: Each site's random words.
    words: Refs
    #: An agent is known by the site where it began the sweep. None unless events follow agents.
    agent_at: Refs
    site_of: Refs

    def __init__(self, process: BlockSequential, transition: Transition) -> None:
        super().__init__()
        size, moves = process.size, transition.rule_info.moves
        self.process, self.largest_block = process, process.largest_block()
        self.words = like(_word_types(transition), lasting, size + -size % 8)
        self.agent_at = self.site_of = (
            lasting(np.int32, size) if moves and process.by_agent else None
        )
        self.order = self.ends = self.shuffler = self.spare = ranks = None
        self.independent = process.alone
        if process.simultaneous:
            self.order = process.order
        elif (blocks := process.blocks_in_fixed_order()) is not None:
            order = np.argsort(blocks, kind="stable") if process.order is None else process.order
            self.order = order.astype(np.int32)
            if not process.alone:
                self.ends = np.cumsum(np.bincount(blocks), dtype=np.int32)[blocks[order]]
                space, reach = transition.space, transition.rule.reach
                # The links of a traced graph are not known yet.
                may_meet = moves or checks.is_traced(space)
                self.independent = not (may_meet or neighbors_in_one_block(space, blocks, reach))
        elif process.uniformly_shuffled:
            self.order, self.shuffler = lasting(np.int32, size), Shuffler(process.strips)
        else:
            self.order, self.spare = lasting(np.int32, size), scratch(np.int32, size)
            self.ends = None if process.alone else lasting(np.int32, size)
            states = like(
                transition.blank, lambda dtype, n: jax.ShapeDtypeStruct((n,), dtype), size
            )
            ranks = eqx.filter_eval_shape(
                lambda keys, state: process.ranks(process.step_keys(keys.keys, keys.step, state)),
                _KEYS,
                states,
            )
        acting = None if process.all_act else lasting(bool, size)
        needs_input = ranks is not None or acting is not None
        self.given = SweepInput(like(ranks, lasting), acting) if needs_input else None

    def input_for(self, step_keys: StepKeys) -> SweepInput:
        """The values of `given` in one realization's step. This runs under XLA."""
        assert self.given is not None
        return SweepInput(
            None if self.given.ranks is None else self.process.ranks(step_keys),
            None if self.given.acting is None else self.process.acting(step_keys),
        )

    @property
    def width(self) -> int:
        return self.largest_block

    @property
    def runs_as_list(self) -> bool:
        return self.independent and self.process.all_act

    def open(self, step: StepContext) -> None:
        keys, size = step.keys, self.process.size
        if self.shuffler is not None:
            number = 0 * keys.step if self.process.shuffle == "once" else keys.step
            self.shuffler.shuffle(self.order, keys.keys.order[0], number)
        elif self.spare is not None:
            self._sort_by_ranks()
        if self.agent_at is not None:
            for_each(0, size, lambda site: put((self.agent_at, self.site_of), (site, site), site))
        if jax.tree.leaves(self.words):
            words = partial(_words, step.transition, keys)
            _fill(self.words, size + -size % 8, words, keys.step, jnp.int32(0))
        super().open(step)

    def drawn_event(self, step: StepContext, first: Array, slot: Array) -> Event:
        agent = self._agent(first + slot)
        return get(self.words, agent)._replace(site=agent)

    @property
    def follows_agents(self) -> bool:
        return self.site_of is not None

    def site_of_agent(self, agent: Array) -> Array:
        return self.site_of[agent] if self.follows_agents else agent

    def take(self, step: StepContext, instant: Wide, visit: Visit) -> None:
        def one_site(place: Array) -> None:
            agent = self._agent(place)
            event = get(self.words, agent)._replace(site=self.site_of_agent(agent))
            event = step.timed(event, instant[1:])
            acts = self.given is None or self.given.acting is None or self.given.acting[agent]
            visit(event, acts, step.keys.words_at(agent))

        end = instant[1].astype(jnp.int32)
        if self.width == 1:
            one_site(get(self.done))
        else:
            for_each(get(self.done), end, one_site)
        put(self.done, end)

    def note_move(self, site: Array, partner: Array, moved: Array) -> None:
        def exchange() -> None:
            mover, other = self.agent_at[site], self.agent_at[partner]
            self.agent_at[site], self.agent_at[partner] = other, mover
            self.site_of[mover], self.site_of[other] = partner, site

        if self.agent_at is not None:
            when(moved, exchange)

    def tick_of(self, step: StepContext, index: Array) -> Wide:
        if self.ends is not None:
            end = _entry(self.ends, index)
        else:
            end = index + 1 if self.process.alone else jnp.int32(self.process.size)
        return end.astype(jnp.uint32), jnp.uint32(0)

    def _count(self, step: StepContext) -> Array:
        count = variable(jnp.minimum(step.limit[0], self.process.size).astype(jnp.int32))

        def splits_a_block() -> Array:
            last = jnp.maximum(get(count) - 1, 0)
            return (get(count) > 0) & (self.tick_of(step, last)[0] > step.limit[0])

        repeat(splits_a_block, lambda: add(count, -1))
        return get(count)

    def _agent(self, place: Array) -> Array:
        if self.order is None:
            return place
        # With this one clamp, LLVM needs none for the site's words or its neighbours.
        agent = _entry(self.order, place).astype(jnp.uint32)
        return jnp.minimum(agent, self.process.size - 1).astype(jnp.int32)

    def _sort_by_ranks(self) -> None:
        assert self.given is not None
        size, ranks = self.process.size, self.given.ranks
        for_each(0, size, lambda site: put(self.order, site, site))
        merge_sort(self.order, self.spare, size, lambda site: get(ranks, site))
        if self.ends is None:
            return

        def note_end(after: Array) -> None:
            place = size - 1 - after
            rises = wide.less(get(ranks, self.order[place]), get(ranks, self.order[place + 1]))
            self.ends[place] = jnp.where(rises, place + 1, self.ends[place + 1])

        put(self.ends, size, np.int32(size - 1))
        for_each(1, size, note_end)


def _entry(values: Refs, index: Array) -> Array:
    """Of an array or of a reference."""
    if isinstance(values, Array):
        return cells.read(values, index.astype(jnp.uint32))
    return get(values, index)


def _fill(
    arrays: Refs, count: int, words: Callable[[Draw], object], step: Array, first: Array
) -> None:
    """Fill arrays with what `words` draws for `count` indices from `first`."""
    # Each round of Threefry waits for the last. About four blocks side by side keep a core busy.
    together = {1: 4, 2: 2}.get(len(jax.tree.leaves(arrays)), 1)
    share = count // (2 * together)

    def some_pairs(number: Array) -> None:
        pairs = number + share * np.arange(together, dtype=np.int32)
        found = words(lambda key: word_pairs(key, step, (first >> 1) + pairs))
        for place in np.ndindex(together, 2):
            index = 2 * (number + share * place[0]) + place[1]
            put(arrays, jax.tree.map(itemgetter(place), found), index)

    for_each(0, share, some_pairs)


def _words(transition: Transition, keys: StepKeys, draw: Draw) -> Event:
    """The random words of some events, with no sites and no instants."""
    no_ticks: Callable[[], Wide] = lambda: (jnp.uint32(0),) * 2  # noqa: E731
    event = transition.make_events(keys, jnp.int32(0), draw, no_ticks)
    return event._replace(site=None, instant=None)  # type: ignore[arg-type]


def _word_types(transition: Transition) -> Event:
    # A sweep plans each of its points, and most of them have the same structure.
    return caching.eval_shape(_words, transition, _KEYS, _first_word)


def _first_word(key: Array) -> Array:
    return key[0]
