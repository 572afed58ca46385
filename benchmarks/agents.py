"""Agent models against Mesa, and a million agents against ten thousand.

An agent step is the turn of one animal or bird, counted from the population as each time unit
begins. Patches are not counted. All rates are for each second of processor time.

`python -m benchmarks.agents MODEL` runs a million agents, so that their memory can be measured.
"""

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jaxca
from benchmarks import baselines, timing
from benchmarks.timing import Case, Done, Side, same_mean
from jaxca.agents import models

_STEPS, _STEPS_AT_SCALE = 20, 10

#: With so many agents, at the density and in the proportions of the defaults.
_SCALED: dict[str, Callable[[int], jaxca.AgentModel]] = {
    "wolf-sheep": lambda n: models.wolf_sheep(round(math.sqrt(n * 8 / 3)), n - n // 3, n // 3),
    "vicsek": lambda n: models.vicsek(math.sqrt(n / 4), n),
}


def _simulate(model: jaxca.AgentModel, steps: int, runs: int, **options: Any) -> Done:
    """The statistic is the first observable at the end. The population must be observed too."""
    began = time.process_time()
    result = jaxca.simulate(model, model.schedule, steps, runs, seed=0, **options)
    seconds = time.process_time() - began
    # With only the start and the end recorded, the population must be constant.
    agent_steps = steps * result["population"][:, :-1].mean("time").sum().item()
    return Done(result[options["observe"][0]].values[:, -1], seconds, seconds, agent_steps)


def _against_mesa(
    name: str, make: Callable[[], jaxca.AgentModel], runs: int, mesa_runs: int, **options: Any
) -> Case:
    return Case(
        f"agents: {name}, against Mesa",
        Side("jaxca", None, lambda: partial(_simulate, make(), _STEPS, runs, **options)),
        Side("Mesa", None, partial(baselines.mesa_agents, name, mesa_runs, _STEPS)),
        same_mean(),
        target=50,
    )


def _scaled(name: str, agents: int, runs: int) -> Callable[[], Done]:
    model = _SCALED[name](agents)

    def job() -> Done:
        done = _simulate(model, _STEPS_AT_SCALE, runs, observe=["population"])
        return done._replace(values=done.values / agents)

    return job


def _at_scale(name: str) -> Case:
    def few() -> Callable[[], Done]:
        job = _scaled(name, 10**4, 16)
        job()
        return job

    million = Side("a million", None, partial(_scaled, name, 10**6, 1))
    title = f"agents: {name}, a million against ten thousand"
    return Case(title, million, Side("ten thousand", None, few), same_mean(), target=1 / 3)


def cases() -> list[Case]:
    counts = ["population", "count_sheep", "count_wolf"]
    with_grass, at_the_end = [*counts, "sum_patch_grown"], ["polarization", "population"]
    return [
        _against_mesa("wolf-sheep", models.wolf_sheep, 2048, 16, observe=counts),
        _against_mesa(
            "wolf-sheep, counting the grass", models.wolf_sheep, 2048, 16, observe=with_grass
        ),
        _against_mesa("vicsek", models.vicsek, 256, 3, observe=at_the_end, every=None),
        *map(_at_scale, _SCALED),
    ]


def measure(case: Case, repeats: int) -> dict[str, Any]:
    """Both sides give processor time as their only time, so the ratio is that for each core."""
    return {key: v for key, v in timing.measure(case, repeats).items() if "cores_busy" not in key}


if __name__ == "__main__":
    _scaled(sys.argv[1], 10**6, 1)()
