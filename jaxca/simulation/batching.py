"""How many runs go into a batch. The choice changes no result."""

import math
from typing import NamedTuple

from jaxca._support import checks, memory
from jaxca.simulation import cluster
from jaxca.simulation.program import current_device
from jaxca.simulation.simulator import Cost

# Runs that are packed into bits go in groups, which an awkward number would break up.
_GROUP = 16


class Batching(NamedTuple):
    #: The runs of one point in a batch, and the most points.
    size: int
    width: int
    #: How many batches fit in one device's memory side by side.
    in_memory: int


def choose(
    cost: Cost,
    runs: int,
    requested: int | None = None,
    *,
    points: int = 1,
    workers: int = 1,
    tight: bool = False,
) -> Batching:
    """Batches for so many runs at each of the points, and enough of them for the workers.

    A batch holds a power of two, so that nearby numbers of runs share one compiled program. Where
    the number of runs will not change, `tight` gives batches with less padding.
    """
    device, total = current_device(), runs * points
    free = (device.memory_stats() or {}).get("bytes_limit") or memory.available_bytes()
    if requested is None:
        fitting = max(
            1, min(cost.batch_elements // max(cost.elements, 16), free // (2 * cost.bytes))
        )
        capacity = 1 << min(fitting.bit_length() - 1, (total - 1).bit_length())
        while capacity > 1 and math.ceil(total / capacity) < workers:
            capacity //= 2
    else:
        capacity = min(checks.whole("batch_size", requested, 1), total)
    memory.require(
        capacity * cost.bytes,
        f"A batch of {capacity:,} x {cost.description}",
        cost.advice,
        free,
    )
    in_memory = max(1, free // (2 * capacity * cost.bytes))
    if cost.devices > 1:
        # Processes that share a run must all use the smallest size that any has found.
        capacity = -int(cluster.agree(-capacity))
    size = capacity
    if tight:
        even = even_size(runs, capacity)
        size = min(capacity, even if even < _GROUP else math.ceil(even / _GROUP) * _GROUP)
    return Batching(size, 1 if cost.devices > 1 else capacity // size, in_memory)


def even_size(runs: int, capacity: int) -> int:
    """The smallest size that takes no more batches than `capacity` would."""
    return math.ceil(runs / math.ceil(runs / capacity))
