"""Observables that NumPy and SciPy work out from whole states, the user's functions among them."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from operator import itemgetter

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, DTypeLike

from jaxca import cells
from jaxca._support import checks, user_code
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells
from jaxca.errors import InputError, RunError, first_line
from jaxca.model import Model
from jaxca.observables.base import Frame, Observable, Sample
from jaxca.observables.options import WithOptions
from jaxca.observables.subclasses import host_code
from jaxca.spaces import Space
from jaxca.spaces.labels import replaced

# States are taken so many sites at a time. That shares the cost of a call among small states, and
# bounds the working memory however many records there are.
_SITES_AT_A_TIME = 2**18


class FinishedOnHost(WithOptions):
    """The device only hands over an array for each site."""

    @abstractmethod
    def sites(self, sample: Sample) -> Cells:
        """What the host needs to know of each site."""

    @abstractmethod
    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        """The shape and the type of one value."""

    @abstractmethod
    def evaluator(self, space: Space) -> Callable[..., np.ndarray]:
        """The function from some results of `sites`, along a first axis, to their values."""

    def measure(self, sample: Sample) -> tuple[Cells, Array]:
        # A comparison skips records by leaving them 0, and the host must spend no time on those.
        return self.sites(sample), jnp.asarray(True)

    def finish(self, measured: tuple[Cells, np.ndarray], frame: Frame) -> np.ndarray:
        sites, taken = measured
        shape, dtype = self.template(frame.space)
        values = np.zeros((*taken.shape, *shape), dtype)
        records, runs = np.nonzero(taken)
        if len(records):
            evaluate = self.evaluator(frame.space)
            count = max(_SITES_AT_A_TIME // frame.space.size, 1)
            for first in range(0, len(records), count):
                chosen = records[first : first + count], runs[first : first + count]
                values[chosen] = evaluate(jax.tree.map(itemgetter(chosen), sites))
        return values


class OnHost(FinishedOnHost):
    """A function of one state that is written with NumPy, SciPy or plain Python.

    It gets a NumPy array in the shape of the space, or a Cell of such arrays, and returns a number
    or an array that has the same shape every time. `axes` gives a name and coordinates to each axis
    of that array. `limits` are the least and the most that a value can be.
    """

    function: Callable[..., ArrayLike] = eqx.field(static=True)
    coordinates: tuple[tuple[str, tuple[object, ...]], ...] = eqx.field(static=True)
    stated_limits: tuple[float, float] | None = eqx.field(static=True)
    #: These are known once the function has been tried in a model.
    what: str = eqx.field(static=True)
    trial: jax.ShapeDtypeStruct | None = eqx.field(static=True)
    digests: tuple[Fingerprint, ...] = eqx.field(static=True)

    def __init__(
        self,
        function: Callable[..., ArrayLike],
        *,
        axes: Mapping[str, ArrayLike] | None = None,
        limits: tuple[float, float] | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"OnHost takes a function of the state, not {function!r}.")
        if not isinstance(axes or {}, Mapping) or any(
            np.ndim(x) != 1 for x in (axes or {}).values()
        ):
            raise InputError("axes maps each name to its coordinates, as in {'r': [1, 2, 3]}.")
        self.function = function
        self.coordinates = tuple(
            (n, tuple(np.asarray(x).tolist())) for n, x in (axes or {}).items()
        )
        self.stated_limits = None if limits is None else _checked_limits(limits)
        self.what = f"The observable {user_code.name_of(function)}"
        self.trial = None
        self.digests = ()

    def in_model(self, name: str, model: Model) -> Observable:
        what = f"The observable {name}"
        with user_code.explained(f"{what}, tried on a random state,"), np.errstate(all="ignore"):
            value = as_numbers(what, self.function(_random_state(model)))
        lengths = {axis: len(labels) for axis, labels in self.coordinates}
        if lengths and tuple(lengths.values()) != value.shape:
            raise InputError(
                f"{what} has values of shape {value.shape}, but axes of the lengths {lengths}."
            )
        # A function may well give the whole number 0 in one state and a fraction in the next.
        dtype = np.dtype(bool if value.dtype == bool else float)
        trial = jax.ShapeDtypeStruct(value.shape, dtype)
        digest = user_code.fingerprint(what, self.code, source=self.function)
        digest.is_compiled = False
        return replaced(self, what=what, trial=trial, digests=(digest,))

    def code(self) -> list[str]:
        """For a digest: the function's code, the constants that it reads now, and the axes."""
        library = getattr(self.function, "func", self.function)
        return [
            user_code.name_of(library),
            repr(self.coordinates),
            *host_code(OnHost(self.function)),
        ]

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return self.digests

    @property
    def limits(self) -> tuple[float, float] | None:
        return self.stated_limits

    def bounds(self, model: Model) -> tuple[float, float]:
        return (0, 1) if self.template(model.space)[1] == np.bool_ else super().bounds(model)

    def axes(self, model: Model) -> dict[str, np.ndarray]:
        return {axis: np.array(labels) for axis, labels in self.coordinates}

    def shape(self, model: Model) -> tuple[int, ...]:
        return self.template(model.space)[0]

    def sites(self, sample: Sample) -> Cells:
        return sample.cells

    def template(self, space: Space) -> tuple[tuple[int, ...], DTypeLike]:
        assert self.trial is not None, "names.resolve has not seen this"
        return self.trial.shape, self.trial.dtype

    def evaluator(self, space: Space) -> Callable[[Cells], np.ndarray]:
        def evaluate(states: Cells) -> np.ndarray:
            shaped = jax.tree.map(lambda leaf: _widened(leaf).reshape(-1, *space.shape), states)
            runs = range(len(cells.state_of(states)))
            return np.stack([self._of(jax.tree.map(itemgetter(n), shaped), space) for n in runs])

        return evaluate

    def _of(self, state: Cells, space: Space) -> np.ndarray:
        try:
            given = self.function(state)
        except Exception as error:
            raise RunError(f"{self.what} failed with {first_line(error)}") from error
        value, (shape, dtype) = as_numbers(self.what, given), self.template(space)
        if value.shape != shape:
            raise RunError(
                f"{self.what} gave an array of shape {shape} for one state, and of shape "
                f"{value.shape} for another. Give it one length, as np.bincount(..., minlength=) "
                "does."
            )
        if dtype == np.bool_ and value.dtype != bool:
            raise RunError(
                f"{self.what} gave a truth value for one state, and a number for another."
            )
        return value


