"""Sources that keep a tree of the sites: Gillespie's direct method, and renewal clocks."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import faults
from jaxca.engines.compiled.sources import EventSource, StepContext, Visit
from jaxca.schedules.direct_method import DirectMethod
from jaxca.schedules.processes import Draw
from jaxca.schedules.renewal import RenewalProcess
from jaxca.spaces.base import DependencyGraph
from jaxca.transitions.scoring import ScoreTerm
from jaxca.transitions.transition import Event, Transition, is_too_fast
from jaxca_kernels import trees, wide
from jaxca_kernels.compiler.memory import hot, lasting
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, repeat, when
from jaxca_kernels.scalar.binary_trees import SumTree, TournamentTree
from jaxca_kernels.threefry import WORD_ROUNDS, subkey, threefry, words_at
from jaxca_kernels.wide import Wide

# The words of so many events are drawn side by side, for LLVM to vectorize.
_DRAWN = 16
# With more, a GPU's thread runs short of registers.
_DRAWN_ON_A_GPU = 4


class RateTree(EventSource):
    """Gillespie's direct method, with the draws of `DirectMethod.next_event`."""

    process: DirectMethod
    dependency_graph: DependencyGraph
    #: Whether every rate can change from one step to the next.
    driven: bool = eqx.field(static=True)
    tree: SumTree
    #: How many things have happened in this step, and when the last did.
    done: Refs
    now: Refs
    #: The keys of the streams, and along (stream and output, event) the words of some events.
    streams: Refs
    words: Refs

    def __init__(self, process: DirectMethod, transition: Transition, on_gpu: bool) -> None:
        self.process, self.driven = process, bool(transition.forcings)
        self.dependency_graph = transition.space.dependency_graph(transition.rule.reach)
        self.tree = SumTree(process.size)
        self.done, self.now = lasting(np.int32), (lasting(np.uint32),) * 3
        levels = max(1, -(-self.tree.depth // trees.BITS))
        streams = 1 + levels * trees.BITS // 2
        self.streams = lasting(np.uint32, streams, 2)
        self.words = hot(lasting(np.uint32, 2 * streams, _DRAWN_ON_A_GPU if on_gpu else _DRAWN))

    def start(self, step: StepContext) -> None:
        def derive(stream: Array) -> None:
            self.streams[stream] = subkey(step.keys.keys.order[0], stream, 0)

        for_each(0, self.streams.shape[0], derive)
        if not self.driven:
            self.tree.build(self.process.size, step.rate_of)

    def open(self, step: StepContext) -> None:
        if self.driven:
            self.tree.build(self.process.size, step.rate_of)
        put((self.done, self.now), (0, step.instant_at((jnp.uint32(0), jnp.uint32(0)))))

    def next_instant(self, step: StepContext) -> Wide:
        when(self._slot == 0, lambda: self._draw(step))
        words = self._word(np.int32(0)), self._word(np.int32(1))
        return self.process.next_instant(self.tree.total, words, get(self.now))

    def take(self, step: StepContext, instant: Wide, visit: Visit) -> None:
        event, draw = self.event_at(step, self.pick(), instant)
        visit(event, True, draw)

    def pick(self) -> Array:
        """The site of the next event."""
        site = self.tree.pick(lambda level: self._word(self._first_word + level))
        return jnp.minimum(site, self.process.size - 1)

    def event_at(self, step: StepContext, site: Array, instant: Wide) -> tuple[Event, Draw]:
        draw = step.keys.words_at(get(self.done))
        return step.transition.make_events(step.keys, site, draw, lambda: instant[1:]), draw

    def note_change(self, step: StepContext, site: Array) -> None:
        def refresh(number: Array) -> None:
            dependent = self.dependency_graph.dependent(site, number)
            self.tree.update(dependent, step.rate_of(dependent))

        for_each(*self.dependency_graph.span(site), refresh)

    def note_time(self, step: StepContext, instant: Wide) -> None:
        add(self.done, 1)
        put(self.now, instant)
        step.note_fault(jnp.where(is_too_fast(self.tree.total), faults.TOO_FAST, 0))

    def waiting_term(self, step: StepContext, until: Wide) -> ScoreTerm:
        counter = self.process.spare_counter(get(self.done))

        def word_for(level: Array) -> Array:
            number = self._first_word + level
            even, odd = threefry(self.streams[number >> 1], counter, step.keys.step, WORD_ROUNDS)
            return jnp.where(number & 1 == 0, even, odd)

        site = jnp.minimum(self.tree.pick(word_for), self.process.size - 1)
        return step.waiting(site, self.process.exposure(self.tree.total, get(self.now), until))

    def has_changes_ahead(self, step: StepContext) -> Array | bool:
        # A scorer gives rates to idle sites, and a move to anywhere may find no vacancy.
        exact = step.transition.scorer is None and not step.transition.rule_info.moves_anywhere
        return exact and self.tree.total > 0

    @property
    def _first_word(self) -> int:
        """The stream has a word for each halving of a power of 16 sites, which may be too many."""
        return 2 * self.streams.shape[0] - self.tree.depth

    @property
    def _slot(self) -> Array:
        return get(self.done) & (self.words.shape[1] - 1)

    def _word(self, number: Array | np.int32) -> Array:
        return self.words[number, self._slot]

    def _draw(self, step: StepContext) -> None:
        first = get(self.done)

        def one_stream(stream: Array) -> None:
            events = first + np.arange(self.words.shape[1], dtype=np.int32)
            words = threefry(self.streams[stream], events, step.keys.step, WORD_ROUNDS)
            self.words[2 * stream], self.words[2 * stream + 1] = words

        for_each(0, self.streams.shape[0], one_stream)


class FiringTree(EventSource):
    """Renewal clocks. Each site's key is the instant and the tie-break of its next firing."""

    process: RenewalProcess
    tree: TournamentTree
    firings: Refs

    def __init__(self, process: RenewalProcess) -> None:
        self.process = process
        self.tree, self.firings = TournamentTree(process.size, 4), lasting(np.uint32, process.size)

    @property
    def width(self) -> int:
        return 1 if self.process.one_at_a_time else self.process.size

    def start(self, step: StepContext) -> None:
        zero = jnp.uint32(0)
        for_each(0, self.process.size, lambda site: self._set_clock(step, site, zero, (zero,) * 3))

    def next_instant(self, step: StepContext) -> Wide:
        return self.tree.key_of(self.tree.least)[:3]

    def take(self, step: StepContext, instant: Wide, visit: Visit) -> None:
        def fire() -> None:
            site = self.tree.least
            firing = self.firings[site]

            def draw(key: Array) -> Array:
                return words_at(key, firing, site)

            visit(
                step.transition.make_events(step.keys, site, draw, lambda: instant[1:]), True, draw
            )
            self._set_clock(step, site, firing + 1, instant)

        if self.process.one_at_a_time:
            fire()
        else:
            # No wait is empty, so a clock that has fired leaves this instant.
            repeat(lambda: wide.equal(self.next_instant(step), instant), fire)

    def _set_clock(self, step: StepContext, site: Array, firing: Array, since: Wide) -> None:
        key, valid = self.process.next_firing(step.keys.keys, site, firing, since)
        step.note_fault(jnp.where(valid, 0, faults.BAD_WAIT))
        self.firings[site] = firing
        self.tree.update(site, key)
