"""The options of each command. JAX loads only once a command runs."""

#: The exit status after Ctrl-C, which is also the one that Typer gives.
INTERRUPTED = 130
