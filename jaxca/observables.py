"""What to record. Each observable is reduced on the device and finished on the host in 64 bits."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells, parameters
from jaxca._support import faults, user_code
from jaxca.errors import InputError, NotSupportedError, RunError, choice
from jaxca.model import Model
from jaxca.rules.base import MAX_STATES
from jaxca.spaces import Grid, Space
from jaxca_kernels import sampling, wide

#: The default tolerance of a comparison, for an observable whose natural scale is 1.
TOLERANCE = 0.01


class Sample(NamedTuple):
    """One realization at one time. Arrays are flat."""

    space: Space
    rule: Any
    cells: Any
    #: Numbers that add up to that of the sites not in state 0.
    occupied: Array
    accumulators: dict[str, Array]
    #: Each site's probability of changing if it acted now, in units of 2^-31.
    change_chances: Callable[[], Array]
    #: Evaluates `function(cell, neighbors)` at every site, over the links between real sites.
    over_links: Callable[[Callable[..., Any]], Any]
    #: Whether the rule moves agents, which makes state 0 a vacancy.
    moves: bool
    #: How many whole steps have been taken.
    step: Array

    @property
    def state(self) -> Array:
        return cells.state_of(self.cells)

    @property
    def states(self) -> int:
        return self.rule.states

    def shaped(self) -> Any:
        """The cells as the user's functions get them."""
        return cells.reshape(cells.as_type(self.cells, jnp.int32), *self.space.shape)


class Frame(NamedTuple):
    """What the host knows about some records."""

    space: Space
    #: With the axes (record, 1).
    times: np.ndarray
    #: The time units in a step.
    period: float

    def per_time(self, totals: np.ndarray) -> np.ndarray:
        """Totals since time 0 over the time, which at time 0 gives 0."""
        return totals / np.where(self.times > 0, self.times, np.inf)


class Observable(eqx.Module):
    #: The limits of a value that is a share or a correlation, whatever the model.
    limits: ClassVar[tuple[float, float] | None] = None
    #: Whether, with two states, it needs nothing but `Sample.occupied`.
    counts_only: ClassVar[bool] = False

    @property
    def accumulator(self) -> str | None:
        """The running total that this needs, if any."""
        return None

    @property
    def tolerance(self) -> float | None:
        """The largest shift that by default does not matter, if the value has a natural scale."""
        return TOLERANCE if self.limits else None

    def bounds(self, model: Model) -> tuple[float, float]:
        """The least and the most that a value can be in this model, as far as that is known."""
        return self.limits or (-np.inf, np.inf)

    @abstractmethod
    def measure(self, sample: Sample) -> Any:
        """The reduction on the device."""

    def finish(self, measured: Any, frame: Frame) -> np.ndarray:
        """The values, from measurements with the leading axes (record, run)."""
        return measured

    def shape(self, model: Model) -> tuple[int, ...]:
        """The shape of one value."""
        return ()

    def dims(self, name: str, shape: tuple[int, ...], space: Space) -> tuple[str, ...]:
        """Names for the axes of one value."""
        return (
            space.dims if shape == space.shape else tuple(f"{name}_{i}" for i in range(len(shape)))
        )


class Density(Observable):
    """The share of sites that are not 0."""

    limits: ClassVar[tuple[float, float] | None] = (0, 1)
    counts_only = True

    def measure(self, sample: Sample) -> Array:
        return sample.occupied

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return measured.sum(-1, dtype=np.int64) / frame.space.size


class Population(Density):
    """The number of sites that are not 0."""

    limits = None

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return measured.sum(-1, dtype=np.int64)


class Counts(Observable):
    """The number of sites in each state."""

    counts_only = True

    def measure(self, sample: Sample) -> Array:
        """Parts of the counts of all states but 0, with the axes (state, part)."""
        if sample.states == 2:
            return sample.occupied[None]
        if sample.states > 16:
            return (
                jnp.zeros((sample.states, 1), jnp.int32)
                .at[sample.state.astype(jnp.int32)]
                .add(1)[1:]
            )
        others = np.arange(1, sample.states)[:, None]
        return jnp.sum(sample.state[None] == others, axis=1, dtype=jnp.int32, keepdims=True)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        others = measured.sum(-1, dtype=np.int64)
        return np.concatenate([frame.space.size - others.sum(-1, keepdims=True), others], -1)

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, model.space.size

    def shape(self, model: Model) -> tuple[int, ...]:
        return (model.rule.states,)

    def dims(self, name: str, shape: tuple[int, ...], space: Space) -> tuple[str, ...]:
        return ("value",)


