"""Sites, their neighbours and the boundary."""

from jaxca.spaces.base import Neighbors, Space
from jaxca.spaces.graph import Graph
from jaxca.spaces.grid import Grid
from jaxca.spaces.masked_grid import MaskedGrid, grid_of
from jaxca.spaces.well_mixed import WellMixed

__all__ = ["Graph", "Grid", "MaskedGrid", "Neighbors", "Space", "WellMixed", "grid_of"]
