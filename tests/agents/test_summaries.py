"""Sums, means and extremes of fields, which the machine code makes without ending its call."""

import functools
import operator
from unittest import mock

import numpy as np
import pytest

import jaxca
from jaxca import agents, schedules, streams
from jaxca.agents.behaviors import Behavior
from jaxca.agents.field_columns import field_columns
from jaxca.engines.compiled.agents.population import Capacity
from jaxca.observables import of_agents
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline

ANTS, RUNS, LARGEST = 60, 3, 2**31 - 1
# More than the records of one call, and long enough for all the ants to die.
TIMES = np.arange(70) / 2


def live(me, world, rng):
    me.set(mass=me.mass * -0.7)
    me.link_to(me.others().pick(rng), strength=me.mass)
    me.die(when=rng.bernoulli(0.3))


@functools.cache
def colony():
    """Its whole numbers overflow 32 bits, and the sums of its real ones depend on their order."""
    rng = np.random.default_rng(0)
    masses = rng.normal(size=ANTS) * 10.0 ** rng.integers(-20, 20, ANTS)
    start = {"mass": masses, "pair": rng.integers(LARGEST - 9, LARGEST, (ANTS, 2)) * [1, -1]}
    ants = agents.Kind(ANTS, {"mass": 0.0, "pair": [0, 0]}, start=start)
    queens = agents.Kind(2, {"mass": 0.0}, start={"mass": [-2.5, -1.5]})
    # The dust is subnormal.
    ground = {"dust": rng.normal(size=(3, 4)) * 1e-41, "wet": rng.random((3, 4)) < 0.5}
    return jaxca.AgentModel(
        {"ant": ants, "queen": queens},
        {"ant": live},
        jaxca.Grid((3, 4)),
        patches=agents.Patches({"dust": 0.0, "wet": False}, start=ground),
        links=agents.Links(fields={"strength": 0.0}),
    )


def names_for(columns):
    return [f"{of}_{own.prefix}{own.name}" for own in columns for of in PLAIN]


PLAIN = {
    "sum": lambda values: functools.reduce(operator.add, values, 0),
    "mean": lambda values: PLAIN["sum"](values) / len(values) if values else np.nan,
    "min": lambda values: min(values, default=np.nan),
    "max": lambda values: max(values, default=np.nan),
}


def plainly(statistic, column):
    """A reporter that works in Python's own numbers."""

    def report(snapshot):
        if column.table == "agents":
            table = snapshot.agents(column.kind or ("ant" if column.field == "pair" else None))
        else:
            table = getattr(snapshot, column.table)
        values = table[column.field]
        values = values.ravel() if column.component is None else values[:, column.component]
        return PLAIN[statistic](values.tolist())

    return report


@pytest.fixture(autouse=True)
def _traced_once(monkeypatch):
    monkeypatch.setattr(Behavior, "built_in", True)


def simulator_of(observe, times=TIMES, **options):
    observed, timeline = of_agents.resolve(observe, colony()), Timeline.of(None, None, times)
    schedule = schedules.resolve("fixed-sweep")
    return AgentSimulator(
        colony(), schedule, observed, timeline, capacity=Capacity(64, 256), **options
    )


def values_of(simulator):
    return Runner(simulator, RUNS).run(0, streams.labels(range(RUNS))).values


def test_summaries_are_those_of_a_plain_loop_and_of_the_host():
    columns = list(field_columns(colony().layout))
    names = names_for(columns)
    found = values_of(simulator_of(names))
    assert (found["sum_pair_0"][:, 0] > 2**36).all() and found["sum_patch_dust"].all()
    assert np.isnan(found["max_ant_mass"][:, -1]).all() and found["sum_link_strength"].any()

    reporters = {
        f"plain_{of}_{own.prefix}{own.name}": plainly(of, own) for own in columns for of in PLAIN
    }
    expected = values_of(simulator_of([*names, reporters], TIMES[::4]))
    for name in names:
        # A snapshot has the links in another order than their rows.
        error = 1e-12 * np.nanmax(abs(found["max_link_strength"])) * ("link" in name)
        error *= name.startswith(("sum", "mean"))
        plain = expected[f"plain_{name}"]
        np.testing.assert_allclose(found[name][:, ::4], plain, 0, error, err_msg=name)

    with mock.patch.object(AgentSimulator, "_reads_rows", lambda self, item: item.reads_rows):
        by_the_host = values_of(simulator_of(names))
    for name in names:
        np.testing.assert_array_equal(found[name], by_the_host[name], name)


def test_summaries_end_no_call_and_need_no_other_program():
    simulator = simulator_of(["mean_mass", "sum_patch_wet", "max_link_strength"])
    assert simulator.engine.kernel() is simulator_of("population").engine.kernel()
    with mock.patch.object(simulator, "_call", wraps=simulator._call) as call:
        values_of(simulator)
    assert {made.args[1:3] for made in call.call_args_list if made.args[2]} == {(0, 64), (64, 6)}
