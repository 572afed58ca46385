"""Which of a rule's outcomes wait for an agent's clock, and which happen at their rates."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca.cells import Cells
from jaxca.errors import InputError, NotSupportedError, unknown
from jaxca.rules import RateRule, Rule
from jaxca.schedules.processes import TimedState
from jaxca.transitions.channels import LocalTransitions


class StateTiming(NamedTuple):
    #: With numbers in place of names.
    states: tuple[TimedState, ...]

    @classmethod
    def of(cls, given: tuple[TimedState, ...], rule: Rule) -> "StateTiming":
        has_rates = isinstance(rule, RateRule)
        if has_rates and rule.uses_rng:
            raise NotSupportedError(
                "A waiting time takes over the outcomes that lead to another state, but "
                f"{rule.describe()} draws its outcomes with rng, so it is not known beforehand "
                "which those are. List the outcomes with their rates."
            )
        states: list[TimedState] = []
        for name, next_name, fires in given:
            state = _number(name, rule)
            target = None if next_name is None else _number(next_name, rule)
            if any(state == other.state for other in states):
                raise InputError(f"State {name} has two waiting times, but an agent has one clock.")
            if state == target:
                raise InputError(f"The wait in state {name} must lead to another state.")
            if target is not None and not has_rates:
                raise InputError(
                    f"Only a rule with rates can leave state {name} both by a clock and at a rate. "
                    f"Give the state alone, in place of {(name, next_name)}."
                )
            states.append(TimedState(state, target, fires))
        return cls(tuple(states))

    def place_of(self, state: Array) -> Array:
        """The state's place in `states`, or their number for any other state."""
        index = jnp.int32(len(self.states))
        for place, timed in enumerate(self.states):
            index = jnp.where(state.astype(jnp.int32) == timed.state, np.int32(place), index)
        return index

    def is_timed(self, cell: Cells) -> Array:
        return self.place_of(cells.state_of(cell)) < len(self.states)

    def restrict(self, found: LocalTransitions, cell: Cells, fired: Array | None) -> None:
        """Keep the outcomes that wait for the clock if it has fired, and otherwise the others."""
        fired = jnp.asarray(False) if fired is None else fired
        found.keep([timed == fired for timed in self._waiting(found, cell, self.states)], fired)

    def drop_endless(self, found: LocalTransitions, cell: Cells) -> None:
        """Leave out the outcomes that wait for a clock which never fires."""
        endless = tuple(timed for timed in self.states if not timed.fires)
        found.keep([~waits for waits in self._waiting(found, cell, endless)])

    @staticmethod
    def _waiting(
        found: LocalTransitions, cell: Cells, states: tuple[TimedState, ...]
    ) -> list[Array]:
        """For each channel, whether it waits for the clock of one of these states."""
        state, marks = cells.state_of(cell), []
        for channel in found.channels:
            new, waits = cells.state_of(channel.cell), jnp.asarray(False)
            for timed in states:
                leaves = new != state if timed.target is None else new == timed.target
                waits |= (state == timed.state) & (leaves if found.has_rates else True)
            marks.append(waits)
        return marks


def _number(state: int | str, rule: Rule) -> int:
    if isinstance(state, str):
        if not rule.state_names:
            raise InputError(
                f"The states of {rule.describe()} have no names, so {state!r} is not known. Give "
                "its number, or give the rule a list of names as its states."
            )
        if state not in rule.state_names:
            raise unknown("state", state, rule.state_names)
        return rule.state_names.index(state)
    if state >= rule.states:
        raise InputError(
            f"State {state} has a waiting time, but {rule.describe()} has only the states 0 to "
            f"{rule.states - 1}."
        )
    return state
