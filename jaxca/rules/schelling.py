"""Schelling's model of segregation."""

import equinox as eqx
from jax import Array

from jaxca import moves, parameters
from jaxca._support import checks
from jaxca.parameters import ParameterLike
from jaxca.rules.base import DeterministicRule, numbered_names
from jaxca.rules.preset import Preset
from jaxca.spaces import Neighbors


def _tenth_vacant(rule: "Schelling") -> str:
    shares = [0.1] + [0.9 / rule.groups] * rule.groups
    return f"bernoulli:{','.join(map(str, shares))}"


class Schelling(DeterministicRule):
    """State 0 is vacant, and each other state is one of `groups`.

    An agent moves to a random vacancy if under the share `similar` of the agents around it are of
    its group. The vacancy may be anywhere, or with `anywhere=False` must be a neighbour.
    """

    similar: Array
    groups: int = eqx.field(static=True)
    anywhere: bool = eqx.field(static=True)
    headline = "correlation"
    presets = (Preset("schelling", size=(16, 16), initial=_tenth_vacant),)

    def __init__(
        self, similar: ParameterLike = 0.5, groups: int = 2, anywhere: bool = True
    ) -> None:
        self.similar = parameters.checked("similar", similar, 0, 1)
        self.groups = checks.whole("groups", groups, 1, checks.INT32_MAX - 1)
        self.anywhere = checks.flag("anywhere", anywhere)

    @property
    def states(self) -> int:
        return self.groups + 1

    @property
    def state_names(self) -> tuple[str, ...]:
        return numbered_names(("vacant",), "group", self.states)

    def update(self, cell: Array, neighbors: Neighbors) -> moves.Move:
        # The margin lets 3 of 10 meet 0.3, whichever way float32 rounds the product.
        needed = self.similar * (1 - 2**-22) * (neighbors.degree - neighbors.count(0))
        return moves.to_vacancy(anywhere=self.anywhere, chance=neighbors.count(cell) < needed)
