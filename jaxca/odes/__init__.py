"""Ordinary differential equations, and the methods that solve them."""

from jaxca.odes import models
from jaxca.odes.integration import Solution, solve
from jaxca.odes.methods import Adaptive, FixedStep, Method, resolve
from jaxca.odes.system import ODE

__all__ = ["ODE", "Adaptive", "FixedStep", "Method", "Solution", "models", "resolve", "solve"]
