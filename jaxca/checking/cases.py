"""The models of the check. They cover each family of schedules and each kind of rule."""

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxca import initial, rules, schedules
from jaxca.agents.model import AgentModel
from jaxca.checking.plain import agents, clocks, loop, stages, starts
from jaxca.checking.plain import rules as plain_rules
from jaxca.checking.plain import schedules as plain
from jaxca.checking.plain.agents import PlainCells, PlainMove, PlainSchedule
from jaxca.checking.plain.bits import Streams
from jaxca.checking.plain.spaces import Lattice, Network, PlainSpace
from jaxca.model import Model
from jaxca.spaces import Graph, Grid

#: Both of its 32-bit words are in use.
SEED = 2**40 + 7

#: From the record times and a realization to what the plain loop gives, by observable.
PlainValues = Callable[[Sequence[float], int], dict[str, Any]]


class Case(NamedTuple):
    model: Model | AgentModel
    schedule: str | schedules.Schedule
    plain: PlainValues
    observe: tuple[str, ...] = ("state", "density")
    #: The realizations on a CPU, and on an accelerator. They all run in one batch.
    runs: tuple[int, int] = (37, 4099)
    time: float = 3
    every: float = 1
    stop_at_absorption: bool = False
    #: Engines that are left out, since on an accelerator they would take minutes.
    too_slow: tuple[str, ...] = ()


def _of_states(states: Sequence[Any], space: PlainSpace) -> dict[str, Any]:
    shaped = np.reshape(states, (-1, *space.shape))
    return {"state": shaped, "density": [np.count_nonzero(one) / space.size for one in shaped]}


def _start(start: starts.Start, space: PlainSpace, realization: int) -> list[int]:
    streams = Streams(SEED, realization, space.shape)
    return [start(streams, site) for site in range(space.size)]


def _by_events(
    rule: plain_rules.StateRule, space: PlainSpace, start: starts.Start, events: plain.StepEvents
) -> PlainValues:
    """For a rule that changes only its own state, under a schedule that lists its events."""

    def values(times: Sequence[float], realization: int) -> dict[str, Any]:
        first = np.array(_start(start, space, realization))
        log = loop.events(rule, space, events, first, times[-1], SEED, realization)
        changes = [time for time, _, before, after in log if before != after]
        return _of_states([loop.state_at(first, log, time) for time in times], space) | {
            "changes": [sum(then <= time for then in changes) for time in times]
        }

    return values


def _by_agents(
    rule: Callable[..., list] | list[Callable[..., list]],
    space: PlainSpace,
    start: starts.Start,
    schedule: PlainSchedule | list[PlainSchedule],
    **fields: float,
) -> PlainValues:
    """For fields, moves, rates, clocks and delays. Stages have a list of rules and schedules."""

    def values(times: Sequence[float], realization: int) -> dict[str, Any]:
        first = [{"state": state, **fields} for state in _start(start, space, realization)]
        run = stages.plain_run(rule, space, schedule, first, times[-1], SEED, realization)
        columns = {
            name: np.reshape(
                [[cell[name] for cell in run.at(t)] for t in times], (-1, *space.shape)
            )
            for name in first[0]
        }
        moves = [sum(then <= time for then, _ in run.moves) for time in times]
        absorbed = run.absorption_time() is not None
        return (
            columns
            | _of_states(list(columns["state"]), space)
            | {"moves": moves, "absorbed": absorbed}
        )

    return values


def _grids(*arguments: Any) -> tuple[Grid, Lattice]:
    return Grid(*arguments), Lattice(*arguments)


def _graphs(nodes: int, weighted: bool) -> tuple[Graph, Network]:
    # A hub and an isolated last node make the degrees uneven.
    links = {(node, (node * node + 1) % (nodes - 1)) for node in range(nodes - 1)}
    links |= {(0, node) for node in range(1, nodes - 1, 2)}
    edges: list[Any] = sorted({tuple(sorted(link)) for link in links})
    if weighted:
        edges = [(*edge, weight) for edge, weight in zip(edges, itertools.cycle([0.5, 1, 1.5]))]
    return Graph(edges, False, nodes, weights=weighted), Network(edges, False, nodes)


_HALF, _PLAIN_HALF = initial.Bernoulli(0.5), starts.bernoulli(0.5)
_PLAIN_LIFE = plain_rules.life([3], [2, 3])


def _life(schedule: str, events: plain.StepEvents) -> Case:
    grid, lattice = _grids((64, 64))
    twin = _by_events(_PLAIN_LIFE, lattice, _PLAIN_HALF, events)
    return Case(Model(rules.Life(), grid, _HALF), schedule, twin, runs=(32, 4096), time=2)


