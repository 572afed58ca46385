"""The look that all figures share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.ticker import NullFormatter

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
