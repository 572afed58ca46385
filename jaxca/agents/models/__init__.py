"""Built-in agent models. Each is a function that gives an `AgentModel`."""

from jaxca.agents.models.adaptive_voter import adaptive_voter
from jaxca.agents.models.office import office
from jaxca.agents.models.sugarscape import sugarscape
from jaxca.agents.models.vicsek import vicsek
from jaxca.agents.models.wealth import wealth
from jaxca.agents.models.wolf_sheep import wolf_sheep

__all__ = ["adaptive_voter", "office", "sugarscape", "vicsek", "wealth", "wolf_sheep"]
