"""`sweep`: run every point of a design into a folder, or go on from where that stopped."""

import re
import time as clock
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import jax
import xarray as xr
from numpy.typing import ArrayLike

from jaxca import streams
from jaxca._support import checks
from jaxca.comparison.stops import Stops
from jaxca.engines import Engine
from jaxca.errors import InputError, RunError
from jaxca.observables.names import Observed
from jaxca.observables.stopping import StopWhen
from jaxca.simulation import cluster, interrupts, room
from jaxca.sweeping import manifest
from jaxca.sweeping.coverage import Coverage
from jaxca.sweeping.design import Design
from jaxca.sweeping.forecast import Forecast, forecast
from jaxca.sweeping.loading import assemble
from jaxca.sweeping.points import Maker, ModelSource, ScheduleSource
from jaxca.sweeping.progress import Meter
from jaxca.sweeping.store import Store
from jaxca.sweeping.study import Study, SweepSettings
from jaxca.sweeping.task import Context
from jaxca.sweeping.tiling import Chunk
from jaxca.sweeping.workers import work_through
from jaxca.transitions import probing


def sweep(
    model: ModelSource,
    axes: Mapping[str, object],
    out: str | PathLike[str],
    *,
    time: float | None = None,
    realizations: int = 1,
    seed: int | None = None,
    schedule: ScheduleSource = None,
    observe: Observed | None = None,
    every: float | None = 1,
    times: ArrayLike | None = None,
    stop_at_absorption: bool = False,
    stop_when: StopWhen | None = None,
    points: object = None,
    design: str = "grid",
    samples: int | None = None,
    random_numbers: str = "independent",
    orders: int | None = None,
    noises: int | None = None,
    keep: str = "runs",
    shard: str | tuple[int, int] | None = None,
    checkpoint_seconds: float = 120,
    chunk_runs: int | None = None,
    engine: str | Engine = "auto",
    batch_size: int | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> xr.Dataset | Forecast:
    """Run the model at every combination of the axes' values, and store the results in `out`.

    An axis is a parameter of the model, "schedule", "alpha" or "rate". A lattice model also has
    "initial", "initial_density", "size" and "rule". `model` and `schedule` may be functions of some
    axes. `points` adds a list that varies jointly, and `design` a sample. `orders` adds the
    variance split of `compare`.
    `time`, `every` and `times` say when the runs are recorded, and `stop_at_absorption` and
    `stop_when` when they stop, as in `simulate`.

    The same call resumes, and one with more `realizations` computes only the new ones. It returns
    the means and variances; `load(out)` gives every run. A `shard` returns those of its own runs,
    unless it is the last to finish. With `dry_run` it returns a forecast.
    """
    dry_run, progress = checks.flag("dry_run", dry_run), checks.flag("progress", progress)
    store = Store(out)
    part, parts = _share(shard)
    store.check_usable()
    realizations = checks.whole("realizations", realizations, 1)
    interval = float(checks.parameter("checkpoint_seconds", checkpoint_seconds, 0))
    chunk_runs = None if chunk_runs is None else checks.whole("chunk_runs", chunk_runs, 1)
    begun = store.read()
    if seed is None and not begun and (parts > 1 or jax.process_count() > 1):
        raise InputError("Several processes must all be given the same seed.")
    seed = store.manifest["study"]["seed"] if seed is None and begun else streams.resolve_seed(seed)
    stops = Stops.of(observe, stop_at_absorption, stop_when)
    settings = SweepSettings(
        time,
        every,
        seed,
        random_numbers,
        keep,
        orders,
        noises,
        stops.at_absorption,
        times,
        stop_when,
    )
    layout = Design(axes, points, design, samples, seed)
    if begun:
        layout.keep_sample(store.manifest["study"], store.points)
    maker = Maker(model, schedule, layout.values.get("schedule", []), list(layout.dims))

    with probing.remembering():
        study = Study(layout, maker, settings.checked(), stops.observe, engine, sample=dry_run)
        context = Context(study, store, batch_size, interval, bool, lambda updates: None)
        manifest.settle(context, realizations, chunk_runs, write=not dry_run)
        if dry_run:
            share = _of_shards(store, [(part, parts)])
            return forecast(context, Coverage(store, realizations).missing(share))
        result = _run_share(context, part, parts, progress)
    if (edge := result.get(f"{room.NAME}_mean")) is not None and (edge > 0).any():
        count = int((edge.isel(time=-1) > 0).sum())
        warnings.warn(f"At {count:,} of the points some runs {room.CONSEQUENCE}", stacklevel=2)
    if result.attrs.get("failures"):
        raise RunError(f"{result.attrs['failures']} The other points are in {store.folder}.")
    return result


@interrupts.sigterm_as_ctrl_c()
@interrupts.never_lost()
def _run_share(context: Context, part: int, parts: int, progress: bool) -> xr.Dataset:
    store, process, processes = context.store, jax.process_index(), jax.process_count()
    if not cluster.all_equal(int(store.manifest["id"][:7], 16)):
        raise InputError(f"The processes do not all see the same {store.folder}. Use a shared one.")
    # The processes of a job may each be given another shard. They divide all those between them.
    share = _of_shards(store, cluster.from_each([part, parts]).tolist())
    name = f"shard-{part}-of-{parts}"
    if processes > 1:
        name += f"-process-{process}-of-{processes}"
    with store.lock(name):
        store.tidy()
        notes: list[str] = []
        repaired: set[Path] = set()
        while True:
            coverage = _compute(context, share, progress, notes)
            # Until the last shard has finished, none reads what the others have written.
            if cluster.agree(coverage.complete):
                share = list(store.chunks())
            result, damaged = assemble(store, coverage.pieces(share), runs=False)
            if not cluster.agree(bool(damaged)):
                return result
            notes = [f"{reason}, so it is computed again." for _, reason in damaged]
            for path, reason in damaged:
                if path in repaired:
                    raise RunError(f"{reason}, though it was just written. Check that disk.")
                repaired.add(path)
                path.unlink(missing_ok=True)
            # Nobody goes on until every process has cleared away the damaged chunks.
            cluster.all_equal(0)


def _compute(context: Context, share: list[Chunk], progress: bool, notes: list[str]) -> Coverage:
    """Compute this process's part of what the share lacks, and wait for the other processes."""
    study, store = context.study, context.store
    process, processes = jax.process_index(), jax.process_count()
    own = share if study.spans_devices else share[process::processes]
    pending = Coverage(store, store.realizations).missing(own)
    names = [store.path(chunk).name for chunk in pending]
    if study.spans_devices and not cluster.all_equal(streams.digest(names) >> 34):
        raise InputError(
            f"The processes see different chunks in {store.folder}. Wait for any other job that "
            "writes there, and run the same command again."
        )
    meter = Meter(sum(_work(study, chunk) for chunk in pending), progress)
    for note in notes:
        meter.note(note)
    work_through(context._replace(report=meter.add), pending, meter)
    coverage = Coverage(store, store.realizations)
    # A process that left early would take the cluster down. If one dies, JAX ends the others.
    while processes > 1 and coverage.missing(share):
        clock.sleep(0.5)
        coverage = Coverage(store, store.realizations)
    return coverage


def _share(shard: object) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 0 < int(match[2]) >= int(match[1]):
        raise InputError(f"A shard is i/n, with i from 0 to n - 1 or from 1 to n, not {shard!r}.")
    # Shard n is shard 0, so that job arrays may count from either.
    return int(match[1]) % int(match[2]), int(match[2])


def _of_shards(store: Store, shards: list[tuple[int, int]]) -> list[Chunk]:
    distinct = set(map(tuple, shards))
    return [
        chunk
        for number, chunk in enumerate(store.chunks())
        if any(number % parts == part for part, parts in distinct)
    ]


def _work(study: Study, chunk: Chunk) -> float:
    group = study.group(chunk.points[0])
    return chunk.runs(group.levels) * group.work
