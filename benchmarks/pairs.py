"""The cost of pair events on the compiled engine, against that of Kawasaki exchange.

    python -m benchmarks.pairs

Each figure is the least CPU time of several calls, after one that compiles.
"""

import time

import jax

import jaxca
from jaxca import initial, rules

GRID = jaxca.Grid((64, 64), "von-neumann")
HALF = initial.Bernoulli(0.5)
MODELS = {
    "Kawasaki": jaxca.Model(rules.Kawasaki(0.3), GRID, HALF),
    "dimers": jaxca.Model(rules.DimerAdsorption(), GRID, 0),
    "annihilation": jaxca.Model(rules.Annihilation(0.001), GRID, HALF),
    "predator-prey": jaxca.Model(rules.PredatorPrey(), GRID, initial.Uniform()),
    "Deffuant": jaxca.Model(rules.Deffuant(0.3, 0.01), GRID, {"opinion": jax.random.uniform}),
}
#: Each schedule's end time and realizations. Dimers soon jam, so the runs are short.
SCHEDULES = {"with-replacement": (20, 64), "random-permutation": (20, 64), "synchronous": (20, 32)}
REPEATS = 4


def nanoseconds(model: jaxca.Model, schedule: str) -> float:
    """For one opportunity."""
    end, runs = SCHEDULES[schedule]
    seconds = []
    for seed in range(1 + REPEATS):
        began = time.process_time()
        jaxca.simulate(model, schedule, end, runs, seed, every=end, engine="compiled")
        seconds.append(time.process_time() - began)
    return 1e9 * min(seconds[1:]) / (end * runs * model.space.size)


def main() -> None:
    for schedule in SCHEDULES:
        costs = {name: nanoseconds(model, schedule) for name, model in MODELS.items()}
        for name, cost in costs.items():
            print(f"{schedule:20}{name:15}{cost:6.1f} ns {cost / costs['Kawasaki']:5.2f}")


if __name__ == "__main__":
    main()
