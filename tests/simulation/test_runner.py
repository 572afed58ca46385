"""The ensemble runner, with a simulator that is no automaton, and on several devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxca import streams
from jaxca.errors import RunError
from jaxca.io import checkpoints
from jaxca.simulation import batching
from jaxca.simulation.runner import Checkpointing, Runner, map_batches
from jaxca.simulation.simulator import Cost, Point, Simulator, restored
from jaxca.simulation.timeline import Timeline
from jaxca.simulation.workers import Stopped

ROOT = Path(__file__).parents[2]
LABELS = streams.labels(np.arange(7))
TIMES = np.arange(4)


class Growth(Simulator):
    """Run r starts with seed + r agents, which multiply by a factor in each unit of time."""

    timeline = Timeline.of(3, 1)
    method = structure = "growth"
    random_levels = ("initial",)
    code_digests = dict
    cost = Cost(bytes=8, elements=16, batch_elements=64, devices=1, description="one number")

    def __init__(self, factor, capacity=10**6, steps=None):
        self.factor, self.capacity = factor, capacity
        self.steps = [] if steps is None else steps

    @property
    def templates(self):
        return {"agents": np.zeros(0, int)}

    def enlarged(self, error):
        return Growth(self.factor, 10 * self.capacity) if error.fault == "full" else None

    def run_batch(self, points, labels, out, monitor, saved):
        factors = np.repeat([point.simulator.factor for point in points], len(labels))
        agents = np.zeros((len(factors), len(TIMES)), int)
        agents[:, 0] = np.concatenate([point.seed + labels[:, 0] for point in points])
        state = {"agents": agents, "time": np.array(0)}
        if saved is not None:
            state = restored(saved, "growth", state) or state
        while (time := int(state["time"])) < TIMES[-1]:
            self.steps.append(time)
            state["agents"][:, time + 1] = factors * state["agents"][:, time]
            state["time"] = np.array(time + 1)
            if state["agents"].min() < 0:
                raise RunError("Fewer than no agents.")
            if state["agents"].max() > self.capacity:
                raise RunError("Too many agents.", "full")
            monitor.report(1 / TIMES[-1])
            monitor.pause(lambda: {"growth": state})
        out.values["agents"][:] = state["agents"][: len(out.values["agents"])]


def expected(factor, seed):
    return (seed + LABELS[:, :1]) * factor**TIMES


@pytest.mark.parametrize("batch_size", [None, 1, 3, 100])
def test_any_batches_give_every_run_once(batch_size):
    shares = []
    outcome = Runner(Growth(2), 7, batch_size).run(5, LABELS, shares.append)
    np.testing.assert_array_equal(outcome.values["agents"], expected(2, 5))
    assert sum(shares) == pytest.approx(1)


def test_a_run_that_lacks_capacity_gets_more_and_other_faults_are_raised():
    outcome = Runner(Growth(3, capacity=2), 7).run(1, LABELS)
    np.testing.assert_array_equal(outcome.values["agents"], expected(3, 1))
    with pytest.raises(RunError, match="Fewer than no"):
        Runner(Growth(-1), 7).run(1, LABELS)


def test_a_point_that_fails_leaves_the_others_in_its_batch():
    points = [Point(Growth(factor, capacity=50), 1) for factor in (2, -1, 3)]
    never = Checkpointing(None, pytest.fail, np.inf, lambda: False)
    runner = Runner(points[0].simulator, 7, 32, points=3)
    assert runner.batching.width == 3
    values, failures = runner.run_points(points, LABELS, lambda share: None, never)
    assert failures == {1: "Fewer than no agents."}
    np.testing.assert_array_equal(values["agents"][::2], [expected(2, 1), expected(3, 1)])


@pytest.mark.parametrize("stop_after", [1, 3, 5, 11])
def test_stopped_runs_go_on_from_their_checkpoint(tmp_path, stop_after):
    path, steps = tmp_path / "saved.npz", []
    points = [Point(Growth(factor, steps=steps), factor) for factor in (2, 3)]

    def run(stopping):
        def write(entries):
            checkpoints.write(path, "growth", entries)

        checkpointing = Checkpointing(checkpoints.read(path), write, np.inf, stopping)
        runner = Runner(points[0].simulator, 7, points=2)
        return runner.run_points(points, LABELS, lambda share: None, checkpointing).values

    with pytest.raises(Stopped):
        run(lambda: len(steps) >= stop_after)
    assert len(steps) == stop_after
    np.testing.assert_array_equal(run(lambda: False)["agents"], [expected(2, 2), expected(3, 3)])
    # Two batches at each of two points, and no step was taken twice.
    assert steps == [0, 1, 2] * 4


@pytest.mark.parametrize("notes_structures", [True, False])
def test_a_checkpoint_whose_points_were_grouped_otherwise_skips_no_run(tmp_path, notes_structures):
    path, steps, factors = tmp_path / "saved.npz", [], (2, 3, 4, 5)
    points = [Point(Growth(factor, steps=steps), factor) for factor in factors]

    def write(entries):
        if not notes_structures:
            del entries["structures"]
        checkpoints.write(path, "growth", entries)

    def run(stopping):
        checkpointing = Checkpointing(checkpoints.read(path), write, np.inf, stopping)
        runner = Runner(points[0].simulator, 7, 14, points=4)
        return runner.run_points(points, LABELS, lambda share: None, checkpointing).values

    # It stops in the second batch, of points 2 and 3, which then becomes that of 3 alone.
    with pytest.raises(Stopped):
        run(lambda: len(steps) >= 4)
    points[1].simulator.structure = "another"
    found = run(lambda: False)["agents"]
    np.testing.assert_array_equal(found, [expected(factor, factor) for factor in factors])


@pytest.mark.parametrize(("runs", "shape"), [(17, (1, 17)), (600, (2, 300)), (601, (2, 301))])
def test_traced_batches_have_the_least_padding(runs, shape):
    cost = Cost(bytes=8, elements=16, batch_elements=16 * 512, devices=1, description="")
    starts = map_batches(cost, streams.labels(np.arange(runs)), lambda labels: labels[:, 0])
    assert starts.shape == shape
    np.testing.assert_array_equal(starts.ravel()[:runs], np.arange(runs))


@pytest.mark.parametrize(
    ("runs", "options", "size", "width"),
    [
        (100, {}, 128, 1),
        (100, {"workers": 4}, 32, 1),
        (600, {}, 512, 1),
        (600, {"tight": True}, 304, 1),
        (5, {"tight": True, "points": 40}, 5, 51),
    ],
)
def test_the_size_of_a_batch(runs, options, size, width):
    cost = Cost(bytes=8, elements=16, batch_elements=16 * 512, devices=1, description="")
    assert batching.choose(cost, runs, **options)[:2] == (size, width)


ON_DEVICES = """
import json, jax, jaxca
from jaxca.simulation.automaton import _Calls

