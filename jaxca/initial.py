"""Initial states."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells, parameters, streams
from jaxca._support import checks, user_code
from jaxca._support.doubles import DoubleWords
from jaxca._support.fields import set_declared
from jaxca.cells import Cells
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.spaces import MaskedGrid, Space
from jaxca.spaces.labels import Labels, replaced, split
from jaxca_kernels import random_planes, sampling, wide
from jaxca_kernels.strips import Strips
from jaxca_kernels.threefry import subkey, words

__all__ = [
    "Bernoulli",
    "ExactCount",
    "Fields",
    "FromFunction",
    "Given",
    "Initial",
    "SingleSeed",
    "Uniform",
]


class Initial(eqx.Module):
    """A way to draw the state at time 0."""

    __setattr__ = set_declared

    @property
    @abstractmethod
    def random(self) -> bool:
        """Whether realizations can start differently."""

    @abstractmethod
    def sample(self, keys: Array, space: Space, states: int) -> Cells:
        """One flat state."""

    @property
    def names(self) -> tuple[str, ...]:
        """What it sets: the state, and any fields."""
        return ("state",)

    @abstractmethod
    def describe(self) -> str: ...

    def on(self, space: Space) -> "Initial":
        """This start with any values that have labels put in the order of the space's sites."""
        return self

    def for_cell(self, blank: Cells) -> "Initial":
        """This start for a rule whose cells are like this one."""
        for name in self.names:
            cells.field(blank, name)
        return self

    def with_state_numbers(self, state_names: tuple[str, ...]) -> "Initial":
        """This start with numbers in place of any names of the rule's states."""
        return self

    def numbered(self, space: Space) -> "Initial":
        """This start for `space.numbered()`, with positions in place of labels."""
        return self

    def check_fits(self, space: Space, states: int) -> None:
        """Raise InputError if this start cannot be used on the space. A field has 0 `states`."""

    def probabilities(self, configurations: np.ndarray, space: Space, states: int) -> np.ndarray:
        """The probability of each row of an array that holds every flat state."""
        self._refuse_if_random()
        only = cells.state_of(self.sample(jnp.zeros((2, 2), jnp.uint32), space, states))
        return (configurations == np.asarray(only)).all(1).astype(float)

    def marginal(self, space: Space, states: int) -> np.ndarray | Array | None:
        """The probability of each state at any one site. None for a start that is one array."""
        self._refuse_if_random()
        return None

    def _refuse_if_random(self) -> None:
        if self.random:
            raise NotSupportedError(
                f"The distribution of the start {self.describe()} is not known, only its samples. "
                "Use an array, or a start from jaxca.initial."
            )

    def fingerprints(self, space: Space) -> tuple[user_code.Fingerprint, ...]:
        """A digest of each function of the user's that this start runs."""
        return ()

    def fault(self, keys: Array, space: Space) -> Array:
        """One of `faults`, if the arithmetic of such a function fails for these keys, or 0."""
        return jnp.int32(0)


class Bernoulli(Initial):
    """Each site is 1 with probability `p`, and else 0. A list gives each state's probability."""

    p: np.ndarray | Array

    def __init__(self, p: ArrayLike | Sequence[float] = 0.5) -> None:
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
        if p.ndim:
            drawn = sampling.choose(sampling.thresholds(list(p)), words(keys[0], 0, space.size))
        else:
            strips = Strips(space.shape)
            drawn = strips.unpack(random_planes.below(strips, keys[:1], jnp.uint32(0), self.limit))[
                0
            ]
        # A traced probability could not be checked, so a bad one gives an impossible state.
        return jnp.where(jnp.all((p >= 0) & (p <= 1)), drawn, -1)

    def probabilities(self, configurations: np.ndarray, space: Space, states: int) -> np.ndarray:
        return np.prod(self.of_each(states)[configurations], axis=1)

    def marginal(self, space: Space, states: int) -> np.ndarray | Array:
        return self.of_each(states)

    def of_each(self, states: int) -> np.ndarray | Array:
        """The probability of each state."""
        first, second = np.eye(2, states)
        each = self.p if self.p.ndim else (1 - self.p) * first + self.p * second
        return each / each.sum()

    @property
    def limit(self) -> Array:
        """The one probability, in units of 2^-31."""
        p = jnp.asarray(self.p, jnp.float32)
        return sampling.thresholds([p, 1 - p])[0]

    def check_fits(self, space: Space, states: int) -> None:
        self.check_states(states)

    def check_states(self, states: int) -> None:
        if states and self.p.ndim and len(self.p) != states:
            raise InputError(f"The start has {len(self.p)} probabilities for {states} states.")

    def describe(self) -> str:
        return f"Bernoulli({', '.join(map(checks.show, self.p.reshape(-1)))})"


