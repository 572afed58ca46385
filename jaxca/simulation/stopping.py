"""Stop each run of a batch at the event where its condition first holds.

The engine takes a whole step, and the condition says when in it each run should have stopped. If
one has gone past that moment, the step is taken again with a last tick for each run. Records and
running values then show that moment, and a fault that would have come later does not count.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca.cells import Cells
from jaxca.engines import Batch, Ending, PreparedEngine
from jaxca.observables.first_moment import Watch
from jaxca.observables.samples import sample_of
from jaxca.observables.stopping import KEY, Condition, Truth


def start(condition: Condition, engine: PreparedEngine, batch: Batch) -> Batch:
    holds, fault = _truth(condition, engine, batch)
    return batch._replace(stop=Ending.at_start(holds)._replace(fault=fault))


def advance(
    condition: Condition, engine: PreparedEngine, batch: Batch, tick: Array | None
) -> Batch:
    after, last_ticks, overshot = judged(
        condition, engine, batch, engine.advance(batch, tick), tick
    )
    if not condition.follows_events:
        return after

    def again() -> Batch:
        shortened = batch._replace(last_ticks=last_ticks, budget=after.budget)
        return engine.advance(shortened, tick)._replace(stop=after.stop, last_ticks=None)

    return lax.cond(overshot, again, lambda: after)


def judged(
    condition: Condition,
    engine: PreparedEngine,
    before: Batch,
    after: Batch,
    tick: Array | np.ndarray | None,
) -> tuple[Batch, Array, Array]:
    """The batch with the stops of its last step, each run's last tick, and if any went past it."""
    assert before.stop is not None and before.stop.fault is not None
    holds, fault = _truth(condition, engine, after)
    now = holds & before.running
    last_ticks = ends = before.ticks_until(engine.process.length if tick is None else tick)
    if condition.follows_events:
        watch = after.accumulators[KEY]
        assert isinstance(watch, Watch)
        last_ticks = jnp.where(now[:, None], jnp.stack(watch.since, 1), ends)
    stop = before.stop.including(now, before.step, last_ticks)
    stop = stop._replace(fault=jnp.where(now, fault, before.stop.fault))
    # A checkpoint may come from the second attempt at the step.
    return after._replace(stop=stop, last_ticks=None), last_ticks, jnp.any(last_ticks != ends)


def _truth(condition: Condition, engine: PreparedEngine, batch: Batch) -> Truth:
    if condition.follows_events:
        watch = batch.accumulators[KEY]
        assert isinstance(watch, Watch)
        return watch.truth

    def of_one_run(state: Cells, occupied: Array) -> Truth:
        return condition.truth(sample_of(engine.transition, state, batch.step, None, occupied))

    views = engine.unload(batch.layout), engine.occupied(batch.layout)
    return jax.vmap(of_one_run)(*engine.replicated(views))
