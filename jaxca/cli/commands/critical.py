"""The command that finds a critical point."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxca.cli import options


def critical(
    context: typer.Context,
    model: options.ModelName,
    vary: Annotated[
        str | None,
        Option(metavar="NAME=LOW:HIGH", help="The parameter, or alpha, and the range to search."),
    ] = None,
    schedules: options.Schedules = None,
    method: Annotated[
        str | None,
        Option(help="binder or decay.  [default: decay if all sites in state 0 stay so]"),
    ] = None,
    sizes: Annotated[
        str | None, Option(help="Sides for the Binder crossing.  [default: 16,32; in 3D 8,16]")
    ] = None,
    observe: Annotated[
        list[str] | None,
        Option(help="The order parameter.  [default: abs_magnetization; activity for decay]"),
    ] = None,
    time: Annotated[
        int | None, Option(help="Length of the longest runs.  [default: measured; 512 for decay]")
    ] = None,
    realizations: Annotated[
        int | None, Option(help="Runs at each value of the last scan.  [default: as needed]")
    ] = None,
    precision: Annotated[float | None, Option(help="The standard error to aim for.")] = None,
    exponent: Annotated[
        float | None, Option(help="Assume a decay as time to minus this power.  [default: none]")
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(help="The largest shift that does not matter.  [default: 2% of the value]"),
    ] = None,
    seed: options.Seed = None,
    size: options.Size = None,
    neighborhood: options.Neighborhood = None,
    radius: options.Radius = None,
    boundary: options.Boundary = None,
    mask: options.Mask = None,
    graph: options.Graph = None,
    directed: options.Directed = None,
    weights: options.Weights = None,
    initial: options.Initial = None,
    parameters: options.Parameters = None,
    observation_delay: options.ObservationDelay = None,
    execution_delay: options.ExecutionDelay = None,
    engine: options.Engine = None,
    batch_size: options.BatchSize = None,
    out: Annotated[
        Path | None,
        Option(help="A folder, where an unfinished search resumes.  [default: MODEL-critical]"),
    ] = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find a critical point, and how far the schedule moves it."""
    from jaxca.cli.critical import find_critical_point

    raise typer.Exit(find_critical_point(options.parsed(context)))
