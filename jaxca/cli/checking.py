"""`jaxca check`. It reads its own options, so that it runs on a machine that lacks Typer."""

import argparse
import sys
import time
from typing import NoReturn

from jaxca.errors import InputError, choice


class _CheckParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def check(arguments: list[str]) -> int:
    """Gives the exit status."""
    parser = _CheckParser(
        "jaxca check",
        description="Compare every engine on this machine's device with a plain loop, and time it.",
    )
    several = "Repeat it, or use commas. By default all are checked."
    parser.add_argument("--engine", action="append", help=f"An engine to check. {several}")
    parser.add_argument("--case", action="append", help=f"A row of the table. {several}")
    parser.add_argument("--quiet", action="store_true", help="Show no progress.")
    options = parser.parse_args(arguments)

    began = time.perf_counter()
    from jaxca.checking import machine, study
    from jaxca.checking.agent_cases import AGENT_CASES
    from jaxca.checking.cases import CASES
    from jaxca.engines import BUILT_IN

    engines = [BUILT_IN[name] for name in _chosen("engine", options.engine, list(BUILT_IN))]
    known = CASES | AGENT_CASES
    cases = {name: known[name]() for name in _chosen("case", options.case, list(known))}
    # At once, so that it is there even if the process crashes.
    for heading, text in machine.describe().items():
        print(f"{heading + ':':<10}{text}", flush=True)
    report = study.check(cases, engines, (lambda what: None) if options.quiet else _announce)
    if not options.quiet and sys.stderr.isatty():
        _announce("")
    print(f"{'Time:':<10}{time.perf_counter() - began:.0f} s\n\n{report}")
    return 0 if report.passed else 1


def _chosen(kind: str, given: list[str] | None, names: list[str]) -> list[str]:
    wanted = {choice(kind, name, names) for text in given or names for name in text.split(",")}
    return [name for name in names if name in wanted]


def _announce(what: str) -> None:
    """On a terminal each line replaces the last."""
    text = f"\r{what:<60}\r" if sys.stderr.isatty() else f"{what}\n"
    print(text, end="", file=sys.stderr, flush=True)
