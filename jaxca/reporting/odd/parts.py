"""A model's space, start, inputs and rule in words."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import equinox as eqx
import numpy as np

from jaxca import initial, parameters
from jaxca._support import checks, user_code
from jaxca.model import Model
from jaxca.parameters import PerSite, Series
from jaxca.reporting.odd import code
from jaxca.reporting.odd.scheduling import amount
from jaxca.reporting.odd.wording import Wording, fenced, inline, table
from jaxca.rules import (
    BooleanNetwork,
    DerivativeRule,
    DeterministicRule,
    Generations,
    RateRule,
    Rule,
    RuleTree,
    pytrees,
)
from jaxca.rules.custom import FunctionRule
from jaxca.rules.fields import Field
from jaxca.rules.stages import Stages
from jaxca.simulation.planning import Plan
from jaxca.spaces import Graph, Grid, MaskedGrid, Space, WellMixed, grid_of


def space(say: Wording, given: Space) -> str:
    if isinstance(given, Graph):
        seers = np.repeat(np.arange(given.size), np.diff(given.rows.starts))
        # A mutual link is stored in both directions, but a loop only once.
        links = len(seers) if given.directed else int(np.sum(seers <= given.rows.nodes[:-1]))
        key = "space.directed" if given.directed else "space.undirected"
        text = say(key, sites=given.size, links=links, low=given.min_degree, high=given.max_degree)
        return " ".join([text, *_weights(say, given), _links(say, given)])
    if isinstance(given, WellMixed):
        return say("space.well_mixed", sites=given.size)
    grid = grid_of(given)
    assert grid is not None
    name, radius = grid.neighborhood
    near = say(
        f"space.{name or 'offsets'}", radius=radius, offsets=", ".join(map(str, grid.offsets))
    )
    sides, edges = " × ".join(map(str, grid.shape)), _edges(say, grid)
    if isinstance(given, MaskedGrid):
        whole = say("space.masked_grid", sides=sides, count=grid.max_degree, near=near, edges=edges)
        mask = say("space.mask", sites=given.size, digest=inline(checks.show(given.mask)))
        return f"{whole} {mask}"
    return say(
        "space.grid", sides=sides, sites=given.size, count=given.max_degree, near=near, edges=edges
    )


def _edges(say: Wording, grid: Grid) -> str:
    each = [say(f"space.{boundary}", state=grid.outside) for boundary in grid.boundaries]
    sentences = each[:1]
    if not grid.has_one_boundary:
        sentences = [
            say("space.along", axis=dim, edges=text[0].lower() + text[1:])
            for dim, text in zip(grid.dims, each, strict=True)
        ]
    if grid.outside_fields:
        values = [inline(f"{name} = {value}") for name, value in grid.outside_fields]
        sentences.append(say("space.outside_fields", values=say.joined(values)))
    return " ".join(sentences)


def _weights(say: Wording, graph: Graph) -> list[str]:
    if graph.weighted and len(weights := graph.weights[:-1]):
        low, high = checks.show(weights.min()), checks.show(weights.max())
        return [say("space.weighted", low=low, high=high, digest=inline(checks.show(weights)))]
    return [say("space.weights_left_out")] if graph.weights_left_out else []


def _links(say: Wording, graph: Graph) -> str:
    if graph.size > 16:
        return say("space.digest", digest=inline(checks.show(np.concatenate(graph.rows))))
    starts, nodes = (np.asarray(part).tolist() for part in (graph.rows.starts, graph.rows.nodes))
    names = [inline(graph.site_name(site)) for site in range(graph.size)]
    ends = [names[node] for node in nodes]
    if graph.weighted:
        ends = [f"{end} ({checks.show(w)})" for end, w in zip(ends, graph.weights, strict=True)]
    seen = [
        f"{name}: {', '.join(ends[starts[n] : starts[n + 1]]) or '–'}"
        for n, name in enumerate(names)
    ]
    return say("space.weighted_lists" if graph.weighted else "space.lists", lists="; ".join(seen))


def variables(say: Wording, rule: Rule) -> str:
    states = say("words.states", highest=rule.states - 1)
    if rule.state_names:
        named = [f"{state} = {inline(name)}" for state, name in enumerate(rule.state_names)]
        states = say("words.named_states", states=states, names=", ".join(named))
    rows = [["state", states]]
    rows += [[inline(name), _field(say, Field.of(field))] for name, field in rule.fields.items()]
    return table([say("words.variable"), say("words.values")], rows)


def _field(say: Wording, field: Field) -> str:
    default = np.asarray(field.default)
    kind = "words.real" if default.dtype.kind == "f" else "words.whole"
    shown = ", ".join(map(checks.show, default.ravel()))
    parts = [say(f"{kind}_vector" if default.ndim else kind, count=default.size, default=shown)]
    if field.bits == 64:
        parts.append(say("words.double"))
    if field.ground:
        parts.append(say("words.ground"))
    return "; ".join(parts)


def start(say: Wording, given: initial.Initial, sites: Space) -> str:
    if isinstance(given, initial.Fields):
        each = (f"- {inline(n)}: {start(say, part, sites)}" for n, part in given.starts.items())
        return "\n".join([say("start.fields"), "", *each])
    if isinstance(given, initial.Bernoulli):
        return say(
            "start.categorical" if given.p.ndim else "start.bernoulli", p=amount(say, given.p)
        )
    if isinstance(given, initial.Uniform):
        return say("start.uniform")
    if isinstance(given, initial.ExactCount):
        return say("start.count", counts=amount(say, given.counts))
    if isinstance(given, initial.SingleSeed):
        at = inline(re.sub(r"^\((.*)\)$", r"\1", sites.site_name(given.site(sites))))
        return say("start.seed", at=at, state=given.state, background=given.background)
    if isinstance(given, initial.Given):
        return say(
            "start.given" if given.cells.ndim else "start.constant", cells=amount(say, given.cells)
        )
    listing = code.listing(say, getattr(given, "function", type(given)))
    return "\n\n".join([say("start.function", name=inline(given.describe())), listing])


def inputs(say: Wording, model: Model, plans: list[Plan]) -> str:
    of_schedules = [
        (p.schedule.name, v) for p in plans for v in parameters.find(p.schedule, Series)
    ]
    return series_among(say, _parameters(model.rule), of_schedules)


def series_among(
    say: Wording, values: Mapping[str, object], others: Sequence[tuple[str, Series]] = ()
) -> str:
    named = [(name, v) for name, v in values.items() if isinstance(v, Series)]
    named += [
        (name, series)
        for name, value in values.items()
        if pytrees.has_arrays(value)
        for series in parameters.find(value, Series)
    ]
    named += others
    lines = [f"- {inline(name)}: {_value(say, series)}." for name, series in named]
    return "\n".join([say("inputs.some"), "", *lines]) if lines else say("inputs.none")


def submodel(say: Wording, model: Model, random: bool) -> list[str]:
    rule = model.rule
    kind = "random_move" if random and not rule.uses_rng else "deterministic"
    kind = kind if isinstance(rule, DeterministicRule) else "stochastic"
    kind = "derivatives" if isinstance(rule, DerivativeRule) else kind
    text = say(
        f"submodels.{'rates' if isinstance(rule, RateRule) else kind}", rule=inline(rule.describe())
    )
    if rule.uses_rng:
        text += f" {say('submodels.draws')}"
    if rule.built_in and model.space.weighted:
        text += f" {say('submodels.weighted')}"
    if isinstance(rule, BooleanNetwork):
        return [text, *_functions(say, rule)]
    listed = parameter_table(say, _parameters(rule))
    return [text, listed, say("submodels.code"), code.of_rule(say, rule)]


def parameter_table(say: Wording, values: Mapping[str, object]) -> str:
    rows = [[inline(name), _value(say, value)] for name, value in values.items()]
    headings = [say("words.parameter"), say("words.value")]
    return table(headings, rows) if rows else say("submodels.none")


def _functions(say: Wording, rule: BooleanNetwork) -> list[str]:
    lines = [f"{name}, {function}" for name, function in rule.functions.items()]
    paragraphs = [say("network.functions"), fenced("\n".join(lines), "text")]
    for key in ("inputs", "knock_out", "overexpress"):
        if names := getattr(rule, key):
            paragraphs.append(say(f"network.{key}", names=say.joined(list(map(inline, names)))))
    return paragraphs


def _parameters(rule: Rule) -> Mapping[str, object]:
    if isinstance(rule, FunctionRule):
        return rule.parameters
    if isinstance(rule, Stages):
        each = {stage: _parameters(own) for stage, own in rule.stages.items()}
        return {f"{stage}_{name}": v for stage, own in each.items() for name, v in own.items()}
    if isinstance(rule, RuleTree):
        return {"nodes": rule.nodes, "offsets": rule.offsets}
    if isinstance(rule, Generations):
        return {**_parameters(rule.life), "states": rule.states}
    values = {field.name: getattr(rule, field.name) for field in dataclasses.fields(rule)}
    return {name: value for name, value in values.items() if value is not None}


def _value(say: Wording, value: object) -> str:
    if isinstance(value, Series):
        times, values = amount(say, value.times), amount(say, value.values)
        return say(f"inputs.{value.between}", times=times, values=values)
    if isinstance(value, PerSite):
        return say("words.per_site", values=amount(say, value.values))
    if pytrees.has_arrays(value):
        return inline(pytrees.describe_pytree(value))
    if eqx.is_array_like(value) and not isinstance(value, bool):
        return amount(say, np.asarray(value))
    return inline(user_code.name_of(value) if callable(value) else value)
