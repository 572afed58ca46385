"""Results on disk. A file appears whole or not at all, and replaces another only on request."""

import json
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxca._support import checks
from jaxca.agents import snapshots
from jaxca.errors import InputError
from jaxca.simulation.simulator import KEPT_STATE

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_CELLS_PER_WRITE = 1 << 22


def save(
    result: "xr.Dataset | xr.DataArray", path: str | os.PathLike[str], overwrite: bool = False
) -> Path:
    """Write a result as netCDF (.nc) or as tidy CSV (.csv).

    CSV has no room for what the result records about the run, so that goes into NAME.csv.json. A
    table of agents or of links goes into NAME-agents.csv or NAME-links.csv.
    """
    import xarray as xr

    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "values")
    if not isinstance(result, xr.Dataset):
        raise InputError(
            f"save takes a Dataset, not {type(result).__name__}. A comparison has .save()."
        )
    target = check_target(path, overwrite)
    if "node" in result.variables and result["node"].dtype == object:
        # Neither format has tuples, or a column of mixed types.
        labels = np.array([str(label) for label in result["node"].values.ravel()], str)
        result = result.copy()
        result["node"] = result["node"].dims, labels.reshape(result["node"].shape)
    if target.suffix.lower() == ".csv":
        tables = {of: check_writable(own, overwrite) for of, own in beside(result, target).items()}
        rest = result.drop_dims([of.removesuffix("s") for of in tables])
        _check_one_table(rest)
        write_table(rest, target, overwrite)
        for of, own in tables.items():
            with new_file(own, overwrite) as partial:
                _inert(snapshots.table(result, of)).to_csv(partial, index=False, encoding="utf-8")
        write_json(result.attrs, _sidecar(target), overwrite)
    else:
        with new_file(target, overwrite) as partial:
            result.to_netcdf(partial, engine="h5netcdf")
    return target


def beside(result: "xr.Dataset", target: Path) -> dict[str, Path]:
    """The files that `save` writes beside this one, for any "agents" and "links"."""
    return {
        f"{dim}s": target.with_stem(f"{target.stem}-{dim}s")
        for dim in ("agent", "link")
        if target.suffix.lower() == ".csv" and f"{dim}_realization" in result and dim in result.dims
    }


def _check_one_table(result: "xr.Dataset") -> None:
    """Refuse runs whose rows would repeat, and so pass for more samples than they are."""
    if KEPT_STATE in result:
        raise InputError(
            f"A CSV file cannot hold the {KEPT_STATE} of the runs. Save them as .nc, or save "
            f"result.drop_vars({KEPT_STATE!r})."
        )
    if not {"realization", "time"} <= set(result.dims):
        return
    rows = set(result.dims) - _spread_over_columns(result)
    used = [rows & set(array.dims) for array in result.data_vars.values()]
    if used and max(used, key=len) != set.union(*used):
        own = sorted(map(str, set.union(*used) - {"realization", "time"}))
        raise InputError(
            f"These observables lie along different axes ({', '.join(own)}), so they do not make "
            "one table. Save them as .nc, or each in a CSV file of its own."
        )


def _spread_over_columns(result: "xr.Dataset") -> set[str]:
    """The axes of one value, as of counts or of a function's result."""
    return {
        "value",
        *(f"{name}_{axis}" for name, a in result.data_vars.items() for axis in range(a.ndim)),
    }


def check_target(path: str | os.PathLike[str], overwrite: bool) -> Path:
    """The path, if `save` could write a result there."""
    target = check_named(path, overwrite, ".nc", ".csv")
    if target.suffix.lower() == ".csv":
        check_writable(_sidecar(target), overwrite)
    return target


def check_named(path: str | os.PathLike[str], overwrite: bool, *suffixes: str) -> Path:
    """The path, if it has one of the suffixes and can be written."""
    if Path(path).suffix.lower() not in suffixes:
        endings = " or ".join(suffixes)
        raise InputError(f"Cannot tell the format of {path}: end the name with {endings}.")
    return check_writable(Path(path), overwrite)


