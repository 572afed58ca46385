"""`compare`: run one model under several schedules, in a nested design."""

import dataclasses
import math
from collections import defaultdict
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks, memory
from jaxca.comparison import design, halving, mean_field_gap, questions, step_and_order, verdict
from jaxca.comparison.analysis import Arm, analyse
from jaxca.comparison.questions import Posed
from jaxca.comparison.result import Comparison
from jaxca.engines import Engine
from jaxca.errors import InputError, NotSupportedError
from jaxca.markov.attractor_table import quick_attractors
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.odes.methods import is_method
from jaxca.reporting.contents import ComparisonInputs
from jaxca.simulation import room, schedule_lists
from jaxca.simulation.kinds import AnyModel, Halving, ModelKind, RunOptions, kind_of
from jaxca.simulation.planning import model_facts
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner, compile_together
from jaxca.simulation.simulator import ABSORPTION_TIME, Simulator
from jaxca.simulation.timeline import Timeline
from jaxca.transitions import probing

#: The replicates of the start, the order and the noise.
Shape = tuple[int, ...]
_USUAL_TIME = 100
# The nodes of a graph are recorded over time by default if a run then has at most so many values.
_CURVE_VALUES = 2**11
# By default, the curves of an ending time have at most so many intervals.
_CURVE_POINTS = 200

# If rare outcomes could decide the verdict, so many more replicates are run, as far as they take
# no more runs than the design, or no more site updates than this.
_FURTHER_REPLICATES, _FURTHER_UPDATES = 2048, 10**9


