"""The compiled engine's kernels with one thread for each realization."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxca
from benchmarks.deviceless import counting, hlo, ptxas
from benchmarks.deviceless.budgets import Case, Section
from benchmarks.deviceless.ptxas import INSTRUCTIONS, REGISTERS, SPILLS
from benchmarks.deviceless.xla_engines import MEMORY_SHARE, Workload, bytes_held, compile_and_run
from jaxca import initial, rules, schedules
from jaxca.simulation import planning
from jaxca_kernels.compiler import cuda
from jaxca_kernels.compiler.kernel import Arguments, Kernel
from jaxca_kernels.compiler.statements import any_in_parallel, put

LAUNCHES, WAITS = "Launches a call", "Waits a call"


def program_counts(work: Workload) -> dict[str, float]:
    executable, executions, estimated_bytes = compile_and_run(work)
    totals = counting.count(hlo.parse(executable.as_text()), executions)
    return {
        LAUNCHES: totals["launches"],
        WAITS: totals["waits"],
        MEMORY_SHARE: bytes_held(executable) / estimated_bytes,
        **ptxas.counts(*ptxas.kernels_in(executable)),
    }


def _life_with_a_log() -> dict[str, int]:
    model = jaxca.Model(rules.Life(), jaxca.Grid((64, 64)), initial.Bernoulli())
    with planning.for_accelerator():
        plan = planning.plan(model, "poisson", "compiled", stop_at_absorption=True, timed=True)
    return ptxas.counts(cuda.ptx(plan.program.engine.kernel(logs=True).on_gpu))


def _real_functions_in_a_block() -> dict[str, int]:
    """What no built-in model uses, so that the assemblers see every kind of instruction."""

    def program(shared, given, state, scratch):
        def one(n):
            x, y = given[n], given[n + 1]
            scratch[n] = jnp.arctan2(x, y) + jnp.cos(x) + x**y + lax.rem(x, y) + lax.round(x)
            return scratch[n] > 0

        put(state, any_in_parallel(99, one))

    row = np.zeros(100, np.float32)
    kernel = Kernel(program, Arguments(None, row, np.uint32(0), row), threads=64)
    return ptxas.counts(cuda.ptx(kernel.on_gpu))


def kernel_limits(registers: int, instructions: int, spills: int = 0) -> dict[str, float]:
    return {REGISTERS: registers, INSTRUCTIONS: instructions, SPILLS: spills}


def _program(name: str, rule: rules.Rule, schedule: object, launches: int, *budgets: int) -> Case:
    # No count depends on the number of steps or of runs.
    work = Workload(rule, schedule, "compiled", steps=2, runs=32)
    limits = {LAUNCHES: launches, WAITS: 2, MEMORY_SHARE: 1} | kernel_limits(*budgets)
    return Case(f"{name}, fused", partial(program_counts, work), limits)


_DELAYED_CLOCKS = schedules.Delayed("gamma:2", 1, 1)

PROGRAMS = Section(
    "Fused kernels with a thread for each run, in their programs for an H100",
    [
        _program("Life, with replacement", rules.Life(), "with-replacement", 42, 96, 750),
        _program("Contact process, Gillespie", rules.Contact(2), "gillespie", 47, 128, 1600),
        _program("Kawasaki, permutation", rules.Kawasaki(0.5), "random-permutation", 47, 128, 3400),
        _program("Exclusion, synchronous", rules.Exclusion(0.5), "synchronous", 47, 128, 1350),
        _program("Schelling, fixed sweep", rules.Schelling(), "fixed-sweep", 47, 128, 1300),
        _program("Voter, delayed gamma clocks", rules.Voter(), _DELAYED_CLOCKS, 68, 128, 4500, 256),
    ],
)
KERNELS = Section(
    "Further kinds of fused kernel",
    [
        Case("Life, Poisson clocks, with a log, fused", _life_with_a_log, kernel_limits(168, 2150)),
        Case(
            "Real functions in a block, fused", _real_functions_in_a_block, kernel_limits(48, 1100)
        ),
    ],
)
