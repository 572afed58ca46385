"""Agents apart from sites: they are born and die, share places, hold links and wait in queues."""

from jaxca.agents import models
from jaxca.agents.box import Box
from jaxca.agents.parts import Kind, Links, Patches
from jaxca.agents.snapshots import Snapshot, gini, table

__all__ = ["Box", "Kind", "Links", "Patches", "Snapshot", "gini", "models", "table"]
