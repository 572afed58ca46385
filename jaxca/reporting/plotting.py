"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter

#: Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#000000", "#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9")
# Dashes show curves that overlap.
_DASHES = ("-", "-", "-", "-", "--", "-.", ":", "--")


def line_style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def plain_ticks(*axes: Axis) -> None:
    """Labels for logarithmic axes, whose usual ones are mathematics and would show as code."""
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{value:g}")
        axis.set_minor_formatter(NullFormatter())


def log_scale(axes: Axes, side: Literal["x", "y"]) -> None:
    """For axes that have their data. A short range gets ticks between the powers of ten too."""
    axes.set(**{f"{side}scale": "log"})
    axis = axes.xaxis if side == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    if high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    plain_ticks(axis)


def keep_labels_plain(axes: Axes) -> None:
    """Make the ticks now. Matplotlib would do so on drawing, when `styled` no longer holds."""
    axes.xaxis.get_major_ticks()
    axes.yaxis.get_major_ticks()


@contextmanager
def styled() -> Iterator[None]:
    """A context, or a decorator, in which to make a figure."""
    with matplotlib.rc_context(
        {
            # Names come from the user, and a dollar sign in one is not mathematics.
            "text.parse_math": False,
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
    ):
        yield
