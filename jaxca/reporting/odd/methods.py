"""A method for differential equations, in the place of a schedule in the ODD protocol."""

import numpy as np

from jaxca._support import checks
from jaxca.odes import Adaptive, FixedStep, Method
from jaxca.reporting.odd.scheduling import as_items
from jaxca.reporting.odd.wording import Wording


def describe(say: Wording, method: Method, stopping: str) -> list[str]:
    # The name of an Adams method ends with its order.
    name = say(f"methods.{method.family.removesuffix(f'-{method.order}')}")
    procedure = [say("methods.solved", name=name, order=method.order), *_steps(say, method)]
    if method.is_implicit:
        procedure.append(say("methods.newton"))
    items = {
        "procedure": " ".join(procedure),
        "time_unit": say("methods.time_unit"),
        "stopping": stopping,
    }
    return [as_items(say, items)]


def _steps(say: Wording, method: Method) -> list[str]:
    if isinstance(method, FixedStep):
        return [say("methods.fixed_steps", step=checks.show(method.step))]
    assert isinstance(method, Adaptive)
    tolerances = {name: checks.show(getattr(method, name)) for name in ("tolerance", "absolute")}
    sentences = [say("methods.adaptive_steps", **tolerances)]
    if np.isfinite(method.max_step):
        sentences.append(say("methods.max_step", step=checks.show(method.max_step)))
    return sentences
