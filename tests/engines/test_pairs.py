"""Pair events and a rule's own random numbers, on every engine, against the plain simulator."""

import random
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, moves, schedules
from jaxca.checking.plain.agents import PlainMove
from jaxca.checking.plain.bits import PlainDraws
from tests.engines import agent_cases, cases, checks, schedule_cases
from tests.engines.agent_cases import around, moving

FIELDS = {"name": 0, "wealth": 0.0}


def with_attributes(**attributes):
    return lambda rule: (vars(rule).update(attributes), rule)[1]


def _deal(cell, other):
    """Conserves the sum of the states, and that of the wealth."""
    given, share = (cell.state > 0) & (other.state < 2), 0.5 * (cell.wealth > other.wealth)
    return (
        cell.replace(state=cell.state - given, wealth=cell.wealth - share),
        other.replace(state=other.state + given, wealth=other.wealth + share),
    )


def _plain_deal(own, other):
    given, share = own["state"] > 0 and other["state"] < 2, 0.5 * (own["wealth"] > other["wealth"])
    return (
        own | {"state": own["state"] - given, "wealth": own["wealth"] - share},
        other | {"state": other["state"] + given, "wealth": other["wealth"] + share},
    )


def _level(cell, other):
    """Either site would do the same."""
    mean = (cell.wealth + other.wealth) / 2
    return cell.replace(wealth=mean), other.replace(wealth=mean)


def _plain_level(own, other):
    mean = {"wealth": (own["wealth"] + other["wealth"]) / 2}
    return own | mean, other | mean


@jaxca.local_rule(states=3, stochastic=True, fields=FIELDS, counters=[])
def _dealer(cell, neighbors):
    return [
        (0.375, moves.pair(_deal, chance=lambda other, _: jnp.where(other.state == 1, 1, 0.5))),
        (0.25, moves.pair(_level)),
        (0.125, moves.swap()),
        (0.125, cell.replace(name=cell.name + 1)),
    ]


@moving
def _plain_dealer(space, cells, site, time):
    own = cells[site]
    deal = PlainMove("neighbor", False, lambda other: 0.5 + (other["state"] == 1) / 2, _plain_deal)
    return [
        (0.375, own, deal),
        (0.25, own, PlainMove("neighbor", False, function=_plain_level)),
        (0.125, own, PlainMove("neighbor", False)),
        (0.125, own | {"name": own["name"] + 1}, None),
    ]


@jaxca.local_rule(states=3, rates=True, bound=2)
def _hunter(cell, neighbors):
    return [
        (1.0 * (cell == 1), moves.offspring(parent=2)),
        (0.5, moves.remove(chance=lambda other, _: other != cell)),
        (1.0 * (cell == 2), moves.offspring(child=1, chance=0.5)),
    ]


@with_attributes(moves=True, rates=True)
def _plain_hunter(space, cells, site, time):
    def birth(parent, chance):
        def function(own, other):
            return (own, other) if other["state"] else ({"state": parent}, {"state": 1})

        return PlainMove("neighbor", False, lambda other: chance, function)

    def kill(own, other):
        return (own, {"state": 0}) if own["state"] else (own, other)

    own = cells[site]
    return [
        (own["state"] == 1, own, birth(2, 1)),
        (0.5, own, PlainMove("neighbor", False, lambda other: other != own, kill)),
        (own["state"] == 2, own, birth(2, 0.5)),
    ]


@jaxca.local_rule(states=3, fields=FIELDS, counters=[])
def _gambler(cell, neighbors, rng):
    """A deterministic rule but for its draws, which it makes in every way."""
    copied = neighbors.pick(rng).state
    heard = neighbors.fold(lambda n, other, _: n + other.state * rng.bernoulli(0.25), jnp.int32(0))
    wealth = cell.wealth + jnp.floor(4 * rng.uniform()) / 4
    return cell.replace(state=(copied + heard) % 3, name=rng.integers(-5, 10**9), wealth=wealth)


@with_attributes(draws=True)
def _plain_gambler(space, cells, site, time, rng):
    own, others = cells[site], around(space, cells, site)
    copied = (others or [own])[rng.pick(len(others))]["state"]
    visits = zip(others, rng.children(len(others)), strict=True)
    heard = sum(other["state"] * own_rng.bernoulli(0.25) for other, own_rng in visits)
    wealth = own["wealth"] + int(4 * rng.random()) / 4
    return [
        (
            1,
            {"state": (copied + heard) % 3, "name": rng.integers(-5, 10**9), "wealth": wealth},
            None,
        )
    ]


