"""The model and the settings that a command line asks for."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxca._support import user_code
from jaxca.cli import builders, catalog, networks, own_parts, record_times, study_file
from jaxca.cli.options import Options
from jaxca.errors import InputError, choice, spelling, unknown
from jaxca.io.patterns.files import read_drawing
from jaxca.model import Model
from jaxca.observables.names import Source
from jaxca.schedules import Schedule
from jaxca.simulation.kinds import AnyModel, is_model, kind_of
from jaxca.simulation.schedule_lists import with_delays
from jaxca.spaces.labels import replaced

_MODEL_OPTIONS = ("size", "neighborhood", "radius", "boundary", "mask", "initial", "graph")
_LISTS = ("schedule", "schedules", "observe")
# An option for one of these replaces all of them in a study file.
_ALTERNATIVES = ({"claim", "tolerance"}, {"stop_at_absorption", "stop_when"})


class CommandRequest:
    """What MODEL and the options ask for. Options override a study file."""

    def __init__(self, options: Options) -> None:
        given: dict[str, Any] = {
            key: value for key, value in options.items() if value not in (None, (), [])
        }
        for key in set(_LISTS) & set(given):
            parts = (part.strip() for item in given[key] for part in item.split(","))
            given[key] = list(filter(None, parts))
            if not given[key]:
                raise InputError(f"--{key} is empty.")
        if "times" in given:
            given["times"] = record_times.parse(given["times"])
        parameters = dict(map(_assignment, given.get("parameters", ())))
        if "rule" in map(spelling, parameters) and not catalog.PATTERN.fullmatch(options["model"]):
            raise InputError("--set changes a rule's parameters. Name the rule itself as MODEL.")
        source = options["model"]
        stored: dict[str, Any] = {}
        is_pattern = catalog.PATTERN.fullmatch(source) or catalog.IMAGE.fullmatch(source)
        described: dict[str, Any] = {"pattern" if is_pattern else "rule": source}
        if source.lower().endswith(".toml"):
            described, stored = study_file.read(Path(source))
            for alternatives in (keys for keys in _ALTERNATIVES if keys & given.keys()):
                stored = {key: stored[key] for key in stored.keys() - alternatives}
            described = catalog.without_alternatives(described, parameters)
        changes = {key: given[key] for key in (*_MODEL_OPTIONS, *networks.KEYS) if key in given}
        self.settings: dict[str, Any] = record_times.merged(stored, given)
        self._title = described.pop("name", None)
        self._described: dict[str, Any] = described | changes | parameters
        #: The keys that --set and the like give.
        self.overridden = {spelling(key).replace("-", "_") for key in changes | parameters}
        self._modules: dict[Path, ModuleType] = {}
        #: The settings that a pattern implies, and that nobody gave.
        self.implied: set[str] = set()
        #: For naming output files.
        self.name = Path(re.sub(r":\w+$", "", source)).stem
        if "pattern" in described:
            self.name = self.name.split(".")[0]
            self._count_cells()
        elif not study_file.SCRIPT.fullmatch(source) and not source.lower().endswith(".toml"):
            self.name = catalog.name_of(source)

    def model(self, **changes: object) -> AnyModel:
        """The model, with other values for some keys of [model]."""
        kept = {
            k: v for k, v in self._described.items() if spelling(k) not in map(spelling, changes)
        }
        described = kept | changes
        # What a model's file prints must not get into the JSON.
        with contextlib.redirect_stdout(sys.stderr):
            if "pattern" in described:
                model = catalog.from_pattern(described, self.settings.get("time", 100))
            elif study_file.SCRIPT.fullmatch(source := str(described.pop("rule"))):
                model = _from_script(source, self._script(source), described)
            else:
                model = catalog.build({"rule": source} | described)
        if not isinstance(model, Model):
            return replaced(model, name=self._title) if self._title else model
        return Model(model.rule, model.space, model.initial, self._title or model.name)

    @property
    def built_in(self) -> str | None:
        """The model's name, if it is one of `builders.BUILDERS`."""
        name = spelling(self._described.get("rule", ""))
        return name if name in builders.BUILDERS else None

    @property
    def is_script(self) -> bool:
        return bool(study_file.SCRIPT.fullmatch(self._described.get("rule", "")))

    @property
    def function(self) -> Callable[..., object] | None:
        """The user's function that makes the model, if there is one."""
        made = self._script(self._described["rule"]) if self.is_script else None
        return made if callable(made) else None

    def _module(self, path: Path) -> ModuleType:
        """Each file runs once, even if it holds both the model and some schedules."""
        if path.resolve() not in self._modules:
            self._modules[path.resolve()] = _imported(path)
        return self._modules[path.resolve()]

    def _script(self, source: str) -> object:
        path, name = study_file.SCRIPT.fullmatch(source).groups("model")  # type: ignore[union-attr]
        module = self._module(Path(path))
        if hasattr(module, name):
            return getattr(module, name)
        if models := [key for key, value in vars(module).items() if is_model(value)]:
            raise unknown(f"model in {path}", name, models)
        raise InputError(f"{path} defines no {name!r}. Add {name} = jaxca.Model(...).")

    def _count_cells(self) -> None:
        """A pattern's density would say more about the room around it than about the pattern."""
        if not self.settings.keys() & {"observe", "claim"}:
            cells = np.count_nonzero(read_drawing(self._described["pattern"]).cells)
            usual = {"observe": ["population"], "tolerance": max(0.5, cells / 100)}
            self.implied = usual.keys() - self.settings.keys()
            self.settings = usual | self.settings

    def one_model(self) -> AnyModel:
        """An axis of [sweep] must have been given one value, by --set or the like."""
        settled = {"schedule", *self.overridden}
        varied = [axis for axis in self.settings.get("axes", {}) if axis not in settled]
        if "points" in self.settings:
            varied.append("points")
        if varied:
            raise InputError(
                f"[sweep] varies {varied[0]}, but only sweep takes several values of it."
            )
        return self.model()

    def refuse_options_for(self, axes: Collection[str]) -> None:
        """A study that varies these would ignore an option that gives one of them a value."""
        if both := self.overridden.intersection(axes):
            raise InputError(f"{min(both)} is an axis of [sweep], so an option cannot set it.")
        if "initial" in self.overridden and "initial_density" in axes:
            raise InputError(
                "initial_density is an axis of [sweep], so an option cannot set the start."
            )

    def schedule(self, name: str) -> str | Schedule:
        """The schedule in `file.py:name`. Any other name stays as it is."""
        if not (reference := own_parts.parse(name, "schedule")):
            return name
        return own_parts.schedule(self._module(Path(reference.path).expanduser()), reference)

    def _observable(self, name: str) -> str | dict[str, Source]:
        """The observable in `file.py:name`, under that name. Any other name stays as it is."""
        if not (reference := own_parts.parse(name, "observable")):
            return name
        module = self._module(Path(reference.path).expanduser())
        return {reference.name: own_parts.observable(module, reference)}

    def schedules(self, named: Iterable[str]) -> list[str | Schedule]:
        """With any delays."""
        delays = [self.settings.get(f"{kind}_delay", 0) for kind in ("observation", "execution")]
        return [with_delays(schedule, delays) for schedule in map(self.schedule, named)]

    @property
    def swept(self) -> list[str] | None:
        return self.settings.get("axes", {}).get("schedule")

    def arguments(self, *names: str) -> dict[str, Any]:
        """The settings that every run takes, and those named."""
        wanted = ("time", "seed", "observe", "every", *names)
        given = {name: self.settings[name] for name in wanted if name in self.settings}
        if isinstance(given.get("observe"), list):
            given["observe"] = list(map(self._observable, given["observe"]))
        if reference := own_parts.parse(given.get("stop_when", ""), "stop_when"):
            module = self._module(Path(reference.path).expanduser())
            given["stop_when"] = own_parts.observable(module, reference)
        return {"time": 100, "seed": 0} | given


