"""The Nagel-Schreckenberg model of traffic in one lane."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from jaxca import moves, parameters
from jaxca._support import checks
from jaxca.errors import InputError
from jaxca.parameters import ParameterLike
from jaxca.rules.base import StochasticRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Grid, Neighbors, Space


class NagelSchreckenberg(StochasticRule):
    """State 0 is empty road, and state 1 + v is a car with the speed v.

    A car speeds up by 1 as far as `top_speed`, brakes to the gap ahead, slows by 1 with the
    probability `slowing`, and then drives that many sites along the last axis.
    """

    slowing: Array
    top_speed: int = eqx.field(static=True)
    headline = "current"
    presets = (
        Preset("traffic", size=256, radius=lambda rule: rule.top_speed, initial="bernoulli:0.2"),
    )

    def __init__(self, slowing: ParameterLike = 0.25, top_speed: int = 5) -> None:
        self.slowing = parameters.checked("slowing", slowing, 0, 1)
        self.top_speed = checks.whole("top_speed", top_speed, 1, 64)

    @property
    def states(self) -> int:
        return self.top_speed + 2

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("empty", *(f"speed {speed}" for speed in range(self.top_speed + 1)))

    def probabilities(self, cell: Array, neighbors: Neighbors) -> list[tuple[Array, moves.Move]]:
        lane = (0,) * (len(neighbors.offsets[0]) - 1)
        # The state is the old speed plus 1 already.
        speed = jnp.minimum(cell, self.top_speed)
        for ahead in range(1, self.top_speed + 1):
            speed = jnp.where(neighbors.at(*lane, ahead) != 0, jnp.minimum(speed, ahead - 1), speed)

        def drive(speed: Array) -> moves.Move:
            return moves.hop(*lane, speed, becoming=jnp.where(cell == 0, 0, 1 + speed))

        return [(1 - self.slowing, drive(speed)), (self.slowing, drive(jnp.maximum(speed - 1, 0)))]

    def check_fits(self, space: Space) -> None:
        if not isinstance(space, Grid) or not space.wraps[-1]:
            raise InputError("Traffic needs a Grid whose last axis is periodic, as a ring road.")
        lane = (0,) * (len(space.shape) - 1)
        if any((*lane, ahead) not in space.offsets for ahead in range(1, self.top_speed + 1)):
            raise InputError(
                f"A car can drive {self.top_speed} sites, so the neighbourhood must hold that many "
                f"ahead. Give the Grid radius={self.top_speed}."
            )
