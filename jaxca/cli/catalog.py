"""Built-in models by name, and models from plain settings."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxca import initial, rules
from jaxca._support import checks
from jaxca._support.arguments import literal as literal
from jaxca.cli import builders, networks, spaces
from jaxca.errors import InputError, choice, first_line
from jaxca.io.bnet import read_bnet
from jaxca.io.patterns import named_rules
from jaxca.io.patterns.files import read_drawing, read_pattern
from jaxca.io.patterns.pattern import placed
from jaxca.io.raster import read_raster
from jaxca.model import Model
from jaxca.parameters import PerSite, Series
from jaxca.rules import notation
from jaxca.rules.preset import Preset
from jaxca.simulation.kinds import AnyModel
from jaxca.spaces import Graph, grid_of


class Entry(NamedTuple):
    rule: type[rules.Rule]
    preset: Preset


def _built_in_models() -> dict[str, Entry]:
    classes = [kind for kind in vars(rules).values() if hasattr(kind, "presets")]
    entries = {preset.name: Entry(kind, preset) for kind in classes for preset in kind.presets}
    return dict(sorted(entries.items()))


def _grid_and_start(preset: Preset) -> dict[str, object]:
    return {
        "size": preset.size,
        "neighborhood": preset.neighborhood,
        "radius": preset.radius,
        "boundary": preset.boundary,
        "outside": 0,
        "initial": preset.initial,
    }


MODELS = _built_in_models()
#: Of the built-in models of every kind.
NAMES = sorted([*MODELS, *builders.BUILDERS])
# A rule that is written out, such as B36/S23, has the grid and the start of Life.
_DEFAULTS = _grid_and_start(MODELS["life"].preset)
FILE = re.compile(
    r"(?P<path>.+\.(?P<suffix>csv|tsv|txt|dat|npy))(?::(?!time=)(?P<column>.+?))?"
    r"(?::time=(?P<time>.+))?",
    re.IGNORECASE,
)
PATTERN = re.compile(r".+\.(?:rle|cells|life?|l|txt|mcl?|zip)(?:\.gz)?", re.IGNORECASE)
BNET = re.compile(r".+\.bnet", re.IGNORECASE)
IMAGE = re.compile(r".+\.(?:png|npy)", re.IGNORECASE)


def name_of(text: str) -> str:
    """A name for the output files of a model."""
    if BNET.fullmatch(text):
        return Path(text).stem
    if rule_file := named_rules.RULE_FILE.fullmatch(text):
        return Path(rule_file[1]).stem
    return "life" if notation.is_notation(text) else choice("model", text.partition(":")[0], NAMES)


def build(described: dict[str, Any]) -> AnyModel:
    """A model from `rule`, the keys of `_DEFAULTS`, and the rule's parameters."""
    text = described["rule"]
    if BNET.fullmatch(text):
        return _from_bnet(described)
    if named_rules.RULE_FILE.fullmatch(text):
        known_rule = rules.parse(*named_rules.chosen(text))
        return _from_notation(known_rule, described, initial="uniform")
    name = name_of(text)
    value = text.partition(":")[2]
    if notation.is_notation(text):
        return _from_notation(rules.parse(text), described)
    if name == "life" and value:
        return _from_notation(rules.parse(value), described)
    if name in builders.BUILDERS:
        if value:
            raise InputError(f"{name} takes no value after a colon. Give it with --set NAME=VALUE.")
        own = {k: v if k in networks.KEYS else without_sites(v) for k, v in described.items()}
        del own["rule"]
        return builders.build(name, own)
    kind, preset = MODELS[name]
    accepted = list(inspect.signature(kind.__init__).parameters)[1:]
    known = ["rule", *_DEFAULTS, *networks.KEYS, *spaces.KEYS, *accepted]
    given = {choice(f"setting of {name}", key, known): item for key, item in described.items()}
    settings = _grid_and_start(preset) | given

    parameters: dict[str, object] = {accepted[0]: literal(value)} if value else {}
    if value and accepted[0] in given:
        raise InputError(f"{accepted[0]} is given twice: after the colon in {text!r}, and by name.")
    parameters |= {key: given[key] for key in accepted if key in given}
    graph = networks.graph_of(given)
    parameters = {key: networks.by_label(from_file(v), graph) for key, v in parameters.items()}
    rule = kind(**without_alternatives(preset.parameters, parameters) | parameters)
    for key in ("initial", "radius"):
        if callable(of_rule := settings[key]):
            settings[key] = of_rule(rule)
    return _assembled(rule, settings, given, graph, sized="size" in given)


