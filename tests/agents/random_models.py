"""Seeded random agent models with integer state, each with its twins for the plain simulator."""

import functools
import itertools
import math
import random
from fractions import Fraction
from typing import NamedTuple

import jax
import numpy as np

import jaxca
from jaxca import agents, schedules
from jaxca.checking.plain.clocks import exponential
from jaxca.checking.plain.populations.activation import PlainAgentSchedule as Plain
from jaxca.checking.plain.populations.objects import PlainBox
from jaxca.checking.plain.spaces import Lattice, Network
from tests.agents import steps

ANTS, BEES, SHAPE = 18, 12, (4, 5)
PATCHES = math.prod(SHAPE)
LABELS = np.arange(PATCHES).reshape(SHAPE) * 7 % 3


def energy(fields):
    return int(fields["energy"])


def quarters(key):
    return ((jax.random.key_data(key)[0] >> 30) + 1) * 0.25


def plain_quarters(key, firing):
    return ((key[0] >> 30) + 1) / 4


@functools.cache
def gamma_sampler():
    return jax.jit(lambda key: jaxca.streams.with_jax_key(jax.random.gamma, key, 2.0) / 2)


def poisson(rate):
    return Plain("random", wait=lambda key, firing: exponential(*key) / rate)


#: The waits of these are real numbers, whose last bit the plain simulator may round otherwise.
ROUNDED = {
    "poisson": poisson(1),
    "poisson:2": poisson(2),
    "gillespie": poisson(1),
    "thinning": poisson(1),
    "gamma:2": Plain("random", wait=lambda key, _: gamma_sampler()(np.array(key, np.uint32))),
    "weibull:2": Plain("random", wait=lambda key, _: exponential(*key) ** 0.5 / math.gamma(1.5)),
    "refractory:0.5": Plain("random", wait=lambda key, _: 0.5 + exponential(*key) / 2),
}
ON_A_GRID = {
    "checkerboard": Plain("together", blocks=np.indices(SHAPE).sum(0).ravel() % 2),
    "coloring:all-lose": Plain("together", conflicts="all-lose"),
    "blocks": Plain("together", blocks=LABELS.ravel()),
    "random-blocks": Plain("together", blocks=LABELS.ravel(), shuffles_blocks=True),
}
SCHEDULES = {
    "synchronous": Plain("together"),
    "synchronous:all-lose": Plain("together", conflicts="all-lose"),
    "synchronous:priority": Plain("together", conflicts="priority"),
    "priority-by-energy": Plain("together", conflicts="priority", priority=energy),
    "fixed-sweep": Plain("birth"),
    "reverse-sweep": Plain("reversed"),
    "random-permutation": Plain("random"),
    "fixed-random-sweep": Plain("random-once"),
    "highest-first:energy": Plain("random", rank=lambda fields: -energy(fields)),
    "lowest-first:energy:together": Plain("together", rank=energy),
    "ranked-by-function": Plain("birth", rank=lambda fields: -(energy(fields) % 2)),
    "with-replacement": Plain("random", with_replacement=True),
    "alpha:0.375": Plain("together", alpha=Fraction(3, 8)),
    "periodic:0.7": Plain("random", wait=lambda key, firing: 0.7),
    "periodic:0.5:together": Plain("together", wait=lambda key, firing: 0.5),
    "clocks": Plain("birth", wait=plain_quarters),
    **ON_A_GRID,
    **ROUNDED,
}
UNNAMED = {
    "priority-by-energy": schedules.Synchronous(conflicts="priority", priority="energy"),
    "ranked-by-function": schedules.Ranked(lambda me: me.energy % 2, ties="site-order"),
    "clocks": schedules.Clocks(quarters, ties="site-order"),
    "blocks": schedules.Blocks(LABELS),
    "random-blocks": schedules.Blocks(LABELS, "random"),
}

EDGES = [(node, (node * node + 1) % 19) for node in range(19) if (node * node + 1) % 19 != node]
EDGES = sorted({tuple(sorted(edge)) for edge in EDGES})
GRIDS = {
    "periodic grid": (SHAPE, "moore", 1, "periodic"),
    "open grid": (SHAPE, "von-neumann", 1, "open"),
    "cylinder": (SHAPE, "von-neumann", 1, ("periodic", "open")),
}
BOXES = {"periodic box": ((6, 4), "periodic"), "closed box": ((4, 3, 2), "closed")}
SPACES = [*GRIDS, *BOXES, "graph", "no space"]


def spaces_of(name):
    """The space, its plain twin, and what it offers to a behaviour."""
    if name in GRIDS:
        return jaxca.Grid(*GRIDS[name]), Lattice(*GRIDS[name]), {"space", "patches", "grid"}
    if name in BOXES:
        return agents.Box(*BOXES[name]), PlainBox(*BOXES[name]), {"space", "box"}
    if name == "graph":
        graph = EDGES, False, PATCHES
        return jaxca.Graph(*graph), Network(*graph), {"space", "patches"}
    return None, None, set()


