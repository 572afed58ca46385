"""Sites, their neighbours and the boundary."""

from jaxca.spaces.base import Neighbors, Space
from jaxca.spaces.graph import Graph
from jaxca.spaces.grid import Grid

__all__ = ["Graph", "Grid", "Neighbors", "Space"]
