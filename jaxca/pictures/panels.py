"""A figure with a panel for each schedule, its title and its legend."""

import math
import textwrap
from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

FRAME_COLOUR = "#999999"
_PANELS_A_ROW = 6
_PANEL_INCHES = 2.6


def inches_of(panels: int) -> float:
    """The width of each."""
    return _PANEL_INCHES * (2 if panels == 1 else 1)


def side_by_side(
    labels: Sequence[str], shape: float, projection: str | None = None
) -> tuple[Figure, list[Axes]]:
    """`shape` is the height of a panel over its width."""
    rows = math.ceil(len(labels) / _PANELS_A_ROW)
    columns, inches = math.ceil(len(labels) / rows), inches_of(len(labels))
    figure = Figure((inches * columns, (inches * shape + 0.35) * rows + 0.7), layout="constrained")
    return figure, [
        figure.add_subplot(
            rows, columns, number, title=label.replace("+", "\n+"), projection=projection
        )
        for number, label in enumerate(labels, 1)
    ]


def wrapped(title: str, figure: Figure) -> str:
    return textwrap.fill(title, int(12 * figure.get_figwidth()))


def add_legend(figure: Figure, keys: Sequence[Artist], names: Sequence[str]) -> None:
    # About twelve characters go in an inch, and a key takes as much room as six.
    fitting = max(int(12 * figure.get_figwidth()) // (max(map(len, names)) + 6), 1)
    figure.legend(keys, names, loc="outside lower center", ncols=min(len(keys), fitting))
