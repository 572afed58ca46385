"""Running a model under a schedule."""
