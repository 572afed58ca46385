"""Where agents go in a picture: on patches, in a box, on the nodes of a graph, or in a network."""

import copy
import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from scipy import spatial

from jaxca.agents.box import Box
from jaxca.agents.model import AgentModel
from jaxca.agents.snapshots import Snapshot
from jaxca.errors import InputError
from jaxca.observables.of_agents import Recorded
from jaxca.pictures.agent_frames import ShownFields, TooLargeToLayOut
from jaxca.pictures.agent_maps import (
    MOST_LINKS,
    SMALLEST_DOT,
    AgentMap,
    MapFrame,
    add_lines,
    block_sums,
)
from jaxca.pictures.network_layout import SETTLING, NetworkLayout, on_a_spiral
from jaxca.pictures.panels import FRAME_COLOUR
from jaxca.spaces import Graph, Grid

#: The most nodes that are laid out, and the most that have their labels.
MOST_NODES, _MOST_NAMED = 5_000, 50
# The least distance that a node may travel between two frames, in radii of its network.
_REACH = 0.1


class BoxMap(AgentMap):
    def __init__(self, model: AgentModel, shown: ShownFields, box: Box) -> None:
        super().__init__(model, shown)
        self._limits = np.column_stack([np.zeros(box.dimensions), box.sides])
        self._periods, self._axis_names = box.sides * box.periodic, tuple("xyz"[: box.dimensions])
        self.projection = "3d" if box.dimensions == 3 else None
        self.shape = 1.0 if self.projection else np.clip(box.sides[1] / box.sides[0], 0.15, 1.5)


class GridMap(AgentMap):
    """Those who share a patch stand in rows within it. On a line they are piled up."""

    def __init__(self, model: AgentModel, shown: ShownFields, grid: Grid, pixels: int) -> None:
        is_volume = len(grid.shape) == 3
        if is_volume and "background" in shown.chosen:
            raise InputError("The patches of a three-dimensional grid would hide the agents.")
        super().__init__(model, shown._replace(background=None) if is_volume else shown)
        self._grid, self._block = grid, math.ceil(max(grid.shape) / pixels)
        sides = np.array([*grid.shape[::-1], 1][: max(len(grid.shape), 2)])
        self._limits = np.column_stack([np.zeros(len(sides)), sides]) - 0.5
        wraps = [boundary == "periodic" for boundary in grid.boundaries][::-1]
        self._periods = sides * np.array([*wraps, False][: len(sides)])
        self._axis_names = tuple("xyz"[: len(grid.shape)])
        self.projection = "3d" if is_volume else None
        if len(grid.shape) == 2:
            # Rows go downwards, as in the picture of a lattice.
            self._limits[1] = self._limits[1, ::-1].copy()
            self.shape = np.clip(sides[1] / sides[0], 0.15, 1.5)

    def prepare(self, runs: dict[str, list[MapFrame]]) -> dict[str, list[MapFrame]]:
        runs = super().prepare(runs)
        if len(self._grid.shape) == 1:
            piles = [np.bincount(f.places, minlength=1).max() for run in runs.values() for f in run]
            self._limits[1], self.shape = (0.5, max(1, *piles) + 0.5), 0.5
        return runs

    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        super().set_up(figure, panels)
        for axes in panels if len(self._grid.shape) == 1 else ():
            axes.set(aspect="auto", ylabel="agents")

    def _ground(self, snapshot: Snapshot) -> np.ndarray:
        values = np.atleast_2d(super()._ground(snapshot).reshape(self._grid.shape))
        return block_sums(values, self._block) / block_sums(np.ones_like(values), self._block)

    def _placed(self, frame: MapFrame) -> tuple[np.ndarray, np.ndarray]:
        number, count = _within_patches(frame.places)
        centres = np.column_stack(np.unravel_index(frame.places, self._grid.shape)[::-1]) * 1.0
        if len(self._grid.shape) == 1:
            room = min(1, 0.4 * self._grid.size / np.ptp(self._limits[1]))
            return np.column_stack([centres, number + 1]), np.array(0.8 * room)
        columns = np.ceil(np.sqrt(count))
        row, column = np.divmod(number, columns)
        rows = np.ceil(count / columns)
        centres[:, 0] += (column - (columns - 1) / 2) / columns
        centres[:, 1] += (row - (rows - 1) / 2) / columns
        return centres, np.minimum(0.95 / columns, 0.7)

    def _as_drawn(self, vectors: np.ndarray) -> np.ndarray:
        return vectors[:, ::-1]

    def _under(self, axes: Axes, frame: MapFrame, points: float) -> list[Artist]:
        if frame.ground is None:
            return []
        rows, columns = np.array(frame.ground.shape) * self._block - 0.5
        is_line = len(self._grid.shape) == 1
        bottom, top = self._limits[1] if is_line else (rows, -0.5)
        extent = (-0.5, columns, bottom, top)
        image = self._scales[1](frame.ground)
        return [axes.imshow(image, extent=extent, aspect=axes.get_aspect())]


