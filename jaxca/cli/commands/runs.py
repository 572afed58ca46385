"""The commands that run ensembles: run, compare, audit and sweep."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from jaxca.cli import options
from jaxca.cli.commands import INTERRUPTED


def run(
    context: typer.Context,
    model: options.ModelName,
    schedule: Annotated[
        list[str] | None,
        Option(
            help=f"One of {options.SCHEDULES}.  [default: synchronous, or gillespie for a rule "
            "with rates; adaptive for derivatives; an agent model names its own]"
        ),
    ] = None,
    time: options.Time = None,
    realizations: Annotated[int | None, Option(help="Independent runs.  [default: 1]")] = None,
    seed: options.Seed = None,
    observe: Annotated[
        list[str] | None,
        Option(
            help="$observables, a field, mean_FIELD or file.py:name. Repeat it, or use commas. "
            "For an agent model: count_KIND, gini_FIELD and the like, or agents for their table.  "
            "[default: density, for most rules; compare also judges correlation and activity]"
        ),
    ] = None,
    every: options.Every = None,
    times: options.Times = None,
    observation_delay: options.ObservationDelay = None,
    execution_delay: options.ExecutionDelay = None,
    stop_at_absorption: options.StopAtAbsorption = None,
    stop_when: options.StopWhen = None,
    keep_state: Annotated[
        bool, Option("--keep-state", help="Save each run's last state too, to go on from.")
    ] = False,
    continue_from: Annotated[
        Path | None,
        Option(metavar="FILE.nc", help="Go on to a later --time from what this command saved."),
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
    engine: options.Engine = None,
    batch_size: options.BatchSize = None,
    out: Annotated[
        Path | None,
        Option(
            help="A .nc or .csv file, or .rle for only the last state of the first run.  "
            "[default: a new MODEL-run.nc]"
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Run a model under one schedule, and save what was observed."""
    from jaxca.cli import running

    running.run(options.parsed(context))


def compare(
    context: typer.Context,
    model: options.ModelName,
    schedules: options.Schedules = None,
    time: options.Time = None,
    initials: options.Initials = None,
    orders: options.Orders = None,
    noises: options.Noises = None,
    seed: options.Seed = None,
    observe: options.OneObservable = None,
    tolerance: options.Tolerance = None,
    claim: options.Claim = None,
    every: options.Every = None,
    times: options.Times = None,
    observation_delay: options.ObservationDelay = None,
    execution_delay: options.ExecutionDelay = None,
    stop_at_absorption: options.StopAtAbsorption = None,
    stop_when: options.StopWhen = None,
    mean_field: Annotated[
        bool | None, Option("--mean-field", help="Draw the mean field too, and report the gaps.")
    ] = None,
    pair_approximation: Annotated[
        bool, Option("--pair-approximation", help="The same, with the pair approximation.")
    ] = False,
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
    engine: options.Engine = None,
    batch_size: options.BatchSize = None,
    out: options.Folder = None,
    report: options.Report = None,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Say whether a result depends on the update order."""
    from jaxca.cli import studies

    studies.compare(options.parsed(context), context.obj)


def audit(
    context: typer.Context,
    model: options.ModelName,
    schedules: options.Schedules = None,
    time: options.Time = None,
    log: Annotated[
        Path | None,
        Option(help="Another program's events from the same start: a CSV file of site and state."),
    ] = None,
    absorption_time: Annotated[
        float | None, Option(help="How long to wait for absorption.  [default: 10 x the time]")
    ] = None,
    initials: options.Initials = None,
    orders: options.Orders = None,
    noises: options.Noises = None,
    seed: options.Seed = None,
    observe: options.OneObservable = None,
    tolerance: options.Tolerance = None,
    claim: options.Claim = None,
    every: options.Every = None,
    times: options.Times = None,
    observation_delay: options.ObservationDelay = None,
    execution_delay: options.ExecutionDelay = None,
    stop_when: options.StopWhen = None,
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
    out: options.Folder = None,
    report: options.Report = None,
    details: Annotated[
        bool, Option("--details", help="Print every finding, with its witness.")
    ] = False,
    overwrite: options.Overwrite = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find what depends on the update order, and why. The first schedule is the reference."""
    from jaxca.cli import studies

    studies.audit(options.parsed(context), context.obj)


def sweep(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="STUDY", help="A study file with [sweep].")],
    out: Annotated[
        Path | None, Option(help="The store. One that exists is resumed.  [default: STUDY-sweep]")
    ] = None,
    realizations: Annotated[int | None, Option(help="Runs at each point.  [default: 1]")] = None,
    schedule: Annotated[
        list[str] | None, Option("--schedules", "--schedule", help="As for compare.")
    ] = None,
    time: options.Time = None,
    times: options.Times = None,
    stop_when: options.StopWhen = None,
    seed: options.Seed = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Give the runs, memory, disk and time, and write nothing.")
    ] = False,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Do only this share of the chunks.")
    ] = None,
    coordinator: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join other processes. srun needs no option.")
    ] = None,
    processes: Annotated[int | None, Option(help="How many join the coordinator.")] = None,
    process: Annotated[int | None, Option(help="This one's number, from 0.")] = None,
    peer_timeout: Annotated[
        int, Option(help="Seconds of silence that mean a process is dead.")
    ] = 60,
    plot: Annotated[
        str | None,
        Option(
            metavar="AXIS[,AXIS]",
            help="What sweep.png is drawn against: axes of the sweep, time, r, k and so on.",
        ),
    ] = None,
    plot_observable: Annotated[
        str | None, Option(metavar="NAME", help="Whose statistic it shows.  [default: the first]")
    ] = None,
    logx: Annotated[bool, Option("--logx", help="Make its horizontal axis logarithmic.")] = False,
    logy: Annotated[bool, Option("--logy", help="Make its vertical axis logarithmic.")] = False,
    statistic: Annotated[
        str | None, Option(help="What it shows: mean, var or var_order.  [default: mean]")
    ] = None,
    parameters: options.Parameters = None,
    engine: options.Engine = None,
    batch_size: options.BatchSize = None,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Run many points into a folder. The same command resumes."""
    import jax

    from jaxca.simulation.cluster import join_cluster

    # Before anything else is loaded, since JAX must not have computed yet.
    join_cluster(coordinator, processes, process, peer_timeout)
    from jaxca.cli import sweeping

    status = sweeping.sweep(options.parsed(context))
    if status == INTERRUPTED:
        # Wait until the other processes have saved too, since they end as soon as one has gone.
        jax.distributed.shutdown()
    raise typer.Exit(status)
