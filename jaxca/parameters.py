"""Parameters that vary from site to site, or over time."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from os import PathLike
from types import UnionType
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import checks
from jaxca._support.clock import Clock
from jaxca.cells import Tree
from jaxca.errors import InputError, choice
from jaxca.spaces import Space
from jaxca.spaces.labels import Labels, split
from jaxca_kernels import instants
from jaxca_kernels.wide import Wide

Part = TypeVar("Part")


class Varying(eqx.Module):
    """Stands for a number, which the rule gets afresh for each event."""

    values: eqx.AbstractVar[np.ndarray | Array]

    @abstractmethod
    def describe(self) -> str: ...


#: What a rule's constructor takes for a number: one value, a value for each site, or a series.
#: By the time the rule runs, it is an array with no axes.
ParameterLike: TypeAlias = ArrayLike | Sequence[object] | Mapping[object, float] | Varying


class PerSite(Varying):
    """A parameter with one value for each site. A rule gets that of the site that acts.

    A mapping, a pandas Series or a DataArray gives the value of each node under its label. An array
    follows the order of the sites, or that of `labels`.
    """

    values: Any
    labels: Labels | None = eqx.field(static=True)

    def __init__(self, values: object, labels: Labels | Iterable[Hashable] | None = None) -> None:
        values, own = split(values)
        self.values = as_array("A per-site parameter", values)
        labels = own if labels is None else labels
        self.labels = labels if isinstance(labels, Labels | None) else Labels(labels)
        if self.labels is not None and self.values.shape != (len(self.labels),):
            raise InputError("A per-site parameter must have one number for each label.")

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def on(self, space: Space, name: str = "A per-site parameter") -> "PerSite":
        """With any labels, and their values, in the order of the space's sites."""
        if self.labels is None:
            values = space.at_sites(self.values)
            return self if values is self.values else PerSite(values)
        return PerSite(*space.in_site_order(name, self.values, self.labels))

    def describe(self) -> str:
        return f"PerSite({checks.show(self.values)})"


class Series(Varying):
    """A parameter that changes over time. `times` defaults to 0, 1, 2, …

    Times that are dates count days from the date `start`, which by default is the first of them.

    With `between="hold"` a value governs the events after its time, up to and including the next
    time, and the last holds for as long as the one before it. With "linear" values are
    interpolated, and the series ends at its last time.
    """

    values: np.ndarray | Array
    times: np.ndarray
    between: str = eqx.field(static=True)
    #: The date of time 0, if there is one.
    start: str | None = eqx.field(static=True)

    def __init__(
        self, values: Any, times: object = None, between: str = "hold", *, start: object = None
    ) -> None:
        self.values = as_array("A value of the series", values)
        if self.values.ndim != 1 or len(self.values) < 2:
            raise InputError(f"A series needs a list of 2 or more values, not {self.values.shape}.")
        if times is None and hasattr(values, "iloc"):
            times = values.index
        times = np.arange(len(self.values)) if times is None else times
        times, self.start, dated = _counted_from(times, start)
        self.times = checks.numbers("A time of the series", times)
        if getattr(times, "dtype", None) == np.float32:
            self.times = np.asarray(times).astype(str).astype(float)
        self.between = choice("interpolation", between, ("hold", "linear"))
        if self.times.shape != self.values.shape:
            raise InputError(
                f"The series has {len(self.values)} values and {self.times.size} times."
            )
        if dated:
            # Published records often have the latest date first.
            order = np.argsort(self.times)
            self.times, self.values = self.times[order], self.values[order]
        falls = np.diff(self.times) <= 0
        if falls.any():
            earlier, later = self.times[np.argmax(falls) :][:2]
            if dated:
                raise InputError(f"The series has two values for day {later:g} after {self.start}.")
            raise InputError(f"The times of a series must rise, but {later:g} follows {earlier:g}.")

    @classmethod
    def from_csv(
        cls,
        path: str | PathLike[str],
        column: str | None = None,
        between: str = "hold",
        *,
        time: str | None = None,
        start: object = None,
    ) -> "Series":
        """From a table with a column of times or dates. Name the `column` if there are several.

        `time` names the column of times, if it has no usual heading such as time, day or date.
        """
        from jaxca._support.tabular.series import read_series

        times, values = read_series(path, column, time)
        return cls(values, times, between, start=start)

    @property
    def end(self) -> Fraction:
        before, last = map(checks.rational, checks.numbers("A series' times", self.times)[-2:])
        return last if self.between == "linear" else 2 * last - before

    def at(self, times: np.ndarray) -> np.ndarray:
        """On the host, the values that govern events at these times."""
        if self.between == "linear":
            return np.interp(times, self.times, self.values)
        return np.asarray(self.values)[np.maximum(np.searchsorted(self.times, times) - 1, 0)]

    def check_covers(self, end: Fraction) -> None:
        if self.times[0] > 0 or self.end < end:
            raise InputError(
                f"A series covers the times {self.times[0]:g} to {float(self.end):g}, but the run "
                f"goes from 0 to {float(end):g}."
            )

    def describe(self) -> str:
        return f"Series({checks.show(self.values)} at {checks.show(self.times)}, {self.between})"


