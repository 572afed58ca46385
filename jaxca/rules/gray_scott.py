"""The Gray-Scott model of reaction and diffusion."""

from types import MappingProxyType

import jax
import jax.numpy as jnp
from jax import Array

from jaxca import parameters
from jaxca.cells import Cell
from jaxca.initial import Fields
from jaxca.parameters import ParameterLike
from jaxca.rules.base import check_not_signed
from jaxca.rules.derivatives import DerivativeRule, laplacian
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors, Space


def patch_in_middle(key: Array, shape: tuple[int, ...]) -> Array:
    """Random values from 0.25 to 0.5 along the middle quarter of each axis, and 0 elsewhere."""
    places = zip(jnp.indices(shape), shape, strict=True)
    inside = jnp.stack([abs(place - side // 2) <= side // 8 for place, side in places]).all(0)
    return inside * jax.random.uniform(key, shape, jnp.float32, 0.25, 0.5)


class GrayScott(DerivativeRule):
    """The reaction U + 2V → 3V. U is fed in at the rate `feed`, and V leaves at `feed` + `kill`.

    Their concentrations are the fields `u` and `v`, which spread as in `Diffusion`.
    """

    feed: Array
    kill: Array
    diffusion_u: Array
    diffusion_v: Array
    default_step = 1.0
    uses_weights = True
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
        self.feed = parameters.checked("feed", feed, 0)
        self.kill = parameters.checked("kill", kill, 0)
        self.diffusion_u = parameters.checked("diffusion_u", diffusion_u, 0)
        self.diffusion_v = parameters.checked("diffusion_v", diffusion_v, 0)

    def check_fits(self, space: Space) -> None:
        check_not_signed(self, space)

    def derivatives(self, cell: Cell, neighbors: Neighbors) -> dict[str, Array]:
        u, v = cell.u, cell.v
        reaction = u * v * v
        spread_u = self.diffusion_u * laplacian(cell, neighbors, "u")
        spread_v = self.diffusion_v * laplacian(cell, neighbors, "v")
        return {
            "u": spread_u - reaction + self.feed * (1 - u),
            "v": spread_v + reaction - (self.feed + self.kill) * v,
        }
