"""Built-in models by name, and models from plain settings."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxca import initial, rules
from jaxca._support import checks
from jaxca.cli import networks
from jaxca.errors import InputError, choice, first_line, spelling
from jaxca.io.patterns.files import read_drawing, read_pattern
from jaxca.io.patterns.pattern import placed
from jaxca.model import Model
from jaxca.parameters import PerSite, Series
from jaxca.rules import notation
from jaxca.spaces import Graph, Grid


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
FILE = re.compile(
    r"(?P<path>.+\.(?P<suffix>csv|tsv|txt|dat|npy))(?::(?!time=)(?P<column>.+?))?"
    r"(?::time=(?P<time>.+))?",
    re.IGNORECASE,
)
PATTERN = re.compile(r".+\.(?:rle|cells|life?|l|txt|mcl?|zip)(?:\.gz)?", re.IGNORECASE)
IMAGE = re.compile(r".+\.(?:png|npy)", re.IGNORECASE)
# Two ways to give one parameter.
_ALTERNATIVES = ({"count", "fraction"}, {"infection", "transmission"})
_HALF = {"initial": "bernoulli:0.5"}
_SQUARE = {"neighborhood": "von-neumann"}

MODELS = {
    "life": Entry(rules.Life, {}, _HALF),
    "generations": Entry(rules.Generations, {}, _HALF),
    "isotropic": Entry(rules.Isotropic, {"text": "B2-a/S12"}, _HALF),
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
    "fermi": Entry(rules.Fermi, {"b": 1.4}, _HALF),
    "noisy-life": Entry(rules.NoisyLife, {"noise": 0.01}, _HALF),
    "two-agents": Entry(rules.Voter, {}, {"size": 2, "boundary": "open", "initial": [0, 1]}),
    "contact": Entry(rules.Contact, {"infection": 2.0}, _HALF | _SQUARE),
    "sir": Entry(rules.SIR, {"infection": 6.0}, {"initial": "bernoulli:0.99,0.01,0", **_SQUARE}),
    "forest-fire": Entry(rules.ForestFire, {"growth": 0.05, "lightning": 1e-4}, _HALF | _SQUARE),
    "domany-kinzel": Entry(rules.DomanyKinzel, {"p1": 0.75, "p2": 0.75}, {"size": 256, **_HALF}),
    "exclusion": Entry(rules.Exclusion, {"hop": 0.5}, {"size": 256, "initial": "bernoulli:0.25"}),
    "kawasaki": Entry(rules.Kawasaki, {"beta": 0.6}, {"size": (32, 32), **_HALF, **_SQUARE}),
    "schelling": Entry(rules.Schelling, {}, {"size": (16, 16)}),
    "sandpile": Entry(
        rules.Sandpile, {}, {"size": (8, 8), "boundary": "open", "initial": 4, **_SQUARE}
    ),
    "competition": Entry(
        rules.Competition, {}, {"size": 3, "boundary": "open", "initial": [1, 0, 2]}
    ),
    "queue": Entry(rules.Queue, {"arrival": 0.5}, {"size": 1, "boundary": "open", "initial": 0}),
}


def name_of(text: str) -> str:
    """A name for the output files of a model."""
    return "life" if notation.is_notation(text) else choice("model", text.partition(":")[0], MODELS)


def build(described: dict[str, Any]) -> Model:
    """A model from `rule`, the keys of `_DEFAULTS`, and the rule's parameters."""
    name, value = name_of(described["rule"]), described["rule"].partition(":")[2]
    text = (
        described["rule"] if notation.is_notation(described["rule"]) else value * (name == "life")
    )
    if text:
        return _from_notation(rules.parse(text), described)
    entry = MODELS[name]
    accepted = list(inspect.signature(entry.rule.__init__).parameters)[1:]
    known = ["rule", *_DEFAULTS, *networks.KEYS, *accepted]
    given = {choice(f"setting of {name}", key, known): item for key, item in described.items()}
    settings = _DEFAULTS | entry.settings | given

    parameters = {accepted[0]: literal(value)} if value else {}
    for key in parameters.keys() & given.keys():
        raise InputError(
            f"{key} is given twice: after the colon in {described['rule']!r}, and by name."
        )
    parameters |= {key: given[key] for key in accepted if key in given}
    graph = networks.graph_of(given)
    parameters = {key: networks.by_label(from_file(v), graph) for key, v in parameters.items()}
    defaults = without_alternatives(entry.parameters, parameters)
    rule = entry.rule(**defaults | parameters)
    if isinstance(rule, rules.Schelling) and "initial" not in given:
        settings["initial"] = "bernoulli:0.1" + f",{0.9 / rule.groups}" * rule.groups
    return _assembled(rule, settings, graph, sized="size" in given)


