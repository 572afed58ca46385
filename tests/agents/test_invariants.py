"""What must hold in any agent model, checked without the plain simulator."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxca
from jaxca import agents, schedules
from jaxca.engines.compiled.agents.population import Capacity
from jaxca.simulation import agent_simulator
from tests.agents.test_plain_simulator import SEED, simulated


def last_table(model, schedule, time, realizations=1):
    runs = jaxca.simulate(model, schedule, time, realizations, seed=SEED, observe="agents")
    return agents.table(runs).query("time == @time")


def hunt_or_swap(me, world, rng):
    other, hunts = me.others().pick(rng), rng.bernoulli(0.125)
    # The hunter does not ask whether it has won, and the one who swaps does.
    other.die(when=hunts)
    me.add(mass=other.mass, when=hunts)
    world.globals.add(meals=1, when=hunts & other.exists)
    swaps = other.claim(when=~hunts & rng.bernoulli(0.25))
    me.set(mass=other.mass, when=swaps)
    other.set(mass=me.mass, when=swaps)
    world.globals.add(swaps=1, when=swaps)


@pytest.mark.parametrize(
    "policy",
    ["random", *(pytest.param(name, marks=pytest.mark.slow) for name in ("priority", "all-lose"))],
)
def test_nothing_is_eaten_twice_and_exchanges_conserve(policy):
    masses = 2 ** np.arange(30)
    animals = agents.Kind(30, {"mass": 0}, start={"mass": masses})
    model = jaxca.AgentModel({"animal": animals}, hunt_or_swap, globals={"meals": 0, "swaps": 0})
    observe = ["population", "sum_mass", "meals", "swaps"]
    runs = jaxca.simulate(model, f"synchronous:{policy}", 20, 50, seed=SEED, observe=observe)
    assert (runs["sum_mass"] == masses.sum()).all()
    assert (runs["population"] + runs["meals"] == 30).all()
    assert runs["meals"][:, -1].mean() > 3 and runs["swaps"][:, -1].mean() > 20


def kill(me, world, rng):
    me.others().pick(rng).die(when=rng.bernoulli(0.25))
    me.hatch(when=rng.bernoulli(0.25), delay=0.5)


def rest(me, world, rng):
    me.schedule(0.25)


@pytest.mark.slow
def test_a_dead_agent_never_acts():
    names = "random-permutation+with-replacement+poisson"
    model = jaxca.AgentModel({"animal": agents.Kind(100)}, [kill] * 3, events=rest)
    turns = jaxca.trace(model, names, 4, seed=SEED).to_dataframe()
    dead = set()
    for turn in turns.itertuples():
        assert turn.identity not in dead
        dead |= {turn.other} if turn.deaths else set()
    assert len(dead) > 100 and (turns.stage == "rest").any()


def look_around(me, world, rng):
    near = me.within(me.radius)
    me.set(near=near.count(), total=near.sum("identity"))


@pytest.mark.parametrize(
    ("dimensions", "boundary"),
    [
        (2, "periodic"),
        pytest.param(3, "periodic", marks=pytest.mark.slow),
        pytest.param(3, "closed", marks=pytest.mark.slow),
    ],
)
def test_within_finds_what_a_search_of_all_pairs_finds(dimensions, boundary):
    rng, count = np.random.default_rng(SEED), 300
    for sides in ([10, 10, 10], [1000, 0.01, 3], [0.003, 70, 0.5], [1e6, 3e5, 7.7]):
        sides = np.array(sides[:dimensions], np.float32)
        # Many stand on a wall, or one step of a float away from it.
        edges = rng.choice([0, 1, 1 - 2**-24, 2**-30], (count, dimensions))
        shares = np.where(rng.random(edges.shape) < 0.2, edges, rng.random(edges.shape))
        radii = (sides.max() * 10 ** rng.uniform(-3, 0.5, count)).astype(np.float32)
        radii[:4] = 0, -1, 1e30, sides.max() / 2
        fields, at = {"radius": 0.0, "near": 0, "total": 0}, (shares * sides).astype(np.float32)
        birds = agents.Kind(count, fields, start={"radius": radii}, at=at)
        model = jaxca.AgentModel({"bird": birds}, look_around, agents.Box(sides, boundary))
        found = last_table(model, "synchronous", 1)

        offsets = np.abs(at[:, None].astype(float) - at)
        offsets = np.minimum(offsets, sides - offsets) if boundary == "periodic" else offsets
        distances = np.linalg.norm(offsets, axis=-1) + np.diag(np.full(count, np.inf))
        # Rounding may decide for one that is within a few steps of a float of the radius.
        doubt = np.linalg.norm(np.where(offsets > 0, sides * 2.0**-22, 0), axis=-1)
        surely, perhaps = (distances + sign * doubt <= radii[:, None] for sign in (1, -1))
        assert (surely == perhaps).all(1).mean() > 0.95
        for name, weights in (("near", np.ones(count)), ("total", np.arange(count))):
            assert np.all((surely @ weights <= found[name]) & (found[name] <= perhaps @ weights))


def choose(me, world, rng):
    linked = me.linked().pick(rng)
    picks = [
        me.others().pick(rng).identity - 1,
        me.others().where(lambda other: other.identity % 2 == 0).pick(rng).identity // 2 - 1,
        me.others().highest(lambda other: other.identity < 4, rng).identity - 1,
        linked.link.number,
    ]
    me.add(tally=jnp.concatenate([jnp.arange(6) == pick for pick in picks]))


def test_each_way_to_pick_is_uniform():
    # Agent 1 is linked both ways, and so is two of the four members.
    edges = [(0, 1), (1, 0), (0, 2), (3, 0)]
    links = agents.Links(edges, {"number": 0}, start={"number": range(4)}, directed=True)
    kinds = {"chooser": agents.Kind(1, {"tally": [0] * 24}), "other": agents.Kind(6)}
    model = jaxca.AgentModel(kinds, {"chooser": choose}, links=links)
    runs = jaxca.simulate(model, "fixed-sweep", 20_000, seed=SEED, every=None, observe="agents")
    chooser = agents.table(runs).query("identity == 0").iloc[-1]
    tallies = np.array([chooser[f"tally_{n}"] for n in range(24)], int).reshape(4, 6)
    for tally, members in zip(tallies, (6, 3, 3, 4), strict=True):
        assert tally[:members].sum() == 20_000
        assert stats.chisquare(tally[:members]).pvalue > 2 * stats.norm.sf(4)


def choose_by_weight(me, world, rng, scale=1.0, shift=0.0):
    other = me.others().pick(rng, weights=lambda other: scale * other.weight + shift)
    other.add(picks=1)


def test_a_pick_follows_its_weights_and_a_table_is_as_long_as_its_rows():
    weights = [1.0, 0.0, 2.5, 6.5]
    others = agents.Kind(4, {"weight": 0.0, "picks": 0}, start={"weight": weights})
    kinds = {"chooser": agents.Kind(1), "other": others, "absent": agents.Kind(0)}
    reporters = {
        "others": lambda snapshot: len(snapshot.agents("other")),
        "any_absent": lambda snapshot: bool(snapshot.agents("absent")),
    }
    model = jaxca.AgentModel(kinds, {"chooser": choose_by_weight}, reporters=reporters)

    def picks(**parameters):
        changed, observe = model.with_parameters(**parameters), ["agents", *reporters]
        runs = jaxca.simulate(
            changed, "fixed-sweep", 20_000, seed=SEED, times=[20_000], observe=observe
        )
        assert (runs["others"] == 4).all() and not runs["any_absent"].any()
        return agents.table(runs)["picks"].values[-4:]

    for scale in 1.0, 1e-36, 1e36:
        first, never, *rest = picks(scale=scale)
        assert never == 0
        assert stats.chisquare([first, *rest], [2000, 5000, 13000]).pvalue > 2 * stats.norm.sf(4)
    assert not picks(scale=0.0).any()
    for bad in {"shift": -0.5}, {"scale": 1e38}:
        with pytest.raises(jaxca.RunError, match="choose_by_weight"):
            picks(**bad)


def swarm(me, world, rng):
    near = me.within(1.5)
    me.set(level=near.sum("level") / 7 % 1 + me.linked().sum("level") / 3 % 1)
    me.move_by(me.level - 1, rng.normal())
    me.hatch(link=True, when=rng.bernoulli(0.4))
    me.die(when=rng.bernoulli(0.25))


@pytest.mark.slow
def test_runs_do_not_depend_on_capacity_batches_records_or_pauses(monkeypatch):
    birds, box = agents.Kind(40, {"level": 0.3}), agents.Box((8, 6))
    model = jaxca.AgentModel({"bird": birds}, swarm, box, links=agents.Links())
    schedule, runs = schedules.resolve("poisson"), [0, 1, 2]

    def assert_same(times, batch_size, capacity):
        values, simulator = simulated(
            model, schedule, SEED, runs, times, batch_size, capacity=capacity
        )
        for name in ("agents", "links"):
            for found, wanted in zip(values[name], expected[name], strict=True):
                tables = (own[-1].reset_index(drop=True) for own in (found, wanted))
                pd.testing.assert_frame_equal(*tables, check_exact=True)
        return simulator

    roomy = Capacity(512, 256)
    expected, _ = simulated(model, schedule, SEED, runs, [0, 6.5], capacity=roomy)
    assert min(len(run[-1]) for run in expected["links"]) > 5
    assert_same([0, 0.01, 1, 2.5, 3, 6.25, 6.5], 3, roomy)
    assert assert_same([0, 6.5], 1, Capacity(64, 32)).capacity == roomy
    call = agent_simulator.AgentSimulator._call
    monkeypatch.setattr(
        agent_simulator.AgentSimulator, "_call", lambda *given: call(*given[:-1], budget=1)
    )
    assert_same([0, 6.5], 1, roomy)
