"""Bad agent models get errors that name the cause."""

import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxca
from jaxca import AgentModel, InputError, agents, schedules
from jaxca._support import memory
from jaxca.agents import Kind

KINDS = {"ant": Kind(3, {"food": 1, "size": 1.0, "tired": False})}
GRID = jaxca.Grid((4, 4))


def rest(me, world, rng):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: AgentModel({"ant": 3}, rest), "map names to agents.Kind"),
        (lambda: AgentModel(KINDS), "Nobody acts"),
        (lambda: AgentModel(KINDS, events=rest), "No event would ever be due"),
        (lambda: AgentModel(KINDS, rest, nx.path_graph(3)), r"as jaxca.Graph\(graph\)"),
        (lambda: agents.Links(nx.Graph([((0, 1), (1, 2))])), r"as jaxca.Graph\(graph\)"),
        (lambda: Kind(2, {"food": 0}, start={"food": lambda rng: 1}), "as setup="),
        (lambda: AgentModel(KINDS, {"aunt": rest}), "Did you mean 'ant'"),
        (lambda: AgentModel(KINDS, lambda me: None), r"must take \(me, world, rng\)"),
        (lambda: AgentModel(KINDS, {"ant": rest, "patches": rest}, GRID), "stages of their own"),
        (lambda: AgentModel(KINDS, {"patches": rest}), "must be a Grid or a Graph"),
        (
            lambda: AgentModel(KINDS, rest, jaxca.Grid(4, boundary="reflect")),
            "'periodic' or 'open'",
        ),
        (lambda: AgentModel(KINDS, lambda me, world, rng, p: None), "p has no value"),
        (lambda: AgentModel(KINDS, rest, parameters={"p": 1}), "Unknown parameter 'p'"),
        (lambda: AgentModel(KINDS | {"bee": Kind(1, {"food": 0.5})}, rest), "one type, or two"),
        (lambda: AgentModel(KINDS, rest, links=agents.Links([(0, 3)])), "ends at agent 3"),
        (lambda: AgentModel({"ant": Kind(1, at=(4, 0))}, rest, GRID), "has coordinates that"),
        (lambda: AgentModel({"ant": Kind(1, at=(4, 0))}, rest, agents.Box((3, 3))), "outside"),
        (lambda: agents.Links([(0, 1), (1, 0)]), r"\(0, 1\) is listed twice"),
        (lambda: Kind(2, {"position": 0}), "cannot be called 'position'"),
        (lambda: Kind(2, {"food": 0}, start={"food": [0.5, 1]}), "whole numbers, not 0.5"),
        (lambda: Kind(2, {"food": 0}, start={"food": [1, 2, 3]}), r"shape \(3,\), not \(2,\)"),
    ],
)
def test_a_model_that_makes_no_sense(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("behavior", "message"),
    [
        (lambda me, world, rng: me.set(fod=1), "Did you mean 'food'"),
        (lambda me, world, rng: me.set(food=me.food / 2), "food must be a whole number"),
        (lambda me, world, rng: me.set(food=np.int64(2**40)), "food must be a finite number"),
        (lambda me, world, rng: me.die(when=me.food), "one truth value"),
        (lambda me, world, rng: me.die() if me.tired else None, "jnp.where in place of if"),
        (lambda me, world, rng: me.food + 1, "returns a value"),
        (lambda me, world, rng: setattr(me, "food", 2), r"set\(food=...\)"),
        (lambda me, world, rng: [ant.die() for ant in me.here()], "cannot loop over agents"),
        (lambda me, world, rng: me.set(food=len(me.here())), r"Use count\(\)"),
        (lambda me, world, rng: me.here().die(), "cannot act on a whole set"),
        (lambda me, world, rng: rng.choice(me.here()), r"use pick\(rng\)"),
        (lambda me, world, rng: me.neighbors(), "Only a patch has neighbors"),
        (lambda me, world, rng: me.set(food=me.patch), "Store its identity"),
        (lambda me, world, rng: me.here().sum(lambda ant: ant.die()), "inside a query"),
        (lambda me, world, rng: me.move_to(me.patch.neighbors()), "Pick one"),
        (lambda me, world, rng: me.move_by(0.5, 0), "whole numbers on a grid"),
        (lambda me, world, rng: me.schedule(1), "events="),
        (lambda me, world, rng: me.linked(), "no links"),
        (lambda me, world, rng: me.set(size=np.random.random()), "NumPy random numbers"),
    ],
)
def test_a_behaviour_that_makes_no_sense(behavior, message):
    with pytest.raises(InputError, match=message):
        jaxca.simulate(AgentModel(KINDS, behavior, GRID), "fixed-sweep", 1)


