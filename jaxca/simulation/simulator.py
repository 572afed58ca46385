"""What the ensemble runner needs from a model, of whatever kind."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import jax
import numpy as np

from jaxca.cells import Tree
from jaxca.errors import RunError
from jaxca.simulation.progress import Report
from jaxca.simulation.timeline import Timeline

#: What a checkpoint should hold, by name: arrays, or trees of them.
Entries = Mapping[str, object]

ABSORPTION_TIME, STOPPING_TIME = "absorption_time", "stopping_time"
#: The variable of a result that holds what each run needs to go on.
KEPT_STATE = "kept_state"


class Outcome(NamedTuple):
    #: For each observable, an array with the axes (run, record, …).
    values: dict[str, np.ndarray]
    #: When each run was absorbed or met its condition, or NaN. None if the runs do not stop early.
    ending_times: np.ndarray | None


class Cost(NamedTuple):
    """What one run takes, from which the size of a batch follows."""

    #: Its working memory on each of its devices.
    bytes: int
    #: The sites, agents or variables that it updates.
    elements: int
    #: How many of those a batch should have, to make the best use of the device.
    batch_elements: int
    devices: int
    #: For messages, as in "100 sites on the masked engine".
    description: str


class Saved(Protocol):
    """The entries of a checkpoint that has been read."""

    @property
    def arrays(self) -> Mapping[str, np.ndarray]: ...

    def tree(self, name: str, like: Tree) -> Tree | None: ...


class Monitor(NamedTuple):
    """A running batch calls these several times a second. Either may raise, to end the run."""

    report: Report
    #: Gets a function that gives the batch's state, in case a checkpoint is due.
    pause: Callable[[Callable[[], Entries]], None]


class Simulator(ABC):
    """A model with its parameters, its way of running, and the times at which it is recorded.

    A run must depend on its seed and its label alone, and not on its batch or its device.
    """

    timeline: Timeline

    @property
    @abstractmethod
    def method(self) -> str:
        """The name of the engine or solver, as results record it."""

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @property
    @abstractmethod
    def structure(self) -> Hashable:
        """Equal for simulators that can share a batch, since only their numbers differ."""

    @property
    @abstractmethod
    def templates(self) -> dict[str, np.ndarray]:
        """For each observable, an array of no rows with the shape and type of its values."""

    @property
    def method_remarks(self) -> dict[str, str]:
        """What results should say about the choice of that method."""
        return {}

    @property
    def ending(self) -> str | None:
        """The name in results of the time at which a run stops, if it may stop before the end."""
        return None

    @abstractmethod
    def run_batch(
        self,
        points: Sequence["Point[Self]"],
        labels: np.ndarray,
        out: Outcome,
        monitor: Monitor,
        saved: Saved | None,
    ) -> None:
        """Run each row (start, order, noise) of `labels` at each point, on the default device.

        The first point is this simulator's, and all have its structure. `out` is filled with one
        point's runs after another's, and runs beyond its length are dropped. `saved` may hold a
        state that this batch gave to `monitor.pause`. Threads may call this side by side.
        """

    def check(self) -> None:  # noqa: B027
        """Refuse runs that cannot reach the last record time."""

    def compile(self, seed: int, labels: np.ndarray) -> None:  # noqa: B027
        """Called before several threads run batches of this size, so that only one compiles."""

    def enlarged(self, error: RunError) -> Self | None:
        """The same runs with more capacity, if a lack of it was the cause of the error."""
        return None

    @property
    def output_bytes(self) -> int:
        """Of the records of one run."""
        rows = self.templates.values()
        return self.timeline.records * sum(math.prod(row.shape[1:]) * row.itemsize for row in rows)

    def blank(self, runs: int) -> Outcome:
        """Zeros with the shapes and types of the outcome of so many runs."""
        values = {
            name: np.zeros((runs, self.timeline.records, *row.shape[1:]), row.dtype)
            for name, row in self.templates.items()
        }
        return Outcome(values, np.zeros(runs) if self.ending else None)


SomeSimulator = TypeVar("SomeSimulator", bound=Simulator, covariant=True)


class Point(NamedTuple, Generic[SomeSimulator]):
    """One set of parameter values, and the seed of its runs."""

    simulator: SomeSimulator
    seed: int


def restored(saved: Saved, name: str, like: Tree) -> Tree | None:
    """A saved tree with the types and devices of `like`, or None if it does not fit them."""

    def fits(values: np.ndarray, like: np.ndarray | jax.Array) -> bool:
        if isinstance(like, np.ndarray):
            # Results may have been saved in a narrower type than they have now.
            return np.can_cast(values.dtype, like.dtype)
        return values.dtype == like.dtype

    def placed(values: np.ndarray, like: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
        if isinstance(like, np.ndarray):
            return values.astype(like.dtype, copy=False)
        return jax.make_array_from_callback(like.shape, like.sharding, lambda index: values[index])

    found = saved.tree(name, like)
    if found is None or not jax.tree.all(jax.tree.map(fits, found, like)):
        return None
    return jax.tree.map(placed, found, like)
