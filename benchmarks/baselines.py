"""Programs that jaxca is timed against. Each gives a statistic of every run's final state."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.timing import Done, Missing

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_HERE = Path(__file__).parent
_SCRATCH = tempfile.TemporaryDirectory(prefix="jaxca-benchmarks-")


@cache
def _built(model: str, *definitions: str) -> Path:
    if not shutil.which("cc"):
        raise Missing("no C compiler")
    program, source = Path(tempfile.mkdtemp(dir=_SCRATCH.name), model), f"{_HERE}/loops/{model}.c"
    command = ["cc", "-O3", "-march=native", *definitions, source, "-o", str(program), "-lm"]
    subprocess.run(command, check=True)
    return program


@cache
def _python_with(package: str) -> str:
    """The Python in JAXCA_PEERS or else this one, whichever has the package."""
    for python in filter(None, [os.environ.get("JAXCA_PEERS"), sys.executable]):
        if not subprocess.run([python, "-c", f"import {package}"], capture_output=True).returncode:
            return python
    raise Missing(f"{package} is not installed")


def _on_each_core(program: list[object], runs: int, time: float) -> Callable[[], Done]:
    """The runs split over one process a core. loops/torus.h describes what a program prints."""

    def run() -> Done:
        shares = [len(part) for part in np.array_split(range(runs), min(CORES, runs))]
        commands = [list(map(str, [*program, n, time, seed])) for seed, n in enumerate(shares)]
        with ThreadPoolExecutor(len(commands)) as threads:
            outputs = list(threads.map(subprocess.check_output, commands))
        tables = [np.array(output.split(), float).reshape(-1, 2) for output in outputs]
        values, events = np.concatenate([table[:-1] for table in tables]).T
        seconds, processor_seconds = np.array([table[-1] for table in tables]).T
        return Done(values, seconds.max(), processor_seconds.sum(), events.sum())

    return run


def c_loop(
    model: str,
    schedule: str,
    side: int,
    statistic: str,
    parameters: Mapping[str, float],
    runs: int,
    time: float,
) -> Callable[[], Done]:
    """One of the programs in loops/, built for this side and these parameters."""
    macros = {"SCHEDULE": schedule.replace("-", "_"), "SIDE": side, "STATISTIC": statistic}
    definitions = [f"-D{name}={value}" for name, value in {**macros, **parameters}.items()]
    return _on_each_core([_built(model, *definitions)], runs, time)


def _ensemble_peer(package: str) -> list[object]:
    return [_python_with(package), _HERE / "ensemble_peers.py", package]


def numba_loop(side: int, runs: int, time: float) -> Callable[[], Done]:
    return _on_each_core([*_ensemble_peer("numba"), side], runs, time)


def eon(
    method: str,
    edges: Callable[[], np.ndarray],
    nodes: int,
    transmission: float,
    recovery: float,
    infected: int,
    runs: int,
    time: float,
) -> Callable[[], Done]:
    """SIR from so many random infected nodes, by the function of EoN that `method` names."""
    peer, path = _ensemble_peer("EoN"), Path(_SCRATCH.name, "edges.npy")
    np.save(path, edges())
    return _on_each_core([*peer, method, path, nodes, transmission, recovery, infected], runs, time)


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
    """CAX or Mesa."""
    python, path = _python_with(name), Path(_SCRATCH.name, f"{name}.npy")
    np.save(path, start())

    def run() -> Done:
        command = [python, str(_HERE / "peers.py"), name, str(path), str(steps)]
        seconds, density = map(float, subprocess.check_output(command).split())
        return Done(np.array([density]), seconds)

    return run


def mesa_agents(model: str, runs: int, steps: int) -> Callable[[], Done]:
    """One of the models in mesa_agents.py, with processor time as its only time."""
    command = [_python_with("mesa"), str(_HERE / "mesa_agents.py"), model, str(runs), str(steps)]

    def run() -> Done:
        table = np.array(subprocess.check_output(command).split(), float).reshape(runs, 3)
        _, agent_steps, seconds = table.sum(axis=0)
        return Done(table[:, 0], seconds, seconds, agent_steps)

    return run
