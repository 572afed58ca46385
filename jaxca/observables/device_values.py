"""The finished value of any observable inside compiled code, for a time mean or a condition."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.typing import ArrayLike

from jaxca import cells
from jaxca._support import faults
from jaxca._support.clock import Clock
from jaxca.errors import RunError
from jaxca.observables import samples
from jaxca.observables.base import Frame, Observable, Sample, WithFault
from jaxca.spaces import Space
from jaxca.transitions.transition import Transition
from jaxca_kernels.double_float import DoubleFloat

# Beside the codes of `faults`, which are negative.
_RAISED_ON_THE_HOST = 1
# An exception cannot pass through compiled code, so it waits here under its observable's name.
_errors: dict[str, Exception] = {}


class Reading(NamedTuple):
    value: DoubleFloat
    #: Not 0 if working it out went wrong.
    fault: Array


class DeviceValue(eqx.Module):
    """For an observable with no `device_value`, the host is called to finish each measurement."""

    observable: Observable
    name: str = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True)
    calls_host: bool = eqx.field(static=True)
    #: The time units in a step, which only the host needs.
    period: np.float32

    def __init__(self, name: str, observable: Observable, transition: Transition) -> None:
        self.name, self.observable = name, observable

        def traced() -> tuple[object, object]:
            state, running = samples.blank_cells(transition), None
            if observable.accumulator is not None:
                running = observable.accumulator.start(
                    cells.as_type(state, jnp.int32), transition.space
                )
            sample = samples.sample_of(transition, state, jnp.int32(0))
            sample = sample._replace(running_value=running)
            value = observable.device_value(sample)
            return value, observable.measure(sample) if value is None else None

        value, measured = jax.eval_shape(traced)
        self.calls_host, self.period = value is None, np.float32(1)
        if value is None:
            none = jax.tree.map(lambda leaf: np.zeros((0, 1, *leaf.shape), leaf.dtype), measured)
            finished = observable.finish(none, Frame(transition.space, np.ones((1, 1)), 1.0))
            value = ShapeDtypeStruct(finished.shape[2:], np.dtype(finished.dtype))
        elif isinstance(value, WithFault):
            value = value.value
        self.shape, self.dtype = value.shape, value.dtype

    def timed(self, clock: Callable[[], Clock]) -> "DeviceValue":
        period = np.float32(float(clock().period)) if self.calls_host else self.period
        parts = self.observable.with_clock(self.name, clock), period
        return eqx.tree_at(lambda own: (own.observable, own.period), self, parts)

    @property
    def is_rounded(self) -> bool:
        """Whether the value may differ from a record's by the rounding of 32 bits."""
        return not self.calls_host and self.dtype.kind == "f"

    def read(self, sample: Sample) -> Reading:
        if not self.calls_host:
            value = self.observable.device_value(sample)
            value, fault = value if isinstance(value, WithFault) else (value, jnp.int32(0))
            return Reading(DoubleFloat.of(jnp.asarray(value)), fault)
        return self._from_host(sample)

    def check(self, fault: np.ndarray) -> None:
        """Raise the error behind any of these faults."""
        what = f"The observable {self.name}"
        if np.any(fault < 0):
            raise RunError(faults.arithmetic_message(int(fault.min()), what))
        if np.any(fault):
            raise _errors.get(self.name) or RunError(f"{what} raised an error.")

    def _from_host(self, sample: Sample) -> Reading:
        shared, structure = eqx.partition((self, sample.space), eqx.is_array)

        def on_host(shared: object, step: ArrayLike, measured: object) -> Reading:
            own, space = eqx.combine(jax.tree.map(np.asarray, shared), structure)
            return own._finished(space, int(np.asarray(step)), jax.tree.map(np.asarray, measured))

        def call(runs: int, *arguments: object) -> Reading:
            part = ShapeDtypeStruct((runs, *self.shape), np.float32)
            shapes = Reading(DoubleFloat(part, part), ShapeDtypeStruct((runs,), np.int32))  # type: ignore[arg-type]
            return jax.pure_callback(on_host, shapes, *arguments, vmap_method="sequential")

        @jax.custom_batching.custom_vmap
        def of_one_run(shared: object, step: Array, measured: object) -> Reading:
            found = call(1, shared, step, jax.tree.map(lambda leaf: leaf[None], measured))
            return jax.tree.map(lambda leaf: leaf[0], found)

        @of_one_run.def_vmap
        def of_all_runs(
            runs: int, batched: list, shared: object, step: Array, measured: object
        ) -> tuple[Reading, object]:
            # One call for a batch, whose runs have the space and the step in common.
            def spread(has_runs: bool, leaf: Array) -> Array:
                return leaf if has_runs else jnp.broadcast_to(leaf, (runs, *leaf.shape))

            found = call(runs, shared, step, jax.tree.map(spread, batched[2], measured))
            return found, jax.tree.map(lambda _: True, found)

        return of_one_run(shared, sample.step, self.observable.measure(sample))

    def _finished(self, space: Space, step: int, measured: object) -> Reading:
        """On the host, from measurements along the runs."""
        runs, period = len(jax.tree.leaves(measured)[0]), float(self.period)
        frame = Frame(space, np.full((1, 1), step * period), period)
        fault = np.zeros(runs, np.int32)
        try:
            values = self.observable.finish(jax.tree.map(lambda x: x[None], measured), frame)[0]
        except Exception as error:
            _errors[self.name] = error
            values, fault = np.zeros((runs, *self.shape)), fault + _RAISED_ON_THE_HOST
        return Reading(DoubleFloat.from_host(values), fault)  # type: ignore[arg-type]
