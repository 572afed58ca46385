"""The Gray-Scott model of reaction and diffusion."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.cells import Cell
from jaxca.initial import Fields
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


def patch_in_middle(key: Array, shape: tuple[int, ...]) -> Array:
    """Random values from 0.25 to 0.5 along the middle quarter of each axis, and 0 elsewhere."""
    places = zip(jnp.indices(shape), shape, strict=True)
    inside = jnp.stack([abs(place - side // 2) <= side // 8 for place, side in places]).all(0)
    return inside * jax.random.uniform(key, shape, jnp.float32, 0.25, 0.5)


class GrayScott(DeterministicRule):
    """The reaction U + 2V → 3V. U is fed in at the rate `feed`, and V leaves at `feed` + `kill`.

    An update is one Euler step of length 1 for the site's concentrations `u` and `v`. The Laplacian
    is the sum of the differences from the neighbours, so it is unstable unless each coefficient of
    diffusion is under about 1 / (their number).
    """

    feed: Array
    kill: Array
    diffusion_u: Array
    diffusion_v: Array
    states = 1
    fields = MappingProxyType({"u": 1.0, "v": 0.0})
    headline = "mean_v"
    presets = (
        Preset(
            "gray-scott",
            neighborhood="von-neumann",
            initial=lambda _: Fields({"v": patch_in_middle}),
        ),
    )

    def __init__(
        self,
        feed: ParameterLike = 0.035,
        kill: ParameterLike = 0.06,
        diffusion_u: ParameterLike = 0.16,
        diffusion_v: ParameterLike = 0.08,
    ) -> None:
        self.feed = parameters.checked("feed", feed, 0, 1)
        self.kill = parameters.checked("kill", kill, 0, 1)
        self.diffusion_u = parameters.checked("diffusion_u", diffusion_u, 0, 1)
        self.diffusion_v = parameters.checked("diffusion_v", diffusion_v, 0, 1)

    def update(self, cell: Cell, neighbors: Neighbors) -> Cell:
        u, v = cell.u, cell.v
        reaction = u * v * v
        spread_u = self.diffusion_u * (neighbors.sum("u") - neighbors.degree * u)
        spread_v = self.diffusion_v * (neighbors.sum("v") - neighbors.degree * v)
        return cell.replace(
            u=u + spread_u - reaction + self.feed * (1 - u),
            v=v + spread_v + reaction - (self.feed + self.kill) * v,
        )
