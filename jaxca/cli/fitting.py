"""What `jaxca calibrate` does."""

from pathlib import Path

import optax

import jaxca
from jaxca.cli import catalog
from jaxca.cli.options import Options
from jaxca.cli.output import announce
from jaxca.cli.settings import CommandRequest
from jaxca.errors import InputError, choice
from jaxca.simulation.schedule_lists import usual_schedule

_OPTIONS = (
    *("data", "columns", "steps", "realizations"),
    *("interval", "start", "reporting", "noise", "dispersion"),
)
_OPTIMIZERS = ("adam", "adabelief", "adagrad", "amsgrad", "lion", "rmsprop", "sgd", "yogi")


def calibrate(options: Options) -> None:
    request = CommandRequest(options)
    model = request.one_model()
    given = request.settings
    own = given.get("calibrate", {})
    own |= {
        key: value
        for key, value in options.items()
        if key in _OPTIONS and value not in (None, (), [])
    }
    # On the command line these two are typed as text.
    if isinstance(own.get("interval"), str):
        own["interval"] = catalog.literal(own["interval"])
    if isinstance(own.get("columns"), list | tuple):
        own["columns"] = dict(map(_column, own["columns"]))
    own["fit"] = dict(map(_bounds, options["fit"])) if options["fit"] else own.get("fit")
    for key, example in (("data", 'data = "cases.csv"'), ("fit", "fit = { beta = [0, 1] }")):
        if not own.get(key):
            raise InputError(f"Give --{key}, or {example} under [calibrate].")
    stored = own.pop("schedules", None) or given.get("schedule") or [usual_schedule(model)]
    schedules = request.schedules(given["schedules"] if options["schedules"] else stored)
    if "optimizer" in own:
        make = getattr(optax, choice("optimizer", own["optimizer"], _OPTIMIZERS))
        own["optimizer"] = make(own.pop("learning_rate", 0.05))
    elif "learning_rate" in own:
        raise InputError("learning_rate goes with an optimizer. The default one needs none.")
    folder = Path(options["out"] or f"{request.name}-fit")
    jaxca.Calibration.check_folder(folder, options["overwrite"])
    checkpoint = folder / "progress.npz"
    result = jaxca.calibrate(
        model,
        schedules=schedules,
        seed=given.get("seed", 0),
        checkpoint=None if isinstance(model, jaxca.ODE) else checkpoint,
        progress=not options["quiet"],
        **own,
    )
    files: list[Path] = []
    try:
        files = result.save(folder, options["overwrite"])
        checkpoint.unlink(missing_ok=True)
    finally:
        announce(options, result.to_dict(), str(result), files)


def _column(text: str) -> tuple[str, str]:
    heading, _, meaning = text.partition("=")
    if not heading.strip() or not meaning.strip():
        raise InputError(f"--column takes HEADING=MEANING, as in cases=incidence_1, not {text!r}.")
    return heading.strip(), meaning.strip()


def _bounds(text: str) -> tuple[str, list[object]]:
    name, _, ends = text.partition("=")
    if ends.count(":") != 1:
        raise InputError(f"--fit takes NAME=LOW:HIGH, as in beta=0:1, not {text!r}.")
    return name.strip(), list(map(catalog.literal, ends.split(":")))
