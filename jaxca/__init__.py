"""Cellular automata and agent models, with the update schedule as part of the model."""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from jaxca.version import __version__ as __version__

# The one list of public names. Type checkers and editors read these imports. At run time each name
# loads on first use, so that `jaxca --help` does not wait for JAX.
if TYPE_CHECKING:
    from jaxca import agents as agents
    from jaxca import engines as engines
    from jaxca import initial as initial
    from jaxca import moves as moves
    from jaxca import observables as observables
    from jaxca import odes as odes
    from jaxca import pictures as pictures
    from jaxca import rules as rules
    from jaxca import schedules as schedules
    from jaxca import statistics as statistics
    from jaxca.agents.model import AgentModel as AgentModel
    from jaxca.auditing.result import Audit as Audit
    from jaxca.auditing.study import audit as audit
    from jaxca.averaging.deriving import mean_field as mean_field
    from jaxca.averaging.equations import MeanField as MeanField
    from jaxca.calibration.fitting import calibrate as calibrate
    from jaxca.calibration.result import Calibration as Calibration
    from jaxca.comparison.result import Comparison as Comparison
    from jaxca.comparison.study import compare as compare
    from jaxca.criticality.result import CriticalPoint as CriticalPoint
    from jaxca.criticality.study import critical_point as critical_point
    from jaxca.errors import InputError as InputError
    from jaxca.errors import NotSupportedError as NotSupportedError
    from jaxca.errors import RunError as RunError
    from jaxca.gradients.checking import check_gradient as check_gradient
    from jaxca.gradients.expectation import expectation as expectation
    from jaxca.io.bnet import read_bnet as read_bnet
    from jaxca.io.graph_files import read_graph as read_graph
    from jaxca.io.patterns.files import read_pattern as read_pattern
    from jaxca.io.patterns.files import write_pattern as write_pattern
    from jaxca.io.patterns.pattern import Pattern as Pattern
    from jaxca.io.raster import read_raster as read_raster
    from jaxca.io.rule_files.files import read_rule as read_rule
    from jaxca.io.storage import save as save
    from jaxca.markov.attractor_table import compare_attractors as compare_attractors
    from jaxca.markov.chain import Chain as Chain
    from jaxca.markov.chain import exact as exact
    from jaxca.model import Model as Model
    from jaxca.odes.system import ODE as ODE
    from jaxca.parameters import PerSite as PerSite
    from jaxca.parameters import Series as Series
    from jaxca.reporting.odd.protocol import odd as odd
    from jaxca.reporting.sweep_figure import plot_sweep as plot_sweep
    from jaxca.rules import local_rule as local_rule
    from jaxca.rules.fields import Field as Field
    from jaxca.simulation.cluster import join_cluster as join_cluster
    from jaxca.simulation.ensemble import simulate as simulate
    from jaxca.simulation.stepper import Stepper as Stepper
    from jaxca.simulation.timeline import log_times as log_times
    from jaxca.simulation.tracing import trace as trace
    from jaxca.spaces import Graph as Graph
    from jaxca.spaces import Grid as Grid
    from jaxca.spaces import MaskedGrid as MaskedGrid
    from jaxca.spaces import WellMixed as WellMixed
    from jaxca.sweeping.loading import load as load
    from jaxca.sweeping.run import sweep as sweep


def _homes() -> dict[str, str]:
    """The module that each public name comes from, read from the imports above."""
    source = Path(__file__).read_text(encoding="utf-8")
    block = next(node for node in ast.parse(source).body if isinstance(node, ast.If))
    imports = [node for node in block.body if isinstance(node, ast.ImportFrom)]
    return {alias.name: str(node.module) for node in imports for alias in node.names}


if not TYPE_CHECKING:
    _HOMES = _homes()
    __all__ = sorted([*_HOMES, "__version__"])

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jaxca' has no attribute {name!r}")
        if _HOMES[name] == __name__:
            return import_module(f"{__name__}.{name}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
