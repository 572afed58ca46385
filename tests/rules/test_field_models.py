"""Axelrod's model, against its definition."""

import numpy as np
import pytest
from scipy import stats

import jaxca
from jaxca import rules


@pytest.mark.slow
def test_one_update_of_axelrod_has_the_probabilities_of_the_definition():
    # Site 0 acts first. It shares one feature with its left neighbour, and two with its right.
    start = {"culture": [[0, 0, 0], [0, 0, 2], [0, 1, 1]]}
    model = jaxca.Model(rules.Axelrod(3, 3), jaxca.Grid(3), start)
    runs = jaxca.simulate(model, "fixed-sweep", 1, 6000, seed=0, observe="culture")
    found, counts = np.unique(runs["culture"][:, -1, 0], axis=0, return_counts=True)
    expected = {(0, 0, 0): 1 / 2, (0, 0, 1): 1 / 12, (0, 0, 2): 1 / 3, (0, 1, 0): 1 / 12}
    assert list(map(tuple, found.tolist())) == list(expected)
    assert stats.chisquare(counts, 6000 * np.array([*expected.values()])).pvalue > 1e-4


@pytest.mark.slow
def test_axelrod_freezes_when_neighbours_share_all_or_nothing():
    rule = rules.Axelrod(3, 6)
    model = jaxca.Model(rule, jaxca.Grid(12), rule.random_start())
    observe = ["culture", "cultures"]
    runs = jaxca.simulate(model, "gillespie", 5000, 8, 0, observe=observe, stop_at_absorption=True)
    first, last = runs["culture"].values[:, 0], runs["culture"].values[:, -1]
    assert not runs["censored"].any() and set(first.ravel()) == set(range(6))
    assert set((last == np.roll(last, 1, axis=1)).sum(-1).ravel()) == {0, 3}
    assert runs["cultures"][:, -1].values.tolist() == [len(np.unique(r, axis=0)) for r in last]
