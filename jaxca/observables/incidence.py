"""The number of entries into a state, such as the cases of an epidemic."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca import cells
from jaxca._support import checks
from jaxca.cells import Cells
from jaxca.errors import InputError, NotSupportedError, choice
from jaxca.model import Model
from jaxca.observables.base import Accumulator, Frame, Observable, RelaxedSample, Sample
from jaxca.observables.events import Events
from jaxca.observables.options import WithOptions
from jaxca.rules import Rule
from jaxca.spaces import Space
from jaxca.transitions.transition import Transition
from jaxca_kernels import wide


class Entries(Accumulator):
    """How often a site or an agent has entered a state, as two words."""

    state: int = eqx.field(static=True)
    capacity = np.inf

    def start(self, initial: Cells, space: Space) -> Array:
        return jnp.zeros(2, jnp.uint32)

    def update(self, value: Array, events: Events) -> Array:
        was, now = (cells.state_of(cell) == self.state for cell in (events.before, events.after))
        entered = now & ~was
        if events.log.partner is not None:
            # An agent that moves starts in one row and ends in another. The rows of either kind
            # come in the order of the moves.
            arrived = events.exchanged & ~events.moved
            from_outside = _gathered(~was, events.moved) & _gathered(now, arrived)
            entered = jnp.concatenate([entered & ~events.exchanged, from_outside])
        more = jnp.uint32(0), entered.sum(dtype=jnp.uint32)
        return jnp.stack(wide.add((value[0], value[1]), more))


def _gathered(flags: Array, chosen: Array) -> Array:
    """The flags of the chosen rows in their order, and False after those."""
    places = jnp.where(chosen, jnp.cumsum(chosen) - 1, len(flags))
    return jnp.zeros_like(flags).at[places].set(flags, mode="drop")


class Incidence(WithOptions):
    """The number of entries into a state since time 0, which is the cumulative incidence.

    `state` is a number or one of the rule's `state_names`. Sites that start in the state are not
    counted, and a site that enters it twice counts twice. If the rule moves agents, it is the
    agents that enter the state, so a move alone is no entry.
    """

    state: int | str = eqx.field(static=True)
    is_count = True

    def __init__(self, state: int | str) -> None:
        if isinstance(state, str) and not state.strip().isdecimal():
            self.state = state.strip()
        else:
            number = int(state) if isinstance(state, str) else state
            self.state = checks.whole("The state of an incidence", number, 0)

    def number(self, name: str, rule: Rule) -> int:
        """The number of the state in this rule."""
        if isinstance(self.state, str) and rule.state_names:
            names = rule.state_names
            exact = self.state in names
            return names.index(self.state if exact else choice("state", self.state, names))
        if isinstance(self.state, str) or self.state >= rule.states:
            raise InputError(
                f"{name} counts entries into the state {self.state!r}, but the states of "
                f"{rule.describe()} are the numbers 0 to {rule.states - 1}."
            )
        return self.state

    def check(self, name: str, transition: Transition) -> None:
        self.number(name, transition.rule)

    def on(self, name: str, transition: Transition) -> Observable:
        return Incidence(self.number(name, transition.rule))

    @property
    def accumulator(self) -> Accumulator:
        # A name has become a number before any run starts.
        return Entries(self.state if isinstance(self.state, int) else -1)

    def measure(self, sample: Sample) -> Array:
        return sample.running_value

    def finish(self, measured: np.ndarray, frame: Frame) -> np.ndarray:
        return measured[..., 0].astype(np.int64) << 32 | measured[..., 1]

    def device_value(self, sample: Sample) -> Array:
        high, low = sample.running_value.astype(jnp.float32)
        return high * 2.0**32 + low

    def bounds(self, model: Model) -> tuple[float, float]:
        return 0, np.inf

    def relaxed(self, sample: RelaxedSample) -> Array:
        raise NotSupportedError(
            "An incidence counts events, so it has no straight-through or pathwise gradient. Use "
            "the score estimator, with parameters that no real-valued field depends on."
        )
