"""Cellular automata and lattice agent models, with the update schedule as part of the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from jaxca.version import __version__

if TYPE_CHECKING:
    from jaxca import engines, initial, moves, pictures, rules, schedules
    from jaxca.auditing.result import Audit
    from jaxca.auditing.study import audit
    from jaxca.calibration.fitting import calibrate
    from jaxca.calibration.result import Calibration
    from jaxca.comparison.result import Comparison
    from jaxca.comparison.study import compare
    from jaxca.errors import InputError, NotSupportedError, RunError
    from jaxca.gradients.checking import check_gradient
    from jaxca.gradients.expectation import expectation
    from jaxca.io.graph_files import read_graph
    from jaxca.io.patterns.files import read_pattern, write_pattern
    from jaxca.io.patterns.pattern import Pattern
    from jaxca.io.storage import save
    from jaxca.markov.chain import Chain, exact
    from jaxca.model import Model
    from jaxca.parameters import PerSite, Series
    from jaxca.reporting.odd.protocol import odd
    from jaxca.reporting.sweep_figure import plot_sweep
    from jaxca.rules import local_rule
    from jaxca.simulation.cluster import join_cluster
    from jaxca.simulation.ensemble import simulate
    from jaxca.simulation.stepper import Stepper
    from jaxca.simulation.tracing import trace
    from jaxca.spaces import Graph, Grid
    from jaxca.sweeping.loading import load
    from jaxca.sweeping.run import sweep

__all__ = [
    "Audit",
    "Calibration",
    "Chain",
    "Comparison",
    "Graph",
    "Grid",
    "InputError",
    "Model",
    "NotSupportedError",
    "Pattern",
    "PerSite",
    "RunError",
    "Series",
    "Stepper",
    "__version__",
    "audit",
    "calibrate",
    "check_gradient",
    "compare",
    "engines",
    "exact",
    "expectation",
    "initial",
    "join_cluster",
    "load",
    "local_rule",
    "moves",
    "odd",
    "pictures",
    "plot_sweep",
    "read_graph",
    "read_pattern",
    "rules",
    "save",
    "schedules",
    "simulate",
    "sweep",
    "trace",
    "write_pattern",
]

# Names load on first use, so that `jaxca --help` does not wait for JAX.
_HOMES = {
    "Audit": "auditing.result",
    "Calibration": "calibration.result",
    "Chain": "markov.chain",
    "Comparison": "comparison.result",
    "Graph": "spaces",
    "Grid": "spaces",
    "InputError": "errors",
    "Model": "model",
    "NotSupportedError": "errors",
    "Pattern": "io.patterns.pattern",
    "PerSite": "parameters",
    "RunError": "errors",
    "Series": "parameters",
    "Stepper": "simulation.stepper",
    "audit": "auditing.study",
    "calibrate": "calibration.fitting",
    "check_gradient": "gradients.checking",
    "compare": "comparison.study",
    "exact": "markov.chain",
    "expectation": "gradients.expectation",
    "join_cluster": "simulation.cluster",
    "load": "sweeping.loading",
    "local_rule": "rules",
    "odd": "reporting.odd.protocol",
    "plot_sweep": "reporting.sweep_figure",
    "read_graph": "io.graph_files",
    "read_pattern": "io.patterns.files",
    "save": "io.storage",
    "simulate": "simulation.ensemble",
    "sweep": "sweeping.run",
    "trace": "simulation.tracing",
    "write_pattern": "io.patterns.files",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"jaxca.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"jaxca.{name}")
    raise AttributeError(f"module 'jaxca' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