class Uniform(Initial):
    """Each site takes any of the rule's states with equal probability."""

    random = True

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        high, low = (words(key, 0, space.size) for key in keys)
        return sampling.scale(high, low, states)[0]

    def probabilities(self, configurations: np.ndarray, space: Space, states: int) -> np.ndarray:
        return np.full(len(configurations), 1 / len(configurations))

    def marginal(self, space: Space, states: int) -> np.ndarray:
        return np.full(states, 1 / states)

    def describe(self) -> str:
        return "Uniform()"


class ExactCount(Initial):
    """Exactly `count` sites, picked uniformly, are 1. A list gives the counts of states 1, 2, …"""

    counts: np.ndarray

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

    def probabilities(self, configurations: np.ndarray, space: Space, states: int) -> np.ndarray:
        wanted = np.repeat(np.arange(len(self.counts)) + 1, self.counts)
        fits = (np.sort(configurations) == np.pad(wanted, (space.size - len(wanted), 0))).all(1)
        return fits / fits.sum()

    def marginal(self, space: Space, states: int) -> np.ndarray:
        counts = np.append(space.size - self.counts.sum(), self.counts)
        return np.pad(counts, (0, states - len(counts))) / space.size

    def check_fits(self, space: Space, states: int) -> None:
        _check_states(len(self.counts), states)
        if not checks.is_traced(self.counts) and (total := int(self.counts.sum())) > space.size:
            raise InputError(f"The start fills {total} sites, but the space has {space.size}.")

    def describe(self) -> str:
        return f"ExactCount({', '.join(map(checks.show, self.counts))})"


class SingleSeed(Initial):
    """One site, by default the middle one, is in `state`, and the rest are in `background`.

    Each is a number, or a name if the rule names its states. `at` gives the coordinates of a site
    on a grid, or the label of a node on a graph.
    """

    #: In a model these are always numbers.
    state: int | str = eqx.field(static=True)
    background: int | str = eqx.field(static=True)
    at: tuple[Hashable, ...] | None = eqx.field(static=True)
    random = False

    def __init__(self, state: int | str = 1, background: int | str = 0, at: object = None) -> None:
        self.state = _number_or_name("state", state)
        self.background = _number_or_name("background", background)
        self.at = None if at is None else _as_place(at)

    def with_state_numbers(self, state_names: tuple[str, ...]) -> Initial:
        state, background = (state_number(s, state_names) for s in (self.state, self.background))
        return replaced(self, state=state, background=background)

    def site(self, space: Space) -> int:
        """The flat index of the seed."""
        if self.at is None:
            return space.middle
        return space.site_at(self.at)

    def numbered(self, space: Space) -> Initial:
        if self.at is None:
            return self
        return SingleSeed(self.state, self.background, space.place_of(self.site(space)))

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        is_seed = jnp.arange(space.size) == self.site(space)
        return jnp.where(is_seed, int(self.state), int(self.background))

    def check_fits(self, space: Space, states: int) -> None:
        _check_states(max(int(self.state), int(self.background)), states)
        self.site(space)

    def describe(self) -> str:
        return f"SingleSeed(state={self.state}, background={self.background}, at={self.at})"


class Given(Initial):
    """Every realization starts from this array, or with this number at every site.

    A mapping, a pandas Series or a DataArray gives the value of each node under its label.
    """

    cells: Any
    labels: Labels | None = eqx.field(static=True)
    random = False

    def __init__(self, cells: object, field: str = "state") -> None:
        cells, self.labels = split(cells)
        if field == "state" and not checks.is_traced(cells):
            self.cells = checks.states("A state of the start", cells)
        else:
            self.cells = parameters.as_array(f"The start of {field}", cells)

    def on(self, space: Space) -> Initial:
        if self.labels is None:
            return replaced(self, cells=space.at_sites(self.cells))
        values, labels = space.in_site_order("The start", self.cells, self.labels)
        return replaced(self, cells=values, labels=labels)

    def numbered(self, space: Space) -> Initial:
        return replaced(self, labels=None)

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        return jnp.broadcast_to(self.cells, space.shape).reshape(-1)

    def check_fits(self, space: Space, states: int) -> None:
        _check_shape(self.cells.shape or space.shape, space)
        if states and not checks.is_traced(self.cells):
            _check_states(int(self.cells.max()), states)

    def describe(self) -> str:
        return f"Given({checks.show(self.cells)})"


