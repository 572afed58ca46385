"""The main cases of the engines that XLA compiles."""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

import jaxca
from benchmarks.deviceless import control_flow, counting, h100, hlo
from benchmarks.deviceless.budgets import Case, Section
from jaxca import initial, observables, rules, streams
from jaxca.simulation import planning
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.timeline import Timeline

LAUNCHES, WAITS = "Launches a step", "Waits a step"
BYTES, SECTOR_BYTES = "Bytes an update", "By sectors"
TEMPORARY, MEMORY_SHARE = "Temporary bytes a site", "Memory / estimate"


class Workload(NamedTuple):
    """One compiled call, from a random start, that records the density."""

    rule: rules.Rule
    schedule: str
    engine: str
    steps: int = 2
    records: int = 1
    side: int = 64
    runs: int = 4096


class Compilation(NamedTuple):
    executable: jax.stages.Compiled
    executions: control_flow.Executions
    #: The memory that the size of a batch is chosen by.
    estimated_bytes: int


def compile_and_run(work: Workload) -> Compilation:
    """Compile the call for an H100, and run it on the CPU to see how often its loops go round."""
    model = jaxca.Model(work.rule, jaxca.Grid((work.side, work.side)), initial.Bernoulli())
    with planning.for_accelerator():
        plan = planning.plan(model, work.schedule, work.engine, {"density": observables.Density()})
    every = work.steps // work.records
    cost = AutomatonSimulator(plan, Timeline.of(work.steps, every)).cost
    arrays, structure = eqx.partition(plan.program, eqx.is_array)

    def call(arrays, batch, steps, stops):
        return eqx.combine(arrays, structure).through(batch, steps, None, stops)

    with streams.fixed_settings():
        batch = plan.program.checked_start(0, streams.labels(np.arange(work.runs)))
        if plan.program.engine.takes_budget:
            batch = batch._replace(budget=np.int32(2**30))
        steps = every * np.arange(1, work.records + 1, dtype=np.int32)
        arguments = arrays, batch, np.resize(steps, 128), np.int32(work.records)
        program, flat = jax.make_jaxpr(call)(*arguments), jax.tree.leaves(arguments)
        # As in a simulation, a batch with a budget is kept, and any other is used up.
        first = len(jax.tree.leaves(arrays))
        donated = range(first, len(flat) - 2) if batch.budget is None else ()
        executable = h100.compiled(control_flow.labelled(program), *flat, donate_argnums=donated)
        return Compilation(
            executable, control_flow.executions(program, *flat), cost.bytes * work.runs
        )


def bytes_held(executable: jax.stages.Compiled) -> int:
    """Its arguments, results and temporary memory."""
    memory = executable.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return held + memory.temp_size_in_bytes


def counts(work: Workload) -> dict[str, float]:
    executable, executions, estimated_bytes = compile_and_run(work)
    totals = counting.count(hlo.parse(executable.as_text()), executions)
    memory, sites = executable.memory_analysis(), work.runs * work.side**2
    return {
        LAUNCHES: totals["launches"] / work.steps,
        WAITS: totals["waits"] / work.steps,
        BYTES: totals["bytes"] / (sites * work.steps),
        SECTOR_BYTES: totals["sector bytes"] / (sites * work.steps),
        TEMPORARY: memory.temp_size_in_bytes / sites,
        MEMORY_SHARE: bytes_held(executable) / estimated_bytes,
    }


def _case(name: str, work: Workload, *budgets: float) -> Case:
    """The budgets are those of the first four columns. Memory is held to its estimate."""
    limits = dict(zip((LAUNCHES, WAITS, BYTES, SECTOR_BYTES), budgets, strict=True))
    return Case(f"{name}, {work.engine}", partial(counts, work), limits | {MEMORY_SHARE: 1})


_LIFE = partial(Workload, rules.Life())

# The CPU runs each case too, so most have few runs. A permutation needs more rounds with many.
SECTION = Section(
    "The XLA engines, compiled for an H100",
    [
        _case(
            "Life, synchronous",
            _LIFE("synchronous", "packed", 1024, runs=128),
            1.6,
            0.01,
            0.26,
            0.26,
        ),
        _case(
            "Life, synchronous, every step recorded",
            _LIFE("synchronous", "packed", 128, records=128),
            3,
            0.05,
            0.35,
            0.35,
        ),
        _case("Life, permutation", _LIFE("random-permutation", "packed", 8), 40, 4, 25, 25),
        _case(
            "Life, with replacement",
            _LIFE("with-replacement", "masked", 4, runs=128),
            68,
            4,
            225,
            225,
        ),
        _case(
            "Glauber, checkerboard",
            Workload(rules.Glauber(0.4), "checkerboard", "packed", runs=128),
            36,
            5,
            85,
            85,
        ),
        _case(
            "Voter, permutation",
            Workload(rules.Voter(3), "random-permutation", "masked", runs=32),
            80,
            5,
            540,
            540,
        ),
        _case(
            "Kawasaki, with replacement",
            Workload(rules.Kawasaki(0.4), "with-replacement", "masked", runs=32),
            3500,
            42,
            2100,
            3800,
        ),
        _case(
            "Contact process, Gillespie",
            Workload(rules.Contact(2), "gillespie", "sequential", side=16, runs=128),
            27_000,
            10,
            4100,
            8600,
        ),
    ],
)
