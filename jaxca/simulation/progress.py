"""A progress bar on standard error, driven from the host between compiled calls."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from jaxca._support import checks

#: Told of each further share of the work, from 0 to 1 in all.
Report = Callable[[float], None]


@contextmanager
def bars(shown: bool) -> Iterator[Callable[[str], Report]]:
    """Gives a function that starts a labelled bar."""
    if not checks.flag("progress", shown):
        yield lambda label: lambda share: None
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False)
    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        redirect_stdout=False,
    )

    def start(label: str) -> Report:
        if not (console.is_terminal or console.is_jupyter):
            # A log file gets a line as each part starts, since it cannot show a moving bar.
            console.print(f"Running {label}")
            return lambda share: None
        display.start()
        # Just under 1, so that shares which add up with rounding still finish the bar.
        task = display.add_task(label, total=1 - 1e-9)
        return lambda share: display.advance(task, share)

    try:
        yield start
    finally:
        if display.live.is_started:
            display.stop()
