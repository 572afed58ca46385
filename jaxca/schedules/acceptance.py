"""Rates that vary with the agent or with time, by accepting some firings of a faster clock."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca._support import user_code
from jaxca._support.clock import Clock
from jaxca.cells import Cells
from jaxca.parameters import Forcing
from jaxca.schedules.attributes import Attribute
from jaxca_kernels import instants
from jaxca_kernels.wide import Wide


class FunctionOfTime(eqx.Module):
    function: Callable[[Array], ArrayLike] = eqx.field(static=True)
    fingerprint: user_code.Fingerprint = eqx.field(static=True)
    length: np.ndarray | Array
    within_steps = True

    def __init__(self, function: Callable[[Array], ArrayLike], clock: Clock) -> None:
        self.function, self.length = function, clock.length
        self.fingerprint = user_code.fingerprint(
            self._what, self._value, np.float32(0), source=function
        )

    @property
    def _what(self) -> str:
        return f"The rate {user_code.name_of(self.function)}(time)"

    def at(self, instant: Wide) -> Array:
        step = instant[0].astype(jnp.float32)
        return self._value(step + instants.share_of_step(instant[1:], self.length))

    def _value(self, time: Array) -> Array:
        return user_code.call(self._what, lambda: self.function(time)).or_nan()


class Acceptance(eqx.Module):
    """Accepts a firing with the probability `by(cell) * over_time.at(t) / bound`."""

    by: Attribute | None
    over_time: Forcing | FunctionOfTime | None
    bound: np.ndarray | Array

    def share(self, cell: Cells, instant: Wide | None) -> Array:
        factor = jnp.float32(1) if self.by is None else self.by.of(cell).astype(jnp.float32)
        if self.over_time is not None:
            assert instant is not None
            factor *= self.over_time.at(instant).astype(jnp.float32)
        return factor / self.bound