class GraphMap(AgentMap):
    """Each node is a disc, within which its agents stand."""

    _limits = np.array([[-1.2, 1.2]] * 2)

    def __init__(self, model: AgentModel, shown: ShownFields, graph: Graph) -> None:
        super().__init__(model, shown)
        seers = np.repeat(np.arange(graph.size), np.diff(graph.rows.starts))
        edges = np.unique(np.sort(np.column_stack([seers, graph.rows.nodes[:-1]])), axis=0)
        if graph.size > MOST_NODES or len(edges) > MOST_LINKS:
            raise TooLargeToLayOut
        self._graph, self._nodes = graph, NetworkLayout(np.arange(graph.size), edges).places
        self._nodes -= (self._nodes.min(0) + self._nodes.max(0)) / 2
        # It is stretched to fill the panel, unless that would blow a straight line up.
        halves = np.abs(self._nodes).max(0)
        self._nodes /= np.maximum(halves, halves.max() / 3 or 1)
        self._lines = self._nodes[edges]
        nearest = spatial.KDTree(self._nodes).query(self._nodes, 2)[0][:, 1]
        self._radius = min(0.45 * np.quantile(np.minimum(nearest, 1), 0.25), 0.14)

    def _placed(self, frame: MapFrame) -> tuple[np.ndarray, np.ndarray]:
        number, count = _within_patches(frame.places)
        offsets = 0.75 * self._radius * on_a_spiral(number, count)
        return self._nodes[frame.places] + offsets, 1.1 * self._radius / np.sqrt(count)

    def _under(self, axes: Axes, frame: MapFrame, points: float) -> list[Artist]:
        colours = "white" if frame.ground is None else self._scales[1](frame.ground)
        size = max(2 * self._radius * points, 2 * SMALLEST_DOT) ** 2
        style: dict[str, Any] = {"edgecolors": FRAME_COLOUR, "linewidths": 0.5, "zorder": 1.5}
        drawn = [
            add_lines(axes, self._lines, "#AAAAAA", zorder=1),
            axes.scatter(self._nodes[:, 0], self._nodes[:, 1], s=size, c=colours, **style),
        ]
        style = {"fontsize": 6, "ha": "center", "va": "bottom", "parse_math": False}
        style |= {"path_effects": [withStroke(linewidth=1.5, foreground="white")], "zorder": 2.5}
        for node, (x, y) in enumerate(self._nodes if self._graph.size <= _MOST_NAMED else ()):
            drawn.append(axes.text(x, y + self._radius, self._graph.site_name(node)[:16], **style))
        return drawn


class NetworkMap(AgentMap):
    """For agents that have links and no space. Every run begins from the layout of the start."""

    _limits = np.array([[-1.05, 1.05]] * 2)

    def take(self, found: Recorded) -> MapFrame:
        if found.counters.counts.sum() > MOST_NODES or found.counters.links.sum() > MOST_LINKS:
            raise TooLargeToLayOut
        return super().take(found)

    def prepare(self, runs: dict[str, list[MapFrame]]) -> dict[str, list[MapFrame]]:
        runs = super().prepare(runs)
        start = next(iter(runs.values()))[0]
        assert start.ends is not None
        first = NetworkLayout(start.identities, start.ends)
        for run in runs.values():
            layout, reach = copy.copy(first), max(SETTLING / max(len(run) - 1, 1) ** 1.5, _REACH)
            for number, frame in enumerate(run):
                assert frame.ends is not None
                layout.follow(frame.identities, frame.ends, reach)
                run[number] = frame._replace(places=layout.places)
        return runs


def map_for(model: AgentModel, shown: ShownFields, pixels: int) -> AgentMap | None:
    """None if the model has neither a space nor links."""
    if isinstance(model.space, Box):
        return BoxMap(model, shown, model.space)
    if isinstance(model.space, Grid):
        return GridMap(model, shown, model.space, pixels)
    if isinstance(model.space, Graph):
        return GraphMap(model, shown, model.space)
    return None if model.links is None else NetworkMap(model, shown)


def _within_patches(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each agent, how many older ones are on its patch, and how many are there in all."""
    order = np.argsort(patches, kind="stable")
    first, after = (np.searchsorted(patches[order], patches, side) for side in ("left", "right"))
    return np.argsort(order) - first, after - first
