"""Pair events against published values, `exact` and plain enumerations."""

import itertools
import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, special

import jaxca
from jaxca import InputError, NotSupportedError, RunError, initial, moves, rules, schedules
from tests.statistics import ERRORS, LEVEL, assert_mean, chi_square

slow = pytest.mark.slow
RING = jaxca.Grid(4)


@pytest.mark.slow
def test_dimers_jam_at_the_published_coverage():
    model = jaxca.Model(rules.DimerAdsorption(), jaxca.Grid((32, 32), "von-neumann"), 0)
    runs = jaxca.simulate(model, "with-replacement", 200, 400, 1, stop_at_absorption=True)
    assert not runs["censored"].any()
    assert_mean(runs["density"][:, -1], 0.906823)


@slow
def test_the_flow_of_slow_traffic_is_the_exact_one():
    q, density, sites = 0.75, 0.3, 2000
    model = jaxca.Model(
        rules.NagelSchreckenberg(1 - q, top_speed=1),
        jaxca.Grid(sites),
        initial.ExactCount(int(density * sites)),
    )
    current = jaxca.simulate(model, "synchronous", 400, 16, 2, observe="current", every=200)[
        "current"
    ]
    flow = (1 - math.sqrt(1 - 4 * q * density * (1 - density))) / 2
    # The current is a mean from time 0, and this is its mean over the second half.
    assert_mean(2 * current[:, 2] - current[:, 1], flow)


@slow
def test_cars_that_never_slow_follow_a_plain_loop():
    road = np.zeros(40, int)
    road[[0, 1, 2, 9, 11, 25, 38]] = [1, 3, 4, 2, 1, 1, 4]
    model = jaxca.Model(rules.NagelSchreckenberg(0, 3), jaxca.Grid(40, radius=3), road)
    for state in jaxca.simulate(model, "synchronous", 12, observe="state")["state"].values[0]:
        np.testing.assert_array_equal(state, road)
        cars = np.flatnonzero(road)
        speeds = np.minimum(np.minimum(road[cars], 3), (np.roll(cars, -1) - cars - 1) % 40)
        road = np.zeros(40, int)
        road[(cars + speeds) % 40] = 1 + speeds


@slow
def test_annihilation_on_a_line_decays_as_the_exact_solution():
    model = jaxca.Model(rules.Annihilation(), jaxca.Grid(512), 1)
    observe = {"density": "density", "vacated": "incidence:0", "changes": "changes"}
    runs = jaxca.simulate(model, "gillespie", 8, 200, 3, observe=observe)
    for time in (1, 8):
        assert_mean(runs["density"][:, time], special.i0e(2 * time))
    # No agent travels in a pair event, so a site that a particle leaves enters state 0 too.
    filled = runs["changes"] - runs["vacated"]
    np.testing.assert_allclose(runs["vacated"] - filled, 512 * (1 - runs["density"]))


def _give(cell, other):
    given = (cell > 0) & (other < 2)
    return cell - given, other + given


@jaxca.local_rule(states=3, stochastic=True)
def mixed(cell, neighbors, zeal=0.4):
    return [
        (zeal, moves.pair(_give, chance=lambda other, _: jnp.where(other == 1, 1, zeal))),
        (0.2, moves.pair(lambda own, other: (other, own))),
        (0.2, moves.hop(1)),
        (0.1, (cell + 1) % 3),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "schedule",
    ["synchronous:all-lose", "gillespie"],
)
def test_runs_have_the_exact_distribution(schedule):
    model = jaxca.Model(mixed, RING, [2, 1, 0, 1])
    chain = jaxca.exact(model, schedule)
    runs = jaxca.simulate(model, schedule, 2, 20_000, 4, observe=["state", "moves", "current"])
    law = dict(zip(map(tuple, chain.configurations.tolist()), chain.law(2), strict=True))
    assert chi_square(map(tuple, runs["state"].values[:, -1].tolist()), law) > LEVEL
    for name in ("moves", "current"):
        assert_mean(runs[name][:, -1], chain.mean(name, 2))


def test_exact_gives_the_jammed_states_of_dimers_on_a_path():
    # On four sites the middle bond is tried at the rate 1 and each outer one at the rate 3/2.
    chain = jaxca.exact(
        jaxca.Model(rules.DimerAdsorption(), jaxca.Grid(4, boundary="open"), 0), "poisson"
    )
    ends = chain.absorption_probabilities()
    assert float(ends.sel(configuration="0110")) == pytest.approx(1 / 4)
    assert float(ends.sel(configuration="1111")) == pytest.approx(3 / 4)


@pytest.mark.slow
def test_two_sites_that_pick_each_other_conflict_only_if_they_disagree():
    def ends(function):
        rule = jaxca.local_rule(states=3)(lambda cell, neighbors: moves.pair(function))
        model = jaxca.Model(rule, jaxca.Grid(2, boundary="open"), [1, 2])
        return jaxca.exact(model, "synchronous:all-lose").distribution(1).idxmax().item()

    assert ends(lambda own, other: (0, 0)) == "00"
    assert ends(lambda own, other: (own, own)) == "12"


POLICIES = [f"synchronous:{policy}" for policy in ("priority", "all-lose")]
FAMILIES = [*POLICIES, "synchronous", "alpha:0.5", "checkerboard", "coloring", "fixed-sweep"]
FAMILIES += ["random-permutation", "with-replacement", "poisson", "gillespie", "thinning"]


