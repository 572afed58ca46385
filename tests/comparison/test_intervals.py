"""Intervals must cover when outcomes are rare, and cost little when they are not."""

import numpy as np
import pytest
from scipy import stats

import jaxca
from jaxca import initial, rules, schedules
from jaxca.comparison import variance
from jaxca.comparison.estimates import UNLIMITED, mean_interval, shift_interval
from jaxca.sweeping import moments

TRIALS = 300
RARITIES = [0.5, 0.03, 0.003]
# Whoever acts first copies the other, so both end in state 1 with the first agent's share of rate.
TWO_AGENTS = jaxca.Model(rules.Voter(), jaxca.Graph([(0, 1)]), [0, 1])


def coverage(low, high, truth):
    return float(np.mean((low <= truth) & (truth <= high)))


@pytest.mark.parametrize("limits", [(0, 1), UNLIMITED])
@pytest.mark.parametrize("size", [8, 32, 64, 256])
def test_intervals_cover_for_outcomes_of_any_probability(size, limits):
    # Every possible sample, weighted by its probability.
    chances, counts = np.geomspace(1e-4, 0.5, 200), np.arange(size + 1)
    samples = (np.arange(size)[:, None] < counts) * 1.0
    weights = stats.binom.pmf(counts[:, None], size, chances)
    for (_, low, high), truths in [
        (mean_interval(samples, limits), chances),
        (variance.split(samples[None, :, None], limits)["order"], chances * (1 - chances)),
    ]:
        covered = (low[:, None] <= truths) & (truths <= high[:, None])
        assert (weights * covered).sum(0).min() > 0.93


@pytest.mark.parametrize("size", [4, 8, 32, 64])
def test_normal_data_get_nearly_students_interval(size):
    samples = np.random.default_rng(0).normal(0.5, 0.01, (size, TRIALS))
    _, low, high = mean_interval(samples, (0, 1))
    ratios = (high - low) / (2 * stats.t.isf(0.025, size - 1) * stats.sem(samples))
    assert 1 <= ratios.mean() < 1.1
    assert size < 32 or ratios.max() < 1.2


@pytest.mark.parametrize("chance", RARITIES)
@pytest.mark.parametrize("level", range(3))
def test_a_rare_outcome_at_any_level_of_the_design(level, chance):
    shape, rng = (16, 4, 4), np.random.default_rng(0)
    drawn = rng.random((*shape[: level + 1], *[1] * (2 - level), TRIALS)) < chance
    values = np.broadcast_to(drawn * 1.0, (*shape, TRIALS))
    assert coverage(*mean_interval(variance.independent_units(values), (0, 1))[1:], chance) >= 0.9
    for index, (_, low, high) in enumerate(variance.split(values, (0, 1)).values()):
        assert coverage(low, high, chance * (1 - chance) * (index == level)) >= 0.9


@pytest.mark.parametrize("chance", [0.03, 0.1, 0.3])
def test_rare_survivors_of_varied_size(chance):
    rng = np.random.default_rng(0)
    samples = (rng.random((32, TRIALS)) < chance) * rng.beta(1, 5, (32, TRIALS))
    assert coverage(*mean_interval(samples, (0, 1))[1:], chance / 6) >= 0.9


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("chance", RARITIES)
def test_shifts_between_rare_outcomes(chance, paired):
    draws = np.random.default_rng(0).random((2, 32, TRIALS))
    _, low, high = shift_interval(
        (draws[0] < 0.01) * 1.0, (draws[1] < chance) * 1.0, paired, (0, 1)
    )
    assert coverage(low, high, chance - 0.01) >= 0.9


