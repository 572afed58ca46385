"""Fields that stay on the ground, with vector and 64-bit ones, against the plain simulator."""

import random
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import Field, InputError, initial, moves, schedules
from jaxca.checking.plain.agents import PlainMove
from jaxca.checking.plain.spaces import Lattice
from tests.engines import checks, schedule_cases
from tests.engines.agent_cases import Pairing, moving

slow = pytest.mark.slow
# So small that 32 bits would lose it.
DROP = 2.0**-40
FIELDS = {
    "wealth": 0.0,
    "bag": [0, 0],
    "grass": Field(0, ground=True),
    "water": Field(1.0, ground=True, bits=64),
}
SHAPE = (12,)
NUMBERS = np.arange(12)
START = {
    "state": initial.Bernoulli([0.5, 0.25, 0.25]),
    "wealth": NUMBERS % 5,
    "bag": np.stack([NUMBERS, -NUMBERS], -1),
    "grass": NUMBERS % 3,
}


@jaxca.local_rule(states=3, stochastic=True, fields=FIELDS, counters=[])
def grazer(cell, neighbors):
    def irrigate(own, other):
        return own.replace(water=own.water - DROP), other.replace(water=other.water + DROP)

    grown = cell.replace(grass=cell.grass + (neighbors.sum("grass") < 4))
    fed = cell.replace(bag=cell.bag + jnp.array([0, 1]) * cell.grass, grass=0)
    return [
        (0.25, grown),
        (0.25, moves.hop(becoming=fed)),
        (0.125, moves.swap()),
        (0.125, moves.offspring()),
        (0.125, moves.pair(irrigate)),
    ]


@moving
def plain_grazer(space, cells, site, time):
    def give_birth(own, other):
        child = own | {"grass": other["grass"], "water": other["water"]}
        return own, child if own["state"] and not other["state"] else other

    def irrigate(own, other):
        return own | {"water": own["water"] - DROP}, other | {"water": other["water"] + DROP}

    own, near = cells[site], map(space.site, space.around(space.place(site)))
    grass = sum(2 if other is None else cells[other]["grass"] for other in near)
    fed = own | {"bag_1": own["bag_1"] + own["grass"], "grass": 0}
    return [
        (0.25, own | {"grass": own["grass"] + (grass < 4)}, None),
        (0.25, fed, PlainMove("neighbor", True)),
        (0.125, own, PlainMove("neighbor", False)),
        (0.125, own, PlainMove("neighbor", False, function=give_birth)),
        (0.125, own, PlainMove("neighbor", False, function=irrigate)),
    ]


plain_grazer.ground = ("grass", "water")


def pairing(schedule_name, delays=None):
    grid = jaxca.Grid(SHAPE, "von-neumann", boundary="fixed", outside={"grass": 2})
    model, space = jaxca.Model(grazer, grid, START), Lattice(SHAPE, "von-neumann", 1, "fixed")
    rng = random.Random(0)
    schedule, setup = schedule_cases.make(schedule_name, model, space, 2, rng, rng)
    if delays:
        schedule = schedules.Delayed(schedule, *delays)
        observation, execution = map(Fraction, delays)
        setup = setup._replace(observation=observation, execution=execution)
    return Pairing(model, schedule, (plain_grazer, space, setup))


@pytest.mark.parametrize(
    ("schedule", "delays", "engine"),
    [
        ("synchronous", None, "compiled"),
        pytest.param("synchronous:all-lose", None, "masked", marks=slow),
        pytest.param("permutation:agents", (0.25, 0.5), "sequential", marks=slow),
    ],
)
def test_runs_match_the_plain_simulator(schedule, delays, engine):
    runs = checks.check_runs(pairing(schedule, delays), engine, ["moves"])
    assert runs["moves"][:, -1].all()
    assert (runs["water"].sum("x") == 12).all() and (runs["water"] != 1).any()


@slow
def test_a_trace_matches_the_plain_simulator():
    assert checks.check_trace(pairing("replacement"), "compiled")


def test_the_ground_stays_and_its_mean_is_over_the_sites():
    @jaxca.local_rule(states=2, fields={"load": 0, "height": Field(0, ground=True)})
    def walker(cell, neighbors):
        return moves.hop(1)

    start = {"state": [1, 0, 0, 0], "load": [7, 0, 0, 0], "height": [1, 2, 3, 6]}
    observe = ["load", "height", "mean_load", "mean_height"]
    model = jaxca.Model(walker, jaxca.Grid(4), start)
    runs = jaxca.simulate(model, "synchronous", 2, seed=0, observe=observe)
    last = [runs[name][0, -1].values.tolist() for name in observe]
    assert last == [[0, 0, 7, 0], [1, 2, 3, 6], 7, 3]


def test_a_pair_function_may_not_carry_the_ground_along_unawares():
    @jaxca.local_rule(states=2, fields={"grass": Field(0, ground=True)})
    def swapper(cell, neighbors):
        return moves.pair(lambda own, other: (other, own))

    with pytest.raises(InputError, match="gives one site the grass of the other"):
        jaxca.simulate(jaxca.Model(swapper, jaxca.Grid(4), 0), "synchronous", 1)
