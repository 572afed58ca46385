"""The observables of a sweep: their axes, which may be longer at some points than at others."""

from collections.abc import Collection
from types import EllipsisType

import numpy as np

from jaxca.comparison.variance import LEVELS
from jaxca.errors import InputError
from jaxca.simulation.kinds import ModelKind, Observables, Quantity
from jaxca.spaces.labels import to_json
from jaxca.sweeping.design import JOINT
from jaxca.sweeping.schema import Variable

#: Names in a result that no axis or observable may take.
_TAKEN = {JOINT, "realization", "time", "seed", "complete", "finished"}


def described(
    templates: dict[str, np.ndarray],
    kind: ModelKind,
    observed: Observables,
    quantities: dict[str, Quantity],
    swept: Collection[str],
) -> dict[str, Variable]:
    """At one point. No name in them may be that of an axis that is `swept`."""
    found: dict[str, Variable] = {}
    for name, row in templates.items():
        quantity = quantities[name]
        axes = {axis: np.asarray(along) for axis, along in quantity.axes.items()}
        found[name] = {
            "dims": list(kind.dims(name, observed[name], row.shape[1:])),
            "shape": list(row.shape[1:]),
            "type": row.dtype.name,
            "coordinates": {axis: to_json(along.tolist()) for axis, along in axes.items()},
        }
        if quantity.power is not None:
            found[name]["power"] = quantity.power
    _check_names(found, swept)
    return found


def joined(earlier: dict[str, Variable], found: dict[str, Variable]) -> dict[str, Variable]:
    """Variables that can hold both. Numeric coordinates are united, as those of two sizes are."""
    shapes = [{name: item["shape"] for name, item in each.items()} for each in (earlier, found)]
    if earlier.keys() != found.keys() or any(
        earlier[name]["dims"] != item["dims"]
        or (earlier[name]["shape"] != item["shape"] and not item["coordinates"])
        for name, item in found.items()
    ):
        raise InputError(
            f"The observables have the shapes {shapes[1]}, but at the first point {shapes[0]}. "
            "All points must record the same; name what to observe, or use separate sweeps."
        )
    return {name: _joined(name, earlier[name], item) for name, item in found.items()}


def padded(values: np.ndarray, own: Variable, whole: Variable) -> np.ndarray:
    """A point's values along the sweep's coordinates, with NaN at those that it does not have."""
    if own["coordinates"] == whole["coordinates"]:
        # The points of another group may need a wider type.
        return values.astype(whole["type"], copy=False)
    places = []
    for axis, along in whole["coordinates"].items():
        place_of = {_key(label): place for place, label in enumerate(along)}
        places.append([place_of[_key(label)] for label in own["coordinates"][axis]])
    wide = np.full((*values.shape[: -len(places)], *whole["shape"]), np.nan, whole["type"])
    index: tuple[EllipsisType | np.ndarray, ...] = (..., *np.ix_(*places))
    wide[index] = values
    return wide


def _joined(name: str, first: Variable, second: Variable) -> Variable:
    kind = np.result_type(first["type"], second["type"])
    if first["coordinates"] == second["coordinates"]:
        return first | {"type": kind.name}
    united = {}
    for axis, along in first["coordinates"].items():
        both = [along, second["coordinates"][axis]]
        if both[0] == both[1] and _are_distinct(along):
            united[axis] = along
        elif all(np.array(each).dtype.kind in "iuf" and _are_distinct(each) for each in both):
            by_key = {_key(label): label for label in both[1] + both[0]}
            united[axis] = np.sort(list(by_key.values())).tolist()
        else:
            raise InputError(
                f"{name} has other coordinates than at the first point, and they are not distinct "
                "numbers, so its results cannot lie along the same axes. Use separate sweeps."
            )
    return first | {
        "shape": list(map(len, united.values())),
        "type": np.result_type(kind, np.float32).name,
        "coordinates": united,
    }


def _key(label: object) -> str:
    """Equal for numbers that differ only by rounding, as 2π/12 and 6π/36 may."""
    return f"{label + 0.0:.12g}" if isinstance(label, int | float) else repr(label)


def _are_distinct(labels: list[object]) -> bool:
    return len(set(map(_key, labels))) == len(labels)


def _check_names(found: dict[str, Variable], swept: Collection[str]) -> None:
    names = [*swept, *found, *{dim for item in found.values() for dim in item["dims"]}]
    statistics = {f"{name}_{statistic}" for name in found for statistic in ("mean", "var")}
    for name in names:
        taken = (
            name in _TAKEN | statistics
            or (name == "value" and name in swept)
            or (name in LEVELS[1:] and name in found)
        )
        if taken or names.count(name) > 1 or not isinstance(name, str) or "/" in name:
            raise InputError(f"The name {name!r} is taken in the result, or cannot be in one.")
