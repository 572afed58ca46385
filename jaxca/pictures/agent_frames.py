"""What a picture of an agent model shows, and the runs from which it takes its frames."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxca import streams
from jaxca._support import checks, memory
from jaxca.agents.box import Box
from jaxca.agents.layout import AGENTS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import FieldType
from jaxca.errors import InputError, unknown
from jaxca.observables.of_agents import AgentObservable, Recorded
from jaxca.simulation import schedule_lists
from jaxca.simulation.kinds import RunOptions, kind_of
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Grid

KIND = "kind"
_BYTES_BETWEEN_CHECKS = 1 << 26
Frame = TypeVar("Frame")


class ShownFields(NamedTuple):
    """The first two are named as `snapshots.by_component` names them."""

    #: "kind", or a number that agents have.
    colour: str
    #: A number that patches have.
    background: str | None
    #: A vector that agents have.
    arrows: str | None
    #: Which of these three the user has chosen.
    chosen: frozenset[str]

    @classmethod
    def of(cls, model: AgentModel, field: str | None) -> "ShownFields":
        """From names with commas between them. Each replaces the default for its own part."""
        if not isinstance(field, str | None):
            raise InputError(f"field takes text, as in 'energy,patch_grass', not {field!r}.")
        own, ground = model.layout.fields_of(AGENTS), model.layout.fields_of(PATCHES)
        space = model.space
        dimensions = len(space.shape) if isinstance(space, Grid) else model.layout.dimensions
        vectors = [
            name for name, kind in own.items() if dimensions > 1 and kind.shape == (dimensions,)
        ]
        parts = {f"patch_{name}": ("background", name) for name in _numbers(ground)}
        parts |= {name: ("colour", name) for name in (KIND, *_numbers(own))}
        parts |= {name: ("arrows", name) for name in vectors}
        chosen: dict[str, str] = {}
        for name in [] if field is None else map(str.strip, field.split(",")):
            if name not in parts:
                raise unknown("field for a picture", name, parts)
            part, column = parts[name]
            if chosen.setdefault(part, column) != column:
                raise InputError(f"A picture has one field for its {part}, but {field} names two.")
        scalars = [name for name, kind in own.items() if not kind.shape]
        headings = [
            name for name in vectors if isinstance(space, Box) and own[name].dtype == "float32"
        ]
        return cls(
            chosen.get("colour", scalars[0] if scalars and len(model.kinds) == 1 else KIND),
            chosen.get("background", next(iter(_numbers(ground)), None)),
            chosen.get("arrows", next(iter(headings), None)),
            frozenset(chosen),
        )


class Painter(ABC, Generic[Frame]):
    """One way to draw an agent model. A frame is a tree of arrays, for one run at one time."""

    #: The height of a panel over its width.
    shape = 1.0
    projection: str | None = None
    #: For the title: anything that the picture leaves out.
    note = ""
    #: Whether a frame shows all the records up to its own.
    shows_history = False

    @abstractmethod
    def take(self, found: Recorded) -> Frame:
        """All that is kept of a record."""

    @abstractmethod
    def prepare(self, runs: dict[str, list[Frame]]) -> dict[str, list[Any]]:
        """Fix the scales that all panels share, and give the frames as `paint` takes them."""

    @abstractmethod
    def set_up(self, figure: Figure, panels: list[Axes]) -> None:
        """Add all that stays from frame to frame: limits, labels and keys."""

    @abstractmethod
    def paint(self, axes: Axes, frame: Any) -> list[Artist]:
        """Draw on axes that have their final size. The next frame removes what this gives."""


class TooLargeToLayOut(Exception):
    """A network has more nodes or links than a picture can place."""


def frames_of(
    painter: Painter[Frame],
    model: AgentModel,
    schedules: schedule_lists.Schedules,
    timeline: Timeline,
    seed: int,
    realization: int,
    progress: bool,
) -> dict[str, list[Frame]]:
    """One realization under each schedule."""
    labels = streams.labels([checks.whole("realization", realization)])
    kind = kind_of(model)
    # By time, since a run that lacks capacity begins again.
    taken: dict[float, Frame] = {}
    unchecked = 0

    def keep(found: Recorded) -> np.ndarray:
        nonlocal unchecked
        frame = taken[float(found.times[0])] = painter.take(found)
        size = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(frame))
        unchecked += size
        if unchecked > _BYTES_BETWEEN_CHECKS:
            unchecked, rest = 0, size * (timeline.records - len(taken))
            memory.require(rest, "The rest of the frames", "Raise every=.")
        return np.zeros((1, 1))

    observed = {"frame": AgentObservable(keep, reads_rows=True)}
    runners = {
        label: Runner(kind.simulator(schedule, observed, timeline, RunOptions()), 1)
        for label, schedule in kind.labelled(schedules or kind.usual_schedule()).items()
    }
    runs = {}
    with bars(progress) as bar:
        for label, runner in runners.items():
            taken.clear()
            runner.run(seed, labels, bar(label))
            runs[label] = [taken[time] for time in sorted(taken)]
    return runs


def type_of(model: AgentModel, table: str, column: str) -> str:
    return _numbers(model.layout.fields_of(table))[column]


def limits_of(arrays: list[np.ndarray]) -> tuple[float, float]:
    """The least and the greatest number, or 0 and 0 if there is none."""
    known = [own for array in arrays if (own := array[~np.isnan(array)]).size]
    if not known:
        return 0.0, 0.0
    return float(min(map(np.min, known))), float(max(map(np.max, known)))


def _numbers(fields: Mapping[str, FieldType]) -> dict[str, str]:
    """The type of each field that is one number, and then of each component of the others."""
    found = {name: kind.dtype for name, kind in fields.items() if not kind.shape}
    for name, kind in fields.items():
        found |= {f"{name}_{n}": kind.dtype for side in kind.shape for n in range(side)}
    return found
