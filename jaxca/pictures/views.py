"""A snapshot, a space–time diagram and an animation."""

import math
import textwrap
from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from PIL import Image

from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.errors import InputError, NotSupportedError
from jaxca.io import storage
from jaxca.model import Model
from jaxca.pictures.agent_views import AgentFilm
from jaxca.pictures.frames import NO_SITE_COLOUR, Film, Span, film
from jaxca.pictures.panels import FRAME_COLOUR, add_legend, inches_of, side_by_side, wrapped
from jaxca.reporting import plotting
from jaxca.rules import BooleanNetwork
from jaxca.simulation.planning import check_model
from jaxca.simulation.schedule_lists import Schedules
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Grid, grid_of

_USUAL_FRAMES = 100
_MOST_FRAMES = 2000
# The nodes that a space-time diagram can name.
_MOST_COLUMNS = 40


def snapshot(
    model: Model | AgentModel,
    schedules: Schedules = None,
    time: float = 100,
    seed: int | None = None,
    *,
    realization: int = 0,
    field: str | None = None,
    pixels: int = 512,
    start: bool = True,
    progress: bool = False,
) -> Figure:
    """The state at `time` under each schedule, after the start that they share.

    It is the same run as that `realization` of `simulate`. A grid with more than `pixels` sites a
    side is averaged over squares before it leaves the device. The `field` that is shown is by
    default the state. For a rule with one state it is the first field, and for one that gives
    derivatives the first real field.

    For an agent model, `field` may name up to three, with commas between them: "kind" or a field
    for the colour of the agents, a vector for their arrows, and "patch_FIELD" for the background.
    """
    timeline = Timeline.of(time)
    start = checks.flag("start", start) and timeline.records > 1
    if isinstance(model, AgentModel):
        runs = AgentFilm.of(
            model, schedules, timeline, seed, realization, field, pixels, progress, "snapshot"
        )
        start &= not runs.painter.shows_history
        return runs.figure(_last_frames(runs.runs, start), runs.title(timeline.times()[-1]))[0]
    shot = film(model, schedules, timeline, seed, realization, field, pixels, progress)
    title = f"{_name(model, shot)}, at time {shot.times[-1]:g}"
    return _draw(_last_frames(shot.images, start), title, shot)


def spacetime(
    model: Model | AgentModel,
    schedules: Schedules = None,
    time: float = 100,
    seed: int | None = None,
    *,
    every: float | None = None,
    realization: int = 0,
    field: str | None = None,
    pixels: int = 1024,
    progress: bool = False,
) -> Figure:
    """A run of a line or of a small Boolean network, with time going down.

    By default it has at most `pixels` rows.
    """
    if not is_line(model):
        space = (model if isinstance(model, AgentModel) else check_model(model, "A picture")).space
        given = "agents with no space" if space is None else f"the {space.describe()}"
        raise InputError(
            f"A space-time diagram needs a one-dimensional grid, or a Boolean network of at most "
            f"{_MOST_COLUMNS} nodes, not {given}. Use a snapshot or an animation."
        )
    timeline = _timeline(time, every, checks.whole("pixels", pixels, 1))
    if isinstance(model, AgentModel):
        runs = AgentFilm.of(
            model, schedules, timeline, seed, realization, field, pixels, progress, "spacetime"
        )
        return runs.figure(_last_frames(runs.runs, False), runs.title(None))[0]
    shot = film(
        model, schedules, timeline, seed, realization, field, pixels, progress, in_a_row=True
    )
    panels = [(label, images[:, 0]) for label, images in shot.images.items()]
    half = float(timeline.every) / 2
    times = Span("time", -half, (len(shot.times) - 0.5) * 2 * half)
    return _draw(panels, _name(model, shot), shot, times)


def animation(
    model: Model | AgentModel,
    schedules: Schedules = None,
    time: float = 100,
    seed: int | None = None,
    *,
    path: str | PathLike[str],
    every: float | None = None,
    rate: float = 10,
    realization: int = 0,
    field: str | None = None,
    pixels: int = 256,
    overwrite: bool = False,
    progress: bool = False,
) -> Path:
    """Write a GIF with `rate` frames a second. By default it has at most about 100 frames."""
    target = storage.check_named(path, overwrite, ".gif")
    rate = float(checks.parameter("rate", rate, 0.01, 50))
    timeline = _timeline(time, every, _USUAL_FRAMES)
    if timeline.records > _MOST_FRAMES:
        raise NotSupportedError(
            f"An animation has at most {_MOST_FRAMES:,} frames, not {timeline.records:,}. Raise "
            "every=."
        )
    if isinstance(model, AgentModel):
        runs = AgentFilm.of(
            model, schedules, timeline, seed, realization, field, pixels, progress, "animation"
        )
        titles = [runs.title(moment) for moment in timeline.times()]
        figure, go_to = runs.figure(_last_frames(runs.runs, False), max(titles, key=len))
    else:
        shot = film(model, schedules, timeline, seed, realization, field, pixels, progress)
        titles = [f"{_name(model, shot)}, at time {moment:g}" for moment in shot.times]
        figure = _draw(_last_frames(shot.images, False), titles[-1], shot)

        def go_to(index: int) -> None:
            for axes, images in zip(figure.axes, shot.images.values(), strict=False):
                axes.images[0].set_data(images[index])

    pictures = _rendered(figure, go_to, titles)
    with storage.new_file(target, overwrite) as partial:
        next(pictures).save(
            partial, "GIF", save_all=True, append_images=pictures, duration=1000 / rate, loop=0
        )
    return target


