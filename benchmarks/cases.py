"""What is timed, and against what."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import jaxca
from benchmarks import baselines
from jaxca import initial, rules

#: Does the work once, and gives the final density of each run.
Job = Callable[[], np.ndarray]


class Side(NamedTuple):
    name: str
    updates: float
    #: Makes the job. Work done here is not timed.
    prepare: Callable[[], Job]


class Case(NamedTuple):
    name: str
    subject: Side
    baseline: Side


def _jaxca(rule: Any, schedule: str, side: int, runs: int, time: int, **grid: Any) -> Side:
    model = jaxca.Model(rule, jaxca.Grid((side, side), **grid), initial.Bernoulli(0.5))

    def job() -> np.ndarray:
        return jaxca.simulate(model, schedule, time, runs, seed=0)["density"].values[:, -1]

    return Side("jaxca", side**2 * runs * time, lambda: job)


def _c(rule: str, order: str, side: int, runs: int, time: int) -> Side:
    prepare = partial(baselines.c_loop, rule, order, side, runs, time)
    return Side("C loop", side**2 * runs * time, prepare)


def cases() -> list[Case]:
    life, glauber, many = rules.Life(), rules.Glauber(0.3), (64, 4096, 100)
    return [
        Case(
            "life-permutation",
            _jaxca(life, "random-permutation", *many),
            _c("life", "permutation", *many),
        ),
        Case(
            "life-replacement",
            _jaxca(life, "with-replacement", *many),
            _c("life", "replacement", *many),
        ),
        Case(
            "glauber-replacement",
            _jaxca(glauber, "with-replacement", *many, neighborhood="von-neumann"),
            _c("glauber", "replacement", *many),
        ),
    ]
