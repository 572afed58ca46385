"""The sensitivity equations, which give the derivative of a solution in one direction.

They are solved beside the equations themselves. Differentiating the steps instead would leave the
derivative out of an adaptive method's control of the error: from an equilibrium, for one, the steps
grow without limit while the derivative does not rest.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
from jax import Array

from jaxca import streams
from jaxca.odes.methods import Method
from jaxca.odes.system import ODE, Variables
from jaxca.parameters import Series

#: The variables, and their derivatives.
Pair = tuple[Variables, Variables]


class Sensitivity(eqx.Module):
    """An ODE together with its derivative along `direction`. `solve` takes it like an ODE."""

    ode: ODE
    #: A change for each of the ODE's leaves at `places`, which must be real arrays of 64 bits.
    direction: Sequence[Array]
    places: tuple[int, ...] = eqx.field(static=True)

    @property
    def series(self) -> list[Series]:
        return self.ode.series

    def method(self, method: object) -> Method:
        return self.ode.method(method)

    def initial(self, keys: streams.Keys | None = None) -> Pair:
        return self.along(lambda ode, _: ode.initial(keys), ({}, {}))

    def rates(self, t: Array, y: Pair, since: Array) -> Pair:
        return self.along(lambda ode, values: ode.rates(t, values, since), y)

    def along(self, function: Callable[[ODE, Variables], Any], y: Pair) -> tuple[Any, Any]:
        """`function(ode, variables)`, and its derivative."""
        leaves, structure = jax.tree.flatten(self.ode)

        def at(numbers: Sequence[Array], values: Variables) -> Any:
            changed = dict(zip(self.places, numbers, strict=True))
            ode = jax.tree.unflatten(
                structure, [changed.get(n, leaf) for n, leaf in enumerate(leaves)]
            )
            return function(ode, values)

        numbers = [leaves[place] for place in self.places]
        return jax.jvp(at, (numbers, y[0]), (list(self.direction), y[1]))
