"""The model and the settings that a command line asks for."""

import importlib.util
import re
import sys
from pathlib import Path
from typing import Any

from jaxca import user_code
from jaxca.cli import catalog, study_file
from jaxca.errors import InputError, spelling, unknown
from jaxca.model import Model
from jaxca.rules.custom import FunctionRule

_MODEL_OPTIONS = ("size", "neighborhood", "radius", "boundary", "initial")
# Two ways to give a threshold, so one on the command line replaces the other in a file.
_EITHER = {"count", "fraction"}
_LISTS = ("schedule", "schedules", "observe")


def gather(options: dict[str, Any]) -> tuple[str, Model, dict[str, Any]]:
    """A name for output files, the model, and the settings. Options override a study file."""
    given = {key: value for key, value in options.items() if value not in (None, (), [])}
    for key in set(_LISTS) & set(given):
        given[key] = [
            part.strip() for item in given[key] for part in item.split(",") if part.strip()
        ]
        if not given[key]:
            raise InputError(f"--{key} is empty.")
    changes = {key: given[key] for key in _MODEL_OPTIONS if key in given}
    parameters = dict(map(_assignment, given.get("parameters", ())))
    source = options["model"]
    if "rule" in map(spelling, parameters):
        raise InputError("--set changes a rule's parameters. Name the rule itself as MODEL.")

    if script := re.fullmatch(r"(.+\.py)(?::(\w+))?", source, re.IGNORECASE):
        if changes:
            raise InputError(f"--{next(iter(changes))} cannot change a model from a Python file.")
        path = Path(script[1])
        return (
            path.stem,
            _from_script(
                path, script[2] or "model", {k: catalog.from_file(v) for k, v in parameters.items()}
            ),
            given,
        )
    if source.lower().endswith(".toml"):
        path = Path(source)
        described, stored = study_file.read(path)
        if given.keys() & {"claim", "tolerance"}:
            stored = {key: stored[key] for key in stored.keys() - {"claim", "tolerance"}}
        if parameters.keys() & _EITHER:
            described = {key: described[key] for key in described if key not in _EITHER}
        return path.stem, catalog.build(described | changes | parameters), stored | given
    model = catalog.build({"rule": source} | changes | parameters)
    return catalog.split_name(source)[0], model, given


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise InputError(f"--set takes NAME=VALUE, as in beta=0.4, not {text!r}.")
    return name.strip(), catalog.literal(value)


def _from_script(path: Path, name: str, parameters: dict[str, Any]) -> Model:
    """A Model in a Python file, or the one that a function there makes from the parameters."""
    specification = importlib.util.spec_from_file_location(f"_jaxca_{spelling(path.stem)}", path)
    if not path.is_file() or not specification or not specification.loader:
        raise InputError(f"There is no Python file {path}.")
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    # As when Python runs it, the file can import the modules beside it.
    sys.path.insert(0, str(path.resolve().parent))
    with user_code.explained(str(path)):
        specification.loader.exec_module(module)
        if not hasattr(module, name):
            models = [key for key, value in vars(module).items() if isinstance(value, Model)]
            if models:
                raise unknown(f"model in {path}", name, models)
            raise InputError(f"{path} defines no {name!r}. Add {name} = jaxca.Model(...).")
        model = getattr(module, name)
        if callable(model):
            model, parameters = model(**parameters), {}
    if not isinstance(model, Model):
        raise InputError(f"{path}:{name} gives a {type(model).__name__}, not a jaxca.Model.")
    if not parameters:
        return model
    if not isinstance(model.rule, FunctionRule):
        raise InputError(f"--set needs {path}:{name} to be a function that takes the parameters.")
    return Model(model.rule.with_parameters(**parameters), model.space, model.initial)
