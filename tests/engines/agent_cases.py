"""Seeded rules with fields and moves, and the schedules that matter to them, with plain twins."""

import dataclasses
import random
from fractions import Fraction

import jax.numpy as jnp
import numpy as np

import jaxca
from jaxca import initial, moves, schedules
from tests.engines.cases import random_space
from tests.reference import agents
from tests.reference import schedules as plain
from tests.reference.agents import Move, Setup

FIELDS = {"name": 0, "wealth": 0.0}
PRICES, PRICE_TIMES = [0.5, -1, 2, 0.25], [0, 0.5, 1.25, 3]


def moving(rule):
    rule.moves = True
    return rule


def around(space, cells, site):
    outside = {"state": getattr(space, "outside", 0), "name": 0, "wealth": 0}
    sites = map(space.site, space.around(space.place(site)))
    return [outside if other is None else cells[other] for other in sites]


@jaxca.local_rule(states=3, stochastic=True, fields=FIELDS, counters=[])
def _wanderer(cell, neighbors):
    richer = cell.replace(wealth=cell.wealth + 0.5)
    return [
        (0.25, moves.hop()),
        (0.375, moves.swap(chance=lambda other, _: jnp.where(other.state == 1, 1, 0.5))),
        (0.25 * (neighbors.count(2) > 0), moves.to_vacancy(becoming=richer)),
    ]


@moving
def _plain_wanderer(space, cells, site, time):
    own, crowded = cells[site], any(c["state"] == 2 for c in around(space, cells, site))
    return [
        (0.25, own, Move("neighbor", True)),
        (0.375, own, Move("neighbor", False, lambda other: 1 if other["state"] == 1 else 0.5)),
        (0.25 * crowded, own | {"wealth": own["wealth"] + 0.5}, Move("near", True)),
    ]


@jaxca.local_rule(states=3, fields=FIELDS)
def _emigrant(cell, neighbors):
    return moves.to_vacancy(anywhere=True, chance=neighbors.sum("wealth") <= cell.wealth)


@moving
def _plain_emigrant(space, cells, site, time):
    leaves = sum(cell["wealth"] for cell in around(space, cells, site)) <= cells[site]["wealth"]
    return [(1, cells[site], Move("anywhere", True, lambda other: leaves))]


@jaxca.local_rule(states=3, fields=FIELDS)
def _opposed(cell, neighbors):
    return moves.swap(0, jnp.where(cell.state == 1, 1, -1), chance=cell.state > 0)


@moving
def _plain_opposed(space, cells, site, time):
    state = cells[site]["state"]
    return [(1, cells[site], Move((0, 1 if state == 1 else -1), False, lambda other: state > 0))]


@jaxca.local_rule(states=3, stochastic=True, fields=FIELDS)
def _trader(cell, neighbors, price=0.0, nerve=0.0):
    gain = jnp.where(neighbors.sum("wealth") > 0, -price, price)
    return [(nerve, cell.replace(wealth=cell.wealth + gain)), (0.25, neighbors.sum() % 3)]


def _trader_pair(space, rng):
    nerves = [rng.choice([0, 0.5, 0.75]) for _ in range(space.size)]

    def twin(space, cells, site, time):
        price = PRICES[sum(knot < time for knot in PRICE_TIMES) - 1]
        others, own = around(space, cells, site), cells[site]
        gain = -price if sum(cell["wealth"] for cell in others) > 0 else price
        return [
            (nerves[site], own | {"wealth": own["wealth"] + gain}, None),
            (0.25, own | {"state": sum(cell["state"] for cell in others) % 3}, None),
        ]

    series = jaxca.Series(PRICES, PRICE_TIMES)
    return _trader.with_parameters(price=series, nerve=jaxca.PerSite(nerves)), twin


def _ranked(ties):
    def turns(streams, step, cells):
        def rank(streams, step, site):
            lots = {"random": streams.number(2, step, site), "site-order": site, "together": 0}
            return -cells[site]["wealth"], lots[ties]

        return agents.from_sweeps(plain.by_rank(rank))(streams, step, cells)

    return turns


