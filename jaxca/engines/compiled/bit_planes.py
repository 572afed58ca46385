"""The packed engine's layout and tables, with its steps in machine code."""

import dataclasses
from collections.abc import Callable
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca.cells import Cells
from jaxca.engines.base import Problem
from jaxca.engines.compiled import kernels
from jaxca.engines.xla.drivers import SweepDriver
from jaxca.engines.xla.packed import Packed, TableLogic
from jaxca.initial import Bernoulli, Initial
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import EventProcess, StepKeys
from jaxca.transitions.queries import Query
from jaxca.transitions.transition import Transition
from jaxca_kernels import tiled_sweeps
from jaxca_kernels.compiler.kernel import Kernel
from jaxca_kernels.plane_sweeps import GridKeys, PlaneSweep, Steps, Updating

_ALWAYS_ONE = TableLogic((Query("cell", (), 2),), (), (True, True))
# Each block takes a pass over the whole grid, and a plane of working memory.
_MOST_BLOCKS = 16
# Grids that are smaller than this share a block of a GPU's threads.
_WORDS_OF_A_GROUP = 128
# Copying the grids in and out takes as long as one synchronous step of Life.
_COUNTED_STEPS = 64


def suits(problem: Problem) -> bool:
    """Whether these kernels can run the problem, and faster than a loop over bytes."""
    # The table is made from the values of the rule's parameters.
    if problem.traced or not (problem.on_cpu or problem.on_cuda) or Packed.obstacle(problem):
        return False
    if problem.on_cpu and needs_sorted_events(problem):
        return False
    return _updating(_as_sweeps(problem.process)) is not None


def needs_sorted_events(problem: Problem) -> bool:
    """Whether bit planes would need a sort to give what a loop over the events has anyway."""
    process = problem.process
    is_shuffled = process.uniformly_shuffled and problem.accumulators.need_times
    return is_shuffled or (problem.stops_at_condition and not process.simultaneous)


def prepare(problem: Problem) -> SweepDriver:
    process = _as_sweeps(problem.process)
    executor = CompiledPlanes(problem.transition, process, problem.on_cpu)
    return SweepDriver(executor, process, problem.accumulators)