@slow
def test_no_schedule_has_any_way_to_break_what_a_pair_function_conserves():
    rule = jaxca.local_rule(states=3)(lambda cell, neighbors: moves.pair(_give))
    starts = np.random.default_rng(5).integers(3, size=(len(FAMILIES), 4))
    for schedule, start in zip(FAMILIES, starts, strict=True):
        start[:2] = 2, 0
        chain = jaxca.exact(jaxca.Model(rule, RING, start), schedule)
        reached = chain.configurations[chain.law(3) > 0]
        assert len(reached) > 1 and set(reached.sum(1)) == {start.sum()}, schedule


@slow
def test_opinions_keep_their_mean_under_delays_and_come_closer():
    start = {"opinion": np.random.default_rng(6).uniform(size=(6, 6))}
    model = jaxca.Model(rules.Deffuant(1.0), jaxca.Grid((6, 6), "von-neumann"), start)
    observe = ["mean_opinion", "opinion_variance"]
    runs = jaxca.simulate(model, schedules.Delayed("poisson", 0.5, 0.5), 40, 4, 6, observe=observe)
    # State 0 is no vacancy here, so the mean is over all sites.
    np.testing.assert_allclose(runs["mean_opinion"], start["opinion"].mean(), 1e-5)
    assert (runs["opinion_variance"][:, -1] < runs["opinion_variance"][:, 0] / 4).all()


@slow
def test_predators_and_prey_follow_their_master_equation():
    birth, predation, death = 0.7, 1.3, 0.4
    states = list(itertools.product(range(3), repeat=3))
    generator = np.zeros((27, 27))
    for row, state in enumerate(states):
        for site, other in itertools.permutations(range(3), 2):
            # On a ring of three, each of the other two sites is picked half of the time.
            place, new, rate = {
                (1, 0): (other, 1, birth / 2),
                (2, 1): (other, 2, predation / 2),
            }.get((state[site], state[other]), (other, 0, 0))
            for where, what, pace in (
                (place, new, rate),
                (site, 0, death / 2 * (state[site] == 2)),
            ):
                generator[row, states.index((*state[:where], what, *state[where + 1 :]))] += pace
                generator[row, row] -= pace
    model = jaxca.Model(rules.PredatorPrey(birth, predation, death), jaxca.Grid(3), [1, 0, 2])
    expected = linalg.expm(1.5 * generator)[states.index((1, 0, 2))]
    np.testing.assert_allclose(jaxca.exact(model, "gillespie").law(1.5), expected, atol=1e-7)


@slow
def test_the_gradient_is_that_of_the_exact_mean():
    def model(zeal):
        return jaxca.Model(mixed.with_parameters(zeal=zeal), RING, [2, 1, 0, 1])

    low, high = (jaxca.exact(model(z), "synchronous").mean("density", 2) for z in (0.399, 0.401))
    found = jaxca.check_gradient(
        model(0.4), "synchronous", "density", "zeal", 2, 4000, 7, estimator="score"
    ).squeeze()
    slope, error = (high - low) / 0.002, math.sqrt(found["variance"] / 16)
    assert abs(found["gradient"] - slope) < ERRORS * error < abs(slope) / 2


@slow
def test_a_log_of_pair_events_gives_back_the_parameter():
    model = jaxca.Model(mixed, jaxca.Grid(64), np.arange(64) % 3)
    log = jaxca.trace(model, "with-replacement", 60, 8)
    guess = jaxca.Model(mixed.with_parameters(zeal=0.1), model.space, model.initial)
    fit = jaxca.calibrate(guess, log, {"zeal": (0.05, 0.5)}, "with-replacement", 0)
    row = fit.estimates.sel(parameter="zeal")
    # A 95% interval is 3.92 standard errors wide.
    assert abs(fit.values["zeal"] - 0.4) < ERRORS * (row["high"] - row["low"]) / 3.92 < 0.07


@slow
def test_the_audit_finds_the_order_of_pair_events_and_their_reads():
    model = jaxca.Model(rules.DimerAdsorption(), jaxca.Grid(6), 0)
    found = jaxca.audit(model, ["synchronous"], 4, initials=4, orders=4, seed=0)
    outcomes = {finding.topic: finding.outcome for finding in found.findings}
    assert outcomes["commutation"] == "do not commute"
    assert (outcomes["validity"], outcomes["reads"]) == ("valid", "old")


def pair_rule(function, **options):
    return jaxca.local_rule(states=3, **options)(lambda cell, neighbors: moves.pair(function))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda own, other: own, InputError, "must return two cells"),
        (lambda own, other: (own, other / 2), InputError, "one integer or boolean"),
        (lambda own, other: (own, other + 1), RunError, "state outside 0 to 2"),
        (lambda own, other: (1, own // other), RunError, "divided a whole number by zero"),
    ],
)
def test_a_faulty_pair_function_is_named(function, error, message):
    with pytest.raises(error, match=message):
        jaxca.exact(jaxca.Model(pair_rule(function), jaxca.Grid(3), 0), "poisson").law(1)


def test_pair_events_move_no_agents():
    model = jaxca.Model(rules.Annihilation(), RING, 1)
    with pytest.raises(InputError, match="moves no agents"):
        jaxca.simulate(model, "poisson", 1, observe="current")
    text = jaxca.odd(model, "synchronous:all-lose", 1)
    assert "can change together" in text and "vacant" not in text


def test_a_pathwise_gradient_through_a_pair_event_is_refused():
    model = jaxca.Model(rules.Deffuant(), RING, 0)
    with pytest.raises(NotSupportedError, match="hard threshold"):
        jaxca.check_gradient(model, "poisson", "mean_opinion", "convergence", 1, 8, 0)