class Activity(Observable):
    """The expected share of sites that would change if each acted on the current state."""

    limits = (0, 1)

    def measure(self, sample: Sample) -> Array:
        return wide.partial_sums(sample.change_chances())

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return wide.total(measured) / (frame.space.size * float(sampling.CERTAIN))


class EventCount(Observable):
    """Opportunities to act, changes or moves since time 0."""

    counted: str = eqx.field(static=True)
    per_site: bool = eqx.field(static=True)

    @property
    def accumulator(self) -> str:
        return self.counted

    def measure(self, sample: Sample) -> Array:
        counts = sample.accumulators[self.counted]
        return counts.reshape(sample.space.shape) if self.per_site else wide.partial_sums(counts)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return measured.astype(np.int64) if self.per_site else wide.total(measured)

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, np.inf

    def shape(self, model: Model) -> tuple[int, ...]:
        return model.space.shape if self.per_site else ()


class Current(Observable):
    """The agents' net displacement along an axis, per site and time unit since time 0.

    With no `axis` it is along the only one on which the rule moves them.
    """

    axis: str | None = eqx.field(static=True, default=None)
    accumulator = "displacement"
    tolerance = TOLERANCE

    def measure(self, sample: Sample) -> Array:
        return sample.accumulators["displacement"]

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        totals = measured[..., 0].astype(np.int64) << 32 | measured[..., 1]
        return frame.per_time(self.along(totals, frame.space) / frame.space.size)

    def along(self, displacements: np.ndarray, space: Space) -> np.ndarray:
        """This one's part of displacements whose last axis is for those of the space."""
        if self.axis is None:
            return displacements.sum(-1)
        return displacements[..., space.dims.index(self.axis)]


class ReachedEdge(Observable):
    """Whether any site that could affect what lies past an unbounded axis has ever changed."""

    accumulator = "changes"

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, 1

    def measure(self, sample: Sample) -> Array:
        space = sample.space
        if not isinstance(space, Grid) or not any(space.unbounded):
            raise InputError("reached_edge needs a Grid that stands in for an unbounded one.")
        changes, reached = sample.accumulators["changes"].reshape(space.shape), jnp.asarray(False)
        for axis in np.flatnonzero(space.unbounded).tolist():
            depth, along = space.extents[axis] * sample.rule.reach, jnp.moveaxis(changes, axis, 0)
            reached |= along[:depth].any() | along[len(along) - depth :].any()
        return reached


class Mean(Observable):
    """The mean of the state or of a field over the sites.

    In a rule that moves, a field belongs to the agents. Its mean is then over those, and is NaN if
    there are none.
    """

    field: str = eqx.field(static=True, default="state")

    def bounds(self, model: Model) -> tuple[float, float]:
        return _bounds_of(self.field, model)

    def measure(self, sample: Sample) -> tuple[Array, Array | None]:
        values, agents = cells.field(sample.cells, self.field), None
        if sample.moves and self.field != "state":
            values, agents = jnp.where(sample.state != 0, values, 0), sample.occupied
        real = jnp.issubdtype(values.dtype, jnp.floating)
        return jnp.mean(values) if real else wide.partial_sums(wide.sortable(values)), agents

    def finish(self, measured: tuple[np.ndarray, np.ndarray | None], frame: Frame) -> np.ndarray:
        (values, agents), sites = measured, frame.space.size
        count = sites if agents is None else agents.sum(-1, dtype=np.int64)
        with np.errstate(invalid="ignore", divide="ignore"):
            if values.dtype.kind == "f":
                return values.astype(float) * (sites / count)
            return (wide.total(values) - (sites << 31)) / count


