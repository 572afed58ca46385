"""Several processes, joined by JAX's own runtime. With one process all of this does nothing."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxca._support import checks
from jaxca.errors import InputError

# Jobs on a busy file system can take minutes to load Python.
_START_SECONDS = 300


def join_cluster(
    coordinator: str | None = None,
    processes: int | None = None,
    process: int | None = None,
    timeout: int = 60,
) -> None:
    """Join the other processes of a job. Call it before JAX computes anything.

    Under `srun` with several tasks it needs no arguments. Otherwise give the HOST:PORT of process
    0, the number of processes and this one's number; with none of these it does nothing. If a
    process is silent for `timeout` seconds, the others end too. They wait for one that is slow.
    """
    given = [value is not None for value in (coordinator, processes, process)]
    # A batch script has SLURM's variables too, but only the tasks of a step belong together.
    under_srun = int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1
    if jax.distributed.is_initialized() or not (any(given) or under_srun):
        return
    if not all(given) and not under_srun:
        raise InputError("Give the coordinator, the number of processes and this process's number.")
    if processes is not None and process is not None:
        checks.whole("process", process, 0, checks.whole("processes", processes, 1) - 1)
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise InputError(f"The coordinator is HOST:PORT, not {coordinator!r}.")
    timeout = checks.whole("timeout", timeout, 1)
    # That service takes SIGTERM for itself, so that a sweep would neither save nor stop.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        _own_gpus(),
        initialization_timeout=max(timeout, _START_SECONDS),
        heartbeat_timeout_seconds=timeout,
        shutdown_timeout_seconds=max(5 * timeout, 60),
        # By default it would listen on every interface, even for a job on one machine.
        coordinator_bind_address=coordinator if _is_loopback(coordinator) else None,
    )
    # Gloo, which links CPU processes, connects at the first exchange and then waits only 30 s for
    # the others. Right now all are here. It also prints lines that would spoil a JSON result.
    with _output_to_stderr():
        from_each(0)


def from_each(values: Any) -> np.ndarray:
    """Whole numbers, with a first axis of processes. All must call this together."""
    values = np.asarray(values)
    if jax.process_count() == 1:
        return values[None]
    # Over all devices, as for a split grid, so that one set of connections serves both.
    devices = jax.devices()
    mesh = Mesh(np.array(devices), ("devices",))
    rows = jax.make_array_from_callback(
        (len(devices), *values.shape),
        NamedSharding(mesh, PartitionSpec("devices")),
        lambda _: values[None].astype(np.int32),
    )
    shared = jax.jit(_same, out_shardings=NamedSharding(mesh, PartitionSpec()))(rows)
    _, firsts = np.unique([device.process_index for device in devices], return_index=True)
    return np.asarray(shared)[firsts].astype(values.dtype)


def agree(values: Any) -> np.ndarray:
    """The largest of each number over all processes, which must all call this together."""
    return from_each(values).max(axis=0) if np.size(values) else np.asarray(values)


def all_equal(value: int) -> bool:
    return not agree([value, -value]).sum()


def gather(array: jax.Array) -> np.ndarray:
    """An array on the host, even if other processes hold parts of it."""
    whole = array.is_fully_addressable or array.is_fully_replicated
    return np.asarray(array if whole else multihost_utils.process_allgather(array, tiled=True))


def _own_gpus() -> list[int] | None:
    """Which of the GPUs that a SLURM task can see are its own. None leaves the choice to JAX.

    JAX would take the one numbered SLURM_LOCALID, which is right only if the tasks of a node all
    see the same GPUs and have one each.
    """
    environment = os.environ
    if "SLURM_STEP_TASKS_PER_NODE" not in environment or "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", 0))
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    visible = len(listed.split(",")) if listed else on_node
    task, tasks = int(environment["SLURM_LOCALID"]), _tasks_on_this_node()
    if not visible:
        # SLURM manages no GPUs here. An empty list leaves a lone task whatever the node has.
        return [] if tasks == 1 else None
    # The count may follow a type, as in a100:2.
    per_task = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    if visible < on_node or per_task == str(visible):
        # SLURM has bound the task, which sees only its own. JAX numbers those from 0.
        return list(range(visible))
    if visible < tasks:
        return [task % visible]
    return np.array_split(np.arange(visible), tasks)[task].tolist()


def _tasks_on_this_node() -> int:
    # For three nodes with two tasks and one with a single task, SLURM writes "2(x3),1".
    text = os.environ["SLURM_STEP_TASKS_PER_NODE"]
    counts = []
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts += [int(tasks)] * int(nodes or 1)
    return counts[int(os.environ["SLURM_NODEID"])]


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Also what native code prints, which `contextlib.redirect_stdout` does not reach."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def _same(array: jax.Array) -> jax.Array:
    return array


def _is_loopback(address: str | None) -> bool:
    return address is not None and address.startswith(("localhost:", "127.", "[::1]:"))
