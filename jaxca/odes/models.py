"""Some classical equations. Each function takes parameters, and starts such as initial_x."""

from jax import Array

from jaxca.odes.system import ODE, Variables

__all__ = ["lorenz", "lotka_volterra", "sir_ode", "van_der_pol"]


def lotka_volterra(**settings: object) -> ODE:
    """Prey and predators, whose numbers go round a closed orbit."""
    return ODE(predation, {"prey": 4, "predators": 1}).with_settings(settings)


def sir_ode(**settings: object) -> ODE:
    """An outbreak in a well-mixed population. `incidence` counts the infections since time 0."""
    start = {"susceptible": 990, "infected": 10, "recovered": 0, "incidence": 0}
    return ODE(outbreak, start).with_settings(settings)


def van_der_pol(**settings: object) -> ODE:
    """A self-sustained oscillator, which is stiff if `mu` is large."""
    return ODE(oscillator, {"position": 2, "velocity": 0}).with_settings(settings)


def lorenz(**settings: object) -> ODE:
    """Convection in three modes. It is chaotic, so no two methods agree for long."""
    return ODE(convection, {"x": 1, "y": 1, "z": 1}).with_settings(settings)


def predation(
    t: Array,
    y: Variables,
    birth: float = 1.0,
    attack: float = 1.0,
    efficiency: float = 1.0,
    death: float = 1.0,
) -> Variables:
    eaten = attack * y["prey"] * y["predators"]
    return {
        "prey": birth * y["prey"] - eaten,
        "predators": efficiency * eaten - death * y["predators"],
    }


def outbreak(t: Array, y: Variables, infection: float = 0.3, recovery: float = 0.1) -> Variables:
    population = y["susceptible"] + y["infected"] + y["recovered"]
    infections = infection * y["susceptible"] * y["infected"] / population
    recoveries = recovery * y["infected"]
    return {
        "susceptible": -infections,
        "infected": infections - recoveries,
        "recovered": recoveries,
        "incidence": infections,
    }


def oscillator(t: Array, y: Variables, mu: float = 1.0) -> Variables:
    x, v = y["position"], y["velocity"]
    return {"position": v, "velocity": mu * (1 - x**2) * v - x}


def convection(
    t: Array, y: Variables, sigma: float = 10.0, rho: float = 28.0, beta: float = 8 / 3
) -> Variables:
    return {
        "x": sigma * (y["y"] - y["x"]),
        "y": y["x"] * (rho - y["z"]) - y["y"],
        "z": y["x"] * y["y"] - beta * y["z"],
    }
