"""Computing one chunk on one device, batch by batch, with checkpoints in time."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import xarray as xr

from jaxca import streams
from jaxca.engines.batch import Batch
from jaxca.errors import NotSupportedError, RunError
from jaxca.simulation import cluster, long_steps
from jaxca.simulation.runner import Outcome, Place, Runner
from jaxca.sweeping import moments
from jaxca.sweeping.bundle import Bundle
from jaxca.sweeping.store import Store
from jaxca.sweeping.study import Study, structure_of
from jaxca.sweeping.tiling import Chunk, inner_runs

_ABSORPTION = "absorption_time"
_OPEN_STEP = "open_step"


class Stopped(Exception):
    """The sweep is ending early, and this chunk's progress has been saved."""


class Context(NamedTuple):
    """What all tasks of a sweep share."""

    study: Study
    store: Store
    batch_size: int | None
    checkpoint_seconds: float
    stopping: Callable[[], bool]
    #: Told of each further number of site updates.
    report: Callable[[float], None]


class _Lot(NamedTuple):
    """One batch: some of the chunk's points, and some of the runs of each."""

    members: list[int]
    rows: slice


class Task:
    """Making it plans the points, which runs the user's code and so is left to the main thread."""

    def __init__(self, context: Context, chunk: Chunk) -> None:
        self.chunk, self._context, study = chunk, context, context.study
        self.plans = [study.plan(point) for point in chunk.points]
        self._seeds = [study.seed(point) for point in chunk.points]
        self._group = study.group(chunk.points[0])
        self._labels = chunk.labels(self._group.levels)
        self._failures: dict[int, str] = {}
        self._together = self.plans[0].devices > 1
        self._size = self._width = self._number = 0

    def run(self) -> xr.Dataset:
        context, self._saved_at = self._context, time.monotonic()
        runner = self.runner(0)
        blank = _arrays(runner.blank(len(self.plans) * len(self._labels)))
        types = {name: item["type"] for name, item in context.study.variables.items()}
        self._values = {
            name: array.reshape(len(self.plans), -1, *array.shape[1:]).astype(
                types.get(name, float)
            )
            for name, array in blank.items()
        }
        saved = context.store.read_checkpoint(self.chunk)
        if done := _unpacked(saved, "done", self._values):
            self._values = done
            self._failures = {int(k): v for k, v in json.loads(saved["failures"].item()).items()}
            self._size, self._width = saved["shape"].tolist()
        else:
            # Without the results of the finished batches, no batch can be skipped.
            saved = {}
            self._size, self._width = self.batch_shape(runner)
        runners = {0: runner}
        for number, lot in enumerate(self._lots()):
            self._number = number
            if saved and self._number < saved["lot"]:
                context.report(self._work(lot))
                continue
            first = lot.members[0]
            runners = {first: runners.get(first) or self.runner(first)}
            try:
                self._run_lot(
                    runners[first], lot, saved if saved and self._number == saved["lot"] else {}
                )
            except RunError:
                self._run_singly(lot)
        return self._content()

    def runner(self, member: int) -> Runner:
        runs = len(self.plans) * self.chunk.depth * inner_runs(self._group.levels)
        with self._context.study.at(self.chunk.points[member]):
            return Runner(
                self.plans[member], self._context.study.timeline, runs, self._context.batch_size, 1
            )

    def batch_shape(self, runner: Runner) -> tuple[int, int]:
        """The runs of one point in a batch, and the most points."""
        runs = self.chunk.depth * inner_runs(self._group.levels)
        # Packed runs go in groups, which an awkward number would break up.
        size = min(runner.batch_size, runs if runs < 16 else -(-runs // 16) * 16)
        return size, 1 if self._together else runner.batch_size // size

    def _lots(self) -> list[_Lot]:
        alike = defaultdict(list)
        for member, planned in enumerate(self.plans):
            alike[structure_of(planned.program), planned.clock[:2]].append(member)
        lots = []
        for members in alike.values():
            width = min(self._width, len(members))
            # The last point is repeated, so that every batch has the compiled shape.
            padded = members + members[-1:] * (-len(members) % width)
            for start in range(0, len(padded), width):
                for first in range(0, len(self._labels), self._size):
                    rows = slice(first, min(first + self._size, len(self._labels)))
                    lots.append(_Lot(padded[start : start + width], rows))
        return lots

    def _run_lot(self, runner: Runner, lot: _Lot, saved: dict[str, np.ndarray]) -> None:
        labels = self._labels.take(np.arange(self._size) + lot.rows.start, 0, mode="clip")
        programs = [self.plans[member].program for member in lot.members]
        program: Any = programs[0] if len(programs) == 1 else Bundle(programs)
        if not self._together:
            arrays, structure = eqx.partition(program, eqx.is_array)
            program = eqx.combine(jax.device_put(arrays, runner.device), structure)
        if len(programs) == 1:
            batch = program.checked_start(self._seeds[lot.members[0]], labels)
        else:
            seeds = np.stack([streams.seed_words(self._seeds[member]) for member in lot.members])
            batch, possible = program.start(seeds, labels)
            if not possible:
                raise RunError("One of the starts is impossible.")
        outcome, place = runner.blank(len(programs) * self._size), Place(0, 0)
        # A checkpoint from another kind of device may not fit, and the batch then starts afresh.
        if restored := _unpacked(saved, "batch", (batch, outcome)):
            batch = jax.tree.map(_placed_like, batch, restored[0])
            outcome, place = restored[1], Place(*saved["place"].tolist())
            if _OPEN_STEP + "0" in saved:
                like = long_steps.begin(program, batch, None)
                if open_step := _unpacked(saved, _OPEN_STEP, like):
                    place = place._replace(open_step=jax.tree.map(_placed_like, like, open_step))

        def pause(batch: Batch, place: Place) -> None:
            due = time.monotonic() - self._saved_at >= self._context.checkpoint_seconds
            stopping = self._context.stopping()
            due, stopping = cluster.agree([due, stopping]) if self._together else (due, stopping)
            if due or stopping:
                self._save(batch, outcome, place)
            if stopping:
                raise Stopped

        def report(share: float) -> None:
            self._context.report(share * self._work(lot))

        # A large chunk has many batches, and each may be over before the runner first pauses.
        if self._number and not saved:
            pause(batch, place)
        runner.run_batch(
            program, batch, outcome, slice(0, len(programs) * self._size), report, place, pause
        )
        for name, array in _arrays(outcome).items():
            each = array.reshape(len(programs), self._size, *array.shape[1:])
            self._values[name][lot.members, lot.rows] = each[:, : lot.rows.stop - lot.rows.start]

    def _run_singly(self, lot: _Lot) -> None:
        """Finds the points at fault, and gives delayed events the room that they lacked."""

        def watch(share: float) -> None:
            if self._context.stopping() and not self._together:
                raise Stopped

        for member in sorted(set(lot.members) - self._failures.keys()):
            runner = self.runner(member)
            try:
                outcome = runner.run(self._seeds[member], self._labels[lot.rows], watch)
            except (RunError, NotSupportedError) as error:
                # Larger delay queues may not fit in memory, which stops this point alone.
                self._failures[member] = str(error)
                continue
            for name, array in _arrays(outcome).items():
                self._values[name][member, lot.rows] = array

    def _save(self, batch: Batch, outcome: Outcome, place: Place) -> None:
        arrays = {
            "shape": [self._size, self._width],
            "lot": self._number,
            "place": [place.records, place.step],
            "failures": json.dumps(self._failures),
            **_packed("done", self._values),
            **_packed("batch", (jax.tree.map(cluster.gather, batch), outcome)),
            **_packed(_OPEN_STEP, place.open_step),
        }
        if not self._together or jax.process_index() == 0:
            self._context.store.write_checkpoint(self.chunk, arrays)
        self._saved_at = time.monotonic()

    def _work(self, lot: _Lot) -> float:
        return len(set(lot.members)) * (lot.rows.stop - lot.rows.start) * self._group.work

    def _content(self) -> xr.Dataset:
        study, chunk = self._context.study, self.chunk
        levels = [1 if count < 0 else count for count in self._group.levels[1:]]
        variables: dict[str, Any] = {}
        if _ABSORPTION in self._values:
            self._values["censored"] = np.isnan(self._values[_ABSORPTION])
        for name, array in self._values.items():
            array[list(self._failures)] = 0
            own = ("time", *study.variables[name]["dims"]) if name in study.variables else ()
            runs = array.reshape(len(array), -1, *levels, *array.shape[2:])
            variables[name] = ("point", "realization", "order", "noise", *own), runs
            if study.settings.keep == "moments":
                summed = moments.of_runs(runs, study.settings.orders is not None)
                variables[name] = ("point", "quantity", "moment", *own), summed
        errors = np.array([self._failures.get(member, "") for member in range(len(self.plans))])
        engines = [planned.engine.name for planned in self.plans]
        coordinates = {
            "point": chunk.points,
            "error": ("point", errors),
            "engine": ("point", engines),
        }
        return xr.Dataset(variables, coordinates, {"first": chunk.first, "end": chunk.end})


def _arrays(outcome: Outcome) -> dict[str, np.ndarray]:
    times = outcome.absorption_times
    return outcome.values | ({} if times is None else {_ABSORPTION: times})


def _packed(prefix: str, tree: Any) -> dict[str, Any]:
    return {f"{prefix}{number}": leaf for number, leaf in enumerate(jax.tree.leaves(tree))}


def _unpacked(saved: dict[str, np.ndarray], prefix: str, like: Any) -> Any:
    """The tree that was packed, or None if it does not have the shapes of `like`."""
    expected = _packed(prefix, like)
    if expected.keys() != {name for name in saved if name.startswith(prefix)}:
        return None
    if not all(_fits(saved[name], leaf) for name, leaf in expected.items()):
        return None
    leaves = [saved[name].astype(leaf.dtype, copy=False) for name, leaf in expected.items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def _fits(saved: np.ndarray, like: np.ndarray | jax.Array) -> bool:
    # Results, which are on the host, may have been saved in a narrower type than they have now.
    casting: Any = "safe" if isinstance(like, np.ndarray) else "no"
    return saved.shape == like.shape and np.can_cast(saved.dtype, like.dtype, casting)


def _placed_like(like: jax.Array, values: np.ndarray) -> jax.Array:
    return jax.make_array_from_callback(like.shape, like.sharding, lambda index: values[index])
