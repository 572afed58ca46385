"""Cylinders, masks and well-mixed populations, on every engine, against the plain simulator."""

import random

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, rules
from jaxca.checking.plain import agents
from jaxca.checking.plain import rules as plain_rules
from jaxca.checking.plain.spaces import CompleteNetwork, Lattice, MaskedLattice
from jaxca.errors import NotSupportedError
from jaxca.spaces import Grid, MaskedGrid, WellMixed
from tests.engines import agent_cases, schedule_cases

END, SEED = 3, 5
# It has a hole, an island of one site, and sites that meet around each edge.
MASK = np.array(
    [
        [1, 1, 0, 1, 1, 1],
        [1, 0, 1, 1, 0, 1],
        [1, 1, 1, 0, 0, 0],
        [0, 1, 1, 0, 1, 0],
    ],
    bool,
)


def grids(*arguments):
    return Grid(*arguments), Lattice(*arguments)


def masked(*arguments):
    return MaskedGrid(MASK, *arguments), MaskedLattice(MASK, *arguments)


SPACES = {
    "cylinder": grids((4, 6), "von-neumann", 1, ("open", "periodic")),
    "channel": grids((5, 4), "moore", 1, ("periodic", "fixed"), 1),
    "corner": grids((4, 5), "moore", 1, ("fixed", "open"), 1),
    "mirrored": grids((3, 4, 3), "von-neumann", 1, ("reflect", "fixed", "periodic"), 1),
    "wide": grids((13, 12), "moore", 6, ("periodic", "fixed"), 1),
    "wide corner": grids((13, 12), "moore", 6, ("open", "fixed"), 1),
    "island": masked("von-neumann", 1, "open"),
    "globe": masked("moore", 1, ("open", "periodic")),
    "mixed": (WellMixed(11), CompleteNetwork(11)),
}


@jaxca.local_rule(states=3, reach=2)
def _lookout(cell, neighbors):
    edges = neighbors.has(-1, 0) + 2 * neighbors.has(1, 1).astype(jnp.int32)
    return (cell + edges + neighbors.at(-1, -1) + 2 * neighbors.at(0, 2) + neighbors.at(-1, 0)) % 3


def _plain_lookout(space, state, place):
    def at(*offset):
        return space.value(state, space.step(place, offset))

    edges = space.has(space.step(place, (-1, 0))) + 2 * space.has(space.step(place, (1, 1)))
    return (at(0, 0) + edges + at(-1, -1) + 2 * at(0, 2) + at(-1, 0)) % 3


@jaxca.local_rule(states=4)
def _census(cell, neighbors):
    """It counts a state that differs from site to site, and which may not exist."""
    return (neighbors.count(cell + 1) + neighbors.count(0) + neighbors.sum()) % 4


def _plain_census(space, state, place):
    others = plain_rules.values(space, state, place)
    return (others.count(space.value(state, place) + 1) + others.count(0) + sum(others)) % 4


@agent_cases.moving
def _plain_exclusion(space, cells, site, time):
    ways = ((0.75, 1), (0.25, -1))
    return [(p, cells[site], agents.PlainMove((0, step), True)) for p, step in ways]


