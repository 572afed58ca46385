"""The processor time of an event on cylinders, masked grids and well-mixed populations.

Run it as `python -m benchmarks.spaces`.
"""

import time

import jax.numpy as jnp
import numpy as np

import jaxca
from jaxca import initial, moves, rules

_MILLION = jaxca.WellMixed(10**6)


@jaxca.local_rule(states=2)
def _annihilation(cell, neighbors):
    def meet(own, other):
        both = (own == 1) & (other == 1)
        return jnp.where(both, 0, own), jnp.where(both, 0, other)

    return moves.pair(meet)


def _voter(space: jaxca.Grid | jaxca.MaskedGrid | jaxca.WellMixed) -> jaxca.Model:
    return jaxca.Model(rules.Voter(), space, initial.Uniform())


def _report(model: jaxca.Model, schedule: str, end: int, events_per_unit: float = 1) -> None:
    def run(until: int) -> float:
        runs = jaxca.simulate(model, schedule, until, 1, 1, observe=["density"], engine="compiled")
        return float(runs["density"][0, -1])

    run(1)
    begun = time.process_time()
    density = run(end)
    seconds = time.process_time() - begun
    each = seconds / (end * events_per_unit * model.space.size) * 1e9
    print(
        f"{model.rule.describe()}, {model.space.describe()}, {schedule}, to time {end}: "
        f"{seconds:.2f} s, {each:.0f} ns an event, final density {density:.4f}"
    )


def main() -> None:
    y, x = np.indices((256, 256))
    disc = (y - 128) ** 2 + (x - 128) ** 2 < 128**2
    for space in (
        jaxca.Grid(disc.shape, "von-neumann", boundary="open"),
        jaxca.Grid(disc.shape, "von-neumann", boundary=("open", "periodic")),
        jaxca.MaskedGrid(disc, "von-neumann"),
    ):
        _report(_voter(space), "with-replacement", 500)
    _report(_voter(_MILLION), "with-replacement", 20)
    _report(jaxca.Model(_annihilation, _MILLION, 1), "with-replacement", 20)
    epidemic = jaxca.Model(rules.SIR(2.0), _MILLION, initial.ExactCount(100))
    _report(epidemic, "thinning", 30, events_per_unit=2)


if __name__ == "__main__":
    main()
