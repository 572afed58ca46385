import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxca
from jaxca import initial, rules, schedules
from jaxca.auditing import attractors, divergence, reads, rule_checks, symmetry
from jaxca.auditing.opportunities import UpdateCounts
from jaxca.auditing.patches import AuditPatches
from jaxca.auditing.reduced_models import ReducedModels
from jaxca.checking.plain import rules as plain
from jaxca.checking.plain import spaces
from jaxca.cli import catalog
from jaxca.io.log_file import read_log
from jaxca.simulation.planning import plan
from jaxca.simulation.replay import History, Log, start_of
from jaxca.transitions.outcomes import Lister

SOUP = np.random.default_rng(0).integers(2, size=(8, 8))
LIFE = jaxca.Model(rules.Life(), jaxca.Grid((8, 8)), SOUP)


def outcomes(audit, schedule, *topics):
    return [audit.finding(topic, schedule).outcome for topic in topics]


def test_two_agents_have_one_mean_and_are_told_apart():
    model = catalog.build({"rule": "two-agents"})
    audit = jaxca.audit(model, ["synchronous", "random-permutation"], 4, orders=8, seed=0)
    topics = ("mean", "distribution", "absorption", "symmetry", "reads")
    found = outcomes(audit, "random-permutation", *topics)
    assert found == ["persists", "changes", "changes", "symmetric", "current"]
    assert audit.finding("distribution", "random-permutation").figures == {"distance": 0.5}
    commutation = audit.finding("commutation")
    assert (commutation.basis, commutation.figures["share_low"]) == ("proved", 0.5)
    assert "From 01, updating 0 and then 1 gives 11, and the other order gives 00" in str(
        commutation
    )
    assert "(00, 11)" in audit.finding("fixed points").statement
    assert audit.finding("cycles", "synchronous").witness == "01 -> 10 -> 01."
    assert audit.verdict == "changes"
    assert "distribution under random-permutation: changes." in str(audit)
    assert "waits: measured" not in str(audit)
    assert "waits: measured" in audit.details()
    assert "changes under random-permutation" in audit.statement
    assert "The result changes with the schedule" in jaxca.odd(model, result=audit)


@pytest.mark.slow
def test_a_threshold_rule_differs_on_the_way_and_ends_alike():
    space = jaxca.Grid((8, 8), "von-neumann")
    model = jaxca.Model(rules.Threshold(2), space, initial.Bernoulli(0.2))
    audit = jaxca.audit(model, ["synchronous", "fixed-sweep"], 2, 32, seed=0, absorption_time=64)
    assert outcomes(audit, "", "closure", "commutation") == ["one closure", "do not commute"]
    assert (audit.at_time, audit.at_absorption) == (
        {"fixed-sweep": "changes"},
        {"fixed-sweep": "persists"},
    )
    ending = audit.finding("absorption", "fixed-sweep")
    assert (audit.finding("closure").basis, ending.basis) == ("proved", "proved")
    assert "128 of 128 in the very same state" in ending.statement


@pytest.mark.slow
def test_a_sweep_gives_the_vacancy_to_one_agent(jaxca_command):
    line = "audit competition --schedules with-replacement,fixed-sweep --time 30 --orders 8 --json"
    audit = json.loads(jaxca_command(line).out)
    found = {(row["topic"], row["schedule"]): row for row in audit["findings"]}
    assert audit["at_absorption"] == {"fixed-sweep": "changes"}
    assert found["commutation", ""]["witness"].startswith(
        "From 101, updating 0 and then 2 gives 011"
    )
    assert found["symmetry", "fixed-sweep"]["outcome"] == "priority"
    assert found["symmetry", "with-replacement"]["outcome"] == "symmetric"
    assert "is 1 with probability 1, against 0.5" in found["absorption", "fixed-sweep"]["witness"]
    assert len(pd.read_csv("competition-audit/findings.csv")) == len(found)


def test_life():
    model = jaxca.Model(rules.Life(), jaxca.Grid((8, 8)), initial.Bernoulli(0.5))
    audit = jaxca.audit(model, ["synchronous", "poisson"], 10, 32, 4, seed=0, absorption_time=10)
    topics = ("reads", "fairness", "opportunities", "changes", "cycles")
    expected = ["old", "fair", "as in theory", "as in theory", "schedule-dependent"]
    assert outcomes(audit, "synchronous", *topics) == expected
    assert outcomes(audit, "poisson", *topics) == ["current", *expected[1:4], "none"]
    found = outcomes(audit, "", "validity", "closure", "direction")
    assert found == ["valid", "no guarantee", "symmetric"]
    # In this field "reversible" means one-to-one, which Life is not.
    assert "reversible" not in audit.details()
    assert "can both raise and lower a state" in audit.finding("closure").statement
    assert audit.at_time == {"poisson": "changes"}
    assert audit.finding("distribution", "poisson").basis == "observed"

    # The share of commuting configurations, by a plain loop, for two sites side by side.
    life, patch = plain.life({3}, {2, 3}), spaces.Lattice((3, 4), "moore", 1, "open")
    commuting = 0
    for bits in np.ndindex((2,) * 12):
        ends = [list(bits), list(bits)]
        for state, order in zip(ends, ((5, 6), (6, 5)), strict=True):
            for site in order:
                state[site] = life(patch, state, patch.place(site))
        commuting += ends[0] == ends[1]
    assert commuting / 4096 in audit.finding("commutation").figures.values()