def _rule_pair(name, space):
    if name == "exclusion":
        return rules.Exclusion(0.75, 0.25), _plain_exclusion
    if "colonist" in name:
        return agent_cases._colonist_pair("far" in name, "rates" in name, random.Random(name))
    half = space.max_degree // 2
    wide = f"B{half - 20}-{half}/S{half - 10}-{half + 5}"
    rule, twin = {
        "life": lambda: (rules.Life("B23/S124"), plain_rules.life([2, 3], [1, 2, 4])),
        "wide-life": lambda: (
            rules.Life(wide),
            plain_rules.life(range(half - 20, half + 1), range(half - 10, half + 6)),
        ),
        "voter": lambda: (rules.Voter(3), plain_rules.voter(3)),
        "sir": lambda: (rules.SIR(transmission=0.25), plain_rules.sir(0.25, 1)),
        "lookout": lambda: (_lookout, _plain_lookout),
        "census": lambda: (_census, _plain_census),
    }[name]()
    return rule, agents.from_states(twin, name == "sir")


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("space_name", "rule_name", "schedule_name", "engine"),
    [
        ("corner", "lookout", "permutation", "compiled"),
        slow("channel", "life", "synchronous", "masked"),
        ("globe", "lookout", "checkerboard", "compiled"),
        slow("island", "exclusion", "replacement", "sequential"),
        ("mixed", "census", "replacement", "compiled"),
        slow("mixed", "census", "synchronous", "masked"),
        ("mixed", "colonist-rates", "thinning", "compiled"),
        slow("cylinder", "exclusion", "synchronous", "compiled"),
        slow("corner", "lookout", "permutation", "masked"),
        slow("corner", "lookout", "synchronous", "split"),
        slow("mirrored", "life", "coloring", "compiled"),
        slow("mirrored", "voter", "replacement", "masked"),
        slow("wide", "wide-life", "synchronous", "masked"),
        slow("wide corner", "wide-life", "synchronous", "masked"),
        slow("globe", "sir", "gillespie", "compiled"),
        slow("globe", "colonist", "replacement", "masked"),
        slow("island", "sir", "gillespie", "sequential"),
        slow("mixed", "sir", "gillespie", "compiled"),
        slow("mixed", "sir", "gillespie", "sequential"),
        slow("mixed", "colonist", "synchronous", "masked"),
        slow("mixed", "colonist-rates", "permutation", "compiled"),
        slow("mixed", "far-colonist", "permutation", "compiled"),
    ],
)
def test_an_engine_matches_the_plain_simulator(space_name, rule_name, schedule_name, engine):
    space, plain_space = SPACES[space_name]
    rule, twin = _rule_pair(rule_name, space)
    model = jaxca.Model(rule, space, initial.Uniform())
    if schedule_name == "checkerboard":
        colors = [sum(plain_space.place(site)) % 2 for site in range(space.size)]
        turns = agents.from_sweeps(schedule_cases.plain.ranked_by(colors))
        schedule, setup = "checkerboard", agents.PlainSchedule(turns)
    else:
        rng, reach = random.Random(0), rule.reach + hasattr(twin, "moves")
        schedule, setup = schedule_cases.make(schedule_name, model, plain_space, reach, rng, rng)
    observe = ["state", "changes", *["current"] * (rule_name == "exclusion")]
    runs = jaxca.simulate(model, schedule, END, 2, SEED, observe=observe, engine=engine)

    states = runs["state"].values
    states = states[..., MASK] if isinstance(space, MaskedGrid) else states
    for r, recorded in enumerate(states.reshape(2, END + 1, -1).astype(int).tolist()):
        start = [{"state": state} for state in recorded[0]]
        plain = agents.PlainRun(twin, plain_space, setup, start, END, SEED, r)
        assert recorded == [[cell["state"] for cell in plain.at(t)] for t in range(END + 1)]
        changes = sum(row.before != row.after for row in plain.rows)
        assert runs["changes"][r, -1] == changes > 0
        if "current" in observe:
            side = 6
            arrivals = [row for row in plain.rows if row.partner >= 0 and row.after["state"]]
            ends = [
                (plain_space.place(row.site), plain_space.place(row.partner)) for row in arrivals
            ]
            steps = sum((here[1] - there[1] + 1) % side - 1 for here, there in ends)
            assert runs["current"][r, -1] == pytest.approx(steps / END / space.size)


@pytest.mark.parametrize(
    ("space_name", "engine", "reason"),
    [
        ("channel", "packed", "the same boundary along every axis"),
        ("globe", "packed", "needs a Grid"),
        ("globe", "split", "needs a Grid"),
        ("mixed", "masked", "each event reads all earlier ones"),
    ],
)
def test_an_engine_that_cannot_take_a_space_says_why(space_name, engine, reason):
    model = jaxca.Model(rules.Life(), SPACES[space_name][0], 0)
    with pytest.raises(NotSupportedError, match=reason):
        jaxca.simulate(model, "random-permutation", 1, engine=engine)
