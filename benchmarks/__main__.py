"""Time jaxca and its baselines in turn, and check that they computed the same thing."""

import argparse
import json
import math
import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path

import jax

import jaxca
from benchmarks import (
    agents,
    baselines,
    checks,
    commands,
    compiling,
    gradients,
    odes,
    recording,
    sweeps,
    targets,
    time_means,
)
from benchmarks.cases import cases
from benchmarks.timing import line, measure


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", help="run the cases whose names contain one of these")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--scale", type=float, default=1, help="multiply the work of the targets' cases by this"
    )
    parser.add_argument(
        "--rules", type=int, default=200, help="how many rules the case of memory compiles"
    )
    parser.add_argument("--json", type=Path, help="write the results to this new file")
    options = parser.parse_args()
    if options.json and options.json.exists():
        parser.error(f"{options.json} already exists.")
    if options.repeats < 1 or options.rules < 2 or not 0 < options.scale < math.inf:
        parser.error("--repeats and --scale must be positive, and --rules must be at least 2.")

    # Commands go first, since a child's peak memory includes this process's at the time.
    work = {name: partial(commands.measure, words) for name, words in commands.COMMANDS.items()}
    work["sweep of a million"] = sweeps.measure
    for case in [*targets.cases(options.scale), *cases(), *checks.cases(), *time_means.cases()]:
        work[case.name] = partial(measure, case, options.repeats)
    for case in agents.cases():
        work[case.name] = partial(agents.measure, case, options.repeats)
    for name in ("density", "counts"):
        work[f"recording: {name}"] = partial(recording.measure, name, options.repeats)
    for name in odes.PROBLEMS:
        work[f"ODE sweep: {name}"] = partial(odes.measure, name)
    work["target: compiling a new rule"] = partial(compiling.measure, "time")
    work["memory over many rules"] = partial(compiling.measure, "memory", options.rules)
    for name in gradients.COSTS:
        work[f"gradient: {name}"] = partial(gradients.cost, name, options.repeats)
    for count in (2, 18):
        work[f"Nelder-Mead: {count} parameters"] = partial(gradients.against_nelder_mead, count)
    chosen = [name for name in work if any(part in name for part in options.only or [""])]
    if not chosen:
        parser.error(f"No case matches. Choose from: {'; '.join(work)}.")
    setting = {
        "processor": platform.processor() or platform.machine(),
        "cores": baselines.CORES,
        "device": jax.devices()[0].device_kind,
        "python": platform.python_version(),
        "jaxca": jaxca.__version__,
        **{package: version(package) for package in ("jax", "jaxlib")},
    }
    print(line(setting))
    results = {}
    for name in chosen:
        results[name] = work[name]()
        print(f"{name}: {line(results[name])}", flush=True)
    if options.json:
        options.json.write_text(json.dumps({**setting, "results": results}, indent=2) + "\n")


main()
