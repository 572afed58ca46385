"""The command that fits parameters to data."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxca.cli import options


def calibrate(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="STUDY", help="A study file with [calibrate].")],
    data: Annotated[Path | None, Option(help="A .csv or .nc file, or snapshots in .npy.")] = None,
    fit: Annotated[
        list[str] | None,
        Option(metavar="NAME=LOW:HIGH", help="A parameter to fit, and its bounds."),
    ] = None,
    schedules: Annotated[
        list[str] | None,
        Option("--schedules", "--schedule", help="One, or several to set against each other."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="HEADING=MEANING", help="As in cases=incidence_infected."),
    ] = None,
    interval: Annotated[
        str | None, Option(help="The time that a count covers, or previous, or cumulative.")
    ] = None,
    start: Annotated[str | None, Option(help="The date of time 0.")] = None,
    reporting: Annotated[float | None, Option(help="The fraction of cases reported.")] = None,
    noise: Annotated[str | None, Option(help="poisson, negative-binomial or binomial.")] = None,
    dispersion: Annotated[float | None, Option(help="Of negative-binomial noise.")] = None,
    steps: Annotated[int | None, Option(help="Steps of the optimizer.")] = None,
    realizations: Annotated[int | None, Option(help="Runs in a step.  [default: 128]")] = None,
    seed: options.Seed = None,
    size: options.Size = None,
    graph: options.Graph = None,
    directed: options.Directed = None,
    weights: options.Weights = None,
    initial: options.Initial = None,
    parameters: options.Parameters = None,
    out: Annotated[
        Path | None, Option(help="A folder, where an unfinished fit resumes.  [default: STUDY-fit]")
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Fit parameters to data, under one schedule or several."""
    from jaxca.cli import fitting

    fitting.calibrate(options.parsed(context))
