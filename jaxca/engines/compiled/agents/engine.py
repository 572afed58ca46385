"""Put the loop of an agent model together, start a batch of runs, and advance it."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import streams
from jaxca._support import caching, user_code
from jaxca.agents import probing
from jaxca.agents.behaviors import AgentStage, Behavior
from jaxca.agents.conditions import StopCondition
from jaxca.agents.field_columns import FieldColumn, field_columns
from jaxca.agents.layout import GLOBALS, PATCHES
from jaxca.agents.model import AgentModel
from jaxca.agents.probing import BehaviorInfo
from jaxca.agents.tables import QUEUES
from jaxca.engines.compiled.agents import activation
from jaxca.engines.compiled.agents.calendar import Calendar
from jaxca.engines.compiled.agents.links import LinkLists
from jaxca.engines.compiled.agents.packing import Packer
from jaxca.engines.compiled.agents.population import Capacity, WorldTables
from jaxca.engines.compiled.agents.program import AgentLoop, Counters, LoopState, RecordGoal
from jaxca.engines.compiled.agents.resources import Resources
from jaxca.engines.compiled.agents.start import Start, defaults_of
from jaxca.engines.compiled.agents.state import WorldState
from jaxca.engines.compiled.agents.summaries import Summarizer
from jaxca.engines.compiled.agents.turns import Part, StageTurns, Workspace
from jaxca.engines.compiled.kernels import Parts, kernel_for
from jaxca.errors import NotSupportedError
from jaxca.schedules.attributes import Conflicts
from jaxca.schedules.populations import (
    AgentDraws,
    AgentProcess,
    AgentRenewal,
    AgentSubsets,
    AgentSweep,
)
from jaxca.spaces.labels import replaced
from jaxca.transitions.probing import remembered
from jaxca_kernels.compiler import memory
from jaxca_kernels.compiler.code import CannotCompile
from jaxca_kernels.compiler.kernel import Kernel
from jaxca_kernels.compiler.memory import lasting
from jaxca_kernels.threefry import subkey

#: The most records of one call.
RECORDS_A_CALL = 64
_FEWEST_LOGGED = 1 << 14


class AgentProblem(NamedTuple):
    """A model under a schedule, with all that tracing its behaviours has found."""

    model: AgentModel
    #: One for each stage. A model with no stages has one, for its events at one moment.
    processes: tuple[AgentProcess, ...]
    infos: dict[Behavior, BehaviorInfo]
    #: Of the schedule's functions and of the condition.
    other_code: tuple[user_code.Fingerprint, ...]
    condition: StopCondition | None
    #: The lists that any of that code goes through.
    lists: frozenset[str]
    #: The parameters in which the runs keep their score.
    scored: tuple[str, ...]

    @classmethod
    def of(
        cls,
        model: AgentModel,
        processes: Sequence[AgentProcess],
        condition: StopCondition | None = None,
        scored: tuple[str, ...] = (),
    ) -> "AgentProblem":
        # What the behaviours see of the model, which leaves out the numbers of agents.
        seen = model.layout, caching.structure_of((model.space, model.parameters))

        def info_of(behavior: Behavior) -> BehaviorInfo:
            built_in = _is_built_in(model, behavior)
            key = BehaviorInfo, behavior, seen
            return remembered(key, lambda: probing.probe(model, behavior), built_in)

        def code_of(table: str, attribute: Any) -> user_code.Fingerprint:
            key = user_code.Fingerprint, table, attribute, seen
            is_field = isinstance(attribute.source, str)
            return remembered(
                key, lambda: probing.probe_attribute(model, table, attribute), is_field
            )

        once = AgentSweep("birth", Conflicts())
        for_stages = [
            once if stage.table == GLOBALS else process
            for stage, process in zip(model.stages, processes, strict=False)
        ]
        read = [(stage.table, own) for stage, own in zip(model.stages, for_stages, strict=True)]
        if model.events is not None:
            read.append((model.events.table, processes[0]))
        infos = {behavior: info_of(behavior) for behavior in model.behaviors}
        lists = frozenset[str]().union(*(info.lists for info in infos.values()))
        code = [code_of(table, each) for table, own in read for each in own.attributes]
        code += [digest for process in processes for digest in process.fingerprints]
        if condition is not None:
            trace = partial(probing.probe_condition, model, condition)
            digest, own_lists = remembered((StopCondition, condition, seen), trace, False)
            code, lists = [*code, digest], lists | own_lists
        every = *for_stages, processes[0]
        return cls(model, every, infos, tuple(code), condition, lists, scored)

    @property
    def fingerprints(self) -> list[user_code.Fingerprint]:
        return [*(self.infos[own].fingerprint for own in self.model.behaviors), *self.other_code]

    def does(self, *actions: str) -> bool:
        return any(info.does(*actions) for info in self.infos.values())

    def acts_together(self, behavior: Behavior) -> bool:
        """Whether some stage runs it in blocks of simultaneous events."""
        pairs = zip((*self.model.stages, self.model.events), self.processes, strict=True)
        return any(s and own.order == "together" and behavior in s.behaviors for s, own in pairs)

    @property
    def random_levels(self) -> tuple[str, ...]:
        model, process = self.model, self.processes[-1]

        def draw(stages: Sequence[AgentStage]) -> bool:
            return any(self.infos[own].draws for stage in stages for own in stage.behaviors)

        def has_random_conflicts(stage: AgentStage, process: AgentProcess) -> bool:
            is_random = process.order == "together" and process.conflicts.policy == "random"
            return is_random and self.turns(stage, 0, process).can_conflict

        pairs = list(zip(model.stages, self.processes, strict=False))
        order = any(own.random or has_random_conflicts(stage, own) for stage, own in pairs)
        acting = list(model.stages)
        if model.events is not None:
            acting.append(model.events)
            order |= process.order.startswith("random")
            order |= has_random_conflicts(model.events, process)
        scattered = any(kind.count and kind.at is None for kind in model.kinds.values())
        start = draw(model.setup) or (model.space is not None and scattered)
        levels = {"initial": start, "order": order, "noise": draw(acting)}
        return tuple(name for name, is_random in levels.items() if is_random)

    def turns(self, stage: AgentStage, number: int, process: AgentProcess | None) -> StageTurns:
        listed = self.model.behaviors
        parts = tuple(Part(own, self.infos[own], listed.index(own)) for own in stage.behaviors)
        return StageTurns(parts, number, Conflicts() if process is None else process.conflicts)


class AgentEngine(eqx.Module):
    """A batch is the tree of the loop's lasting arrays, each with a first axis of runs."""

    loop: AgentLoop
    on_cuda: bool = eqx.field(static=True)
    #: Of the user's code, so that a change in it compiles anew.
    digests: tuple[user_code.Fingerprint, ...] = eqx.field(static=True)

    def __init__(
        self,
        problem: AgentProblem,
        capacity: Capacity,
        on_cuda: bool,
        logs: bool = False,
        summarized: Sequence[FieldColumn] | None = None,
    ) -> None:
        """Each record has summaries of those columns. None leaves out the code for them."""
        self.loop, self.on_cuda = _loop(problem, capacity, logs, summarized), on_cuda
        infos, model = problem.infos, problem.model
        own = [infos[each].fingerprint for each in infos if not _is_built_in(model, each)]
        self.digests = (*own, *problem.other_code)

    @property
    def bytes_a_run(self) -> int:
        declared = (d for d in jax.tree.leaves(self.loop) if isinstance(d, memory.Declaration))
        return sum(int(np.prod(array.shape)) * array.dtype.itemsize for array in declared)

    def kernel(self) -> Kernel:
        try:
            # No other engine runs agent models, so there are no other bits to agree with.
            # On a GPU, unrolled loops over the rows would only lengthen the kernel.
            threads, unrolls = (1, False) if self.on_cuda else (None, True)
            return kernel_for(
                _run, self, record_goal(), threads, matches_xla=False, unrolls=unrolls
            )
        except CannotCompile as reason:
            raise NotSupportedError(
                f"The model uses {reason}, for which jaxca has no machine code."
            ) from reason

    def start(self, seed: ArrayLike, labels: Array | np.ndarray) -> "AgentEngine":
        """A batch before time 0."""
        if not self.on_cuda:
            # LLVM then works while XLA compiles this function.
            self.kernel().compile_ahead()
        batch = memory.zeros(Parts.of(self).lasting, len(labels))
        return jax.vmap(
            lambda own, label: _with_keys(own, streams.derive(jnp.asarray(seed), label))
        )(batch, labels)

    def advance(self, goal: RecordGoal, batch: "AgentEngine") -> "AgentEngine":
        runs = len(batch.loop.position.stage)
        goals = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (runs, *leaf.shape)), goal)
        return self.kernel()(Parts.of(self).arrays, goals, batch)


