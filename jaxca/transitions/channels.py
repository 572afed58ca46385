"""A rule's answer for one site, checked and put into one form: weighted channels."""

from functools import reduce
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxca import cells
from jaxca._support import faults
from jaxca.cells import Cells, CellsLike
from jaxca.errors import InputError, NotSupportedError
from jaxca.moves import Move
from jaxca.rules import DeterministicRule, RateRule, Rule, StochasticRule
from jaxca.rules.base import MAX_OUTCOMES
from jaxca.spaces import Neighbors, Space
from jaxca.transitions import answering
from jaxca.transitions.destinations import Destinations
from jaxca.transitions.pairs import Partners
from jaxca_kernels import sampling
from jaxca_kernels.wide import Wide

#: What an event means for rates: a time unit of them, a candidate to thin, or a certain change.
Conversion = Literal["exponential", "thinned", "forced"]

_SUM_TOLERANCE = 1e-4
# Rounding may leave 1 - a - b just under zero, or a sum of rates just over its bound.
_ROUNDING = 1e-6


class Channel(NamedTuple):
    #: The probability or the rate of this change. An outcome that changes nothing has none,
    #: unless the rule draws.
    weight: Array
    #: An impossible outcome has the code of its fault in place of the state. It is never written.
    cell: Cells
    destinations: Destinations | None = None


