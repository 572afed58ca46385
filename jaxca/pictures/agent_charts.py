"""Charts, for agents that have no place to be drawn in."""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxca.agents.layout import AGENTS
from jaxca.agents.model import AgentModel
from jaxca.agents.snapshots import by_component
from jaxca.observables.of_agents import Recorded
from jaxca.pictures.agent_frames import KIND, Painter, ShownFields, limits_of, type_of
from jaxca.pictures.panels import add_legend
from jaxca.reporting.plotting import COLOURS, line_style

_MOST_BINS = 30


def chart_for(model: AgentModel, shown: ShownFields) -> Painter:
    if "colour" not in shown.chosen:
        if model.links is not None:
            return AgentHistogram(model, None)
        if model.resources:
            return QueueHistory(model)
    return KindCounts(model) if shown.colour == KIND else AgentHistogram(model, shown.colour)


class QueueHistory(Painter[tuple[float, np.ndarray]]):
    """How many have waited for each resource at each record so far."""

    shape = 0.8
    shows_history = True

    def __init__(self, model: AgentModel) -> None:
        self._resources = model.layout.resources

    def take(self, found: Recorded) -> tuple[float, np.ndarray]:
        return float(found.times[0]), np.array(found.counters.demand[0, 0, :, 0])

    def prepare(self, runs: dict[str, list[tuple[float, np.ndarray]]]) -> dict[str, list[Any]]:
        histories = {}
        for label, run in runs.items():
            times, waiting = map(np.array, zip(*run, strict=True))
            histories[label] = [(times[:n], waiting[:n]) for n in range(1, len(run) + 1)]
        self._end, self._most = times[-1], max(own[-1][1].max() for own in histories.values())
        self.note = f"sampled every {times[1]:g}" if len(times) > 1 else ""
        return histories

    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        for axes in panels:
            axes.set(xlabel="time", ylabel="agents in the queue")
            axes.set(xlim=(0, self._end or 1), ylim=np.array([-0.02, 1.1]) * max(self._most, 1))
            axes.locator_params("y", integer=True, nbins=5)
        keys = [Line2D([], [], **self._style(n)) for n in range(len(self._resources))]
        add_legend(figure, keys, self._resources)

    def paint(self, axes: Axes, frame: tuple[np.ndarray, np.ndarray]) -> list[Artist]:
        times, waiting = frame
        return [
            axes.step(times, own, where="post", **self._style(number))[0]
            for number, own in enumerate(waiting.T)
        ]

    def _style(self, number: int) -> dict[str, Any]:
        return line_style(number + 2) | {"linewidth": 1}


class KindCounts(Painter[np.ndarray]):
    shape = 0.8

    def __init__(self, model: AgentModel) -> None:
        self._names = model.layout.kind_names

    def take(self, found: Recorded) -> np.ndarray:
        return np.array(found.counters.counts[0, 0])

    def prepare(self, runs: dict[str, list[np.ndarray]]) -> dict[str, list[np.ndarray]]:
        self._most = max(int(np.max(run)) for run in runs.values())
        return runs

    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        for axes in panels:
            axes.set(xlim=(0, 1.2 * max(self._most, 1)), ylim=(len(self._names) - 0.5, -0.5))
            axes.set_xlabel("agents")
            axes.locator_params("x", integer=True, nbins=5)
            axes.set_yticks(range(len(self._names)), self._names)
            axes.label_outer()

    def paint(self, axes: Axes, frame: np.ndarray) -> list[Artist]:
        bars = axes.barh(range(len(frame)), frame, 0.6, color=COLOURS[2])
        return [*bars, *axes.bar_label(bars, [f"{count:,}" for count in frame], padding=2)]


class _Tally(NamedTuple):
    values: np.ndarray
    counts: np.ndarray


class AgentHistogram(Painter[_Tally]):
    """Of a field over all the agents that have it, or with no field of their numbers of links."""

    shape = 0.8

    def __init__(self, model: AgentModel, field: str | None) -> None:
        self._field = field
        self._is_whole = field is None or type_of(model, AGENTS, field) != "float32"

    def take(self, found: Recorded) -> _Tally:
        snapshot = found.snapshot(0)
        agents = snapshot.agents()
        if self._field is None:
            ends = np.concatenate([snapshot.links.source, snapshot.links.target])
            rows = np.searchsorted(agents.identity, ends)
            values = np.bincount(rows, minlength=len(agents.identity)).astype(float)
        else:
            values = by_component(agents)[self._field].astype(float)
        return _Tally(*np.unique(values[~np.isnan(values)], return_counts=True))

    def prepare(self, runs: dict[str, list[_Tally]]) -> dict[str, list[np.ndarray]]:
        low, high = limits_of([frame.values for run in runs.values() for frame in run])
        if self._is_whole:
            # Each bin holds equally many whole numbers.
            width = math.ceil((high - low + 1) / _MOST_BINS)
            self._edges = np.arange(low - 0.5, high + width, width)
        else:
            self._edges = np.histogram_bin_edges([low, high], _MOST_BINS)
        binned = {
            label: [np.histogram(values, self._edges, weights=counts)[0] for values, counts in run]
            for label, run in runs.items()
        }
        # A start at which all agents are alike would dwarf the frames that follow.
        self._most = max(int(np.max(run[1:] or run)) for run in binned.values())
        return binned

    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        for axes in panels:
            axes.set(xlabel=self._field or "links of an agent", ylabel="agents")
            axes.set(xlim=self._edges[[0, -1]], ylim=(0, 1.1 * max(self._most, 1)))
            axes.locator_params("x", integer=self._is_whole, nbins=5, min_n_ticks=1)
            axes.locator_params("y", integer=True, nbins=5)

    def paint(self, axes: Axes, frame: np.ndarray) -> list[Artist]:
        drawn: list[Artist] = [axes.stairs(frame, self._edges, fill=True, color=COLOURS[2])]
        if frame.max() > (top := axes.get_ylim()[1]):
            edge = self._edges[frame.argmax() + 1]
            drawn.append(axes.text(edge, top, f" ↑ {frame.max():,}", va="top", in_layout=False))
        return drawn