@jaxca.local_rule(states=3, rates=True, bound=2, fields=FIELDS, counters=[])
def _bettor(cell, neighbors, rng):
    def bet(cell, other):
        stake = rng.integers(-1, 2) / 2
        return cell.replace(wealth=cell.wealth + stake), other.replace(wealth=other.wealth - stake)

    return [(0.5 * cell.state, moves.pair(bet)), (1.0, cell.replace(name=rng.integers(2)))]


@with_attributes(moves=True, rates=True, draws=True)
def _plain_bettor(space, cells, site, time, rng):
    own, name = cells[site], rng.integers(0, 2)
    (of_pair,) = rng.children(1)

    def bet(own, other):
        stake = PlainDraws(of_pair.key).integers(-1, 2) / 2
        return own | {"wealth": own["wealth"] + stake}, other | {"wealth": other["wealth"] - stake}

    return [
        (0.5 * own["state"], own, PlainMove("neighbor", False, function=bet)),
        (1, own | {"name": name}, None),
    ]


RULES = {
    "dealer": (_dealer, _plain_dealer),
    "hunter": (_hunter, _plain_hunter),
    "gambler": (_gambler, _plain_gambler),
    "bettor": (_bettor, _plain_bettor),
}


def make(name, edges, schedule_name, delays):
    rng = random.Random(f"{name} {edges} {schedule_name}")
    rule, twin = RULES[name]
    grid = {"dimensions": 2, "radius": 1, "kind": "von-neumann"}
    space, plain_space = cases.random_space(edges, 2, rng, rng, shortest=3, **grid)
    start = initial.Uniform()
    if rule.fields:
        wealth = np.reshape([rng.randrange(-3, 4) for _ in range(space.size)], space.shape)
        start = {"state": start, "wealth": wealth / 2}
    model = jaxca.Model(rule, space, start)
    reach = 1 + hasattr(twin, "moves")
    schedule, setup = schedule_cases.make(schedule_name, model, plain_space, reach, rng, rng)
    if delays:
        schedule = schedules.Delayed(schedule, *delays)
        observation, execution = (Fraction(str(delay)) for delay in delays)
        setup = setup._replace(observation=observation, execution=execution)
    return agent_cases.Pairing(model, schedule, (twin, plain_space, setup))


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "edges", "schedule", "delays", "engine"),
    [
        ("dealer", "periodic", "synchronous:all-lose", None, "compiled"),
        slow("dealer", "graph", "synchronous:all-lose", None, "masked"),
        slow("dealer", "open", "synchronous:richest", (0.3, 0.7), "compiled"),
        slow("hunter", "graph", "gillespie", (0.3, 0.7), "compiled"),
        slow("hunter", "fixed", "thinning", None, "sequential"),
        ("gambler", "graph", "permutation", None, "masked"),
        slow("gambler", "periodic", "gillespie", None, "sequential"),
        slow("bettor", "periodic", "gillespie", None, "compiled"),
    ],
    ids=lambda value: str(value).replace(" ", ""),
)
def test_engines_match_the_plain_simulator_and_conserve(name, edges, schedule, delays, engine):
    pairing = make(name, edges, schedule, delays)
    counts = ["opportunities", "changes_per_site"]
    if name == "dealer":
        counts += ["moves_per_site", *["current_x"] * ("graph" not in edges)]
    runs = checks.check_runs(pairing, engine, counts)
    assert (runs["state"].values[:, -1] != runs["state"].values[:, 0]).any() or name == "bettor"
    if name in ("dealer", "bettor"):
        for conserved in ("state", "wealth"):
            totals = runs[conserved].values.reshape(checks.RUNS, checks.END + 1, -1).sum(-1)
            assert (totals == totals[:, :1]).all()
        assert (runs["wealth"].values[:, -1] != runs["wealth"].values[:, 0]).any()


@pytest.mark.slow
def test_a_trace_has_both_ends_of_each_pair_event():
    rows = checks.check_trace(make("hunter", "open", "synchronous", (0, 0.5)), "compiled")
    assert any(row.partner >= 0 and row.before == row.after for row in rows)
