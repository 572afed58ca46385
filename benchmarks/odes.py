"""A sweep of 10,000 parameter sets of an ODE, against a loop over SciPy's `solve_ivp`.

The sweep is timed whole, with its checks and its files: once with compiling, and again without.
SciPy solves a random sample of the points, and its time is scaled up to all of them. Each of its
methods gets the tightest tolerance at which it is still less accurate than the sweep on a few of
them. All times are processor time, so the sweep gains nothing from having more than one core.
"""

import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import solve_ivp

import jaxca

SIDE, SAMPLE, TARGET = 100, 24, 20
#: The first is SciPy's default, which the target is set against.
SCIPY_METHODS = ("RK45", "DOP853", "LSODA")
_TOLERANCES = 10 ** -np.arange(6, 13, 0.5)
# The tolerance is chosen on so many of the sampled points.
_PILOT = 4


class Problem(NamedTuple):
    ode: jaxca.ODE
    #: The same equations for SciPy, with the two swept parameters last.
    plain: Callable[..., list[float]]
    axes: dict[str, tuple[float, float]]
    end: int


def predation(t: Any, y: Any, birth: float = 1.0, death: float = 1.0) -> dict[str, Any]:
    eaten = y["prey"] * y["predators"]
    return {"prey": birth * y["prey"] - eaten, "predators": eaten - death * y["predators"]}


def plain_predation(t: float, y: np.ndarray, birth: float, death: float) -> list[float]:
    eaten = y[0] * y[1]
    return [birth * y[0] - eaten, eaten - death * y[1]]


def outbreak(t: Any, y: Any, beta: float = 0.3, gamma: float = 0.1) -> dict[str, Any]:
    infected = beta * y["S"] * y["I"]
    return {"S": -infected, "I": infected - gamma * y["I"]}


def plain_outbreak(t: float, y: np.ndarray, beta: float, gamma: float) -> list[float]:
    infected = beta * y[0] * y[1]
    return [-infected, infected - gamma * y[1]]


PROBLEMS = {
    "Lotka-Volterra": Problem(
        jaxca.ODE(predation, {"prey": 4, "predators": 1}),
        plain_predation,
        {"birth": (1, 2), "death": (1, 2)},
        100,
    ),
    # So short a solution leaves mostly the fixed costs: compiling, and the checks of each point.
    "one outbreak": Problem(
        jaxca.ODE(outbreak, {"S": 0.99, "I": 0.01}),
        plain_outbreak,
        {"beta": (0.2, 1), "gamma": (0.05, 0.2)},
        100,
    ),
}


def measure(name: str) -> dict[str, Any]:
    problem = PROBLEMS[name]
    axes = {axis: np.linspace(*ends, SIDE) for axis, ends in problem.axes.items()}
    (first, _), (again, swept) = _sweep(problem, axes), _sweep(problem, axes)
    places = np.random.default_rng(0).integers(SIDE, size=(SAMPLE, 2))
    points = [[values[i] for values, i in zip(axes.values(), at, strict=True)] for at in places]
    exact = _loop(problem, points, "DOP853", 1e-13)[1]
    errors = np.abs(swept[tuple(places.T)] - exact)
    if not errors.max() < 1e-4:
        raise SystemExit(f"The sweep and SciPy disagree by {errors.max():g}.")

    found = {"seconds": first, "seconds_without_compiling": again, "error": float(errors.max())}
    for method in SCIPY_METHODS:
        tolerance = _TOLERANCES[0]
        for tighter in _TOLERANCES[1:]:
            pilot = _loop(problem, points[:_PILOT], method, tighter)[1]
            if np.abs(pilot - exact[:_PILOT]).max() <= errors[:_PILOT].max():
                break
            tolerance = tighter
        seconds, values = _loop(problem, points, method, tolerance)
        seconds *= SIDE**2 / SAMPLE
        found |= {
            f"{method}_error": float(np.abs(values - exact).max()),
            f"{method}_ratio": seconds / first,
            f"{method}_ratio_without_compiling": seconds / again,
        }
    return {"baseline": "solve_ivp", "ratio": found["RK45_ratio"], "target": TARGET, **found}


def _sweep(problem: Problem, axes: dict[str, np.ndarray]) -> tuple[float, np.ndarray]:
    """The processor time, and the values along (axis, axis, variable, time)."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        result = jaxca.sweep(problem.ode, axes, folder, time=problem.end, every=10, seed=0)
        seconds = time.process_time() - began
    return seconds, np.stack([result[f"{name}_mean"].values for name in problem.ode.shapes()], 2)


def _loop(
    problem: Problem, points: list[list[float]], method: str, tolerance: float
) -> tuple[float, np.ndarray]:
    start = [float(problem.ode.start[name]) for name in problem.ode.arguments.variables]
    span, times = (0, problem.end), np.arange(0, problem.end + 1, 10)
    tolerances = {"rtol": tolerance, "atol": 1e-4 * tolerance}
    began = time.process_time()
    solved = [
        solve_ivp(problem.plain, span, start, method, times, args=tuple(point), **tolerances).y
        for point in points
    ]
    return time.process_time() - began, np.array(solved)
