"""How much one compiled call may do. The host hears Ctrl-C and saves only between calls."""

# A call is meant to last this long, and its budget of events runs out after the longer time.
_CALL_SECONDS = 0.2
_LONGEST_SECONDS = 0.6
# The budget of all the runs of a batch, until their speed has been measured.
_FIRST_EVENTS = 1 << 14
_MOST_STEPS, _MOST_EVENTS = 1 << 24, 1 << 30


class Pace:
    """Follows the measured speed. It decides where calls end, which changes no result."""

    def __init__(self, runs: int) -> None:
        #: The steps that a call aims for.
        self.steps = 1
        #: The events of each run after which a call ends, even in the middle of a step.
        self.budget = max(1, _FIRST_EVENTS // runs)
        #: Whether one step takes several calls.
        self.long_steps = False
        self.measured = False

    def after_steps(self, steps: int, events: int, seconds: float) -> None:
        """Take in a call that got as far as it aimed."""
        if steps:
            wanted = steps * _CALL_SECONDS / max(seconds, 1e-6)
            self.steps = max(1, min(int(wanted), 8 * self.steps, _MOST_STEPS))
        # A call with few events spends its time on other things, so it cannot lower the budget.
        self.budget = max(self.budget, _affordable(events, seconds))
        self.measured = True

    def after_overrun(self, events: int, seconds: float) -> None:
        """Take in a call whose budget ran out: ask for less, allow more, or divide the step."""
        affordable = _affordable(events, seconds)
        self.long_steps = self.steps == 1 and affordable <= 2 * self.budget
        self.steps, self.budget = 1, max(self.budget, affordable)

    def after_piece(self, events: int, seconds: float) -> None:
        """Take in a call that spent its whole budget inside one step."""
        self.budget = _affordable(events, seconds)

    def after_long_step(self, seconds: float) -> None:
        self.long_steps = seconds >= _CALL_SECONDS


def _affordable(events: int, seconds: float) -> int:
    return max(1, min(int(events * _LONGEST_SECONDS / max(seconds, 1e-6)), _MOST_EVENTS))
