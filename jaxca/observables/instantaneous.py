"""Observables of one state."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks, doubles
from jaxca._support.doubles import DoubleWords
from jaxca.errors import NotSupportedError
from jaxca.model import Model
from jaxca.observables.base import Frame, Observable, RelaxedSample, Sample, in_64_bits
from jaxca.rules.base import MAX_STATES
from jaxca.spaces import Neighbors
from jaxca.transitions.transition import Transition
from jaxca_kernels import sampling, wide


class Population(Observable):
    """The number of sites that are not 0."""

    counts_only = True
    is_count = True

    def measure(self, sample: Sample) -> Array:
        return sample.occupied

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return _sum_of_parts(measured).astype(np.int64)

    def device_value(self, sample: Sample) -> Array:
        exact = sample.space.size <= checks.INT32_MAX
        return sample.occupied.sum(dtype=jnp.int32 if exact else jnp.float32)

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def relaxed(self, sample: RelaxedSample) -> Array:
        return jnp.zeros(()) if sample.shifts is None else sample.shifts.sum()


class Density(Observable):
    """The share of sites that are not 0."""

    limits = (0, 1)
    counts_only = True

    def measure(self, sample: Sample) -> Array:
        return sample.occupied

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return _sum_of_parts(measured) / frame.space.size

    def finish_into(self, out: np.ndarray, measured: np.ndarray, frame: Frame) -> None:
        np.divide(_sum_of_parts(measured), frame.space.size, out=out)

    def device_value(self, sample: Sample) -> Array:
        return sample.occupied.sum(dtype=jnp.float32) / float(sample.space.size)

    def relaxed(self, sample: RelaxedSample) -> Array:
        return Population().relaxed(sample) / sample.space.size


class Counts(Observable):
    """The number of sites in each state."""

    counts_only = True
    is_count = True

    def measure(self, sample: Sample) -> Array:
        """Parts of the counts, along (state, part). State 0 is left out if it could overflow."""
        others = self._of_other_states(sample)
        if sample.space.size > checks.INT32_MAX:
            return others
        others = others.sum(1, dtype=jnp.int32, keepdims=True)
        return jnp.concatenate(
            [sample.space.size - others.sum(0, jnp.int32, keepdims=True), others]
        )

    def _of_other_states(self, sample: Sample) -> Array:
        if sample.states == 2:
            return sample.occupied[None]
        if sample.states > 16:
            return jnp.zeros((sample.states, 1), jnp.int32).at[sample.state].add(1)[1:]
        others = np.arange(1, sample.states)[:, None]
        return jnp.sum(sample.state[None] == others, axis=1, dtype=jnp.int32, keepdims=True)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        counts = _sum_of_parts(measured).astype(np.int64)
        if frame.space.size <= checks.INT32_MAX:
            return counts
        return np.concatenate([frame.space.size - counts.sum(-1, keepdims=True), counts], -1)

    def finish_into(self, out: np.ndarray, measured: np.ndarray, frame: Frame) -> None:
        complete = frame.space.size <= checks.INT32_MAX
        out[...] = _sum_of_parts(measured) if complete else self.finish(measured, frame)

    def device_value(self, sample: Sample) -> Array | None:
        return self.measure(sample)[:, 0] if sample.space.size <= checks.INT32_MAX else None

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        return {"value": np.arange(model.rule.states)}

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def relaxed(self, sample: RelaxedSample) -> Array:
        if sample.shifts is None:
            return jnp.zeros(sample.states)
        return jnp.append(-sample.shifts.sum(), sample.shifts.sum(0))


class Activity(Observable):
    """The expected share of sites that would change if each acted on the current state."""

    limits = (0, 1)
    reads_rule = True

    def measure(self, sample: Sample) -> Array:
        return wide.partial_sums(sample.change_chances())

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return wide.total(measured) / (frame.space.size * float(sampling.CERTAIN))

    def device_value(self, sample: Sample) -> Array:
        return wide.rounded_total(self.measure(sample)) / (
            sample.space.size * float(sampling.CERTAIN)
        )


class _OfField(Observable):
    """Of the state or of a field. A vector field's components are measured one by one."""

    field: str = eqx.field(static=True, default="state")

    def measure(self, sample: Sample) -> Any:
        if components := cells.components(sample.cells, self.field):
            return [self._measure(sample, column) for column in components]
        return self._measure(sample, self.field)

    def finish(self, measured: Any, frame: Frame) -> np.ndarray:
        if isinstance(measured, list):
            return np.stack([self._finish(part, frame) for part in measured], -1)
        return self._finish(measured, frame)

    @abstractmethod
    def _measure(self, sample: Sample, column: str) -> Any: ...

    @abstractmethod
    def _finish(self, measured: Any, frame: Frame) -> np.ndarray: ...

    def bounds(self, model: Model) -> tuple[float, float]:
        return bounds_of(self.field, model)

    def _each(self, state: cells.Cells, function: Callable[[Array], Array]) -> Array:
        """A function of the field in 32 bits, with any components along a last axis."""
        if components := cells.components(state, self.field):
            return jnp.stack([function(cells.column_in_32_bits(state, c)) for c in components], -1)
        return function(cells.column_in_32_bits(state, self.field))

    def _component_axis(self, model: Model) -> dict[str, np.ndarray]:
        count = len(cells.components(model.blank, self.field))
        return {f"{self.field}_component": np.arange(count)} if count else {}