def _schedule_pair(name, space, rng):
    """`name` is a kind of schedule, and then options, separated by colons."""
    kind, *options = name.split(":")
    sites = range(space.size)
    labels, ranks = ([rng.randrange(n) for _ in sites] for n in (3, 5))
    periods, phases = ([rng.choice(values) for _ in sites] for values in ([0.3, 0.5, 1], [0, 0.1]))
    given, twin = {}, {}
    for option in options:
        if option == "agents":
            given["visit"], twin["by_agent"] = "agents", True
        elif option in ("all-lose", "priority"):
            given["conflicts"] = twin["policy"] = option
        elif option in ("richest", "ranks"):
            given |= {
                "conflicts": "priority",
                "priority": "wealth" if option == "richest" else ranks,
            }
            priority = (
                (lambda s, c: c["wealth"]) if option == "richest" else (lambda s, c: ranks[s])
            )
            twin |= {"policy": "priority", "priority": priority}
        else:
            given["ties"] = option
    ties, sweeps = given.get("ties", "random"), agents.from_sweeps
    if kind == "ranked":
        return schedules.Ranked("wealth", **given), Setup(_ranked(ties), True, **twin)
    if kind == "periodic":
        turns = agents.periodic(periods, phases, ties)
        return schedules.Periodic(periods, phases, **given), Setup(turns, **twin)
    if kind == "gated":
        season = jaxca.Series([1, 0.25, 0.5], [0, 0.75, 2])
        clocks = schedules.Poisson(by="state", over_time=season, bound=2)
        acceptance = lambda cell, t: cell["state"] * [1, 0.25, 0.5][(t > 0.75) + (t > 2)] / 2  # noqa: E731
        return clocks, Setup(sweeps(plain.poisson(2)), acceptance=acceptance)
    make, events = {
        "synchronous": (schedules.Synchronous, plain.synchronous),
        "alpha": (lambda **o: schedules.AlphaAsynchronous(0.5, **o), plain.alpha(0.5)),
        "blocks": (
            lambda **o: schedules.Blocks(labels, "random", **o),
            plain.random_blocks(labels),
        ),
        "sweep": (schedules.FixedSweep, plain.ranked_by(list(sites))),
        "permutation": (schedules.RandomPermutation, plain.permutation),
        "replacement": (schedules.WithReplacement, plain.replacement()),
        "poisson": (schedules.Poisson, plain.poisson()),
    }[kind]
    return make(**given), Setup(sweeps(events), period=0.5 if kind == "alpha" else 1, **twin)


def make(rule_name, edges, schedule_name, delays, seed):
    """The model and the schedule, and their twins: (rule, space, setup)."""
    rng = random.Random(f"{rule_name} {edges} {schedule_name} {seed}")
    # Few neighbours, which compile quickly.
    kind = "von-neumann" if rule_name == "opposed" else rng.choice(["von-neumann", "offsets"])
    space, plain_space = random_space(edges, 3, rng, dimensions=2, radius=1, kind=kind, shortest=3)
    rule, twin = {
        "wanderer": (_wanderer, _plain_wanderer),
        "emigrant": (_emigrant, _plain_emigrant),
        "opposed": (_opposed, _plain_opposed),
        "trader": _trader_pair(plain_space, rng),
    }[rule_name]
    schedule, setup = _schedule_pair(schedule_name, plain_space, rng)
    if rule_name == "trader":
        # A site that sees itself late can have no counters.
        twin.counters = () if "delayed" in (delays or ()) else ("wealth",)
        rule = dataclasses.replace(rule, counters=twin.counters)
    if delays:
        observation, execution, *own = delays
        schedule = schedules.Delayed(
            schedule, observation, execution, own_state=(*own, "current")[0]
        )
        setup = setup._replace(
            observation=Fraction(str(observation)),
            execution=execution,
            own_state_is_current=not own,
        )
    start = {
        "state": initial.Bernoulli([0.3, 0.35, 0.35]),
        "name": np.arange(space.size).reshape(space.shape),
        "wealth": np.reshape([rng.randint(-3, 3) / 2 for _ in range(space.size)], space.shape),
    }
    return jaxca.Model(rule, space, start), schedule, (twin, plain_space, setup)


SCHEDULES = [
    *("synchronous", "synchronous:all-lose", "synchronous:priority", "synchronous:richest"),
    *("alpha", "alpha:ranks", "blocks", "blocks:agents:all-lose", "sweep", "sweep:agents"),
    *("permutation", "permutation:agents", "replacement", "poisson", "gated", "ranked"),
    *("ranked:together:priority", "ranked:site-order", "periodic", "periodic:site-order"),
    "periodic:together:richest",
]
DELAYS = [None, None, None, (1, 0), (0, 0.5), (0.3, 0.7)]


def sample(count, seed):
    """Every schedule in turn, each with a rule, a space, perhaps delays, and an engine."""
    rng = random.Random(seed)
    for schedule in (SCHEDULES * count)[:count]:
        rule = rng.choice(["wanderer", "wanderer", "emigrant", "opposed"])
        edges = [
            "periodic",
            "open",
            "reflect",
            "fixed",
            *["graph", "digraph"] * (rule != "opposed"),
        ]
        engine = rng.choice(["masked", "masked", "sequential"])
        yield rule, rng.choice(edges), schedule, rng.choice(DELAYS), engine
