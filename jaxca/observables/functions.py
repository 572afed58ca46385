"""Observables that the user writes as a function of the state, or as a method of a rule."""

from abc import abstractmethod
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxca import cells, parameters
from jaxca._support import doubles, faults, user_code
from jaxca._support.doubles import DoubleWords
from jaxca._support.user_code import Fingerprint
from jaxca.cells import Cells
from jaxca.errors import RunError
from jaxca.model import Model
from jaxca.observables.base import Frame, Observable, RelaxedSample, Sample, WithFault, in_64_bits
from jaxca.rules import Rule
from jaxca_kernels.wide import Wide


class UserDefined(Observable):
    """A function of an int32 array in the shape of the space, or of a Cell of such arrays.

    Its whole numbers have 64 bits wherever they might need them.
    """

    name: eqx.AbstractVar[str]

    @abstractmethod
    def apply(self, rule: Rule | None, state: Cells) -> ArrayLike: ...

    def measure(self, sample: Sample) -> tuple[Array | Wide, Array]:
        return self._evaluated(sample.rule, sample.states, sample.shaped())

    def finish(
        self, measured: tuple[np.ndarray | tuple[np.ndarray, np.ndarray], np.ndarray], frame: Frame
    ) -> np.ndarray:
        values, fault = measured
        if np.any(fault):
            raise RunError(faults.arithmetic_message(int(fault.min()), self._what))
        if isinstance(values, DoubleWords):
            return values.joined()
        if isinstance(values, tuple):
            high, low = values
            return high.astype(np.int64) << 32 | low
        return in_64_bits(values)

    def device_value(self, sample: Sample) -> WithFault:
        values, fault = self.measure(sample)
        if isinstance(values, DoubleWords):
            values = values.rounded()
        elif isinstance(values, tuple):
            high, low = values
            # With the low word signed, a small negative number is no difference of large ones.
            signed = low.astype(jnp.int32)
            values = (high + (signed < 0)).astype(jnp.float32) * 2.0**32 + signed
        return WithFault(values, fault)

    def bounds(self, model: Model) -> tuple[float, float]:
        return (0, 1) if self._abstract_value(model).dtype == bool else (-np.inf, np.inf)

    def shape(self, model: Model) -> tuple[int, ...]:
        return self._abstract_value(model).shape

    def _abstract_value(self, model: Model) -> jax.ShapeDtypeStruct:
        rule = parameters.flattened(model.rule)
        with user_code.present_code(), doubles.precision(cells.has_doubles(model.blank)):
            return jax.eval_shape(lambda s: jnp.asarray(self.apply(rule, s)), _example(model))

    @property
    def _what(self) -> str:
        return f"The observable {self.name}"

    def _evaluated(
        self, rule: Rule | None, states: int, state: Cells
    ) -> tuple[Array | Wide, Array]:
        def function() -> Array:
            bounded = user_code.in_range(cells.state_of(state), 0, states - 1)
            return jnp.asarray(self.apply(rule, cells.with_state(state, bounded)))

        is_double = cells.has_doubles(state)
        with doubles.precision(is_double):
            values, fault = user_code.call(self._what, function, wide=True)
        if is_double and values.dtype == np.float64:
            values = DoubleWords.of(values)
        elif values.dtype == np.int64:
            # Outside JAX's 64-bit mode, they can leave compiled code only as two words.
            with jax.enable_x64(True):
                values = (values >> 32).astype(jnp.int32), values.astype(jnp.uint32)
        return values, jnp.int32(0) if fault is None else fault

    def _fingerprint(self, model: Model, rule: Rule | None, source: object) -> Fingerprint:
        arrays, rest = eqx.partition(parameters.flattened(rule), eqx.is_array)
        states = model.rule.states

        def evaluated(arrays: Rule | None, state: Cells) -> tuple[Array | Wide, Array]:
            return self._evaluated(eqx.combine(arrays, rest), states, state)

        shapes = user_code.shapes_of(arrays)
        return user_code.fingerprint(self._what, evaluated, shapes, _example(model), source=source)


class OfRule(UserDefined):
    """A method of the rule."""

    name: str = eqx.field(static=True)
    fingerprint: Fingerprint = eqx.field(static=True)
    built_in: bool = eqx.field(static=True)
    reads_rule = True

    def __init__(self, name: str, model: Model) -> None:
        self.name = name
        self.built_in = model.rule.built_in
        self.fingerprint = self._fingerprint(model, model.rule, getattr(model.rule, name))

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return () if self.built_in else (self.fingerprint,)

    def apply(self, rule: Rule | None, state: Cells) -> ArrayLike:
        return getattr(rule, self.name)(state)


class Function(UserDefined):
    name: str = eqx.field(static=True)
    function: Callable[[Cells], ArrayLike] = eqx.field(static=True)
    fingerprint: Fingerprint = eqx.field(static=True)

    def __init__(self, name: str, function: Callable[[Cells], ArrayLike], model: Model) -> None:
        self.name = name
        self.function = function
        self.fingerprint = self._fingerprint(model, None, function)

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return (self.fingerprint,)

    def apply(self, rule: Rule | None, state: Cells) -> ArrayLike:
        return self.function(state)

    def relaxed(self, sample: RelaxedSample) -> Array:
        shaped = cells.reshape(sample.cells, *sample.space.shape)
        return user_code.call(
            self._what, lambda: jnp.asarray(self.function(shaped), jnp.float32), wide=True
        ).result


def _example(model: Model) -> Cells:
    return jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(model.space.shape, leaf.dtype),
        cells.as_type(model.blank, jnp.int32),
    )
