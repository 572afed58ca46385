"""Built-in agent models. Each is a function that gives an `AgentModel`."""

from jaxca.agents.models.wolf_sheep import wolf_sheep

__all__ = ["wolf_sheep"]
