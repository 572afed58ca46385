"""The `jaxca` command: its subcommands and its errors."""

import gc
import os
import shlex
import sys
import warnings
from typing import Annotated

import typer
from typer import Option

from jaxca.cli.commands import INTERRUPTED, calibrate, critical, descriptions, runs
from jaxca.cli.help import Command
from jaxca.errors import InputError
from jaxca.simulation import interrupts
from jaxca.version import __version__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Cellular automata under exact update schedules. Try: jaxca compare life"""
    if version or context.invoked_subcommand is None:
        print(f"jaxca {__version__}" if version else context.get_help())
        raise typer.Exit


for command in (
    runs.run,
    runs.compare,
    runs.audit,
    runs.sweep,
    critical.critical,
    calibrate.calibrate,
    descriptions.attractors,
    descriptions.draw,
    descriptions.odd,
):
    app.command(cls=Command)(command)


@app.command(
    add_help_option=False,
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
)
def check(context: typer.Context) -> None:
    """Compare every engine on this device with a plain loop."""
    from jaxca.cli import checking

    raise typer.Exit(checking.check(context.args))


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    owns_process = arguments is None
    arguments = sys.argv[1:] if arguments is None else arguments
    if owns_process:
        # Imports and tracing make millions of objects, and next to no garbage that only the
        # collector could free. At its usual pace it takes a second of a short command.
        gc.set_threshold(200_000)
    try:
        line = shlex.join(["jaxca", *arguments])
        with warnings.catch_warnings(), interrupts.never_lost():
            warnings.showwarning = _show_warning
            status = app(arguments, prog_name="jaxca", standalone_mode=False, obj=line)
    except (InputError, typer.TyperException, OSError) as error:
        message = getattr(error, "format_message", error.__str__)()
        print("Error:", *message.split(), file=sys.stderr)
        status = 1 if isinstance(error, OSError) else 2
    if status == INTERRUPTED and owns_process:
        # XLA may still be compiling or computing. An ordinary exit would wait for it, or crash.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    if owns_process:
        # Python would otherwise go over all those objects several times as it shuts down.
        gc.freeze()
    sys.exit(status or 0)
