"""The points of a sweep: axes that are crossed, and a list or a sample that varies jointly."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import xarray as xr

from jaxca import parameters
from jaxca._support import checks, user_code
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.schedules import Schedule

#: The dimension of a list of points, or of a sample.
JOINT = "point"
MAX_POINTS = 10**7
_SAMPLERS = {"sobol": "Sobol", "latin-hypercube": "LatinHypercube"}
_RANGE_KEYS = ("start", "stop", "num", "step", "log")


class Design:
    """Points are numbered row-major over `sizes`."""

    def __init__(
        self, axes: Mapping[str, object], points: object, kind: str, samples: int | None, seed: int
    ) -> None:
        if not isinstance(axes, Mapping):
            raise InputError("The axes map each name to its values, as in {'beta': [0.3, 0.5]}.")
        self.kind = choice("design", kind, ("grid", *_SAMPLERS))
        ranges = {name: _range(name, given) for name, given in axes.items() if _is_range(given)}
        sampled = {n: r for n, r in ranges.items() if not r.keys() & {"num", "step"}}
        sampled = sampled if self.kind in _SAMPLERS else {}
        if (self.kind in _SAMPLERS) != (samples is not None):
            raise InputError(
                "samples goes with design 'sobol' or 'latin-hypercube', which need it."
            )
        if self.kind in _SAMPLERS and (points is not None or not sampled):
            raise InputError(
                f"A {self.kind} design samples the axes that have only a start and a stop. It "
                "needs one of those, and no list of points."
            )
        #: For each axis, its dimension and its values along that.
        self.dims = {name: name for name in axes if name not in sampled}
        self.values = {name: listed_or_spaced(name, axes[name]) for name in self.dims}
        self.labels = {n: _labels(n, axes[n], values, True) for n, values in self.values.items()}
        #: What was asked for, which says more than the values of a sample do.
        self.asked = {name: sampled.get(name) or self.labels[name].tolist() for name in axes}
        joint = _sample(self.kind, sampled, samples, seed) if sampled else _columns(points)
        for name, values in joint.items():
            if name in self.values:
                raise InputError(f"{name} is both an axis and a key of the points.")
            self.dims[name], self.values[name] = JOINT, values
            self.labels[name] = _labels(name, values, values, False)
            self.asked.setdefault(name, self.labels[name].tolist())
        self.kind = "points" if points is not None else self.kind
        self.sizes = {dim: len(self.values[name]) for name, dim in self.dims.items()}
        if self.size > MAX_POINTS:
            raise NotSupportedError(
                f"The design has {self.size:,} points, and the limit is {MAX_POINTS:,}."
            )

    @property
    def size(self) -> int:
        return math.prod(self.sizes.values())

    def keep_sample(self, asked: Mapping[str, object], stored: xr.Dataset) -> None:
        """Go on with the sample that a store began with, which another SciPy might not give."""
        for name in (name for name in self.dims if isinstance(self.asked[name], dict)):
            if (
                asked.get(f"axis {name}") != self.asked[name]
                or stored.sizes[JOINT] != self.sizes[JOINT]
            ):
                continue
            self.labels[name] = stored[name].values
            self.values[name] = self.labels[name].tolist()

    def spread(self, count: int) -> np.ndarray:
        """The first point, the last, and up to so many others that cover each axis, shuffled."""
        generator = np.random.default_rng(0)
        if self.size <= count:
            numbers = generator.permutation(self.size)
        else:
            # A Latin hypercube, so that each value of a short axis gets its share.
            sizes = tuple(self.sizes.values())
            places = [generator.permutation(count) * size // count for size in sizes]
            numbers = np.ravel_multi_index(tuple(places), sizes)
        return np.array(list(dict.fromkeys([0, self.size - 1, *numbers.tolist()])))

    def point(self, number: int) -> dict[str, object]:
        places = self._places(number)
        return {name: self.values[name][places[dim]] for name, dim in self.dims.items()}

    def name(self, number: int) -> str:
        """A point as messages give it."""
        places = self._places(number)
        values = (f"{name}={self.labels[name][places[dim]]}" for name, dim in self.dims.items())
        return ", ".join(values) or "the only point"

    def _places(self, number: int) -> dict[str, int]:
        """The index along each dimension."""
        number, places = int(number), {}
        for dim, size in reversed(self.sizes.items()):
            number, places[dim] = divmod(number, size)
        return places


def listed_or_spaced(name: str, given: object) -> Sequence[object]:
    """The values of a list or of a range."""
    return _spaced(name, _range(name, given)) if _is_range(given) else _listed(name, given)


def _is_range(given: object) -> TypeGuard[Mapping[str, float]]:
    """Also if it is only meant as one, so that a slip does not pass for some labels."""
    words = {*_RANGE_KEYS, "from", "to", "min", "max"}
    return isinstance(given, Mapping) and bool(words & {str(key).lower() for key in given})


def _range(name: str, given: Mapping[str, float]) -> dict[str, float]:
    keys = {choice(f"key of the range of {name}", key, _RANGE_KEYS): v for key, v in given.items()}
    if not {"start", "stop"} <= keys.keys() or {"num", "step"} <= keys.keys():
        raise InputError(f"The range of {name} takes a start, a stop, and either num or step.")
    for key in keys.keys() & {"start", "stop", "step"}:
        number = float(checks.parameter(f"The {key} of {name}", keys[key]))
        keys[key] = int(number) if isinstance(keys[key], int | np.integer) else number
    if checks.flag("log", keys.get("log", False)) and (
        "step" in keys or min(keys["start"], keys["stop"]) <= 0
    ):
        raise InputError(f"A logarithmic range of {name} needs ends above 0, and no step.")
    return keys


def _spaced(name: str, keys: dict[str, float]) -> Sequence[float]:
    """Both ends are included."""
    start, stop = keys["start"], keys["stop"]
    whole = isinstance(start, int) and isinstance(stop, int)
    if "num" in keys:
        count = checks.whole(f"num for {name}", keys["num"], 1, MAX_POINTS)
    else:
        # From 0 to 1 is far more likely to lack its num than to mean two values.
        if "step" not in keys and (not whole or stop - start < 2):
            raise InputError(
                f"The range of {name} needs num or step, unless the design is sampled."
            )
        step = keys.get("step", 1)
        steps = (checks.rational(stop) - checks.rational(start)) / checks.rational(
            step or math.ulp(0)
        )
        if steps < 0 or steps.denominator != 1 or steps >= MAX_POINTS:
            raise InputError(
                f"Steps of {step} do not lead from {start} to {stop} for {name}, in fewer than "
                f"{MAX_POINTS:,} of them."
            )
        count = int(steps) + 1
    space: Callable[[float, float, int], np.ndarray] = (
        np.geomspace if keys.get("log") else np.linspace
    )
    scale = 0 if keys.get("log") else 1e-13 * max(abs(start), abs(stop))
    # Twelve digits, so that a value is found again by the number that one would type.
    values = [float(f"{v:.12g}") if abs(v) > scale else 0.0 for v in space(start, stop, count)]
    return list(map(int, values)) if whole and all(map(float.is_integer, values)) else values


def _listed(name: str, given: object) -> Sequence[object]:
    given = given.values() if isinstance(given, Mapping) else given
    values: list[Any] = (
        [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    )
    if not values:
        raise InputError(f"The axis {name} has no values.")
    sizes = name == "size"
    return [v.tolist() if getattr(v, "ndim", None) in (0, sizes) else v for v in values]


def _columns(points: object) -> dict[str, list[object]]:
    if points is None:
        return {}
    rows = points.to_dict("records") if hasattr(points, "to_dict") else points
    if not isinstance(rows, Sequence) or not rows or not all(isinstance(r, Mapping) for r in rows):
        raise InputError("points is a list such as [{'beta': 0.3, 'field': 0}, ...].")
    for number, row in enumerate(rows):
        if row.keys() != rows[0].keys():
            raise InputError(
                f"Point {number} has the keys {list(row)}, but the first has {list(rows[0])}."
            )
    return {name: [row[name] for row in rows] for name in rows[0]}


def _sample(
    kind: str, ranges: dict[str, dict[str, float]], samples: int | None, seed: int
) -> dict[str, list[object]]:
    from scipy.stats import qmc

    count = checks.whole("samples", samples, 1, MAX_POINTS)
    if kind == "sobol" and count & (count - 1):
        warnings.warn(
            f"A Sobol sample is balanced only at a power of 2, not {count}.", stacklevel=2
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        shares = getattr(qmc, _SAMPLERS[kind])(len(ranges), rng=seed).random(count)
    columns = {}
    for (name, keys), share in zip(ranges.items(), shares.T, strict=True):
        start, stop = keys["start"], keys["stop"]
        spread = (
            start * (stop / start) ** share if keys.get("log") else start + (stop - start) * share
        )
        columns[name] = spread.tolist()
    return columns


def _labels(name: str, given: object, values: Sequence[object], distinct: bool) -> np.ndarray:
    """The coordinates of an axis: its numbers, or else text."""
    if isinstance(given, Mapping) and not _is_range(given):
        return np.array(list(map(str, given)))
    numeric = all(
        isinstance(v, int | float | np.number) and not isinstance(v, bool) for v in values
    )
    labels = np.array(values if numeric else list(map(_text, values)))
    if distinct and len(np.unique(labels)) < len(labels):
        repeated = next(label for label in labels if np.sum(labels == label) != 1)
        raise InputError(
            f"The axis {name} has {repeated} twice. If those differ, give a mapping from labels."
        )
    return labels


def _text(value: object) -> str:
    if isinstance(value, list | tuple) and all(isinstance(side, int) for side in value):
        return "x".join(map(str, value))
    if isinstance(value, np.ndarray | list | tuple):
        return checks.show(parameters.as_array("A value of an axis", value))
    if isinstance(value, Schedule):
        return value.name
    if hasattr(value, "iloc") or hasattr(value, "indexes"):
        return checks.show(parameters.as_array("A value of an axis", value))
    if hasattr(value, "describe"):
        return value.describe()
    return user_code.name_of(value) if callable(value) else str(getattr(value, "label", value))
