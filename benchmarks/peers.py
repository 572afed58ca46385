"""Life in other Python simulators: `peers.py cax|mesa START.npy STEPS`.

This runs in the peers' own environment, and prints the seconds of the work and the final density.
"""

import sys
import time

import numpy as np


def cax(start: np.ndarray, steps: int) -> tuple[float, float]:
    """Synchronous."""
    import jax.numpy as jnp
    from cax.cs.life import Life

    birth, survival = Life.birth_survival_from_string("B3/S23")
    life, state = Life(birth=birth, survival=survival), jnp.asarray(start, jnp.float32)[..., None]
    life(state, num_steps=steps).block_until_ready()
    began = time.perf_counter()
    final = life(state, num_steps=steps).block_until_ready()
    return time.perf_counter() - began, np.count_nonzero(final) / start.size


def mesa(start: np.ndarray, steps: int) -> tuple[float, float]:
    """In a new random order each step, with each agent's neighbours looked up once."""
    import mesa

    class Site(mesa.Agent):
        def step(self) -> None:
            alive = sum([other.alive for other in self.around])
            self.alive = alive == 3 or (self.alive and alive == 2)

    model, (rows, columns) = mesa.Model(rng=0), start.shape
    sites = {place: Site(model) for place in np.ndindex(start.shape)}
    offsets = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
    for (y, x), site in sites.items():
        site.alive = bool(start[y, x])
        site.around = [sites[(y + down) % rows, (x + right) % columns] for down, right in offsets]
    began = time.perf_counter()
    for _ in range(steps):
        model.agents.shuffle_do("step")
    return time.perf_counter() - began, sum(site.alive for site in sites.values()) / start.size


if __name__ == "__main__":
    print(*{"cax": cax, "mesa": mesa}[sys.argv[1]](np.load(sys.argv[2]), int(sys.argv[3])))
