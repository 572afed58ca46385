"""What a result records about how it was made."""

from importlib.metadata import version
from typing import Any

from jaxca import schedules, streams
from jaxca.errors import InputError
from jaxca.model import Model
from jaxca.simulation.program import Program, current_device
from jaxca.version import __version__


def check_model(model: Any) -> Model:
    if not isinstance(model, Model):
        raise InputError(f"Expected a Model(rule, space, initial), not {type(model).__name__}.")
    return model


def of_model(model: Model, seed: int) -> dict[str, Any]:
    device = current_device()
    return {
        "model": model.describe(),
        "rule": model.rule.describe(),
        "space": model.space.describe(),
        "start": model.initial.describe(),
        "seed": seed,
        "stream_version": streams.STREAM_VERSION,
        "jaxca_version": __version__,
        "jax_version": version("jax"),
        "jaxlib_version": version("jaxlib"),
        "device": device.device_kind,
    }


def of_run(
    model: Model, schedule: schedules.Schedule, program: Program, seed: int
) -> dict[str, Any]:
    return {
        **of_model(model, seed),
        "schedule": schedule.name,
        "schedule_description": schedule.describe(),
        "engine": program.dynamics.engine.name,
    }
