"""The names of a rule's states in a result, beside their numbers along the axis `value`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jaxca.model import Model
from jaxca.observables.base import Observable
from jaxca.observables.instantaneous import Counts

if TYPE_CHECKING:
    import xarray as xr

COORDINATE = "state_name"


def of(observables: Mapping[str, Observable], model: Model) -> list[str]:
    """The names, if the rule has them and an observable lies along its states."""
    counted = any(isinstance(observable, Counts) for observable in observables.values())
    return list(model.rule.state_names) if counted else []


def attach(result: "xr.Dataset", names: Sequence[str]) -> "xr.Dataset":
    """The result with the names as a coordinate, unless something of the user's has its name."""
    if not names or COORDINATE in result.variables or COORDINATE in result.dims:
        return result
    return result.assign_coords({COORDINATE: ("value", list(names))})
