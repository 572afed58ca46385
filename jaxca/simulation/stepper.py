"""The pure step of one realization, for the user's own `jit`, `vmap` and `scan`."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells, schedules, streams
from jaxca._support import checks
from jaxca.cells import Cells
from jaxca.engines import Batch, Engine
from jaxca.model import Model
from jaxca.simulation.planning import plan
from jaxca.simulation.program import Program, admit


class Run(NamedTuple):
    """One realization between steps."""

    #: An array in the shape of the space, or a Cell of them if the rule has fields.
    state: Cells
    step: Array
    keys: streams.Keys
    #: What some schedules carry along, such as rates and delayed events. It reflects `state`.
    memory: object = None


class Stepper(eqx.Module):
    """`init` and `step`, which give the same states as `simulate`.

    A step is one time unit, or α units under α-asynchronous updating. A compiled function cannot
    raise, so where `simulate` would, a site takes a negative state and keeps it.
    """

    program: Program

    def __init__(
        self, model: Model, schedule: str | schedules.Schedule, engine: str | Engine = "auto"
    ) -> None:
        self.program = plan(model, schedule, engine, traced=True, stepwise=True).program

    @property
    def init(self) -> Callable[..., Run]:
        """`init(seed, realization=0)` gives the run at time 0. Either argument may be traced.

        The seed is an integer, or its high and low 32 bits as an array of two.
        """
        # A closure, since `jax.jit` cannot take a method of a module that holds arrays.
        return lambda seed, realization=0: self._init(seed, realization)

    @property
    def step(self) -> Callable[[Run], Run]:
        """`step(run)` gives the run one step later."""
        return lambda run: self._step(run)

    def _init(self, seed: ArrayLike, realization: ArrayLike) -> Run:
        if not checks.is_traced(realization):
            realization = checks.whole("realization", realization)
        batch, _ = self.program.start(
            streams.traced_seed_words(seed), jnp.array([[realization, 0, 0]], jnp.uint32)
        )
        return self._as_run(batch)

    @eqx.filter_jit
    def _step(self, run: Run) -> Run:
        self.program.verify_code()
        transition, given = self.program.transition, cells.reshape(run.state, -1)
        state, _ = admit(given, transition.blank, transition.rule.states)
        marks = cells.state_of(given)
        kept = jnp.where(marks < 0, marks, cells.state_of(state)).astype(
            cells.state_of(state).dtype
        )
        states, keys, memory = jax.tree.map(
            lambda leaf: leaf[None], (cells.with_state(state, kept), run.keys, run.memory)
        )
        engine = self.program.engine
        return self._as_run(engine.advance(Batch(engine.load(states), keys, run.step, {}, memory)))

    def _as_run(self, batch: Batch) -> Run:
        engine = self.program.engine
        state = cells.reshape(engine.unload(batch.layout), *engine.transition.space.shape)
        keys, memory = jax.tree.map(lambda leaf: leaf[0], (batch.keys, batch.memory))
        return Run(state, batch.step, keys, memory)