class FromFunction(Initial):
    """`function(key, shape)` gives one start, drawing what it needs from the `jax.random` key."""

    function: Callable[[Array, tuple[int, ...]], ArrayLike] = eqx.field(static=True)
    #: Those of the vector field that it starts. It gives them along a last axis, or one a call.
    components: int | None = eqx.field(static=True, default=None)
    random = True

    def sample(self, keys: Array, space: Space, states: int) -> Array:
        def flat(values: Array) -> Array:
            values = space.at_sites(values)
            _check_shape(values.shape, space)
            return values.reshape(-1)

        drawn = jnp.asarray(self._evaluated(keys, space).result)
        if self.components is None:
            return flat(drawn)
        return jnp.stack([flat(drawn[..., number]) for number in range(self.components)], -1)

    def check_fits(self, space: Space, states: int) -> None:
        self.fingerprints(space)

    def fault(self, keys: Array, space: Space) -> Array:
        fault = self._evaluated(keys, space).fault
        return jnp.int32(0) if fault is None else fault

    def fingerprints(self, space: Space) -> tuple[user_code.Fingerprint, ...]:
        found = user_code.fingerprint(
            f"The start {self.describe()}",
            lambda keys: self.sample(keys, space, 0),
            np.zeros((2, 2), np.uint32),
            source=self.function,
        )
        return (found,)

    def describe(self) -> str:
        return f"{user_code.name_of(self.function)}(key, shape)"

    def _evaluated(self, keys: Array, space: Space) -> user_code.Checked:
        def draw(key: Array) -> Array:
            drawn = jnp.asarray(self.function(key, space.shape))
            if self.components is None or drawn.shape == (*space.shape, self.components):
                return drawn
            keys = jax.random.split(key, self.components)
            return jnp.stack([jnp.asarray(self.function(own, space.shape)) for own in keys], -1)

        what = f"The start {self.describe()}"
        return streams.with_jax_key(lambda key: user_code.call(what, draw, key), keys[0])


class Fields(Initial):
    """A start for "state" and for some fields, drawn independently. The rest are default.

    An array for a vector field has the components along its last axis. Any other start is drawn
    for each component on its own. A name such as traits_0 starts one component.
    """

    starts: dict[str, Initial]
    #: Which of the starts are of vector fields, with their components, and which of 64-bit ones.
    vectors: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)
    doubles: tuple[str, ...] = eqx.field(static=True)

    def __init__(self, starts: Mapping[str, object]) -> None:
        self.vectors = self.doubles = ()
        self.starts = {
            name: Given(start, name) if isinstance(start, Mapping) else resolve(start, name)
            for name, start in {"state": 0, **starts}.items()
        }
        for name, start in self.starts.items():
            if isinstance(start, Fields) or (name != "state" and isinstance(start, Uniform)):
                raise InputError(
                    f"{start.describe()} cannot start {name}. Give a function(key, shape)."
                )

    @property
    def random(self) -> bool:
        return any(start.random for start in self.starts.values())

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.starts)

    def on(self, space: Space) -> Initial:
        return replaced(self, starts={name: part.on(space) for name, part in self.starts.items()})

    def with_state_numbers(self, state_names: tuple[str, ...]) -> Initial:
        starts = {
            name: part.with_state_numbers(state_names if name == "state" else ())
            for name, part in self.starts.items()
        }
        return replaced(self, starts=starts)

    def numbered(self, space: Space) -> Initial:
        starts = {name: part.numbered(space) for name, part in self.starts.items()}
        for name in self.doubles:
            if isinstance(given := starts[name], Given) and not checks.is_traced(given):
                starts[name] = _GivenWords(DoubleWords.of(given.cells))
        return replaced(self, starts=starts)

    def for_cell(self, blank: Cells) -> Initial:
        starts: dict[str, Initial] = {}
        vectors = []
        for name, start in self.starts.items():
            components = cells.components(blank, name)
            if components and isinstance(start, Given):
                # The start of a single component prevails over that of its field.
                starts = _given_components(name, start, components) | starts
            elif isinstance(start, FromFunction):
                starts[name] = replaced(start, components=len(components) or None)
            else:
                starts[name] = start
                if components:
                    vectors.append((name, tuple(components)))
        doubles = tuple(sorted(name for name in starts if cells.is_double(blank, name)))
        starts = {"state": starts["state"]} | starts
        return replaced(self, starts=starts, vectors=tuple(sorted(vectors)), doubles=doubles)

    def sample(self, keys: Array, space: Space, states: int) -> cells.Cell:
        """The fields by name, before they are put in the form in which they are stored."""
        drawn, vectors = {}, dict(self.vectors)
        # In this order a component comes after its field, and replaces that part of it.
        for name, start in sorted(self.starts.items()):
            for column in vectors.get(name, [name]):
                drawn[column] = start.sample(_keys_of(column, keys), space, states)
        return cells.Cell(drawn)

    def fault(self, keys: Array, space: Space) -> Array:
        each = [start.fault(_keys_of(name, keys), space) for name, start in self.starts.items()]
        return jnp.min(jnp.stack(each))

    def probabilities(self, configurations: np.ndarray, space: Space, states: int) -> np.ndarray:
        return self.starts["state"].probabilities(configurations, space, states)

    def marginal(self, space: Space, states: int) -> np.ndarray | Array | None:
        return self.starts["state"].marginal(space, states)

    def check_fits(self, space: Space, states: int) -> None:
        for name, start in self.starts.items():
            start.check_fits(space, states if name == "state" else 0)

    def fingerprints(self, space: Space) -> tuple[user_code.Fingerprint, ...]:
        return tuple(item for start in self.starts.values() for item in start.fingerprints(space))

    def describe(self) -> str:
        return ", ".join(f"{name} {start.describe()}" for name, start in self.starts.items())


