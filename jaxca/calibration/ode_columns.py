"""Which observable of an ODE each column of a table is."""

import math
import re
from typing import NamedTuple

from jaxca._support.tabular.table import Table
from jaxca.errors import InputError, reworded, spelling
from jaxca.odes import observing
from jaxca.odes.observing import Measure
from jaxca.odes.system import ODE

_INCIDENCE = "incidence"


class OdeColumn(NamedTuple):
    measure: Measure
    #: Whether it is a running total from time 0, of which the data hold the increases.
    counts_entries: bool
    #: An ODE does not say what its variables are, so it is the noise that makes a column a count.
    is_count: bool = True


class OdeColumns:
    """Answers what `curves.LatticeColumns` answers for a lattice model."""

    def __init__(self, ode: ODE) -> None:
        self._ode, self._names = ode, observing.names(ode)

    def names(self) -> list[str]:
        """Those that a heading may stand for, whatever its letter case."""
        for name in self._names:
            if others := [n for n in self._names if n != name and spelling(n) == spelling(name)]:
                raise InputError(
                    f"A heading could mean {name} or {others[0]}. Say which is which with columns=."
                )
        return self._names

    def column(self, name: str, source: object) -> tuple[OdeColumn, int]:
        label = None
        if isinstance(source, str) and source not in self._names:
            whole = [known for known in self._names if _plain(known) == _plain(source)]
            parts = re.fullmatch(r"(.+?)[-_ ](\d+)", source)
            if whole:
                source = whole[0]
            elif _plain(source).startswith(_INCIDENCE):
                raise InputError(
                    f"The column {name} holds new cases, but the ODE has no variable or output "
                    f"named {source}. Add one that counts the cases since time 0."
                )
            elif parts:
                source, label = parts[1], int(parts[2])
        try:
            (measure,) = observing.resolve({"column": source}, self._ode).values()
        except InputError as error:
            message = f"For the column {name}: {error} With columns= you say which to fit."
            raise reworded(error, message) from error
        count, axes = math.prod(measure.shape), list(measure.axes.values())
        labels = axes[0].tolist() if len(axes) == 1 and axes[0].dtype.kind in "iu" else range(count)
        if count != 1 if label is None else label not in labels:
            raise InputError(
                f"The column {name} must be one number, but its observable has {count}. Of "
                "several, name one as in x_0."
            )
        is_total = isinstance(source, str) and _plain(source).startswith(_INCIDENCE)
        return OdeColumn(measure, is_total), 0 if label is None else labels.index(label)

    def bounds(self, item: OdeColumn) -> tuple[float, float]:
        return -math.inf, math.inf

    def scale(self, heading: str, table: Table, source: object, item: OdeColumn) -> int:
        if (parts := table.denominator(heading)) != 1:
            raise InputError(
                f"The column {heading} is in parts of {parts}, but an ODE does not say in what "
                "units its variables are. Take the unit out of the heading, and the numbers are "
                "fitted as they are written."
            )
        return 1


def _plain(name: str) -> str:
    return spelling(name.replace(":", " "))
