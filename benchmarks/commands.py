"""Whole commands, timed from outside with their peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_ROOT = Path(__file__).parent.parent

COMMANDS = {
    "help": ["-m", "jaxca", "--help"],
    "target: compare life": ["-m", "jaxca", "compare", "life", "--quiet"],
    "huge-synchronous": ["-m", "benchmarks.huge", "synchronous"],
    "huge-permutation": ["-m", "benchmarks.huge", "random-permutation"],
    "agents: wolf-sheep, memory of a million": ["-m", "benchmarks.agents", "wolf-sheep"],
    "agents: vicsek, memory of a million": ["-m", "benchmarks.agents", "vicsek"],
}


def measure(arguments: list[str]) -> dict[str, float]:
    """Run Python with these arguments in an empty folder."""
    environment = os.environ | {"PYTHONPATH": f"{_ROOT}{os.pathsep}{_ROOT / 'kernels'}"}
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        job = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        raise SystemExit(f"python {' '.join(arguments)} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return {"seconds": seconds, "peak_gigabytes": usage.ru_maxrss * unit / 1e9}
