"""What `stop_when` takes: claims about the present state, or a function of it."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import parameters
from jaxca._support import checks, user_code
from jaxca._support.clock import Clock
from jaxca._support.user_code import Fingerprint
from jaxca.errors import InputError, NotSupportedError, reworded, spelling
from jaxca.model import Model
from jaxca.observables import names, samples
from jaxca.observables.base import Frame, Observable, Sample
from jaxca.observables.claims import RELATIONS, Claim, alternatives_in
from jaxca.observables.device_values import DeviceValue
from jaxca.observables.instantaneous import Density, Population
from jaxca.transitions.transition import Transition
from jaxca_kernels.double_float import DoubleFloat

StopWhen = names.Source

#: That of the accumulator which follows a condition through the events.
KEY = "the stopping condition"
# A real number from the device counts as equal to a bound if it is within a few roundings of it.
_ROUNDING = 2.0**-21


class Truth(NamedTuple):
    """A run with a fault counts as one in which the condition holds, so that it goes no further."""

    holds: Array
    fault: Array


class CountClaim(eqx.Module):
    """A claim that follows from the number of sites in one state, or of those not in state 0."""

    state: int | None = eqx.field(static=True)
    #: For each possible number, whether the claim holds. The host has worked this out in 64 bits.
    table: np.ndarray | Array

    def counts(self, states: Array) -> Array:
        """Which of these states count."""
        return states != 0 if self.state is None else states == self.state

    def truth(self, sample: Sample) -> Truth:
        counted = sample.occupied if self.state is None else self.counts(sample.state)
        return Truth(jnp.asarray(self.table)[counted.sum(dtype=jnp.int32)], jnp.int32(0))


class ValueClaim(eqx.Module):
    """A claim about any number that the state gives."""

    source: DeviceValue
    relation: str = eqx.field(static=True)
    bound: DoubleFloat

    def truth(self, sample: Sample) -> Truth:
        (high, low), fault = self.source.read(sample)
        excess = (jnp.asarray(high) - self.bound.high) + (jnp.asarray(low) - self.bound.low)
        if self.source.is_rounded:
            excess = jnp.where(jnp.abs(excess) <= _ROUNDING * jnp.abs(self.bound.high), 0, excess)
        return Truth(RELATIONS[self.relation](excess, 0), fault)


class Condition(eqx.Module):
    """It holds if all the claims of one of its alternatives do."""

    claims: tuple[CountClaim | ValueClaim, ...]
    #: Each is the numbers of its claims.
    alternatives: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    #: If not, the state changes only at the end of a step.
    follows_events: bool = eqx.field(static=True)
    text: str = eqx.field(static=True)

    @property
    def sources(self) -> list[DeviceValue]:
        """Empty if the condition needs nothing but counts."""
        return [claim.source for claim in self.claims if isinstance(claim, ValueClaim)]

    @property
    def fingerprints(self) -> tuple[Fingerprint, ...]:
        return sum((source.observable.fingerprints for source in self.sources), ())

    def combined(self, claims_hold: Sequence[Array]) -> Array:
        holding = [
            reduce(jnp.logical_and, (claims_hold[number] for number in alternative))
            for alternative in self.alternatives
        ]
        return reduce(jnp.logical_or, holding)

    def truth(self, sample: Sample) -> Truth:
        holds, faults = zip(*(claim.truth(sample) for claim in self.claims), strict=True)
        fault = reduce(lambda first, other: jnp.where(first == 0, other, first), faults)
        return Truth(self.combined(holds) | (fault != 0), fault)

    def check(self, fault: np.ndarray) -> None:
        """Raise the error behind any of these faults."""
        if self.sources:
            self.sources[0].check(fault)


def resolve(
    stop_when: StopWhen,
    observed: Mapping[str, Observable],
    model: Model,
    transition: Transition,
    clock: Callable[[], Clock],
    one_moment: bool,
) -> Condition:
    """A claim may name one of the `observed`. With `one_moment`, a step's events are at its end."""
    if model.space.size > checks.INT32_MAX:
        raise NotSupportedError("stop_when takes a space of fewer than 2^31 sites.")
    maker = _ClaimMaker(observed, model, transition, clock)
    if not isinstance(stop_when, str):
        if not callable(stop_when) and not isinstance(stop_when, Observable):
            raise InputError(
                "stop_when is a claim such as 'population >= 4', or a function of the state that "
                f"gives true or false, not {stop_when!r}."
            )
        name = user_code.name_of(stop_when) if callable(stop_when) else type(stop_when).__name__
        return Condition((maker.is_true(name, stop_when),), ((0,),), not one_moment, name)

    claims: list[CountClaim | ValueClaim] = []
    alternatives, texts = [], []
    for alternative in alternatives_in(stop_when):
        made = list(map(maker.read, alternative))
        alternatives.append(tuple(range(len(claims), len(claims) + len(made))))
        claims += [claim for claim, _ in made]
        texts.append(" and ".join(text for _, text in made))
    return Condition(tuple(claims), tuple(alternatives), not one_moment, " or ".join(texts))


