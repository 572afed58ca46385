"""The derived equations, against ones that are written by hand or averaged by a plain loop."""

import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom

import jaxca
from jaxca import Graph, Grid, Model, initial, mean_field, moves, rules
from jaxca._support import caching
from jaxca.averaging.reading import is_linear

SQUARE = Grid((8, 8), "von-neumann")
# The degrees are 3, 2, 2, 2 and 1.
KITE = Graph([(0, 1), (0, 2), (0, 3), (1, 2), (3, 4)])
DEGREES, SIZES = np.array([1, 2, 3]), np.array([1, 3, 1])
_rates = caching.jit(lambda ode, y: ode.rates(0.0, y))


def rates(ode, values, name="shares", of=None):
    values = np.asarray(values, float)
    with jax.enable_x64(True):
        found = _rates(ode, {name: values, "entries": np.zeros(values.shape[-1])})
    return np.asarray(found[of or name])


def random_shares(*shape):
    return np.random.default_rng(1).dirichlet(np.ones(shape[-1]), shape[:-1])


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-13)


def assert_text_is_right(ode, shares):
    """Run the printed equations as Python."""
    names = [re.sub(r"\W", "_", name) for name in ode.rule.state_names]
    names = names or [f"x_{state}" for state in range(ode.rule.states)]
    by_degree = (
        [dict(zip(DEGREES, c, strict=True)) for c in shares.T] if shares.ndim > 1 else shares
    )
    known, found = dict(zip(names, by_degree, strict=True)) | ode.parameter_values(), []
    for line in str(ode).splitlines()[1 + len(ode.assumptions) :]:
        left, right = line.split(" = ")
        if left.startswith(("d ", "next ")):
            found.append(eval(right, known))
        else:
            known.setdefault(left.partition("[")[0], {})
            exec(line, known)
    expected = rates(ode, shares) + ode.synchronous * shares
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-8)


def test_the_map_of_life():
    ode = mean_field(Model(rules.Life(), Grid((8, 8)), initial.Bernoulli()), synchronous=True)
    for p in (0.0, 0.2, 0.5, 1.0):
        assert_close(p + rates(ode, [1 - p, p])[1], 28 * p**3 * (1 - p) ** 5 * (3 - p))
    assert "next alive = 56*alive**4*dead**5 + 84*alive**3*dead**6" in str(ode)
    assert_text_is_right(ode, random_shares(2))


def test_every_elementary_rule_from_one_derivation():
    model = Model(rules.Elementary(0), Grid(16), initial.Bernoulli())
    ode, p = mean_field(model, synchronous=True), 0.3
    for number in range(256):
        ones = [window.bit_count() for window in range(8) if number >> window & 1]
        expected = sum(p**k * (1 - p) ** (3 - k) for k in ones)
        assert_close(p + rates(ode.with_parameters(number=number), [1 - p, p])[1], expected)


def test_sis_by_degree():
    model = Model(rules.Contact(transmission=0.7, recovery=0.4), KITE, initial.SingleSeed(at=0))
    shares = random_shares(3, 2)
    ill = shares[:, 1]
    anywhere = (SIZES * DEGREES) @ ill / (SIZES @ DEGREES)
    next_to = np.array([[0, 1, 0], [1 / 6, 2 / 6, 3 / 6], [0, 1, 0]]) @ ill
    for correlated, near in ((False, anywhere), (True, next_to)):
        ode = mean_field(model, degree_correlations=correlated)
        assert_close(rates(ode, shares)[:, 1], 0.7 * DEGREES * (1 - ill) * near - 0.4 * ill)
        assert_text_is_right(ode, shares)
    assert_close(ode.start["shares"], [[1, 0], [1, 0], [0, 1]])


def test_a_directed_graph_goes_by_the_neighbours_that_a_node_sees():
    # Node 0 sees nobody and is seen twice, and node 1 sees one and is seen once.
    graph = Graph([(0, 1), (0, 2), (1, 2)], directed=True)
    ode = mean_field(Model(rules.Contact(transmission=1.0, recovery=0.0), graph, 0))
    shares = random_shares(3, 2)
    near = (2 * shares[0, 1] + shares[1, 1]) / 3
    assert_close(rates(ode, shares)[:, 1], np.arange(3) * shares[:, 0] * near)


