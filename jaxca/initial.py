"""Initial states."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import checks, user_code
from jaxca.errors import InputError
from jaxca.spaces import Space
from jaxca_kernels import sampling, wide
from jaxca_kernels.threefry import words

__all__ = ["Bernoulli", "ExactCount", "FromFunction", "Given", "Initial", "SingleSeed", "Uniform"]


class Initial(eqx.Module):
    """A way to draw the state at time 0."""

    @property
    @abstractmethod
    def random(self) -> bool:
        """Whether realizations can start differently."""

    @abstractmethod
    def sample(self, keys: Array, space: Space, states: int) -> Array:
        """One flat state."""

    @abstractmethod
    def describe(self) -> str: ...

    def check_fits(self, space: Space, states: int) -> None:
        """Raise InputError if this start cannot be used on the space."""

    def fingerprint(self, space: Space) -> str:
        """A digest of any code from the user that this start runs."""
        return ""


class Bernoulli(Initial):
    """Each site is 1 with probability `p`, and else 0. A list gives each state's probability."""

    p: Any

    def __init__(self, p: float | Sequence[float] = 0.5) -> None:
        if checks.is_traced(p):
            self.p = jnp.asarray(p)
            return
        self.p = checks.numbers("The probability of a Bernoulli start", p, 0, 1)
        if self.p.ndim and (self.p.ndim > 1 or abs(self.p.sum() - 1) > 1e-6):
            raise InputError(
                "A Bernoulli start takes one probability, or one for each state that add up to 1; "
                f"these have shape {self.p.shape} and add up to {self.p.sum():g}."
            )

    @property
    def random(self) -> bool:
        return bool(np.any((self.p > 0) & (self.p < 1)))

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        p = jnp.asarray(self.p, jnp.float32)
        limits = sampling.thresholds(list(p) if p.ndim else [1 - p, p])
        return sampling.choose(limits, words(keys[0], 0, space.size))

    def check_fits(self, space: Space, states: int) -> None:
        if self.p.ndim and len(self.p) != states:
            raise InputError(f"The start has {len(self.p)} probabilities for {states} states.")

    def describe(self) -> str:
        return f"Bernoulli({', '.join(map(checks.show, self.p.reshape(-1)))})"


class Uniform(Initial):
    """Each site takes any of the rule's states with equal probability."""

    random = True

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        high, low = (words(key, 0, space.size) for key in keys)
        return sampling.scale(high, low, states)[0]

    def describe(self) -> str:
        return "Uniform()"


class ExactCount(Initial):
    """Exactly `count` sites, picked uniformly, are 1. A list gives the counts of states 1, 2, …"""

    counts: Any

    def __init__(self, count: int | Sequence[int]) -> None:
        self.counts = checks.integers("The count of a start", count).reshape(-1)

    @property
    def random(self) -> bool:
        return bool(np.any(self.counts))

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        priorities = tuple(words(key, 0, space.size) for key in keys)
        state = jnp.zeros(space.size, jnp.int32)
        for index, end in reversed(list(enumerate(jnp.cumsum(self.counts)))):
            state = jnp.where(wide.smallest(priorities, end), index + 1, state)
        return state

    def check_fits(self, space: Space, states: int) -> None:
        _check_states(len(self.counts), states)
        if not checks.is_traced(self.counts) and (total := int(self.counts.sum())) > space.size:
            raise InputError(f"The start fills {total} sites, but the space has {space.size}.")

    def describe(self) -> str:
        return f"ExactCount({', '.join(map(checks.show, self.counts))})"


class SingleSeed(Initial):
    """One site, by default the middle one, is in `state`, and the rest are in `background`."""

    state: int = eqx.field(static=True)
    background: int = eqx.field(static=True)
    at: tuple[int, ...] | None = eqx.field(static=True)
    random = False

    def __init__(
        self, state: int = 1, background: int = 0, at: int | Sequence[int] | None = None
    ) -> None:
        self.state = checks.whole("state", state)
        self.background = checks.whole("background", background)
        self.at = None if at is None else tuple(checks.integers("at", at).reshape(-1).tolist())

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        position = self.at or tuple(side // 2 for side in space.shape)
        site = np.ravel_multi_index(position, space.shape)
        return jnp.where(jnp.arange(space.size) == site, self.state, self.background)

    def check_fits(self, space: Space, states: int) -> None:
        _check_states(max(self.state, self.background), states)
        if self.at is not None and (
            len(self.at) != len(space.shape) or np.greater_equal(self.at, space.shape).any()
        ):
            raise InputError(f"The seed at {self.at} is not in a space of shape {space.shape}.")

    def describe(self) -> str:
        return f"SingleSeed(state={self.state}, background={self.background}, at={self.at})"


class Given(Initial):
    """Every realization starts from this array."""

    cells: Any
    random = False

    def __init__(self, cells: Any) -> None:
        traced = checks.is_traced(cells)
        self.cells = (
            jnp.asarray(cells) if traced else checks.integers("A state of the start", cells)
        )

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        return jnp.reshape(self.cells, -1)

    def check_fits(self, space: Space, states: int) -> None:
        _check_shape(self.cells.shape, space)
        if not checks.is_traced(self.cells):
            _check_states(int(self.cells.max()), states)

    def describe(self) -> str:
        return f"Given({checks.show(self.cells)})"


class FromFunction(Initial):
    """`function(key, shape)` gives one start, drawing what it needs from the `jax.random` key."""

    function: Callable[[Array, tuple[int, ...]], Any] = eqx.field(static=True)
    random = True

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        key = jax.random.wrap_key_data(keys[0], impl="threefry2x32")
        cells = jnp.asarray(self.function(key, space.shape))
        _check_shape(cells.shape, space)
        return cells.reshape(-1)

    def check_fits(self, space: Space, states: int) -> None:
        self.fingerprint(space)

    def fingerprint(self, space: Space) -> str:
        return user_code.fingerprint(
            f"The start {self.describe()}",
            lambda keys: self.sample(keys, space, 0),
            np.zeros((2, 2), np.uint32),
        )

    def describe(self) -> str:
        return f"{user_code.name_of(self.function)}(key, shape)"


def resolve(start: Any) -> Initial:
    """An Initial from itself, a function or an array."""
    if isinstance(start, Initial):
        return start
    if isinstance(start, type):
        raise InputError(f"The start is a class. Call it: {start.__name__}(...).")
    return FromFunction(start) if callable(start) else Given(start)


def _check_shape(shape: tuple[int, ...], space: Space) -> None:
    if shape != space.shape:
        raise InputError(f"The start has shape {shape}, but the space has shape {space.shape}.")


def _check_states(highest: int, states: int) -> None:
    if highest >= states:
        raise InputError(f"The start has the state {highest}, but the rule has 0 to {states - 1}.")
