"""Boolean networks on every engine, against the plain simulator."""

import random

import numpy as np
import pytest

import jaxca
from jaxca import schedules
from jaxca.checking.plain import agents
from jaxca.checking.plain.spaces import Network
from jaxca.rules import BooleanNetwork
from tests.boolean import networks
from tests.engines import checks, schedule_cases
from tests.engines.agent_cases import Pairing

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "delay", "engine"),
    [
        ("replacement", 0, "compiled"),
        ("synchronous", 0, "masked"),
        pytest.param("permutation", 0, "masked", marks=slow),
        pytest.param("poisson", 0, "sequential", marks=slow),
        pytest.param("gillespie", 0, "compiled", marks=slow),
        pytest.param("coloring", 0, "compiled", marks=slow),
        pytest.param("periodic", 0, "compiled", marks=slow),
        pytest.param("permutation", 1, "compiled", marks=slow),
    ],
)
def test_engines_match_the_plain_simulator(name, delay, engine):
    rng = random.Random(4)
    model, following = networks.network(rng, 12, 3, knock_out="g3", overexpress="g5")
    space = Network([], True, 12)
    schedule, setup = schedule_cases.make(name, model, space, 1, rng, rng)
    if delay:
        schedule, setup = schedules.Delayed(schedule, delay), setup._replace(observation=delay)
    rule = agents.from_states(lambda space, states, site: following(states, site))
    runs = checks.check_runs(Pairing(model, schedule, (rule, space, setup)), engine)
    assert np.any(runs["state"][:, 1] != runs["state"][:, -1])


def test_a_node_with_many_inputs_is_observed_by_name():
    inputs = [f"x{number}" for number in range(101)]
    rule = BooleanNetwork({"Survival": f"maj({', '.join(inputs)})", "hub": "Survival"})
    model = jaxca.Model(rule, rule.graph(), jaxca.initial.Uniform())
    runs = jaxca.simulate(model, "synchronous", 2, 16, 0, observe=["node_state", "Survival", "hub"])
    majority = runs["node_state"].sel(time=0, node=inputs).sum("node") > 50
    assert 0 < majority.sum() < 16
    np.testing.assert_array_equal(runs["Survival"].sel(time=1), majority)
    np.testing.assert_array_equal(runs["hub"].sel(time=2), majority)
