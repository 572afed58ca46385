"""The order of spins: magnetization, and the density of unequal links."""

from typing import TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables import counting
from jaxca.observables.base import Frame, Observable, RelaxedSample, Sample
from jaxca.observables.instantaneous import Counts, Density
from jaxca.rules.base import MAX_OUTCOMES
from jaxca.transitions.transition import Transition
from jaxca_kernels import wide

Numbers = TypeVar("Numbers", np.ndarray, Array)

_MOST_STATES_ONE_BY_ONE = 16


def spin_product(share_equal: Numbers, states: int) -> Numbers:
    """The mean product of two spins of length 1, from how often they are in the same state."""
    return (float(states) * share_equal - 1) / float(states - 1)


class Magnetization(Observable):
    """With two states, the mean of the spins -1 and +1, or if `absolute` its size.

    With q > 2 states it is (q × the share of the commonest state - 1) / (q - 1).
    """

    absolute: bool = eqx.field(static=True, default=False)
    counts_only = True

    @property
    def limits(self) -> tuple[float, float]:
        return (0 if self.absolute else -1), 1

    def bounds(self, model: Model) -> tuple[float, float]:
        return self.limits if model.rule.states == 2 else (0, 1)

    def check(self, name: str, transition: Transition) -> None:
        if not 2 <= transition.rule.states <= MAX_OUTCOMES:
            raise NotSupportedError(
                f"{name} takes from 2 to {MAX_OUTCOMES} states, not {transition.rule.states:,}."
            )

    def measure(self, sample: Sample) -> Array:
        return Counts().measure(sample)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        counts, sites = Counts().finish(measured, frame), frame.space.size
        states = counts.shape[-1]
        if states == 2 and not self.absolute:
            return (counts[..., 1] - counts[..., 0]) / sites
        return (states * counts.max(-1) - sites) / ((states - 1) * sites)

    def device_value(self, sample: Sample) -> Array | None:
        if not counting.can_count(sample.space):
            return None
        state, sites = cells.state_of(sample.cells), sample.space.size
        if sample.states == 2:
            mean = (2 * sample.occupied.sum(dtype=jnp.int32) - sites) / np.float32(sites)
            return jnp.abs(mean) if self.absolute else mean
        if sample.states <= _MOST_STATES_ONE_BY_ONE:
            counts = jnp.stack([counting.count_true([state == s]) for s in range(sample.states)])
        else:
            counts = self.measure(sample)
        return spin_product(counts.max() / np.float32(sites), sample.states)

    def relaxed(self, sample: RelaxedSample) -> Array:
        if self.absolute or sample.states != 2:
            return super().relaxed(sample)
        return 2 * Density().relaxed(sample)


class InterfaceDensity(Observable):
    """The share of links whose two ends are in different states. NaN if there are no links."""

    limits = (0, 1)

    def measure(self, sample: Sample) -> Array:
        return jnp.stack([wide.partial_sums(count) for count in self._counts(sample)])

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        counts = wide.total(measured)
        with np.errstate(invalid="ignore"):
            return counts[..., 0] / counts[..., 1]

    def device_value(self, sample: Sample) -> Array:
        unequal, every = (count.sum(dtype=jnp.float32) for count in self._counts(sample))
        return unequal / every

    def _counts(self, sample: Sample) -> list[Array]:
        """Two vectors, which add up to the number of unequal links and to that of all links."""
        space = sample.space
        if counting.can_count_unequal(space):
            unequal = counting.count_unequal(sample)
            return [unequal[None], jnp.full(1, space.size * space.max_degree)]
        return list(
            sample.over_links(
                lambda cell, near: [near.degree - near.count(cell), near.degree + 0 * cell]
            )
        )
