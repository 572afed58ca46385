"""From a model and a schedule to a program. This checks all, and compiles next to nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from jaxca import parameters, schedules, streams
from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Tree
from jaxca.engines import Engine, Problem
from jaxca.engines.selection import Selection, check_size, select
from jaxca.engines.staged import StageProblem, select_for_stages
from jaxca.errors import InputError, NotSupportedError
from jaxca.model import Model
from jaxca.observables import Observable, stopping
from jaxca.observables.first_moment import FirstMoment
from jaxca.observables.running import Accumulators
from jaxca.observables.stopping import Condition, StopWhen
from jaxca.odes import methods
from jaxca.rules import RateRule
from jaxca.rules.stages import Stages
from jaxca.schedules.attributes import Conflicts
from jaxca.schedules.coloring import neighbors_in_listed_blocks, neighbors_in_one_block
from jaxca.schedules.delays import Delays, events_of
from jaxca.schedules.distributions import EventDistribution
from jaxca.schedules.processes import EventProcess
from jaxca.schedules.staged import Staged, StageSequence, for_stages, of_each_stage
from jaxca.simulation import stages
from jaxca.simulation.kinds import AnyModel, kind_of
from jaxca.simulation.program import Program, QueueFull, current_device, fingerprints_by_part
from jaxca.transitions import euler
from jaxca.transitions.scoring import Scorer
from jaxca.transitions.staged import StagedTransition
from jaxca.transitions.transition import Transition
from jaxca.version import __version__

_PLATFORM: ContextVar[str | None] = ContextVar("platform", default=None)

_CONVERSION = (
    "An opportunity stands for one time unit of the rule's rates, with the neighbours held still: "
    "a site whose changes have the total rate R makes one with probability 1 - exp(-R), and picks "
    "it in proportion to its rate."
)

_GRADIENTS = "differentiates the events of a rule on a space"
_CHAIN = "lists all the states of a fixed set of sites, and a rule's transitions between them"
#: Why each of these takes only a lattice model.
_NEEDS = {
    "An engine": "executes the events of a rule on a space",
    "A picture": "shows the cells of a grid or a graph",
    "Stepper": "steps an array that has one cell for each site",
    "audit": "examines which sites a rule reads and writes, and solves small copies of its space",
    "calibrate": "fits by the likelihoods and gradients of the events of a rule on a space",
    "check_gradient": _GRADIENTS,
    "compare_attractors": _CHAIN,
    "critical_point": "scales an order parameter of a lattice with its size or over time",
    "exact": _CHAIN,
    "expectation": _GRADIENTS,
    "trace": "lists the events at the sites of a space",
}


@dataclass(frozen=True, eq=False)
class Analysis:
    """A model under a schedule, checked and traced, before any engine is picked for it."""

    model: Model
    schedule: schedules.Schedule
    problem: Problem
    observables: dict[str, Observable]
    #: Digests of the user's functions in the start, and of those in the schedule.
    initial_fingerprints: tuple[Fingerprint, ...]
    schedule_fingerprints: tuple[Fingerprint, ...]
    condition: Condition | None
    #: Empty for a model with one rule.
    stages: tuple["Analysis", ...]

    @cached_property
    def transition(self) -> Transition:
        return _on_device(self.problem.transition)

    @cached_property
    def process(self) -> EventProcess:
        return _on_device(self.problem.process)

    @property
    def clock(self) -> Clock:
        return self.schedule.clock(self.model.space)

    @property
    def delays(self) -> Delays | None:
        return self.problem.delays

    @property
    def conflicts(self) -> Conflicts | None:
        """The policy for conflicts, if moves can be simultaneous."""
        process = self.process
        possible = self.transition.rule_info.moves and not process.one_at_a_time
        return process.conflict_policy if possible else None

    @property
    def random_order(self) -> bool:
        if self.stages:
            return any(stage.random_order for stage in self.stages)
        return self.process.random or (
            self.conflicts is not None and self.conflicts.policy == "random"
        )

    @property
    def random_levels(self) -> list[str]:
        """Where chance enters a run: in any of "initial", "order" and "noise"."""
        levels = {
            "initial": self.model.initial.random,
            "order": self.random_order,
            "noise": self.transition.uses_noise,
        }
        return [level for level, random in levels.items() if random]

    def event_distribution(self) -> EventDistribution:
        """The events with their probabilities, or `NotSupportedError` with the reason."""
        if self.schedule.euler_step is not None:
            raise NotSupportedError("The events of Euler steps are not listed.")
        # `self.process` is on the device, where its numbers have only 32 bits.
        with jax.core.eval_context():
            process = self.schedule.event_process(self.model.space)
        return process.distribution(self.clock, self.transition.rule_info.moves)

    def neighbors_together(self) -> tuple[Literal["never", "always", "sometimes"], tuple[int, ...]]:
        """Whether sites within the rule's reach act at one moment, and two that do or might.

        It is `NotSupportedError` if that depends on orders which are too many to list.
        """
        process, space = self.process, self.model.space
        if process.one_at_a_time:
            return "never", ()
        moves = self.transition.rule_info.moves
        own_clock = self.schedule.unwrapped.clock(space)
        if (possible := process.possible_blocks(own_clock, moves)) is not None:
            return neighbors_in_listed_blocks(space, possible, self.model.rule.reach)
        fixed = process.fixed_blocks(moves)
        blocks = np.broadcast_to(0, space.size) if fixed is None else fixed
        pair = neighbors_in_one_block(space, blocks, self.model.rule.reach)
        if pair is None:
            return "never", ()
        return "sometimes" if fixed is None else "always", pair

    def check_end(self, end: Fraction) -> None:
        parameters.start_date((self.model.rule, self.schedule))
        for series in parameters.find((self.model.rule, self.schedule), parameters.Series):
            series.check_covers(end)

    def code_digests(self) -> dict[str, str]:
        """A digest of each piece of the user's own code that runs."""
        parts = fingerprints_by_part(
            self.transition,
            self.initial_fingerprints,
            self.schedule_fingerprints,
            self.observables,
            self.condition,
        )
        found = {f"code of {part}": "".join(digests) for part, digests in parts.items()}
        if not self.schedule.built_in:
            # Its own code has already run, and made these arrays and options.
            arrays = [np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(self.process)]
            options = [
                value for value in vars(self.process).values() if isinstance(value, str | bool)
            ]
            found["code of the schedule's events"] = f"{streams.digest((arrays, options)):016x}"
        # A rule declares these beside its function, so its own digest does not show them.
        rule, delays = self.model.rule, self.delays
        if delays is not None and delays.to_effect is not None:
            declared = sorted(rule.checked_counters()), rule.drops_stale_decisions
            if any(declared):
                found["code of the delayed decisions"] = f"{streams.digest(declared):016x}"
        return found

    def rule_digest(self) -> dict[str, str]:
        """For a rule of the user's, whose name does not say what it computes."""
        if self.model.rule.built_in:
            return {}
        digest = str(self.transition.rule_info.fingerprint)
        return {"rule_digest": digest, "digest_method": digest_method()}

    def remarks(self) -> dict[str, str]:
        """What a result should say about the rule, and only tracing the rule can show."""
        if not self.transition.rule_info.ignores_weights:
            return {}
        return {"edge_weights": "The rule never reads the edges' weights, so they were left out."}

    def terms(self) -> dict[str, str]:
        """How the schedule runs this rule, in words."""
        terms = {"schedule_description": self.schedule.describe()}
        for key in ("conflicts", "rate_conversion"):
            texts = [own[key] for stage in self.stages if key in (own := stage.terms())]
            terms |= {key: " ".join(dict.fromkeys(texts))} if texts else {}
        if self.conflicts is not None:
            terms["conflicts"] = self.conflicts.describe()
        if isinstance(self.model.rule, RateRule) and self.transition.conversion == "exponential":
            terms["rate_conversion"] = _CONVERSION
        return terms


