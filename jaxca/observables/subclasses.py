"""Observables whose class is the user's. Their code is checked, and known by a digest."""

import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import ArrayLike

from jaxca import cells, parameters
from jaxca._support import faults, user_code
from jaxca._support.user_code import Fingerprint
from jaxca._support.user_code.references import References
from jaxca.cells import Cells
from jaxca.errors import InputError, RunError
from jaxca.model import Model
from jaxca.observables.base import Accumulator, Frame, Observable, Sample, WithFault, in_64_bits
from jaxca.observables.events import EventLog, Events, Moment
from jaxca.observables.running import events_for
from jaxca.rules import Rule
from jaxca.spaces import Neighbors, Space
from jaxca.transitions import lattice
from jaxca.transitions.transition import Transition

Result = TypeVar("Result")


def _checked(what: str, function: Callable[[], object], earlier: Array | int = 0) -> WithFault:
    def with_firm_types() -> object:
        # A weakly typed number could change its type from one pass of a loop to the next.
        return jax.tree.map(lambda x: lax.convert_element_type(x, jnp.result_type(x)), function())

    value, fault = user_code.call(what, with_firm_types)
    return WithFault(value, jnp.int32(earlier if fault is None else jnp.minimum(earlier, fault)))


class CheckedAccumulator(Accumulator):
    inner: Accumulator
    what: str = eqx.field(static=True)
    holds_reals: bool = eqx.field(static=True)

    @property
    def needs_times(self) -> bool:
        return self.inner.needs_times

    @property
    def needs_opportunities(self) -> bool:
        return self.inner.needs_opportunities

    @property
    def needs_moves(self) -> bool:
        return self.inner.needs_moves

    @property
    def needs_one_device(self) -> bool:
        return self.holds_reals or self.inner.needs_one_device

    @property
    def capacity(self) -> float:
        return self.inner.capacity

    def start(self, initial: Cells, space: Space) -> WithFault:
        return _checked(self.what, lambda: self.inner.start(initial, space))

    def update(self, value: WithFault, events: Events) -> WithFault:
        def updated() -> object:
            return self._like(value.value, self.inner.update(value.value, events))

        return _checked(self.what, updated, value.fault)

    def _like(self, old: object, new: object) -> object:
        """The new value in the types of the old, which JAX's 64-bit mode may have widened."""

        def outline(value: object) -> object:
            return jax.tree.map(lambda x: f"{_kind(x)} of shape {jnp.shape(x)}", value)

        if outline(old) != outline(new):
            raise InputError(
                f"{self.what} starts with {outline(old)}, but its update gives {outline(new)}. "
                "A running value must keep its shapes and types."
            )
        return jax.tree.map(lambda was, now: jnp.asarray(now).astype(was.dtype), old, new)


class CheckedObservable(Observable):
    """Stands for an observable of the user's class in one model."""

    inner: Observable
    what: str = eqx.field(static=True)
    holds_reals: bool = eqx.field(static=True)
    saw_rule: bool = eqx.field(static=True)
    #: The shape and the type of one finished value.
    template: jax.ShapeDtypeStruct = eqx.field(static=True)
    fingerprint: Fingerprint = eqx.field(static=True)

    def __init__(self, name: str, inner: Observable, model: Model) -> None:
        self.inner = inner
        self.what = f"The observable {name}"
        trial = _Trial(self.what, inner, model)
        self.fingerprint = user_code.fingerprint(
            self.what, trial.run, trial.inputs, source=_methods(inner)
        )
        trial.check_ignores_padding()
        self.holds_reals = trial.holds_reals
        self.saw_rule = trial.saw_rule
        self.template = trial.template()

    @property
    def accumulator(self) -> Accumulator | None:
        inner = self.inner.accumulator
        return None if inner is None else CheckedAccumulator(inner, self.what, self.holds_reals)

    def measure(self, sample: Sample) -> WithFault:
        return _measured(self.what, self.inner, sample)

    def finish(self, measured: WithFault, frame: Frame) -> np.ndarray:
        if not measured.fault.size:
            return np.zeros((*measured.fault.shape, *self.template.shape), self.template.dtype)
        if np.any(measured.fault):
            raise RunError(faults.arithmetic_message(int(measured.fault.min()), self.what))
        return _finished(self.what, self.inner, measured.value, frame)

    def device_value(self, sample: Sample) -> WithFault | None:
        return self.measure(sample) if type(self.inner).finish is Observable.finish else None

    def axes(self, model: Model) -> Mapping[str, ArrayLike]:
        return self.inner.axes(model)

    def check(self, name: str, transition: Transition) -> None:
        super().check(name, transition)
        self.inner.check(name, transition)

    @property
    def limits(self) -> tuple[float, float] | None:
        return self.inner.limits

    @property
    def tolerance(self) -> float | None:
        return self.inner.tolerance

    def bounds(self, model: Model) -> tuple[float, float]:
        return (0, 1) if self.template.dtype == bool else self.inner.bounds(model)

    def shape(self, model: Model) -> tuple[int, ...]:
        return self.template.shape

    @property
    def is_count(self) -> bool:
        return self.inner.is_count

    @property
    def reads_rule(self) -> bool:
        return self.saw_rule

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return (self.fingerprint,)


