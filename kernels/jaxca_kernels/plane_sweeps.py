"""Whole steps of a two-state rule on bit planes, as a scalar program for the compiler.

The program takes a group of grids in the layout of `Strips`, and draws what `random_planes` draws.
It copies a grid into working memory, takes it through all the steps there, and copies it back.
On a GPU a block of threads does that, in shared memory.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax

from jaxca_kernels.bitplanes import LANES, ONES, ZEROS, select
from jaxca_kernels.compiler.kernel import Arguments, Kernel
from jaxca_kernels.compiler.placement import WARP
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, repeat, variable, when
from jaxca_kernels.halo import Mode, Offset
from jaxca_kernels.padded_strips import PaddedStrips, Word, Words, row_major
from jaxca_kernels.random_planes import PAIRS, compared_offsets, opposite
from jaxca_kernels.strips import Around, Strips, source_of, spread
from jaxca_kernels.threefry import WORD_ROUNDS, threefry

# The pairs of planes that all sites draw. Only neighbours that still tie draw more.
_FIRST_PAIRS = 6
# A pair takes a long chain of instructions, and a processor is faster on several side by side.
_PAIRS_AT_ONCE = 4
# Grids whose lines would be shorter than this are taken together, so that vectors run across them.
_SHORTEST_LINE = 16
# An H100's multiprocessor has the shared memory for four full blocks. They then get 64 registers
# for each thread.
_MOST_THREADS = 256

#: `update(cells, seen, present, row)` gives the next word. `present` marks the sites that exist,
#: and `row(number)` reads a table that is not constant.
Update = Callable[[Array, Around, Around | None, Callable[[int], Array]], Array]

Updating = Literal["synchronous", "alpha", "blocks", "permutation", "fixed permutation"]


class Steps(NamedTuple):
    """What all groups read."""

    first: Any
    count: Any
    #: The chance that a site acts under "alpha", in units of 2^-31.
    share: Any
    #: For each row of the table, a word of equal bits, or a stochastic rule's threshold.
    table: Any
    #: Under "blocks", the words that mark the sites of each block, in the order of their turns.
    blocks: Any = None


class GridKeys(NamedTuple):
    """The keys of each grid of a group. Only a stochastic rule has any for noise."""

    order: Any
    noise: Any


class WorkingPlanes(NamedTuple):
    """The working memory. What a program has no use for is None."""

    cells: Any
    #: The cells as the step began.
    before: Any
    #: What one phase hands to the next.
    staged: Any = None
    present: Any = None
    acting: Any = None
    blocks: Any = None
    #: The first planes of the site numbers, and for some offsets the sites whose number is higher.
    numbers: Any = None
    later: Any = None
    #: A random word for each site, and the outcome that it gives in each row of the table.
    noise: Any = None
    outcomes: Any = None

    @property
    def bytes(self) -> int:
        return sum(4 * array.size for array in self if array is not None)


@dataclasses.dataclass(frozen=True)
class PlaneSweep:
    """All that the program depends on. Equal ones give the same kernel."""

    strips: Strips
    #: How many grids a group has.
    grids: int
    updating: Updating
    update: Update
    #: All that `update` reads.
    offsets: tuple[Offset, ...] = ()
    mode: Mode = "wrap"
    #: The state past a constant edge, or None if there are no sites there.
    outside: int | None = 0
    #: The length of `Steps.table`, which is 0 if `update` has its own constant table.
    rows: int = 0
    stochastic: bool = False
    #: How many sets of sites take turns in a step. Only "blocks" has several.
    turns: int = 1
    on_gpu: bool = False
    #: On a CPU, the most steps of a call if the ones of each grid are counted after each. Else 0.
    counted_steps: int = 0

    @property
    def shuffled(self) -> bool:
        return self.updating in ("permutation", "fixed permutation")

    @cached_property
    def padded(self) -> PaddedStrips:
        longest = max(*self.strips.rows, self.strips.columns)
        together = self.on_gpu or longest < min(_SHORTEST_LINE, self.grids)
        return PaddedStrips(self.strips, self.offsets, self.grids if together else 1, self.on_gpu)

    @cached_property
    def compared(self) -> list[Offset]:
        return compared_offsets(self.strips, self.offsets, self.mode) if self.shuffled else []

    def working_memory(self, padded: PaddedStrips) -> WorkingPlanes:
        array = padded.array
        memory = WorkingPlanes(cells=array(), before=array())
        if self.outside is None:
            memory = memory._replace(present=array())
        if self.updating == "alpha":
            memory = memory._replace(staged=None if self.on_gpu else array(), acting=array())
        if self.updating == "blocks":
            memory = memory._replace(blocks=array(self.turns))
        if self.compared:
            numbers, later = array(2 * _FIRST_PAIRS), array(len(self.compared))
            memory = memory._replace(staged=array(), numbers=numbers, later=later)
        if self.stochastic:
            memory = memory._replace(outcomes=array(self.rows))
        if self.stochastic and not self.on_gpu:
            # With room for the lanes past the last strip, no index needs a clamp.
            memory = memory._replace(noise=words(padded.grids, LANES * self.strips.words))
        return memory

    @property
    def working_bytes(self) -> int:
        return self.working_memory(self.padded).bytes

    @property
    def arguments(self) -> tuple[Steps, GridKeys]:
        """The shapes of what a group reads."""
        share = words() if self.updating == "alpha" else None
        blocks = words(self.turns, *self.padded.sides[:-1]) if self.updating == "blocks" else None
        table = words(self.rows) if self.rows else None
        keys = GridKeys(words(self.grids, 2), words(self.grids, 2) if self.stochastic else None)
        return Steps(np.int32(0), np.int32(0), share, table, blocks), keys

    def kernel(self) -> Kernel:
        """It takes `Steps`, each group's `GridKeys`, and words (group, rows…, column, grid).

        With `counted_steps` those words come in a pair with zeros (group, step, grid) to count in.
        """
        group = words(*self.padded.sides[:-1], self.grids)
        state = (group, words(self.counted_steps, self.grids)) if self.counted_steps else group
        like = Arguments(*self.arguments, state, self.working_memory(self.padded))
        return Kernel(self._program, like, unrolls=False, threads=threads_for(self.padded))

    def _program(self, steps: Steps, keys: GridKeys, state: Refs, memory: WorkingPlanes) -> None:
        padded = self.padded
        group, counts = state if self.counted_steps else (state, None)
        if memory.present is not None:
            padded.each_word(lambda word: put(memory.present, ONES, *padded.at(word)))
            padded.fill_halo(memory.present, "constant", ZEROS)
        phases = partial(Phases, self, padded, steps, keys, memory)
        phases().load_blocks()
        if padded.grids == self.grids:
            phases().run(group, counts)
        else:
            for_each(0, self.grids, lambda n: phases(n).run(group, counts))


@dataclasses.dataclass
class Phases:
    """The loops of a step, for the grids or the tile that are in working memory.

    Within a loop, no word is written that the work on another word reads. So all threads of a GPU
    can do theirs at once.
    """

    sweep: PlaneSweep
    padded: PaddedStrips
    steps: Steps
    keys: GridKeys
    memory: WorkingPlanes
    first_grid: Array | int = 0

    def __post_init__(self) -> None:
        self.at = self.padded.at
        self.fill = ONES if self.sweep.outside else ZEROS
        # Past a constant edge the order does not matter, so any site will do.
        self.order_mode: Mode = "wrap" if self.sweep.mode == "constant" else self.sweep.mode

    def run(self, group: Refs, counts: Refs) -> None:
        cells, at, steps = self.memory.cells, self.at, self.steps

        def store(word: Word) -> None:
            group[*word[:-1], self.grid_of(word)] = cells[at(word)] & self.padded.real_lanes(word)

        def counted_step(step: Array) -> None:
            count_ones = partial(self.count_ones, counts, step - steps.first)
            if self.sweep.compared or self.sweep.turns > 1:
                self.step(step)
                count_ones(lambda word: cells[at(word)])
            else:
                # Such a step is so short that a second pass over the words would show.
                self.draw_for_sites(step)
                self.keep_cells()
                count_ones(partial(self.update, 0))

        self.padded.load(cells, lambda word: [group[*word[:-1], self.grid_of(word)]])
        if self.sweep.compared and self.sweep.updating == "fixed permutation":
            self.draw_order(jnp.int32(0))
        for_each(
            steps.first, steps.first + steps.count, self.step if counts is None else counted_step
        )
        self.padded.each_word(store)

    def count_ones(self, counts: Refs, row: Array, value_of: Callable[[Word], Array]) -> None:
        padded = self.padded

        def ones(word: Word) -> Array:
            return lax.population_count(value_of(word) & padded.real_lanes(word))

        if padded.grids > 1:
            padded.each_word(lambda word: add(counts, ones(word), row, word[-1]))
            return
        total = variable(ZEROS)
        padded.each_word(lambda word: add(total, ones(word)))
        put(counts, get(total), row, jnp.int32(self.first_grid))

    def load_blocks(self) -> None:
        def read(word: Word) -> list[Array]:
            return [entry(self.steps.blocks, turn, *word[:-1]) for turn in range(self.sweep.turns)]

        if self.memory.blocks is not None:
            self.padded.load(self.memory.blocks, read)

    def step(self, step: Array) -> None:
        self.draw_for_sites(step)
        if not self.sweep.compared:
            for_each(0, self.sweep.turns, self.take_turn)
            return
        if self.sweep.updating == "permutation":
            self.draw_order(step)
        self.keep_cells()
        self.update_in_order()

    # Updating

    def keep_cells(self) -> None:
        memory, at = self.memory, self.at
        self.padded.each_word(lambda word: put(memory.before, memory.cells[at(word)], *at(word)))
        self.padded.fill_halo(memory.before, self.sweep.mode, self.fill)

    def next_word(self, word: Word, seen: Around) -> Array:
        memory, at = self.memory, self.at

        def row(number: int) -> Array:
            if self.sweep.stochastic:
                return memory.outcomes[number, *at(word)]
            return lax.index_in_dim(self.steps.table, number, keepdims=False)

        def present(offset: Offset) -> Array:
            return memory.present[at(word, offset)]

        has_edge = self.sweep.outside is None
        return self.sweep.update(memory.before[at(word)], seen, present if has_edge else None, row)

    def take_turn(self, turn: Array) -> None:
        """Update some sites together: all, those that were drawn, or those of a block."""
        self.keep_cells()
        self.padded.each_word(partial(self.update, turn))

    def update(self, turn: Array | int, word: Word) -> Array:
        """Write the word as it is after the turn, and give it."""
        memory, padded, at = self.memory, self.padded, self.at
        here = at(word)
        acting = jnp.asarray(ONES if padded.mends_lanes else padded.real_lanes(word))
        if memory.acting is not None:
            acting &= memory.acting[here]
        if memory.blocks is not None:
            acting &= memory.blocks[turn, *here]
        new = self.next_word(word, lambda offset: memory.before[at(word, offset)])
        memory.cells[here] = new = select(acting, new, memory.before[here])
        return new

    def update_in_order(self) -> None:
        """Update from the new states of earlier neighbours, until that changes nothing.

        A site depends only on earlier ones, so there is one such state, whatever the order in which
        the words are visited. A CPU writes each line as soon as it has it, which saves rounds.
        """
        memory, padded, at, compared = self.memory, self.padded, self.at, self.sweep.compared
        changes = variable(True)

        def seen(word: Word, offset: Offset) -> Array:
            there = at(word, offset)
            new, old = memory.cells[there], memory.before[there]
            if offset in compared:
                return select(memory.later[compared.index(offset), *at(word)], new, old)
            return select(memory.later[compared.index(opposite(offset)), *there], old, new)

        def stage(word: Word) -> None:
            memory.staged[at(word)] = self.next_word(word, partial(seen, word))

        def write(word: Word) -> Array:
            here = at(word)
            old = memory.cells[here]
            flips = (memory.staged[here] ^ old) & padded.real_lanes(word)
            memory.cells[here] = old ^ flips
            return flips

        def update_line(line: Words) -> None:
            line.each(stage)
            put(changes, line.any(write) | get(changes))

        def one_round() -> None:
            put(changes, False)
            padded.fill_halo(memory.cells, self.sweep.mode, self.fill)
            padded.each_line(update_line)

        repeat(lambda: get(changes), one_round)

    # Random numbers

    def grid_of(self, word: Word) -> Array | int:
        return word[-1] if self.padded.grids > 1 else self.first_grid

    def draw(self, keys: Array, step: Array, word: Word, counters: Array) -> list[Array]:
        """Both outputs of each counter, under the key of the word's grid."""
        key = lax.dynamic_index_in_dim(keys, self.grid_of(word), keepdims=False)
        return list(jnp.stack(threefry(key, counters, step, WORD_ROUNDS), axis=1).reshape(-1))

    def planes(self, step: Array, word: Word, first: Array | int, pairs: int) -> list[Array]:
        """Some pairs of planes of the site numbers in a word, the most significant first."""
        number = row_major(word[:-1], self.sweep.padded.sides[:-1])
        counters = number * PAIRS + first + np.arange(pairs, dtype=np.int32)
        return self.draw(self.keys.order, step, word, counters)

    def draw_for_sites(self, step: Array) -> None:
        """Draw what concerns each site by itself."""
        if self.sweep.stochastic:
            self.draw_outcomes(step)
        if self.sweep.updating == "alpha":
            self.draw_acting(step)

    def draw_acting(self, step: Array) -> None:
        """Mark the sites whose top 31 bits are under the share."""
        memory, padded, at, share = self.memory, self.padded, self.at, self.steps.share

        def digits_from(pair: Array | int) -> Array:
            return share << jnp.asarray(1 + 2 * pair, jnp.uint32)

        def undecided(word: Word) -> tuple[Array, Array]:
            return spread(share >> 31 == 1), jnp.asarray(self.sweep.padded.real_lanes(word))

        def compare(
            word: Word, first: Array | int, pairs: int, under: Array, tied: Array
        ) -> tuple[Array, Array]:
            rest = digits_from(first)
            for plane in self.planes(step, word, first, pairs):
                bit, rest = spread(rest >> 31 == 1), rest << 1
                under, tied = under | (tied & bit & ~plane), tied & ~(bit ^ plane)
            return under, tied

        def settled(word: Word, first: int, *so_far: Array) -> Array:
            pair, marks = variable(np.int32(first)), variable(so_far)

            def next_pair() -> None:
                put((marks, pair), (compare(word, get(pair), 1, *get(marks)), get(pair) + 1))

            # Once the share has only zeros left, a site that ties with it is not under it.
            repeat(lambda: (get(marks[1]) != 0) & (digits_from(get(pair)) != 0), next_pair)
            return get(marks[0])

        if self.sweep.on_gpu:
            padded.load(memory.acting, lambda word: [settled(word, 0, *undecided(word))])
            return

        # A CPU takes the first pairs in a loop with no branches, which has vector code.
        marks = memory.acting, memory.staged

        def by_first_planes(pairs: int, word: Word) -> None:
            put(marks, compare(word, 0, pairs, *undecided(word)), *at(word))

        def break_ties(word: Word) -> None:
            memory.acting[at(word)] = settled(word, _PAIRS_AT_ONCE, *get(marks, *at(word)))

        # A share such as 1/2 is settled by one pair.
        lax.cond(
            digits_from(1) == 0,
            lambda: padded.each_word(partial(by_first_planes, 1)),
            lambda: padded.each_word(partial(by_first_planes, _PAIRS_AT_ONCE)),
        )
        when(digits_from(_PAIRS_AT_ONCE) != 0, lambda: padded.each_word(break_ties))

    def draw_order(self, step: Array) -> None:
        memory, padded, compared = self.memory, self.padded, self.sweep.compared
        padded.load(memory.numbers, lambda word: self.planes(step, word, 0, _FIRST_PAIRS))
        padded.fill_halo(memory.numbers, self.order_mode, ZEROS)
        padded.each_line(lambda line: for_each(0, len(compared), partial(self.compare, step, line)))
        if len(compared) < len(self.sweep.offsets):
            padded.fill_halo(memory.later, self.order_mode, ZEROS)

    def compare(self, step: Array, line: Words, which: Array) -> None:
        """Mark the sites whose number is above that of the site at one of the compared offsets."""
        memory, at = self.memory, self.at
        # The clamp changes nothing, but shows the compiler that each index stays in its range.
        offset = [
            lax.clamp(steps.min(), jnp.asarray(steps)[which], steps.max())
            for steps in np.array(self.sweep.compared, np.int32).T
        ]

        def by_first_planes(word: Word) -> Array:
            here, there = at(word), at(word, offset)
            greater = differs = jnp.asarray(ZEROS)
            for plane in reversed(range(2 * _FIRST_PAIRS)):
                own = memory.numbers[plane, *here]
                unequal = own ^ memory.numbers[plane, *there]
                greater, differs = select(unequal, own, greater), differs | unequal
            tied = ~differs & self.padded.real_lanes(word)
            memory.later[which, *here], memory.staged[here] = greater, tied
            return tied

        def where_tied(word: Word) -> None:
            tied = memory.staged[at(word)]
            when(tied != 0, lambda: self.break_ties(step, word, tied, which, offset))

        when(line.any(by_first_planes), lambda: line.each(where_tied))

    def break_ties(self, step: Array, word: Word, tied: Array, which: Array, offset: list) -> None:
        """Compare the later planes of each tied site with those of the site at the offset."""
        strips, mode = self.sweep.strips, self.order_mode
        *rows, column, grid = self.padded.on_grid(word)
        *row_moves, move = strips.arrange(offset)

        def rows_at(moves: list) -> list[Array]:
            return [
                source_of(jnp.asarray(row + rise, jnp.int32), side, mode)
                for row, rise, side in zip(rows, moves, strips.rows, strict=True)
            ]

        own_rows, other_rows = rows_at([0] * len(rows)), rows_at(row_moves)
        # A mirror or a short wrap can put a site at the offset from itself, and that tie stays.
        same_row = row_major(own_rows, strips.rows) == row_major(other_rows, strips.rows)
        left = variable(jnp.where(same_row & (move == 0), ZEROS, tied))

        def highest_lane() -> None:
            lane = LANES - 1 - lax.clz(get(left)).astype(jnp.int32)
            bit = np.uint32(1) << lane.astype(jnp.uint32)
            position = lane * strips.columns + column
            own, other = (source_of(position + by, strips.length, mode) for by in (0, move))
            itself = same_row & (other == own)
            pair = variable(jnp.where(itself, np.int32(PAIRS), np.int32(_FIRST_PAIRS)))
            difference = variable(np.int32(0))

            def two_bits(rows: list[Array], position: Array) -> Array:
                lane, column = divmod(position, strips.columns)
                planes = self.planes(step, (*rows, column, grid), get(pair), 1)
                even, odd = (plane.astype(jnp.int32) for plane in planes)
                return 2 * (even >> lane & 1) + (odd >> lane & 1)

            def next_pair() -> None:
                found = two_bits(own_rows, own) - two_bits(other_rows, other)
                put((difference, pair), (found, get(pair) + 1))

            repeat(lambda: (get(difference) == 0) & (get(pair) < PAIRS), next_pair)
            self.memory.later[which, *self.at(word)] |= bit & spread(get(difference) > 0)
            put(left, get(left) ^ bit)

        repeat(lambda: get(left) != 0, highest_lane)

    def draw_outcomes(self, step: Array) -> None:
        """For each row of a stochastic rule's table, mark the sites that would become 1."""
        memory, strips = self.memory, self.sweep.strips
        strides = [math.prod(strips.shape[axis + 1 :]) for axis in range(len(strips.shape))]
        *row_strides, stride = strips.arrange(strides)

        # Counters that are drawn side by side lie this far apart.
        part = -(-math.prod(strips.shape) // (2 * _PAIRS_AT_ONCE))

        def draw_noise(grid: Array, first: Array) -> None:
            starts = part * np.arange(_PAIRS_AT_ONCE, dtype=np.int32)
            drawn = self.draw(self.keys.noise, step, (grid,), first + starts)
            for site, noise in zip((2 * starts[:, None] + [0, 1]).flat, drawn, strict=True):
                memory.noise[grid, 2 * first + np.int32(site)] = noise >> 1

        def noise_of(word: Word, site: Array) -> Array:
            if memory.noise is not None:
                return memory.noise[word[-1], site]
            # A block has no room for the noise, so it drops half of what each counter gives.
            even, odd = self.draw(self.keys.noise, step, word, site[None] >> 1)
            return jnp.where(site & 1 == 0, even, odd) >> 1

        def outcomes(thresholds: list[Array], word: Word) -> list[Array]:
            first = sum(a * b for a, b in zip(word[:-1], (*row_strides, stride), strict=True))
            reached = variable([ZEROS] * len(thresholds))

            def one_lane(lane: Array) -> None:
                noise = noise_of(word, first + lane * (strips.columns * stride))
                bit = jnp.asarray(1 << np.arange(LANES, dtype=np.uint32))[lane]
                for lanes, threshold in zip(reached, thresholds, strict=True):
                    put(lanes, get(lanes) + (spread(noise >= threshold) & bit))

            for_each(0, LANES, one_lane)
            copies = self.sweep.rows // len(thresholds)
            return [lanes for lanes in get(reached) for _ in range(copies)]

        if memory.noise is not None:
            grids = self.padded.grids
            for_each(0, grids, lambda grid: for_each(0, part, partial(draw_noise, grid)))
        # If a rule ignores the site's own state, as a heat bath does, its rows come in equal pairs.
        table = self.steps.table
        lax.cond(
            jnp.array_equal(table[::2], table[1::2]),
            lambda: self.padded.load(memory.outcomes, partial(outcomes, list(table[::2]))),
            lambda: self.padded.load(memory.outcomes, partial(outcomes, list(table))),
        )


def entry(array: Array, *index: Array | int) -> Array:
    """One entry of an array that the program only reads."""
    starts = [jnp.asarray(position).astype(jnp.uint32) for position in index]
    return lax.dynamic_slice(array, starts, (1,) * array.ndim).reshape(())


def threads_for(padded: PaddedStrips) -> int | None:
    if not padded.on_gpu:
        return None
    return min(WARP * -(-math.prod(padded.sides) // WARP), _MOST_THREADS)


def words(*shape: int) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(shape, np.uint32)
