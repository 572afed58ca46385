"""Rules that take turns within a time unit."""

import itertools
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxca
from jaxca import initial, moves, rules, schedules
from jaxca.checking.plain import agents
from jaxca.checking.plain import rules as plain_rules
from jaxca.checking.plain.agents import PlainMove
from jaxca.checking.plain.spaces import Lattice
from tests.engines import schedule_cases
from tests.engines.agent_cases import Pairing
from tests.engines.checks import check_runs
from tests.statistics import assert_mean

slow = pytest.mark.slow


@jaxca.local_rule(states=2)
def copy_left(cell, neighbors):
    return neighbors.at(-1)


@jaxca.local_rule(states=2, stochastic=True)
def flip(cell, neighbors, chance=0.2):
    return [(chance, 1 - cell)]


@jaxca.local_rule(states=2)
def walk(cell, neighbors):
    return moves.hop(1)


TWINS = {
    "30": (rules.Elementary(30), agents.from_states(plain_rules.elementary(30))),
    "110": (rules.Elementary(110), agents.from_states(plain_rules.elementary(110))),
    "glauber": (rules.Glauber(0.3), agents.from_states(plain_rules.glauber(0.3))),
    "contact": (rules.Contact(3), agents.from_states(plain_rules.contact(3, 1), rates=True)),
    "walk": (walk, lambda space, cells, site, time: [(1, cells[site], PlainMove((1,), True))]),
}


def ring(*stages, sites=11, start=initial.Bernoulli(0.5)):  # noqa: B008
    return jaxca.Model(rules.Stages(*stages), jaxca.Grid(sites), start)


def with_twins(names, schedule_names):
    """Stages on a ring, each with one of the schedules of `schedule_cases`."""
    lattice, rng = Lattice((11,)), random.Random(1)
    own, twins = zip(*(TWINS[name] for name in names.split("+")), strict=True)
    model = ring(*own)
    each = [
        schedule_cases.make(name, jaxca.Model(rule, model.space, 0), lattice, 1, rng, rng)
        for rule, name in zip(own, schedule_names.split("+"), strict=True)
    ]
    staged, setups = zip(*each, strict=True)
    return Pairing(model, schedules.Staged(*staged), (list(twins), lattice, list(setups)))


@pytest.mark.parametrize(
    ("names", "schedule", "engine"),
    [
        ("30+110", "synchronous+sweep", "auto"),
        pytest.param("glauber+110", "alpha+permutation", "packed", marks=slow),
        pytest.param("30+glauber", "permutation+alpha", "masked", marks=slow),
        pytest.param("30+glauber", "synchronous+weibull", "sequential", marks=slow),
        pytest.param("contact+walk+30", "gillespie+refractory+alpha", "compiled", marks=slow),
    ],
)
def test_the_stages_equal_the_plain_simulator(names, schedule, engine):
    observe = ["changes", "time_average"] + ["opportunities"] * ("gillespie" not in schedule)
    runs = check_runs(with_twins(names, schedule), engine, observe, every=0.5)
    assert (runs["changes"].sel(time=3) > runs["changes"].sel(time=2)).any()


@slow
def test_one_stage_is_observed_as_its_rule_alone_is():
    rule = flip.with_parameters(chance=jaxca.Series(np.arange(6) / 10))
    staged, observe = ring(rule), ["activity", "autocorrelation:2", "persistence", "incidence:1"]
    alone = jaxca.Model(rule, staged.space, staged.initial)
    first, second = (
        jaxca.simulate(m, "alpha:0.25", 4, 3, 0, observe=observe) for m in (staged, alone)
    )
    for name in second:
        np.testing.assert_array_equal(first[name], second[name])


@slow
def test_rules_that_draw_can_be_compared_on_the_defaults():
    @jaxca.local_rule(states=2)
    def imitate(cell, neighbors, rng):
        return neighbors.pick(rng)

    study = jaxca.compare(ring(imitate, flip), ["synchronous", "poisson"], 2, 4, 2, seed=0)
    assert "activity" not in str(study)


def test_two_stages_of_one_rule_have_independent_noise_and_a_gradient():
    model = ring(flip, flip, sites=3, start=0)
    # A site is 1 after an odd number of flips.
    expected = (1 - 0.6**4) / 2
    assert jaxca.exact(model, "synchronous").mean("density", 2) == pytest.approx(expected)
    runs = jaxca.simulate(model, "synchronous", 2, 4000, 0, every=None)
    assert_mean(runs["density"][:, -1], expected)


@slow
def test_the_gradient_in_one_stage():
    def mean(chance, seed):
        model = ring(flip, flip, sites=3, start=0)
        rule = model.rule.with_parameters(flip2_chance=chance)
        changed = jaxca.Model(rule, model.space, 0)
        return jaxca.expectation(changed, "random-permutation", "density", 1, 2000, seed)

    # The mean is a(1 - b) + b(1 - a), with a = 0.2.
    assert_mean([jax.grad(mean)(0.3, seed) for seed in range(8)], 0.6)


