"""The commands that show a model: attractors, draw and odd."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxca.cli import options


def attractors(
    context: typer.Context,
    model: options.ModelName,
    schedules: options.Schedules = None,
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
    json: options.Json = False,
) -> None:
    """List the attractors of a small model under each schedule, with their basins."""
    from jaxca.cli import studies

    studies.attractors(options.parsed(context))


def draw(
    context: typer.Context,
    model: options.ModelName,
    schedules: Annotated[
        list[str] | None,
        Option("--schedules", "--schedule", help="To show side by side.  [default: as for run]"),
    ] = None,
    time: options.Time = None,
    seed: options.Seed = None,
    realization: Annotated[int | None, Option(help="Which run to show.  [default: 0]")] = None,
    field: Annotated[
        str | None,
        Option(
            help="A field to show in place of the state. For an agent model: kind, a "
            "field of the agents or patch_FIELD, or several with commas."
        ),
    ] = None,
    every: Annotated[float | None, Option(help="Time between frames, or between rows.")] = None,
    pixels: Annotated[
        int | None, Option(help="The most a side; larger grids are averaged.")
    ] = None,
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
    out: Annotated[
        Path | None,
        Option(help="A .png, .pdf or .svg file, or .gif to animate.  [default: MODEL.png]"),
    ] = None,
    overwrite: options.Overwrite = False,
    quiet: options.Quiet = False,
) -> None:
    """Draw a snapshot, a space-time diagram of a line, or an animation."""
    from jaxca.cli import drawing

    drawing.draw(options.parsed(context))


def odd(
    context: typer.Context,
    model: options.ModelName,
    schedules: Annotated[
        list[str] | None,
        Option("--schedule", "--schedules", help="One or more.  [default: as for run]"),
    ] = None,
    lang: Annotated[str, Option(help="en for English, or es for Spanish.")] = "en",
    result: Annotated[
        Path | None, Option(help="What run, compare, audit or sweep saved, to describe it too.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="List what is unanswered, and fail if anything is.")
    ] = False,
    time: options.Time = None,
    observe: Annotated[list[str] | None, Option(help="What is recorded, as for run.")] = None,
    every: options.Every = None,
    times: options.Times = None,
    stop_at_absorption: options.StopAtAbsorption = None,
    stop_when: options.StopWhen = None,
    observation_delay: options.ObservationDelay = None,
    execution_delay: options.ExecutionDelay = None,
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
    out: Annotated[Path | None, Option(help="A .md file.  [default: print it]")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write the model's ODD protocol description, in Markdown."""
    from jaxca.cli import studies

    raise typer.Exit(studies.odd(options.parsed(context)))