def without_alternatives(
    earlier: Mapping[str, object], later: Mapping[str, object]
) -> dict[str, object]:
    """Some settings, without those whose place one of the later settings takes."""
    groups = [entry.preset.alternatives for entry in MODELS.values()]
    replaced = {key for group in groups if later.keys() & group for key in group}
    return {key: value for key, value in earlier.items() if key not in replaced}


def from_pattern(described: dict[str, Any], time: float) -> Model:
    """A model from `pattern`, with any other `rule`, and a `size` or the `room` around it."""
    keys = ("pattern", "rule", "rule_folder", "size", "boundary", "room")
    given = {choice("setting of a pattern", key, keys): item for key, item in described.items()}
    pattern = read_pattern(given["pattern"], given.get("rule"), given.get("rule_folder", ()))
    boundary = spaces.boundaries(given.get("boundary"))
    return pattern.model(
        checks.sides(given.get("size")), boundary, time=time, room=given.get("room")
    )


def _from_bnet(described: dict[str, Any]) -> Model:
    keys = ("rule", "initial", "knock_out", "overexpress")
    given = {choice("setting of a Boolean network", k, keys): v for k, v in described.items()}
    path, start = given.pop("rule"), given.pop("initial", "uniform")
    model = read_bnet(path, **given)
    assert isinstance(model.space, Graph)
    return Model(model.rule, model.space, _start(start, model.space, model.rule), model.name)


def _from_notation(
    known: notation.Notation, described: dict[str, Any], **defaults: object
) -> Model:
    given = {
        choice(
            f"setting of {known.rule.describe()}",
            key,
            ["rule", *_DEFAULTS, *networks.KEYS, *spaces.KEYS],
        ): item
        for key, item in described.items()
    }
    own: dict[str, object] = {
        "neighborhood": known.neighborhood,
        "radius": known.radius,
        "size": 256 if known.dimensions == 1 else (64, 64),
        "boundary": known.boundary or "periodic",
    }
    if bounded := any(known.sides):
        own["size"] = [side or 64 for side in known.sides]
    graph = networks.graph_of(given)
    settings = _DEFAULTS | defaults | own | given
    return _assembled(known.rule, settings, given, graph, sized=bounded or "size" in given)


def _assembled(
    rule: rules.Rule,
    settings: dict[str, Any],
    given: Mapping[str, object],
    graph: Graph | None,
    sized: bool,
) -> Model:
    start = _start(settings["initial"], graph, rule)
    if graph is not None:
        return Model(rule, graph, start)
    is_pattern = PATTERN.fullmatch(str(settings["initial"]))
    if (shape := getattr(start, "shape", ())) and not is_pattern and not sized:
        settings["size"] = shape
    space = spaces.space_of(settings, given)
    if is_pattern and isinstance(start, np.ndarray) and start.ndim:
        sides = (grid_of(space) or space).shape
        start = placed(start[-1] if len(sides) == 1 else start, sides)
    return Model(rule, space, start)


def from_file(value: object) -> object:
    """A series for FILE.csv[:COLUMN][:time=HEADING], and a per-site parameter for .npy or .asc."""
    if isinstance(value, str) and spaces.RASTER.fullmatch(value):
        return PerSite(read_raster(value))
    match = FILE.fullmatch(value) if isinstance(value, str) else None
    if not match:
        return value
    if match["suffix"].lower() == "npy":
        return PerSite(_array(match[0]))
    return Series.from_csv(match["path"], match["column"], time=match["time"])


def without_sites(value: object) -> object:
    """`from_file` for a model that is no lattice, whose arrays do not lie along sites."""
    value = from_file(value)
    return value.values if isinstance(value, PerSite) else value


def _array(path: str) -> np.ndarray:
    try:
        return np.load(Path(path).expanduser())
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path}: {first_line(error)}") from error


def _single_seed(rule: rules.Rule, state: int | str = 1) -> initial.Initial:
    state = initial.state_number(state, rule.state_names)
    # A lone 0 needs a background of ones to stand out from.
    return initial.SingleSeed(state, background=int(state == 0))


def _start(start: object, graph: Graph | None, rule: rules.Rule) -> object:
    if isinstance(start, initial.Initial):
        return start
    if networks.names_nodes(start):
        return networks.start_at_nodes(start, graph)
    if isinstance(start, dict):
        return initial.Given(networks.by_label(start, graph))
    if not isinstance(start, str):
        return initial.Given(start).cells
    if spaces.RASTER.fullmatch(start):
        return read_raster(start)
    if start.lower().endswith((".npy", ".png")) or PATTERN.fullmatch(start):
        return read_drawing(start).cells
    if start.strip().isdigit():
        return int(start)
    kinds: dict[str, Callable[..., initial.Initial]] = {
        "bernoulli": initial.Bernoulli,
        "count": initial.ExactCount,
        "single-seed": partial(_single_seed, rule),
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
