"""Ctrl-C and SIGTERM, which Python hands to the main thread only."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """A batch system gives notice with SIGTERM. A handler that the program has set stays."""
    if not _on_main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def never_lost() -> Iterator[None]:
    """Raise a KeyboardInterrupt again if Python drops it.

    It drops any that comes up in a callback of the garbage collector, and JAX installs one.
    """
    if not _on_main_thread():
        yield
        return
    usual = sys.unraisablehook

    def hook(dropped: Any) -> None:
        if dropped.exc_type is not KeyboardInterrupt:
            usual(dropped)
            return
        # A job in the background ignores SIGINT.
        hears_sigterm = signal.getsignal(signal.SIGTERM) is signal.default_int_handler
        number = signal.SIGTERM if hears_sigterm else signal.SIGINT
        # A little later, since one raised in this hook would be dropped as well.
        threading.Timer(0.05, _thread.interrupt_main, [number]).start()

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = usual


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