class Mean(_OfField):
    """The mean of the state or of a field over the sites.

    In a rule with vacancies, a field belongs to the agents. Its mean is then over those, and is NaN
    if there are none. That of a ground field is still over the sites.
    """

    def _measure(self, sample: Sample, column: str) -> tuple[Array | DoubleWords, Array | None]:
        values = cells.stored_column(sample.cells, column)
        agents = None
        if self._is_over_agents(sample.moves, sample.cells):
            values = jax.tree.map(lambda part: jnp.where(sample.state != 0, part, 0), values)
            agents = sample.occupied
        if isinstance(values, DoubleWords):
            with doubles.precision(True):
                return DoubleWords.of(jnp.mean(values.joined())), agents
        real = jnp.issubdtype(values.dtype, jnp.floating)
        return jnp.mean(values) if real else wide.partial_sums(wide.sortable(values)), agents

    def _finish(self, measured: tuple[Any, np.ndarray | None], frame: Frame) -> np.ndarray:
        values, agents = measured
        values = values.joined() if isinstance(values, DoubleWords) else values
        sites = frame.space.size
        count = sites if agents is None else agents.sum(-1, dtype=np.int64)
        with np.errstate(invalid="ignore", divide="ignore"):
            if values.dtype.kind == "f":
                return values.astype(float) * (sites / count)
            return (wide.total(values) - (sites << 31)) / count

    def device_value(self, sample: Sample) -> Array:
        counted = sample.state != 0 if self._is_over_agents(sample.moves, sample.cells) else None
        return self._each(sample.cells, lambda part: part.astype(jnp.float32).mean(where=counted))

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        return self._component_axis(model)

    def definition(self, transition: Transition) -> int:
        # The first definition took in the vacancies too.
        moves = transition.rule_info.has_vacancies
        return 2 if self._is_over_agents(moves, transition.blank) else 1

    def relaxed(self, sample: RelaxedSample) -> Array:
        return State(self.field).relaxed(sample).mean(0)

    def _is_over_agents(self, moves: bool, like: cells.Cells) -> bool:
        return moves and self.field != "state" and not cells.is_ground(like, self.field)


class Correlation(Observable):
    """The correlation between the states at the two ends of a link. NaN if there is one state.

    With two states it is Pearson's. With more it is Pearson's between their indicator vectors.
    """

    limits = (-1, 1)
    most_states: ClassVar[int] = 64

    def check(self, name: str, transition: Transition) -> None:
        if transition.rule.states > self.most_states:
            raise NotSupportedError(
                f"correlation takes at most {self.most_states} states, not "
                f"{transition.rule.states}. Observe agreement, which takes any number."
            )

    def measure(self, sample: Sample) -> Array:
        def links(cell: Array, neighbors: Neighbors) -> list[Array]:
            states = range(sample.states)
            starting = [(cell == state) * neighbors.degree for state in states]
            return [neighbors.count(cell), *starting, *map(neighbors.count, states)]

        return jnp.stack([wide.partial_sums(count) for count in sample.over_links(links)])

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        counts = wide.total(measured).astype(float)
        starts, ends = np.split(counts[..., 1:], 2, axis=-1)
        links = starts.sum(-1)
        spreads = [links**2 - (side**2).sum(-1) for side in (starts, ends)]
        with np.errstate(invalid="ignore"):
            return (counts[..., 0] * links - (starts * ends).sum(-1)) / np.sqrt(np.prod(spreads, 0))


class Agreement(Observable):
    """The share of links whose two ends are in the same state. NaN if there are no links."""

    limits = (0, 1)

    def measure(self, sample: Sample) -> Array:
        counts = sample.over_links(lambda cell, near: [near.count(cell), near.degree + 0 * cell])
        return jnp.stack([wide.partial_sums(count) for count in counts])

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        counts = wide.total(measured)
        with np.errstate(invalid="ignore"):
            return counts[..., 0] / counts[..., 1]

    def device_value(self, sample: Sample) -> Array:
        equal, every = wide.rounded_total(self.measure(sample))
        return equal / every


class State(_OfField):
    """The state, or a field, of every site."""

    def _measure(self, sample: Sample, column: str) -> Array | DoubleWords:
        return cells.reshape(cells.stored_column(sample.cells, column), *sample.space.shape)

    def _finish(self, measured: np.ndarray | DoubleWords, frame: Frame) -> np.ndarray:
        return measured.joined() if isinstance(measured, DoubleWords) else in_64_bits(measured)

    def device_value(self, sample: Sample) -> Array:
        return self._each(sample.cells, lambda part: part.reshape(sample.space.shape))

    def shape(self, model: Model) -> tuple[int, ...]:
        return (*model.space.shape, *map(len, self._component_axis(model).values()))

    def dims(self, name: str, shape: tuple[int, ...], model: Model) -> tuple[str, ...]:
        if axis := self._component_axis(model):
            return (*model.space.dims, *axis)
        return super().dims(name, shape, model)

    def relaxed(self, sample: RelaxedSample) -> Array:
        return self._each(sample.cells, lambda part: part.astype(jnp.float32))


def _sum_of_parts(parts: np.ndarray) -> np.ndarray:
    # There is nearly always one part, and NumPy takes several nanoseconds for each sum of one.
    return parts[..., 0] if parts.shape[-1] == 1 else parts.sum(-1, dtype=np.int64)


def bounds_of(field: str, model: Model) -> tuple[float, float]:
    """The least and the most that the state or a field can be."""
    if field != "state":
        return -np.inf, np.inf
    # A rule that takes every state there is, such as a queue, has no largest one in mind.
    return 0, np.inf if model.rule.states == MAX_STATES else model.rule.states - 1
