"""Time jaxca and its baselines in turn, and check that they computed the same thing."""

import argparse
import json
import platform
import statistics
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxca
from benchmarks import baselines, commands
from benchmarks.cases import Case, Job, cases


def _timed(job: Job) -> tuple[float, np.ndarray]:
    began = time.perf_counter()
    densities = job()
    return time.perf_counter() - began, densities


def _check_agreement(name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
    error = np.sqrt(sum(side.var(ddof=1) / len(side) for side in (ours, theirs)))
    if abs(ours.mean() - theirs.mean()) > 4 * error:
        raise SystemExit(f"{name}: densities {ours.mean():.5f} and {theirs.mean():.5f} disagree.")


def measure(case: Case, repeats: int) -> dict[str, Any]:
    try:
        sides = case.subject, case.baseline
        jobs = [side.prepare() for side in sides]
    except baselines.Missing as reason:
        return {"skipped": str(reason)}
    (cold, ours), (_, theirs) = map(_timed, jobs)
    _check_agreement(case.name, ours, theirs)
    # The two alternate, so that a busy spell of the machine slows both.
    seconds = np.array([[_timed(job)[0] for job in jobs] for _ in range(repeats)])
    rates = [side.updates for side in sides] / seconds
    return {
        "updates_per_second": statistics.median(rates[:, 0]),
        "baseline": case.baseline.name,
        "baseline_updates_per_second": statistics.median(rates[:, 1]),
        "ratio": statistics.median(rates[:, 0] / rates[:, 1]),
        "compile_seconds": max(cold - statistics.median(seconds[:, 0]), 0),
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose names contain one of these")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="write the results to this new file")
    options = parser.parse_args()
    if options.json and options.json.exists():
        parser.error(f"{options.json} already exists.")

    work: dict[str, Any] = {
        **{case.name: lambda case=case: measure(case, options.repeats) for case in cases()},
        **{name: lambda c=c: commands.measure(c) for name, c in commands.COMMANDS.items()},
    }
    chosen = [name for name in work if any(part in name for part in options.only or [""])]
    if not chosen:
        parser.error(f"No case matches. Choose from: {', '.join(work)}.")
    setting = {
        "processor": platform.processor() or platform.machine(),
        "cores": baselines.CORES,
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        "jaxca": jaxca.__version__,
        **{package: version(package) for package in ("jax", "jaxlib")},
    }
    print(_line(setting))
    results = {}
    for name in chosen:
        results[name] = work[name]()
        print(f"{name}: {_line(results[name])}", flush=True)
    if options.json:
        options.json.write_text(json.dumps({**setting, "results": results}, indent=2) + "\n")


def _line(values: dict[str, Any]) -> str:
    shown = {key: f"{v:.3g}" if isinstance(v, float) else v for key, v in values.items()}
    return ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in shown.items())


main()
