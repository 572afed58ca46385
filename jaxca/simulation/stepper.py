"""The pure step of one realization, for the user's own `jit`, `vmap` and `scan`."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from jaxca import checks, schedules, streams
from jaxca.engines.stepping import Batch
from jaxca.errors import choice
from jaxca.model import Model
from jaxca.simulation import provenance
from jaxca.simulation.program import Program


class Run(NamedTuple):
    """One realization between steps."""

    state: Array
    step: Array
    keys: streams.Keys


class Stepper(eqx.Module):
    """`init` and `step`, which give the same states as `simulate`.

    A step is one time unit, or α units under α-asynchronous updating. A compiled function cannot
    raise, so a site whose rule or start gives an impossible answer becomes -1 and stays so.
    """

    program: Program

    def __init__(
        self, model: Model, schedule: str | schedules.Schedule, engine: str = "auto"
    ) -> None:
        engine = choice("engine for one realization", engine, ("auto", "sequential", "masked"))
        self.program = Program(
            provenance.check_model(model), schedules.resolve(schedule), engine, 1
        )

    def init(self, seed: Any, realization: Any = 0) -> Run:
        """The run at time 0. Either argument may be traced."""
        if checks.is_traced(seed):
            high = seed >> 32 if seed.dtype.itemsize == 8 else 0
            words = jnp.stack([jnp.asarray(part).astype(jnp.uint32) for part in (high, seed)])
        else:
            words = jnp.asarray(streams.seed_words(checks.whole("seed", seed, 0, 2**64 - 1)))
        if not checks.is_traced(realization):
            realization = checks.whole("realization", realization)
        batch, _ = self.program.start(words, jnp.array([[realization, 0, 0]], jnp.uint32))
        return self._as_run(batch)

    @eqx.filter_jit
    def step(self, run: Run) -> Run:
        """The run one step later."""
        state = run.state.astype(self.program.transition.dtype).reshape(1, -1)
        keys = jax.tree.map(lambda key: key[None], run.keys)
        return self._as_run(self.program.dynamics.advance(Batch(state, keys, run.step)))

    def _as_run(self, batch: Batch) -> Run:
        state = batch.layout.reshape(self.program.transition.space.shape)
        return Run(state, batch.step, jax.tree.map(lambda keys: keys[0], batch.keys))
