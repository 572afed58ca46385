"""What `jaxca critical` does."""

import functools
import sys
from collections.abc import Mapping
from pathlib import Path

import jaxca
from jaxca._support import checks
from jaxca.cli import catalog
from jaxca.cli.commands import INTERRUPTED
from jaxca.cli.options import Options
from jaxca.cli.output import announce, refresh
from jaxca.cli.settings import CommandRequest
from jaxca.criticality.result import FILES
from jaxca.errors import InputError, spelling
from jaxca.schedules import Schedule
from jaxca.simulation import interrupts
from jaxca.sweeping.design import Design
from jaxca.sweeping.points import ModelSource

_SETTINGS = ("method", "time", "realizations", "precision", "exponent", "engine", "batch_size")


@interrupts.sigterm_as_ctrl_c()
def find_critical_point(options: Options) -> int:
    """Gives the exit status."""
    request = CommandRequest(options)
    given = request.settings
    parameter, ends = _range(given)
    arguments = {name: given[name] for name in _SETTINGS if name in given}
    # A tolerance under [compare] is one of an observable, and not of the parameter.
    arguments["tolerance"] = options.get("tolerance")
    common = request.arguments()
    folder = Path(options["out"] or f"{request.name}-critical").expanduser()
    try:
        result = jaxca.critical_point(
            _model(request, parameter),
            _schedules(request),
            {parameter: ends},
            sizes=_sizes(given),
            seed=common["seed"],
            observe=None if "observe" in request.implied else common.get("observe"),
            out=folder,
            progress=not options["quiet"],
            **arguments,
        )
    except KeyboardInterrupt:
        print(
            f"Interrupted. What was done is in {folder}, and the same command resumes.",
            file=sys.stderr,
        )
        return INTERRUPTED
    files: list[Path] = []
    try:
        files = [refresh(folder / name, result.write) for name in FILES]
    finally:
        announce(options, result.to_dict(), str(result), files)
    return 0


def _range(given: Mapping) -> tuple[str, list]:
    """From --vary, or from the one axis of [sweep] that is neither the size nor the schedule."""
    axes = {
        name: a for name, a in given.get("axes", {}).items() if name not in ("size", "schedule")
    }
    if "vary" in given:
        name, _, ends = given["vary"].partition("=")
        if ends.count(":") != 1:
            raise InputError(
                f"--vary takes NAME=LOW:HIGH, as in beta=0.3:0.6, not {given['vary']!r}."
            )
        axes[name.strip()] = list(map(catalog.literal, ends.split(":")))
    if not axes:
        raise InputError(
            "Give --vary NAME=LOW:HIGH, as in --vary beta=0.3:0.6, or a study file with that "
            "parameter under [sweep]."
        )
    if len(axes) > 1 or "points" in given:
        varied = " and ".join([*axes, *given.keys() & {"points"}])
        raise InputError(f"A critical point is sought along one parameter, not {varied}.")
    ((name, axis),) = axes.items()
    if isinstance(axis, Mapping):
        return name, [value for key, value in axis.items() if spelling(key) in ("start", "stop")]
    values = checks.numbers(f"A value of {name}", axis)
    return name, [values.min(), values.max()] if values.size else []


def _sizes(given: Mapping) -> list | None:
    if "sizes" in given:
        return [catalog.literal(size) for size in given["sizes"].split(",")]
    if "size" in given.get("axes", {}):
        return list(Design({"size": given["axes"]["size"]}, None, "grid", None, 0).values["size"])
    return None


def _model(request: CommandRequest, parameter: str) -> ModelSource:
    if parameter in request.overridden:
        raise InputError(f"{parameter} is what the search varies, so an option cannot set it.")
    request.refuse_options_for(request.settings.get("axes", {}))
    if request.function is None:
        return request.model()
    # With the signature of the user's function, which says whether it takes the size itself.
    return functools.wraps(request.function)(lambda **point: request.model(**point))


def _schedules(request: CommandRequest) -> list[str | Schedule] | None:
    given = request.settings
    named = given.get("schedules") or request.swept or given.get("schedule")
    return request.schedules(named) if named else None
