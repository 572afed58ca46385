"""The masked method on bits: each word holds 32 sites.

The layout has a first axis of groups, each being the words of a few realizations (see `Strips`).
"""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import parameters
from jaxca.cells import Cells
from jaxca.engines.base import Problem
from jaxca.engines.xla.base import Executor
from jaxca.initial import Bernoulli, Given, Initial
from jaxca.observables import counting
from jaxca.parameters import Forcing, PerSite
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventProcess, StepKeys
from jaxca.spaces import Grid
from jaxca.transitions import lattice
from jaxca.transitions.queries import Query, table_size
from jaxca.transitions.transition import Transition
from jaxca_kernels import active_rows, bitplanes, loops, random_planes
from jaxca_kernels.bitplanes import ONES, ZEROS
from jaxca_kernels.executors import fixed_point
from jaxca_kernels.halo import Offset
from jaxca_kernels.sampling import CERTAIN
from jaxca_kernels.strips import Around, Strips, source_of, spread

# A stochastic rule costs a comparison of every site's noise for each row of its table.
_TABLE_LIMIT, _STOCHASTIC_TABLE_LIMIT = 1024, 64
# On a CPU, the words of a group stay in a core's first cache, and those of a block in its second.
_GROUP_WORDS, _BLOCK_WORDS, _ACCELERATOR_BLOCK_WORDS = 1 << 11, 1 << 14, 1 << 24
# In a smaller grid, finding the active rows costs as much as updating them all.
_WORDS_WORTH_SKIPPING = 1 << 15

#: The next state for each row of answers: a constant, or a word for each group of sites.
Table = tuple[bool, ...] | Array


class OrderBits(NamedTuple):
    """For some offsets, the sites that act after the site there. One of the two is empty."""

    ranked: dict[Offset, Array]
    #: A shuffle has no ties, so each of these also gives the bits of the opposite offset.
    shuffled: dict[Offset, Array]


