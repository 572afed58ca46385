"""Agent models in Mesa: `mesa_agents.py MODEL RUNS STEPS`.

This runs in the peers' own environment. For each run it prints a statistic of the final state, the
number of agent steps, and their processor seconds. Making the model is not timed.
"""

import math
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial

import mesa
from mesa.examples.advanced.wolf_sheep.agents import GrassPatch, Sheep, Wolf
from mesa.examples.advanced.wolf_sheep.model import WolfSheep
from mesa.experimental.continuous_space import ContinuousSpace, ContinuousSpaceAgent
from mesa.experimental.devs import ABMSimulator

#: What `wolf_sheep_totals` gives, under jaxca's names.
TOTALS = "count_sheep", "count_wolf", "sum_patch_grown", "sum_sheep_energy", "sum_wolf_energy"


def wolf_sheep_totals(seed: int, times: Sequence[int], **settings: float) -> Iterator[tuple]:
    """Of one run of Mesa's own example, at each time."""
    model = WolfSheep(seed=seed, simulator=ABMSimulator(), **settings)
    for moment in times:
        model.simulator.run_until(moment)
        sheep, wolves, grass = (model.agents_by_type[own] for own in (Sheep, Wolf, GrassPatch))
        fields = grass.get("fully_grown"), sheep.get("energy"), wolves.get("energy")
        yield len(sheep), len(wolves), *map(sum, fields)


def wolf_sheep(seed: int, steps: int, counts_grass: bool) -> tuple[float, int, float]:
    """Mesa's own example, with its defaults. The statistic is the number of animals."""
    simulator = ABMSimulator()
    model = WolfSheep(seed=seed, simulator=simulator)
    if not counts_grass:
        del model.datacollector.model_reporters["Grass"]
    began = time.process_time()
    simulator.run_for(steps)
    seconds = time.process_time() - began
    counts = model.datacollector.model_vars
    animals = [sum(both) for both in zip(counts["Sheep"], counts["Wolves"], strict=True)]
    return animals[steps], sum(animals[:steps]), seconds


class Bird(ContinuousSpaceAgent):
    def __init__(self, model: "Vicsek") -> None:
        super().__init__(model.space, model)
        self.position = model.rng.random(2) * model.space.size
        self.angle = self.random.uniform(-math.pi, math.pi)
        self.heading = math.cos(self.angle), math.sin(self.angle)

    def align(self) -> None:
        # These include the bird itself.
        near, _ = self.space.get_agents_in_radius(self.position, self.model.radius)
        x, y = map(sum, zip(*[bird.heading for bird in near], strict=True))
        self.angle = math.atan2(y, x) + self.model.noise * (self.random.random() - 0.5)

    def fly(self) -> None:
        x, y = self.heading = math.cos(self.angle), math.sin(self.angle)
        self.position = self.position + (self.model.speed * x, self.model.speed * y)  # noqa: RUF005


class Vicsek(mesa.Model):
    """With the defaults of `jaxca.agents.models.vicsek`."""

    side, birds, radius, noise, speed = 10, 400, 1.0, 2.0, 0.03

    def __init__(self, seed: int) -> None:
        super().__init__(seed=seed)
        self.space = ContinuousSpace([[0, self.side]] * 2, True, self.random, self.birds)
        Bird.create_agents(self, self.birds)

    def step(self) -> None:
        self.agents.do("align")
        self.agents.do("fly")


def vicsek(seed: int, steps: int) -> tuple[float, int, float]:
    """The statistic is the polarization."""
    model = Vicsek(seed)
    began = time.process_time()
    for _ in range(steps):
        model.step()
    seconds = time.process_time() - began
    total = map(sum, zip(*model.agents.get("heading"), strict=True))
    return math.hypot(*total) / model.birds, steps * model.birds, seconds


MODELS = {
    "wolf-sheep": partial(wolf_sheep, counts_grass=False),
    "wolf-sheep, counting the grass": partial(wolf_sheep, counts_grass=True),
    "vicsek": vicsek,
}

if __name__ == "__main__":
    for seed in range(int(sys.argv[2])):
        print(*MODELS[sys.argv[1]](seed, int(sys.argv[3])))