@pytest.mark.parametrize("chance", [*RARITIES, 0.1])
def test_two_stored_moments_are_enough_for_a_share(chance):
    runs = np.random.default_rng(0).random((TRIALS, 32, 1, 1)) < chance
    stored = moments.of_runs(runs, split=False)
    whole, old = (
        moments.summary(
            moments.completed(stored[:, :, :kept]), 32, (-1, 1, 1), (0, 1), False, False
        )
        for kept in (4, 2)
    )
    assert coverage(old["mean_low"], old["mean_high"], chance) >= 0.9
    np.testing.assert_allclose(old["mean_high"], whole["mean_high"], rtol=0.02)


@pytest.mark.parametrize(
    "chance", [0.03, *(pytest.param(p, marks=pytest.mark.slow) for p in (0.5, 0.003))]
)
def test_the_intervals_of_a_sweep_of_two_agents(chance, tmp_path):
    result = jaxca.sweep(
        lambda trial: TWO_AGENTS,
        {"trial": range(TRIALS)},
        tmp_path,
        schedule=schedules.Poisson([1 - chance, chance]),
        time=12,
        every=None,
        realizations=32,
        orders=32,
        noises=2,
        seed=0,
    ).isel(time=-1)
    for name, truth in {"mean": 1 - chance, "var_order": chance * (1 - chance)}.items():
        low, high = (result[f"density_{name}_{end}"] for end in ("low", "high"))
        assert coverage(low, high, truth) >= 0.9
        assert (low < high).all()


@pytest.mark.slow
def test_the_intervals_of_a_comparison_of_two_agents():
    clocks = schedules.Poisson([0.97, 0.03])
    options = {"time": 12, "every": None, "observe": "mean", "noises": 2}
    rows = [jaxca.compare(TWO_AGENTS, clocks, seed=s, **options).summary for s in range(TRIALS)]
    for name, truth in {"mean": 0.97, "var_order": 0.97 * 0.03}.items():
        low, high = (np.ravel([row[f"{name}_{end}"] for row in rows]) for end in ("low", "high"))
        assert coverage(low, high, truth) >= 0.9


@pytest.mark.slow
def test_ordinary_data_get_no_allowance_for_rare_outcomes():
    model = jaxca.Model(rules.Life(), jaxca.Grid((32, 32)), initial.Bernoulli(0.5))
    study = jaxca.compare(model, "random-permutation", 3, seed=0, observe="density")
    margins = (study.curves["mean_high"] - study.curves["mean_low"]).values[0, 1:] / 2
    errors = stats.sem(study.runs.values[0].mean((1, 2)))[1:]
    assert (margins < 0.0015).all()
    assert (margins < 1.2 * 2 * errors).all()


@pytest.mark.slow
def test_what_chance_has_no_part_in_is_exact(tmp_path):
    copy = jaxca.local_rule(states=2)(lambda cell, neighbors: neighbors.sum())
    model = jaxca.Model(copy, TWO_AGENTS.space, [0, 1])
    axes = {"schedule": ["fixed-sweep", schedules.Poisson([1, 1e-4])]}
    observe = ["population", {"first": lambda s: s[0], "won": lambda s: s[0] == 1}]
    options = {"time": 30, "every": None, "realizations": 32, "seed": 0, "observe": observe}
    result = jaxca.sweep(model, axes, tmp_path, keep="moments", **options)
    # Clopper and Pearson's limit for 32 successes in 32.
    least = 0.025 ** (1 / 32)
    np.testing.assert_allclose(result["population_mean_low"], [[1, 2], [1, 2 * least]])
    np.testing.assert_allclose(result["won_mean_low"], [[0, 1], [0, least]])
    np.testing.assert_array_equal(result["first_mean_low"], [[0, 1], [0, -np.inf]])


def test_the_command_and_the_odd_text_allow_for_unseen_outcomes(jaxca_command):
    line = "run voter --size 3x3 --time 200 --realizations 32 --seed 0 --observe agreement"
    assert "1 [0.891119, 1]" in jaxca_command(f"{line} --schedule poisson --out runs.nc").out
    assert "1 (0.8911; 1)" in jaxca_command("odd voter --size 3x3 --result runs.nc").out
