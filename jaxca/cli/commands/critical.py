"""The command that finds a critical point."""


def critical() -> None:
    """Find a critical point, and how far the schedule moves it."""