class TimeAverage(Observable):
    """The mean state, averaged over all the time since 0 and not just over the records."""

    accumulator = "lag"

    def bounds(self, model: Model) -> tuple[float, float]:
        return _bounds_of("state", model)

    def measure(self, sample: Sample) -> tuple[Array, Array]:
        return wide.partial_sums(sample.state), sample.accumulators["lag"]

    def finish(self, measured: tuple[np.ndarray, np.ndarray], frame: Frame) -> np.ndarray:
        lag = measured[1].sum(-1, dtype=float) * frame.period
        return (wide.total(measured[0]) - frame.per_time(lag)) / frame.space.size


class Correlation(Observable):
    """The correlation between the states at the two ends of a link. NaN if there is one state.

    With two states it is Pearson's. With more it is Pearson's between their indicator vectors.
    """

    limits = (-1, 1)
    most_states: ClassVar[int] = 64

    def measure(self, sample: Sample) -> Array:
        if sample.states > self.most_states:
            raise NotSupportedError(
                f"correlation takes at most {self.most_states} states, not {sample.states}. "
                "Observe agreement, which takes any number."
            )

        def links(cell: Array, neighbors: Any) -> list[Array]:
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


class State(Observable):
    """The state, or a field, of every site."""

    field: str = eqx.field(static=True, default="state")

    def bounds(self, model: Model) -> tuple[float, float]:
        return _bounds_of(self.field, model)

    def measure(self, sample: Sample) -> Array:
        return cells.field(sample.cells, self.field).reshape(sample.space.shape)

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return _in_64_bits(measured)

    def shape(self, model: Model) -> tuple[int, ...]:
        return model.space.shape


class UserDefined(Observable):
    """A function of an int32 array in the shape of the space, or of a Cell of such arrays.

    Its whole numbers have 64 bits wherever they might need them.
    """

    name: eqx.AbstractVar[str]
    fingerprint: eqx.AbstractVar[user_code.Fingerprint]

    @abstractmethod
    def apply(self, rule: Any, state: Any) -> Any: ...

    def measure(self, sample: Sample) -> tuple[Any, Array]:
        return self._evaluated(sample.rule, sample.states, sample.shaped())

    def finish(self, measured: tuple[Any, np.ndarray], frame: Frame) -> np.ndarray:
        values, fault = measured
        if np.any(fault):
            raise RunError(faults.arithmetic_message(int(fault.min()), self._what))
        if isinstance(values, tuple):
            high, low = values
            return high.astype(np.int64) << 32 | low
        return _in_64_bits(values)

    def bounds(self, model: Model) -> tuple[float, float]:
        return (0, 1) if self._abstract_value(model).dtype == bool else (-np.inf, np.inf)

    def shape(self, model: Model) -> tuple[int, ...]:
        return self._abstract_value(model).shape

    def _abstract_value(self, model: Model) -> jax.ShapeDtypeStruct:
        rule = parameters.flattened(model.rule)
        with user_code.present_code():
            return jax.eval_shape(lambda s: jnp.asarray(self.apply(rule, s)), _example(model))

    @property
    def _what(self) -> str:
        return f"The observable {self.name}"

    def _evaluated(self, rule: Any, states: int, state: Any) -> tuple[Any, Array]:
        def function() -> Array:
            bounded = user_code.in_range(cells.state_of(state), 0, states - 1)
            return jnp.asarray(self.apply(rule, cells.with_state(state, bounded)))

        values, fault = user_code.call(self._what, function, wide=True)
        if values.dtype == np.int64:
            # Outside JAX's 64-bit mode, they can leave compiled code only as two words.
            with jax.enable_x64(True):
                values = (values >> 32).astype(jnp.int32), values.astype(jnp.uint32)
        return values, jnp.int32(0) if fault is None else fault

    def _fingerprint(self, model: Model, rule: Any, source: Any) -> user_code.Fingerprint:
        arrays, rest = eqx.partition(parameters.flattened(rule), eqx.is_array)
        states = model.rule.states

        def evaluated(arrays: Any, state: Any) -> Any:
            return self._evaluated(eqx.combine(arrays, rest), states, state)

        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), arrays)
        return user_code.fingerprint(self._what, evaluated, shapes, _example(model), source=source)