def _checked_limits(limits: object) -> tuple[float, float]:
    ends = checks.numbers("limits", limits)
    if ends.shape != (2,) or ends[0] >= ends[1]:
        raise InputError(f"limits are the least and the most, as in (0, 1), not {limits!r}.")
    return float(ends[0]), float(ends[1])


def as_numbers(what: str, given: object) -> np.ndarray:
    """A copy, since the function may give the same array each time with other values in it."""
    try:
        value = np.array(given)
    except ValueError:
        value = np.array(None)
    if value.dtype.kind not in "biuf":
        raise InputError(
            f"{what} must give a real number, a truth value or one array of them, not "
            f"{'a complex number' if value.dtype.kind == 'c' else 'a ' + type(given).__name__}."
        )
    return value


def _widened(values: np.ndarray) -> np.ndarray:
    """A copy in 64 bits, in which the function's arithmetic does not overflow."""
    return values.astype(float if values.dtype.kind == "f" else np.int64)


def _random_state(model: Model) -> Cells:
    """A state to learn the shape of a value from. An empty one would trip many a function."""
    shape = model.space.shape
    state = np.random.default_rng(0).integers(min(model.rule.states, 256), size=shape)
    blank = jax.tree.map(lambda leaf: _widened(np.full(shape, leaf)), model.blank)
    return cells.with_state(blank, state)