def prepared(name: str, observable: Observable, model: Model) -> Observable:
    """The observable as a run of the model takes it."""
    if isinstance(observable, CheckedObservable):
        observable = observable.inner
    if type(observable).__module__.startswith("jaxca."):
        return observable
    return CheckedObservable(name, observable, model)


def _measured(what: str, observable: Observable, sample: Sample) -> WithFault:
    def change_chances() -> Array:
        with user_code.trusted_scope():
            return sample.change_chances()

    value, fault = sample.running_value or (None, 0)
    own = sample._replace(running_value=value, change_chances=change_chances)
    return _checked(what, lambda: observable.measure(own), fault)


def _finished(what: str, observable: Observable, measured: object, frame: Frame) -> np.ndarray:
    with user_code.explained(what):
        values = observable.finish(measured, frame)
    if not isinstance(values, np.ndarray | Array):
        raise InputError(
            f"{what} gives a {type(values).__name__}, and not one array. Make one in finish, or "
            "stack the parts in measure."
        )
    return in_64_bits(np.asarray(values))


class _Inputs(NamedTuple):
    """What the user's code may read. None of it is part of the digest."""

    parts: tuple[Rule, Space]
    before: Cells
    after: Cells
    numbers: Array
    step: Array


class _Trial:
    """Traces all the code of an observable, on arguments of the kinds that a run passes."""

    def __init__(self, what: str, observable: Observable, model: Model) -> None:
        self._what = what
        self._observable = observable
        self._model = model
        parts = parameters.flattened(model.rule), model.space.numbered()
        arrays, self._structure = eqx.partition(parts, eqx.is_array)
        size = model.space.size
        flat = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size,), leaf.dtype), model.blank)
        self.inputs = _Inputs(
            user_code.shapes_of(arrays),
            flat,
            flat,
            *jax.eval_shape(lambda: (jnp.zeros((6, size), jnp.uint32), jnp.int32(0))),
        )
        self.holds_reals = False
        self.saw_rule = False

    def run(self, inputs: _Inputs) -> list[object]:
        rule, space = eqx.combine(inputs.parts, self._structure)
        running = self._running_value(inputs, space)
        # Only tracing the rule would tell whether it moves agents, so both answers are tried.
        measured = [self._measure(inputs, rule, space, running, moves) for moves in (False, True)]
        self._blank = jax.tree.map(lambda x: np.zeros((1, 1, *x.shape), x.dtype), measured[0].value)
        own = [jnp.asarray(x) for x in jax.tree.leaves(self._observable) if eqx.is_array(x)]
        axes = [(n, np.asarray(x).tolist()) for n, x in self._observable.axes(self._model).items()]
        return [running, measured, own, repr(axes), *host_code(self._observable)]

    def template(self) -> jax.ShapeDtypeStruct:
        """The shape and the type of one finished value."""
        frame = Frame(self._model.space, np.ones((1, 1)), 1.0)
        with np.errstate(all="ignore"):
            values = _finished(self._what, self._observable, self._blank, frame)
        if values.shape[:2] != (1, 1):
            raise InputError(f"{self._what} must keep the first axes (record, run) in finish.")
        shape = values.shape[2:]
        axes = {
            axis: np.shape(labels) for axis, labels in self._observable.axes(self._model).items()
        }
        if axes and list(axes.values()) != [(length,) for length in shape]:
            raise InputError(
                f"{self._what} has values of shape {shape}, but coordinates of the shapes {axes}."
            )
        return jax.ShapeDtypeStruct(shape, values.dtype)

    def check_ignores_padding(self) -> None:
        """How many idle rows there are depends on the engine, so they must change nothing."""
        if self._observable.accumulator is None:
            return
        accumulator = CheckedAccumulator(self._observable.accumulator, self._what, False)
        space, blank = self._model.space.numbered(), self._model.blank

        def everywhere(cell: Cells) -> Cells:
            return jax.tree.map(lambda leaf: jnp.full(space.size, leaf), cell)

        def before_and_after(state: Array, padding: Array) -> tuple[object, object]:
            value = accumulator.start(everywhere(cells.with_state(blank, state)), space)
            idle = everywhere(cells.with_state(blank, padding))
            zeros = jnp.zeros(space.size, jnp.int32)
            ticks = zeros.astype(jnp.uint32), zeros.astype(jnp.uint32)
            log = EventLog(idle, idle, zeros > 0, ticks, zeros, zeros > 0, zeros - 1)
            moment = Moment(jnp.int32(0), jnp.ones(2, jnp.uint32), np.float32(1))
            events = events_for(accumulator, log, space, None, moment)
            return value.value, accumulator.update(value, events).value

        # Padding holds state 0 in a list of events, and the site's own state in a sweep.
        states = np.minimum([[0, 1, 1], [0, 0, 1]], self._model.rule.states - 1).astype(np.int32)
        with jax.ensure_compile_time_eval():
            before, after = map(jax.tree.leaves, jax.vmap(before_and_after)(*states))
        if not all(map(partial(np.array_equal, equal_nan=True), before, after)):
            raise InputError(
                f"{self._what} counts rows in which nothing happened, which are only padding. "
                "Limit it to the rows where events.changed, or events.acted, is true."
            )

    def _running_value(self, inputs: _Inputs, space: Space) -> WithFault | None:
        if self._observable.accumulator is None:
            return None
        accumulator = CheckedAccumulator(self._observable.accumulator, self._what, False)
        value = accumulator.start(cells.as_type(inputs.before, jnp.int32), space)
        self.holds_reals = any(_kind(leaf) == "real numbers" for leaf in jax.tree.leaves(value))
        site, partner, acted, moved, *ticks = inputs.numbers
        log = EventLog(
            inputs.before,
            inputs.after,
            acted > 0,
            tuple(ticks),
            site.astype(jnp.int32),
            moved > 0,
            partner.astype(jnp.int32),
        )
        moment = Moment(inputs.step, inputs.numbers[:2, 0], np.float32(1))
        return accumulator.update(value, events_for(accumulator, log, space, None, moment))

    def _measure(
        self, inputs: _Inputs, rule: Rule, space: Space, running: WithFault | None, moves: bool
    ) -> WithFault:
        def noting(given: Result) -> Result:
            self.saw_rule = True
            return given

        class Watched(Sample):
            @property
            def rule(self) -> Rule:
                return noting(rule)

        def over_links(function: Callable[[Array, Neighbors], Sequence[Array]]) -> Sequence[Array]:
            state = cells.state_of(inputs.after)
            return lattice.everywhere(function, space.interior(), 1, None, state)

        sample = Watched(
            space,
            rule,
            self._model.rule.states,
            inputs.after,
            occupied=inputs.numbers[0, :1],
            change_chances=lambda: noting(inputs.numbers[1]),
            over_links=over_links,
            moves=moves,
            step=inputs.step,
            running_value=running,
        )
        return _measured(self._what, self._observable, sample)


def _kind(array: Array) -> str:
    kind = jnp.result_type(array).kind
    return {"b": "truth values", "i": "whole numbers", "u": "whole numbers"}.get(
        kind, "real numbers"
    )


def _methods(observable: Observable) -> list[object]:
    found: list[object] = [observable, type(observable).measure, type(observable).finish]
    if (accumulator := observable.accumulator) is not None:
        found += [accumulator, type(accumulator).start, type(accumulator).update]
    return found


def host_code(observable: Observable) -> list[str]:
    """JAX cannot trace `finish`, so it is known by its bytecode and the constants that it reads."""
    references = References([type(observable).finish, observable])
    # In a snapshot a bare integer is an object's id, which differs between processes.
    constants = sorted(repr(item) for item in references.snapshot() if not isinstance(item, int))
    code = [part for function in references.functions for part in _bytecode(function.__code__)]
    return [*code, *constants]


def _bytecode(code: types.CodeType) -> Iterator[str]:
    yield code.co_code.hex()
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _bytecode(constant)
        elif isinstance(constant, frozenset):
            yield from sorted(map(repr, constant))
        else:
            yield repr(constant)