def check_writable(path: Path, overwrite: bool) -> Path:
    path = path.expanduser()
    overwrite = checks.flag("overwrite", overwrite)
    if path.is_dir():
        raise InputError(f"{path} is a folder, where a file should go.")
    if path.exists() and not overwrite:
        raise _exists(path)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a folder that can be written to.")
    return path


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a temporary path, which becomes `path` once it has been written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            # Or a power cut could leave the new name on a file that has no content yet.
            os.fsync(file.fileno())
        try:
            # Creating the name is atomic, so of two writers only one gets it.
            if not overwrite:
                path.touch(exist_ok=False)
        except FileExistsError:
            raise _exists(path) from None
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_table(result: "xr.Dataset", path: Path, overwrite: bool) -> None:
    """One row for each combination of realization, time and site, and a column for each value."""
    own = _spread_over_columns(result)
    widest_first = sorted(result.data_vars.values(), key=lambda array: -array.ndim)
    rows = list(dict.fromkeys(str(d) for array in widest_first for d in array.dims if d not in own))
    columns = {}
    for name, array in result.data_vars.items():
        spread = [dim for dim in array.dims if dim not in rows]
        for index in np.ndindex(*(array.sizes[dim] for dim in spread)):
            picked = array.isel(dict(zip(spread, index, strict=True)), drop=True)
            labels = (array[dim].values[place] for dim, place in zip(spread, index, strict=True))
            columns["_".join(map(str, (name, *labels)))] = picked
    tidy = result.drop_dims(set(result.dims) - set(rows)).assign(columns)
    tidy = tidy.assign_coords({dim: tidy[dim].values for dim in rows})[list(columns)]

    with (
        new_file(path, overwrite) as partial,
        partial.open("w", encoding="utf-8", newline="") as out,
    ):
        for number, piece in enumerate(_pieces(tidy, rows)):
            frame = (
                piece.to_dataframe(rows).reset_index() if rows else piece.to_pandas().to_frame().T
            )
            _inert(frame).to_csv(out, header=number == 0, index=False)


def _inert(frame: "pd.DataFrame") -> "pd.DataFrame":
    """With no text that a spreadsheet would run."""
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].map(_as_text)
    return frame.rename(columns=_as_text)


def _pieces(table: "xr.Dataset", dims: list[str]) -> Iterator["xr.Dataset"]:
    """Consecutive parts of a table, each small enough to hold as a data frame."""
    cells = math.prod(table.sizes.values()) * (len(table.variables))
    if cells <= _CELLS_PER_WRITE or not dims:
        yield table
        return
    length = table.sizes[dims[0]]
    stride = max(1, length * _CELLS_PER_WRITE // cells)
    for start in range(0, length, stride):
        yield from _pieces(table.isel({dims[0]: slice(start, start + stride)}), dims[1:])


def write_figure(figure: "Figure", path: Path, overwrite: bool) -> None:
    with new_file(path, overwrite) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)


def write_json(content: object, path: Path, overwrite: bool) -> None:
    with new_file(path, overwrite) as partial:
        partial.write_text(to_json(content) + "\n", encoding="utf-8")


def to_json(content: object) -> str:
    """Strict JSON, with null for NaN and infinity."""
    lenient = json.dumps(content, default=lambda value: value.tolist())
    return json.dumps(json.loads(lenient, parse_constant=lambda _: None), indent=2)


def _as_text(value: object) -> object:
    # A spreadsheet would run a cell that starts with one of these as a formula.
    risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if risky else value


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


class NameTakenError(InputError):
    """There is a file of that name already."""


def _exists(path: Path) -> NameTakenError:
    return NameTakenError(f"{path} already exists. Choose another name, or ask to overwrite it.")