class Reversed(schedules.FixedSweep):
    def event_process(self, space):
        return schedules.in_order_of(space, -np.arange(space.size))


@pytest.mark.parametrize(
    "schedule",
    [
        Reversed(),
        schedules.Delayed("poisson", observation=1),
        schedules.WaitingTimes({0: 1.0}),
        schedules.FixedSweep([2, 0, 1]),
        schedules.Poisson([1, 2, 3]),
        schedules.Gamma([1, 2, 3]),
    ],
)
def test_a_schedule_of_fixed_sites_is_refused(schedule):
    with pytest.raises(jaxca.NotSupportedError, match="fixed set of sites"):
        jaxca.simulate(AgentModel(KINDS, rest), schedule, 1)


def begin(me, world, rng):
    me.schedule(0.5)


@pytest.mark.parametrize("schedule", ["highest-first:food", "checkerboard"])
def test_ranks_that_scheduled_events_would_not_follow_are_refused(schedule):
    with pytest.raises(jaxca.NotSupportedError, match="only scheduled events"):
        jaxca.simulate(AgentModel(KINDS, space=GRID, setup=begin, events=rest), schedule, 1)


@pytest.mark.parametrize("ask", [lambda me: me.within(1), lambda me: me.distance((0, 0))])
def test_distances_on_a_hexagonal_grid_are_refused(ask):
    model = AgentModel(KINDS, lambda me, world, rng: ask(me), jaxca.Grid((4, 4), "hexagonal"))
    with pytest.raises(jaxca.NotSupportedError, match="hexagonal"):
        jaxca.simulate(model, "fixed-sweep", 1)


def go_wrong(me, world, rng, case=0):
    me.add(food=2**31 - 1, when=case == 1)
    me.set(size=me.size / 0.0, when=case == 2)
    me.set(food=me.food // (me.food - 1), when=case == 3)
    me.set(food=me.others().sum(lambda ant: ant.food << 30), when=case == 4)
    me.schedule(jnp.where(case == 5, -1.0, 0.0), when=case >= 5)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (1, "go_wrong computed a whole number that is too large"),
        (2, "go_wrong gave a field or a position a value that is NaN or infinite"),
        (3, "go_wrong divided a whole number by zero"),
        (4, "go_wrong computed a whole number that is too large"),
        (5, "go_wrong gave a delay that is negative"),
        (6, "Time stands still"),
    ],
)
def test_a_fault_stops_the_run_only_where_its_write_happens(case, message):
    model = AgentModel(KINDS, setup=begin, events=go_wrong)
    assert jaxca.simulate(model, "fixed-sweep", 1, observe="sum_food")["sum_food"][0, -1] == 3
    with pytest.raises(jaxca.RunError, match=message):
        jaxca.simulate(model.with_parameters(case=case), "fixed-sweep", 1)


def test_a_population_that_explodes_ends_with_the_cause(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 60_000)
    model = AgentModel(KINDS, lambda me, world, rng: me.hatch())
    with pytest.raises(jaxca.NotSupportedError, match=r"outgrew.*agents.*grows without limit"):
        jaxca.simulate(model, "fixed-sweep", 40)


@pytest.mark.parametrize(
    ("clash", "message"),
    [
        ({"globals": {"population": 0}}, "could mean two things"),
        ({"reporters": {"population": lambda snapshot: 0}}, "is a reporter of this model"),
    ],
)
def test_a_claim_about_a_name_with_two_meanings_is_refused(clash, message):
    model = AgentModel(KINDS, rest, **clash)
    with pytest.raises(InputError, match=message):
        jaxca.simulate(model, "fixed-sweep", 1, observe="count_ant", stop_when="population > 5")


def test_only_simulate_gives_a_table_of_agents():
    with pytest.raises(jaxca.NotSupportedError, match="Only simulate gives the table"):
        jaxca.compare(AgentModel(KINDS, rest), observe="agents")


@pytest.mark.parametrize("space", [GRID, agents.Box((4, 4))], ids=["grid", "box"])
def test_a_radius_of_nan_is_an_error_only_if_the_query_is_used(space):
    def look(me, world, rng, is_used=0):
        radius = (me.size - 1) / (me.size - 1)
        me.set(food=me.within(radius).sum("food"), when=is_used == 1)

    model = AgentModel(KINDS, look, space)
    jaxca.simulate(model, "fixed-sweep", 1, seed=0)
    with pytest.raises(jaxca.RunError, match="look"):
        jaxca.simulate(model.with_parameters(is_used=1), "fixed-sweep", 1, seed=0)