@dataclass(frozen=True, eq=False)
class Plan(Analysis):
    """An analysis with the engine that runs it, and the program to compile."""

    engine: Engine
    program: Program
    #: Why "auto" had to do without the compiled engine, if that would have been its choice.
    not_compiled: str | None = None

    @cached_property
    def transition(self) -> Transition:
        return self.program.transition

    @cached_property
    def process(self) -> EventProcess:
        return self.program.engine.process

    def with_larger_queues(self, error: QueueFull) -> "Plan":
        """The same runs with larger queues, unless the user has set their size."""
        assert self.delays is not None
        if (delays := self.delays.enlarged()) is None:
            raise error
        problem = self.problem._replace(delays=delays)
        program = replace(self.program, engine=_on_device(self.engine.prepare(problem)))
        return replace(self, problem=problem, program=program)

    @property
    def devices(self) -> int:
        """How many devices hold one realization."""
        return self.program.engine.devices

    @property
    def batch_sites(self) -> int:
        """How many sites all the runs of a batch should have together."""
        return self.program.engine.batch_sites(self.problem)

    def working_bytes(self, splits_steps: bool) -> int:
        """A generous estimate for one run. With `splits_steps`, some records lie inside a step."""
        return self.program.engine.working_bytes(self.problem, splits_steps)

    def engine_remarks(self) -> dict[str, str]:
        """Unlike `remarks`, these may differ on another machine or with another version."""
        if self.not_compiled is None:
            return {}
        return {"not_compiled": f"The compiled engine could not run this: {self.not_compiled}."}


