"""States as small colour images, reduced on the device."""

import math
import warnings
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from matplotlib import colormaps, colors

from jaxca import cells, streams
from jaxca._support import checks
from jaxca.errors import InputError, NotSupportedError
from jaxca.model import Model
from jaxca.observables import Observable, Sample
from jaxca.reporting.plotting import COLOURS
from jaxca.rules import DerivativeRule, Rule, RuleTree
from jaxca.simulation import room, schedule_lists
from jaxca.simulation.kinds import RunOptions, kind_of
from jaxca.simulation.planning import check_model
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from jaxca.spaces import Grid, MaskedGrid, Space, grid_of

# State 0 is the paper. Two states are white and dark blue, and more take Okabe and Ito's colours.
_STATE_COLOURS = ("#FFFFFF", "#0B3C6F", COLOURS[1], COLOURS[3], *COLOURS[4:])
#: For the positions of a masked grid that are not sites.
NO_SITE_COLOUR = "#C4C4C4"
_MOST_NAMED = 144


class Span(NamedTuple):
    """An axis of an image, in the coordinates of what it shows."""

    #: Empty for the single row of a line, which is no axis.
    label: str
    #: The outer edges of the first pixel and of the last.
    start: float
    stop: float


class Film(NamedTuple):
    times: np.ndarray
    #: For each schedule, bytes along (time, row, column, colour).
    images: dict[str, np.ndarray]
    #: A colour for each state, or None if the colours are a scale from `limits[0]` to `limits[1]`.
    palette: np.ndarray | None
    limits: tuple[float, float]
    seed: int
    #: The label of each pixel, row by row, if those are the nodes of a small graph.
    names: tuple[str, ...]
    #: What an image shows of the space: its rows, from the top, and its columns.
    rows: Span
    columns: Span
    #: For the legend, if there is a palette.
    state_names: tuple[str, ...] = ()
    #: Whether a mask leaves some positions out.
    has_gaps: bool = False
    field: str = "state"


class Thumbnail(Observable):
    """For each square of side `block`: the mean colour, or with no palette the mean value."""

    field: str = eqx.field(static=True)
    block: int = eqx.field(static=True)
    palette: np.ndarray | None
    in_a_row: bool = eqx.field(static=True, default=False)

    def measure(self, sample: Sample) -> Array:
        values = cells.column_in_32_bits(sample.cells, self.field)
        values = _plane(values, sample.space, self.in_a_row)
        window = (min(self.block, len(values)), self.block)
        ends = [(0, -side % size) for side, size in zip(values.shape, window, strict=True)]

        def total(layer: Array) -> Array:
            return lax.reduce_window(layer.astype(jnp.float32), 0.0, lax.add, window, window, ends)

        # The squares along the far edges may be cut short.
        rows, columns = (
            np.diff([*range(0, n, size), n]) for n, size in zip(values.shape, window, strict=True)
        )
        area = np.outer(rows, columns).astype(np.float32)
        palette: np.ndarray | Array | None = self.palette
        if isinstance(sample.space, MaskedGrid):
            is_site = _plane(jnp.ones(sample.space.size, bool), sample.space, self.in_a_row)
            if palette is None:
                # This is NaN for a square that holds no site.
                return total(values) / total(is_site)
            values = jnp.where(is_site, values.astype(jnp.int32), len(palette))
            palette = jnp.vstack([palette, jnp.array(colors.to_rgb(NO_SITE_COLOUR), jnp.float32)])
        if palette is None:
            return total(values) / area
        channels = [total(jnp.asarray(column)[values]) / area for column in palette.T]
        return jnp.round(255 * jnp.stack(channels, -1)).astype(jnp.uint8)