def patches_of(rule, space):
    nothing = Log(np.zeros(0, int), np.zeros(0, int))
    return AuditPatches(
        Lister(jaxca.Model(rule, space, 0)), History(np.zeros(space.size), nothing), 0
    )


def test_planted_faults_in_a_rule_are_caught():
    @jaxca.local_rule(states=2, stochastic=True)
    def overflows(cell, neighbors):
        return neighbors.sum() / 7

    @jaxca.local_rule(states=2)
    def forgets_a_corner(cell, neighbors):
        alive = neighbors.sum() - neighbors.at(1, 1)
        return (alive == 3) | ((cell == 1) & (alive == 2))

    found = rule_checks.validity(patches_of(overflows, LIFE.space))
    assert (found.outcome, found.basis, found.witness.count(": 1")) == ("faulty", "proved", 8)
    with pytest.raises(jaxca.InputError, match="Smallest case: Site"):
        jaxca.audit(jaxca.Model(overflows, LIFE.space, 1), "synchronous", 1, seed=0)
    lopsided = ReducedModels(jaxca.Model(forgets_a_corner, jaxca.Grid((3, 3)), 0), False)
    assert symmetry.of_rule(lopsided).outcome == "has a direction"


@pytest.mark.slow
def test_sampled_patches_prove_a_dependence_and_nothing_else():
    wide = jaxca.Grid((16, 16), radius=2)
    closure = rule_checks.closure(patches_of(rules.Threshold(3), wide))
    assert (closure.outcome, closure.basis) == ("one closure", "observed")
    found = rule_checks.commutation(patches_of(rules.Threshold(3), jaxca.Grid(64, radius=9)))
    assert found.basis == "proved"
    assert found.witness.split("}")[0].count(": 1") == 3


def run_of(model, schedule, time):
    log = Log.of_trace(jaxca.trace(model, schedule, time, 0), model)
    return plan(model, schedule, "auto"), History(np.asarray(model.initial.cells).ravel(), log)


def tires(key, stamina):
    return jnp.where(jax.random.uniform(key) < stamina, 1.0, jnp.inf)


@pytest.mark.parametrize(
    ("schedule", "fairness", "opportunities"),
    [
        (schedules.WithReplacement(np.arange(64)), ("unfair", "proved"), "as in theory"),
        (
            schedules.Clocks(tires, {"stamina": [0.5] + [1] * 63}),
            ("unfair", "observed"),
            "no theory",
        ),
    ],
)
def test_planted_faults_in_a_schedule_are_caught(schedule, fairness, opportunities):
    turnout = UpdateCounts(*run_of(LIFE, schedule, 32), 32)
    assert (turnout.fairness().outcome, turnout.fairness().basis) == fairness
    assert turnout.opportunities().outcome == opportunities


def test_opportunities_are_checked_against_what_the_event_process_promises():
    _, history = run_of(LIFE, "with-replacement", 32)
    counts = UpdateCounts(plan(LIFE, "random-permutation", "auto"), history, 32)
    assert counts.opportunities().outcome == "not as in theory"


def test_reads_are_checked_against_what_the_schedule_says():
    lister = Lister(LIFE)
    planned, history = run_of(LIFE, schedules.Delayed("fixed-sweep", 1.5, 0.25), 4)
    said = plan(LIFE, schedules.Delayed("fixed-sweep", 0, 0.25), "auto")
    found = [
        reads.who_sees_what(lister, history, reads.decisions(p, lister, history))
        for p in (planned, said)
    ]
    assert [finding.outcome for finding in found] == ["delayed", "inconsistent"]


def another_program(path, rule, order, together, idle=True):
    space, state, lines = spaces.Lattice((8, 8), "moore", 1, "periodic"), SOUP.ravel().tolist(), []
    for _ in range(3):
        seen = list(state) if together else state
        for site in order:
            new = rule(space, seen, space.place(site))
            lines += [f"{site};{new}"] * (idle or new != state[site])
            state[site] = new
    path.write_text("\r\n".join(["Events of my program", "", "Site;New state", *lines]))
    return [line.split(";") for line in lines]


