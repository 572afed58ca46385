"""Jobs spread over this process's devices and cores."""

import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext

import jax
from jax import Device

from jaxca import streams
from jaxca._support.processors import cores
from jaxca.simulation.program import current_device

Job = Callable[[], None]

_POLL_SECONDS = 0.25


class Stopped(Exception):
    """A job has ended early, because it was asked to."""


def placement(keeps_to_cpu: bool) -> AbstractContextManager[object]:
    """In this context JAX's default device is of the kind on which such runs belong."""
    moves = keeps_to_cpu and current_device().platform != "cpu"
    return jax.default_device("cpu") if moves else nullcontext()


def available(spans_devices: bool, in_host_memory: int | None = None) -> list[Device]:
    """The device of each job that can run at one time. A job that spans devices runs alone.

    On CPUs the jobs share the host's memory, which holds `in_host_memory` of them.
    """
    first = current_device()
    if spans_devices:
        return [first]
    devices = [first] if jax.default_device.value else jax.local_devices()
    if first.platform != "cpu":
        return devices
    # One compiled loop keeps to one core, so each core gets a job of its own.
    count = max(cores(), len(devices))
    return list(itertools.islice(itertools.cycle(devices), min(count, in_host_memory or count)))


class Pool:
    """One thread for each of `devices`, in which that device is JAX's default."""

    def __init__(self, devices: Sequence[Device]) -> None:
        #: Set after an error or an interruption. A long job should look at it often.
        self.stop = threading.Event()
        self._count = len(devices)
        self._x64 = jax.config.read("jax_enable_x64")
        self._free: queue.SimpleQueue[Device] = queue.SimpleQueue()
        for device in devices:
            self._free.put(device)

    def run(
        self,
        jobs: Iterable[Job],
        *,
        poll: Job | None = None,
        last: Job | None = None,
        wait_after_interrupt: bool = False,
    ) -> None:
        """Run the jobs, and raise the first error of any.

        This thread makes the jobs, calls `poll` and hears Ctrl-C. `last` is started after all the
        others, even after an error, and may then be started a second time.
        """
        threads = ThreadPoolExecutor(self._count)
        pending: set[Future[None]] = set()

        def wait_until_at_most(count: int) -> None:
            while len(pending) > count:
                for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                    pending.remove(future)
                    future.result()
                if poll is not None:
                    poll()

        try:
            for job in itertools.chain(jobs, [last] if last else []):
                pending.add(threads.submit(self.run_here, job))
                # One more than can run, so that no thread waits while the next job is made.
                wait_until_at_most(self._count)
            wait_until_at_most(0)
        except BaseException as error:
            self.stop.set()
            for future in pending:
                future.cancel()
            if last is not None:
                threads.submit(self.run_here, last)
            threads.shutdown(wait_after_interrupt or not isinstance(error, KeyboardInterrupt))
            raise
        threads.shutdown()

    def run_here(self, job: Job) -> None:
        """Run one job in the calling thread, on a device that is free."""
        # These settings belong to a thread, and are part of the key to compiled code.
        with self._free_device(), jax.enable_x64(self._x64), streams.fixed_settings():
            job()

    @contextmanager
    def _free_device(self) -> Iterator[None]:
        device = self._free.get()
        try:
            with jax.default_device(device):
                yield
        finally:
            self._free.put(device)