@slow
@pytest.mark.parametrize("schedule", ["with-replacement+alpha:0.5", "poisson"])
def test_runs_follow_the_exact_chain(schedule):
    model = ring(walk, rules.Glauber(0.8), sites=4, start=np.array([1, 1, 0, 0]))
    chain = jaxca.exact(model, schedule)
    runs = jaxca.simulate(model, schedule, 2, 4000, 0, observe=["state", "current"], every=None)
    for name in ("state", "current"):
        values, means = runs[name].values[:, -1].reshape(4000, -1), np.ravel(chain.mean(name, 2))
        for sample, mean in zip(values.T, means, strict=True):
            assert_mean(sample, mean)


@slow
@pytest.mark.parametrize("schedule", ["gamma:2+alpha:0.3", "random-permutation:agents+poisson"])
def test_a_trace_replays_the_run_and_the_first_stage_keeps_its_events(schedule):
    model = ring(walk, flip)
    runs = jaxca.simulate(model, schedule, 3, 1, 0, observe="state")
    events = jaxca.trace(model, schedule, 3, 0)
    state = runs["state"].values[0, 0].copy()
    for time in (1, 2, 3):
        now = events.sel(event=events["time"] == time)
        assert [name for name, _ in itertools.groupby(now["stage"].values)] == ["walk", "flip"]
        for site, after in zip(now["site"].values, now["after"].values, strict=True):
            state[site] = after
        np.testing.assert_array_equal(runs["state"][0, time], state)

    idle = ring(walk, flip.with_parameters(chance=0.0))
    alone = jaxca.Model(walk, idle.space, idle.initial)
    np.testing.assert_array_equal(
        jaxca.simulate(idle, schedule, 3, 1, 0, observe="state")["state"],
        jaxca.simulate(alone, schedule.split("+")[0], 3, 1, 0, observe="state")["state"],
    )


@slow
def test_absorption_a_condition_and_a_comparison():
    @jaxca.local_rule(states=2)
    def spread(cell, neighbors):
        return jnp.maximum(cell, neighbors.at(-1))

    model = ring(spread, spread, start=initial.SingleSeed(at=0))
    absorbed = jaxca.simulate(model, "synchronous", 9, stop_at_absorption=True)
    assert absorbed["absorption_time"].item() == 5
    stopped = jaxca.simulate(model, "synchronous", 9, stop_when="population >= 4")
    assert stopped["stopping_time"].item() == 2
    assert stopped["density"][0, -1] == 5 / 11
    study = jaxca.compare(model, ["synchronous", "alpha:0.5", "synchronous+fixed-sweep"], 2, seed=0)
    assert study.verdict == "changes"


def test_parameters_go_by_stage_or_by_their_own_name():
    stages = rules.Stages(first=flip, second=flip, third=copy_left)
    changed = stages.with_parameters(chance=0.5, second_chance=0.1)
    assert changed.describe() == (
        "Stages(first=flip(chance=0.5), second=flip(chance=0.1), third=copy_left())"
    )


@slow
def test_a_sweep_and_the_odd_text(tmp_path):
    model = ring(copy_left, flip, start=0)
    axes = {"flip_chance": [0.0, 1.0]}
    result = jaxca.sweep(model, axes, tmp_path / "store", schedule="poisson+synchronous", time=1)
    assert result["density_mean"].sel(time=1).values.tolist() == [0, 1]
    for language in ("en", "es"):
        text = jaxca.odd(model, "poisson+synchronous", 1, lang=language)
        assert text.index("def copy_left") < text.index("def flip")
        assert "Poisson" in text


@slow
def test_a_study_file_gives_a_report_and_describes_its_own_result(jaxca_command):
    Path("go.py").write_text(
        "import jaxca\n"
        "from jaxca import rules\n"
        "go = rules.Stages(rules.Voter(), rules.Glauber(0.3))\n"
        "model = jaxca.Model(go, jaxca.Grid(6), jaxca.initial.Bernoulli(0.5))\n"
    )
    Path("go.toml").write_text('[model]\nrule = "go.py:model"\n[run]\ntime = 1\nseed = 0\n')
    schedules = "--schedules synchronous,poisson+synchronous"
    jaxca_command(f"compare go.toml {schedules} --initials 2 --orders 2 --report go.html --out c")
    assert "Staged(" in Path("go.html").read_text(encoding="utf-8")
    jaxca_command("run go.toml --schedule poisson+synchronous --out go.nc")
    assert "#### Stage" in jaxca_command("odd go.toml --result go.nc").out


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rules.Stages(), "at least one"),
        (lambda: rules.Stages(flip, rules.SIR(1.0)), "2 and 3 states"),
        (
            lambda: rules.Stages(a=flip, b=jaxca.local_rule()(lambda c, n, a_chance=0: c)),
            "two param",
        ),
        (lambda: rules.Stages(flip, "poisson"), "schedules.Staged"),
        (lambda: jaxca.simulate(ring(flip, flip), "poisson+poisson+poisson", 1), "2 stages"),
        (lambda: jaxca.simulate(ring(flip, flip), schedules.Delayed("poisson", 1), 1), "delays"),
        (lambda: jaxca.audit(ring(flip, flip)), "stages"),
        (
            lambda: jaxca.simulate(jaxca.Model(flip, jaxca.Grid(5), 0), "poisson+poisson", 1),
            "single rule",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with pytest.raises(jaxca.InputError, match=message):
        make()
