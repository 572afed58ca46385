"""Print the counts, and fail if any is over its budget."""

import argparse
import os

# The CUDA plugin only compiles here, so JAX must not look for a driver.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

from benchmarks.deviceless import agents, fused, fused_planes, xla_engines
from benchmarks.deviceless.budgets import report

SECTIONS = [
    xla_engines.SECTION,
    fused.PROGRAMS,
    fused.KERNELS,
    fused_planes.SECTION,
    agents.SECTION,
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.deviceless")
    parser.add_argument("words", nargs="*", help="only the cases whose names hold one of these")
    words = parser.parse_args().words or [""]
    sections = [section.matching(words) for section in SECTIONS]
    if not any(section.cases for section in sections):
        names = (case.name for section in SECTIONS for case in section.cases)
        parser.error(f"No case has such a name. The cases are: {'; '.join(names)}.")
    excesses = [excess for section in sections if section.cases for excess in report(section)]
    if excesses:
        raise SystemExit("\n".join(["Over budget:", *excesses]))


if __name__ == "__main__":
    main()
