"""The pure step of one realization, for the user's own `jit`, `vmap` and `scan`."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells, schedules, streams
from jaxca._support import caching, checks, faults
from jaxca._support.faults import Fault
from jaxca.cells import Cells
from jaxca.engines import Batch, Engine
from jaxca.model import Model
from jaxca.simulation.planning import check_model, plan
from jaxca.simulation.program import Program, explain
from jaxca.simulation.starts import admit


class Run(NamedTuple):
    """One realization between steps."""

    #: An array in the shape of the space, or a Cell of them if the rule has fields.
    state: Cells
    step: Array
    keys: streams.Keys
    #: What clocks and delays carry along, and None under other schedules. It reflects `state`.
    memory: object = None
    #: 0, or a negative code once the run has had a fault. `Stepper.check` puts it into words.
    fault: Array | int = 0


class _StaticLeaf(eqx.Module):
    value: object = eqx.field(static=True)


class Stepper(eqx.Module):
    """`init` and `step`, which give the same states as `simulate`.

    A step is one time unit, or α units under α-asynchronous updating. A compiled function cannot
    raise, so where `simulate` would, a site takes a negative state and keeps it. That state is
    also the run's `fault`, and later steps leave all the cells as they are.
    """

    #: With arrays as its only leaves, so that `jax.jit` can take a stepper as an argument.
    _program: Program
    _memoryless: bool = eqx.field(static=True)

    def __init__(
        self, model: Model, schedule: str | schedules.Schedule, engine: str | Engine = "auto"
    ) -> None:
        planned = plan(check_model(model, "Stepper"), schedule, engine, traced=True, stepwise=True)
        self._program = jax.tree.map(
            lambda leaf: leaf if eqx.is_array(leaf) else _StaticLeaf(leaf), planned.program
        )
        self._memoryless = planned.problem.memoryless

    @property
    def program(self) -> Program:
        def is_static(node: object) -> bool:
            return isinstance(node, _StaticLeaf)

        return jax.tree.map(
            lambda leaf: leaf.value if is_static(leaf) else leaf, self._program, is_leaf=is_static
        )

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

    def check(self, run: Run) -> None:
        """Outside compiled code, raise the error of a run that has had a fault, or of a batch's."""
        codes = np.ravel(run.fault)
        if codes.any():
            transition = self.program.transition
            raise explain(int(codes[np.argmax(codes < 0)]), transition.rule, transition)

    def _init(self, seed: ArrayLike, realization: ArrayLike) -> Run:
        if not checks.is_traced(realization):
            realization = checks.whole("realization", realization)
        batch, _ = self.program.start(
            streams.traced_seed_words(seed), jnp.array([[realization, 0, 0]], jnp.uint32)
        )
        return self._as_run(batch)

    @caching.jit
    def _step(self, run: Run) -> Run:
        self.program.verify_code()
        transition, given = self.program.transition, cells.reshape(run.state, -1)
        state, possible = admit(given, transition.blank, transition.rule.states)
        states, keys, memory = jax.tree.map(lambda leaf: leaf[None], (state, run.keys, run.memory))
        engine = self.program.engine
        batch = Batch(engine.load(states), keys, run.step, {}, memory, fault=Fault.none(1))
        if self._memoryless:
            # The caller may have changed the cells, or taken the last step with another stepper.
            batch = engine.start(batch)
        after = self._as_run(engine.advance(batch))

        # A run that holds an impossible cell, from a fault or from the caller, goes no further.
        held = cells.state_of(given)
        codes = jnp.where(held < 0, held, np.int8(faults.BAD_STATE))
        dtype = cells.state_of(state).dtype
        marked = jnp.where(possible, cells.state_of(state), codes.astype(dtype))
        stopped = cells.reshape(cells.with_state(state, marked), *transition.space.shape)
        goes_on = jnp.all(possible)
        return after._replace(
            state=cells.where(goes_on, after.state, stopped),
            fault=jnp.where(goes_on, after.fault, jnp.min(marked)),
        )

    def _as_run(self, batch: Batch) -> Run:
        engine = self.program.engine
        flat, keys, memory, (code, site) = jax.tree.map(
            lambda leaf: leaf[0],
            (engine.unload(batch.layout), batch.keys, batch.memory, batch.fault),
        )
        # Only here does a fault become a negative state. No engine ever holds one.
        state = cells.state_of(flat)
        faulty = (code < 0) & (jnp.arange(len(state), dtype=jnp.int32) == site)
        marked = cells.with_state(flat, jnp.where(faulty, code.astype(state.dtype), state))
        shaped = cells.reshape(marked, *engine.transition.space.shape)
        return Run(shaped, batch.step, keys, None if self._memoryless else memory, code)