def test_sir_has_the_usual_equations_in_a_population_of_any_size():
    ode = mean_field(Model(rules.SIR(2.0, 0.5), jaxca.WellMixed(10**9), initial.ExactCount(10)))
    assert str(ode).splitlines()[2:] == [
        "d susceptible/dt = -infection*infected*susceptible",
        "d infected/dt = infection*infected*susceptible - recovery*infected",
        "d recovered/dt = recovery*infected",
    ]
    s, i, _ = shares = random_shares(3)
    assert_close(rates(ode, shares), [-2 * s * i, 2 * s * i - i / 2, i / 2])
    assert_close(rates(ode, shares, of="entries"), [0, 2 * s * i, i / 2])
    assert_close(ode.start["shares"], [1 - 1e-8, 1e-8, 0])


def test_a_rate_becomes_a_probability_in_the_synchronous_map():
    ode = mean_field(Model(rules.SIR(transmission=0.6), SQUARE, 0), synchronous=True)
    s, i, _ = shares = random_shares(3)
    assert_close(s + rates(ode, shares)[0], s * (1 - i + i * math.exp(-0.6)) ** 4)


def test_many_neighbours_are_averaged_exactly_if_the_rule_is_not_linear():
    ode = mean_field(Model(rules.Threshold(610), jaxca.WellMixed(2001), 0))
    np.testing.assert_allclose(rates(ode, [0.7, 0.3])[1], 0.7 * binom.sf(609, 2000, 0.3), 1e-10)
    with pytest.raises(jaxca.NotSupportedError, match="too long to write out"):
        str(ode)