def _counted_from(times: object, start: object) -> tuple[object, str | None, bool]:
    """The times as numbers, the date of time 0, and whether they were dates."""
    if start is None and getattr(getattr(times, "dtype", None), "kind", "O") in "iuf":
        return times, None, False
    from jaxca._support.tabular import dates
    from jaxca._support.tabular.table import as_times

    times, first = as_times(times)
    if start is None:
        return times, first, first is not None
    origin = as_times([start])[1]
    if origin is None:
        raise InputError(f"The start of a series is a date such as '2020-03-14', not {start!r}.")
    if first is None:
        return times, origin, False
    return times + dates.days_between(origin, first), origin, True


def start_date(tree: object) -> str | None:
    """The date of time 0, if any series in the tree has one. They must all agree on it."""
    starts = sorted({series.start for series in find(tree, Series) if series.start})
    if len(starts) > 1:
        raise InputError(
            f"One series counts days from {starts[0]}, and another from {starts[-1]}. Give both "
            f"the date on which the run begins, as in start={starts[-1]!r}."
        )
    return starts[0] if starts else None


class Forcing(eqx.Module):
    """A series on the clock of a schedule, so that it changes at exactly the right event."""

    knots: np.ndarray
    values: np.ndarray | Array
    #: The change in a step after each knot, or None if values are held.
    slopes: Array | None
    end: np.ndarray
    length: np.ndarray
    #: Whether the value can change in the middle of a step.
    within_steps: bool = eqx.field(static=True)

    def __init__(self, series: Series, clock: Clock) -> None:
        series.check_covers(Fraction(0))
        first = np.searchsorted(series.times, 0, side="right") - 1
        times = series.times[first:]
        self.values = series.values[first:]
        self.knots = np.stack([clock.span(checks.rational(max(time, 0))) for time in times])
        self.end = clock.span(series.end)
        self.length = clock.length
        self.slopes = None
        if series.between == "linear":
            values = jnp.asarray(self.values, jnp.float32)
            slopes = jnp.append(jnp.diff(values) / np.float32(np.diff(times)), np.float32(0))
            self.values = values.at[0].add(-slopes[0] * np.float32(times[0]))
            self.slopes = slopes * float(clock.period)
        self.within_steps = self.slopes is not None or bool(self.knots[:, 1:].any())

    def at(self, instant: Wide) -> Array:
        row = jnp.maximum(instants.count_before(jnp.asarray(self.knots), instant) - 1, 0)
        values = jnp.asarray(self.values)
        value = values[row]
        if self.slopes is None:
            return value
        length = jnp.asarray(self.length)
        knot = tuple(jnp.asarray(self.knots)[row])
        now, then = (instants.share_of_step(time[1:], length) for time in (instant, knot))
        value += self.slopes[row] * ((instant[0] - knot[0]).astype(jnp.float32) + now - then)
        # Rounding must not carry a rate or a probability past its limits.
        ends = values[row], values.at[row + 1].get(mode="clip")
        return jnp.clip(value, jnp.minimum(*ends), jnp.maximum(*ends))


def as_array(name: str, values: object) -> np.ndarray | Array:
    """Finite numbers as an array of their own, still whole if they were."""
    if checks.is_traced(values):
        return jnp.asarray(values)
    checks.numbers(name, values)
    array = np.array(values)
    array = np.array(array.tolist()) if array.dtype == object else array
    if array.dtype.kind in "iu":
        checks.integers(f"{name}, as a 32-bit integer,", array, -checks.INT32_MAX)
    return array


def checked(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A rule's parameter within bounds: a number, a Series, or an array with one value a site."""
    if hasattr(value, "iloc") and value.ndim == 1:
        raise InputError(f"{name} could vary over time or by site. Wrap it in Series or PerSite.")
    if not isinstance(value, Varying):
        value, labels = split(value)
        value = value if checks.is_traced(value) else checks.numbers(name, value, low, high)
        return PerSite(value, labels) if labels or np.ndim(value) else value
    if not checks.is_traced(value):
        checks.numbers(name, value.values, low, high)
    return value


def keeping_labels(
    check: Callable[..., Part], name: str, given: object, *bounds: float
) -> Part | PerSite:
    """`check(name, values, *bounds)` of a schedule's values. With labels, they become a PerSite."""
    values, labels = (given.values, given.labels) if isinstance(given, PerSite) else split(given)
    values = check(name, values, *bounds)
    return values if labels is None else PerSite(values, labels)


def largest(*parameters: ParameterLike) -> np.ndarray | Array:
    """The largest value that any of the parameters takes."""
    arrays = [item.values if isinstance(item, Varying) else item for item in parameters]
    library = jnp if checks.is_traced(arrays) else np
    return library.max(library.stack([library.max(array) for array in arrays]))


def find(tree: object, kind: type[Part] | UnionType) -> list[Part]:
    """The parts of a rule or schedule that are of a class."""
    parts = jax.tree.leaves(tree, is_leaf=lambda part: isinstance(part, kind))
    return [part for part in parts if isinstance(part, kind)]


def substitute(
    tree: Tree, kind: type[Part] | UnionType, replacement: Callable[[Part], object]
) -> Tree:
    return jax.tree.map(
        lambda part: replacement(part) if isinstance(part, kind) else part,
        tree,
        is_leaf=lambda part: isinstance(part, kind),
    )


def flattened(tree: Tree) -> Tree:
    """With each per-site parameter along one axis of sites."""
    return substitute(tree, PerSite, lambda parameter: PerSite(parameter.values.reshape(-1)))
