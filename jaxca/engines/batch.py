"""Runs in progress, and their running values. Arrays have a leading axis of runs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxca._support.faults import Fault
from jaxca.cells import Cells
from jaxca.observables.running import RunningValues
from jaxca.streams import Keys


class Ending(NamedTuple):
    """Whether a run is absorbed or has met its condition, and if so in which step and where."""

    absorbed: Array
    step: Array
    #: Two words. They are a tick, unless the engine's `ending_ticks` has to convert them.
    position: Array
    #: Not 0 if a run was stopped because its condition could not be worked out.
    fault: Array | None = None

    @classmethod
    def at_start(cls, ended: Array) -> "Ending":
        return cls(ended, jnp.zeros(len(ended), jnp.int32), jnp.zeros((len(ended), 2), jnp.uint32))

    def including(self, now: Array, step: Array, position: Array) -> "Ending":
        return self._replace(
            absorbed=self.absorbed | now,
            step=jnp.where(now, step, self.step),
            position=jnp.where(now[:, None], position, self.position),
        )


class Batch(NamedTuple):
    """Runs of one problem that have all taken `step` steps."""

    #: The cells, in the form that the engine's `load` gives.
    layout: Cells
    keys: Keys
    step: Array
    #: The running value of each of the problem's accumulators.
    accumulators: RunningValues
    #: What the engine carries from step to step, as any tree of arrays.
    memory: object = None
    ending: Ending | None = None
    #: How many more events each run may take in this compiled call. If None, any number.
    budget: Array | None = None
    #: The first fault of each run. After one, that run's cells are possible but meaningless.
    fault: Fault | None = None
    #: The running value of each observable's sampler. An engine only carries these along.
    sampled: RunningValues | None = None
    #: Which runs have met the caller's condition. An engine gives those no more events.
    stop: Ending | None = None
    #: For each run, the tick past which the present step has no events.
    last_ticks: Array | None = None

    @property
    def ended(self) -> Ending | None:
        """For whichever reason runs may end early."""
        return self.stop if self.ending is None else self.ending

    @property
    def running(self) -> Array:
        """Which runs have not ended."""
        return jnp.ones(len(self.keys.order), bool) if self.ended is None else ~self.ended.absorbed

    def ticks_until(self, tick: Array | np.ndarray) -> Array:
        """For each run, the tick of its last event in a step that is asked to end at this one."""
        if self.last_ticks is not None:
            return self.last_ticks
        return jnp.broadcast_to(tick, (len(self.keys.order), 2))

    @property
    def within_budget(self) -> Array | bool:
        return self.budget is None or self.budget > 0

    def noting(self, fault: Fault | None) -> "Batch":
        """The batch after events that had these faults. None is for events that cannot have any."""
        if fault is None:
            return self
        return self._replace(fault=fault if self.fault is None else self.fault.followed_by(fault))

    def spend(self, events: Array) -> "Batch":
        return self if self.budget is None else self._replace(budget=self.budget - events)


class OpenStep(NamedTuple):
    """A batch part of the way through a step. Positions in the step are as in an `Ending`."""

    batch: Batch
    #: Which runs have events left.
    unfinished: Array
    #: The position of each run's last change, and that of the last event to run.
    last_change: Array
    end: Array
    #: All else that the engine needs to go on, as any tree of arrays.
    memory: object = None

    def share_done(self) -> float:
        """Roughly how far the slowest run has got, judged by its last change."""
        unfinished, last, end = jax.device_get((self.unfinished, self.last_change, self.end))
        return float(np.min(last[..., 0] / np.maximum(end[..., 0], 1), where=unfinished, initial=1))
