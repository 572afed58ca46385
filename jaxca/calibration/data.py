"""Observed data in one of three forms: series of observables, snapshots, or a log of events."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from jaxca import checks, csv_file, observables
from jaxca.errors import InputError, first_line, spelling
from jaxca.model import Model
from jaxca.observables import Observable
from jaxca.simulation.log_file import read_log
from jaxca.simulation.replay import Log

_REPLICATES = ("replicate", "realization", "run", "rep")


class Curves(NamedTuple):
    times: np.ndarray
    #: Along (replicate, time, column), with NaN for gaps.
    values: np.ndarray
    #: For each column by name: its observable, and which of that one's numbers it is.
    columns: dict[str, tuple[Observable, int]]


class Snapshots(NamedTuple):
    #: Along (replicate, time, site).
    states: np.ndarray
    times: np.ndarray | None


def read(data: Any, model: Model, columns: Mapping[str, Any] | None) -> Curves | Snapshots | Log:
    if isinstance(data, str | PathLike):
        path = Path(data).expanduser()
        if path.suffix.lower() not in (".nc", ".npy"):
            return _from_csv(path, model, columns)
        try:
            is_array = path.suffix.lower() == ".npy"
            data = np.load(path) if is_array else xr.load_dataset(path)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path}: {first_line(error)}") from error
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name=data.name or model.rule.headline)
    if isinstance(data, Mapping | pd.DataFrame) and "site" in data:
        return read_log(data, model)
    if isinstance(data, xr.Dataset):
        return _from_dataset(data, model, columns)
    if isinstance(data, Mapping | pd.DataFrame):
        try:
            table = pd.DataFrame(data)
        except ValueError as error:
            raise InputError(f"The data do not make a table: {first_line(error)}") from error
        return _curves(table.reset_index() if any(table.index.names) else table, model, columns)
    if isinstance(data, list | tuple) and any(hasattr(part, "keys") for part in data):
        raise InputError(
            "The data must be one table or Dataset. Join replicates along 'replicate'."
        )
    return _snapshots(data, None, model)


def _from_csv(path: Path, model: Model, columns: Any) -> Curves | Log:
    with csv_file.opened(path, "time", "time,density") as sheet:
        if not sheet.heading("site"):
            time, replicate = str(sheet.heading("time")), sheet.heading(*_REPLICATES)
            others = [name for name in sheet.names if name not in (time, replicate)]
            if columns is None:
                others = sheet.holding_numbers(others)
            else:
                others = [found for name in columns if (found := sheet.heading(name))]
            numbers = sheet.numbers([time, *others], gaps=others)
            table = pd.DataFrame(
                dict(zip(["time", *map(csv_file.bare, others)], numbers, strict=True))
            )
            if replicate:
                # A spreadsheet may name a replicate only on its first row.
                named = sheet.rows[replicate].str.lower()
                table["replicate"] = named.mask(named == "").ffill().to_numpy()
            return _curves(table, model, columns)
    return read_log(path, model)


def _from_dataset(data: xr.Dataset, model: Model, columns: Any) -> Curves | Snapshots:
    if "time" not in data.dims:
        raise InputError(f"The data need a dimension 'time', but have {list(data.dims)}.")
    outer = [dim for dim in data.dims if dim in _REPLICATES][:1]
    if "state" in data and columns is None:
        times = data["time"].values if "time" in data.coords else None
        return _snapshots(data["state"].transpose(*outer, "time", ...).values, times, model)
    if "time" not in data.coords:
        raise InputError("The data need a coordinate 'time'.")
    flat: dict[str, xr.DataArray] = {}
    for name, array in data.data_vars.items():
        own = [dim for dim in array.dims if dim not in (*outer, "time")]
        if "time" in array.dims and len(own) == 1:
            flat |= {
                f"{name}_{n}": array.isel({own[0]: n}, drop=True)
                for n in range(array.sizes[own[0]])
            }
        elif "time" in array.dims and not own:
            flat[str(name)] = array
    table = xr.Dataset(flat).reset_coords(drop=True).to_dataframe().reset_index()
    return _curves(table, model, columns)


def _curves(table: pd.DataFrame, model: Model, wanted: Mapping[str, Any] | None) -> Curves:
    table = table.rename(columns=_key)
    if "time" not in table:
        raise InputError(f"The data need a column 'time', but have {list(table)}.")
    keys = [name for name in _REPLICATES if name in table][:1]
    if wanted is None:
        # A column of remarks holds no data.
        others = table.drop(columns=["time", *keys]).select_dtypes(exclude=["datetime", "bool"])
        numeric = [
            name
            for name, column in others.items()
            if pd.to_numeric(column, errors="coerce").notna().any()
        ]
        wanted = {name.replace("-", "_"): name.replace("-", "_") for name in numeric}
    columns = {name: _column(name, source, model) for name, source in wanted.items()}
    for name in (name for name in columns if _key(name) not in table):
        raise InputError(f"The data have no column {name!r}.")
    times, when = np.unique(
        checks.numbers("A time in the data", table["time"], 0), return_inverse=True
    )
    # With no names for them, rows that share a time are replicates in their order.
    which = (
        pd.factorize(table[keys[0]], use_na_sentinel=False)[0]
        if keys
        else table.groupby("time").cumcount()
    )
    for row in np.flatnonzero(pd.DataFrame({"a": np.asarray(which), "b": when}).duplicated())[:1]:
        raise InputError(f"The time {times[when[row]]:g} comes twice in one replicate.")
    given = np.array([_numbers(name, table[_key(name)]) for name in columns]).T
    if np.isinf(given).any() or np.isnan(given).all():
        raise InputError("The data hold no numbers to fit, or one that is infinite.")
    values = np.full((np.max(which) + 1, len(times), len(columns)), np.nan)
    values[which, when] = given
    for (name, (item, _)), column in zip(columns.items(), given.T, strict=True):
        counts = isinstance(item, observables.Counts | observables.Population)
        low, high = (0, model.space.size) if counts else item.limits or (-np.inf, np.inf)
        # Noise may carry a measured share a little outside, but not to 50.
        for value in column[(column < low - high / 2) | (column > high * 1.5)][:1]:
            raise InputError(f"{name} goes from {low} to {high}, but the data reach {value:g}.")
    return Curves(times, values, columns)


def _key(heading: Any) -> str:
    return spelling(csv_file.bare(str(heading)))


def _numbers(name: str, column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce")
    gaps = column.isna() | column.astype(str).str.strip().str.lower().isin(csv_file.GAPS)
    for text in column[numbers.isna() & ~gaps].head(1):
        raise InputError(f"{text!r} under {name} is not a plain number.")
    return numbers.to_numpy(float, na_value=np.nan)


def _column(name: str, source: Any, model: Model) -> tuple[Observable, int]:
    parts = re.fullmatch(r"(.+?)[-_ ](\d+)", source) if isinstance(source, str) else None
    try:
        (item,) = observables.resolve({"column": parts[1] if parts else source}, model).values()
    except InputError as error:
        raise InputError(
            f"For the column {name}: {error} With columns= you say which to fit."
        ) from error
    count = int(np.prod(item.shape(model)))
    if (count > 1) != bool(parts) or (parts and int(parts[2]) >= count):
        raise InputError(
            f"The column {name} must be one number, but its observable has {count}. Of several, "
            "name one as in counts_1."
        )
    return item, int(parts[2]) if parts else 0


def _snapshots(states: Any, times: np.ndarray | None, model: Model) -> Snapshots:
    states, shape = (
        checks.integers("A state in the snapshots", states, 0, model.rule.states - 1),
        model.space.shape,
    )
    lead = states.shape[: -len(shape)]
    if states.shape[len(lead) :] != shape or len(lead) not in (1, 2) or lead[-1] < 2:
        raise InputError(
            f"Snapshots are two or more states of shape {shape}, along time and optionally before "
            f"that replicates, not an array of shape {states.shape}."
        )
    return Snapshots(states.reshape(-1, lead[-1], model.space.size), times)
