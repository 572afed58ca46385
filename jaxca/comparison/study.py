"""`compare`: run one model under several schedules, in a nested design."""

import math
from typing import Any

import numpy as np

from jaxca import checks, memory, observables, streams
from jaxca.comparison import design
from jaxca.comparison.estimates import UNLIMITED
from jaxca.comparison.result import Arm, Comparison, Source, analyse
from jaxca.comparison.verdict import Claim, Question
from jaxca.errors import InputError, spelling
from jaxca.model import Model
from jaxca.simulation import room
from jaxca.simulation.planning import check_model, model_facts, plan
from jaxca.simulation.progress import bars
from jaxca.simulation.runner import Runner
from jaxca.simulation.timeline import Timeline

#: The tolerance for an observable that is a share, when no tolerance or claim is given.
DEFAULT_TOLERANCE = 0.01
# If rare outcomes could decide the verdict, so many more replicates are run, as far as they take
# no more runs than the design, or no more site updates than this.
_FURTHER_REPLICATES, _FURTHER_UPDATES = 2048, 10**9


def compare(
    model: Model,
    schedules: design.Schedules = None,
    time: float = 100,
    initials: int = 64,
    orders: int = 32,
    seed: int | None = None,
    *,
    noises: int | None = None,
    observe: Any = None,
    tolerance: float | None = None,
    claim: str | None = None,
    every: float | None = 1,
    engine: str = "auto",
    batch_size: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Say whether the mean of one observable at `time` depends on the schedule.

    All schedules share `initials` starts. Each start gets `orders` independent orders, and each
    order `noises` independent draws of a stochastic rule's noise (4 by default, or 32 from a fixed
    start). A level that is not random is run once. A mapping gives the schedules their labels.

    The verdict is judged against `tolerance`, the largest shift that does not matter, or against a
    `claim` such as "density > 0.1". Unless the claim names it, `observe` defaults to the rule's
    `headline`, which is "density" for most.
    """
    check_model(model)
    labelled = design.labelled(schedules, model)
    timeline, seed = Timeline.of(time, every), streams.resolve_seed(seed)
    parsed = None if claim is None else Claim.parse(claim)
    name, observable = _one_observable(observe, parsed, model)
    if tolerance is not None:
        if parsed:
            raise InputError("Give a tolerance or a claim, not both.")
        tolerance = float(checks.parameter("tolerance", tolerance, 0))
    elif observable.limits and not parsed:
        tolerance = DEFAULT_TOLERANCE

    # Set up every schedule first, so that bad input is refused before any long work.
    plans: dict[str, tuple[tuple[int, ...], Runner]] = {}
    for label, schedule in labelled.items():
        planned = plan(
            model, schedule, engine, {name: observable} | room.watch(model, schedule, timeline.end)
        )
        shape = design.shape_of(planned, initials, orders, noises)
        runner = Runner(planned, timeline, math.prod(shape), batch_size)
        if runner.templates[name].ndim != 1:
            raise InputError(
                f"compare needs one number a run, but {name} has the shape "
                f"{runner.templates[name].shape[1:]}. Give a function that reduces the state."
            )
        plans[label] = shape, runner
    widest = math.prod(map(max, zip(*(shape for shape, _ in plans.values()), strict=True)))
    memory.require(
        8 * (2 * len(plans) + 3) * widest * timeline.records,
        f"Comparing {len(plans)} schedules x {widest:,} runs x {timeline.records:,} records",
        "Record less often (every=), or use fewer starts or orders.",
    )

    question, times, arms = (
        Question(name, observable.limits or UNLIMITED, tolerance, parsed),
        timeline.times(),
        {},
    )
    with bars(progress) as bar:
        for label, (shape, runner) in plans.items():
            recorded = runner.run(seed, design.labels_of(shape), bar(label)).values
            values = recorded[name].astype(float)
            remark = room.remark(recorded.get(room.NAME, np.zeros(0)), label)
            words = " ".join(dict.fromkeys(runner.plan.terms().values()))
            arms[label] = Arm(
                values.reshape(*shape, -1), runner.program.dynamics.engine.name, words, remark
            )
        judgement = question.judge(
            {label: arm.values[..., -1] for label, arm in arms.items()}, times[-1]
        )

        affordable = _FURTHER_UPDATES // (model.space.size * max(math.ceil(timeline.end), 1))
        further = min(_FURTHER_REPLICATES, max(widest, affordable))
        judged = parsed or tolerance is not None
        if (
            judged
            and judgement.hangs_on_rare_outcomes
            and further > max(_top(s) for s, _ in plans.values())
        ):
            finals = {}
            for label, (shape, first) in plans.items():
                top = next((axis for axis, count in enumerate(shape) if count > 1), None)
                shape = tuple(further if axis == top else 1 for axis in range(3))
                runner = Runner(first.plan, Timeline.of(time), math.prod(shape), batch_size)
                outcome = runner.run(
                    seed, design.labels_of(shape, first=2**31), bar(f"{label}, further")
                )
                finals[label] = outcome.values[name][:, -1].astype(float).reshape(shape)
            judgement = question.judge(finals, times[-1])._replace(further=further)
    facts = model_facts(model, seed)
    for _, runner in plans.values():
        facts |= runner.plan.rule_digest() | {
            key: text for key, text in runner.plan.terms().items() if key == "rate_conversion"
        }
    arguments: dict[str, Any] = {
        "time": time,
        "initials": initials,
        "orders": orders,
        "noises": noises,
    }
    arguments |= {"seed": seed, "observe": observe, "tolerance": tolerance, "claim": claim}
    source = Source(model, labelled, observable, arguments | {"every": every})
    return analyse(arms, times, question, judgement, facts, source)


def _top(shape: tuple[int, ...]) -> int:
    return next((count for count in shape if count > 1), 1)


def _one_observable(
    observe: Any, claim: Claim | None, model: Model
) -> tuple[str, observables.Observable]:
    if observe is None:
        observe = claim.observable if claim else model.rule.headline
    resolved = observables.resolve(observe, model)
    if len(resolved) != 1:
        raise InputError(f"compare takes one observable, not {len(resolved)}.")
    ((name, observable),) = resolved.items()
    if claim and spelling(claim.observable) != spelling(name):
        raise InputError(f"The claim is about {claim.observable}, but the observable is {name}.")
    return name, observable