class Design(NamedTuple):
    """What decides the compiled code. All else is drawn for each variant."""

    space: str
    #: For each stage, its schedule and the steps of each who acts in it.
    stages: list
    #: The steps of each kind at its scheduled events.
    events: dict | None = None
    setup: tuple = ()
    #: None, "links" or "directed".
    links: str | None = None
    has_resources: bool = False
    #: Whether the turns are compared too. The engine then takes no short cuts.
    traces: bool = True

    @property
    def is_rounded(self):
        return any(name in ROUNDED for name, _ in self.stages)

    def __str__(self):
        return f"{'+'.join(name for name, _ in self.stages)}, {self.space}"


@functools.cache
def behaviour(*parts):
    def act(me, world, rng, p=0.5):
        for part in parts:
            part(me, world, rng, p)

    act.__name__ = "_and_".join(part.__name__ for part in parts)
    return act


def model_of(design, seed):
    """The model, and the space for the plain simulator. The seed gives the starts."""
    rng = np.random.default_rng(seed)
    space, plain_space, offers = spaces_of(design.space)

    def stage(actors):
        return {actor: behaviour(*parts) for actor, parts in actors.items()}

    def kind(count, at=None, **own):
        fields = {"energy": 1, "seen": 0, "pair": [0, 5], **own}
        return agents.Kind(count, fields, start={"energy": rng.integers(0, 5, count)}, at=at)

    setup, at, patches, links = list(design.setup), None, None, None
    if "box" in offers:
        setup.insert(0, {"ant": [steps.snap_to_quarters]})
        at = rng.integers(0, 4 * plain_space.sides + 1, (BEES, space.dimensions)) / 4
    if "patches" in offers:
        start = {"energy": rng.integers(0, 3, space.shape)}
        at, patches = (
            rng.integers(0, 6, BEES),
            agents.Patches({"energy": 0, "seen": 0}, start=start),
        )
    if design.links:
        pairs = rng.permutation(list(itertools.combinations(range(ANTS + BEES), 2)))[:25]
        start, directed = {"weight": rng.integers(0, 9, 25)}, design.links == "directed"
        links = agents.Links(
            rng.permuted(pairs, axis=1), {"weight": 3}, start=start, directed=directed
        )
    model = jaxca.AgentModel(
        {"ant": kind(ANTS, flag=False), "bee": kind(BEES, at, load=2)},
        [stage(actors) for _, actors in design.stages if actors],
        space,
        patches=patches,
        links=links,
        globals={"seen": 0, "last": -1},
        resources={"desk": 1, "room": rng.integers(2, 5)} if design.has_resources else None,
        setup=[stage(actors) for actors in setup],
        events=design.events and stage(design.events),
        parameters={"p": rng.choice([0.25, 0.375, 0.5])},
    )
    return model, plain_space


def schedules_of(design):
    """The schedule, and the plain one of each stage."""
    names = [name for name, _ in design.stages]
    each = [schedules.resolve(UNNAMED.get(name, name)) for name in names]
    plain = [SCHEDULES[name] for name in names]
    for number, name in enumerate(names):
        if name.startswith("coloring"):
            # Which colouring is found is no part of the meaning.
            colours = each[number].agent_process(spaces_of(design.space)[0]).labels
            plain[number] = plain[number]._replace(blocks=colours.tolist())
    return each[0] if len(each) == 1 else schedules.Staged(*each), plain


def drawn_design(number, seed):
    """They go through the schedules in turn, first with one stage and then with several."""
    rng = random.Random(f"{number} {seed}")
    rounds, first = divmod(number, len(SCHEDULES))
    names = [list(SCHEDULES)[first], *rng.sample(list(SCHEDULES), rounds % 2 * rng.randint(1, 2))]
    # An odd side of a periodic grid has no checkerboard.
    space = rng.choice(list(GRIDS)[1:] if ON_A_GRID.keys() & names else SPACES)
    links, has_resources = rng.choice([None, "links", "directed"]), rng.random() < 0.5
    # The order of events at one moment is drawn from its exact tick.
    has_events = rng.random() < 0.6 and not ROUNDED.keys() & names
    offers = spaces_of(space)[2] | ({"links", links} if links else set())
    offers |= {"events"} if has_events else set()
    offers |= {"resources"} if has_resources else set()

    def some(actor, count):
        fitting = [(step, needs) for step, needs in steps.STEPS[actor] if needs <= offers]
        weights = [1 + 2 * bool(needs) for _, needs in fitting]
        return [step for step, _ in rng.choices(fitting, weights, k=count)]

    def later_stage():
        actor = rng.choice(["ant", "bee", "globals", *["patches"] * 2 * ("patches" in offers)])
        return {actor: some(actor if actor in steps.STEPS else "agents", rng.randint(1, 2))}

    stages = [{"ant": [steps.live, *some("agents", 2)], "bee": some("agents", 2)}]
    stages += [later_stage() for _ in names[1:]]
    setup, events = [later_stage()], None
    if has_events:
        setup.append({"ant": [steps.jostle]})
        events = {"ant": [steps.plan, *some("agents", 1)], "bee": some("agents", 1)}
        lacks_stages = len(names) == 1 and names[0] not in ON_A_GRID and rng.random() < 0.15
        # A schedule that ranks agents needs a stage.
        if lacks_stages and SCHEDULES[names[0]].rank is None:
            stages, events = [{}], {kind: [steps.plan, *own] for kind, own in stages[0].items()}
    pairs = list(zip(names, stages, strict=True))
    return Design(space, pairs, events, tuple(setup), links, has_resources, rng.random() < 0.7)