def film(
    model: Model,
    schedules: schedule_lists.Schedules,
    timeline: Timeline,
    seed: int | None,
    realization: int,
    field: str | None,
    pixels: int,
    progress: bool,
    in_a_row: bool = False,
) -> Film:
    """One realization under each schedule, in images of at most `pixels` a side.

    `in_a_row` puts the nodes of a graph side by side.
    """
    space = check_model(model, "A picture").space
    field = _usual_field(model) if field is None else field
    if components := cells.components(model.blank, field):
        raise InputError(
            f"A picture shows one number for each site, but {field} is a vector. Name one of its "
            f"components, as in field={components[0]!r}."
        )
    labelled = schedule_lists.labelled(schedules or schedule_lists.usual_schedule(model), model)
    seed = streams.resolve_seed(seed)
    pixels = checks.whole("pixels", pixels, 1)
    labels = streams.labels([checks.whole("realization", realization)])
    if space.size > checks.INT32_MAX:
        raise NotSupportedError(f"A picture takes fewer than 2^31 sites, not {space.size:,}.")
    palette = _palette(model.rule) if field == "state" else None
    shape = jax.eval_shape(lambda: _plane(jnp.zeros(space.size), space, in_a_row)).shape
    block = math.ceil(max(shape) / pixels)
    thumbnail = {"image": Thumbnail(field, block, palette, in_a_row)}
    kind, runners = kind_of(model), {}
    for label, schedule in labelled.items():
        observed = kind.watched(schedule, timeline.end) | thumbnail
        runners[label] = Runner(kind.simulator(schedule, observed, timeline, RunOptions()), 1)
    images = {}
    with bars(progress) as bar:
        for label, runner in runners.items():
            recorded = runner.run(seed, labels, bar(label)).values
            images[label] = recorded["image"][0]
            if remark := room.remark(recorded.get(room.NAME, np.zeros(0)), label):
                warnings.warn(remark, stacklevel=3)
    box = [slice(0, math.ceil(side / block)) for side in shape]
    if palette is not None and len(space.shape) == 2 and all(getattr(space, "unbounded", [False])):
        box = _used_part(images, palette[0])
        images = {label: image[:, box[0], box[1]] for label, image in images.items()}
    rows, columns = (
        Span(label, part.start * block - 0.5, min(part.stop * block, side) - 0.5)
        for label, part, side in zip(_axis_labels(space), box, shape, strict=True)
    )
    has_gaps = isinstance(space, MaskedGrid) and space.size < space.grid.size
    legible = grid_of(space) is None and space.size <= _MOST_NAMED and max(shape) <= pixels
    names = tuple(map(space.site_name, range(space.size))) if legible else ()
    if palette is not None:
        states = (0, len(palette) - 1)
        legend = tuple(model.rule.state_names) or tuple(f"state {n}" for n in range(len(palette)))
        return Film(
            timeline.times(), images, palette, states, seed, names, rows, columns, legend, has_gaps
        )
    shown = np.concatenate([image[~np.isnan(image)] for image in images.values()])
    low, high = (float(shown.min()), float(shown.max())) if shown.size else (0.0, 0.0)
    # The middle of this scale is grey, so here the positions that are not sites are white.
    shades = colormaps["cividis"].with_extremes(bad="white")
    scale = colors.Normalize(low, high if high > low else low + 1)
    images = {
        label: shades(scale(image.ravel()), bytes=True)[:, :3].reshape(*image.shape, 3)
        for label, image in images.items()
    }
    limits = (low, float(scale.vmax or 0))
    return Film(timeline.times(), images, None, limits, seed, names, rows, columns, field=field)


def _usual_field(model: Model) -> str:
    rule = model.rule
    # With one state, a picture of the state would be blank.
    names = list(rule.fields) if rule.states == 1 else []
    first = next(iter(rule.real_fields if isinstance(rule, DerivativeRule) else names), "state")
    return (cells.components(model.blank, first) or [first])[0]


def _palette(rule: Rule) -> np.ndarray | None:
    """A colour for each state, or None if there are too many."""
    if isinstance(rule, RuleTree) and rule.colors:
        return np.array(rule.colors, np.float32) / 255
    states = rule.states
    if states <= len(_STATE_COLOURS):
        return colors.to_rgba_array(_STATE_COLOURS)[:states, :3].astype(np.float32)
    if states > 256:
        return None
    shades = colormaps["cividis"](np.linspace(0, 1, states - 1))[:, :3]
    return np.array([(1, 1, 1), *shades], np.float32)


def _axis_labels(space: Space) -> tuple[str, str]:
    """For the rows and the columns of `_plane`."""
    grid = grid_of(space)
    if grid is None:
        return f"row of {space.dims[0]}s", f"column of {space.dims[0]}s"
    if len(grid.shape) == 1:
        return "", "site" if grid is space else "x"
    if len(grid.shape) == 3:
        return "y", f"x, in the layer z = {grid.shape[0] // 2}"
    return "y", "x"


def _used_part(images: dict[str, np.ndarray], background: np.ndarray) -> list[slice]:
    """The rows and columns that a pattern reaches in any of the images, with a margin."""
    empty = np.round(255 * background)
    used = np.any([(image != empty).any((0, 3)) for image in images.values()], axis=0)
    places = np.argwhere(used) if used.any() else np.array([[0, 0], used.shape])
    return [
        slice(max(low - 3, 0), high + 4)
        for low, high in zip(places.min(0), places.max(0), strict=True)
    ]


def _plane(values: Array, space: Space, in_a_row: bool) -> Array:
    """A line is one row, a volume shows its middle layer, and a graph's nodes fill a square."""
    if isinstance(space, MaskedGrid):
        numbers = jnp.asarray(space.numbers)
        spread = jnp.where(numbers >= 0, values[numbers], jnp.zeros((), values.dtype))
        return _plane(spread, space.grid, in_a_row)
    if not isinstance(space, Grid):
        width = space.size if in_a_row else math.ceil(math.sqrt(space.size))
        return jnp.pad(values, (0, -space.size % width)).reshape(-1, width)
    shaped = values.reshape(space.shape)
    return shaped[len(shaped) // 2] if shaped.ndim == 3 else jnp.atleast_2d(shaped)
