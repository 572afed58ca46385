"""The masked method on bit planes: each word holds one site of 32 realizations."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import parameters
from jaxca.engines.base import Engine
from jaxca.engines.queries import Query, table_size
from jaxca.engines.transition import Transition
from jaxca.parameters import Drive, PerSite
from jaxca.schedules.timetables import Cue, Sweep, Timetable
from jaxca.spaces import Grid
from jaxca_kernels import bitplanes, wide
from jaxca_kernels.bitplanes import ONES, ZEROS
from jaxca_kernels.executors import fixed_point
from jaxca_kernels.halo import Offset

_TABLE_LIMIT = 1024
# The fast comparison is 32 terms an offset, which compiles too slowly for more than this.
_UNROLLED_OFFSETS = 12


def obstacle(transition: Transition, timetable: Timetable) -> str | None:
    """Why the packed engine cannot run this, or None if it can."""
    rule, traits = transition.rule, transition.traits
    if rule.states != 2 or traits.stochastic or traits.moves or rule.fields:
        return "it needs a deterministic rule that writes one site, with two states and no fields"
    if parameters.find(rule, PerSite | Drive):
        return "it needs parameters that are the same at all sites and times"
    if traits.footprint is None:
        return "it needs a Grid with at most 128 neighbours a site"
    if traits.queries is None or table_size(traits.queries) > _TABLE_LIMIT:
        return "it needs a rule that reads only counts, or at most nine single neighbours"
    if not isinstance(timetable, Sweep):
        return "it needs a schedule under which a site acts at most once a step"
    if np.any(np.asarray(transition.table()) < 0):
        return "the rule gives a state other than 0 or 1 for some neighbourhood"
    return None


class Packed(Engine):
    name = "packed"
    lanes = bitplanes.LANES

    #: The rule's table. It is constant, and folds into the logic, unless the rule has parameters.
    table: tuple[bool, ...] | Array

    def __init__(self, transition: Transition, on_cpu: bool) -> None:
        self.transition, self.on_cpu = transition, on_cpu
        table = np.asarray(transition.table()) == 1
        has_parameters = any(map(eqx.is_array, jax.tree.leaves(transition.rule)))
        self.table = jnp.where(table, ONES, ZEROS) if has_parameters else tuple(table.tolist())

    @property
    def _grid(self) -> Grid:
        assert isinstance(self.transition.space, Grid)
        return self.transition.space

    def load(self, states: Array) -> Array:
        return bitplanes.pack(states).reshape(-1, *self._grid.shape)

    def unload(self, layout: Array) -> Array:
        return bitplanes.unpack(layout.reshape(len(layout), -1))

    def absorbed(self, layout: Array, eligible: Array | None) -> Array:
        changes = (self._update(layout, self._around(layout)) ^ layout).reshape(len(layout), -1)
        return bitplanes.unpack(lax.reduce(changes, ZEROS, lax.bitwise_or, (1,))) == 0

    def sweep(self, layout: Array, timetable: Sweep, cue: Cue) -> Array:
        before = self._around(layout)
        if timetable.simultaneous:
            new = self._update(layout, before)
            if timetable.share is None:
                return new
            acting = jax.vmap(timetable.acting)(cue)
            return bitplanes.select(self.load(acting), new, layout)

        earlier = self._earlier(timetable, cue)

        def improve(new: Array) -> Array:
            after = self._around(new)
            seen = {o: bitplanes.select(earlier(o), after[o], before[o]) for o in before}
            return self._update(layout, seen)

        return fixed_point(improve, layout, self.rounds_per_check)

    def _around(self, planes: Array) -> Mapping[Offset, Array]:
        outside = ONES if self._grid.outside else ZEROS
        return self._grid.shifted(planes, self.transition.traits.footprint or (), outside)

    def _earlier(self, timetable: Sweep, cue: Cue) -> Callable[[Offset], Array]:
        """For an offset, the lanes in which the site there acts before this one."""
        grid, offsets = self._grid, self.transition.traits.footprint or ()

        def ranks() -> list[Array]:
            drawn = jax.vmap(timetable.ranks)(cue)
            return [word.reshape(-1, *grid.shape) for word in drawn]

        def compare(own: Sequence[Array], offsets: Sequence[Offset]) -> dict[Offset, Array]:
            theirs = [grid.shifted(word, offsets, 0) for word in own]
            return {o: wide.less(tuple(word[o] for word in theirs), tuple(own)) for o in offsets}

        def packed(bits: dict[Offset, Array]) -> dict[Offset, Array]:
            return {offset: bitplanes.pack(value) for offset, value in bits.items()}

        if timetable.by is not None:
            return packed(compare(ranks(), offsets)).__getitem__
        if timetable.shuffle == "never":
            fixed = compare([word[:1] for word in ranks()], offsets)
            return {o: jnp.where(bit, ONES, ZEROS) for o, bit in fixed.items()}.__getitem__
        if not timetable.alone or not 0 < len(offsets) <= _UNROLLED_OFFSETS:
            return packed(compare(ranks(), offsets)).__getitem__

        # High words almost always decide, so the low words are drawn only after a tie.
        high = ranks()[0]
        compared = [offset for offset in offsets if self._needs_own_comparison(offset)]
        around = grid.shifted(high, compared, 0)
        sites = jnp.arange(grid.size).reshape(grid.shape)
        mirrored = grid.shifted(sites, compared, -1) if grid.boundary == "reflect" else None

        def in_lane(offset: Offset, lane: int) -> Array:
            return around.part(offset, lane, len(high), self.lanes)

        def tied(lane: int) -> Array:
            ties = (
                (in_lane(o, lane) == in_lane((), lane)) & (mirrored is None or mirrored[o] != sites)
                for o in compared
                if any(o)
            )
            return reduce(jnp.logical_or, ties, jnp.asarray(False))

        def first(offset: Offset) -> Array:
            return bitplanes.pack_lanes(lambda lane: in_lane(offset, lane) < in_lane((), lane))

        decided = {offset: first(offset) for offset in compared}
        earlier = lax.cond(
            jnp.any(reduce(jnp.logical_or, map(tied, range(self.lanes)))),
            lambda: packed(compare(ranks(), compared)),
            lambda: decided,
        )
        later = {
            offset: grid.shifted(earlier[_opposite(offset)], [offset], 0)
            for offset in offsets
            if offset not in earlier
        }
        return lambda offset: earlier[offset] if offset in earlier else ~later[offset][offset]

    def _needs_own_comparison(self, offset: Offset) -> bool:
        """False if the offset's order is the complement of its opposite's, as seen from there."""
        paired = _opposite(offset) in (self.transition.traits.footprint or ())
        return not paired or offset >= _opposite(offset) or self._grid.boundary == "reflect"

    def _update(self, cells: Array, seen: Mapping[Offset, Array]) -> Array:
        queries = self.transition.traits.queries or ()
        answers = [self._digits(query, cells, seen) for query in queries]
        # Answers that the digits can spell but no neighbourhood can give are left open.
        entries: list[Any] = []
        for values in itertools.product(*(range(2 ** len(digits)) for digits in answers)):
            sizes = [query.answers for query in queries]
            possible = all(value < size for value, size in zip(values, sizes, strict=True))
            row = int(np.ravel_multi_index(values, sizes)) if possible else None
            entries.append(None if row is None else self.table[row])
        digits = [jnp.broadcast_to(d, cells.shape) for answer in answers for d in reversed(answer)]
        return bitplanes.lookup(digits, entries)

    def _digits(self, query: Query, cells: Array, seen: Mapping[Offset, Array]) -> list[Array]:
        """A query's answer in binary, the least significant digit first."""
        if query.kind == "cell":
            return [cells]
        offsets = [query.argument] if query.kind in ("at", "has") else self._grid.offsets
        if query.kind in ("has", "degree"):
            seen = self._grid.shifted(jnp.full(self._grid.shape, ONES), offsets, ZEROS)
        return bitplanes.count([seen[offset] for offset in offsets])


def _opposite(offset: Offset) -> Offset:
    return tuple(-step for step in offset)