WEIGHTS = {
    "linear": (lambda n, cell: jnp.where(cell == 0, 0.5 + n / 4, 2 - n * 0.25), True),
    "square": (lambda n, cell: 0.1 * n * n, False),
    "whole division": (lambda n, cell: n // 2, False),
    "rounded": (lambda n, cell: (n * 0.4).astype(int), False),
    "quotient": (lambda n, cell: 1 / (n + 1), False),
    "choice": (lambda n, cell: jnp.where(n > 1, 1.0, 0.25), False),
    "table": (lambda n, cell: jnp.array([0.0, 1, 5, 2, 3])[n], False),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_only_linear_rates_take_the_short_way(name):
    weight, linear = WEIGHTS[name]

    @jaxca.local_rule(states=2, rates=True)
    def flip(cell, neighbors):
        return [(weight(neighbors.count(1), cell), 1 - cell)]

    assert is_linear(flip) == linear


def averaged(next_state, shares, neighbors):
    """The synchronous map of a plain function of a site's state and its neighbours' states."""
    found = np.zeros(len(shares))
    for cell, *others in itertools.product(range(len(shares)), repeat=neighbors + 1):
        found[next_state(cell, others)] += shares[[cell, *others]].prod()
    return found


def test_a_rule_that_counts_a_state_which_depends_on_its_own():
    @jaxca.local_rule(states=14)
    def cyclic(cell, neighbors):
        following = (cell + 1) % 14
        return jnp.where(neighbors.count(following) >= 1, following, cell)

    ode, x = mean_field(Model(cyclic, Grid((8, 8)), 0)), random_shares(14)
    leaving = x * (1 - (1 - np.roll(x, -1)) ** 8)
    assert_close(rates(ode, x), np.roll(leaving, 1) - leaving)


def test_a_rule_that_goes_through_its_neighbours_on_a_graph():
    @jaxca.local_rule(states=3)
    def in_turn(cell, neighbors):
        return neighbors.fold(lambda state, other, _: (2 * state + other * other) % 3, cell)

    def plain(state, others):
        for other in others:
            state = (2 * state + other * other) % 3
        return state

    ode, x = mean_field(Model(in_turn, KITE, 0), synchronous=True), random_shares(3, 3)
    near = (SIZES * DEGREES) @ x / (SIZES @ DEGREES)
    expected = np.zeros((3, 3))
    for row, degree in enumerate(DEGREES):
        for cell, *others in itertools.product(range(3), repeat=degree + 1):
            expected[row, plain(cell, others)] += x[row, cell] * near[others].prod()
    assert_close(x + rates(ode, x), expected)


def test_a_site_that_two_neighbours_read_is_one_site():
    @jaxca.local_rule(states=2, reach=2)
    def two_steps(cell, neighbors):
        return neighbors.fold(lambda total, _, around: total + around.sum(), 0) == 2

    ode, x = mean_field(Model(two_steps, Grid(16), 0), synchronous=True), random_shares(2)
    expected = averaged(lambda cell, far: int(2 * cell + sum(far) == 2), x, 2)
    assert_close(x + rates(ode, x), expected)


@pytest.mark.slow
def test_pair_events_give_the_lotka_volterra_equations():
    ode = mean_field(Model(rules.PredatorPrey(1.5, 0.8, 0.3), SQUARE, initial.Uniform()))
    empty, prey, predator = shares = random_shares(3)
    born, eaten, died = 1.5 * prey * empty, 0.8 * prey * predator, 0.3 * predator
    assert_close(rates(ode, shares), [died - born, born - eaten, eaten - died])
    assert_close(rates(ode, shares, of="entries"), [died, born, eaten])
    assert "d predator/dt = predation*predator*prey - death*predator" in str(ode)


def crowded_hop(cell, neighbors):
    return [(0.5 * neighbors.count(1) ** 2, moves.hop(becoming=2))]


def to_vacant_neighbor(cell, neighbors):
    return [(0.5, moves.to_vacancy())]


def to_anywhere(cell, neighbors):
    return [(1.0 * neighbors.count(2), moves.to_vacancy(anywhere=True))]


@pytest.mark.slow
@pytest.mark.parametrize("function", [crowded_hop, to_vacant_neighbor, to_anywhere])
def test_moves_between_degrees_agree_with_a_plain_loop(function):
    ode = mean_field(Model(jaxca.local_rule(states=3, rates=True)(function), KITE, 0))
    x, flows = random_shares(3, 3), np.zeros((3, 3))
    sites = SIZES[:, None] * x
    ends = DEGREES[:, None] * sites / (SIZES @ DEGREES)

    def move(rate, row, before, after, target):
        for place, sign in (
            ((row, before), -1),
            ((row, 0), 1),
            ((target, 0), -1),
            ((target, after), 1),
        ):
            flows[place] += sign * rate

    for row, cell in np.ndindex(3, 3):
        for others in itertools.product(np.ndindex(3, 3), repeat=DEGREES[row]):
            number = sites[row, cell] * math.prod(ends[other] for other in others)
            states = [state for _, state in others]
            vacant = [target for target, state in others if state == 0]
            if function is crowded_hop:
                rate = number * 0.5 * states.count(1) ** 2
                flows[row, cell] -= rate
                flows[row, 2] += rate
                for target in vacant:
                    move(rate / len(others), row, 2, 2, target)
            elif function is to_vacant_neighbor:
                for target in vacant:
                    move((cell > 0) * number * 0.5 / len(vacant), row, cell, cell, target)
            else:
                for target, share in enumerate(sites[:, 0] / sites[:, 0].sum()):
                    move((cell > 0) * number * states.count(2) * share, row, cell, cell, target)
    assert np.abs(flows).max() > 0.01
    assert_close(rates(ode, x), flows / SIZES[:, None])
    assert_text_is_right(ode, x)


def test_the_pair_approximation_of_the_contact_process():
    ode = mean_field(Model(rules.Contact(2.0), SQUARE, initial.Bernoulli()), pairs=True)
    p00, p01, p11 = 0.4, 0.2, 0.2
    found = rates(ode, [[p00, p01], [p01, p11]], "pairs")
    pressure = 2.0 / 4 * 3 * p01 / (p00 + p01)
    assert_close(found[1, 1], 2 * p01 * (2.0 / 4 + pressure) - 2 * p11)
    assert_close(found[0, 0], 2 * p01 - 2 * p00 * pressure)
    assert_close(found, found.T)
    assert "r(infected, healthy, healthy) = recovery" in str(ode)


def test_the_pair_approximation_by_degree():
    model = Model(rules.Contact(transmission=0.7, recovery=0.4), KITE, initial.Bernoulli())
    y = random_shares(3, 4).reshape(3, 2, 2)
    (ss, si), (is_, ii) = y.transpose(1, 2, 0)
    others = 0.7 * (DEGREES - 1) * si / (ss + si)
    ends = SIZES * DEGREES
    beside_s, beside_i = (
        ends @ (ss * others) / (ends @ ss),
        ends @ (si * (0.7 + others)) / (ends @ si),
    )
    found = rates(mean_field(model, pairs=True), y, "pairs")
    assert_close(found[:, 0, 0], 0.4 * (si + is_) - ss * (others + beside_s))
    assert_close(found[:, 1, 1], si * (0.7 + others) + is_ * beside_i - 0.8 * ii)


def test_one_synchronous_step_of_pairs_is_exact_on_a_ring_from_independent_sites():
    model = Model(rules.Life("B1/S12"), Grid(16), initial.Bernoulli(0.3))
    x, expected = np.array([0.7, 0.3]), np.zeros((2, 2))
    for a, b, c, d in np.ndindex(2, 2, 2, 2):
        after = [int(n == 1 or (own and n == 2)) for own, n in ((b, a + c), (c, b + d))]
        expected[*after] += x[[a, b, c, d]].prod()
    ode, start = mean_field(model, pairs=True, synchronous=True), np.outer(x, x)
    assert_close(start + rates(ode, start, "pairs"), expected)


def test_a_given_start_sets_the_pairs():
    ode = mean_field(Model(rules.Contact(2.0), Grid(6), np.array([1, 1, 1, 0, 0, 0])), pairs=True)
    assert_close(ode.start["pairs"], np.array([[2, 1], [1, 2]]) / 6)


def test_the_edges_of_a_grid_are_kept_or_said_to_be_left_out():
    ode = mean_field(Model(rules.Contact(2.0), Grid((4, 5), "von-neumann", boundary="open"), 0))
    classes = ode.derivative.closure.classes
    assert classes.degrees.tolist() == [2, 3, 4]
    assert_close(classes.shares, np.array([4, 10, 6]) / 20)
    ode = mean_field(Model(rules.Contact(2.0), Grid((4, 5), "von-neumann", boundary="fixed"), 0))
    assert "The edges of the grid are left out." in str(ode)


def test_a_decision_is_rounded_as_in_an_engine():
    @jaxca.local_rule(states=2, stochastic=True)
    def share(cell, neighbors, needed=0.1 + 0.2):
        # 3/10 meets this in 32 bits, and falls short of it in 64.
        return 0.5 * (neighbors.sum() / neighbors.degree >= needed)

    ode = mean_field(Model(share, Grid(32, radius=5), 0), synchronous=True)
    assert_close(0.4 + rates(ode, [0.6, 0.4])[1], 0.5 * binom.sf(2, 10, 0.4))


def test_the_floats_of_a_rule_class_are_parameters_and_bad_values_are_named():
    class Spread(rules.RateRule):
        rate: float

        def rates(self, cell, neighbors):
            return [(self.rate * neighbors.count(1), 1)]

    ode = mean_field(Model(Spread(0.7), SQUARE, 0))
    other = ode.with_parameters(rate=0.25)
    assert caching.structure_of(other) == caching.structure_of(ode)
    assert_close(rates(other, [0.5, 0.5]), [-0.25, 0.25])
    with pytest.raises(jaxca.RunError, match="rate that is negative"):
        ode.with_parameters(rate=-1.0)


@jaxca.local_rule(states=2)
def drawing(cell, neighbors, rng):
    return neighbors.pick(rng)


@jaxca.local_rule(states=2, rates=True)
def negative(cell, neighbors):
    return [(2.5 - neighbors.sum(), 1)]


CONTACT = rules.Contact(2.0)
WEIGHTED = Graph([(0, 1, 2.0), (1, 2, 1.0)], weights=True)
REFUSED = [
    (rules.Sandpile(), SQUARE, 0, {}, "has the fields"),
    (drawing, SQUARE, 0, {}, "draws random numbers"),
    (rules.Queue(0.5, 1.0), SQUARE, 0, {}, "at most 64"),
    (rules.Contact(np.ones((8, 8))), SQUARE, 0, {}, "differs between sites"),
    (rules.Kawasaki(0.5), KITE, 0, {}, "neighbours' neighbours"),
    (rules.Kawasaki(0.5), Grid((8, 8)), 0, {}, "25 sites one by one"),
    (rules.Majority(3), jaxca.WellMixed(10**4), 0, {}, "not linear in its counts"),
    (CONTACT, WEIGHTED, 0, {}, "weights of edges"),
    (CONTACT, SQUARE, lambda key, shape: jnp.zeros(shape, int), {}, "only its samples"),
    (rules.Exclusion(), Grid(8), 0, {"synchronous": True}, "conflict"),
    (rules.Elementary(30), Grid(8), 0, {"pairs": True}, "only count neighbours"),
    (rules.Annihilation(), Grid(8), 0, {"pairs": True}, "write two sites"),
    (CONTACT, jaxca.WellMixed(8), 0, {"pairs": True}, "well-mixed"),
    (CONTACT, Graph([(0, 1)], directed=True), 0, {"pairs": True}, "have a direction"),
    (CONTACT, SQUARE, 0, {"pairs": "yes"}, "pairs"),
    (rules.Contact(jaxca.Series([1, 2], [0, 0.5])), SQUARE, 0, {"synchronous": True}, "whole time"),
    (negative, SQUARE, 0, {}, "rate that is negative"),
]


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case[-1])
def test_what_cannot_be_averaged_is_refused_with_the_reason(case):
    *parts, options, reason = case
    model = Model(*parts)
    with pytest.raises(jaxca.InputError, match=reason):
        mean_field(model, **options)
