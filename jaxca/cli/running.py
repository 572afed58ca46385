"""What `jaxca run` does."""

from pathlib import Path

import jaxca
from jaxca.cli import run_summary
from jaxca.cli.options import Options
from jaxca.cli.output import deliver, unused
from jaxca.cli.settings import CommandRequest
from jaxca.cli.studies import read_result
from jaxca.comparison.stops import Stops
from jaxca.errors import InputError
from jaxca.io import storage
from jaxca.io.patterns.files import rule_text
from jaxca.simulation.kinds import kind_of
from jaxca.simulation.schedule_lists import usual_schedule

_SETTINGS = ("engine", "batch_size", "realizations", "times", "stop_when")


def run(options: Options) -> None:
    request = CommandRequest(options)
    name = request.name
    model = request.one_model()
    given = request.settings
    schedules = request.schedules(given.get("schedule") or request.swept or [usual_schedule(model)])
    if len(schedules) != 1:
        raise InputError(f"run takes one schedule, not {len(schedules)}. Use compare for several.")
    as_pattern = str(options["out"]).lower().endswith((".rle", ".rle.gz"))
    if options["keep_state"] and Path(options["out"] or "run.nc").suffix.lower() != ".nc":
        raise InputError("Only a .nc file can hold the state that --keep-state keeps.")
    is_lattice = isinstance(model, jaxca.Model)
    if as_pattern:
        if not is_lattice:
            raise InputError(
                f"A pattern file holds the cells of a grid, not {kind_of(model).noun}."
            )
        storage.check_writable(Path(str(options["out"])), options["overwrite"])
        rule_text(model)
    elif options["out"]:
        storage.check_target(options["out"], options["overwrite"])
    else:
        storage.check_target(unused(f"{name}-run", ".nc"), overwrite=False)

    arguments = request.arguments(*_SETTINGS, "keep_state")
    stops = Stops.of(
        arguments.get("observe"), given.get("stop_at_absorption", False), given.get("stop_when")
    )
    usual = [model.rule.headline] if is_lattice else kind_of(model).default_observables("simulate")
    arguments["observe"] = stops.observe or usual
    arguments["stop_at_absorption"] = stops.at_absorption
    if options["continue_from"]:
        earlier = Path(options["continue_from"]).expanduser()
        if earlier.suffix.lower() != ".nc":
            raise InputError(f"--continue-from takes a .nc file that run saved, not {earlier}.")
        # The earlier runs have their own seed.
        arguments |= {"continue_from": read_result(earlier), "seed": given.get("seed")}
    result = jaxca.simulate(model, schedules[0], progress=not options["quiet"], **arguments)

    def save(path: Path, overwrite: bool) -> list[Path]:
        if not as_pattern:
            saved = storage.save(result, path, overwrite)
            return [saved, *storage.beside(result, saved).values()]
        # A condition may name one of the observables.
        named = arguments["observe"] if "stop_when" in arguments else []
        ends = jaxca.simulate(
            model,
            schedules[0],
            arguments["time"],
            1,
            int(result.attrs["seed"]),
            observe=[{"last state": "state"}, *named],
            every=None,
            stop_when=arguments.get("stop_when"),
        )
        return [jaxca.write_pattern(path, ends["last state"].values[0, -1], model, overwrite)]

    summary = {**result.attrs, **run_summary.summarize(result)}
    deliver(
        options,
        f"{name}-run",
        ".nc",
        save,
        summary,
        run_summary.as_text(summary),
    )
