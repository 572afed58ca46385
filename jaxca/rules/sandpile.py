"""The abelian sandpile."""

from types import MappingProxyType

import equinox as eqx

from jaxca._support import checks
from jaxca.cells import Cell
from jaxca.errors import InputError
from jaxca.rules.base import MAX_STATES, DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Grid, Neighbors, Space


class Sandpile(DeterministicRule):
    """The state is a height. A site with `threshold` grains topples, and sends each neighbour one.

    The other grains, and those sent past an edge, are lost. So that an event writes one site only,
    a site counts its `topplings`, and each neighbour picks up its grains when it next acts. Once
    the pile is at rest no grain is in transit.
    """

    threshold: int = eqx.field(static=True)
    states = MAX_STATES
    fields = MappingProxyType({"topplings": 0, "received": 0})
    # A decision made from an older cell would pick up the same grains twice.
    drops_stale_decisions = True
    headline = "mean"
    presets = (
        Preset("sandpile", size=(8, 8), neighborhood="von-neumann", boundary="open", initial=4),
    )

    def __init__(self, threshold: int = 4) -> None:
        self.threshold = checks.whole("threshold", threshold, 1)

    def update(self, cell: Cell, neighbors: Neighbors) -> Cell:
        sent = neighbors.sum("topplings")
        height = cell.state + sent - cell.received
        topples = height >= self.threshold
        return cell.replace(
            state=height - topples * self.threshold,
            topplings=cell.topplings + topples,
            received=sent,
        )

    def check_fits(self, space: Space) -> None:
        if self.threshold < space.max_degree:
            raise InputError(
                f"Toppling at {self.threshold} grains would create sand: a site of the "
                f"{space.describe()} has {space.max_degree} neighbours."
            )
        if getattr(space, "directed", False):
            raise InputError("A sandpile needs mutual links, not a directed graph.")
        if isinstance(space, Grid) and space.outside:
            raise InputError("Nothing topples outside a sandpile, so leave outside=0.")
