"""A rule's derivatives as one system, against formulas, SciPy and Euler steps under a schedule."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxca
from jaxca import Field, PerSite, Series, rules

slow = pytest.mark.slow
RNG = np.random.default_rng(0)


def scipy_solution(derivative, start, end):
    def flat(t, y):
        return np.ravel(derivative(t, y.reshape(np.shape(start))))

    found = solve_ivp(flat, (0, end), np.ravel(start), "DOP853", rtol=1e-12, atol=1e-13)
    return found.y[:, -1].reshape(np.shape(start))


def fourier_mode(shape, waves, coefficient):
    """A model that starts in one mode, and the rate at which that decays."""
    angles = 2 * np.pi * np.array(waves) / shape
    mode = np.cos(np.tensordot(angles, np.indices(shape), 1))
    model = jaxca.Model(rules.Diffusion(coefficient), jaxca.Grid(shape, "von-neumann"), {"u": mode})
    return model, mode, coefficient * np.sum(4 * np.sin(angles / 2) ** 2)


@pytest.mark.parametrize("waves", [(1, 2), (3, 0)])
def test_a_fourier_mode_of_diffusion_decays_at_its_exact_rate(waves):
    model, mode, rate = fourier_mode((8, 12), waves, 0.3)
    runs = jaxca.simulate(model, "adaptive:1e-12", 3, every=0.75, observe=["u", "u_variance"])
    decay = np.exp(-rate * runs["time"].values)
    assert runs["u"].dims == ("realization", "time", "y", "x")
    np.testing.assert_allclose(runs["u"][0], decay[:, None, None] * mode, 0, 1e-11)
    np.testing.assert_allclose(runs["u_variance"][0], decay**2 / 2, 1e-9)


@slow
def test_implicit_euler_takes_long_steps_on_a_grid_too_large_for_a_jacobian():
    # Its Jacobian would take 2 GB.
    model, mode, rate = fourier_mode((128, 128), (8, 20), 1.0)
    runs = jaxca.simulate(model, "implicit-euler:1", 3, every=None, observe="u")
    np.testing.assert_allclose(runs["u"][0, -1], mode / (1 + rate) ** 3, 0, 1e-9)


def test_kuramoto_on_a_weighted_graph_agrees_with_scipy():
    pairs = [(i, j) for i in range(7) for j in range(i) if (i + j) % 3]
    weights, (phase, frequency) = RNG.random(len(pairs)), RNG.normal(size=(2, 7))
    matrix = np.zeros((7, 7))
    matrix[tuple(np.transpose(pairs))] = weights
    matrix += matrix.T
    graph = jaxca.Graph([(*pair, w) for pair, w in zip(pairs, weights, strict=True)], weights=True)
    model = jaxca.Model(rules.Kuramoto(0.8), graph, {"phase": phase, "frequency": frequency})
    runs = jaxca.simulate(model, "adaptive:1e-12", 4, observe=["phase", "order_parameter"])

    def derivative(t, y):
        return frequency + 0.8 * (matrix * np.sin(y - y[:, None])).sum(1)

    expected = scipy_solution(derivative, phase, 4)
    np.testing.assert_allclose(runs["phase"][0, -1], expected, 0, 1e-10)
    assert runs["order_parameter"][0, -1] == pytest.approx(abs(np.exp(1j * expected).mean()), 1e-9)


@slow
def test_gray_scott_with_a_map_and_a_series_agrees_with_scipy():
    start, kill = RNG.random((2, 5, 6)), RNG.uniform(0.05, 0.07, (5, 6))
    rule = rules.GrayScott(Series([0.02, 0.06], [0, 20], "linear"), PerSite(kill))
    model = jaxca.Model(rule, jaxca.Grid((5, 6), "von-neumann"), {"u": start[0], "v": start[1]})
    runs = jaxca.simulate(model, "rk4:0.01", 20, observe=["u", "v"])

    def laplacian(w):
        return sum(np.roll(w, step, axis) for step in (1, -1) for axis in (0, 1)) - 4 * w

    def derivative(t, y):
        (u, v), feed = y, 0.02 + 0.002 * t
        return [
            0.16 * laplacian(u) - u * v**2 + feed * (1 - u),
            0.08 * laplacian(v) + u * v**2 - (feed + kill) * v,
        ]

    expected = scipy_solution(derivative, start, 20)
    np.testing.assert_allclose([runs["u"][0, -1], runs["v"][0, -1]], expected, 0, 1e-9)


FIELDS = {"p": Field([0.1, 0.7], bits=64), "q": Field(0.0, bits=64), "kind": 0}


@jaxca.local_rule(2, derivatives=True, fields=FIELDS)
def mixture(cell, neighbors, drive=1.0, leak=0.0):
    spread = rules.laplacian(cell, neighbors, "p") / 8
    source = drive * cell.state + jnp.array([0.3, 0.9])[cell.kind] * neighbors.count(1)
    return {"p": spread + cell.q - cell.p**2, "q": source - leak * neighbors.sum("q") / 8}


def test_synchronous_euler_steps_are_eulers_method():
    space = jaxca.Grid((3, 4), boundary="fixed", outside={"q": 0.3})
    rule = mixture.with_parameters(
        drive=Series([1, 3, 0.5], [0, 0.25, 0.5]), leak=PerSite(np.linspace(0, 1, space.size))
    )
    start = {"state": jaxca.initial.Bernoulli(), "kind": jaxca.initial.Bernoulli()}
    model = jaxca.Model(rule, space, start | {"q": jax.random.uniform})
    method, steps = (
        jaxca.simulate(model, way, 0.5, 2, seed=1, every=0.25, observe=["p", "q", "state"])
        for way in ("euler:0.05", "synchronous:step=0.05")
    )
    assert np.nanmax(abs(method["q"][0] - method["q"][1])) > 0.01
    for field in ("p", "q", "state"):
        np.testing.assert_allclose(method[field], steps[field], 1e-13, 1e-14)


@slow
@pytest.mark.parametrize(
    ("space", "links"),
    [
        (jaxca.MaskedGrid(np.array([1, 1, 0, 1], bool), boundary="periodic"), [(0, 1), (0, 2)]),
        (jaxca.Graph([(0, n) for n in range(1, 40)]), [(0, n) for n in range(1, 40)]),
        (jaxca.WellMixed(3), [(0, 1), (0, 2), (1, 2)]),
    ],
    ids=["mask", "hub", "well mixed"],
)
def test_diffusion_follows_the_links_of_every_space(space, links):
    start, matrix = np.arange(space.size) ** 2.0, np.zeros((space.size, space.size))
    matrix[tuple(np.transpose(links))] = 1
    matrix += matrix.T
    step = np.eye(space.size) + 0.02 * (matrix - np.diag(matrix.sum(1)))
    model = jaxca.Model(rules.Diffusion(), space, {"u": start})
    found = jaxca.simulate(model, "euler:0.02", 0.1, observe="u")["u"].values[0, -1]
    expected = np.linalg.matrix_power(step, 5) @ start
    np.testing.assert_allclose(found[~np.isnan(found)], expected, 1e-13)


@slow
def test_both_take_a_linear_series_at_the_beginning_of_a_step():
    @jaxca.local_rule(derivatives=True, fields={"w": 0.0})
    def fill(cell, neighbors, inflow=0.0):
        return {"w": inflow}

    rule = fill.with_parameters(inflow=Series([0, 1], between="linear"))
    for way in ("euler:0.25", "synchronous:step=0.25"):
        runs = jaxca.simulate(jaxca.Model(rule, jaxca.Grid(3), 0), way, 1, seed=0)
        assert runs["mean_w"][0, -1] == pytest.approx(0.25 * (0 + 0.25 + 0.5 + 0.75))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": "changes"}, "rests on the updates"),
        ({"observe": "activity"}, "rests on the updates"),
        ({"observe": "time_mean:mean_u"}, "rests on the updates"),
        ({"stop_when": "mean_u > 1"}, "cannot stop early"),
        ({"engine": "masked"}, "no events"),
        ({"keep_state": True}, "cannot be kept"),
    ],
)
def test_what_needs_events_is_refused_under_a_method(options, message):
    with pytest.raises(jaxca.NotSupportedError, match=message):
        jaxca.simulate(fourier_mode((4, 4), (1, 1), 1)[0], "rk4:0.1", 1, **options)


TABLE = np.array([1 / 3, 1 / 7])


@slow
def test_an_array_that_the_rule_reads_keeps_its_digits_and_still_serves_a_schedule():
    rule = jaxca.local_rule(derivatives=True, fields={"w": [0.0, 0.0]})
    model = jaxca.Model(rule(lambda cell, neighbors: {"w": TABLE * (1 + cell.w)}), jaxca.Grid(3), 0)
    for way, error in (("euler:1", 0), ("synchronous:step=1", 1e-7)):
        np.testing.assert_allclose(
            jaxca.simulate(model, way, 1, observe="w")["w"][0, -1, 0], TABLE, error
        )


def test_a_change_beyond_32_bits_in_a_constant_is_seen():
    constants = {"rate": 1.0}

    @jaxca.local_rule(derivatives=True, fields={"u": 0.0})
    def rising(cell, neighbors):
        return {"u": constants["rate"] * cell.u}

    model = jaxca.Model(rising, jaxca.Grid(4), {"u": np.ones(4)})
    for constants["rate"] in (1.0, 1 + 2**-30):
        found = jaxca.simulate(model, "euler:1", 1, observe="u")["u"].values
        assert found[0, -1, 0] == 1 + constants["rate"]


def test_a_method_needs_derivatives():
    with pytest.raises(jaxca.InputError, match="one rule that gives derivatives"):
        jaxca.simulate(jaxca.Model(rules.Voter(), jaxca.Grid(4), 0), "rk4:0.1", 1)