def is_line(model: object) -> bool:
    """Whether its sites are best drawn in one row, against time."""
    if isinstance(model, AgentModel):
        return isinstance(model.space, Grid) and len(model.space.shape) == 1
    if not isinstance(model, Model):
        return False
    if isinstance(model.rule, BooleanNetwork):
        return model.space.size <= _MOST_COLUMNS
    grid = grid_of(model.space)
    return grid is not None and len(grid.shape) == 1


def _timeline(time: float, every: float | None, most: int) -> Timeline:
    return Timeline.of(
        time, max(math.ceil(Timeline.of(time).end / most), 1) if every is None else every
    )


def _name(model: Model, shot: Film) -> str:
    sides = "×".join(map(str, (grid_of(model.space) or model.space).shape))
    return f"{model.descriptions()['name']}, {sides}, seed {shot.seed}"


def _last_frames(runs: Mapping[str, Any], with_start: bool) -> list[tuple[str, Any]]:
    start = [("start", next(iter(runs.values()))[0])] if with_start else []
    return start + [(label, frames[-1]) for label, frames in runs.items()]


def _rendered(
    figure: Figure, go_to: Callable[[int], None], titles: list[str]
) -> Iterator[Image.Image]:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    # The layout is kept from here on, or the panels would shift as the title changes.
    figure.set_layout_engine("none")
    for index, title in enumerate(titles):
        go_to(index)
        figure.texts[0].set_text(wrapped(title, figure))
        canvas.draw()
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3].copy())


def _write_names(axes: Axes, names: tuple[str, ...], columns: int, inches: float) -> None:
    """Each node's label on its square, outlined so that it shows on any colour."""
    lines = [textwrap.wrap(name, 12, max_lines=3, placeholder="…") or [""] for name in names]
    longest = max((len(line) for own in lines for line in own), default=0)
    points = min(10, 90 * inches / columns / max(longest, 3))
    for place, own in enumerate(lines):
        row, column = divmod(place, columns)
        axes.text(
            column,
            row,
            "\n".join(own),
            fontsize=points,
            ha="center",
            va="center",
            parse_math=False,
            path_effects=[withStroke(linewidth=points / 4, foreground="white")],
        )


@plotting.styled()
def _draw(
    panels: list[tuple[str, np.ndarray]],
    title: str,
    shot: Film,
    times: Span | None = None,
) -> Figure:
    """With `times`, the rows of the images are moments and not places."""
    down = times or shot.rows
    extent = (shot.columns.start, shot.columns.stop, down.stop, down.start)
    height, width = panels[0][1].shape[:2]
    inches = inches_of(len(panels))
    shape = 1.2 if times else float(np.clip(height / width, 0.15, 1.5))
    figure, all_axes = side_by_side([label for label, _ in panels], shape)
    for axes, (_, image) in zip(all_axes, panels, strict=True):
        axes.imshow(image, extent=extent, aspect="auto" if times or height == 1 else "equal")
        axes.spines[:].set(visible=True, color=FRAME_COLOUR)
        axes.set(xlabel=shot.columns.label, ylabel=down.label)
        axes.yaxis.set_visible(bool(down.label))
        axes.locator_params(integer=True, nbins=5, min_n_ticks=1)
        if times and shot.names:
            points = min(9, 55 * inches / width)
            axes.set_xticks(range(width), shot.names, rotation=90, fontsize=points)
            axes.set_xlabel("")
        else:
            _write_names(axes, shot.names, width, inches)
    figure.suptitle(wrapped(title, figure))
    if shot.palette is not None and len(shot.palette) <= 8:
        keys = [Patch(facecolor=tuple(colour), edgecolor=FRAME_COLOUR) for colour in shot.palette]
        names = list(shot.state_names)
        if shot.has_gaps:
            keys.append(Patch(facecolor=NO_SITE_COLOUR, edgecolor=FRAME_COLOUR))
            names.append("no site")
        add_legend(figure, keys, names)
    else:
        # With a palette, state 0 is the background and the scale is for the others.
        scale = Normalize(shot.limits[0] + (shot.palette is not None), shot.limits[1])
        shades = "cividis" if shot.palette is None else ListedColormap(shot.palette[1:])
        figure.colorbar(ScalarMappable(scale, shades), ax=figure.axes, label=shot.field, shrink=0.7)
    return figure
