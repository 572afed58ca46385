"""The colours of agents and of the patches under them, and their keys."""

from typing import Any

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxca.pictures.agent_frames import limits_of
from jaxca.pictures.panels import FRAME_COLOUR, add_legend
from jaxca.reporting.plotting import COLOURS

_CATEGORIES = [COLOURS[n] for n in (2, 5, 0, 4, 1, 6, 3)]
# Pale, so that agents of every colour stand out against it.
_GROUND = colors.LinearSegmentedColormap.from_list("ground", ["#FFFFFF", "#9CCB86"])
_NO_VALUE = "#C4C4C4"


class ColourScale:
    """A colour for each of a few values, with a legend, or else a range with a colour bar.

    `names` are those of the values 0, 1, …, if these are kinds. NaN stands for no value.
    """

    def __init__(
        self,
        label: str,
        dtype: str,
        arrays: list[np.ndarray],
        names: tuple[str, ...] = (),
        is_ground: bool = False,
    ) -> None:
        self.label, self.is_ground = label, is_ground
        low, high = limits_of(arrays)
        self._has_gaps = any(np.isnan(array).any() for array in arrays)
        if names:
            low, high = 0, len(names) - 1
        elif dtype == "bool":
            low, high, names = 0, 1, (f"not {label}", label)
            names = names if is_ground else (f"{label} false", f"{label} true")
        elif dtype == "int32" and high - low < len(_CATEGORIES) and not is_ground:
            names = tuple(f"{label} {value}" for value in range(int(low), int(high) + 1))
        shades: colors.Colormap = _GROUND if is_ground else colormaps["cividis"]
        if names and not is_ground:
            many = colormaps["turbo"](np.linspace(0, 1, len(names)))
            few = _CATEGORIES[: len(names)]
            shades = colors.ListedColormap(few if len(few) == len(names) else many)
        self._names, self._low = names, low
        self.scale = ScalarMappable(
            colors.Normalize(low, high if high > low else low + 1),
            shades.with_extremes(bad=_NO_VALUE),
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.scale.to_rgba(values)

    @property
    def has_bar(self) -> bool:
        return not self._names

    def keys(self) -> list[tuple[Artist, str]]:
        shades: list[Any] = list(self(self._low + np.arange(len(self._names))))
        named = list(zip(map(tuple, shades), self._names, strict=True))
        named += [(colors.to_rgba(_NO_VALUE), f"no {self.label}")] if self._has_gaps else []
        if self.is_ground:
            return [(Patch(facecolor=c, edgecolor=FRAME_COLOUR), name) for c, name in named]
        return [(Line2D([], [], color=c, marker="o", linestyle=""), name) for c, name in named]


def add_keys(figure: Figure, panels: list[Axes], scales: list[ColourScale]) -> None:
    for own in reversed(scales):
        if own.has_bar:
            # A bar takes room of its own, so that the panels keep theirs.
            figure.set_figwidth(figure.get_figwidth() + 0.8)
            figure.colorbar(own.scale, ax=panels, label=own.label, shrink=0.7, pad=0.02)
    if keys := [key for own in scales for key in own.keys()]:  # noqa: SIM118
        add_legend(figure, *zip(*keys, strict=True))
