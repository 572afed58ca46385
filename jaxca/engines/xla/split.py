"""The masked method on one grid that is cut into slabs, one for each device."""

from collections.abc import Sequence

import equinox as eqx
import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxca._support.faults import Fault
from jaxca.cells import Cells, Tree
from jaxca.engines.base import Problem
from jaxca.engines.xla.base import Executor
from jaxca.engines.xla.masked import SweepInputs, extract_faults, on_lattice, sweep_inputs
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.processes import StepKeys
from jaxca.spaces import Grid
from jaxca.transitions.transition import Transition
from jaxca_kernels import halo
from jaxca_kernels.halo import Offset

_AXIS = "slabs"
# Arrays have the axes (run, site), and row-major sites make a slab of rows one piece.
_BY_SLAB = PartitionSpec(None, _AXIS)


def _slabs(transition: Transition) -> int:
    """The most devices that can take equal slabs, no thinner than the halo."""
    side = transition.space.shape[0]
    depth = max([1, *(abs(offset[0]) for offset in transition.rule_info.footprint or ())])
    counts = range(2, jax.device_count() + 1)
    return max([1, *(count for count in counts if side % count == 0 and side // count >= depth)])


class _Slab(Grid):
    """One device's rows, whose halo along the first axis comes from the devices beside it."""

    def __init__(self, grid: Grid, slabs: int) -> None:
        self.shape = (grid.shape[0] // slabs, *grid.shape[1:])
        self.offsets, self.boundary, self.outside = grid.offsets, grid.boundary, grid.outside
        self.outside_fields = grid.outside_fields
        self.max_degree, self.unbounded = grid.max_degree, grid.unbounded

    def shifted(self, array: Array, offsets: Sequence[Offset], fill: ArrayLike) -> halo.Shifted:
        return halo.Shifted(array, offsets, self.halo_modes, fill, _AXIS)


class Split(Executor):
    mesh: Mesh = eqx.field(static=True)

    def __init__(self, transition: Transition, on_cpu: bool) -> None:
        self.transition, self.on_cpu = transition, on_cpu
        self.mesh = Mesh(np.array(jax.devices()[: _slabs(transition)]), (_AXIS,))

    @staticmethod
    def obstacle(problem: Problem) -> str | None:
        transition, process = problem.transition, problem.process
        if problem.stepwise:
            return "it spreads the cells over devices, so it cannot hand them over after each step"
        if reason := problem.dependence:
            return reason
        if names := problem.accumulators.need_one_device:
            return f"{names[0]} would round differently on each number of devices"
        if transition.rule_info.footprint is None:
            return "it needs a Grid, and a rule that writes one site and reads at most 128"
        if not process.once_a_step:
            return "it needs a schedule under which a site acts at most once a step"
        if jax.process_count() > 1 and _slabs(transition) < jax.device_count():
            return (
                f"across hosts the first side of the grid must be a multiple of the "
                f"{jax.device_count()} devices, and leave each at least as many rows as the "
                "rule reads"
            )
        return None

    @property
    def devices(self) -> int:
        return self.mesh.size

    def load(self, states: Tree) -> Tree:
        return lax.with_sharding_constraint(states, NamedSharding(self.mesh, _BY_SLAB))

    def replicated(self, arrays: Tree) -> Tree:
        return lax.with_sharding_constraint(arrays, NamedSharding(self.mesh, PartitionSpec()))

    def sweep(
        self, layout: Cells, process: BlockSequential, step_keys: StepKeys
    ) -> tuple[Cells, Fault | None]:
        assert isinstance(self.transition.space, Grid)
        slab = _Slab(self.transition.space, self.devices)
        arrays, structure = eqx.partition(self, eqx.is_array)

        def on_device(arrays: Split, inputs: SweepInputs) -> Cells:
            executor = eqx.combine(arrays, structure)
            return jax.vmap(lambda own: on_lattice(executor, slab, process, own, _AXIS))(inputs)

        # Random numbers are those of the whole grid. The compiler gives each device its part.
        inputs = jax.vmap(lambda old, own: sweep_inputs(self, process, old, own))(layout, step_keys)
        outcomes = jax.shard_map(
            on_device,
            mesh=self.mesh,
            in_specs=(PartitionSpec(), _BY_SLAB),
            out_specs=_BY_SLAB,
            check_vma=False,
        )(arrays, self.load(inputs))
        return extract_faults(self.transition, outcomes, inputs)
