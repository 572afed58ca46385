"""The host works on one call's records while the device makes the next call."""

import threading

import numpy as np
import pytest

import jaxca
from jaxca import observables, rules, streams
from jaxca.simulation import automaton, recording
from jaxca.simulation.automaton import AutomatonSimulator
from jaxca.simulation.planning import plan
from jaxca.simulation.simulator import Monitor, Point
from jaxca.simulation.timeline import Timeline

SITES, END = 20, 26
# The row of ones moves to the left, and loses one of them in each step.
MODEL = jaxca.Model(rules.Elementary(170), jaxca.Grid(SITES, boundary="fixed"), 1)
ONES = np.maximum(SITES - np.arange(END + 1), 0)


@pytest.fixture(autouse=True)
def held_up(monkeypatch):
    """Holds the thread's work back until someone waits for it. Lists calls and stores in order."""
    events, released = [], threading.Event()
    store, wait, call = recording.Recorder._store, recording.Recorder.wait, automaton._Calls._call

    def late_store(*arguments):
        if threading.current_thread() is not threading.main_thread():
            assert released.wait(60)
        events.append("store")
        store(*arguments)

    def releasing(recorder):
        released.set()
        wait(recorder)
        released.clear()

    monkeypatch.setattr(recording, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(automaton, "_CPU_STOPS", 3)
    monkeypatch.setattr(recording.Recorder, "_store", late_store)
    monkeypatch.setattr(recording.Recorder, "wait", releasing)
    monkeypatch.setattr(automaton._Calls, "_call", lambda *a: events.append("call") or call(*a))
    return events


def run_batch(pause=lambda entries: None):
    observed = observables.resolve(["density", "counts"], MODEL)
    planned = plan(MODEL, "synchronous", "masked", observed, stop_at_absorption=True)
    simulator = AutomatonSimulator(planned, Timeline.of(END, 1))
    # The batch has one run more than is kept.
    out, labels = simulator.blank(2), streams.labels(np.arange(3))
    simulator.run_batch([Point(simulator, 0)], labels, out, Monitor(lambda _: None, pause), None)
    return out


def test_the_host_is_one_call_behind_and_catches_up(held_up):
    out = run_batch()
    assert held_up == ["call", *["call", "store"] * (len(held_up) // 2 - 1), "store"]
    assert len(held_up) > 10
    np.testing.assert_array_equal(out.values["density"], [ONES / SITES] * 2)
    np.testing.assert_array_equal(out.values["counts"], [np.stack([SITES - ONES, ONES], 1)] * 2)
    np.testing.assert_array_equal(out.ending_times, [SITES] * 2)


def test_records_that_are_too_large_are_not_kept_during_the_next_call(held_up, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_BYTES", 10)
    run_batch()
    assert held_up == ["call", "store"] * (len(held_up) // 2)


def test_a_checkpoint_holds_every_record_that_it_counts():
    counted = []

    def pause(entries):
        saved = entries()
        counted.append(records := saved["place"][0])
        found = saved["batch"][1].values["density"][0, :records]
        np.testing.assert_array_equal(found, ONES[:records] / SITES)

    run_batch(pause)
    assert len(set(counted)) > 5


def test_an_error_in_the_records_comes_before_a_later_one(monkeypatch):
    def failing(message):
        def fail(*arguments):
            raise jaxca.RunError(message)

        return fail

    monkeypatch.setattr(AutomatonSimulator, "store", failing("In the records."))
    with pytest.raises(jaxca.RunError, match="In the records"):
        run_batch(failing("Later."))


def test_a_subclass_of_a_built_in_observable_keeps_its_own_finish():
    class Percent(observables.Density):
        def finish(self, measured, frame):
            return 100 * super().finish(measured, frame)

    runs = jaxca.simulate(MODEL, "synchronous", END, observe={"percent": Percent()})
    np.testing.assert_array_equal(runs["percent"][0], 100 * (ONES / SITES))


def test_counts_past_32_bits_are_finished_on_the_host():
    space = jaxca.Grid((65_536, 65_536))
    parts = np.array([[[[5, 2]]]], np.uint32)
    counts = observables.Counts().finish(parts, observables.Frame(space, np.zeros((1, 1)), 1.0))
    assert counts.tolist() == [[[2**32 - 7, 7]]]
