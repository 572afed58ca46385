"""A user's own schedule runs as written, and what cannot follow its code refuses it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxca
from jaxca import rules, schedules
from jaxca.schedules.block_sequential import BlockSequential
from jaxca.schedules.random_sequential import RandomSequential
from jaxca.simulation.planning import plan

START = np.array([1, 0, 0, 0, 1, 0])
RING = jaxca.Model(rules.Elementary(30), jaxca.Grid(6), START)
GLAUBER = jaxca.Model(rules.Glauber(0.5), jaxca.Grid(6), START)


def recast(process, kind):
    return kind(**{f.name: getattr(process, f.name) for f in dataclasses.fields(process)})


class AlternatingSweep(BlockSequential):
    def ranks(self, step_keys):
        return (((jnp.arange(self.size) + step_keys.step) % 2).astype(jnp.uint32),)


class Alternating(schedules.Checkerboard):
    def event_process(self, space):
        return recast(super().event_process(space), AlternatingSweep)


class AlternatingWithNoBlocks(schedules.Synchronous):
    def event_process(self, space):
        return recast(super().event_process(space), AlternatingSweep)


class FirstSiteDraws(RandomSequential):
    def sites(self, step_keys, draw):
        return 0 * super().sites(step_keys, draw)


class FirstSite(schedules.WithReplacement):
    def event_process(self, space):
        return recast(super().event_process(space), FirstSiteDraws)


class Hasty(schedules.Poisson):
    def event_process(self, space):
        return schedules.Poisson(3 * self.rates).event_process(space)

    def clock(self, space):
        return schedules.Poisson(3 * self.rates).clock(space)


def alternating_by_hand(steps):
    history = [START]
    for step in range(steps):
        state = history[-1]
        for parity in (step % 2, 1 - step % 2):
            new = np.roll(state, 1) ^ (state | np.roll(state, -1))
            state = np.where(np.arange(6) % 2 == parity, new, state)
        history.append(state)
    return history


@pytest.mark.parametrize(
    ("schedule", "engine"),
    [
        (Alternating(), "packed"),
        (AlternatingWithNoBlocks(), "masked"),
        pytest.param(AlternatingWithNoBlocks(), "sequential", marks=pytest.mark.slow),
        pytest.param(schedules.Delayed(Alternating(), 1e-9), "masked", marks=pytest.mark.slow),
    ],
)
def test_the_engines_follow_a_sweep_with_its_own_ranks(schedule, engine):
    runs = jaxca.simulate(RING, schedule, 4, seed=0, observe="state", engine=engine)
    np.testing.assert_array_equal(runs["state"][0], alternating_by_hand(4))


@pytest.mark.parametrize(
    ("schedule", "methods"),
    [(Alternating(), "ranks"), (FirstSite(), "sites, timetable"), (Hasty(), "clock, timetable")],
)
def test_what_does_not_run_the_events_refuses_them(schedule, methods):
    log = pd.DataFrame({"site": [0, 2, 4, 1, 3, 5], "state": [1, 0, 1, 0, 0, 0]})
    for study in (
        lambda: jaxca.exact(GLAUBER, schedule),
        lambda: jaxca.odd(GLAUBER, schedule, 1),
        lambda: jaxca.calibrate(GLAUBER, log, {"beta": (0.1, 1)}, [schedule], 0),
    ):
        with pytest.raises(jaxca.InputError, match=rf"code of its own \({methods}\)"):
            study()


def test_other_blocks_in_a_subclass_are_solved_and_described_as_they_are():
    class OddFirst(schedules.Checkerboard):
        def event_process(self, space):
            sweep = super().event_process(space)
            return dataclasses.replace(sweep, blocks=1 - sweep.blocks)

    state = np.where(np.arange(6) % 2, np.roll(START, 1) ^ (START | np.roll(START, -1)), START)
    state = np.where(np.arange(6) % 2, state, np.roll(state, 1) ^ (state | np.roll(state, -1)))
    assert jaxca.exact(RING, OddFirst()).mean("state", 1) == pytest.approx(state)
    assert "labels: 1, 0, 1, 0, 1, 0" in jaxca.odd(RING, OddFirst(), 1)


def test_a_method_that_engines_would_pass_over_is_refused():
    class Idle(BlockSequential):
        def acting(self, step_keys):
            return jnp.zeros(self.size, bool)

    with pytest.raises(jaxca.InputError, match="Idle replaces acting"):
        recast(schedules.Synchronous().event_process(RING.space), Idle)


@pytest.mark.slow
def test_an_audit_proves_nothing_from_the_parent_class():
    plain = jaxca.exact(RING, "checkerboard").mean("state", 2)
    site = np.flatnonzero(plain != alternating_by_hand(2)[-1])[0]
    both = {"plain": "checkerboard", "own": Alternating()}
    audit = jaxca.audit(RING, both, 2, seed=0, observe={"cell": lambda state: state[site]})
    found = audit.finding("mean", "own")
    assert (found.basis, abs(found.figures["shift"])) == ("observed", 1)
    assert audit.finding("cycles", "own").outcome == "not examined"


@pytest.mark.slow
def test_an_expectation_runs_the_subclass_and_has_no_gradient_in_its_rates():
    mean = jaxca.expectation(GLAUBER, FirstSite(), "state", 3, 16, 0)
    np.testing.assert_array_equal(mean[1:], START[1:])
    with pytest.raises(jaxca.InputError, match="Hasty schedule must be known"):
        jax.jit(lambda rate: jaxca.expectation(GLAUBER, Hasty(rate), "density", 1, 8, 0))(1.0)


@pytest.mark.slow
def test_an_audit_of_runs_that_all_end_at_one_density():
    audit = jaxca.audit(RING, {"plain": "checkerboard", "own": Alternating()}, 4, seed=0)
    assert audit.finding("distribution", "own").figures["distance"] == 0


def test_a_change_that_a_subclass_reads_compiles_anew_and_does_not_extend_a_sweep(tmp_path):
    settings = {"first": 0}

    class ParitySweep(BlockSequential):
        def ranks(self, moment):
            return (((jnp.arange(self.size) + settings["first"]) % 2).astype(jnp.uint32),)

    class Parity(schedules.Checkerboard):
        def event_process(self, space):
            return recast(super().event_process(space), ParitySweep)

    def swept(realizations):
        axes = {"schedule": {"own": Parity()}}
        jaxca.sweep(RING, axes, tmp_path, time=1, realizations=realizations, seed=0)

    swept(1)
    for first in (0, 1):
        settings["first"], state = first, START
        for parity in (first, 1 - first):
            new = np.roll(state, 1) ^ (state | np.roll(state, -1))
            state = np.where(np.arange(6) % 2 == parity, new, state)
        runs = jaxca.simulate(RING, Parity(), 1, seed=0, observe="state")
        np.testing.assert_array_equal(runs["state"][0, -1], state)
    with pytest.raises(jaxca.InputError, match="code of the schedule has changed"):
        swept(2)


@pytest.mark.parametrize(
    ("parent", "method"),
    [
        *(("poisson", name) for name in ("step_keys", "count", "sites", "event_order", "ticks_of")),
        ("gamma:2", "wait"),
    ],
)
def test_each_method_of_a_timetable_counts_in_the_digest(parent, method):
    process = schedules.resolve(parent).event_process(RING.space)
    extra = [0]

    def shifted(self, *arguments):
        found = getattr(type(process), method)(self, *arguments)
        return jax.tree.map(lambda leaf: leaf + extra[0], found)

    kind = type("Own", (type(process),), {method: shifted, "__module__": __name__})

    class Own(schedules.Poisson):
        def event_process(self, space):
            return recast(process, kind)

    before = plan(RING, Own(), "auto").code_digests()
    assert plan(RING, Own(), "auto").code_digests() == before
    extra[0] = 1
    assert plan(RING, Own(), "auto").code_digests() != before
