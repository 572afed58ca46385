"""Decisions that take effect late, and how they meet what has happened meanwhile."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxca import cells
from jaxca._support import doubles, faults
from jaxca.cells import Cells
from jaxca.errors import NotSupportedError
from jaxca.schedules.delays import Delays
from jaxca.transitions.counters import computed_from_themselves
from jaxca.transitions.transition import Decision, Transition
from jaxca_kernels.wide import Wide


class PendingWrite(NamedTuple):
    """The decisions made at one moment. They become writes when they take effect."""

    decided_at: Wide
    sites: Array
    wanted: Array
    #: The cells of the sites when they decided.
    before: Cells
    decision: Decision


class Merging(NamedTuple):
    """How a late decision meets what has happened to its site since it was made."""

    #: The state and the fields whose changes add up. The others are overwritten.
    counters: frozenset[str] = frozenset()
    #: Those that may be counters, of a rule that does not say. Losing a change of one is a fault.
    doubtful: frozenset[str] = frozenset()
    #: Whether a decision is dropped if its site no longer holds the cell that made it.
    drops_stale: bool = False
    states: int = 2

    @classmethod
    def of(cls, transition: Transition, delays: Delays | None) -> "Merging":
        rule, moves = transition.rule, transition.rule_info.moves
        if delays is None or delays.to_effect is None:
            return cls()
        counters = frozenset(
            column
            for name in rule.checked_counters()
            for column in cells.components(transition.blank, name) or [name]
        )
        if counters and moves:
            raise NotSupportedError(
                f"Under an execution delay an agent of {rule.describe()} may have moved, or been "
                "changed by a neighbour, before a change of its counters arrives. "
                "Use an observation delay, or give counters=[] to have such decisions dropped."
            )
        if counters and delays.to_sight is not None and not delays.own_state_is_current:
            raise NotSupportedError(
                "A change of a counter is counted from the value that a site holds, so the site "
                "must see that value as it is. Drop own_state='delayed'."
            )
        undeclared = rule.counters is None and not counters and not rule.built_in
        doubtful = computed_from_themselves(transition) if undeclared else ()
        # If an agent has gone, carrying on would overwrite another and lose it.
        return cls(counters, frozenset(doubtful), moves or rule.drops_stale_decisions, rule.states)

    def merged(self, before: Cells, decided: Cells, now: Cells) -> tuple[Cells, Array, Array]:
        """The cell after a decision, whether it can take effect, and any fault."""
        if cells.has_doubles(now):
            return doubles.computing(self._merged)(before, decided, now)
        return self._merged(before, decided, now)

    def _merged(self, before: Cells, decided: Cells, now: Cells) -> tuple[Cells, Array, Array]:
        stale = cells.differ(before, now)
        possible = ~stale if self.drops_stale else jnp.ones_like(stale)
        values, lost, overflows = {}, jnp.zeros_like(stale), jnp.zeros_like(stale)
        for name, new in cells.columns(decided).items():
            old, kept = cells.field(before, name), cells.field(now, name)
            # What the decision left as it was may have changed since, and must not be put back.
            values[name] = jnp.where(new != old, new, kept)
            if name in self.doubtful:
                lost |= (new != old) & (stale if self.drops_stale else kept != old)
            if name in self.counters:
                wide = jnp.promote_types(new.dtype, jnp.int32)
                total = kept.astype(wide) + (new.astype(wide) - old.astype(wide))
                # With nothing in between, a real value is kept clear of that sum's rounding.
                values[name] = jnp.where(kept == old, new, total.astype(new.dtype))
                if name == "state":
                    possible &= (total >= 0) & (total < self.states)
                elif wide.kind == "i":
                    overflows |= jnp.where(new > old, total < kept, total > kept)
        fault = jnp.where(lost, faults.LOST_COUNT, jnp.where(overflows, faults.OVERFLOW, 0))
        return cells.with_columns(now, values), possible, fault.astype(jnp.int32)