class Packed(Executor):
    #: The rule's table. It is constant, and folds into the logic, unless the rule has parameters.
    #: A stochastic rule has none: its outcomes differ from site to site.
    table: Table | None

    def __init__(self, transition: Transition, on_cpu: bool) -> None:
        self.transition, self.on_cpu = transition, on_cpu
        if transition.thresholds is not None:
            self.table = None
            return
        table = np.asarray(transition.table()) == 1
        has_parameters = any(map(eqx.is_array, jax.tree.leaves(transition.rule)))
        self.table = spread(jnp.asarray(table)) if has_parameters else tuple(table.tolist())

    @staticmethod
    def obstacle(problem: Problem) -> str | None:
        transition, process = problem.transition, problem.process
        if problem.stepwise:
            return "it keeps the cells as bits, so it cannot hand them over after each step"
        if reason := problem.dependence:
            return reason
        rule, rule_info = transition.rule, transition.rule_info
        if rule.states != 2 or rule_info.moves or rule.fields:
            return "it needs a rule that writes one site, with two states and no fields"
        if rule_info.stochastic and not rule_info.by_state:
            return "it needs a deterministic rule, or one that gives the probability of state 1"
        if parameters.find(rule, PerSite | Forcing):
            return "it needs parameters that are the same at all sites and times"
        if rule_info.footprint is None or not isinstance(transition.space, Grid):
            return "it needs a Grid with at most 128 neighbours a site"
        if not transition.space.has_one_boundary:
            return "it needs the same boundary along every axis"
        if rule_info.queries is None or table_size(rule_info.queries) > _TABLE_LIMIT:
            return "it needs a rule that reads only counts, or at most nine single neighbours"
        if not process.once_a_step:
            return "it needs a schedule under which a site acts at most once a step"
        if process.draws_groups:
            return "it cannot pick a fixed number of sites"
        if transition.thresholds is not None:
            if len(transition.thresholds[0]) > _STOCHASTIC_TABLE_LIMIT:
                return f"it needs a stochastic rule with at most {_STOCHASTIC_TABLE_LIMIT} cases"
            if np.any(np.asarray(transition.thresholds[0]) > CERTAIN):
                return "the rule gives an impossible probability for some neighbourhood"
        elif np.any(np.asarray(transition.table()) < 0):
            return "the rule gives a state other than 0 or 1 for some neighbourhood"
        return None

    @staticmethod
    def stays_packed(problem: Problem) -> bool:
        stops = problem.stops_when_absorbed or problem.stops_at_condition
        needs_cells = problem.timed or stops or not problem.counts_only
        stochastic = problem.transition.rule_info.stochastic
        return _is_uniform(problem.initial) and not needs_cells and not stochastic

    @property
    def _grid(self) -> Grid:
        assert isinstance(self.transition.space, Grid)
        return self.transition.space

    @property
    def _strips(self) -> Strips:
        return Strips(self._grid.shape)

    @property
    def _offsets(self) -> tuple[Offset, ...]:
        return self.transition.rule_info.footprint or ()

    @property
    def cache_sites(self) -> int:
        # The groups see to the cache, so a batch can be large enough to hide the cost of a call.
        return 1 << 20

    def bytes_per_site(self, process: EventProcess) -> float:
        assert isinstance(process, BlockSequential)
        words = self._strips.words * 4 / self._grid.size
        noise = 160 * words if self.table is None else 0
        if process.simultaneous:
            return 5 * words + noise
        rounds = (6 + len(self._offsets)) * words + noise
        if not process.uniformly_shuffled:
            return rounds + 24
        if self.on_cpu:
            return rounds
        # A block's planes of random bits are all held at once, with their halos and edge columns.
        strips = self._strips
        extents = strips.extents(self._offsets)
        padding = (1 + 2 * extents[0] / strips.rows[0]) * (1 + 3 * extents[-1] / strips.columns)
        in_block = min(1, _ACCELERATOR_BLOCK_WORDS / strips.words)
        return rounds + in_block * padding * random_planes.MOST_PLANES_HELD * words

    def load(self, states: Cells) -> Array:
        return jax.vmap(self._strips.pack)(self._in_groups(_bare(states)))

    def unload(self, layout: Cells) -> Array:
        return jax.vmap(self._strips.unpack)(_bare(layout)).reshape(-1, self._grid.size)

    def makes_start(self, initial: Initial) -> bool:
        # The model has checked given cells, and a copy would take longer than many steps.
        return isinstance(initial, Given) or _is_uniform(initial)

    def make_start(self, initial: Initial, keys: Array) -> Array:
        if isinstance(initial, Given):
            states = jnp.broadcast_to(initial.cells, (len(keys), *self._grid.shape))
            return self.load(states.reshape(len(keys), -1))
        assert isinstance(initial, Bernoulli)
        step, limit = jnp.uint32(0), initial.limit
        return self._each(
            lambda own: random_planes.below(self._strips, own, step, limit),
            self._in_groups(keys[:, 0]),
        )

    def occupied(self, layout: Cells) -> Array:
        return self._summed(lax.population_count(_bare(layout)))

    def _summed(self, counts: Array) -> Array:
        """From a number for each word, to parts of their sum along (run, part)."""
        strips, groups = self._strips, len(counts)
        parts = strips.rows[0] if self._grid.size >= 2**32 else 1
        counts = counts.reshape(groups, parts, -1, counts.shape[-1])
        counts = counts.sum(2, dtype=jnp.uint32).reshape(groups, parts, strips.columns, -1)
        return counts.sum(2, dtype=jnp.uint32).swapaxes(1, 2).reshape(-1, parts)

    def unequal_links(self, layout: Cells) -> Array | None:
        grid, words = self._grid, _bare(layout)
        if not counting.can_count_unequal(grid):
            return None
        repeats = counting.distinct_links(grid)
        around = self._strips.around(words, list(repeats), "wrap", ZEROS, copy=self.on_cpu)
        ones = sum(
            times * lax.population_count(self._strips.trimmed(words ^ around(offset)))
            for offset, times in repeats.items()
        )
        return self._summed(jnp.asarray(ones))[:, 0].astype(jnp.int32)

    def absorbed(self, layout: Cells, eligible: Array | None) -> Array:
        def could_change(words: Array) -> Array:
            if self.table is None:
                return self._synchronous(words, spread(self.transition.live_rows()))
            return self._synchronous(words) ^ words

        changes = self._each(could_change, _bare(layout))
        return ~jnp.any(self.occupied(changes), axis=1)

    def sweep(
        self, layout: Cells, process: BlockSequential, step_keys: StepKeys
    ) -> tuple[Array, None]:
        def one_group(words: Array, step_keys: StepKeys) -> Array:
            table = self._outcomes(process, step_keys) if self.table is None else None
            if process.share is not None:
                acting = random_planes.below(
                    self._strips,
                    step_keys.keys.order[:, 0],
                    step_keys.step[0],
                    jnp.asarray(process.share),
                )
                return bitplanes.select(acting, self._synchronous(words, table), words)
            if process.simultaneous:
                return self._synchronous(words, table)
            return self._in_order(words, self._order(process, step_keys), table, process)

        # A rule whose table holds a fault is refused, so there are none to report.
        return self._each(one_group, _bare(layout), jax.tree.map(self._in_groups, step_keys)), None

    def repeat(
        self, layout: Cells, process: BlockSequential, first: StepKeys, steps: Array
    ) -> Array | None:
        layout = _bare(layout)
        if not process.simultaneous or process.share is not None or self.table is None:
            return None
        strips, mode = self._strips, self._grid.halo_mode
        total, extent = strips.rows[0], strips.extents(self._offsets)[0]
        if not self.on_cpu:
            return self._each(
                lambda words: loops.in_blocks(self._synchronous, words, steps), layout
            )
        if strips.words < _WORDS_WORTH_SKIPPING or total < 128:
            step = lambda _, words: self._synchronous(words)  # noqa: E731
            return self._each(lambda words: lax.fori_loop(0, steps, step, words), layout)

        def reads(rows: Array) -> Array:
            return source_of(
                rows[:, None] + np.arange(-extent, extent + 1, dtype=np.int32)[None], total, mode
            )

        def update_rows(words: Array, rows: Array) -> Array:
            real = (reads(rows) >= 0).reshape(len(rows), -1, *[1] * (words.ndim - 1))

            def view(slab: Array, fill: np.uint32) -> Around:
                return strips.around(jnp.where(real, slab, fill), self._offsets, mode, fill, True)

            slab = words[reads(rows)]
            present = view(jnp.full_like(slab, ONES), ZEROS)
            return self._update(slab[:, extent, None], view(slab, self._outside), present)[:, 0]

        def near(marked: Array) -> Array:
            padded = jnp.pad(marked, extent, mode)
            return jnp.stack([padded[start:][:total] for start in range(2 * extent + 1)]).any(0)

        return self._each(
            lambda words: active_rows.repeat(self._synchronous, update_rows, near, words, steps),
            layout,
        )

    @property
    def _most_in_a_group(self) -> float:
        # Loops run along the last axis, 16 words at a time, and are slow over what is left.
        across = 16 // math.gcd(16, self._strips.columns) if self._strips.columns < 128 else 1
        return max(_GROUP_WORDS // self._strips.words, across) if self.on_cpu else math.inf

    def _in_groups(self, array: Array) -> Array:
        most = int(min(self._most_in_a_group, len(array)))
        size = max(n for n in range(1, most + 1) if len(array) % n == 0)
        return array.reshape(-1, size, *array.shape[1:])

    def _each(self, function: Callable[..., Array], *groups: Array | StepKeys) -> Array:
        if len(groups[0]) > 1:
            return lax.map(lambda arguments: function(*arguments), groups)
        return function(*jax.tree.map(lambda array: array[0], groups))[None]

    @property
    def _outside(self) -> np.uint32:
        return ONES if self._grid.outside else ZEROS

    def _around(self, words: Array) -> Around:
        mode = self._grid.halo_mode
        return self._strips.around(words, self._offsets, mode, self._outside, copy=self.on_cpu)

    def _synchronous(self, words: Array, table: Table | None = None) -> Array:
        return self._update(words, self._around(words), table=table)

    def _outcomes(self, process: BlockSequential, step_keys: StepKeys) -> Array:
        """A stochastic rule's table for one step: for each row, the sites that would become 1."""
        noise = jax.vmap(lambda own: own.words(process.size)(own.keys.noise[0]))(step_keys)
        planes = self._strips.planes(noise >> 1)
        assert self.transition.thresholds is not None
        return jax.vmap(bitplanes.at_least, (None, 0))(planes, self.transition.thresholds[0])

    def _in_order(
        self, words: Array, order: OrderBits, table: Table | None, process: BlockSequential
    ) -> Array:
        """The words after a sweep in which each site sees the new states of earlier ones."""

        def rounds_from(words: Array, order: OrderBits) -> Callable[[Array], Array]:
            earlier, before = self._earlier(order), self._around(words)

            def improve(new: Array) -> Array:
                after = self._around(new)
                return self._update(
                    words, lambda o: bitplanes.select(earlier(o), after(o), before(o)), table=table
                )

            return improve

        def improve_unpadded(new: Array) -> Array:
            # Or XLA would pad what the rounds share ahead of the loop, and read the larger copies.
            new, shared = lax.optimization_barrier((new, (words, order)))
            return rounds_from(*shared)(new)

        # Looking for changes costs half as much as a round, but unchecked rounds hold memory.
        rounds = max(self.rounds_per_check, 2) if words.size < 1 << 26 else 1
        if self.on_cpu:
            return fixed_point(rounds_from(words, order), words, rounds)
        return fixed_point(
            improve_unpadded, words, rounds, None, None, self.expected_rounds(process)
        )

    def _order(self, process: BlockSequential, step_keys: StepKeys) -> OrderBits:
        grid, strips, mode = self._grid, self._strips, self._grid.halo_mode
        if not process.uniformly_shuffled:
            ranks = tuple(
                word.reshape(-1, *grid.shape) for word in jax.vmap(process.ranks)(step_keys)
            )
            bits = lattice.earlier_at(grid, ranks, self._offsets)
            return OrderBits({o: strips.pack(value) for o, value in bits.items()}, {})

        own = random_planes.compared_offsets(strips, self._offsets, mode)
        step = step_keys.step[0] * (process.shuffle != "once")
        block = _BLOCK_WORDS if self.on_cpu else _ACCELERATOR_BLOCK_WORDS
        keys = step_keys.keys.order[:, 0]
        drawn = random_planes.earlier(strips, keys, step, own, mode, block, self.on_cpu)
        return OrderBits({}, dict(zip(own, drawn, strict=True)))

    def _earlier(self, order: OrderBits) -> Around:
        """For any offset, the sites that act after the site there."""
        if order.ranked:
            return order.ranked.__getitem__
        views = {
            o: self._strips.around(bits, [o], self._grid.halo_mode, ZEROS, copy=self.on_cpu)
            for o, bits in order.shuffled.items()
        }
        here = (0,) * len(self._grid.shape)
        return lambda o: views[o](here) if o in views else ~views[random_planes.opposite(o)](o)

    def _update(
        self, cells: Array, seen: Around, present: Around | None = None, table: Table | None = None
    ) -> Array:
        table = self.table if table is None else table
        assert table is not None
        if present is None and not self._grid.regular:
            present = self._strips.around(
                jnp.full_like(cells, ONES), self._offsets, "constant", ZEROS
            )
        logic = self._logic(table)
        return self._strips.trimmed(logic(cells, seen, present, table.__getitem__))

    def _logic(self, table: Table | None) -> "TableLogic":
        queries = self.transition.rule_info.queries or ()
        return TableLogic(queries, self._grid.offsets, table if isinstance(table, tuple) else None)


@dataclasses.dataclass(frozen=True)
class TableLogic:
    """A rule's table as bitwise logic, on arrays of words or on single ones."""

    queries: tuple[Query, ...]
    neighborhood: tuple[Offset, ...]
    constant_table: tuple[bool, ...] | None

    def __call__(
        self, cells: Array, seen: Around, present: Around | None, row: Callable[[int], Any]
    ) -> Array:
        """The next states. `row` reads the table, unless that is constant."""
        entry = row if self.constant_table is None else self.constant_table.__getitem__
        answers = [self._digits(query, cells, seen, present) for query in self.queries]
        sizes = [query.answers for query in self.queries]
        # Answers that the digits can spell but no neighbourhood can give are left open.
        entries: list[Array | bool | None] = []
        for values in itertools.product(*(range(2 ** len(digits)) for digits in answers)):
            possible = all(value < size for value, size in zip(values, sizes, strict=True))
            entries.append(entry(int(np.ravel_multi_index(values, sizes))) if possible else None)
        digits = [digit for answer in answers for digit in reversed(answer)]
        return bitplanes.lookup(digits, entries)

    def _digits(
        self, query: Query, cells: Array, seen: Around, present: Around | None
    ) -> list[Array]:
        """A query's answer in binary, the least significant digit first."""
        if query.kind == "cell":
            return [cells]
        offsets = [query.argument] if query.kind in ("at", "has") else self.neighborhood
        counted = present if query.kind in ("has", "degree") else seen
        assert counted is not None
        return bitplanes.count(list(map(counted, offsets)))


def _bare(states: Cells) -> Array:
    # A rule with fields is refused, so these are never a `Cell`.
    return cast(Array, states)


def _is_uniform(initial: Initial) -> bool:
    return isinstance(initial, Bernoulli) and not initial.p.ndim