class _ClaimMaker(NamedTuple):
    observed: Mapping[str, Observable]
    model: Model
    transition: Transition
    clock: Callable[[], Clock]

    def read(self, text: str) -> tuple[CountClaim | ValueClaim, str]:
        """The claim, and its usual spelling."""
        if re.fullmatch(r"[^\W\d]\w*(:\w+(=[\w.]+)?)*", text):
            return self.is_true(text, self.observed.get(text, text)), text
        try:
            claim = Claim.parse(text, RELATIONS)
        except InputError as error:
            raise InputError(
                f"Cannot read the condition {text!r}. Write an observable or a state, one of "
                f"{' '.join(RELATIONS)}, and a number, as in 'population >= 4'."
            ) from error
        made = self._compares(claim)
        if isinstance(made, CountClaim) and not np.any(made.table):
            sites = self.model.space.size
            warnings.warn(f"No state of {sites:,} sites has {claim}.", stacklevel=2)
        return made, str(claim)

    def is_true(self, name: str, source: names.Source) -> ValueClaim:
        value = self._value(name, self._resolved(name, source))
        if value.dtype != bool:
            raise InputError(
                f"stop_when needs true or false, but {name} gives a number. Compare it with one, "
                "as in 'population >= 4' or `lambda state: state.sum() >= 4`."
            )
        return ValueClaim(value, "!=", DoubleFloat.from_host(0))

    def _compares(self, claim: Claim) -> CountClaim | ValueClaim:
        name, rule = claim.observable, self.model.rule
        numbers = np.arange(self.model.space.size + 1, dtype=np.uint32)
        states = {spelling(state): number for number, state in enumerate(rule.state_names)}
        is_state = name not in self.observed and spelling(name) in states
        if (is_state or name == "population") and 0 < claim.bound < 1:
            raise InputError(
                f"In a condition {name} is a number of sites, and {claim.bound:g} looks like a "
                f"share. Of {len(numbers) - 1:,} sites that would be "
                f"{claim.bound * (len(numbers) - 1):g}."
            )
        if is_state:
            table = RELATIONS[claim.relation](numbers, claim.bound)
            return CountClaim(states[spelling(name)], table)
        observable = self._resolved(name, self.observed.get(name, name))
        value = self._value(name, observable)
        if isinstance(observable, Density | Population) or (
            observable.counts_only and rule.states == 2
        ):
            values = self._for_each_count(value.observable, numbers)
            return CountClaim(None, RELATIONS[claim.relation](values, claim.bound))
        return ValueClaim(value, claim.relation, DoubleFloat.from_host(claim.bound))

    def _resolved(self, name: str, source: names.Source) -> Observable:
        if source is self.observed.get(name):
            return self.observed[name]
        try:
            return names.resolve({"stop_when": source}, self.model)["stop_when"]
        except InputError as error:
            if not isinstance(source, str) or not self.model.rule.state_names:
                raise
            states = ", ".join(self.model.rule.state_names)
            raise reworded(error, f"{error} A condition can also name a state: {states}.") from None

    def _value(self, name: str, observable: Observable) -> DeviceValue:
        if observable.follows_history:
            raise NotSupportedError(
                f"stop_when is a condition on the present state, but {name} depends on the "
                "history of the run."
            )
        if observable.reads_rule and parameters.find(self.model.rule, parameters.Series):
            raise NotSupportedError(
                f"While a series drives the rule, {name} changes between events too, so stop_when "
                "cannot find the event at which it passes a bound."
            )
        own = observable.on(name, self.transition)
        value = DeviceValue("of stop_when", own, self.transition).timed(self.clock)
        if value.shape:
            raise InputError(
                f"stop_when needs one value, but {name} has the shape {value.shape}. Write a "
                "function of the state that gives true or false."
            )
        return value

    def _for_each_count(self, observable: Observable, numbers: np.ndarray) -> np.ndarray:
        """The values of an observable that needs only the number of occupied sites."""

        def measure(occupied: Array) -> object:
            state = samples.blank_cells(self.transition)
            step = jnp.int32(0)
            return observable.measure(
                samples.sample_of(self.transition, state, step, None, occupied)
            )

        measured = jax.tree.map(
            lambda x: np.asarray(x)[None], jax.vmap(measure)(jnp.asarray(numbers)[:, None])
        )
        return observable.finish(measured, Frame(self.model.space, np.ones((1, 1)), 1.0))[0]
