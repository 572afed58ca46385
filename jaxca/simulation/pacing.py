"""How much one compiled call may do. The host hears Ctrl-C and saves only between calls."""

from collections.abc import Hashable
from dataclasses import dataclass

from jaxca._support import caching

# A call is meant to last this long, and its budget of events runs out after the longer time.
_CALL_SECONDS = 0.2
_LONGEST_SECONDS = 0.6
# The budget of all the runs of a batch, until their speed has been measured.
_FIRST_EVENTS = 1 << 14
_MOST_STEPS, _MOST_EVENTS = 1 << 24, 1 << 30
# A speed is trusted for calls of up to so many times the size at which it was measured.
_MOST_GROWTH = 8


def next_size(size: int, done: int | None, seconds: float) -> int:
    """The work to allow a call, in any unit, after one that was allowed `size` did `done` of it.

    None stands for an unknown part of `size`. Such a call can show only that the size is too large.
    """
    most = size if done is None else _MOST_GROWTH * size
    wanted = (size if done is None else done) * _CALL_SECONDS / max(seconds, 1e-6)
    return max(1, min(int(wanted), most))


@dataclass
class Allowance:
    """What a call of one compiled program can afford, whatever the numbers of its model."""

    #: The events of each run after which a call ends, even in the middle of a step.
    budget: int
    #: Whether the latest step took several calls.
    long_steps: bool = False


# Finding the budget costs a call whose work is discarded, so later simulations start from it.
def allowance_of(structure: Hashable, device: Hashable, runs: int) -> Allowance:
    first = Allowance(max(1, _FIRST_EVENTS // runs))
    return caching.cached((Allowance, structure, device, runs), lambda: first)


class Pace:
    """Follows the measured speed. It decides where calls end, which changes no result."""

    def __init__(self, allowance: Allowance) -> None:
        #: The steps that a call aims for. The events in a step depend on the model's numbers.
        self.steps = 1
        self.measured = False
        self._allowance = allowance

    @property
    def budget(self) -> int:
        return self._allowance.budget

    @property
    def long_steps(self) -> bool:
        return self._allowance.long_steps

    def after_steps(self, steps: int, events: int, seconds: float) -> None:
        """Take in a call that got as far as it aimed."""
        if steps:
            self.steps = min(next_size(self.steps, steps, seconds), _MOST_STEPS)
        # A call with few events spends its time on other things, so it cannot lower the budget.
        self._allowance.budget = max(self.budget, _affordable(events, seconds))
        self.measured = True

    def after_overrun(self, steps: int, events: int, seconds: float) -> None:
        """Take in a call whose budget ran out: ask for less, allow more, or divide the step."""
        # Judge by this call alone, since another thread may have raised the budget meanwhile.
        affordable = _affordable(events, seconds)
        self._allowance.long_steps = steps <= 1 and affordable <= 2 * events
        self._allowance.budget = max(self.budget, affordable)
        self.steps = 1

    def after_piece(self, events: int, seconds: float) -> None:
        """Take in a call that spent its whole budget inside one step."""
        self._allowance.budget = _affordable(events, seconds)

    def after_long_step(self, seconds: float) -> None:
        self._allowance.long_steps = seconds >= _CALL_SECONDS


def _affordable(events: int, seconds: float) -> int:
    return max(1, min(int(events * _LONGEST_SECONDS / max(seconds, 1e-6)), _MOST_EVENTS))
