"""Built-in models by name, and models from plain settings."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxca import initial, rules
from jaxca.errors import InputError, choice, first_line, spelling
from jaxca.model import Model
from jaxca.spaces import Grid


class Entry(NamedTuple):
    rule: type[rules.Rule]
    parameters: dict[str, Any]
    #: Settings that differ from `_DEFAULTS`.
    settings: dict[str, Any]


_DEFAULTS: dict[str, Any] = {
    "size": (64, 64),
    "neighborhood": "moore",
    "radius": 1,
    "boundary": "periodic",
    "outside": 0,
    "initial": "uniform",
}
_HALF = {"initial": "bernoulli:0.5"}
_SQUARE = {"neighborhood": "von-neumann"}

MODELS = {
    "life": Entry(rules.Life, {}, _HALF),
    "elementary": Entry(rules.Elementary, {"number": 110}, {"size": 256, **_HALF}),
    "voter": Entry(rules.Voter, {}, _SQUARE),
    "majority": Entry(rules.Majority, {}, {}),
    "threshold": Entry(rules.Threshold, {"count": 2}, {"initial": "bernoulli:0.05", **_SQUARE}),
    "glauber": Entry(rules.Glauber, {"beta": 0.44}, _HALF | _SQUARE),
    "nowak-may": Entry(
        rules.NowakMay,
        {"b": 1.9},
        {"size": (99, 99), "boundary": "open", "initial": "single-seed:0"},
    ),
    "two-agents": Entry(rules.Voter, {}, {"size": 2, "boundary": "open", "initial": [0, 1]}),
}


def split_name(text: str) -> tuple[str, str]:
    """A built-in model's name, and the value after any colon."""
    if re.match(r"\s*[bs][\d/]", text, re.IGNORECASE):
        return "life", text
    name, _, value = text.partition(":")
    return choice("model", name, MODELS), value


def build(described: dict[str, Any]) -> Model:
    """A model from `rule`, the keys of `_DEFAULTS`, and the rule's parameters."""
    name, value = split_name(described["rule"])
    entry = MODELS[name]
    accepted = list(inspect.signature(entry.rule.__init__).parameters)[1:]
    known = ["rule", *_DEFAULTS, *accepted]
    given = {choice(f"setting of {name}", key, known): item for key, item in described.items()}
    settings = _DEFAULTS | entry.settings | given

    parameters = {accepted[0]: literal(value)} if value else {}
    parameters |= {key: given[key] for key in accepted if key in given}
    # A threshold's fraction takes the place of its default count.
    defaults = {} if "fraction" in parameters else entry.parameters
    rule = entry.rule(**defaults | parameters)
    start = _start(settings["initial"])
    if isinstance(start, np.ndarray) and "size" not in given and start.ndim:
        settings["size"] = start.shape
    shape = _shape(settings["size"])
    geometry = (settings[key] for key in ("neighborhood", "radius", "boundary", "outside"))
    return Model(rule, Grid(shape, *geometry), start)


def literal(text: str) -> Any:
    """A whole number or a float if the text spells one, and else the text."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def _shape(size: Any) -> Any:
    if not isinstance(size, str):
        return size
    if not re.fullmatch(r"\s*\d+(\s*[x×*,]\s*\d+)*\s*", size, re.IGNORECASE):
        raise InputError(f"Cannot read the size {size!r}. Write the sides as in 64x64.")
    if re.search(r",\d{3}\b", size):
        raise InputError(f"The size {size!r} could be one side or two. Write 1024, or 128x128.")
    return [int(side) for side in re.findall(r"\d+", size)]


def _single_seed(state: int = 1) -> initial.Initial:
    # A lone 0 needs a background of ones to stand out from.
    return initial.SingleSeed(state, background=int(state == 0))


def _start(start: Any) -> Any:
    if not isinstance(start, str):
        return initial.Given(start).cells
    if start.lower().endswith(".npy"):
        try:
            return np.load(Path(start).expanduser())
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read the start {start}: {first_line(error)}") from error
    kinds: dict[str, Callable[..., initial.Initial]] = {
        "bernoulli": initial.Bernoulli,
        "count": initial.ExactCount,
        "single-seed": _single_seed,
        "uniform": initial.Uniform,
    }
    name, _, value = start.partition(":")
    kind = choice("start", name, kinds)
    if (kind, bool(value.strip())) in (("count", False), ("uniform", True)):
        form = "count:100" if kind == "count" else "uniform"
        raise InputError(f"Cannot read the start {spelling(start)!r}. Write it as in {form}.")
    return kinds[kind](literal(value)) if value.strip() else kinds[kind]()