class CompiledPlanes(Packed):
    updating: Updating = eqx.field(static=True)
    #: Under fixed blocks, a plane that marks the sites of each.
    blocks: Array | None

    def __init__(self, transition: Transition, process: BlockSequential, on_cpu: bool) -> None:
        super().__init__(transition, on_cpu)
        updating = _updating(process)
        assert updating is not None
        self.updating, self.blocks = updating, None
        if updating == "blocks":
            labels = np.asarray(process.blocks)
            marks = [self._strips.pack_on_host(labels == n) for n in range(labels.max() + 1)]
            self.blocks = jnp.asarray(np.stack(marks))

    def bytes_per_site(self, process: EventProcess) -> float:
        sweep = self._sweep(1)
        working = sweep.working_bytes
        if tiled_sweeps.needs_tiles(sweep):
            working = sum(program.bytes for program in tiled_sweeps.programs(sweep, 1))
        # The layout is held twice while a record is taken from a copy.
        return (working + 2 * 4 * self._strips.words) / self._grid.size

    def has_short_steps(self, process: BlockSequential) -> bool:
        sweep = self._sweep(1)
        # A permutation in tiles waits for the host anyway, to learn if it needs more repairs.
        return sweep.on_gpu and not (sweep.shuffled and tiled_sweeps.needs_tiles(sweep))

    def make_start(self, initial: Initial, keys: Array) -> Array:
        if not isinstance(initial, Bernoulli):
            return super().make_start(initial, keys)
        # The start is an alpha step that sets cells to 1. All schedules share this kernel.
        own = self._in_groups(keys[:, 0])
        groups, grids, _ = own.shape
        sweep = PlaneSweep(self._strips, grids, "alpha", _ALWAYS_ONE, on_gpu=not self.on_cpu)
        empty = jnp.zeros((groups, *self._strips.rows, self._strips.columns * grids), jnp.uint32)
        steps = Steps(jnp.int32(0), np.int32(1), jnp.asarray(initial.limit), None)
        return _run(sweep, steps, GridKeys(own, None), empty)

    def sweep(
        self, layout: Cells, process: BlockSequential, step_keys: StepKeys
    ) -> tuple[Array, None]:
        return self.repeat(layout, process, step_keys, np.int32(1)), None

    def repeat(
        self, layout: Cells, process: BlockSequential, first: StepKeys, steps: Array | np.int32
    ) -> Array:
        assert isinstance(layout, Array)
        return _run(*self._call_for(layout, process, first, steps), layout)

    @property
    def counted_steps(self) -> int:
        return _COUNTED_STEPS if self.on_cpu else 0

    def repeat_counting(
        self, layout: Cells, process: BlockSequential, first: StepKeys, steps: Array
    ) -> tuple[Array, Array]:
        assert isinstance(layout, Array)
        sweep, shared, keys = self._call_for(layout, process, first, steps)
        kernel = _kernel_of(dataclasses.replace(sweep, counted_steps=_COUNTED_STEPS))
        groups = layout.reshape(*layout.shape[:-1], -1, sweep.grids)
        zeros = jnp.zeros((len(layout), _COUNTED_STEPS, sweep.grids), jnp.uint32)
        groups, counts = kernel(shared, keys, (groups, zeros))
        return groups.reshape(layout.shape), counts.swapaxes(0, 1).reshape(_COUNTED_STEPS, -1, 1)

    def _call_for(
        self, layout: Array, process: BlockSequential, first: StepKeys, steps: Array | np.int32
    ) -> tuple[PlaneSweep, Steps, GridKeys]:
        sweep = self._sweep(layout.shape[-1] // self._strips.columns)
        order, noise = (self._in_groups(own[:, 0]) for own in (first.keys.order, first.keys.noise))
        keys = GridKeys(order, noise if sweep.stochastic else None)
        shared = process.share, self._variable_table, self.blocks
        return sweep, Steps(first.step[0], steps.astype(np.int32), *shared), keys

    @property
    def _most_in_a_group(self) -> float:
        if self.on_cpu:
            return super()._most_in_a_group
        return max(_WORDS_OF_A_GROUP // self._strips.words, 1)

    def _each(self, function: Callable[..., Array], *groups: Array | StepKeys) -> Array:
        return super()._each(function, *groups) if self.on_cpu else jax.vmap(function)(*groups)

    @property
    def _variable_table(self) -> Array | None:
        if self.transition.thresholds is not None:
            return self.transition.thresholds[0]
        return None if isinstance(self.table, tuple) else self.table

    def _sweep(self, grids: int) -> PlaneSweep:
        grid, table = self._grid, self._variable_table
        return PlaneSweep(
            self._strips,
            grids,
            self.updating,
            self._logic(self.table),
            offsets=self._offsets,
            mode=grid.halo_mode,
            outside=grid.outside if grid.regular else None,
            rows=0 if table is None else len(table),
            stochastic=self.table is None,
            turns=1 if self.blocks is None else len(self.blocks),
            on_gpu=not self.on_cpu,
        )


def _run(sweep: PlaneSweep, steps: Steps, keys: GridKeys, layout: Array) -> Array:
    if tiled_sweeps.needs_tiles(sweep):
        return tiled_sweeps.advance(sweep, _kernel_of, steps, keys, layout)
    groups = layout.reshape(*layout.shape[:-1], -1, sweep.grids)
    return _kernel_of(sweep)(steps, keys, groups).reshape(layout.shape)


def _kernel_of(program: PlaneSweep | tiled_sweeps.TileProgram) -> Kernel:
    return kernels.cached(program, program.kernel)


def _as_sweeps(process: EventProcess) -> BlockSequential:
    # The packed engine has an obstacle to any other kind.
    return cast(BlockSequential, process)


def _updating(process: BlockSequential) -> Updating | None:
    if process.simultaneous:
        return "synchronous" if process.share is None else "alpha"
    if process.uniformly_shuffled and process.blocks is None and process.share is None:
        return "fixed permutation" if process.shuffle == "once" else "permutation"
    labels = process.blocks_in_fixed_order()
    if labels is not None and process.share is None and labels.max() < _MOST_BLOCKS:
        return "blocks"
    return None
