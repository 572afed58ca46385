"""A rule's own random numbers.

Each event has a key of two words. Draw n of the rule takes the Threefry block (n, i) of that key
for its entry i, so a draw depends on the event and on its place in the rule's code alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jax.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks, user_code
from jaxca.errors import InputError, NotSupportedError
from jaxca_kernels import sampling, wide
from jaxca_kernels.threefry import WORD_ROUNDS, threefry
from jaxca_kernels.wide import Wide

Size: TypeAlias = int | tuple[int, ...] | None
Shape: TypeAlias = tuple[int, ...]


class Stream:
    """The draws of one piece of a rule: its body, a visit to one neighbour, or a pair function."""

    def __init__(self, key: Callable[[], Wide]) -> None:
        self._key = key
        self._trace = get_opaque_trace_state()
        self.draws = 0

    def take(self) -> int:
        """The number of the next draw."""
        if get_opaque_trace_state() != self._trace:
            raise NotSupportedError(
                "The rule draws from rng inside a loop, a branch, vmap or jit of JAX. Such code is "
                "traced once, so its passes would share one draw. Draw beforehand, with size= if "
                "you need many numbers. A Python loop and neighbors.fold may draw."
            )
        self.draws += 1
        return self.draws - 1

    def block(self, number: int, index: ArrayLike) -> Wide:
        with user_code.trusted_scope():
            return threefry(jnp.stack(self._key()), np.uint32(number), index, WORD_ROUNDS)

    def child(self, number: int, index: ArrayLike) -> "Stream":
        return Stream(lambda: self.block(number, index))


class Generator:
    """The `rng` of `def rule(cell, neighbors, rng)`. Its methods follow those of NumPy's.

    Parameters may be traced, and may be arrays. With impossible ones a real draw is NaN, and any
    other draw stops the run with an error if its value is used.
    """

    def __init__(self, key: Wide) -> None:
        self.stream = Stream(lambda: key)

    @contextmanager
    def drawing_from(self, stream: Stream) -> Iterator[None]:
        outer, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = outer

    def words(self, shape: Shape = ()) -> Wide:
        """Two random words for each entry of an array."""
        entries = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
        return self.stream.block(self.stream.take(), entries)

    def random(self, size: Size = None) -> Array:
        """Uniform on [0, 1), with 24 random bits."""
        word, _ = self.words(_shape(size))
        with user_code.trusted_scope():
            return sampling.uniform(word)

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> Array:
        return _real(low) + (_real(high) - _real(low)) * self.random(_shape(size, low, high))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """With the mean `scale`."""
        words = self.words(_shape(size, scale))
        with user_code.trusted_scope():
            wait = sampling.exponential(*words)
        return _real(scale) * wait + _nan_unless("exponential", "scale >= 0", scale >= 0)  # type: ignore[operator]

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """With the mean `loc` and the standard deviation `scale`, by the Box-Muller transform."""
        first, second = self.words(_shape(size, loc, scale))
        with user_code.trusted_scope():
            radius = jnp.sqrt(2 * sampling.exponential(first, second << 24))
            standard = radius * jnp.cos(np.float32(2 * math.pi) * sampling.uniform(second))
        value = _real(loc) + _real(scale) * standard
        return value + _nan_unless("normal", "scale >= 0", scale >= 0)  # type: ignore[operator]

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> Array:
        """`mean` and `sigma` are those of its logarithm."""
        return jnp.exp(self.normal(mean, sigma, size))

    def weibull(self, a: ArrayLike, size: Size = None) -> Array:
        """With the shape `a` and the scale 1."""
        value = self.exponential(size=_shape(size, a)) ** (1 / _real(a))
        return value + _nan_unless("weibull", "a > 0", a > 0)  # type: ignore[operator]

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> Array:
        """With the mean `shape` times `scale`."""
        valid = (shape > 0) & (shape < math.inf) & (scale >= 0)  # type: ignore[operator]
        value = self._from_jax(jax.random.gamma, _shape(size, shape, scale), valid, shape)
        return _real(scale) * value + _nan_unless("gamma", "shape > 0 and scale >= 0", valid)

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None) -> Array:
        valid = (a > 0) & (b > 0) & (a < math.inf) & (b < math.inf)  # type: ignore[operator]
        value = self._from_jax(jax.random.beta, _shape(size, a, b), valid, a, b)
        return value + _nan_unless("beta", "a > 0 and b > 0", valid)

    def bernoulli(self, p: ArrayLike = 0.5, size: Size = None) -> Array:
        """True with probability `p`."""
        word, _ = self.words(_shape(size, p))
        with user_code.trusted_scope():
            value = word >> 1 < sampling.thresholds([_real(p), 1 - _real(p)])[0]
        return _faulty_unless("bernoulli", "0 <= p <= 1", (p >= 0) & (p <= 1), value)  # type: ignore[operator]

    def integers(self, low: ArrayLike, high: ArrayLike | None = None, size: Size = None) -> Array:
        """Uniform from `low` up to but not including `high`. One number alone is `high`."""
        low, high = (0, low) if high is None else (low, high)
        if not all(jnp.issubdtype(jnp.result_type(end), jnp.integer) for end in (low, high)):
            raise InputError("rng.integers takes whole numbers. For real ones use rng.uniform.")
        first, second = self.words(_shape(size, low, high))
        with user_code.trusted_scope():
            start, stop = (jnp.asarray(end, jnp.int32).astype(jnp.uint32) for end in (low, high))
            # With 64 random bits even the widest range is even to one part in 2^32.
            whole, fraction = wide.multiply(first, stop - start)
            carried = fraction + wide.multiply(second, stop - start)[0]
            value = (start + whole + (carried < fraction).astype(jnp.uint32)).astype(jnp.int32)
        return _faulty_unless("integers", "low < high", low < high, value)  # type: ignore[operator]

    def choice(
        self,
        a: int | ArrayLike | Sequence[ArrayLike],
        size: Size = None,
        p: ArrayLike | Sequence[ArrayLike] | None = None,
    ) -> Array:
        """An entry of `a`, or a number under it: uniformly, or with the probabilities `p`."""
        values = jnp.arange(a, dtype=jnp.int32) if isinstance(a, int) else jnp.asarray(a)
        if not values.ndim or not len(values) or (p is not None and len(p) != len(values)):  # type: ignore[arg-type]
            raise InputError(
                "rng.choice takes a list of values or a constant number of them, and as p one "
                "probability for each."
            )
        if p is None:
            return values[self.integers(len(values), size=size)]
        word, _ = self.words(_shape(size))
        shares = jnp.asarray(p, jnp.float32)
        with user_code.trusted_scope():
            index = sampling.choose(sampling.thresholds(list(shares)), word)
        valid = (shares.min() >= 0) & (jnp.abs(shares.sum() - 1) <= 1e-4)
        return values[_faulty_unless("choice", "probabilities that add up to 1", valid, index)]

    def geometric(self, p: ArrayLike, size: Size = None) -> Array:
        """The number of trials up to and including the first success."""
        failures = self.exponential(size=_shape(size, p)) / -jnp.log1p(-_real(p))
        value = jnp.floor(failures).astype(jnp.int32) + 1
        return _faulty_unless("geometric", "0 < p <= 1", (p > 0) & (p <= 1), value)  # type: ignore[operator]

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None) -> Array:
        valid = (lam >= 0) & (lam <= _LARGEST_COUNT)  # type: ignore[operator]
        value = self._from_jax(jax.random.poisson, _shape(size, lam), valid, lam)
        return _faulty_unless("poisson", f"0 <= lam <= {_LARGEST_COUNT}", valid, value)

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> Array:
        valid = (n >= 0) & (n <= _LARGEST_COUNT) & (p >= 0) & (p <= 1)  # type: ignore[operator]
        value = self._from_jax(jax.random.binomial, _shape(size, n, p), valid, n, p)
        needs = f"0 <= n <= {_LARGEST_COUNT} and 0 <= p <= 1"
        return _faulty_unless("binomial", needs, valid, value.astype(jnp.int32))

    def _from_jax(
        self, sampler: Callable[..., Array], shape: Shape, valid: ArrayLike, *parameters: ArrayLike
    ) -> Array:
        """One of JAX's rejection samplers, with a draw as its key."""
        key = self.words()
        with user_code.trusted_scope(), streams.fixed_settings():
            # With impossible parameters a sampler may never accept.
            safe = [jnp.where(valid, _real(parameter), 1) for parameter in parameters]
            return streams.with_jax_key(sampler, jnp.stack(key), *safe, shape=shape)


