"""The `jaxca` command: its options and its errors. JAX loads only once a command runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jaxca.errors import InputError
from jaxca.version import __version__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="life, elementary, voter, majority, threshold, glauber, nowak-may, two-agents, "
        "contact, sir, forest-fire, domany-kinzel, exclusion, kawasaki, schelling, sandpile, "
        "competition or queue, with any main parameter after a colon (life:B36/S23, "
        "elementary:30); a study file "
        "(study.toml); or file.py:model.",
    ),
]
Size = Annotated[str | None, Option(help="Grid sides, such as 64x64.")]
Neighborhood = Annotated[str | None, Option(help="moore, von-neumann or hexagonal.")]
Radius = Annotated[int | None, Option(help="Radius of the neighbourhood.")]
Boundary = Annotated[str | None, Option(help="periodic, fixed, reflect or open.")]
Initial = Annotated[
    str | None,
    Option(help="bernoulli:P, count:N, single-seed, uniform, one state, or a .npy file."),
]
Parameters = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="A parameter of the rule: a number, a series in FILE.csv, or a map in FILE.npy.",
    ),
]
Time = Annotated[float | None, Option(help="End time.  [default: 100]")]
Every = Annotated[float | None, Option(help="Time between records.  [default: 1]")]
ObservationDelay = Annotated[float | None, Option(help="How old an agent's view of others is.")]
ExecutionDelay = Annotated[float | None, Option(help="Time from a decision to its effect.")]
Seed = Annotated[int | None, Option(help="From 0 to 2^64 - 1.  [default: 0]")]
Engine = Annotated[str | None, Option(help="auto, sequential, masked or packed.  [default: auto]")]
BatchSize = Annotated[int | None, Option(help="Realizations in memory together, on each core.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the tables.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]

_SCHEDULES = (
    "synchronous, fixed-sweep, reverse-sweep, fixed-random-sweep, random-permutation, "
    "with-replacement, poisson, checkerboard, alpha:0.5, gillespie, thinning, periodic, "
    "gamma:2, weibull:2, refractory:0.5, highest-first:FIELD, lowest-first:FIELD. For rules that "
    "move, add :agents, :priority or :all-lose"
)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Cellular automata under exact update schedules. Try: jaxca compare life"""
    if version or context.invoked_subcommand is None:
        print(f"jaxca {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def run(
    context: typer.Context,
    model: ModelName,
    schedule: Annotated[
        list[str] | None,
        Option(
            help=f"One of {_SCHEDULES}.  [default: synchronous, or gillespie for a rule with rates]"
        ),
    ] = None,
    time: Time = None,
    realizations: Annotated[int | None, Option(help="Independent runs.  [default: 1]")] = None,
    seed: Seed = None,
    observe: Annotated[
        list[str] | None,
        Option(
            help="density, counts, activity, correlation, opportunities, changes, "
            "moves (each also NAME_per_site), current, mean, time_average, state, a field or "
            "mean_FIELD. Repeat it, or use commas.  [default: density, for most rules]"
        ),
    ] = None,
    every: Every = None,
    observation_delay: ObservationDelay = None,
    execution_delay: ExecutionDelay = None,
    stop_at_absorption: Annotated[
        bool | None, Option("--stop-at-absorption", help="End a run once no site could change.")
    ] = None,
    size: Size = None,
    neighborhood: Neighborhood = None,
    radius: Radius = None,
    boundary: Boundary = None,
    initial: Initial = None,
    parameters: Parameters = None,
    engine: Engine = None,
    batch_size: BatchSize = None,
    out: Annotated[
        Path | None, Option(help="A .nc or .csv file.  [default: a new MODEL-run.nc]")
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Run a model under one schedule, and save what was observed."""
    from jaxca.cli import commands

    commands.run(context.params)


@app.command()
def compare(
    context: typer.Context,
    model: ModelName,
    schedules: Annotated[
        list[str] | None,
        Option(
            "--schedules",
            "--schedule",
            help=f"From {_SCHEDULES}. Repeat it, or use commas.  [default: synchronous, "
            "fixed-sweep, random-permutation, with-replacement, and poisson or thinning]",
        ),
    ] = None,
    time: Time = None,
    initials: Annotated[int | None, Option(help="Starts, shared by all.  [default: 64]")] = None,
    orders: Annotated[int | None, Option(help="Orders for each start.  [default: 32]")] = None,
    noises: Annotated[
        int | None, Option(help="Noise draws for each order.  [default: 4; 32 from a fixed start]")
    ] = None,
    seed: Seed = None,
    observe: Annotated[
        list[str] | None,
        Option(help="One that gives a number, as for run.  [default: density, for most rules]"),
    ] = None,
    tolerance: Annotated[
        float | None, Option(help="The largest shift that does not matter.  [default: 0.01]")
    ] = None,
    claim: Annotated[
        str | None, Option(help="Judge a claim in place of a tolerance: 'density > 0.1'.")
    ] = None,
    every: Every = None,
    observation_delay: ObservationDelay = None,
    execution_delay: ExecutionDelay = None,
    size: Size = None,
    neighborhood: Neighborhood = None,
    radius: Radius = None,
    boundary: Boundary = None,
    initial: Initial = None,
    parameters: Parameters = None,
    engine: Engine = None,
    batch_size: BatchSize = None,
    out: Annotated[
        Path | None, Option(help="A folder for the results.  [default: a new MODEL-compare]")
    ] = None,
    overwrite: Overwrite = False,
    json: Json = False,
    quiet: Quiet = False,
) -> None:
    """Say whether a result depends on the update order."""
    from jaxca.cli import commands

    commands.compare(context.params)


def main(arguments: list[str] | None = None) -> None:
    try:
        status = app(arguments, prog_name="jaxca", standalone_mode=False)
    except (InputError, typer.TyperException, OSError) as error:
        message = getattr(error, "format_message", error.__str__)()
        print("Error:", *message.split(), file=sys.stderr)
        status = 1 if isinstance(error, OSError) else 2
    sys.exit(status or 0)
