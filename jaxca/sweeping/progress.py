"""The rate of a sweep and the time that is left, on standard error."""

import threading
import time
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.text import Text

# A log file cannot show a line that changes, so it gets a new one this often.
_LOG_SECONDS = 30


class Meter:
    """Workers `add` the site updates that they have done, and the main thread calls `show`."""

    def __init__(self, total: float, shown: bool) -> None:
        self._total, self._done = total, 0.0
        self._shown = shown and total > 0
        self._lock = threading.Lock()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._began = self._logged = time.monotonic()
        self._first: tuple[float, float] | None = None

    def add(self, updates: float) -> None:
        with self._lock:
            self._done += updates
            # The rate is counted from here on, and so leaves out the first compilation.
            self._first = self._first or (time.monotonic(), self._done)

    def note(self, text: str) -> None:
        self._console.print(text)

    def show(self, final: bool = False) -> None:
        now = time.monotonic()
        if not self._shown:
            return
        if self._console.is_terminal or self._console.is_jupyter:
            self._live.start()
            self._live.update(Text(self._line(now)), refresh=True)
            if final:
                self._live.stop()
        elif final or now - self._logged >= _LOG_SECONDS:
            self._logged = now
            self.note(self._line(now))

    def _line(self, now: float) -> str:
        done = min(self._done, self._total)
        line = f"{done / self._total:.1%} after {duration(now - self._began)}"
        if self._first is None or done <= self._first[1]:
            return line
        rate = (done - self._first[1]) / max(now - self._first[0], 1e-3)
        left = duration((self._total - done) / rate)
        return f"{line}, {rate:.2g} updates a second, {left} left"


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e12))))
