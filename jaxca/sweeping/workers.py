"""Chunks spread over this process's devices and cores."""

import itertools
import queue
import threading
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import jax

from jaxca import streams
from jaxca.simulation import cluster
from jaxca.simulation.program import current_device
from jaxca.simulation.runner import cores
from jaxca.sweeping.progress import Meter
from jaxca.sweeping.study import Study
from jaxca.sweeping.task import Context, Stopped, Task
from jaxca.sweeping.tiling import Chunk


def seats(study: Study) -> list[Any]:
    """A device for each chunk that can run at one time."""
    first = current_device()
    if study.spans_devices:
        return [first]
    devices = [first] if jax.default_device.value else jax.local_devices()
    if first.platform != "cpu":
        return devices
    # One compiled loop keeps to one core, and all share the host's memory.
    count = min(max(cores(), len(devices)), study.workers)
    return list(itertools.islice(itertools.cycle(devices), count))


def work_through(context: Context, chunks: Iterable[Chunk], meter: Meter) -> None:
    """On an error or an interruption, chunks under way are saved as checkpoints first."""
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()
    devices, stop, x64 = seats(context.study), threading.Event(), jax.config.read("jax_enable_x64")
    for device in devices:
        free.put(device)
    context = context._replace(stopping=stop.is_set)
    together, parted = context.study.spans_devices, threading.Event()

    def part_if_any_stops() -> None:
        # Processes that share a grid stop at the same place, or one would wait for the other.
        if parted.is_set() or cluster.agree(stop.is_set()):
            parted.set()
            raise Stopped

    def work(task: Task) -> None:
        if together:
            part_if_any_stops()
        device = free.get()
        try:
            # These settings belong to a thread, and are part of the key to compiled code.
            with jax.default_device(device), jax.enable_x64(x64), streams.fixed_settings():
                content = task.run()
        except BaseException:
            parted.set()
            raise
        finally:
            free.put(device)
        if not together or jax.process_index() == 0:
            context.store.write_chunk(task.chunk, content)

    def take_leave() -> None:
        part_if_any_stops()
        parted.set()

    running: set[Future[None]] = set()

    def wait_for_room(most: int) -> None:
        nonlocal running
        while len(running) > most:
            done, running = wait(running, 0.25, FIRST_COMPLETED)
            for future in done:
                future.result()
            meter.show()

    with ThreadPoolExecutor(len(devices)) as pool:
        try:
            for chunk in chunks:
                running.add(pool.submit(work, Task(context, chunk)))
                # One more than can run, so that no worker waits while the next is planned.
                wait_for_room(len(devices))
            if together:
                running.add(pool.submit(take_leave))
            wait_for_room(0)
        except BaseException as error:
            stop.set()
            if together:
                pool.submit(take_leave)
            pool.shutdown(cancel_futures=not together)
            # Stopped comes by itself only if a process that shares the grid was interrupted.
            raise KeyboardInterrupt() if isinstance(error, Stopped) else error  # noqa: B904
        finally:
            meter.show(final=True)