def test_a_log_tells_another_order_from_another_rule(tmp_path):
    path, life, sites = tmp_path / "log.csv", plain.life({3}, {2, 3}), list(range(64))
    own, lister = {"fixed-sweep": run_of(LIFE, "fixed-sweep", 3)[1]}, Lister(LIFE)

    def judged():
        return divergence.of_log(lister, History(SOUP.ravel(), read_log(path, LIFE)), own)

    right = another_program(path, life, sites, False)
    assert judged().outcome == "same"
    for order, together, idle in ((sites[::-1], False, True), (sites, True, False)):
        another_program(path, life, order, together, idle)
        assert judged().outcome == "order"
        assert ("old" in judged().statement) == together
    wrong = another_program(path, plain.life({3, 6}, {2, 3}), sites, False)
    first = next(
        index for index, rows in enumerate(zip(right, wrong, strict=True)) if rows[0] != rows[1]
    )
    assert (judged().outcome, judged().figures["event"]) == ("rule", first)

    path.write_text("site,state\n64,1\n")
    with pytest.raises(jaxca.InputError, match=r"log\.csv: .* from 0 to 63"):
        judged()


def test_a_log_with_other_probabilities_is_from_another_rule():
    generator, state, rows = np.random.default_rng(1), np.zeros(16, int), []
    for site in generator.integers(16, size=4000):
        field = 2 * (state[site - 1] + state[(site + 1) % 16]) - 2
        state[site] = generator.random() < (1 + np.tanh(0.5 * field)) / 2
        rows.append((site, state[site]))
    log = pd.DataFrame(rows, columns=["site", "state"])
    for beta, outcome in ((0.5, "order"), (0.3, "rule")):
        model = jaxca.Model(rules.Glauber(beta), jaxca.Grid(16), 0)
        history = History(np.zeros(16, int), read_log(log, model))
        own = {"other": History(history.start, Log(np.array([3]), np.array([1])))}
        assert divergence.of_log(Lister(model), history, own).outcome == outcome


def test_the_steps_of_a_log_with_no_times_are_found():
    start = np.array([0, 1, 1, 0, 1, 0, 0, 0])
    model = jaxca.Model(rules.Elementary(222), jaxca.Grid(8), start)
    own = {"synchronous": run_of(model, "synchronous", 4)[1]}
    for sites in ([0, 5, 6, 7], [5, 0, 7, 6]):
        history = History(start, read_log({"site": sites, "state": [1] * 4}, model))
        assert divergence.of_log(Lister(model), history, own).outcome != "rule"


@pytest.mark.slow
def test_right_runs_are_not_taken_for_faulty():
    swaps = jaxca.Model(rules.Kawasaki(0.3), jaxca.Grid(6), [1, 1, 1, 0, 0, 0])
    turnout = UpdateCounts(*run_of(swaps, "random-permutation:agents", 32), 32)
    assert turnout.opportunities().outcome == "no theory"

    @jaxca.local_rule(states=2, rates=True, bound=400.0)
    def flickers(cell, neighbors):
        return [(150.0, 1 - cell)]

    model = jaxca.Model(flickers, jaxca.Grid(4), [0, 1, 0, 0])
    lister, (planned, history) = Lister(model), run_of(model, "thinning", 1)
    decided = reads.decisions(planned, lister, history)
    assert reads.who_sees_what(lister, history, decided).outcome == "current"


def test_large_real_values_and_blocks_that_one_relabelling_keeps():
    @jaxca.local_rule(states=1, fields={"x": 0.0})
    def averages(cell, neighbors):
        return cell.replace(x=(cell.x + neighbors.sum("x")) / 3)

    model = jaxca.Model(averages, jaxca.Grid(4), {"x": 1e5 + 50 * np.arange(4.0)})
    planned = plan(model, schedules.Blocks([0, 1, 1, 0], "random"), "auto")
    log = Log.of_trace(jaxca.trace(model, planned.schedule, 1, 0), model)
    patches = AuditPatches(Lister(model), History(start_of(planned, 0), log), 0)
    assert rule_checks.commutation(patches).outcome == "do not commute"
    assert "relabelling" in symmetry.of_schedule(planned, None, None).statement.split("changed")[1]


def test_a_blinker_does_not_survive_a_permutation():
    reduced_models = ReducedModels(LIFE, False)
    chains = {
        name: reduced_models.chain(name, name) for name in ("synchronous", "random-permutation")
    }
    assert attractors.cycles("synchronous", chains, reduced_models).outcome == "schedule-dependent"


def test_a_finding_says_why_no_small_copy_fits_a_schedule():
    reduced_models = ReducedModels(LIFE, False)
    chains = {"tied": reduced_models.chain("tied", schedules.FixedSweep(np.arange(64)))}
    finding = attractors.cycles("tied", chains, reduced_models)
    assert finding.outcome == "not examined"
    assert "On a copy with 4x4 sites: The order lists 64 sites" in finding.statement