class _GivenWords(Initial):
    """A `Given` for a 64-bit field, in the form in which all its digits get into compiled code."""

    words: DoubleWords
    random = False

    def sample(self, keys: Array, space: Space, states: int) -> Any:
        return DoubleWords(
            *(jnp.broadcast_to(word, space.shape).reshape(-1) for word in self.words)
        )

    def describe(self) -> str:
        return f"Given({', '.join(map(checks.show, self.words))})"


def _given_components(name: str, start: Given, components: list[str]) -> dict[str, Initial]:
    values = start.cells
    if values.ndim and (values.shape[-1] != len(components) or (start.labels and values.ndim < 2)):
        raise InputError(
            f"The start of {name} has shape {values.shape}, but its last axis must be for the "
            f"field's {len(components)} components."
        )
    return {
        column: replaced(start, cells=values[..., number] if values.ndim else values)
        for number, column in enumerate(components)
    }


def _keys_of(name: str, keys: Array) -> Array:
    # Keys go by name, so that adding a field leaves the others' draws as they were.
    return keys if name == "state" else subkey(keys, np.uint32(zlib.crc32(name.encode())), 0)


def resolve(start: object, field: str = "state") -> Initial:
    """An Initial from itself, a function, an array or a mapping of these."""
    if isinstance(start, Initial):
        return start
    if isinstance(start, Mapping | cells.Cell):
        return Fields(start if isinstance(start, Mapping) else cells.columns(start))
    if isinstance(start, type):
        raise InputError(f"The start is a class. Call it: {start.__name__}(...).")
    return FromFunction(start) if callable(start) else Given(start, field)


def state_number(state: int | str, state_names: tuple[str, ...]) -> int:
    """The number of a state that is given by its number or by its name."""
    if not isinstance(state, str):
        return state
    if not state_names:
        raise InputError(f"The start has {state!r} for a value that has no names. Give its number.")
    if state in state_names:
        return state_names.index(state)
    return state_names.index(choice("state", state, state_names))


def _number_or_name(what: str, state: int | str) -> int | str:
    return str(state) if isinstance(state, str) else checks.whole(what, state)


def _as_place(at: Any) -> tuple[Hashable, ...]:
    """Coordinates or a label as a tuple of plain Python values."""
    if hasattr(at, "shape"):
        at = np.ravel(at).tolist()
        at = at[0] if len(at) == 1 else at
    parts = at if isinstance(at, list | tuple) else [at]
    plain = (part.item() if getattr(part, "shape", None) == () else part for part in parts)
    return tuple(int(p) if isinstance(p, float) and p.is_integer() else p for p in plain)


def _check_shape(shape: tuple[int, ...], space: Space) -> None:
    if shape != space.shape and isinstance(space, MaskedGrid):
        space.per_site("The start", np.broadcast_to(0, shape))
    if shape != space.shape:
        raise InputError(f"The start has shape {shape}, but the space has shape {space.shape}.")


def _check_states(highest: int, states: int) -> None:
    if states and highest >= states:
        raise InputError(f"The start has the state {highest}, but the rule has 0 to {states - 1}.")
