"""The options that several commands share. `help.Command` fills in $models and the like."""

from pathlib import Path
from typing import Annotated, TypedDict, cast

from typer import Argument, Context, Option


class Options(TypedDict, total=False):
    """A parsed command line. Only what the commands read by name is listed."""

    model: str
    schedule: list[str]
    schedules: list[str]
    out: str | None
    report: str | None
    overwrite: bool
    json: bool
    quiet: bool
    dry_run: bool
    plot: str | None
    statistic: str | None
    plot_observable: str | None
    logx: bool
    logy: bool
    keep_state: bool
    continue_from: str | None
    data: str | None
    fit: list[str]
    steps: int | None
    interval: str | None
    columns: list[str]
    realizations: int | None
    lang: str
    result: str | None
    check: bool
    pair_approximation: bool


def parsed(context: Context) -> Options:
    return cast(Options, context.params)


ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A built-in model ($models), with any main parameter after a colon (elementary:30); "
        "a rule (B36/S23, /2/3, W110, Codd.rule); a pattern (glider.rle); a Boolean network "
        "(genes.bnet); a study file (study.toml); or file.py:model.",
    ),
]
Size = Annotated[str | None, Option(help="Grid sides, such as 64x64.")]
Neighborhood = Annotated[
    str | None, Option(help="One of $neighborhoods, or well-mixed for all others.")
]
Radius = Annotated[int | None, Option(help="Radius of the neighbourhood.")]
Boundary = Annotated[
    str | None, Option(help="One of $boundaries, or one for each axis: open,periodic.")
]
Mask = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="A raster (.asc), .npy or .png that marks the sites. FILE.asc:data keeps its zeros, "
        "and FILE.asc:nonzero does not.",
    ),
]
Graph = Annotated[
    str | None,
    Option(metavar="FILE", help="A network in place of the grid: an edge list, GraphML or GML."),
]
Directed = Annotated[
    bool | None,
    Option("--directed/--undirected", help="How to take its edges.  [default: as the file says]"),
]
Weights = Annotated[
    bool | None, Option("--weights/--no-weights", help="Use the weights of its edges.")
]
Initial = Annotated[
    str | None,
    Option(
        help="bernoulli:P, count:N, single-seed, node:LABEL, uniform, one state, or a file: .npy, "
        ".asc, .png or .rle."
    ),
]
Parameters = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="A parameter of the model: a number, a name, a series in FILE.csv, or a map in "
        "FILE.npy.",
    ),
]
Time = Annotated[float | None, Option(help="End time.  [default: 100]")]
Every = Annotated[float | None, Option(help="Time between records.  [default: 1]")]
Times = Annotated[
    str | None,
    Option(
        metavar="LIST",
        help="Record at these times in place of --every: 1,2,5, or log:1:1000:20 for up to 20 "
        "whole times that are log-spaced from 1 to 1000. The last is the default end time.",
    ),
]
ObservationDelay = Annotated[float | None, Option(help="How old an agent's view of others is.")]
ExecutionDelay = Annotated[float | None, Option(help="Time from a decision to its effect.")]
Seed = Annotated[int | None, Option(help="From 0 to 2^64 - 1.  [default: 0]")]
Engine = Annotated[str | None, Option(help="One of $engines.  [default: auto]")]
BatchSize = Annotated[int | None, Option(help="Realizations in memory together, on each core.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the tables.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]

SCHEDULES = (
    "$schedules, or file.py:name. For rules that give derivatives, add :step=0.1 or name a method. "
    "For rules that move, add :agents, :priority or :all-lose. An ODE takes a method: adaptive, "
    "stiff, or one with a step, such as rk4:0.01"
)


Schedules = Annotated[
    list[str] | None,
    Option(
        "--schedules",
        "--schedule",
        help=f"From {SCHEDULES}. Repeat it, or use commas.  [default: synchronous, "
        "fixed-sweep, random-permutation, with-replacement and poisson; for a rule with rates, "
        "thinning in place of poisson, or gillespie if it has no bound; differential equations "
        "have their own]",
    ),
]
Initials = Annotated[int | None, Option(help="Starts, shared by all.  [default: 64]")]
Orders = Annotated[int | None, Option(help="Orders for each start.  [default: 32]")]
Noises = Annotated[
    int | None, Option(help="Noise draws for each order.  [default: 4; 32 from a fixed start]")
]
OneObservable = Annotated[
    list[str] | None,
    Option(
        help="One as for run, or absorption_time, stopping_time or censored.  [default: density, "
        "for most rules; stopping_time with --stop-when]"
    ),
]
Tolerance = Annotated[
    float | None,
    Option(
        help="The largest shift that does not matter.  [default: 0.01 for a share or a "
        "correlation, 1% of a pattern's cells, and otherwise none]"
    ),
]
Claim = Annotated[
    str | None, Option(help="Judge a claim in place of a tolerance: 'density > 0.1'.")
]
StopAtAbsorption = Annotated[
    bool | None, Option("--stop-at-absorption", help="End a run once no site could change.")
]
StopWhen = Annotated[
    str | None,
    Option(
        metavar="CONDITION",
        help="End a run once this holds: 'population >= 4', or a function in file.py:name.",
    ),
]
Folder = Annotated[Path | None, Option(help="A folder for the results.  [default: a new one]")]
Report = Annotated[Path | None, Option(help="Also write a self-contained page, FILE.html.")]