class LocalTransitions:
    """What may happen when a site acts. `has_vacancy` says whether there is a vacancy anywhere.

    For a rule that draws, it is what may happen given the draws of `key`. Every outcome is then an
    event, even one that changes nothing, so that `total` is the same for all draws. With no `key`
    only the weights have a meaning.
    """

    def __init__(
        self,
        rule: Rule,
        space: Space,
        cell: Cells,
        neighbors: Neighbors,
        bound: ArrayLike | None = None,
        thinned_from: ArrayLike | None = None,
        has_vacancy: Array | bool = True,
        key: Wide | None = None,
    ) -> None:
        self._rule = rule
        self._cell = cell
        self._thinned_from = thinned_from
        self._real = cells.real_type(cell)
        self.has_rates = isinstance(rule, RateRule)
        #: The probability of each state, if the rule gave its answer in that form.
        self.by_state: list[Array] | None = None
        answer, self._arithmetic = answering.answer(rule, space, cell, neighbors, key)
        self._keeps_idle = rule.uses_rng
        self.fault: Array = jnp.int32(0) if self._arithmetic is None else self._arithmetic
        self.channels: list[Channel] = []
        self._idle: list[Channel] = []
        self._fired: Array | None = None
        outcomes = self._weighted_outcomes(answer)
        for weight, outcome in outcomes:
            if isinstance(outcome, Move):
                self._add_move(weight, outcome, neighbors, has_vacancy)
            else:
                self._add(weight, self._checked(outcome))
        if rule.uses_rng and isinstance(rule, StochasticRule) and not rule.draws_only_changes:
            self._add(jnp.maximum(1 - sum(weight for weight, _ in outcomes), 0), cell)
        #: The probability or the rate of any change.
        self.total: Array = reduce(jnp.add, (channel.weight for channel in self.channels))
        for limit in (bound, thinned_from):
            if limit is not None:
                self._flag(self.total > limit * (1 + _ROUNDING), faults.ABOVE_BOUND)

    @property
    def moves(self) -> list[Destinations]:
        return [channel.destinations for channel in self.channels if channel.destinations]

    @property
    def certain(self) -> bool:
        """Whether the only channel is known without any thresholds."""
        plain = isinstance(self._rule, DeterministicRule) and not self.moves
        return plain and self._thinned_from is None

    @property
    def _candidate_rate(self) -> ArrayLike:
        assert self._thinned_from is not None
        return self._thinned_from

    def keep(self, kept: list[Array], fired: Array | None = None) -> None:
        """Give only some channels their weights. `fired` says if the agent's own clock has fired.

        Such a firing is an opportunity, and not a certain change, unless the rule gives rates.
        """
        self.channels = [
            channel._replace(weight=jnp.where(keeps, channel.weight, 0))
            for channel, keeps in zip(self.channels, kept, strict=True)
        ]
        self.total = reduce(jnp.add, (channel.weight for channel in self.channels))
        self._fired = fired

    def thresholds(self, conversion: Conversion) -> list[Array]:
        """Limits between the channels, the last being to stay. A fault takes the place of each.

        For thinning, one more comes last: the limit under which the event is kept at all.
        """
        direct = self.by_state if conversion == "exponential" else None
        limits = sampling.thresholds(direct or self.chances(conversion))
        if conversion == "thinned":
            kept = self.total / self._candidate_rate
            limits += sampling.thresholds([kept, jnp.maximum(1 - kept, 0)])
        return [jnp.where(self.fault < 0, self.fault.astype(jnp.uint32), limit) for limit in limits]

    def change_chance(self) -> Array:
        """The probability that an opportunity changes something, in units of 2^-31."""
        *changes, stay = self.chances("exponential")
        return sampling.thresholds([reduce(jnp.add, changes), stay])[0]

    def cell_of(self, chosen: Array) -> Cells:
        if self.by_state is not None:
            state = cells.state_of(self._cell)
            return cells.with_state(
                self._cell, jnp.where(chosen < len(self.channels), chosen, state)
            )
        picked = self._cell
        for index, channel in enumerate(self.channels):
            picked = cells.where(chosen == index, channel.cell, picked)
        return picked

    def chances(self, conversion: Conversion) -> list[Array]:
        """The probability of each channel, and then that of staying."""
        total, some = self.total, self.total > 0
        # Dividing by zero would spoil gradients, even where the result is not used.
        divisor = jnp.where(some, total, 1)
        if conversion != "exponential":
            scale, stay = 1 / divisor, (total == 0).astype(self._real)
        elif self.has_rates:
            scale, stay = jnp.where(some, -jnp.expm1(-total) / divisor, 1), jnp.exp(-total)
        else:
            scale, stay = jnp.ones_like(total), jnp.maximum(1 - total, 0)
        if self._fired is not None and not self.has_rates:
            scale = jnp.where(self._fired, 1, scale)
            stay = jnp.where(self._fired, jnp.maximum(1 - total, 0), stay)
        return [*(channel.weight * scale for channel in self.channels), stay]

    def weights(self, conversion: Conversion) -> Array:
        """The probability of each choice. In the direct method: the rates, then their total."""
        if conversion == "exponential":
            return jnp.stack(self.by_state or self.chances(conversion))
        rates = jnp.stack([channel.weight for channel in self.channels])
        if conversion == "forced" and self._fired is not None:
            # A clock's firing has a probability for each outcome, and no rate.
            chances = jnp.stack(self.chances(conversion))
            return jnp.where(self._fired, chances, jnp.append(rates, self.total))
        if conversion == "forced":
            return jnp.append(rates, self.total)
        return jnp.append(rates, self._candidate_rate - self.total) / self._candidate_rate

    def idle_outcomes(self, conversion: Conversion) -> list[Channel]:
        """Those that happen to change nothing, each with its probability given that none does."""
        if conversion == "thinned":
            rest = self._candidate_rate - self.total
        elif self.has_rates:
            idle = reduce(jnp.add, (channel.weight for channel in self._idle))
            rest = idle + (idle + self.total) / jnp.expm1(idle + self.total)
        else:
            rest = 1 - self.total
        return [Channel(jnp.where(w > 0, w / rest, 0), cell) for w, cell, _ in self._idle]

    def _weighted_outcomes(self, answer: Any) -> list[tuple[Array, CellsLike | Move]]:
        rule = self._rule
        if isinstance(rule, DeterministicRule):
            return [(jnp.ones((), self._real), answer)]
        if answer is None or isinstance(answer, Move | cells.Cell):
            raise self._wrong_form(type(answer).__name__)
        listed = isinstance(answer, list | tuple) or jnp.ndim(answer) > 0
        items = list(answer) if listed else [answer]
        if len(items) > MAX_OUTCOMES:
            raise NotSupportedError(f"A rule can choose among at most {MAX_OUTCOMES} outcomes.")
        paired = bool(items) and all(isinstance(i, list | tuple) and len(i) == 2 for i in items)
        if not paired and any(isinstance(item, list | tuple | Move | cells.Cell) for item in items):
            raise self._wrong_form("a mixture")
        weights = [jnp.asarray(item[0] if paired else item, self._real) for item in items]
        if not listed and rule.states == 2 and not self.has_rates:
            weights = [1 - weights[0], weights[0]]
        if any(w.shape != () for w in weights) or not (paired or len(weights) == rule.states):
            raise self._wrong_form(f"the shapes {[weight.shape for weight in weights]}")

        total = reduce(jnp.add, weights)
        least = reduce(jnp.minimum, weights)
        if self.has_rates:
            self._flag(~((least >= 0) & jnp.isfinite(total)), faults.BAD_RATE)
            # The rate of going to the state that a site is in means nothing.
            self._keeps_idle &= paired
        else:
            complete = paired or total >= 1 - _SUM_TOLERANCE
            valid = (least >= -_ROUNDING) & (total <= 1 + _SUM_TOLERANCE) & complete
            self._flag(~valid, faults.BAD_PROBABILITY)
            self.by_state = None if paired or rule.uses_rng else weights
        outcomes = [item[1] for item in items] if paired else range(rule.states)
        return [(jnp.maximum(w, 0), outcome) for w, outcome in zip(weights, outcomes, strict=True)]

    def _add(self, weight: Array, new: Cells) -> None:
        differs = self._keeps_idle or cells.differ(new, self._cell)
        self.channels.append(Channel(jnp.where(differs, weight, 0), new))
        self._idle.append(Channel(jnp.where(differs, 0, weight), new))

    def _add_move(
        self, weight: Array, move: Move, neighbors: Neighbors, has_vacancy: Array | bool
    ) -> None:
        own = self._cell if move.becoming is None else self._checked(move.becoming)
        if move.function is None:
            ways = Destinations(move, own, neighbors, has_vacancy)
        else:
            ways = Partners(move, own, neighbors, self._checked)
            lowest = ways.lowest_state().astype(jnp.int32)
            self._flag((weight > 0) & (lowest < 0), lowest)
        self._flag((weight > 0) & (ways.fault < 0), ways.fault)
        success = jnp.where(weight > 0, ways.success, 0)
        self.channels.append(Channel(weight * success, own, ways))
        if move.becoming is not None or self._keeps_idle:
            self._add(weight * jnp.maximum(1 - success, 0), own)

    def _flag(self, wrong: Array, fault: Array | int) -> None:
        self.fault = jnp.where(wrong & (self.fault == 0), fault, self.fault)

    def _checked(self, outcome: CellsLike, replaced: Cells | None = None) -> Cells:
        """The outcome as a cell, whose state is a fault if it is impossible.

        A bare state keeps the fields of the cell that it replaces, by default the site's own.
        """
        given = cells.by_name(outcome)
        old = cells.by_name(self._cell if replaced is None else replaced)
        new = {name: self._value(name, given.get(name, old[name]), old[name].dtype) for name in old}
        state = new.pop("state")
        state = jnp.where(
            state.astype(jnp.uint32) < self._rule.states, state, np.int32(faults.BAD_STATE)
        )
        for value in new.values():
            state = jnp.where(jnp.isfinite(value), state, faults.BAD_FIELD)
        for is_finite in cells.finite_doubles(cells.make(state, new)):
            state = jnp.where(is_finite, state, faults.BAD_FIELD)
        if self._arithmetic is not None:
            state = jnp.where(self._arithmetic < 0, self._arithmetic, state)
        return cells.make(state, new)

    def _value(self, name: str, given: object, dtype: DTypeLike) -> Array:
        is_number = given is not None and not isinstance(
            given, list | tuple | dict | cells.Cell | Move
        )
        value = jnp.asarray(given) if is_number else None
        whole = jnp.issubdtype(dtype, jnp.integer)
        fits = value is not None and not (whole and jnp.issubdtype(value.dtype, jnp.inexact))
        if value is not None and fits and value.shape == ():
            return value.astype(dtype)
        got = (
            type(given).__name__.removesuffix("Type")
            if value is None
            else f"{value.dtype} of shape {value.shape}"
        )
        hint = (
            "To return probabilities, declare it with stochastic=True. To set a field, return "
            "cell.replace(FIELD=...)."
            if name == "state"
            else "A field is real if its default is a float."
        )
        raise InputError(
            f"The rule {self._rule.describe()} must give {name} as one "
            f"{'integer or boolean' if whole else 'number'}, not {got}. {hint}"
        )

    def _wrong_form(self, got: str) -> InputError:
        kind = "rate" if self.has_rates else "probability"
        return InputError(
            f"The rule {self._rule.describe()} must return one {kind} for each of its "
            f"{self._rule.states} states, or a list of ({kind}, outcome), not {got}."
        )