def record_goal(times: np.ndarray | tuple = (), first: int = 0, budget: int = 0) -> RecordGoal:
    """For records at these times, each as whole time units and ticks."""
    given, padded = np.reshape(times, (-1, 2)), np.zeros((RECORDS_A_CALL, 2), np.uint32)
    padded[: len(given)] = given
    return RecordGoal(padded, *(np.array(n, np.int32) for n in (len(given), first, budget)))  # type: ignore[arg-type]


def _is_built_in(model: AgentModel, behavior: Behavior) -> bool:
    """Whether it runs no code of the user's, which could change from one call to the next."""
    return behavior.built_in and not behavior.functions_among(model.parameters)


def _run(engine: AgentEngine, goal: RecordGoal) -> None:
    for digest in engine.digests:
        digest.verify_if_touched()
    engine.loop.run(goal)


def _with_keys(batch: AgentEngine, keys: streams.Keys) -> AgentEngine:
    """Stage n has the streams of a lattice's stage n, and the events come after the last."""
    loop, zero = batch.loop, np.uint32(0)

    def keyed(turns: StageTurns, number: int) -> StageTurns:
        own = streams.of_stage(keys, number)
        return replaced(turns, order_keys=own.order, noise_key=own.noise[0])

    state, events = loop.state, loop.events
    if events is not None:
        events = keyed(events, len(loop.stages))
        state = replaced(state, calendar=replaced(state.calendar, key=events.order_keys[2]))
    setup = (
        replaced(turns, noise_key=subkey(keys.start[0], np.uint32(number), zero))
        for number, turns in enumerate(loop.setup)
    )
    stages = (replaced(own, turns=keyed(own.turns, n)) for n, own in enumerate(loop.stages))
    start = replaced(loop.start, key=keys.start[1])
    parts = {"setup": tuple(setup), "stages": tuple(stages), "events": events}
    return replaced(batch, loop=replaced(loop, state=state, start=start, **parts))


