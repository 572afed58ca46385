"""The event process of Gillespie's direct method."""

from jaxca.schedules.processes import EventProcess


class DirectMethod(EventProcess):
    """Events at the rates that the rule gives in the current state."""