def _assignment(text: str) -> tuple[str, object]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise InputError(f"--set takes NAME=VALUE, as in beta=0.4, not {text!r}.")
    return name.strip(), catalog.literal(value)


def _imported(path: Path) -> ModuleType:
    specification = importlib.util.spec_from_file_location(f"_jaxca_{spelling(path.stem)}", path)
    if not path.is_file() or not specification or not specification.loader:
        raise InputError(f"There is no Python file {path}.")
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    # As when Python runs it, the file can import the modules beside it.
    sys.path.insert(0, str(path.resolve().parent))
    with user_code.explained(str(path)), contextlib.redirect_stdout(sys.stderr):
        specification.loader.exec_module(module)
    return module


def _may_hold_anything(value: object) -> bool:
    """Whether it is a text file with no column named, which a model function reads for itself."""
    return str(value).lower().endswith((".tsv", ".txt", ".dat", ".asc", ".asc.gz"))


def _from_script(source: str, model: object, described: dict[str, object]) -> AnyModel:
    """From a model of any kind, or from a function of the parameters."""
    parameters = dict(described)
    for key, value in described.items():
        # A function gets the path of a graph, even if that is a CSV file.
        if key not in ("graph", "mask") and not (callable(model) and _may_hold_anything(value)):
            parameters[key] = catalog.from_file(value)
    if callable(model):
        with user_code.explained(source):
            model = model(**parameters)
        parameters = {}
    if not is_model(model):
        raise InputError(
            f"{source} gives a {type(model).__name__}, not a jaxca.Model, AgentModel or ODE."
        )
    if not isinstance(model, Model):
        kind = kind_of(model)
        known = list(kind.parameters())
        builders.refuse_lattice_keys(source, parameters, known)
        for key in parameters:
            # The keys of a study file have lost their letter case.
            if len(alike := [name for name in known if spelling(name) == spelling(key)]) > 1:
                raise InputError(f"{key} could mean {' or '.join(alike)}. Rename one of them.")
        spelt = {
            choice("parameter", key, known or ["none"]): catalog.without_sites(value)
            for key, value in parameters.items()
        }
        return kind.varied(spelt) if spelt else model
    if fixed := parameters.keys() & set(_MODEL_OPTIONS):
        raise InputError(f"--{min(fixed)} cannot change a model from a Python file.")
    rule = model.rule.with_parameters(**parameters) if parameters else model.rule
    return Model(rule, model.space, model.initial, model.name)
