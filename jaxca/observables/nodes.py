"""The nodes of a Boolean network, each by its name or all together."""

import equinox as eqx
from jax import Array

from jaxca.model import Model
from jaxca.observables.base import Observable, Sample
from jaxca.observables.instantaneous import State
from jaxca.rules import BooleanNetwork


class NodeStates(State):
    """Whether each node is on. Its mean is a probability, so it has a natural tolerance."""

    limits = (0, 1)


class NodeState(Observable):
    """Whether one node is on."""

    site: int = eqx.field(static=True)
    limits = (0, 1)

    def measure(self, sample: Sample) -> Array:
        return sample.state[self.site]

    def device_value(self, sample: Sample) -> Array:
        return self.measure(sample)


def of_network(model: Model) -> dict[str, Observable]:
    """By name. There are none unless the model is a Boolean network."""
    rule = model.rule
    if not isinstance(rule, BooleanNetwork):
        return {}
    each = {name: NodeState(site) for site, name in enumerate(rule.nodes)}
    return each | {rule.headline: NodeStates()}
