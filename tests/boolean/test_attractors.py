"""Attractors and basins, against an enumeration of every order of updates."""

import itertools
import random
from collections import defaultdict

import jax
import numpy as np
import pytest

import jaxca
from jaxca import rules
from jaxca.markov import exits, steps
from jaxca.rules import BooleanNetwork
from tests.boolean import networks
from tests.schedules import own_schedules

SIZE = 4
SITES = range(SIZE)
SWEEPS = [[[site] for site in order] for order in itertools.permutations(SITES)]
SUBSETS = [[list(itertools.compress(SITES, row))] for row in networks.configurations(SIZE)]
#: The orders from which a run picks one for each step, all equally likely. An order is a list of
#: groups of sites. With several such lists, a run keeps to one of them.
ORDERS = {
    "synchronous": [[[list(SITES)]]],
    "fixed-sweep": [SWEEPS[:1]],
    "reverse-sweep": [SWEEPS[-1:]],
    "random-permutation": [SWEEPS],
    "fixed-random-sweep": [[order] for order in SWEEPS],
    "with-replacement": [[[[site]] for site in SITES]],
    # The same jumps, and always some chance that nothing has happened yet.
    "poisson": [[[], *([[site]] for site in SITES)]],
    "alpha:0.5": [SUBSETS],
}


def step_matrix(following, orders):
    states = networks.configurations(SIZE)
    matrix = np.zeros((len(states),) * 2)
    for (row, state), order in itertools.product(enumerate(states), orders):
        for group in order:
            state = tuple(following(state, s) if s in group else state[s] for s in SITES)
        matrix[row, states.index(state)] += 1 / len(orders)
    return matrix


def enumerated(matrices):
    """For each attractor, by its kind and its states: its probability and its two basins."""
    size = len(matrices[0])
    ends = defaultdict(lambda: np.zeros((len(matrices), size)))
    for copy, matrix in enumerate(matrices):
        paths = np.linalg.matrix_power(np.eye(size) + matrix, size) > 0
        limit = np.linalg.matrix_power(matrix, 2**14)
        for state in range(size):
            members = np.flatnonzero(paths[state])
            if members[0] != state or not paths[members, state].all():
                continue
            kind = "fixed point" if len(members) == 1 else "complex"
            if len(members) > 1 and np.count_nonzero(matrix[members]) == len(members):
                kind, members = "cycle", [state]
                while (following := matrix[members[-1]].argmax()) != state:
                    members.append(following)
            ends[kind, tuple(members)][copy] = limit[:, members].sum(1)
    return {
        key: (chance.mean(), *map(np.flatnonzero, [chance.min(0) > 1 - 1e-9, chance.max(0) > 0]))
        for key, chance in ends.items()
    }


def numbers(configurations):
    return tuple(configurations.reshape(-1, SIZE) @ 2 ** np.arange(SIZE)[::-1])


def check(found, expected):
    assert len(found) == len(expected)
    for attractor in found:
        probability, strong, weak = expected[attractor.kind, numbers(attractor.configurations)]
        assert attractor.probability == pytest.approx(probability, abs=1e-9)
        assert numbers(attractor.strong_basin) == tuple(strong)
        assert numbers(attractor.weak_basin) == tuple(weak)


def test_random_networks_under_every_kind_of_schedule():
    rng, kinds, contested = random.Random(3), set(), 0
    for fixed in ({}, {}, {}, {"knock_out": "g1"}):
        model, following = networks.network(rng, SIZE, **fixed)
        for schedule, choices in ORDERS.items():
            found = jaxca.exact(model, schedule).attractors()
            check(found, enumerated([step_matrix(following, orders) for orders in choices]))
            kinds |= {attractor.kind for attractor in found}
            contested += any(len(a.weak_basin) > len(a.strong_basin) for a in found)
    assert kinds == {"fixed point", "cycle", "complex"}
    assert contested, "no network had a configuration with two possible ends"


#: A switch between A and B. Where A wins, C and D oscillate.
SWITCH = BooleanNetwork({"A": "!B", "B": "!A", "C": "A & !D", "D": "C"})


def switch(state, site):
    a, b, c, d = state
    return int([not b, not a, a and not d, c][site])