def without_alternatives(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Some settings, without those whose place one of the later settings takes."""
    replaced = {key for keys in _ALTERNATIVES if keys & later.keys() for key in keys}
    return {key: value for key, value in earlier.items() if key not in replaced}


def from_pattern(described: dict[str, Any], time: float) -> Model:
    """A model from `pattern`, with any other `rule`, and a `size` or the `room` around it."""
    keys = ("pattern", "rule", "size", "boundary", "room")
    given = {choice("setting of a pattern", key, keys): item for key, item in described.items()}
    pattern = read_pattern(given["pattern"], given.get("rule"))
    return pattern.model(
        checks.sides(given.get("size")), given.get("boundary"), time=time, room=given.get("room")
    )


def _from_notation(known: notation.Notation, described: dict[str, Any]) -> Model:
    given = {
        choice(
            f"setting of {known.rule.describe()}", key, ["rule", *_DEFAULTS, *networks.KEYS]
        ): item
        for key, item in described.items()
    }
    own = {
        "neighborhood": known.neighborhood,
        "radius": known.radius,
        "size": 256 if known.dimensions == 1 else (64, 64),
    }
    own |= {"initial": "bernoulli:0.5", "boundary": known.boundary or "periodic"}
    if bounded := any(known.sides):
        own["size"] = [side or 64 for side in known.sides]
    graph = networks.graph_of(given)
    return _assembled(known.rule, _DEFAULTS | own | given, graph, sized=bounded or "size" in given)


def _assembled(
    rule: rules.Rule, settings: dict[str, Any], graph: Graph | None, sized: bool
) -> Model:
    start = _start(settings["initial"], graph)
    if graph is not None:
        return Model(rule, graph, start)
    if isinstance(start, np.ndarray) and start.ndim:
        is_pattern = PATTERN.fullmatch(str(settings["initial"]))
        if is_pattern:
            sides = tuple(np.atleast_1d(checks.sides(settings["size"])).tolist())
            start = placed(start[-1] if len(sides) == 1 else start, sides)
        elif not sized:
            settings["size"] = start.shape
    geometry = (settings[key] for key in ("neighborhood", "radius", "boundary", "outside"))
    return Model(rule, Grid(checks.sides(settings["size"]), *geometry), start)


def literal(text: str) -> Any:
    """A whole number, a float or a truth value if the text spells one, and else the text."""
    if spelling(text) in ("true", "false"):
        return spelling(text) == "true"
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text.strip()


def from_file(value: Any) -> Any:
    """A series for FILE.csv[:COLUMN][:time=HEADING], and a per-site parameter for FILE.npy."""
    match = FILE.fullmatch(value) if isinstance(value, str) else None
    if not match:
        return value
    if match["suffix"].lower() == "npy":
        return PerSite(_array(value))
    return Series.from_csv(match["path"], match["column"], time=match["time"])


def _array(path: str) -> np.ndarray:
    try:
        return np.load(Path(path).expanduser())
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _single_seed(state: int = 1) -> initial.Initial:
    # A lone 0 needs a background of ones to stand out from.
    return initial.SingleSeed(state, background=int(state == 0))


def _start(start: Any, graph: Graph | None) -> Any:
    if networks.names_nodes(start):
        return networks.start_at_nodes(start, graph)
    if isinstance(start, dict):
        return initial.Given(networks.by_label(start, graph))
    if not isinstance(start, str):
        return initial.Given(start).cells
    if start.lower().endswith((".npy", ".png")) or PATTERN.fullmatch(start):
        return read_drawing(start).cells
    if start.strip().isdigit():
        return int(start)
    kinds: dict[str, Callable[..., initial.Initial]] = {
        "bernoulli": initial.Bernoulli,
        "count": initial.ExactCount,
        "single-seed": _single_seed,
        "uniform": initial.Uniform,
    }
    name, colon, text = start.partition(":")
    kind = choice("start", name, kinds)
    values = [literal(part) for part in text.split(",")] if colon else []
    most = {"uniform": 0, "single-seed": 1}.get(kind, len(values))
    if "" in values or len(values) > most or (kind == "count" and not values):
        raise InputError(
            f"Cannot read the start {start!r}. Write it as in bernoulli:0.5 or count:100."
        )
    return kinds[kind](values) if len(values) > 1 else kinds[kind](*values)
