"""Schedules written outside the package work in every entry point, and mean the same in each."""

import functools
import itertools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxca
from jaxca import rules
from tests.schedules import own_schedules

BETA, FIELD, SITES = 0.7, 0.2, 6
START = np.array([[1, 0, 0], [0, 1, 0]])
NEIGHBORS = [(1, 3), (0, 2, 4), (1, 5), (0, 4), (1, 3, 5), (2, 4)]
CONFIGURATIONS = np.array(list(itertools.product((0, 1), repeat=SITES)))
PLACES = 2 ** np.arange(SITES)[::-1]
RUNS = 4000

SCHEDULES = {
    "Spiral": own_schedules.Spiral(),
    "Weighted": own_schedules.Weighted(),
    "Alternating": own_schedules.Alternating(),
    "RandomGroups:2": own_schedules.RandomGroups(2),
    "DrawnGroups:2": own_schedules.DrawnGroups(2),
}
each = pytest.mark.parametrize("name", SCHEDULES)
slow = pytest.mark.slow


def model(beta=BETA):
    grid = jaxca.Grid((2, 3), "von-neumann", boundary="open")
    return jaxca.Model(rules.Glauber(beta, FIELD), grid, START)


def orders(name, step):
    """Every way that a time unit can go, as (probability, the groups of sites in order)."""
    if name == "Spiral":
        return [(1, ((0,), (1,), (2,), (5,), (4,), (3,)))]
    if name == "Alternating":
        return [(1, ((0, 1), (2, 3, 4, 5))[:: -1 if step % 2 else 1])]
    if name == "Weighted":
        drawn = itertools.product(range(SITES), repeat=SITES)
        return [(np.prod((np.array(sites) + 1) / 21), tuple(zip(sites))) for sites in drawn]
    if name == "DrawnGroups:2":
        pairs = itertools.combinations(range(SITES), 2)
        return [(1 / 15**3, groups) for groups in itertools.product(pairs, repeat=3)]
    dealt = itertools.permutations(range(SITES))
    return [(1 / 720, tuple(tuple(sorted(p[n : n + 2])) for n in (0, 2, 4))) for p in dealt]


@functools.cache
def update(group, beta):
    """The transition matrix of some sites that act together."""
    matrix = np.ones((2**SITES, 2**SITES))
    for site in range(SITES):
        up = CONFIGURATIONS[:, site]
        if site in group:
            spins = 2 * CONFIGURATIONS[:, NEIGHBORS[site]] - 1
            up = 1 / (1 + np.exp(-2 * beta * (spins.sum(1) + FIELD)))
        matrix *= np.where(CONFIGURATIONS[None, :, site], up[:, None], 1 - up[:, None])
    return matrix


