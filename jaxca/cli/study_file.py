"""Study files: TOML with [model], [run], [compare], [sweep], [calibrate], [odd]."""

import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from jaxca.cli import record_times
from jaxca.cli.calibrate_table import CalibrateTable
from jaxca.cli.catalog import BNET, FILE, IMAGE, PATTERN
from jaxca.cli.networks import names_nodes
from jaxca.cli.spaces import RASTER
from jaxca.errors import InputError, choice, reworded, spelling
from jaxca.io.patterns.named_rules import RULE_FILE

_Value = TypeVar("_Value")
_Names = Annotated[
    list[str], pydantic.BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class _Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)


class _Run(_Table):
    schedule: _Names | None = None
    time: float | None = None
    realizations: int | None = None
    seed: int | None = None
    observe: _Names | None = None
    every: float | None = None
    times: object = None
    observation_delay: float | None = None
    execution_delay: float | None = None
    stop_at_absorption: bool | None = None
    stop_when: str | None = None
    engine: str | None = None
    batch_size: int | None = None


class _Compare(_Table):
    schedules: _Names | None = None
    initials: int | None = None
    orders: int | None = None
    noises: int | None = None
    tolerance: float | None = None
    claim: str | None = None
    mean_field: bool | dict[str, bool] | None = None


class _Sweep(_Table):
    """The keys of [sweep] that are not axes."""

    design: str | None = None
    samples: int | None = None
    points: list[dict[str, object]] | None = None
    random_numbers: str | None = None
    keep: str | None = None
    orders: int | None = None
    noises: int | None = None
    checkpoint_seconds: float | None = None
    chunk_runs: int | None = None


_TABLES: dict[str, type[pydantic.BaseModel]] = {
    "calibrate": CalibrateTable,
    "run": _Run,
    "compare": _Compare,
    "sweep": _Sweep,
}
RUN_KEYS = tuple(_Run.model_fields)
SCRIPT = re.compile(r"(.+\.py)(?::(\w+))?", re.IGNORECASE)
#: A schedule or an observable. Values for a class or a function may follow: file.py:Groups:3.
PART_SCRIPT = re.compile(r"(.+\.py)(:.*)?", re.IGNORECASE)


def read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The [model] table, and the settings of the other tables."""
    try:
        return _interpret(tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    except InputError as error:
        raise reworded(error, f"{path}: {error}") from error


def _interpret(content: dict[str, Any], folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    tables = _respelt(content, "table", ["model", *_TABLES, "odd"])
    for name, values in tables.items():
        if not isinstance(values, dict):
            raise InputError(f"{name} must be a table, headed [{name}].")
    model = tables.pop("model", {})
    model = _respelt(model, "key", [key.lower() for key in model])
    if not isinstance(model.get("rule", model.get("pattern")), str):
        raise InputError('The table [model] needs a rule or a pattern, as in rule = "life".')
    model = {key: v if key == "name" else _located(v, folder, key) for key, v in model.items()}
    settings: dict[str, Any] = {"answers": tables.pop("odd", {})}
    if "sweep" in tables:
        axes = _snake_case(tables["sweep"])
        tables["sweep"] = {key: axes.pop(key) for key in _Sweep.model_fields if key in axes}
        settings["axes"] = {key: _axis(key, values, folder) for key, values in axes.items()}
    for name, values in tables.items():
        keys = list(_TABLES[name].model_fields)
        try:
            table = _TABLES[name].model_validate(_respelt(values, f"key in [{name}]", keys))
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            raise InputError(
                f"[{name}] {fault['loc'][0]} = {fault['input']!r}: {fault['msg'].lower()}."
            ) from error
        given = table.model_dump(exclude_none=True)
        if "times" in given:
            given["times"] = record_times.parse(given["times"])
        for key in given.keys() & {"schedule", "schedules"}:
            given[key] = _located(given[key], folder, "schedule")
        for key in given.keys() & {"observe", "stop_when"}:
            given[key] = _located(given[key], folder, key)
        if name == "sweep":
            # The split of a sweep is its own, and does not change the design of [compare].
            settings["split"] = {key: given.pop(key) for key in given.keys() & {"orders", "noises"}}
        if name == "calibrate":
            data = (
                {"data": str(folder / Path(given["data"]).expanduser())} if "data" in given else {}
            )
            given = {"calibrate": given | data}
        settings |= given
    if "points" in settings:
        settings["points"] = [_located(_snake_case(point), folder) for point in settings["points"]]
    return model, settings


def _axis(name: str, values: object, folder: Path) -> object:
    if isinstance(values, dict) and "start" not in map(spelling, values):
        raise InputError(f"The range of {name} needs a start and a stop, not {', '.join(values)}.")
    if isinstance(values, list | dict):
        return _located(values, folder, name)
    # One value is more likely a misspelt setting than an axis.
    if name != "schedule" and (near := get_close_matches(name, _Sweep.model_fields, 1, 0.75)):
        raise InputError(f"Unknown key in [sweep] {name!r}. Did you mean {near[0]!r}?")
    return [_located(values, folder, name)]


class _Located(str):
    """A path from the study file's folder. Its `label` is the path as typed."""

    label: str

    def __new__(cls, typed: str, folder: Path) -> "_Located":
        located = super().__new__(cls, folder / Path(typed).expanduser())
        located.label = typed
        return located


def _located(value: object, folder: Path, name: str = "") -> object:
    """With paths taken from the study file's folder. `name` is the key of the value."""
    if isinstance(value, list):
        return [_located(item, folder, name) for item in value]
    if isinstance(value, dict):
        return {key: _located(item, folder, name or key) for key, item in value.items()}
    if not isinstance(value, str) or names_nodes(value):
        return value
    if name in ("schedule", "observe", "stop_when") and PART_SCRIPT.fullmatch(value):
        return _Located(value, folder)
    # The file of a graph may have any name.
    kinds = (BNET, FILE, IMAGE, PATTERN, RASTER, RULE_FILE, SCRIPT)
    names_file = spelling(name) in ("graph", "mask", "rule-folder")
    is_path = names_file or any(kind.fullmatch(value) for kind in kinds)
    return _Located(value, folder) if is_path else value


def _snake_case(values: dict[str, _Value]) -> dict[str, _Value]:
    return _respelt(values, "key", [spelling(key).replace("-", "_") for key in values])


def _respelt(values: dict[str, _Value], kind: str, names: list[str]) -> dict[str, _Value]:
    """The same mapping, with its keys spelt as in `names`."""
    respelt = {}
    for key, value in values.items():
        name = choice(kind, key, names)
        if name in respelt:
            raise InputError(f"The {kind} {name!r} is given twice.")
        respelt[name] = value
    return respelt
