"""The sums and extremes of fields at each record, so that recording them need not end a call.

Which columns are wanted is data and not code, so other observables need no other program.
"""

from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca.agents.field_columns import FieldColumn, Summary, field_columns
from jaxca.agents.layout import AGENTS, LINKS, PATCHES, Layout
from jaxca.agents.tables import entry
from jaxca.engines.compiled.agents.state import WorldState
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.compiler.statements import Refs, add, for_each, get, put, variable, when

_TABLES = AGENTS, PATCHES, LINKS
# One program serves any choice of up to so many columns.
_FEWEST_SLOTS = 8
# The size, the least and the most, and the low and the high word of an int64 or float64 total.
_WORDS = 5
_MAGNITUDE, _SMALLEST_NORMAL = np.int32(0x7FFFFFFF), np.int32(1 << 23)


class Summarizer(eqx.Module):
    #: How many of the slots are in use. Each of the next arrays has an entry for each slot.
    wanted: np.ndarray
    table: np.ndarray
    #: The place of the column in a row of that table.
    offset: np.ndarray
    is_real: np.ndarray
    kinds_included: np.ndarray
    #: Along (record, slot, word).
    results: Refs

    def __init__(self, layout: Layout, columns: Sequence[FieldColumn], records: int) -> None:
        """The model must have some field."""
        slots = max(len(columns), min(len(list(field_columns(layout))), _FEWEST_SLOTS))
        self.wanted = np.array(len(columns), np.int32)
        self.table, self.offset = np.zeros((2, slots), np.int32)
        self.is_real = np.zeros(slots, bool)
        self.kinds_included = np.zeros((slots, len(layout.kinds) + 1), bool)
        for slot, own in enumerate(columns):
            self.table[slot] = _TABLES.index(own.table)
            self.offset[slot] = layout.columns[own.table].first[own.field] + (own.component or 0)
            self.is_real[slot] = own.dtype == "float32"
            self.kinds_included[slot] = own.kinds_included(layout)
        self.results = lasting(np.int32, records, slots, _WORDS)

    def record(self, state: WorldState, number: Array, budget: Refs) -> None:
        def fill(slot: Array) -> None:
            for place, table in enumerate(_TABLES):
                if state.world.layout.fields_of(table):
                    summarize = partial(self._summarize, state, table, slot, number, budget)
                    when(entry(self.table, slot) == place, summarize)

        for_each(0, self.wanted, fill)

    def _summarize(
        self, state: WorldState, table: str, slot: Array, number: Array, budget: Refs
    ) -> None:
        world, offset, is_real = state.world, entry(self.offset, slot), entry(self.is_real, slot)
        has_reals = any(own.dtype == "float32" for own in world.layout.fields_of(table).values())
        if table == LINKS:
            assert state.links is not None
            rows = get(state.links.used)
        else:
            rows = get(world.tables.used) if table == AGENTS else np.int32(world.patches)

        def counts(row: Array) -> Array | np.bool_:
            if table == AGENTS:
                return entry(self.kinds_included, slot, world.read(row, "_kind"))
            return world.read(row, "_ends", LINKS)[0] != 0 if table == LINKS else np.True_

        def visit(row: Array) -> None:
            is_present = counts(row)
            word = jnp.where(is_present, getattr(world.tables, table)[row, offset], np.int32(0))
            rank = _ordered(word, is_real)
            add(size, is_present.astype(np.int32))
            put(least, jnp.where(is_present, jnp.minimum(get(least), rank), get(least)))
            put(most, jnp.where(is_present, jnp.maximum(get(most), rank), get(most)))
            add(whole, word.astype(np.int64))
            if has_reals:
                add(real, _as_float64(word))

        with jax.enable_x64(True):
            size, least, most = variable((np.int32(0), _MAGNITUDE, ~_MAGNITUDE))
            whole, real = variable((np.int64(0), np.float64(0)))
            for_each(1, rows + 1, visit)
            total = jnp.where(is_real, lax.bitcast_convert_type(get(real), np.int64), get(whole))
            halves = [half.astype(np.int32) for half in (total, total >> 32)]
        extremes = (_ordered(get(own), is_real) for own in (least, most))
        put(self.results, jnp.stack([get(size), *extremes, *halves]), number, slot)
        # Reading a row is many times quicker than a turn.
        add(budget, -(rows >> 6))


def summaries_in(
    batch: Summarizer | None, columns: Sequence[FieldColumn], runs: int, records: int
) -> dict[FieldColumn, Summary]:
    """Those of the first runs of a batch, at the first records of its latest call."""
    if batch is None or not columns:
        return {}
    words = np.asarray(batch.results)[:runs, :records, : len(columns)].copy()
    return {own: _decoded(words[:, :, slot], own) for slot, own in enumerate(columns)}


def _decoded(words: np.ndarray, column: FieldColumn) -> Summary:
    is_real, size = column.dtype == "float32", words[..., 0]
    extremes = words[..., 1:3].view(np.float32 if is_real else np.int32)
    least, most = (np.where(size > 0, extremes[..., n], np.nan).astype(float) for n in range(2))
    total = words[..., 4].astype(np.int64) << 32 | words[..., 3].view(np.uint32)
    return Summary(size, total.view(np.float64) if is_real else total, least, most)


def _ordered(word: Array, is_real: Array) -> Array:
    """Whole numbers in the order of the values that the words hold. It is its own inverse."""
    return word ^ (word >> 31 & jnp.where(is_real, _MAGNITUDE, np.int32(0)))


def _as_float64(word: Array) -> Array:
    """From the bits of a float32. XLA has the processor take a subnormal one for zero."""
    magnitude = word & _MAGNITUDE
    subnormal = jnp.where(word < 0, -magnitude, magnitude).astype(np.float64) * 2.0**-149
    normal = lax.bitcast_convert_type(word, np.float32).astype(np.float64)
    return jnp.where(magnitude < _SMALLEST_NORMAL, subnormal, normal)
