"""What a gradient costs, and how many simulations it saves against Nelder–Mead."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

import jaxca
from jaxca import initial, rules, schedules
from jaxca.calibration.bounds import Bounds
from jaxca.gradients.parameters import Setup

RUNS = 128
GRID, SQUARE = jaxca.Grid((64, 64)), jaxca.Grid((64, 64), "von-neumann")
SOUP, OUTBREAK = initial.Bernoulli(0.5), initial.Bernoulli([0.98, 0.02, 0])
TABLE = 0.05 + 0.9 * np.concatenate([rules.NoisyLife().birth, rules.NoisyLife().survival])


def _glauber(beta: Any) -> jaxca.Model:
    return jaxca.Model(rules.Glauber(beta), SQUARE, SOUP)


def _life(table: Any, space: Any = GRID) -> jaxca.Model:
    return jaxca.Model(rules.NoisyLife(table[:9], table[9:]), space, SOUP)


def _sir(rates: Any, space: Any = SQUARE) -> jaxca.Model:
    return jaxca.Model(rules.SIR(rates[0], rates[1]), space, OUTBREAK)


#: The model, its parameters, the schedule, the time and the realizations.
COSTS = {
    "Glauber, synchronous": (_glauber, 0.4, "synchronous", 50, 256),
    "Glauber, permutation": (_glauber, 0.4, "random-permutation", 20, 256),
    "Glauber, with replacement": (_glauber, 0.4, "with-replacement", 50, 256),
    "18 entries of Life, clocks": (_life, TABLE, "poisson", 50, 256),
    "4,096 values of beta, permutation": (
        _glauber,
        np.full((64, 64), 0.4),
        "random-permutation",
        20,
        256,
    ),
    "SIR, thinning": (_sir, np.array([6.0, 1.0]), "thinning", 6, 256),
    "SIR, Gillespie": (_sir, np.array([6.0, 1.0]), "gillespie", 3, 64),
}


def cost(name: str, repeats: int) -> dict[str, Any]:
    make, values, schedule, end, runs = COSTS[name]

    def mean(values: Any) -> jax.Array:
        return jaxca.expectation(make(values), schedule, "density", end, runs, 0)

    def seconds(function: Callable[[Any], Any]) -> float:
        began = time.perf_counter()
        jax.block_until_ready(function(values))
        return time.perf_counter() - began

    both = jax.value_and_grad(mean)
    if abs(both(values)[0] - mean(values)) > 1e-6:
        raise SystemExit(f"{name}: the value changes when it is differentiated.")
    pairs = [(seconds(both), seconds(mean)) for _ in range(repeats)]
    return {
        "forward_seconds": statistics.median(forward for _, forward in pairs),
        "value_and_gradient_over_forward": statistics.median(a / b for a, b in pairs),
    }


def _patterns(state: jax.Array) -> jax.Array:
    """The share of sites with each state and number of live neighbours: 18 numbers to fit."""
    around = sum(jnp.roll(state, offset, (0, 1)) for offset in GRID.offsets)
    return jnp.mean((9 * state + around).reshape(-1, 1) == np.arange(18)[None], axis=0)


def against_nelder_mead(parameters: int) -> dict[str, Any]:
    """The runs that each takes to come close to the data.

    Both minimize the loss of `calibrate` from one start, with 128 runs an evaluation. Nelder–Mead
    keeps one seed, so that its function does not change between calls. A point is close enough if
    its loss, from 2,048 other runs, has come 99% of the way from the start's to the truth's.
    """
    if parameters == 2:
        make = partial(_sir, space=SQUARE.resized(16))
        truth, start, schedule, observe = (
            np.array([6.0, 1.0]),
            np.array([2.0, 3.0]),
            "thinning",
            "counts",
        )
        fit, columns = dict.fromkeys(("infection", "recovery"), (0.1, 40)), None
    else:
        make = partial(_life, space=GRID.resized(16))
        truth, start, schedule, observe = (
            TABLE,
            np.full(18, 0.5),
            "synchronous",
            {"share": _patterns},
        )
        fit = dict.fromkeys(("birth", "survival"), (0, 1))
        columns = {f"share_{n}": lambda state, n=n: _patterns(state)[n] for n in range(18)}
    data = jaxca.simulate(make(truth), schedule, 4, 64, 1, observe=observe)
    bounds = Bounds(Setup(make(start), schedules.resolve(schedule)), fit)
    loss = partial(_loss, make, schedule, observe, next(iter(data.values())).values)
    floor = loss(truth, 2048, 3)
    goal = floor + 0.01 * (loss(start, 2048, 3) - floor)

    def runs_needed(path: Any) -> int | None:
        """From pairs of the runs so far and the best point then."""
        return next((int(runs) for runs, values in path if loss(values, 2048, 3) <= goal), None)

    ours = jaxca.calibrate(make(start), data, fit, schedule, 2, columns=columns, realizations=RUNS)
    # A fit may go on with more runs a step. Each point of its path precedes that step's runs.
    spent = ours.curves["realizations"].values
    descent = zip(spent.cumsum() - spent, ours.curves["path"].values, strict=True)
    tried: list[tuple[float, np.ndarray]] = []

    def function(coordinates: np.ndarray) -> float:
        tried.append((loss(bounds.values(coordinates), RUNS, 2), bounds.values(coordinates)))
        return tried[-1][0]

    simplex = np.vstack([bounds.start, bounds.start + np.eye(parameters)])
    options = {"maxfev": 4000, "adaptive": True, "initial_simplex": simplex, "xatol": 1e-3}
    optimize.minimize(function, bounds.start, method="Nelder-Mead", options=options)
    counts = np.unique(np.geomspace(1, len(tried), 80).astype(int))
    best = ((RUNS * n, min(tried[:n], key=lambda pair: pair[0])[1]) for n in counts)
    return {
        "runs_with_gradients": runs_needed(descent) or "not reached",
        "runs_with_nelder_mead": runs_needed(best) or f"not reached in {RUNS * len(tried)}",
    }


def _loss(
    make: Any, schedule: str, observe: Any, data: np.ndarray, values: Any, runs: int, seed: int
) -> float:
    simulated = jaxca.simulate(make(values), schedule, 4, runs, seed, observe=observe)
    target, means = data.mean(0), next(iter(simulated.values())).values.mean(0)
    sizes = np.mean(target**2, axis=0)
    return float(np.mean((means - target) ** 2 / np.where(sizes > 0, sizes, 1)))
