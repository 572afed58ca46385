"""A model's mean field beside its schedules, and how far their means lie from it."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from jaxca._support import checks
from jaxca.averaging import outputs
from jaxca.averaging.deriving import OPTIONS, mean_field
from jaxca.averaging.equations import MeanField
from jaxca.comparison.questions import Posed
from jaxca.comparison.result import Comparison
from jaxca.errors import NotSupportedError, choice
from jaxca.simulation.ensemble import simulate
from jaxca.simulation.kinds import AnyModel
from jaxca.simulation.simulator import STOPPING_TIME

#: True, or some of the options of `mean_field`.
Wanted = bool | Mapping[str, bool]


class MeanFieldCurve(NamedTuple):
    equations: MeanField
    #: The main observable along time, and then along any axis of its own.
    values: np.ndarray


def solved(
    model: AnyModel, wanted: Wanted, posed: Posed, times: np.ndarray
) -> MeanFieldCurve | None:
    if not isinstance(wanted, Mapping):
        if not checks.flag("mean_field", wanted, "Its options go in a mapping: {'pairs': True}."):
            return None
        wanted = {}
    options = {choice("option of mean_field", key, OPTIONS): on for key, on in wanted.items()}
    equations = mean_field(model, **options)
    if posed.ending == STOPPING_TIME or posed.name not in posed.observed:
        raise NotSupportedError(
            "A mean field has no single runs, so it does not say when or where a run stops. "
            "Compare an observable at a fixed time."
        )
    name = outputs.name_of(posed.name, posed.observed[posed.name])
    # The state holds between the steps of a map.
    distinct, places = np.unique(np.floor(times) if equations.synchronous else times, False, True)
    found = simulate(equations, equations.usual_method, seed=0, observe=name, times=distinct)
    return MeanFieldCurve(equations, found[name].values[0, places])


def attached(study: Comparison, curve: MeanFieldCurve, posed: Posed) -> Comparison:
    """The study with its `mean_field`."""
    curves, values, along = study.curves, curve.values, {}
    if posed.axis:
        judged = [question.observable for question in posed.questions]
        along = {"final": xr.DataArray(values[-1], {posed.axis: posed.coordinates}, posed.axis)}
        values = values[:, judged.index(curves.attrs["observable"])]
    value = xr.DataArray(values, {"time": curves["time"]}, "time")
    found = {"curve": value, **along}
    for suffix in ("", "_low", "_high"):
        found[f"gap{suffix}"] = (curves[f"mean{suffix}"] - value).reset_coords(drop=True)
    name = curve.equations.approximation
    updating = "all sites acting together" if curve.equations.synchronous else "continuous time"
    note = (
        f"The {name} is that of {updating}, so the gap of a schedule with another timing includes "
        f"the effect of that timing. {' '.join(curve.equations.assumptions)}"
    )
    gaps = xr.Dataset(found, attrs={"name": name})
    return dataclasses.replace(study, mean_field=gaps, notes=(*study.notes, note))