@contextmanager
def for_accelerator(platform: str = "cuda") -> Iterator[None]:
    """In this thread, plan as for a GPU or TPU. A CPU can run such a plan, to the same results."""
    token = _PLATFORM.set(platform)
    try:
        yield
    finally:
        _PLATFORM.reset(token)


def planned_platform() -> str:
    """That of the default device, or the one given to `for_accelerator`."""
    return _PLATFORM.get() or _platform_of(current_device())


def plan(
    model: Model,
    schedule: str | schedules.Schedule,
    engine: str | Engine = "auto",
    observables: dict[str, Observable] | None = None,
    stop_at_absorption: bool = False,
    timed: bool = False,
    *,
    traced: bool = False,
    stepwise: bool = False,
    scorer: Scorer | None = None,
    stop_when: StopWhen | None = None,
) -> Plan:
    """`timed`, `traced` and `stepwise` are as in a `Problem`."""
    found = analyze(model, schedule, observables, stop_at_absorption, timed, scorer, stop_when)
    problem = found.problem._replace(traced=traced, stepwise=stepwise)
    selected, ready, not_compiled = _select(engine, problem, found.stages)
    if found.condition is not None and not ready.stops_runs_singly:
        raise NotSupportedError(
            f"The {selected.name} engine cannot stop each run at a time of its own, as stop_when "
            "needs. Use engine='auto'."
        )
    prepared, start, accumulators, condition = _on_device(
        (ready, problem.initial, problem.accumulators, found.condition)
    )
    digests = found.initial_fingerprints, found.schedule_fingerprints
    program = Program(
        prepared,
        start,
        found.observables,
        accumulators,
        problem.stops_when_absorbed,
        *digests,
        condition,
    )
    return Plan(
        model,
        found.schedule,
        problem,
        found.observables,
        *digests,
        found.condition,
        found.stages,
        selected,
        program,
        not_compiled,
    )


def analyze(
    model: Model,
    schedule: str | schedules.Schedule,
    observables: dict[str, Observable] | None = None,
    stop_at_absorption: bool = False,
    timed: bool = False,
    scorer: Scorer | None = None,
    stop_when: StopWhen | None = None,
) -> Analysis:
    """For what needs the transition and the event process, and runs nothing."""
    space = check_model(model).space
    if methods.is_method(schedule):
        raise NotSupportedError(
            f"This goes through the events at single sites, but {methods.resolve(schedule).name} "
            "is a method for differential equations, which has none. A rule that gives "
            "derivatives can take Euler steps instead, as under 'synchronous:step=0.01'."
        )
    chosen = for_stages(schedules.resolve(schedule), model.rule.stage_names).on(space)
    observables = observables or {}
    each: tuple[Analysis, ...] = ()
    if model.rule.stage_names:
        each = tuple(
            analyze(part, own, timed=timed, scorer=its_scorer)
            for part, own, its_scorer in zip(
                model.stages, of_each_stage(chosen), stages.scorers(model, scorer), strict=True
            )
        )
        chosen, process, delays, transition = _of_stages(model, each)
    else:
        chosen, process, delays, transition = _of_one_rule(model, chosen, scorer)
    digests = *transition.attribute_fingerprints, *process.fingerprints
    if stop_at_absorption and parameters.find(model.rule, parameters.Series):
        raise NotSupportedError(
            "No state is known to be absorbing while a series drives the rule: a later value could "
            "set it going again. Drop stop_at_absorption."
        )
    if stop_at_absorption:
        transition.check_changes_are_known("Absorption", "Use stop_when, with a condition.")
    timed |= transition.needs_ticks or transition.rule_info.moves_anywhere
    clock = partial(chosen.clock, space)
    condition = None
    if stop_when is not None:
        if stop_at_absorption:
            raise InputError(
                "Give stop_when or stop_at_absorption, not both: one time could not tell which "
                "ended a run. Put both ends in the condition, as in 'population >= 100 or "
                "population == 0'."
            )
        one_moment = process.is_one_moment and delays is None
        condition = stopping.resolve(stop_when, observables, model, transition, clock, one_moment)
    observables = {
        name: item.on(name, transition).with_clock(name, clock)
        for name, item in observables.items()
    }
    accumulators = Accumulators.of(observables, clock)
    if condition is not None and condition.follows_events:
        accumulators = accumulators.including(
            stopping.KEY, FirstMoment(condition, transition), clock
        )
    if timed or accumulators.need_times:
        process = process.timed(clock())
    _check_meaning(transition, process, delays)
    start = model.initial.numbered(space)
    platform = planned_platform()
    problem = Problem(
        transition,
        process,
        delays,
        start,
        on_cpu=platform == "cpu",
        on_cuda=platform == "cuda",
        accumulators=accumulators,
        counts_only=all(item.counts_only for item in observables.values()),
        stops_when_absorbed=bool(stop_at_absorption),
        stops_at_condition=condition is not None,
        timed=timed,
    )
    return Analysis(
        model, chosen, problem, observables, start.fingerprints(space), digests, condition, each
    )


