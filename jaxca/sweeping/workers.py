"""Chunks as jobs for this process's devices and cores."""

import threading
from collections.abc import Iterable
from functools import partial

import jax

from jaxca.simulation import cluster, workers
from jaxca.simulation.workers import Stopped
from jaxca.sweeping.progress import Meter
from jaxca.sweeping.task import Context, Task
from jaxca.sweeping.tiling import Chunk


def work_through(context: Context, chunks: Iterable[Chunk], meter: Meter) -> None:
    """On an error or an interruption, chunks under way are saved as checkpoints first."""
    together = context.study.spans_devices
    pool = workers.Pool(context.study.devices())
    context = context._replace(stopping=pool.stop.is_set)
    # Set once this process has had its last exchange with those that share its grid.
    parted = threading.Event()

    def stop_if_any_stops() -> None:
        # Processes that share a grid stop at the same place, or one would wait for the other.
        if parted.is_set() or cluster.agree(pool.stop.is_set()):
            parted.set()
            raise Stopped

    def work(task: Task) -> None:
        if together:
            stop_if_any_stops()
        try:
            content = task.run()
        except BaseException:
            parted.set()
            raise
        if not together or jax.process_index() == 0:
            context.store.write_chunk(task.chunk, content)

    def part() -> None:
        stop_if_any_stops()
        parted.set()

    jobs = (partial(work, Task(context, chunk)) for chunk in chunks)
    try:
        pool.run(jobs, poll=meter.show, last=part if together else None, wait_after_interrupt=True)
    except Stopped:
        # It comes by itself only if a process that shares the grid was interrupted.
        raise KeyboardInterrupt from None
    finally:
        meter.show(final=True)
