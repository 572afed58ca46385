"""What a time mean or a stopping condition costs, against the same runs without it.

Both sides record only the start and the end. A ratio of 0.83 means that 20% is added.
"""

import numpy as np

import jaxca
from benchmarks.timing import Case, Done, Side
from jaxca import initial, rules

SIDE = 64
_NEAR = jaxca.Grid((SIDE, SIDE), neighborhood="von-neumann")
_HALF = initial.Bernoulli(0.5)
ISING = jaxca.Model(rules.Glauber(0.4), _NEAR, _HALF)
POTTS = jaxca.Model(rules.Potts(0.9), _NEAR, initial.Bernoulli([1 / 3] * 3))
CONTACT = jaxca.Model(rules.Contact(2.5), _NEAR, _HALF)
LIFE = jaxca.Model(rules.Life(), jaxca.Grid((SIDE, SIDE)), _HALF)

#: The model's name, the model, the schedule, the time, the runs, and the observables to average.
WORK = [
    ("Glauber", ISING, "with-replacement", 300, 64, ("density", "energy")),
    ("Glauber", ISING, "random-permutation", 300, 64, ("density", "energy")),
    ("Glauber", ISING, "checkerboard", 200, 256, ("density", "energy")),
    ("Glauber", ISING, "synchronous", 200, 256, ("density", "energy")),
    ("Potts", POTTS, "with-replacement", 150, 64, ("energy",)),
    ("contact", CONTACT, "gillespie", 10, 64, ("density",)),
    ("Life", LIFE, "random-permutation", 200, 512, ("density",)),
    ("Life", LIFE, "alpha:0.5", 800, 512, ("density",)),
    ("Life", LIFE, "synchronous", 10_000, 512, ("density",)),
]


def cases() -> list[Case]:
    found = []
    for name, model, schedule, time, runs, averaged in WORK:
        work = model, schedule, time, runs
        plain = _side("the same runs", *work)
        for observable in averaged:
            side = _side("jaxca", *work, observe=["density", f"time_mean:{observable}"])
            label = f"time mean: {observable} of {name}, {schedule}"
            found.append(Case(label, side, plain, np.array_equal, 1 / 1.2))
        # No run gets there, so both sides take every event.
        side = _side("jaxca", *work, stop_when="density == 1")
        found.append(Case(f"stop_when: {name}, {schedule}", side, plain, np.array_equal))
    return found


def _side(name: str, model: jaxca.Model, schedule: str, time: int, runs: int, **options) -> Side:
    def job() -> Done:
        result = jaxca.simulate(model, schedule, time, runs, 0, every=None, **options)
        return Done(result["density"].values[:, -1], engine=result.engine)

    return Side(name, model.space.size * time * runs, lambda: job)
