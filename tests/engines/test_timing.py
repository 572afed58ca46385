"""Delays for each site and waiting times for each state, against the plain simulator."""

import random
from fractions import Fraction

import jax.numpy as jnp
import pytest

import jaxca
from jaxca import initial, moves, schedules
from jaxca.checking.plain import clocks
from jaxca.checking.plain.agents import PlainMove, PlainSchedule
from jaxca.checking.plain.spaces import Lattice
from tests.engines import agent_cases, checks
from tests.engines.agent_cases import Pairing, moving

slow = pytest.mark.slow


def delayed(pairing, observation, execution, own_state="current"):
    """Each site gets one of the delays in a list."""
    model, schedule, (rule, space, setup) = pairing
    rng = random.Random(0)
    given = [
        [rng.choice(delay) for _ in range(space.size)] if isinstance(delay, list) else delay
        for delay in (observation, execution)
    ]
    exact = [
        [Fraction(str(each)) for each in delay] if isinstance(delay, list) else Fraction(str(delay))
        for delay in given
    ]
    setup = setup._replace(
        observation=exact[0], execution=exact[1], own_state_is_current=own_state == "current"
    )
    schedule = schedules.Delayed(schedule, *given, own_state=own_state)
    return Pairing(model, schedule, (rule, space, setup))


def check(pairing, engine):
    counts = ["opportunities", "changes_per_site", "time_average"]
    # The sequential engine compiles its whole loop again for a record inside a step.
    every = 0.5 if engine == "compiled" else 1
    checks.check_runs(pairing, engine, counts, every=every, stop_at_absorption=True)


# Sums such as 0.3 + 0.7 fall on the moments of later turns, and of other sites' effects.
AGES, LAGS = [0, 0.3, 0.7, 1], [0, 0.3, 0.7, 1.3]


@pytest.mark.parametrize(
    ("rule", "edges", "schedule", "observation", "execution", "engine"),
    [
        ("colonist", "open", "periodic", AGES, LAGS, "compiled"),
        pytest.param("contact", "graph", "synchronous", AGES, LAGS, "sequential", marks=slow),
        pytest.param("colonist", "graph", "synchronous", AGES, LAGS, "sequential", marks=slow),
        pytest.param("wanderer", "periodic", "blocks:agents", 0.7, LAGS, "compiled", marks=slow),
        pytest.param("colonist", "fixed", "periodic", AGES, LAGS, "sequential", marks=slow),
        pytest.param("contact", "digraph", "gillespie", 0.3, LAGS, "compiled", marks=slow),
        pytest.param("contact", "reflect", "thinning", AGES, 0.3, "compiled", marks=slow),
    ],
    ids=lambda value: "by-site" if isinstance(value, list) else None,
)
def test_delays_for_each_site(rule, edges, schedule, observation, execution, engine):
    check(delayed(agent_cases.make(rule, edges, schedule, None, 0), observation, execution), engine)


def _expose(cell, other):
    return cell, other.replace(state=jnp.where(other.state == 1, 2, other.state))


def _plain_expose(own, other):
    return own, other | {"state": 2} if other["state"] == 1 else other


def _outcomes(cell, scale):
    """Agents walk and age, infect their neighbours, fall ill or die, and recover in two ways."""
    is_in = [cell.state == state for state in range(4)]
    return [
        (scale * ~is_in[0], moves.swap()),
        (scale * is_in[3], moves.pair(_expose)),
        (scale / 2 * is_in[2], cell.replace(age=cell.age + 1)),
        (scale / 2 * is_in[2], 3),
        (scale / 4 * (is_in[2] | is_in[3]), 0),
        (scale / 2 * is_in[3], moves.hop(becoming=cell.replace(state=1))),
    ]


def _plain_outcomes(own, scale):
    is_in = [own["state"] == state for state in range(4)]
    return [
        (scale * (not is_in[0]), own, PlainMove("neighbor", False)),
        (scale * is_in[3], own, PlainMove("neighbor", False, function=_plain_expose)),
        (scale / 2 * is_in[2], own | {"age": own["age"] + 1}, None),
        (scale / 2 * is_in[2], own | {"state": 3}, None),
        (scale / 4 * (is_in[2] or is_in[3]), own | {"state": 0}, None),
        (scale / 2 * is_in[3], own | {"state": 1}, PlainMove("neighbor", True)),
    ]


def walkers(rates, ties="random"):
    scale, kind = (2, {"rates": True}) if rates else (0.25, {"stochastic": True})
    rule = jaxca.local_rule(states=4, fields={"age": 0}, counters=[], **kind)(
        lambda cell, neighbors: _outcomes(cell, scale)
    )
    twin = moving(lambda space, cells, site, time: _plain_outcomes(cells[site], scale))
    twin.rates = rates
    model = jaxca.Model(rule, jaxca.Grid(20), initial.Uniform())

    means, fixed = [0.25, 0.5] * 10, [0.3] * 20
    waits = {(2, 3) if rates else 2: 0.3, 3: schedules.Weibull(2, means)}
    plain_waits = {2: clocks.periodic(fixed, fixed), 3: clocks.weibull(2, means)}
    if not rates:
        waits[1] = plain_waits[1] = None
    setup = PlainSchedule(None, waits=plain_waits, targets={2: 3}, ties=ties)
    return Pairing(model, schedules.WaitingTimes(waits, ties=ties), (twin, Lattice((20,)), setup))


@pytest.mark.parametrize("engine", ["compiled", pytest.param("sequential", marks=slow)])
def test_clocks_travel_with_agents_and_are_set_by_a_neighbours_event(engine):
    check(walkers(rates=True), engine)


@slow
def test_clocks_on_the_sequential_engine():
    model, _, (rule, space, _) = agent_cases.make("colonist-rates", "open", "gillespie", None, 0)
    setup = PlainSchedule(None, waits={0: clocks.refractory(0.25, [0.5] * space.size)})
    schedule = schedules.WaitingTimes({0: schedules.Refractory(0.25, 0.5)})
    checks.check_runs(Pairing(model, schedule, (rule, space, setup)), "sequential")


@slow
@pytest.mark.parametrize("name", ["glauber", "voter", "emigrant"])
def test_clocks_under_the_other_kinds_of_rule(name):
    model, _, (rule, space, _) = agent_cases.make(name, "periodic", "gillespie", None, 0)
    setup = PlainSchedule(None, waits={1: clocks.refractory(0.25, [0.5] * space.size)})
    schedule = schedules.WaitingTimes({1: schedules.Refractory(0.25, 0.5)})
    checks.check_runs(Pairing(model, schedule, (rule, space, setup)), "compiled")


@slow
def test_a_firing_is_an_opportunity_for_a_rule_with_probabilities():
    check(walkers(rates=False, ties="site-order"), "compiled")


@slow
def test_clocks_are_set_when_a_delayed_change_takes_effect():
    check(delayed(walkers(rates=True), 0.25, [0, 0.125, 0.5]), "compiled")