def _large_life() -> Case:
    """Engines divide a grid of this size. Whole arrays take the place of the loop over sites."""
    shape = 1024, 1030
    start = (np.random.RandomState(0).random_sample(shape) < 0.5).astype(np.int8)

    def values(times: Sequence[float], realization: int) -> dict[str, Any]:
        states = [start]
        for _ in range(int(times[-1])):
            windows = np.lib.stride_tricks.sliding_window_view(np.pad(states[-1], 1), shape)
            alive = windows.sum((0, 1), np.int8) - states[-1]
            states.append(((alive == 3) | ((alive == 2) & (states[-1] == 1))).astype(np.int8))
        return _of_states([states[int(time)] for time in times], Lattice(shape))

    model = Model(rules.Life(), Grid(shape, boundary="fixed"), start)
    return Case(
        model, "synchronous", values, runs=(1, 1), time=20, every=10, too_slow=("sequential",)
    )


def _tiled_life() -> Case:
    """This just outgrows the shared memory of a GPU's block, so chains cross between tiles."""
    grid, lattice = _grids((150, 170), "moore", 1, "reflect")
    twin = _by_events(_PLAIN_LIFE, lattice, _PLAIN_HALF, plain.permutation)
    return Case(Model(rules.Life(), grid, _HALF), "random-permutation", twin, runs=(1, 1), time=1)


def _tiled_glauber() -> Case:
    """Tiles that wrap around, with noise and with blocks."""
    return _glauber((150, 170))._replace(runs=(1, 1), time=1)


def _long_parity(time: int, every: int) -> Case:
    """On an accelerator, many steps and many records go through loops of fixed length."""
    grid, lattice = _grids((5, 9), "von-neumann", 1, "fixed")
    rule = plain_rules.life([1, 3], [0, 2, 4])
    twin = _by_events(rule, lattice, _PLAIN_HALF, plain.synchronous)
    model = Model(rules.Life("B13/S024"), grid, _HALF)
    return Case(model, "synchronous", twin, time=time, every=every)


def _elementary() -> Case:
    grid, lattice = _grids((101,), "moore", 1, "reflect")
    twin = _by_events(plain_rules.elementary(110), lattice, _PLAIN_HALF, plain.alpha(0.25))
    return Case(Model(rules.Elementary(110), grid, _HALF), "alpha:0.25", twin)


def _glauber(shape: tuple[int, int] = (6, 70)) -> Case:
    grid, lattice = _grids(shape, "von-neumann")
    events = plain.ranked_by([sum(lattice.place(site)) % 2 for site in range(lattice.size)])
    twin = _by_events(plain_rules.glauber(0.3), lattice, _PLAIN_HALF, events)
    return Case(Model(rules.Glauber(0.3), grid, _HALF), "checkerboard", twin)


def _nowak_may() -> Case:
    grid, lattice = _grids((9, 14), "von-neumann", 1, "open")
    events = plain.ranked_by(range(lattice.size))
    twin = _by_events(plain_rules.nowak_may(1.4), lattice, starts.bernoulli(0.75), events)
    return Case(Model(rules.NowakMay(1.4), grid, initial.Bernoulli(0.75)), "fixed-sweep", twin)


def _voter() -> Case:
    graph, network = _graphs(60, weighted=False)
    twin = _by_events(plain_rules.voter(3), network, starts.uniform(3), plain.poisson())
    return Case(
        Model(rules.Voter(3), graph, initial.Uniform()), "poisson", twin, ("state", "changes")
    )


def _contact() -> Case:
    grid, lattice = _grids((7, 9), "von-neumann")
    rule = agents.from_states(plain_rules.contact(3, 1), rates=True)
    twin = _by_agents(rule, lattice, _PLAIN_HALF, PlainSchedule(None))
    contact = rules.Contact(3)  # type: ignore[call-arg, arg-type]
    return Case(Model(contact, grid, _HALF), "gillespie", twin)


def _sir() -> Case:
    """Its records lie inside steps, and about half of its runs end early."""
    graph, network = _graphs(20, weighted=True)
    rule = rules.SIR(transmission=0.25, recovery=1)  # type: ignore[call-arg, arg-type]
    bound = np.asarray(rule.bound_on(graph)).item()
    schedule = PlainSchedule(agents.from_sweeps(plain.poisson(bound)), thinned_from=bound)
    plain_rule = agents.from_states(plain_rules.sir(0.25, 1), rates=True)
    twin = _by_agents(plain_rule, network, _PLAIN_HALF, schedule)
    return Case(
        Model(rule, graph, _HALF), "thinning", twin, time=3.5, every=0.75, stop_at_absorption=True
    )


@rules.local_rule(states=3, stochastic=True, fields={"wealth": 0.0})
def trader(cell: Any, neighbors: Any) -> Any:
    gain = jnp.where(neighbors.sum("wealth") > 0, -0.5, 0.75)
    return [(0.5, cell.replace(wealth=cell.wealth + gain)), (0.25, neighbors.sum() % 3)]


