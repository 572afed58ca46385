"""An agent model's program for a GPU (in the emulator), a TPU (under XLA) and a large table."""

from unittest import mock

import jax
import numpy as np
import pytest
import xarray as xr

import jaxca
from jaxca import schedules, streams
from jaxca.agents import models
from jaxca.agents.field_columns import field_columns
from jaxca.engines.compiled.agents.population import Capacity
from jaxca.observables import of_agents
from jaxca.simulation import planning, workers
from jaxca.simulation.agent_kind import AgentKind
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.kinds import RunOptions
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline
from jaxca_kernels.compiler import kernel
from tests.compiler.emulator import ORDERS, emulated

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("model", "schedule"),
    [
        pytest.param(models.wealth(3, 12), "random-permutation", id="wealth"),
        pytest.param(models.wolf_sheep(6, 30, 4), "synchronous", id="wolf-sheep", marks=slow),
        pytest.param(models.vicsek(4, 30), "with-replacement", id="vicsek", marks=slow),
        pytest.param(models.office(arrival_rate=4.0), "fixed-sweep", id="office", marks=slow),
        pytest.param(models.adaptive_voter(20), "poisson", id="voter", marks=slow),
    ],
)
def test_other_devices_give_the_runs_of_a_cpu(model, schedule):
    def runs(batch_size):
        # Each size of batch is compiled anew, for the back end that is then in place.
        observe = ["agents", *(["links"] if model.links else [])]
        observe += [f"mean_{own.prefix}{own.name}" for own in field_columns(model.layout)]
        return jaxca.simulate(
            model, schedule, 12, 3, 5, observe=observe, batch_size=batch_size, engine="compiled"
        )

    expected = runs(1)
    with planning.for_accelerator(), emulated(ORDERS[-1]) as emulator:
        on_a_gpu = runs(3)
    by_xla = mock.Mock(wraps=kernel._BY_XLA)
    with planning.for_accelerator("tpu"), mock.patch.dict(kernel.BACK_ENDS, cpu=by_xla):
        on_a_tpu = runs(3)
    assert emulator.most_runs == 3
    assert by_xla.called
    for found in (on_a_gpu, on_a_tpu):
        # Real fields may differ in their last bits.
        xr.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_only_a_gpu_gets_a_batch_of_tens_of_thousands():
    def batch_size(platform, keeps_to_cpu=False):
        with planning.for_accelerator(platform):
            schedule, timeline = schedules.resolve("random-permutation"), Timeline.of(1, 1)
            simulator = AgentSimulator(
                models.wealth(3, 12), schedule, {}, timeline, keeps_to_cpu=keeps_to_cpu
            )
        return Runner(simulator, 10**6).batching.size

    assert batch_size("cuda") >= 2**14
    assert batch_size("tpu") == batch_size("cpu") == batch_size("cuda", True) <= 2**11


def test_by_default_the_runs_leave_an_accelerator_for_the_cpu():
    def current_device():
        chosen = jax.default_device.value
        return jax.devices("cpu")[0] if chosen == "cpu" else chosen or mock.Mock(platform="gpu")

    with mock.patch.object(workers, "current_device", current_device):
        kind = AgentKind(models.wealth(3, 12))
        setting = schedules.resolve("poisson"), {}, Timeline.of(1, 1)
        for engine, platform in (("auto", "cpu"), ("compiled", "gpu")):
            cost = kind.simulator(*setting, RunOptions(engine)).cost
            with workers.placement(cost.keeps_to_cpu):
                assert workers.current_device().platform == platform


@slow
@pytest.mark.parametrize(
    ("model", "name"),
    [(models.wealth(3, 12), "reverse-sweep"), (models.vicsek(3, 12), "with-replacement")],
)
def test_looking_ahead_changes_no_run(model, name):
    schedule, observed = schedules.resolve(name), of_agents.resolve(model.headline, model)

    def runs(rows, prefetches):
        capacity = Capacity(rows, 1)
        simulator = AgentSimulator(model, schedule, observed, Timeline.of(9, 1), capacity=capacity)
        found = Runner(simulator, 2).run(0, streams.labels(range(2))).values[model.headline]
        assert ("llvm.prefetch" in simulator.engine.kernel().text) == prefetches
        return found

    np.testing.assert_array_equal(runs(2**18, True), runs(12, False))
