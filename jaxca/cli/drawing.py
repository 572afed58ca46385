"""What `jaxca draw` does."""

from pathlib import Path

from jaxca import pictures
from jaxca.cli.options import Options
from jaxca.cli.output import unused
from jaxca.cli.settings import CommandRequest
from jaxca.errors import InputError
from jaxca.io import storage
from jaxca.odes import ODE
from jaxca.pictures.views import is_line
from jaxca.simulation.schedule_lists import usual_schedule


def draw(options: Options) -> None:
    request = CommandRequest(options)
    model = request.one_model()
    given = request.settings
    named = (
        given.get("schedules") or request.swept or given.get("schedule") or [usual_schedule(model)]
    )
    target = options["out"] or unused(request.name, ".png")
    target = storage.check_named(Path(target), options["overwrite"], ".png", ".pdf", ".svg", ".gif")
    arguments = request.arguments("realization", "field", "pixels")
    arguments["progress"] = not options["quiet"]
    observe, schedules = arguments.pop("observe", None), request.schedules(named)
    is_animated = target.suffix.lower() == ".gif"
    if isinstance(model, ODE):
        if is_animated or "pixels" in arguments:
            raise InputError("An ODE is drawn as curves, so it has no animation and no --pixels.")
        observe = arguments.pop("field", observe)
        figure = pictures.time_course(model, schedules, observe=observe, **arguments)
        storage.write_figure(figure, target, options["overwrite"])
    elif is_animated:
        pictures.animation(
            model, schedules, path=target, overwrite=options["overwrite"], **arguments
        )
    elif is_line(model):
        storage.write_figure(
            pictures.spacetime(model, schedules, **arguments), target, options["overwrite"]
        )
    else:
        arguments.pop("every", None)
        storage.write_figure(
            pictures.snapshot(model, schedules, **arguments), target, options["overwrite"]
        )
    print(f"Saved {target}")