used, run = set(), _Calls.run

def noting(calls, batch, *others):
    used.update(device.id for device in batch.keys.start.devices())
    run(calls, batch, *others)

_Calls.run = noting
model = jaxca.Model(jaxca.rules.Glauber(0.3), jaxca.Grid((6, 5)), jaxca.initial.Bernoulli(0.5))
found = {}
runs = jaxca.simulate(model, "synchronous", 4, 11, 0, observe=["state", "density"])
found["simulate"] = sorted(used), [runs[name].values.tolist() for name in runs]
used.clear()
study = jaxca.compare(model, ["synchronous", "alpha:0.5"], 3, 3, 2, 0, noises=2, observe="density")
found["compare"] = sorted(used), str(study.summary.to_dict()["data_vars"])
used.clear()
with jax.default_device(jax.devices()[-1]):
    runs = jaxca.simulate(model, "synchronous", 4, 11, 0, observe=["state", "density"])
found["chosen"] = sorted(used), [runs[name].values.tolist() for name in runs]
print(json.dumps(found))
"""


@pytest.mark.slow
def test_simulate_and_compare_use_all_devices_and_give_the_same():
    def on(devices):
        settings = {
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")]),
            "JAX_PLATFORMS": "cpu",
            "JAX_NUM_CPU_DEVICES": str(devices),
        }
        command = [sys.executable, "-c", ON_DEVICES]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    one, three = on(1), on(3)
    assert [devices for devices, _ in three.values()] == [[0, 1, 2], [0, 1, 2], [2]]
    assert [values for _, values in three.values()] == [values for _, values in one.values()]