@probing.remembering()
def compare(
    model: AnyModel,
    schedules: schedule_lists.Schedules = None,
    time: float | None = None,
    initials: int = 64,
    orders: int = 32,
    seed: int | None = None,
    *,
    noises: int | None = None,
    observe: Observed | None = None,
    tolerance: float | None = None,
    claim: str | None = None,
    every: float | None = 1,
    times: ArrayLike | None = None,
    stop_at_absorption: bool = False,
    stop_when: StopWhen | None = None,
    mean_field: mean_field_gap.Wanted = False,
    engine: str | Engine = "auto",
    batch_size: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Say whether the mean of an observable at `time` depends on the schedule.

    All schedules share `initials` starts. Each start gets `orders` independent orders, and each
    order `noises` independent draws of a stochastic rule's noise (4 by default, or 32 from a fixed
    start). A level that is not random is run once. A mapping gives the schedules their labels.
    `time` is by default the last of the `times`, or else 100.

    The verdict is judged against `tolerance`, the largest shift that does not matter, or against a
    `claim` such as "density > 0.1". With neither `observe` nor a claim, a lattice model's density,
    correlation and activity are judged together. The curves and the variance split are then those
    of the rule's `headline`, which is judged too and is "density" for most rules. An observable
    with an axis of its own is judged at all its coordinates together. For a Boolean network the
    default is each node's probability of being on, and a small network has its attractors listed.

    `observe="absorption_time"` judges how long the runs last, and so does `stop_when`, unless it
    comes with another observable, which is then taken at the stop. Such a time T is judged by its
    restricted mean, that of min(T, `time`), since runs may be censored.

    An ODE is compared over methods and steps. Each is run again with half its step, which gives its
    `step_error`, and a result persists only if that error does not matter either.

    A rule that gives derivatives takes methods and schedules together. The summary then splits each
    shift from the solution into `shift_from_step` and `shift_from_order`.

    With `mean_field` the result also has the model's mean field, and each schedule's gap to it. A
    mapping gives the options of `jaxca.mean_field`, as in {"pairs": True}.
    """
    kind = kind_of(model)
    labelled = kind.labelled(schedules)
    if time is None and times is None:
        time = _USUAL_TIME
    timeline, seed = Timeline.of(time, every, times), streams.resolve_seed(seed)
    posed = questions.pose(
        kind, observe, tolerance, claim, float(timeline.end), stop_at_absorption, stop_when
    )
    named: dict[str, str] = {}
    if all(map(is_method, labelled.values())):
        named = {"compared": "method"}
        posed = posed._replace(questions=[q._replace(compared="method") for q in posed.questions])
    ends_only = Timeline.of(float(timeline.end))
    few_nodes = posed.axis == "node" and len(posed.questions) * timeline.records <= _CURVE_VALUES
    if every == 1 and times is None and posed.axis and not few_nodes:
        timeline = ends_only
    elif every == 1 and times is None and not posed.observed:
        timeline = Timeline.of(time, max(math.ceil(timeline.end / _CURVE_POINTS), 1))
    # The curves of an ending time follow from that time alone.
    simulated = timeline if posed.observed else ends_only

    absorbing = stop_at_absorption or posed.ending == ABSORPTION_TIME
    options = RunOptions(engine, absorbing, stop_when, posed.final_only)

    def set_up(schedule: object, records: Timeline) -> Simulator:
        watched = {**posed.observed, **kind.watched(schedule, records.end)}
        return kind.simulator(schedule, watched, records, options)

    # Set up every schedule first, so that bad input is refused before any long work.
    simulators: dict[str, Simulator] = {}
    runners: dict[str, tuple[Shape, Runner]] = {}
    for label in labelled:
        simulator = simulators[label] = set_up(labelled[label], simulated)
        shape = design.shape_of(simulator.random_levels, initials, orders, noises)
        _check_one_number(posed, simulator)
        runners[label] = shape, Runner(simulator, math.prod(shape), batch_size)
    halvings, on_halving = _halvings(kind, labelled, float(timeline.end))
    finer = {
        label: Runner(set_up(halved.schedule, simulated), math.prod(runners[label][0]), batch_size)
        for label, halved in halvings.items()
    }
    widest = math.prod(map(max, zip(*(shape for shape, _ in runners.values()), strict=True)))
    kept = 2 * (len(runners) + len(finer)) + 2
    kept += len(posed.questions) * (len(runners) + 1 if posed.axis else 1)
    memory.require(
        8 * kept * widest * timeline.records,
        f"Comparing {len(runners)} schedules x {widest:,} runs x {timeline.records:,} records",
        "Record less often (every=), or use fewer starts or orders.",
    )

    record_times, arms, further = timeline.times(), {}, None
    end = record_times[-1]
    averaged = mean_field_gap.solved(model, mean_field, posed, record_times)
    finals: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    censored: dict[str, np.ndarray] = {}
    with bars(progress) as bar:

        def run(label: str, runner: Runner, shape: Shape, first: int, title: str) -> Arm:
            """The runs under one schedule. Their last values go into `finals` and `censored`."""
            outcome = runner.run(seed, design.labels_of(shape, first), bar(title))
            for key, values in posed.finals(outcome, record_times).items():
                finals[key][label] = values.reshape(shape)
            ending_times = None
            if outcome.ending_times is not None:
                ending_times = outcome.ending_times.reshape(shape)
                censored[label] = np.isnan(ending_times).astype(float)
            history = posed.history(outcome, record_times)
            return Arm(
                history.reshape(*shape, *history.shape[1:]),
                runner.simulator.method,
                " ".join(dict.fromkeys(runner.simulator.terms().values())),
                room.remark(outcome.values.get(room.NAME, np.zeros(0)), label),
                ending_times,
            )

        _compile([runner for _, runner in runners.values()], seed)
        for label, (shape, runner) in runners.items():
            arms[label] = run(label, runner, shape, 0, label)
        step_errors = {}
        for label, runner in finer.items():
            shape, title = runners[label][0], f"{label}, with half the step"
            outcome = runner.run(seed, design.labels_of(shape), bar(title))
            step_errors[label] = halving.StepError.of(
                halving.ArmRuns(arms[label].values, {key: finals[key][label] for key in finals}),
                halving.ArmRuns.of(posed, outcome, record_times, shape),
                halvings[label].order,
            )
        judgements = questions.judge(posed.questions, finals, end)
        doubt = verdict.doubt_from_censoring(censored, end) if censored else ""

        elements = max(runner.simulator.cost.elements for _, runner in runners.values())
        affordable = _FURTHER_UPDATES // (elements * max(math.ceil(timeline.end), 1))
        replicates = min(_FURTHER_REPLICATES, max(widest, affordable))
        worthwhile = replicates > max(_top(shape) for shape, _ in runners.values())
        if worthwhile and not doubt and verdict.hangs_on_rare_outcomes(judgements.values()):
            for label, (shape, _) in runners.items():
                top = next((axis for axis, count in enumerate(shape) if count > 1), None)
                shape = tuple(replicates if axis == top else 1 for axis in range(3))
                runner = Runner(set_up(labelled[label], ends_only), math.prod(shape), batch_size)
                run(label, runner, shape, 2**31, f"{label}, further")
            judgements, further = questions.judge(posed.questions, finals, end), replicates
            doubt = verdict.doubt_from_censoring(censored, end) if censored else ""
    judgements = halving.judged(judgements, step_errors, len(labelled), end)
    facts = model_facts(model, seed) | named
    for simulator in simulators.values():
        facts |= simulator.remarks() | simulator.method_remarks
        facts |= {key: text for key, text in simulator.terms().items() if key == "rate_conversion"}
        facts |= {} if simulator.condition is None else {"stop_when": simulator.condition}
    if doubt:
        judgements = {key: verdict.withheld(item, doubt) for key, item in judgements.items()}
        facts["too_censored"] = doubt
    arguments: dict[str, object] = {
        "time": time,
        "initials": initials,
        "orders": orders,
        "noises": noises,
        "seed": seed,
        "observe": observe,
        "tolerance": tolerance,
        "claim": claim,
        "every": every if times is None else None,
        "times": None if times is None else record_times.tolist(),
        "stop_at_absorption": stop_at_absorption or None,
        "stop_when": stop_when,
        "mean_field": None if averaged is None else mean_field,
    }
    digests = {label: simulator.code_digests() for label, simulator in simulators.items()}
    source = ComparisonInputs(model, labelled, posed.observed.get(posed.name), arguments, digests)
    study = analyse(posed, arms, record_times, judgements, finals, further, facts, source)
    study = halving.with_step_errors(study, posed, step_errors, on_halving)
    if step_and_order.applies(labelled):
        main = study.summary.attrs["observable"]

        def from_the_same_starts(way: object) -> np.ndarray:
            simulator = kind.simulator(way, posed.observed, ends_only, options)
            shape = design.shape_of(simulator.random_levels, further or initials, orders, noises)
            labels = design.labels_of(shape, 2**31 if further else 0)
            outcome = Runner(simulator, len(labels), batch_size).run(seed, labels)
            return posed.finals(outcome, record_times)[main].reshape(shape)

        question = judgements[main].question
        study = step_and_order.separated(study, question, finals[main], from_the_same_starts)

    study = study if averaged is None else mean_field_gap.attached(study, averaged, posed)
    return dataclasses.replace(study, attractors=quick_attractors(model, labelled))


def _halvings(
    kind: ModelKind, labelled: dict[str, object], end: float
) -> tuple[dict[str, Halving], tuple[str, ...]]:
    """For each schedule or method that has a step, and notes on what halving cannot show."""
    found, notes = {}, []
    for label, schedule in labelled.items():
        try:
            if halved := kind.halved(schedule):
                found[label] = halved
        except NotSupportedError as error:
            notes.append(f"Under {label} the error of the step is not estimated. {error}")
    for label, halved in found.items():
        # Within its first step a solution may be the same at half the step, however wrong it is.
        if 0 < end < halved.step:
            raise InputError(
                f"The step of {label} is longer than the time {end:g}, so halving it would not "
                "show its error. Name methods or schedules with shorter steps."
            )
        if not is_method(labelled[label]) and checks.rational(end) % checks.rational(halved.step):
            notes.append(
                f"The time {end:g} falls between two steps of {label}. A schedule records the "
                "state as it stands, and halving may miss the error from that. Choose a step that "
                "divides the time."
            )
    return found, tuple(notes)


def _check_one_number(posed: Posed, simulator: Simulator) -> None:
    if posed.name not in posed.observed:
        return
    shape = simulator.templates[posed.name].shape[1:]
    if shape and not posed.axis:
        raise InputError(
            f"compare needs one number a run, or one at each coordinate of a single axis, but "
            f"{posed.name} has the shape {shape}. Give a function that reduces the state."
        )


def _compile(runners: list[Runner], seed: int) -> None:
    simulator, runs = runners[0].simulator, runners[0].batching.size
    compile_together(runners, seed, partial(simulator.compile_shared, runs))


def _top(shape: Shape) -> int:
    return next((count for count in shape if count > 1), 1)
