"""Runs of an ODE, a block of them side by side, in calls that are short enough to interrupt."""

import functools
import math
import os
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxca import parameters, streams
from jaxca._support import caching
from jaxca._support.processors import cores
from jaxca._support.user_code import Fingerprint
from jaxca.errors import NotSupportedError
from jaxca.odes import integration, observing
from jaxca.odes.integration import Integrator, SolverState
from jaxca.odes.methods import FixedStep, Method
from jaxca.odes.observing import Measure, Source
from jaxca.odes.system import ODE
from jaxca.simulation.pacing import next_size
from jaxca.simulation.planning import digest_method
from jaxca.simulation.program import current_device
from jaxca.simulation.simulator import Cost, Monitor, Outcome, Point, Saved, Simulator
from jaxca.simulation.timeline import Timeline

if TYPE_CHECKING:
    import xarray as xr

# On a CPU a block has at most so many runs, so many variables, and so many numbers in its models.
_BLOCK_RUNS, _BLOCK_VARIABLES, _BLOCK_NUMBERS = 128, 2**9, 2**18
# Each run of an implicit method factors a matrix of its own, so a wide block would gain little.
_IMPLICIT_RUNS = 8
# One call makes at most so many records, of at most so many numbers in all.
_CALL_RECORDS, _CALL_NUMBERS = 128, 2**20
#: Beyond this many steps, their ends could not be told apart in 64 bits.
_MOST_STEPS = 1e13


