"""What the checks on the arithmetic of users' rules cost: each rule against itself without them."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxca
from benchmarks.timing import Case, Done, Side
from jaxca import initial, rules

GRID = jaxca.Grid((64, 64))


class OwnRule(rules.DeterministicRule):
    #: jaxca does not check the rules that it takes for its own.
    built_in: bool = eqx.field(static=True, default=False)


class Cyclic(OwnRule):
    """Its ranges prove it safe, so it has no checks at run time."""

    states = 5

    def update(self, cell: Any, neighbors: Any) -> Any:
        following = (cell + 1) % 5
        return jnp.where(neighbors.count(following) >= 2, following, cell)


class Ageing(OwnRule):
    """It has a counter, a table that a field indexes, and a division by a field."""

    fields = {"age": 0, "kind": 0}  # noqa: RUF012

    def update(self, cell: Any, neighbors: Any) -> Any:
        alive = neighbors.count(1)
        state = (alive == jnp.array([3, 4])[cell.kind]) | ((cell.state == 1) & (alive == 2))
        age = jnp.where(state, cell.age + 1, 0)
        return cell.replace(state=state & (100 // (age + 1) > 0), age=age)


class Sharing(OwnRule):
    """It adds up an integer field, so each neighbour brings a check."""

    fields = {"wealth": 0}  # noqa: RUF012

    def update(self, cell: Any, neighbors: Any) -> Any:
        wealth = (cell.wealth + neighbors.sum("wealth")) // (neighbors.degree + 1)
        return cell.replace(state=wealth % 2, wealth=wealth + cell.state)


def _wealth(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.randint(key, shape, 0, 1000)


def _graph() -> jaxca.Graph:
    ends = np.random.default_rng(0).integers(GRID.size, size=(4 * GRID.size, 2))
    return jaxca.Graph(ends[ends[:, 0] != ends[:, 1]], nodes=GRID.size)


def _case(name: str, rule: type[OwnRule], space: Any, start: Any, schedule: str, runs: int) -> Case:
    time = 50

    def side(label: str, unchecked: bool) -> Side:
        def prepare() -> Callable[[], Done]:
            model = jaxca.Model(rule(unchecked), space, start)

            def job() -> Done:
                return Done(jaxca.simulate(model, schedule, time, runs, 0)["density"].values[:, -1])

            if unchecked:
                job()  # a baseline is timed warm too
            return job

        return Side(label, space.size * runs * time, prepare)

    return Case(name, side("jaxca", False), side("the same with no checks", True), np.array_equal)


def cases() -> list[Case]:
    wealthy = {"state": initial.Bernoulli(0.5), "wealth": _wealth}
    models = {
        "five states": (Cyclic, GRID, initial.Uniform()),
        "counter and table": (Ageing, GRID, initial.Bernoulli(0.5)),
        "sum of a field": (Sharing, GRID, wealthy),
        "sum of a field on a graph": (Sharing, _graph(), wealthy),
    }
    return [
        _case(f"checks: {name}, {schedule}", *model, schedule, runs)
        for name, model in models.items()
        for schedule, runs in (("synchronous", 1024), ("with-replacement", 512))
    ]