@functools.cache
def step_matrix(name, parity, events, beta):
    """The transition matrix of the first events of an even or an odd step."""
    if name == "Weighted":
        draw = sum((site + 1) / 21 * update((site,), beta) for site in range(SITES))
        return np.linalg.matrix_power(draw, events)
    if name == "DrawnGroups:2":
        draw = sum(update(pair, beta) for pair in itertools.combinations(range(SITES), 2)) / 15
        return np.linalg.matrix_power(draw, events // 2)
    total = 0
    for probability, groups in orders(name, parity):
        product, done = np.eye(2**SITES), 0
        for group in groups:
            done += len(group)
            if done <= events:
                product = product @ update(group, beta)
        total = total + probability * product
    return total


def enumerated(name, events, beta=BETA):
    """The distribution once so many sites have had their opportunity."""
    now = np.eye(2**SITES)[START.ravel() @ PLACES]
    for first in range(0, events, SITES):
        now = now @ step_matrix(name, first // SITES % 2, min(events - first, SITES), beta)
    return now


def density(name, time, beta=BETA):
    """Its mean and its variance."""
    values, distribution = CONFIGURATIONS.mean(1), enumerated(name, time * SITES, beta)
    mean = distribution @ values
    return mean, distribution @ (values - mean) ** 2


def assert_near_the_mean_density(found, name, runs):
    mean, variance = density(name, 2)
    assert abs(found - mean) < 4 * np.sqrt(variance / runs)


@each
def test_exact_agrees_with_a_plain_enumeration(name):
    chain = jaxca.exact(model(), SCHEDULES[name])
    for events in (3, 6, 9, 12, 21):
        found = chain.distribution(events / SITES)
        np.testing.assert_allclose(found, enumerated(name, events), atol=1e-6)
    long_run = (enumerated(name, 6000) + enumerated(name, 6006)) / 2
    np.testing.assert_allclose(chain.distribution(np.inf), long_run, atol=1e-5)


@slow
@each
def test_simulate_samples_that_distribution_and_no_other(name):
    runs = jaxca.simulate(
        model(), SCHEDULES[name], 2, realizations=RUNS, seed=0, observe="state", every=0.5
    )

    def p_value(time, other):
        numbers = runs["state"].sel(time=time).values.reshape(RUNS, SITES) @ PLACES
        seen = np.bincount(numbers, minlength=2**SITES)
        expected = RUNS * enumerated(other, int(time * SITES))
        rare = expected < 10
        pooled = (np.append(counts[~rare], counts[rare].sum()) for counts in (seen, expected))
        return stats.chisquare(*pooled).pvalue

    assert min(p_value(time, name) for time in (1, 1.5, 2)) > 1e-4
    assert max(p_value(1, other) for other in SCHEDULES if other != name) < 1e-4


@slow
@each
def test_trace_lists_a_possible_order(name):
    log = jaxca.trace(model(), SCHEDULES[name], 2, seed=0)
    sites, times = (log[column].values.reshape(2, SITES) for column in ("site", "time"))
    for step in range(2):
        groups = [sorted(sites[step][times[step] == time]) for time in np.unique(times[step])]
        assert tuple(map(tuple, groups)) in {groups for _, groups in orders(name, step)}


@slow
def test_compare_gives_each_its_own_mean():
    found = jaxca.compare(model(), SCHEDULES, 2, 1, 200, 0, noises=200, observe="density")
    for name in SCHEDULES:
        mean = found.runs.sel(schedule=name, time=2).mean()
        # A level that is not random runs once, which leaves at least 200 independent runs.
        assert_near_the_mean_density(float(mean), name, 200)


@slow
def test_the_audit_solves_them_and_finds_which_favour_some_sites():
    audit = jaxca.audit(model(), SCHEDULES, 2, 1, 8, 0, observe="density")
    found = [audit.finding("symmetry", name).outcome for name in SCHEDULES]
    assert found == ["priority", "priority", "priority", "symmetric", "symmetric"]
    found = [audit.finding("neighbors", name).outcome for name in SCHEDULES]
    assert found == ["apart", "apart", "together", "may act together", "may act together"]
    for name in SCHEDULES:
        assert audit.finding("opportunities", name).outcome == "as in theory"
        assert audit.finding("fairness", name).basis == "proved"
        assert audit.finding("cycles", name).basis == "proved"


@slow
def test_sweep_takes_them_as_an_axis(tmp_path):
    axes = {"schedule": SCHEDULES}
    found = jaxca.sweep(
        model(), axes, tmp_path, time=2, realizations=RUNS, seed=0, observe="density"
    )
    for name in SCHEDULES:
        mean = found["density_mean"].sel(schedule=name, time=2)
        assert_near_the_mean_density(float(mean), name, RUNS)


@slow
@each
def test_expectation_has_the_enumerated_value_and_gradient(name):
    def expected(beta):
        return jaxca.expectation(model(beta), SCHEDULES[name], "density", 2, 10 * RUNS, 0)

    value, gradient = jax.value_and_grad(expected)(BETA)
    assert_near_the_mean_density(value, name, 10 * RUNS)
    difference = (density(name, 2, BETA + 1e-4)[0] - density(name, 2, BETA - 1e-4)[0]) / 2e-4
    # A score of 12 events, each of variance under 1, times a density of deviation under 1/2.
    assert abs(gradient - difference) < 4 * np.sqrt(12 / 4 / (10 * RUNS))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Spiral", "0, 1, 2, 5, 4, 3"),
        ("Weighted", "1, 2, 3, 4, 5, 6"),
        ("Alternating", "take turns going first"),
        ("RandomGroups:2", "dealt into groups of k"),
        ("DrawnGroups:2", "k = 2 distinct sites"),
    ],
)
def test_the_odd_text_says_who_acts(name, words):
    assert words in jaxca.odd(model(), SCHEDULES[name], 2)


@pytest.fixture
def command(jaxca_command):
    Path("study").mkdir()
    shutil.copy(own_schedules.__file__, "study/own.py")
    return jaxca_command


@slow
@each
def test_the_command_line_runs_a_schedule_from_a_file(command, name):
    command(
        f"run life --size 4x4 --time 3 --observe state --schedule study/own.py:{name} --out a.nc"
    )
    life = jaxca.Model(rules.Life(), jaxca.Grid((4, 4)), jaxca.initial.Bernoulli(0.5))
    expected = jaxca.simulate(life, SCHEDULES[name], 3, seed=0, observe="state")
    with xr.open_dataset("a.nc") as found:
        np.testing.assert_array_equal(found["state"], expected["state"])


@slow
def test_a_study_file_finds_schedules_beside_itself(command):
    Path("study/own.toml").write_text(
        """
        [model]
        rule = "life"
        size = "4x4"
        [run]
        schedule = "own.py:pairs"
        time = 2
        [compare]
        schedules = ["synchronous", "own.py:Alternating"]
        initials = 4
        [sweep]
        schedule = ["own.py:RandomGroups:2", "own.py:RandomGroups:4", "poisson"]
        """
    )
    summary = json.loads(command("run study/own.toml --json --out run.nc").out)
    assert summary["schedule"] == "random-groups:2"
    assert "dealt into groups" in command("odd study/own.toml --result run.nc").out
    assert "alternating" in command("compare study/own.toml --report page.html").out
    command("sweep study/own.toml --out store")
    labels = jaxca.load("store")["schedule"].values.tolist()
    assert labels == ["random-groups:2", "random-groups:4", "poisson"]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("study/own.py:Spirl", "Spiral, Weighted"),
        ("study/own.py:np", "gives a module, not a Schedule"),
        ("study/own.py:RandomGroups", "missing 1 required"),
        ("study/own.py:pairs:3", "takes no values"),
        ("missing.py:Spiral", "no Python file"),
    ],
)
def test_a_wrong_name_in_a_file_is_explained(command, schedule, cause):
    assert cause in command(f"run life --size 4x4 --schedule {schedule}", status=2).err