class OdeSimulator(Simulator):
    """Making it does almost nothing, since a sweep makes one for each of its points."""

    schedule: Method
    points_in_chunk = 4096

    def __init__(
        self, ode: ODE, method: Method, observed: Mapping[str, Measure], timeline: Timeline
    ) -> None:
        self.ode, self.schedule, self.observed, self.timeline = ode, method, observed, timeline

    @property
    def method(self) -> str:
        return "diffrax"

    @property
    def cost(self) -> Cost:
        numbers = self._variables
        # The stages of a step and their copies, and for an implicit one a matrix or a Krylov basis.
        copies = 40 + (4 * min(numbers, 256) if self.schedule.is_implicit else 0)
        size = 8 * (numbers * copies + self._model_numbers)
        filling = 2**14 if current_device().platform == "cpu" else 2**24
        return Cost(size, numbers, filling, 1, f"{numbers:,} variables")

    @property
    def structure(self) -> Hashable:
        return self._flat.form.structure

    @property
    def templates(self) -> dict[str, np.ndarray]:
        return {name: np.zeros((0, *item.shape)) for name, item in self.observed.items()}

    @property
    def random_levels(self) -> list[str]:
        return ["initial"] if self.ode.is_random else []

    def code_digests(self) -> dict[str, str]:
        return dict(observing.code_of(self.observed))

    def remarks(self) -> dict[str, str]:
        digest = self.code_digests()[observing.EQUATIONS]
        return {"equations_digest": str(digest), "digest_method": digest_method()}

    @property
    def fingerprints(self) -> list[Fingerprint]:
        return list(observing.code_of(self.observed).values())

    @property
    def work(self) -> float:
        # The number of an adaptive method's steps is known only afterwards.
        method, end = self.schedule, float(self.timeline.end)
        steps = end / float(method.step) if isinstance(method, FixedStep) else 100
        return (steps + 1) * method.order * self._variables

    def check(self) -> None:
        method, end = self.schedule, self.timeline.end
        if self._flat.form.has_series:
            series = self.ode.series
            parameters.start_date(series)
            for part in series:
                part.check_covers(end)
        observing.check_for_pulses(method, self.observed)
        if isinstance(method, FixedStep) and end > _MOST_STEPS * float(method.step):
            raise NotSupportedError(
                f"{method.name} would need more than 10^13 steps to reach the time {float(end):g}."
            )

    def completed(self, result: "xr.Dataset") -> "xr.Dataset":
        others = {
            name: (axis, list(labels))
            for name, axis, labels in self.ode.coords
            if name != axis and axis in result.dims
        }
        return result.assign_coords(others)

    def finished(self, measured: list[Any], times: np.ndarray) -> list[np.ndarray]:
        """The values from what `ODE.measure` gave at these times, along (record, run, …)."""
        return measured

    def compile(self, seed: int, labels: np.ndarray) -> None:
        width = self._width(len(labels))
        with jax.enable_x64(True):
            block = self._block([(Point(self, seed), labels[0])] * width)
            self._advance(block, _begin(block), np.zeros(0), 0)

    def run_batch(
        self,
        points: Sequence[Point[Self]],
        labels: np.ndarray,
        out: Outcome,
        monitor: Monitor,
        saved: Saved | None,
    ) -> None:
        total = len(next(iter(out.values.values())))
        # With a start that is not random, all the runs of a point are the same.
        copies = 1 if self.ode.is_random else len(labels)
        runs = [(point, label) for point in points for label in labels[::copies]]
        runs = runs[: math.ceil(total / copies)]
        width, times = self._width(len(runs)), np.asarray(self.timeline.times(), np.float64)
        with jax.enable_x64(True):
            for first in range(0, len(runs), width):
                own = runs[first : first + width]
                rows = np.arange(first * copies, min((first + width) * copies, total))
                block = self._block(own + own[-1:] * (width - len(own)))
                for records, values in self._solve(block, own, times, monitor):
                    for array, found in zip(out.values.values(), values, strict=True):
                        array[rows, records] = found.swapaxes(0, 1)[rows // copies - first]
                    monitor.report(len(own) / len(runs) * len(times[records]) / len(times))

    def _solve(
        self, block: "_Block", runs: list[Any], times: np.ndarray, monitor: Monitor
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """Yields some of the records at a time, with their values along (record, run, …)."""
        position, done = _begin(block), 0
        budget = max(2**16 // (len(block.seeds) * self._variables), 8)
        while done < len(times):
            began = time.perf_counter()
            position, count, values = self._advance(block, position, times[done:], budget)
            count, seconds = int(count), time.perf_counter() - began
            ran_out = count < min(self._rows(len(block.seeds)), len(times) - done)
            budget = next_size(budget, budget if ran_out else None, seconds)
            if (failed := np.flatnonzero(np.asarray(position.failure))).size:
                raise self._error(position, failed[0], *runs[failed[0]])
            measured = jax.tree.map(lambda value, count=count: np.asarray(value)[:count], values)
            if count:
                yield slice(done, done + count), self.finished(measured, times[done : done + count])
            done += count
            # A checkpoint holds the batches that are finished, and this one would begin again.
            monitor.pause(dict)

    def _advance(
        self, block: "_Block", position: SolverState, times: np.ndarray, budget: int
    ) -> Any:
        padded = np.zeros(self._rows(len(block.seeds)))
        count = min(len(times), len(padded))
        padded[:count] = times[:count]
        sources = tuple(item.source for item in self.observed.values())
        return _advance(block, sources, padded, np.int64(count), np.int64(budget), position)

    def _error(self, position: SolverState, run: int, point: Point[Self], label: Any) -> Exception:
        size = integration.largest(jax.tree.map(lambda leaf: leaf[run], position.y))
        which = f" of realization {label[0]}" if self.ode.is_random else ""
        failure, reached = position.failure[run], float(position.t[run])
        method = point.simulator.schedule
        return integration.failure_error(method, failure, reached, float(size), which)

    def _block(self, runs: list[tuple[Point[Self], np.ndarray]]) -> "_Block":
        columns = zip(*(point.simulator._flat.leaves for point, _ in runs), strict=True)
        stacked = [np.array(own) if eqx.is_array(own[0]) else own[0] for own in columns]
        ode, method = self._flat.form.tree.unflatten(stacked)
        seeds = np.array([streams.seed_words(point.seed) for point, _ in runs])
        integrator = Integrator(observing.with_code(ode, self.observed), method)
        return _Block(integrator, seeds, np.array([label for _, label in runs], np.uint32))

    def _width(self, runs: int) -> int:
        """The runs in a block. On a CPU that depends on the model alone.

        XLA may round differently in code for another width, so a run would depend on its batch.
        """
        if current_device().platform != "cpu":
            return 1 << (runs - 1).bit_length()
        fitting = min(_BLOCK_VARIABLES // self._variables, _BLOCK_NUMBERS // self._model_numbers)
        most = _IMPLICIT_RUNS if self.schedule.is_implicit else _BLOCK_RUNS
        return 1 << (min(max(fitting, 1), most).bit_length() - 1)

    def _rows(self, width: int) -> int:
        numbers = sum(math.prod(item.shape) for item in self.observed.values())
        return min(max(_CALL_NUMBERS // max(width * numbers, 1), 1), _CALL_RECORDS)

    @property
    def _variables(self) -> int:
        return max(next(iter(self.observed.values())).numbers, 1)

    @property
    def _model_numbers(self) -> int:
        return sum(leaf.size for leaf in self._flat.leaves if eqx.is_array(leaf))

    @functools.cached_property
    def _flat(self) -> "_Flat":
        leaves, tree = jax.tree.flatten((self.ode, self.schedule))
        structure = caching.structure_of_flat(leaves, tree)
        form = caching.cached(
            (_Form, structure), lambda: _Form(tree, structure, bool(self.ode.series))
        )
        return _Flat(leaves, form)


class _Form(NamedTuple):
    """What is equal at many points of a sweep. They share one, to spare the garbage collector."""

    tree: Any
    structure: Hashable
    has_series: bool


class _Flat(NamedTuple):
    leaves: list[Any]
    form: _Form


class _Block(NamedTuple):
    """Runs that are solved side by side. Every array has an axis of runs."""

    integrator: Integrator
    seeds: np.ndarray
    labels: np.ndarray


def _compiler_options() -> dict[str, Any]:
    """A solver is dozens of tiny kernels, and compiling them takes longer than most solutions."""
    if not jax.__version__.startswith("0.10."):
        # Later versions have only the newer emitters, which have become quicker.
        return {}
    options = {
        "xla_cpu_use_fusion_emitters": False,
        # Each piece costs time, and pieces beyond the number of cores gain none.
        "xla_cpu_parallel_codegen_split_count": cores(),
    }
    given = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if name not in given}


@functools.partial(caching.jit, compiler_options=_compiler_options)
def _begin(block: _Block) -> SolverState:
    def begin(integrator: Integrator, seed: Array, label: Array) -> SolverState:
        # Tracing the keys takes a while, and a start that is given as numbers needs none.
        keys = None if isinstance(integrator.ode.start, Mapping) else streams.derive(seed, label)
        return integrator.begin(integrator.ode.initial(keys))

    for digest in block.integrator.ode.digests:
        digest.verify()
    return _each_run(begin, *block)


@functools.partial(caching.jit, compiler_options=_compiler_options)
def _advance(
    block: _Block,
    sources: tuple[Source, ...],
    times: Any,
    count: Any,
    budget: Any,
    position: SolverState,
) -> tuple[SolverState, Array, list[Array]]:
    """Make the first `count` records, or as many as `budget` more steps of each run reach."""
    limits = position.tries + budget

    def record(position: SolverState, t: Array) -> tuple[SolverState, Array, list[Array]]:
        def of_run(integrator: Integrator, position: SolverState, limit: Array) -> Any:
            position = integrator.advance(position, t, limit)
            covered = integration.covers(position, t)
            position, y = integrator.read(position, t)
            return position, covered, [observing.value(integrator.ode, s, t, y) for s in sources]

        position, covered, values = _each_run(of_run, block.integrator, position, limits)
        return position, jnp.all(covered & (position.failure == 0)), values

    def next_record(carried: tuple[Any, ...]) -> tuple[Any, ...]:
        position, made, _, arrays = carried
        position, reached, values = record(position, times[made])
        put = functools.partial(lax.dynamic_update_index_in_dim, index=made, axis=0)
        arrays = jax.tree.map(put, arrays, values)
        return position, made + reached, reached, arrays

    def blank(source: Source) -> Array:
        def of_run(integrator: Integrator, y: Any) -> Array:
            return observing.value(integrator.ode, source, times[0], y)

        shapes = jax.eval_shape(lambda: _each_run(of_run, block.integrator, position.y))
        return jax.tree.map(lambda leaf: jnp.zeros((len(times), *leaf.shape), leaf.dtype), shapes)

    first = position, jnp.array(0), jnp.array(True), list(map(blank, sources))
    last, made, _, arrays = lax.while_loop(lambda c: c[2] & (c[1] < count), next_record, first)
    return last, made, arrays


def _each_run(function: Any, *arguments: Any) -> Any:
    """A block of one run is not mapped, so its branches stay branches."""
    if next(filter(eqx.is_array, jax.tree.leaves(arguments))).shape[0] > 1:
        return eqx.filter_vmap(function)(*arguments)
    only = jax.tree.map(lambda leaf: leaf[0] if eqx.is_array(leaf) else leaf, arguments)
    return jax.tree.map(lambda leaf: leaf[None], function(*only))
