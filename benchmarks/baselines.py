"""Programs that jaxca is timed against. Each gives the final density of every run."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.timing import Done, Missing

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_HERE = Path(__file__).parent
_SCRATCH = tempfile.TemporaryDirectory(prefix="jaxca-benchmarks-")


@cache
def _compiled_loops() -> Path:
    if not shutil.which("cc"):
        raise Missing("no C compiler")
    program = Path(_SCRATCH.name, "loops")
    command = ["cc", "-O3", "-march=native", _HERE / "loops.c", "-o", program, "-lm"]
    subprocess.run(list(map(str, command)), check=True)
    return program


def c_loop(rule: str, order: str, side: int, runs: int, time: int) -> Callable[[], Done]:
    """The loops of loops.c, with the runs split over one process a core."""
    program = _compiled_loops()

    def run() -> Done:
        shares = [len(part) for part in np.array_split(range(runs), min(CORES, runs))]
        commands = [[program, rule, order, side, n, time, seed] for seed, n in enumerate(shares)]
        jobs = [subprocess.Popen(list(map(str, c)), stdout=subprocess.PIPE) for c in commands]
        return Done(np.array([n for job in jobs for n in job.communicate()[0].split()], float))

    return run


def golly(start: Callable[[], np.ndarray], steps: int) -> Callable[[], Done]:
    """QuickLife on a torus, on one core, timed without reading or writing patterns."""
    if not shutil.which("bgolly"):
        raise Missing("bgolly is not installed")
    cells, pattern = start(), Path(_SCRATCH.name, "start.rle")
    rows, columns = cells.shape
    body = "$\n".join(row.tobytes().decode() for row in np.where(cells, b"o", b"b"))
    pattern.write_text(
        f"#CXRLE Pos={-columns // 2},{-rows // 2}\n"
        f"x = {columns}, y = {rows}, rule = B3/S23:T{columns},{rows}\n"
        + re.sub(r"([ob]{64})", "\\1\n", body)
        + "!\n"
    )
    final = pattern.with_name("final.rle")
    command = ["bgolly", "-a", "QuickLife", "-q", "-b", "-m", str(steps), "-o", final, pattern]

    def run() -> Done:
        done = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
        stamps = re.findall(r"^([\d.]+) [\d,]+", done.stdout, re.MULTILINE)
        runs = re.findall(r"(\d*)o", final.read_text().split("rule")[1].replace("\n", ""))
        alive = sum(int(length or 1) for length in runs)
        return Done(np.array([alive / cells.size]), float(stamps[-1]) - float(stamps[0]))

    return run


def peer(name: str, start: Callable[[], np.ndarray], steps: int) -> Callable[[], Done]:
    """CAX or Mesa, from the Python in JAXCA_PEERS or else from this one."""
    python = os.environ.get("JAXCA_PEERS", sys.executable)
    if subprocess.run([python, "-c", f"import {name}"], capture_output=True).returncode:
        raise Missing(f"{name} is not installed")
    path = Path(_SCRATCH.name, f"{name}.npy")
    np.save(path, start())

    def run() -> Done:
        command = [python, str(_HERE / "peers.py"), name, str(path), str(steps)]
        seconds, density = map(float, subprocess.check_output(command).split())
        return Done(np.array([density]), seconds)

    return run
