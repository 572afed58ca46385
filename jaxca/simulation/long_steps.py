"""A step with too many events for one compiled call, run in pieces from the host.

The pieces are the chunks that `Driver.advance` would run, so the result is the same bit for bit.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxca.engines.batch import Batch
from jaxca.engines.xla.drivers import Cursor
from jaxca.simulation.pacing import Pace
from jaxca.simulation.program import Program, Runnable


class OpenStep(NamedTuple):
    """A copy of a batch, part of the way through a step."""

    batch: Batch
    cursor: Cursor

    def share_done(self) -> float:
        """Roughly how far the slowest run has got, judged by its last change."""
        more, last, limit = jax.device_get(self.cursor[:3])
        return float(np.min(last[..., 0] / np.maximum(limit[..., 0], 1), where=more, initial=1))


def advance(
    program: Runnable,
    batch: Batch,
    tick: np.ndarray | None,
    pace: Pace,
    between: Callable[[OpenStep], None],
    resumed: OpenStep | None = None,
) -> Batch:
    """What `Driver.advance` gives. `between` sees what can be `resumed`, and may raise."""
    step = _finish(program, resumed or begin(program, batch, tick), pace, between)
    after = _conclude(program, step)
    if batch.needs_recount and np.any(after.ending.absorbed != batch.ending.absorbed):  # type: ignore[union-attr]
        # A checkpoint keeps the first pass, which is finished, and the recount starts again.
        again = _begin_recount(program, batch, after, step.cursor)
        again = _finish(program, again, pace, lambda _: between(step))
        after = after._replace(accumulators=again.batch.accumulators)
    return after


def _finish(
    program: Runnable, step: OpenStep, pace: Pace, between: Callable[[OpenStep], None]
) -> OpenStep:
    while True:
        budget, began = pace.budget, time.perf_counter()
        step, left = _run_piece(program, step, np.array(budget, np.int32))
        if not np.asarray(step.cursor.more).any():
            return step
        pace.after_piece(budget - int(left), time.perf_counter() - began)
        between(step)


@eqx.filter_jit
def begin(program: Runnable, batch: Batch, tick: Any) -> OpenStep:
    def one(own: Program, batch: Batch) -> OpenStep:
        return OpenStep(batch, own.driver.begin(batch, tick))

    # A copy, since each piece uses up its input and the batch is needed again.
    return jax.tree.map(jnp.copy, program.at_each_point(one, batch))


@eqx.filter_jit
def _begin_recount(program: Runnable, batch: Batch, after: Batch, cursor: Cursor) -> OpenStep:
    def one(own: Program, batch: Batch, after: Batch, cursor: Cursor) -> OpenStep:
        return OpenStep(batch, own.driver.begin_recount(batch, after, cursor))

    return jax.tree.map(jnp.copy, program.at_each_point(one, batch, after, cursor))


@eqx.filter_jit(donate="all-except-first")
def _run_piece(program: Runnable, step: OpenStep, budget: Any) -> tuple[OpenStep, Any]:
    """The step after about `budget` more events of each run, and what is left of the budget."""

    def one(own: Program, batch: Batch, cursor: Cursor) -> tuple[Batch, Cursor]:
        return own.driver.run_chunks(batch, cursor)

    batch, cursor = program.at_each_point(one, step.batch._replace(budget=budget), step.cursor)
    return OpenStep(batch._replace(budget=None), cursor), batch.budget


@eqx.filter_jit
def _conclude(program: Runnable, step: OpenStep) -> Batch:
    def one(own: Program, batch: Batch, cursor: Cursor) -> Batch:
        return own.driver.conclude(batch, cursor)

    return program.at_each_point(one, *step)
