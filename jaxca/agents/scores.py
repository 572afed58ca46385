"""The score of an event: the gradient of the log probability of what its behaviour has drawn."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxca.rules.generator import Generator, Size
from jaxca_kernels.wide import Wide

#: The draws through whose parameters a gradient can pass.
SCORED_DRAWS = ("bernoulli", "choice", "geometric", "exponential", "normal", "lognormal")


class ScoringGenerator(Generator):
    """Draws the same numbers, which are constants to differentiation.

    `terms` has the gradient of the score in its first entry. The second is the sum of the
    probabilities that are 0 or 1. If those change, no sample can show the effect.
    """

    def __init__(self, key: Wide, note_draw: Callable[[], None]) -> None:
        super().__init__(key)
        self.terms, self._note_draw = jnp.zeros(2, jnp.float32), note_draw

    def bernoulli(self, p: ArrayLike = 0.5, size: Size = None) -> Array:
        fixed = self._fixed(p)
        value = super().bernoulli(fixed, size)
        self._add(p, value / fixed - ~value / (1 - fixed), (fixed == 0) | (fixed == 1))
        return value

    def choice(
        self,
        a: int | ArrayLike | Sequence[ArrayLike],
        size: Size = None,
        p: ArrayLike | Sequence[ArrayLike] | None = None,
    ) -> Array:
        if p is None:
            return super().choice(a, size)
        shares = jnp.asarray(p, jnp.float32)
        fixed = self._fixed(shares)
        index = super().choice(len(shares), size, fixed)
        times = (index.reshape(-1, 1) == np.arange(len(shares))).sum(0)
        self._add(shares, times / fixed, fixed == 0)
        return index if isinstance(a, int) else jnp.asarray(a)[index]

    def geometric(self, p: ArrayLike, size: Size = None) -> Array:
        fixed = self._fixed(p)
        value = super().geometric(fixed, size)
        self._add(p, 1 / fixed - (value - 1) / (1 - fixed), fixed == 1)
        return value

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        fixed = self._fixed(scale)
        value = super().exponential(fixed, size)
        self._add(scale, (value / fixed - 1) / fixed, fixed == 0)
        return value

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        middle, width = self._fixed(loc), self._fixed(scale)
        value = super().normal(middle, width, size)
        standard = (value - middle) / width
        self._add(loc, standard / width, width == 0)
        self._add(scale, (standard**2 - 1) / width, width == 0)
        return value

    def _fixed(self, parameter: ArrayLike) -> Array:
        if isinstance(parameter, jax.core.Tracer):
            self._note_draw()
        return lax.stop_gradient(jnp.asarray(parameter, jnp.float32))

    def _add(self, parameter: ArrayLike, derivative: Array, is_at_limit: Array) -> None:
        """`derivative` is that of the log probability of the draw, in this parameter."""
        # A draw with an impossible parameter is an error only if it is used.
        counts = jnp.isfinite(derivative) & ~is_at_limit
        inside = jnp.where(counts, jnp.where(counts, derivative, 0) * parameter, 0)
        # Uneven weights keep the changes of probabilities that add up to 1 from cancelling.
        weights = np.sqrt(2 + np.arange(np.size(is_at_limit))).reshape(np.shape(is_at_limit))
        at_limit = jnp.where(is_at_limit, weights.astype(np.float32) * parameter, 0)
        self.terms += jnp.stack([inside.sum(), at_limit.sum()]).astype(jnp.float32)
