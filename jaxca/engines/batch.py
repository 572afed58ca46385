"""Runs in progress, and their running totals. Arrays have a leading axis of runs."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.streams import Keys
from jaxca.transitions import displacement
from jaxca.transitions.transition import Transition
from jaxca.transitions.writing import Rows
from jaxca_kernels import instants
from jaxca_kernels.wide import Wide


class Ending(NamedTuple):
    """Whether a run is absorbed, and if so in which step and at which position in it."""

    absorbed: Array
    step: Array
    #: Two words. They are a tick, unless the engine's `ending_ticks` has to convert them.
    position: Array

    def including(self, now: Array, step: Array, position: Array) -> "Ending":
        return Ending(
            self.absorbed | now,
            jnp.where(now, step, self.step),
            jnp.where(now[:, None], position, self.position),
        )


class Batch(NamedTuple):
    """Runs of one problem that have all taken `step` steps."""

    #: The cells, in the form that the engine's `load` gives.
    layout: Cells
    keys: Keys
    step: Array
    #: Any of "opportunities", "changes", "moves" (per site), "displacement", "lag" and "score".
    accumulators: dict[str, Array]
    #: What the engine carries from step to step, as any tree of arrays.
    memory: object = None
    ending: Ending | None = None
    #: How many more events each run may take in this compiled call. If None, any number.
    budget: Array | None = None

    @property
    def running(self) -> Array:
        """Which runs have not been absorbed."""
        return (
            jnp.ones(len(self.keys.order), bool) if self.ending is None else ~self.ending.absorbed
        )

    @property
    def within_budget(self) -> Array | bool:
        return self.budget is None or self.budget > 0

    @property
    def needs_recount(self) -> bool:
        """Whether a step in which a run is absorbed must be counted again, up to that moment."""
        return self.ending is not None and "opportunities" in self.accumulators

    def spend(self, events: Array) -> "Batch":
        return self if self.budget is None else self._replace(budget=self.budget - events)


class OpenStep(NamedTuple):
    """A batch part of the way through a step. Positions in the step are as in an `Ending`."""

    batch: Batch
    #: Which runs have events left.
    unfinished: Array
    #: The position of each run's last change, and that of the last event to run.
    last_change: Array
    end: Array
    #: All else that the engine needs to go on, as any tree of arrays.
    memory: object = None

    def share_done(self) -> float:
        """Roughly how far the slowest run has got, judged by its last change."""
        unfinished, last, end = jax.device_get((self.unfinished, self.last_change, self.end))
        return float(np.min(last[..., 0] / np.maximum(end[..., 0], 1), where=unfinished, initial=1))


def blank_accumulator(name: str, runs: int, transition: Transition) -> Array:
    if name == "score" and transition.scorer is not None:
        return transition.scorer.total(None, runs)
    if name == "displacement":
        return jnp.zeros((runs, len(transition.space.shape), 2), jnp.uint32)
    if name == "lag":
        return jnp.zeros((runs, 2), jnp.float32)
    return jnp.zeros((runs, transition.space.size), jnp.uint32)


def add_rows(batch: Batch, rows: Rows, length: Array, transition: Transition) -> dict[str, Array]:
    """The accumulators after some more events."""
    counted = {
        "opportunities": rows.acted,
        "changes": cells.differ(rows.before, rows.after),
        "moves": rows.moved,
    }
    add_at = jax.vmap(
        lambda accumulator, sites, marks: accumulator.at[sites].add(marks.astype(jnp.uint32))
    )

    def added(name: str, accumulator: Array) -> Array:
        if name == "score" and transition.scorer is not None:
            return accumulator + transition.scorer.total(rows.score_term, len(accumulator))
        if name == "displacement":
            return displacement.add(accumulator, rows, transition.space)
        if name == "lag":
            return add_lag(accumulator, rows.before, rows.after, batch.step, rows.ticks, length)
        return add_at(accumulator, rows.site, counted[name])

    return {name: added(name, accumulator) for name, accumulator in batch.accumulators.items()}


def add_lag(
    lag: Array, before: Any, after: Any, step: Array, ticks: Wide | None, length: Array
) -> Array:
    """The lag is the sum of each change of state times its time in steps, held as two floats.

    Over t steps the integral of the total state is t times its last value, less the lag.
    """
    assert ticks is not None
    rise = cells.state_of(after).astype(jnp.int32) - cells.state_of(before).astype(jnp.int32)
    rise = rise.astype(jnp.float32)
    total, lost = lag.T
    whole = rise.sum(1) * step.astype(jnp.float32)
    for term in (whole, jnp.sum(rise * instants.share_of_step(ticks, length), 1)):
        # Knuth's two-sum keeps what rounding drops, or a long run would stop adding up.
        raised = jax.lax.optimization_barrier(total + term)
        taken = jax.lax.optimization_barrier(raised - total)
        total, lost = raised, lost + ((total - (raised - taken)) + (term - taken))
    return jnp.stack([total, lost], 1)
