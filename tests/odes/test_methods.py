"""The methods against known solutions, plain loops and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxca import ODE, InputError, RunError, Series, odes
from jaxca._support import caching
from jaxca.odes.methods import FIXED_ORDERS

_solve = caching.jit(odes.solve)


def solved(ode, method, times, name="x"):
    with jax.enable_x64(True):
        solution = _solve(ode, odes.resolve(method), np.asarray(times, float))
    solution.check(method)
    return np.asarray(solution.values[name])


def forced(t, y, growth=0.0, decay=0.0):
    """Its solutions are known both without decay and without growth."""
    return {"x": growth * jnp.cos(t) * y["x"] * (1 - y["x"]) - decay * y["x"]}


FORCED = ODE(forced, {"x": 0.1})
STEPS = (0.01, 0.005)


@pytest.mark.parametrize(("family", "order"), FIXED_ORDERS.items())
def test_each_method_has_its_order_at_steps_and_between_them(family, order):
    # The first three are between steps, and two of them where a multistep method is starting.
    times = np.array([0.0033, 0.0133, 0.2345, 0.8, 1.4, 2])
    exact = 1 / (1 + 9 * np.exp(-2 * np.sin(times)))
    ode = FORCED.with_parameters(growth=2)
    coarse, fine = (np.abs(solved(ode, f"{family}:{h}", times) - exact) for h in STEPS)
    assert np.log2(coarse[3:].max() / fine[3:].max()) == pytest.approx(order, abs=0.1)
    assert fine.max() < STEPS[1] ** order


@pytest.mark.parametrize(
    ("family", "factor"),
    [
        ("euler", lambda z: 1 + z),
        ("implicit-euler", lambda z: 1 / (1 - z)),
        ("heun", lambda z: 1 + z + z**2 / 2),
        ("rk4", lambda z: 1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24),
        ("adams-moulton-2", lambda z: (1 + z / 2) / (1 - z / 2)),
    ],
)
def test_only_the_implicit_methods_are_stable_on_fast_decay(family, factor):
    values = solved(FORCED.with_parameters(decay=50), f"{family}:0.1", np.arange(6) / 10)
    np.testing.assert_allclose(values, 0.1 * factor(-5.0) ** np.arange(6), rtol=1e-11)
    assert (abs(values[-1]) < 0.01) == odes.resolve(f"{family}:1").is_implicit


def test_adams_bashforth_is_the_formula_after_a_runge_kutta_step():
    z, plain = -0.3, [0.1]
    plain.append(0.1 * (1 + z + z**2 / 2 + z**3 / 6 + z**4 / 24))
    for _ in range(4):
        plain.append(plain[-1] + z * (3 * plain[-1] - plain[-2]) / 2)
    values = solved(FORCED.with_parameters(decay=3), "adams-bashforth-2:0.1", np.arange(6) / 10)
    np.testing.assert_allclose(values, plain, rtol=1e-13)


def unequal(t, y):
    # But for rounding, `balance` stays at 0.
    balance = (y["large"] + y["x"]) - y["large"] - y["x"] - y["balance"]
    return {"x": -(y["x"] ** 2), "large": 0, "balance": 1e-9 * balance}


def test_an_implicit_step_is_solved_for_a_small_variable_beside_a_large_one():
    values = solved(ODE(unequal, {"x": 1, "large": 1e12, "balance": 0}), "implicit-euler:2", [2])
    # The root of x = 1 - 2x². Newton's first correction gives 0.6.
    assert values[0] == pytest.approx(0.5, abs=1e-12)


def robertson(t, y):
    a, b, c = y["x"]
    slow, fast, back = 0.04 * a, 3e7 * b**2, 1e4 * b * c
    return {"x": jnp.array([back - slow, slow - fast - back, fast])}


def predation(t, y):
    prey, predators = y["x"]
    return {"x": jnp.array([1.5 * prey - prey * predators, prey * predators - 3 * predators])}


def by_scipy(derivative, start, times, method):
    with jax.enable_x64(True):
        rates = jax.jit(lambda t, x: derivative(t, {"x": x})["x"])
        return solve_ivp(rates, (0, times[-1]), start, method, times, rtol=1e-11, atol=1e-16).y.T


@pytest.mark.parametrize(
    ("method", "derivative", "start", "times", "theirs"),
    [
        ("adaptive", predation, [10, 5], [0.37, 3.3, 10], "DOP853"),
        ("stiff", robertson, [1, 0, 0], [0.004, 40, 1e5, 4e8], "LSODA"),
        pytest.param(
            "stiff", predation, [10, 5], [0.37, 3.3, 10], "DOP853", marks=pytest.mark.slow
        ),
        pytest.param(
            "adaptive", robertson, [1, 0, 0], [0.004, 1, 40], "LSODA", marks=pytest.mark.slow
        ),
    ],
)
def test_the_adaptive_methods_agree_with_scipy(method, derivative, start, times, theirs):
    ours = solved(ODE(derivative, {"x": start}), method, times)
    np.testing.assert_allclose(ours, by_scipy(derivative, start, times, theirs), rtol=1e-6)


def heat(t, y):
    return {"x": 1e4 * (jnp.roll(y["x"], 1) - 2 * y["x"] + jnp.roll(y["x"], -1))}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["implicit-euler:0.01", "stiff:1e-7"])
def test_a_large_stiff_system_is_solved_without_its_jacobian(method):
    waves = np.sin(2 * np.pi * np.outer([1, 40], np.arange(400)) / 400)
    rates = 4e4 * np.sin(np.pi * np.array([1, 40]) / 400) ** 2
    left = np.exp(-0.1 * rates) if "stiff" in method else (1 + 0.01 * rates) ** -10.0
    values = solved(ODE(heat, {"x": waves.sum(0)}), method, [0.1])
    np.testing.assert_allclose(values[0], left @ waves, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "between", "error"),
    [
        ("adaptive", "hold", 1e-7),
        ("adams-bashforth-4:0.01", "linear", 2e-6),
        pytest.param("adams-moulton-4:0.01", "hold", 1e-5, marks=pytest.mark.slow),
        pytest.param("rk4:0.01", "hold", 1e-5, marks=pytest.mark.slow),
        pytest.param("stiff", "hold", 1e-7, marks=pytest.mark.slow),
    ],
)
def test_a_series_that_changes_within_a_step_costs_no_accuracy(method, between, error):
    # A pulse is far shorter than a step. The bounds are those of the methods on smooth equations:
    # z^5 / 120 for the pulse's z = 0.2, and 0.35 h^4 3^5 in each time unit for Adams–Bashforth.
    knots, values = np.array([0, 0.777, 0.7775, 1.234, 2]), np.array([1.0, 400, 0, 2, 1])
    values[1] = 400 if between == "hold" else 3
    heights = values[:-1] if between == "hold" else (values[:-1] + values[1:]) / 2
    exact = 0.1 * np.exp(-np.cumsum(heights * np.diff(knots)))
    ode = FORCED.with_parameters(decay=Series(values, knots, between))
    found = solved(ode, method, knots[1:])
    np.testing.assert_allclose(found, exact, rtol=error)


def test_a_failure_gives_its_time():
    growing = FORCED.with_parameters(decay=-1e4)
    # Each step multiplies by 1001, and 10^4 x leaves the range of a double in the 103rd.
    with pytest.raises(RunError, match=r"no longer finite after time 10\.2, .* 1\.11e\+305"):
        solved(growing, "euler:0.1", np.arange(6) * 3.0)
    with pytest.raises(RunError, match="could not solve the equation of a step at time 0,"):
        solved(FORCED.with_parameters(decay=-2), "implicit-euler:0.5", np.arange(6.0))
    with pytest.raises(
        RunError, match=r"used up its max_steps at time 0\.\d+.*use the method 'stiff'"
    ):
        solved(ODE(predation, {"x": [10, 5]}), "adaptive:max_steps=20", [0.37, 3.3, 10])


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("RK4:1/8", "rk4:0.125"),
        ("adams_moulton_3:step=2", "adams-moulton-3:2"),
        ("adaptive:1e-8", "adaptive"),
        ("stiff:1e-6:max_step=2:absolute=1e-3", "stiff:1e-06:absolute=0.001:max_step=2"),
    ],
)
def test_names_go_both_ways(text, name):
    assert odes.resolve(text).name == odes.resolve(name).name == name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rk4", "needs the size of its step"),
        ("rk4:0", "must be above 0"),
        ("rk4:fast", "not a number"),
        ("rk4:1:2", "more than one step"),
        ("adams-bashforth-5:1", "Unknown method"),
        ("synchronous", "Unknown method"),
        ("adaptive:1e-20", "The tolerance must be"),
        ("stiff:rtol=1", "Unknown option of stiff"),
    ],
)
def test_bad_names_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        odes.resolve(text)
