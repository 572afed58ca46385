"""`sweep`: run every point of a design into a folder, or go on from where that stopped."""

import re
import time as clock
import warnings
from collections.abc import Mapping
from os import PathLike
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxca import checks, cluster, streams
from jaxca.engines import probing
from jaxca.errors import InputError
from jaxca.simulation import room
from jaxca.sweeping import manifest
from jaxca.sweeping.design import Design
from jaxca.sweeping.forecast import Forecast, forecast
from jaxca.sweeping.loading import assemble
from jaxca.sweeping.points import Maker
from jaxca.sweeping.progress import Meter
from jaxca.sweeping.store import Damaged, Store
from jaxca.sweeping.study import Settings, Study
from jaxca.sweeping.task import Context
from jaxca.sweeping.tiling import Chunk
from jaxca.sweeping.workers import work_through


def sweep(
    model: Any,
    axes: Mapping[str, Any],
    out: str | PathLike[str],
    *,
    time: float,
    realizations: int = 1,
    seed: int | None = None,
    schedule: Any = None,
    observe: Any = None,
    every: float | None = 1,
    stop_at_absorption: bool = False,
    points: Any = None,
    design: str = "grid",
    samples: int | None = None,
    random_numbers: str = "independent",
    orders: int | None = None,
    noises: int | None = None,
    keep: str = "runs",
    shard: str | tuple[int, int] | None = None,
    checkpoint_seconds: float = 120,
    chunk_runs: int | None = None,
    engine: str = "auto",
    batch_size: int | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> xr.Dataset | Forecast:
    """Run the model at every combination of the axes' values, and store the results in `out`.

    An axis is a parameter of the rule, "schedule", "alpha", "rate", "initial", "initial_density",
    "size" or "rule". `model` and `schedule` may also be functions of some axes. `points` adds a
    list that varies jointly, and `design` a sample. `orders` adds the variance split of `compare`.

    The same call resumes, and one with more `realizations` computes only the new ones. It returns
    the means and variances; `load(out)` gives every run. With `dry_run` it returns a forecast.
    """
    store, (part, parts) = Store(out), _share(shard)
    store.check_usable()
    realizations = checks.whole("realizations", realizations, 1)
    interval = float(checks.parameter("checkpoint_seconds", checkpoint_seconds, 0))
    chunk_runs = None if chunk_runs is None else checks.whole("chunk_runs", chunk_runs, 1)
    begun = store.read()
    if seed is None and not begun and (parts > 1 or jax.process_count() > 1):
        raise InputError("Several processes must all be given the same seed.")
    seed = store.manifest["study"]["seed"] if seed is None and begun else streams.resolve_seed(seed)
    settings = Settings(time, every, seed, random_numbers, keep, orders, noises, stop_at_absorption)
    layout = Design(axes, points, design, samples, seed)
    if begun:
        layout.keep_sample(store.manifest["study"], store.points)
    maker = Maker(model, schedule, layout.values.get("schedule", []), list(layout.dims))

    with probing.remembering():
        study = Study(layout, maker, settings.checked(), observe, engine)
        context = Context(study, store, batch_size, interval, bool, lambda updates: None)
        if dry_run:
            manifest.settle(store, study, realizations, chunk_runs, write=False)
            return forecast(
                context, [c for c in _of_share(store, part, parts) if not store.path(c).exists()]
            )
        with store.lock("manifest", wait=600):
            manifest.settle(store, study, realizations, chunk_runs, write=True)
        _run_share(context, part, parts, progress)
    result = assemble(store, runs=False)
    if (edge := result.get(f"{room.NAME}_mean")) is not None and (edge > 0).any():
        count = int((edge.isel(time=-1) > 0).sum())
        warnings.warn(f"At {count:,} of the points some runs {room.CONSEQUENCE}", stacklevel=2)
    if result.attrs.get("failures"):
        raise InputError(f"{result.attrs['failures']} The other points are in {store.folder}.")
    return result


def _run_share(context: Context, part: int, parts: int, progress: bool) -> None:
    study, store = context.study, context.store
    process, processes = jax.process_index(), jax.process_count()
    if not cluster.all_equal(int(store.manifest["id"][:7], 16)):
        raise InputError(f"The processes do not all see the same {store.folder}. Use a shared one.")
    shared = _of_share(store, part, parts)
    own = shared if study.spans_devices else shared[process::processes]
    name = f"shard-{part}-of-{parts}" + f"-process-{process}-of-{processes}" * (processes > 1)
    with store.lock(name, wait=0):
        store.tidy()
        damaged: list[str] = []
        missing = np.array([not _is_done(store, chunk, damaged) for chunk in own], bool)
        # Nobody goes on until every process has cleared away its damaged chunks.
        cluster.all_equal(0)
        if study.spans_devices:
            missing = cluster.agree(missing)
        pending = [chunk for chunk, needed in zip(own, missing, strict=True) if needed]
        meter = Meter(sum(_work(study, chunk) for chunk in pending), progress)
        for reason in damaged:
            meter.note(f"{reason}, so it is computed again.")
        work_through(context._replace(report=meter.add), pending, meter)
    # A process that left early would take the cluster down. If one dies, JAX ends the others.
    for chunk in shared if processes > 1 else ():
        while not store.path(chunk).exists():
            clock.sleep(0.2)


def _share(shard: Any) -> tuple[int, int]:
    if shard is None:
        return 0, 1
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 0 < int(match[2]) >= int(match[1]):
        raise InputError(f"A shard is i/n, with i from 0 to n - 1 or from 1 to n, not {shard!r}.")
    # Shard n is shard 0, so that job arrays may count from either.
    return int(match[1]) % int(match[2]), int(match[2])


def _of_share(store: Store, part: int, parts: int) -> list[Chunk]:
    return [chunk for number, chunk in enumerate(store.chunks()) if number % parts == part]


def _is_done(store: Store, chunk: Chunk, damaged: list[str]) -> bool:
    try:
        return store.read_chunk(chunk) is not None
    except Damaged as error:
        damaged.append(str(error))
        store.path(chunk).unlink(missing_ok=True)
        return False


def _work(study: Study, chunk: Chunk) -> float:
    group = study.group(chunk.points[0])
    return chunk.runs(group.levels) * group.work
