"""The programs of agent models, in which each realization has one thread."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import equinox as eqx
import jax
import numpy as np

import jaxca
from benchmarks.deviceless import counting, h100, hlo, ptxas
from benchmarks.deviceless.budgets import Case, Section
from benchmarks.deviceless.fused import LAUNCHES, WAITS, kernel_limits
from benchmarks.deviceless.xla_engines import MEMORY_SHARE, bytes_held
from jaxca import schedules, streams
from jaxca.agents import models
from jaxca.engines.compiled.agents.engine import record_goal
from jaxca.simulation import planning
from jaxca.simulation.agent_simulator import AgentSimulator
from jaxca.simulation.timeline import Timeline

_RUNS = 4096


def counts(make: Callable[[], jaxca.AgentModel], schedule: str) -> dict[str, float]:
    """Of the call that advances a batch. Nothing is run, since no loop lies outside the kernel."""
    with planning.for_accelerator():
        simulator = AgentSimulator(
            make(), schedules.resolve(schedule), {}, Timeline.of(1, 1), keeps_to_cpu=False
        )
    engine, labels = simulator.engine, streams.labels(np.arange(_RUNS))
    arrays, structure = eqx.partition(engine, eqx.is_array)

    def call(arrays, goal, batch):
        return eqx.combine(arrays, structure).advance(goal, batch)

    with streams.fixed_settings():
        batch = jax.eval_shape(lambda: engine.start(streams.seed_words(0), labels))
        executable = h100.compiled(call, arrays, record_goal(), batch, donate_argnums=2)
    totals = counting.count(hlo.parse(executable.as_text()), Counter())
    return {
        LAUNCHES: totals["launches"],
        WAITS: totals["waits"],
        MEMORY_SHARE: bytes_held(executable) / (_RUNS * simulator.cost.bytes),
        **ptxas.counts(*ptxas.kernels_in(executable)),
    }


def _case(name: str, make: Callable[[], jaxca.AgentModel], schedule: str, *budgets: int) -> Case:
    limits = {LAUNCHES: 8, WAITS: 0, MEMORY_SHARE: 1} | kernel_limits(*budgets)
    return Case(f"{name}, {schedule}, agents", partial(counts, make, schedule), limits)


SECTION = Section(
    "Agent models with a thread for each run, in their programs for an H100",
    [
        _case("Wolf-sheep", models.wolf_sheep, "random-permutation", 184, 3650),
        _case("Vicsek", models.vicsek, "synchronous", 168, 3650, 256),
        _case("Office", models.office, "fixed-sweep", 184, 3650, 256),
        _case("Adaptive voter", models.adaptive_voter, "poisson", 184, 3650, 256),
    ],
)
