"""Agents drawn as dots or arrows, with their links."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection  # type: ignore[import-untyped]

from jaxca.agents.layout import AGENTS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.agents.snapshots import Snapshot, by_component
from jaxca.observables.of_agents import Recorded
from jaxca.pictures.agent_colours import ColourScale, add_keys
from jaxca.pictures.agent_frames import KIND, Painter, ShownFields, type_of
from jaxca.pictures.panels import FRAME_COLOUR
from jaxca.spaces import Grid

#: The most that one panel draws.
MOST_AGENTS, MOST_LINKS = 20_000, 50_000
_MOST_ARROWHEADS = 1_000
# In points.
SMALLEST_DOT, _LARGEST_DOT = 1.2, 8.0
_NO_ENDS = np.zeros((0, 2), int)


class MapFrame(NamedTuple):
    """The agents that are drawn, in the order of their birth."""

    identities: np.ndarray
    #: In a box their positions, and on patches the numbers of those.
    places: np.ndarray
    values: np.ndarray
    arrows: np.ndarray | None
    #: The links, as pairs of indices into the arrays above. None if they are too many.
    ends: np.ndarray | None
    ground: np.ndarray | None
    #: One agent in so many is drawn.
    one_in: int

    def thinned(self, one_in: int) -> "MapFrame":
        """The choice depends on identities alone, so an agent stays in view from frame to frame."""
        if one_in == self.one_in:
            return self
        kept = (self.identities * 0x9E3779B1 & 0xFFFFFFFF) < 2**32 // one_in
        ends = self.ends
        if ends is not None:
            ends = (np.cumsum(kept) - 1)[ends[kept[ends].all(1)]]
        own = (self.identities[kept], self.places[kept], self.values[kept])
        arrows = None if self.arrows is None else self.arrows[kept]
        return MapFrame(*own, arrows, ends, self.ground, one_in)


class AgentMap(Painter[MapFrame]):
    """Dots, arrows and links. A subclass says where they go, and what lies under them."""

    #: The least and the greatest coordinate along x, y and any z, as they are drawn.
    _limits: np.ndarray
    #: The length of each axis that wraps around, and 0 for any other.
    _periods = np.zeros(2)
    _axis_names: tuple[str, ...] = ()

    def __init__(self, model: AgentModel, shown: ShownFields) -> None:
        self._model, self._shown = model, shown

    def take(self, found: Recorded) -> MapFrame:
        snapshot, shown = found.snapshot(0), self._shown
        agents = snapshot.agents()
        values = by_component(agents)[shown.colour]
        if shown.colour == KIND:
            values = np.argmax(values[:, None] == np.array(self._model.layout.kind_names), 1)
        ends = _NO_ENDS
        if self._model.links is not None:
            pairs = np.column_stack([snapshot.links.source, snapshot.links.target])
            ends = np.searchsorted(agents.identity, pairs)
        frame = MapFrame(
            agents.identity,
            agents.get("patch", agents.get("position", agents.identity)),
            values.astype(float),
            None if shown.arrows is None else agents[shown.arrows].astype(np.float32),
            ends,
            None if shown.background is None else self._ground(snapshot),
            1,
        )
        crowding = max(len(values) / MOST_AGENTS, 1)
        frame = frame.thinned(2 ** math.ceil(math.log2(crowding)))
        return frame if len(frame.ends) <= MOST_LINKS else frame._replace(ends=None)  # type: ignore[arg-type]

    def prepare(self, runs: dict[str, list[MapFrame]]) -> dict[str, list[MapFrame]]:
        model, shown = self._model, self._shown
        one_in = max(frame.one_in for run in runs.values() for frame in run)
        runs = {label: [frame.thinned(one_in) for frame in run] for label, run in runs.items()}
        frames = [frame for run in runs.values() for frame in run]
        notes = [f"about 1 agent in {one_in:,} is drawn"] if one_in > 1 else []
        if any(frame.ends is None for frame in frames):
            notes.append(f"links are left out where there are over {MOST_LINKS:,}")
        self.note = ", and ".join(notes)
        values = [frame.values for frame in frames]
        if shown.colour == KIND:
            self._scales = [ColourScale(KIND, "int32", values, tuple(model.layout.kind_names))]
        else:
            dtype = type_of(model, AGENTS, shown.colour)
            self._scales = [ColourScale(shown.colour, dtype, values)]
        if shown.background is not None:
            dtype = type_of(model, PATCHES, shown.background)
            grounds = [frame.ground for frame in frames if frame.ground is not None]
            label = shown.background if dtype == "bool" else f"{shown.background} of a patch"
            self._scales.append(ColourScale(label, dtype, grounds, is_ground=True))
        self._most = max(1, *map(len, values))
        lengths = [np.linalg.norm(f.arrows, axis=1) for f in frames if f.arrows is not None]
        self._longest = np.nanmax(np.concatenate([[0], *lengths])) or 1
        return runs

    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        axes: Any
        for axes in panels:
            axes.set(**dict(zip(("xlim", "ylim", "zlim"), self._limits, strict=False)))
            axes.set(**{f"{name}label": name for name in self._axis_names})
            if not self._axis_names:
                axes.set_axis_off()
            if self.projection:
                axes.set_box_aspect(np.ptp(self._limits, axis=1), zoom=0.85)
                axes.tick_params(pad=-2, labelsize=7)
                for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
                    axis.labelpad = -6
            else:
                axes.set_aspect("equal")
                axes.spines[:].set(visible=True, color=FRAME_COLOUR)
            on_grid = isinstance(self._model.space, Grid)
            axes.locator_params(integer=on_grid, nbins=5, min_n_ticks=1)
        add_keys(figure, panels, self._scales)

    def paint(self, axes: Any, frame: MapFrame) -> list[Artist]:
        width = axes.get_position().width * axes.figure.get_figwidth() * 72
        points = width / np.ptp(self._limits[0]) * (0.55 if self.projection else 1)
        places, room = self._placed(frame)
        diameters = np.broadcast_to(np.clip(room * points, SMALLEST_DOT, _LARGEST_DOT), len(places))
        drawn = self._under(axes, frame, points) + self._links(axes, frame, places, points)
        colours = self._scales[0](frame.values)
        if frame.arrows is not None:
            arrows = self._as_drawn(frame.arrows) / self._longest
            has_one = np.nan_to_num(arrows).any(1)
            length = np.clip(2.5 * diameters.max(initial=0), 3, 14) / points
            drawn += self._arrows(axes, places[has_one], arrows[has_one] * length, colours[has_one])
            # A dot stands in for an arrow that is too short to see.
            is_short = ~(np.linalg.norm(arrows, axis=1) > 0.5)
            places, colours, diameters = places[is_short], colours[is_short], diameters[is_short]
            diameters = np.where(has_one[is_short], diameters / 2, diameters)
        style: dict[str, Any] = {"c": colours, "s": diameters**2, "zorder": 3}
        style |= {"edgecolors": "#222222", "linewidths": np.where(diameters > 1.5, 0.25, 0)}
        if len(places):
            shading = {"depthshade": False} if self.projection else {}
            drawn.append(axes.scatter(*places.T, **style, **shading))
        return drawn

    def _ground(self, snapshot: Snapshot) -> np.ndarray:
        assert self._shown.background is not None
        return patch_values(snapshot, self._shown.background)

    def _placed(self, frame: MapFrame) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates of the dots, and the diameter for which each has room."""
        sides = np.ptp(self._limits, axis=1)
        return frame.places, 0.3 * (sides.prod() / self._most) ** (1 / len(sides))

    def _as_drawn(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def _under(self, axes: Axes, frame: MapFrame, points: float) -> list[Artist]:
        """The patches. A unit of the axes is so many `points` long."""
        return []

    def _arrows(
        self, axes: Axes, places: np.ndarray, arrows: np.ndarray, colours: np.ndarray
    ) -> list[Artist]:
        if not len(places):
            return []
        style: dict[str, Any] = {"pivot": "middle", "zorder": 3}
        if self.projection:
            # The shafts come first, and then each of the two strokes of the heads.
            style |= {"colors": np.tile(colours, (3, 1)), "linewidths": 0.6}
        else:
            width = np.linalg.norm(arrows, axis=1).max() / 7
            style |= {"color": colours, "angles": "xy", "scale_units": "xy", "scale": 1}
            style |= {"units": "x", "width": width, "headwidth": 3.5, "headlength": 4}
            style |= {"headaxislength": 3.5}
        return [axes.quiver(*places.T, *arrows.T, **style)]

    def _links(
        self, axes: Axes, frame: MapFrame, places: np.ndarray, points: float
    ) -> list[Artist]:
        if frame.ends is None or not len(frame.ends):
            return []
        starts, stops = places[frame.ends.T]
        # A link that is shorter around an edge is drawn from each end towards that edge. Axes in
        # three dimensions would not cut it off there.
        periods = self._periods * (not self.projection)
        laps = np.round((stops - starts) / np.where(periods, periods, np.inf))
        shifts, wraps = laps * periods, laps.any(1)
        lines = np.concatenate(
            [np.stack([starts, stops - shifts], 1), np.stack([starts + shifts, stops], 1)[wraps]]
        )
        drawn = [add_lines(axes, lines, "#555555")]
        if self._model.layout.directed and len(lines) <= _MOST_ARROWHEADS:
            along = lines[:, 1] - lines[:, 0]
            heads = along / (np.linalg.norm(along, axis=1, keepdims=True) + 1e-12) * 6 / points
            grey = np.full((len(lines), 4), (0.33, 0.33, 0.33, 1))
            drawn += self._arrows(axes, lines[:, 0] + 0.65 * along, heads, grey)
        return drawn


def patch_values(snapshot: Snapshot, column: str) -> np.ndarray:
    """In the order of the patches."""
    assert snapshot.model.patch_space is not None
    axes = len(snapshot.model.patch_space.shape)
    flat = {name: own.reshape(-1, *own.shape[axes:]) for name, own in snapshot.patches.items()}
    return by_component(flat)[column].astype(np.float32)


def block_sums(values: np.ndarray, block: int) -> np.ndarray:
    for axis, side in enumerate(values.shape):
        values = np.add.reduceat(values, np.arange(0, side, block), axis)
    return values


def add_lines(axes: Any, lines: np.ndarray, colour: str, zorder: float = 2) -> Artist:
    """The more there are, the fainter each is."""
    weight = float(np.clip(12 / math.sqrt(len(lines) + 1), 0.12, 0.9))
    style: dict[str, Any] = {"colors": colour, "linewidths": 0.2 + 0.6 * weight, "alpha": weight}
    collection = Line3DCollection if lines.shape[-1] == 3 else LineCollection
    return axes.add_collection(collection(list(lines), zorder=zorder, **style), autolim=False)
