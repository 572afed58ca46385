"""What goes wrong inside compiled code, which cannot raise.

A fault is one of these negative codes, and 0 means none. An event that faults writes nothing. Each
run keeps its first fault beside its cells, and the host raises the error when the call returns.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

BAD_STATE = -1
BAD_PROBABILITY = -2
BAD_RATE = -3
ABOVE_BOUND = -4
TOO_FAST = -5
BAD_CLOCK_RATE = -6
BAD_WAIT = -7
QUEUE_FULL = -8
SERIES_ENDED = -9
BAD_FIELD = -10
BAD_OFFSET = -11
BAD_ATTRIBUTE = -12
LOST_COUNT = -13
# Those of agent models. A run that lacks rows for agents or links begins again with more.
AGENTS_FULL = -14
LINKS_FULL = -15
BAD_DELAY = -16
TIME_STANDS_STILL = -17
COUNTER_FULL = -18
# What goes wrong with whole numbers in the user's code. One fault can lead to another, as an
# overflow does to a wild index, and then the lowest code is reported.
BAD_INDEX = -20
NOT_WHOLE = -21
DIVISION_BY_ZERO = -22
OVERFLOW = -23

_ARITHMETIC = {
    BAD_INDEX: "used an index that is outside its array. Make the array longer, or limit the "
    "index with jnp.clip.",
    NOT_WHOLE: "made a whole number of a value that is NaN, infinite or too large, or drew "
    "one from a distribution with impossible parameters.",
    DIVISION_BY_ZERO: "divided a whole number by zero. Give that case a value with jnp.where.",
    OVERFLOW: "computed a whole number that is too large for its type. Use real numbers, as in "
    "x.astype(float) or a field whose default is a float. For arithmetic that should wrap around, "
    "use uint32.",
}
_ANY_ARITHMETIC = "used an index outside its array, divided a whole number by zero or overflowed."

_MESSAGES = {
    BAD_STATE: "The rule {rule} gave a state outside 0 to {highest}.",
    BAD_PROBABILITY: "The rule {rule} gave probabilities that are negative, NaN or do not "
    "add up to 1.",
    BAD_RATE: "The rule {rule} gave a rate that is negative, NaN or infinite.",
    ABOVE_BOUND: "The rule {rule} gave a site a total rate above the stated bound of {bound}.",
    TOO_FAST: "The rates of {rule} add up to over 2^30 a time unit. Rescale rates and time.",
    BAD_CLOCK_RATE: "The factor on a clock's rate was negative, NaN or above the schedule's bound, "
    "or its function " + _ANY_ARITHMETIC,
    BAD_WAIT: "The sampler of a clock gave a wait that is negative or NaN, or " + _ANY_ARITHMETIC,
    BAD_ATTRIBUTE: "The function that gives the schedule its order or priority " + _ANY_ARITHMETIC,
    QUEUE_FULL: "More changes were in transit than the delay has room for. Raise its capacity.",
    LOST_COUNT: "The rule {rule} works out a state or a field from its old value, as in cell + 1, "
    "and under the execution delay one such change would have been lost to another. Name those "
    "whose changes add up, as in local_rule(..., counters=['state']), or give counters=[] if a "
    "later decision should overwrite an earlier one.",
    SERIES_ENDED: "The run went past the end of a series.",
    BAD_FIELD: "The rule {rule} gave a field a value that is NaN or infinite.",
    BAD_OFFSET: "The rule {rule} moved by an offset that is not in the neighbourhood.",
}


class Fault(NamedTuple):
    """The first fault of each run, and the site of the event that had it."""

    #: 0 for a run that has had none.
    code: Array
    #: 0 for a fault that belongs to no one event, such as a full queue.
    site: Array

    @classmethod
    def none(cls, runs: int) -> "Fault":
        return cls(jnp.zeros(runs, jnp.int32), jnp.zeros(runs, jnp.int32))

    @classmethod
    def first(
        cls, codes: Array, sites: Array | None = None, ranks: tuple[Array, ...] = ()
    ) -> "Fault":
        """From a code for each event, along (run, event). With no `sites`, event i is at site i.

        The events are in order, unless `ranks` gives their order as words, the highest first.
        """

        def search() -> Fault:
            earliest = codes < 0
            for word in ranks:
                latest = np.array(np.iinfo(word.dtype).max, word.dtype)
                earliest &= word == jnp.where(earliest, word, latest).min(1, keepdims=True)
            runs = jnp.arange(len(codes))
            event = jnp.argmax(earliest, axis=1).astype(jnp.int32)
            site = event if sites is None else sites[runs, event]
            return cls(codes[runs, event].astype(jnp.int32), site)

        return lax.cond(jnp.min(codes) < 0, search, lambda: cls.none(len(codes)))

    def followed_by(self, later: "Fault") -> "Fault":
        """The earlier of the two in each run."""
        takes = (self.code == 0) & (later.code < 0)
        return Fault(
            jnp.where(takes, later.code, self.code), jnp.where(takes, later.site, self.site)
        )

    def only_among(self, sites: Array) -> "Fault":
        """The faults at some sites, which are marked along (run, site)."""
        counts = sites[jnp.arange(len(sites)), self.site]
        return self._replace(code=jnp.where(counts, self.code, 0))

    @property
    def reported(self) -> Array:
        """The code of the first run that has one, or 0."""
        return self.code[jnp.argmax(self.code < 0)]


def message(fault: int, rule: str, states: int, *bounds: ArrayLike | None) -> str:
    """The fault in words. `bounds` are those on a site's total rate, or None."""
    if fault in _ARITHMETIC:
        return arithmetic_message(fault, f"The rule {rule}")
    least = min((float(np.asarray(bound)) for bound in bounds if bound is not None), default=0)
    return _MESSAGES[fault].format(
        rule=rule, highest=states - 1, bound=f"{float(f'{least:.7g}'):.15g}"
    )


def arithmetic_message(fault: int, what: str) -> str:
    """`what` is the function of the user's in which the arithmetic failed."""
    return f"{what} {_ARITHMETIC[fault]}"