def _loop(
    problem: AgentProblem, capacity: Capacity, logs: bool, summarized: Sequence[FieldColumn] | None
) -> AgentLoop:
    model, layout, of_events = problem.model, problem.model.layout, problem.processes[-1]
    scores = sum(np.size(model.parameters[name]) for name in problem.scored)
    world = WorldTables(layout, model.space, capacity, problem.lists)
    units = tuple(model.resources[name] for name in layout.resources)
    state = WorldState(
        world,
        None if model.links is None else LinkLists(),
        None if model.events is None else Calendar(of_events.order, capacity.agents),
        Resources(units) if units else None,  # type: ignore[arg-type]
        model.parameters,
        defaults_of(model),  # type: ignore[arg-type]
        problem.scored,
        lasting(np.float32, scores) if scores else None,
    )

    def members_of(stage: AgentStage) -> int:
        return {PATCHES: world.patches, GLOBALS: 1}.get(stage.table, capacity.agents)

    pairs = list(zip(model.stages, problem.processes, strict=False))
    stages = tuple(
        _activation(problem.turns(stage, n, own), own, members_of(stage), len(pairs) == 1, logs)
        for n, (stage, own) in enumerate(pairs)
    )
    events = None
    if model.events is not None:
        events = problem.turns(model.events, len(stages), of_events)
        pairs.append((model.events, of_events))
    members = max(members_of(stage) for stage, _ in pairs)
    in_blocks = filter(problem.acts_together, model.behaviors)
    words = max((problem.infos[behavior].words for behavior in in_blocks), default=0)
    is_ranked = any(
        isinstance(own, activation.SweepActivation)
        and (own.process.is_ranked or own.process.order == "random-once")
        for own in stages
    )
    summarizer = None
    if summarized is not None and any(field_columns(layout)):
        summarizer = Summarizer(layout, summarized, RECORDS_A_CALL)
    whole, word, flag = lasting(np.int32), lasting(np.uint32), lasting(bool)
    return AgentLoop(
        state,
        Start(model),
        Workspace(members, words, max(2 * members, _FEWEST_LOGGED) if logs else 0),
        activation.Roster(members, is_ranked),
        Packer(world) if problem.does("die") or layout.dimensions else None,
        tuple(problem.turns(stage, -1, None) for stage in model.setup),
        stages,
        events,
        LoopState(flag, word, whole, flag, whole, word, flag),
        Counters(
            lasting(np.int32, RECORDS_A_CALL, len(layout.kinds)),
            None if model.links is None else lasting(np.int32, RECORDS_A_CALL),
            lasting(np.int32, RECORDS_A_CALL, layout.columns[GLOBALS].width),
            lasting(np.int32, RECORDS_A_CALL, *world.tables.demand.shape),
            lasting(np.int32, RECORDS_A_CALL, len(units), QUEUES.width) if units else None,
            lasting(np.float32, RECORDS_A_CALL, scores) if scores else None,
            lasting(np.uint32, RECORDS_A_CALL, 2),
        ),
        summarizer,
        problem.condition,
    )


def _activation(
    turns: StageTurns, process: AgentProcess, members: int, keeps_time: bool, logs: bool
) -> activation.Activation:
    if isinstance(process, AgentDraws):
        return activation.DrawActivation(turns, process)
    if isinstance(process, AgentSubsets):
        return activation.SubsetActivation(turns, process)
    if isinstance(process, AgentRenewal):
        return activation.ClockActivation(turns, process, members, keeps_time)
    assert isinstance(process, AgentSweep)
    infos = [part.info for part in turns.parts]
    if not logs and all(info.changes_only_itself and not info.has_claims for info in infos):
        is_one_block = process.order == "together" and not process.is_ranked
        are_independent = not any(info.reads_peers for info in infos)
        # In a model's only stage, the time of a turn depends on its place in the order.
        if is_one_block or (are_independent and not keeps_time):
            return activation.AllAtOnce(turns, not are_independent)
    return activation.SweepActivation(turns, process)