def _trader() -> Case:
    """A rule such as users write, with a real field."""
    grid, lattice = _grids((3, 4, 5), "von-neumann")

    def rule(space: Any, cells: PlainCells, site: int, time: Fraction) -> list:
        own, others = cells[site], _around(space, cells, site)
        gain = -0.5 if sum(cell["wealth"] for cell in others) > 0 else 0.75
        return [
            (0.5, own | {"wealth": own["wealth"] + gain}, None),
            (0.25, own | {"state": sum(cell["state"] for cell in others) % 3}, None),
        ]

    schedule = PlainSchedule(clocks.renewal(clocks.refractory(0.25, [1] * lattice.size), "random"))
    twin = _by_agents(rule, lattice, starts.uniform(3), schedule, wealth=0.0)
    return Case(
        Model(trader, grid, initial.Uniform()), "refractory:0.25", twin, ("state", "wealth")
    )


def _plain_exclusion(space: Any, cells: PlainCells, site: int, time: Fraction) -> list:
    ways = (0.5, 1), (0.25, -1)
    return [(chance, cells[site], PlainMove((step,), True)) for chance, step in ways]


def _exclusion() -> Case:
    """Particles that hop both ways compete for vacancies."""
    grid, lattice = _grids((75,))
    schedule = PlainSchedule(agents.from_sweeps(plain.synchronous))
    twin = _by_agents(_plain_exclusion, lattice, _PLAIN_HALF, schedule)
    model = Model(rules.Exclusion(0.5, 0.25), grid, _HALF)
    return Case(model, "synchronous", twin, ("state", "moves"))


def _schelling() -> Case:
    grid, lattice = _grids((8, 11))

    def rule(space: Any, cells: PlainCells, site: int, time: Fraction) -> list:
        others = [cell["state"] for cell in _around(space, cells, site) if cell["state"]]
        leaves = others.count(cells[site]["state"]) < 0.75 * len(others)
        return [(1, cells[site], PlainMove("anywhere", True, lambda other: leaves))]

    schedule = PlainSchedule(agents.from_sweeps(plain.permutation), by_agent=True)
    twin = _by_agents(rule, lattice, starts.uniform(3), schedule)
    model = Model(rules.Schelling(0.75), grid, initial.Uniform())
    return Case(model, "random-permutation:agents", twin)


def _delayed() -> Case:
    grid, lattice = _grids((5, 9), "von-neumann", 1, "fixed")
    rule = agents.from_states(plain_rules.life([1, 3], [0, 2, 4]))
    turns = agents.from_sweeps(plain.replacement())
    schedule = PlainSchedule(turns, observation=Fraction(1, 2), execution=Fraction(1, 4))
    twin = _by_agents(rule, lattice, _PLAIN_HALF, schedule)
    model = Model(rules.Life("B13/S024"), grid, _HALF)
    return Case(model, schedules.Delayed("with-replacement", 0.5, 0.25), twin)


def _stages() -> Case:
    """The second stage has three or four steps in a time unit."""
    grid, lattice = _grids((75,))
    setups = [
        PlainSchedule(agents.from_sweeps(plain.replacement())),
        PlainSchedule(agents.from_sweeps(plain.alpha(0.3)), period=Fraction(3, 10)),
    ]
    plain_stages = [_plain_exclusion, agents.from_states(plain_rules.voter(2))]
    twin = _by_agents(plain_stages, lattice, _PLAIN_HALF, setups)
    model = Model(rules.Stages(rules.Exclusion(0.5, 0.25), rules.Voter()), grid, _HALF)
    return Case(model, "with-replacement+alpha:0.3", twin, ("state", "moves"))


def _around(space: Any, cells: PlainCells, site: int) -> PlainCells:
    return [cells[space.site(place)] for place in space.around(space.place(site))]


#: Each is made only when it is wanted.
CASES: dict[str, Callable[[], Case]] = {
    "life-synchronous": lambda: _life("synchronous", plain.synchronous),
    "life-permutation": lambda: _life("random-permutation", plain.permutation),
    "life-replacement": lambda: _life("with-replacement", plain.replacement()),
    "life-large": _large_life,
    "life-tiles": _tiled_life,
    "glauber-tiles": _tiled_glauber,
    "parity-steps": lambda: _long_parity(601, 601),
    "parity-records": lambda: _long_parity(150, 1),
    "elementary-alpha": _elementary,
    "glauber-checkerboard": _glauber,
    "nowak-may-sweep": _nowak_may,
    "voter-poisson": _voter,
    "contact-gillespie": _contact,
    "sir-thinning": _sir,
    "fields-clocks": _trader,
    "exclusion-conflicts": _exclusion,
    "schelling-agents": _schelling,
    "parity-delays": _delayed,
    "hop-vote-stages": _stages,
}
