"""Pick the engine for a problem."""

import math
from typing import NamedTuple

import jax

from jaxca import cells
from jaxca._support import checks
from jaxca.engines.base import Engine, PreparedEngine, Problem
from jaxca.engines.compiled import bit_planes
from jaxca.engines.compiled.engine import COMPILED
from jaxca.engines.xla.engines import MASKED, PACKED, SEQUENTIAL, SPLIT
from jaxca.errors import NotSupportedError, choice
from jaxca.schedules import Schedule
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.spaces import Grid, Space

#: The engines that `engine=` knows by name.
BUILT_IN: dict[str, Engine] = {
    engine.name: engine for engine in (COMPILED, SEQUENTIAL, MASKED, PACKED, SPLIT)
}
#: That of a checkpoint which names none, as those of jaxca 0.1.0 do.
RELEASED_FORMAT = SEQUENTIAL.checkpoint_format

_SITES_OF_A_LARGE_GRID = 1 << 20
_NEED_NO_LIST = ("synchronous", "alpha", "random-permutation", "fixed-random-sweep")
_TOO_LARGE = (
    "A grid of 2^31 sites or more must stay packed. That takes a deterministic two-state rule, a "
    "Bernoulli start, synchronous, alpha or permutation updating, and only density or counts."
)


def check_size(space: Space, schedule: Schedule) -> None:
    """Refuse what no engine can run, before the schedule makes a list of all the sites."""
    if space.size > checks.INT32_MAX and schedule.name.split(":")[0] not in _NEED_NO_LIST:
        raise NotSupportedError(_TOO_LARGE)


class Selection(NamedTuple):
    engine: Engine
    prepared: PreparedEngine
    #: Why "auto" had to do without the compiled engine, if that would have been its choice.
    not_compiled: str | None = None


def select(wanted: str | Engine, problem: Problem) -> Selection:
    """The engine that is given or named, or for "auto" the one expected to be fastest."""
    if not isinstance(wanted, Engine):
        name = choice("engine", wanted, ["auto", *BUILT_IN])
        if name == "auto":
            return _fastest(problem)
        wanted = BUILT_IN[name]
    found = wanted.try_to_prepare(problem)
    if isinstance(found, str):
        raise NotSupportedError(
            f"The {wanted.name} engine cannot run this: {found}. Use engine='auto'."
        )
    _check_large_enough(wanted, problem)
    return Selection(wanted, found)


def predecessors(engine: Engine, problem: Problem, checkpoint_format: str) -> list[Engine]:
    """The engines with that format whose runs this one can take over between steps.

    It gets their cells and running values, and ticks for the positions of their endings.
    """
    if engine is not COMPILED or not problem.memoryless:
        return []
    # The masked engine's batches are those of the sequential one.
    return [
        other
        for other in (SEQUENTIAL, PACKED)
        if other.checkpoint_format == checkpoint_format and not other.obstacle(problem)
    ]


def _check_large_enough(engine: Engine, problem: Problem) -> None:
    if problem.process.size > engine.most_sites(problem):
        raise NotSupportedError(_TOO_LARGE)


def _fastest(problem: Problem) -> Selection:
    candidates = _by_speed(problem)
    if problem.traced:
        # The packed engine tabulates the rule, for which it needs the values of its parameters.
        candidates = [engine for engine in candidates if engine is not PACKED]
    engine = next(engine for engine in candidates if not engine.obstacle(problem))
    found = COMPILED.try_to_prepare(problem) if _prefers_compiled(problem, engine) else None
    if isinstance(found, PreparedEngine):
        return Selection(COMPILED, found)
    _check_large_enough(engine, problem)
    prepared = engine.prepare(problem)
    if not problem.traced and _overflows(prepared, problem) and not SPLIT.obstacle(problem):
        _check_large_enough(SPLIT, problem)
        return Selection(SPLIT, SPLIT.prepare(problem))
    return Selection(engine, prepared, not_compiled=found)


def _prefers_compiled(problem: Problem, rival: Engine) -> bool:
    """Whether the compiled engine is expected to beat the best of those that XLA compiles."""
    transition, process = problem.transition, problem.process
    if not problem.on_cpu:
        return False
    if problem.stepwise and cells.has_real_fields(transition.blank):
        # The caller may differentiate the steps, and JAX cannot see into machine code.
        return False
    if bit_planes.needs_sorted_events(problem):
        return True
    if bit_planes.suits(problem):
        # A kernel keeps to one core, whereas XLA gives a large grid several and skips quiet rows.
        return not (process.simultaneous and process.size >= _SITES_OF_A_LARGE_GRID)
    if rival is PACKED and not transition.rule_info.stochastic:
        # A stochastic rule would spend its time there on turning random words into planes.
        return False
    if rival is not SEQUENTIAL and _only_compiled_would_sort(problem):
        return False
    # XLA updates a whole grid at once with vector instructions.
    at_once = process.simultaneous and not problem.dependence
    return not (at_once and isinstance(transition.space, Grid))


def _only_compiled_would_sort(problem: Problem) -> bool:
    """Whether each step has new ranks, which a parallel engine only compares between neighbours."""
    needs_order = problem.dependence or problem.timed or problem.accumulators.need_times
    return problem.process.has_changing_ranks and not needs_order


def _overflows(prepared: PreparedEngine, problem: Problem) -> bool:
    """Whether one realization is too large for one device, of which there are several."""
    if jax.device_count() == 1:
        return False
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    return prepared.working_bytes(problem, False) > limit


def _by_speed(problem: Problem) -> list[Engine]:
    """The engines that XLA compiles."""
    process, rule_info = problem.process, problem.transition.rule_info
    parallel_first: list[Engine] = [MASKED, SEQUENTIAL]
    if not isinstance(process, BlockSequential) or rule_info.moves:
        return [SEQUENTIAL] if problem.on_cpu and process.one_at_a_time else parallel_first
    # An order known in advance needs no sort, and may be one long chain that rounds cannot shorten.
    if problem.on_cpu and process.order is not None:
        return [SEQUENTIAL]
    # All at once, a stochastic rule's time goes into random words, and packing only adds to it.
    # Wide counts come from running sums, which only the masked engine has.
    wide_counts = rule_info.wide_counts and isinstance(problem.transition.space, Grid)
    if (rule_info.stochastic or wide_counts) and process.simultaneous:
        return parallel_first
    if problem.on_cpu and rule_info.footprint is None:
        return [PACKED, SEQUENTIAL]
    return [PACKED, *parallel_first]
