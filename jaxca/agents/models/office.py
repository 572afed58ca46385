"""Customers who queue for one clerk: the G/G/1 queue."""

import math
from collections.abc import Callable
from typing import TypeAlias

from jax.typing import ArrayLike

from jaxca.agents.limits import Limit
from jaxca.agents.model import AgentModel
from jaxca.agents.parts import Kind
from jaxca.agents.views import Agent
from jaxca.agents.world import World
from jaxca.errors import InputError, choice
from jaxca.rules.generator import Generator

Draw: TypeAlias = Callable[[Generator], ArrayLike]

# Each has the mean 1.
_PLAIN: dict[str, Draw] = {
    "exponential": lambda rng: rng.exponential(),
    "fixed": lambda rng: 1.0,
    "uniform": lambda rng: rng.uniform(0, 2),
}
_SHAPED: dict[str, Callable[[Generator, float], ArrayLike]] = {
    "gamma": lambda rng, shape: rng.gamma(shape) / shape,
    "weibull": lambda rng, shape: rng.weibull(shape) / math.gamma(1 + 1 / shape),
    "lognormal": lambda rng, sigma: rng.lognormal(-(sigma**2) / 2, sigma),
}


def office(**parameters: object) -> AgentModel:
    """Customers arrive one by one, and queue for a single clerk.

    `arrivals` and `service` are the distributions of the time between arrivals and of the time at
    the desk: exponential, fixed, uniform (from 0), gamma:SHAPE, weibull:SHAPE or lognormal:SIGMA.
    Their means are 1 / `arrival_rate` and `service_time`. Either may instead be a function of
    `rng` that draws the time itself, and then has no such parameter.
    """
    own_arrivals, own_service = (callable(parameters.get(own)) for own in ("arrivals", "service"))
    limits: dict[str, Limit] = {}
    if not own_arrivals:
        limits |= {"arrivals": with_mean_one, "arrival_rate": (1e-6, 1e6)}
    if not own_service:
        limits |= {"service": with_mean_one, "service_time": (0, 1e6)}
    door = admit_as_drawn if own_arrivals else admit
    return AgentModel(
        {"door": Kind(1, {"is_open": False}), "customer": Kind(0, {"at_desk": False})},
        setup={"door": door},
        events={"door": door, "customer": visit_as_drawn if own_service else visit},
        resources={"clerk": 1},
        parameters=parameters,
        limits=limits,
        headline="mean_wait",
        schedule="fixed-sweep",
        name="office",
    )


def with_mean_one(name: str) -> Draw:
    """The distribution with a name such as exponential or gamma:2."""
    family, colon, text = str(name).partition(":")
    family = choice("distribution", family, [*_PLAIN, *_SHAPED])
    if family in _PLAIN:
        if colon:
            raise InputError(f"The {family} distribution has no shape. Write just {family}.")
        return _PLAIN[family]
    try:
        shape = float(text)
    except ValueError:
        shape = math.nan
    if not 0.05 <= shape <= 1000:
        raise InputError(f"{name!r} needs a shape from 0.05 to 1000, as in {family}:2.")
    return lambda rng: _SHAPED[family](rng, shape)


def admit(
    me: Agent,
    world: World,
    rng: Generator,
    arrivals: str = "exponential",
    arrival_rate: float = 0.5,
) -> None:
    admit_as_drawn(me, world, rng, lambda rng: with_mean_one(arrivals)(rng) / arrival_rate)


def admit_as_drawn(me: Agent, world: World, rng: Generator, arrivals: Draw) -> None:
    # The door opens at time 0, and the first customer comes one interval later.
    me.hatch("customer", delay=0, when=me.is_open)
    me.set(is_open=True)
    me.schedule(arrivals(rng))


def visit(
    me: Agent, world: World, rng: Generator, service: str = "exponential", service_time: float = 1.0
) -> None:
    visit_as_drawn(me, world, rng, lambda rng: with_mean_one(service)(rng) * service_time)


def visit_as_drawn(me: Agent, world: World, rng: Generator, service: Draw) -> None:
    """A customer has three events: it joins the queue, is called to the desk, and leaves."""
    is_called = me.holds("clerk") & ~me.at_desk
    me.request("clerk", when=~me.holds("clerk"))
    me.set(at_desk=True, when=is_called)
    me.schedule(service(rng), when=is_called)
    me.die(when=me.at_desk)
