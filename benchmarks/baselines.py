"""Programs that jaxca is timed against. Each gives the final density of every run."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_HERE = Path(__file__).parent
_SCRATCH = tempfile.TemporaryDirectory(prefix="jaxca-benchmarks-")


class Missing(Exception):
    """A baseline is not installed."""


@cache
def _compiled_loops() -> Path:
    if not shutil.which("cc"):
        raise Missing("no C compiler")
    program = Path(_SCRATCH.name, "loops")
    command = ["cc", "-O3", "-march=native", _HERE / "loops.c", "-o", program, "-lm"]
    subprocess.run(list(map(str, command)), check=True)
    return program


def c_loop(rule: str, order: str, side: int, runs: int, time: int) -> Callable[[], np.ndarray]:
    """The loops of loops.c, with the runs split over one process a core."""
    program = _compiled_loops()

    def run() -> np.ndarray:
        shares = [len(part) for part in np.array_split(range(runs), min(CORES, runs))]
        commands = [[program, rule, order, side, n, time, seed] for seed, n in enumerate(shares)]
        jobs = [subprocess.Popen(list(map(str, c)), stdout=subprocess.PIPE) for c in commands]
        return np.array([line for job in jobs for line in job.communicate()[0].split()], float)

    return run
