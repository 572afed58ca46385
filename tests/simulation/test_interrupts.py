"""Ctrl-C and SIGTERM are heard wherever they fall."""

import gc
import signal
import time

import pytest

from jaxca.simulation import interrupts


def test_a_signal_that_falls_in_the_garbage_collector_is_not_lost():
    def callback(phase, info):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGTERM)

    usual = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with pytest.raises(KeyboardInterrupt), interrupts.sigterm_as_ctrl_c(), interrupts.never_lost():
        gc.callbacks.append(callback)
        gc.collect(0)
        for _ in range(1000):
            time.sleep(0.01)
    assert signal.signal(signal.SIGTERM, usual) == signal.SIG_DFL


def test_a_programs_own_handler_of_sigterm_stays():
    heard = []
    usual = signal.signal(signal.SIGTERM, lambda number, frame: heard.append(number))
    with interrupts.sigterm_as_ctrl_c():
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, usual)
    assert heard == [signal.SIGTERM]
