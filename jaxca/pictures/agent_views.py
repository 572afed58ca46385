"""The figures of an agent model."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from jaxca import streams
from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.agents.snapshots import by_component
from jaxca.errors import InputError
from jaxca.observables.of_agents import Recorded
from jaxca.pictures.agent_charts import chart_for
from jaxca.pictures.agent_frames import (
    KIND,
    Painter,
    ShownFields,
    TooLargeToLayOut,
    frames_of,
    limits_of,
)
from jaxca.pictures.agent_maps import block_sums, patch_values
from jaxca.pictures.agent_spaces import map_for
from jaxca.pictures.panels import FRAME_COLOUR, side_by_side, wrapped
from jaxca.reporting import plotting
from jaxca.simulation.schedule_lists import Schedules
from jaxca.simulation.timeline import Timeline

_RECORDS_OF_A_HISTORY = 500


class AgentFilm(NamedTuple):
    painter: Painter
    #: For each schedule, a frame for each time.
    runs: dict[str, list[Any]]
    name: str

    @classmethod
    def of(
        cls,
        model: AgentModel,
        schedules: Schedules,
        timeline: Timeline,
        seed: int | None,
        realization: int,
        field: str | None,
        pixels: int,
        progress: bool,
        view: Literal["snapshot", "spacetime", "animation"],
    ) -> "AgentFilm":
        """A space-time diagram has a single frame for each schedule."""
        shown, pixels = ShownFields.of(model, field), checks.whole("pixels", pixels, 1)
        resolved = streams.resolve_seed(seed)

        def filmed(painter: Painter) -> "AgentFilm":
            times = timeline
            if painter.shows_history and view == "snapshot" and timeline.end:
                times = Timeline.of(timeline.end, timeline.end / _RECORDS_OF_A_HISTORY)
            runs = frames_of(painter, model, schedules, times, resolved, realization, progress)
            name = f"{model.descriptions()['name']}, seed {resolved}"
            return cls(painter, painter.prepare(runs), name)

        if view == "spacetime":
            return filmed(AgentSpacetime(model, shown, timeline, pixels))
        try:
            return filmed(map_for(model, shown, pixels) or chart_for(model, shown))
        except TooLargeToLayOut:
            chart = chart_for(model, shown)
            chart.note = "the network is too large to draw"
            return filmed(chart)

    def title(self, time: float | None) -> str:
        when = "" if time is None else f", at time {time:g}"
        return self.name + when + (f" ({self.painter.note})" if self.painter.note else "")

    def figure(
        self, shown: list[tuple[str, Any]], title: str
    ) -> tuple[Figure, Callable[[int], None]]:
        """With these labels and frames. The function draws each run's frame of an index."""
        painter = self.painter
        drawn: list[Artist] = []

        @plotting.styled()
        def paint(frames: list[Any]) -> None:
            while drawn:
                drawn.pop().remove()
            for own, frame in zip(axes, frames, strict=True):
                drawn.extend(painter.paint(own, frame))

        with plotting.styled():
            labels = [label for label, _ in shown]
            figure, axes = side_by_side(labels, painter.shape, painter.projection)
            painter.set_up(figure, axes)
            figure.suptitle(wrapped(title, figure))
            # The size of a dot depends on that of its panel.
            figure.draw_without_rendering()
        paint([frame for _, frame in shown])
        return figure, lambda index: paint([run[index] for run in self.runs.values()])


class AgentSpacetime(Painter[np.ndarray]):
    """For each patch of a line: the number of agents, their mean of a field, or its own field."""

    shape = 1.2

    def __init__(
        self, model: AgentModel, shown: ShownFields, timeline: Timeline, pixels: int
    ) -> None:
        if len(shown.chosen) > 1 or ("colour" in shown.chosen and shown.colour == KIND):
            raise InputError(
                "A space-time diagram shows one number for each patch: its agents, their mean of "
                "one field, or one field of its own."
            )
        assert model.patch_space is not None
        self._shown, self._size = shown, model.patch_space.size
        self._block = math.ceil(self._size / pixels)
        half = float(timeline.every) / 2
        self._times = ((timeline.records - 0.5) * 2 * half, -half)

    def take(self, found: Recorded) -> np.ndarray:
        snapshot, shown = found.snapshot(0), self._shown
        counted: np.ndarray = np.ones(self._size)
        agents = snapshot.agents()
        if "background" in shown.chosen and shown.background:
            total = patch_values(snapshot, shown.background)
        elif "colour" in shown.chosen:
            values = by_component(agents)[shown.colour].astype(float)
            patches = agents.patch[~np.isnan(values)]
            total = np.bincount(patches, values[~np.isnan(values)], self._size)
            counted = np.bincount(patches, minlength=self._size)
        else:
            total = np.bincount(agents.patch, minlength=self._size)
        total, counted = block_sums(total, self._block), block_sums(counted, self._block)
        return total / np.where(counted > 0, counted, np.nan)

    def prepare(self, runs: dict[str, list[np.ndarray]]) -> dict[str, list[np.ndarray]]:
        images = {label: np.stack(run) for label, run in runs.items()}
        low, high = limits_of([*images.values()])
        shades = "cividis" if self._shown.chosen else "Blues"
        self._scale = ScalarMappable(Normalize(low, high if high > low else low + 1), shades)
        return {label: [image] for label, image in images.items()}

    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        for axes in panels:
            axes.set(xlabel="x", ylabel="time", xlim=(-0.5, self._size - 0.5), ylim=self._times)
            axes.spines[:].set(visible=True, color=FRAME_COLOUR)
        label = "agents on a patch"
        if "background" in self._shown.chosen:
            label = f"{self._shown.background} of a patch"
        elif self._shown.chosen:
            label = f"mean {self._shown.colour} of the agents"
        figure.colorbar(self._scale, ax=panels, label=label, shrink=0.7)

    def paint(self, axes: Axes, frame: np.ndarray) -> list[Artist]:
        extent = (-0.5, frame.shape[1] * self._block - 0.5, *self._times)
        return [axes.imshow(self._scale.to_rgba(frame), extent=extent, aspect="auto")]
