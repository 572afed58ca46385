"""The solution of an ODE, or one run of an agent model, over time."""

import textwrap
from typing import TYPE_CHECKING, Any

from jaxca import streams
from jaxca._support import checks
from jaxca.agents.model import AgentModel
from jaxca.errors import InputError
from jaxca.odes import ODE
from jaxca.simulation.ensemble import simulate
from jaxca.simulation.kinds import kind_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RECORDS, _MOST_PANELS, _MOST_CURVES = 500, 12, 64


def time_course(
    model: ODE | AgentModel,
    schedules: Any,
    time: float,
    seed: int | None = None,
    *,
    observe: Any = None,
    every: float | None = None,
    realization: int = 0,
    progress: bool = False,
) -> "Figure":
    """A panel for each observable, with a curve for each method or schedule, as a figure.

    An array has a curve for each of its numbers. By default the curves have 500 intervals.
    """
    from matplotlib.figure import Figure

    from jaxca.reporting import plotting

    if not isinstance(model, ODE | AgentModel):
        raise InputError(
            f"time_course draws an ODE or an agent model, and not {kind_of(model).noun}."
        )
    seed, runs = streams.resolve_seed(seed), checks.whole("realization", realization) + 1
    every = every or float(checks.parameter("time", time, 0)) / _RECORDS or 1
    results = {
        label: simulate(
            model, method, time, runs, seed, observe=observe, every=every, progress=progress
        )
        for label, method in kind_of(model).labelled(schedules).items()
    }
    first = next(iter(results.values())).isel(realization=-1)
    # A table of agents does not lie along time.
    first = first[[name for name in first if "time" in first[name].dims]]
    if len(first) > _MOST_PANELS or any(v[0].size > _MOST_CURVES for v in first.values()):
        raise InputError(
            f"A figure has at most {_MOST_PANELS} observables of {_MOST_CURVES} numbers each. "
            "Choose fewer with observe."
        )
    with plotting.styled():
        figure = Figure((8, 1 + 1.8 * len(first)), layout="constrained")
        column = figure.subplots(len(first), sharex=True, squeeze=False)[:, 0]
        for axes, name in zip(column, first, strict=True):
            lines = []
            for index, result in enumerate(results.values()):
                values = result[name].values[-1].reshape(result.sizes["time"], -1)
                lines.append(axes.plot(result["time"], values, **plotting.line_style(index))[0])
            axes.set_ylabel(str(name))
        column[-1].set_xlabel("time")
        figure.legend(lines, list(results), loc="outside lower center", ncols=min(len(lines), 5))
        figure.suptitle(textwrap.fill(model.descriptions()["model"], 100), fontsize=10)
    return figure