# JAX tests a candidate in single precision, which distorts the distribution of larger counts.
_LARGEST_COUNT = 10_000


def _real(number: ArrayLike) -> Array:
    return jnp.asarray(number, jnp.float32)


def _shape(size: Size, *parameters: ArrayLike) -> Shape:
    if size is None:
        return jnp.broadcast_shapes(*map(jnp.shape, parameters))
    if checks.is_traced(size):
        raise InputError("The size of a draw must be constant, and a rule's parameters are not.")
    sides = size if isinstance(size, tuple) else (size,)
    shape = tuple(checks.whole("The size of a draw", side) for side in sides)
    if jnp.broadcast_shapes(shape, *map(jnp.shape, parameters)) != shape:
        raise InputError(f"The parameters of a draw of size {size} have more entries than that.")
    return shape


def _nan_unless(name: str, needs: str, valid: ArrayLike) -> Array:
    """0 where the parameters are valid. Constant ones are refused at once."""
    if not checks.is_traced(valid) and not np.all(valid):
        raise InputError(f"rng.{name} needs {needs}.")
    return jnp.where(valid, np.float32(0), np.float32("nan"))


def _faulty_unless(name: str, needs: str, valid: ArrayLike, value: Array) -> Array:
    # A whole number made of NaN has a fault, which follows the value for as long as that is used.
    sound = _nan_unless(name, needs, valid).astype(jnp.int32) == 0
    return jnp.where(sound, value, jnp.zeros_like(value))
