"""A step with too many events for one compiled call, run in pieces from the host."""

import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support import caching
from jaxca.engines import Batch, OpenStep
from jaxca.simulation import stopping
from jaxca.simulation.pacing import Pace
from jaxca.simulation.program import Program, Runnable


def advance(
    program: Runnable,
    batch: Batch,
    tick: np.ndarray | None,
    pace: Pace,
    between: Callable[[OpenStep], None],
    resumed: OpenStep | None = None,
) -> Batch:
    """What the program's `advance` gives. `between` sees what can be `resumed`, and may raise."""
    after = _in_pieces(program, batch, tick, pace, between, resumed)
    if batch.stop is not None:
        after, last_ticks, overshot = _judged(program, batch, after, tick)
        if np.asarray(overshot).any():
            shortened = batch._replace(last_ticks=last_ticks.reshape(-1, 2))
            again = _in_pieces(program, shortened, tick, pace, between, None)
            after = again._replace(stop=after.stop, last_ticks=None)
    return after if tick is not None or batch.sampled is None else _sampled(program, after)


def _in_pieces(
    program: Runnable,
    batch: Batch,
    tick: np.ndarray | None,
    pace: Pace,
    between: Callable[[OpenStep], None],
    resumed: OpenStep | None,
) -> Batch:
    step = resumed or begin(program, batch, tick)
    while True:
        budget, began = pace.budget, time.perf_counter()
        step, left = _run_piece(program, batch, np.array(budget, np.int32), step)
        if not np.asarray(step.unfinished).any():
            return _end(program, step)
        # An engine may also pause with some of its budget left, which says little of its speed.
        if left <= 0:
            pace.after_piece(budget - int(left), time.perf_counter() - began)
        between(step)


@caching.jit
def begin(program: Runnable, batch: Batch, tick: np.ndarray | None) -> OpenStep:
    def one(own: Program, batch: Batch) -> OpenStep:
        return own.engine.begin_step(batch, None if tick is None else jnp.asarray(tick))

    # A copy, since each piece uses up its input and the batch is needed again.
    return jax.tree.map(jnp.copy, program.at_each_point(one, batch))


@partial(caching.jit, donates_last=True)
def _run_piece(
    program: Runnable, before: Batch, budget: np.ndarray, step: OpenStep
) -> tuple[OpenStep, Array]:
    """The step after about `budget` more events of each run, and what is left of the budget."""

    def one(own: Program, before: Batch, batch: Batch, rest: tuple) -> OpenStep:
        return own.engine.continue_step(before, OpenStep(batch, *rest))

    step = program.at_each_point(
        one, before, step.batch._replace(budget=jnp.asarray(budget)), step[1:]
    )
    assert step.batch.budget is not None
    return step._replace(batch=step.batch._replace(budget=None)), step.batch.budget


@caching.jit
def _end(program: Runnable, step: OpenStep) -> Batch:
    def one(own: Program, batch: Batch, rest: tuple) -> Batch:
        return own.engine.end_step(OpenStep(batch, *rest))

    return program.at_each_point(one, step.batch, step[1:])


@caching.jit
def _judged(
    program: Runnable, before: Batch, after: Batch, tick: np.ndarray | None
) -> tuple[Batch, Array, Array]:
    def one(own: Program, before: Batch, after: Batch) -> tuple[Batch, Array, Array]:
        assert own.condition is not None
        return stopping.judged(own.condition, own.engine, before, after, tick)

    return program.at_each_point(one, before, after)


@caching.jit
def _sampled(program: Runnable, batch: Batch) -> Batch:
    return program.at_each_point(Program.sampled, batch)