class OfRule(UserDefined):
    """A method of the rule."""

    name: str = eqx.field(static=True)
    fingerprint: user_code.Fingerprint = eqx.field(static=True)

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.fingerprint = self._fingerprint(model, model.rule, getattr(model.rule, name))

    def apply(self, rule: Any, state: Any) -> Any:
        return getattr(rule, self.name)(state)


class Function(UserDefined):
    name: str = eqx.field(static=True)
    function: Callable[[Array], Any] = eqx.field(static=True)
    fingerprint: user_code.Fingerprint = eqx.field(static=True)

    def __init__(self, name: str, function: Callable[[Array], Any], model: Model) -> None:
        self.name, self.function = name, function
        self.fingerprint = self._fingerprint(model, None, function)

    def apply(self, rule: Any, state: Any) -> Any:
        return self.function(state)


def _example(model: Model) -> Any:
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(model.space.shape, leaf.dtype),
        cells.as_type(model.blank, jnp.int32),
    )


def _in_64_bits(values: np.ndarray) -> np.ndarray:
    """So that NumPy does not overflow in what the user goes on to compute.

    Narrower types are there to save memory, and stay.
    """
    return values.astype(np.int64) if values.dtype in (np.int32, np.uint32) else values


def _bounds_of(field: str, model: Model) -> tuple[float, float]:
    if field != "state":
        return -np.inf, np.inf
    # A rule that takes every state there is, such as a queue, has no largest one in mind.
    return 0, np.inf if model.rule.states == MAX_STATES else model.rule.states - 1


BUILT_IN: dict[str, Observable] = {
    "density": Density(),
    "population": Population(),
    "reached_edge": ReachedEdge(),
    "counts": Counts(),
    "activity": Activity(),
    "opportunities": EventCount("opportunities", per_site=False),
    "changes": EventCount("changes", per_site=False),
    "opportunities_per_site": EventCount("opportunities", per_site=True),
    "changes_per_site": EventCount("changes", per_site=True),
    "moves": EventCount("moves", per_site=False),
    "moves_per_site": EventCount("moves", per_site=True),
    "current": Current(),
    **{f"current_{axis}": Current(axis) for axis in "xyz"},
    "mean": Mean(),
    "time_average": TimeAverage(),
    "correlation": Correlation(),
    "agreement": Agreement(),
    "state": State(),
}

_RESERVED = {"realization", "time", "value", "absorption_time", "censored"}


def named(model: Model) -> dict[str, Observable]:
    """All that can be observed by name."""
    known = BUILT_IN | {name: OfRule(name, model) for name in model.rule.observables}
    for field in model.rule.fields:
        if field in known:
            raise InputError(f"The field {field!r} has the name of an observable. Rename it.")
        known |= {field: State(field), f"mean_{field}": Mean(field)}
    return known


def resolve(observe: Any, model: Model) -> dict[str, Observable]:
    """Observables by name, from a name, a function, a mapping of names to these, or a list."""
    single = isinstance(observe, str | Mapping) or not isinstance(observe, Iterable)
    resolved: dict[str, Observable] = {}
    known = named(model)
    for item in [observe] if single else observe:
        for label, source in item.items() if isinstance(item, Mapping) else [(None, item)]:
            if isinstance(source, Observable):
                name, observable = label or type(source).__name__.lower(), source
            elif callable(source):
                name = label or user_code.name_of(source)
                observable = Function(name, source, model)
            else:
                built_in = choice("observable", source, known)
                name, observable = label or built_in, known[built_in]
            if name in resolved or name in _RESERVED or name in model.space.dims:
                raise InputError(
                    f"The name {name!r} is already taken in the result. Name each observable, as "
                    "in observe={'first': f, 'second': g}."
                )
            if not isinstance(name, str) or "/" in name or name != name.strip():
                raise InputError(f"{name!r} cannot name a variable in a netCDF file.")
            resolved[name] = observable
    return resolved
