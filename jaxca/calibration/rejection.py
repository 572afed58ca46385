"""The refusal that concerns one schedule of a calibration, and leaves the others to be fitted."""

from jaxca.errors import InputError


class ScheduleRejected(InputError):
    """The data cannot have come from this schedule, or say nothing about it."""