def switch_model(start=None):
    return jaxca.Model(SWITCH, SWITCH.graph(), start or jaxca.initial.Uniform())


def test_a_step_that_has_no_matrix(monkeypatch):
    monkeypatch.setattr(steps, "_MAX_ASSEMBLED", 0)
    chain = jaxca.exact(switch_model(), "random-permutation")
    assert chain.step.assembled.matrix is None
    check(chain.attractors(), enumerated([step_matrix(switch, SWEEPS)]))


def test_a_schedule_that_alternates_has_basins_from_its_first_step():
    halves = [[0], [1, 2, 3]]
    two_steps = step_matrix(switch, [[*halves, *halves[::-1]]])
    rests = np.linalg.matrix_power(two_steps, 16)[:, 0b0100]
    fixed_point = jaxca.exact(switch_model(), own_schedules.Alternating()).attractors()[0]
    assert numbers(fixed_point.strong_basin) == tuple(np.flatnonzero(rests))
    assert numbers(fixed_point.weak_basin) == tuple(np.flatnonzero(rests))
    assert fixed_point.probability == pytest.approx(rests.mean())


def test_a_stochastic_rule_that_settles_slowly():
    # A voter model ends in a state with the probability of that state's share at the start.
    model = jaxca.Model(rules.Voter(3), jaxca.Grid(6), [0, 1, 1, 2, 2, 2])
    found = jaxca.exact(model, "poisson").attractors()
    assert [attractor.probability for attractor in found] == pytest.approx([1 / 6, 2 / 6, 3 / 6])
    assert [len(attractor.weak_basin) for attractor in found] == [3**6 - 2**6] * 3
    assert repr(found[1]) == "<fixed point: 111111>"


def test_schedules_side_by_side():
    names = ["synchronous", "fixed-sweep", "poisson", "gamma:2"]
    table = jaxca.compare_attractors(switch_model(), names)
    found = table.dataset
    for schedule in names[:3]:
        expected = enumerated([step_matrix(switch, ORDERS[schedule][0])])
        own = found.sel(schedule=schedule)
        own = own.isel(attractor=own["exists"].values)
        columns = ("kind", "size", "strong_basin", "weak_basin")
        assert sorted(zip(*(own[name].values for name in columns), strict=True)) == sorted(
            (kind, len(states), len(strong), len(weak))
            for (kind, states), (_, strong, weak) in expected.items()
        )
        assert own["probability"].sum() == pytest.approx(1)
    assert found["exists"].sel(attractor=1).all()
    assert "on: A; varying: C, D" in str(table)
    assert "No attractors are listed under gamma" in str(table)
    assert table.to_dict()["listed"][0]["steady"] == {"A": 0, "B": 1, "C": 0, "D": 0}
    assert "The 1 most probable" in str(jaxca.compare_attractors(switch_model(), "poisson", most=1))
    with pytest.raises(jaxca.NotSupportedError, match="exact cannot solve"):
        jaxca.compare_attractors(switch_model(), "gamma:2")


def test_basins_need_no_distribution_of_the_start():
    model = switch_model(lambda key, shape: jax.random.randint(key, shape, 0, 2))
    found = jaxca.exact(model, "poisson").attractors()
    assert "unknown" in str(found)
    assert found[1].steady == {"A": 1, "B": 0}
    assert found[1].to_dataframe()["C"].tolist() == [0, 0, 1, 1]
    with pytest.raises(jaxca.NotSupportedError, match="is not known"):
        _ = found.probabilities


@pytest.mark.parametrize("attempts", [3, 0])
def test_an_oscillation_that_is_left_rarely(monkeypatch, attempts):
    # A blinks. B and C each come on for good unless the other has, and they seldom act.
    monkeypatch.setattr(exits, "_ATTEMPTS", attempts)
    rule = BooleanNetwork({"A": "!A", "B": "B | !C", "C": "C | !B", "D": "A"})
    model = jaxca.Model(rule, rule.graph(), 0)
    found = jaxca.exact(model, jaxca.schedules.Poisson([1, 1e-4, 3e-4, 1])).attractors()
    ends = {(end.steady["B"], end.steady["C"]): end.probability for end in found}
    assert ends == pytest.approx({(1, 0): 0.25, (0, 1): 0.75, (1, 1): 0}, abs=1e-9)
