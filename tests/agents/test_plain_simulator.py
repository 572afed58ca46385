"""The engine of agent models gives the runs of a plain Python simulator, bit for bit."""

import os

import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import agents, streams
from jaxca.agents.behaviors import Behavior
from jaxca.agents.snapshots import by_component
from jaxca.checking.plain.populations.run import PlainAgentRun
from jaxca.observables import of_agents
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from tests.agents import designs, random_models, steps

# A longer search: JAXCA_TEST_CASES=54 JAXCA_TEST_SEED=1 pytest -m "" -k drawn_at_random
COUNT = int(os.environ.get("JAXCA_TEST_CASES", 0))
SEED = int(os.environ.get("JAXCA_TEST_SEED", 0))
TIMES = [0, 0.3, 1, 1.5, 2.75, 4, 6.1]


@pytest.fixture(autouse=True)
def _traced_once(monkeypatch):
    """A user's function is traced anew for each simulation, in case it has changed."""
    monkeypatch.setattr(Behavior, "built_in", True)


def everything(model):
    names = ["agents", *of_agents.usual(model)]
    names += [f"patch_{name}" for name in model.patches.fields]
    return names + ["links"] * (model.links is not None)


def simulated(model, schedule, seed, realizations, times=TIMES, batch_size=1, **options):
    """Each observable along (run, record), the tables among them, and the last simulator."""
    observed = of_agents.resolve(everything(model), model)
    simulator = AgentSimulator(model, schedule, observed, Timeline.of(None, None, times), **options)
    runner = Runner(simulator, len(realizations), batch_size)
    values = dict(runner.run(seed, streams.labels(realizations)).values)
    result = runner.simulator.completed(
        xr.Dataset(coords={"realization": realizations, "time": times})
    )
    for name in values.keys() & of_agents.TABLES:
        table = agents.table(result, name)
        values[name] = [
            [table[(table.realization == run) & (table.time == time)] for time in times]
            for run in realizations
        ]
    return values, runner.simulator


def assert_same_rows(table, rows, where):
    assert len(table) == len(rows), where
    for found, row in zip(table.to_dict("records"), rows, strict=True):
        row = by_component({name: np.array([value]) for name, value in row.items()})
        expected = {name: value.item() for name, value in row.items()}
        assert {name: found[name] for name in expected} == expected, (where, found, expected)


def assert_matches(design, seed, realization):
    """Gives the plain run."""
    model, space = random_models.model_of(design, seed)
    schedule, plain_schedules = random_models.schedules_of(design)
    plain = PlainAgentRun(model, space, plain_schedules, seed, realization)
    records = [plain.record(time) for time in TIMES]
    # Random waits may be rounded otherwise, and all else is exact to a tick.
    tolerance = 1e-5 if design.is_rounded else 1e-12

    if design.traces:
        trace = jaxca.trace(model, schedule, TIMES[-1], seed, realization=realization)
        found = trace.to_dataframe().to_dict("records")
        for number, (row, expected) in enumerate(zip(found, plain.trace, strict=False)):
            assert abs(row["time"] - expected["time"]) <= tolerance, (number, row, expected)
            assert row | {"time": 0} == expected | {"time": 0}, (number, row, expected)
        assert len(found) == len(plain.trace)

    values, _ = simulated(model, schedule, seed, [realization], logs=design.traces)
    for number, (time, record) in enumerate(zip(TIMES, records, strict=True)):
        for name, (run,) in values.items():
            where = f"{name} at time {time}"
            if name in of_agents.TABLES:
                assert_same_rows(run[number], record[name], where)
            else:
                np.testing.assert_allclose(run[number], record[name], 0, tolerance, err_msg=where)
    return plain


@pytest.mark.parametrize(
    "name", [*designs.QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in designs.SLOW)]
)
def test_the_engine_matches(name):
    design = (designs.QUICK | designs.SLOW)[name]
    runs = [assert_matches(design, 2**40 + 1000 * SEED + n, realization=n) for n in range(3)]
    # The rows of the dead are given up once there are 16 of them.
    assert max(run.state.births - len(run.state.agents) for run in runs) > 20
    if name == "synchronous":
        events = [turn for run in runs for turn in run.trace if "jostle" in turn["stage"]]
        assert sum(turn["void"] for turn in events) > 5


def test_those_models_have_every_schedule_space_and_step():
    listed = [*designs.QUICK.values(), *designs.SLOW.values()]
    assert {name for own in listed for name, _ in own.stages} == set(random_models.SCHEDULES)
    assert {own.space for own in listed} == set(random_models.SPACES)
    stages = [stage for own in listed for stage in (*dict(own.stages).values(), own.events or {})]
    used = {step for stage in stages for parts in stage.values() for step in parts}
    assert used >= {step for each in steps.STEPS.values() for step, _ in each}


@pytest.mark.slow
@pytest.mark.parametrize("number", range(COUNT))
def test_models_drawn_at_random(number):
    design = random_models.drawn_design(number, SEED)
    for variant in range(3):
        assert_matches(design, 2**40 + 1000 * SEED + variant, realization=number + variant)
