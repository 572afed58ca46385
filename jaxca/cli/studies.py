"""What `jaxca compare`, `jaxca audit`, `jaxca attractors` and `jaxca odd` do."""

import json
import re
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast

import xarray as xr

import jaxca
from jaxca.cli.options import Options
from jaxca.cli.output import announce, deliver, unused
from jaxca.cli.settings import CommandRequest
from jaxca.errors import InputError, first_line
from jaxca.io import storage
from jaxca.markov.attractor_table import compare_attractors
from jaxca.reporting.odd.matching import schedules_of
from jaxca.simulation.schedule_lists import default_schedules, usual_schedule

_DESIGN = ("initials", "orders", "noises", "tolerance", "claim", "engine", "batch_size")
_WHEN = ("times", "stop_when")


def compare(options: Options, line: str) -> None:
    if options["pair_approximation"]:
        options = cast(Options, {**options, "mean_field": {"pairs": True}})
    takes = (*_DESIGN, *_WHEN, "stop_at_absorption", "mean_field")
    _study(options, line, jaxca.compare, jaxca.Comparison, takes)


def audit(options: Options, line: str) -> None:
    _study(options, line, jaxca.audit, jaxca.Audit, (*_DESIGN, *_WHEN, "log", "absorption_time"))


def attractors(options: Options) -> None:
    request = CommandRequest(options)
    model = request.one_model()
    found = compare_attractors(model, request.schedules(_compared(request, model)))
    described = model.descriptions()["model"]
    text = f"{textwrap.fill(described, 100)}\n\n{found}"
    announce(options, {"model": described, **found.to_dict()}, text, [])


def _compared(request: CommandRequest, model: jaxca.Model) -> Iterable[str]:
    """The names of the schedules to compare."""
    given = request.settings
    # One schedule under [run] is for `jaxca run`; several can only be meant for a comparison.
    listed = given["schedule"] if len(given.get("schedule", ())) > 1 else None
    return given.get("schedules") or request.swept or listed or default_schedules(model)


def _study(options: Options, line: str, run: Any, kind: Any, takes: tuple[str, ...]) -> None:
    request = CommandRequest(options)
    model = request.one_model()
    stem = f"{request.name}-{run.__name__}"
    kind.check_folder(options["out"] or unused(stem, ""), options["overwrite"])
    if options["report"]:
        storage.check_named(options["report"], options["overwrite"], ".html", ".htm")
    named = _compared(request, model)
    arguments = request.arguments(*takes)
    if "stop_when" in arguments:
        # What is then judged by default is the stopping time, for a pattern too.
        arguments = {key: value for key, value in arguments.items() if key not in request.implied}
    study = run(model, request.schedules(named), progress=not options["quiet"], **arguments)

    def report() -> list[Path]:
        return (
            [study.report(options["report"], options["overwrite"], line)]
            if options["report"]
            else []
        )

    text = str(study)
    if options.get("details"):
        text = study.details()
    elif run is jaxca.audit:
        text += "\n\nFor every finding in full, see findings.csv, or add --details or --report."
    deliver(options, stem, "", study.save, study.to_dict(), text, report)


def odd(options: Options) -> int:
    """Gives the exit status."""
    request = CommandRequest(options)
    result = read_result(Path(options["result"])) if options["result"] else None
    model = request.model()
    given = request.settings
    target = options["out"] and storage.check_named(options["out"], options["overwrite"], ".md")
    named = options["schedules"] and given["schedules"]
    if not named and result is not None:
        undelayed = (re.split(r"\+(?:observation|execution):", n)[0] for n in schedules_of(result))
        named = list(dict.fromkeys(undelayed))
        # A result has only the names of the user's own schedules, and the study file their code.
        stored = [*given.get("schedule", ()), *given.get("schedules", ()), *(request.swept or ())]
        sources = {getattr(request.schedule(source), "name", source): source for source in stored}
        named = [sources.get(name, name) for name in named]
    named = named or given.get("schedule") or given.get("schedules") or request.swept
    arguments = request.arguments(*_WHEN, "stop_at_absorption", "answers")
    del arguments["seed"]
    text = jaxca.odd(
        model,
        request.schedules(named or [usual_schedule(model)]),
        lang=options["lang"],
        result=result,
        **arguments,
    )
    if target:
        with storage.new_file(target, options["overwrite"]) as partial:
            partial.write_text(text, encoding="utf-8")
        print(f"Saved {target}")
    # Markdown is UTF-8, whatever a redirected stream would be by default.
    if options["check"]:
        asked = zip(text.unanswered, text.questions, strict=True)
        lines = [f"{key}: {question}\n" for key, question in asked]
        sys.stdout.buffer.write(("".join(lines) or "Nothing is unanswered.\n").encode())
        return int(bool(lines))
    if not target:
        sys.stdout.buffer.write(text.encode())
    if text.unanswered:
        print(f"Unanswered: {', '.join(text.unanswered)}. Answer under [odd].", file=sys.stderr)
    return 0


def read_result(path: Path) -> xr.Dataset:
    """What run, compare, audit or sweep saved."""
    if (path / "manifest.json").exists():
        return jaxca.load(path, runs=False)
    try:
        result = xr.load_dataset(
            path / "comparison.nc" if path.is_dir() else path, engine="h5netcdf"
        )
        if (findings := path / "findings.json").is_file():
            result.attrs["audit_verdict"] = json.loads(findings.read_bytes())["verdict"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read the result {path}: {first_line(error)}") from error
    if "model" not in result.attrs:
        raise InputError(f"{path} is not a result that jaxca saved.")
    return result
