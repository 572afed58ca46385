"""What to record. Each observable is reduced on the device and finished on the host in 64 bits."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import user_code
from jaxca.errors import InputError, choice
from jaxca.spaces import Space
from jaxca_kernels import sampling, wide


class Sample(NamedTuple):
    """One realization at one time. Arrays are flat, and None where nothing asked for them."""

    space: Space
    states: int
    state: Array
    opportunities: Array | None
    changes: Array | None
    #: Each site's probability of changing if it acted now, in units of 2^-31.
    change_chances: Callable[[], Array]
    #: Evaluates `function(cell, neighbors)` at every site, over the links between real sites.
    over_links: Callable[[Callable[..., Any]], Any]


class Observable(eqx.Module):
    #: Whether values lie within [-1, 1], so that a default tolerance means something.
    is_share: ClassVar[bool] = False

    @property
    def tally(self) -> str | None:
        """The running count that this needs, "opportunities" or "changes", if any."""
        return None

    @abstractmethod
    def measure(self, sample: Sample) -> Any:
        """The reduction on the device."""

    def finish(self, measured: Any, space: Space) -> np.ndarray:
        """The values, from measurements with any leading axes."""
        return measured

    def dims(self, name: str, shape: tuple[int, ...], space: Space) -> tuple[str, ...]:
        """Names for the axes of one value."""
        return (
            space.dims if shape == space.shape else tuple(f"{name}_{i}" for i in range(len(shape)))
        )


class Density(Observable):
    """The share of sites that are not 0."""

    is_share = True

    def measure(self, sample: Sample) -> Array:
        return jnp.sum(sample.state != 0, dtype=jnp.int32)

    def finish(self, measured: np.ndarray, space: Space) -> np.ndarray:
        return measured / space.size


class Counts(Observable):
    """The number of sites in each state."""

    def measure(self, sample: Sample) -> Array:
        if sample.states > 16:
            return jnp.zeros(sample.states, jnp.int32).at[sample.state.astype(jnp.int32)].add(1)
        return jnp.stack(
            [jnp.sum(sample.state == s, dtype=jnp.int32) for s in range(sample.states)]
        )

    def finish(self, measured: np.ndarray, space: Space) -> np.ndarray:
        return measured.astype(np.int64)

    def dims(self, name: str, shape: tuple[int, ...], space: Space) -> tuple[str, ...]:
        return ("value",)


class Activity(Observable):
    """The expected share of sites that would change if each acted on the current state."""

    is_share = True

    def measure(self, sample: Sample) -> Array:
        return wide.partial_sums(sample.change_chances())

    def finish(self, measured: np.ndarray, space: Space) -> np.ndarray:
        return wide.total(measured) / (space.size * float(sampling.CERTAIN))


class Tally(Observable):
    """Opportunities to act, or actual changes, since time 0."""

    counted: str = eqx.field(static=True)
    per_site: bool = eqx.field(static=True)

    @property
    def tally(self) -> str:
        return self.counted

    def measure(self, sample: Sample) -> Array:
        counts = getattr(sample, self.counted)
        return counts.reshape(sample.space.shape) if self.per_site else wide.partial_sums(counts)

    def finish(self, measured: np.ndarray, space: Space) -> np.ndarray:
        return measured.astype(np.int64) if self.per_site else wide.total(measured)


class Correlation(Observable):
    """The correlation between the states at the two ends of a link. NaN if there is one state.

    With two states it is Pearson's. With more it is Pearson's between their indicator vectors.
    """

    is_share = True

    def measure(self, sample: Sample) -> Array:
        if sample.states > 64:
            raise InputError(f"correlation takes at most 64 states, not {sample.states}.")

        def links(cell: Array, neighbors: Any) -> list[Array]:
            states = range(sample.states)
            starting = [(cell == state) * neighbors.degree for state in states]
            return [neighbors.count(cell), *starting, *map(neighbors.count, states)]

        return jnp.stack([wide.partial_sums(count) for count in sample.over_links(links)])

    def finish(self, measured: np.ndarray, space: Space) -> np.ndarray:
        counts = wide.total(measured).astype(float)
        starts, ends = np.split(counts[..., 1:], 2, axis=-1)
        links = starts.sum(-1)
        spreads = [links**2 - (side**2).sum(-1) for side in (starts, ends)]
        with np.errstate(invalid="ignore"):
            return (counts[..., 0] * links - (starts * ends).sum(-1)) / np.sqrt(np.prod(spreads, 0))


class State(Observable):
    """The state of every site."""

    def measure(self, sample: Sample) -> Array:
        return sample.state.reshape(sample.space.shape)


class Function(Observable):
    """The user's function of the state, which arrives as int32 in the shape of the space."""

    function: Callable[[Array], Any] = eqx.field(static=True)
    fingerprint: str = eqx.field(static=True)

    def __init__(self, name: str, function: Callable[[Array], Any], space: Space) -> None:
        self.function = function
        self.fingerprint = user_code.fingerprint(
            f"The observable {name}",
            lambda state: jnp.asarray(function(state)),
            eqx.filter_eval_shape(jnp.zeros, space.shape, jnp.int32),
        )

    def measure(self, sample: Sample) -> Array:
        cells = sample.state.astype(jnp.int32).reshape(sample.space.shape)
        return jnp.asarray(self.function(cells))


BUILT_IN: dict[str, Observable] = {
    "density": Density(),
    "counts": Counts(),
    "activity": Activity(),
    "opportunities": Tally("opportunities", per_site=False),
    "changes": Tally("changes", per_site=False),
    "opportunities_per_site": Tally("opportunities", per_site=True),
    "changes_per_site": Tally("changes", per_site=True),
    "correlation": Correlation(),
    "state": State(),
}

_RESERVED = {"realization", "time", "value", "absorption_time", "censored"}


def resolve(observe: Any, space: Space) -> dict[str, Observable]:
    """Observables by name, from a name, a function, a mapping of names to these, or a list."""
    single = isinstance(observe, str | Mapping) or not isinstance(observe, Iterable)
    resolved: dict[str, Observable] = {}
    for item in [observe] if single else observe:
        for label, source in item.items() if isinstance(item, Mapping) else [(None, item)]:
            if callable(source):
                name = label or user_code.name_of(source)
                observable: Observable = Function(name, source, space)
            else:
                built_in = choice("observable", source, BUILT_IN)
                name, observable = label or built_in, BUILT_IN[built_in]
            if name in resolved or name in _RESERVED or name in space.dims:
                raise InputError(
                    f"The name {name!r} is already taken in the result. Name each observable, as "
                    "in observe={'first': f, 'second': g}."
                )
            if not isinstance(name, str) or "/" in name or name != name.strip():
                raise InputError(f"{name!r} cannot name a variable in a netCDF file.")
            resolved[name] = observable
    return resolved
