"""A model of whatever kind, set up to run: what the runner and the results need from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, Protocol, Self, TypeVar

import jax
import numpy as np

from jaxca._support.user_code import Fingerprint
from jaxca.cells import Tree
from jaxca.errors import RunError
from jaxca.simulation.progress import Report
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

#: What a checkpoint should hold, by name: arrays, or trees of them.
Entries = Mapping[str, object]

ABSORPTION_TIME, STOPPING_TIME = "absorption_time", "stopping_time"
#: The variable of a result that holds what each run needs to go on.
KEPT_STATE = "kept_state"
POINTS_IN_CHUNK = 256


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
    #: What to do if a batch does not fit in memory.
    advice: str = "Use a smaller batch_size or a smaller model."
    #: Whether it runs on the CPU even where JAX's default device is an accelerator.
    keeps_to_cpu: bool = False


class KeptState(NamedTuple):
    #: Along (run, byte).
    rows: np.ndarray
    step: int
    #: Equal for simulators that would have made the same rows.
    digest: str


class ScheduleOrMethod(Protocol):
    """A schedule, or what stands in its place, such as the method that solves an ODE."""

    @property
    def name(self) -> str: ...

    def describe(self) -> str: ...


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
    #: As it runs, with any default settled.
    schedule: ScheduleOrMethod
    #: The usual limit for a sweep, which sets up all the points of a chunk before it runs any.
    points_in_chunk = POINTS_IN_CHUNK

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
    @abstractmethod
    def random_levels(self) -> list[str]:
        """Where chance enters a run: in any of "initial", "order" and "noise".

        Studies run a level that is not listed only once, and give it no variance.
        """

    @abstractmethod
    def code_digests(self) -> dict[str, str]:
        """Of each piece of the user's code that runs, under a name that begins with "code of"."""

    @property
    def fingerprints(self) -> list[Fingerprint]:
        """Of that code. A sweep checks that making one point has not changed another's code."""
        return []

    @property
    def work(self) -> float:
        """The updates of elements in one run, for forecasts and for the size of sweeps' chunks."""
        return float((math.ceil(self.timeline.end) + 1) * self.cost.elements)

    def terms(self) -> dict[str, str]:
        """For a result's attributes: how the schedule runs this model, in words."""
        return {"schedule_description": self.schedule.describe()}

    def remarks(self) -> dict[str, str]:
        """For a result's attributes: what holds under any schedule and on any machine."""
        return {}

    @property
    def condition(self) -> str | None:
        """The `stop_when` in its usual spelling, or the name of its function."""
        return None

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

    def compile_shared(self, runs: int) -> None:  # noqa: B027
        """Compile what the simulators of a comparison share, for batches of so many runs."""

    def enlarged(self, error: RunError) -> Self | None:
        """The same runs with more capacity, if a lack of it was the cause of the error.

        The runner then begins them again, in batches that suit the new `cost`. That may happen
        many times, until a run does not fit in memory. The `templates` must stay as they are.
        """
        return None

    def completed(self, result: "xr.Dataset") -> "xr.Dataset":
        """The result of `simulate` with all else that belongs in it, such as a table of agents.

        It is called on the simulator that made all the runs, which may be an enlarged one. The
        first of a run's labels is its realization, and a batch may repeat its last run.
        """
        return result

    def facts(self) -> dict[str, str]:
        """All that a result of `simulate` records about the way of running."""
        return {
            "schedule": self.schedule.name,
            **self.terms(),
            **self.remarks(),
            **({} if self.condition is None else {"stop_when": self.condition}),
            "engine": self.method,
            **self.method_remarks,
        }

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