_Events = tuple[schedules.Schedule, EventProcess, Delays | None, Transition]


def _of_one_rule(model: Model, chosen: schedules.Schedule, scorer: Scorer | None) -> _Events:
    space = model.space
    if isinstance(model.rule, RateRule):
        chosen = chosen.for_rates(model.rule.bound_on(space))
    chosen = euler.with_step(chosen, model.rule)
    check_size(space, chosen)
    chosen = chosen.for_reach(model.rule.reach)
    process, delays = events_of(chosen, space)

    transition = Transition(
        euler.stepped(model, chosen), process, lambda: chosen.clock(space), scorer
    )
    # A move also writes a neighbour, and so affects events one step farther away.
    if (
        transition.rule_info.moves
        and (wider := chosen.for_reach(model.rule.reach + 1)) is not chosen
    ):
        chosen, (process, delays) = wider, events_of(wider, space)
    return chosen, process, delays, transition


def _of_stages(model: Model, each: tuple[Analysis, ...]) -> _Events:
    assert isinstance(model.rule, Stages)
    for name, stage in zip(model.rule.stage_names, each, strict=True):
        stages.check(name, stage.problem)
    chosen = Staged(*(stage.schedule for stage in each))
    process = StageSequence.of([stage.problem.process for stage in each], chosen, model.space)
    # An observable looks at a stage's series at the times of the whole model.
    clock = partial(chosen.clock, model.space)
    transitions = [
        Transition(euler.stepped(stage.model, stage.schedule), stage.problem.process, clock)
        if parameters.find(stage.model.rule, parameters.Series)
        else stage.problem.transition
        for stage in each
    ]
    return chosen, process, None, StagedTransition(model.rule, transitions)


def _select(engine: str | Engine, problem: Problem, each: tuple[Analysis, ...]) -> Selection:
    if not each:
        return select(engine, problem)
    stages.check_accumulators(problem.accumulators)
    own = [StageProblem(stage.problem, stage.clock.period) for stage in each]
    return select_for_stages(engine, problem, own)


def _platform_of(device: jax.Device) -> str:
    # JAX calls the devices of every vendor "gpu". The kernels' PTX needs Volta or a later one.
    is_nvidias = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return "cuda" if is_nvidias and float(device.compute_capability) >= 7 else device.platform


def _on_device(tree: Tree) -> Tree:
    # Once, so that no call copies a large start, graph or table again.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if eqx.is_array(leaf) else leaf, tree)


def _check_meaning(transition: Transition, process: EventProcess, delays: Delays | None) -> None:
    if transition.needs_ticks and not process.allows_changing_rates:
        raise NotSupportedError(
            "Gillespie's method needs rates that stay put between events, and so a series that is "
            "held and changes at whole times. Use thinning, which follows any series."
        )
    if delays is None or delays.to_sight is None or delays.own_state_is_current:
        return
    if transition.rule_info.moves:
        raise NotSupportedError(
            "An agent that moves, or that changes a neighbour, must see its own state as it is, or "
            "it could act for one that has left. Drop own_state='delayed'."
        )
    if isinstance(transition.rule, RateRule) or transition.conversion != "exponential":
        raise NotSupportedError(
            "Rates are those of leaving the state that a site is in, so it must see that state as "
            "it is. Drop own_state='delayed'."
        )


def check_model(model: object, entry_point: str = "An engine") -> Model:
    """For what takes only a lattice model. Another kind of model is refused with the reason."""
    if not isinstance(model, Model):
        raise NotSupportedError(kind_of(model).refusal(entry_point, _NEEDS[entry_point]))
    return model


def digest_method() -> str:
    """All that a digest of code depends on, beside the code. Two compare only if this is equal."""
    bits = 64 if jax.config.read("jax_enable_x64") else 32
    return (
        f"jaxca {__version__}, JAX {jax.__version__}, jaxlib {jaxlib.__version__}, {bits}-bit, "
        f"{current_device().platform}"
    )


def model_facts(model: AnyModel, seed: int) -> dict[str, str | int]:
    return {
        **kind_of(model).descriptions(),
        "seed": seed,
        "stream_version": streams.STREAM_VERSION,
        "jaxca_version": __version__,
        "jax_version": jax.__version__,
        "jaxlib_version": jaxlib.__version__,
        "device": current_device().device_kind,
    }
