"""Cellular automata and lattice agent models, with the update schedule as part of the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxca.version import __version__

if TYPE_CHECKING:
    from jaxca import initial, moves, rules, schedules
    from jaxca.comparison.result import Comparison
    from jaxca.comparison.study import compare
    from jaxca.errors import InputError
    from jaxca.model import Model
    from jaxca.parameters import PerSite, Series
    from jaxca.rules import local_rule
    from jaxca.simulation.ensemble import simulate
    from jaxca.simulation.stepper import Stepper
    from jaxca.simulation.tracing import trace
    from jaxca.spaces import Graph, Grid
    from jaxca.storage import save

__all__ = [
    "Comparison",
    "Graph",
    "Grid",
    "InputError",
    "Model",
    "PerSite",
    "Series",
    "Stepper",
    "__version__",
    "compare",
    "initial",
    "local_rule",
    "moves",
    "rules",
    "save",
    "schedules",
    "simulate",
    "trace",
]

# Names load on first use, so that `jaxca --help` does not wait for JAX.
_HOMES = {
    "Comparison": "comparison.result",
    "Graph": "spaces",
    "Grid": "spaces",
    "InputError": "errors",
    "Model": "model",
    "PerSite": "parameters",
    "Series": "parameters",
    "Stepper": "simulation.stepper",
    "compare": "comparison.study",
    "local_rule": "rules",
    "save": "storage",
    "simulate": "simulation.ensemble",
    "trace": "simulation.tracing",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jaxca.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"jaxca.{name}")
    raise AttributeError(f"module 'jaxca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
