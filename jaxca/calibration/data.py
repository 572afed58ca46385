"""Observed data in one of three forms: series of observables, snapshots, or a log of events."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxca import parameters
from jaxca._support import checks
from jaxca._support.tabular import headings, text_file
from jaxca._support.tabular.table import Table, as_times
from jaxca.calibration import curves, replicates
from jaxca.calibration.curves import Curves, Meanings
from jaxca.errors import InputError, first_line, spelling
from jaxca.io import log_file
from jaxca.model import Model
from jaxca.odes.system import ODE
from jaxca.simulation.kinds import kind_of
from jaxca.simulation.replay import Log
from jaxca.spaces import MaskedGrid
from jaxca.spaces.labels import Labels


class Snapshots(NamedTuple):
    #: Along (replicate, time, site).
    states: np.ndarray
    times: np.ndarray | None


Data = Curves | Snapshots | Log


def read(
    data: object,
    model: Model | ODE,
    columns: Mapping[str, object] | None,
    interval: object = None,
    start: object = None,
) -> Data:
    meanings = Meanings.of(columns, interval, start)
    if isinstance(data, str | PathLike):
        path = Path(data).expanduser()
        if path.suffix.lower() not in (".nc", ".npy"):
            keys = [meanings.time] if meanings.time else [*headings.TIMES, *log_file.SITE_HEADINGS]
            with text_file.opened(path, keys, curves.TIME_ADVICE) as table:
                return _from_table(table, model, meanings)
        try:
            is_array = path.suffix.lower() == ".npy"
            data = np.load(path) if is_array else xr.load_dataset(path)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}") from error
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or _headline(model))
    if isinstance(data, pd.Series):
        data = data.to_frame(data.name or _headline(model))
    if isinstance(data, xr.Dataset):
        if isinstance(model, Model) and any(n in data.data_vars for n in log_file.SITE_HEADINGS):
            return log_file.read_log(data, model)
        return _from_dataset(data, model, meanings)
    if isinstance(data, Mapping | pd.DataFrame):
        return _from_table(Table.of(data), model, meanings)
    if isinstance(data, list | tuple) and any(hasattr(part, "keys") for part in data):
        raise InputError(
            "The data must be one table or Dataset. Join replicates along 'replicate'."
        )
    if not isinstance(model, Model):
        raise InputError(
            "An ODE is fitted to series: a table or a Dataset with the times, and a column for "
            "each observable."
        )
    return _snapshots(data, None, model)


def _headline(model: Model | ODE) -> str:
    """What a series without a name is taken for."""
    names = kind_of(model).default_observables("sweep")
    if len(names) > 1:
        raise InputError(f"The series needs the name of its observable: one of {', '.join(names)}.")
    return names[0]


def _from_table(table: Table, model: Model | ODE, meanings: Meanings) -> Curves | Log:
    # In a table of series, a site is the place where the data were gathered.
    site = table.heading(*log_file.SITE_HEADINGS)
    has_events = site and (table.heading(*log_file.STATE_HEADINGS) or table.holds_numbers(site))
    if (
        isinstance(model, Model)
        and has_events
        and not any(map(table.heading, meanings.observables))
    ):
        _check_first_date(table, model, meanings)
        return log_file.of_table(table, model, meanings.time)
    return _curves(table, model, meanings)


def _curves(table: Table, model: Model | ODE, meanings: Meanings) -> Curves:
    found = curves.of_table(table, model, meanings)
    _check_same_start(found.start, model)
    return found


def _from_dataset(data: xr.Dataset, model: Model | ODE, meanings: Meanings) -> Curves | Snapshots:
    def dimension(*choices: str) -> list[str]:
        spelt = {headings.name(str(dim)): str(dim) for dim in data.dims}
        return [spelt[name] for name in map(spelling, choices) if name in spelt][:1]

    along = dimension(*([meanings.time] if meanings.time else headings.TIMES))
    if not along:
        raise InputError(f"The data need a dimension 'time', but have {list(data.dims)}.")
    (time,) = along
    outer = dimension(*([meanings.replicate] if meanings.replicate else replicates.HEADINGS))
    if isinstance(model, Model) and "state" in data and not meanings.observables:
        times = None
        if time in data.coords:
            days, first = as_times(data[time].values)
            _check_same_start(first, model)
            times = np.asarray(days)
        if "node" in data.indexes:
            sites = model.space.every_site("The data", Labels(data.indexes["node"]))
            data = data.isel(node=np.argsort(sites))
        return _snapshots(data["state"].transpose(*outer, time, ...).values, times, model)
    if time not in data.coords:
        raise InputError(f"The data need a coordinate {time!r}.")
    flat: dict[str, xr.DataArray] = {}
    for name, array in data.data_vars.items():
        own = [dim for dim in array.dims if dim not in (*outer, time)]
        unit = f" ({array.attrs['units']})" if "units" in array.attrs else ""
        if time in array.dims and len(own) == 1:
            flat |= {
                f"{name}_{n}{unit}": array.isel({own[0]: n}, drop=True)
                for n in range(array.sizes[own[0]])
            }
        elif time in array.dims and not own:
            flat[f"{name}{unit}"] = array
    if not flat:
        raise InputError(f"The data have no series of numbers along {time!r}.")
    table = Table.of(xr.Dataset(flat).reset_coords(drop=True).to_dataframe())
    return _curves(table, model, meanings)


def _check_first_date(table: Table, model: Model, meanings: Meanings) -> None:
    if parameters.start_date(model) is not None:
        time = table.heading(meanings.time) if meanings.time else table.time_heading()
        _check_same_start(table.first_date(time) if time else None, model)


def _check_same_start(first: str | None, model: Model | ODE) -> None:
    start = parameters.start_date(model)
    if first and start and first != start:
        raise InputError(
            f"The data begin on {first}, but the model's series counts days from {start}. If the "
            f"run begins on {first}, give the series start={first!r}. If not, give the data's "
            f"times as days since {start}, or for a series give calibrate start={start!r}."
        )


def _snapshots(given: object, times: np.ndarray | None, model: Model) -> Snapshots:
    if isinstance(model.space, MaskedGrid):
        maps, mask = np.asanyarray(given), model.space.mask
        if maps.shape[-mask.ndim :] == mask.shape:
            given = maps[..., mask]
    states = checks.integers("A state in the snapshots", given, 0, model.rule.states - 1)
    shape = model.space.shape
    lead = states.shape[: -len(shape)]
    if states.shape[len(lead) :] != shape or len(lead) not in (1, 2) or lead[-1] < 2:
        raise InputError(
            f"Snapshots are two or more states of shape {shape}, along time and optionally before "
            f"that replicates, not an array of shape {states.shape}."
        )
    return Snapshots(states.reshape(-1, lead[-1], model.space.size), times)
